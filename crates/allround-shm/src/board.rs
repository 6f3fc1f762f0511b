//! What each rank has called and what it waits for, for peers to compare with their own when something is wrong.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering, fence};

use bytemuck::{Pod, Zeroable};

use crate::MAX_RANKS;

const NOTICES: usize = 256;

/// One call. The engine gives the fields their meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Notice {
    pub key: u64,
    pub call: u64,
    pub bytes: u64,
}

/// A call that its rank is blocked in, and that has stopped moving.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Stall {
    pub group: u64,
    pub notice: Notice,
    /// A bit for each rank of the node that it waits for.
    pub awaited: [u64; MAX_RANKS as usize / 64],
}

// SAFETY: it is nothing but `u64`s.
unsafe impl Zeroable for Stall {}
// SAFETY: as above.
unsafe impl Pod for Stall {}

/// Words that a reader gets whole or not at all.
#[repr(C)]
struct Entry<const WORDS: usize> {
    /// Zero while the entry is empty or being rewritten.
    stamp: AtomicU64,
    words: [AtomicU64; WORDS],
}

impl<const WORDS: usize> Entry<WORDS> {
    #[inline]
    fn write(&self, stamp: u64, words: [u64; WORDS]) {
        self.stamp.store(0, Ordering::Relaxed);
        // Pairs with the fence in `read`: whoever sees a new word no longer sees the old stamp.
        fence(Ordering::Release);
        self.words.iter().zip(words).for_each(|(place, word)| place.store(word, Ordering::Relaxed));
        self.stamp.store(stamp, Ordering::Release);
    }

    fn read(&self) -> Option<(u64, [u64; WORDS])> {
        let stamp = self.stamp.load(Ordering::Acquire);
        let words = self.words.each_ref().map(|word| word.load(Ordering::Relaxed));
        fence(Ordering::Acquire);
        (stamp != 0 && self.stamp.load(Ordering::Relaxed) == stamp).then_some((stamp, words))
    }
}

impl Entry<2> {
    fn notice(&self) -> Option<Notice> {
        self.read().map(|(key, [call, bytes])| Notice { key, call, bytes })
    }
}

/// Written by its owner alone, and read only by a peer in trouble, so it stays in the owner's cache.
#[repr(C)]
pub struct Board {
    /// Each is stamped with its key, which is never posted twice.
    notices: [Entry<2>; NOTICES],
    unnumbered: Entry<2>,
    stall: Entry<{ size_of::<Stall>() / 8 }>,
    closed: AtomicBool,
}

impl Board {
    /// Posts the owner's `count`-th notice, over the oldest.
    #[inline]
    pub(crate) fn post(&self, count: usize, notice: Notice) {
        self.notices[count % NOTICES].write(notice.key, [notice.call, notice.bytes]);
    }

    /// The notices that are whole, in no order.
    pub fn notices(&self) -> impl Iterator<Item = Notice> {
        self.notices.iter().filter_map(Entry::notice)
    }

    /// Posts a call that other ranks may leave out. Only the last is kept.
    pub fn post_unnumbered(&self, notice: Notice) {
        self.unnumbered.write(notice.key, [notice.call, notice.bytes]);
    }

    pub fn unnumbered(&self) -> Option<Notice> {
        self.unnumbered.notice()
    }

    /// It is never taken back, so only one that keeps being posted is still true.
    pub fn post_stall(&self, stall: Stall) {
        self.stall.write(self.stall.stamp.load(Ordering::Relaxed) + 1, bytemuck::cast(stall));
    }

    /// How many have been posted, and the last.
    pub fn stall(&self) -> Option<(u64, Stall)> {
        self.stall.read().map(|(count, words)| (count, bytemuck::cast(words)))
    }

    /// Says whether the owner has made its last call.
    pub fn set_closed(&self, closed: bool) {
        self.closed.store(closed, Ordering::Release);
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Acquire)
    }
}
