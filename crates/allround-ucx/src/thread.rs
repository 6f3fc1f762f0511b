//! What each calling thread counts with. A thread that ends leaves it to the next one.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, OnceLock};

use allround_record::{Function, Kind, Tag, Tallies, Tally, Timed, WideTags};

use crate::abi::{Handle, TagInfo};
use crate::labels::{Labels, SharedLabels};
use crate::parties::GENERATION;
use crate::process::{Process, process};
use crate::requests::Pool;
use allround_guest::lock;

pub struct Thread {
    pub process: &'static Process,
    pub tallies: Tallies<'static>,
    tags: WideTags<'static>,
    pub pool: Pool,
    pub activity: Activity,
    /// That of the process's parties, when `tallies` last agreed with them.
    generation: Cell<u32>,
    /// Whether it is in a function that UCX builds from others that we export.
    pub is_in_compound: Cell<bool>,
    /// The message that its last probe took from the queue.
    pub probed: Cell<(Handle, TagInfo)>,
}

/// What the [lookout](crate::lookout) sees of a thread. Only the thread writes it.
#[derive(Default)]
#[repr(align(128))]
pub struct Activity {
    /// Changes whenever the thread starts or completes something.
    pub operations: AtomicU32,
    pub polls: AtomicU32,
    pub last_poll: SharedLabels,
    pub probes: AtomicU32,
    pub last_probe: SharedLabels,
    /// Whether it is in `blocking_call`, or has armed its worker there and not polled since.
    pub is_blocked: AtomicBool,
    pub blocking_call: SharedLabels,
    /// Whether it is not the process's first thread, and has only kept a worker going.
    pub is_background: AtomicBool,
}

/// Adds one, for the only writer.
#[inline(always)]
pub fn bump(counter: &AtomicU32) {
    counter.store(counter.load(Relaxed).wrapping_add(1), Relaxed);
}

thread_local! {
    // It has no destructor, so that it also works in a handler that runs at exit.
    static CURRENT: Cell<Option<&'static Thread>> = const { Cell::new(None) };
}

