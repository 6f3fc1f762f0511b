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
    /// Its pause is to end early.
    Interrupted,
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
            own.change(|_| true, Stage::Done);
        };
        Some(Self { thread: Thread::spawn(name, run).ok()?, stop })
    }

    /// Ends the thread's pause, or else its next one.
    pub fn interrupt(&self) {
        self.stop.change(|stage| stage == Stage::Running, Stage::Interrupted);
    }

    /// Returns once the thread has gone, unless it is held up for seconds. Not for a forked child, which has no thread.
    pub fn stop(self) {
        self.stop.change(|stage| stage != Stage::Done, Stage::Stopping);
        if *self.stop.wait_while(|stage| stage != Stage::Done, LONGEST_STOP) == Stage::Done {
            self.thread.join();
        }
    }
}

/// Why a pause has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    Due,
    Interrupted,
    Stopping,
}

impl Stop {
    /// Sleeps for this long, and returns whether the thread is to go on.
    pub fn pause(&self, time: Duration) -> bool {
        self.sleep(time) != Wake::Stopping
    }

    /// The same, for a thread that may be interrupted.
    pub fn sleep(&self, time: Duration) -> Wake {
        let mut stage = self.wait_while(|stage| stage == Stage::Running, time);
        match *stage {
            Stage::Running => Wake::Due,
            Stage::Interrupted => {
                *stage = Stage::Running;
                Wake::Interrupted
            }
            Stage::Stopping | Stage::Done => Wake::Stopping,
        }
    }

    fn change(&self, may_leave: impl FnOnce(Stage) -> bool, next: Stage) {
        let mut stage = allround_guest::lock(&self.stage);
        if may_leave(*stage) {
            *stage = next;
            self.changed.notify_all();
        }
    }

    fn wait_while(&self, holds: impl Fn(Stage) -> bool, time: Duration) -> MutexGuard<'_, Stage> {
        let waited = self.changed.wait_timeout_while(allround_guest::lock(&self.stage), time, |stage| holds(*stage));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interruption_ends_one_pause_and_never_hides_a_stop() {
        let (hour, (sender, wakes)) = (Duration::from_secs(3600), std::sync::mpsc::channel());
        let thread = Background::start(c"test", move |stop| {
            sender.send([stop.sleep(hour), stop.sleep(Duration::from_millis(1))]).unwrap();
            while stop.pause(hour) {}
            sender.send([stop.sleep(hour); 2]).unwrap();
        });
        let thread = thread.unwrap();
        thread.interrupt();
        assert_eq!(wakes.recv().unwrap(), [Wake::Interrupted, Wake::Due]);
        thread.interrupt();
        thread.stop();
        assert_eq!(wakes.recv().unwrap(), [Wake::Stopping; 2]);
    }
}
