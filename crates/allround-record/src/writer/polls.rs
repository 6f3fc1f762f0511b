//! Calls that look without blocking. Programs make millions, and reading the clock twice would double their cost, so
//! all are counted but only some are timed.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::journal::{Passed, Strand, note_silence};
use super::mapping::store;
use super::rows::Place;
use super::{Bytes, Recorder, Shown};
use crate::format::{EventRecord, header, pack_awaited, row, seal};
use crate::journal::layout::{label, thread};
use crate::{Call, Function, Site};

/// A site's first polls are all timed.
const TIMED_IN_FULL: u64 = 1024;
/// After that one in this many is. A prime does not fall in step with a loop over requests.
const STRIDE: u64 = 127;

/// The rows of recent polls by their return addresses, which spares the search of the index.
pub(super) struct Recent([AtomicU64; Self::SLOTS]);

impl Recent {
    const SLOTS: usize = 512;
    const ROW_BITS: u32 = 16;

    pub fn new() -> Self {
        Self([const { AtomicU64::new(u64::MAX) }; _])
    }

    /// Two functions that are called from one address get different slots.
    #[inline(always)]
    fn slot(&self, function: Function, caller: usize) -> &AtomicU64 {
        const { assert!(Function::ALL.len() <= Self::SLOTS) };
        &self.0[caller.wrapping_add(function as usize) % Self::SLOTS]
    }
}

impl Recorder {
    /// Counts a poll that is about to be made, if its return address is a known site and its time is not wanted. It
    /// then needs nothing more unless it [finds something](Self::untimed_poll). Otherwise use [`Self::poll`].
    #[inline(always)]
    pub fn count_poll(&self, function: Function, caller: usize) -> bool {
        let entry = self.recent_polls.slot(function, caller).load(Relaxed);
        if entry >> Recent::ROW_BITS == caller as u64
            && let Some(row) = self.tables.rows.get(usize::from(entry as u16))
            && self.is_counting()
            && !row[row::CALLS].load(Relaxed).is_multiple_of(STRIDE)
            && let Some((_, strand)) = self.strand()
            && let polls @ 1.. = strand[thread::POLLS].load(Relaxed)
        {
            strand[thread::POLLS].store(polls + 1, Relaxed);
            self.add(&row[row::CALLS], 1);
            return true;
        }
        false
    }

