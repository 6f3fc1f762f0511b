//! What the executor needs from whatever carries its messages.

use allround_shm::{Arrival, Envelope, Notice, Reference, Ticket};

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

/// Bounded channels that keep the order within each lane of each call. [`allround_shm::Endpoint`] documents
/// most methods.
pub(super) trait Transport {
    fn capacity(&self, peer: u32) -> usize;
    fn depth(&self, spans_nodes: bool) -> usize;
    fn has_room(&mut self, peer: u32, bytes: usize) -> bool;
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
    fn holds_back(&self, peer: u32) -> bool;
    fn has_single_copy(&self, peer: u32) -> bool;
    unsafe fn read(&mut self, peer: u32, address: u64, to: *mut u8, bytes: usize) -> bool;

    /// Moves messages between nodes, and says whether any moved. This and the next two are only for operations that
    /// span nodes, on the program's own threads.
    fn poll(&mut self) -> bool;
    /// Names the call that the next messages belong to.
    fn speak_for(&mut self, notice: Notice);
    /// Whether a message of this operation still needs our polls to get to its node.
    fn is_sending(&mut self, key: u64) -> bool;

    /// Sends a loan's address or a repayment's time, if there is room.
    fn send_word(&mut self, peer: u32, envelope: Envelope, word: u64) -> bool {
        let room = self.has_room(peer, size_of::<u64>());
        if room {
            // SAFETY: the one peer has room for the word.
            unsafe {
                self.send([(peer, envelope)].into_iter(), size_of::<u64>(), |to, _| {
                    to.cast::<u64>().write_unaligned(word)
                })
            };
        }
        room
    }
}
