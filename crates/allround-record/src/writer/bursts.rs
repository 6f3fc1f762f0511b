//! Calls that cannot wait, such as `MPI_Isend`, take less time than two readings of the clock. In a *burst* of them, from
//! one site and with next to nothing in between, all are counted but only some are timed.
//!
//! A flush after each one-sided call belongs to their burst. It may wait, but not where the same flush after the same call has
//! just been over too soon for any answer from its target.
//!
//! An untimed call leaves no event, and is taken to last as long as the timed ones. None is untimed where the journal could
//! want it: in a window, at the start of its burst, or when its message ends a long silence.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use allround_guest::Sharing;

use super::mapping::store;
use super::{Prepared, Recorder};
use crate::Function;
use crate::format::halves;
use crate::journal::layout::thread;

/// One call in this many is timed at least. A prime does not fall in step with the program's loops.
const LONGEST_STRIDE: u64 = 31;
/// A call of a burst, with the gap before it, takes no longer than so many readings of the clock.
const BRIEF: u64 = 16;
/// No other process can answer within so many.
const UNANSWERED: u64 = 8;

/// The last burst. Only a recorder without threads has one.
#[derive(Default)]
pub(super) struct Burst([AtomicU64; 8]);

/// The journal's label of its last timed call, which may be a flush, and that of its other calls.
const LATEST: usize = 0;
const LABEL: usize = 1;
/// How many calls may still go untimed, and how many could after the last timed one.
const CREDIT: usize = 2;
const GRANTED: usize = 3;
/// The fingerprint of the last timed call. That of its flush is added once that is known not to wait.
const PAIR: usize = 4;
/// What a call is taken to last, and a flush.
const TICKS: usize = 5;
const FLUSH_TICKS: usize = 6;
/// The sum of the fingerprints of its calls since the last flush.
const UNFLUSHED: usize = 7;

impl Burst {
    pub fn end(&self) {
        store(&self.0, [0; 8]);
    }
}

/// A call that has been timed, in ticks.
struct Timing {
    own: u64,
    /// With the gap before it, and whatever the estimates for untimed calls have left out.
    whole: u64,
    /// Whether no call from outside the burst has come before it, and no window opens within a stride.
    goes_on: bool,
}

