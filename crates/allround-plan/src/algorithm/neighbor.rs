//! The neighbour collectives: one round, with a message on each edge to another rank and a copy on each loop.

use std::collections::HashMap;

use crate::Area::{Input, Output};
use crate::builder::Builder;
use crate::{Rank, Span};

/// Writes the block once, and once more for each repetition of an edge.
pub fn allgather(b: &mut Builder) {
    let mut sends: Vec<Vec<Rank>> = Vec::new();
    let mut repeats = HashMap::<Rank, usize>::new();
    for (_, peer) in outgoing(b) {
        let earlier = repeats.entry(peer).or_default();
        sends.resize(sends.len().max(*earlier + 1), Vec::new());
        sends[*earlier].push(peer);
        *earlier += 1;
    }
    for peers in sends {
        b.send(Input.block(0), peers);
    }
    fill_output(b, |_| Input.block(0));
}

/// Writes a block for each edge.
pub fn alltoall(b: &mut Builder) {
    for (block, peer) in outgoing(b) {
        b.send(Input.block(block), [peer]);
    }
    fill_output(b, |block| Input.block(block));
}

/// `sent_on` gives the data of an outgoing edge.
fn fill_output(b: &mut Builder, sent_on: fn(u32) -> Span) {
    let rank = b.rank;
    let (loops, messages): (Vec<_>, Vec<_>) = incoming(b).into_iter().partition(|&(_, peer)| peer == rank);
    for ((into, _), (from, _)) in loops.into_iter().zip(outgoing(b).into_iter().filter(|&(_, peer)| peer == rank)) {
        b.copy(Output.block(into), sent_on(from));
    }
    for (into, peer) in messages {
        b.receive(Output.block(into), peer);
    }
}

fn outgoing(b: &Builder) -> Vec<(u32, Rank)> {
    edges(&b.neighbors().destinations)
}

/// In the order that their messages were sent. A grid's sender goes down a dimension and then up, which arrives from
/// above and then from below. That matters when one rank is on both sides: a periodic dimension of size 1 or 2.
fn incoming(b: &Builder) -> Vec<(u32, Rank)> {
    let mut edges = edges(&b.neighbors().sources);
    if b.neighbors().cartesian {
        edges.sort_by_key(|&(block, _)| block ^ 1);
    }
    edges
}

/// Each neighbour that exists, after the number of its block.
fn edges(neighbors: &[Option<Rank>]) -> Vec<(u32, Rank)> {
    (0..).zip(neighbors).filter_map(|(block, peer)| Some((block, (*peer)?))).collect()
}
