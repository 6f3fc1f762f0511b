//! What carries messages: shared memory within a node, and a network between nodes.

mod links;
mod network;

use allround_shm::{Arrival, Endpoint, Envelope, Head, Notice, Reference, Ticket};

pub use self::links::remote_member;
pub(crate) use self::links::{Links, remote_rank};
pub use self::network::{Network, Transfer};
pub(crate) use self::network::{NetworkChannel, USUAL_PACKET};

/// Bounded channels to peers, which keep the order of each stream's messages.
pub(crate) trait Channel {
    /// The most bytes in one message.
    fn capacity(&self, peer: u32) -> usize;

    /// Whether a message of `bytes` can be sent now.
    fn has_room(&mut self, peer: u32, bytes: usize) -> bool;

    /// Sends what `fill` writes. It is called for each copy that is needed.
    ///
    /// # Safety
    /// The peers are distinct and have room, `bytes` is within their capacity, and `fill` writes no more than that.
    unsafe fn send(&mut self, peers: impl Iterator<Item = (u32, Envelope)>, bytes: usize, fill: impl FnMut(*mut u8));

    /// The peer's oldest message that has not been taken.
    fn peek(&mut self, peer: u32) -> Option<Arrival>;

    /// Moves past the message that `peek` has shown. Its bytes stay until it is released.
    fn take(&mut self, peer: u32) -> Ticket;

    /// Gives a message's room back to its sender.
    ///
    /// # Safety
    /// The ticket is the peer's and is released once, and its bytes are not read again.
    unsafe fn release(&mut self, peer: u32, ticket: Ticket);

    /// Whether the peer has said that it wants only the data that it asks for.
    fn is_congested(&mut self, peer: u32) -> bool;

    fn set_congested(&mut self, peer: u32, congested: bool);
}

/// Access to a peer's memory. By default there is none.
pub(crate) trait RemoteMemory {
    /// How to tell the peer of these bytes, if it maps them too.
    fn locate(&self, _peer: u32, _address: *const u8, _bytes: usize) -> Option<Reference> {
        None
    }

    /// Sends a message whose bytes stay where they are, if there is room.
    fn refer(&mut self, _peer: u32, _envelope: Envelope, _reference: Reference, _bytes: usize) -> Option<Ticket> {
        None
    }

    /// Whether the peer is done with this message and all before it.
    fn is_released(&mut self, _peer: u32, _ticket: Ticket) -> bool {
        true
    }

    /// Whether the kernel lets this rank and the peer read each other's own memory.
    fn has_single_copy(&self, _peer: u32) -> bool {
        false
    }

    /// Copies from the peer's own memory, unless the kernel refuses.
    ///
    /// # Safety
    /// `to` is writable for `bytes`.
    unsafe fn read(&self, _peer: u32, _address: u64, _to: *mut u8, _bytes: usize) -> bool {
        false
    }
}

/// The transport within a node. [`Endpoint`] is the real one, and documents these methods.
pub(crate) trait Local: Channel + RemoteMemory {
    fn depth(&self) -> usize;
    fn holds_back(&self, peer: u32) -> bool;
    /// Whether there is room for `bytes`, and the peer is not congested. A no may be out of date.
    fn is_clear(&self, _peer: u32, _bytes: usize) -> bool {
        false
    }
    fn anticipate(&mut self, _peer: u32, _bytes: usize) {}
    fn claim_next(&mut self, _peer: u32) {}
    fn claim_cell(&self, _peer: u32) {}
    unsafe fn try_send_inline(
        &mut self,
        _peer: u32,
        _envelope: Envelope,
        _bytes: usize,
        _fill: impl FnOnce(*mut u8),
    ) -> bool {
        false
    }
    fn head(&mut self, peer: u32) -> impl ChannelHead {
        (self, peer)
    }
    fn let_room_gather(&mut self, _peer: u32, _bytes: usize) {}
    fn post(&mut self, _notice: Notice, _is_numbered: bool) {}
}

