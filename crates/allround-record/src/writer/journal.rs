//! Follows each thread from call to call, and keeps those that the [journal](crate::Journal) wants.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use allround_guest::Sharing;

use super::mapping::store;
use super::profile::SHORTEST_GAP;
use super::tables::{THREADS, Tables};
use super::{Books, Recorder};
use crate::format::{RATE_PLACES, Section, header};
use crate::journal::EPOCHS;
use crate::journal::layout::{self, CallRecord, Record, pack_link, pack_windows, thread, unlabel};
use crate::{Kind, Link, Windows};

/// A thread's record.
pub(super) type Strand = [AtomicU64; thread::WORDS];

/// The first slices are about a millisecond long.
pub(super) const FIRST_SLICE: u64 = 1 << 20;

/// A call that has ended, in ticks.
#[derive(Clone, Copy)]
pub(super) struct Passed {
    pub label: u64,
    pub start: u64,
    pub ticks: u64,
}

impl Recorder {
    /// The calling thread's number in the journal, and its record. `None` for an API that has no journal.
    #[inline(always)]
    pub(super) fn strand(&self) -> Option<(usize, &Strand)> {
        if self.is_usual() { Some((0, &self.usual.strand)) } else { self.any_strand() }
    }

    #[cold]
    #[inline(never)]
    fn any_strand(&self) -> Option<(usize, &Strand)> {
        let thread = self.thread() as usize % THREADS;
        Some((thread, self.tables.threads.get(thread).filter(|_| self.is_own_process())?))
    }

    /// What the thread with this number has spent in calls that have ended.
    pub(super) fn time_in_calls(&self, thread: u32) -> Duration {
        let ticks = self.tables.threads.get(thread as usize % THREADS).map_or(0, |it| it[thread::TICKS].load(Relaxed));
        Duration::from_nanos(Rate(self.tables.header()[header::RATE].load(Relaxed)).nanoseconds(ticks))
    }

    /// Notes that the library has taken so long to start, and that the program goes on from now.
    pub fn started(&self, startup: Duration) {
        let (header, now) = (self.tables.header(), self.clock.now());
        if let (Some((_, strand)), 0) = (self.strand(), header[header::BEGUN].load(Relaxed)) {
            store(&header[header::STARTUP..], [startup.as_nanos() as u64, now]);
            store(&strand[thread::FIRST..], [now, now]);
        }
    }

    /// Notes a call whose time its row has counted. `own` gives its link as a collective, if it has one.
    #[inline(always)]
    pub(super) fn pass(&self, (thread, strand): (usize, &Strand), call: Passed, own: impl FnOnce() -> Option<Link>) {
        let word = |index: usize| strand[index].load(Relaxed);
        let Passed { label, start, ticks } = call;
        let (gap, end) = (start.wrapping_sub(word(thread::LAST)), start.wrapping_add(ticks));
        strand[thread::TICKS].store(word(thread::TICKS).wrapping_add(ticks), Relaxed);
        if ticks | gap >= self.notable_ticks.load(Relaxed) || end >= word(thread::QUIET_UNTIL) {
            std::hint::cold_path();
            self.look_closer(thread, label, (start, ticks), own());
        }
        strand[thread::LAST].store(end, Relaxed);
        strand[thread::PREVIOUS].store(label, Relaxed);
        strand[thread::LINKS].store(0, Relaxed);
    }

    /// The call comes in registers.
    #[inline(never)]
    fn look_closer(&self, thread: usize, label: u64, (start, ticks): (u64, u64), own: Option<Link>) {
        let call = Passed { label, start, ticks };
        let Some(strand) = self.tables.threads.get(thread) else { return };
        let word = |index: usize| strand[index].load(Relaxed);
        let (gap, sites) = (call.start.saturating_sub(word(thread::LAST)), [word(thread::PREVIOUS), call.label]);
        self.recent_gaps.note(thread as u32, sites.map(|label| label as u16 & 0xfff), call.start, gap);
        if call.start + call.ticks >= word(thread::QUIET_UNTIL) || call.ticks.max(gap) >= self.long_ticks.load(Relaxed)
        {
            self.consider(thread, call, own);
            strand[thread::SILENCE].store(0, Relaxed);
        }
    }

    /// Notes that the call in progress has ended a silence on a channel or a communicator, which began at `last`. A peer
    /// may have waited for it all that time, so the journal keeps a call that ends a long one.
    #[inline(always)]
    pub(super) fn end_silence(&self, strand: &Strand, last: &AtomicU64, now: u64) {
        let since = last.load(Relaxed);
        if now.wrapping_sub(since) >= self.long_ticks.load(Relaxed) {
            std::hint::cold_path();
            note_silence(strand, now.saturating_sub(since));
        }
        last.store(now, Relaxed);
    }

