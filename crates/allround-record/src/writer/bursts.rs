//! Calls that cannot wait, such as `MPI_Isend`, take less time than two readings of the clock. In a *burst* of them, from
//! one site and with next to nothing in between, all are counted but only some are timed.
//!
//! An untimed call leaves no event, and is taken to last as long as the timed ones. None is untimed where the journal could
//! want it: in a window, at the start of its burst, or when its message ends a long silence.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::journal::Strand;
use super::mapping::store;
use super::{Prepared, Recorder, Visit};
use crate::format::halves;
use crate::journal::layout::{label, thread, unlabel};
use crate::{Function, Kind};

/// One call in this many is timed at least. A prime does not fall in step with the program's loops.
const LONGEST_STRIDE: u64 = 31;
/// A call of a burst, with the gap before it, takes no longer than so many readings of the clock.
const BRIEF: u64 = 16;

/// The last burst. Only a recorder without threads has one.
#[derive(Default)]
pub(super) struct Burst([AtomicU64; 5]);

/// The [`label`] of its calls, and that of the timed call which they may follow.
const LABEL: usize = 0;
const AFTER: usize = 1;
/// How many calls may still go untimed, and how many could after the last timed one.
const CREDIT: usize = 2;
const GRANTED: usize = 3;
const TICKS: usize = 4;

impl Recorder {
    /// Records a call that cannot wait. `work` makes it, is told when it began, and says whether it has succeeded.
    #[inline(always)]
    pub fn record_brief(&self, call: &Prepared, work: impl FnOnce(u64) -> bool) {
        let (burst, strand) = (&self.burst.0, self.tables.threads.first().filter(|_| self.is_usual()));
        let word = |strand: &Strand, index: usize| strand[index].load(Relaxed);
        let untimed = strand.filter(|strand| {
            burst[CREDIT].load(Relaxed) != 0
                && burst[LABEL].load(Relaxed) == label(call.function, call.site)
                && burst[AFTER].load(Relaxed) == word(strand, thread::PREVIOUS)
                && word(strand, thread::LAST) < word(strand, thread::QUIET_UNTIL)
                && word(strand, thread::POLLS) == 0
        });
        let Some(strand) = untimed else {
            let before = strand.map(|strand| [thread::PREVIOUS, thread::LAST].map(|index| word(strand, index)));
            let mut visit = self.begin(call);
            let succeeded = work(visit.start);
            return self.finish_timed(call, &mut visit, succeeded, strand.zip(before));
        };
        let succeeded = work(word(strand, thread::LAST));
        let ticks = burst[TICKS].load(Relaxed);
        if !succeeded || word(strand, thread::SILENCE) >= self.long_ticks.load(Relaxed) {
            return self.record_afterwards(call, ticks, succeeded);
        }
        burst[CREDIT].store(burst[CREDIT].load(Relaxed).saturating_sub(1), Relaxed);
        self.count_untimed(call, ticks);
        strand[thread::TICKS].store(word(strand, thread::TICKS).wrapping_add(ticks), Relaxed);
        strand[thread::LAST].store(word(strand, thread::LAST).wrapping_add(ticks), Relaxed);
        let links = word(strand, thread::LINKS) as u32;
        strand[thread::LINKS].store(halves(links, links), Relaxed);
    }

    /// `before` has the thread's previous call and the end of that.
    #[inline(never)]
    fn finish_timed(&self, call: &Prepared, visit: &mut Visit, succeeded: bool, before: Option<(&Strand, [u64; 2])>) {
        let start = visit.start;
        self.finish(call, visit, succeeded);
        if let (Some((strand, [previous, last])), 0) = (before, self.trace) {
            self.follow_burst(strand, previous, [last, start], call.function);
        }
    }

    #[cold]
    #[inline(never)]
    fn record_afterwards(&self, call: &Prepared, ticks: u64, succeeded: bool) {
        let mut visit = self.begin(call);
        visit.backdate(ticks);
        self.finish(call, &mut visit, succeeded);
    }

    /// Learns from the timed call that has just ended, and from the gap before it.
    #[inline(always)]
    fn follow_burst(&self, strand: &Strand, previous: u64, [last, start]: [u64; 2], function: Function) {
        let (burst, reading) = (&self.burst.0, self.clock_overhead.max(16));
        let [own, end] = [thread::PREVIOUS, thread::LAST].map(|word| strand[word].load(Relaxed));
        let granted = if burst[LABEL].load(Relaxed) == own { burst[GRANTED].load(Relaxed) } else { 0 };
        let (calls, ticks) = (granted.saturating_sub(burst[CREDIT].load(Relaxed)) + 1, end.saturating_sub(start));
        let goes_on = (previous == own || is_flush(previous) && function.kind() == Kind::OneSided)
            && end.saturating_sub(last) < BRIEF * reading * calls
            && ticks < BRIEF * reading;
        let credit = if goes_on { (4 * granted + 2).min(LONGEST_STRIDE - 1) } else { 0 };
        store(burst, [own, previous, credit, credit, ticks.saturating_sub(self.clock_overhead)]);
    }
}

/// A flush after each one-sided call does not end their burst.
#[inline(always)]
fn is_flush(label: u64) -> bool {
    use Function::{WinFlush, WinFlushAll, WinFlushLocal, WinFlushLocalAll};
    matches!(unlabel(label), Some((WinFlush | WinFlushAll | WinFlushLocal | WinFlushLocalAll, _)))
}
