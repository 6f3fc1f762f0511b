//! The real transport: shared memory to the node's ranks, and a network to the others.

use std::collections::BTreeSet;

use allround_shm::{Arrival, Endpoint, Envelope, Notice, Reference, Ticket};

use super::error::Fault;
use super::remote::{LARGEST_MESSAGE, Remote};
use super::transport::Transport;

const REMOTE: u32 = 1 << 31;

/// How a [`Group`](super::Group) names a member on another node, given its rank in the job.
pub const fn remote_member(rank: u32) -> u32 {
    REMOTE | rank
}

/// A member's rank in the job, if it is on another node.
#[inline]
pub(super) fn remote_rank(member: u32) -> Option<u32> {
    (member & REMOTE != 0).then_some(member & !REMOTE)
}

pub(super) struct Links {
    pub node: Endpoint,
    pub remote: Option<Remote>,
    /// The share of one send that stays on the node.
    near: Vec<(u32, Envelope)>,
}

impl Links {
    pub fn new(node: Endpoint) -> Self {
        Self { node, remote: None, near: Vec::new() }
    }

    /// The calls that ranks on other nodes have told of.
    pub fn heard(&self) -> &[(u32, Notice)] {
        self.remote.as_ref().map_or(&[], |remote| &remote.heard)
    }

    /// Tells ranks on other nodes of a call, where no message may.
    pub fn announce(&mut self, notice: Notice, ranks: impl Iterator<Item = u32>) {
        self.remote().notice = notice;
        BTreeSet::from_iter(ranks).into_iter().for_each(|rank| self.remote().send(rank, None, 0, |_| {}));
    }

    pub fn remote(&mut self) -> &mut Remote {
        self.remote.as_mut().expect("a group spans nodes only once the engine has a network")
    }

    #[inline(never)]
    unsafe fn send_anywhere(
        &mut self,
        peers: impl Iterator<Item = (u32, Envelope)>,
        bytes: usize,
        mut fill: impl FnMut(*mut u8, bool),
    ) {
        self.near.clear();
        for (peer, envelope) in peers {
            match remote_rank(peer) {
                Some(rank) => self.remote().send(rank, Some(envelope), bytes, |to| fill(to, false)),
                None => self.near.push((peer, envelope)),
            }
        }
        if !self.near.is_empty() {
            // SAFETY: the caller's contract, for some of its peers.
            unsafe { self.node.send(self.near.iter().copied(), bytes, |to| fill(to, true)) };
        }
    }
}

impl Transport for Links {
    #[inline]
    fn capacity(&self, peer: u32) -> usize {
        if remote_rank(peer).is_some() { LARGEST_MESSAGE } else { self.node.capacity() }
    }

    fn depth(&self, spans_nodes: bool) -> usize {
        if spans_nodes { Remote::WINDOW } else { self.node.depth() }
    }

    #[inline(always)]
    fn has_room(&mut self, peer: u32, bytes: usize) -> bool {
        match remote_rank(peer) {
            Some(rank) => self.remote().has_room(rank),
            None => self.node.has_room(peer, bytes),
        }
    }

    #[inline(always)]
    fn is_congested(&mut self, peer: u32) -> bool {
        match remote_rank(peer) {
            Some(rank) => self.remote().is_congested(rank),
            None => self.node.is_congested(peer),
        }
    }

    fn set_congested(&mut self, peer: u32, congested: bool) {
        match remote_rank(peer) {
            Some(rank) => self.remote.iter_mut().for_each(|remote| remote.set_congested(rank, congested)),
            None => self.node.set_congested(peer, congested),
        }
    }

    #[inline]
    unsafe fn send(
        &mut self,
        peers: impl Iterator<Item = (u32, Envelope)>,
        bytes: usize,
        mut fill: impl FnMut(*mut u8, bool),
    ) {
        // SAFETY: the same contract.
        unsafe {
            match self.remote {
                Some(_) => self.send_anywhere(peers, bytes, fill),
                None => self.node.send(peers, bytes, |to| fill(to, true)),
            }
        }
    }

    #[inline(always)]
    unsafe fn send_on_node(
        &mut self,
        peers: impl Iterator<Item = (u32, Envelope)>,
        bytes: usize,
        fill: impl FnMut(*mut u8),
    ) {
        // SAFETY: the same contract.
        unsafe { self.node.send(peers, bytes, fill) }
    }

    #[inline(always)]
    fn anticipate(&mut self, peer: u32, bytes: usize) {
        if remote_rank(peer).is_none() {
            self.node.anticipate(peer, bytes);
        }
    }

    #[inline]
    fn claim_next(&mut self, peer: u32) {
        if remote_rank(peer).is_none() {
            self.node.claim_next(peer);
        }
    }

    #[inline(always)]
    fn peek(&mut self, peer: u32) -> Option<Arrival> {
        match remote_rank(peer) {
            Some(rank) => self.remote().peek(rank),
            None => self.node.peek(peer),
        }
    }

    #[inline(always)]
    fn take(&mut self, peer: u32) -> Ticket {
        match remote_rank(peer) {
            Some(rank) => self.remote().take(rank),
            None => self.node.take(peer),
        }
    }

    #[inline(always)]
    unsafe fn release(&mut self, peer: u32, ticket: Ticket) {
        match remote_rank(peer) {
            Some(rank) => self.remote().release(rank, ticket),
            // SAFETY: the same contract.
            None => unsafe { self.node.release(peer, ticket) },
        }
    }

    #[inline]
    fn locate(&self, peer: u32, address: *const u8, bytes: usize) -> Option<Reference> {
        remote_rank(peer).is_none().then(|| self.node.locate(peer, address, bytes))?
    }

    fn refer(&mut self, peer: u32, envelope: Envelope, reference: Reference, bytes: usize) -> Option<Ticket> {
        self.node.refer(peer, envelope, reference, bytes)
    }

    fn is_released(&mut self, peer: u32, ticket: Ticket) -> bool {
        self.node.is_released(peer, ticket)
    }

    fn write(&mut self, peer: u32, reference: Reference, write: impl FnOnce(*mut u8)) -> bool {
        self.node.write(peer, reference, write)
    }

    fn bar(&mut self, peer: u32) {
        self.node.bar(peer);
    }

    fn holds_back(&self, peer: u32) -> bool {
        remote_rank(peer).is_none() && self.node.holds_back(peer)
    }

    fn has_single_copy(&self, peer: u32) -> bool {
        remote_rank(peer).is_none() && self.node.has_single_copy(peer)
    }

    unsafe fn read(&mut self, peer: u32, address: u64, to: *mut u8, bytes: usize) -> bool {
        // SAFETY: the same contract.
        unsafe { self.node.read(peer, address, to, bytes) }
    }

    fn poll(&mut self) -> bool {
        self.remote().poll()
    }

    fn take_fault(&mut self) -> Option<Fault> {
        self.remote().fault.take()
    }

    fn speak_for(&mut self, notice: Notice) {
        self.remote().notice = notice;
    }

    fn is_sending(&mut self, key: u64) -> bool {
        self.remote().is_sending(key)
    }
}
