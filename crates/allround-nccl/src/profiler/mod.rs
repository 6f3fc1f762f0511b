//! The profiler's entry points. Those for events run on NCCL's threads, also on the one that moves network data: there
//! they make no system call and wait for nothing.

mod contexts;
mod events;
mod groups;
mod handle;
mod sites;
mod timing;

use std::ffi::c_int;
use std::sync::Once;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use allround_record::nccl::{Doubt, Recorder};

use self::contexts::Context;
use self::handle::Handle;
use crate::abi::{
    Descriptor, INVALID_USAGE, Logger, Opaque, Profiler, ProfilerInit4, ProfilerInit5, SUCCESS, Status, Text, event,
    state,
};
use crate::{contained, host, keeper, process};
use allround_guest::lock;
use allround_guest::warn;

#[unsafe(export_name = "ncclProfiler_v4")]
static VERSION_4: Profiler<ProfilerInit4> = table::<4, _>(init_4);
#[unsafe(export_name = "ncclProfiler_v5")]
static VERSION_5: Profiler<ProfilerInit5> = table::<5, _>(init::<5>);
#[unsafe(export_name = "ncclProfiler_v6")]
static VERSION_6: Profiler<ProfilerInit5> = table::<6, _>(init::<6>);

static STAMPS_ARE_NANOSECONDS: AtomicBool = AtomicBool::new(true);
/// Only a library that is NCCL, and so has a logger, counts kernels as NCCL does.
static STAMPS_MAY_LAG: AtomicBool = AtomicBool::new(false);

const fn table<const VERSION: u8, Init>(init: Init) -> Profiler<Init> {
    Profiler {
        name: Text::new(c"allround"),
        init,
        start_event: start_event::<VERSION>,
        stop_event,
        record_event_state,
        finalize,
    }
}

unsafe extern "C" fn init_4(
    context: *mut Opaque,
    mask: *mut c_int,
    name: Text,
    id: u64,
    nodes: c_int,
    ranks: c_int,
    rank: c_int,
    logger: Logger,
) -> Status {
    // SAFETY: the same arguments, in another order.
    unsafe { init::<4>(context, id, mask, name, nodes, ranks, rank, logger) }
}

unsafe extern "C" fn init<const VERSION: u8>(
    context: *mut Opaque,
    id: u64,
    mask: *mut c_int,
    name: Text,
    nodes: c_int,
    ranks: c_int,
    rank: c_int,
    logger: Logger,
) -> Status {
    // These releases drop a profiler whose start fails, which is the only way to be none.
    if VERSION == 4 && host::library(logger).breaks_under_any_profiler() {
        static SAID: Once = Once::new();
        SAID.call_once(|| warn("RCCL 2.27 is not recorded, since a profiler can crash its all-to-all"));
        return INVALID_USAGE;
    }
    // Not null, or NCCL would not finalize it, and no context of ours.
    let mut handle = 1;
    contained(|| {
        let Some(process) = process::start(logger).filter(|_| (0..ranks).contains(&rank)) else { return };
        handle::choose_salt();
        STAMPS_ARE_NANOSECONDS.store(process.library.stamps_nanoseconds(), Relaxed);
        STAMPS_MAY_LAG.store(!logger.is_null() && process.library.stamps_nanoseconds(), Relaxed);
        // SAFETY: NCCL passes null or a C string.
        let name = String::from_utf8_lossy(unsafe { name.bytes() });
        let Some((recording, communicator)) = process.join(id, &name, [rank, ranks, nodes].map(|it| it as u32)) else {
            return;
        };
        handle = Context::add(recording, communicator).unwrap_or_else(|| {
            static SAID: Once = Once::new();
            SAID.call_once(|| {
                warn(format_args!("NCCL communicators beyond {} at a time are not recorded", contexts::MOST))
            });
            process.leave(recording, communicator);
            handle
        });
        let is_tight = nodes == 1 && process.is_too_tight_for_kernel_events(recording, ranks as u32);
        // SAFETY: NCCL has passed its mask.
        let every = unsafe { timing::adopt(mask, VERSION, &process.library, is_tight) };
        record(recording, |recorder| (every > 1).then(|| recorder.set_sampling(every)));
    });
    // SAFETY: NCCL passes a place for the context.
    unsafe { context.write(handle) };
    SUCCESS
}

