//! How a hook describes a call to the [`Recorder`](crate::Recorder).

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

/// One call, or one operation of a request. docs/counting.md has the rules for its sizes.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub function: Function,
    pub site: Site,
    pub communicator: CommunicatorRef,
    /// The root, for a collective.
    pub peer: Peer,
    pub tag: Tag,
    pub op: Option<Op>,
    /// What decides the size class. `None` when the call moves nothing itself (it waits, prepares a request or
    /// failed): then it is no operation, and `sent` and `received` are only shown while it is in progress.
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
            peer: Peer::None,
            tag: Tag::None,
            op: None,
            size: None,
            sent: 0,
            received: 0,
            incoming: false,
            served: Served::Host(""),
        }
    }
}
