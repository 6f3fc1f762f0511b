//! What the executor needs from whatever carries its messages.

use allround_shm::{Arrival, Endpoint, Envelope, Ticket};

use super::group::Identity;

/// What a message is. Each lane is a stream of `Data`, or one `Loan` and its `Repayment`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// The lane's next bytes.
    Data,
    /// The address at which the receiver may read the whole lane.
    Loan,
    /// From the receiver: `total` bytes of the loan were read, in so many nanoseconds, and the rest must come as data.
    Repayment,
}

impl Kind {
    #[inline]
    pub fn envelope(self, identity: Identity, lane: u16, total: usize) -> Envelope {
        Envelope { key: identity.key, signature: identity.signature, total: total as u64, lane, kind: self as u16 }
    }

    #[inline]
    pub fn of(envelope: &Envelope) -> Self {
        [Self::Data, Self::Loan, Self::Repayment][usize::from(envelope.kind)]
    }
}

/// Bounded channels that keep the order within each lane of each call. [`Endpoint`] documents the methods.
pub(super) trait Transport {
    fn capacity(&self) -> usize;
    fn depth(&self) -> usize;
    fn has_room(&mut self, peer: u32, bytes: usize) -> bool;
    unsafe fn send(&mut self, peers: impl Iterator<Item = (u32, Envelope)>, bytes: usize, fill: impl FnOnce(*mut u8));
    fn anticipate(&mut self, _peer: u32, _bytes: usize) {}
    fn peek(&mut self, peer: u32) -> Option<Arrival>;
    fn take(&mut self, peer: u32) -> Ticket;
    unsafe fn release(&mut self, peer: u32, ticket: Ticket);
    fn has_single_copy(&self, peer: u32) -> bool;
    unsafe fn read(&mut self, peer: u32, address: u64, to: *mut u8, bytes: usize) -> bool;

    /// Sends a loan's address or a repayment's time, if there is room.
    fn send_word(&mut self, peer: u32, envelope: Envelope, word: u64) -> bool {
        let room = self.has_room(peer, size_of::<u64>());
        if room {
            // SAFETY: the one peer has room for the word.
            unsafe {
                self.send([(peer, envelope)].into_iter(), size_of::<u64>(), |to| to.cast::<u64>().write_unaligned(word))
            };
        }
        room
    }
}

impl Transport for Endpoint {
    #[inline]
    fn capacity(&self) -> usize {
        Endpoint::capacity(self)
    }

    fn depth(&self) -> usize {
        Endpoint::depth(self)
    }

    #[inline]
    fn has_room(&mut self, peer: u32, bytes: usize) -> bool {
        Endpoint::has_room(self, peer, bytes)
    }

    #[inline]
    unsafe fn send(&mut self, peers: impl Iterator<Item = (u32, Envelope)>, bytes: usize, fill: impl FnOnce(*mut u8)) {
        // SAFETY: the same contract.
        unsafe { Endpoint::send(self, peers, bytes, fill) }
    }

    #[inline]
    fn anticipate(&mut self, peer: u32, bytes: usize) {
        Endpoint::anticipate(self, peer, bytes);
    }

    #[inline]
    fn peek(&mut self, peer: u32) -> Option<Arrival> {
        Endpoint::peek(self, peer)
    }

    #[inline]
    fn take(&mut self, peer: u32) -> Ticket {
        Endpoint::take(self, peer)
    }

    #[inline]
    unsafe fn release(&mut self, peer: u32, ticket: Ticket) {
        // SAFETY: the same contract.
        unsafe { Endpoint::release(self, peer, ticket) }
    }

    fn has_single_copy(&self, peer: u32) -> bool {
        Endpoint::has_single_copy(self, peer)
    }

    unsafe fn read(&mut self, peer: u32, address: u64, to: *mut u8, bytes: usize) -> bool {
        // SAFETY: the same contract.
        unsafe { Endpoint::read(self, peer, address, to, bytes) }
    }
}