    /// A poll that has been counted.
    #[inline(never)]
    pub fn untimed_poll(&self, function: Function, site: Site) -> Poll<'_> {
        let place = self.is_counting().then(|| self.place(&Call::new(function, site))).flatten();
        Poll { recorder: self, function, place, timed: None }
    }

    /// Counts a poll that is about to be made, from this return address.
    #[inline]
    pub fn poll(&self, function: Function, site: Site, caller: usize) -> Poll<'_> {
        let mut poll = self.untimed_poll(function, site);
        if let Some(place) = poll.place
            && let Some(row) = self.tables.rows.get(place.row())
        {
            let earlier = self.add(&row[row::CALLS], 1);
            let is_quick = earlier >= TIMED_IN_FULL && caller >> (u64::BITS - Recent::ROW_BITS) == 0;
            let entry = if is_quick { (caller as u64) << Recent::ROW_BITS | place.row() as u64 } else { u64::MAX };
            self.recent_polls.slot(function, caller).store(entry, Relaxed);
            if let Some((_, strand)) = self.strand() {
                let (polls, row) = (strand[thread::POLLS].load(Relaxed), place.row() as u64);
                if polls == 0 {
                    let now = self.clock.now();
                    store(&strand[thread::POLLS_SINCE..], [now, 0, 0, row]);
                    self.show_polling(place, now, now);
                } else if strand[thread::POLL_ROW].load(Relaxed) != row {
                    strand[thread::POLL_ROW].store(thread::MIXED | row, Relaxed);
                }
                strand[thread::POLLS].store(polls + 1, Relaxed);
                strand[thread::POLL_LABEL].store(label(function, place.site()), Relaxed);
            }
            if earlier < TIMED_IN_FULL || earlier.is_multiple_of(STRIDE) {
                poll.timed = Some(Timed { start: self.clock.now(), stands_for_many: earlier >= TIMED_IN_FULL });
            }
        }
        poll
    }

    #[inline(never)]
    fn time_poll(&self, place: Place, timed: Timed) -> u64 {
        let now = self.clock.now();
        let ticks = now.saturating_sub(timed.start).saturating_sub(self.clock_overhead);
        let (Some(row), Some([previous])) = (self.tables.rows.get(place.row()), self.poll_times.get(place.row()))
        else {
            return ticks;
        };
        let since_previous = now.saturating_sub(previous.swap(now, Relaxed));
        // One poll that was interrupted must not stand for more time than there was.
        let estimate = ticks.saturating_mul(STRIDE).min(since_previous.max(ticks));
        let counted = if timed.stands_for_many { estimate } else { ticks };
        self.add(&row[row::TICKS], counted);
        if let Some((_, strand)) = self.strand() {
            let cost = strand[thread::POLL_COST].load(Relaxed);
            strand[thread::POLL_COST]
                .store(if cost == 0 { ticks } else { (7 * cost + ticks.min(16 * cost)) / 8 + 1 }, Relaxed);
            self.add(&strand[thread::POLL_TICKS], counted);
            self.add(&strand[thread::TICKS], counted);
        }
        self.show_polling(place, timed.start, now);
        ticks
    }

    #[inline(always)]
    fn show_polling(&self, place: Place, start: u64, now: u64) {
        let header: &[AtomicU64; header::WORDS] = self.tables.header();
        let events = header[header::EVENTS].load(Relaxed);
        if header[header::POLL_EVENTS].load(Relaxed) != events || header[header::POLL_ROW].load(Relaxed) == 0 {
            header[header::POLL_SINCE].store(start, Relaxed);
            header[header::POLL_EVENTS].store(events, Relaxed);
        }
        header[header::POLL_LAST].store(now, Relaxed);
        header[header::POLL_ROW].store(place.row() as u64 + 1, Relaxed);
    }

    /// Ends a thread's run of polls, at an instant. If it has done next to nothing between them, they were a wait: all
    /// their time then counts as theirs, and this gives their start.
    fn end_polls(&self, strand: &Strand, end: u64) -> Option<u64> {
        /// What a loop may take besides its poll: about half a microsecond, which an interpreter needs.
        const LOOP_TICKS: u64 = 1500;
        let word = |index: usize| strand[index].load(Relaxed);
        let (polls, since, counted) = (word(thread::POLLS), word(thread::POLLS_SINCE), word(thread::POLL_TICKS));
        strand[thread::POLLS].store(0, Relaxed);
        let ticks = end.saturating_sub(since);
        (polls > 2
            && (ticks / polls < 2 * word(thread::POLL_COST) + LOOP_TICKS || counted > ticks / 2 && polls > 4 * STRIDE))
            .then_some(())?;
        // An estimate that was too high can be taken back only from the row that got it.
        let row = word(thread::POLL_ROW);
        let more = if row & thread::MIXED == 0 { ticks.wrapping_sub(counted) } else { ticks.saturating_sub(counted) };
        self.add(&self.tables.rows.get(row as u16 as usize)?[row::TICKS], more);
        self.add(&strand[thread::TICKS], more.wrapping_sub(ticks));
        Self::count_receiving(strand, word(thread::POLL_LABEL), ticks);
        Some(since)
    }

    /// For polls that have found nothing, when the thread goes on to another call.
    #[inline(never)]
    pub(super) fn interrupt_polls(&self, thread: usize, end: u64) {
        let strand = &self.tables.threads[thread];
        if let Some(start) = self.end_polls(strand, end) {
            // What has been linked by now belongs to the other call.
            let [links, silence] = [thread::LINKS, thread::SILENCE].map(|word| strand[word].load(Relaxed));
            store(&strand[thread::LINKS..], [0, 0]);
            let (label, ticks) = (strand[thread::POLL_LABEL].load(Relaxed), end.saturating_sub(start));
            self.pass((thread, strand), Passed { label, start, ticks }, || None);
            strand[thread::LINKS].store(links, Relaxed);
            note_silence(strand, silence);
        }
    }
}

