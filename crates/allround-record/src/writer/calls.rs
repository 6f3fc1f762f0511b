//! The path of every call. Whatever can be done on entering is, because the engine's message is then in flight.
//!
//! Nothing here panics, allocates or locks, except through `Recorder::with_books` and the alarm.
//!
//! The rare paths get copies of a call and its turn, so that the usual one can keep both in registers.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use allround_guest::Sharing;

use super::journal::{Passed, Strand};
use super::mapping::store;
use super::tables::{LANES, RING, THREADS};
use super::{Bytes, Prepared, Recorder};
use crate::format::{EventRecord, Seal, header, histogram, lane, lane_head, row, split};
use crate::journal::layout::thread;
use crate::{Form, Kind, Link};

pub(super) type Lane = [AtomicU64; lane::WORDS];
pub(super) type Event = [AtomicU64; EventRecord::WORDS];

thread_local! {
    /// The thread's number plus one, once it has one.
    static THREAD: Cell<u32> = const { Cell::new(0) };
}

impl Recorder {
    #[inline(always)]
    pub(super) fn begin<'a>(&'a self, call: &Prepared) -> Turn<'a> {
        let lane = &*self.usual.lane;
        if self.is_usual() && lane[lane::SEAL].load(Relaxed) == 0 {
            show(call, Some(lane), 0, self.clock.usual_now())
        } else {
            self.begin_anyhow(&{ *call })
        }
    }

    #[cold]
    #[inline(never)]
    fn begin_anyhow(&self, call: &Prepared) -> Turn<'_> {
        if !self.is_on() {
            return Turn::default();
        }
        let (start, thread) = (self.clock.now(), self.thread());
        show(call, self.claim_lane(thread), thread, start)
    }

    #[inline(always)]
    pub(super) fn finish(&self, call: &Prepared, turn: Turn, succeeded: bool, others: Bytes) {
        let (Some(lane), true) = (turn.lane, succeeded && self.is_usual()) else {
            return self.finish_anyhow(&{ *call }, &{ turn }, succeeded, others);
        };
        let ticks = self.clock.usual_now().saturating_sub(turn.start);
        let (turn, events) = (Turn { thread: 0, ..turn }, self.count_event(Sharing::Alone));
        count(Sharing::Alone, call, (&turn, ticks), (true, others), Some(&self.usual.ring[events as usize % RING]));
        lane[lane::SEAL].store(0, Release);
        self.follow(Sharing::Alone, (0, &self.usual.strand), call, &turn, ticks);
        self.alarm.ring_if_due(events);
    }

    #[cold]
    #[inline(never)]
    fn finish_anyhow(&self, call: &Prepared, turn: &Turn, succeeded: bool, others: Bytes) {
        let (sharing, thread) = (self.sharing(), turn.thread as usize % THREADS);
        if self.is_counting() {
            let (ticks, events) = (self.clock.now().saturating_sub(turn.start), self.count_event(sharing));
            count(sharing, call, (turn, ticks), (succeeded, others), self.event(events));
            if let Some(strand) = self.tables.threads.get(thread) {
                self.follow(sharing, (thread, strand), call, turn, ticks);
                self.alarm.ring_if_due(events);
            }
        } else if let Some((_, strand)) = self.strand() {
            strand[thread::LINKS].store(0, Relaxed);
        }
        self.release_lane(turn.lane);
    }

    /// Counts the call in this lane as failed.
    #[cold]
    #[inline(never)]
    pub(super) fn abandon(&self, call: &Prepared, lane: &Lane) {
        let [start, place, sequence] = [lane::SINCE, lane::PLACE, lane::SEQUENCE].map(|word| lane[word].load(Relaxed));
        let turn = Turn { lane: Some(lane), start, sequence, thread: split(place).0.into() };
        self.finish_anyhow(call, &turn, false, Bytes::NONE);
    }

    /// Counts a call that has succeeded, with an estimate of its time.
    #[inline(always)]
    pub(super) fn count_untimed(&self, call: &Prepared, ticks: u64) {
        Sharing::Alone.add(&call.row[row::CALLS], 1);
        Sharing::Alone.add(&call.row[row::TICKS], ticks);
        if call.moves {
            call.movement.count(Sharing::Alone, call.row);
        }
    }

    #[inline(always)]
    pub(super) fn release_lane(&self, lane: Option<&Lane>) {
        if let Some(lane) = lane.filter(|_| self.is_own_process()) {
            // Pairs with the acquire in `claim_lane`.
            lane[lane::SEAL].store(0, Release);
        }
    }

    /// The calling thread's number. Threads are numbered by their first call, if they may call concurrently.
    #[inline(always)]
    pub fn thread(&self) -> u32 {
        if !self.is_concurrent() {
            return 0;
        }
        THREAD.with(|number| {
            if number.get() == 0 {
                number.set(self.threads.fetch_add(1, Relaxed).wrapping_add(1));
            }
            number.get().wrapping_sub(1)
        })
    }

    /// A lane belongs to a call and not to a thread, so threads may come and go, and calls may nest.
    #[inline(never)]
    fn claim_lane(&self, thread: u32) -> Option<&Lane> {
        /// Not free, and no valid seal.
        const CLAIMED: u64 = 2;
        (0..LANES).filter_map(|step| self.tables.lanes.get((thread as usize + step) % LANES)).find(|lane| {
            let seal = &lane[lane::SEAL];
            // Pairs with the release in `release_lane`.
            seal.load(Relaxed) == 0 && self.sharing().claim(seal, CLAIMED)
        })
    }

    #[inline(always)]
    pub(super) fn sharing(&self) -> Sharing {
        if self.is_concurrent() { Sharing::Threads } else { Sharing::Alone }
    }

    /// Returns the value before.
    #[inline(always)]
    pub(super) fn add(&self, counter: &AtomicU64, amount: u64) -> u64 {
        self.sharing().add(counter, amount)
    }

    /// How many calls have left an event.
    #[inline(always)]
    pub(super) fn events(&self) -> u64 {
        self.tables.header()[header::EVENTS].load(Relaxed)
    }

    /// Gives the number of a new event.
    #[inline(always)]
    fn count_event(&self, sharing: Sharing) -> u64 {
        sharing.add(&self.tables.header()[header::EVENTS], 1)
    }

    #[inline(always)]
    fn event(&self, number: u64) -> Option<&Event> {
        let number = number as usize;
        self.tables.events.get(number.checked_sub(self.trace).map_or(number, |beyond| self.trace + beyond % RING))
    }

    #[inline(always)]
    pub(super) fn log(&self, event: EventRecord) {
        if let Some(record) = self.event(self.count_event(self.sharing())) {
            store(record, event.pack());
        }
    }

    /// Passes a call that has been counted on to the journal.
    #[inline(always)]
    fn follow(&self, sharing: Sharing, (thread, strand): (usize, &Strand), call: &Prepared, turn: &Turn, ticks: u64) {
        if strand[thread::POLLS].load(Relaxed) != 0 {
            std::hint::cold_path();
            self.interrupt_polls(thread, turn.start);
        }
        if let Some([_, last]) = call.numbering {
            self.end_silence(strand, last, turn.start);
        }
        if sharing == Sharing::Threads {
            Self::count_receiving(strand, call.journal_label, ticks);
        }
        let (movement, sequence) = (&call.movement, turn.sequence);
        self.pass(
            (thread, strand),
            Passed { label: call.journal_label, start: turn.start, ticks },
            #[inline(always)]
            || match movement.function.kind() {
                Kind::OneSided | Kind::Epoch => movement.envelope().rank().map(Link::Target),
                Kind::Collective(_, Form::Persistent) => None,
                _ => (sequence != 0).then(|| Link::Joined(movement.meeting(sequence))),
            },
        );
    }
}

