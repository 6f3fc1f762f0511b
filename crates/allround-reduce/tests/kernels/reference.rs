//! The documented arithmetic, one element at a time, sharing nothing with the kernels.
//!
//! Integers are widened to 128 bits, and all floating point is LLVM's software implementation.

use std::cmp::Ordering;

use allround_reduce::{Element, Op};
use rustc_apfloat::Float;
use rustc_apfloat::ieee::{BFloat, Double, Half, Quad, Single, X87DoubleExtended};

#[derive(Clone, Copy, PartialEq)]
pub enum Scalar {
    Signed(usize),
    Unsigned(usize),
    Half,
    Brain,
    Single,
    Double,
    X87,
    Quad,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Plain(Scalar),
    Complex(Scalar),
    Pair(Scalar, Scalar),
    Bool,
    Logical(usize),
    Byte,
}

pub fn kind(element: Element) -> Kind {
    use {Element as E, Kind::*, Scalar as S, Scalar::Signed};
    match element {
        E::I8 | E::I16 | E::I32 | E::I64 | E::I128 => Plain(Signed(element.size())),
        E::U8 | E::U16 | E::U32 | E::U64 | E::U128 => Plain(S::Unsigned(element.size())),
        E::F16 => Plain(S::Half),
        E::Bf16 => Plain(S::Brain),
        E::F32 => Plain(S::Single),
        E::F64 => Plain(S::Double),
        E::F80 => Plain(S::X87),
        E::F128 => Plain(S::Quad),
        E::ComplexF16 => Complex(S::Half),
        E::ComplexBf16 => Complex(S::Brain),
        E::ComplexF32 => Complex(S::Single),
        E::ComplexF64 => Complex(S::Double),
        E::ComplexF80 => Complex(S::X87),
        E::ComplexF128 => Complex(S::Quad),
        E::Bool => Bool,
        E::Logical8 | E::Logical16 | E::Logical32 | E::Logical64 | E::Logical128 => Logical(element.size()),
        E::Byte => Byte,
        E::I16I32 => Pair(Signed(2), Signed(4)),
        E::I32I32 => Pair(Signed(4), Signed(4)),
        E::I64I32 => Pair(Signed(8), Signed(4)),
        E::I64I64 => Pair(Signed(8), Signed(8)),
        E::F32I32 => Pair(S::Single, Signed(4)),
        E::F64I32 => Pair(S::Double, Signed(4)),
        E::F80I32 => Pair(S::X87, Signed(4)),
        E::F128I32 => Pair(S::Quad, Signed(4)),
        E::F32F32 => Pair(S::Single, S::Single),
        E::F64F64 => Pair(S::Double, S::Double),
    }
}

impl Kind {
    pub fn fields(self) -> Vec<Scalar> {
        match self {
            Kind::Plain(scalar) => vec![scalar],
            Kind::Complex(part) => vec![part, part],
            Kind::Pair(value, index) => vec![value, index],
            Kind::Bool | Kind::Byte => vec![Scalar::Unsigned(1)],
            Kind::Logical(size) => vec![Scalar::Signed(size)],
        }
    }

    /// The groups of types in the standard's section on predefined reduction operations.
    pub fn ops(self) -> &'static [Op] {
        use Op::*;
        match self {
            Kind::Plain(Scalar::Signed(_) | Scalar::Unsigned(_)) => {
                &[Sum, Prod, Max, Min, Land, Lor, Lxor, Band, Bor, Bxor]
            }
            Kind::Plain(_) => &[Sum, Prod, Max, Min],
            Kind::Complex(_) => &[Sum, Prod],
            Kind::Pair(..) => &[MaxLoc, MinLoc],
            Kind::Bool | Kind::Logical(_) => &[Land, Lor, Lxor],
            Kind::Byte => &[Band, Bor, Bxor],
        }
    }
}

macro_rules! by_format {
    ($scalar:expr, $function:ident($($argument:expr),*), $integer:expr) => {
        match $scalar {
            Scalar::Half => $function::<Half>($($argument),*),
            Scalar::Brain => $function::<BFloat>($($argument),*),
            Scalar::Single => $function::<Single>($($argument),*),
            Scalar::Double => $function::<Double>($($argument),*),
            Scalar::X87 => $function::<X87DoubleExtended>($($argument),*),
            Scalar::Quad => $function::<Quad>($($argument),*),
            Scalar::Signed(_) | Scalar::Unsigned(_) => $integer,
        }
    };
}

impl Scalar {
    pub fn size(self) -> usize {
        match self {
            Scalar::Signed(size) | Scalar::Unsigned(size) => size,
            Scalar::Half | Scalar::Brain => 2,
            Scalar::Single => 4,
            Scalar::Double => 8,
            Scalar::X87 | Scalar::Quad => 16,
        }
    }

    fn read(self, bytes: &[u8]) -> u128 {
        let bytes = &bytes[..if self == Scalar::X87 { 10 } else { self.size() }];
        let negative = matches!(self, Scalar::Signed(_)) && bytes[bytes.len() - 1] >= 0x80;
        let mut wide = [if negative { 0xff } else { 0 }; 16];
        wide[..bytes.len()].copy_from_slice(bytes);
        u128::from_le_bytes(wide)
    }

