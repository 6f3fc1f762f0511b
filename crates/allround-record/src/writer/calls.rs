//! The path of every call. Whatever can be done on entering is, because the engine's message is then in flight.
//!
//! Nothing here panics, allocates or locks, except through `Recorder::with_books` and the alarm.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::Recorder;
use super::journal::Passed;
use super::mapping::store;
use super::prepared::{Counted, Moved, Prepared};
use super::tables::{LANES, RING, THREADS};
use crate::format::{EventRecord, header, histogram, lane, pack_lane, peer, row};
use crate::journal::layout::{label, thread};
use crate::{Form, Kind, Link};

pub(super) type Lane = [AtomicU64; lane::WORDS];

thread_local! {
    /// The thread's number plus one, once it has one.
    static THREAD: Cell<u32> = const { Cell::new(0) };
}

impl Recorder {
    /// [`Self::enter_prepared`] for a caller that cannot lend the call meanwhile. The visit must go to [`Self::finish`] with the
    /// same call.
    #[inline(always)]
    pub fn begin(&self, call: &Prepared) -> Visit<'_> {
        match self.tables.lanes.first() {
            Some(lane) if self.is_usual() && lane[lane::SEAL].load(Relaxed) == 0 => {
                show(call, Some(lane), 0, self.clock.usual_now())
            }
            // The rare paths get copies, so that the usual one can keep the call in registers.
            _ => self.begin_anyhow(&{ *call }).moved(),
        }
    }

    #[cold]
    #[inline(never)]
    fn begin_anyhow(&self, call: &Prepared) -> Visit<'_> {
        if !self.is_on() {
            return Visit::NONE;
        }
        let (start, thread) = (self.clock.now(), self.thread());
        show(call, self.claim_lane(thread), thread, start)
    }

    /// Counts a call and its time, and its bytes if it has `succeeded`.
    #[inline(always)]
    pub fn finish(&self, call: &Prepared, visit: &mut Visit, succeeded: bool) {
        if !(succeeded && self.is_usual()) {
            return self.finish_anyhow(&{ *call }, visit.moved(), succeeded);
        }
        let ticks = self.clock.usual_now().saturating_sub(visit.start);
        visit.thread = 0;
        self.count(Sharing::Alone, call, visit, ticks, true);
        if let Some(lane) = visit.lane.take() {
            lane[lane::SEAL].store(0, Release);
        }
        self.follow(Sharing::Alone, call, visit, ticks);
    }

    #[cold]
    #[inline(never)]
    fn finish_anyhow(&self, call: &Prepared, mut visit: Visit, succeeded: bool) {
        if self.is_counting() {
            let ticks = self.clock.now().saturating_sub(visit.start);
            self.count(self.sharing(), call, &visit, ticks, succeeded);
            self.follow(self.sharing(), call, &visit, ticks);
        } else if let Some((_, strand)) = self.strand() {
            strand[thread::LINKS].store(0, Relaxed);
        }
        self.release_lane(&mut visit);
    }

    #[inline(always)]
    fn count(&self, sharing: Sharing, call: &Prepared, visit: &Visit, ticks: u64, succeeded: bool) {
        let moves = succeeded && call.moved.counted == Counted::WithItsCall;
        let [sent, received] = if moves { [call.moved.sent, call.moved.received] } else { [0; 2] };
        let event = EventRecord {
            function: call.function,
            site: call.site,
            communicator: 0,
            thread: visit.thread as u16,
            sequence: visit.sequence,
            envelope: call.shown.envelope.0,
            start: visit.start,
            ticks,
            sent: visit.sent.wrapping_add(sent),
            received: visit.received.wrapping_add(received),
        };
        if let Some(record) = self.next_event(sharing) {
            store(record, event.pack_under(call.label));
        }
        sharing.add(&call.row[row::CALLS], 1);
        sharing.add(&call.row[row::TICKS], ticks);
        if moves {
            self.count_moved(sharing, &call.moved);
        }
        if let (true, Some(buckets)) = (succeeded, call.histogram) {
            sharing.add(&buckets[histogram::bucket(ticks)], 1);
        }
    }

    /// Counts a call that has succeeded, with an estimate of its time.
    #[inline(always)]
    pub(super) fn count_untimed(&self, call: &Prepared, ticks: u64) {
        Sharing::Alone.add(&call.row[row::CALLS], 1);
        Sharing::Alone.add(&call.row[row::TICKS], ticks);
        if call.moved.counted == Counted::WithItsCall {
            self.count_moved(Sharing::Alone, &call.moved);
        }
    }

    #[inline(always)]
    pub(super) fn release_lane(&self, visit: &mut Visit) {
        if let Some(lane) = visit.lane.take().filter(|_| self.is_own_process()) {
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
            seal.load(Relaxed) == 0
                && (!self.is_concurrent() || seal.compare_exchange(0, CLAIMED, Acquire, Relaxed).is_ok())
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

    /// Takes back a send that was counted when it started, and has been cancelled.
    #[cold]
    pub fn retract(&self, send: &Prepared) {
        let Moved { row, sent, peer, .. } = send.moved;
        // A send that started during a pause was never counted, and totals must not wrap below zero.
        let take = |count: &AtomicU64, bytes: &AtomicU64| {
            if self.is_on() && count.load(Relaxed) != 0 && bytes.load(Relaxed) >= sent {
                self.add(count, 1_u64.wrapping_neg());
                self.add(bytes, sent.wrapping_neg());
            }
        };
        take(&row[row::OPERATIONS], &row[row::SENT]);
        if let Some(totals) = self.tables.peers.get(peer as usize) {
            take(&totals[peer::SENT], &totals[peer::SENT + 1]);
        }
    }

    /// Counts a call's operation during another call, and adds the bytes sent and received to that one's.
    #[inline(always)]
    pub(super) fn count_apart(&self, Prepared { moved, .. }: &Prepared, (sent, received): (&mut u64, &mut u64)) {
        match moved.counted {
            Counted::Never => return,
            _ if self.is_usual() => self.count_moved(Sharing::Alone, moved),
            _ if self.is_counting() => self.count_moved_anyhow(*moved),
            _ => return,
        }
        (*sent, *received) = (sent.wrapping_add(moved.sent), received.wrapping_add(moved.received));
    }

    #[cold]
    #[inline(never)]
    fn count_moved_anyhow(&self, moved: Moved) {
        self.count_moved(self.sharing(), &moved);
    }

    #[inline(always)]
    fn count_moved(&self, sharing: Sharing, &Moved { row, sent, received, peer, word, .. }: &Moved) {
        sharing.add(&row[row::OPERATIONS], 1);
        sharing.add_any(&row[row::SENT], sent);
        sharing.add_any(&row[row::RECEIVED], received);
        if let Some(totals) = self.tables.peers.get(peer as usize) {
            let at = usize::from(word).min(peer::ONE_SIDED);
            sharing.add(&totals[at], 1);
            sharing.add(&totals[at + 1], if at == peer::RECEIVED { received } else { sent });
            if at == peer::ONE_SIDED {
                sharing.add(&totals[at + 2], received);
            }
        }
    }

    /// How many calls have left an event.
    #[inline(always)]
    pub(super) fn events(&self) -> u64 {
        self.tables.header()[header::EVENTS].load(Relaxed)
    }

    #[inline(always)]
    fn next_event(&self, sharing: Sharing) -> Option<&[AtomicU64; EventRecord::WORDS]> {
        let number = sharing.add(&self.tables.header()[header::EVENTS], 1) as usize;
        self.tables.events.get(number.checked_sub(self.trace).map_or(number, |beyond| self.trace + beyond % RING))
    }

    #[inline(always)]
    pub(super) fn log(&self, event: EventRecord) {
        if let Some(record) = self.next_event(self.sharing()) {
            store(record, event.pack());
        }
    }

    /// Passes a call that has been counted on to the journal.
    #[inline(always)]
    fn follow(&self, sharing: Sharing, call: &Prepared, visit: &Visit, ticks: u64) {
        let thread = visit.thread as usize % THREADS;
        let Some(strand) = self.tables.threads.get(thread) else { return };
        let passed = Passed { label: label(call.function, call.site), start: visit.start, end: visit.start + ticks };
        if strand[thread::POLLS].load(Relaxed) != 0 {
            self.interrupt_polls(thread, visit.start);
        }
        if let Some([_, last]) = call.numbering {
            strand[thread::SILENCE].store(visit.start.saturating_sub(last.load(Relaxed)), Relaxed);
            last.store(visit.start, Relaxed);
        }
        if sharing == Sharing::Threads {
            Self::count_receiving(strand, passed.label, ticks);
        }
        self.pass(
            (thread, strand),
            passed,
            #[inline(always)]
            || match call.function.kind() {
                Kind::OneSided | Kind::Epoch => call.envelope().rank().map(Link::Target),
                Kind::Collective(_, Form::Persistent) => None,
                _ => visit.sequence().map(|sequence| Link::Joined(call.meeting(sequence))),
            },
        );
        self.alarm.ring_if_due(self.events());
    }
}

/// Numbers a call, and writes it into its lane.
#[inline(always)]
fn show<'a>(call: &Prepared, lane: Option<&'a Lane>, thread: u32, start: u64) -> Visit<'a> {
    // MPI forbids concurrent collectives on one communicator.
    let sequence = call.numbering.map_or(0, |[last, _]| Sharing::Alone.add(last, 1).wrapping_add(1));
    if let Some(lane) = lane {
        lane[lane::AWAITED_COUNT].store(0, Relaxed);
        store(lane, pack_lane(start, thread, call.site, call.shown.arguments(sequence)));
    }
    Visit { lane, start, sequence, thread, ..Visit::NONE }
}

