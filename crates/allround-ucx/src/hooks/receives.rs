//! Tagged and stream receives. The call is counted when it is made, and the bytes when they have arrived.

use std::mem::MaybeUninit;

use super::{Counted, call_back, counted};
use crate::abi::*;
use crate::requests::Request;
use crate::thread::Thread;

exports! {
    fn ucp_tag_recv_nbx(
        call, worker: Handle, buffer: Handle, count: usize, tag: u64, mask: u64, param: *const Param,
    ) -> Outcome {
        let counted = counted!(call, UcpTagRecvNbx, ucp_tag_recv_nbx(worker, buffer, count, tag, mask, param));
        counted.receive_by_tag(buffer, count, tag, mask, param)
    }

    fn ucp_tag_msg_recv_nbx(
        call, worker: Handle, buffer: Handle, count: usize, message: Handle, param: *const Param,
    ) -> Outcome {
        let counted = counted!(call, UcpTagMsgRecvNbx, ucp_tag_msg_recv_nbx(worker, buffer, count, message, param));
        counted.receive_probed(buffer, count, message, param)
    }

    fn ucp_stream_recv_nbx(
        call, ep: Handle, buffer: Handle, count: usize, length: *mut usize, param: *const Param,
    ) -> Outcome {
        let counted = counted!(call, UcpStreamRecvNbx, ucp_stream_recv_nbx(ep, buffer, count, length, param));
        counted.receive_from_stream(buffer, count, length, param)
    }

    fn ucp_stream_recv_data_nb(call, ep: Handle, length: *mut usize) -> Outcome {
        let Counted { thread, labels, .. } = counted!(call, UcpStreamRecvDataNb, ucp_stream_recv_data_nb(ep, length));
        let timed = thread.enter(labels, None);
        let data = (call.host.functions.ucp_stream_recv_data_nb)(ep, length);
        if data.request().is_some() {
            thread.count_outcome(labels, 0, *length as u64);
            thread.leave(timed, None);
        } else {
            thread.leave_empty_probe(timed, labels);
        }
        data
    }
}

/// Each method takes the program's own arguments.
impl Counted {
    #[inline(always)]
    pub(super) unsafe fn receive_by_tag(
        self,
        buffer: Handle,
        count: usize,
        tag: u64,
        mask: u64,
        param: *const Param,
    ) -> Outcome {
        let (functions, worker) = (&self.host.functions, self.labels.handle());
        let this = Self { labels: self.labels.tagged(self.thread.wanted_tag(tag, mask)), ..self };
        let call = this.thread.enter(this.labels, None);
        // SAFETY: the program's own call. To take a message from the queue and then receive it is the same thing.
        let outcome = unsafe {
            let (mut message, mut info) = (0, TagInfo::default());
            if !self.host.describes_immediate_receives && (*param).mask & attribute::NO_IMMEDIATE == 0 {
                message = (functions.ucp_tag_probe_nb)(worker, tag, mask, 1, &mut info);
            }
            this.follow_tagged(param, (message != 0).then_some(info), move |param| match message {
                0 => (functions.ucp_tag_recv_nbx)(worker, buffer, count, tag, mask, param),
                _ => (functions.ucp_tag_msg_recv_nbx)(worker, buffer, count, message, param),
            })
        };
        this.thread.leave(call, None);
        outcome
    }

    #[inline(always)]
    pub(super) unsafe fn receive_probed(
        self,
        buffer: Handle,
        count: usize,
        message: Handle,
        param: *const Param,
    ) -> Outcome {
        let call = self.thread.enter(self.labels, None);
        let (probed, info) = self.thread.probed.take();
        // SAFETY: the program's own call.
        let outcome = unsafe {
            self.follow_tagged(param, (probed == message).then_some(info), move |param| {
                (self.host.functions.ucp_tag_msg_recv_nbx)(self.labels.handle(), buffer, count, message, param)
            })
        };
        self.thread.leave(call, None);
        outcome
    }

