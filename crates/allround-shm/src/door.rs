//! What lets one rank write into another's buffers, until their owner gives a call up and wants them back.

#[cfg(loom)]
use loom::sync::atomic::{AtomicU8, Ordering};
#[cfg(not(loom))]
use std::sync::atomic::{AtomicU8, Ordering};

const OPEN: u8 = 0;
const IN_USE: u8 = 1;
const BARRED: u8 = 2;

/// One writer's way to one owner. All zeros is open.
#[derive(Default)]
pub struct Door(AtomicU8);

impl Door {
    /// Runs `write` unless the door is barred, and says whether it did.
    pub fn pass(&self, write: impl FnOnce()) -> bool {
        let entered = self.0.compare_exchange(OPEN, IN_USE, Ordering::Acquire, Ordering::Relaxed).is_ok();
        if entered {
            write();
            // Pairs with the exchange in `try_bar`.
            self.0.store(OPEN, Ordering::Release);
        }
        entered
    }

    /// Bars it for good, unless the writer is inside. If it says so, all writes have ended.
    pub fn try_bar(&self) -> bool {
        self.0.compare_exchange(OPEN, BARRED, Ordering::Acquire, Ordering::Relaxed) != Err(IN_USE)
    }
}