    /// `None` if either is a NaN.
    fn compare(self, a: u128, b: u128) -> Option<Ordering> {
        let signed = matches!(self, Scalar::Signed(_));
        by_format!(self, compare_floats(a, b), Some(if signed { (a as i128).cmp(&(b as i128)) } else { a.cmp(&b) }))
    }

    fn apply(self, op: Op, a: u128, b: u128) -> u128 {
        by_format!(self, apply_to_floats(op, a, b), {
            match op {
                Op::Sum => a.wrapping_add(b),
                Op::Prod => a.wrapping_mul(b),
                Op::Max if self.compare(a, b) == Some(Ordering::Greater) => a,
                Op::Min if self.compare(a, b) == Some(Ordering::Less) => a,
                Op::Max | Op::Min => b,
                Op::Land => u128::from(a != 0 && b != 0),
                Op::Lor => u128::from(a != 0 || b != 0),
                Op::Lxor => u128::from((a != 0) != (b != 0)),
                Op::Band => a & b,
                Op::Bor => a | b,
                Op::Bxor => a ^ b,
                Op::MaxLoc | Op::MinLoc => unreachable!(),
            }
        })
    }
}

fn compare_floats<F: Float>(a: u128, b: u128) -> Option<Ordering> {
    F::from_bits(a).partial_cmp(&F::from_bits(b))
}

fn bits<F: Float>(value: F) -> u128 {
    if value.is_nan() { F::qnan(None) } else { value }.to_bits()
}

fn apply_to_floats<F: Float>(op: Op, a: u128, b: u128) -> u128 {
    let (a, b) = (F::from_bits(a), F::from_bits(b));
    bits(match op {
        Op::Sum => (a + b).value,
        Op::Prod => (a * b).value,
        Op::Max => a.maximum(b),
        Op::Min => a.minimum(b),
        _ => unreachable!(),
    })
}

fn complex_product<F: Float>(left: &[u128], right: &[u128]) -> Vec<u128> {
    let [a, b, c, d] = [left[0], left[1], right[0], right[1]].map(F::from_bits);
    vec![bits(((a * c).value - (b * d).value).value), bits(((a * d).value + (b * c).value).value)]
}

fn pair(op: Op, kind: Kind, a: &[u128], b: &[u128]) -> Vec<u128> {
    match kind {
        Kind::Plain(scalar) => vec![scalar.apply(op, a[0], b[0])],
        Kind::Bool | Kind::Byte => vec![Scalar::Unsigned(1).apply(op, a[0], b[0])],
        Kind::Complex(part) if op == Op::Sum => vec![part.apply(op, a[0], b[0]), part.apply(op, a[1], b[1])],
        Kind::Complex(part) => by_format!(part, complex_product(a, b), unreachable!()),
        Kind::Logical(size) => {
            let intel = [a[0], b[0]].map(|value| value == u128::MAX);
            let intel = if op == Op::Land { intel[0] && intel[1] } else { intel[0] || intel[1] };
            let truth = Scalar::Signed(size).apply(op, a[0], b[0]);
            vec![if intel { truth.wrapping_neg() } else { truth }]
        }
        Kind::Pair(value, index) => {
            let (op, better) = if op == Op::MaxLoc { (Op::Max, Ordering::Greater) } else { (Op::Min, Ordering::Less) };
            let is_nan = |bits| value.compare(bits, bits).is_none();
            let place = match value.compare(a[0], b[0]) {
                Some(order) if order == better => a[1],
                Some(order) if order == better.reverse() => b[1],
                None if !is_nan(b[0]) => a[1],
                None if !is_nan(a[0]) => b[1],
                _ => index.apply(Op::Min, a[1], b[1]),
            };
            vec![value.apply(op, a[0], b[0]), place]
        }
    }
}

fn two_vectors(op: Op, element: Element, left: &[u8], right: &[u8]) -> Vec<u8> {
    let fields = kind(element).fields();
    let read = |mut bytes: &[u8]| -> Vec<u128> {
        fields.iter().map(|field| field.read(bytes.split_off(..field.size()).unwrap())).collect()
    };
    let mut out = Vec::new();
    for (a, b) in left.chunks(element.size()).zip(right.chunks(element.size())) {
        for (value, field) in pair(op, kind(element), &read(a), &read(b)).into_iter().zip(&fields) {
            out.extend(&value.to_le_bytes()[..field.size()]);
        }
    }
    out
}

/// Combines neighbours, level by level, until one vector is left.
pub fn reduce(op: Op, element: Element, inputs: &[Vec<u8>]) -> Vec<u8> {
    let mut level = inputs.to_vec();
    while level.len() > 1 {
        let combine = |pair: &[Vec<u8>]| match pair {
            [left, right] => two_vectors(op, element, left, right),
            _ => pair[0].clone(),
        };
        level = level.chunks(2).map(combine).collect();
    }
    level.remove(0)
}
