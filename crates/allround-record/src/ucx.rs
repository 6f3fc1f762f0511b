//! What a recording of UCX keeps where one of MPI has communicators: the process's workers and endpoints.

use crate::{Communicator, CommunicatorRef, Members, Recorder};

/// Tells an endpoint's id from that of the worker that it leads to.
const TOWARDS: u64 = 0x656e_6470_6f69_6e74;

/// A worker of the process, or all its endpoints to one place. Workers are known by UCX's random id for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Party {
    Worker(u64),
    /// An endpoint that was not made from a worker's address has an id that no worker has.
    Endpoint {
        to: u64,
    },
}

impl Party {
    pub fn of(communicator: &Communicator) -> Self {
        match communicator.ranks {
            1 => Self::Worker(communicator.id),
            _ => Self::Endpoint { to: communicator.id ^ TOWARDS },
        }
    }
}

impl Recorder {
    /// `None` when rows cannot name any more of them.
    pub fn party(&self, party: Party, name: &str) -> Option<CommunicatorRef> {
        let label = match party {
            Party::Worker(id) => self.communicator(id, name, &[Members::FOREIGN; 1]),
            Party::Endpoint { to } => self.communicator(to ^ TOWARDS, name, &[Members::FOREIGN; 2]),
        };
        (label.label != 0).then_some(label)
    }
}
