//! Each rank's most recent calls, for peers to compare with their own when something is wrong.

use std::sync::atomic::{AtomicU64, Ordering, fence};

const NOTICES: usize = 256;

/// One call. The engine gives the fields their meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Notice {
    pub key: u64,
    pub call: u64,
    pub bytes: u64,
}

#[repr(C)]
struct Entry {
    /// Zero while the entry is empty or being rewritten. A key is never posted twice.
    key: AtomicU64,
    call: AtomicU64,
    bytes: AtomicU64,
}

/// Written by its owner alone, and read only by a peer in trouble, so it stays in the owner's cache.
#[repr(C)]
pub struct Board([Entry; NOTICES]);

impl Board {
    /// Posts the owner's `count`-th notice, over the oldest.
    #[inline]
    pub(crate) fn post(&self, count: usize, notice: Notice) {
        let entry = &self.0[count % NOTICES];
        entry.key.store(0, Ordering::Relaxed);
        // Pairs with the fence in `notices`: whoever sees a new field no longer sees the old key.
        fence(Ordering::Release);
        entry.call.store(notice.call, Ordering::Relaxed);
        entry.bytes.store(notice.bytes, Ordering::Relaxed);
        entry.key.store(notice.key, Ordering::Release);
    }

    /// The notices that are whole, in no order.
    pub fn notices(&self) -> impl Iterator<Item = Notice> {
        self.0.iter().filter_map(|entry| {
            let key = entry.key.load(Ordering::Acquire);
            let (call, bytes) = (entry.call.load(Ordering::Relaxed), entry.bytes.load(Ordering::Relaxed));
            fence(Ordering::Acquire);
            (key != 0 && entry.key.load(Ordering::Relaxed) == key).then_some(Notice { key, call, bytes })
        })
    }
}
