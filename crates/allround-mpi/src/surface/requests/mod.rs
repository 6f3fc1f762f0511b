//! The calls that start, complete and free requests. [`crate::routing::requests`] carries them out.

mod completion;

use std::ffi::c_int;
use std::mem::MaybeUninit;

use allround::engine::Caller;
use allround_record::{Bytes, Call, Entered, Function};

use self::completion::{Batch, Report, complete};
use crate::export::Invocation;
use crate::host::abi::{Handle, Handles, SUCCESS, Status, abi};
use crate::object::request::pending::{self, Moment, Place};
use crate::process::recorder;
use crate::recording::{leave, recorded, site};
use crate::routing::requests::{
    self, GetStatus, Start, Startall, Test, Testall, Testany, Wait, Waitall, Waitany, Waitsome,
};

/// Calls on more requests than this allocate. A halo exchange in three dimensions has 52.
const FEW: usize = 64;

/// Memory for so many that is not initialised: among the `few` if they are enough. A poll cannot afford a growing vector's checks.
#[inline(always)]
fn room<'a, T>(
    count: usize,
    few: &'a mut [MaybeUninit<T>; FEW],
    many: &'a mut Vec<T>,
) -> Option<&'a mut [MaybeUninit<T>]> {
    if count <= FEW {
        return Some(&mut few[..count]);
    }
    many.try_reserve_exact(count).ok()?;
    Some(&mut many.spare_capacity_mut()[..count])
}

/// The hook of a call that may complete requests. `$status` is its field for one status or many. Only the few arguments of
/// a single request are moved into the closure: a copy of more is read in wider pieces than it was stored in, and stalls.
macro_rules! completing {
    ($function:ident, $work:path, $status:ident, |$args:ident| $count:expr, $requests:expr, $report:expr $(, $move:tt)?) => {
        |call, mut $args| {
            let batch = Batch { count: $count, requests: $requests, statuses: $args.$status, report: $report };
            complete(
                call,
                Function::$function,
                batch,
                #[inline(always)]
                $($move)? |statuses| {
                    $args.$status = statuses;
                    $work(call, $args)
                },
            )
        }
    };
    (any $function:ident, $work:path, |$args:ident| $flag:expr) => {
        completing!($function, $work, status, |$args| $args.count, $args.requests, {
            Report::Any { index: $args.index, flag: $flag }
        })
    };
    (some $function:ident, $work:path) => {
        completing!($function, $work, statuses, |args| args.count, args.requests, {
            Report::Listed { done: args.done, indices: args.indices }
        })
    };
    (all $function:ident, $work:path, |$args:ident| $flag:expr) => {
        completing!($function, $work, statuses, |$args| $args.count, $args.requests, Report::All { flag: $flag })
    };
    (single $function:ident, $work:path, |$args:ident| $flag:expr) => {
        completing!($function, $work, status, |$args| 1, $args.request, Report::Single { flag: $flag }, move)
    };
}

surface! {
    Start: Start =>
        |call, args| start(call, Function::Start, 1, args.request, |caller| requests::start(call, args, caller));
    Startall: Startall => |call, args| {
        start(call, Function::Startall, args.count, args.requests, |caller| requests::startall(call, args, caller))
    };
    Request_free: Start => free;
    Cancel: Start => cancel;
    Wait: Wait => completing!(single Wait, requests::wait, |args| None);
    Waitall: Waitall => completing!(all Waitall, requests::waitall, |args| None);
    Waitany: Waitany => completing!(any Waitany, requests::waitany, |args| None);
    Waitsome: Waitsome => completing!(some Waitsome, requests::waitsome);
    Test: Test => completing!(single Test, requests::test, |args| Some(args.flag));
    Testall: Testall => completing!(all Testall, requests::testall, |args| Some(args.flag));
    Testany: Testany => completing!(any Testany, requests::testany, |args| Some(args.flag));
    Testsome: Waitsome => completing!(some Testsome, requests::testsome);
    Request_get_status: GetStatus => get_status;
    Request_get_status_all: Testall => completing!(all RequestGetStatus, requests::get_status_all, |args| Some(args.flag));
    Request_get_status_any: Testany => completing!(any RequestGetStatus, requests::get_status_any, |args| Some(args.flag));
    Request_get_status_some: Waitsome => completing!(some RequestGetStatus, requests::get_status_some);
}

