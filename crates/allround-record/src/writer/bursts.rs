//! Calls that cannot wait, such as `MPI_Isend`, take less time than two readings of the clock. In a *burst* of them, from
//! one site and with next to nothing in between, all are counted but only some are timed.
//!
//! An untimed call leaves no event, and is taken to last as long as the timed ones. None is untimed where the journal could
//! want it: in a window, at the start of its burst, or when its message ends a long silence.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::mapping::store;
use super::{Entered, Prepared, Recorder};
use crate::Function;
use crate::format::halves;
use crate::journal::layout::{thread, unlabel};

/// One call in this many is timed at least. A prime does not fall in step with the program's loops.
const LONGEST_STRIDE: u64 = 31;
/// A call of a burst, with the gap before it, takes no longer than so many readings of the clock.
const BRIEF: u64 = 16;

/// The last burst. Only a recorder without threads has one.
#[derive(Default)]
pub(super) struct Burst([AtomicU64; 5]);

/// The journal's label of its calls, and that of the timed call which they may follow.
const LABEL: usize = 0;
const AFTER: usize = 1;
/// How many calls may still go untimed, and how many could after the last timed one.
const CREDIT: usize = 2;
const GRANTED: usize = 3;
const TICKS: usize = 4;

impl Recorder {
    /// Records a call that cannot wait. `work` makes it, is told when it began, and says whether it has succeeded.
    #[inline(always)]
    pub fn record_brief<'a>(&'a self, call: &Prepared<'a>, work: impl FnOnce(u64) -> bool) {
        let (burst, strand) = (&self.burst.0, &*self.usual.strand);
        let word = |index: usize| strand[index].load(Relaxed);
        let is_untimed = burst[CREDIT].load(Relaxed) != 0
            && burst[LABEL].load(Relaxed) == call.journal_label
            && self.is_usual()
            && burst[AFTER].load(Relaxed) == word(thread::PREVIOUS)
            && word(thread::LAST) < word(thread::QUIET_UNTIL)
            && word(thread::POLLS) == 0;
        if !is_untimed {
            let entered = self.enter_prepared(call);
            let succeeded = work(entered.start());
            return self.finish_timed(call, entered, succeeded);
        }
        let succeeded = work(word(thread::LAST));
        let ticks = burst[TICKS].load(Relaxed);
        if !succeeded || word(thread::SILENCE) != 0 {
            return self.record_afterwards(call, ticks, succeeded);
        }
        burst[CREDIT].store(burst[CREDIT].load(Relaxed).saturating_sub(1), Relaxed);
        self.count_untimed(call, ticks);
        strand[thread::TICKS].store(word(thread::TICKS).wrapping_add(ticks), Relaxed);
        strand[thread::LAST].store(word(thread::LAST).wrapping_add(ticks), Relaxed);
        let links = word(thread::LINKS) as u32;
        strand[thread::LINKS].store(halves(links, links), Relaxed);
    }

    #[inline(always)]
    fn finish_timed<'a>(&self, call: &Prepared, mut entered: Entered<'a, &Prepared<'a>>, succeeded: bool) {
        let [previous, last] = [thread::PREVIOUS, thread::LAST].map(|word| self.usual.strand[word].load(Relaxed));
        let start = entered.start();
        entered.end(succeeded);
        if self.is_usual() {
            match previous == call.journal_label || call.movement.is_one_sided() && is_flush(previous) {
                true => self.follow_burst(previous, (last, start)),
                false => store(&self.burst.0[CREDIT..], [0, 0]),
            }
        }
    }

    #[cold]
    #[inline(never)]
    fn record_afterwards<'a>(&'a self, call: &Prepared<'a>, ticks: u64, succeeded: bool) {
        let mut entered = self.enter_prepared(call);
        entered.turn.start = entered.turn.start.saturating_sub(ticks);
        entered.end(succeeded);
    }

    /// Learns from the timed call that has just ended, and from the gap before it.
    #[inline(never)]
    fn follow_burst(&self, previous: u64, (last, start): (u64, u64)) {
        let (burst, reading) = (&self.burst.0, self.clock_overhead.max(16));
        let [own, end] = [thread::PREVIOUS, thread::LAST].map(|word| self.usual.strand[word].load(Relaxed));
        let granted = if burst[LABEL].load(Relaxed) == own { burst[GRANTED].load(Relaxed) } else { 0 };
        let (calls, ticks) = (granted.saturating_sub(burst[CREDIT].load(Relaxed)) + 1, end.saturating_sub(start));
        let goes_on = end.saturating_sub(last) < BRIEF * reading * calls && ticks < BRIEF * reading;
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
