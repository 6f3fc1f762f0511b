//! Scan and exscan: each node scans its own ranks, while one rank of each exchanges totals at doubling distances.
//!
//! `log2 N` rounds between nodes, each with one message of `n` on a link. Where nodes interleave, a node's total is
//! part of no prefix, so each rank stands for a node by itself, and the order is canonical.

use super::LOCAL_RADIX;
use crate::Area::Output;
use crate::algorithm::prefix::by_groups;
use crate::algorithm::tree::reduce_up;
use crate::builder::{Builder, Operand};
use crate::pattern::Tree::Knomial;
use crate::pattern::{Team, aligned, strides};
use crate::{Arrangement, Rank, Span};

/// `shift` is 0 for scan and 1 for exscan.
pub fn scan(b: &mut Builder, shift: u32) {
    let (placement, rank, result) = (b.placement(), b.rank, Output.block(0));
    let (local, leaders) = match placement.layout() {
        Arrangement::Interleaved => (rank..rank + 1, Team::all(b.ranks, rank)),
        _ => {
            let first = b.local_ranks()[0];
            (first..first + b.local_ranks().len() as u32, Team::leaders(placement, rank, 0))
        }
    };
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
        earlier = exchange_totals(b, &leaders, total).into_iter().map(Operand::Local).collect();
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

/// Returns the totals of the earlier groups of nodes, nearest first. The last node has no `total`, as none needs it.
fn exchange_totals(b: &mut Builder, leaders: &Team, mut total: Option<Span>) -> Vec<Span> {
    let (like, mut earlier) = (b.input().block(0), Vec::new());
    for stride in strides(2, leaders.size) {
        let is_upper = leaders.seat & stride != 0;
        let is_needed_later = aligned(leaders.seat, 2 * stride, leaders.size).end < leaders.size;
        let Some(partner): Option<Rank> =
            Some(leaders.seat ^ stride).filter(|&seat| seat < leaders.size).map(|seat| leaders.rank(seat))
        else {
            continue;
        };
        total.filter(|_| !is_upper || is_needed_later).into_iter().for_each(|total| b.send(total, [partner]));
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
