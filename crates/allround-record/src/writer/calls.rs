//! The path of every call. Whatever can be done on entering is, because the engine's message is then in flight.
//!
//! Nothing here panics, allocates or locks, except through `Recorder::with_books`.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::mapping::store;
use super::prepared::{Moved, Prepared, arguments};
use super::tables::{LANES, RING};
use super::{Recorder, sampler};
use crate::format::{
    EventRecord, SampleRecord, communicator, header, histogram, lane, pack_awaited, pack_lane, peer, row,
};
use crate::{Call, CommunicatorRef, Peer, sample_depth};

type Lane = [AtomicU64; lane::WORDS];

thread_local! {
    /// The thread's number plus one, once it has one.
    static THREAD: Cell<u32> = const { Cell::new(0) };
}

impl Recorder {
    /// Shows a call as in progress and starts its clock. An [ordered](crate::Function::is_ordered) call takes the next
    /// sequence number of its communicator, even while paused, so that ranks stay in step.
    #[inline(always)]
    pub fn enter(&self, call: &Call) -> Entered<'_> {
        let mut entered = Entered { recorder: self, call: self.prepare(call), visit: Visit::NONE };
        if let Some(call) = &entered.call {
            self.begin(call, &mut entered.visit);
        }
        entered
    }

    /// [`Self::enter`] in two halves, for a caller that keeps what it has prepared. `visit` is fresh, and must go to
    /// [`Self::finish`] with the same call.
    #[inline(never)]
    pub fn begin<'a>(&'a self, call: &Prepared, visit: &mut Visit<'a>) {
        if !self.is_on() {
            return;
        }
        let (start, site, id) = (self.clock.now(), call.place.site(), call.communicator.id);
        let mut sequence = 0;
        if call.is_ordered
            && let Some(record) = self.tables.communicators.get(usize::from(call.communicator.entry))
        {
            // MPI forbids concurrent collectives on one communicator.
            sequence = record[communicator::SEQUENCE].load(Relaxed).wrapping_add(1);
            record[communicator::SEQUENCE].store(sequence, Relaxed);
        }
        let thread = self.thread();
        let first = self
            .tables
            .lanes
            .first()
            .filter(|lane| !self.concurrent.load(Relaxed) && lane[lane::SEAL].load(Relaxed) == 0);
        let lane = first.or_else(|| self.claim_lane(thread));
        if let Some(lane) = lane {
            lane[lane::AWAITED_COUNT].store(0, Relaxed);
            store(lane, pack_lane(start, thread, site, [call.what, id, sequence, call.envelope, call.bytes]));
        }
        let sampled = call.may_be_sampled && sampler::takes(&self.tables, site, sample_depth(id, sequence));
        (visit.lane, visit.start, visit.sequence, visit.thread, visit.sampled) =
            (lane, start, sequence, thread, sampled);
    }

    /// Counts a call and its time, and its bytes if it has `succeeded`.
    #[inline(never)]
    pub fn finish(&self, call: &Prepared, visit: &mut Visit, succeeded: bool) {
        if let Some(row) = self.tables.rows.get(call.place.row()).filter(|_| self.is_counting()) {
            let Visit { start, sequence, .. } = *visit;
            let ticks = self.clock.now().saturating_sub(start);
            self.add(&row[row::CALLS], 1);
            self.add(&row[row::TICKS], ticks);
            let moved = if succeeded { &call.moved } else { &Moved::NOTHING };
            self.count_moved(row, moved);
            if succeeded && let Some(buckets) = self.tables.histograms.get(call.place.histogram()) {
                self.add(&buckets[histogram::bucket(ticks)], 1);
            }
            self.log(EventRecord {
                function: call.function,
                site: call.place.site(),
                communicator: call.communicator.label,
                thread: visit.thread as u16,
                sequence,
                envelope: call.envelope,
                start,
                ticks,
                sent: visit.sent.wrapping_add(moved.sent),
                received: visit.received.wrapping_add(moved.received),
            });
            if visit.sampled && succeeded {
                self.keep_sample(call, visit, ticks);
            }
        }
        self.release_lane(visit);
    }

    #[inline(always)]
    fn release_lane(&self, visit: &mut Visit) {
        if let Some(lane) = visit.lane.take().filter(|_| self.is_own_process()) {
            // Pairs with the acquire in `claim_lane`.
            lane[lane::SEAL].store(0, Release);
        }
    }

    #[inline(always)]
    pub(super) fn thread(&self) -> u32 {
        if !self.concurrent.load(Relaxed) {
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
                && (!self.concurrent.load(Relaxed) || seal.compare_exchange(0, CLAIMED, Acquire, Relaxed).is_ok())
        })
    }

    /// Returns the value before.
    #[inline(always)]
    pub(super) fn add(&self, counter: &AtomicU64, amount: u64) -> u64 {
        if self.concurrent.load(Relaxed) {
            return counter.fetch_add(amount, Relaxed);
        }
        let before = counter.load(Relaxed);
        counter.store(before.wrapping_add(amount), Relaxed);
        before
    }

    /// Takes back a send that was counted when it started, and has been cancelled.
    #[cold]
    pub fn retract(&self, send: &Call) {
        // A send that started during a pause was never counted, and totals must not wrap below zero.
        let take = |count: &AtomicU64, bytes: &AtomicU64| {
            if count.load(Relaxed) != 0 && bytes.load(Relaxed) >= send.sent {
                self.add(count, 1_u64.wrapping_neg());
                self.add(bytes, send.sent.wrapping_neg());
            }
        };
        let Some(row) = self.is_on().then(|| self.tables.rows.get(self.place(send)?.row())).flatten() else { return };
        take(&row[row::OPERATIONS], &row[row::SENT]);
        if let Peer::Rank(rank) = send.peer
            && let Some(totals) = self.tables.peers.get(rank as usize)
        {
            take(&totals[peer::SENT], &totals[peer::SENT + 1]);
        }
    }

    /// Returns whether it was counted.
    #[inline]
    pub(super) fn count_apart(&self, operation: &Call) -> bool {
        let row = self.is_counting().then(|| self.tables.rows.get(self.place(operation)?.row())).flatten();
        row.inspect(|row| self.count_moved(row, &Moved::of(operation))).is_some() && operation.size.is_some()
    }

    #[inline(always)]
    fn count_moved(&self, row: &[AtomicU64; row::WORDS], moved: &Moved) {
        if !moved.is_operation {
            return;
        }
        self.add(&row[row::OPERATIONS], 1);
        if moved.sent != 0 {
            self.add(&row[row::SENT], moved.sent);
        }
        if moved.received != 0 {
            self.add(&row[row::RECEIVED], moved.received);
        }
        if let Some(totals) = self.tables.peers.get(moved.peer as usize) {
            let at = usize::from(moved.word).min(peer::ONE_SIDED);
            self.add(&totals[at], 1);
            self.add(&totals[at + 1], if at == peer::RECEIVED { moved.received } else { moved.sent });
            if at == peer::ONE_SIDED {
                self.add(&totals[at + 2], moved.received);
            }
        }
    }

    #[inline(always)]
    pub(super) fn log(&self, event: EventRecord) {
        let number = self.add(&self.tables.header()[header::EVENTS], 1) as usize;
        let index = number.checked_sub(self.trace).map_or(number, |beyond| self.trace + beyond % RING);
        if let Some(record) = self.tables.events.get(index) {
            store(record, event.pack());
        }
    }

    #[inline(never)]
    fn keep_sample(&self, call: &Prepared, &Visit { sequence, start, .. }: &Visit, ticks: u64) {
        let Prepared { function, envelope, synchronizes: synchronizing, .. } = *call;
        let (CommunicatorRef { id: communicator, ranks, .. }, site) = (call.communicator, call.place.site());
        let sample =
            SampleRecord { communicator, sequence, function, synchronizing, site, ranks, envelope, start, ticks };
        self.with_books(|books| books.sampler.keep(&self.tables, sample));
    }
}

