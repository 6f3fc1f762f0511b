//! A call in progress, as a hook holds it.

use std::borrow::Borrow;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::calls::{Lane, Turn};
use super::mapping::store;
use super::{Arrived, Bytes, Movement, Prepared, Recorder, Shown};
use crate::format::{lane, pack_awaited};
use crate::{Call, Function, Link};

impl Recorder {
    /// Shows a call as in progress and starts its clock. An [ordered](crate::Function::is_ordered) call takes the next
    /// sequence number of its communicator, even while paused, so that ranks stay in step.
    #[inline(always)]
    pub fn enter(&self, call: &Call) -> Entered<'_> {
        let call = self.prepare(call);
        let turn = match &call {
            Some(call) => self.begin(call),
            None => Turn::default(),
        };
        Entered { recorder: self, call, turn, others: Bytes::NONE }
    }

    /// The same for a call that has been prepared.
    #[inline(always)]
    pub fn enter_prepared<'a, 'c>(&'a self, call: &'c Prepared<'a>) -> Entered<'a, &'c Prepared<'a>> {
        Entered { recorder: self, call: Some(call), turn: self.begin(call), others: Bytes::NONE }
    }
}

/// A new list of the requests that a call waits for.
#[must_use]
#[derive(Clone)]
pub struct Awaited<'a> {
    lane: Option<&'a Lane>,
    start: u64,
    count: u64,
    /// What is left of the lane's own records, and then of the further ones.
    rooms: std::slice::Iter<'a, AwaitedRecord>,
    further: &'a [AwaitedRecord],
}

type AwaitedRecord = [AtomicU64; lane::AWAITED_WORDS];

impl Awaited<'_> {
    /// Adds the request that `origin` made, which had this sequence number.
    #[inline(always)]
    pub fn with(mut self, origin: impl Into<Shown>, sequence: Option<u64>) -> Self {
        if self.rooms.len() == 0 {
            std::hint::cold_path();
            self.rooms = std::mem::take(&mut self.further).iter();
        }
        if let Some(room) = self.rooms.next() {
            store(room, pack_awaited(self.start, origin.into().arguments(sequence.unwrap_or(0))));
        }
        Self { count: self.count + 1, ..self }
    }

    #[inline(always)]
    pub fn show(self) {
        self.lane.inspect(|lane| lane[lane::AWAITED_COUNT].store(self.count, Relaxed));
    }
}

/// A call in progress. One that is dropped, as by an exception from the program's error handler, counts as failed.
#[must_use]
pub struct Entered<'a, C: Borrow<Prepared<'a>> = Prepared<'a>> {
    recorder: &'a Recorder,
    /// `None` when recording is off, and once it has ended.
    call: Option<C>,
    pub(super) turn: Turn<'a>,
    /// What operations of other rows have sent and received during it.
    others: Bytes,
}

impl<'a, C: Borrow<Prepared<'a>>> Entered<'a, C> {
    /// The call's number among the ordered calls on its communicator, from 1.
    #[inline(always)]
    pub fn sequence(&self) -> Option<u64> {
        Some(self.turn.sequence).filter(|sequence| *sequence != 0)
    }

    /// When it began, for [`Link::Received`](crate::Link::Received).
    #[inline(always)]
    pub fn start(&self) -> u64 {
        self.turn.start
    }

    /// What it moves, until it has ended.
    #[inline(always)]
    pub fn movement(&self) -> Option<&Movement<'a>> {
        self.call.as_ref().map(|call| &call.borrow().movement)
    }

    #[inline(always)]
    pub fn awaited(&self) -> Awaited<'a> {
        let Self { recorder, call: Some(call), turn: Turn { lane: Some(lane), start, .. }, .. } = self else {
            return Awaited { lane: None, start: 0, count: 0, rooms: [].iter(), further: &[] };
        };
        // A call that waits for any one of its requests is made again for each, and a few say why it hangs.
        let lists_all = call.borrow().movement.function == Function::Waitall;
        Awaited {
            lane: Some(lane),
            start: *start,
            count: 0,
            rooms: lane[lane::AWAITED..].as_chunks().0[..lane::MAX_AWAITED].iter(),
            further: if lists_all { &recorder.tables.requests } else { &[] },
        }
    }

    /// Counts an operation that this call started or completed, in the row of the call that made the request.
    #[inline(always)]
    pub fn operation(&mut self, movement: &Movement) {
        self.include(self.recorder.count_apart(movement));
    }

    /// Adds the bytes of operations that have been [counted](Recorder::count_apart) during this call.
    #[inline(always)]
    pub fn include(&mut self, bytes: Bytes) {
        self.others = self.others + bytes;
    }

    /// Counts the call as one that has succeeded and has turned out to move this.
    #[inline(always)]
    pub fn leave_moving(&mut self, movement: &Movement<'a>) {
        if let Some(call) = self.call.take() {
            self.recorder.finish(&call.borrow().moving(*movement), self.turn, true, Bytes::NONE);
        }
    }

    /// Counts the call as a receive that has succeeded, and ties it to its message.
    #[inline(always)]
    pub fn leave_receiving(&mut self, arrived: Arrived) {
        #[inline(never)]
        fn leave_with_other<'a>(recorder: &'a Recorder, call: &Prepared<'a>, arrived: Arrived, turn: Turn) {
            match recorder.arrival(&call.movement, arrived) {
                Some(message) => leave(recorder, &call.moving(message), turn),
                None => recorder.release_lane(turn.lane),
            }
        }
        #[inline(always)]
        fn leave(recorder: &Recorder, call: &Prepared, turn: Turn) {
            let at = turn.start;
            recorder.link_message(&call.movement, move |message| Link::Received(message, at));
            recorder.finish(call, turn, true, Bytes::NONE);
        }
        match self.call.take().as_ref().map(C::borrow) {
            Some(call) if call.movement.expects(arrived) => leave(self.recorder, call, self.turn),
            Some(call) => leave_with_other(self.recorder, call, arrived, self.turn),
            None => {}
        }
    }

    /// Counts nothing.
    pub fn withdraw(mut self) {
        self.recorder.release_lane(self.call.take().and(self.turn.lane));
    }

    /// Counts the call as it was described on entering.
    #[inline(always)]
    pub fn leave(mut self) {
        self.end(true);
    }

    /// [`Self::leave`] for a call that may have failed, and then counts no bytes.
    #[inline(always)]
    pub fn end(&mut self, succeeded: bool) {
        if let Some(call) = self.call.take() {
            self.recorder.finish(call.borrow(), self.turn, succeeded, self.others);
        }
    }
}

impl<'a, C: Borrow<Prepared<'a>>> Drop for Entered<'a, C> {
    /// If it read more than three words, the compiler would keep every call's `Entered` in memory for it.
    #[inline(always)]
    fn drop(&mut self) {
        if let (Some(call), Some(lane)) = (&self.call, self.turn.lane) {
            self.recorder.abandon(call.borrow(), lane);
        }
    }
}
