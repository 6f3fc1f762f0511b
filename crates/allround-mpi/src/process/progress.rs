//! Keeps the engine and the host moving while the program waits in either.
//!
//! The host's own waits must advance the engine while a call is in flight on it, and give up the core on a node with
//! more ranks than cores. Open MPI has a hook for the one and a switch for the other. Under other hosts each blocking
//! call becomes its nonblocking form and a loop.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Instant;

use allround::engine::{Caller, Error};
use allround_shm::Backoff;

use super::{Anchor, bootstrap};
use crate::host::abi::{Family, Handles, SUCCESS, Status, Statuses, UNDEFINED, abi};
use crate::host::{Function, Words};

static OVERSUBSCRIBED: AtomicBool = AtomicBool::new(false);

/// How many windows the program has.
pub static WINDOWS: AtomicU32 = AtomicU32::new(0);

/// How many of our requests are active.
pub static ACTIVE: AtomicU64 = AtomicU64::new(0);

/// When this is false the host is right about every request, as it takes ours for inactive.
#[inline(always)]
pub fn any_active() -> bool {
    ACTIVE.load(Relaxed) != 0
}

/// One sweep of whatever is in flight.
#[inline]
pub fn advance_engine() {
    if let Ok(service) = bootstrap::service() {
        service.engine.progress();
    }
}

pub fn poll_host() {
    if let Some(anchor) = Anchor::any() {
        anchor.poll();
    }
}

/// A caller whose only part in a wait is to keep the host moving.
pub struct Polling;

impl Caller for Polling {
    fn poll(&mut self) -> Result<(), Error> {
        poll_host();
        Ok(())
    }
}

/// Advances both until `done`.
pub fn wait_until(mut done: impl FnMut() -> bool) {
    if let Ok(service) = bootstrap::service() {
        // Only a poll could fail.
        let _ = service.engine.wait_until(&mut Polling, &mut done as &mut dyn FnMut() -> bool);
    }
}

/// Called once the ranks have found that they share cores.
pub fn give_way() {
    static SET_YIELD: Function = Function::new("opal_progress_set_yield_when_idle");
    OVERSUBSCRIBED.store(true, Relaxed);
    if abi().family != Family::OpenMpi {
        // For good, which sends every call on requests the careful way.
        ACTIVE.fetch_add(1, Relaxed);
    } else if std::env::var_os("OMPI_MCA_mpi_yield_when_idle").is_none() {
        let mut words = Words::new(false);
        words.push(true.into());
        // SAFETY: it takes one `bool`.
        unsafe { SET_YIELD.call(words) };
    }
}

/// Whether the host gives up the core in each poll that finds nothing.
pub fn host_yields() -> bool {
    // SAFETY: Open MPI's flag is a `bool`.
    crate::host::data(c"opal_progress_yield_when_idle").is_some_and(|flag| unsafe { flag.cast::<u8>().read() } != 0)
}

/// Whether blocking calls should take the ways of this module.
#[inline(always)]
pub fn is_looping() -> bool {
    any_active() && has_reason_to_loop()
}

fn has_reason_to_loop() -> bool {
    let has_pending = || bootstrap::service().is_ok_and(|service| service.engine.has_pending());
    abi().family != Family::OpenMpi && (OVERSUBSCRIBED.load(Relaxed) || has_pending())
}

/// Whether a wait must keep polling the host, however long it lasts. One-sided calls may need that of their target.
pub fn needs_polls() -> bool {
    WINDOWS.load(Relaxed) > 0
}

/// For each of the program's polls. Yielding at every one would slow a program that computes between them.
#[inline(always)]
pub fn polled() {
    const POLLS_PER_YIELD: u32 = 16;
    static POLLS: AtomicU32 = AtomicU32::new(0);
    if OVERSUBSCRIBED.load(Relaxed)
        && abi().family != Family::OpenMpi
        && POLLS.fetch_add(1, Relaxed).is_multiple_of(POLLS_PER_YIELD)
    {
        std::thread::yield_now();
    }
}

