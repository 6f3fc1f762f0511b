//! Blocks travel round a ring, so each rank has two peers whatever `P` is.
//!
//! The rounds grow with `P`, which suits only long messages. Each block's reduction starts at a different rank, so the
//! op must commute.

use crate::Area::Output;
use crate::Span;
use crate::builder::Builder;

/// `2 (P - 1)` rounds; writes and reads under `2 n`.
pub fn allreduce(b: &mut Builder) {
    b.split(b.ranks);
    reduce_around(b, Output.block(b.rank), |_, block| Output.block(block));
    pass_around(b, Output.block(b.rank));
}

/// `P - 1` rounds; writes and reads `(P - 1) m`.
pub fn reduce_scatter(b: &mut Builder) {
    reduce_around(b, Output.block(0), |b, block| b.scratch(b.input().block(block)));
}

/// `P - 1` rounds; writes and reads `(P - 1) m`.
pub fn allgather(b: &mut Builder) {
    pass_around(b, b.contribution());
}

/// Leaves this rank's block in `result`. `stopover` says where to put the other blocks as they pass through.
fn reduce_around(b: &mut Builder, result: Span, stopover: fn(&mut Builder, u32) -> Span) {
    let mut partial = b.input().block(b.ring.behind(1));
    for hops in 2..=b.ranks {
        let block = b.ring.behind(hops);
        b.send(partial, [b.ring.ahead(1)]);
        partial = if block == b.rank { result } else { stopover(b, block) };
        b.reduce(partial, b.input().block(block), [b.ring.behind(1), b.rank]);
    }
    b.copy(result, partial);
}

fn pass_around(b: &mut Builder, own: Span) {
    let (previous, next) = (b.ring.behind(1), b.ring.ahead(1));
    b.send(own, [next]);
    b.copy(Output.block(b.rank), own);
    for block in b.ring.others().rev() {
        b.receive(Output.block(block), previous);
        if block != next {
            b.send(Output.block(block), [next]);
        }
    }
}
