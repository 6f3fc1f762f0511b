//! Probes, and the receives of messages that a matched probe has claimed.

use std::ffi::c_int;

use allround_record::{Bytes, Call, Function, Site};

use super::message::Message;
use super::receive;
use crate::exclusive::Exclusive;
use crate::export::Invocation;
use crate::host::abi::{Address, Count, Handle, Handles, SUCCESS, Status, Statuses, abi};
use crate::object::datatype::count::{bytes, fit};
use crate::object::envelope::{Scope, status_or};
use crate::object::request::pending::{self, State};
use crate::process::{progress, recorder};
use crate::recording::ready::{Flow, Room};
use crate::recording::{leave, site};
use rustc_hash::FxHashMap;

arguments! {
    struct Probe { from: c_int, tag: c_int, comm: Handle, status: Statuses }
    struct Iprobe { from: c_int, tag: c_int, comm: Handle, flag: *mut c_int, status: Statuses }
    struct Mprobe { from: c_int, tag: c_int, comm: Handle, message: Handles, status: Statuses }
    struct Improbe { from: c_int, tag: c_int, comm: Handle, flag: *mut c_int, message: Handles, status: Statuses }
    struct Mrecv { buffer: Address, count: Count, datatype: Handle, message: Handles, status: Statuses }
    struct Imrecv { buffer: Address, count: Count, datatype: Handle, message: Handles, request: Handles }
}

surface! {
    Probe: Probe => probe;
    Iprobe: Iprobe => iprobe;
    Mprobe: Mprobe => mprobe;
    Improbe: Improbe => improbe;
    Mrecv, Mrecv_c: Mrecv => mrecv;
    Imrecv, Imrecv_c: Imrecv => imrecv;
}

/// The communicator, peer and tag of each claimed message, which its receive does not name.
static CLAIMED: Exclusive<FxHashMap<Handle, Call>> = Exclusive::new(FxHashMap::with_hasher(rustc_hash::FxBuildHasher));

unsafe fn probe(call: Invocation, args: Probe) -> c_int {
    let mut own = Status::default();
    let status = status_or(args.status, &mut own);
    // SAFETY: the program's own call and arguments. Success fills the status.
    unsafe {
        let work = || match progress::is_looping() {
            true => progress::until(|flag| host!(Iprobe(args.from, args.tag, args.comm, flag, status))),
            false => call.forward(Probe { status, ..args }),
        };
        blocking(call, Function::Probe, args, || seen(args.comm, status, None, work()))
    }
}

/// Records a probe that waits for its message.
///
/// # Safety
/// `work` is the program's call, which has these arguments.
#[inline(always)]
unsafe fn blocking(call: Invocation, function: Function, args: Probe, work: impl FnOnce() -> c_int) -> c_int {
    let (Some(recorder), room) = (recorder(), &mut Room::uninit()) else { return work() };
    let (Probe { from: peer, tag, comm, .. }, buffer) = (args, Address::default());
    let wanted = Message { buffer, count: Count(0), datatype: abi().byte, peer, tag, comm };
    // SAFETY: the program passed the communicator.
    let record = unsafe { wanted.record((recorder, room), (function, site(call)), Flow::In) };
    let mut entered = record.as_deref().map(|prepared| recorder.enter_prepared(prepared));
    let code = work();
    entered.as_mut().map_or(code, |entered| leave(entered, code))
}

unsafe fn iprobe(call: Invocation, args: Iprobe) -> c_int {
    let mut own = Status::default();
    let status = status_or(args.status, &mut own);
    // SAFETY: the program's own call and arguments. Success fills the flag, and a set flag the status.
    unsafe {
        let found = || _ = seen(args.comm, status, None, SUCCESS);
        let wanted = || Scope::at(Site::UNKNOWN, Function::Probe, args.comm).with(args.from, args.tag);
        poll(call, Function::Iprobe, args.flag, wanted, || call.forward(Iprobe { status, ..args }), found)
    }
}

/// Ties the current probe to the message that it has found, if its `code` says so, and notes one that it has `claimed`.
/// Gives that code.
///
/// # Safety
/// The probe was on `comm`, and has filled `status` and `claimed` if it has succeeded.
unsafe fn seen(comm: Handle, status: Statuses, claimed: Option<Handles>, code: c_int) -> c_int {
    if let (SUCCESS, Some(recorder), false) = (code, recorder(), status.is_ignored()) {
        // SAFETY: both are read only if the probe has filled them.
        let (found, claimed) = unsafe {
            let found = Scope::at(Site::UNKNOWN, Function::Probe, comm).with(status.source(), status.tag());
            (Call { incoming: true, ..found }, claimed.map(|message| message.get(0)))
        };
        recorder.link_found(&found);
        if let Some(message) = claimed.filter(|_| found.envelope.has_peer())
            && let mut all = CLAIMED.take()
            && all.try_reserve(1).is_ok()
        {
            all.insert(message, found);
        }
    }
    code
}

