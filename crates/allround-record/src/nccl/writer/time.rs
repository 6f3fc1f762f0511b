//! Nanoseconds on the file's clock, at the cost of the processor's counter where that can be trusted.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::format::RATE_PLACES;
use crate::writer::clock::Clock;

pub(super) struct Time {
    counter: Clock,
    rate: AtomicU64,
    /// How much earlier than the file's clock the counter began.
    lead: u64,
}

impl Time {
    /// The longer ago `counter` was started, the better its rate is known.
    pub fn new(counter: Clock, file: Clock) -> Self {
        Self { counter, rate: counter.rate().into(), lead: file.since(counter) }
    }

    /// Never 0, which stands for "not yet".
    #[inline(always)]
    pub fn now(&self) -> u64 {
        let nanoseconds = (u128::from(self.counter.now()) * u128::from(self.rate.load(Relaxed))) >> RATE_PLACES;
        (nanoseconds as u64).saturating_sub(self.lead).max(1)
    }

    /// The first call may move the time by some microseconds, and later ones by far less.
    pub fn refine(&self) {
        self.rate.store(self.counter.rate(), Relaxed);
    }
}
