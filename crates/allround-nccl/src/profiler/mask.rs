//! Chooses the events that NCCL reports. Kernel events cost NCCL itself the most, so they can be sampled.
//!
//! The mask is one for the process, and NCCL reads it as each call begins: a choice holds from the next call on.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU64, AtomicUsize};

use allround_record::mix;

use super::groups::thread;
use crate::abi::event;
use crate::warn;

/// This many collectives in a row are timed or not, so that what ranks do between them matters little.
const WINDOW: u64 = 16;
/// Sends and receives get a say only after this many in a row, since ranks do not count them alike.
const MESSAGES_ALONE: u64 = 64;
const SEVERAL_THREADS: usize = usize::MAX;

static MASK: AtomicPtr<AtomicI32> = AtomicPtr::new(std::ptr::null_mut());
/// One window in this many is timed. 1 once the choice is final.
static EVERY: AtomicU64 = AtomicU64::new(1);
static TIMED: AtomicBool = AtomicBool::new(true);
static HAS_GRAPHS: AtomicBool = AtomicBool::new(false);
/// The thread that sends and receives, or 0.
static MESSENGER: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// The number by which the thread's group chooses as it ends, and its messages since its last collective.
    static PROGRESS: Cell<(Option<u64>, u64)> = const { Cell::new((None, 0)) };
}

/// `is_tight` ends kernel events, if that can still be done and the user has not asked for them.
///
/// # Safety
/// `mask` is valid until [`release`].
pub unsafe fn adopt(mask: *mut c_int, version: u8, is_tight: bool) {
    static SETTING: Once = Once::new();
    SETTING.call_once(|| match setting() {
        0 => TIMED.store(false, Relaxed),
        2.. if version < 5 => warn("ALLROUND_NCCL_SAMPLE needs NCCL 2.28 or later, so every operation is timed"),
        every => EVERY.store(every, Relaxed),
    });
    let is_asked_for = || std::env::var_os("ALLROUND_NCCL_SAMPLE").is_some_and(|value| !value.is_empty());
    if is_tight && !is_asked_for() && !HAS_GRAPHS.load(Relaxed) && TIMED.swap(false, Relaxed) {
        warn("/dev/shm is too small for NCCL's kernel events, so operations are counted but not timed; enlarge it");
    }
    let events = [
        (4, event::GROUP | event::COLLECTIVE | event::MESSAGE | if is_timed() { event::CHANNEL } else { 0 }),
        (5, event::GROUP_CALL | event::COLLECTIVE_CALL | event::MESSAGE_CALL),
        (6, event::COPY_ENGINE),
    ];
    let events = events.iter().filter(|(since, _)| *since <= version).fold(0, |all, (_, events)| all | events);
    // SAFETY: the caller's promise, and NCCL reads it atomically.
    unsafe { AtomicI32::from_ptr(mask) }.store(events as c_int, Relaxed);
    MASK.store(mask.cast(), Relaxed);
}

/// NCCL itself may be unloaded once it has no communicator.
pub fn release() {
    MASK.store(std::ptr::null_mut(), Relaxed);
}

fn setting() -> u64 {
    let value = std::env::var_os("ALLROUND_NCCL_SAMPLE").unwrap_or_default();
    match value.to_string_lossy().trim() {
        "" => 1,
        text => text.parse().unwrap_or_else(|_| {
            warn(format_args!("ALLROUND_NCCL_SAMPLE is {value:?}, not a whole number, so every operation is timed"));
            1
        }),
    }
}

#[inline(always)]
pub fn is_timed() -> bool {
    TIMED.load(Relaxed)
}

#[inline(always)]
fn is_sampling() -> bool {
    EVERY.load(Relaxed) > 1
}

/// The replays of a graph without kernel events put NCCL's count of kernels out of step with the GPU's, and kernel
/// events after that would wait for the wrong stamps. So a capture makes the present choice final.
pub fn freeze() {
    HAS_GRAPHS.store(true, Relaxed);
    EVERY.store(1, Relaxed);
}

#[inline]
pub fn note_collective(number: u64) {
    if is_sampling() {
        PROGRESS.set((Some(number), 0));
    }
}

#[inline]
pub fn note_message() {
    if is_sampling() {
        let _ = MESSENGER.fetch_update(Relaxed, Relaxed, |known| {
            (known != thread()).then(|| if known == 0 { thread() } else { SEVERAL_THREADS })
        });
        let (number, messages) = PROGRESS.get();
        PROGRESS.set((if messages < MESSAGES_ALONE { number } else { Some(messages) }, messages + 1));
    }
}

/// Called as a group of calls ends. Ranks that have made the same calls choose alike, and so time the same ones.
#[inline]
pub fn choose() {
    // NCCL pairs a send with a receive, and needs both to have been called under one mask.
    if !is_sampling() || ![0, thread()].contains(&MESSENGER.load(Relaxed)) {
        return;
    }
    let (Some(number), messages) = PROGRESS.get() else { return };
    PROGRESS.set((None, messages));
    let timed = mix(number / WINDOW).is_multiple_of(EVERY.load(Relaxed));
    // SAFETY: the promise made to `adopt`. This thread is in a call on a communicator, so that has not been released.
    if let Some(mask) = unsafe { MASK.load(Relaxed).as_ref() }.filter(|_| TIMED.swap(timed, Relaxed) != timed) {
        match timed {
            true => mask.fetch_or(event::CHANNEL as c_int, Relaxed),
            false => mask.fetch_and(!event::CHANNEL as c_int, Relaxed),
        };
    }
}
