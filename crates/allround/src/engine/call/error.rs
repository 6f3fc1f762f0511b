//! Why a call failed.

use std::fmt;

use allround_plan::Collective;

/// The argument in which ranks differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    /// They called different collectives.
    Collective,
    /// They named different roots.
    Root,
    /// They named different ops.
    Op,
    /// They passed different amounts of data.
    Size,
}

/// Calls that should have been alike on all ranks, and were not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mismatch {
    /// What differs.
    pub field: Field,
    /// The first rank of each side, by its rank in the job.
    pub sides: Vec<u32>,
    /// Which of the group's calls it is, from 1.
    pub number: u64,
    pub(crate) message: String,
}

/// An allocation that has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NoMemory {
    /// Its size.
    pub bytes: usize,
}

/// Why a call failed. Its output is then undefined. Ranks are named by their rank in the job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// The ranks made different calls. Every later call on that communicator fails too.
    Mismatch(Mismatch),
    /// A sender had more data than the receiver had room for.
    Truncated {
        /// The call.
        collective: Collective,
        /// Who sent.
        sender: u32,
        /// How many bytes.
        sent: usize,
        /// Who received.
        receiver: u32,
        /// How many bytes it had room for.
        expected: usize,
    },
    /// This rank has died or left.
    PeerLost(u32),
    /// The call could not get working memory.
    OutOfMemory(Collective, NoMemory),
    /// Anything else.
    Failed(String),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Mismatch(Mismatch { message, .. }) | Self::Failed(message) => f.write_str(message),
            Self::Truncated { collective, sender, sent, receiver, expected } => write!(
                f,
                "the sizes differ in {}: rank {sender} sent {sent} bytes, but rank {receiver} has room for {expected}",
                collective.name()
            ),
            Self::OutOfMemory(collective, NoMemory { bytes }) => {
                write!(f, "{} could not get {bytes} bytes of working memory", collective.name())
            }
            Self::PeerLost(rank) => write!(f, "rank {rank} has died or left"),
        }
    }
}

impl std::error::Error for Error {}

/// A failure as the executor sees it, before the other ranks' calls have been looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// This peer's calls and ours have not been the same.
    Disagreement {
        peer: u32,
    },
    /// It has sent something for a call of the group's other series, which has ended here.
    Stray {
        peer: u32,
        key: u64,
    },
    Truncated {
        peer: u32,
        sent: usize,
        expected: usize,
    },
    OutOfMemory {
        bytes: usize,
    },
    Abandoned,
}

/// Makes room for so many more items.
#[inline]
pub(crate) fn reserve<T>(items: &mut Vec<T>, more: usize) -> Result<(), Fault> {
    items.try_reserve(more).map_err(|_| Fault::OutOfMemory { bytes: more * size_of::<T>() })
}
