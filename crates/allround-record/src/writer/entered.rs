//! A call in progress, as a hook holds it.

use std::borrow::Borrow;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::calls::Lane;
use super::mapping::store;
use super::{Prepared, Recorder, Shown, Visit};
use crate::format::{lane, pack_awaited};
use crate::{Call, Function};

impl Recorder {
    /// Shows a call as in progress and starts its clock. An [ordered](crate::Function::is_ordered) call takes the next
    /// sequence number of its communicator, even while paused, so that ranks stay in step.
    #[inline(always)]
    pub fn enter(&self, call: &Call) -> Entered<'_> {
        match self.prepare(call) {
            Some(call) => Entered { recorder: self, visit: self.begin(&call), call: Some(call) },
            None => Entered { recorder: self, visit: Visit::NONE, call: None },
        }
    }

    /// The same for a call that has been prepared.
    #[inline(always)]
    pub fn enter_prepared<'a, 'c>(&'a self, call: &'c Prepared<'a>) -> Entered<'a, &'c Prepared<'a>> {
        Entered { recorder: self, visit: self.begin(call), call: Some(call) }
    }
}

/// The requests that a call waits for. They show once this is dropped.
pub struct Awaited<'a> {
    lane: Option<&'a Lane>,
    start: u64,
    count: usize,
    own: &'a [[AtomicU64; lane::AWAITED_WORDS]],
    further: &'a [[AtomicU64; lane::AWAITED_WORDS]],
}

impl Awaited<'_> {
    /// Adds the request that `origin` made, which had this sequence number.
    #[inline(always)]
    pub fn add(&mut self, origin: Shown, sequence: Option<u64>) {
        let room = self.own.get(self.count).or_else(|| self.further.get(self.count.wrapping_sub(lane::MAX_AWAITED)));
        if let Some(room) = room {
            store(room, pack_awaited(self.start, origin.arguments(sequence.unwrap_or(0))));
        }
        self.count += 1;
    }
}

impl Drop for Awaited<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(lane) = self.lane {
            lane[lane::AWAITED_COUNT].store(self.count as u64, Relaxed);
        }
    }
}

/// A call in progress. One that is dropped, as by an exception from the program's error handler, counts as failed.
#[must_use]
pub struct Entered<'a, C: Borrow<Prepared<'a>> = Prepared<'a>> {
    recorder: &'a Recorder,
    /// `None` when recording is off.
    call: Option<C>,
    visit: Visit<'a>,
}

impl<'a, C: Borrow<Prepared<'a>>> Entered<'a, C> {
    /// The call's number among the ordered calls on its communicator, from 1.
    #[inline(always)]
    pub fn sequence(&self) -> Option<u64> {
        self.visit.sequence()
    }

    /// When it began, for [`Link::Received`].
    #[inline(always)]
    pub fn start(&self) -> u64 {
        self.visit.start
    }

    /// Shows that this call waits for the request that `origin` made, which had this sequence number.
    #[inline(always)]
    pub fn awaits(&self, origin: impl Into<Shown>, sequence: Option<u64>) {
        self.awaited().add(origin.into(), sequence);
    }

    /// The list of what this call waits for, to which many can be added in one go.
    #[inline(always)]
    pub fn awaited(&self) -> Awaited<'a> {
        let Visit { lane, start, .. } = self.visit;
        // A call that waits for any one of its requests is made again for each, and a few say why it hangs.
        let lists_all = self.call.as_ref().is_some_and(|call| call.borrow().function == Function::Waitall);
        let own = lane.map_or(&[][..], |lane| &lane[lane::AWAITED..].as_chunks().0[..lane::MAX_AWAITED]);
        let further = if lists_all && lane.is_some() { &*self.recorder.tables.requests } else { &[] };
        let count = lane.map_or(0, |lane| lane[lane::AWAITED_COUNT].load(Relaxed) as usize);
        Awaited { lane, start, count, own, further }
    }

    /// Empties the list of what this call waits for.
    pub fn awaits_nothing(&self) {
        if let Some(lane) = self.visit.lane {
            lane[lane::AWAITED_COUNT].store(0, Relaxed);
        }
    }

    /// Counts an operation that this call started or completed, in the row of the call that made the request.
    #[inline(always)]
    pub fn operation(&mut self, origin: &Prepared) {
        self.recorder.count_apart(origin, (&mut self.visit.sent, &mut self.visit.received));
    }

    /// Counts the call as it turned out, for one whose peer, tag or size was not known on entering. Nothing may follow.
    #[inline(always)]
    pub fn leave_as(&mut self, call: &Prepared) {
        self.recorder.finish(call, &mut self.visit, true);
    }

    /// Counts nothing.
    pub fn withdraw(mut self) {
        self.recorder.release_lane(&mut self.visit);
    }

    /// Counts the call as it was described on entering.
    #[inline(always)]
    pub fn leave(mut self) {
        self.end(true);
    }

    /// [`Self::leave`] where it lies, since moving it takes time. One that has failed counts no bytes. Nothing may follow.
    #[inline(always)]
    pub fn end(&mut self, succeeded: bool) {
        if let Some(call) = &self.call {
            self.recorder.finish(call.borrow(), &mut self.visit, succeeded);
        }
    }
}

impl<'a, C: Borrow<Prepared<'a>>> Drop for Entered<'a, C> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.visit.lane.is_some() {
            self.end(false);
        }
    }
}
