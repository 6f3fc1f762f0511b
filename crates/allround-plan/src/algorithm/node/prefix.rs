//! Scan and exscan: each node scans its own ranks, while one rank of each exchanges totals at doubling distances.
//!
//! `log2 N` rounds between nodes, each with one message of `n` on a link. Where nodes interleave, a node's total is
//! part of no prefix, so each rank stands for a node by itself, and the order is canonical.

use std::ops::Range;

use super::LOCAL_RADIX;
use crate::Area::Output;
use crate::algorithm::prefix::by_groups;
use crate::algorithm::tree::reduce_up;
use crate::builder::{Builder, Operand};
use crate::pattern::Tree::Knomial;
use crate::pattern::{Team, strides};
use crate::{Arrangement, Rank, Span};

/// `shift` is 0 for scan and 1 for exscan.
pub fn scan(b: &mut Builder, shift: u32) {
    if b.placement().layout() == Arrangement::Interleaved {
        return butterfly(b, shift);
    }
    let first = b.local_ranks()[0];
    let leaders = Team::leaders(b.placement(), b.rank, 0);
    by_runs(b, first..first + b.local_ranks().len() as u32, &leaders, shift);
}

/// Every rank exchanges totals: `log2 P` rounds of one message each way, in the canonical order on any placement.
pub fn butterfly(b: &mut Builder, shift: u32) {
    by_runs(b, b.rank..b.rank + 1, &Team::all(b.ranks, b.rank), shift);
}

/// The ranks are cut into runs, with `local` around this one. `leaders` has the first rank of each.
fn by_runs(b: &mut Builder, local: Range<Rank>, leaders: &Team, shift: u32) {
    let (rank, result) = (b.rank, Output.block(0));
    let (own, mut total) = (b.input().block(0), None);
    if local.end < b.ranks {
        let place = Knomial(LOCAL_RADIX).node(local.len() as u32, 0, rank - local.start);
        total = Some(reduce_up(b, &place.renamed(|seat| local.start + seat), own, |b| b.scratch(own)));
    }
    let mut earlier: Vec<_> = strides(2, leaders.size)
        .filter(|stride| leaders.seat & stride != 0)
        .map(|_| Operand::From(local.start))
        .collect();
    if rank == local.start {
        earlier = exchange_totals(b, leaders, total).into_iter().map(Operand::Local).collect();
    }
    let mut prefix = match local.len() {
        1 => (shift == 0).then_some(own),
        _ => by_groups(b, local.clone(), LOCAL_RADIX, shift),
    };
    // From the nearest group to the farthest, as the canonical order brackets them.
    for total in earlier {
        if let Operand::Local(total) = total {
            b.send(total, local.clone());
        }
        b.join(result, [total].into_iter().chain(prefix.map(Operand::Local)));
        prefix = Some(result);
    }
    prefix.into_iter().for_each(|prefix| b.copy(result, prefix));
}

/// Returns the totals of the earlier groups of nodes, nearest first. A `total` is kept only while a later node needs it.
fn exchange_totals(b: &mut Builder, leaders: &Team, mut total: Option<Span>) -> Vec<Span> {
    let (like, mut earlier) = (b.input().block(0), Vec::new());
    for stride in strides(2, leaders.size) {
        let is_upper = leaders.seat & stride != 0;
        let is_needed_later = leaders.seat + 2 * stride < leaders.size;
        if leaders.seat ^ stride >= leaders.size {
            continue;
        }
        let partner = leaders.rank(leaders.seat ^ stride);
        total.into_iter().for_each(|total| b.send(total, [partner]));
        let mut theirs = Operand::From(partner);
        if is_upper {
            let span = b.scratch(like);
            b.receive(span, partner);
            earlier.push(span);
            theirs = Operand::Local(span);
        }
        total = total.filter(|_| is_needed_later).map(|own| {
            let both = if own == like { b.scratch(like) } else { own };
            b.join(both, if is_upper { [theirs, Operand::Local(own)] } else { [Operand::Local(own), theirs] });
            both
        });
    }
    earlier
}
