//! Calls that read or write another rank's window. Only the origin counts them, since the target makes no call.

pub mod windows;

use std::ffi::c_int;
use std::sync::LazyLock;

use allround_record::{Call, Function};

use crate::export::Invocation;
use crate::host::abi::{Address, Count, Handle, Handles, PredefinedOp, SUCCESS, abi};
use crate::object::datatype::count::{bytes, fit};
use crate::object::request::pending::{self, Pending};
use crate::process::recorder;
use crate::recording::leave;

macro_rules! with_and_without_request {
    ($($plain:ident, $requested:ident { $($fields:tt)* })*) => {
        arguments! {
            $(struct $plain { $($fields)* })*
            $(struct $requested { $($fields)* request: Handles })*
        }
    };
}

with_and_without_request! {
    Move, Rmove {
        origin: Address, count: Count, datatype: Handle,
        target: c_int, offset: isize, target_count: Count, target_type: Handle, window: Handle,
    }
    Accumulate, Raccumulate {
        origin: Address, count: Count, datatype: Handle,
        target: c_int, offset: isize, target_count: Count, target_type: Handle, op: Handle, window: Handle,
    }
    Fetch, Rfetch {
        origin: Address, count: Count, datatype: Handle, result: Address, result_count: Count, result_type: Handle,
        target: c_int, offset: isize, target_count: Count, target_type: Handle, op: Handle, window: Handle,
    }
}

arguments! {
    struct FetchOne {
        origin: Address, result: Address, datatype: Handle, target: c_int, offset: isize, op: Handle, window: Handle,
    }
    struct Swap {
        origin: Address, compare: Address, result: Address, datatype: Handle, target: c_int, offset: isize,
        window: Handle,
    }
}

/// The hook of a call whose data has an origin and a target form. It gives its `$request` field, if it has one.
macro_rules! transfer {
    ($function:ident, $direction:ident $(, $request:ident)?) => {
        |call, mut args| {
            let _origin_type = fit(call, &mut args.count, &mut args.datatype);
            let _target_type = fit(call, &mut args.target_count, &mut args.target_type);
            let (request, target) = (None$(.or(Some(args.$request)))?, (args.window, args.target));
            // What is written is all of the origin's data, and what is read is all of the target's.
            let moved = || match Direction::$direction {
                Direction::Put => (bytes(args.count, args.datatype), 0),
                Direction::Get => (0, bytes(args.target_count, args.target_type)),
            };
            access(call, Function::$function, target, request, moved, || call.forward(args))
        }
    };
}

macro_rules! fetch {
    ($function:ident $(, $request:ident)?) => {
        |call, mut args| {
            let writes = writes(args.op);
            let _origin_type = writes.then(|| fit(call, &mut args.count, &mut args.datatype));
            let _result_type = fit(call, &mut args.result_count, &mut args.result_type);
            let _target_type = fit(call, &mut args.target_count, &mut args.target_type);
            let (request, target) = (None$(.or(Some(args.$request)))?, (args.window, args.target));
            let put = || if writes { bytes(args.count, args.datatype) } else { 0 };
            let moved = || (put(), bytes(args.target_count, args.target_type));
            access(call, Function::$function, target, request, moved, || call.forward(args))
        }
    };
}

enum Direction {
    Put,
    Get,
}

surface! {
    Put, Put_c: Move => transfer!(Put, Put);
    Get, Get_c: Move => transfer!(Get, Get);
    Accumulate, Accumulate_c: Accumulate => transfer!(Accumulate, Put);
    Get_accumulate, Get_accumulate_c: Fetch => fetch!(GetAccumulate);
    Rput, Rput_c: Rmove => transfer!(Rput, Put, request);
    Rget, Rget_c: Rmove => transfer!(Rget, Get, request);
    Raccumulate, Raccumulate_c: Raccumulate => transfer!(Raccumulate, Put, request);
    Rget_accumulate, Rget_accumulate_c: Rfetch => fetch!(RgetAccumulate, request);
    Fetch_and_op: FetchOne => |call, args| {
        let moved = || (bytes(Count(writes(args.op).into()), args.datatype), bytes(Count(1), args.datatype));
        access(call, Function::FetchAndOp, (args.window, args.target), None, moved, || call.forward(args))
    };
    Compare_and_swap: Swap => |call, args| {
        let moved = || (bytes(Count(2), args.datatype), bytes(Count(1), args.datatype));
        access(call, Function::CompareAndSwap, (args.window, args.target), None, moved, || call.forward(args))
    };
}

/// With `MPI_NO_OP` the origin's arguments are ignored, and may be anything.
fn writes(op: Handle) -> bool {
    static NO_OP: LazyLock<Option<Handle>> = LazyLock::new(|| abi().handle(PredefinedOp::NoOp.spelling()));
    Some(op) != *NO_OP
}

/// `moved` gives the bytes put and the bytes got.
///
/// # Safety
/// `work` is the program's call on `window`, and fills `request` if it succeeds.
#[inline(always)]
unsafe fn access(
    call: Invocation,
    function: Function,
    (window, target): (Handle, c_int),
    request: Option<Handles>,
    moved: impl FnOnce() -> (u64, u64),
    work: impl FnOnce() -> c_int,
) -> c_int {
    let Some(recorder) = recorder() else { return work() };
    // SAFETY: the program passed the window to the current call.
    let mut described = unsafe { windows::scope(call, function, window) }.targeting(target);
    if described.envelope.has_peer() {
        let (sent, received) = moved();
        described = Call { size: Some(sent.max(received)), sent, received, ..described };
    }
    let mut code = SUCCESS;
    match function {
        Function::Put | Function::Get | Function::Rput | Function::Rget => recorder.record_brief(
            &described,
            #[inline(always)]
            |_| {
                code = work();
                code == SUCCESS
            },
        ),
        // An atomic operation may wait for the target's lock.
        _ => code = leave(&mut recorder.enter(&described), work()),
    }
    if let (SUCCESS, Some(request), Some(_)) = (code, request, described.size) {
        // SAFETY: the call has succeeded, and so filled `request`.
        pending::insert(unsafe { request.get(0) }, Pending::outgoing(described));
    }
    code
}
