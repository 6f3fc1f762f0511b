//! The engine's lock. Unlocking is a plain store, so unlike a futex it does not wait for messages just written to
//! leave the core. Nobody sleeps while holding it.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

pub(crate) struct Lock<T> {
    held: AtomicBool,
    /// Threads in [`Lock::lock`]. Those that only poll stand back for them.
    queued: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: one thread at a time reaches the value.
unsafe impl<T: Send> Sync for Lock<T> {}

pub(crate) struct Guard<'a, T>(&'a Lock<T>);

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        Self { held: AtomicBool::new(false), queued: AtomicU32::new(0), value: UnsafeCell::new(value) }
    }

    #[inline]
    fn take(&self) -> Option<Guard<'_, T>> {
        // Pairs with the store in `drop`.
        (!self.held.swap(true, Ordering::Acquire)).then(|| Guard(self))
    }

    #[inline]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        (self.queued.load(Ordering::Relaxed) == 0).then(|| self.take())?
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        self.take().unwrap_or_else(|| self.queue())
    }

    #[cold]
    fn queue(&self) -> Guard<'_, T> {
        self.queued.fetch_add(1, Ordering::Relaxed);
        let mut tries = 0u32;
        let guard = loop {
            match self.take() {
                Some(guard) => break guard,
                None if tries < 1000 => std::thread::yield_now(),
                // A yield does nothing for a holder of lower priority on the same core.
                None => std::thread::sleep(Duration::from_micros(50)),
            }
            tries = tries.saturating_add(1);
        };
        self.queued.fetch_sub(1, Ordering::Relaxed);
        guard
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this guard is the only one.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard is the only one.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.0.held.store(false, Ordering::Release);
    }
}