extern "C" fn finalize(context: Opaque) -> Status {
    contained(|| {
        let (Some(process), Some(context)) = (process::current(), Context::find(context)) else { return };
        context.remove();
        let mut batch = lock(context.batch());
        batch.settle(context);
        *batch = Default::default();
        drop(batch);
        process.leave(context.recording, context.communicator);
        keeper::flush();
    })
}

#[inline(always)]
fn record<T>(recording: u8, action: impl FnOnce(&Recorder) -> T) -> Option<T> {
    let recorder = &process::recording(recording)?.recorder;
    recorder.guard(|| action(recorder))
}

/// A stamp that cannot be used is none, so that the host's clock takes its place.
#[inline(always)]
fn usable(stamp: u64) -> u64 {
    if STAMPS_ARE_NANOSECONDS.load(Relaxed) { stamp } else { 0 }
}

unsafe extern "C" fn start_event<const VERSION: u8>(
    context: Opaque,
    out: *mut Opaque,
    event: *const Descriptor,
) -> Status {
    // SAFETY: NCCL passes a descriptor, and a place for the handle, which it may not have cleared.
    unsafe {
        let kind = if VERSION == 4 { event.cast::<u8>().read().into() } else { (*event).kind };
        let handle = match kind {
            event::CHANNEL => start_channel(context, Handle::unpack((*event).parent), (*event).arm.channel),
            event::GROUP | event::GROUP_CALL => {
                groups::begin(kind == event::GROUP_CALL);
                if kind == event::GROUP_CALL {
                    timing::note_group_call(out);
                }
                // Without a handle for its group, NCCL's sequence numbers stand still in the replays of a graph.
                Some(Handle::Group)
            }
            _ => start_operation::<VERSION>(context, kind, event, out),
        };
        out.write(handle.map_or(0, Handle::pack));
    }
    SUCCESS
}

#[inline(always)]
fn start_channel(context: Opaque, parent: Option<Handle>, channel: crate::abi::Channel) -> Option<Handle> {
    let Some(Handle::Operation { recording, ticket }) = parent else { return None };
    let doubt = match STAMPS_MAY_LAG.load(Relaxed) {
        false => Doubt::None,
        true if Context::find(context).is_some_and(|context| context.may_lag().load(Relaxed)) => Doubt::Strong,
        true => Doubt::Usual,
    };
    let position =
        record(recording, |recorder| recorder.channel_started(ticket, channel.id, usable(channel.stamp), doubt))??;
    Some(Handle::Channel { recording, ticket, position })
}

/// # Safety
/// `event` is a descriptor of this kind and version, and `out` the place for its handle.
#[inline(never)]
unsafe fn start_operation<const VERSION: u8>(
    context: Opaque,
    kind: u64,
    event: *const Descriptor,
    out: *mut Opaque,
) -> Option<Handle> {
    let context = Context::find(context)?;
    // SAFETY: the descriptor is of this kind and version, and only the arm of the event's kind is read.
    context.recorder.guard(|| unsafe {
        let parent = Handle::unpack((*event).parent);
        match kind {
            event::COLLECTIVE_CALL => context.collective_call((*event).arm.collective_call, out),
            event::COLLECTIVE => context.collective(parent, (*event).arm.collective),
            event::MESSAGE_CALL => context.message_call((*event).arm.message_call),
            event::MESSAGE => {
                let message = (*event).arm.message;
                context.message(parent, message, if VERSION == 4 { 0 } else { message.channels.assume_init() })
            }
            event::COPY_ENGINE if VERSION >= 6 => context.copy_engine(parent, (*event).arm.copy_engine),
            _ => None,
        }
    })?
}

extern "C" fn stop_event(handle: Opaque) -> Status {
    match Handle::unpack(handle) {
        Some(Handle::Channel { recording, ticket, .. }) => {
            _ = record(recording, |recorder| recorder.channel_stopped(ticket))
        }
        Some(Handle::Operation { recording, ticket }) => _ = record(recording, |recorder| recorder.enqueued(ticket)),
        Some(Handle::Group) => _ = contained(groups::end),
        _ => {}
    }
    SUCCESS
}

unsafe extern "C" fn record_event_state(handle: Opaque, state: c_int, arguments: *const u64) -> Status {
    if state == state::CHANNEL_STOP
        && !arguments.is_null()
        && let Some(Handle::Channel { recording, ticket, position }) = Handle::unpack(handle)
    {
        // SAFETY: the argument of this state is the stamp.
        let stamp = usable(unsafe { arguments.read() });
        record(recording, |recorder| recorder.channel_stamped(ticket, position, stamp));
    }
    SUCCESS
}