    /// `probed` describes the message, if it is known which one the receive will get.
    #[inline(always)]
    unsafe fn follow_tagged(
        self,
        param: *const Param,
        probed: Option<TagInfo>,
        start: impl FnOnce(*const Param) -> Outcome,
    ) -> Outcome {
        let mut room = MaybeUninit::uninit();
        // SAFETY: the program's own arguments.
        let Some(ours) = (unsafe { Param::copy(param, &mut room) }) else { return start(param) };
        let mut info = probed.unwrap_or_default();
        let mut described = &raw mut info;
        if self.host.describes_immediate_receives {
            described = ours.tag_info_or(described);
        } else if probed.is_none() && !ours.has(attribute::FORCE_IMMEDIATE) {
            // Such a host tells only the callback. Any receive may return a request, so the program can take one.
            ours.mask |= attribute::NO_IMMEDIATE;
        }
        let outcome = self.follow(ours, tagged_arrival as *const (), start);
        if outcome.is_done() {
            // SAFETY: it is ours, or the place that the program named and UCX has just filled.
            let TagInfo { sender_tag, length } = unsafe { *described };
            self.thread.count_outcome(self.tagged(sender_tag).labels, 0, length as u64);
        }
        outcome
    }

    #[inline(always)]
    pub(super) unsafe fn receive_from_stream(
        self,
        buffer: Handle,
        count: usize,
        length: *mut usize,
        param: *const Param,
    ) -> Outcome {
        let call = self.thread.enter(self.labels, None);
        // SAFETY: the program's own call, which sets the length if it is done at once.
        unsafe {
            let outcome = self.follow_untagged(param, move |param| {
                (self.host.functions.ucp_stream_recv_nbx)(self.labels.handle(), buffer, count, length, param)
            });
            if outcome.is_done() {
                self.thread.count_outcome(self.labels, 0, *length as u64);
            }
            self.thread.leave(call, None);
            outcome
        }
    }

    #[inline(always)]
    pub(super) unsafe fn follow_untagged(
        self,
        param: *const Param,
        start: impl FnOnce(*const Param) -> Outcome,
    ) -> Outcome {
        let mut room = MaybeUninit::uninit();
        // SAFETY: the program's own arguments.
        match unsafe { Param::copy(param, &mut room) } {
            Some(ours) => self.follow(ours, untagged_arrival as *const (), start),
            None => start(param),
        }
    }
}

unsafe extern "C-unwind" fn tagged_arrival(request: Handle, status: Status, info: *const TagInfo, ours: Handle) {
    let thread = Thread::current();
    // SAFETY: UCX calls back once, with the user data that it was given, and describes a message that has arrived.
    // The program's callback has this type.
    unsafe {
        let completed = Request::complete(ours, thread.map(|thread| &thread.pool));
        if let Some(thread) = thread.filter(|_| status == OK) {
            thread.count_arrival(completed.labels.tagged(thread.tag((*info).sender_tag)), (*info).length as u64);
        }
        let user_data = completed.user_data;
        if completed.callback != 0 {
            call_back!(
                completed.callback,
                fn(request: Handle, status: Status, info: *const TagInfo, user_data: Handle)
            );
        }
    }
}

/// For streams, and for the data of active messages.
unsafe extern "C-unwind" fn untagged_arrival(request: Handle, status: Status, length: usize, ours: Handle) {
    let thread = Thread::current();
    // SAFETY: UCX calls back once, with the user data that it was given. The program's callback has this type.
    unsafe {
        let completed = Request::complete(ours, thread.map(|thread| &thread.pool));
        if let Some(thread) = thread.filter(|_| status == OK) {
            thread.count_arrival(completed.labels, length as u64);
        }
        let user_data = completed.user_data;
        if completed.callback != 0 {
            call_back!(completed.callback, fn(request: Handle, status: Status, length: usize, user_data: Handle));
        }
    }
}
