//! Records any call that may complete requests, and counts the messages that it brings in.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::time::Instant;

use allround_record::{Awaited, Bytes, Call, Direction, Entered, FileRef, Function, Kind, Poll, Recorder};
use allround_stack::Origin;

use super::{FEW, room};
use crate::export::Invocation;
use crate::host::abi::{Handle, Handles, SUCCESS, Status, Statuses, UNDEFINED, abi};
use crate::object::request::pending::{self, Moment, Pending, Place};
use crate::process::recorder;
use crate::recording::{leave, site, site_at};
use crate::routing::requests::{self, Testany, Waitsome};

/// Showing what a wait for any of many requests is for takes about as long as testing them so many times.
const TESTS_BEFORE_SHOWING: u32 = 12;

/// So many requests at the front of a longer array are tested first.
const FRONT: usize = 32;

/// The requests of a call, and where it reports on them.
#[derive(Clone, Copy)]
pub struct Batch {
    pub count: c_int,
    pub requests: Handles,
    pub statuses: Statuses,
    pub report: Report,
}

/// How a call says which requests are complete. A flag is `None` if the call blocks.
#[derive(Clone, Copy)]
pub enum Report {
    /// The only one, with one status.
    Single { flag: Option<*mut c_int> },
    /// The one at `index`, which is undefined if none is, with one status.
    Any { index: *mut c_int, flag: Option<*mut c_int> },
    /// Every one, each with the status at its position.
    All { flag: Option<*mut c_int> },
    /// The first `done` of `indices`, with the statuses in that order.
    Listed { done: *mut c_int, indices: *mut c_int },
}

impl Batch {
    /// # Safety
    /// These are the arguments of the current call.
    #[inline(always)]
    unsafe fn try_at_once(self, call: Invocation, function: Function) -> Option<c_int> {
        let (Self { count, requests, statuses, .. }, mut flag) = (self, UNDEFINED);
        let (done, indices) = match self.report {
            Report::Any { index, .. } => (&raw mut flag, index),
            Report::Listed { done, indices } => (done, indices),
            _ => return None,
        };
        // SAFETY: a wait for any request has these arguments too, but for the flag, which is ours.
        unsafe {
            requests::at_once(
                call,
                Waitsome { count, requests, done, indices, statuses },
                function == Function::Waitany,
                TESTS_BEFORE_SHOWING,
            )
        }
    }
}

impl Report {
    #[inline(always)]
    fn has_many_statuses(self) -> bool {
        matches!(self, Self::All { .. } | Self::Listed { .. })
    }

    /// How many statuses the call has filled.
    ///
    /// # Safety
    /// The call has reported on `requests`.
    #[inline(always)]
    unsafe fn completed(self, requests: &[Handle]) -> usize {
        // SAFETY: the call has said which requests it completed.
        unsafe {
            let is_set = |flag: Option<*mut c_int>| flag.is_none_or(|flag| flag.read() != 0);
            match self {
                Self::Single { flag } => usize::from(is_set(flag) && requests != [abi().request_null]),
                Self::Any { index, .. } => usize::from(index.read() >= 0),
                Self::All { flag } => usize::from(is_set(flag)) * requests.len(),
                Self::Listed { done, .. } => done.read().max(0) as usize,
            }
        }
    }

    /// The request that a status belongs to.
    ///
    /// # Safety
    /// The call has filled that status.
    #[inline(always)]
    unsafe fn request_of(self, status: usize) -> usize {
        // SAFETY: the call has filled that status.
        unsafe {
            match self {
                Self::Single { .. } | Self::All { .. } => status,
                Self::Any { index, .. } => index.read() as usize,
                Self::Listed { indices, .. } => indices.add(status).read() as usize,
            }
        }
    }
}