/// Numbers a call, and writes it into its lane.
#[inline(always)]
fn show<'a>(call: &Prepared, lane: Option<&'a Lane>, thread: u32, start: u64) -> Turn<'a> {
    // MPI forbids concurrent collectives on one communicator.
    let sequence = call.numbering.map_or(0, |[last, _]| Sharing::Alone.add(last, 1).wrapping_add(1));
    if let Some(lane) = lane {
        lane[lane::AWAITED_COUNT].store(0, Relaxed);
        store(lane, call.lane_words(thread, sequence, start));
        let seal = call.lane_seal.with(&lane_head(start, thread, 0, [0, 0, sequence, 0, 0]));
        lane[lane::SEAL].store(seal.word(), Relaxed);
    }
    Turn { lane, start, sequence, thread: thread.into() }
}

/// Adds a call to its totals, and writes its event. `others` are the bytes of other rows' operations during it.
#[inline(always)]
fn count(
    sharing: Sharing,
    call: &Prepared,
    (&Turn { start, sequence, thread, .. }, ticks): (&Turn, u64),
    (succeeded, others): (bool, Bytes),
    event: Option<&Event>,
) {
    sharing.add(&call.row[row::CALLS], 1);
    sharing.add(&call.row[row::TICKS], ticks);
    let moved = if succeeded && call.moves { call.movement.count(sharing, call.row) } else { Bytes::NONE };
    if let Some(event) = event {
        let words = call.event_words(thread as u32, sequence, [start, ticks], moved + others);
        store(event, words);
        let seal = match succeeded && others == Bytes::NONE {
            true => {
                call.event_seal.with(&EventRecord::words((0, thread as u16), [sequence, 0], [start, ticks], [0; 2]))
            }
            false => Seal::of(&words),
        };
        event[words.len()].store(seal.word(), Relaxed);
    }
    if let (true, Some(buckets)) = (succeeded, call.histogram) {
        sharing.add(&buckets[histogram::bucket(ticks)], 1);
    }
}

/// What differs each time that a call is made.
#[derive(Clone, Copy, Default)]
pub(super) struct Turn<'a> {
    pub lane: Option<&'a Lane>,
    pub start: u64,
    /// 0 for none.
    pub sequence: u64,
    /// A whole word, since a wider load of it would stall.
    thread: u64,
}
