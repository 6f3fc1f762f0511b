//! How large data should travel between two cores.

use allround_reduce::copy_streaming;

fn knob(name: &str, default: usize) -> usize {
    std::env::var(name).ok().and_then(|value| value.parse().ok()).unwrap_or(default)
}

pub(super) struct Staging {
    pub stream_from: usize,
    pub lend_from: usize,
    pub bypass_from: usize,
    pub chunk: usize,
}

impl Staging {
    pub fn new() -> Self {
        Self {
            stream_from: knob("X_STREAM", 4096),
            lend_from: knob("X_LEND", 1 << 40),
            bypass_from: knob("X_BYPASS", 8 << 20),
            chunk: knob("X_CHUNK", 16384),
        }
    }

    /// Takes every path at tiny sizes.
    #[cfg(test)]
    pub fn eager(lend_from: usize) -> Self {
        Self { stream_from: 64, lend_from, bypass_from: 500, chunk: 16384 }
    }

    /// The size of the messages that carry a lane of `total` bytes.
    #[inline]
    pub fn chunk(&self, total: usize) -> usize {
        (total / 16).max(self.chunk).next_multiple_of(4096)
    }

    pub fn lends(&self, bytes: usize) -> bool {
        bytes >= self.lend_from
    }

    /// Whether an output of this size should be written past the caches.
    pub fn bypasses_cache(&self, bytes: usize) -> bool {
        bytes >= self.bypass_from
    }

    /// Copies into a message.
    ///
    /// # Safety
    /// As for `ptr::copy_nonoverlapping`.
    #[inline]
    pub unsafe fn stage(&mut self, to: *mut u8, from: *const u8, bytes: usize) {
        // SAFETY: as the caller vouches.
        unsafe {
            if bytes >= self.stream_from {
                copy_streaming(to, from, bytes);
            } else if bytes > 0 {
                to.copy_from_nonoverlapping(from, bytes);
            }
        }
    }
}
