//! Short blocks cross a link together, in one message. Bundles need scratch of their own size.
//!
//! A bundle holds its blocks by node, and by rank within a node. Where that is rank order, it needs no packing.

use std::ops::Range;

use super::LOCAL_RADIX;
use crate::Area::{Input, Output};
use crate::builder::Builder;
use crate::pattern::Tree::Knomial;
use crate::pattern::{Ring, Team, leader};
use crate::{Area, Arrangement, Rank, Span};

/// Leaders collect their nodes' blocks, and pass them up a tree: `log N` rounds between nodes, `N - 1` messages.
pub fn gather(b: &mut Builder) {
    let (placement, head) = (b.placement(), leader(b.local_ranks(), b.root));
    if b.rank != head {
        return b.send(b.contribution(), [head]);
    }
    let place = Team::leaders(placement, b.rank, b.root).node(Knomial(b.radix(LOCAL_RADIX)));
    if b.rank == b.root {
        collect(b, |_, rank| Output.block(rank));
        return place.children().for_each(|child| unpack(b, placement.ranks_in(child.ranks.clone()), child.head));
    }
    if placement.ranks_in(place.ranks.clone()).len() == 1 {
        return b.send(b.contribution(), place.parent);
    }
    let bundle = Bundle::new(b, Output, place.ranks.clone());
    let local = bundle.part(b, b.node()..b.node() + 1);
    collect(b, |index, _| local.part(index..index + 1));
    place.children().for_each(|child| b.receive(bundle.part(b, child.ranks.clone()), child.head));
    b.send(bundle.span, place.parent);
}

/// The mirror of [`gather`].
pub fn scatter(b: &mut Builder) {
    let (placement, head) = (b.placement(), leader(b.local_ranks(), b.root));
    if b.rank != head {
        return b.receive(b.share(), head);
    }
    let place = Team::leaders(placement, b.rank, b.root).node(Knomial(b.radix(LOCAL_RADIX)));
    let Some(parent) = place.parent else {
        for child in place.children().rev() {
            let bundle = pack(b, Input, placement.ranks_in(child.ranks.clone()));
            b.send(bundle, [child.head]);
        }
        return deal(b, b.share(), |_, rank| Input.block(rank));
    };
    if placement.ranks_in(place.ranks.clone()).len() == 1 {
        return b.receive(b.share(), parent);
    }
    let bundle = Bundle::new(b, Input, place.ranks.clone());
    b.receive(bundle.span, parent);
    place.children().rev().for_each(|child| b.send(bundle.part(b, child.ranks.clone()), [child.head]));
    let local = bundle.part(b, b.node()..b.node() + 1);
    deal(b, b.share(), |index, _| local.part(index..index + 1));
}

/// Leaders exchange all that they hold, in `log N` rounds, and write the result once for their nodes.
pub fn allgather(b: &mut Builder) {
    let (placement, head, all) = (b.placement(), b.local_ranks()[0], Output.blocks(0..b.ranks));
    if b.rank != head {
        b.send(b.contribution(), [head]);
        if b.input() == Input {
            return b.receive(all, head);
        }
        // In place, this rank's own block must not be written.
        let copy = b.scratch(all);
        b.receive(copy, head);
        let others = [0..b.rank, b.rank + 1..b.ranks].into_iter().filter(|run| !run.is_empty());
        return others.for_each(|run| b.copy(all.part(run.clone()), copy.part(run)));
    }
    let bundle = match placement.layout() {
        Arrangement::Interleaved => Bundle::new(b, Output, 0..placement.nodes()),
        _ => Bundle { span: all, first: 0 },
    };
    let local = bundle.part(b, b.node()..b.node() + 1);
    collect(b, |index, _| local.part(index..index + 1));
    for mut round in Team::leaders(placement, b.rank, 0).exchange(b.radix(4)) {
        if let Some(relays) = round.relays {
            let last = round.parts.pop().expect("a round has parts");
            b.receive(bundle.part(b, last.ranks.clone()), last.head);
            b.send(bundle.part(b, last.ranks), relays);
        }
        b.send(bundle.part(b, round.own.clone()), round.readers);
        for part in round.parts.into_iter().filter(|part| part.ranks != round.own) {
            b.receive(bundle.part(b, part.ranks), part.head);
        }
    }
    if bundle.span != all {
        for (index, &rank) in (0..).zip(placement.ranks_in(0..placement.nodes())) {
            let block = if rank == b.rank { b.contribution() } else { bundle.span.part(index..index + 1) };
            b.copy(Output.block(rank), block);
        }
    }
    b.send(all, b.local_ranks().iter().copied());
}

