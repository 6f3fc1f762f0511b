//! Sends and receives: blocking, nonblocking and persistent.

mod exchange;
mod looping;
mod message;
pub mod probes;

use std::ffi::c_int;

use allround_record::{Function, Link, Prepared, Recorder};

use self::message::Message;
use crate::export::Invocation;
use crate::host::abi::{Address, Count, Handle, Handles, SUCCESS, Status, Statuses};
use crate::object::datatype::count::fit;
use crate::object::envelope::{arrived, peers_of, status_or};
use crate::object::request::pending::{self, State};
use crate::process::recorder;
use crate::recording::ready::{Flow, Room};
use crate::recording::{leave, site};

arguments! {
    struct Send { buffer: Address, count: Count, datatype: Handle, to: c_int, tag: c_int, comm: Handle }
    struct Recv {
        buffer: Address, count: Count, datatype: Handle, from: c_int, tag: c_int, comm: Handle, status: Statuses,
    }
    /// Of every send and receive that makes a request.
    struct Post {
        buffer: Address, count: Count, datatype: Handle, peer: c_int, tag: c_int, comm: Handle, request: Handles,
    }
}

surface! {
    Send, Send_c: Send => |call, args| send(call, args, Function::Send);
    Bsend, Bsend_c: Send => |call, args| rarer_send(call, args, Function::Bsend);
    Ssend, Ssend_c: Send => |call, args| rarer_send(call, args, Function::Ssend);
    Rsend, Rsend_c: Send => |call, args| rarer_send(call, args, Function::Rsend);
    Recv, Recv_c: Recv => recv;
    Isend, Isend_c: Post => |call, args| post_send(call, args, Function::Isend, false);
    Ibsend, Ibsend_c: Post => |call, args| rarer_post_send(call, args, Function::Ibsend, false);
    Issend, Issend_c: Post => |call, args| post_send(call, args, Function::Issend, false);
    Irsend, Irsend_c: Post => |call, args| rarer_post_send(call, args, Function::Irsend, false);
    Irecv, Irecv_c: Post => |call, args| post_receive(call, args, Function::Irecv, false);
    Send_init, Send_init_c: Post => |call, args| rarer_post_send(call, args, Function::SendInit, true);
    Bsend_init, Bsend_init_c: Post => |call, args| rarer_post_send(call, args, Function::BsendInit, true);
    Ssend_init, Ssend_init_c: Post => |call, args| rarer_post_send(call, args, Function::SsendInit, true);
    Rsend_init, Rsend_init_c: Post => |call, args| rarer_post_send(call, args, Function::RsendInit, true);
    Recv_init, Recv_init_c: Post => |call, args| post_receive(call, args, Function::RecvInit, true);
}

// The usual functions get code of their own, in which all that depends on the function is worked out.

#[inline(never)]
unsafe fn rarer_send(call: Invocation, args: Send, function: Function) -> c_int {
    // SAFETY: the program's own call and arguments.
    unsafe { send(call, args, function) }
}

#[inline(never)]
unsafe fn rarer_post_send(call: Invocation, args: Post, function: Function, persistent: bool) -> c_int {
    // SAFETY: the program's own call and arguments.
    unsafe { post_send(call, args, function, persistent) }
}

#[inline(always)]
unsafe fn send(call: Invocation, mut args: Send, function: Function) -> c_int {
    // SAFETY: the program's own call and arguments.
    unsafe {
        let _type = fit(call, &mut args.count, &mut args.datatype);
        let Some(recorder) = recorder() else { return args.make(call, function) };
        let room = &mut Room::uninit();
        let Some(prepared) = &args.message().record((recorder, room), (function, site(call)), Flow::Out) else {
            return args.make(call, function);
        };
        let mut entered = recorder.enter_prepared(prepared);
        let code = args.make(call, function);
        if code == SUCCESS {
            recorder.link_message(&prepared.movement, Link::Blocking);
        }
        leave(&mut entered, code)
    }
}

#[inline(always)]
unsafe fn recv(call: Invocation, mut args: Recv) -> c_int {
    // SAFETY: the program's own call and arguments.
    unsafe {
        let _type = fit(call, &mut args.count, &mut args.datatype);
        let Some(recorder) = recorder() else { return args.make(call) };
        let room = &mut Room::uninit();
        let posted = args.message().record((recorder, room), (Function::Recv, site(call)), Flow::In);
        receive(
            recorder,
            posted.as_deref(),
            args.comm,
            args.status,
            #[inline(always)]
            |status| Recv { status, ..args }.make(call),
        )
    }
}

