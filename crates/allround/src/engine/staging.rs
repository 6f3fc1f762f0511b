//! How large data travels between two cores. Each way is twice as fast as the others on some machine, and a virtual
//! machine hides which one it is, so the sender times them as it goes. Its choice never changes a result.
//!
//! | Way | Wins when |
//! |---|---|
//! | ordinary stores into a message | the cores share a cache |
//! | streaming stores into a message | they do not, so that memory is nearer than the other core |
//! | a loan, which the receiver reads through the kernel | that one copy costs less than these two |

use std::sync::atomic::{Ordering, fence};
use std::time::{Duration, Instant};

use allround_reduce::copy_streaming;

/// Follows the majority of recent trials, and holds fewer of them while they agree.
struct Ballot {
    lead: i8,
    until_trial: u32,
}

impl Ballot {
    const SETTLED: i8 = 3;

    const fn new() -> Self {
        Self { lead: -1, until_trial: 1 }
    }

    #[inline]
    fn is_for(&self) -> bool {
        self.lead > 0
    }

    #[inline]
    fn wants_trial(&mut self) -> bool {
        self.until_trial = self.until_trial.saturating_sub(1);
        self.until_trial == 0
    }

    fn postpone(&mut self) {
        self.until_trial = if self.lead.abs() == Self::SETTLED { 384 } else { 6 };
    }

    fn vote(&mut self, in_favour: bool) {
        self.lead = (self.lead + if in_favour { 1 } else { -1 }).clamp(-Self::SETTLED, Self::SETTLED);
    }
}

/// Nanoseconds for each byte.
fn cost(time: Duration, bytes: usize) -> f32 {
    time.as_nanos() as f32 / bytes as f32
}

pub(super) struct Staging {
    /// The least bytes for which streaming, a loan, and writing the output past the caches are considered.
    stream_from: usize,
    lend_from: usize,
    bypass_from: usize,
    /// Whether sender and receiver take turns on one core, so that their copies add up.
    pub crowded: bool,
    streaming: Ballot,
    lending: Ballot,
    /// The first half of a trial of streaming.
    ordinary_cost: Option<f32>,
    /// What filling a message cost in the last trial.
    staging_cost: f32,
}

impl Staging {
    /// Anything up to this size is one message.
    pub const SMALLEST_CHUNK: usize = 16 << 10;

    pub fn new(crowded: bool) -> Self {
        Self {
            stream_from: 4 << 10,
            lend_from: 128 << 10,
            bypass_from: 8 << 20,
            crowded,
            streaming: Ballot::new(),
            lending: Ballot::new(),
            ordinary_cost: None,
            staging_cost: 0.0,
        }
    }

    /// Takes every way at tiny sizes, and asks no clock.
    #[cfg(test)]
    pub fn fixed(lend_from: usize) -> Self {
        let always = || Ballot { lead: 1, until_trial: u32::MAX };
        let (streaming, lending, staging_cost) = (always(), always(), f32::INFINITY);
        Self { stream_from: 64, lend_from, bypass_from: 500, streaming, lending, staging_cost, ..Self::new(false) }
    }

    /// The size of the messages for a lane of `total` bytes. Each costs a round trip, so there are several only to
    /// keep both sides busy, which they are anyway in an `exchange` or on shared cores.
    #[inline]
    pub fn chunk(&self, total: usize, exchange: bool) -> usize {
        if self.crowded || exchange { usize::MAX } else { (total / 4).max(Self::SMALLEST_CHUNK).next_multiple_of(4096) }
    }

    /// Whether an output of this size should be written past the caches.
    #[inline]
    pub fn bypasses_cache(&self, bytes: usize) -> bool {
        bytes >= self.bypass_from
    }

    /// Whether a lane of this size is worth asking [`Staging::lends`] about.
    #[inline]
    pub fn may_lend(&self, bytes: usize) -> bool {
        bytes >= self.lend_from
    }

    /// Decides for one lane. A trial goes the way that is out of favour, which keeps both costs fresh.
    pub fn lends(&mut self) -> bool {
        let trial = self.staging_cost > 0.0 && self.lending.wants_trial();
        if trial {
            self.lending.postpone();
            self.streaming.until_trial = 0;
        }
        self.lending.is_for() != trial
    }

    /// Decides a lane against a loan, unless [`Staging::lends`] would grant one.
    pub fn passes_up_loan(&mut self) -> bool {
        let is_due = self.staging_cost > 0.0 && self.lending.until_trial <= 1;
        !self.lending.is_for() && !is_due && !self.lends()
    }

    /// Learns how long a borrower took. In an exchange each core makes both copies of a message; otherwise the two
    /// cores make one each, at the same time.
    pub fn repaid(&mut self, bytes: usize, time: Duration, exchange: bool) {
        let copies = if exchange || self.crowded { 2.0 } else { 1.0 };
        self.lending.vote(bytes > 0 && cost(time, bytes) < copies * self.staging_cost);
    }

    /// Copies into a message.
    ///
    /// # Safety
    /// As for `ptr::copy_nonoverlapping`, unless `bytes` is 0.
    #[inline(always)]
    pub unsafe fn stage(&mut self, to: *mut u8, from: *const u8, bytes: usize) {
        // SAFETY: as the caller vouches.
        unsafe {
            if bytes >= self.stream_from {
                self.stage_large(to, from, bytes);
            } else {
                allround_reduce::copy(to, from, bytes);
            }
        }
    }

    #[inline(never)]
    unsafe fn stage_large(&mut self, to: *mut u8, from: *const u8, bytes: usize) {
        // SAFETY: as the caller vouches.
        let copy = |streams| unsafe {
            if streams { copy_streaming(to, from, bytes) } else { to.copy_from_nonoverlapping(from, bytes) }
        };
        if !self.streaming.wants_trial() {
            return copy(self.streaming.is_for());
        }
        let start = Instant::now();
        copy(self.ordinary_cost.is_some());
        // The stores have yet to leave the core.
        fence(Ordering::SeqCst);
        let cost = cost(start.elapsed(), bytes);
        match self.ordinary_cost.take() {
            None => self.ordinary_cost = Some(cost),
            Some(ordinary) => {
                // The margin is for the memory bandwidth that streaming takes from other ranks.
                self.streaming.vote(1.1 * cost < ordinary);
                self.streaming.postpone();
                self.staging_cost = cost.min(ordinary);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn loans(staging: &mut Staging, nanoseconds: u64, exchange: bool) -> usize {
        let lend =
            |_: &u32| staging.lends() && (staging.repaid(1000, Duration::from_nanos(nanoseconds), exchange), true).1;
        (0..4000).filter(lend).count() / 4
    }

    #[test]
    fn loans_follow_their_cost_as_it_changes() {
        let staging = &mut Staging { staging_cost: 0.1, ..Staging::new(false) };
        assert!(loans(staging, 150, true) > 950);
        assert!(loans(staging, 150, false) < 50);
        assert!(loans(staging, 50, false) > 750);
        assert!(loans(staging, 250, true) < 50);
    }
}
