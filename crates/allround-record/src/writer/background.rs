//! A thread of ours that can be told to end.

use std::ffi::CStr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use allround_guest::Thread;

/// A file system that has stopped must not keep the job from ending.
const LONGEST_STOP: Duration = Duration::from_secs(10);

/// Dropping it leaves the thread running.
pub struct Background {
    thread: Thread,
    stop: Arc<Stop>,
}

/// How the thread learns that it is to end.
#[derive(Default)]
pub struct Stop {
    stage: Mutex<Stage>,
    changed: Condvar,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Running,
    Stopping,
    Done,
}

impl Background {
    /// `None` if there are no threads to be had.
    pub fn start(name: &'static CStr, work: impl FnOnce(&Stop) + Send + 'static) -> Option<Self> {
        let stop = Arc::new(Stop::default());
        let own = stop.clone();
        let run = move || {
            let _ = catch_unwind(AssertUnwindSafe(|| work(&own)));
            own.advance(Stage::Done);
        };
        Some(Self { thread: Thread::spawn(name, run).ok()?, stop })
    }

    /// Returns once the thread has gone, unless it is held up for seconds. Not for a forked child, which has no thread.
    pub fn stop(self) {
        self.stop.advance(Stage::Stopping);
        if self.stop.wait_for(Stage::Done, LONGEST_STOP) {
            self.thread.join();
        }
    }
}

impl Stop {
    /// Sleeps for this long, and returns whether the thread is to go on.
    pub fn pause(&self, time: Duration) -> bool {
        !self.wait_for(Stage::Stopping, time)
    }

    fn stage(&self) -> MutexGuard<'_, Stage> {
        allround_guest::lock(&self.stage)
    }

    fn advance(&self, next: Stage) {
        let mut stage = self.stage();
        if *stage != Stage::Done {
            *stage = next;
        }
        self.changed.notify_all();
    }

    fn wait_for(&self, wanted: Stage, time: Duration) -> bool {
        let waited = self.changed.wait_timeout_while(self.stage(), time, |stage| *stage != wanted);
        *waited.unwrap_or_else(PoisonError::into_inner).0 == wanted
    }
}
