//! A hash table of MPI handles that is read without a lock or a write to shared memory.

use std::ops::Deref;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use crate::host::abi::Handle;

/// Meant to be a `static`. `BUCKETS` is a power of two.
pub struct Chains<T: 'static, const BUCKETS: usize>([AtomicPtr<Link<T>>; BUCKETS]);

/// A link of a bucket's chain. It is never freed, so readers may walk at any time.
#[repr(C)]
pub struct Link<T: 'static> {
    key: AtomicUsize,
    next: Option<&'static Self>,
    value: T,
}

impl<T: Sync, const BUCKETS: usize> Chains<T, BUCKETS> {
    pub const fn new() -> Self {
        Self([const { AtomicPtr::new(std::ptr::null_mut()) }; BUCKETS])
    }

    #[inline(always)]
    fn first(&self, bucket: usize) -> Option<&'static Link<T>> {
        // SAFETY: links are never freed, and were whole before the store that this load pairs with.
        unsafe { self.0[bucket].load(Acquire).as_ref() }
    }

    #[inline(always)]
    pub fn find(&self, handle: Handle) -> Option<&'static Link<T>> {
        let mut link = self.first(handle.bucket(BUCKETS))?;
        while link.handle() != handle {
            std::hint::cold_path();
            link = link.next?;
        }
        Some(link)
    }

    /// The links that could be given this handle.
    pub fn beside(&self, handle: Handle) -> impl Iterator<Item = &'static Link<T>> {
        std::iter::successors(self.first(handle.bucket(BUCKETS)), |link| link.next)
    }

    pub fn all(&self) -> impl Iterator<Item = &'static Link<T>> {
        (0..BUCKETS).flat_map(|bucket| std::iter::successors(self.first(bucket), |link| link.next))
    }

    /// Only one thread at a time may add, or a link may be lost.
    pub fn add(&self, handle: Handle, value: T) -> &'static Link<T> {
        let bucket = handle.bucket(BUCKETS);
        let link: &_ = Box::leak(Box::new(Link { key: handle.0.into(), next: self.first(bucket), value }));
        self.0[bucket].store(std::ptr::from_ref(link).cast_mut(), Release);
        link
    }
}

impl<T> Link<T> {
    #[inline(always)]
    pub fn handle(&self) -> Handle {
        Handle(self.key.load(Acquire))
    }

    /// Whoever finds it under that handle sees all that was done to its value before.
    pub fn set_handle(&self, handle: Handle) {
        self.key.store(handle.0, Release);
    }
}

impl<T> Deref for Link<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.value
    }
}
