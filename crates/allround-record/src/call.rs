//! How a hook describes a call to the [`Recorder`](crate::Recorder).

use crate::format::{FIRST_VALUE, pack_envelope, split};
use crate::{Function, Op, Peer, Served, Tag};

/// Where a call was made, in this process's terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site(pub(crate) u64);

impl Site {
    pub const UNKNOWN: Self = Self(0);
    /// Marks an index into the file's sites, where others are addresses.
    pub(crate) const LISTED: u64 = 1 << 63;

    #[inline]
    pub const fn returning_to(address: usize) -> Self {
        Self(address as u64 & !Self::LISTED)
    }

    /// For hashing.
    #[inline]
    pub const fn word(self) -> u64 {
        self.0
    }
}

/// A communicator that the recorder knows. It may still label late arrivals after the communicator was freed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CommunicatorRef {
    pub(crate) id: u64,
    pub(crate) ranks: u32,
    /// Its place in the file, from 1. 0 if there was no room.
    pub(crate) entry: u16,
    /// `entry` if that is never reused, so that rows can name it. Otherwise 0.
    pub(crate) label: u16,
}

impl CommunicatorRef {
    /// For calls that have no communicator.
    pub const NONE: Self = Self { id: 0, ranks: 0, entry: 0, label: 0 };

    pub const fn id(self) -> u64 {
        self.id
    }
}

/// A peer and a tag, as the one word that the file has for them. A hook then never has to tell their cases apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope(pub(crate) u64);

impl Envelope {
    pub const NONE: Self = Self(0);
    const PEER: u64 = u32::MAX as u64;

    #[inline(always)]
    pub fn new(peer: Peer, tag: Tag) -> Self {
        Self(pack_envelope(peer, tag))
    }

    #[inline(always)]
    pub fn with_peer(self, peer: Peer) -> Self {
        Self(self.0 & !Self::PEER | pack_envelope(peer, Tag::None))
    }

    #[inline(always)]
    pub fn with_tag(self, tag: Tag) -> Self {
        Self(self.0 & Self::PEER | pack_envelope(Peer::None, tag))
    }

    #[inline(always)]
    pub fn has_peer(self) -> bool {
        self.0 & Self::PEER != 0
    }

    #[inline(always)]
    pub fn is_from_any(self) -> bool {
        self == self.with_peer(Peer::Any)
    }

    /// The peer's rank, or else a number beyond all ranks.
    #[inline(always)]
    pub(crate) fn rank_or_beyond(self) -> u32 {
        split(self.0).1.wrapping_sub(FIRST_VALUE)
    }

    #[inline(always)]
    pub(crate) fn rank(self) -> Option<u32> {
        split(self.0).1.checked_sub(FIRST_VALUE)
    }

    #[inline(always)]
    pub(crate) fn tag_value(self) -> Option<u32> {
        split(self.0).0.checked_sub(FIRST_VALUE)
    }
}

impl From<Peer> for Envelope {
    #[inline(always)]
    fn from(peer: Peer) -> Self {
        Self::new(peer, Tag::None)
    }
}

/// One call, or one operation of a request. docs/counting.md has the rules for its sizes.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub function: Function,
    pub site: Site,
    pub communicator: CommunicatorRef,
    /// Its peer is the root, for a collective.
    pub envelope: Envelope,
    pub op: Option<Op>,
    /// What decides the size class. `None` when the call moves nothing itself (it waits, or has no
    /// peer): then it is no operation, and `sent` and `received` are only shown while it is in progress.
    pub size: Option<u64>,
    pub sent: u64,
    pub received: u64,
    /// Marks the receiving half of an exchange, which its bytes cannot tell when it is empty.
    pub incoming: bool,
    pub served: Served<&'static str>,
}

impl Call {
    /// A call with no arguments of interest, to be completed with `..Call::new(function, site)`.
    #[inline]
    pub const fn new(function: Function, site: Site) -> Self {
        Self {
            function,
            site,
            communicator: CommunicatorRef::NONE,
            envelope: Envelope::NONE,
            op: None,
            size: None,
            sent: 0,
            received: 0,
            incoming: false,
            served: Served::Host(""),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::unpack_envelope;

    #[test]
    fn an_envelope_keeps_every_peer_with_every_tag() {
        let peers = [Peer::None, Peer::Any, Peer::Other, Peer::Rank(0), Peer::Rank(1 << 22)];
        let tags = [Tag::None, Tag::Any, Tag::Other, Tag::Value(0), Tag::Value(i32::MAX as u32)];
        for (peer, tag) in peers.into_iter().flat_map(|peer| tags.map(|tag| (peer, tag))) {
            let envelope = Envelope::new(Peer::Rank(5), Tag::Value(6)).with_peer(peer).with_tag(tag);
            assert_eq!(unpack_envelope(envelope.0), (peer, tag));
            assert_eq!((envelope.has_peer(), envelope.is_from_any()), (peer != Peer::None, peer == Peer::Any));
            assert_eq!(envelope.rank().map(Peer::Rank), matches!(peer, Peer::Rank(_)).then_some(peer));
            assert_eq!(envelope.tag_value().map(Tag::Value), matches!(tag, Tag::Value(_)).then_some(tag));
            assert!(envelope.rank().map_or(envelope.rank_or_beyond() > 1 << 31, |it| it == envelope.rank_or_beyond()));
        }
    }
}
