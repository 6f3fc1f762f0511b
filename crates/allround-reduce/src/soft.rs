//! Binary128 and the x87 format in integer arithmetic, since stable Rust has neither.
//!
//! The two have the same exponent range, so an x87 value is a binary128 whose last 49 bits are zero, and one
//! implementation serves both by rounding at a different place.

use crate::float_mode::Rounding;
use crate::real::ieee_bits;
use crate::rules::{Number, Ordered, Real};

const FRACTION_BITS: u32 = 112;
const FRACTION: u128 = (1 << FRACTION_BITS) - 1;
const BIAS: i32 = 16383;
const MAX_EXPONENT: i32 = 0x7fff;
/// Working significands keep their leading one at bit 126: one bit above for a carry, these below for rounding.
const GUARD_BITS: u32 = 126 - FRACTION_BITS;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct F128(u128);

ieee_bits!(F128, u128, i128, infinity: 0x7fff << FRACTION_BITS, nan: 0xffff << (FRACTION_BITS - 1));

impl F128 {
    fn magnitude(self) -> u128 {
        self.0 & !Self::SIGN
    }

    /// The biased exponent and working significand of a finite value.
    fn unpack(self) -> (i32, u128) {
        let exponent = (self.magnitude() >> FRACTION_BITS) as i32;
        let leading = u128::from(exponent != 0) << FRACTION_BITS;
        (exponent.max(1), (leading | self.0 & FRACTION) << GUARD_BITS)
    }

    /// Rounds as the thread's mode says, leaving the last `unused` bits of the fraction zero.
    fn round(sign: u128, exponent: i32, significand: u128, unused: u32) -> F128 {
        if significand == 0 {
            return F128(sign);
        }
        let normal_exponent = (exponent + 1 - significand.leading_zeros() as i32).max(1);
        let (rounding, away) = (Rounding::current(), if sign == 0 { Rounding::Up } else { Rounding::Down });
        if normal_exponent >= MAX_EXPONENT {
            let stays_finite = rounding != Rounding::Nearest && rounding != away;
            return F128(sign | (Self::INFINITY - (u128::from(stays_finite) << unused)));
        }
        let significand = match normal_exponent - exponent {
            shift @ 0.. => shift_right_sticky(significand, shift as u32),
            shift => significand << -shift,
        };
        let dropped = GUARD_BITS + unused;
        let increment = match rounding {
            Rounding::Nearest => (1 << (dropped - 1)) - 1 + ((significand >> dropped) & 1),
            _ if rounding == away => (1 << dropped) - 1,
            _ => 0,
        };
        let rounded = (significand + increment) >> dropped << unused;
        // The leading one adds into the exponent, and so does a carry out of the rounding, up to infinity.
        F128(sign | ((((normal_exponent - 1) as u128) << FRACTION_BITS) + rounded))
    }

    #[inline(never)]
    fn sum(self, other: F128, unused: u32) -> F128 {
        let (large, small) = if self.magnitude() >= other.magnitude() { (self, other) } else { (other, self) };
        let cancels = large.0 ^ small.0 == Self::SIGN;
        if large.magnitude() >= Self::INFINITY {
            return if large.is_nan() || cancels { Self::NAN } else { large };
        }
        if cancels {
            return F128(if Rounding::current() == Rounding::Down { Self::SIGN } else { 0 });
        }
        let ((exponent, a), (small_exponent, b)) = (large.unpack(), small.unpack());
        let b = shift_right_sticky(b, (exponent - small_exponent) as u32);
        let total = if (large.0 ^ small.0) & Self::SIGN == 0 { a + b } else { a - b };
        Self::round(large.0 & Self::SIGN, exponent, total, unused)
    }

    #[inline(never)]
    fn product(self, other: F128, unused: u32) -> F128 {
        let sign = (self.0 ^ other.0) & Self::SIGN;
        let zero = self.magnitude() == 0 || other.magnitude() == 0;
        match self.magnitude().max(other.magnitude()) {
            Self::INFINITY if !zero => return F128(sign | Self::INFINITY),
            Self::INFINITY.. => return Self::NAN,
            _ if zero => return F128(sign),
            _ => {}
        }
        let ((a_exponent, a), (b_exponent, b)) = (self.unpack(), other.unpack());
        let (a_shift, b_shift) = (a.leading_zeros(), b.leading_zeros());
        let (low, high) = (a << a_shift).carrying_mul(b << b_shift, 0);
        let exponent = a_exponent + b_exponent - BIAS + 2 - (a_shift + b_shift) as i32;
        Self::round(sign, exponent, high | u128::from(low != 0), unused)
    }
}