/// Who may change a counter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sharing {
    Alone,
    Threads,
}

impl Sharing {
    /// Returns the value before.
    #[inline(always)]
    pub fn add(self, counter: &AtomicU64, amount: u64) -> u64 {
        if self == Self::Threads {
            return counter.fetch_add(amount, Relaxed);
        }
        let before = counter.load(Relaxed);
        counter.store(before.wrapping_add(amount), Relaxed);
        before
    }

    /// For an amount that is often 0, which is not worth an atomic addition.
    #[inline(always)]
    fn add_any(self, counter: &AtomicU64, amount: u64) {
        if self == Self::Alone || amount != 0 {
            self.add(counter, amount);
        }
    }
}

/// What differs each time that a call is made.
pub struct Visit<'a> {
    pub(super) lane: Option<&'a Lane>,
    pub(super) start: u64,
    sequence: u64,
    /// What operations of other rows moved during the call.
    pub(super) sent: u64,
    pub(super) received: u64,
    thread: u32,
}

impl Visit<'_> {
    pub const NONE: Self = Self { lane: None, start: 0, sequence: 0, sent: 0, received: 0, thread: 0 };

    /// The call's number among the ordered calls on its communicator, from 1.
    #[inline(always)]
    pub fn sequence(&self) -> Option<u64> {
        Some(self.sequence).filter(|sequence| *sequence != 0)
    }

    pub(super) fn backdate(&mut self, ticks: u64) {
        self.start = self.start.saturating_sub(ticks);
    }

    /// A copy for a rare path, so that the usual one can keep the visit in registers.
    #[inline(always)]
    fn moved(&mut self) -> Self {
        Self { lane: self.lane.take(), ..*self }
    }
}

/// An exception from the program's error handler may unwind through a call, which is then no longer in progress.
impl Drop for Visit<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(lane) = self.lane {
            lane[lane::SEAL].store(0, Release);
        }
    }
}
