//! The thread that does what callbacks must not: it closes overdue operations and writes Inspector's files.

use std::sync::{Condvar, Mutex, Once, PoisonError};
use std::time::{Duration, Instant};

use allround_record::Background;

use crate::inspector::Dumps;
use crate::process::{self, Process};
use allround_guest::lock;
use allround_guest::warn;

const SWEEP: Duration = Duration::from_millis(250);
/// Often enough to empty the log before it goes round, at several hundred thousand operations a second.
const DRAIN: Duration = Duration::from_millis(20);
/// A file system that has stopped must not keep the job from ending.
const LONGEST_FLUSH: Duration = Duration::from_secs(3);

struct Flushes {
    /// Whether the thread is there, and is to stay.
    possible: bool,
    wanted: u64,
    done: u64,
}

static FLUSHES: Mutex<Flushes> = Mutex::new(Flushes { possible: false, wanted: 0, done: 0 });
static CHANGED: Condvar = Condvar::new();
static KEEPER: Mutex<Option<Background>> = Mutex::new(None);
/// Outlasts the thread, which a later communicator starts again.
static DUMPS: Mutex<Option<Dumps>> = Mutex::new(None);

pub fn start(process: &'static Process) {
    static WARNED: Once = Once::new();
    let mut keeper = lock(&KEEPER);
    if keeper.is_none() {
        lock(&FLUSHES).possible = true;
        *keeper = Background::start(c"allround-nccl", move |_| keep(process));
        lock(&FLUSHES).possible = keeper.is_some();
    }
    if keeper.is_none() {
        WARNED.call_once(|| warn("the NCCL plugin has no thread, and will write only its recording"));
    }
}

/// Ends the thread, once it has written all that is over.
pub fn stop() {
    if let Some(thread) = lock(&KEEPER).take() {
        let mut flushes = lock(&FLUSHES);
        flushes.possible = false;
        flushes.wanted += 1;
        CHANGED.notify_all();
        drop(flushes);
        thread.stop();
    }
}

/// Wakes the thread, and waits until it has written all that is over.
pub fn flush() {
    let mut flushes = lock(&FLUSHES);
    if flushes.possible {
        flushes.wanted += 1;
        let wanted = flushes.wanted;
        CHANGED.notify_all();
        drop(CHANGED.wait_timeout_while(flushes, LONGEST_FLUSH, |flushes| flushes.done < wanted));
    }
}

fn keep(process: &'static Process) {
    let mut dumps = lock(&DUMPS);
    if dumps.is_none() {
        *dumps = process.inspector.as_ref().map(Dumps::new);
    }
    let (pause, mut swept) = (if dumps.is_some() { DRAIN } else { SWEEP }, Instant::now());
    loop {
        let waited = CHANGED.wait_timeout_while(lock(&FLUSHES), pause, |flushes| flushes.done == flushes.wanted);
        let (flushes, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let (wanted, is_flush) = (flushes.wanted, flushes.wanted != flushes.done);
        let is_last = !flushes.possible;
        drop(flushes);
        if swept.elapsed() >= SWEEP {
            swept = Instant::now();
            process::recordings()
                .for_each(|recording| _ = recording.recorder.guard(|| recording.recorder.close_overdue()));
        }
        if let Some(dumps) = &mut *dumps {
            dumps.update(is_flush);
        }
        if is_flush {
            lock(&FLUSHES).done = wanted;
            CHANGED.notify_all();
        }
        if is_last {
            return;
        }
    }
}
