//! Biased locking. Many programs ask to call from all threads at once, and then call from one. That thread, the
//! *owner*, needs no atomic instruction until another comes and revokes the bias for good.
//!
//! The owner says that it is inside, and then looks whether it is still the owner. The other thread does the reverse, with a
//! `membarrier` in between, which stands for a fence in both. So at least one of them sees what the other has written.

use std::ffi::c_int;
use std::sync::Once;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};
use std::time::Duration;

use libc::{MEMBARRIER_CMD_PRIVATE_EXPEDITED, MEMBARRIER_CMD_QUERY, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED};

use crate::thread_pointer;

/// The owner's thread pointer, or one of the two values below.
static OWNER: AtomicUsize = AtomicUsize::new(NOBODY);
const NOBODY: usize = 0;
const REVOKING: usize = 1;

/// Goes before the lock or the atomic instruction that guards something.
#[derive(Default)]
pub struct Bias {
    has_owner_inside: AtomicBool,
}

/// While the owner holds this, no other thread gets past [`Bias::enter`].
pub struct Inside<'a>(&'a Bias);

impl Bias {
    pub const fn new() -> Self {
        Self { has_owner_inside: AtomicBool::new(false) }
    }

    /// Makes this thread the owner of every bias, if the kernel has the means to revoke that.
    ///
    /// # Safety
    /// This is the only such call, and it happens before any other thread enters one.
    pub unsafe fn toward_this_thread() {
        if membarrier(MEMBARRIER_CMD_QUERY).is_some_and(|it| it & MEMBARRIER_CMD_PRIVATE_EXPEDITED != 0) {
            OWNER.store(thread_pointer(), Relaxed);
        }
    }

    /// `None` means that no thread is inside or will be again, and that all need the usual guard. As with a mutex, a thread must
    /// not enter twice.
    #[inline(always)]
    pub fn enter(&self) -> Option<Inside<'_>> {
        // Pairs with the last store in `revoke`.
        let owner = OWNER.load(Acquire);
        if owner == thread_pointer() {
            self.has_owner_inside.store(true, Relaxed);
            let inside = Inside(self);
            compiler_fence(SeqCst);
            if OWNER.load(Relaxed) == owner {
                return Some(inside);
            }
        }
        // Pairs with the store in `drop`.
        if owner != NOBODY || self.has_owner_inside.load(Acquire) {
            self.await_owner();
        }
        None
    }

    #[cold]
    #[inline(never)]
    fn await_owner(&self) {
        static REVOKED: Once = Once::new();
        REVOKED.call_once(revoke);
        while self.has_owner_inside.load(Acquire) {
            std::thread::sleep(Duration::from_micros(50));
        }
    }
}

impl Drop for Inside<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.has_owner_inside.store(false, Release);
    }
}

fn revoke() {
    // This sleeps for a grace period of the kernel, some 10 ms, in which the owner goes on.
    membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
    OWNER.store(REVOKING, SeqCst);
    if membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED).is_none() {
        // The program has forbidden it since. A store leaves its core in far less time than this.
        std::thread::sleep(Duration::from_millis(20));
    }
    OWNER.store(NOBODY, Release);
}

fn membarrier(command: c_int) -> Option<c_int> {
    // SAFETY: it takes no pointer.
    Some(unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) } as c_int).filter(|answer| *answer >= 0)
}