/// Records a poll that completes no request, and looks for what is `wanted`. `found` runs if it is recorded and sets its flag.
///
/// # Safety
/// `work` fills `flag` if it succeeds.
#[inline(always)]
pub unsafe fn poll(
    call: Invocation,
    function: Function,
    flag: *mut c_int,
    wanted: impl FnOnce() -> Call,
    work: impl FnOnce() -> c_int,
    found: impl FnOnce(),
) -> c_int {
    progress::polled();
    let Some(recorder) = recorder() else { return work() };
    let poll = (!recorder.count_poll(function, call.origin.return_address))
        .then(|| recorder.poll(function, site(call), call.origin.return_address));
    let code = work();
    // SAFETY: a call that succeeds has filled `flag`.
    if code == SUCCESS && unsafe { flag.read() } != 0 {
        poll.unwrap_or_else(|| recorder.untimed_poll(function, site(call))).leave_with(|| {
            found();
            Bytes::NONE
        });
    } else if let Some(poll) = poll {
        if code == SUCCESS {
            poll.awaits(0, &wanted(), None);
        }
        poll.leave();
    }
    code
}

unsafe fn mprobe(call: Invocation, args: Mprobe) -> c_int {
    let mut own = Status::default();
    let status = status_or(args.status, &mut own);
    // SAFETY: the program's own call and arguments. Success fills the message and status.
    unsafe {
        let work = || match progress::is_looping() {
            true => progress::until(|flag| host!(Improbe(args.from, args.tag, args.comm, flag, args.message, status))),
            false => call.forward(Mprobe { status, ..args }),
        };
        let wanted = Probe { from: args.from, tag: args.tag, comm: args.comm, status };
        blocking(call, Function::Mprobe, wanted, || seen(args.comm, status, Some(args.message), work()))
    }
}

unsafe fn improbe(call: Invocation, args: Improbe) -> c_int {
    let mut own = Status::default();
    let status = status_or(args.status, &mut own);
    // SAFETY: the program's own call and arguments. Success fills the flag, and a set flag the message and status.
    unsafe {
        let found = || _ = seen(args.comm, status, Some(args.message), SUCCESS);
        let wanted = || Scope::at(Site::UNKNOWN, Function::Mprobe, args.comm).with(args.from, args.tag);
        poll(call, Function::Improbe, args.flag, wanted, || call.forward(Improbe { status, ..args }), found)
    }
}

/// The receive of a claimed message. It has no peer for `MPI_MESSAGE_NO_PROC`.
///
/// # Safety
/// The arguments are those of the current call, which has not reached the host yet.
unsafe fn posted(call: Invocation, function: Function, count: Count, datatype: Handle, message: Handles) -> Call {
    let bare = Call::new(function, site(call));
    // SAFETY: the host has not yet consumed the message.
    unsafe {
        let claimed = (!message.is_null()).then(|| CLAIMED.take().remove(&message.get(0))).flatten();
        let Some(Call { communicator, envelope, .. }) = claimed else { return bare };
        let received = bytes(count, datatype);
        Call { communicator, envelope, size: Some(received), received, incoming: true, ..bare }
    }
}

unsafe fn mrecv(call: Invocation, mut args: Mrecv) -> c_int {
    // SAFETY: the program's own call and arguments.
    unsafe {
        let _type = fit(call, &mut args.count, &mut args.datatype);
        let Some(recorder) = recorder() else { return call.forward(args) };
        let posted = posted(call, Function::Mrecv, args.count, args.datatype, args.message);
        receive(recorder, recorder.prepare(&posted).as_ref(), abi().comm_null, args.status, |status| {
            call.forward(Mrecv { status, ..args })
        })
    }
}

unsafe fn imrecv(call: Invocation, mut args: Imrecv) -> c_int {
    // SAFETY: the program's own call and arguments. Success fills the request.
    unsafe {
        let _type = fit(call, &mut args.count, &mut args.datatype);
        let Some(recorder) = recorder() else { return call.forward(args) };
        let posted = posted(call, Function::Imrecv, args.count, args.datatype, args.message);
        let Some(posted) = &recorder.prepare_apart(&posted) else { return call.forward(args) };
        let mut entered = recorder.enter_prepared(posted);
        let (at, code) = (entered.start(), leave(&mut entered, call.forward(args)));
        if code == SUCCESS {
            pending::insert_message(args.request.get(0), &posted.movement, State::incoming(at));
        }
        code
    }
}