/// One message for each pair of nodes. The ranks of a node share the other nodes among them.
pub fn alltoall(b: &mut Builder) {
    let (placement, rank, node, local) = (b.placement(), b.rank, b.node(), b.local_ranks());
    let (ring, size) = (Ring { ranks: placement.nodes(), rank: node }, local.len() as u32);
    let is_mine = |&other: &u32| agent(b, node, other) == rank;
    let (mine, others): (Vec<u32>, Vec<u32>) = ring.others().partition(is_mine);
    local.iter().for_each(|&peer| b.send(b.input().block(peer), [peer]));
    for &other in &others {
        let row = pack(b, b.input(), placement.ranks_of(other));
        b.send(row, [agent(b, node, other)]);
    }
    b.copy(Output.block(rank), b.input().block(rank));
    local.iter().filter(|&&peer| peer != rank).for_each(|&peer| b.receive(Output.block(peer), peer));
    for &other in &mine {
        let (targets, width) = (placement.ranks_of(other), placement.ranks_of(other).len() as u32);
        let table = if size == 1 { pack(b, b.input(), targets) } else { b.scratch(Output.blocks(0..size * width)) };
        for (index, &peer) in (0..).zip(local).filter(|_| size > 1) {
            let row = table.part(index * width..(index + 1) * width);
            if peer == rank {
                copy_runs(b, row, b.input(), targets);
            } else {
                b.receive(row, peer);
            }
        }
        b.send(table, [agent(b, other, node)]);
    }
    for &other in mine.iter().rev() {
        let (sources, height) = (placement.ranks_of(other), placement.ranks_of(other).len() as u32);
        if size == 1 {
            unpack(b, sources, agent(b, other, node));
            continue;
        }
        let table = b.scratch(Output.blocks(0..height * size));
        b.receive(table, agent(b, other, node));
        for (index, &peer) in (0..).zip(local) {
            let column = (0..height).map(|row| row * size + index);
            if peer == rank {
                column.zip(sources).for_each(|(at, &source)| b.copy(Output.block(source), table.area.block(at)));
            } else {
                let column = pack_like(b, Output, table.area, &column.collect::<Vec<_>>());
                b.send(column, [peer]);
            }
        }
    }
    others.iter().rev().for_each(|&other| unpack(b, placement.ranks_of(other), agent(b, node, other)));
}

/// One message from each node to each rank, forwarded by the rank at the receiver's position. That is `L` times the
/// messages of [`alltoall`], but all ranks share the sorting of blocks even when nodes are few.
pub fn alltoall_by_columns(b: &mut Builder) {
    let (placement, rank, local) = (b.placement(), b.rank, b.local_ranks());
    let ring = Ring { ranks: placement.nodes(), rank: b.node() };
    let mut charges = vec![Vec::new(); local.len()];
    for targets in ring.others().chain([ring.rank]).map(|node| placement.ranks_of(node)) {
        targets.iter().enumerate().for_each(|(at, &target)| charges[at * local.len() / targets.len()].push(target));
    }
    let seat = local.partition_point(|&peer| peer < rank);
    for other in (seat + 1..local.len()).chain(0..seat) {
        let row = pack(b, b.input(), &charges[other]);
        b.send(row, [local[other]]);
    }
    let mine = &charges[seat];
    let mut receive_row = |peer| {
        let row = b.scratch(Output.blocks(0..mine.len() as u32));
        b.receive(row, peer);
        row.area
    };
    let rows: Vec<_> = local.iter().map(|&peer| (peer != rank).then(|| receive_row(peer))).collect();
    let input = b.input();
    for (at, &target) in (0..).zip(mine) {
        let blocks = rows.iter().map(|row| row.map_or(input.block(target), |row| row.block(at)));
        if target == rank {
            blocks.zip(local).for_each(|(block, &source)| b.copy(Output.block(source), block));
        } else if local.len() == 1 {
            b.send(input.block(target), [target]);
        } else {
            let column = b.scratch(Output.blocks(0..local.len() as u32));
            (0..).zip(blocks).for_each(|(index, block)| b.copy(column.area.block(index), block));
            b.send(column, [target]);
        }
    }
    for sources in ring.others().rev().map(|node| placement.ranks_of(node)) {
        unpack(b, sources, sources[seat * sources.len() / local.len()]);
    }
}

