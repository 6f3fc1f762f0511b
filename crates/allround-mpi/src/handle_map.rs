//! A map from MPI handles to shared values, whose readers take no lock.

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::sync::{Arc, Mutex};

use crate::chains::{Chains, Link};
use crate::host::abi::Handle;
use allround_guest::lock;

/// That of a link which may be reused. No object has it.
const FREE: Handle = Handle(usize::MAX);

/// Meant to be a `static`. `BUCKETS` is a power of two; memory follows the most entries that were live at once.
pub struct HandleMap<T: 'static, const BUCKETS: usize = 4096> {
    /// Each value is from `Arc::into_raw`, or null when its link is free.
    links: Chains<AtomicPtr<T>, BUCKETS>,
    writing: Mutex<()>,
    changes: AtomicU32,
}

impl<T: Send + Sync, const BUCKETS: usize> HandleMap<T, BUCKETS> {
    pub const fn new() -> Self {
        Self { links: Chains::new(), writing: Mutex::new(()), changes: AtomicU32::new(0) }
    }

    /// # Safety
    /// The entry is not removed or replaced while the reference is in use: in MPI's terms, the object is not freed.
    #[inline(always)]
    pub unsafe fn get(&self, handle: Handle) -> Option<&T> {
        // SAFETY: MPI forbids freeing the object, and so removing its entry, while a call uses it.
        unsafe { self.links.find(handle)?.load(Acquire).as_ref() }
    }

    /// The value, to be kept past the entry's removal.
    ///
    /// # Safety
    /// The entry is not removed or replaced during this call.
    pub unsafe fn share(&self, handle: Handle) -> Option<Arc<T>> {
        let value = NonNull::new(self.links.find(handle)?.load(Acquire))?.as_ptr();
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
        self.links.find(handle).is_none() && self.store(handle, value.clone()).is_none()
    }

    fn store(&self, handle: Handle, value: Arc<T>) -> Option<Arc<T>> {
        self.changes.store(self.changes().wrapping_add(1), Relaxed);
        let vacant = || self.links.beside(handle).find(|link| link.handle() == FREE);
        let link =
            self.links.find(handle).or_else(vacant).unwrap_or_else(|| self.links.add(handle, AtomicPtr::default()));
        let old = link.load(Relaxed);
        link.store(Arc::into_raw(value).cast_mut(), Release);
        link.set_handle(handle);
        // SAFETY: it came from `Arc::into_raw`, and has left the map.
        (!old.is_null()).then(|| unsafe { Arc::from_raw(old) })
    }

    /// For use after the host has freed an object, when another thread may already have been given its handle.
    pub fn remove_if(&self, handle: Handle, stale: impl FnOnce(&T) -> bool) -> Option<Arc<T>> {
        let _writing = lock(&self.writing);
        self.take(self.links.find(handle)?, stale)
    }

    /// `visit` must not change the map.
    pub fn for_each(&self, visit: impl FnMut(&T)) {
        let _writing = lock(&self.writing);
        // SAFETY: under the lock, each value stays.
        self.links.all().filter_map(|link| unsafe { link.load(Relaxed).as_ref() }).for_each(visit);
    }

    /// Removes every entry that is `stale`.
    pub fn drain_if(&self, mut stale: impl FnMut(&T) -> bool) -> Vec<Arc<T>> {
        let _writing = lock(&self.writing);
        self.links.all().filter_map(|link| self.take(link, &mut stale)).collect()
    }

    fn take(&self, link: &Link<AtomicPtr<T>>, stale: impl FnOnce(&T) -> bool) -> Option<Arc<T>> {
        let value = link.load(Relaxed);
        // SAFETY: the caller holds the lock, so the value stays.
        stale(unsafe { value.as_ref() }?).then(|| {
            self.changes.store(self.changes().wrapping_add(1), Relaxed);
            link.set_handle(FREE);
            link.store(ptr::null_mut(), Relaxed);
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
        assert_eq!(map.links.all().count(), 20);
    }
}
