//! Counters that need an atomic addition only where threads may add at once.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Who may change a counter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    /// One thread at a time.
    Alone,
    Threads,
}

impl Sharing {
    /// Returns the value before. The sum wraps.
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
    pub fn add_any(self, counter: &AtomicU64, amount: u64) {
        if self == Self::Alone || amount != 0 {
            self.add(counter, amount);
        }
    }
}
