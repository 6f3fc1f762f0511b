//! What the executor needs from whatever carries its messages.

use allround_shm::{Arrival, Envelope, Notice, Reference, Ticket};

use super::error::Fault;
use super::group::Identity;

/// What a message is. Each lane is a stream of `Data`, unless a `Loan` or an `Offer` comes first and does the work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// The lane's next bytes.
    Data,
    /// The address at which the receiver may read the whole lane.
    Loan,
    /// From the receiver: `total` bytes of the loan were read, in so many nanoseconds, and the rest must come as data.
    Repayment,
    /// The sender can write the lane's bytes to where they belong.
    Offer,
    /// From the receiver: a reference to that place, or nothing.
    Answer,
    /// So many more bytes have been written there.
    Delivery,
    /// The sender has more, and the receiver is [congested](super::backlog).
    Ask,
    /// From the receiver: the lane may go on up to byte `total`.
    Clear,
}

impl Kind {
    #[inline]
    pub fn envelope(self, identity: Identity, lane: u16, total: usize) -> Envelope {
        Envelope { key: identity.key, signature: identity.signature, total: total as u64, lane, kind: self as u16 }
    }

    #[inline]
    pub fn of(envelope: &Envelope) -> Self {
        use Kind::*;
        [Data, Loan, Repayment, Offer, Answer, Delivery, Ask, Clear][usize::from(envelope.kind)]
    }
}

/// Bounded channels that keep the order within each lane of each call. [`allround_shm::Endpoint`] documents
/// most methods.
pub(super) trait Transport {
    fn capacity(&self, peer: u32) -> usize;
    fn depth(&self, spans_nodes: bool) -> usize;
    fn has_room(&mut self, peer: u32, bytes: usize) -> bool;
    fn is_congested(&mut self, peer: u32) -> bool;
    fn set_congested(&mut self, peer: u32, congested: bool);
    /// `fill` is called for each copy that is needed, and is told whether that copy lies in shared memory.
    unsafe fn send(
        &mut self,
        peers: impl Iterator<Item = (u32, Envelope)>,
        bytes: usize,
        fill: impl FnMut(*mut u8, bool),
    );
    /// The same, for peers that are all on this node.
    unsafe fn send_on_node(
        &mut self,
        peers: impl Iterator<Item = (u32, Envelope)>,
        bytes: usize,
        mut fill: impl FnMut(*mut u8),
    ) {
        // SAFETY: the same contract.
        unsafe { self.send(peers, bytes, |to, _| fill(to)) }
    }
    fn anticipate(&mut self, _peer: u32, _bytes: usize) {}
    fn claim_next(&mut self, _peer: u32) {}
    fn peek(&mut self, peer: u32) -> Option<Arrival>;
    fn take(&mut self, peer: u32) -> Ticket;
    unsafe fn release(&mut self, peer: u32, ticket: Ticket);
    fn locate(&self, peer: u32, address: *const u8, bytes: usize) -> Option<Reference>;
    fn refer(&mut self, peer: u32, envelope: Envelope, reference: Reference, bytes: usize) -> Option<Ticket>;
    fn is_released(&mut self, peer: u32, ticket: Ticket) -> bool;
    fn write(&mut self, peer: u32, reference: Reference, write: impl FnOnce(*mut u8)) -> bool;
    fn bar(&mut self, peer: u32);
    fn holds_back(&self, peer: u32) -> bool;
    fn has_single_copy(&self, peer: u32) -> bool;
    unsafe fn read(&mut self, peer: u32, address: u64, to: *mut u8, bytes: usize) -> bool;

    /// Moves messages between nodes, and says whether any moved. This and the next three are only for operations that
    /// span nodes, on the program's own threads.
    fn poll(&mut self) -> bool;
    /// Says once that a message between nodes found no memory.
    fn take_fault(&mut self) -> Option<Fault>;
    /// Names the call that the next messages belong to.
    fn speak_for(&mut self, notice: Notice);
    /// Whether a message of this operation still needs our polls to get to its node.
    fn is_sending(&mut self, key: u64) -> bool;

    /// Sends a message that is not data, if there is room.
    fn send_words(&mut self, peer: u32, envelope: Envelope, words: &[u64]) -> bool {
        let bytes = size_of_val(words);
        let room = self.has_room(peer, bytes);
        if room {
            // SAFETY: the one peer has room for the words.
            unsafe {
                self.send([(peer, envelope)].into_iter(), bytes, |to, _| to.copy_from(words.as_ptr().cast(), bytes))
            };
        }
        room
    }
}
