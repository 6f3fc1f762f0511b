//! Completing an array of requests of which some are ours.
//!
//! The host takes ours for inactive, so it can be given the whole array: it skips them, or gives them empty statuses.

use std::cell::{Cell, OnceCell};
use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::inquire;
use crate::host::abi::{Family, Handles, SUCCESS, Statuses, UNDEFINED, abi};
use crate::object::request::{Failure, Ours};
use crate::process::progress;
use crate::process::progress::set_empty;

/// What becomes of a request that is found finished.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Complete,
    /// Nothing, as in `MPI_Request_get_status`.
    Inquire,
}

/// Every method is `unsafe` in that its outputs must be as long as MPI demands for this array.
pub struct Mixed {
    count: usize,
    requests: Handles,
    /// All before this one are null, as in an array that completes in order.
    start: usize,
    /// Found out only when it matters, since that reads the whole array.
    has_host_requests: OnceCell<bool>,
    /// Whether a search has met a request that only a test of its own can finish.
    needs_tests: Cell<bool>,
}

/// Where the next search starts: after the last find, so that requests which keep being restarted starve no other. The
/// host's requests together have the place after the last index.
static NEXT: AtomicUsize = AtomicUsize::new(0);

/// MPICH returns codes that say more than their class.
fn is_in_status(code: c_int) -> bool {
    let mut class: c_int = SUCCESS;
    // SAFETY: a code that the host has just returned.
    code != SUCCESS && unsafe { host!(Error_class(code, &mut class)) } == SUCCESS && class == abi().err_in_status
}

impl Mixed {
    /// `None` unless one of them is ours and active.
    ///
    /// # Safety
    /// The program passed this array to the current call.
    #[inline]
    pub unsafe fn of(count: c_int, requests: Handles) -> Option<Self> {
        let count = usize::try_from(count).ok().filter(|_| !requests.is_null())?;
        // SAFETY: the array is the program's, and it is there.
        let mixed = unsafe { Self::new(count, requests) };
        let first = mixed.next();
        (first..count).chain(mixed.start..first).any(|index| mixed.active(index).is_some()).then_some(mixed)
    }

    /// # Safety
    /// As for [`Self::of`], and the array is there.
    #[inline]
    pub unsafe fn new(count: usize, requests: Handles) -> Self {
        const FEW: usize = 16;
        // SAFETY: the array has so many handles.
        let start = if count > FEW { unsafe { requests.count_leading(abi().request_null, count) } } else { 0 };
        Self { count, requests, start, has_host_requests: OnceCell::new(), needs_tests: Cell::new(false) }
    }

    /// Where a search starts.
    fn next(&self) -> usize {
        NEXT.load(Relaxed).clamp(self.start, self.count)
    }

    fn has_host_requests(&self) -> bool {
        // SAFETY: the array is the program's, and each `Ours` is dropped at once.
        let is_hosts = |index| unsafe {
            self.requests.get(index) != abi().request_null && Ours::find(self.requests.get(index)).is_none()
        };
        *self.has_host_requests.get_or_init(|| (self.start..self.count).any(is_hosts))
    }

    fn note_running(&self, ours: &mut Ours) {
        self.needs_tests.set(self.needs_tests.get() || ours.operation().enclosed().is_some());
    }

    /// Advances everything until a search succeeds. One is made only when something may have finished.
    fn search_until(&self, mut search: impl FnMut() -> bool) {
        let mut seen = None;
        progress::wait_until(|| {
            let now = crate::process::bootstrap::service().map_or(0, |service| service.engine.completions());
            (seen.replace(now) != Some(now) || self.needs_tests.get() || self.has_host_requests()) && search()
        });
    }

    fn active(&self, index: usize) -> Option<Ours> {
        // SAFETY: the promise made to `new`. Each `Ours` is dropped before the next of its index is made.
        unsafe { Ours::active(self.requests.get(index)) }
    }

    fn is_running(&self, index: usize) -> bool {
        self.active(index).is_some_and(|mut ours| !ours.operation().is_finished())
    }

    fn any_running(&self) -> bool {
        (self.start..self.count).any(|index| self.is_running(index))
    }

    /// The progress that a call owes which does not wait. A loop of them must move the host's messages as well.
    pub fn advanced(self) -> Self {
        progress::advance_engine();
        if self.any_running() {
            progress::poll_host();
            progress::polled();
        }
        self
    }

