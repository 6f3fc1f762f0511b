//! Arguments whose width depends on the ABI, or on whether a function is the large-count form.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use super::abi;
use crate::host::{Argument, Pass, Words};

/// A buffer, or any other pointer that is only passed on.
pub type Address = *mut u8;

/// A communicator, datatype, op, request or other object. A 32-bit handle is extended with zeros, so on these
/// little-endian machines `&mut Handle` also serves as the `MPI_Comm *` of a host function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Handle(pub usize);

impl Handle {
    /// Its place in a table of so many buckets, which are a power of two.
    #[inline(always)]
    pub fn bucket(self, buckets: usize) -> usize {
        self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - buckets.ilog2())
    }
}

impl Argument for Handle {
    #[inline(always)]
    fn from_word(word: usize, _large: bool) -> Self {
        Self(word & abi().handle_mask)
    }
}

impl Pass for Handle {
    #[inline(always)]
    fn pass(self, words: &mut Words) {
        words.push(self.0);
    }
}

/// A pointer to one or more handles, as the host lays them out.
#[derive(Clone, Copy, Debug)]
pub struct Handles(*mut u8);

impl Handles {
    pub fn of(handle: &mut Handle) -> Self {
        Self(std::ptr::from_mut(handle).cast())
    }

    pub fn at_address(start: *mut u8) -> Self {
        Self(start)
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// The array from `index` on.
    #[inline]
    pub fn at(self, index: usize) -> Self {
        Self(self.0.wrapping_add(index * abi().handle_size))
    }

    /// # Safety
    /// The array has more than `index` handles.
    #[inline]
    pub unsafe fn get(self, index: usize) -> Handle {
        // SAFETY: the index lies within the array, which is read, with the ABI's width.
        Handle(unsafe {
            match abi().handle_size {
                4 => self.0.cast::<u32>().add(index).read() as usize,
                _ => self.0.cast::<usize>().add(index).read(),
            }
        })
    }

    /// # Safety
    /// The array has so many handles, and outlasts the result.
    #[inline(always)]
    pub unsafe fn words<'a>(self, handles: usize) -> &'a [u32] {
        // SAFETY: the array has that many handles, of the ABI's width.
        unsafe { std::slice::from_raw_parts(self.0.cast(), handles * abi().handle_size / 4) }
    }

    /// How many of the first `most` handles are equal to this one, before any other comes.
    ///
    /// # Safety
    /// The array has that many handles.
    pub unsafe fn count_leading(self, handle: Handle, most: usize) -> usize {
        fn count<T: Copy + PartialEq>(all: &[T], value: T) -> usize {
            // With no exit within a chunk, it is compared as vectors.
            let is_uniform = |chunk: &&[T; 16]| chunk.iter().fold(true, |so_far, it| so_far & (*it == value));
            let whole = 16 * all.as_chunks().0.iter().take_while(is_uniform).count();
            whole + all[whole..].iter().take_while(|it| **it == value).count()
        }
        // SAFETY: the array has that many handles, of the ABI's width.
        unsafe {
            match abi().handle_size {
                4 => count(std::slice::from_raw_parts(self.0.cast(), most), handle.0 as u32),
                _ => count(std::slice::from_raw_parts(self.0.cast(), most), handle.0),
            }
        }
    }

    /// # Safety
    /// The array has as many handles as `room` takes.
    #[inline(always)]
    pub unsafe fn copy_to(self, room: &mut [MaybeUninit<Handle>]) -> &[Handle] {
        /// Up to here volatile reads keep the loops plain. Unrolled, they would cost a few handles more than they save.
        const FEW: usize = 16;
        #[inline(always)]
        unsafe fn copy<T: Copy>(from: *const T, room: &mut [MaybeUninit<Handle>], widen: impl Fn(T) -> Handle) {
            // SAFETY: the array has that many handles.
            unsafe {
                if room.len() <= FEW {
                    room.iter_mut().enumerate().for_each(|(at, to)| _ = to.write(widen(from.add(at).read_volatile())));
                } else {
                    copy_many(std::slice::from_raw_parts(from, room.len()), room, widen);
                }
            }
        }
        #[inline(never)]
        fn copy_many<T: Copy>(from: &[T], room: &mut [MaybeUninit<Handle>], widen: impl Fn(T) -> Handle) {
            room.iter_mut().zip(from).for_each(|(to, from)| _ = to.write(widen(*from)));
        }
        // SAFETY: the array has that many handles, and is read, with the ABI's width. Every place is written.
        unsafe {
            match abi().handle_size {
                4 => copy(self.0.cast(), room, |handle: u32| Handle(handle as usize)),
                _ => copy(self.0.cast(), room, Handle),
            }
            room.assume_init_ref()
        }
    }

    /// # Safety
    /// The array is writable and has more than `index` handles.
    #[inline]
    pub unsafe fn set(self, index: usize, handle: Handle) {
        // SAFETY: the index lies within the array, which is written, with the ABI's width.
        unsafe {
            match abi().handle_size {
                4 => self.0.cast::<u32>().add(index).write(handle.0 as u32),
                _ => self.0.cast::<usize>().add(index).write(handle.0),
            }
        }
    }
}

impl Argument for Handles {
    #[inline(always)]
    fn from_word(word: usize, _large: bool) -> Self {
        Self(word as *mut u8)
    }
}

impl Pass for Handles {
    #[inline(always)]
    fn pass(self, words: &mut Words) {
        words.push(self.0 as usize);
    }
}

/// Room for an array of handles that the host reads or fills.
pub struct HandleArray(smallvec::SmallVec<[usize; 4]>);

impl HandleArray {
    pub fn new(length: usize) -> Self {
        Self(smallvec::smallvec![0; length])
    }

