//! The calls that start, complete and free requests.
//!
//! Each function here behaves as the MPI function of its name, for any mixture of the host's requests and ours.
//! Their hooks do the recording.

mod inquire;
mod mixed;

use std::ffi::c_int;

use allround::engine::Caller;

use self::mixed::{Effect, Mixed};
use crate::export::Invocation;
use crate::host::abi::{Family, Handle, Handles, SUCCESS, Statuses, abi};
use crate::host::{Function, Pass, Words};
use crate::object::request::Ours;
use crate::process::progress;
use crate::process::progress::any_active;

arguments! {
    /// Also of `MPI_Request_free` and `MPI_Cancel`.
    pub struct Start { request: Handles }
    pub struct Startall { count: c_int, requests: Handles }
    pub struct Wait { request: Handles, status: Statuses }
    pub struct Waitall { count: c_int, requests: Handles, statuses: Statuses }
    pub struct Waitany { count: c_int, requests: Handles, index: *mut c_int, status: Statuses }
    /// Also of `MPI_Testsome` and `MPI_Request_get_status_some`.
    pub struct Waitsome { count: c_int, requests: Handles, done: *mut c_int, indices: *mut c_int, statuses: Statuses }
    pub struct Test { request: Handles, flag: *mut c_int, status: Statuses }
    /// Also of `MPI_Request_get_status_all`.
    pub struct Testall { count: c_int, requests: Handles, flag: *mut c_int, statuses: Statuses }
    /// Also of `MPI_Request_get_status_any`.
    pub struct Testany { count: c_int, requests: Handles, index: *mut c_int, flag: *mut c_int, status: Statuses }
    pub struct GetStatus { request: Handle, flag: *mut c_int, status: Statuses }
}

/// Defines calls that go straight to the host unless one of `$count` requests at `$requests` is ours and active, and
/// every pointer in `$outputs` is there for us to fill. `$looping` stands in for a host's wait where [`progress`] says so.
macro_rules! completions {
    ($($name:ident($args:ident: $arguments:ty) [$count:expr, $requests:expr] [$($output:ident)*]
       |$mixed:ident| $body:expr $(, $looping:expr)?;)*) => {$(
        #[inline(always)]
        pub unsafe fn $name(call: Invocation, args: $arguments) -> c_int {
            #[inline(never)]
            #[allow(clippy::macro_metavars_in_unsafe)]
            unsafe fn while_active(call: Invocation, $args: $arguments) -> c_int {
                // SAFETY: the program's own arguments.
                unsafe {
                    match Mixed::of($count, $requests) {
                        Some($mixed) if true $(&& !$args.$output.is_null())* => $body,
                        $(None if progress::is_looping() => $looping,)?
                        _ => {
                            progress::advance_engine();
                            progress::polled();
                            call.forward($args)
                        }
                    }
                }
            }
            // SAFETY: the program's own call.
            unsafe {
                if any_active() {
                    std::hint::cold_path();
                    // Copies made here let the other way keep both in registers.
                    while_active(Invocation { ..call }, <$arguments>::clone(&args))
                } else {
                    call.forward(args)
                }
            }
        }
    )*};
}

completions! {
    wait(args: Wait) [1, args.request] [] |mixed| mixed.wait_one(args.status), progress::wait(args.request, args.status);
    waitall(args: Waitall) [args.count, args.requests] []
        |mixed| mixed.wait_all(args.statuses), progress::wait_all(args.count, args.requests, args.statuses);
    waitany(args: Waitany) [args.count, args.requests] [index]
        |mixed| as_of_wait_any(mixed.wait_any(&mut *args.index, args.status), args.requests, *args.index),
        progress::until(|flag| host!(Testany(args.count, args.requests, args.index, flag, args.status)));
    waitsome(args: Waitsome) [args.count, args.requests] [done indices]
        |mixed| mixed.wait_some(&mut *args.done, args.indices, args.statuses),
        progress::until(|flag| {
            let code = host!(Testsome(args.count, args.requests, args.done, args.indices, args.statuses));
            *flag = args.done.as_ref().map_or(1, |done| *done);
            code
        });
    test(args: Test) [1, args.request] [flag]
        |mixed| mixed.advanced().any(Effect::Complete, &mut 0, &mut *args.flag, args.status);
    testall(args: Testall) [args.count, args.requests] [flag]
        |mixed| mixed.advanced().all(Effect::Complete, &mut *args.flag, args.statuses);
    testany(args: Testany) [args.count, args.requests] [index flag]
        |mixed| mixed.advanced().any(Effect::Complete, &mut *args.index, &mut *args.flag, args.status);
    testsome(args: Waitsome) [args.count, args.requests] [done indices]
        |mixed| mixed.advanced().some(Effect::Complete, &mut *args.done, args.indices, args.statuses);
}

