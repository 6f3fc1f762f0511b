//! Has the host advance the engine while the program is blocked in one of the host's calls.
//!
//! Calls that have a user op or span nodes need this, as the background thread may not run the program's code or call
//! MPI. Open MPI's hook costs next to nothing, so it stays for as long as MPI runs and spares every call the wait for
//! that thread. MPICH's is installed only while such a call is active.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::bootstrap;
use crate::host::abi::{Family, SUCCESS, abi};
use crate::host::{Function, Words};

static REGISTER: Function = Function::new("opal_progress_register");
static UNREGISTER: Function = Function::new("opal_progress_unregister");
static ASYNC_START: Function = Function::new("PMPIX_Async_start");

const MPIX_STREAM_NULL: usize = 0x3c00_0000;

/// How many [`Installed`] there are.
static USERS: AtomicUsize = AtomicUsize::new(0);
/// Whether MPICH holds our task. Only one thread is in MPI when this is used.
static TASK_LIVE: AtomicBool = AtomicBool::new(false);

/// With several threads MPICH calls its tasks under a lock that the MPI calls of a user op would take again.
pub fn is_usable(concurrent: bool) -> bool {
    match abi().family {
        Family::OpenMpi => REGISTER.address().is_some() && UNREGISTER.address().is_some(),
        Family::Mpich => !concurrent && ASYNC_START.address().is_some(),
        Family::Standard => false,
    }
}

/// Installs or removes Open MPI's hook. Doing either twice has no effect.
pub fn set_standing(installed: bool) {
    if abi().family == Family::OpenMpi && is_usable(true) {
        call(if installed { &REGISTER } else { &UNREGISTER }, open_mpi_callback as *const ());
    }
}

/// Keeps MPICH's hook in place.
pub struct Installed(());

impl Installed {
    /// Only where [`is_usable`].
    pub fn new() -> Option<Self> {
        (abi().family != Family::OpenMpi).then_some(())?;
        USERS.fetch_add(1, SeqCst);
        if !TASK_LIVE.swap(true, SeqCst) {
            TASK_LIVE.store(call(&ASYNC_START, mpich_task as *const ()) == SUCCESS, SeqCst);
        }
        Some(Self(()))
    }
}

impl Drop for Installed {
    fn drop(&mut self) {
        USERS.fetch_sub(1, SeqCst);
    }
}

fn call(function: &Function, callback: *const ()) -> c_int {
    let mut words = Words::new(false);
    [callback as usize, 0, MPIX_STREAM_NULL].into_iter().for_each(|word| words.push(word));
    // SAFETY: MPICH's takes a callback, its state and a stream. Open MPI's take only the callback.
    unsafe { function.call(words) }
}

/// Gives the number of events.
extern "C-unwind" fn open_mpi_callback() -> c_int {
    bootstrap::service().is_ok_and(|service| service.engine.progress()).into()
}

/// Gives 1 to be removed.
extern "C-unwind" fn mpich_task(_task: *mut c_void) -> c_int {
    open_mpi_callback();
    let needed = USERS.load(SeqCst) > 0;
    TASK_LIVE.store(needed, SeqCst);
    (!needed).into()
}
