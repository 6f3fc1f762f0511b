//! The thread that does what calls must not: it refines the clock's rate, leaves signs of life and writes the file.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Once, Weak};
use std::time::{Duration, Instant};

use allround_guest::periods::{BASE_PERIOD, until_next};

use super::background::{Background, Stop};
use super::clock::Clock;
use super::journal::likely_reach;
use super::mapping::{Mapping, Table};
use super::resources::Gauge;
use crate::format::{Header, Section, header, row};
use crate::journal::layout::WORDS as JOURNAL_WORDS;

/// No call has finished for this long: the rank waits, or is the one that others wait for.
const QUIET: Duration = Duration::from_secs(2);
/// Spares a shared file system when a program alternates between seconds of work and a few calls.
const LEAST_GAP: Duration = Duration::from_secs(5);
/// A rank that stays quiet goes on showing other hosts that it lives.
const REPEAT: Duration = Duration::from_secs(30);
const SHORTEST_PAUSE: Duration = BASE_PERIOD.saturating_mul(8);
const MOST_DOUBLINGS: u32 = 4;
/// How often a file that is not mapped is brought up to date.
const COPY_PERIOD: Duration = Duration::from_secs(1);

pub(super) struct Watcher {
    mapping: Arc<Mapping>,
    header: Table<{ header::WORDS }>,
    rows: Table<{ row::WORDS }>,
    clock: Clock,
    pid: u32,
    gauge: Gauge,
    thread: Mutex<Option<Background>>,
}

impl Watcher {
    pub fn new(mapping: &Arc<Mapping>, rows: Table<{ row::WORDS }>, clock: Clock) -> Arc<Self> {
        let header = Table::new(mapping, 0, 1);
        let pid = std::process::id();
        let watcher = Arc::new(Self {
            mapping: mapping.clone(),
            header,
            rows,
            clock,
            pid,
            gauge: Gauge::new(),
            thread: Mutex::new(None),
        });
        if mapping.is_copied() {
            stop_at_exit(&watcher);
        }
        watcher
    }

    /// Where there are no threads to be had, the file is written only at an ending.
    pub fn start(self: &Arc<Self>) {
        let mut thread = allround_guest::lock(&self.thread);
        if thread.is_none() {
            let watcher = self.clone();
            *thread = Background::start(c"allround-record", move |stop| watcher.watch(stop));
            let first = if self.mapping.is_copied() { COPY_PERIOD } else { SHORTEST_PAUSE };
            self.header[0][header::NEXT_SIGN].store(thread.as_ref().map_or(0, |_| first.as_nanos() as u64), Relaxed);
        }
    }

    /// Ends the thread, and leaves the file up to date.
    pub fn stop(&self) {
        match allround_guest::lock(&self.thread).take() {
            Some(thread) => thread.stop(),
            None => self.leave(),
        }
    }

    fn watch(&self, stop: &Stop) {
        let header = &self.header[0];
        let started = Instant::now();
        let mut schedule = SyncSchedule::default();
        let mut copy_due = COPY_PERIOD / 4;
        let (mut polls, mut gauge_due) = (None, Duration::ZERO);
        let mut prefaulted = 0;
        let period = || period_at(started.elapsed());
        let promise = |delay: Duration| header[header::NEXT_SIGN].store((period() + delay).as_nanos() as u64, Relaxed);
        let mut copying = if self.mapping.is_copied() { COPY_PERIOD } else { Duration::ZERO };
        while stop.pause(until_next(period())) {
            self.show_life();
            self.follow_polls(&mut polls);
            let now = started.elapsed();
            prefaulted = self.prefault_journal(prefaulted, now + 2 * period());
            if now >= gauge_due {
                self.show_resources();
                gauge_due = now + 4 * period();
            }
            let syncs = schedule.is_due(now, header[header::EVENTS].load(Relaxed));
            promise(copying);
            if syncs || now >= copy_due {
                // A full disk may have room again next time.
                let _ = self.mapping.write_out();
                // A long trace takes a while to go through.
                copy_due = now + COPY_PERIOD.max(20 * (started.elapsed() - now)).min(REPEAT);
                copying = if self.mapping.is_copied() { copy_due - now } else { copying };
            }
            if syncs {
                promise(REPEAT);
                self.mapping.sync();
                self.show_life();
                promise(copying);
            }
        }
        self.leave();
    }

    fn leave(&self) {
        self.show_life();
        self.show_resources();
        let _ = self.mapping.write_out();
    }

    /// A page fault in a call takes 10 to 50 us in a virtual machine, and each rank's holds up all the others. Here all ranks
    /// take theirs at once. Returns for how many records that has been done.
    fn prefault_journal(&self, done: usize, until: Duration) -> usize {
        let header: Header = self.header[0].each_ref().map(|word| word.load(Relaxed));
        let used = header[header::USED + Section::Journal as usize] as usize;
        let reach = likely_reach(used, until).min(Section::Journal.capacity(&header));
        if reach > done {
            let word = |record| Section::Journal.offset(&header) + record * JOURNAL_WORDS;
            self.mapping.prefault(word(done)..word(reach));
        }
        reach.max(done)
    }

    /// Few polls read the clock, so a loop that sleeps between them would seem to have ended.
    fn follow_polls(&self, seen: &mut Option<(u64, u64)>) {
        let header = &self.header[0];
        let number = header[header::POLL_ROW].load(Relaxed);
        let calls = self.rows.get((number as usize).wrapping_sub(1)).map(|it| (number, it[row::CALLS].load(Relaxed)));
        if std::mem::replace(seen, calls).zip(calls).is_some_and(|(then, now)| then.0 == now.0 && then.1 != now.1) {
            header[header::POLL_LAST].fetch_max(self.clock.now(), Relaxed);
        }
    }

    fn show_resources(&self) {
        for (word, value) in self.header[0][header::RESOURCES..].iter().zip(self.gauge.read()) {
            word.fetch_max(value, Relaxed);
        }
    }

    fn show_life(&self) {
        let header = &self.header[0];
        if header[header::ENDING].load(Relaxed) == 0 {
            header[header::RATE].store(self.clock.rate(), Relaxed);
            header[header::LAST_SEEN].store(self.clock.now(), Relaxed);
        }
    }
}

/// The last sign of life then gives a killed rank's run time to within a few percent.
fn period_at(age: Duration) -> Duration {
    let shortest_pauses = (age / 32).div_duration_f32(SHORTEST_PAUSE) as u32;
    SHORTEST_PAUSE * (1 << shortest_pauses.max(1).ilog2().min(MOST_DOUBLINGS))
}

/// For a program that exits without saying goodbye.
fn stop_at_exit(watcher: &Arc<Watcher>) {
    static WATCHERS: Mutex<Vec<Weak<Watcher>>> = Mutex::new(Vec::new());
    static REGISTER: Once = Once::new();
    extern "C" fn at_exit() {
        // In a forked child, a thread that is gone may hold the lock.
        let Ok(watchers) = WATCHERS.try_lock() else { return };
        let own = watchers.iter().filter_map(Weak::upgrade).filter(|watcher| watcher.pid == std::process::id());
        own.for_each(|watcher| watcher.stop());
    }
    allround_guest::lock(&WATCHERS).push(Arc::downgrade(watcher));
    // SAFETY: the C runtime calls the handler before it unloads the code.
    REGISTER.call_once(|| _ = unsafe { libc::atexit(at_exit) });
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
