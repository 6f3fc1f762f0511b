//! What the library knows about this process, from the first initialization of MPI on.

mod anchor;
pub mod bootstrap;
mod bypassed;
mod cluster;
mod fabric;
pub mod lifetime;
pub mod progress;
pub mod progress_hook;

use std::ffi::c_int;
use std::sync::OnceLock;

use allround_record::{Api, Launch, Options, Recorder};
use allround_shm::Tombstone;

use crate::host;
use crate::host::abi::Handle;
use allround_guest::warn;
pub use allround_guest::{is_switched_on, output_folder};
pub use anchor::Anchor;

pub struct Process {
    /// Equal on all ranks of the job.
    pub job: Option<u64>,
    /// In the world.
    pub rank: u32,
    pub ranks: u32,
    /// How many of them the launcher put on this node.
    local_ranks: Option<u32>,
}

static PROCESS: OnceLock<Process> = OnceLock::new();
static RECORDER: OnceLock<Recorder> = OnceLock::new();

/// `None` until MPI has been initialized through us.
#[inline]
pub fn process() -> Option<&'static Process> {
    PROCESS.get()
}

/// `None` when nothing is being recorded.
#[inline]
pub fn recorder() -> Option<&'static Recorder> {
    RECORDER.get()
}

/// A communicator of this process alone, which returns its errors. `None` when MPI is not running.
pub fn private_comm() -> Option<Handle> {
    Anchor::any()?.comm()
}

/// Hands an error to a communicator's handler, and gives what the function should then return.
///
/// # Safety
/// `comm` is a valid communicator.
#[cold]
pub unsafe fn raise(comm: Handle, class: c_int) -> c_int {
    // SAFETY: the communicator is valid.
    unsafe { host!(Comm_call_errhandler(comm, class)) };
    class
}

/// Of the ranks that ask, so that a fault which they share is told once.
fn is_first_on_node(job: u64) -> bool {
    Tombstone::raise(job, 0).map(std::mem::forget).is_some() || Tombstone::find(job, 1).is_none()
}

/// Does nothing after the first time, since sessions may start MPI again.
pub fn begin(rank: u32, ranks: u32, concurrent: bool) -> &'static Process {
    PROCESS.get_or_init(|| {
        let Launch { job, local_ranks, .. } = Launch::detect().confirmed(rank, ranks);
        let options = Options {
            api: Api::Mpi,
            job,
            rank,
            ranks,
            library: host::library().map_or("", |library| &library.version),
            concurrent,
            trace: Options::trace_from_environment(),
        };
        let recorder = output_folder().and_then(|folder| {
            let report = |error: &_| {
                if job.is_none_or(is_first_on_node) {
                    warn(format_args!(
                        "rank {rank} is not recorded, and others may not be: {}: {error}",
                        folder.display()
                    ));
                }
            };
            Recorder::create(&folder, &options).inspect_err(report).ok()
        });
        recorder.map(|recorder| RECORDER.get_or_init(|| recorder));
        Process { job, rank, ranks, local_ranks }
    })
}
