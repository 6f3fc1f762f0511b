//! Counters and flags that need an atomic instruction only once several threads may change them at the same time.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use crate::Bias;

static BIAS: Bias = Bias::new();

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
        let alone = || {
            let before = counter.load(Relaxed);
            counter.store(before.wrapping_add(amount), Relaxed);
            before
        };
        self.either(alone, || counter.fetch_add(amount, Relaxed))
    }

    /// Sets a word that is 0 to `mark`, and says whether it has. Whoever clears it again does so with a release.
    #[inline(always)]
    pub fn claim(self, word: &AtomicU64, mark: u64) -> bool {
        let alone = || (word.load(Relaxed) == 0).then(|| word.store(mark, Relaxed)).is_some();
        self.either(alone, || word.compare_exchange(0, mark, Acquire, Relaxed).is_ok())
    }

    #[inline(always)]
    fn either<R>(self, alone: impl FnOnce() -> R, atomically: impl FnOnce() -> R) -> R {
        match self {
            Self::Alone => alone(),
            Self::Threads => {
                std::hint::cold_path();
                match BIAS.enter() {
                    Some(_inside) => alone(),
                    None => atomically(),
                }
            }
        }
    }

    /// For an amount that is often 0, which is not worth an atomic addition.
    #[inline(always)]
    pub fn add_any(self, counter: &AtomicU64, amount: u64) {
        if self == Self::Alone || amount != 0 {
            self.add(counter, amount);
        }
    }
}
