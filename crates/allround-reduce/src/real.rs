//! The floating-point formats that use the CPU's arithmetic, all without branches so that they vectorise.

use crate::rules::{Number, Ordered, Real};

macro_rules! native {
    ($float:ty, $nan:literal) => {
        impl Number for $float {
            #[inline(always)]
            fn add(self, other: Self) -> Self {
                self + other
            }
            #[inline(always)]
            fn mul(self, other: Self) -> Self {
                self * other
            }
            #[inline(always)]
            fn canonical(self) -> Self {
                // Selected as an integer: the compiler may take one floating-point NaN for another.
                Self::from_bits(if self.is_nan() { $nan } else { self.to_bits() })
            }
        }

        impl Real for $float {
            #[inline(always)]
            fn negated(self) -> Self {
                -self
            }
        }

        // The two selections differ only for zeros of both signs, where their bits decide.
        impl Ordered for $float {
            #[inline(always)]
            fn greater(self, other: Self) -> Self {
                let (a, b) = (if self > other { self } else { other }, if other > self { other } else { self });
                Self::from_bits(if self.is_nan() | other.is_nan() { $nan } else { a.to_bits() & b.to_bits() })
            }
            #[inline(always)]
            fn lesser(self, other: Self) -> Self {
                let (a, b) = (if self < other { self } else { other }, if other < self { other } else { self });
                Self::from_bits(if self.is_nan() | other.is_nan() { $nan } else { a.to_bits() | b.to_bits() })
            }
            #[inline(always)]
            fn ties(self, other: Self) -> bool {
                (self == other) | (self.is_nan() & other.is_nan())
            }
        }
    };
}

native!(f32, 0x7fc0_0000);
native!(f64, 0x7ff8_0000_0000_0000);

/// Gives a newtype over the bits of an IEEE format its NaN, sign and order.
macro_rules! ieee_bits {
    ($name:ident, $bits:ty, $signed:ty, infinity: $infinity:expr, nan: $nan:expr) => {
        impl $name {
            pub const SIGN: $bits = 1 << (<$bits>::BITS - 1);
            pub const INFINITY: $bits = $infinity;
            pub const NAN: $name = $name($nan);

            #[inline(always)]
            pub fn is_nan(self) -> bool {
                (self.0 & !Self::SIGN) as $signed > Self::INFINITY as $signed
            }

            /// Rises with the value, and puts -0 below +0.
            #[inline(always)]
            fn key(self) -> $signed {
                let bits = self.0 as $signed;
                bits ^ ((bits >> (<$bits>::BITS - 1)) & <$signed>::MAX)
            }
        }

        impl Real for $name {
            #[inline(always)]
            fn negated(self) -> Self {
                $name(self.0 ^ Self::SIGN)
            }
        }

        impl Ordered for $name {
            #[inline(always)]
            fn greater(self, other: Self) -> Self {
                let bits = if self.key() > other.key() { self.0 } else { other.0 };
                $name(if self.is_nan() | other.is_nan() { Self::NAN.0 } else { bits })
            }
            #[inline(always)]
            fn lesser(self, other: Self) -> Self {
                let bits = if self.key() < other.key() { self.0 } else { other.0 };
                $name(if self.is_nan() | other.is_nan() { Self::NAN.0 } else { bits })
            }
            #[inline(always)]
            fn ties(self, other: Self) -> bool {
                self.0 == other.0 || (self.0 | other.0) & !Self::SIGN == 0 || (self.is_nan() && other.is_nan())
            }
        }
    };
}
pub(crate) use ieee_bits;

/// An `f32` has over twice the precision of these formats, so rounding through it equals rounding once.
macro_rules! through_f32 {
    ($name:ident) => {
        impl Number for $name {
            #[inline(always)]
            fn add(self, other: Self) -> Self {
                Self::narrow(self.widen() + other.widen())
            }
            #[inline(always)]
            fn mul(self, other: Self) -> Self {
                Self::narrow(self.widen() * other.widen())
            }
            #[inline(always)]
            fn canonical(self) -> Self {
                $name(if self.is_nan() { Self::NAN.0 } else { self.0 })
            }
        }
    };
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Bf16(u16);

ieee_bits!(Bf16, u16, i16, infinity: 0x7f80, nan: 0x7fc0);
through_f32!(Bf16);

impl Bf16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.0) << 16)
    }

    /// A NaN computed from widened values has an empty lower half, so rounding cannot carry it into a number.
    #[inline(always)]
    fn narrow(value: f32) -> Self {
        let bits = value.to_bits();
        Bf16((bits.wrapping_add(0x7fff + ((bits >> 16) & 1)) >> 16) as u16)
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct F16(u16);

ieee_bits!(F16, u16, i16, infinity: 0x7c00, nan: 0x7e00);
through_f32!(F16);

impl F16 {
    /// The fraction bits that an `f32` has more.
    const EXTRA: u32 = 13;
    /// The difference of the exponent biases, in place in an `f32`.
    const REBIAS: u32 = (127 - 15) << 23;
    /// The least normal value and the least that overflows whatever the rounding, as `f32` bits.
    const NORMAL: u32 = Self::REBIAS + (1 << 23);
    const TOO_LARGE: u32 = Self::REBIAS + (31 << 23);

    #[inline(always)]
    fn widen(self) -> f32 {
        let magnitude = u32::from(self.0 & !Self::SIGN);
        let rebiased = (magnitude << Self::EXTRA) + Self::REBIAS;
        let subnormal = (magnitude as i32 as f32 / (1 << 24) as f32).to_bits();
        let finite = if rebiased < Self::NORMAL { subnormal } else { rebiased };
        let bits = if rebiased >= Self::TOO_LARGE { rebiased + Self::REBIAS } else { finite };
        f32::from_bits(bits | u32::from(self.0 & Self::SIGN) << 16)
    }

    #[inline(always)]
    fn narrow(value: f32) -> Self {
        let magnitude = value.abs().to_bits();
        let odd = (magnitude >> Self::EXTRA) & 1;
        let normal = (magnitude.min(Self::TOO_LARGE).wrapping_sub(Self::REBIAS - 0xfff - odd)) >> Self::EXTRA;
        // Beside one half, the last bit of an `f32` is worth the least subnormal, so the addition does the rounding.
        let subnormal = (value.abs() + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
        let number = if magnitude < Self::NORMAL { subnormal } else { normal };
        let bits = if value.is_nan() { Self::NAN.0.into() } else { number };
        F16((bits | (value.to_bits() >> 16) & u32::from(Self::SIGN)) as u16)
    }
}
