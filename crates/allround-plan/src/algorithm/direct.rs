//! Every block goes straight to the rank that needs it.
//!
//! These move the fewest bytes in the fewest rounds, and keep the canonical order. Their limit is the `P - 1` messages
//! that each rank receives in a round, which makes them slow for tiny blocks on many ranks.

use crate::Area::Output;
use crate::Span;
use crate::builder::Builder;

/// One round: writes `m`, reads `(P - 1) m`.
pub fn allgather(b: &mut Builder) {
    share(b, b.contribution());
}

/// One round: writes and reads `(P - 1) m`. In place it needs no scratch, since a receive trails the block's send.
pub fn alltoall(b: &mut Builder) {
    send_blocks(b);
    b.copy(Output.block(b.rank), b.input().block(b.rank));
    receive_blocks(b);
}

/// One round: writes `(P - 1) m`, and reduces `P` operands in one pass.
pub fn reduce_scatter(b: &mut Builder) {
    reduce_own_block(b, Output.block(0));
}

/// Each rank reduces a `P`-th of the vector and shares it. Two rounds: writes `n`, reads under `2 n`.
pub fn allreduce(b: &mut Builder) {
    b.split(b.ranks);
    reduce_own_block(b, Output.block(b.rank));
    share(b, Output.block(b.rank));
}

/// Each rank reduces a `P`-th of the vector for the root. Two rounds: the root reads under `2 n`, the others under `n`.
pub fn reduce(b: &mut Builder) {
    b.split(b.ranks);
    if b.rank == b.root {
        reduce_own_block(b, Output.block(b.rank));
        receive_blocks(b);
    } else {
        let result = b.scratch(b.input().block(b.rank));
        reduce_own_block(b, result);
        b.send(result, [b.root]);
    }
}

/// The root scatters the vector and the ranks share their pieces. Two rounds: the root writes `n`, the others `n / P`.
/// Where the pieces begin depends on the length, so all ranks must give the same one.
pub fn bcast(b: &mut Builder) {
    b.split(b.ranks);
    let (own, root) = (Output.block(b.rank), b.root);
    if b.rank == root {
        send_blocks(b);
        b.send(own, b.ring.others());
    } else {
        b.receive(own, root);
        b.send(own, b.ring.others().filter(|&peer| peer != root));
        receive_blocks(b);
    }
}

fn reduce_own_block(b: &mut Builder, into: Span) {
    send_blocks(b);
    b.reduce(into, b.input().block(b.rank), 0..b.ranks);
}

fn share(b: &mut Builder, own: Span) {
    b.send(own, b.ring.others());
    b.copy(Output.block(b.rank), own);
    receive_blocks(b);
}

fn send_blocks(b: &mut Builder) {
    for peer in b.ring.others() {
        b.send(b.input().block(peer), [peer]);
    }
}

fn receive_blocks(b: &mut Builder) {
    for peer in b.ring.others().rev() {
        b.receive(Output.block(peer), peer);
    }
}
