//! What a caller hands to the engine, and gets back.

use std::sync::Arc;

use allround_plan::{Collective, Rank};
use allround_reduce::Kernel;

use super::{Bases, Buffer, Error, NoMemory};

/// An associative operation of the program's own. It runs under no lock, never on the background thread, and for a
/// blocking call on the thread that made the call.
pub trait UserOp: Send + Sync {
    /// The packed size of one element.
    fn element_size(&self) -> usize;

    /// Whether operands may be swapped.
    fn commutative(&self) -> bool;

    /// Sets `right` to `left` combined with it, where `left` comes from the lower ranks. It may change `left` too.
    ///
    /// # Safety
    /// Each pointer leads to `count` packed elements of its own, and is aligned to 64 bytes.
    unsafe fn combine(&self, left: *mut u8, right: *mut u8, count: usize) -> Result<(), NoMemory>;
}

/// How a call combines its operands.
#[derive(Clone)]
pub enum Reducer {
    /// The call only moves data.
    None,
    /// A predefined op.
    Kernel(Kernel),
    /// The program's own op.
    User(Arc<dyn UserOp>),
}

impl Reducer {
    /// The unit in which data may be cut.
    #[inline]
    pub(super) fn grain(&self) -> usize {
        match self {
            Self::None => 1,
            Self::Kernel(kernel) => kernel.element_size(),
            Self::User(op) => op.element_size().max(1),
        }
    }

    /// A message's size, cut so that no element is split if one fits. A power of two is taken to divide it.
    #[inline]
    pub(super) fn in_whole_elements(&self, bytes: usize) -> usize {
        let grain = self.grain();
        if bytes > grain && !grain.is_power_of_two() { bytes - bytes % grain } else { bytes }
    }

    #[inline]
    pub(super) fn commutative(&self) -> bool {
        match self {
            Self::User(op) => op.commutative(),
            _ => true,
        }
    }

    #[inline]
    pub(super) fn needs_caller(&self) -> bool {
        matches!(self, Self::User(_))
    }
}

/// One rank's arguments to one collective.
///
/// A buffer holds the whole vector, or one block for each rank or neighbour, or this rank's one block. Bcast has only
/// an output, and barrier has no buffer. In place there is only an output, or for scatter only an input; but
/// reduce_scatter keeps both, and they may then overlap.
#[derive(Clone)]
pub struct Call {
    /// Which collective.
    pub collective: Collective,
    /// 0 where the collective has none.
    pub root: Rank,
    /// Whether this rank's own data is already in the buffer that takes the result.
    pub in_place: bool,
    /// The packed size of the vector or of one block; 0 for barrier, reduce_scatter and the v and w forms.
    pub bytes: usize,
    /// What this rank contributes.
    pub input: Buffer,
    /// Where its result goes.
    pub output: Buffer,
    /// The op, for a reduction.
    pub reducer: Reducer,
}

impl Call {
    pub(super) const EMPTY: Self = Self {
        collective: Collective::Barrier,
        root: 0,
        in_place: false,
        bytes: 0,
        input: Buffer::NONE,
        output: Buffer::NONE,
        reducer: Reducer::None,
    };

    #[inline]
    pub(super) fn bases(&self) -> Bases {
        [self.input.address(), self.output.address()]
    }

    /// Whether this rank neither gives nor gets a byte, in a call that is not made for its waiting.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.input.bytes() == 0 && self.output.bytes() == 0 && self.collective != Collective::Barrier
    }

    /// The blocks of reduce_scatter are uneven, so in place its result waits elsewhere until all input has been read.
    #[inline]
    pub(super) fn defers_output(&self) -> bool {
        self.in_place && self.collective == Collective::ReduceScatter
    }

    /// Whether it is worth the microseconds that waking the background thread takes. Smaller calls do what they can at
    /// their start, and leave the waking to a peer that waits for them.
    #[inline]
    pub(super) fn is_large(&self) -> bool {
        self.input.bytes().max(self.output.bytes()) >= 512 << 10
    }
}

/// How a call went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// The bytes sent and the bytes expected, if this rank followed a sender that had less.
    pub short: Option<(usize, usize)>,
    /// The algorithm's name.
    pub algorithm: &'static str,
}

/// The caller's part in a wait.
pub trait Host {
    /// Called now and then while waiting, with no lock held. An error ends the wait.
    fn poll(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Called once in each blocking call, when its first messages are on their way and there is time to spare. It
    /// must not call the engine.
    fn published(&mut self) {}
}

impl Host for () {}

/// What the engine must know of the library that it runs beside, if there is one.
#[derive(Clone, Copy)]
pub struct Hosting {
    /// Whether the host gives up the core whenever it is polled in vain, so that a wait need not do so again.
    pub yields: bool,
    /// The longest message that the host sends within a node before its receive is posted. A program may count on any
    /// number of those being buffered.
    pub eager_bytes: usize,
    /// Whether the program may be waiting in the host now.
    pub is_occupied: fn() -> bool,
    /// Whether other ranks may be waiting for this one's polls of the host, so that a wait must not sleep.
    pub needs_polls: fn() -> bool,
}

impl Default for Hosting {
    fn default() -> Self {
        Self { yields: false, eager_bytes: 16 << 10, is_occupied: || false, needs_polls: || false }
    }
}