/// One message for each pair of nodes, with the sender's sums for all of the receiver's ranks.
pub fn reduce_scatter(b: &mut Builder) {
    let (placement, rank, node, local) = (b.placement(), b.rank, b.node(), b.local_ranks());
    let ring = Ring { ranks: placement.nodes(), rank: node };
    let nodes: Vec<_> = ring.others().chain([node]).collect();
    let bundles: Vec<_> = nodes.iter().map(|&other| pack(b, b.input(), placement.ranks_of(other))).collect();
    nodes.iter().zip(&bundles).for_each(|(&other, &own)| b.send(own, [agent(b, node, other)]));
    let mut total = None;
    for (&other, &own) in nodes.iter().zip(&bundles) {
        if agent(b, node, other) == rank {
            let sum = if local.len() == 1 { own } else { b.scratch(own) };
            b.reduce(sum, own, local.iter().copied());
            b.send(sum, [agent(b, other, other)]);
            total = Some(sum).filter(|_| other == node);
        }
    }
    let Some(own) = total else { return b.receive(Output.block(0), agent(b, node, node)) };
    let total = if local.len() == 1 { Output.block(0) } else { own };
    let agents: Vec<_> = (0..ring.ranks).map(|other| agent(b, other, node)).collect();
    b.reduce(total, own, agents);
    deal(b, Output.block(0), |index, _| total.part(index..index + 1));
}

/// The rank on `node` that deals with `other`.
fn agent(b: &Builder, node: u32, other: u32) -> Rank {
    let ranks = b.placement().ranks_of(node);
    ranks[other as usize % ranks.len()]
}

/// The blocks of consecutive nodes.
struct Bundle {
    span: Span,
    first: u32,
}

impl Bundle {
    /// In scratch, with blocks as long as those of `like`.
    fn new(b: &mut Builder, like: Area, nodes: Range<u32>) -> Self {
        let blocks = b.placement().ranks_in(nodes.clone()).len() as u32;
        Self { span: b.scratch(like.blocks(0..blocks)), first: nodes.start }
    }

    fn part(&self, b: &Builder, nodes: Range<u32>) -> Span {
        let offset = |node| b.placement().ranks_in(self.first..node).len() as u32;
        self.span.part(offset(nodes.start)..offset(nodes.end))
    }
}

/// Takes a block from each rank of this node. `place` has the rank's position in the node, and the rank.
fn collect(b: &mut Builder, place: impl Fn(u32, Rank) -> Span) {
    for (index, &rank) in (0..).zip(b.local_ranks()) {
        if rank == b.rank { b.copy(place(index, rank), b.contribution()) } else { b.receive(place(index, rank), rank) }
    }
}

/// The mirror of [`collect`], with this rank's block going to `own`.
fn deal(b: &mut Builder, own: Span, place: impl Fn(u32, Rank) -> Span) {
    let local = (0..).zip(b.local_ranks());
    local.clone().for_each(|(index, &rank)| b.send(place(index, rank), [rank]));
    let (index, &rank) = local.clone().find(|&(_, &rank)| rank == b.rank).expect("a rank is on its node");
    b.copy(own, place(index, rank));
}

/// Each run of consecutive `blocks`: its positions in the list, and its blocks.
fn runs(blocks: &[u32]) -> impl Iterator<Item = (Range<u32>, Range<u32>)> {
    blocks.chunk_by(|a, b| a + 1 == *b).scan(0, |start, run| {
        let count = run.len() as u32;
        *start += count;
        Some((*start - count..*start, run[0]..run[0] + count))
    })
}

/// The blocks as one span, if they are consecutive.
fn as_span(area: Area, blocks: &[u32]) -> Option<Span> {
    runs(blocks).next().filter(|(_, run)| run.len() == blocks.len()).map(|(_, run)| area.blocks(run))
}

fn copy_runs(b: &mut Builder, into: Span, area: Area, blocks: &[u32]) {
    runs(blocks).for_each(|(positions, run)| b.copy(into.part(positions), area.blocks(run)));
}

/// Blocks of the input or output side by side: where they lie if they already are, and otherwise in scratch.
fn pack(b: &mut Builder, area: Area, blocks: &[u32]) -> Span {
    pack_like(b, area, area, blocks)
}

fn pack_like(b: &mut Builder, like: Area, area: Area, blocks: &[u32]) -> Span {
    as_span(area, blocks).unwrap_or_else(|| {
        let bundle = b.scratch(like.blocks(0..blocks.len() as u32));
        copy_runs(b, bundle, area, blocks);
        bundle
    })
}

/// Receives the output blocks of `ranks` in one message.
fn unpack(b: &mut Builder, ranks: &[Rank], peer: Rank) {
    if let Some(span) = as_span(Output, ranks) {
        return b.receive(span, peer);
    }
    let bundle = b.scratch(Output.blocks(0..ranks.len() as u32));
    b.receive(bundle, peer);
    runs(ranks).for_each(|(positions, run)| b.copy(Output.blocks(run), bundle.part(positions)));
}