/// Keeps in the last bit whether any ones were shifted out.
fn shift_right_sticky(value: u128, shift: u32) -> u128 {
    let kept = value.unbounded_shr(shift);
    kept | u128::from(kept.unbounded_shl(shift) != value)
}

impl Number for F128 {
    fn add(self, other: Self) -> Self {
        self.sum(other, 0)
    }
    fn mul(self, other: Self) -> Self {
        self.product(other, 0)
    }
}

/// A 64-bit significand with an explicit leading bit, then exponent and sign, then padding.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct F80(u128);

impl F80 {
    const UNUSED: u32 = FRACTION_BITS - 63;

    fn widen(self) -> F128 {
        let (top, significand) = ((self.0 >> 64) as u16, self.0 as u64);
        let bits = u128::from(top) << FRACTION_BITS;
        let shifted = u128::from(significand) << Self::UNUSED;
        match (top & 0x7fff, significand >> 63) {
            // A leading one here lands in the exponent, which is the value that the x87 gives such an encoding.
            (0, _) => F128(bits | shifted),
            (_, 1) => F128(bits | shifted & FRACTION),
            // The x87 rejects the remaining encodings as invalid operands.
            _ => F128::NAN,
        }
    }

    fn narrow(value: F128) -> F80 {
        let leading = u128::from(value.magnitude() > FRACTION) << 63;
        F80(value.0 >> FRACTION_BITS << 64 | leading | (value.0 & FRACTION) >> Self::UNUSED)
    }
}

#[cfg(target_arch = "x86_64")]
macro_rules! on_x87 {
    ($instruction:literal, $left:expr, $right:expr) => {{
        let mut result = std::mem::MaybeUninit::<u128>::uninit();
        let (significand, exponent): (usize, usize);
        // SAFETY: each address has room for the format's 10 bytes, and the x87's stack is left as it was.
        unsafe {
            std::arch::asm!(
                "fld tbyte ptr [{left}]", "fld tbyte ptr [{right}]", $instruction, "fstp tbyte ptr [{result}]",
                "mov {left}, [{result}]", "movzx {right:e}, word ptr [{result} + 8]",
                left = inout(reg) (&raw const $left.0).expose_provenance() => significand,
                right = inout(reg) (&raw const $right.0).expose_provenance() => exponent,
                result = in(reg) result.as_mut_ptr(),
                out("st(0)") _, out("st(1)") _, out("st(2)") _, out("st(3)") _,
                out("st(4)") _, out("st(5)") _, out("st(6)") _, out("st(7)") _,
                options(nostack),
            );
        }
        let is_nan = exponent & 0x7fff == 0x7fff && significand << 1 != 0;
        if is_nan { F80::narrow(F128::NAN) } else { F80((exponent as u128) << 64 | significand as u128) }
    }};
}

/// Where the processor has the format, it is three times as fast.
#[cfg(target_arch = "x86_64")]
impl Number for F80 {
    #[inline(always)]
    fn add(self, other: Self) -> Self {
        on_x87!("faddp", self, other)
    }
    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        on_x87!("fmulp", self, other)
    }
}

#[cfg(not(target_arch = "x86_64"))]
impl Number for F80 {
    #[inline(never)]
    fn add(self, other: Self) -> Self {
        F80::narrow(self.widen().sum(other.widen(), Self::UNUSED))
    }
    #[inline(never)]
    fn mul(self, other: Self) -> Self {
        F80::narrow(self.widen().product(other.widen(), Self::UNUSED))
    }
}

impl Real for F80 {
    fn negated(self) -> Self {
        F80(self.0 ^ 1 << 79)
    }
}

impl Ordered for F80 {
    #[inline(never)]
    fn greater(self, other: Self) -> Self {
        F80::narrow(self.widen().greater(other.widen()))
    }
    #[inline(never)]
    fn lesser(self, other: Self) -> Self {
        F80::narrow(self.widen().lesser(other.widen()))
    }
    #[inline(never)]
    fn ties(self, other: Self) -> bool {
        self.widen().ties(other.widen())
    }
}
