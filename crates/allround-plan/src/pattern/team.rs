//! Some of the ranks as a group of their own, and the hierarchy of such groups that a placement makes.

use std::borrow::Cow;

use super::{Node, Round, Tree, exchange};
use crate::{Place, Placement, Rank};

/// Ranks in numbered seats. Its patterns name peers by rank, and runs by seat.
pub struct Team<'a> {
    pub size: u32,
    /// This rank's seat.
    pub seat: u32,
    /// The seat at the root of its trees.
    pub head: u32,
    pub spans_nodes: bool,
    occupant: Box<dyn Fn(u32) -> Rank + 'a>,
}

impl<'a> Team<'a> {
    /// Every rank in its own seat.
    pub fn all(ranks: u32, rank: Rank) -> Self {
        Self { size: ranks, seat: rank, head: 0, spans_nodes: false, occupant: Box::new(|seat| seat) }
    }

    /// Ranks of one node, `rank` among them. Headed by `root`, or else by the first.
    pub fn listed(ranks: impl Into<Cow<'a, [Rank]>>, rank: Rank, root: Rank) -> Self {
        let ranks = ranks.into();
        let seat_of = |rank| ranks.iter().position(|&other| other == rank).unwrap_or(0) as u32;
        let (size, seat, head) = (ranks.len() as u32, seat_of(rank), seat_of(root));
        Self { size, seat, head, spans_nodes: false, occupant: Box::new(move |seat| ranks[seat as usize]) }
    }

    /// The rank that `pick` takes from each node, seated by node. `rank` is the one from its own.
    pub fn across(placement: &'a Placement, rank: Rank, head: u32, pick: impl Fn(&[Rank]) -> Rank + 'a) -> Self {
        let occupant = Box::new(move |node| pick(placement.ranks_of(node)));
        Self { size: placement.nodes(), seat: placement.node_of(rank), head, spans_nodes: true, occupant }
    }

    /// The root, and the first rank of each other node.
    pub fn leaders(placement: &'a Placement, rank: Rank, root: Rank) -> Self {
        Self::across(placement, rank, placement.node_of(root), move |ranks| leader(ranks, root))
    }

    /// The same ranks, seated in a circle from the head on.
    pub fn rotated(self) -> Self {
        let Self { size, seat, head, occupant, .. } = self;
        let occupant = Box::new(move |seat| occupant((seat + head) % size));
        Self { seat: (seat + size - head) % size, head: 0, occupant, ..self }
    }

    pub fn rank(&self, seat: u32) -> Rank {
        (self.occupant)(seat)
    }

    pub fn node(&self, tree: Tree) -> Node {
        tree.node(self.size, self.head, self.seat).renamed(|seat| self.rank(seat))
    }

    pub fn exchange(&self, radix: u32) -> impl Iterator<Item = Round> {
        exchange::rounds(radix, self.size, self.seat, self.spans_nodes)
            .map(|round| round.renamed(|seat| self.rank(seat)))
    }
}

/// The root if it is one of `ranks`, which ascend, and otherwise the first.
pub fn leader(ranks: &[Rank], root: Rank) -> Rank {
    if ranks.binary_search(&root).is_ok() { root } else { ranks[0] }
}

/// What a hierarchy divides the ranks by.
#[derive(Clone, Copy)]
pub enum Levels {
    Nodes,
    /// Also sockets, NUMA nodes and shared caches. These may shuffle a node's ranks, so an op must commute.
    Caches,
}

/// The teams that one rank sits in. The head of each team has a seat in the next one out.
pub struct Hierarchy<'a> {
    /// From the outermost to the innermost.
    inner: Vec<Team<'a>>,
    /// The team that speaks for all ranks, if this rank sits in it.
    pub top: Option<Team<'a>>,
}

impl<'a> Hierarchy<'a> {
    pub fn new(placement: &'a Placement, levels: Levels, root: Rank, rank: Rank) -> Self {
        let mut hierarchy = Self { inner: Vec::new(), top: None };
        let mut domain = placement.ranks_of(placement.node_of(rank)).to_vec();
        if placement.nodes() > 1 && leader(&domain, root) == rank {
            hierarchy.top = Some(Team::leaders(placement, rank, root));
        }
        let labels: &[fn(Place) -> u16] = match levels {
            Levels::Nodes => &[],
            Levels::Caches => &[|place| place.socket, |place| place.numa, |place| place.cache],
        };
        let mut seat_among = |heads: Vec<Rank>, domain: &[Rank]| {
            let team = Team::listed(heads, rank, leader(domain, root));
            match domain.len() as u32 == placement.ranks() {
                _ if team.size == 1 || team.rank(team.seat) != rank => {}
                true => hierarchy.top = Some(team),
                false => hierarchy.inner.push(team),
            }
        };
        for label in labels {
            let label = |rank: &Rank| label(placement.place(*rank));
            let mut sorted = domain.clone();
            sorted.sort_by_key(label);
            seat_among(
                sorted.chunk_by(|a, b| label(a) == label(b)).map(|ranks| leader(ranks, root)).collect(),
                &domain,
            );
            domain.retain(|other| label(other) == label(&rank));
        }
        seat_among(domain.clone(), &domain);
        hierarchy
    }

    /// The rank's place in the trees of all teams but the top one, as one tree.
    pub fn below_top(&self, tree: Tree, rank: Rank) -> Node {
        self.inner.iter().rev().fold(Node::alone(rank), |below, team| below.under(team.node(tree)))
    }
}