/// # Safety
/// `batch` holds the program's arguments, and `work` makes its call with the statuses that it is given.
#[inline(always)]
pub unsafe fn complete(
    call: Invocation,
    function: Function,
    mut batch: Batch,
    work: impl FnOnce(Statuses) -> c_int,
) -> c_int {
    let Some(recorder) = recorder() else { return work(batch.statuses) };
    if let (Report::Single { .. }, true) = (batch.report, batch.requests.is_null()) {
        std::hint::cold_path();
        // Passing `work` on in a closure would keep every call's arguments in memory.
        let mut entered = recorder.enter(&Call::new(function, site(call)));
        return leave(&mut entered, work(batch.statuses));
    }
    let count = if batch.requests.is_null() { 0 } else { batch.count.max(0) as usize };
    let (mut few, mut many) = ([const { MaybeUninit::<Status>::uninit() }; FEW], Vec::new());
    if batch.statuses.0 as usize == abi().status_ignore {
        let Some(own) = room(if batch.report.has_many_statuses() { count } else { 1 }, &mut few, &mut many) else {
            return work(batch.statuses);
        };
        batch.statuses = Statuses(own.as_mut_ptr().cast());
    }
    let moment = Moment::now();
    // The call replaces the handles of what it completes.
    let (mut few, mut many) = ([MaybeUninit::uninit(); FEW], Vec::new());

    // SAFETY: the batch holds the program's own arrays. A call that succeeds has reported.
    unsafe {
        if let (Report::Any { index, flag }, true) = (batch.report, count > FRONT)
            && let Some(code) = take_from_front(recorder, call, function, batch, index, flag)
        {
            return code;
        }
        let Some(before) = room(count, &mut few, &mut many) else { return work(batch.statuses) };
        let before = batch.requests.copy_to(before);
        if function.kind() == Kind::Poll {
            let poll = match recorder.count_poll(function, call.origin.return_address) {
                true => None,
                false => Some(begin_poll(recorder, function, call.origin)),
            };
            let code = work(batch.statuses);
            if code != SUCCESS || batch.report.completed(before) != 0 {
                std::hint::cold_path();
                let poll = match poll {
                    Some(poll) => poll,
                    None => recorder.untimed_poll(function, site(call)),
                };
                let places = before.iter().map(|request| Place::of(*request));
                poll.leave_with(move || Outcome { recorder, batch, before, moment }.settle(code, places));
            } else if let Some(poll) = poll {
                show_polled(&poll, before);
                poll.leave();
            }
            return code;
        }
        let (mut few, mut many) = ([MaybeUninit::uninit(); FEW], Vec::new());
        let Some(places) = room(count, &mut few, &mut many) else { return work(batch.statuses) };
        let Some(prepared) = &recorder.prepare(&Call::new(function, site(call))) else { return work(batch.statuses) };
        let mut entered = recorder.enter_prepared(prepared);
        if let Some(code) = batch.try_at_once(call, function) {
            entered.include(Outcome { recorder, batch, before, moment }.settle_any(code));
            return leave(&mut entered, code);
        }
        let (places, has_io) = match before {
            [_] => show_awaited(&entered.awaited(), before, places),
            _ => show_many_awaited(&entered.awaited(), before, places),
        };
        let file = has_io.then(|| first_file(places)).flatten().map(|file| (file, Instant::now()));
        let code = work(batch.statuses);
        if let Some(((file, direction), since)) = file {
            recorder.count_io(file, Some(direction), 0, 0, since.elapsed());
        }
        entered.include(Outcome { recorder, batch, before, moment }.settle(code, places.iter().copied()));
        leave(&mut entered, code)
    }
}

/// Completes one of the first few active requests of a long array, if one is ready. Requests mostly complete in order, and
/// the work then follows what has completed and not what is pending.
///
/// # Safety
/// `batch` holds the arguments of the current call, which looks for any one request and gives its `index`
/// and, if it is a test, whether it has `found` one.
#[inline(never)]
unsafe fn take_from_front(
    recorder: &'static Recorder,
    call: Invocation,
    function: Function,
    batch: Batch,
    index: *mut c_int,
    found: Option<*mut c_int>,
) -> Option<c_int> {
    (!index.is_null() && found.is_none_or(|found| !found.is_null()) && requests::may_test_any(call)).then_some(())?;
    let (count, moment, mut room) = (batch.count as usize, Moment::now(), [MaybeUninit::uninit(); FRONT]);
    // SAFETY: the few lie within the program's array, and the test reports on them as the call itself would.
    unsafe {
        let first = batch.requests.count_leading(abi().request_null, count - FRONT);
        let batch = Batch { count: FRONT as c_int, requests: batch.requests.at(first), ..batch };
        let outcome = Outcome { recorder, batch, before: batch.requests.copy_to(&mut room), moment };
        let entered = (function == Function::Waitany).then(|| recorder.enter(&Call::new(function, site(call))));
        let mut flag = 0;
        *index = UNDEFINED;
        let test =
            Testany { count: batch.count, requests: batch.requests, index, flag: &mut flag, status: batch.statuses };
        let code = requests::test_any_now(test, entered.is_some());
        if code == SUCCESS && (flag == 0 || *index < 0) {
            entered.into_iter().for_each(Entered::withdraw);
            return None;
        }
        found.inspect(|found| found.write(flag));
        match entered {
            Some(mut entered) => {
                entered.include(outcome.settle_any(code));
                leave(&mut entered, code);
            }
            None => {
                let poll = match recorder.count_poll(function, call.origin.return_address) {
                    true => recorder.untimed_poll(function, site(call)),
                    false => begin_poll(recorder, function, call.origin),
                };
                poll.leave_with(|| outcome.settle_any(code));
            }
        }
        if (0..FRONT as c_int).contains(&*index) {
            *index += first as c_int;
        }
        Some(code)
    }
}

/// Gives the place of each request, and whether any is for I/O.
#[inline(always)]
fn show_awaited<'a>(
    awaited: &Awaited,
    requests: &[Handle],
    places: &'a mut [MaybeUninit<Option<Place>>],
) -> (&'a [Option<Place>], bool) {
    let (mut awaited, mut table, mut has_io) = (awaited.clone(), pending::table(), false);
    let places = &mut places[..requests.len()];
    for (request, place) in requests.iter().zip(&mut *places) {
        let pending = place.write(Place::of(*request)).and_then(|place| table.at(place));
        if let Some(Pending { origin, state }) = pending.filter(|it| it.state.active) {
            awaited = awaited.with(&*origin, state.sequence());
            has_io |= state.file().is_some();
        }
    }
    awaited.show();
    // SAFETY: each request has written its place.
    (unsafe { places.assume_init_ref() }, has_io)
}