/// Where a peer's next message arrives. [`Head`] is the real one, and documents these methods.
pub(crate) trait ChannelHead {
    fn peek(&mut self) -> Option<Arrival>;
    fn read_ahead(&self) {}
    unsafe fn discard(self);
}

impl<C: Channel + ?Sized> ChannelHead for (&mut C, u32) {
    fn peek(&mut self) -> Option<Arrival> {
        self.0.peek(self.1)
    }

    unsafe fn discard(self) {
        let ticket = self.0.take(self.1);
        // SAFETY: the message has come, and is not read again.
        unsafe { self.0.release(self.1, ticket) }
    }
}

impl ChannelHead for Head<'_> {
    #[inline(always)]
    fn peek(&mut self) -> Option<Arrival> {
        Head::peek(self)
    }

    #[inline(always)]
    fn read_ahead(&self) {
        Head::read_ahead(self)
    }

    #[inline(always)]
    unsafe fn discard(self) {
        // SAFETY: the trait's method demands what this one does.
        unsafe { Head::discard(self) }
    }
}

/// Implements methods by those of [`Endpoint`] that have the same names.
macro_rules! by_endpoint {
    ($($([$unsafe:tt])? $name:ident($self:ident: $receiver:ty $(, $argument:ident: $type:ty)*) $(-> $result:ty)?;)*) => {$(
        #[inline(always)]
        $($unsafe)? fn $name($self: $receiver $(, $argument: $type)*) $(-> $result)? {
            // SAFETY: the trait's method demands what the endpoint's does.
            $($unsafe)? { Endpoint::$name($self $(, $argument)*) }
        }
    )*};
}

impl Channel for Endpoint {
    fn capacity(&self, _peer: u32) -> usize {
        Endpoint::capacity(self)
    }

    by_endpoint! {
        has_room(self: &mut Self, peer: u32, bytes: usize) -> bool;
        [unsafe] send(self: &mut Self, peers: impl Iterator<Item = (u32, Envelope)>, bytes: usize, fill: impl FnMut(*mut u8));
        peek(self: &mut Self, peer: u32) -> Option<Arrival>;
        take(self: &mut Self, peer: u32) -> Ticket;
        [unsafe] release(self: &mut Self, peer: u32, ticket: Ticket);
        is_congested(self: &mut Self, peer: u32) -> bool;
        set_congested(self: &mut Self, peer: u32, congested: bool);
    }
}

impl RemoteMemory for Endpoint {
    by_endpoint! {
        locate(self: &Self, peer: u32, address: *const u8, bytes: usize) -> Option<Reference>;
        refer(self: &mut Self, peer: u32, envelope: Envelope, reference: Reference, bytes: usize) -> Option<Ticket>;
        is_released(self: &mut Self, peer: u32, ticket: Ticket) -> bool;
        has_single_copy(self: &Self, peer: u32) -> bool;
        [unsafe] read(self: &Self, peer: u32, address: u64, to: *mut u8, bytes: usize) -> bool;
    }
}

impl Local for Endpoint {
    #[inline(always)]
    fn head(&mut self, peer: u32) -> impl ChannelHead {
        Endpoint::head(self, peer)
    }

    by_endpoint! {
        depth(self: &Self) -> usize;
        holds_back(self: &Self, peer: u32) -> bool;
        anticipate(self: &mut Self, peer: u32, bytes: usize);
        claim_next(self: &mut Self, peer: u32);
        is_clear(self: &Self, peer: u32, bytes: usize) -> bool;
        claim_cell(self: &Self, peer: u32);
        [unsafe] try_send_inline(self: &mut Self, peer: u32, envelope: Envelope, bytes: usize, fill: impl FnOnce(*mut u8)) -> bool;
        let_room_gather(self: &mut Self, peer: u32, bytes: usize);
        post(self: &mut Self, notice: Notice, is_numbered: bool);
    }
}
