//! Arguments as machine words.
//!
//! Every parameter of an MPI function is an integer or a pointer. On x86-64 and aarch64 Linux each takes one 64-bit
//! register or stack slot, whatever its width, and the caller pops the stack. So one signature can call them all.

use std::ffi::c_int;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// `MPI_Rget_accumulate` has the most parameters.
const MOST: usize = 13;

/// Whether a call of the host is under way, or else has been since this was last cleared.
static IN_HOST: AtomicU8 = AtomicU8::new(0);
const LATELY: u8 = 1;
const NOW: u8 = 2 | LATELY;

/// Whether the host has been called since the last time this was asked, or still is. With several threads it may err.
pub fn has_been_in_host() -> bool {
    IN_HOST.compare_exchange(LATELY, 0, Relaxed, Relaxed) != Err(0)
}

/// The arguments of one call.
pub struct Words {
    words: [usize; MOST],
    length: usize,
    narrows: bool,
}

impl Words {
    #[inline(always)]
    pub fn new(narrows: bool) -> Self {
        Self { words: [0; MOST], length: 0, narrows }
    }

    /// Whether counts must fit an `int`.
    #[inline(always)]
    pub fn narrows(&self) -> bool {
        self.narrows
    }

    #[inline(always)]
    pub fn push(&mut self, word: usize) {
        self.words[self.length] = word;
        self.length += 1;
    }

    /// # Safety
    /// `function` is a C function that returns an `int`, and these are valid arguments for it.
    #[inline(always)]
    pub unsafe fn call(self, function: usize) -> c_int {
        type W = usize;
        type Short = unsafe extern "C-unwind" fn(W, W, W, W, W, W) -> c_int;
        type Medium = unsafe extern "C-unwind" fn(W, W, W, W, W, W, W, W) -> c_int;
        type Long = unsafe extern "C-unwind" fn(W, W, W, W, W, W, W, W, W, W, W, W, W) -> c_int;
        let [a, b, c, d, e, f, g, h, i, j, k, l, m] = self.words;
        let outer = IN_HOST.load(Relaxed);
        IN_HOST.store(NOW, Relaxed);
        // SAFETY: it is a C function that takes these words. The function ignores the words beyond its parameters.
        let code = unsafe {
            if self.length <= 6 {
                std::mem::transmute::<usize, Short>(function)(a, b, c, d, e, f)
            } else if self.length <= 8 {
                std::mem::transmute::<usize, Medium>(function)(a, b, c, d, e, f, g, h)
            } else {
                std::mem::transmute::<usize, Long>(function)(a, b, c, d, e, f, g, h, i, j, k, l, m)
            }
        };
        IN_HOST.store(outer | LATELY, Relaxed);
        code
    }
}

/// What can be given to a host function.
pub trait Pass {
    fn pass(self, words: &mut Words);
}

/// What a hook can receive.
pub trait Argument: Pass + Copy {
    /// Only the bits of the parameter's C type are defined. `large` is true in a large-count form.
    fn from_word(word: usize, large: bool) -> Self;
}

macro_rules! plain {
    ($([$($generic:ident)?] $type:ty,)*) => {$(
        impl<$($generic)?> Pass for $type {
            #[inline(always)]
            fn pass(self, words: &mut Words) {
                words.push(self as usize);
            }
        }

        impl<$($generic)?> Argument for $type {
            #[inline(always)]
            fn from_word(word: usize, _large: bool) -> Self {
                word as Self
            }
        }
    )*};
}

plain!([] c_int, [] i64, [] isize, [] usize, [T] *const T, [T] *mut T,);

impl<T> Pass for &mut T {
    #[inline(always)]
    fn pass(self, words: &mut Words) {
        std::ptr::from_mut(self).pass(words);
    }
}

macro_rules! tuples {
    ($(($($type:ident $index:tt),*))*) => {$(
        impl<$($type: Pass),*> Pass for ($($type,)*) {
            #[inline(always)]
            fn pass(self, words: &mut Words) {
                $(self.$index.pass(words);)*
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2));
