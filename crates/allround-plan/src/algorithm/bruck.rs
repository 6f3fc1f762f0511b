//! Bruck's algorithms: few rounds for any number of ranks, by writing each block's distance in digits.
//!
//! Bruck, Ho, Kipnis, Upfal and Weathersby, "Efficient algorithms for all-to-all communications in multiport
//! message-passing systems", 1997.

use crate::Area::Output;
use crate::Span;
use crate::builder::Builder;
use crate::pattern::strides;

/// `log2 P` rounds; writes and reads `(P - 1) m`. Blocks go straight to their places, with no rotation at the end, so
/// a run that wraps past the last rank travels as two messages.
pub fn allgather(b: &mut Builder) {
    b.send(b.contribution(), [b.ring.behind(1)]);
    b.copy(Output.block(b.rank), b.contribution());
    for held in strides(2, b.ranks) {
        let (count, source) = (held.min(b.ranks - held), b.ring.ahead(held));
        if held > 1 {
            for run in b.ring.arc(b.rank, count) {
                b.send(Output.blocks(run), [b.ring.behind(held)]);
            }
        }
        for run in b.ring.arc(source, count) {
            b.receive(Output.blocks(run), source);
        }
    }
}

/// `log P` rounds to the base `radix`, of up to `radix - 1` messages. A block is copied and sent once for each nonzero
/// digit of its distance, through scratch of that size, so this is only for tiny blocks of equal length.
pub fn alltoall(b: &mut Builder, radix: u32) {
    // By the distance from its sender to its receiver, where the block now in this rank's care lies.
    let mut places: Vec<_> = (0..b.ranks).map(|distance| b.input().block(b.ring.ahead(distance))).collect();
    for stride in strides(radix, b.ranks) {
        let hops: Vec<(u32, Vec<usize>)> = (1..radix)
            .take_while(|digit| digit * stride < b.ranks)
            .map(|digit| (digit * stride, (0..places.len()).filter(|&d| d as u32 / stride % radix == digit).collect()))
            .collect();
        for (hop, distances) in &hops {
            let parcel = pack(b, distances.iter().map(|&distance| places[distance]));
            b.send(parcel, [b.ring.ahead(*hop)]);
        }
        for (hop, distances) in hops {
            let parcel = b.scratch(Output.blocks(0..distances.len() as u32));
            b.receive(parcel, b.ring.behind(hop));
            for (index, distance) in (0..).zip(distances) {
                places[distance] = parcel.area.block(index);
            }
        }
    }
    for (distance, place) in (0..).zip(places) {
        b.copy(Output.block(b.ring.behind(distance)), place);
    }
}

/// The blocks side by side: where they lie if they already are, and otherwise in scratch.
fn pack(b: &mut Builder, blocks: impl Iterator<Item = Span>) -> Span {
    let blocks: Vec<_> = blocks.collect();
    let count = blocks.len() as u32;
    if blocks.array_windows().all(|[left, right]| *right == left.area.block(left.first + 1)) {
        return Span { count, ..blocks[0] };
    }
    let parcel = b.scratch(Output.blocks(0..count));
    for (index, block) in (0..).zip(blocks) {
        b.copy(parcel.area.block(index), block);
    }
    parcel
}
