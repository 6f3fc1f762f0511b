//! The vocabulary that algorithms are written in.

use std::collections::BTreeMap;

use crate::Area::{Input, Output};
use crate::pattern::Ring;
use crate::{Action, Area, Collective, Link, Neighbors, Placement, Plan, Rank, Shape, Source, Span, edges};

/// Collects one rank's steps in program order. Messages between two ranks match in the order that each side names them.
pub struct Builder<'a> {
    pub collective: Collective,
    pub ranks: u32,
    pub rank: Rank,
    pub root: Rank,
    /// The other ranks by their distance from this one.
    pub ring: Ring,
    in_place: bool,
    neighbors: Option<&'a Neighbors>,
    placement: Option<&'a Placement>,
    fanout: u32,
    split: u32,
    actions: Vec<Action>,
    scratch: Vec<Span>,
    sent: Streams,
    received: Streams,
}

/// An operand of a reduction: one in hand, or the next message from a peer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operand {
    Local(Span),
    From(Rank),
}

/// A larger fan-out means this one.
const MOST_FANOUT: u32 = 1024;

/// Counts the messages of one direction, by peer.
#[derive(Default)]
struct Streams(BTreeMap<Rank, u32>);

impl Streams {
    fn next(&mut self, peer: Rank) -> Link {
        let count = self.0.entry(peer).or_default();
        let stream = u16::try_from(*count).expect("a plan has at most 65,536 messages for one peer");
        *count += 1;
        Link { peer, stream }
    }
}

impl<'a> Builder<'a> {
    pub fn new(shape: &Shape<'a>) -> Self {
        let &Shape { collective, ranks, rank, root, in_place, neighbors, placement, fanout } = shape;
        let in_place = match collective {
            Collective::Barrier | Collective::Bcast => true,
            Collective::ReduceScatter => false,
            _ if collective.is_rooted() => in_place && rank == root,
            _ => in_place && !collective.is_neighborhood(),
        };
        Self {
            collective,
            ranks,
            rank,
            root: if collective.is_rooted() { root } else { 0 },
            ring: Ring { ranks, rank },
            in_place,
            neighbors,
            placement,
            fanout: fanout.min(MOST_FANOUT),
            split: 1,
            actions: Vec::new(),
            scratch: Vec::new(),
            sent: Streams::default(),
            received: Streams::default(),
        }
    }

    /// Where this rank's operand or outgoing blocks lie.
    pub fn input(&self) -> Area {
        if self.in_place { Output } else { Input }
    }

    /// The block that this rank brings to a gather or an allgather.
    pub fn contribution(&self) -> Span {
        if self.in_place { Output.block(self.rank) } else { Input.block(0) }
    }

    /// Where this rank's block of a scatter belongs.
    pub fn share(&self) -> Span {
        if self.in_place { Input.block(self.rank) } else { Output.block(0) }
    }

    pub fn neighbors(&self) -> &'a Neighbors {
        self.neighbors.expect("the shape of a neighbour collective has a topology")
    }

    pub fn placement(&self) -> &'a Placement {
        self.placement.expect("an algorithm that follows the placement is given one")
    }

    /// This rank's node.
    pub fn node(&self) -> u32 {
        self.placement().node_of(self.rank)
    }

    /// The ranks of this rank's node.
    pub fn local_ranks(&self) -> &'a [Rank] {
        self.placement().ranks_of(self.node())
    }

    pub fn is_near(&self, peer: Rank) -> bool {
        self.placement.is_none_or(|placement| placement.node_of(peer) == placement.node_of(self.rank))
    }

    /// The fan-out that was asked for, or else the algorithm's `own`.
    pub fn fanout(&self, own: u32) -> u32 {
        if self.fanout == 0 { own } else { self.fanout }
    }

    /// The fan-out as a radix. A reduction's is rounded down to a power of two, so that it never changes the brackets.
    pub fn radix(&self, own: u32) -> u32 {
        match self.fanout.max(2) {
            _ if self.fanout == 0 => own,
            radix if self.collective.reduces() => 1 << radix.ilog2(),
            radix => radix,
        }
    }

    /// Cuts a vector collective's buffers into this many blocks.
    pub fn split(&mut self, blocks: u32) {
        self.split = blocks;
    }

    /// New temporary blocks, each as long as its counterpart in `like`.
    pub fn scratch(&mut self, like: Span) -> Span {
        let template = match like.area {
            Area::Scratch(index) => self.scratch[index as usize].part(like.indices()),
            Input | Output => like,
        };
        self.scratch.push(template);
        Area::Scratch(self.scratch.len() as u32 - 1).blocks(0..like.count)
    }

    /// Sends to each of `to` but this rank. The next rank up comes first, so that senders start on different peers.
    pub fn send(&mut self, from: Span, to: impl IntoIterator<Item = Rank>) {
        let mut to: Vec<_> =
            to.into_iter().filter(|&peer| peer != self.rank).map(|peer| self.sent.next(peer)).collect();
        to.sort_by_key(|link| self.ring.distance_to(link.peer));
        if !to.is_empty() {
            self.actions.push(Action::Send { from, to });
        }
    }

    pub fn receive(&mut self, into: Span, from: Rank) {
        let from = vec![Source::Remote(self.received.next(from))];
        self.actions.push(Action::Fill { into, from });
    }

    /// Copies, unless the data is already there.
    pub fn copy(&mut self, into: Span, from: Span) {
        if into != from {
            self.combine(into, [from]);
        }
    }

    /// Reduces a message from each of `ranks`, in that order. This rank, if it is among them, stands for `own`.
    pub fn reduce(&mut self, into: Span, own: Span, ranks: impl IntoIterator<Item = Rank>) {
        let rank = self.rank;
        let operand = |peer| if peer == rank { Operand::Local(own) } else { Operand::From(peer) };
        self.join(into, ranks.into_iter().map(operand));
    }

    /// Reduces any operands, in that order.
    pub fn join(&mut self, into: Span, operands: impl IntoIterator<Item = Operand>) {
        let source = |operand| match operand {
            Operand::Local(span) => Source::Local(span),
            Operand::From(peer) => Source::Remote(self.received.next(peer)),
        };
        let from: Vec<_> = operands.into_iter().map(source).collect();
        if from != [Source::Local(into)] {
            self.actions.push(Action::Fill { into, from });
        }
    }

    /// Reduces local operands, in that order.
    pub fn combine(&mut self, into: Span, operands: impl IntoIterator<Item = Span>) {
        self.actions.push(Action::Fill { into, from: operands.into_iter().map(Source::Local).collect() });
    }

    /// `pipelined` speaks for all ranks, so one rank's steps cannot tell it.
    pub fn finish(self, pipelined: bool) -> Plan {
        Plan { steps: edges::infer(self.actions), scratch: self.scratch, split: self.split, pipelined }
    }
}
