//! The thread that does what calls must not: it refines the clock's rate, leaves signs of life and syncs the file.

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::clock::Clock;
use super::mapping::{Mapping, Table};
use crate::format::header;

/// No call has finished for this long: the rank waits, or is the one that others wait for.
const QUIET: Duration = Duration::from_secs(2);
/// Spares a shared file system when a program alternates between seconds of work and a few calls.
const LEAST_GAP: Duration = Duration::from_secs(5);
/// A rank that stays quiet goes on showing other hosts that it lives.
const REPEAT: Duration = Duration::from_secs(30);

pub(super) struct Watcher {
    stop: SyncSender<()>,
    thread: JoinHandle<()>,
}

impl Watcher {
    /// `None` if there are no threads to be had. The recording is then still right, but is never synced.
    pub fn start(mapping: Arc<Mapping>, clock: Clock) -> Option<Self> {
        let (stop, stopped) = mpsc::sync_channel(1);
        let watch = move || {
            let header = &Table::<{ header::WORDS }>::new(&mapping, 0, 1)[0];
            let (started, mut schedule) = (Instant::now(), SyncSchedule::default());
            // The last sign of life then gives a killed rank's run time to within a few percent.
            let pause = || (started.elapsed() / 32).clamp(Duration::from_millis(20), Duration::from_millis(500));
            while stopped.recv_timeout(pause()) == Err(RecvTimeoutError::Timeout) {
                if header[header::ENDING].load(Relaxed) != 0 {
                    continue;
                }
                header[header::RATE].store(clock.rate(), Relaxed);
                header[header::LAST_SEEN].store(clock.now(), Relaxed);
                if schedule.is_due(started.elapsed(), header[header::EVENTS].load(Relaxed)) {
                    mapping.sync();
                }
            }
        };
        let builder = thread::Builder::new().name("allround-record".into()).stack_size(128 << 10);
        let thread = with_signals_blocked(|| builder.spawn(watch)).ok()?;
        Some(Self { stop, thread })
    }

    pub fn stop(self) {
        drop(self.stop);
        let _ = self.thread.join();
    }
}

/// A new thread inherits the mask, so the program's signals never land on it.
pub fn with_signals_blocked<T>(action: impl FnOnce() -> T) -> T {
    let (mut all, mut previous) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each call fills the set that it is given before anything reads it.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), previous.as_mut_ptr());
    }
    let result = action();
    // SAFETY: `previous` was filled above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, previous.as_ptr(), std::ptr::null_mut()) };
    result
}

#[derive(Default)]
struct SyncSchedule {
    events: u64,
    changed: Duration,
    synced: Option<Duration>,
}

impl SyncSchedule {
    fn is_due(&mut self, now: Duration, events: u64) -> bool {
        if events != self.events {
            (self.events, self.changed) = (events, now);
        }
        let gap = |synced| if synced < self.changed { LEAST_GAP } else { REPEAT };
        let due = now >= self.changed + QUIET && self.synced.is_none_or(|synced| now >= synced + gap(synced));
        if due {
            self.synced = Some(now);
        }
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn syncs(events_at: impl Fn(u64) -> u64) -> Vec<u64> {
        let mut schedule = SyncSchedule::default();
        (0..80).filter(|second| schedule.is_due(Duration::from_secs(*second), events_at(*second))).collect()
    }

    #[test]
    fn only_a_quiet_rank_syncs() {
        assert_eq!(syncs(|second| second), []);
        assert_eq!(syncs(|second| second.min(10)), [12, 42, 72]);
        assert_eq!(syncs(|second| second.min(9) / 3), [2, 8, 13, 43, 73]);
    }
}
