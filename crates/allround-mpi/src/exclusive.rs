//! Values that one thread at a time uses, and that need no lock unless threads may be in MPI at once.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use allround_guest::{Bias, Inside, Sharing, thread_pointer};

/// 0 until threads may be in MPI at once, and then the one that keeps the [`Unshared`] values.
static KEEPER: AtomicUsize = AtomicUsize::new(0);
const NOBODY: usize = usize::MAX;

/// Called while one thread is in MPI, before others may be. It keeps the unshared values if none `has_been_used`.
pub fn expect_threads(has_been_used: bool) {
    let _ = KEEPER.compare_exchange(0, if has_been_used { NOBODY } else { thread_pointer() }, Relaxed, Relaxed);
}

/// Whether threads may be in MPI at once.
#[inline(always)]
pub fn has_threads() -> bool {
    KEEPER.load(Relaxed) != 0
}

/// That of a counter which only the program's threads change, within its calls.
#[inline(always)]
pub fn sharing() -> Sharing {
    if has_threads() { Sharing::Threads } else { Sharing::Alone }
}

/// Only for the program's threads, within its calls.
pub struct Exclusive<T> {
    bias: Bias,
    lock: Mutex<()>,
    value: UnsafeCell<T>,
}

// SAFETY: either the bias and the lock order its users, or the program does, as MPI demands of it at the lower thread levels.
unsafe impl<T: Send> Sync for Exclusive<T> {}

pub struct Guard<'a, T> {
    value: &'a mut T,
    _permit: Option<Permit<'a>>,
}

#[expect(dead_code, reason = "each is held for its drop")]
enum Permit<'a> {
    Biased(Inside<'a>),
    Locked(MutexGuard<'a, ()>),
}

impl<T> Exclusive<T> {
    pub const fn new(value: T) -> Self {
        Self { bias: Bias::new(), lock: Mutex::new(()), value: UnsafeCell::new(value) }
    }

    /// As with a mutex, a thread must not take it twice.
    #[inline(always)]
    pub fn take(&self) -> Guard<'_, T> {
        let permit = has_threads().then(|| self.permit());
        // SAFETY: see the `Sync` implementation.
        Guard { value: unsafe { &mut *self.value.get() }, _permit: permit }
    }

    #[cold]
    #[inline(never)]
    fn permit(&self) -> Permit<'_> {
        self.bias.enter().map_or_else(|| Permit::Locked(allround_guest::lock(&self.lock)), Permit::Biased)
    }
}

/// A value that all threads but one do without, where they may be in MPI at once. Only for the program's threads, within its calls.
pub struct Unshared<T>(T);

// SAFETY: the program orders its calls, as MPI demands of it at the lower thread levels. At the highest, one thread has it,
// whose pointer another can get only once it has ended.
unsafe impl<T: Send> Sync for Unshared<T> {}

impl<T> Unshared<T> {
    pub const fn new(value: T) -> Self {
        Self(value)
    }

    #[inline(always)]
    pub fn get(&self) -> Option<&T> {
        (!has_threads() || KEEPER.load(Relaxed) == thread_pointer()).then_some(&self.0)
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        self.value
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        self.value
    }
}
