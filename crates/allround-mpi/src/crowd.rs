//! Makes the program's own waits give up the core on a node with more ranks than cores, and advance the engine while
//! a call is in flight on it.
//!
//! Open MPI has a switch for the one and a hook for the other. Under other hosts each blocking call becomes its
//! nonblocking form and a loop.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Instant;

use allround_shm::Patience;

use crate::abi::{Address, Count, Family, Handle, Handles, SUCCESS, Status, Statuses, UNDEFINED, abi};
use crate::host::Function;
use crate::process::meeting;
use crate::surface::Words;
use crate::{exclusive, request, traffic};

static CROWDED: AtomicBool = AtomicBool::new(false);

/// How many windows the program has.
pub static WINDOWS: AtomicU32 = AtomicU32::new(0);

/// Called once the ranks have found that they share cores.
pub fn give_way() {
    static SET_YIELD: Function = Function::new("opal_progress_set_yield_when_idle");
    CROWDED.store(true, Relaxed);
    if abi().family != Family::OpenMpi {
        request::attend_always();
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
    request::any_active() && has_reason_to_loop()
}

fn has_reason_to_loop() -> bool {
    let has_pending = || meeting::service().is_ok_and(|service| service.engine.has_pending());
    abi().family != Family::OpenMpi && (CROWDED.load(Relaxed) || has_pending())
}

/// Whether a wait must keep polling the host, however long it lasts. One-sided calls may need that of their target,
/// and with a core of its own a rank has no reason to do less than the host would.
pub fn needs_polls() -> bool {
    !CROWDED.load(Relaxed) || WINDOWS.load(Relaxed) > 0
}

/// For each of the program's polls. Yielding at every one would slow a program that computes between them.
#[inline(always)]
pub fn polled() {
    const POLLS_PER_YIELD: u32 = 16;
    static POLLS: AtomicU32 = AtomicU32::new(0);
    if CROWDED.load(Relaxed)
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
        request::advance_engine();
        tests = tests.wrapping_add(1);
        let nap = (!needs_polls())
            .then(|| Patience::nap_without_bell(since.get_or_insert_with(Instant::now).elapsed()))
            .flatten();
        if tests.is_multiple_of(TESTS_PER_NAP) {
            // A probe of a communicator with one member advances nothing else.
            request::poll_host();
            nap.map_or_else(std::thread::yield_now, std::thread::sleep);
        } else if nap.is_none() && CROWDED.load(Relaxed) {
            std::thread::yield_now();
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
    // SAFETY: the caller's promise, and there is room for an index and a status for each request.
    unsafe {
        let (mut indices, mut room) = (vec![0 as c_int; length + 1], vec![Status::default(); length + 1]);
        let (found, mut errors) = (Statuses(room.as_mut_ptr().cast()), vec![abi().err_pending; length]);
        (0..length).for_each(|index| request::set_empty(statuses.at(index)));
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

    /// Starts sending, and waits for that once `meanwhile` has returned.
    ///
    /// # Safety
    /// These are the program's arguments.
    pub unsafe fn send(self, synchronous: bool, meanwhile: impl FnOnce() -> c_int) -> c_int {
        let (Self { buffer, count, datatype, peer, tag, comm }, mut request) = (self, abi().request_null);
        // SAFETY: the caller's promise.
        unsafe {
            let code = match synchronous {
                true => host!(Issend(buffer, count, datatype, peer, tag, comm, &mut request)),
                false => host!(Isend(buffer, count, datatype, peer, tag, comm, &mut request)),
            };
            if request == abi().request_null { code } else { finish_send(request, meanwhile()) }
        }
    }

    /// Whether MPI takes these arguments for a receive, as far as can be told without an error being raised. If not,
    /// the host should get the call as it is.
    pub fn is_plausible_receive(&self) -> bool {
        let has_type = self.datatype.0 != 0 && self.datatype != abi().datatype_null;
        let has_envelope =
            (self.peer >= 0 || self.peer == abi().any_source) && (self.tag >= 0 || self.tag == abi().any_tag);
        self.count.0 >= 0 && has_type && has_envelope
    }

    /// MPICH hands the error of a request to the world's handler, and that of a blocking receive to its own
    /// communicator's. So the receive is posted only once its message is there, and is known to fit.
    ///
    /// # Safety
    /// These are the program's arguments, and so is `status`.
    pub unsafe fn receive(self, status: Statuses) -> c_int {
        /// The rest of a longer message may still need its sender to run.
        const SURELY_EAGER: u64 = 1024;
        let (Self { buffer, count, datatype, peer, tag, comm }, mut found) = (self, Status::default());
        // SAFETY: the caller's promise. A probe that succeeds fills its status.
        unsafe {
            let mut is_long_and_fits = false;
            if self.is_plausible_receive() {
                let mut answer = 0;
                let code = until(|flag| {
                    let code = host!(Iprobe(peer, tag, comm, &mut *flag, found.pointer()));
                    answer = *flag;
                    code
                });
                if code != SUCCESS || answer == UNDEFINED {
                    return code;
                }
                let fitting = SURELY_EAGER..=traffic::bytes(count, datatype);
                is_long_and_fits =
                    traffic::bytes_unless_cancelled(found.pointer()).is_some_and(|bytes| fitting.contains(&bytes));
            }
            if !is_long_and_fits {
                return host!(Recv(buffer, count, datatype, peer, tag, comm, status));
            }
            let (found, mut request) = (found.pointer(), abi().request_null);
            let source = if peer == abi().any_source && !exclusive::has_threads() { found.source() } else { peer };
            match host!(Irecv(buffer, count, datatype, source, tag, comm, &mut request)) {
                SUCCESS => wait(Handles::of(&mut request), status),
                code => code,
            }
        }
    }
}

/// Waits for a send, and gives its error unless there is an `earlier` one.
///
/// # Safety
/// `request` is the caller's own.
pub unsafe fn finish_send(mut request: Handle, earlier: c_int) -> c_int {
    // SAFETY: the caller's promise.
    let code = unsafe { wait(Handles::of(&mut request), Statuses::ignore()) };
    if earlier == SUCCESS { code } else { earlier }
}
