//! Reducing one block over all nodes, with one rank of each node doing its node's share of the work.

use std::ops::Range;

use crate::builder::{Builder, Operand};
use crate::pattern::{Team, Tree};
use crate::{Arrangement, Placement, Rank, Span};

/// Which operands are combined before they leave their node.
#[derive(Clone, Copy)]
pub enum Brackets {
    /// All of them, so each node sends one partial result.
    ByNode,
    /// Only whole subtrees of the canonical order. A node sends more where the placement splits a subtree.
    Canonical,
}

/// One block's way through the nodes.
#[derive(Clone, Copy)]
pub struct Route<'a> {
    pub placement: &'a Placement,
    /// The worker of each node is this fraction of the way through its ranks.
    pub share: (u32, u32),
    /// The node where the reduction ends.
    pub top: u32,
    /// Routes with consecutive turns put their inner vertices on different nodes.
    pub turn: u32,
    pub radix: u32,
}

impl<'a> Route<'a> {
    pub fn worker(self, node: u32) -> Rank {
        self.pick(self.placement.ranks_of(node))
    }

    fn pick(self, ranks: &[Rank]) -> Rank {
        ranks[ranks.len() * self.share.0 as usize / self.share.1 as usize]
    }

    /// The workers, `rank` among them.
    pub fn team(self, rank: Rank) -> Team<'a> {
        Team::across(self.placement, rank, self.top, move |ranks| self.pick(ranks))
    }

    pub fn tree(self) -> Tree {
        if self.radix >= self.placement.nodes() { Tree::Linear } else { Tree::Turned(self.radix, self.turn) }
    }

    /// A worker's steps, once the node's other ranks have sent it their `own`. On the top node it returns where the
    /// result lies, which is `result` if that is given.
    pub fn reduce(self, b: &mut Builder, brackets: Brackets, own: Span, result: Option<Span>) -> Option<Span> {
        let mut work = Work { node: b.node(), b, route: self, own };
        let is_top = work.node == self.top;
        let result = result.filter(|_| is_top);
        let total = match brackets {
            Brackets::ByNode => work.by_node(result),
            Brackets::Canonical => work.subtree(0..self.placement.ranks(), self.top, result),
        };
        let total = total.filter(|_| is_top).map(|total| work.in_hand(total))?;
        work.b.copy(result.unwrap_or(total), total);
        result.or(Some(total))
    }

    /// A worker's reduction of its whole node.
    pub fn reduce_node(self, b: &mut Builder, own: Span, into: Option<Span>) -> Span {
        let mut work = Work { node: b.node(), b, route: self, own };
        let total = work.local(self.placement.ranks_of(work.node), into);
        work.in_hand(total)
    }

    /// The ranks of `node` within `range`.
    fn held(self, node: u32, range: &Range<Rank>) -> &'a [Rank] {
        let ranks = self.placement.ranks_of(node);
        &ranks[ranks.partition_point(|&rank| rank < range.start)..ranks.partition_point(|&rank| rank < range.end)]
    }

    /// The node that combines `subtree`: the one that needs it, if that has any of its ranks.
    fn host(self, subtree: &Range<Rank>, above: u32) -> u32 {
        let node_of = |rank| self.placement.node_of(rank);
        if !self.held(above, subtree).is_empty() {
            above
        } else if self.placement.layout() == Arrangement::Interleaved {
            node_of(subtree.start + self.turn % (subtree.end - subtree.start))
        } else {
            node_of(subtree.start) + self.turn % (node_of(subtree.end - 1) - node_of(subtree.start) + 1)
        }
    }
}

struct Work<'a, 'b, 'c> {
    b: &'a mut Builder<'b>,
    route: Route<'c>,
    node: u32,
    own: Span,
}

impl Work<'_, '_, '_> {
    fn by_node(&mut self, result: Option<Span>) -> Option<Operand> {
        let (rank, place) = (self.b.rank, self.route.team(self.b.rank).node(self.route.tree()));
        let last = |round| result.filter(|_| round == place.rounds.len());
        let mut partial = self.local(self.route.placement.ranks_of(self.node), last(0));
        for (round, heads) in (1..).zip(place.operands()) {
            let operands = heads.map(|head| if head == rank { partial } else { Operand::From(head) }).collect();
            partial = self.join(operands, last(round));
        }
        let partial = self.in_hand(partial);
        self.b.send(partial, place.parent);
        Some(Operand::Local(partial))
    }

    /// This node's part in reducing `ranks`, a subtree with some of its own, on `host`. There it returns the result.
    fn subtree(&mut self, ranks: Range<Rank>, host: u32, into: Option<Span>) -> Option<Operand> {
        let (route, node) = (self.route, self.node);
        if route.held(node, &ranks).len() == ranks.len() {
            return Some(self.local(route.held(node, &ranks), into));
        }
        let middle = ranks.start + (ranks.end - ranks.start).next_power_of_two() / 2;
        let sides = [ranks.start..middle, middle..ranks.end].map(|side| {
            let below = route.host(&side, host);
            let here = if route.held(node, &side).is_empty() { None } else { self.subtree(side, below, None) };
            here.ok_or(below)
        });
        // Both ends name a message here, so their streams agree however the subtrees interleave.
        if host == node {
            let operands = sides.map(|side| side.unwrap_or_else(|below| Operand::From(route.worker(below))));
            return Some(self.join(operands.into(), into));
        }
        for partial in sides.into_iter().flatten() {
            let partial = self.in_hand(partial);
            self.b.send(partial, [route.worker(host)]);
        }
        None
    }

    fn local(&mut self, ranks: &[Rank], into: Option<Span>) -> Operand {
        let operand = |&rank: &Rank| if rank == self.b.rank { Operand::Local(self.own) } else { Operand::From(rank) };
        self.join(ranks.iter().map(operand).collect(), into)
    }

    /// Without `into`, the result takes the scratch of an operand if there is any.
    fn join(&mut self, operands: Vec<Operand>, into: Option<Span>) -> Operand {
        if let [only] = operands[..] {
            return only;
        }
        let scratch = |operand: &Operand| match *operand {
            Operand::Local(span) if span != self.own => Some(span),
            _ => None,
        };
        let into = into.or_else(|| operands.iter().find_map(scratch)).unwrap_or_else(|| self.b.scratch(self.own));
        self.b.join(into, operands);
        Operand::Local(into)
    }

    fn in_hand(&mut self, operand: Operand) -> Span {
        match operand {
            Operand::Local(span) => span,
            Operand::From(peer) => {
                let span = self.b.scratch(self.own);
                self.b.receive(span, peer);
                span
            }
        }
    }
}
