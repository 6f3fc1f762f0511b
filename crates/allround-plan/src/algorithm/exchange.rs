//! Recursive exchange: `log P` rounds to the base `radix`, each with one write and up to `radix - 1` reads.
//!
//! Radix 2 is recursive doubling. No rank count needs extra rounds, and a power of two as the radix keeps the canonical
//! order on all of them.

use crate::Area::Output;
use crate::Span;
use crate::builder::{Builder, Operand};
use crate::pattern::{Team, exchange};

/// Allreduce and barrier. Every read is of the whole vector, so this is for short ones.
pub fn allreduce(b: &mut Builder, radix: u32) {
    let total = combine_in(b, &Team::all(b.ranks, b.rank), radix, b.input().block(0), Output.block(0));
    b.copy(Output.block(0), total);
}

/// Reduces the `partial`s of a team on all its members. Returns where the total lies: in `into`, unless it is alone.
pub fn combine_in(b: &mut Builder, team: &Team, radix: u32, mut partial: Span, into: Span) -> Span {
    for round in team.exchange(radix) {
        let mut operands: Vec<_> = (round.parts.iter())
            .map(|part| if part.ranks == round.own { Operand::Local(partial) } else { Operand::From(part.head) })
            .collect();
        if let Some(relays) = round.relays {
            let last = b.scratch(partial);
            b.join(last, operands.pop());
            b.send(last, relays);
            operands.push(Operand::Local(last));
        }
        b.send(partial, round.readers);
        b.join(into, operands);
        partial = into;
    }
    partial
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
