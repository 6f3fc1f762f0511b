//! Random operands that often meet the hard cases: ties, cancellation, subnormals, overflow, NaN payloads.

use allround_reduce::Element;
use fastrand::Rng;

use crate::reference::{Scalar, kind};

/// Bits with long runs, which put results on and next to rounding boundaries.
fn pattern(rng: &mut Rng, bits: u32) -> u128 {
    let value = match rng.u8(..8) {
        0 | 1 => 0,
        2 => u128::MAX << rng.u32(..bits),
        3 => u128::MAX,
        4 => 1 << rng.u32(..bits) | 1 << rng.u32(..bits),
        5 => rng.u128(..) << rng.u32(..bits),
        _ => rng.u128(..),
    };
    value & u128::MAX >> (128 - bits)
}

fn float(rng: &mut Rng, exponent_bits: u32, fraction_bits: u32, tame: bool) -> u128 {
    let (top, spread) = ((1 << exponent_bits) - 1, i64::from(fraction_bits) + 3);
    let exponent = match if tame { 0 } else { rng.u8(..12) } {
        0..4 => top / 2 + rng.i64(-1..=1),
        4..6 => top / 2 + rng.i64(-spread..=spread),
        6 | 7 => rng.i64(-2..3).max(0),
        8 => top - rng.i64(0..3),
        9 => top / 4 - rng.i64(0..spread / 2),
        _ => rng.i64(0..=top),
    };
    let upper = u128::from(rng.bool()) << exponent_bits | exponent.clamp(0, top) as u128;
    upper << fraction_bits | pattern(rng, fraction_bits)
}

fn scalar(rng: &mut Rng, scalar: Scalar, tame: bool) -> u128 {
    match scalar {
        Scalar::Signed(size) | Scalar::Unsigned(size) => match rng.u8(..4) {
            _ if tame => rng.u128(..) | 1,
            0 => rng.u128(..3),
            _ => pattern(rng, 8 * size as u32),
        },
        Scalar::Half => float(rng, 5, 10, tame),
        Scalar::Brain => float(rng, 8, 7, tame),
        Scalar::Single => float(rng, 8, 23, tame),
        Scalar::Double => float(rng, 11, 52, tame),
        Scalar::Quad => float(rng, 15, 112, tame),
        Scalar::X87 => {
            let packed = float(rng, 15, 63, tame);
            let leading = u128::from(packed >> 63 & 0x7fff != 0);
            rng.u128(..) << 80 | packed >> 63 << 64 | leading << 63 | packed & ((1 << 63) - 1)
        }
    }
}

/// Every third element is tame, so that with many inputs not all results are NaN or zero.
pub fn vector(rng: &mut Rng, element: Element, count: usize) -> Vec<u8> {
    let fields = kind(element).fields();
    let mut bytes = Vec::new();
    for position in 0..count {
        for &field in &fields {
            bytes.extend(&scalar(rng, field, position % 3 == 1).to_le_bytes()[..field.size()]);
        }
    }
    bytes
}
