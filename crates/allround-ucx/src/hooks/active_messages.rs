//! The receiving side of active messages. UCX is given our handler, and a [`Handler`] as its argument.

use std::collections::BTreeMap;
use std::ffi::c_uint;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use allround_record::Tag;

use super::{Counted, call_back, counted};
use crate::abi::*;
use crate::labels::Labels;
use crate::process::process;
use crate::thread::Thread;
use allround_guest::lock;

#[derive(Clone, Copy, PartialEq)]
struct Handler {
    callback: Handle,
    argument: Handle,
    labels: Labels,
}

/// Boxed, because UCX holds their addresses.
type Handlers = Vec<Box<Handler>>;

/// By worker and id. One that has been replaced stays as long as its worker, since another thread may be in it.
static HANDLERS: Mutex<BTreeMap<(Handle, c_uint), Handlers>> = Mutex::new(BTreeMap::new());

/// The messages whose data is still with the sender, with their handlers' ids. The data of the others was counted
/// when they arrived, and must not be again if the program then copies it with `ucp_am_recv_data_nbx`.
static ANNOUNCED: Mutex<BTreeMap<Handle, Labels>> = Mutex::new(BTreeMap::new());
static ANNOUNCEMENTS: AtomicUsize = AtomicUsize::new(0);

exports! {
    fn ucp_worker_set_am_recv_handler(call, worker: Handle, param: *const HandlerParam) -> Status {
        const NEEDED: u64 = HandlerParam::ID | HandlerParam::CALLBACK;
        let counted = counted!(call, UcpAmRecvCallback, ucp_worker_set_am_recv_handler(worker, param));
        let (set, mask) = (call.host.functions.ucp_worker_set_am_recv_handler, (*param).mask);
        if mask & !(HandlerParam::FLAGS | HandlerParam::ARGUMENT) != NEEDED || (*param).callback == 0 {
            return set(worker, param);
        }
        let argument = if mask & HandlerParam::ARGUMENT == 0 { 0 } else { (*param).argument };
        let ours = HandlerParam {
            mask: mask | HandlerParam::ARGUMENT,
            id: (*param).id,
            flags: if mask & HandlerParam::FLAGS == 0 { 0 } else { (*param).flags },
            callback: handle as *const () as Handle,
            argument: counted.keep_handler((*param).id, (*param).callback, argument),
        };
        set(worker, &ours)
    }

    fn ucp_worker_set_am_handler(
        call, worker: Handle, id: u16, callback: Handle, argument: Handle, flags: u32,
    ) -> Status {
        let counted = counted!(call, UcpAmCallback, ucp_worker_set_am_handler(worker, id, callback, argument, flags));
        let (callback, argument) = match callback {
            0 => (callback, argument),
            _ => (handle_older as *const () as Handle, counted.keep_handler(id.into(), callback, argument)),
        };
        (call.host.functions.ucp_worker_set_am_handler)(worker, id, callback, argument, flags)
    }

    fn ucp_am_recv_data_nbx(
        call, worker: Handle, data: Handle, buffer: Handle, count: usize, param: *const Param,
    ) -> Outcome {
        let counted = counted!(call, UcpAmRecvDataNbx, ucp_am_recv_data_nbx(worker, data, buffer, count, param));
        let start = move |param| (call.host.functions.ucp_am_recv_data_nbx)(worker, data, buffer, count, param);
        let announced = withdraw(data);
        let counted = Counted { labels: counted.labels.tagged(announced.map_or(Tag::None, Labels::tag)), ..counted };
        let timed = counted.thread.enter(counted.labels, None);
        let outcome = if announced.is_some() { counted.follow_untagged(param, start) } else { start(param) };
        counted.thread.leave(timed, None);
        outcome
    }

    fn ucp_am_data_release(call, worker: Handle, data: Handle) {
        withdraw(data);
        (call.host.functions.ucp_am_data_release)(worker, data);
    }
}

impl Counted {
    /// Returns the argument for our handler.
    fn keep_handler(self, id: c_uint, callback: Handle, argument: Handle) -> Handle {
        let handler = Handler { callback, argument, labels: self.tagged(id.into()).labels };
        let mut handlers = lock(&HANDLERS);
        let kept = handlers.entry((self.labels.handle(), id)).or_default();
        let index = kept.iter().position(|known| **known == handler).unwrap_or_else(|| {
            kept.push(Box::new(handler));
            kept.len() - 1
        });
        &raw const *kept[index] as Handle
    }
}

/// Takes out all that belongs to a worker. The caller keeps the result until the worker is gone.
pub fn take_all_of(worker: Handle) -> impl Sized {
    let mut announced = lock(&ANNOUNCED);
    announced.retain(|_, labels| labels.handle() != worker);
    ANNOUNCEMENTS.store(announced.len(), Relaxed);
    lock(&HANDLERS).extract_if((worker, 0)..=(worker, c_uint::MAX), |_, _| true).collect::<Vec<_>>()
}

fn announce(data: Handle, labels: Labels) {
    let mut announced = lock(&ANNOUNCED);
    announced.insert(data, labels);
    ANNOUNCEMENTS.store(announced.len(), Relaxed);
}

fn withdraw(data: Handle) -> Option<Labels> {
    process().filter(|_| ANNOUNCEMENTS.load(Relaxed) != 0)?;
    let mut announced = lock(&ANNOUNCED);
    let labels = announced.remove(&data);
    ANNOUNCEMENTS.store(announced.len(), Relaxed);
    labels
}

/// The handler's own time is the program's, so the call ends before it.
#[inline(always)]
fn count(labels: Labels, bytes: usize) -> bool {
    Thread::current()
        .map(|thread| thread.leave(thread.enter(labels, Some(bytes as u64)), Some((0, bytes as u64))))
        .is_some()
}

unsafe extern "C-unwind" fn handle(
    ours: *const Handler,
    header: Handle,
    header_bytes: usize,
    data: Handle,
    bytes: usize,
    attributes: *const u64,
) -> Status {
    // SAFETY: UCX passes the argument that it was given, and the message's attributes. The program's handler has
    // this type.
    unsafe {
        let Handler { callback, argument, labels } = *ours;
        let is_announced = *attributes & ARRIVED_BY_RENDEZVOUS != 0;
        if count(labels, if is_announced { header_bytes } else { header_bytes + bytes }) && is_announced {
            announce(data, labels);
        }
        let status = call_back!(
            callback,
            fn(
                argument: Handle,
                header: Handle,
                header_bytes: usize,
                data: Handle,
                bytes: usize,
                attributes: *const u64,
            ) -> Status
        );
        if is_announced && status != IN_PROGRESS {
            withdraw(data);
        }
        status
    }
}

unsafe extern "C-unwind" fn handle_older(
    ours: *const Handler,
    data: Handle,
    bytes: usize,
    reply: Handle,
    flags: c_uint,
) -> Status {
    // SAFETY: UCX passes the argument that it was given. The program's handler has this type.
    unsafe {
        let Handler { callback, argument, labels } = *ours;
        count(labels, bytes);
        call_back!(callback, fn(argument: Handle, data: Handle, bytes: usize, reply: Handle, flags: c_uint) -> Status)
    }
}