/// Its loop has the registers to itself.
#[inline(never)]
fn show_many_awaited<'a>(
    awaited: &Awaited,
    requests: &[Handle],
    places: &'a mut [MaybeUninit<Option<Place>>],
) -> (&'a [Option<Place>], bool) {
    show_awaited(awaited, requests, places)
}

#[cold]
fn first_file(places: &[Option<Place>]) -> Option<(FileRef, Direction)> {
    let mut table = pending::table();
    places.iter().find_map(|place| table.at((*place)?).filter(|it| it.state.active)?.state.file())
}

#[cold]
fn show_polled(poll: &Poll, requests: &[Handle]) {
    let mut table = pending::table();
    for (index, request) in requests.iter().enumerate().take(poll.requests_wanted()) {
        table
            .get(*request)
            .filter(|it| it.state.active)
            .inspect(|it| poll.awaits(index, &it.origin, it.state.sequence()));
    }
}

#[cold]
fn begin_poll(recorder: &Recorder, function: Function, origin: Origin) -> Poll<'_> {
    recorder.poll(function, site_at(origin), origin.return_address)
}

#[derive(Clone, Copy)]
struct Outcome<'a> {
    recorder: &'static Recorder,
    batch: Batch,
    before: &'a [Handle],
    moment: Moment,
}

impl Outcome<'_> {
    /// Counts what has arrived for the requests, which have these places.
    ///
    /// # Safety
    /// The call has returned `code`.
    #[inline(always)]
    unsafe fn settle(self, code: c_int, places: impl Iterator<Item = Option<Place>>) -> Bytes {
        let Self { recorder, batch: Batch { statuses, .. }, moment, .. } = self;
        let is_plain = code == SUCCESS && !statuses.is_ignored();
        // SAFETY: the call has returned. One that reports on all its requests is settled only once it has.
        unsafe {
            match self.batch.report {
                Report::Single { .. } if is_plain => settle_each(recorder, (places, statuses), moment),
                Report::All { .. } if is_plain => settle_many(recorder, (places, statuses), moment),
                // A copy made here lets the plain cases keep the batch in registers.
                _ => Self { batch: Batch { ..self.batch }, ..self }.settle_any(code),
            }
        }
    }

    #[inline(never)]
    unsafe fn settle_any(self, code: c_int) -> Bytes {
        let Batch { requests, statuses, report, .. } = self.batch;
        let (is_listed, has_statuses) = (matches!(report, Report::Listed { .. }), !statuses.is_ignored());
        // SAFETY: the call has returned. Positions are checked against the array, and statuses are read only if filled.
        unsafe {
            let has_errors = code != SUCCESS && report.has_many_statuses() && class_of(code) == abi().err_in_status;
            // Otherwise all that can be told is which requests are gone.
            let has_reported = has_statuses && (code == SUCCESS || has_errors);
            let is_each = !has_reported || has_errors && !is_listed;
            let (mut table, mut received) = (pending::table(), 0_u64);
            for position in 0..if is_each { self.before.len() } else { report.completed(self.before) } {
                let index = if has_reported { report.request_of(position) } else { position };
                let Some(&request) = self.before.get(index) else { continue };
                let Some(place) = Place::of(request) else { continue };
                let (status, freed) = (statuses.at(position), requests.get(index) != request);
                let status = match has_reported {
                    true if !has_errors || status.error() == SUCCESS => Some(status),
                    true if status.error() != abi().err_pending => None,
                    false if freed => None,
                    _ => continue,
                };
                received = received.wrapping_add(table.finish(self.recorder, (place, self.moment), status));
                if freed && status.is_none() {
                    table.forget((place, self.moment));
                }
            }
            Bytes { sent: 0, received }
        }
    }
}

/// # Safety
/// Each request has succeeded, and has its status.
#[inline(always)]
unsafe fn settle_each(
    recorder: &'static Recorder,
    (places, statuses): (impl Iterator<Item = Option<Place>>, Statuses),
    moment: Moment,
) -> Bytes {
    let (mut table, mut received) = (pending::table(), 0_u64);
    for (place, status) in places.zip(statuses.each()) {
        // SAFETY: the status is that request's.
        let bytes = place.map(|place| unsafe { table.finish(recorder, (place, moment), Some(status)) });
        received = received.wrapping_add(bytes.unwrap_or(0));
    }
    Bytes { sent: 0, received }
}

/// # Safety
/// As for [`settle_each`].
#[inline(never)]
unsafe fn settle_many(
    recorder: &'static Recorder,
    arrays: (impl Iterator<Item = Option<Place>>, Statuses),
    moment: Moment,
) -> Bytes {
    // SAFETY: the same contract.
    unsafe { settle_each(recorder, arrays, moment) }
}

#[cold]
fn class_of(code: c_int) -> c_int {
    let mut class = code;
    // SAFETY: the host has just returned this code.
    unsafe { host!(Error_class(code, &mut class)) };
    class
}
