//! Scan and exscan.

use std::ops::Range;

use crate::Area::Output;
use crate::builder::Builder;
use crate::pattern::{aligned, strides};
use crate::{Rank, Span};

/// In each round the last rank of a group, whose prefix is the group's total, sends it to the later groups.
///
/// `log P` rounds to the base `radix`, of at most one write and `radix - 1` reads of `n`, with no scratch. A power of
/// two as the radix makes every prefix canonical.
pub fn scan(b: &mut Builder, radix: u32) {
    by_groups(b, 0..b.ranks, radix, 0);
}

/// [`scan`] at the same cost, with each prefix built on the rank above the one where it ends.
pub fn exscan(b: &mut Builder, radix: u32) {
    by_groups(b, 0..b.ranks, radix, 1);
}

/// Scans `ranks` by themselves, and returns where this one's prefix lies if it has one. Counting from the first, rank
/// `last + shift` builds the prefix that ends with rank `last`.
pub fn by_groups(b: &mut Builder, ranks: Range<Rank>, radix: u32, shift: u32) -> Option<Span> {
    let (seat, prefixes, result) = (b.rank - ranks.start, ranks.len() as u32 - shift, Output.block(0));
    let name = |seat| ranks.start + seat;
    let mut partial = b.input().block(0);
    b.send(partial, (seat + shift..aligned(seat, radix, prefixes).end + shift).map(name));
    let last = seat.checked_sub(shift)?;
    let first = aligned(last, radix, prefixes).start;
    if first < seat {
        b.reduce(result, partial, (first..=last).map(name));
        partial = result;
    }
    for stride in strides(radix, prefixes).skip(1) {
        let group = aligned(last, stride.saturating_mul(radix), prefixes);
        if (last + 1).is_multiple_of(stride) {
            b.send(partial, (seat + 1..group.end + shift).map(name));
        }
        let totals = group.start + stride - 1 + shift..seat;
        if !totals.is_empty() {
            b.reduce(result, partial, totals.step_by(stride as usize).chain([seat]).map(name));
            partial = result;
        }
    }
    b.copy(result, partial);
    Some(result)
}

/// Each rank extends its predecessor's prefix. `P - 1` rounds, but only one read and one write of `n`. Rank order.
pub fn scan_chain(b: &mut Builder) {
    let (own, result) = (b.input().block(0), Output.block(0));
    let next = (b.rank + 1 < b.ranks).then_some(b.rank + 1);
    if b.rank == 0 {
        b.send(own, next);
        b.copy(result, own);
    } else {
        b.reduce(result, own, [b.rank - 1, b.rank]);
        b.send(result, next);
    }
}

/// As [`scan_chain`], but what a rank passes on differs from what it keeps, and needs scratch.
pub fn exscan_chain(b: &mut Builder) {
    let (own, result) = (b.input().block(0), Output.block(0));
    let next = (b.rank + 1 < b.ranks).then_some(b.rank + 1);
    if b.rank == 0 {
        b.send(own, next);
    } else if next.is_none() {
        b.receive(result, b.rank - 1);
    } else {
        let before = if own == result { b.scratch(own) } else { result };
        let through = b.scratch(own);
        b.receive(before, b.rank - 1);
        b.combine(through, [before, own]);
        b.send(through, next);
        b.copy(result, before);
    }
}
