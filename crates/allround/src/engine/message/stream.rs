//! One end of one stream of bytes between this rank and a peer.

use std::collections::VecDeque;

use allround_shm::{Envelope, Ticket};

use super::select::{Need, State};
use super::{Backlog, Kind, Label, Port};
use crate::engine::call::{Fault, reserve};
use crate::engine::transport::{Channel, Links, Local};

/// Bytes that lie in the transport's memory.
struct Held {
    data: *const u8,
    bytes: usize,
    ticket: Ticket,
}

// SAFETY: the bytes belong to the transport, and are reached only along with it.
unsafe impl Send for Held {}

#[derive(Default)]
pub(crate) struct Stream {
    pub peer: u32,
    pub label: Label,
    pub is_outbound: bool,
    /// Bytes sent, or received and used.
    pub cursor: usize,
    pub is_finished: bool,
    /// `None` while it is eager.
    pub protocol: Option<State>,
    /// How many bytes it may be ahead of its reader, and of the other streams to its peer.
    pub window: usize,
    /// Outbound: the cursor at which it must wait for those other streams.
    pub horizon: usize,
    /// Outbound: the span's other streams no longer wait for this one.
    pub(super) is_lagging: bool,
    /// Whether the sender has asked to go on, and not been cleared to.
    pub has_asked: bool,
    /// Outbound: how far a congested receiver has cleared it to go.
    cleared: usize,
    /// Inbound: the sender's length, once its first message has come.
    pub total: Option<usize>,
    /// Inbound: bytes that have come and are not used yet, first those in `stash[used..]`, then those in `held`.
    waiting: usize,
    stash: Vec<u8>,
    used: usize,
    /// How many bytes of the stash the backlog knows of.
    counted: usize,
    held: VecDeque<Held>,
}

impl Stream {
    /// Starts afresh, keeping the allocations. It holds no message.
    #[inline]
    pub fn reset(&mut self, peer: u32, label: Label, is_outbound: bool, window: usize) {
        debug_assert!(self.held.is_empty() && self.counted == 0);
        self.stash.clear();
        let (stash, held) = (std::mem::take(&mut self.stash), std::mem::take(&mut self.held));
        *self = Self { peer, label, is_outbound, window, horizon: window, stash, held, ..Self::default() };
    }

    /// Takes note of one of its messages, and says whether that has data to keep.
    #[inline]
    pub fn accept<L>(&mut self, envelope: &Envelope, bytes: &[u8], port: &mut Port<L>) -> bool {
        let (kind, total) = (Kind::of(envelope), envelope.total as usize);
        if let Some(row) = kind.row() {
            State::accept(row, self, total, bytemuck::pod_read_unaligned(bytes), port);
        }
        match kind {
            Kind::ASK => self.has_asked = true,
            Kind::CLEAR => {
                self.has_asked = false;
                self.cleared = total;
            }
            _ if !self.is_outbound => self.total = Some(total),
            _ => {}
        }
        kind == Kind::DATA && !bytes.is_empty()
    }

    /// Whether the receiver takes its next message. A [congested](super::flow) one is asked to.
    #[inline]
    pub(super) fn may_go_on(&mut self, links: &mut Links<impl Local>) -> bool {
        if self.cursor >= self.horizon {
            return false;
        }
        let is_cleared = !links.is_congested(self.peer) || self.cursor < self.cleared;
        if !is_cleared && !self.has_asked {
            self.has_asked = links.send_words(self.peer, self.label.envelope(Kind::ASK, 0), &[]);
        }
        is_cleared
    }

    /// Lets a sender that has asked go on for one window, if there is room to say so.
    pub fn clear(&mut self, links: &mut Links<impl Local>) {
        let end = (self.cursor + self.waiting).saturating_add(self.window);
        self.has_asked = !links.send_words(self.peer, self.label.envelope(Kind::CLEAR, end), &[]);
    }

    /// Whether it has a message to come, and fewer than `enough` bytes in hand.
    #[inline]
    pub fn is_hungry(&self, enough: usize) -> bool {
        match self.protocol {
            _ if self.is_finished => false,
            _ if self.is_outbound && self.has_asked => true,
            Some(state) => state.need() == Need::Message,
            None if self.is_outbound => false,
            None => self.waiting < enough && self.total.is_none_or(|total| self.cursor + self.waiting < total),
        }
    }

    /// Whether it is outbound, and its next bytes would go into the channel.
    #[inline]
    pub fn is_sending(&self) -> bool {
        self.is_outbound && !self.is_finished && self.protocol.is_none_or(|state| state.need() == Need::Room)
    }

    /// Whether it may be waiting for the peer to release a message.
    pub fn needs_room(&self) -> bool {
        !self.is_finished && (self.is_outbound || self.has_asked || self.protocol.is_some())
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

    /// Tells the backlog how many of them are copies, which for a call that `has_ended` is none.
    #[inline]
    pub fn count_stash(&mut self, has_ended: bool, backlog: &mut Backlog, channel: &mut impl Channel) {
        let stashed = if has_ended { 0 } else { self.stash.len() - self.used };
        if stashed != self.counted {
            backlog.recount_stash(self.peer, std::mem::replace(&mut self.counted, stashed), stashed, channel);
        }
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
    pub fn spill(&mut self, channel: &mut impl Channel) -> Result<(), Fault> {
        if !self.held.is_empty() && self.used >= self.stash.len() / 2 {
            self.stash.drain(..std::mem::take(&mut self.used));
        }
        reserve(&mut self.stash, self.held.iter().map(|held| held.bytes).sum())?;
        for held in self.held.drain(..) {
            // SAFETY: a held message is readable until this, its one release.
            unsafe {
                self.stash.extend_from_slice(std::slice::from_raw_parts(held.data, held.bytes));
                channel.release(self.peer, held.ticket);
            }
        }
        Ok(())
    }

    /// Gives the held messages back unread.
    pub fn discard(&mut self, channel: &mut impl Channel) {
        // SAFETY: this is each one's one release.
        self.held.drain(..).for_each(|held| unsafe { channel.release(self.peer, held.ticket) });
    }

    /// The oldest unused bytes that lie together: at least `grain` of them, if that many have come.
    #[inline]
    pub fn front(&mut self, grain: usize, channel: &mut impl Channel) -> Result<(*const u8, usize), Fault> {
        let run = self.run();
        if run.1 >= grain || run.1 == self.waiting {
            return Ok(run);
        }
        self.spill(channel)?;
        Ok(self.run())
    }

    #[inline]
    fn run(&self) -> (*const u8, usize) {
        match (&self.stash[self.used..], self.held.front()) {
            ([], Some(held)) => (held.data, held.bytes),
            (stashed, _) => (stashed.as_ptr(), stashed.len()),
        }
    }

    /// Uses up `bytes` of what [`Stream::front`] gave.
    #[inline]
    pub fn consume(&mut self, bytes: usize, channel: &mut impl Channel) {
        self.cursor += bytes;
        self.waiting -= bytes;
        if self.used < self.stash.len() {
            self.used += bytes;
        } else if let Some(held) = self.held.front_mut() {
            held.data = held.data.wrapping_add(bytes);
            held.bytes -= bytes;
            if held.bytes == 0 {
                // SAFETY: all its bytes are used, and it is forgotten at once.
                unsafe { channel.release(self.peer, held.ticket) };
                self.held.pop_front();
            }
        }
    }

    /// The memory that the stream keeps for later use.
    pub fn footprint(&self) -> usize {
        self.stash.capacity()
    }
}
