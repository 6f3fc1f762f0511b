//! The thread that does what callbacks must not: it closes overdue operations and writes Inspector's files.

use std::sync::{Condvar, Mutex, Once, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use allround_record::with_signals_blocked;

use crate::inspector::Dumps;
use crate::process::{self, Process};
use crate::{lock, warn};

const SWEEP: Duration = Duration::from_millis(250);
/// Often enough to empty the log before it goes round, at several hundred thousand operations a second.
const DRAIN: Duration = Duration::from_millis(20);
/// A file system that has stopped must not keep the job from ending.
const LONGEST_FLUSH: Duration = Duration::from_secs(3);

struct Flushes {
    /// Whether the thread is there, and has files to write.
    possible: bool,
    wanted: u64,
    done: u64,
}

static FLUSHES: Mutex<Flushes> = Mutex::new(Flushes { possible: false, wanted: 0, done: 0 });
static CHANGED: Condvar = Condvar::new();

pub fn start(process: &'static Process) {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let builder = thread::Builder::new().name("allround-nccl".into()).stack_size(512 << 10);
        match with_signals_blocked(|| builder.spawn(move || keep(process))) {
            Ok(_) => lock(&FLUSHES).possible = process.inspector.is_some(),
            Err(error) => {
                warn(format_args!("the NCCL plugin has no thread, and will write only its recording: {error}"))
            }
        }
    });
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
    let mut dumps = process.inspector.as_ref().map(Dumps::new);
    let (pause, mut swept) = (if dumps.is_some() { DRAIN } else { SWEEP }, Instant::now());
    loop {
        let waited = CHANGED.wait_timeout_while(lock(&FLUSHES), pause, |flushes| flushes.done == flushes.wanted);
        let (flushes, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let (wanted, is_flush) = (flushes.wanted, flushes.wanted != flushes.done);
        drop(flushes);
        if swept.elapsed() >= SWEEP {
            swept = Instant::now();
            process::seats().for_each(|seat| _ = seat.recorder.guard(|| seat.recorder.close_overdue()));
        }
        if let Some(dumps) = &mut dumps {
            dumps.update(is_flush);
        }
        if is_flush {
            lock(&FLUSHES).done = wanted;
            CHANGED.notify_all();
        }
    }
}
