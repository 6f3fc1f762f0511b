//! Which messages the executor takes from the transport, and when it copies them aside.

use super::error::Fault;
use super::executor::Executor;
use super::lane::Loan;
use super::mismatch::REQUESTED;
use super::transport::{Kind, Transport};

impl<T: Transport> Executor<T> {
    /// Takes messages for an operation's hungry lanes, and no further: a peer that is ahead stays held back by its
    /// channel's size.
    #[inline]
    pub(super) fn feed(&mut self, id: usize, stalled: bool) -> bool {
        let operation = &self.entries[id].operation;
        let (lanes, appetite, mut fed) = (operation.open_lanes().len(), operation.appetite(stalled), false);
        for index in 0..lanes {
            while let lane = &self.entries[id].operation.lanes[index]
                && lane.is_hungry(appetite)
            {
                match self.pull(lane.peer, Some(id)) {
                    Ok(true) => fed = true,
                    Ok(false) => break,
                    Err(fault) => {
                        self.entries[id].operation.fault = Some(fault);
                        return true;
                    }
                }
            }
        }
        fed
    }

    /// Passes a peer's next message to its operation, or copies it for one that has not started. Says whether there
    /// was one. `hungry` is the operation that this is done for.
    #[inline]
    fn pull(&mut self, peer: u32, hungry: Option<usize>) -> Result<bool, Fault> {
        let Some(arrival) = self.transport.peek(peer) else { return Ok(false) };
        // SAFETY: a message is readable until it is released.
        let bytes = unsafe { std::slice::from_raw_parts(arrival.data, arrival.bytes) };
        match self.inbox.operation(arrival.envelope.key) {
            Some(id) => {
                if let Some(lane) = self.entries[id].operation.accept(peer, &arrival.envelope, bytes, &mut self.staging)
                {
                    lane.hold(arrival.data, arrival.bytes, self.transport.take(peer));
                    return Ok(true);
                }
            }
            // Its call has gone on without it, and ended.
            None if Kind::of(&arrival.envelope) == Kind::Clear => {}
            None if hungry.is_some_and(|id| self.has_ended_beside(id, arrival.envelope.key)) => {
                return Err(Fault::Stray { peer, key: arrival.envelope.key });
            }
            None => {
                self.inbox.keep(peer, arrival.envelope, bytes)?;
                self.backlog.add_early(peer, bytes.len(), &mut self.transport);
            }
        }
        let ticket = self.transport.take(peer);
        // SAFETY: nothing points to the message any more.
        unsafe { self.transport.release(peer, ticket) };
        Ok(true)
    }

    /// Whether the key is that of a call which has ended, in the other series of an operation's group. No signature
    /// would ever show that mismatch, if no more calls of that series follow.
    fn has_ended_beside(&self, id: usize, key: u64) -> bool {
        let origin = self.entries[id].origin();
        (1..=origin.calls_beside).contains(&key.wrapping_sub(origin.group ^ REQUESTED))
            && self.entries.iter().all(|other| other.sprinted.is_none() || other.operation.identity.key != key)
    }

    /// Gives these peers all their room back, and says whether any message had come.
    pub(super) fn drain(&mut self, peers: impl Iterator<Item = u32>) -> bool {
        /// A peer that keeps pace could otherwise hold this thread here.
        const MOST_MESSAGES: usize = 64;
        let pulled: usize =
            peers.map(|peer| (0..MOST_MESSAGES).take_while(|_| self.pull(peer, None) == Ok(true)).count()).sum();
        self.spill(|_, _| true);
        pulled > 0
    }

    /// Unblocks the operations that have not moved since the last call, and lists them in `stalled`. A peer that one
    /// of them awaits may be out of room, and any other may wait to hear of a release, so all that is held of
    /// theirs is copied out.
    pub(super) fn relieve(&mut self) {
        let mut awaited = std::mem::take(&mut self.awaited);
        awaited.clear();
        self.stalled.clear();
        for position in 0..self.running.len() {
            let id = self.running[position];
            if std::mem::take(&mut self.entries[id].moved) {
                self.entries[id].suspicion = None;
                continue;
            } else if let Some(done) = self.entries[id].sprinted {
                // SAFETY: it is running.
                unsafe { self.end_sprint(id, done) };
            }
            self.feed(id, true);
            let operation = &mut self.entries[id].operation;
            let appetite = operation.appetite(true);
            awaited.extend(operation.open_lanes().iter().filter(|lane| lane.is_hungry(appetite)).map(|lane| lane.peer));
            operation.impatient = true;
            self.stalled.push(id);
        }
        awaited.sort_unstable();
        self.spill(|peer, transport| awaited.binary_search(&peer).is_ok() || transport.holds_back(peer));
        self.awaited = awaited;
    }

    /// Copies out the messages that are held of the `chosen` peers.
    fn spill(&mut self, chosen: impl Fn(u32, &T) -> bool) {
        let mut any = false;
        for &id in &self.running {
            let operation = &mut self.entries[id].operation;
            for lane in operation.lanes.iter_mut().filter(|lane| lane.holds_messages()) {
                if chosen(lane.peer, &self.transport) {
                    operation.fault = lane.spill(&mut self.transport).err().or(operation.fault);
                    any = true;
                }
            }
        }
        if any || self.backlog.has_congestion() {
            self.review_backlog();
        }
    }

    #[cold]
    pub(super) fn review_backlog(&mut self) {
        let bound = self.running.iter().map(|&id| &self.entries[id]).filter(|entry| entry.sprinted.is_none());
        let stashes = bound.flat_map(|entry| entry.operation.open_lanes()).map(|lane| (lane.peer, lane.stashed()));
        self.backlog.review(stashes, &mut self.transport);
    }

    /// Whether anything may be waiting for room in a channel.
    pub(super) fn needs_room(&self) -> bool {
        let bound = self.running.iter().map(|&id| &self.entries[id]).filter(|entry| entry.sprinted.is_none());
        let mut lanes = bound.flat_map(|entry| entry.operation.open_lanes());
        lanes.any(|lane| {
            !lane.finished && (lane.outbound || lane.has_asked) || matches!(lane.loan, Loan::Owed | Loan::Asked)
        })
    }
}
