//! Where the ranks of a communicator run.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use crate::Rank;
use crate::plan::allocated;

/// Where one rank runs. The numbers are labels: only their equality matters, and within a node only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub node: u32,
    pub socket: u16,
    pub numa: u16,
    /// The last-level cache.
    pub cache: u16,
}

impl Place {
    /// Stands for the socket, NUMA node or cache of a rank that is not bound within one.
    pub const UNBOUND: u16 = u16::MAX;

    /// Anywhere on a node.
    pub const fn on(node: u32) -> Self {
        Self { node, socket: Self::UNBOUND, numa: Self::UNBOUND, cache: Self::UNBOUND }
    }
}

/// What an algorithm's fitness depends on in a placement. The default is that of one node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Arrangement {
    /// The canonical tree over the nodes, with each node's own below it, is the canonical tree over the ranks. So it is
    /// when all nodes have the same power of two of consecutive ranks, or the last fewer.
    #[default]
    Aligned,
    /// Each node's ranks are consecutive.
    Consecutive,
    /// Some node's ranks have another's between them.
    Interleaved,
}

/// The place of every rank. Nodes are numbered from 0 in the order of their first ranks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    places: Vec<Place>,
    /// The ranks by node, ascending within each.
    members: Vec<Rank>,
    /// Where each node begins in `members`, and where the last ends.
    starts: Vec<u32>,
    widest: u32,
    arrangement: Arrangement,
    id: u64,
}

impl Placement {
    /// Takes the places in rank order.
    pub fn new(places: impl IntoIterator<Item = Place>) -> Self {
        let mut numbers = HashMap::new();
        let renumber = |place: Place| {
            let next = numbers.len() as u32;
            Place { node: *numbers.entry(place.node).or_insert(next), ..place }
        };
        let mut places: Vec<_> = places.into_iter().map(renumber).collect();
        places.shrink_to_fit();
        let ranks = places.len() as u32;
        let mut members: Vec<_> = (0..ranks).collect();
        members.sort_by_key(|&rank| places[rank as usize].node);
        let mut starts = vec![0];
        for node in members.chunk_by(|&a, &b| places[a as usize].node == places[b as usize].node) {
            starts.push(starts[starts.len() - 1] + node.len() as u32);
        }
        let widest = starts.array_windows().map(|[start, end]| end - start).max().unwrap_or(0);
        let arrangement = match members.is_sorted() {
            true if is_canonical(&starts) => Arrangement::Aligned,
            true => Arrangement::Consecutive,
            false => Arrangement::Interleaved,
        };
        let mut hasher = DefaultHasher::new();
        places.hash(&mut hasher);
        Self { places, members, starts, widest, arrangement, id: hasher.finish() }
    }

    /// Consecutive ranks on each node, the first nodes taking one more if they do not divide.
    pub fn by_slot(ranks: u32, nodes: u32) -> Self {
        let size = |node| (ranks / nodes + u32::from(node < ranks % nodes)) as usize;
        Self::new((0..nodes).flat_map(|node| std::iter::repeat_n(Place::on(node), size(node))))
    }

    /// Ranks dealt to the nodes in turn.
    pub fn by_node(ranks: u32, nodes: u32) -> Self {
        Self::new((0..ranks).map(|rank| Place::on(rank % nodes)))
    }

    pub fn ranks(&self) -> u32 {
        self.places.len() as u32
    }

    pub fn nodes(&self) -> u32 {
        self.starts.len() as u32 - 1
    }

    /// A hash of the places, equal in every process of one build.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// For [`Query::layout`](crate::Query::layout).
    pub fn layout(&self) -> Arrangement {
        self.arrangement
    }

    pub fn place(&self, rank: Rank) -> Place {
        self.places[rank as usize]
    }

    pub fn node_of(&self, rank: Rank) -> u32 {
        self.places[rank as usize].node
    }

    /// In ascending order.
    pub fn ranks_of(&self, node: u32) -> &[Rank] {
        self.ranks_in(node..node + 1)
    }

    /// The most ranks on one node.
    pub fn widest(&self) -> u32 {
        self.widest
    }

    /// The bytes that it keeps allocated.
    pub fn footprint(&self) -> usize {
        allocated(&self.places) + allocated(&self.members) + allocated(&self.starts)
    }

    /// Node by node.
    pub(crate) fn ranks_in(&self, nodes: Range<u32>) -> &[Rank] {
        &self.members[self.starts[nodes.start as usize] as usize..self.starts[nodes.end as usize] as usize]
    }
}

/// Whether the canonical trees over the nodes with these bounds, and over their ranks, are cut at the same places.
fn is_canonical(bounds: &[u32]) -> bool {
    let &[first, _, .., last] = bounds else { return true };
    let middle = (bounds.len() - 1).next_power_of_two() / 2;
    bounds[middle] - first == (last - first).next_power_of_two() / 2
        && is_canonical(&bounds[..=middle])
        && is_canonical(&bounds[middle..])
}