    /// Makes room for one more.
    pub fn grow(&mut self) {
        self.0.push(0);
    }

    pub fn handles(&mut self) -> Handles {
        Handles(self.0.as_mut_ptr().cast())
    }
}

/// An `int`, or the `MPI_Count` or `MPI_Aint` that replaces it in a large-count form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count(pub i64);

impl Argument for Count {
    #[inline(always)]
    fn from_word(word: usize, large: bool) -> Self {
        Self(if large { word as i64 } else { (word as c_int).into() })
    }
}

impl Pass for Count {
    /// A count that does not fit a narrower function becomes -1, for the host to refuse through the right handler.
    #[inline(always)]
    fn pass(self, words: &mut Words) {
        let fits = !words.narrows() || c_int::try_from(self.0).is_ok();
        words.push(if fits { self.0 as usize } else { usize::MAX });
    }
}

/// An array of [`Count`]s. Only its owner knows the length, so passing it on does not narrow it.
#[derive(Clone, Copy, Debug)]
pub struct Counts {
    start: *const u8,
    wide: bool,
}

impl Counts {
    pub fn narrow(start: *const c_int) -> Self {
        Self { start: start.cast(), wide: false }
    }

    pub fn wide(start: *const isize) -> Self {
        Self { start: start.cast(), wide: true }
    }

    pub fn is_null(self) -> bool {
        self.start.is_null()
    }

    /// # Safety
    /// The array has so many values, and outlasts the result.
    #[inline(always)]
    pub unsafe fn words<'a>(self, values: usize) -> &'a [u32] {
        // SAFETY: the array has that many values, of the width that it was declared with.
        unsafe { std::slice::from_raw_parts(self.start.cast(), values * if self.wide { 2 } else { 1 }) }
    }

    /// # Safety
    /// The array has more than `index` values.
    #[inline]
    pub unsafe fn get(self, index: usize) -> i64 {
        // SAFETY: the index lies within the array, which is read, with the width that the array was declared with.
        unsafe {
            if self.wide {
                self.start.cast::<i64>().add(index).read()
            } else {
                self.start.cast::<c_int>().add(index).read().into()
            }
        }
    }
}

impl Argument for Counts {
    #[inline(always)]
    fn from_word(word: usize, large: bool) -> Self {
        Self { start: word as *const u8, wide: large }
    }
}

impl Pass for Counts {
    #[inline(always)]
    fn pass(self, words: &mut Words) {
        words.push(self.start as usize);
    }
}
