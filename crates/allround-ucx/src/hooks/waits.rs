//! The calls with which a program polls, sleeps, and lets go of a request.

use std::ffi::{c_int, c_uint};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::{Call, Counted, counted};
use crate::abi::*;
use crate::host::Host;
use crate::requests;
use crate::thread::{Thread, bump};

/// Set when nothing is recorded, or when a library such as MPI does the polling. That library's own calls already say
/// how long it waits, and for whom.
pub static IS_UNWATCHED: AtomicBool = AtomicBool::new(false);

/// Lets the polls of a process whose waits are not watched go straight to the host.
pub fn aim_progress() {
    let target = || match Host::only() {
        Some(host) if IS_UNWATCHED.load(SeqCst) => host.functions.ucp_worker_progress as *mut (),
        _ => ucp_worker_progress::hook as *mut (),
    };
    // Another thread may find a second host meanwhile.
    while ucp_worker_progress::DOOR.swap(target(), SeqCst) != target() {}
}

exports! {
    fn ucp_worker_progress(call, worker: Handle) -> c_uint {
        if IS_UNWATCHED.load(Relaxed) {
            return (call.host.functions.ucp_worker_progress)(worker);
        }
        let Counted { thread, labels, .. } = counted!(call, UcpWorkerProgress, ucp_worker_progress(worker));
        let timed = thread.enter(labels, None);
        bump(&thread.activity.polls);
        thread.activity.last_poll.set(labels);
        thread.activity.is_blocked.store(false, Relaxed);
        let events = (call.host.functions.ucp_worker_progress)(worker);
        if events != 0 {
            bump(&thread.activity.operations);
        }
        thread.tallies.leave(timed);
        events
    }

    fn ucp_tag_probe_nb(call, worker: Handle, tag: u64, mask: u64, remove: c_int, info: *mut TagInfo) -> Handle {
        let Counted { thread, labels, .. } =
            counted!(call, UcpTagProbeNb, ucp_tag_probe_nb(worker, tag, mask, remove, info));
        let labels = labels.tagged(thread.wanted_tag(tag, mask));
        let timed = thread.enter(labels, None);
        let message = (call.host.functions.ucp_tag_probe_nb)(worker, tag, mask, remove, info);
        if message == 0 {
            thread.leave_empty_probe(timed, labels);
            return message;
        }
        if remove != 0 {
            thread.probed.set((message, *info));
        }
        thread.leave(timed, None);
        message
    }

    fn ucp_worker_wait(call, worker: Handle) -> Status {
        let counted = counted!(call, UcpWorkerWait, ucp_worker_wait(worker));
        let timed = counted.thread.enter(counted.labels, None);
        let status = counted.block(|| (call.host.functions.ucp_worker_wait)(worker));
        counted.thread.tallies.leave(timed);
        status
    }

    /// The program then sleeps in `poll` or the like.
    fn ucp_worker_arm(call, worker: Handle) -> Status {
        let Counted { thread, labels, .. } = counted!(call, UcpWorkerArm, ucp_worker_arm(worker));
        let timed = thread.enter(labels, None);
        let status = (call.host.functions.ucp_worker_arm)(worker);
        thread.activity.blocking_call.set(labels);
        thread.activity.is_blocked.store(status == OK, Relaxed);
        thread.tallies.leave(timed);
        status
    }

    fn ucp_request_free(call, request: Handle) {
        if (call.host.functions.ucp_request_check_status)(request) == IN_PROGRESS
            && let Some(thread) = Thread::current()
        {
            return free_early(call, thread, request);
        }
        (call.host.functions.ucp_request_free)(request);
    }
}

/// Freeing a request that is in progress turns its callback off, and that is now ours.
#[inline(never)]
unsafe fn free_early(call: Call, thread: &Thread, request: Handle) {
    // Those that UCX frees itself are mostly not followed, and not worth a search.
    let search = || requests::search(1, |pending| pending.stands_for(request)).pop();
    let pending = requests::recent(request).or_else(|| (!call.host.is_inside(call.caller)).then(search)?);
    // SAFETY: the program's own call. To release is to free, except that the callback stays on.
    unsafe {
        match pending {
            // Its bytes are still to be counted.
            Some(pending) if pending.is_receive() => {
                pending.mute();
                (call.host.functions.ucp_request_release)(request);
            }
            _ => {
                (call.host.functions.ucp_request_free)(request);
                pending.inspect(|pending| pending.abandon(Some(&thread.pool)));
            }
        }
    }
}
