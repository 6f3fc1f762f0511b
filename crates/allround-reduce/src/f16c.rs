//! Binary16 sums and products through the conversion instructions that come with AVX2.

use std::arch::x86_64::{__m128i, __m256, _MM_FROUND_TO_NEAREST_INT, _mm256_cvtph_ps, _mm256_cvtps_ph};
use std::marker::PhantomData;
use std::mem::transmute;

use crate::loops::{Lane, Lanes};
use crate::real::F16;
use crate::rules::{Rule, Sum};

type Block = <F16 as Lane>::Block;

/// The `f32` rule `R` on a block of binary16. Only for the loops of `Level::Avx2` and above.
pub struct Converted<R>(PhantomData<R>);

impl<R: Rule<Value = f32>> Rule for Converted<R> {
    type Value = Block;

    #[inline(always)]
    fn combine(left: Block, right: Block) -> Block {
        // SAFETY: those levels have F16C, and the transmutes only regroup lanes.
        unsafe {
            let (mut left, right) = (transmute::<Block, [__m128i; 4]>(left), transmute::<Block, [__m128i; 4]>(right));
            for (left, right) in left.iter_mut().zip(right) {
                let mut lanes = transmute::<__m256, [f32; 8]>(_mm256_cvtph_ps(*left));
                let others = transmute::<__m256, [f32; 8]>(_mm256_cvtph_ps(right));
                for (lane, other) in lanes.iter_mut().zip(others) {
                    *lane = R::combine(*lane, other);
                }
                *left = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(transmute::<[f32; 8], __m256>(lanes));
            }
            transmute::<[__m128i; 4], Block>(left)
        }
    }

    #[inline(always)]
    fn finish(block: Block) -> Block {
        Lanes::<Sum<F16>>::finish(block)
    }
}
