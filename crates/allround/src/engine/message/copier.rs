//! How large data travels between two cores. Each way is twice as fast as the others on some machine, and a virtual
//! machine hides which one it is, so the sender times them as it goes. Its choice never changes a result.
//!
//! | Way | Wins when |
//! |---|---|
//! | ordinary stores into a message | the cores share a cache |
//! | streaming stores into a message | they do not, so that memory is nearer than the other core |
//! | [CMA](super::cma), in which the receiver reads through the kernel | that one copy costs less than these two |

use std::sync::atomic::{Ordering, fence};
use std::time::{Duration, Instant};

use allround_reduce::copy_streaming;

/// The least bytes for which streaming stores are tried.
const STREAMING_FROM: usize = 4 << 10;

/// Outputs are written past the caches if a node's ranks would have so many bytes of them, which their shared cache cannot
/// hold beside the inputs. One that a core's own cache can hold never is.
const BYPASS_FROM_IN_ALL: usize = 16 << 20;
const CORE_CACHE: usize = 2 << 20;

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

pub(crate) struct Copier {
    /// What the thresholds are divided by. It is 1, except in tests.
    pub scale: usize,
    /// Whether sender and receiver take turns on one core, so that their copies add up.
    pub is_oversubscribed: bool,
    bypass_from: usize,
    streaming: Ballot,
    /// For streams whose read replaces one copy, two, or more.
    cma: [Ballot; 3],
    /// The first half of a trial of streaming.
    ordinary_cost: Option<f32>,
    /// What filling a message cost in the last trial.
    fill_cost: f32,
}

impl Copier {
    /// For a node of so many ranks.
    pub fn new(ranks: usize, is_oversubscribed: bool) -> Self {
        Self {
            scale: 1,
            is_oversubscribed,
            bypass_from: (BYPASS_FROM_IN_ALL / ranks.max(2)).max(CORE_CACHE),
            streaming: Ballot::new(),
            cma: [const { Ballot::new() }; _],
            ordinary_cost: None,
            fill_cost: 0.0,
        }
    }

    /// Takes every way at sizes that are smaller by `scale`, and holds no trial.
    #[cfg(test)]
    pub fn fixed(scale: usize) -> Self {
        let always = || Ballot { lead: 1, until_trial: u32::MAX };
        Self {
            scale,
            streaming: always(),
            cma: std::array::from_fn(|_| always()),
            fill_cost: f32::INFINITY,
            ..Self::new(2, false)
        }
    }

    /// Whether an output of this size should be written past the caches.
    #[inline]
    pub fn bypasses_cache(&self, bytes: usize) -> bool {
        bytes * self.scale >= self.bypass_from
    }

    fn cma(&mut self, copies: u16) -> &mut Ballot {
        &mut self.cma[usize::from(copies).clamp(1, 3) - 1]
    }

    /// Decides for one stream, whose read would replace so many `copies` on one core. A trial goes the way that is out of
    /// favour, which keeps both costs fresh. A yes stands until it is counted, so that the fast path can ask too.
    pub(super) fn favours_cma(&mut self, copies: u16) -> bool {
        let is_trial = self.fill_cost > 0.0 && self.cma(copies).until_trial <= 1;
        let favours = self.cma(copies).is_for() != is_trial;
        if !favours {
            self.count_choice(copies);
        }
        favours
    }

    pub(super) fn count_choice(&mut self, copies: u16) {
        if self.fill_cost > 0.0 && self.cma(copies).wants_trial() {
            self.cma(copies).postpone();
            self.streaming.until_trial = 0;
        }
    }

    /// Learns how long a receiver took to read.
    pub(super) fn learn_from_cma(&mut self, bytes: usize, time: Duration, copies: u16) {
        let is_quicker = bytes > 0 && cost(time, bytes) < f32::from(copies) * self.fill_cost;
        self.cma(copies).vote(is_quicker);
    }

    /// Copies into a message.
    ///
    /// # Safety
    /// As for `ptr::copy_nonoverlapping`, unless `bytes` is 0.
    #[inline(always)]
    pub unsafe fn fill(&mut self, to: *mut u8, from: *const u8, bytes: usize) {
        // SAFETY: both ways copy exactly these bytes, between buffers that the caller keeps apart.
        unsafe {
            if bytes >= STREAMING_FROM {
                self.fill_large(to, from, bytes);
            } else {
                allround_reduce::copy(to, from, bytes);
            }
        }
    }

    #[inline(never)]
    unsafe fn fill_large(&mut self, to: *mut u8, from: *const u8, bytes: usize) {
        // SAFETY: `fill` has passed on buffers of `bytes` that do not overlap.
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
                self.fill_cost = cost.min(ordinary);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many streams in 1,000 go by CMA.
    fn share(copier: &mut Copier, nanoseconds: u64, copies: u16) -> usize {
        let goes_by_cma = |_: &u32| {
            let favours = copier.favours_cma(copies);
            if favours {
                copier.count_choice(copies);
                copier.learn_from_cma(1000, Duration::from_nanos(nanoseconds), copies);
            }
            favours
        };
        (0..4000).filter(goes_by_cma).count() / 4
    }

    #[test]
    fn cma_follows_its_cost_as_it_changes() {
        let copier = &mut Copier { fill_cost: 0.1, ..Copier::new(2, false) };
        assert!(share(copier, 150, 2) > 950);
        assert!(share(copier, 150, 1) < 50);
        assert!(share(copier, 50, 1) > 750);
        assert!(share(copier, 250, 2) < 50);
        assert!(share(copier, 250, 7) > 750);
        assert!(share(copier, 250, 2) < 50, "a scatter's verdict is not that of an exchange");
    }
}
