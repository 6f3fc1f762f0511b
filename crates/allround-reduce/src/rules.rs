//! What each operation does to one pair of values.

use std::marker::PhantomData;
use std::ops::{BitAnd, BitOr, BitXor};

/// One operation on one type, for which any bits are a valid value.
pub trait Rule {
    type Value: Copy;

    fn combine(left: Self::Value, right: Self::Value) -> Self::Value;

    /// Applied to a result before it is stored. Combining must give the same with or without it.
    #[inline(always)]
    fn finish(value: Self::Value) -> Self::Value {
        value
    }
}

/// A type with a sum and a product.
pub trait Number: Copy {
    fn add(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;

    /// Replaces any NaN with the one NaN that results hold.
    #[inline(always)]
    fn canonical(self) -> Self {
        self
    }
}

/// A type with an order. `greater` and `lesser` return canonical values.
pub trait Ordered: Copy {
    fn greater(self, other: Self) -> Self;
    fn lesser(self, other: Self) -> Self;
    /// Numeric equality, with all NaNs equal.
    fn ties(self, other: Self) -> bool;
}

/// A type that complex numbers are made of.
pub trait Real: Number {
    fn negated(self) -> Self;
}

pub trait Integer:
    Copy + Eq + From<bool> + BitAnd<Output = Self> + BitOr<Output = Self> + BitXor<Output = Self>
{
    /// All ones or all zeros.
    fn mask(set: bool) -> Self;

    #[inline(always)]
    fn is_true(self) -> bool {
        self != false.into()
    }

    /// 0 or 1, except that the -1 of Intel Fortran stays.
    #[inline(always)]
    fn logical(self) -> Self {
        if self == Self::mask(true) { self } else { self.is_true().into() }
    }
}

macro_rules! integers {
    ($($int:ty),*) => {$(
        impl Integer for $int {
            #[inline(always)]
            fn mask(set: bool) -> Self {
                Self::from(set).wrapping_neg()
            }
        }

        impl Number for $int {
            #[inline(always)]
            fn add(self, other: Self) -> Self {
                self.wrapping_add(other)
            }
            #[inline(always)]
            fn mul(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }
        }

        impl Ordered for $int {
            #[inline(always)]
            fn greater(self, other: Self) -> Self {
                self.max(other)
            }
            #[inline(always)]
            fn lesser(self, other: Self) -> Self {
                self.min(other)
            }
            #[inline(always)]
            fn ties(self, other: Self) -> bool {
                self == other
            }
        }
    )*};
}

integers!(i8, i16, i32, i64, i128, u8, u16, u32, u64, u128);

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Complex<T> {
    re: T,
    im: T,
}

impl<T: Real> Number for Complex<T> {
    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Complex { re: self.re.add(other.re), im: self.im.add(other.im) }
    }
    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Complex {
            re: self.re.mul(other.re).add(self.im.mul(other.im).negated()),
            im: self.re.mul(other.im).add(self.im.mul(other.re)),
        }
    }
    #[inline(always)]
    fn canonical(self) -> Self {
        Complex { re: self.re.canonical(), im: self.im.canonical() }
    }
}

#[derive(Clone, Copy)]
#[repr(C, packed)]
pub struct Located<V, I> {
    value: V,
    index: I,
}

#[inline(always)]
fn locate<V: Ordered, I: Ordered>(value: V, left: Located<V, I>, right: Located<V, I>) -> Located<V, I> {
    let index = match (value.ties(left.value), value.ties(right.value)) {
        (true, true) => I::lesser(left.index, right.index),
        (true, false) => left.index,
        (false, _) => right.index,
    };
    Located { value, index }
}

macro_rules! rule {
    ($name:ident<$($param:ident: $bound:ident),*> on $value:ty, |$left:ident, $right:ident| $body:expr $(, then $finish:ident)?) => {
        pub struct $name<$($param),*>(PhantomData<$value>);

        impl<$($param: $bound),*> Rule for $name<$($param),*> {
            type Value = $value;

            #[inline(always)]
            fn combine($left: $value, $right: $value) -> $value {
                $body
            }
            $(
                #[inline(always)]
                fn finish(value: $value) -> $value {
                    value.$finish()
                }
            )?
        }
    };
}

rule!(Sum<T: Number> on T, |a, b| a.add(b), then canonical);
rule!(Prod<T: Number> on T, |a, b| a.mul(b), then canonical);
rule!(Max<T: Ordered> on T, |a, b| a.greater(b));
rule!(Min<T: Ordered> on T, |a, b| a.lesser(b));
rule!(Band<T: Integer> on T, |a, b| a & b);
rule!(Bor<T: Integer> on T, |a, b| a | b);
rule!(Bxor<T: Integer> on T, |a, b| a ^ b);
rule!(Land<T: Integer> on T, |a, b| (a.is_true() & b.is_true()).into());
rule!(Lor<T: Integer> on T, |a, b| (a | b).is_true().into());
rule!(Lxor<T: Integer> on T, |a, b| (a.is_true() ^ b.is_true()).into());
rule!(FortranAnd<T: Integer> on T, |a, b| a.logical() & b.logical());
rule!(FortranOr<T: Integer> on T, |a, b| a.logical() | b.logical());
rule!(FortranXor<T: Integer> on T, |a, b| (a.logical() | b.logical()) & T::mask(a.is_true() ^ b.is_true()));
rule!(MaxLoc<V: Ordered, I: Ordered> on Located<V, I>, |a, b| locate(V::greater(a.value, b.value), a, b));
rule!(MinLoc<V: Ordered, I: Ordered> on Located<V, I>, |a, b| locate(V::lesser(a.value, b.value), a, b));
