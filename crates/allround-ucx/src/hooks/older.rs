//! The older forms that return a request.
//!
//! Their callbacks have no user data that could lead to our request. UCX defines each of them as one call of the
//! `_nbx` form, so the hooks make that same call. A callback of the older type ignores the further argument.

use std::ffi::c_uint;

use super::counted;
use super::datatypes::Size;
use crate::abi::attribute::*;
use crate::abi::*;

fn typed(datatype: Datatype, callback: Handle, more: u32) -> Param {
    Param { mask: DATATYPE | CALLBACK | more, datatype, callback, ..Param::default() }
}

fn untyped(callback: Handle) -> Param {
    Param { mask: CALLBACK, callback, ..Param::default() }
}

/// For a request in the program's own memory.
fn provided(datatype: Datatype, request: Handle, more: u32) -> Param {
    Param { mask: DATATYPE | REQUEST | more, datatype, request, ..Param::default() }
}

exports! {
    fn ucp_tag_send_nb(
        call, ep: Handle, buffer: Handle, count: usize, datatype: Datatype, tag: u64, callback: Handle,
    ) -> Outcome {
        let counted = counted!(call, UcpTagSendNb, ucp_tag_send_nb(ep, buffer, count, datatype, tag, callback));
        counted.tagged(tag).send(0, buffer, count, &typed(datatype, callback, 0), move |param| {
            (call.host.functions.ucp_tag_send_nbx)(ep, buffer, count, tag, param)
        })
    }

    fn ucp_tag_send_nbr(
        call, ep: Handle, buffer: Handle, count: usize, datatype: Datatype, tag: u64, request: Handle,
    ) -> Status {
        let counted = counted!(call, UcpTagSendNbr, ucp_tag_send_nbr(ep, buffer, count, datatype, tag, request));
        let start = move |param| (call.host.functions.ucp_tag_send_nbx)(ep, buffer, count, tag, param);
        counted.tagged(tag).send(0, buffer, count, &provided(datatype, request, FAST_COMPLETION), start).status()
    }

    fn ucp_tag_send_sync_nb(
        call, ep: Handle, buffer: Handle, count: usize, datatype: Datatype, tag: u64, callback: Handle,
    ) -> Outcome {
        let counted =
            counted!(call, UcpTagSendSyncNb, ucp_tag_send_sync_nb(ep, buffer, count, datatype, tag, callback));
        counted.tagged(tag).send(0, buffer, count, &typed(datatype, callback, 0), move |param| {
            (call.host.functions.ucp_tag_send_sync_nbx)(ep, buffer, count, tag, param)
        })
    }

    fn ucp_tag_recv_nb(
        call, worker: Handle, buffer: Handle, count: usize, datatype: Datatype, tag: u64, mask: u64, callback: Handle,
    ) -> Outcome {
        let counted =
            counted!(call, UcpTagRecvNb, ucp_tag_recv_nb(worker, buffer, count, datatype, tag, mask, callback));
        counted.receive_by_tag(buffer, count, tag, mask, &typed(datatype, callback, NO_IMMEDIATE))
    }

    fn ucp_tag_recv_nbr(
        call, worker: Handle, buffer: Handle, count: usize, datatype: Datatype, tag: u64, mask: u64, request: Handle,
    ) -> Status {
        let counted =
            counted!(call, UcpTagRecvNbr, ucp_tag_recv_nbr(worker, buffer, count, datatype, tag, mask, request));
        counted.receive_by_tag(buffer, count, tag, mask, &provided(datatype, request, NO_IMMEDIATE)).status().min(OK)
    }

    fn ucp_tag_msg_recv_nb(
        call, worker: Handle, buffer: Handle, count: usize, datatype: Datatype, message: Handle, callback: Handle,
    ) -> Outcome {
        let counted =
            counted!(call, UcpTagMsgRecvNb, ucp_tag_msg_recv_nb(worker, buffer, count, datatype, message, callback));
        counted.receive_probed(buffer, count, message, &typed(datatype, callback, NO_IMMEDIATE))
    }

    fn ucp_put_nb(
        call, ep: Handle, buffer: Handle, bytes: usize, remote: u64, key: Handle, callback: Handle,
    ) -> Outcome {
        let counted = counted!(call, UcpPutNb, ucp_put_nb(ep, buffer, bytes, remote, key, callback));
        counted.access(Size::Bytes(bytes as u64), |bytes| (bytes, 0), &untyped(callback), move |param| {
            (call.host.functions.ucp_put_nbx)(ep, buffer, bytes, remote, key, param)
        })
    }

    fn ucp_get_nb(
        call, ep: Handle, buffer: Handle, bytes: usize, remote: u64, key: Handle, callback: Handle,
    ) -> Outcome {
        let counted = counted!(call, UcpGetNb, ucp_get_nb(ep, buffer, bytes, remote, key, callback));
        counted.access(Size::Bytes(bytes as u64), |bytes| (0, bytes), &untyped(callback), move |param| {
            (call.host.functions.ucp_get_nbx)(ep, buffer, bytes, remote, key, param)
        })
    }

    fn ucp_atomic_fetch_nb(
        call, ep: Handle, op: c_uint, value: u64, result: Handle, bytes: usize, remote: u64, key: Handle,
        callback: Handle,
    ) -> Outcome {
        let counted =
            counted!(call, UcpAtomicFetchNb, ucp_atomic_fetch_nb(ep, op, value, result, bytes, remote, key, callback));
        let param = Param { reply_buffer: result, ..typed(datatype::contiguous(bytes), callback, REPLY_BUFFER) };
        counted.atomic(op, &param, move |param| {
            (call.host.functions.ucp_atomic_op_nbx)(ep, op, &raw const value as Handle, 1, remote, key, param)
        })
    }

    fn ucp_am_send_nb(
        call, ep: Handle, id: u16, buffer: Handle, count: usize, datatype: Datatype, callback: Handle, flags: c_uint,
    ) -> Outcome {
        let counted = counted!(call, UcpAmSendNb, ucp_am_send_nb(ep, id, buffer, count, datatype, callback, flags));
        let param = Param { flags: flags | SEND_EAGERLY, ..typed(datatype, callback, FLAGS) };
        counted.tagged(id.into()).send(0, buffer, count, &param, move |param| {
            (call.host.functions.ucp_am_send_nbx)(ep, id.into(), 0, 0, buffer, count, param)
        })
    }

    fn ucp_stream_send_nb(
        call, ep: Handle, buffer: Handle, count: usize, datatype: Datatype, callback: Handle, flags: c_uint,
    ) -> Outcome {
        let counted = counted!(call, UcpStreamSendNb, ucp_stream_send_nb(ep, buffer, count, datatype, callback, flags));
        counted.send(0, buffer, count, &Param { flags, ..typed(datatype, callback, FLAGS) }, move |param| {
            (call.host.functions.ucp_stream_send_nbx)(ep, buffer, count, param)
        })
    }

    fn ucp_stream_recv_nb(
        call, ep: Handle, buffer: Handle, count: usize, datatype: Datatype, callback: Handle, length: *mut usize,
        flags: c_uint,
    ) -> Outcome {
        let counted =
            counted!(call, UcpStreamRecvNb, ucp_stream_recv_nb(ep, buffer, count, datatype, callback, length, flags));
        counted.receive_from_stream(buffer, count, length, &Param { flags, ..typed(datatype, callback, FLAGS) })
    }

    fn ucp_ep_flush_nb(call, ep: Handle, flags: c_uint, callback: Handle) -> Outcome {
        let counted = counted!(call, UcpEpFlushNb, ucp_ep_flush_nb(ep, flags, callback));
        counted.flush(&untyped(callback), move |param| (call.host.functions.ucp_ep_flush_nbx)(ep, param))
    }

    fn ucp_worker_flush_nb(call, worker: Handle, flags: c_uint, callback: Handle) -> Outcome {
        let counted = counted!(call, UcpWorkerFlushNb, ucp_worker_flush_nb(worker, flags, callback));
        counted.flush(&untyped(callback), move |param| (call.host.functions.ucp_worker_flush_nbx)(worker, param))
    }
}
