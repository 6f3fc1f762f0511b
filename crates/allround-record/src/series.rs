//! How ordered calls are numbered, so that a number means the same call on every member of a communicator.

use allround_plan::Collective::{Alltoallv, Alltoallw, Barrier, Gatherv, Scatterv};

use crate::{Form, Function, Kind};

/// Calls that are numbered together. Hosts let ranks order blocking and nonblocking calls differently, and let a rank
/// with no data leave some calls out, so those have numbers of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Series {
    Blocking,
    Nonblocking,
    OptionalBlocking,
    OptionalNonblocking,
}

const SHIFT: u32 = 60;

impl Series {
    pub const ALL: [Self; 4] = [Self::Blocking, Self::Nonblocking, Self::OptionalBlocking, Self::OptionalNonblocking];

    /// `None` for a call that is not ordered, or that has no data on any rank.
    #[inline(always)]
    pub fn of(function: Function, size: Option<u64>) -> Option<Self> {
        let Kind::Collective(collective, form) = function.kind() else {
            return function.is_ordered().then_some(if function.blocks() { Self::Blocking } else { Self::Nonblocking });
        };
        let is_optional =
            matches!(collective, Gatherv | Scatterv | Alltoallv | Alltoallw) || collective.is_neighborhood();
        match (is_optional, form) {
            // Gloo has one order for all calls, and lets no rank leave one out.
            _ if function.is_torch() => Some(Self::Blocking),
            (true, Form::Blocking) => Some(Self::OptionalBlocking),
            (true, _) => Some(Self::OptionalNonblocking),
            _ if size == Some(0) && collective != Barrier => None,
            (false, Form::Blocking) => Some(Self::Blocking),
            (false, _) => Some(Self::Nonblocking),
        }
    }

    /// A sequence number's series, and the call's place in it from 1.
    pub fn split(sequence: u64) -> (Self, u64) {
        (Self::ALL[(sequence >> SHIFT) as usize % Self::ALL.len()], sequence % (1 << SHIFT))
    }

    /// The sequence number before the first call's.
    pub const fn origin(self) -> u64 {
        (self as u64) << SHIFT
    }

    /// Whether a rank may have left calls out, after which its numbers differ from the others'.
    pub fn is_optional(self) -> bool {
        matches!(self, Self::OptionalBlocking | Self::OptionalNonblocking)
    }
}
