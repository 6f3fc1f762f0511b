//! The one loop, and its instances for each instruction set.

use std::marker::PhantomData;

use crate::Level;
use crate::real::{Bf16, F16};
use crate::rules::{Complex, Located, Rule};

/// Bytes that a vector loop takes in one step.
pub const BLOCK: usize = 64;
/// The most inputs that a loop takes. A power of two, so that its groups are subtrees of the tree of adjacent pairs.
pub const FUSED: usize = 4;

/// Combines bytes `from..to` of 2 to `FUSED` inputs into the same bytes of `out`.
pub type Loop = unsafe fn(out: *mut u8, inputs: &[*const u8], from: usize, to: usize);

/// The loops of one operation on one type.
pub struct Loops {
    pub scalar: Loop,
    /// By `Level`. Rare types have none, which keeps the library small.
    pub blocks: Option<[Loop; Level::ALL.len()]>,
}

impl Loops {
    pub const fn scalar<R: Rule>() -> Loops {
        Loops { scalar: baseline::<R>, blocks: None }
    }

    pub const fn vector<R: Rule<Value: Lane>>() -> Loops {
        Loops::with_blocks::<R, Lanes<R>, Lanes<R>>()
    }

    /// For a rule with block forms of its own: `Plain` for the baseline, `Wide` for the levels above.
    pub const fn with_blocks<R: Rule, Plain: Rule, Wide: Rule>() -> Loops {
        assert!(BLOCK.is_multiple_of(size_of::<R::Value>()));
        assert!(size_of::<Plain::Value>() == BLOCK && size_of::<Wide::Value>() == BLOCK);
        #[cfg(target_arch = "x86_64")]
        let blocks = [baseline::<Plain>, avx2::<Wide>, avx512::<Wide>];
        #[cfg(not(target_arch = "x86_64"))]
        let blocks = [baseline::<Plain> as Loop; Level::ALL.len()];
        Loops { scalar: baseline::<R>, blocks: Some(blocks) }
    }
}

/// Values are read whole before any is written, and only through pointers, so `out` may equal an input.
#[inline(always)]
unsafe fn combine_all<R: Rule>(out: *mut u8, inputs: &[*const u8], from: usize, to: usize) {
    let [first, second, ref rest @ ..] = *inputs else { return };
    let (third, fourth) = (rest.first().copied(), rest.get(1).copied());
    let mut at = from;
    while at < to {
        // SAFETY: the range holds whole values within every buffer, and any bits are a valid `Value`.
        unsafe {
            let read = |input: *const u8| input.add(at).cast::<R::Value>().read_unaligned();
            let write = |value| out.add(at).cast::<R::Value>().write_unaligned(value);
            let left = R::combine(read(first), read(second));
            match (third, fourth) {
                (Some(third), Some(fourth)) => {
                    write(R::finish(R::combine(left, R::combine(read(third), read(fourth)))));
                }
                (Some(third), None) => write(R::finish(R::combine(left, read(third)))),
                (None, _) => write(R::finish(left)),
            }
        }
        at += size_of::<R::Value>();
        // SAFETY: no instruction. It stops the compiler from unrolling and vectorising across steps, which would
        // multiply the code for a path that its own alias checks reject whenever `out` is an input.
        unsafe { std::arch::asm!("", options(nomem, nostack, preserves_flags)) };
    }
}

unsafe fn baseline<R: Rule>(out: *mut u8, inputs: &[*const u8], from: usize, to: usize) {
    // SAFETY: the contract of `Loop`.
    unsafe { combine_all::<R>(out, inputs, from, to) }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,f16c")]
unsafe fn avx2<R: Rule>(out: *mut u8, inputs: &[*const u8], from: usize, to: usize) {
    // SAFETY: the contract of `Loop`.
    unsafe { combine_all::<R>(out, inputs, from, to) }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
unsafe fn avx512<R: Rule>(out: *mut u8, inputs: &[*const u8], from: usize, to: usize) {
    // SAFETY: the contract of `Loop`.
    unsafe { combine_all::<R>(out, inputs, from, to) }
}

/// A type that vector loops work on.
pub trait Lane: Copy {
    /// As many as fill `BLOCK` bytes.
    type Block: Copy + AsRef<[Self]> + AsMut<[Self]>;
}

macro_rules! lanes {
    ($($lane:ty),*) => {$(
        impl Lane for $lane {
            type Block = [$lane; BLOCK / size_of::<$lane>()];
        }
    )*};
}

lanes!(i8, i16, i32, i64, u8, u16, u32, u64, F16, Bf16, f32, f64, Complex<f32>, Complex<f64>);
lanes!(Located<i32, i32>, Located<f32, i32>, Located<f32, f32>, Located<f64, f64>);

/// A rule applied to each lane of a block, which the compiler turns into vector instructions.
pub struct Lanes<R>(PhantomData<R>);

impl<R: Rule<Value: Lane>> Rule for Lanes<R> {
    type Value = <R::Value as Lane>::Block;

    #[inline(always)]
    fn combine(mut left: Self::Value, right: Self::Value) -> Self::Value {
        let (lanes, others) = (left.as_mut(), right.as_ref());
        for lane in 0..lanes.len() {
            lanes[lane] = R::combine(lanes[lane], others[lane]);
        }
        left
    }

    #[inline(always)]
    fn finish(mut block: Self::Value) -> Self::Value {
        for lane in block.as_mut() {
            *lane = R::finish(*lane);
        }
        block
    }
}
