//! The older forms that block, or return no request. UCX builds them from other exports, which must not count again.

use std::ffi::c_uint;
use std::sync::atomic::Ordering::Relaxed;

use super::{Counted, counted};
use crate::abi::*;
use crate::thread::Thread;

/// Exports functions that return a status. Each is followed by its name in the recording, and by the bytes that it
/// sends and receives, if it moves any.
macro_rules! compound {
    ($($name:ident($handle:ident $(, $argument:ident: $type:ty)*) $function:ident $moved:expr;)*) => {
        exports! {$(
            fn $name(call, $handle: Handle $(, $argument: $type)*) -> Status {
                let counted = counted!(call, $function, $name($handle $(, $argument)*));
                counted.compound($moved, || (call.host.functions.$name)($handle $(, $argument)*))
            }
        )*}
    };
}

compound! {
    ucp_put(ep, buffer: Handle, bytes: usize, remote: u64, key: Handle) UcpPut Some((bytes as u64, 0));
    ucp_put_nbi(ep, buffer: Handle, bytes: usize, remote: u64, key: Handle) UcpPutNbi Some((bytes as u64, 0));
    ucp_get(ep, buffer: Handle, bytes: usize, remote: u64, key: Handle) UcpGet Some((0, bytes as u64));
    ucp_get_nbi(ep, buffer: Handle, bytes: usize, remote: u64, key: Handle) UcpGetNbi Some((0, bytes as u64));
    ucp_atomic_post(ep, op: c_uint, value: u64, bytes: usize, remote: u64, key: Handle)
        UcpAtomicPost Some((bytes as u64, 0));
    ucp_atomic_add32(ep, value: u32, remote: u64, key: Handle) UcpAtomicAdd32 Some((4, 0));
    ucp_atomic_add64(ep, value: u64, remote: u64, key: Handle) UcpAtomicAdd64 Some((8, 0));
    ucp_atomic_fadd32(ep, value: u32, remote: u64, key: Handle, result: Handle)
        UcpAtomicFadd32 Some((4, 4));
    ucp_atomic_fadd64(ep, value: u64, remote: u64, key: Handle, result: Handle)
        UcpAtomicFadd64 Some((8, 8));
    ucp_atomic_swap32(ep, value: u32, remote: u64, key: Handle, result: Handle) UcpAtomicSwap32 Some((4, 4));
    ucp_atomic_swap64(ep, value: u64, remote: u64, key: Handle, result: Handle) UcpAtomicSwap64 Some((8, 8));
    ucp_atomic_cswap32(ep, expected: u32, value: u32, remote: u64, key: Handle, result: Handle)
        UcpAtomicCswap32 Some((2 * 4, 4));
    ucp_atomic_cswap64(ep, expected: u64, value: u64, remote: u64, key: Handle, result: Handle)
        UcpAtomicCswap64 Some((2 * 8, 8));
    ucp_ep_flush(ep) UcpEpFlush None;
    ucp_worker_flush(worker) UcpWorkerFlush None;
}

impl Counted {
    #[inline(always)]
    fn compound(self, moved: Option<(u64, u64)>, forward: impl FnOnce() -> Status) -> Status {
        let call = self.thread.enter(self.labels, moved.map(|(sent, received)| sent.max(received)));
        let status = self.block(forward);
        self.thread.leave(call, moved.filter(|_| status >= OK));
        status
    }

    /// Shows the thread as being in this call, whose parts are not counted.
    #[inline(always)]
    pub(super) fn block(self, forward: impl FnOnce() -> Status) -> Status {
        let (thread, activity) = (self.thread, &self.thread.activity);
        // A callback may make such a call inside another.
        let is_nested = thread.is_in_compound.replace(true);
        if !is_nested {
            activity.blocking_call.set(self.labels);
        }
        activity.is_blocked.store(true, Relaxed);
        let _block = Block { thread, is_nested };
        forward()
    }
}

/// Ends a call that blocks, also when an exception from a callback unwinds through it.
struct Block {
    thread: &'static Thread,
    is_nested: bool,
}

impl Drop for Block {
    #[inline(always)]
    fn drop(&mut self) {
        self.thread.activity.is_blocked.store(self.is_nested, Relaxed);
        self.thread.is_in_compound.set(self.is_nested);
    }
}
