//! What can go wrong.

use std::fmt;

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
///
/// After [`Error::Invalid`] the communicator works as before. After [`Error::PeerLost`] or [`Error::Failed`] it is
/// broken: later calls on it give the same error, and peers that wait for this rank get one too.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// This rank's arguments are wrong, as a length may be. The call did not begin.
    Invalid(String),
    /// A peer will never do its part.
    PeerLost {
        /// Its rank in the communicator of the call.
        rank: usize,
        /// Its rank among all the processes or threads.
        world_rank: usize,
        /// What became of it.
        fate: Fate,
    },
    /// The ranks disagree about the call (collective, root, op or length), or the system refused something.
    Failed(String),
}

/// What became of a lost peer. Where several are lost, the error names the one whose fate is listed first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Fate {
    /// Its process ended while it held the communicator.
    Died,
    /// Its thread, or its closure for a reduction, panicked.
    Panicked,
    /// It dropped the communicator without making the call.
    Dropped,
    /// Its communicator was broken by an error.
    Failed,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Error::Invalid(text) | Error::Failed(text) => f.write_str(text),
            Error::PeerLost { rank, world_rank, fate } => {
                write!(f, "rank {rank} ")?;
                if rank != world_rank {
                    write!(f, "(world rank {world_rank}) ")?;
                }
                f.write_str(match fate {
                    Fate::Died => "died",
                    Fate::Panicked => "panicked",
                    Fate::Dropped => "dropped its communicator",
                    Fate::Failed => "failed",
                })?;
                f.write_str(" before doing its part")
            }
        }
    }
}

impl std::error::Error for Error {}

/// A request that could not be made, with the buffers that were handed over for it. `?` turns it into its [`Error`].
pub struct Rejected<I, O> {
    /// The reason.
    pub error: Error,
    /// The input, untouched.
    pub input: I,
    /// The output, untouched.
    pub output: O,
}

impl<I, O> From<Rejected<I, O>> for Error {
    fn from(rejected: Rejected<I, O>) -> Error {
        rejected.error
    }
}

impl<I, O> fmt::Debug for Rejected<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rejected").field("error", &self.error).finish_non_exhaustive()
    }
}

impl<I, O> fmt::Display for Rejected<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<I, O> std::error::Error for Rejected<I, O> {}

/// Returns [`Error::Invalid`] with the formatted text unless the condition holds.
macro_rules! require {
    ($condition:expr, $($text:tt)+) => {
        if !$condition {
            return Err($crate::Error::Invalid(format!($($text)+)));
        }
    };
}
pub(super) use require;