    /// Only threads can be listeners, so only where there are any is this counted.
    pub(super) fn count_receiving(strand: &Strand, label: u64, ticks: u64) {
        if unlabel(label)
            .is_some_and(|(it, _)| matches!(it.kind(), Kind::Receive | Kind::Probe | Kind::Wait | Kind::Poll))
        {
            Sharing::Threads.add(&strand[thread::RECEIVING], ticks);
        }
    }

    #[inline(never)]
    fn consider(&self, thread: usize, Passed { label, start, ticks }: Passed, own: Option<Link>) {
        let (tables, strand, end) = (&self.tables, &self.tables.threads[thread], start + ticks);
        let word = |index: usize| strand[index].load(Relaxed);
        let rate = Rate(tables.header()[header::RATE].load(Relaxed).max(1));
        if word(thread::FIRST) == 0 {
            store(&strand[thread::FIRST..], [start, start]);
        }
        let gap = start.saturating_sub(word(thread::LAST));
        let length = rate.nanoseconds(ticks.max(gap).max(word(thread::SILENCE))).max(1).ilog2() as u8;
        let (previous, region) = (word(thread::PREVIOUS), word(thread::REGION) as u8);
        let call = CallRecord { start, end, gap, label, previous, thread: thread as u8, region, length };
        self.with_books(|Books { windows, keeps_until, .. }| {
            let (now, links) = (rate.nanoseconds(end), self.links.of(thread, word(thread::LINKS), label == previous));
            let capacity = capacity_at(now).min(tables.journal.len());
            if tables.used(Section::Journal) + links.len() + 2 > capacity {
                thin(tables, capacity, windows, rate, now);
                *keeps_until = KeepsUntil::default();
            }
            let is_in_same_window = end < keeps_until.0[thread];
            if is_in_same_window || is_kept(windows, rate, &call) {
                let (used, records) =
                    (tables.used(Section::Journal), [call.pack()].into_iter().chain(own.map(pack_link)));
                let written =
                    tables.journal[used..].iter().zip(records.chain(links)).map(|(to, record)| store(to, record));
                tables.set_used(Section::Journal, used + written.count());
            }
            if !is_in_same_window {
                let slice_end = slice(tables, strand, start, end);
                let within_slice = |instant: u64| rate.ticks(instant).min(slice_end);
                let window_end = windows.end_of_window(now);
                keeps_until.0[thread] = window_end.map_or(0, within_slice);
                let quiet_until = if window_end.is_some() { 0 } else { within_slice(windows.next(now)) };
                strand[thread::QUIET_UNTIL].store(quiet_until, Relaxed);
                let long_ticks = rate.ticks(1 << windows.long);
                self.long_ticks.store(long_ticks, Relaxed);
                self.notable_ticks.store(long_ticks.min(SHORTEST_GAP), Relaxed);
            }
        });
    }
}

/// Has the call in progress considered for the journal, as one that has ended a silence of so many ticks.
#[inline(always)]
pub(super) fn note_silence(strand: &Strand, ticks: u64) {
    if ticks > strand[thread::SILENCE].load(Relaxed) {
        strand[thread::SILENCE].store(ticks, Relaxed);
        strand[thread::QUIET_UNTIL].store(0, Relaxed);
    }
}

/// For each thread, the tick until which its window and its slice both go on.
pub(super) struct KeepsUntil([u64; THREADS]);

impl Default for KeepsUntil {
    fn default() -> Self {
        Self([0; THREADS])
    }
}

#[derive(Clone, Copy)]
struct Rate(u64);

impl Rate {
    fn nanoseconds(self, ticks: u64) -> u64 {
        ((u128::from(ticks) * u128::from(self.0)) >> RATE_PLACES) as u64
    }

    fn ticks(self, nanoseconds: u64) -> u64 {
        (nanoseconds as f64 * (1_u64 << RATE_PLACES) as f64 / self.0 as f64) as u64
    }

    /// From the end of the previous call to that of this one.
    fn span(self, call: &CallRecord) -> (u64, u64) {
        (self.nanoseconds(call.start.saturating_sub(call.gap)), self.nanoseconds(call.end))
    }
}

/// How many records the journal may hold so many nanoseconds into the run. Keeping a call costs several times as much as
/// counting it, and filling the whole journal in the first milliseconds would double the time of small calls there.
fn capacity_at(now: u64) -> usize {
    1024 + (now / 40_000) as usize
}

/// How many records a journal that has so many may come to hold by then.
pub(super) fn likely_reach(used: usize, by: Duration) -> usize {
    capacity_at(by.as_nanos() as u64).min(4 * used)
}

