//! The operations whose size is known when they start: sends, puts, gets, atomics and flushes.

use std::ffi::c_uint;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::Relaxed;

use super::datatypes::{self, Packing, Size};
use super::waits::IS_UNWATCHED;
use super::{Counted, call_back, counted};
use crate::abi::*;
use crate::requests::Request;
use crate::thread::{Thread, bump};

exports! {
    fn ucp_tag_send_nbx(call, ep: Handle, buffer: Handle, count: usize, tag: u64, param: *const Param) -> Outcome {
        let counted = counted!(call, UcpTagSendNbx, ucp_tag_send_nbx(ep, buffer, count, tag, param));
        counted.tagged(tag).send(0, buffer, count, param, move |param| {
            (call.host.functions.ucp_tag_send_nbx)(ep, buffer, count, tag, param)
        })
    }

    fn ucp_tag_send_sync_nbx(call, ep: Handle, buffer: Handle, count: usize, tag: u64, param: *const Param) -> Outcome {
        let counted = counted!(call, UcpTagSendSyncNbx, ucp_tag_send_sync_nbx(ep, buffer, count, tag, param));
        counted.tagged(tag).send(0, buffer, count, param, move |param| {
            (call.host.functions.ucp_tag_send_sync_nbx)(ep, buffer, count, tag, param)
        })
    }

    fn ucp_am_send_nbx(
        call, ep: Handle, id: c_uint, header: Handle, header_bytes: usize, buffer: Handle, count: usize,
        param: *const Param,
    ) -> Outcome {
        let counted = counted!(call, UcpAmSendNbx, ucp_am_send_nbx(ep, id, header, header_bytes, buffer, count, param));
        counted.tagged(id.into()).send(header_bytes, buffer, count, param, move |param| {
            (call.host.functions.ucp_am_send_nbx)(ep, id, header, header_bytes, buffer, count, param)
        })
    }

    fn ucp_stream_send_nbx(call, ep: Handle, buffer: Handle, count: usize, param: *const Param) -> Outcome {
        let counted = counted!(call, UcpStreamSendNbx, ucp_stream_send_nbx(ep, buffer, count, param));
        counted.send(0, buffer, count, param, move |param| {
            (call.host.functions.ucp_stream_send_nbx)(ep, buffer, count, param)
        })
    }

    fn ucp_put_nbx(
        call, ep: Handle, buffer: Handle, count: usize, remote: u64, key: Handle, param: *const Param,
    ) -> Outcome {
        let counted = counted!(call, UcpPutNbx, ucp_put_nbx(ep, buffer, count, remote, key, param));
        counted.access(counted.remote_size(buffer, count, param), |bytes| (bytes, 0), param, move |param| {
            (call.host.functions.ucp_put_nbx)(ep, buffer, count, remote, key, param)
        })
    }

    fn ucp_get_nbx(
        call, ep: Handle, buffer: Handle, count: usize, remote: u64, key: Handle, param: *const Param,
    ) -> Outcome {
        let counted = counted!(call, UcpGetNbx, ucp_get_nbx(ep, buffer, count, remote, key, param));
        counted.access(counted.remote_size(buffer, count, param), |bytes| (0, bytes), param, move |param| {
            (call.host.functions.ucp_get_nbx)(ep, buffer, count, remote, key, param)
        })
    }

    fn ucp_atomic_op_nbx(
        call, ep: Handle, op: c_uint, operand: Handle, count: usize, remote: u64, key: Handle, param: *const Param,
    ) -> Outcome {
        let counted = counted!(call, UcpAtomicOpNbx, ucp_atomic_op_nbx(ep, op, operand, count, remote, key, param));
        counted.atomic(op, param, move |param| {
            (call.host.functions.ucp_atomic_op_nbx)(ep, op, operand, count, remote, key, param)
        })
    }

    fn ucp_ep_flush_nbx(call, ep: Handle, param: *const Param) -> Outcome {
        let counted = counted!(call, UcpEpFlushNbx, ucp_ep_flush_nbx(ep, param));
        counted.flush(param, move |param| (call.host.functions.ucp_ep_flush_nbx)(ep, param))
    }

    fn ucp_worker_flush_nbx(call, worker: Handle, param: *const Param) -> Outcome {
        let counted = counted!(call, UcpWorkerFlushNbx, ucp_worker_flush_nbx(worker, param));
        counted.flush(param, move |param| (call.host.functions.ucp_worker_flush_nbx)(worker, param))
    }
}

