//! Adds samples of the program's own code up by stack and by the gap between calls in which they fell.
//!
//! A call only notes the gap that it ends, in a ring that is no part of the file. The sampler's thread does the rest.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use super::frames::{LiveFrame, Share};
use super::mapping::{Table, store};
use super::{Books, Recorder};
use crate::Sampling;
use crate::format::{RATE_PLACES, Section, halves, header, sealed};
use crate::stacks::layout::{HOTSPOT_WORDS, HotspotKey, Weight, pack_hotspot, position};

/// About a microsecond or two. With this the ring outlasts the time between two visits of the sampler.
pub(super) const SHORTEST_GAP: u64 = 4096;
const RECENT_GAPS: usize = 1 << 14;
/// Of the places that one gap is found at before it ends.
const MOST_UNSETTLED: usize = 4096;
/// How many of the stacks that the tree has had no room for are remembered.
const MOST_REFUSED: usize = 64;

/// Each has its end above the thread's lowest 8 bits, then its length as a float above the two sites.
pub(super) struct RecentGaps {
    ring: Table<2>,
    count: AtomicU64,
}

impl RecentGaps {
    pub fn new() -> io::Result<Self> {
        Ok(Self { ring: Table::private(RECENT_GAPS)?, count: AtomicU64::new(0) })
    }

    /// Notes the ticks that a thread spent between two calls. Threads that race here lose a gap, and so some samples.
    #[inline(always)]
    pub fn note(&self, thread: u32, [after, before]: [u16; 2], end: u64, ticks: u64) {
        if ticks >= SHORTEST_GAP {
            let count = self.count.load(Relaxed);
            if let Some(record) = self.ring.get(count as usize % RECENT_GAPS) {
                let sites = u32::from(after) << 16 | u32::from(before);
                store(record, [end << 8 | u64::from(thread as u8), halves((ticks as i64 as f32).to_bits(), sites)]);
            }
            // Pairs with the acquire in `since`.
            self.count.store(count + 1, Release);
        }
    }

    /// The gaps from number `*next` on, as far as the ring still has them.
    fn since(&self, next: &mut u64) -> impl Iterator<Item = Gap> + use<'_> {
        let count = self.count.load(Acquire);
        let first = std::mem::replace(next, count).max(count.saturating_sub(RECENT_GAPS as u64));
        (first..count).map(|number| {
            let [end, rest] = self.ring[number as usize % RECENT_GAPS].each_ref().map(|word| word.load(Relaxed));
            let ticks = f32::from_bits((rest >> 32) as u32) as u64;
            Gap { thread: end as u8, end: end >> 8, ticks, after: (rest >> 16) as u16, before: rest as u16 }
        })
    }
}

struct Gap {
    thread: u8,
    end: u64,
    ticks: u64,
    after: u16,
    before: u16,
}

/// One look at a thread.
pub struct Observation<'a> {
    /// As [`Recorder::thread`] gave it on that thread.
    pub thread: u32,
    pub at: Instant,
    /// The time that it stands for.
    pub weight: Duration,
    pub blocked: bool,
    pub in_call: bool,
    /// Innermost first.
    pub stack: &'a [LiveFrame<'a>],
}

/// A sample whose gap is not yet known.
#[derive(Clone, Copy)]
struct Unsettled {
    thread: u8,
    at: u64,
    frame: u16,
    offset: Option<u32>,
    weight: Weight,
}

/// The one writer of a recording's profile and positions.
pub struct Profiler<'a> {
    recorder: &'a Recorder,
    next_gap: u64,
    observations: u64,
    /// Their hashes, the latest first.
    refused: VecDeque<u64>,
    unsettled: Vec<Unsettled>,
    /// With the index of each one's record.
    hotspots: BTreeMap<HotspotKey, (usize, Weight)>,
    /// The thread of each record of positions.
    threads: Vec<u32>,
}