    unsafe fn finish(&self, effect: Effect, ours: Ours, index: usize, status: Statuses) -> Option<Failure> {
        // SAFETY: the request is at this index, and the status is the program's.
        unsafe {
            set_empty(status);
            if effect == Effect::Complete { ours.complete(self.requests.at(index)) } else { None }
        }
    }

    pub unsafe fn wait_one(&self, status: Statuses) -> c_int {
        let Some(mut ours) = self.active(0) else { return SUCCESS };
        ours.operation().wait();
        // SAFETY: the program passed the requests, and the places for the results.
        unsafe { self.finish(Effect::Complete, ours, 0, status) }.map_or(SUCCESS, Failure::raise)
    }

    pub unsafe fn wait_all(&self, statuses: Statuses) -> c_int {
        let wait_for_ours =
            || (0..self.count).filter_map(|index| self.active(index)).for_each(|mut ours| ours.operation().wait());
        // SAFETY: the program passed the requests, and the places for the results.
        unsafe {
            let code = if self.must_drive_host_requests() && self.any_running() {
                let code = progress::test_until_all(self.count, self.requests, statuses);
                wait_for_ours();
                code
            } else {
                wait_for_ours();
                if self.has_host_requests() {
                    progress::wait_all(self.count as c_int, self.requests, statuses)
                } else {
                    SUCCESS
                }
            };
            self.finish_all(Effect::Complete, code, statuses)
        }
    }

    /// MPICH's collective file requests advance only while they themselves are tested, and ours may depend on them.
    fn must_drive_host_requests(&self) -> bool {
        self.has_host_requests() && abi().family != Family::OpenMpi
    }

    /// `MPI_Testall` of the host's requests, with a receive that never completes in the place of a running one of ours.
    unsafe fn drive_host_requests(&self, statuses: Statuses) -> c_int {
        const UNUSED_TAG: c_int = 2;
        let running = (0..self.count).find(|&index| self.is_running(index));
        let (Some(index), Some(comm)) = (running, crate::process::private_comm()) else { return SUCCESS };
        // SAFETY: the requests are those that the program passed, and an empty receive on our own communicator, which
        // is over on return.
        unsafe {
            let (ours, place) = (self.requests.get(index), self.requests.at(index));
            let mut code = SUCCESS;
            if host!(Irecv(0usize, 0, abi().byte, 0, UNUSED_TAG, comm, place)) == SUCCESS {
                code = host!(Testall(self.count, self.requests, &mut 0, statuses));
                host!(Cancel(place));
                host!(Wait(place, Statuses::ignore()));
            }
            place.set(0, ours);
            code
        }
    }

    pub unsafe fn all(&self, effect: Effect, flag: &mut c_int, statuses: Statuses) -> c_int {
        *flag = c_int::from(!self.any_running());
        // SAFETY: the program passed the requests, and the places for the results.
        unsafe {
            let code = match effect {
                Effect::Complete if *flag == 0 && self.must_drive_host_requests() => self.drive_host_requests(statuses),
                _ if *flag == 0 || !self.has_host_requests() => SUCCESS,
                Effect::Complete => host!(Testall(self.count, self.requests, &mut *flag, statuses)),
                Effect::Inquire => inquire::all(self.count, self.requests, flag, statuses),
            };
            if *flag != 0 {
                return self.finish_all(effect, code, statuses);
            }
            if is_in_status(code) {
                let unfinished = (0..self.count).filter(|&index| self.active(index).is_some());
                unfinished.for_each(|index| statuses.at(index).set_error(abi().err_pending));
            }
            code
        }
    }

    /// Ours have all finished, and the host has returned `code` for its own.
    unsafe fn finish_all(&self, effect: Effect, code: c_int, statuses: Statuses) -> c_int {
        if code != SUCCESS && !is_in_status(code) {
            return code;
        }
        let mut errors = Errors { code, statuses, first: None };
        // SAFETY: the program passed the requests, and the places for the results.
        unsafe {
            if !self.has_host_requests() {
                // As the hosts do, and programs look.
                (0..self.count).for_each(|index| statuses.at(index).set_error(SUCCESS));
            }
            for index in 0..self.count {
                match self.active(index) {
                    Some(ours) => errors.note(index, self.count, self.finish(effect, ours, index, statuses.at(index))),
                    None if !self.has_host_requests() => set_empty(statuses.at(index)),
                    None => {}
                }
            }
        }
        errors.raise()
    }