/// Each method takes the program's parameters, and the call that starts the operation with those or with ours.
impl Counted {
    #[inline(always)]
    pub(super) unsafe fn send(
        self,
        header: usize,
        buffer: Handle,
        count: usize,
        param: *const Param,
        start: impl FnOnce(*const Param) -> Outcome,
    ) -> Outcome {
        // SAFETY: the program's own arguments.
        unsafe {
            let size = datatypes::size(Param::datatype(param), buffer, count);
            // A send is followed only for `stuck`, and a lower layer adds nothing to what MPI tells that.
            let start =
                move |param| if IS_UNWATCHED.load(Relaxed) { start(param) } else { self.follow_send(param, start) };
            self.count(size, |bytes| (bytes.wrapping_add(header as u64), 0), move || start(param))
        }
    }

    #[inline(always)]
    pub(super) unsafe fn atomic(
        self,
        op: c_uint,
        param: *const Param,
        start: impl FnOnce(*const Param) -> Outcome,
    ) -> Outcome {
        // SAFETY: the program's own arguments.
        let (mask, word) = unsafe { ((*param).mask, Param::datatype(param) >> datatype::CLASS_BITS) };
        let operands = if op == COMPARE_AND_SWAP { 2 } else { 1 };
        let moved = (operands * word, if mask & attribute::REPLY_BUFFER == 0 { 0 } else { word });
        let call = self.thread.enter(self.labels, Some(moved.0));
        // UCX gives the program no request for the others, although they may not be done.
        let has_request = mask & (attribute::REPLY_BUFFER | attribute::NO_IMMEDIATE) != 0;
        // SAFETY: as above.
        let outcome = if has_request { unsafe { self.follow_send(param, start) } } else { start(param) };
        self.thread.leave(call, (!outcome.failed()).then_some(moved));
        outcome
    }

    pub(super) unsafe fn flush(self, param: *const Param, start: impl FnOnce(*const Param) -> Outcome) -> Outcome {
        let call = self.thread.enter(self.labels, None);
        // SAFETY: the program's own arguments.
        let outcome = unsafe { self.follow_send(param, start) };
        self.thread.leave(call, None);
        outcome
    }

    /// A put or a get. It is always followed: many are freed early, and to look for one that is not there is slow.
    #[inline(always)]
    pub(super) unsafe fn access(
        self,
        size: Size,
        moved: impl Fn(u64) -> (u64, u64),
        param: *const Param,
        start: impl FnOnce(*const Param) -> Outcome,
    ) -> Outcome {
        // SAFETY: the program's own arguments.
        self.count(size, moved, move || unsafe { self.follow_send(param, start) })
    }

    /// `moved` turns the size of the data into the bytes sent and received.
    #[inline(always)]
    fn count(self, size: Size, moved: impl Fn(u64) -> (u64, u64), start: impl FnOnce() -> Outcome) -> Outcome {
        let known = if let Size::Bytes(bytes) = size { Some(moved(bytes)) } else { None };
        let packing = known.is_none().then(Packing::begin);
        let call = self.thread.enter(self.labels, known.map(|(sent, received)| sent.max(received)));
        let outcome = start();
        if let Some((sent, received)) = packing.map(|packing| moved(packing.end())).filter(|_| !outcome.failed()) {
            self.thread.count_outcome(self.labels, sent, received);
        }
        self.thread.leave(call, known.filter(|_| !outcome.failed()));
        outcome
    }

    #[inline(always)]
    unsafe fn remote_size(self, buffer: Handle, count: usize, param: *const Param) -> Size {
        // SAFETY: the program's own arguments, read as the host reads them.
        unsafe {
            let datatype = if self.host.types_remote_access { Param::datatype(param) } else { datatype::BYTES };
            datatypes::size(datatype, buffer, count)
        }
    }

    #[inline(always)]
    unsafe fn follow_send(self, param: *const Param, start: impl FnOnce(*const Param) -> Outcome) -> Outcome {
        let mut room = MaybeUninit::uninit();
        // SAFETY: the program's own arguments.
        match unsafe { Param::copy(param, &mut room) } {
            Some(ours) => self.follow(ours, sent as *const (), start),
            None => start(param),
        }
    }
}

unsafe extern "C-unwind" fn sent(request: Handle, status: Status, ours: Handle) {
    let thread = Thread::current();
    thread.inspect(|thread| bump(&thread.activity.operations));
    // SAFETY: UCX calls back once, with the user data that it was given. The program's callback has this type.
    unsafe {
        let completed = Request::complete(ours, thread.map(|thread| &thread.pool));
        let user_data = completed.user_data;
        if completed.callback != 0 {
            call_back!(completed.callback, fn(request: Handle, status: Status, user_data: Handle));
        }
    }
}
