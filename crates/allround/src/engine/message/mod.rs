//! A stream of bytes from one rank to another: the protocols that carry it, matching, and flow control.
//!
//! This layer sees spans of memory and peers. It knows nothing of plans or collectives.

mod cma;
mod copier;
pub mod eager;
mod flow;
mod mapped;
mod matching;
mod select;
mod stream;
mod tags;

use allround_shm::Envelope;

pub(crate) use self::copier::Copier;
pub(crate) use self::flow::Backlog;
pub(crate) use self::matching::Matching;
pub(crate) use self::select::{Offer, Purpose, SINGLE_SEGMENT, segment, select};
pub(crate) use self::stream::Stream;
pub(crate) use self::tags::{Announcement, Tags, Wanted};
use super::call::{Buffer, Counts};
use super::transport::Links;

/// What a stream needs of its rank.
pub(crate) struct Port<L> {
    pub links: Links<L>,
    pub copier: Copier,
    pub counts: Counts,
    pub shortages: eager::Shortages,
}

/// What a message is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Kind(u16);

impl Kind {
    /// The stream's next bytes.
    pub const DATA: Self = Self(0);
    /// The sender has more, and the receiver is [congested](flow).
    const ASK: Self = Self(2);
    /// From a congested receiver: the stream may go on up to byte `total`.
    pub const CLEAR: Self = Self(3);
    /// A [tagged message](tags) follows.
    pub const ANNOUNCE: Self = Self(4);

    /// A control message of the protocol in this row of the table.
    const fn control(row: u16, is_from_receiver: bool) -> Self {
        Self((row + 1) << 8 | is_from_receiver as u16)
    }

    #[inline]
    pub fn of(envelope: &Envelope) -> Self {
        Self(envelope.kind)
    }

    fn row(self) -> Option<u16> {
        (self.0 >> 8).checked_sub(1)
    }

    #[inline]
    pub fn is_from_receiver(self) -> bool {
        self.0 & 1 != 0
    }
}

/// What tells a stream's messages from all others between two ranks.
#[derive(Clone, Copy, Default)]
pub(crate) struct Label {
    /// Names the call.
    pub key: u64,
    /// Equal at both ends, unless their calls differ.
    pub signature: u32,
    /// Counts the call's streams to this peer.
    pub number: u16,
}

impl Label {
    /// `total` is the stream's length, unless the kind gives it another meaning.
    #[inline(always)]
    pub fn envelope(self, kind: Kind, total: usize) -> Envelope {
        Envelope { key: self.key, signature: self.signature, total: total as u64, stream: self.number, kind: kind.0 }
    }
}

/// Some of a buffer's packed bytes.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub start: usize,
    pub bytes: usize,
    /// Offsets wrap around at this length, for data that passes through less memory than it has bytes.
    pub wrap: usize,
}

impl Extent {
    /// The bytes from `offset` to where it wraps.
    #[inline]
    pub fn before_wrap(&self, offset: usize) -> usize {
        if self.wrap == usize::MAX { usize::MAX } else { self.wrap - offset % self.wrap }
    }

    /// The address of `bytes` at `offset`, if they are one run of memory. They must not wrap.
    #[inline]
    pub fn address(&self, buffer: &Buffer, offset: usize, bytes: usize) -> Option<*mut u8> {
        buffer.direct(self.start + if offset < self.wrap { offset } else { offset % self.wrap }, bytes)
    }
}

/// The memory at one end of a stream, during one turn.
pub(crate) struct Span<'a> {
    pub buffer: &'a Buffer,
    pub extent: Extent,
    /// The bytes to move: those of the extent, unless the sender has another length.
    pub length: usize,
    /// How many of them are ready to be read, or free to be written.
    pub limit: usize,
    pub purpose: Purpose,
}

impl Span<'_> {
    #[inline]
    fn address(&self, offset: usize, bytes: usize) -> Option<*mut u8> {
        self.extent.address(self.buffer, offset, bytes)
    }
}
