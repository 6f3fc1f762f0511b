//! Waking a rank: its waiting threads through a [`Doorbell`], and its background thread through a [`Wakeup`].

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use rustix::thread::futex::{self, Flags, Timespec};

/// What a sleeper wants to be woken for.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Reason {
    Message = 1,
    Room = 2,
}

/// A futex whose bits are the reasons that someone sleeps for.
///
/// Ringing has no fence, which would stall every send until its cache line was owned. A ring can therefore miss a
/// sleeper who announces within nanoseconds of the message, so every sleep is timed, and a miss costs one nap.
#[repr(transparent)]
pub struct Doorbell(AtomicU32);

impl Doorbell {
    #[inline]
    pub fn ring(&self, reason: Reason) {
        if self.0.load(Ordering::Relaxed) & reason as u32 != 0 {
            self.wake();
        }
    }

    #[cold]
    fn wake(&self) {
        if self.0.swap(0, Ordering::SeqCst) != 0 {
            let _ = futex::wake(&self.0, Flags::empty(), i32::MAX as u32);
        }
    }

    /// Asks to be woken by a message, and by room if `needs_room`. Look for work once more, then [`Doorbell::sleep`].
    pub fn announce(&self, needs_room: bool) -> u32 {
        let reasons = Reason::Message as u32 | if needs_room { Reason::Room as u32 } else { 0 };
        self.0.fetch_or(reasons, Ordering::SeqCst) | reasons
    }

    /// Sleeps for at most `nap`, and not at all if the doorbell has rung since `announce` returned `announced`.
    pub fn sleep(&self, announced: u32, nap: Duration) {
        let timeout = Timespec { tv_sec: nap.as_secs() as _, tv_nsec: nap.subsec_nanos() as _ };
        let _ = futex::wait(&self.0, Flags::empty(), announced, Some(&timeout));
    }
}

/// How a rank's parked background thread is called to work, by the rank itself or by a peer that waits for it.
#[repr(C)]
pub struct Wakeup {
    unattended: AtomicU32,
    knocked: AtomicU32,
    called: AtomicU32,
}

impl Wakeup {
    /// Publishes whether the rank has operations in flight that none of its threads is advancing.
    #[inline]
    pub fn set_unattended(&self, unattended: bool) {
        self.unattended.store(unattended.into(), Ordering::Relaxed);
    }

    /// For a waiting peer, which repeats this for as long as it waits.
    pub fn call_if_unattended(&self) {
        if self.unattended.load(Ordering::Relaxed) != 0 {
            self.call();
        }
    }

    /// For a peer that has a small message and no room for it. The rank should then empty its channels.
    pub fn knock(&self) {
        if !self.is_knocked() {
            self.knocked.store(1, Ordering::Relaxed);
        }
    }

    #[inline]
    pub fn is_knocked(&self) -> bool {
        self.knocked.load(Ordering::Relaxed) != 0
    }

    /// A peer that still has no room will knock again.
    pub fn forget_knock(&self) {
        self.knocked.store(0, Ordering::Relaxed);
    }

    pub fn call(&self) {
        // Pairs with the swap in `park`.
        if self.called.swap(1, Ordering::Release) == 0 {
            let _ = futex::wake(&self.called, Flags::empty(), 1);
        }
    }

    /// Sleeps until called. A call made earlier counts.
    pub fn park(&self) {
        while self.called.swap(0, Ordering::Acquire) == 0 {
            let _ = futex::wait(&self.called, Flags::empty(), 0, None);
        }
    }
}