#[derive(Clone, Copy)]
struct Timed {
    start: u64,
    stands_for_many: bool,
}

/// A poll that has been counted and may be being timed.
#[must_use]
pub struct Poll<'a> {
    recorder: &'a Recorder,
    function: Function,
    place: Option<Place>,
    timed: Option<Timed>,
}

impl Poll<'_> {
    /// How many of the requests of this poll, which has found nothing, are worth [showing](Self::awaits).
    #[inline(always)]
    pub fn requests_wanted(&self) -> usize {
        const FEW: usize = 4;
        /// They stay shown, so a long array is listed only early in a run of polls, and by the rare timed ones once the run
        /// has lasted for some 20 ms.
        const EARLY: std::ops::Range<u64> = 16..24;
        const LONG_TICKS: u64 = 1 << 26;
        let rare = self.timed.filter(|timed| timed.stands_for_many);
        let lists_all = |strand: &Strand| {
            let [polls, since] = [thread::POLLS, thread::POLLS_SINCE].map(|word| strand[word].load(Relaxed));
            EARLY.contains(&polls) || rare.is_some_and(|timed| timed.start.saturating_sub(since) > LONG_TICKS)
        };
        match self.recorder.strand().filter(|_| self.place.is_some()) {
            Some((_, strand)) if lists_all(strand) => self.recorder.tables.requests.len(),
            Some(_) => FEW,
            None => 0,
        }
    }

    /// Shows what it looked for, at this index of its array, until the next event. A loop over several requests soon
    /// has shown them all.
    #[inline(never)]
    pub fn awaits(&self, index: usize, origin: impl Into<Shown>, sequence: Option<u64>) {
        let (tables, request) = (&self.recorder.tables, origin.into().arguments(sequence.unwrap_or(0)));
        let words = pack_awaited(!tables.header()[header::EVENTS].load(Relaxed), request);
        // An array takes neighbouring records, and single requests are spread by what they are.
        let slot = if index == 0 { crate::mix(seal(&words[..words.len() - 1])) as usize } else { index };
        let record = slot.checked_rem(tables.requests.len()).map(|slot| &tables.requests[slot]);
        record.inspect(|record| store(*record, words));
    }

    /// Ends a poll that found nothing.
    #[inline(always)]
    pub fn leave(self) {
        if let (Some(place), Some(timed)) = (self.place, self.timed) {
            self.recorder.time_poll(place, timed);
        }
    }

    /// Ends a poll that found something. `completed` [counts](Recorder::count_apart) the operations that it completed, and
    /// gives their bytes.
    #[inline(never)]
    pub fn leave_with(self, completed: impl FnOnce() -> Bytes) {
        let (recorder, function) = (self.recorder, self.function);
        let timing = self.place.map(|place| match self.timed {
            Some(timed) => (place.site(), timed.start, recorder.time_poll(place, timed)),
            None => (place.site(), recorder.clock.now(), 0),
        });
        let Bytes { sent, received } = completed();
        if let Some((site, start, ticks)) = timing {
            if let Some((thread, strand)) = recorder.strand() {
                let end = start + ticks;
                let start = recorder.end_polls(strand, end).unwrap_or_else(|| {
                    // Its time has been counted, or estimated.
                    recorder.add(&strand[thread::TICKS], ticks.wrapping_neg());
                    start
                });
                let passed = Passed { label: label(function, site), start, ticks: end.saturating_sub(start) };
                recorder.pass((thread, strand), passed, || None);
            }
            let (thread, communicator, sequence, envelope) = (recorder.thread() as u16, 0, 0, 0);
            recorder.log(EventRecord {
                function,
                site,
                communicator,
                thread,
                sequence,
                envelope,
                start,
                ticks,
                sent,
                received,
            });
        }
    }
}
