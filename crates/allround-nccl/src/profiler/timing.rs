//! Chooses the operations that get kernel events.
//!
//! Those cost NCCL time, put a host callback into a CUDA graph, and wait for ever once a sample of them has lost step
//! with the GPU. NCCL reads the process's mask before it says what a call is, so a sample cannot be taken through that.
//! The mask has no kernel events then, and a chosen call gets them through its own [`CallState`].

use std::cell::Cell;
use std::ffi::c_int;
use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};
use std::sync::{Once, OnceLock};

use allround_record::mix;
use allround_record::nccl::Timing;

use crate::abi::{CallState, Opaque, event};
use crate::host::Library;
use allround_guest::warn;

/// Kernel events have been reported to cost a small operation up to 13%.
const USUAL_EVERY: u64 = 16;
/// So many of a communicator's first collectives are all timed, and so are those of so many bytes.
const FIRST_TIMED: u64 = 64;
const LARGE: u64 = 16 << 20;
/// Kernel events cost an operation about 3 us, which is 1% of this many nanoseconds.
const AFFORDABLE_INTERVAL: u64 = 300_000;

/// One collective in this many is timed. 0 is none, and 1 is every operation.
static EVERY: AtomicU64 = AtomicU64::new(0);
static MASK: AtomicI32 = AtomicI32::new(0);
static MAY_SKIP: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The place for the handle of the thread's group of calls.
    static GROUP_CALL: Cell<usize> = const { Cell::new(0) };
}

/// Sets NCCL's mask, and gives [`EVERY`]. `is_tight` ends the sample, unless the user has asked for it.
///
/// # Safety
/// `mask` is NCCL's.
pub unsafe fn adopt(mask: *mut c_int, version: u8, library: &Library, is_tight: bool) -> u64 {
    static CHOSEN: Once = Once::new();
    CHOSEN.call_once(|| EVERY.store(possible(library), Relaxed));
    MAY_SKIP.store(library.counts_untimed_kernels(), Relaxed);
    if is_tight && wanted().is_none() && EVERY.swap(0, Relaxed) != 0 {
        warn("/dev/shm is too small for NCCL's kernel events, so operations are counted but not timed; enlarge it");
    }
    let every = EVERY.load(Relaxed);
    let events = [
        (4, event::GROUP | event::COLLECTIVE | event::MESSAGE | if every == 1 { event::CHANNEL } else { 0 }),
        (5, event::GROUP_CALL | event::COLLECTIVE_CALL | event::MESSAGE_CALL),
        (6, event::COPY_ENGINE),
    ];
    let events = events.iter().filter(|(since, _)| *since <= version).fold(0, |all, (_, events)| all | events);
    MASK.store(events as c_int, Relaxed);
    // SAFETY: the mask is NCCL's own, and NCCL reads it atomically.
    unsafe { AtomicI32::from_ptr(mask) }.store(events as c_int, Relaxed);
    every
}

fn wanted() -> Option<u64> {
    static WANTED: OnceLock<Option<u64>> = OnceLock::new();
    *WANTED.get_or_init(|| {
        let value = std::env::var_os("ALLROUND_NCCL_SAMPLE").filter(|value| !value.is_empty())?;
        let number = value.to_string_lossy().trim().parse();
        number
            .inspect_err(|_| {
                warn(format_args!("ALLROUND_NCCL_SAMPLE is {value:?}, not a whole number, and is ignored"))
            })
            .ok()
    })
}

fn possible(library: &Library) -> u64 {
    let why_not = match wanted().unwrap_or(USUAL_EVERY) {
        1.. if library.breaks_under_kernel_events() => "kernel events can hang it",
        2.. if !library.has_known_call_state() => "it cannot be sampled; ALLROUND_NCCL_SAMPLE=1 times every operation",
        every => return every,
    };
    if wanted().is_some() {
        warn(format_args!("no operation of {} is timed, since {why_not}", library.title));
    }
    0
}

/// For an operation that is no part of any sample.
#[inline(always)]
pub fn usual() -> Timing {
    if EVERY.load(Relaxed) == 1 { Timing::Certain } else { Timing::Untimed }
}

#[inline(always)]
pub fn note_group_call(handle: *mut Opaque) {
    GROUP_CALL.set(handle.addr());
}

/// Decides on a communicator's collective of this number, as all its ranks do. Where none may be skipped, all are timed
/// for as long as they come seldom enough; `now` gives the recording's age.
///
/// # Safety
/// `handle` is the place for the handle of the call's event, which is starting.
#[inline]
pub unsafe fn choose(number: u64, bytes: u64, now: impl Fn() -> u64, handle: *mut Opaque) -> Timing {
    let timing = match EVERY.load(Relaxed) {
        0 | 1 => return usual(),
        _ if number <= FIRST_TIMED || bytes >= LARGE => Timing::Certain,
        _ if !MAY_SKIP.load(Relaxed) && number <= FIRST_TIMED + now() / AFFORDABLE_INTERVAL => Timing::Certain,
        _ if !MAY_SKIP.load(Relaxed) => return Timing::Untimed,
        // One of each run of numbers, at a place that no loop of the program keeps step with.
        every if number % every == mix(number / every) % every => Timing::Sampled,
        _ => return Timing::Skipped,
    };
    let state = handle.wrapping_byte_sub(offset_of!(CallState, collective_call)).cast::<CallState>();
    if GROUP_CALL.get() != state.addr() + offset_of!(CallState, group_call) {
        return Timing::Untimed;
    }
    // SAFETY: the release is a known one, and two of its handles lie as they should. The state is this thread's own.
    let mask = unsafe { &mut (*state).mask };
    if *mask != MASK.load(Relaxed) {
        return Timing::Untimed;
    }
    *mask |= event::CHANNEL as c_int;
    timing
}