/// Does the work of a wait for any or some of many requests, if one is complete within so many `tests`. The host's own test
/// stands in for its wait, unless another tool is to see that.
pub unsafe fn at_once(call: Invocation, args: Waitsome, is_any: bool, tests: u32) -> Option<c_int> {
    const MANY: c_int = 16;
    let own = if is_any { host!(@function Waitany) } else { host!(@function Waitsome) };
    let Waitsome { count, requests, done, indices, statuses } = args;
    (count >= MANY && !indices.is_null() && !done.is_null() && call.leads_to(own)).then_some(())?;
    // No test here advances ours.
    // SAFETY: the program's own arguments, whose outputs are there.
    (0..if any_active() { 1 } else { tests }).find_map(|_| unsafe {
        let code = if is_any {
            test_any_now(Testany { count, requests, index: indices, flag: done, status: statuses }, true)
        } else {
            match any_active().then(|| Mixed::of(count, requests)).flatten() {
                Some(mixed) => mixed.some(Effect::Complete, &mut *done, indices, statuses),
                None => host!(Testsome(args)),
            }
        };
        (code != SUCCESS || *done != 0).then_some(code)
    })
}

/// The code of a wait for any request, for which a test has stood in that gave this code and index. Open MPI 4's test
/// keeps the error of a persistent request to itself, so the function with which its wait raises errors is asked.
///
/// # Safety
/// The test was of this array.
#[inline]
unsafe fn as_of_wait_any(code: c_int, requests: Handles, index: c_int) -> c_int {
    static RAISE: Function = Function::new("ompi_errhandler_request_invoke");
    let (SUCCESS, Ok(index), Family::OpenMpi) = (code, usize::try_from(index), abi().family) else { return code };
    // SAFETY: the index is of the array. The function takes a count, so many requests and the name of the caller, and
    // does nothing for a request that has no error.
    unsafe {
        let request = requests.get(index);
        if request == abi().request_null || Ours::find(request).is_some() || RAISE.address().is_none() {
            return code;
        }
        let mut words = Words::new(false);
        (1, requests.at(index), c"MPI_Waitany".as_ptr()).pass(&mut words);
        RAISE.call(words)
    }
}

/// Whether the host's test for any request may stand in for this call: no other tool is to see it.
pub fn may_test_any(call: Invocation) -> bool {
    call.leads_to(host!(@function Waitany)) || call.leads_to(host!(@function Testany))
}

/// `MPI_Testany`, without advancing the engine. If it stands in `for_wait`, it raises the errors that the wait would.
///
/// # Safety
/// The arguments are valid for it.
pub unsafe fn test_any_now(args: Testany, for_wait: bool) -> c_int {
    // SAFETY: the requests are the program's, and the outputs are there.
    unsafe {
        let code = match any_active().then(|| Mixed::of(args.count, args.requests)).flatten() {
            Some(mixed) => mixed.any(Effect::Complete, &mut *args.index, &mut *args.flag, args.status),
            None => host!(Testany(args)),
        };
        if for_wait && *args.flag != 0 { as_of_wait_any(code, args.requests, *args.index) } else { code }
    }
}

pub unsafe fn get_status(call: Invocation, mut args: GetStatus) -> c_int {
    // SAFETY: the program's own arguments.
    unsafe {
        if any_active() && !args.flag.is_null() {
            match Mixed::of(1, Handles::of(&mut args.request)) {
                Some(mixed) => return mixed.advanced().any(Effect::Inquire, &mut 0, &mut *args.flag, args.status),
                None => progress::advance_engine(),
            }
            progress::polled();
        }
        call.forward(args)
    }
}

arguments! {
    struct IsComplete { request: Handle }
}

surface!(@row "MPIX_Request_is_complete", false, IsComplete => is_complete);