struct Spare(&'static Thread);
// SAFETY: the thread that used it has ended, and the next one takes it under a lock.
unsafe impl Send for Spare {}

static SPARES: Mutex<Vec<Spare>> = Mutex::new(Vec::new());
pub static ACTIVITIES: Mutex<Vec<&'static Activity>> = Mutex::new(Vec::new());

impl Thread {
    /// `None` when nothing is being recorded.
    #[inline(always)]
    pub fn current() -> Option<&'static Self> {
        CURRENT.get().or_else(Self::first_call)
    }

    #[cold]
    #[inline(never)]
    fn first_call() -> Option<&'static Self> {
        static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
        let process = process()?;
        let spare = lock(&SPARES).pop();
        let thread = spare.map(|Spare(thread)| thread).or_else(|| Self::new(process))?;
        // SAFETY: `at_thread_exit` takes the value as the `Thread` that it is, and `in_child` only stores a word.
        unsafe {
            let mut key = 0;
            let create = || {
                libc::pthread_atfork(None, None, Some(in_child));
                (libc::pthread_key_create(&mut key, Some(at_thread_exit)) == 0).then_some(key)
            };
            if let Some(key) = KEY.get_or_init(create) {
                libc::pthread_setspecific(*key, std::ptr::from_ref(thread).cast());
            }
        }
        // SAFETY: it takes no pointer.
        let is_first = unsafe { libc::syscall(libc::SYS_gettid) } == std::process::id().into();
        thread.activity.is_background.store(!is_first, Relaxed);
        CURRENT.set(Some(thread));
        Some(thread)
    }

    fn new(process: &'static Process) -> Option<&'static Self> {
        let mut activities = lock(&ACTIVITIES);
        let thread = Box::leak(Box::new(Self {
            process,
            tallies: process.recorder.tallies(activities.len().try_into().ok())?,
            tags: process.tags.clone(),
            pool: Pool::default(),
            activity: Activity::default(),
            generation: Cell::new(0),
            is_in_compound: Cell::new(false),
            probed: Cell::default(),
        }));
        activities.push(&thread.activity);
        Some(thread)
    }

    #[inline(always)]
    pub fn tag(&self, tag: u64) -> Tag {
        self.tags.label(tag)
    }

    /// The label of what a receive or a probe asks for.
    #[inline(always)]
    pub fn wanted_tag(&self, tag: u64, mask: u64) -> Tag {
        match mask {
            0 => Tag::Any,
            u64::MAX => self.tag(tag),
            _ => Tag::Other,
        }
    }

    #[inline(always)]
    fn tally(&self, labels: Labels, size: Option<u64>) -> &Tally<'static> {
        let generation = GENERATION.load(Relaxed);
        if self.generation.get() != generation {
            self.generation.set(generation);
            self.tallies.forget();
        }
        self.tallies.find(labels.key(size), move |key| {
            let (labels, size) = Labels::from_key(key);
            labels.describe(self.process, size)
        })
    }

    /// Counts a call that is about to be made.
    #[inline(always)]
    pub fn enter(&self, labels: Labels, size: Option<u64>) -> Timed<'static> {
        if self.activity.is_background.load(Relaxed) && self.stays_in_background(labels) {
            return self.tallies.untimed_call(self.tally(labels, size));
        }
        self.tallies.call(self.tally(labels, size), &self.activity.operations)
    }

    /// Whether this call only keeps a worker going. A handler's own time still counts.
    #[cold]
    fn stays_in_background(&self, labels: Labels) -> bool {
        use Function::{UcpAmCallback, UcpAmRecvCallback, UcpAmRecvDataNbx};
        let polls = labels.function().is_some_and(|function| matches!(function.kind(), Kind::Poll | Kind::Wait));
        let handles = matches!(labels.function(), Some(UcpAmCallback | UcpAmRecvCallback | UcpAmRecvDataNbx));
        self.activity.is_background.store(polls || handles, Relaxed);
        polls
    }

    /// Ends a call that started something. `moved` is the bytes sent and received, if they belong in the call's row.
    #[inline(always)]
    pub fn leave(&self, call: Timed<'static>, moved: Option<(u64, u64)>) {
        bump(&self.activity.operations);
        if let Some((sent, received)) = moved {
            self.tallies.operation(call, sent, received);
        }
        self.tallies.leave(call);
    }

    /// Ends a call that looked for a message and found none.
    #[inline(always)]
    pub fn leave_empty_probe(&self, call: Timed<'static>, labels: Labels) {
        bump(&self.activity.probes);
        self.activity.last_probe.set(labels);
        self.tallies.leave(call);
    }

    /// Counts what a call in progress turned out to move.
    #[inline(always)]
    pub fn count_outcome(&self, labels: Labels, sent: u64, received: u64) {
        self.tallies.outcome(self.tally(labels, Some(sent.max(received))), sent, received);
    }

    /// Counts what has arrived for an earlier call.
    #[inline(always)]
    pub fn count_arrival(&self, labels: Labels, bytes: u64) {
        self.tallies.arrival(self.tally(labels, Some(bytes)), &self.activity.operations, bytes);
        bump(&self.activity.operations);
    }
}

/// The child shares the file's pages with its parent.
extern "C" fn in_child() {
    CURRENT.set(None);
}

unsafe extern "C" fn at_thread_exit(thread: *mut c_void) {
    // SAFETY: `first_call` stored a reference that lives for ever.
    let thread: &'static Thread = unsafe { &*thread.cast() };
    CURRENT.set(None);
    // A cancelled thread never returned from its wait.
    thread.activity.is_blocked.store(false, Relaxed);
    thread.is_in_compound.set(false);
    if process().is_some() {
        lock(&SPARES).push(Spare(thread));
    }
}
