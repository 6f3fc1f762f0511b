//! Where the ranks of a communicator run.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::Rank;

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
    /// Each node's ranks are a subtree of the canonical order.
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
        let places: Vec<_> = places.into_iter().map(renumber).collect();
        let ranks = places.len() as u32;
        let mut members: Vec<_> = (0..ranks).collect();
        members.sort_by_key(|&rank| places[rank as usize].node);
        let (mut starts, mut arrangement) = (vec![0], Arrangement::Aligned);
        for node in members.chunk_by(|&a, &b| places[a as usize].node == places[b as usize].node) {
            let (first, size) = (node[0], node.len() as u32);
            starts.push(starts[starts.len() - 1] + size);
            if node[node.len() - 1] - first >= size {
                arrangement = Arrangement::Interleaved;
            } else if !first.is_multiple_of(size.next_power_of_two()) || !size.is_power_of_two() && first + size < ranks
            {
                arrangement = arrangement.max(Arrangement::Consecutive);
            }
        }
        let mut hasher = DefaultHasher::new();
        places.hash(&mut hasher);
        Self { places, members, starts, arrangement, id: hasher.finish() }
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
        &self.members[self.starts[node as usize] as usize..self.starts[node as usize + 1] as usize]
    }
}
