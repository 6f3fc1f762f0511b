//! Recursive halving.

use std::ops::Range;

use crate::Area::Output;
use crate::Rank;
use crate::builder::Builder;
use crate::pattern::{Fold, halves};

/// `log2 P` rounds, which write and read `(P - 1) m`. Ranks beyond a power of two first hand their blocks to a
/// neighbour, in two more rounds. Distant ranks combine first, so the op must commute.
pub fn reduce_scatter(b: &mut Builder) {
    let fold = Fold::new(b.ranks, 0);
    let seat = fold.seat_of(b.rank);
    let (occupants, result) = (fold.occupants(seat), Output.block(0));
    let mut partial = b.input().blocks(0..b.ranks);
    if occupants.head != b.rank {
        b.send(partial, [occupants.head]);
        return b.receive(result, occupants.head);
    }
    let shares_seat = occupants.ranks.len() > 1;
    if shares_seat {
        let both = b.scratch(partial);
        b.reduce(both, partial, occupants.ranks);
        partial = both;
    }
    let mut seats = 0..fold.seats;
    while seats.len() > 1 {
        let (distance, first) = (seats.len() as u32 / 2, fold.ranks_in(seats.clone()).start);
        let blocks_for = |ranks: Range<Rank>| partial.part(ranks.start - first..ranks.end - first);
        let (keep, give) = halves(seats, seat & distance != 0);
        let (partner, own) = (fold.occupants(seat ^ distance).head, blocks_for(fold.ranks_in(keep.clone())));
        b.send(blocks_for(fold.ranks_in(give)), [partner]);
        partial = if own.count == 1 { result } else { b.scratch(own) };
        b.reduce(partial, own, [b.rank.min(partner), b.rank.max(partner)]);
        seats = keep;
    }
    if shares_seat {
        b.send(partial.part(1..2), [b.rank + 1]);
    }
    b.copy(result, partial.part(0..1));
}