/// Records a blocking receive under what arrives.
///
/// # Safety
/// `status` is the program's argument, and `work` fills the one that it is given if it succeeds.
#[inline(always)]
pub unsafe fn receive(
    recorder: &'static Recorder,
    posted: Option<&Prepared<'static>>,
    comm: Handle,
    status: Statuses,
    work: impl FnOnce(Statuses) -> c_int,
) -> c_int {
    let Some(posted) = posted else { return work(status) };
    let mut own = Status::default();
    let (status, mut entered) = (status_or(status, &mut own), recorder.enter_prepared(posted));
    let (code, envelope) = (work(status), posted.movement.envelope());
    if code == SUCCESS
        && envelope.has_peer()
        && !status.is_ignored()
        // SAFETY: the call has succeeded, and so filled the status.
        && let Some(arrived) = unsafe { arrived(envelope, || peers_of(comm), status) }
    {
        entered.leave_receiving(arrived);
    } else {
        std::hint::cold_path();
        entered.end(false);
    }
    code
}

impl Send {
    /// # Safety
    /// This is the program's call.
    #[inline(always)]
    unsafe fn make(self, call: Invocation, function: Function) -> c_int {
        // SAFETY: the program's own call and arguments.
        unsafe {
            match self.message().loops() && function != Function::Bsend {
                true => self.message().send(function == Function::Ssend, || SUCCESS),
                false => call.forward(self),
            }
        }
    }

    #[inline(always)]
    fn message(self) -> Message {
        let Self { buffer, count, datatype, to: peer, tag, comm } = self;
        Message { buffer, count, datatype, peer, tag, comm }
    }
}

impl Recv {
    /// # Safety
    /// This is the program's call.
    #[inline(always)]
    unsafe fn make(self, call: Invocation) -> c_int {
        // SAFETY: the program's own call and arguments.
        unsafe { if self.message().loops() { self.message().receive(self.status) } else { call.forward(self) } }
    }

    #[inline(always)]
    fn message(self) -> Message {
        let Self { buffer, count, datatype, from: peer, tag, comm, .. } = self;
        Message { buffer, count, datatype, peer, tag, comm }
    }
}

impl Post {
    #[inline(always)]
    fn message(self) -> Message {
        let Self { buffer, count, datatype, peer, tag, comm, .. } = self;
        Message { buffer, count, datatype, peer, tag, comm }
    }
}

#[inline(always)]
unsafe fn post_send(call: Invocation, mut args: Post, function: Function, persistent: bool) -> c_int {
    // SAFETY: the program's own call and arguments. Success fills the request.
    unsafe {
        let _type = fit(call, &mut args.count, &mut args.datatype);
        let Some(recorder) = recorder() else { return call.forward(args) };
        let room = &mut Room::uninit();
        let Some(prepared) = &args.message().record((recorder, room), (function, site(call)), Flow::Out) else {
            return call.forward(args);
        };
        let (mut code, mut posted) = (SUCCESS, None);
        recorder.record_brief(
            prepared,
            #[inline(always)]
            |_| {
                code = call.forward(args);
                if code == SUCCESS && !persistent {
                    posted = recorder.link_message(&prepared.movement, Link::Posted);
                }
                code == SUCCESS
            },
        );
        if code == SUCCESS {
            pending::insert_message(
                args.request.get(0),
                &prepared.movement,
                State::sending(posted).persistent_if(persistent),
            );
        }
        code
    }
}

#[inline(always)]
unsafe fn post_receive(call: Invocation, mut args: Post, function: Function, persistent: bool) -> c_int {
    // SAFETY: the program's own call and arguments. Success fills the request.
    unsafe {
        let _type = fit(call, &mut args.count, &mut args.datatype);
        let Some(recorder) = recorder() else { return call.forward(args) };
        let room = &mut Room::uninit();
        let Some(posted) = &args.message().record((recorder, room), (function, site(call)), Flow::In) else {
            return call.forward(args);
        };
        let (mut code, mut at) = (SUCCESS, 0);
        recorder.record_brief(
            posted,
            #[inline(always)]
            |start| {
                at = start;
                code = call.forward(args);
                code == SUCCESS
            },
        );
        if code == SUCCESS {
            pending::insert_receive(
                args.request.get(0),
                args.comm,
                &posted.movement,
                State::incoming(at).persistent_if(persistent),
            );
        }
        code
    }
}
