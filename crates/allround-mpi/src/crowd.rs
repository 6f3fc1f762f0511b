//! Makes the program's own waits give up the core, on a node with more ranks than cores.
//!
//! Open MPI has a switch for that. Other hosts spin through whole time slices, so each blocking call becomes its
//! nonblocking form and a loop that yields.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Instant;

use allround_shm::Patience;

use crate::abi::{Address, Count, Family, Handle, Handles, SUCCESS, Statuses, abi};
use crate::host::Function;
use crate::request;
use crate::surface::Words;

static LOOPING: AtomicBool = AtomicBool::new(false);

/// Called once the ranks have found that they share cores.
pub fn give_way() {
    static SET_YIELD: Function = Function::new("opal_progress_set_yield_when_idle");
    if abi().family != Family::OpenMpi {
        LOOPING.store(true, Relaxed);
        request::attend_always();
    } else if std::env::var_os("OMPI_MCA_mpi_yield_when_idle").is_none() {
        let mut words = Words::new(false);
        words.push(true.into());
        // SAFETY: it takes one `bool`.
        unsafe { SET_YIELD.call(words) };
    }
}

/// Whether blocking calls should take the ways of this module.
#[inline(always)]
pub fn is_looping() -> bool {
    LOOPING.load(Relaxed)
}

/// For each of the program's polls. Yielding at every one would slow a program that computes between them.
#[inline(always)]
pub fn polled() {
    const POLLS_PER_YIELD: u32 = 16;
    static POLLS: AtomicU32 = AtomicU32::new(0);
    if is_looping() && POLLS.fetch_add(1, Relaxed).is_multiple_of(POLLS_PER_YIELD) {
        std::thread::yield_now();
    }
}

/// Repeats a test until it sets its flag or fails.
pub fn until(mut test: impl FnMut(&mut c_int) -> c_int) -> c_int {
    let mut since = None;
    loop {
        let mut flag = 0;
        let code = test(&mut flag);
        if code != SUCCESS || flag != 0 {
            return code;
        }
        request::advance_engine();
        match Patience::nap_without_bell(since.get_or_insert_with(Instant::now).elapsed()) {
            Some(nap) => std::thread::sleep(nap),
            None => std::thread::yield_now(),
        }
    }
}

/// The host's `MPI_Wait`.
///
/// # Safety
/// The arguments are valid for it.
pub unsafe fn wait(request: Handles, status: Statuses) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        if is_looping() { until(|flag| host!(Test(request, flag, status))) } else { host!(Wait(request, status)) }
    }
}

/// The host's `MPI_Waitall`.
///
/// # Safety
/// The arguments are valid for it.
pub unsafe fn wait_all(count: c_int, requests: Handles, statuses: Statuses) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        match is_looping() {
            true => until(|flag| host!(Testall(count, requests, flag, statuses))),
            false => host!(Waitall(count, requests, statuses)),
        }
    }
}

/// The arguments that say what to send or receive.
#[derive(Clone, Copy)]
pub struct Message {
    pub buffer: Address,
    pub count: Count,
    pub datatype: Handle,
    pub peer: c_int,
    pub tag: c_int,
    pub comm: Handle,
}

impl Message {
    /// Whether its blocking call should loop. One with a large count is left alone.
    #[inline(always)]
    pub fn loops(&self) -> bool {
        is_looping() && c_int::try_from(self.count.0).is_ok()
    }

    /// # Safety
    /// These are the program's arguments.
    pub unsafe fn send(self, synchronous: bool) -> c_int {
        let (Self { buffer, count, datatype, peer, tag, comm }, mut request) = (self, abi().request_null);
        // SAFETY: the caller's promise.
        unsafe {
            let code = match synchronous {
                true => host!(Issend(buffer, count, datatype, peer, tag, comm, &mut request)),
                false => host!(Isend(buffer, count, datatype, peer, tag, comm, &mut request)),
            };
            if code == SUCCESS { wait(Handles::of(&mut request), Statuses::ignore()) } else { code }
        }
    }

    /// Receives, and calls `meanwhile` once the receive is posted.
    ///
    /// # Safety
    /// These are the program's arguments, and so is `status`.
    pub unsafe fn receive(self, status: Statuses, meanwhile: impl FnOnce() -> c_int) -> c_int {
        let (Self { buffer, count, datatype, peer, tag, comm }, mut request) = (self, abi().request_null);
        // SAFETY: the caller's promise. No way out leaves the receive posted.
        unsafe {
            // Only MPICH's blocking receive gives the status that MPI demands for this peer.
            if peer == abi().proc_null {
                let code = host!(Recv(buffer, count, datatype, peer, tag, comm, status));
                return if code == SUCCESS { meanwhile() } else { code };
            }
            let code = host!(Irecv(buffer, count, datatype, peer, tag, comm, &mut request));
            if code != SUCCESS || request == abi().request_null {
                return code;
            }
            match meanwhile() {
                SUCCESS => wait(Handles::of(&mut request), status),
                code => {
                    host!(Cancel(&mut request));
                    wait(Handles::of(&mut request), Statuses::ignore());
                    code
                }
            }
        }
    }
}