fn is_kept(windows: &Windows, rate: Rate, call: &CallRecord) -> bool {
    let (from, to) = rate.span(call);
    call.length >= windows.long || windows.touches(from, to)
}

/// Adds to the slices what a thread has spent in calls since it last did, of which this call is the last. Gives the end
/// of the slice that the call ends in.
fn slice(tables: &Tables, strand: &Strand, start: u64, end: u64) -> u64 {
    let (length, slices) = (&tables.header()[header::SLICE], &tables.slices);
    let get = |index: usize| slices.get(index).map_or(0, |[ticks]| ticks.load(Relaxed));
    while end / length.load(Relaxed) >= slices.len() as u64 {
        (0..slices.len()).for_each(|index| store(&slices[index], [get(2 * index) + get(2 * index + 1)]));
        length.store(2 * length.load(Relaxed), Relaxed);
    }
    let (length, total) = (length.load(Relaxed), strand[thread::TICKS].load(Relaxed));
    let add =
        |index: u64, ticks: u64| slices.get(index as usize).map(|slice| store(slice, [get(index as usize) + ticks]));
    // The earlier calls were all in one slice. Estimates for polls may be taken back, so the total may have fallen.
    let earlier =
        total.wrapping_sub(strand[thread::SLICED].load(Relaxed)).wrapping_sub(end.saturating_sub(start)) as i64;
    strand[thread::SLICED].store(total.wrapping_sub(earlier.min(0) as u64), Relaxed);
    add(strand[thread::LAST].load(Relaxed) / length, earlier.max(0) as u64);
    for index in start / length..=end / length {
        add(index, end.min((index + 1) * length).saturating_sub(start.max(index * length)));
    }
    (end / length + 1) * length
}

/// Frees at least a quarter of the journal. Long calls may keep a quarter. The rest is shared evenly over the run, by
/// narrowing the windows of whichever epoch has most records for its length.
#[cold]
fn thin(tables: &Tables, capacity: usize, windows: &mut Windows, rate: Rate, now: u64) {
    const DEPTHS: usize = u64::BITS as usize + 1;
    let journal = &tables.journal[..tables.used(Section::Journal)];
    let mut by_length = [0; 64];
    calls(journal).for_each(|(call, records)| by_length[usize::from(call.length)] += records.len());
    while windows.long < 63 && by_length[usize::from(windows.long)..].iter().sum::<usize>() > capacity / 4 {
        windows.long += 1;
    }
    let mut by_depth = vec![[0; DEPTHS]; EPOCHS];
    for (call, records) in calls(journal).filter(|(call, _)| call.length < windows.long) {
        let (from, to) = rate.span(&call);
        by_depth[Windows::epoch(to)][windows.depth(from, to) as usize] += records.len();
    }
    let kept = |windows: &Windows, epoch: usize| by_depth[epoch][windows.levels[epoch].into()..].iter().sum::<usize>();
    while (0..EPOCHS).map(|epoch| kept(windows, epoch)).sum::<usize>() > capacity / 2 {
        let density = |epoch: usize| {
            let span = Windows::epoch_span(epoch);
            kept(windows, epoch) as f64
                / (span.end.min(now).saturating_sub(span.start) + windows.period(span.start)) as f64
        };
        let open = (0..EPOCHS).filter(|epoch| windows.levels[*epoch] < 40 && kept(windows, *epoch) > 0);
        let Some(densest) = open.max_by(|a, b| density(*a).total_cmp(&density(*b))) else { break };
        windows.levels[densest] += 1;
    }
    store(&tables.header()[header::WINDOWS..], pack_windows(windows));
    // Only calls with very many links could still leave no room. The latest then go.
    let (mut room, mut moved) = (journal.iter().take(capacity * 3 / 4), 0);
    for (_, records) in calls(journal).filter(|(call, _)| is_kept(windows, rate, call)) {
        for (from, to) in records.iter().zip(&mut room) {
            store(to, load(from));
            moved += 1;
        }
    }
    tables.set_used(Section::Journal, moved);
}

type Place = [AtomicU64; layout::WORDS];

fn load(place: &Place) -> Record {
    place.each_ref().map(|word| word.load(Relaxed))
}

/// Each call, with its own record and those of its links.
fn calls(journal: &[Place]) -> impl Iterator<Item = (CallRecord, &[Place])> {
    let groups = journal.chunk_by(|_, next| !layout::is_call(next[layout::WORDS - 1].load(Relaxed)));
    groups.filter_map(|records| Some((CallRecord::unpack(load(&records[0]))?, records)))
}
