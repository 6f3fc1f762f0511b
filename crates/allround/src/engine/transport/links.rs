//! One channel to every rank of the job: through the node's shared memory, or else over the network.

use std::collections::BTreeSet;

use allround_shm::{Arrival, Envelope, Notice, Ticket};

use super::{Channel, Local, NetworkChannel};

const REMOTE: u32 = 1 << 31;

/// How a [`Group`](crate::engine::Group) names a member on another node, given its rank in the job.
pub const fn remote_member(rank: u32) -> u32 {
    REMOTE | rank
}

/// A member's rank in the job, if it is on another node.
#[inline]
pub(crate) fn remote_rank(member: u32) -> Option<u32> {
    (member & REMOTE != 0).then_some(member & !REMOTE)
}

pub(crate) struct Links<L> {
    pub node: L,
    pub network: Option<NetworkChannel>,
    /// The share of one send that stays on the node.
    near: Vec<(u32, Envelope)>,
}

impl<L: Local> Links<L> {
    pub fn new(node: L) -> Self {
        Self { node, network: None, near: Vec::new() }
    }

    pub fn network(&mut self) -> &mut NetworkChannel {
        self.network.as_mut().expect("a group spans nodes only once the engine has a network")
    }

    /// The calls that ranks on other nodes have told of.
    pub fn heard(&self) -> &[(u32, Notice)] {
        self.network.as_ref().map_or(&[], |network| &network.heard)
    }

    /// Tells ranks on other nodes of a call, where no message may.
    pub fn announce(&mut self, notice: Notice, ranks: impl Iterator<Item = u32>) {
        self.network().notice = notice;
        BTreeSet::from_iter(ranks).into_iter().for_each(|rank| self.network().send_packet(rank, None, 0, |_| {}));
    }

    /// Sends a message of a few words, if there is room.
    pub fn send_words(&mut self, peer: u32, envelope: Envelope, words: &[u64]) -> bool {
        let bytes = size_of_val(words);
        let has_room = self.has_room(peer, bytes);
        if has_room {
            // SAFETY: the one peer has room, and every channel takes a few words.
            unsafe {
                self.send([(peer, envelope)].into_iter(), bytes, |to| to.copy_from(words.as_ptr().cast(), bytes))
            };
        }
        has_room
    }
}

/// Calls a method of the channel that leads to a peer.
macro_rules! route {
    ($links:ident.$method:ident($peer:ident $(, $argument:expr)*)) => {
        match remote_rank($peer) {
            Some(rank) => $links.network().$method(rank $(, $argument)*),
            None => $links.node.$method($peer $(, $argument)*),
        }
    };
}

impl<L: Local> Channel for Links<L> {
    #[inline]
    fn capacity(&self, peer: u32) -> usize {
        let network = self.network.as_ref().zip(remote_rank(peer));
        network.map_or_else(|| self.node.capacity(peer), |(network, rank)| network.capacity(rank))
    }

    #[inline(always)]
    fn has_room(&mut self, peer: u32, bytes: usize) -> bool {
        route!(self.has_room(peer, bytes))
    }

    #[inline]
    unsafe fn send(
        &mut self,
        peers: impl Iterator<Item = (u32, Envelope)>,
        bytes: usize,
        mut fill: impl FnMut(*mut u8),
    ) {
        let Some(network) = &mut self.network else {
            // SAFETY: without a network, all the peers that the caller has checked are on this node.
            return unsafe { self.node.send(peers, bytes, fill) };
        };
        self.near.clear();
        let far = peers.filter_map(|(peer, envelope)| {
            self.near.extend(remote_rank(peer).is_none().then_some((peer, envelope)));
            Some((remote_rank(peer)?, envelope))
        });
        // SAFETY: each channel gets its share of the peers that the caller has checked.
        unsafe {
            network.send(far, bytes, &mut fill);
            if !self.near.is_empty() {
                self.node.send(self.near.iter().copied(), bytes, fill);
            }
        }
    }

    #[inline(always)]
    fn peek(&mut self, peer: u32) -> Option<Arrival> {
        route!(self.peek(peer))
    }

    #[inline(always)]
    fn take(&mut self, peer: u32) -> Ticket {
        route!(self.take(peer))
    }

    #[inline(always)]
    unsafe fn release(&mut self, peer: u32, ticket: Ticket) {
        // SAFETY: the ticket goes back to the channel that it came from.
        unsafe { route!(self.release(peer, ticket)) }
    }

    #[inline(always)]
    fn is_congested(&mut self, peer: u32) -> bool {
        route!(self.is_congested(peer))
    }

    fn set_congested(&mut self, peer: u32, congested: bool) {
        // A backlog may outlast the network.
        if self.network.is_some() || remote_rank(peer).is_none() {
            route!(self.set_congested(peer, congested));
        }
    }
}