/// Repeats a test until it sets its flag or fails.
pub fn until(mut test: impl FnMut(&mut c_int) -> c_int) -> c_int {
    /// MPICH takes one packet in each test, and its queue holds so many.
    const TESTS_PER_NAP: u32 = 64;
    let (mut since, mut tests) = (None, 0_u32);
    loop {
        // MPICH 5 reports success, and leaves the flag alone, once the program's handler has had the error.
        let mut flag = UNDEFINED;
        let code = test(&mut flag);
        if code != SUCCESS || flag != 0 {
            return code;
        }
        advance_engine();
        tests = tests.wrapping_add(1);
        let nap = (OVERSUBSCRIBED.load(Relaxed) && !needs_polls())
            .then(|| Backoff::nap_without_doorbell(since.get_or_insert_with(Instant::now).elapsed()))
            .flatten();
        if tests.is_multiple_of(TESTS_PER_NAP) {
            // A probe of a communicator with one member advances nothing else.
            poll_host();
            nap.map_or_else(offer_core, std::thread::sleep);
        } else if nap.is_none() && OVERSUBSCRIBED.load(Relaxed) {
            std::thread::yield_now();
        }
    }
}

fn offer_core() {
    bootstrap::service().map_or_else(|_| std::thread::yield_now(), |service| _ = service.engine.node().offer_core());
}

/// The host's `MPI_Wait`.
///
/// # Safety
/// The arguments are valid for it.
pub unsafe fn wait(request: Handles, status: Statuses) -> c_int {
    // SAFETY: the arguments are valid for the wait that these calls stand in for.
    unsafe {
        if is_looping() { until(|flag| host!(Test(request, flag, status))) } else { host!(Wait(request, status)) }
    }
}

/// The host's `MPI_Waitall`.
///
/// # Safety
/// The arguments are valid for it.
pub unsafe fn wait_all(count: c_int, requests: Handles, statuses: Statuses) -> c_int {
    // SAFETY: the arguments are valid for the wait that these calls stand in for.
    unsafe {
        match usize::try_from(count) {
            Ok(length) if is_looping() && !requests.is_null() => test_until_all(length, requests, statuses),
            _ => host!(Waitall(count, requests, statuses)),
        }
    }
}

/// The same as a loop, which is of `MPI_Testsome` since MPICH's `MPI_Testall` fails on partitioned requests.
///
/// # Safety
/// The arguments are valid for `MPI_Waitall`.
pub unsafe fn test_until_all(length: usize, requests: Handles, statuses: Statuses) -> c_int {
    // SAFETY: the arguments are valid for the wait that these calls stand in for, and there is room for an index and a
    // status for each request.
    unsafe {
        let (mut indices, mut room) = (vec![0 as c_int; length + 1], vec![Status::default(); length + 1]);
        let (found, mut errors) = (Statuses(room.as_mut_ptr().cast()), vec![abi().err_pending; length]);
        (0..length).for_each(|index| set_empty(statuses.at(index)));
        let code = until(|flag| {
            loop {
                let mut done = UNDEFINED;
                let code = host!(Testsome(length, requests, &mut done, indices.as_mut_ptr(), found));
                for (position, &index) in indices.iter().enumerate().take(done.max(0) as usize) {
                    statuses.at(index as usize).assign(&Status::copy_of(found.at(position)));
                    errors[index as usize] = if code == SUCCESS { SUCCESS } else { found.at(position).error() };
                }
                *flag = c_int::from(done == UNDEFINED);
                if code != SUCCESS || done <= 0 {
                    return code;
                }
            }
        });
        for (index, &error) in errors.iter().enumerate() {
            let is_over = code == SUCCESS || error == abi().err_pending && requests.get(index) == abi().request_null;
            statuses.at(index).set_error(if is_over { SUCCESS } else { error });
        }
        code
    }
}

/// Gives a collective's status, which is the empty one.
pub unsafe fn set_empty(status: Statuses) {
    static EMPTY: OnceLock<Status> = OnceLock::new();
    if status.is_ignored() {
        return;
    }
    let empty = EMPTY.get().unwrap_or_else(|| {
        let (mut null, mut empty) = (abi().request_null, Status::default());
        // SAFETY: waiting for the null request only fills the status.
        unsafe { host!(Wait(&mut null, empty.pointer())) };
        EMPTY.get_or_init(|| empty)
    });
    // SAFETY: the program passed it.
    unsafe { status.assign(empty) };
}
