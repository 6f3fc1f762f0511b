//! The calls that send and receive at once. Each half is a message of its own, with its own peer and tag.

use std::ffi::c_int;
use std::sync::Mutex;

use allround_record::{Bytes, Function, Link, Shown};

use super::looping::finish_send;
use super::message::Message;
use crate::export::Invocation;
use crate::host::Argument;
use crate::host::abi::{Address, Count, Family, Handle, Handles, PredefinedType, SUCCESS, Status, Statuses, abi};
use crate::object::datatype::count::fit;
use crate::object::envelope::{arrived, peers_of, status_or};
use crate::object::request::pending::{self, State};
use crate::process::{raise, recorder};
use crate::recording::ready::{Flow, Room};
use crate::recording::{leave, site};
use allround_guest::lock;

arguments! {
    /// `result` is the status, or the request.
    struct Exchange {
        send: Address, send_count: Count, send_type: Handle, to: c_int, send_tag: c_int,
        receive: Address, receive_count: Count, receive_type: Handle, from: c_int, receive_tag: c_int,
        comm: Handle, result: Address,
    }
    struct Replace {
        buffer: Address, count: Count, datatype: Handle, to: c_int, send_tag: c_int, from: c_int, receive_tag: c_int,
        comm: Handle, result: Address,
    }
}

surface! {
    Sendrecv, Sendrecv_c: Exchange => |call, args| separate(call, args, Function::Sendrecv);
    Isendrecv, Isendrecv_c: Exchange => |call, args| separate(call, args, Function::Isendrecv);
    Sendrecv_replace, Sendrecv_replace_c: Replace => |call, args| replacing(call, args, Function::SendrecvReplace);
    Isendrecv_replace, Isendrecv_replace_c: Replace => |call, args| replacing(call, args, Function::IsendrecvReplace);
}

#[inline(always)]
unsafe fn separate(call: Invocation, mut args: Exchange, function: Function) -> c_int {
    // SAFETY: the program's own call and arguments.
    unsafe {
        let _send_type = fit(call, &mut args.send_count, &mut args.send_type);
        let _receive_type = fit(call, &mut args.receive_count, &mut args.receive_type);
        exchange(
            call,
            &args,
            function,
            #[inline(always)]
            |result| call.forward(Exchange { result, ..args }),
        )
    }
}

unsafe fn replacing(call: Invocation, mut args: Replace, function: Function) -> c_int {
    // SAFETY: the program's own call and arguments.
    unsafe {
        let _type = fit(call, &mut args.count, &mut args.datatype);
        let Replace { buffer, count, datatype, to, send_tag, from, receive_tag, comm, result } = args;
        let halves = Exchange {
            send: buffer,
            send_count: count,
            send_type: datatype,
            to,
            send_tag,
            receive: buffer,
            receive_count: count,
            receive_type: datatype,
            from,
            receive_tag,
            comm,
            result,
        };
        exchange(call, &halves, function, |result| call.forward(Replace { result, ..args }))
    }
}

/// # Safety
/// `args` are the program's, and `forward` makes its call with the status or request that it is given.
#[inline(always)]
unsafe fn exchange(
    call: Invocation,
    args: &Exchange,
    function: Function,
    forward: impl FnOnce(Address) -> c_int,
) -> c_int {
    // SAFETY: the buffers, datatypes and communicator are those of the program's current call. Success fills the status
    // or request.
    unsafe {
        let blocks = matches!(function, Function::Sendrecv | Function::SendrecvReplace);
        let work = |result| match () {
            _ if call.is_missing() => emulate_nonblocking(*args),
            _ if blocks && args.loops() => exchange_yielding(*args, function, Statuses(result)),
            _ => forward(result),
        };
        let Some(recorder) = recorder() else { return work(args.result) };
        let ([send, receive], origin) = (args.halves(), (function, site(call)));
        let (sending, receiving) = (&mut Room::uninit(), &mut Room::uninit());
        let message = send.record((recorder, sending), origin, Flow::Out);
        let posted = receive.record((recorder, receiving), origin, Flow::In);
        let (Some(message), Some(posted)) = (message.as_deref(), posted.as_deref().map(|posted| &posted.movement))
        else {
            return work(args.result);
        };
        let mut entered = recorder.enter_prepared(message);
        let at = entered.start();
        if !blocks {
            let code = work(args.result);
            (code == SUCCESS).then(|| recorder.link_message(&message.movement, Link::Posted));
            leave(&mut entered, code);
            if code == SUCCESS {
                let state = State::incoming(at);
                let state = if abi().family == Family::OpenMpi { state } else { state.without_status() };
                pending::insert_receive(request(*args).get(0), args.comm, posted, state);
            }
            return code;
        }
        if posted.envelope().has_peer() {
            entered.awaited().with(Shown::from(posted).under(Function::Recv), None).show();
        }
        let mut own = Status::default();
        let status = status_or(Statuses(args.result), &mut own);
        let code = work(status.0);
        if code == SUCCESS {
            recorder.link_message(&message.movement, Link::Blocking);
            if posted.envelope().has_peer()
                && !status.is_ignored()
                && let Some(arrived) = arrived(posted.envelope(), || peers_of(args.comm), status)
            {
                entered.include(Bytes { sent: 0, received: recorder.receive_apart(posted, arrived, at) });
            }
        }
        leave(&mut entered, code)
    }
}