/// MPICH's extension, which gives 1 or 0. It would take any request of ours for complete.
unsafe fn is_complete(call: Invocation, args: IsComplete) -> c_int {
    let (mut request, mut flag) = (args.request, 0);
    // SAFETY: the program's own request.
    unsafe {
        if let Some(mut ours) = Ours::active(request) {
            progress::advance_engine();
            match ours.operation().enclosed() {
                Some(enclosed) => request = enclosed,
                None => return ours.operation().is_finished().into(),
            }
        }
        if !call.is_missing() {
            return call.forward(IsComplete { request });
        }
        host!(Request_get_status(request, &mut flag, Statuses::ignore()));
    }
    flag
}

/// Defines the inquiries about arrays, which older hosts lack.
macro_rules! inquiries {
    ($($name:ident($args:ident: $arguments:ty) [$($output:ident)*] |$mixed:ident| $body:expr;)*) => {$(
        #[allow(clippy::macro_metavars_in_unsafe)]
        pub unsafe fn $name(call: Invocation, $args: $arguments) -> c_int {
            // SAFETY: the program's own arguments.
            unsafe {
                let valid = ($args.count == 0 || $args.count > 0 && !$args.requests.is_null()) $(&& !$args.$output.is_null())*;
                if !valid && call.is_missing() {
                    return crate::process::raise(abi().comm_self, abi().err_arg);
                } else if !valid || !any_active() && !call.is_missing() {
                    return call.forward($args);
                }
                let $mixed = Mixed::new($args.count as usize, $args.requests).advanced();
                $body
            }
        }
    )*};
}

inquiries! {
    get_status_all(args: Testall) [flag] |mixed| mixed.all(Effect::Inquire, &mut *args.flag, args.statuses);
    get_status_any(args: Testany) [index flag] |mixed| mixed.any(Effect::Inquire, &mut *args.index, &mut *args.flag, args.status);
    get_status_some(args: Waitsome) [done] |mixed| mixed.some(Effect::Inquire, &mut *args.done, args.indices, args.statuses);
}

/// # Safety
/// `place` is null or holds a request that the program passed.
#[inline]
unsafe fn ours_at(place: Handles) -> Option<Ours> {
    // SAFETY: `place` is not null, so it holds a request of the program's.
    if place.is_null() { None } else { unsafe { Ours::find(place.get(0)) } }
}

unsafe fn restart(mut ours: Ours, caller: &mut impl Caller) -> c_int {
    let operation = ours.operation();
    if operation.is_active() || !operation.persistent {
        return on_host(caller, || operation.comm.clone().raise(abi().err_request));
    }
    // SAFETY: the program has asked to start it.
    unsafe { operation.restart(caller) }
}

/// Only the engine says when a start has been published. Any other work counts as published from its beginning.
#[inline(always)]
fn on_host(caller: &mut impl Caller, work: impl FnOnce() -> c_int) -> c_int {
    caller.published();
    work()
}

#[inline]
pub unsafe fn start(call: Invocation, args: Start, caller: &mut impl Caller) -> c_int {
    // SAFETY: the program's own arguments.
    unsafe {
        match ours_at(args.request) {
            Some(ours) => restart(ours, caller),
            None => on_host(caller, || call.forward(args)),
        }
    }
}

pub unsafe fn startall(call: Invocation, args: Startall, caller: &mut impl Caller) -> c_int {
    let count = if args.requests.is_null() { 0 } else { args.count.max(0) as usize };
    let places = (0..count).map(|index| args.requests.at(index));
    // SAFETY: the program's own arguments.
    unsafe {
        if places.clone().all(|place| ours_at(place).is_none()) {
            return on_host(caller, || call.forward(args));
        }
        let mut codes = places.map(|place| match ours_at(place) {
            Some(ours) => restart(ours, caller),
            None => on_host(caller, || host!(Start(place))),
        });
        codes.find(|&code| code != SUCCESS).unwrap_or(SUCCESS)
    }
}

/// MPI forbids freeing an active collective request. One that is freed anyway runs to its end.
#[inline]
pub unsafe fn free(call: Invocation, args: Start) -> c_int {
    // SAFETY: the program's own arguments.
    unsafe {
        let Some(ours) = ours_at(args.request) else { return call.forward(args) };
        ours.free(args.request);
    }
    SUCCESS
}

/// MPI forbids cancelling a collective.
pub unsafe fn cancel(call: Invocation, args: Start) -> c_int {
    // SAFETY: the program's own arguments.
    unsafe {
        match ours_at(args.request) {
            Some(mut ours) => ours.operation().comm.clone().raise(abi().err_request),
            None => call.forward(args),
        }
    }
}
