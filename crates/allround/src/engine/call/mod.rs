//! What a caller hands to the engine, and gets back.

mod buffer;
mod error;
mod layout;

use std::collections::BTreeMap;
use std::sync::Arc;

use allround_plan::{Collective, Rank};
use allround_reduce::Kernel;

pub use self::buffer::Buffer;
pub(crate) use self::buffer::shift_by;
pub use self::error::{Error, Field, Mismatch, NoMemory};
pub(crate) use self::error::{Fault, reserve};
pub use self::layout::{Axis, Layout, Runs};

/// A call of this many bytes is worth the microseconds that waking the background thread takes. A smaller one does
/// what it can at its start, and leaves the waking to a peer that waits for it.
pub(crate) const LARGE_CALL: usize = 512 << 10;

/// How far a call's input and output lie from those that it was prepared with, in bytes and wrapping.
pub type Shifts = [usize; 2];

/// How a call is started and completed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Form {
    /// The thread that starts it waits for it.
    #[default]
    Blocking,
    /// It is started once, and completed later.
    Nonblocking,
    /// It takes its place among the group's calls when it is prepared, and is then started any number of times.
    Persistent,
}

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
    pub(crate) fn grain(&self) -> usize {
        match self {
            Self::None => 1,
            Self::Kernel(kernel) => kernel.element_size(),
            Self::User(op) => op.element_size().max(1),
        }
    }

    #[inline]
    pub(crate) fn commutative(&self) -> bool {
        match self {
            Self::User(op) => op.commutative(),
            _ => true,
        }
    }

    #[inline]
    pub(crate) fn user_op(&self) -> Option<&Arc<dyn UserOp>> {
        if let Self::User(op) = self { Some(op) } else { None }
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
    pub(crate) const EMPTY: Self = Self {
        collective: Collective::Barrier,
        root: 0,
        in_place: false,
        bytes: 0,
        input: Buffer::NONE,
        output: Buffer::NONE,
        reducer: Reducer::None,
    };

    pub(crate) fn shifted(&self, [input, output]: Shifts) -> Self {
        let reducer = self.reducer.clone();
        Self { input: self.input.shifted(input), output: self.output.shifted(output), reducer, ..*self }
    }

    /// Whether this rank neither gives nor gets a byte, in a call that is not made for its waiting.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.input.bytes() == 0 && self.output.bytes() == 0 && self.collective != Collective::Barrier
    }

    /// The blocks of reduce_scatter are uneven, so in place its result may not be written until all input has been read.
    #[inline]
    pub(crate) fn defers_output(&self) -> bool {
        self.in_place && self.collective == Collective::ReduceScatter
    }

    #[inline]
    pub(crate) fn larger_buffer(&self) -> usize {
        self.input.bytes().max(self.output.bytes())
    }

    #[inline]
    pub(crate) fn is_large(&self) -> bool {
        self.larger_buffer() >= LARGE_CALL
    }
}

/// How a call went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// The bytes sent and the bytes expected, if this rank followed a sender that had less.
    pub short: Option<(usize, usize)>,
    /// For a received message, its sender's rank in the group.
    pub source: Option<Rank>,
}

/// How often the engine has taken each of its paths.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// The calls that were prepared, and those that were started. A call cache makes the first the smaller.
    pub prepared: u64,
    /// See `prepared`. It leaves out the prepared calls of a group of one rank that needed no executor.
    pub started: u64,
    /// The started calls that left the fast path for the dataflow executor.
    pub dataflow: u64,
    /// The messages that were copied into the unexpected queue.
    pub unexpected: u64,
    /// The streams that were sent by each protocol other than eager.
    pub protocols: BTreeMap<&'static str, u64>,
}

/// The caller's part in a wait.
pub trait Caller {
    /// Called now and then while waiting, with no lock held. An error ends the wait.
    fn poll(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Called once in each start, when its first messages are on their way and there is time to spare. It
    /// must not call the engine.
    fn published(&mut self) {}
}

impl Caller for () {}

/// What the engine must know of the MPI library that it runs beside, if there is one.
#[derive(Clone, Copy)]
pub struct HostLibrary {
    /// Whether the host gives up the core whenever it is polled in vain, so that a wait need not do so again.
    pub yields: bool,
    /// Whether the host's own waits never sleep on a core of their own, so that ours should poll it no less.
    pub spins: bool,
    /// The longest message that the host sends within a node before its receive is posted. A program may count on any
    /// number of those being buffered.
    pub eager_bytes: usize,
    /// Whether the program may be waiting in the host now.
    pub is_occupied: fn() -> bool,
    /// Whether other ranks may be waiting for this one's polls of the host, so that a wait must not sleep.
    pub needs_polls: fn() -> bool,
}

impl Default for HostLibrary {
    fn default() -> Self {
        Self { yields: false, spins: false, eager_bytes: 16 << 10, is_occupied: || false, needs_polls: || false }
    }
}
