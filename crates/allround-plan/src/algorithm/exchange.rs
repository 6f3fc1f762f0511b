//! Recursive exchange: `log P` rounds to the base `radix`, each with one write and up to `radix - 1` reads.
//!
//! Radix 2 is recursive doubling. No rank count needs extra rounds, and a power of two as the radix keeps the canonical
//! order on all of them.

use crate::Area::Output;
use crate::builder::Builder;
use crate::pattern::{exchange, heads};

/// Allreduce and barrier. Every read is of the whole vector, so this is for short ones.
pub fn allreduce(b: &mut Builder, radix: u32) {
    let mut partial = b.input().block(0);
    for round in exchange(radix, b.ranks, b.rank) {
        b.send(partial, round.readers);
        b.reduce(Output.block(0), partial, heads(&round.parts));
        partial = Output.block(0);
    }
    b.copy(Output.block(0), partial);
}

/// Reads `(P - 1) m` in all, in messages that grow each round.
pub fn allgather(b: &mut Builder, radix: u32) {
    let home = Output.block(b.rank);
    let mut own = b.contribution();
    for mut round in exchange(radix, b.ranks, b.rank) {
        b.send(if round.own.len() == 1 { own } else { Output.blocks(round.own) }, round.readers);
        b.copy(home, own);
        own = home;
        round.parts.sort_by_key(|part| b.ring.distance_to(part.head));
        for part in round.parts.into_iter().skip(1).rev() {
            b.receive(Output.blocks(part.ranks), part.head);
        }
    }
    b.copy(home, own);
}