/// What differs each time that a call is made.
pub struct Visit<'a> {
    lane: Option<&'a Lane>,
    start: u64,
    sequence: u64,
    /// What operations of other rows moved during the call.
    sent: u64,
    received: u64,
    thread: u32,
    sampled: bool,
}

impl Visit<'_> {
    pub const NONE: Self = Self { lane: None, start: 0, sequence: 0, sent: 0, received: 0, thread: 0, sampled: false };

    /// The call's number among the ordered calls on its communicator, from 1.
    #[inline(always)]
    pub fn sequence(&self) -> Option<u64> {
        Some(self.sequence).filter(|sequence| *sequence != 0)
    }
}

/// A call in progress. Dropping it without leaving counts nothing.
#[must_use]
pub struct Entered<'a> {
    recorder: &'a Recorder,
    /// `None` when recording is off.
    call: Option<Prepared>,
    visit: Visit<'a>,
}

impl Entered<'_> {
    /// The call's number among the ordered calls on its communicator, from 1.
    #[inline(always)]
    pub fn sequence(&self) -> Option<u64> {
        self.visit.sequence()
    }

    /// Shows that this call waits for the request that `origin` made, which had this sequence number.
    #[inline]
    pub fn awaits(&self, origin: &Call, sequence: Option<u64>) {
        let Visit { lane: Some(lane), start, .. } = self.visit else { return };
        let count = lane[lane::AWAITED_COUNT].load(Relaxed) as usize;
        if count < lane::MAX_AWAITED {
            let words = pack_awaited(start, &arguments(origin, sequence.unwrap_or(0)));
            store(&lane[lane::AWAITED + count * lane::AWAITED_WORDS..], words);
        }
        lane[lane::AWAITED_COUNT].store(count as u64 + 1, Relaxed);
    }

    /// Empties the list of what this call waits for.
    pub fn awaits_nothing(&self) {
        if let Some(lane) = self.visit.lane {
            lane[lane::AWAITED_COUNT].store(0, Relaxed);
        }
    }

    /// Counts an operation that this call started or completed, in the row of the call that made the request.
    #[inline]
    pub fn operation(&mut self, operation: &Call) {
        if self.recorder.count_apart(operation) {
            self.visit.sent = self.visit.sent.wrapping_add(operation.sent);
            self.visit.received = self.visit.received.wrapping_add(operation.received);
        }
    }

    /// Counts the call as it turned out, for one whose peer, tag or size was not known on entering.
    #[inline(always)]
    pub fn leave_as(mut self, call: &Call) {
        if let Some(call) = &self.recorder.prepare(call) {
            self.recorder.finish(call, &mut self.visit, true);
        }
    }

    /// Counts the call and its time, but no bytes.
    #[inline(always)]
    pub fn leave_failed(mut self) {
        self.end(false);
    }

    /// Counts the call as it was described on entering.
    #[inline(always)]
    pub fn leave(mut self) {
        self.end(true);
    }

    /// [`Self::leave`] or [`Self::leave_failed`] where it lies, since moving it takes time. Nothing may follow.
    #[inline(always)]
    pub fn end(&mut self, succeeded: bool) {
        if let Some(call) = &self.call {
            self.recorder.finish(call, &mut self.visit, succeeded);
        }
    }
}

impl Drop for Entered<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.recorder.release_lane(&mut self.visit);
    }
}
