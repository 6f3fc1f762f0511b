//! Reduce-scatter by halving the vector at doubling distances, then the same way back.
//!
//! `2 log2 P` rounds, which write and read under `2 n`. Ranks beyond a power of two first hand their vector to a
//! neighbour, which costs `n` more each way and keeps rank order, but not the canonical one.
//!
//! Rabenseifner, "Optimization of collective reduction operations", 2004.

use crate::Area::Output;
use crate::builder::Builder;
use crate::pattern::{Fold, halves, strides};
use crate::{Rank, Span};

/// One round of halving, to be undone on the way back.
struct Round {
    distance: u32,
    partner: Rank,
    kept: Span,
    given: Span,
}

pub fn allreduce(b: &mut Builder) {
    let fold = Fold::new(b.ranks, 0);
    let (seat, result) = (fold.occupants(fold.seat_of(b.rank)), Output.blocks(0..fold.seats));
    let Some(rounds) = reduce_by_halves(b, fold, |_| result) else {
        return b.receive(result, seat.head);
    };
    for round in rounds.iter().rev() {
        b.send(round.kept, [round.partner]);
        b.receive(round.given, round.partner);
    }
    b.send(result, seat.ranks);
}

pub fn reduce(b: &mut Builder) {
    let fold = Fold::new(b.ranks, b.root);
    let all = 0..fold.seats;
    let workspace =
        |b: &mut Builder| if b.rank == b.root { Output.blocks(all) } else { b.scratch(b.input().blocks(all)) };
    let away_from_root = fold.seat_of(b.rank) ^ fold.seat_of(b.root);
    for round in reduce_by_halves(b, fold, workspace).iter().flatten().rev() {
        if away_from_root & round.distance != 0 {
            return b.send(round.kept, [round.partner]);
        }
        b.receive(round.given, round.partner);
    }
}

/// Leaves one finished block in the workspace, or returns `None` on a rank that has handed its vector over.
fn reduce_by_halves(b: &mut Builder, fold: Fold, workspace: impl FnOnce(&mut Builder) -> Span) -> Option<Vec<Round>> {
    b.split(fold.seats);
    let seat = fold.seat_of(b.rank);
    let (occupants, mut blocks) = (fold.occupants(seat), 0..fold.seats);
    let mut partial = b.input().blocks(0..fold.seats);
    if occupants.head != b.rank {
        b.send(partial, [occupants.head]);
        return None;
    }
    let workspace = workspace(b);
    if occupants.ranks.len() > 1 || b.ranks == 1 {
        b.reduce(workspace, partial, occupants.ranks);
        partial = workspace;
    }
    let mut rounds = Vec::new();
    for distance in strides(2, fold.seats) {
        let partner = fold.occupants(seat ^ distance).head;
        let (keep, give) = halves(blocks, seat & distance != 0);
        let kept = workspace.part(keep.clone());
        b.send(partial.part(give.clone()), [partner]);
        b.reduce(kept, partial.part(keep.clone()), [b.rank.min(partner), b.rank.max(partner)]);
        rounds.push(Round { distance, partner, kept, given: workspace.part(give) });
        (partial, blocks) = (workspace, keep);
    }
    Some(rounds)
}
