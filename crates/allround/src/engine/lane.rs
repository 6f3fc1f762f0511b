//! One stream of bytes between this rank and a peer, within one operation.

use std::collections::VecDeque;
use std::time::Duration;

use allround_shm::{Reference, Ticket};

use super::error::{Fault, reserve};
use super::transport::Transport;

pub(super) const NO_LANE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Loan {
    #[default]
    None,
    /// The sender waits to be repaid; the receiver may read from this address.
    Open(u64),
    /// The receiver has read what it can, and has yet to say so.
    Owed,
    /// The sender's messages refer to the lane's bytes, which begin here.
    Referring(Reference),
    /// All those messages are sent, and the sender waits for the release of this last one.
    Referred(Ticket),
    /// The sender could refer to the lane's bytes, and has yet to offer to deliver them instead.
    Offering(Reference),
    /// It waits for the answer.
    Offered(Reference),
    /// It writes them into the receiver's place.
    Delivering { own: Reference, theirs: Reference },
    /// The receiver has an offer to answer.
    Asked,
    /// It has left its place to the sender.
    Hosting,
    /// Any bytes that remain travel as data.
    Closed,
}

/// Bytes that lie in the transport's memory.
struct Held {
    data: *const u8,
    bytes: usize,
    ticket: Ticket,
}

// SAFETY: the bytes belong to the transport, and are reached only along with it.
unsafe impl Send for Held {}

#[derive(Default)]
pub(super) struct Lane {
    pub peer: u32,
    /// That of its messages.
    pub key: u64,
    pub number: u16,
    pub outbound: bool,
    pub step: u32,
    /// The operation's next lane with the same peer, or [`NO_LANE`].
    pub sibling: u32,
    /// Bytes sent, or received and used.
    pub cursor: usize,
    pub finished: bool,
    pub loan: Loan,
    /// Outbound: the send's other lanes no longer wait for this one.
    pub lagging: bool,
    /// Whether the sender has asked to go on, and not been cleared to.
    pub has_asked: bool,
    /// Outbound: how far a congested receiver has cleared it to go.
    pub cleared: usize,
    /// Inbound: the time spent reading a loan.
    pub borrowing: Duration,
    /// Inbound: the sender's length, once its first message has come.
    pub total: Option<usize>,
    /// Inbound: bytes that have come and are not used yet, first those in `stash[used..]`, then those in `held`.
    waiting: usize,
    stash: Vec<u8>,
    used: usize,
    held: VecDeque<Held>,
}

impl Lane {
    /// Starts afresh, keeping the allocations. The lane holds no message.
    #[inline]
    pub fn reset(&mut self, peer: u32, key: u64, number: u16, outbound: bool, step: u32) {
        debug_assert!(self.held.is_empty());
        (self.peer, self.number, self.outbound, self.step) = (peer, number, outbound, step);
        (self.cursor, self.waiting, self.used, self.total) = (0, 0, 0, None);
        (self.finished, self.lagging, self.loan, self.borrowing) = (false, false, Loan::None, Duration::ZERO);
        (self.key, self.has_asked, self.cleared) = (key, false, 0);
        self.stash.clear();
    }

    /// Whether the lane has a message to come, and fewer than `enough` bytes in hand.
    #[inline]
    pub fn is_hungry(&self, enough: usize) -> bool {
        match (self.finished, self.outbound, self.loan) {
            (true, ..) => false,
            (_, true, loan) => self.has_asked || matches!(loan, Loan::Open(_) | Loan::Offered(_)),
            (_, false, Loan::Open(_) | Loan::Owed | Loan::Asked) => false,
            _ => self.waiting < enough && self.total.is_none_or(|total| self.cursor + self.waiting < total),
        }
    }

    #[inline]
    pub fn holds_messages(&self) -> bool {
        !self.held.is_empty()
    }

    /// The bytes that have come and are not used yet.
    #[inline]
    pub fn waiting(&self) -> usize {
        self.waiting
    }

    /// Those of them that are copies.
    #[inline]
    pub fn stashed(&self) -> usize {
        self.stash.len() - self.used
    }

    /// Adds a message that stays where it is.
    #[inline]
    pub fn hold(&mut self, data: *const u8, bytes: usize, ticket: Ticket) {
        self.waiting += bytes;
        self.held.push_back(Held { data, bytes, ticket });
    }

    /// Adds bytes that came before any that are held.
    pub fn stash(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        debug_assert!(self.held.is_empty());
        reserve(&mut self.stash, bytes.len())?;
        self.waiting += bytes.len();
        self.stash.extend_from_slice(bytes);
        Ok(())
    }

    /// Copies the held messages to our own memory, which gives the sender its room back.
    pub fn spill(&mut self, transport: &mut impl Transport) -> Result<(), Fault> {
        if !self.held.is_empty() && self.used >= self.stash.len() / 2 {
            self.stash.drain(..std::mem::take(&mut self.used));
        }
        reserve(&mut self.stash, self.held.iter().map(|held| held.bytes).sum())?;
        for held in self.held.drain(..) {
            // SAFETY: a held message is readable until this, its one release.
            unsafe {
                self.stash.extend_from_slice(std::slice::from_raw_parts(held.data, held.bytes));
                transport.release(self.peer, held.ticket);
            }
        }
        Ok(())
    }

    /// Gives the held messages back unread.
    pub fn discard(&mut self, transport: &mut impl Transport) {
        // SAFETY: this is each one's one release.
        self.held.drain(..).for_each(|held| unsafe { transport.release(self.peer, held.ticket) });
    }

    /// The oldest unused bytes that lie together: at least `grain` of them, if that many have come.
    #[inline]
    pub fn front(&mut self, grain: usize, transport: &mut impl Transport) -> Result<(*const u8, usize), Fault> {
        let run = self.run();
        if run.1 >= grain || run.1 == self.waiting {
            return Ok(run);
        }
        self.spill(transport)?;
        Ok(self.run())
    }

    #[inline]
    fn run(&self) -> (*const u8, usize) {
        match (&self.stash[self.used..], self.held.front()) {
            ([], Some(held)) => (held.data, held.bytes),
            (stashed, _) => (stashed.as_ptr(), stashed.len()),
        }
    }

    /// Uses up `bytes` of what [`Lane::front`] gave.
    #[inline]
    pub fn consume(&mut self, bytes: usize, transport: &mut impl Transport) {
        self.cursor += bytes;
        self.waiting -= bytes;
        if self.used < self.stash.len() {
            self.used += bytes;
        } else if let Some(held) = self.held.front_mut() {
            (held.data, held.bytes) = (held.data.wrapping_add(bytes), held.bytes - bytes);
            if held.bytes == 0 {
                // SAFETY: all its bytes are used, and it is forgotten at once.
                unsafe { transport.release(self.peer, held.ticket) };
                self.held.pop_front();
            }
        }
    }

    /// The memory that the lane keeps for later use.
    pub fn footprint(&self) -> usize {
        self.stash.capacity()
    }
}
