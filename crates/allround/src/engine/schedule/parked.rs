//! The calls that wait on the fast path, by what they wait for. A sweep thus costs what moves, and not what is pending.

use std::collections::VecDeque;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Awaited {
    /// From this peer.
    Message(u32),
    /// In the channel to it.
    Room(u32),
}

impl Awaited {
    pub fn peer(self) -> u32 {
        let (Self::Message(peer) | Self::Room(peer)) = self;
        peer
    }
}

#[derive(Default)]
struct Waiters {
    /// Those for a message and those for room, oldest first.
    queues: [VecDeque<usize>; 2],
    is_listed: bool,
    /// Whether any has left since the last relief.
    has_moved: bool,
}

#[derive(Default)]
pub(crate) struct Parked {
    by_peer: Vec<Waiters>,
    /// All those that have waiters, and some that had.
    pub(super) peers: Vec<u32>,
    pub count: usize,
}

impl Parked {
    #[inline]
    fn queue(&mut self, awaited: Awaited) -> &mut VecDeque<usize> {
        &mut self.by_peer[awaited.peer() as usize].queues[usize::from(matches!(awaited, Awaited::Room(_)))]
    }

    #[inline]
    pub(super) fn add(&mut self, id: usize, awaited: Awaited) {
        let peer = awaited.peer() as usize;
        if peer >= self.by_peer.len() {
            self.by_peer.resize_with(peer + 1, Waiters::default);
        }
        if !std::mem::replace(&mut self.by_peer[peer].is_listed, true) {
            self.by_peer[peer].has_moved = true;
            self.peers.push(awaited.peer());
        }
        self.queue(awaited).push_back(id);
        self.count += 1;
    }

    #[inline]
    pub(super) fn remove(&mut self, id: usize, awaited: Awaited) {
        let queue = self.queue(awaited);
        if queue.pop_front_if(|first| *first == id).is_none() {
            queue.remove(queue.iter().rposition(|&other| other == id).expect("the call is parked"));
        }
        self.by_peer[awaited.peer() as usize].has_moved = true;
        self.count -= 1;
    }

    /// The call that has waited longest for this, which must be of a listed peer.
    #[inline]
    pub(super) fn first(&mut self, awaited: Awaited) -> Option<usize> {
        self.queue(awaited).front().copied()
    }

    /// Takes the peers that have no waiters off the list.
    pub(super) fn prune(&mut self) {
        self.peers.retain(|&peer| {
            let waiters = &mut self.by_peer[peer as usize];
            waiters.is_listed = waiters.queues.iter().any(|queue| !queue.is_empty());
            waiters.is_listed
        });
    }

    pub(super) fn needs_room(&self) -> bool {
        self.peers.iter().any(|&peer| !self.by_peer[peer as usize].queues[1].is_empty())
    }

    /// Visits what is awaited of each peer that has not moved since the last time, with the calls that await it.
    pub(super) fn visit_stalled(&mut self, mut visit: impl FnMut(Awaited, &VecDeque<usize>)) {
        for &peer in &self.peers {
            let Waiters { queues, has_moved, .. } = &mut self.by_peer[peer as usize];
            if !std::mem::take(has_moved) {
                let all = [Awaited::Message(peer), Awaited::Room(peer)].into_iter().zip(queues);
                all.filter(|(_, queue)| !queue.is_empty()).for_each(|(awaited, queue)| visit(awaited, queue));
            }
        }
    }
}
