//! Calls that read or write another rank's window. Only the origin counts them, since the target makes no call.

pub mod windows;

use std::ffi::c_int;
use std::sync::LazyLock;

use allround_record::{Bytes, Call, Function, Recorder};

use crate::export::Invocation;
use crate::host::abi::{Address, Count, Handle, Handles, PredefinedOp, SUCCESS, abi};
use crate::object::datatype::count::{bytes, fit};
use crate::object::envelope::prepare_sized;
use crate::object::request::pending::{self, State};
use crate::process::recorder;
use crate::recording::leave;
use crate::recording::ready::{Flow, Key, Record, Room, in_room};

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
    ($function:ident, $flow:ident($count:ident, $datatype:ident) $(, $request:ident)?) => {
        |call, mut args| {
            let _origin_type = fit(call, &mut args.count, &mut args.datatype);
            let _target_type = fit(call, &mut args.target_count, &mut args.target_type);
            let (request, target) = (None$(.or(Some(args.$request)))?, (args.window, args.target));
            let moved = Moved::Alike(Flow::$flow, (args.$count, args.$datatype));
            access(call, Function::$function, target, request, moved, #[inline(always)] move || call.forward(args))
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
            let (put, got) = ((args.count, args.datatype), (args.target_count, args.target_type));
            let moved = if writes && put != got { Moved::Unlike(put, got) } else { Moved::fetched(writes, got) };
            access(call, Function::$function, target, request, moved, || call.forward(args))
        }
    };
}

/// What is written is all of the origin's data, and what is read is all of the target's.
#[derive(Clone, Copy)]
enum Moved {
    Alike(Flow, (Count, Handle)),
    /// What is put, and what is got.
    Unlike((Count, Handle), (Count, Handle)),
}

impl Moved {
    #[inline(always)]
    fn fetched(writes: bool, data: (Count, Handle)) -> Self {
        Self::Alike(if writes { Flow::Both } else { Flow::In }, data)
    }
}

surface! {
    Put, Put_c: Move => transfer!(Put, Out(count, datatype));
    Get, Get_c: Move => transfer!(Get, In(target_count, target_type));
    Accumulate, Accumulate_c: Accumulate => transfer!(Accumulate, Out(count, datatype));
    Get_accumulate, Get_accumulate_c: Fetch => fetch!(GetAccumulate);
    Rput, Rput_c: Rmove => transfer!(Rput, Out(count, datatype), request);
    Rget, Rget_c: Rmove => transfer!(Rget, In(target_count, target_type), request);
    Raccumulate, Raccumulate_c: Raccumulate => transfer!(Raccumulate, Out(count, datatype), request);
    Rget_accumulate, Rget_accumulate_c: Rfetch => fetch!(RgetAccumulate, request);
    Fetch_and_op: FetchOne => |call, args| {
        let moved = Moved::fetched(writes(args.op), (Count(1), args.datatype));
        access(call, Function::FetchAndOp, (args.window, args.target), None, moved, || call.forward(args))
    };
    Compare_and_swap: Swap => |call, args| {
        let moved = Moved::Alike(Flow::Compared, (Count(1), args.datatype));
        access(call, Function::CompareAndSwap, (args.window, args.target), None, moved, || call.forward(args))
    };
}

/// With `MPI_NO_OP` the origin's arguments are ignored, and may be anything.
fn writes(op: Handle) -> bool {
    static NO_OP: LazyLock<Option<Handle>> = LazyLock::new(|| abi().handle(PredefinedOp::NoOp.spelling()));
    Some(op) != *NO_OP
}

/// The record of a call that puts and gets so many bytes.
///
/// # Safety
/// The program passed the key's window to the current call.
#[inline(never)]
unsafe fn prepare<'r>(
    recorder: &'static Recorder,
    key: Key,
    Bytes { sent, received }: Bytes,
    room: &'r mut Room,
) -> Option<Record<'r>> {
    // SAFETY: the same contract.
    let call = unsafe { windows::describe(key) };
    let call =
        if call.envelope.has_peer() { Call { size: Some(sent.max(received)), sent, received, ..call } } else { call };
    Some(in_room(room, recorder.prepare(&call)?))
}

/// # Safety
/// The program passed the key's window and datatype to the current call.
#[inline(never)]
unsafe fn prepare_alike<'r>(recorder: &'static Recorder, key: Key, room: &'r mut Room) -> Option<Record<'r>> {
    // SAFETY: the same contract.
    unsafe { prepare_sized(recorder, key, |bytes| prepare(recorder, key, key.moved(bytes), room)) }
}

/// # Safety
/// `work` is the program's call on `window`, and fills `request` if it succeeds.
#[inline(always)]
unsafe fn access(
    call: Invocation,
    function: Function,
    (window, target): (Handle, c_int),
    request: Option<Handles>,
    moved: Moved,
    work: impl FnOnce() -> c_int,
) -> c_int {
    let Some(recorder) = recorder() else { return work() };
    let (key, room) = (windows::key(call, function, (window, target)), &mut Room::uninit());
    // SAFETY: the program passed the window and the datatypes to the current call.
    let prepared = unsafe {
        match moved {
            Moved::Alike(flow, (count, datatype)) => {
                Key { count, datatype, flow, ..key }.record(|key| prepare_alike(recorder, key, room))
            }
            Moved::Unlike(put, got) => {
                let size = |(count, datatype)| if target == abi().proc_null { 0 } else { bytes(count, datatype) };
                prepare(recorder, key, Bytes { sent: size(put), received: size(got) }, room)
            }
        }
    };
    let Some(prepared) = &prepared else { return work() };
    let mut code = SUCCESS;
    match function {
        Function::Put | Function::Get | Function::Rput | Function::Rget => recorder.record_brief(
            prepared,
            #[inline(always)]
            |_| {
                code = work();
                code == SUCCESS
            },
        ),
        // An atomic operation may wait for the target's lock.
        _ => code = leave(&mut recorder.enter_prepared(prepared), work()),
    }
    if let (SUCCESS, Some(request)) = (code, request) {
        // SAFETY: the call has succeeded, and so filled `request`.
        pending::insert_message(unsafe { request.get(0) }, &prepared.movement, State::OUTGOING);
    }
    code
}