impl Exchange {
    #[inline(always)]
    fn halves(&self) -> [Message; 2] {
        let half = |buffer, count, datatype, peer, tag| Message { buffer, count, datatype, peer, tag, comm: self.comm };
        [
            half(self.send, self.send_count, self.send_type, self.to, self.send_tag),
            half(self.receive, self.receive_count, self.receive_type, self.from, self.receive_tag),
        ]
    }

    /// # Safety
    /// These are the program's arguments.
    #[inline(always)]
    unsafe fn loops(&self) -> bool {
        let can_be_packed = || {
            // SAFETY: the buffers, datatypes and communicator are those of the program's current call.
            c_int::try_from(unsafe { crate::object::datatype::count::bytes(self.send_count, self.send_type) }).is_ok()
        };
        let [send, receive] = self.halves();
        let is_plausible = || receive.peer == abi().proc_null || receive.is_plausible_receive();
        send.loops() && receive.loops() && is_plausible() && can_be_packed()
    }
}

/// # Safety
/// `args` are the program's, and `status` is to be filled.
#[cold]
unsafe fn exchange_yielding(args: Exchange, function: Function, status: Statuses) -> c_int {
    let [send, receive] = args.halves();
    // SAFETY: the buffers, datatypes and communicator are those of the program's current call. A copy is dropped only
    // once its send has completed.
    unsafe {
        if function == Function::Sendrecv {
            return send.send(false, || receive.receive(status));
        }
        match send_copy(args) {
            Ok((request, _copy)) => finish_send(request, receive.receive(status)),
            Err(code) => code,
        }
    }
}

fn request(args: Exchange) -> Handles {
    Handles::from_word(args.result as usize, false)
}

/// `MPI_Isendrecv` for a host without it. The send is made from a copy, so the receive's request can stand for both.
///
/// # Safety
/// `args` are the program's.
#[cold]
unsafe fn emulate_nonblocking(args: Exchange) -> c_int {
    /// Sends that may still be reading their copy.
    static SENDS: Mutex<Vec<(Handle, Vec<u8>)>> = Mutex::new(Vec::new());
    let mut sends = std::mem::take(&mut *lock(&SENDS));
    // SAFETY: the buffers, datatypes and communicator are those of the program's current call. A copy is dropped only
    // once its send has completed.
    unsafe {
        sends.retain_mut(|(request, _)| {
            let mut done: c_int = 0;
            host!(Test(request, &mut done, Statuses::ignore()));
            done == 0
        });
        let sent = send_copy(args).map(|send| sends.push(send));
        lock(&SENDS).append(&mut sends);
        let Exchange { receive, receive_count, receive_type, from, receive_tag, comm, .. } = args;
        sent.err().unwrap_or_else(|| {
            host!(Irecv(receive, receive_count, receive_type, from, receive_tag, comm, request(args)))
        })
    }
}

/// # Safety
/// `args` are the program's.
unsafe fn send_copy(args: Exchange) -> Result<(Handle, Vec<u8>), c_int> {
    let Exchange { send, send_count, send_type, to, send_tag, comm, .. } = args;
    let check = |code| if code == SUCCESS { Ok(()) } else { Err(code) };
    let (mut copy, mut length, mut request) = (Vec::<u8>::new(), 0 as c_int, abi().request_null);
    // SAFETY: the buffers, datatypes and communicator are those of the program's current call, and the copy has the
    // room that the host is told of.
    unsafe {
        if to != abi().proc_null {
            let room = c_int::try_from(crate::object::datatype::count::bytes(send_count, send_type));
            let room = room.map_err(|_| raise(comm, abi().err_count))?;
            // Open MPI refuses a null buffer even for no data.
            copy.try_reserve_exact(room as usize + 1).map_err(|_| raise(comm, abi().err_other))?;
            check(host!(Pack(send, send_count, send_type, copy.as_mut_ptr(), room, &mut length, comm)))?;
        }
        let packed = abi().handle(PredefinedType::Packed.spelling()).unwrap_or(abi().byte);
        check(host!(Isend(copy.as_ptr(), length, packed, to, send_tag, comm, &mut request)))?;
    }
    Ok((request, copy))
}