impl Recorder {
    pub fn profiler(&self) -> Profiler<'_> {
        let (refused, unsettled, hotspots, threads) = Default::default();
        Profiler { recorder: self, next_gap: 0, observations: 0, refused, unsettled, hotspots, threads }
    }
}

impl Profiler<'_> {
    pub fn set_sampling(&self, sampling: Sampling) {
        self.recorder.tables.header()[header::SAMPLING].store(sampling as u64, Relaxed);
    }

    fn nanoseconds_per_tick(&self) -> f64 {
        self.recorder.tables.header()[header::RATE].load(Relaxed) as f64 / (1_u64 << RATE_PLACES) as f64
    }

    fn ticks_at(&self, at: Instant) -> u64 {
        let (ago, now) = (at.elapsed(), self.recorder.clock.now());
        now.saturating_sub((ago.as_nanos() as f64 / self.nanoseconds_per_tick()) as u64)
    }

    /// Takes a sample, which shows in the file once [`Self::settle`] has found its gap.
    pub fn add(&mut self, observation: &Observation) {
        let (recorder, tables) = (self.recorder, &self.recorder.tables);
        let Some((&innermost, callers)) = observation.stack.split_first() else { return };
        if observation.in_call || !recorder.is_counting() {
            return;
        }
        // A function's instructions share one frame.
        let (innermost, offset) = match innermost {
            LiveFrame::Code { address, function } => {
                (LiveFrame::Code { address: function, function }, address.wrapping_sub(function).try_into().ok())
            }
            line => (line, Some(0)),
        };
        let (at, turn) = (self.ticks_at(observation.at), crate::mix(self.observations));
        self.observations += 1;
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((innermost, callers));
        let repeats = self.refused.iter().filter(|refused| **refused == hash).count() as u32;
        let found = recorder.with_books(|Books { catalog, frames, .. }| {
            // The fuller the tree, the fewer samples may add to it. A stack counts for its callers until it has its turn,
            // which comes at once if it keeps coming, as a loop's does after Python's imports have filled the tree.
            let fullness = frames.fullness(tables, Share::Profile);
            let claim = turn.trailing_zeros() + if fullness < 0.875 { 3 * repeats } else { 0 };
            let may_add = f64::from(claim) >= 24.0 * (fullness - 0.5);
            let inwards = callers.iter().rev().copied().chain([innermost]);
            frames.follow((tables, catalog), inwards, may_add.then_some(Share::Profile))
        });
        if let Some((_, false)) = found {
            self.refused.truncate(MOST_REFUSED - 1);
            self.refused.push_front(hash);
        }
        if let Some((frame @ 1.., is_whole)) = found {
            let weight = Weight { samples: 1, nanoseconds: observation.weight.as_nanos() as u64, gaps: 0.0 };
            let (thread, offset) = (observation.thread as u8, offset.filter(|_| is_whole));
            self.unsettled.push(Unsettled { thread, at, frame, offset, weight });
        }
    }

    /// Shows a sample as where its thread now is.
    pub fn show(&mut self, observation: &Observation) {
        let Observation { thread, blocked, in_call, stack, .. } = *observation;
        let tables = &self.recorder.tables;
        let index = self.threads.iter().position(|known| *known == thread).unwrap_or_else(|| {
            // Threads come and go, so the newest take turns at the last record.
            self.threads.truncate(tables.positions.len().saturating_sub(1));
            self.threads.push(thread);
            self.threads.len() - 1
        });
        let stack = &stack[..stack.len().min(position::MOST_FRAMES)];
        let flags = position::BLOCKED * u32::from(blocked) + position::IN_CALL * u32::from(in_call);
        let mut words = [0; position::WORDS];
        words[position::AT] = self.ticks_at(observation.at);
        words[position::STATE] = halves(thread, flags | stack.len() as u32);
        self.recorder.with_books(|books| {
            for (room, frame) in words[position::FRAMES..].as_chunks_mut().0.iter_mut().zip(stack) {
                *room = books.catalog.place(tables, *frame);
            }
            store(&tables.positions[index], sealed(words));
        });
    }

    /// Counts the samples whose gaps have ended, and forgets those that fell in a call or a very short gap.
    pub fn settle(&mut self) {
        let mut waiting = std::mem::take(&mut self.unsettled);
        // Each thread's oldest sample comes last, to be taken first.
        waiting.sort_by_key(|sample| (sample.thread, std::cmp::Reverse(sample.at)));
        let mut threads: Vec<Vec<_>> = waiting.chunk_by(|a, b| a.thread == b.thread).map(Vec::from).collect();
        let (recorder, rate) = (self.recorder, self.nanoseconds_per_tick());
        for gap in recorder.recent_gaps.since(&mut self.next_gap) {
            let is_own = |samples: &&mut Vec<Unsettled>| samples.last().is_some_and(|last| last.thread == gap.thread);
            let Some(samples) = threads.iter_mut().find(is_own) else { continue };
            while let Some(Unsettled { at, frame, offset, weight, .. }) = samples.pop_if(|next| next.at <= gap.end) {
                if at >= gap.end.saturating_sub(gap.ticks) {
                    let length = (gap.ticks as f64 * rate).max(1.0);
                    let gap_class = (2.0 * length.log2()) as u8;
                    let key = HotspotKey { frame, offset, after: gap.after, before: gap.before, gap_class };
                    self.count(key, Weight { gaps: weight.nanoseconds as f64 / length, ..weight });
                }
            }
        }
        // What is left is nearly all in a gap that goes on, perhaps for hours, where one entry serves for each place.
        self.unsettled = threads.concat();
        self.unsettled.sort_by_key(|sample| (sample.thread, sample.frame, sample.offset));
        self.unsettled.dedup_by(|older, kept| {
            let is_same = (older.thread, older.frame, older.offset) == (kept.thread, kept.frame, kept.offset);
            if is_same {
                kept.weight += older.weight;
            }
            is_same
        });
        if self.unsettled.len() > MOST_UNSETTLED {
            self.unsettled.iter_mut().for_each(|sample| sample.offset = None);
        }
    }

    fn count(&mut self, key: HotspotKey, weight: Weight) {
        let tables = &self.recorder.tables;
        if self.hotspots.len() == tables.profile.len() && !self.hotspots.contains_key(&key) {
            self.thin();
        }
        let next = self.hotspots.len();
        let (index, total) = self.hotspots.entry(key).or_insert((next, Weight::default()));
        *total += weight;
        store(&tables.profile[*index], pack_hotspot(key, *total));
        tables.set_used(Section::Profile, self.hotspots.len());
    }

    /// Frees a quarter of the table at least. The lighter half of the hotspots lose their instructions, and if that
    /// is not enough, the lightest go.
    fn thin(&mut self) {
        let tables = &self.recorder.tables;
        let heaviest_first = |hotspots: BTreeMap<HotspotKey, (usize, Weight)>| {
            let mut all: Vec<_> = hotspots.into_iter().map(|(key, (_, weight))| (key, weight)).collect();
            all.sort_by_key(|(_, weight)| std::cmp::Reverse(weight.nanoseconds));
            all.into_iter().enumerate()
        };
        let mut folded = BTreeMap::<_, (usize, Weight)>::new();
        for (index, (key, weight)) in heaviest_first(std::mem::take(&mut self.hotspots)) {
            let offset = key.offset.filter(|_| index < tables.profile.len() / 2);
            folded.entry(HotspotKey { offset, ..key }).or_default().1 += weight;
        }
        let kept = heaviest_first(folded).take(tables.profile.len() * 3 / 4);
        self.hotspots = kept.map(|(index, (key, weight))| (key, (index, weight))).collect();
        tables.set_used(Section::Profile, self.hotspots.len());
        for (key, (index, weight)) in &self.hotspots {
            store::<HOTSPOT_WORDS>(&tables.profile[*index], pack_hotspot(*key, *weight));
        }
    }
}