impl Recorder {
    /// Records a call that cannot wait. `work` makes it, is told when it began, and says whether it has succeeded.
    #[inline(always)]
    pub fn record_brief<'a>(&'a self, call: &Prepared<'a>, work: impl FnOnce(u64) -> bool) {
        let burst = &self.burst.0;
        let credit = burst[CREDIT].load(Relaxed);
        if credit != 0 && burst[LABEL].load(Relaxed) == call.journal_label && self.may_go_untimed() {
            burst[CREDIT].store(credit - 1, Relaxed);
            self.record_untimed(call, TICKS, work);
        } else if let Some(timing) = self.record_timed(call, work) {
            match timing.goes_on && burst[LABEL].load(Relaxed) == call.journal_label {
                true => self.grant(call.fingerprint(), timing),
                false => store(burst, [call.journal_label, call.journal_label, 0, 0, 0]),
            }
        } else {
            return;
        }
        Sharing::Alone.add(&burst[UNFLUSHED], call.fingerprint());
    }

    /// The same for a flush of one-sided calls.
    #[inline(always)]
    pub fn record_flush<'a>(&'a self, call: &Prepared<'a>, work: impl FnOnce(u64) -> bool) {
        let burst = &self.burst.0;
        let [unflushed, known] = [UNFLUSHED, PAIR].map(|word| burst[word].load(Relaxed));
        let pair = unflushed.wrapping_add(call.fingerprint());
        if pair == known && self.may_go_untimed() {
            self.record_untimed(call, FLUSH_TICKS, work);
        } else if let Some(Timing { own, whole, goes_on }) = self.record_timed(call, work) {
            // A local flush is quick only until the host's buffers are full.
            let is_remote = matches!(call.movement.function, Function::WinFlush | Function::WinFlushAll);
            let is_unanswered = is_remote && whole < UNANSWERED * self.reading();
            let repeats = goes_on && known != 0 && unflushed == known;
            burst[PAIR].store(if is_unanswered && repeats { pair } else { 0 }, Relaxed);
            burst[FLUSH_TICKS].store(own.saturating_sub(self.clock_overhead), Relaxed);
            burst[LATEST].store(if goes_on { call.journal_label } else { 0 }, Relaxed);
        } else {
            return;
        }
        burst[UNFLUSHED].store(0, Relaxed);
    }

    #[inline(always)]
    fn may_go_untimed(&self) -> bool {
        let word = |index: usize| self.usual.strand[index].load(Relaxed);
        self.is_usual() && self.burst.0[LATEST].load(Relaxed) == word(thread::PREVIOUS) && word(thread::POLLS) == 0
    }

    /// `estimate` is the burst's word for the call's time.
    #[inline(always)]
    fn record_untimed<'a>(&'a self, call: &Prepared<'a>, estimate: usize, work: impl FnOnce(u64) -> bool) {
        let strand = &*self.usual.strand;
        let succeeded = work(strand[thread::LAST].load(Relaxed));
        let ticks = self.burst.0[estimate].load(Relaxed);
        if !succeeded || strand[thread::SILENCE].load(Relaxed) != 0 {
            return self.record_afterwards(call, ticks, succeeded);
        }
        self.count_untimed(call, ticks);
        Sharing::Alone.add(&strand[thread::TICKS], ticks);
        Sharing::Alone.add(&strand[thread::LAST], ticks);
        let links = strand[thread::LINKS].load(Relaxed) as u32;
        strand[thread::LINKS].store(halves(links, links), Relaxed);
    }

    #[cold]
    #[inline(never)]
    fn record_afterwards<'a>(&'a self, call: &Prepared<'a>, ticks: u64, succeeded: bool) {
        let mut entered = self.enter_prepared(call);
        entered.turn.start = entered.turn.start.saturating_sub(ticks);
        entered.end(succeeded);
        self.burst.end();
    }

    /// `None` where there are no bursts.
    #[inline(always)]
    fn record_timed<'a>(&'a self, call: &Prepared<'a>, work: impl FnOnce(u64) -> bool) -> Option<Timing> {
        let mut entered = self.enter_prepared(call);
        let (start, word) = (entered.start(), |index: usize| self.usual.strand[index].load(Relaxed));
        let succeeded = work(start);
        let (follows, last) = (word(thread::PREVIOUS) == self.burst.0[LATEST].load(Relaxed), word(thread::LAST));
        entered.end(succeeded);
        let end = word(thread::LAST);
        let (own, whole) = (end.wrapping_sub(start), end.saturating_sub(last));
        let latest_end = end + LONGEST_STRIDE * (BRIEF + UNANSWERED) * self.reading();
        self.is_usual().then(|| Timing { own, whole, goes_on: follows && latest_end < word(thread::QUIET_UNTIL) })
    }

    /// Learns from a timed call that continues its burst.
    #[inline(never)]
    fn grant(&self, fingerprint: u64, Timing { own, whole, .. }: Timing) {
        let (burst, brief) = (&self.burst.0, BRIEF * self.reading());
        let [label, unused, granted] = [LABEL, CREDIT, GRANTED].map(|word| burst[word].load(Relaxed));
        let is_brief = own < brief && whole < brief * (granted.saturating_sub(unused) + 1);
        let (credit, pair) = if is_brief { ((4 * granted + 2).min(LONGEST_STRIDE - 1), fingerprint) } else { (0, 0) };
        store(burst, [label, label, credit, credit, pair, own.saturating_sub(self.clock_overhead)]);
    }

    /// The ticks that it takes to read the clock.
    #[inline(always)]
    pub(super) fn reading(&self) -> u64 {
        self.clock_overhead.max(16)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Call, Options, Site};

    #[test]
    fn every_call_is_timed_once_a_window_is_within_a_stride() {
        let directory = tempfile::tempdir().unwrap();
        let mut recorder = Recorder::create(directory.path(), &Options { ranks: 1, ..Options::default() }).unwrap();
        // Beside so slow a clock every call is brief, and none is long enough for the journal.
        recorder.clock_overhead = 1 << 40;
        [&recorder.notable_ticks, &recorder.long_ticks].iter().for_each(|ticks| ticks.store(u64::MAX, Relaxed));
        let call = recorder.prepare(&Call::new(Function::Isend, Site::UNKNOWN)).unwrap();
        let timed_before = |window: u64| {
            recorder.usual.strand[thread::QUIET_UNTIL].store(window, Relaxed);
            let before = recorder.events();
            (0..1000).for_each(|_| recorder.record_brief(&call, |_| true));
            recorder.events() - before
        };
        assert_eq!(timed_before(LONGEST_STRIDE * BRIEF * recorder.reading()), 1000);
        // Only the usual clock has bursts.
        assert_eq!(timed_before(u64::MAX) < 50, recorder.is_usual());
    }
}
