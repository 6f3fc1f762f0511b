//! Which operations MPI defines on which types, and the loops for each.
//!
//! Types share loops wherever the bits come out the same: signed with unsigned but for their order, and a complex sum
//! with the sum of its parts.

use crate::loops::{Lanes, Loops};
use crate::real::{Bf16, F16};
use crate::rules::*;
use crate::soft::{F80, F128};
use crate::{Element, Op};

type Row = [Option<&'static Loops>; Op::ALL.len()];

pub static TABLE: [Row; Element::ALL.len()] = {
    let mut table = [[None; Op::ALL.len()]; Element::ALL.len()];
    let mut index = 0;
    while index < table.len() {
        table[index] = row(Element::ALL[index]);
        index += 1;
    }
    table
};

macro_rules! row {
    ($($op:ident: $loops:expr),* $(,)?) => {{
        let mut row: Row = [None; Op::ALL.len()];
        $(row[Op::$op as usize] = Some(&const { $loops });)*
        row
    }};
}

macro_rules! integer {
    ($kind:ident, $int:ty, $unsigned:ty) => {
        row! {
            Sum: Loops::$kind::<Sum<$unsigned>>(),
            Prod: Loops::$kind::<Prod<$unsigned>>(),
            Max: Loops::$kind::<Max<$int>>(),
            Min: Loops::$kind::<Min<$int>>(),
            Land: Loops::$kind::<Land<$unsigned>>(),
            Lor: Loops::$kind::<Lor<$unsigned>>(),
            Lxor: Loops::$kind::<Lxor<$unsigned>>(),
            Band: bitwise::<Band<$unsigned>, Band<u64>>(),
            Bor: bitwise::<Bor<$unsigned>, Bor<u64>>(),
            Bxor: bitwise::<Bxor<$unsigned>, Bxor<u64>>(),
        }
    };
}

macro_rules! real {
    ($kind:ident, $real:ty) => {
        row! {
            Sum: Loops::$kind::<Sum<$real>>(),
            Prod: Loops::$kind::<Prod<$real>>(),
            Max: Loops::$kind::<Max<$real>>(),
            Min: Loops::$kind::<Min<$real>>(),
        }
    };
}

macro_rules! complex {
    ($sum:expr, $kind:ident, $real:ty) => {
        row! { Sum: $sum, Prod: Loops::$kind::<Prod<Complex<$real>>>() }
    };
}

macro_rules! logical {
    ($kind:ident, $unsigned:ty) => {
        row! {
            Land: Loops::$kind::<FortranAnd<$unsigned>>(),
            Lor: Loops::$kind::<FortranOr<$unsigned>>(),
            Lxor: Loops::$kind::<FortranXor<$unsigned>>(),
        }
    };
}

macro_rules! located {
    ($kind:ident, $value:ty, $index:ty) => {
        row! { MaxLoc: Loops::$kind::<MaxLoc<$value, $index>>(), MinLoc: Loops::$kind::<MinLoc<$value, $index>>() }
    };
}

const fn bitwise<R: Rule, Words: Rule<Value = u64>>() -> Loops {
    Loops::with_blocks::<R, Lanes<Words>, Lanes<Words>>()
}

const fn binary16<R: Rule<Value = F16>, Single: Rule<Value = f32>>() -> Loops {
    #[cfg(target_arch = "x86_64")]
    return Loops::with_blocks::<R, Lanes<R>, crate::f16c::Converted<Single>>();
    #[cfg(not(target_arch = "x86_64"))]
    return Loops::vector::<R>();
}

const fn row(element: Element) -> Row {
    match element {
        Element::I8 => integer!(vector, i8, u8),
        Element::I16 => integer!(vector, i16, u16),
        Element::I32 => integer!(vector, i32, u32),
        Element::I64 => integer!(vector, i64, u64),
        Element::I128 => integer!(scalar, i128, u128),
        Element::U8 => integer!(vector, u8, u8),
        Element::U16 => integer!(vector, u16, u16),
        Element::U32 => integer!(vector, u32, u32),
        Element::U64 => integer!(vector, u64, u64),
        Element::U128 => integer!(scalar, u128, u128),
        Element::F16 => row! {
            Sum: binary16::<Sum<F16>, Sum<f32>>(),
            Prod: binary16::<Prod<F16>, Prod<f32>>(),
            Max: Loops::vector::<Max<F16>>(),
            Min: Loops::vector::<Min<F16>>(),
        },
        Element::Bf16 => real!(vector, Bf16),
        Element::F32 => real!(vector, f32),
        Element::F64 => real!(vector, f64),
        Element::F80 => real!(scalar, F80),
        Element::F128 => real!(scalar, F128),
        Element::ComplexF16 => complex!(binary16::<Sum<F16>, Sum<f32>>(), scalar, F16),
        Element::ComplexBf16 => complex!(Loops::vector::<Sum<Bf16>>(), scalar, Bf16),
        Element::ComplexF32 => complex!(Loops::vector::<Sum<f32>>(), vector, f32),
        Element::ComplexF64 => complex!(Loops::vector::<Sum<f64>>(), vector, f64),
        Element::ComplexF80 => complex!(Loops::scalar::<Sum<F80>>(), scalar, F80),
        Element::ComplexF128 => complex!(Loops::scalar::<Sum<F128>>(), scalar, F128),
        Element::Bool => row! {
            Land: Loops::vector::<Land<u8>>(),
            Lor: Loops::vector::<Lor<u8>>(),
            Lxor: Loops::vector::<Lxor<u8>>(),
        },
        Element::Logical8 => logical!(scalar, u8),
        Element::Logical16 => logical!(scalar, u16),
        Element::Logical32 => logical!(vector, u32),
        Element::Logical64 => logical!(scalar, u64),
        Element::Logical128 => logical!(scalar, u128),
        Element::Byte => row! {
            Band: bitwise::<Band<u8>, Band<u64>>(),
            Bor: bitwise::<Bor<u8>, Bor<u64>>(),
            Bxor: bitwise::<Bxor<u8>, Bxor<u64>>(),
        },
        Element::I16I32 => located!(scalar, i16, i32),
        Element::I32I32 => located!(vector, i32, i32),
        Element::I64I32 => located!(scalar, i64, i32),
        Element::I64I64 => located!(scalar, i64, i64),
        Element::F32I32 => located!(vector, f32, i32),
        Element::F64I32 => located!(scalar, f64, i32),
        Element::F80I32 => located!(scalar, F80, i32),
        Element::F128I32 => located!(scalar, F128, i32),
        Element::F32F32 => located!(vector, f32, f32),
        Element::F64F64 => located!(vector, f64, f64),
    }
}