    pub unsafe fn wait_any(&self, index: &mut c_int, status: Statuses) -> c_int {
        let (mut flag, mut code) = (0, SUCCESS);
        self.search_until(|| {
            // SAFETY: the program passed the requests, and the places for the results.
            code = unsafe { self.any(Effect::Complete, index, &mut flag, status) };
            flag != 0 || code != SUCCESS
        });
        code
    }

    pub unsafe fn any(&self, effect: Effect, index: &mut c_int, flag: &mut c_int, status: Statuses) -> c_int {
        let (first, mut pending) = (self.next(), false);
        // SAFETY: the program passed the requests, and the places for the results.
        unsafe {
            for at in (first..=self.count).chain(self.start..first) {
                if at == self.count && self.has_host_requests() {
                    *index = UNDEFINED;
                    let code = match effect {
                        Effect::Complete => host!(Testany(self.count, self.requests, &mut *index, &mut *flag, status)),
                        Effect::Inquire => inquire::any(self.count, self.requests, index, flag, status),
                    };
                    if code != SUCCESS || *flag != 0 && *index != UNDEFINED {
                        NEXT.store(0, Relaxed);
                        return code;
                    }
                    pending |= *flag == 0;
                } else if let Some(mut ours) = (at < self.count).then(|| self.active(at)).flatten() {
                    if ours.operation().is_finished() {
                        NEXT.store(at + 1, Relaxed);
                        (*index, *flag) = (at as c_int, 1);
                        return self.finish(effect, ours, at, status).map_or(SUCCESS, Failure::raise);
                    }
                    pending = true;
                    self.note_running(&mut ours);
                }
            }
            if !pending {
                set_empty(status);
            }
        }
        (*index, *flag) = (UNDEFINED, c_int::from(!pending));
        SUCCESS
    }

    pub unsafe fn wait_some(&self, done: &mut c_int, indices: *mut c_int, statuses: Statuses) -> c_int {
        let mut code = SUCCESS;
        self.search_until(|| {
            // SAFETY: the program passed the requests, and the places for the results.
            code = unsafe { self.some(Effect::Complete, done, indices, statuses) };
            *done != 0 || code != SUCCESS
        });
        code
    }

    pub unsafe fn some(&self, effect: Effect, done: &mut c_int, indices: *mut c_int, statuses: Statuses) -> c_int {
        *done = UNDEFINED;
        // SAFETY: the program passed the requests, and the places for the results.
        unsafe {
            let code = match effect {
                _ if !self.has_host_requests() => SUCCESS,
                Effect::Complete => host!(Testsome(self.count, self.requests, &mut *done, indices, statuses)),
                Effect::Inquire => inquire::some(self.count, self.requests, done, indices, statuses),
            };
            if code != SUCCESS && !is_in_status(code) {
                return code;
            }
            let mut errors = Errors { code, statuses, first: None };
            for index in self.start..self.count {
                let Some(mut ours) = self.active(index) else { continue };
                *done = (*done).max(0);
                if ours.operation().is_finished() {
                    let at = *done as usize;
                    *done += 1;
                    indices.add(at).write(index as c_int);
                    errors.note(at, at, self.finish(effect, ours, index, statuses.at(at)));
                } else {
                    self.note_running(&mut ours);
                }
            }
            errors.raise()
        }
    }
}

/// A call that completes several requests must set the error field of every status if any fails.
struct Errors {
    /// What the host returned for its own.
    code: c_int,
    statuses: Statuses,
    first: Option<Failure>,
}

impl Errors {
    /// Notes the result for status `at`, when the first `filled` statuses are in use.
    unsafe fn note(&mut self, at: usize, filled: usize, failure: Option<Failure>) {
        let failed_before = self.code != SUCCESS || self.first.is_some();
        // SAFETY: the requests are those that the program passed.
        unsafe {
            if failure.is_some() && !failed_before {
                (0..filled).for_each(|index| self.statuses.at(index).set_error(SUCCESS));
            }
            if failure.is_some() || failed_before {
                self.statuses.at(at).set_error(failure.as_ref().map_or(SUCCESS, |failure| failure.class));
            }
        }
        self.first = self.first.take().or(failure);
    }

    fn raise(self) -> c_int {
        self.first.map_or(self.code, |failure| {
            failure.raise();
            abi().err_in_status
        })
    }
}
