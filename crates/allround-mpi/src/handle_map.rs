//! A map from MPI handles that is read without a lock or a write to shared memory.

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex};

use crate::host::abi::Handle;
use allround_guest::lock;

/// A link of a bucket's chain. It is never freed, only reused in the same bucket, so readers may walk at any time.
struct Link<T> {
    key: AtomicUsize,
    /// From `Arc::into_raw`. Null when the link is free.
    value: AtomicPtr<T>,
    next: *const Link<T>,
}

/// No handle has this value.
const FREE: usize = usize::MAX;

/// Meant to be a `static`. `BUCKETS` is a power of two; memory follows the most entries that were live at once.
pub struct HandleMap<T, const BUCKETS: usize = 4096> {
    buckets: [AtomicPtr<Link<T>>; BUCKETS],
    writing: Mutex<()>,
    changes: AtomicU32,
}

impl<T: Send + Sync, const BUCKETS: usize> HandleMap<T, BUCKETS> {
    pub const fn new() -> Self {
        Self {
            buckets: [const { AtomicPtr::new(ptr::null_mut()) }; BUCKETS],
            writing: Mutex::new(()),
            changes: AtomicU32::new(0),
        }
    }

    #[inline]
    fn bucket(&self, handle: Handle) -> &AtomicPtr<Link<T>> {
        &self.buckets[handle.bucket(BUCKETS)]
    }

    #[inline]
    fn chain(bucket: &AtomicPtr<Link<T>>) -> impl Iterator<Item = &Link<T>> {
        // SAFETY: links are never freed, and were whole before the store that this load pairs with.
        let first = unsafe { bucket.load(Acquire).as_ref() };
        // SAFETY: as above.
        std::iter::successors(first, |link| unsafe { link.next.as_ref() })
    }

    #[inline]
    fn link(&self, handle: Handle) -> Option<&Link<T>> {
        Self::chain(self.bucket(handle)).find(|link| link.key.load(Acquire) == handle.0)
    }

    /// # Safety
    /// The entry is not removed or replaced while the reference is in use: in MPI's terms, the object is not freed.
    #[inline]
    pub unsafe fn get(&self, handle: Handle) -> Option<&T> {
        // SAFETY: MPI forbids freeing the object, and so removing its entry, while a call uses it.
        unsafe { self.link(handle)?.value.load(Acquire).as_ref() }
    }

    /// The value, to be kept past the entry's removal.
    ///
    /// # Safety
    /// The entry is not removed or replaced during this call.
    pub unsafe fn share(&self, handle: Handle) -> Option<Arc<T>> {
        let value = NonNull::new(self.link(handle)?.value.load(Acquire))?.as_ptr();
        // SAFETY: it came from `Arc::into_raw`, and the map's count keeps it alive.
        unsafe {
            Arc::increment_strong_count(value);
            Some(Arc::from_raw(value))
        }
    }

    /// While this stands still, each handle keeps its value.
    #[inline(always)]
    pub fn changes(&self) -> u32 {
        self.changes.load(Relaxed)
    }

    /// Gives back the value that it replaces.
    pub fn insert(&self, handle: Handle, value: Arc<T>) -> Option<Arc<T>> {
        let _writing = lock(&self.writing);
        self.store(handle, value)
    }

    /// Keeps the present value if there is one, for threads that race to fill a cache.
    pub fn insert_if_absent(&self, handle: Handle, value: &Arc<T>) -> bool {
        let _writing = lock(&self.writing);
        self.link(handle).is_none() && self.store(handle, value.clone()).is_none()
    }

    fn store(&self, handle: Handle, value: Arc<T>) -> Option<Arc<T>> {
        self.changes.store(self.changes().wrapping_add(1), Relaxed);
        let (bucket, value) = (self.bucket(handle), Arc::into_raw(value).cast_mut());
        let vacant = || Self::chain(bucket).find(|link| link.key.load(Relaxed) == FREE);
        let Some(link) = self.link(handle).or_else(vacant) else {
            let link = Link { key: handle.0.into(), value: value.into(), next: bucket.load(Relaxed) };
            bucket.store(Box::into_raw(Box::new(link)), Release);
            return None;
        };
        let old = link.value.load(Relaxed);
        link.value.store(value, Release);
        link.key.store(handle.0, Release);
        // SAFETY: it came from `Arc::into_raw`, and has left the map.
        (!old.is_null()).then(|| unsafe { Arc::from_raw(old) })
    }

    /// For use after the host has freed an object, when another thread may already have been given its handle.
    pub fn remove_if(&self, handle: Handle, stale: impl FnOnce(&T) -> bool) -> Option<Arc<T>> {
        let _writing = lock(&self.writing);
        self.take(self.link(handle)?, stale)
    }

    /// Removes every entry that is `stale`.
    pub fn drain_if(&self, mut stale: impl FnMut(&T) -> bool) -> Vec<Arc<T>> {
        let _writing = lock(&self.writing);
        self.buckets.iter().flat_map(Self::chain).filter_map(|link| self.take(link, &mut stale)).collect()
    }

    fn take(&self, link: &Link<T>, stale: impl FnOnce(&T) -> bool) -> Option<Arc<T>> {
        let value = link.value.load(Relaxed);
        // SAFETY: the caller holds the lock, so the value stays.
        stale(unsafe { value.as_ref() }?).then(|| {
            self.changes.store(self.changes().wrapping_add(1), Relaxed);
            link.key.store(FREE, Relaxed);
            link.value.store(ptr::null_mut(), Relaxed);
            // SAFETY: it came from `Arc::into_raw`, and has left the map.
            unsafe { Arc::from_raw(value) }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colliding_handles_keep_their_values_and_links_are_reused() {
        let map = HandleMap::<usize, 2>::new();
        // SAFETY: one thread, and the value is copied at once.
        let get = |key| unsafe { map.get(Handle(key)).copied() };
        for round in 0..10 {
            (0..20).for_each(|key| assert!(map.insert(Handle(key), Arc::new(key + round)).is_none()));
            assert!(!map.insert_if_absent(Handle(3), &Arc::new(99)));
            assert!(map.remove_if(Handle(3), |&value| value == 99).is_none());
            (0..20).for_each(|key| assert_eq!(get(key), Some(key + round)));
            assert_eq!(map.insert(Handle(4), Arc::new(99)).as_deref(), Some(&(4 + round)));
            assert_eq!(map.remove_if(Handle(4), |_| true).as_deref(), Some(&99));
            assert_eq!(get(4), None);
            assert_eq!(map.drain_if(|_| true).len(), 19);
        }
        assert_eq!(map.buckets.iter().flat_map(HandleMap::<usize, 2>::chain).count(), 20);
    }
}