unsafe fn get_status(call: Invocation, args: GetStatus) -> c_int {
    let (mut request, report) = (args.request, Report::Single { flag: Some(args.flag) });
    let batch = Batch { count: 1, requests: Handles::of(&mut request), statuses: args.status, report };
    // SAFETY: the program's own call and arguments.
    unsafe {
        complete(call, Function::RequestGetStatus, batch, |status| {
            requests::get_status(call, GetStatus { status, ..args })
        })
    }
}

/// The recording of a call that starts requests, which begins once the engine's first messages are on their way.
struct Starting {
    call: Invocation,
    function: Function,
    entered: Option<Entered<'static>>,
}

impl Caller for Starting {
    #[inline(never)]
    fn published(&mut self) {
        if let (None, Some(recorder)) = (&self.entered, recorder()) {
            self.entered = Some(recorder.enter(&Call::new(self.function, site(self.call))));
        }
    }
}

/// # Safety
/// `work` starts the program's `count` requests.
#[inline(always)]
unsafe fn start(
    call: Invocation,
    function: Function,
    count: c_int,
    requests: Handles,
    work: impl FnOnce(&mut Starting) -> c_int,
) -> c_int {
    let mut starting = Starting { call, function, entered: None };
    let Some(recorder) = recorder() else { return work(&mut starting) };
    let count = if requests.is_null() { 0 } else { count.max(0) as usize };
    let (mut few, mut many) = ([MaybeUninit::uninit(); FEW], Vec::new());
    // SAFETY: the program passed `count` requests.
    let before = room(count, &mut few, &mut many).map_or(&[][..], |room| unsafe { requests.copy_to(room) });
    let code = work(&mut starting);
    let Some(entered) = &mut starting.entered else { return code };
    for (index, &old) in before.iter().enumerate().filter(|_| code == SUCCESS) {
        // SAFETY: as above.
        let new = unsafe { requests.get(index) };
        // Open MPI gives a send a new handle if its last message is still on its way.
        if let Some(moved) = (old != new).then(|| pending::table().remove(old)).flatten() {
            std::hint::cold_path();
            pending::insert(new, &moved.origin, moved.state);
        }
        if let Some(operation) = pending::table().get(new).and_then(|it| it.start(recorder, entered.start())) {
            entered.operation(operation);
        }
    }
    leave(entered, code)
}

unsafe fn cancel(call: Invocation, args: Start) -> c_int {
    // SAFETY: the program's own call and arguments.
    unsafe {
        let describe = || {
            if let Some(pending) = pending::table().get(first(args.request)) {
                pending.state.cancelling = true;
            }
            Call::new(Function::Cancel, site(call))
        };
        recorded(describe, || requests::cancel(call, args))
    }
}

unsafe fn free(call: Invocation, args: Start) -> c_int {
    // SAFETY: the program's own call and arguments. A request that awaits a message is valid, and the host's.
    unsafe {
        let Some(recorder) = recorder() else { return requests::free(call, args) };
        let mut entered = recorder.enter(&Call::new(Function::RequestFree, site(call)));
        let request = first(args.request);
        // This is the last chance to learn what has arrived.
        if pending::table().get(request).is_some_and(|pending| pending.state.awaits_message()) {
            let (mut done, mut status) = (0 as c_int, Status::default());
            if host!(Request_get_status(request, &mut done, status.pointer())) == SUCCESS
                && done != 0
                && let Some(place) = Place::of(request)
            {
                let received = pending::table().finish(recorder, (place, Moment::now()), Some(status.pointer()));
                entered.include(Bytes { sent: 0, received });
            }
        }
        pending::table().remove(request);
        leave(&mut entered, requests::free(call, args))
    }
}

/// # Safety
/// The program passed `request` to the current call.
unsafe fn first(request: Handles) -> Handle {
    // SAFETY: it is not null, so it is the program's request.
    if request.is_null() { abi().request_null } else { unsafe { request.get(0) } }
}
