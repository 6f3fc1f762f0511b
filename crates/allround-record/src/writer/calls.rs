//! The path of every call. Whatever can be done on entering is, because the engine's message is then in flight.
//!
//! Nothing here panics, allocates or locks, except through `Recorder::with_books`.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::mapping::store;
use super::rows::Place;
use super::tables::{LANES, RING};
use super::{Recorder, sampler};
use crate::format::{
    EventRecord, SampleRecord, communicator, header, histogram, lane, pack_awaited, pack_envelope, pack_lane, peer, row,
};
use crate::{Arguments, Call, CommunicatorRef, Form, Function, Kind, Peer, sample_depth};

type Lane = [AtomicU64; lane::WORDS];

thread_local! {
    /// The thread's number plus one, once it has one.
    static THREAD: Cell<u32> = const { Cell::new(0) };
}

impl Recorder {
    /// Shows a call as in progress and starts its clock. An [ordered](Function::is_ordered) call takes the next
    /// sequence number of its communicator, even while paused, so that ranks stay in step.
    #[inline(always)]
    pub fn enter(&self, call: &Call) -> Entered<'_> {
        Entered { recorder: self, open: self.open(call) }
    }

    #[inline(always)]
    fn open(&self, call: &Call) -> Option<Open<'_>> {
        if !self.is_on() {
            return None;
        }
        let start = self.clock.now();
        let place = self.place(call)?;
        let sequence = self.next_sequence(call);
        let thread = self.thread();
        let lane = self.claim_lane(thread);
        if let Some(lane) = lane {
            lane[lane::AWAITED_COUNT].store(0, Relaxed);
            store(lane, pack_lane(start, thread, place.site(), &arguments(call, sequence)));
        }
        let sampled = sequence != 0
            && call.communicator.ranks > 1
            && !matches!(call.function.kind(), Kind::Collective(_, Form::Nonblocking | Form::Persistent))
            && sampler::takes(&self.tables, place.site(), sample_depth(call.communicator.id, sequence));
        Some(Open { call: *call, place, lane, start, sequence, thread, sampled, sent: 0, received: 0 })
    }

    #[inline(always)]
    fn next_sequence(&self, call: &Call) -> u64 {
        match self.tables.communicators.get(usize::from(call.communicator.entry)) {
            Some(record) if call.communicator.entry != 0 && call.function.is_ordered() => {
                // MPI forbids concurrent collectives on one communicator.
                let sequence = record[communicator::SEQUENCE].load(Relaxed).wrapping_add(1);
                record[communicator::SEQUENCE].store(sequence, Relaxed);
                sequence
            }
            _ => 0,
        }
    }

    #[inline(always)]
    pub(super) fn thread(&self) -> u32 {
        if !self.concurrent {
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
    #[inline(always)]
    fn claim_lane(&self, thread: u32) -> Option<&Lane> {
        /// Not free, and no valid seal.
        const CLAIMED: u64 = 2;
        (0..LANES).filter_map(|step| self.tables.lanes.get((thread as usize + step) % LANES)).find(|lane| {
            let seal = &lane[lane::SEAL];
            // Pairs with the release in `Entered::drop`.
            seal.load(Relaxed) == 0 && (!self.concurrent || seal.compare_exchange(0, CLAIMED, Acquire, Relaxed).is_ok())
        })
    }

    /// Returns the value before.
    #[inline(always)]
    pub(super) fn add(&self, counter: &AtomicU64, amount: u64) -> u64 {
        if self.concurrent {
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
        row.is_some_and(|row| self.count_operation(row, operation))
    }

    #[inline(always)]
    fn count_operation(&self, row: &[AtomicU64; row::WORDS], call: &Call) -> bool {
        if call.size.is_none() {
            return false;
        }
        self.add(&row[row::OPERATIONS], 1);
        if call.sent != 0 {
            self.add(&row[row::SENT], call.sent);
        }
        if call.received != 0 {
            self.add(&row[row::RECEIVED], call.received);
        }
        if let Peer::Rank(rank) = call.peer
            && let Some(totals) = self.tables.peers.get(rank as usize)
        {
            let (at, bytes) = match call.function.kind() {
                Kind::Send => (peer::SENT, call.sent),
                Kind::Receive => (peer::RECEIVED, call.received),
                Kind::Exchange if call.incoming => (peer::RECEIVED, call.received),
                Kind::Exchange => (peer::SENT, call.sent),
                Kind::OneSided => {
                    self.add(&totals[peer::ONE_SIDED + 2], call.received);
                    (peer::ONE_SIDED, call.sent)
                }
                _ => return true,
            };
            self.add(&totals[at], 1);
            self.add(&totals[at + 1], bytes);
        }
        true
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
    fn keep_sample(&self, sample: SampleRecord) {
        self.with_books(|books| books.sampler.keep(&self.tables, sample));
    }
}

#[inline(always)]
fn arguments(call: &Call, sequence: u64) -> Arguments {
    Arguments {
        function: call.function,
        communicator: (call.communicator != CommunicatorRef::NONE).then_some(call.communicator.id),
        sequence: (sequence != 0).then_some(sequence),
        peer: call.peer,
        tag: call.tag,
        op: call.op,
        bytes: call.size.unwrap_or(call.sent.max(call.received)),
    }
}

/// A call in progress. Dropping it without leaving counts nothing.
#[must_use]
pub struct Entered<'a> {
    recorder: &'a Recorder,
    /// `None` when recording is off.
    open: Option<Open<'a>>,
}

struct Open<'a> {
    call: Call,
    place: Place,
    lane: Option<&'a Lane>,
    start: u64,
    sequence: u64,
    thread: u32,
    sampled: bool,
    /// What operations of other rows moved during this call.
    sent: u64,
    received: u64,
}

impl Entered<'_> {
    /// The call's number among the ordered calls on its communicator, from 1.
    #[inline(always)]
    pub fn sequence(&self) -> Option<u64> {
        self.open.as_ref().map(|open| open.sequence).filter(|sequence| *sequence != 0)
    }

    /// Shows that this call waits for the request that `origin` made, which had this sequence number.
    #[inline]
    pub fn awaits(&self, origin: &Call, sequence: Option<u64>) {
        let Some(Open { lane: Some(lane), start, .. }) = self.open else { return };
        let count = lane[lane::AWAITED_COUNT].load(Relaxed) as usize;
        if count < lane::MAX_AWAITED {
            let words = pack_awaited(start, &arguments(origin, sequence.unwrap_or(0)));
            store(&lane[lane::AWAITED + count * lane::AWAITED_WORDS..], words);
        }
        lane[lane::AWAITED_COUNT].store(count as u64 + 1, Relaxed);
    }

    /// Counts an operation that this call started or completed, in the row of the call that made the request.
    #[inline]
    pub fn operation(&mut self, operation: &Call) {
        if let Some(open) = &mut self.open
            && self.recorder.count_apart(operation)
        {
            open.sent = open.sent.wrapping_add(operation.sent);
            open.received = open.received.wrapping_add(operation.received);
        }
    }

    /// Counts the call as it turned out, for one whose peer, tag or size was not known on entering.
    #[inline(always)]
    pub fn leave_as(mut self, call: &Call) {
        if let Some(open) = &mut self.open
            && self.recorder.is_on()
            && let Some(place) = self.recorder.place(call)
        {
            (open.call, open.place) = (*call, place);
        }
        self.leave();
    }

    /// Counts the call and its time, but no bytes.
    #[cold]
    pub fn leave_failed(mut self) {
        if let Some(open) = &mut self.open {
            open.sampled = false;
            let call = Call { size: None, ..open.call };
            self.leave_as(&call);
        }
    }

    /// Counts the call as it was described on entering.
    #[inline(always)]
    pub fn leave(self) {
        let recorder = self.recorder;
        let Some(open) = self.open.as_ref().filter(|_| recorder.is_counting()) else { return };
        let Open { call, place, start, sequence, .. } = *open;
        let Some(row) = recorder.tables.rows.get(place.row()) else { return };
        let ticks = recorder.clock.now().saturating_sub(start);
        recorder.add(&row[row::CALLS], 1);
        recorder.add(&row[row::TICKS], ticks);
        let (sent, received) = if recorder.count_operation(row, &call) { (call.sent, call.received) } else { (0, 0) };
        if let Some(buckets) = recorder.tables.histograms.get(place.histogram()) {
            recorder.add(&buckets[histogram::bucket(ticks)], 1);
        }
        let (function, site, envelope) = (call.function, place.site(), pack_envelope(call.peer, call.tag));
        recorder.log(EventRecord {
            function,
            site,
            communicator: call.communicator.label,
            thread: open.thread as u16,
            sequence,
            envelope,
            start,
            ticks,
            sent: open.sent.wrapping_add(sent),
            received: open.received.wrapping_add(received),
        });
        if open.sampled {
            let synchronizing = function.synchronizes() && (function == Function::Barrier || call.size != Some(0));
            let CommunicatorRef { id: communicator, ranks, .. } = call.communicator;
            let sample =
                SampleRecord { communicator, sequence, function, synchronizing, site, ranks, envelope, start, ticks };
            recorder.keep_sample(sample);
        }
    }
}

impl Drop for Entered<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(Open { lane: Some(lane), .. }) = self.open
            && self.recorder.is_own_process()
        {
            // Pairs with the acquire in `Recorder::claim_lane`.
            lane[lane::SEAL].store(0, Release);
        }
    }
}
