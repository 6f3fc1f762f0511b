//! `MPI_Status`, whose layout is the ABI's.

use std::ffi::c_int;

use super::abi;
use crate::host::{Argument, Pass, Words};

/// Room for one status of any ABI.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Status([u64; 4]);

impl Status {
    /// # Safety
    /// `status` points to one.
    pub unsafe fn copy_of(status: Statuses) -> Self {
        let mut copy = Self::default();
        // SAFETY: it points to a status, and there is room for any ABI's.
        unsafe { copy.pointer().0.copy_from_nonoverlapping(status.0, abi().status_size) };
        copy
    }

    #[inline]
    pub fn pointer(&mut self) -> Statuses {
        Statuses(self.0.as_mut_ptr().cast())
    }
}

/// A pointer to one or more statuses, or `MPI_STATUS_IGNORE` (which equals `MPI_STATUSES_IGNORE` in every ABI).
#[derive(Clone, Copy, Debug)]
pub struct Statuses(pub *mut u8);

impl Statuses {
    pub fn ignore() -> Self {
        Self(abi().status_ignore as *mut u8)
    }

    /// Also true of a null pointer, which MPICH refuses.
    #[inline]
    pub fn is_ignored(self) -> bool {
        self.0 as usize <= 1
    }

    /// The array from `index` on. What is ignored stays so.
    #[inline]
    pub fn at(self, index: usize) -> Self {
        if self.is_ignored() { self } else { Self(self.0.wrapping_add(index * abi().status_size)) }
    }

    /// The statuses of an array that is not ignored, without end.
    #[inline(always)]
    pub fn each(mut self) -> impl Iterator<Item = Self> {
        std::iter::repeat_with(move || {
            let next = Self(self.0.wrapping_add(abi().status_size));
            std::mem::replace(&mut self, next)
        })
    }

    #[inline]
    fn field(self, offset: usize) -> *mut c_int {
        self.0.wrapping_add(offset).cast()
    }

    /// # Safety
    /// This points to a status.
    #[inline]
    pub unsafe fn source(self) -> c_int {
        // SAFETY: it points to a status.
        unsafe { self.field(abi().source_offset).read() }
    }

    /// # Safety
    /// This points to a status.
    #[inline]
    pub unsafe fn tag(self) -> c_int {
        // SAFETY: it points to a status.
        unsafe { self.field(abi().tag_offset).read() }
    }

    /// # Safety
    /// This points to a status.
    #[inline]
    pub unsafe fn error(self) -> c_int {
        // SAFETY: it points to a status.
        unsafe { self.field(abi().error_offset).read() }
    }

    /// Copies a status, all but its error field, which only calls that complete several requests may set.
    ///
    /// # Safety
    /// This points to a status, or is ignored.
    #[inline]
    pub unsafe fn assign(self, from: &Status) {
        if !self.is_ignored() {
            // SAFETY: a status that is not ignored is writable, and a `Status` is at least as large.
            unsafe {
                let error = self.error();
                self.0.copy_from_nonoverlapping(from.0.as_ptr().cast(), abi().status_size);
                self.set_error(error);
            }
        }
    }

    /// # Safety
    /// This points to a status, or is ignored.
    pub unsafe fn set_error(self, code: c_int) {
        if !self.is_ignored() {
            // SAFETY: a status that is not ignored is writable.
            unsafe { self.field(abi().error_offset).write(code) }
        }
    }
}

impl Argument for Statuses {
    #[inline(always)]
    fn from_word(word: usize, _large: bool) -> Self {
        Self(word as *mut u8)
    }
}

impl Pass for Statuses {
    #[inline(always)]
    fn pass(self, words: &mut Words) {
        words.push(self.0 as usize);
    }
}
