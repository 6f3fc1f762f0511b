//! What MPI specifies for each collective: the blocks of each rank's buffers, and what they must hold at the end.

use std::ops::Range;

use super::value::Value;
use crate::Collective::{self, *};
use crate::{Area, Neighbors, Rank, Shape};

/// Blocks are sure to be equally long only if these are equal. Any of them may be empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    Uniform,
    /// A piece of a vector.
    Piece(u32),
    /// The count that belongs to a rank.
    OfRank(Rank),
    /// The count of one block that a rank sends.
    Sent {
        rank: Rank,
        block: u32,
    },
}

#[derive(Clone)]
pub enum Goal {
    /// No step may write it.
    Untouched,
    /// No goal: scratch.
    Anything,
    /// The reduction of `block` over `ranks`, which for one rank is a copy.
    Reduction { ranks: Range<Rank>, block: u32 },
    /// It depends on all of these ranks.
    News(Range<Rank>),
}

#[derive(Clone)]
pub struct Block {
    pub length: Length,
    pub value: Option<Value>,
    pub goal: Goal,
}

pub struct Spec<'a> {
    shapes: &'a [Shape<'a>],
    collective: Collective,
    pub ranks: u32,
    root: Rank,
    split: u32,
}

impl<'a> Spec<'a> {
    pub fn new(shapes: &'a [Shape<'a>], split: u32) -> Self {
        let Shape { collective, ranks, root, .. } = shapes[0];
        let belongs =
            |(rank, shape): (Rank, &Shape)| (shape.collective, shape.root, shape.rank) == (collective, root, rank);
        assert!(shapes.len() == ranks as usize && (0..).zip(shapes).all(belongs), "the shapes are those of one call");
        Self { shapes, collective, ranks, root, split }
    }

    /// A rank's input and output when the call begins.
    pub fn buffers(&self, rank: Rank) -> [Vec<Block>; 2] {
        let (mut input, mut output) = (self.input(rank), self.output(rank));
        if !self.is_in_place(rank) {
            return [input, output];
        }
        match self.collective {
            Scatter | Scatterv => return [input, Vec::new()],
            Allgather | Allgatherv | Gather | Gatherv => output[rank as usize] = input.remove(0),
            ReduceScatterBlock => {
                input[0].goal = output.remove(0).goal;
                output = input;
            }
            _ => output.iter_mut().zip(input).for_each(|(result, operand)| result.value = operand.value),
        }
        [Vec::new(), output]
    }

    /// How many blocks like those of `area` a rank may ask for without having them, since all are equally long.
    pub fn uniform_blocks(&self, area: Area) -> Option<u32> {
        match (self.collective, area) {
            (Gather, Area::Output) | (Scatter, Area::Input) => Some(self.ranks),
            (Alltoall, Area::Output) => Some(self.ranks.saturating_mul(self.ranks)),
            _ => None,
        }
    }

    fn is_in_place(&self, rank: Rank) -> bool {
        let asked = self.shapes[rank as usize].in_place;
        match self.collective {
            Barrier | Bcast => true,
            Reduce | Gather | Gatherv | Scatter | Scatterv => asked && rank == self.root,
            Allgather | Allgatherv | Alltoall | Alltoallv | Alltoallw => asked,
            Allreduce | ReduceScatterBlock | Scan | Exscan => asked,
            ReduceScatter => false,
            NeighborAllgather | NeighborAllgatherv | NeighborAlltoall | NeighborAlltoallv | NeighborAlltoallw => false,
        }
    }

    /// The length of a block of some rank's input, which is also that of any block made from it.
    fn length(&self, rank: Rank, block: u32) -> Length {
        match self.collective {
            Barrier | Bcast | Reduce | Allreduce | Scan | Exscan => Length::Piece(block),
            Allgather | Alltoall | Gather | Scatter | ReduceScatterBlock => Length::Uniform,
            // Neighbours need only agree edge by edge, but here a rank sends the same length on each.
            Allgatherv | Gatherv | NeighborAllgather | NeighborAllgatherv | NeighborAlltoall => Length::OfRank(rank),
            Scatterv | ReduceScatter => Length::OfRank(block),
            // In place, a block is replaced by one of its own length.
            Alltoallv | Alltoallw if self.is_in_place(rank) || self.is_in_place(block) => {
                Length::Sent { rank: rank.min(block), block: rank.max(block) }
            }
            Alltoallv | Alltoallw | NeighborAlltoallv | NeighborAlltoallw => Length::Sent { rank, block },
        }
    }

    fn input(&self, rank: Rank) -> Vec<Block> {
        let blocks = match self.collective {
            Bcast | Scatter | Scatterv if rank != self.root => 0,
            Barrier | Bcast | Reduce | Allreduce | Scan | Exscan => self.split,
            Allgather | Allgatherv | Gather | Gatherv | NeighborAllgather | NeighborAllgatherv => 1,
            Alltoall | Alltoallv | Alltoallw | Scatter | Scatterv | ReduceScatter | ReduceScatterBlock => self.ranks,
            NeighborAlltoall | NeighborAlltoallv | NeighborAlltoallw => self.neighbors(rank).destinations.len() as u32,
        };
        let block = |block| Block {
            length: self.length(rank, block),
            value: Some(Value::Input { rank, block }),
            goal: Goal::Untouched,
        };
        (0..blocks).map(block).collect()
    }

    fn output(&self, rank: Rank) -> Vec<Block> {
        let empty = |length, goal| Block { length, value: None, goal };
        let reduction =
            |ranks: Range<Rank>, block| empty(self.length(ranks.start, block), Goal::Reduction { ranks, block });
        let copy = |from: Rank, block| reduction(from..from + 1, block);
        let vector = |ranks: Range<Rank>| (0..self.split).map(|block| reduction(ranks.clone(), block)).collect();
        let untouched = || (0..self.split).map(|block| empty(Length::Piece(block), Goal::Untouched)).collect();
        let all = 0..self.ranks;
        match self.collective {
            Reduce | Gather | Gatherv if rank != self.root => Vec::new(),
            Bcast if rank == self.root => untouched(),
            Exscan if rank == 0 => untouched(),
            Barrier => vec![empty(Length::Piece(0), Goal::News(all))],
            Bcast => vector(self.root..self.root + 1),
            Reduce | Allreduce => vector(all),
            Scan => vector(0..rank + 1),
            Exscan => vector(0..rank),
            Allgather | Allgatherv | Gather | Gatherv => all.map(|from| copy(from, 0)).collect(),
            Alltoall | Alltoallv | Alltoallw => all.map(|from| copy(from, rank)).collect(),
            Scatter | Scatterv => vec![copy(self.root, rank)],
            ReduceScatter | ReduceScatterBlock => vec![reduction(all, rank)],
            NeighborAllgather | NeighborAllgatherv | NeighborAlltoall | NeighborAlltoallv | NeighborAlltoallw => {
                let shares_one_block = matches!(self.collective, NeighborAllgather | NeighborAllgatherv);
                let block = |(index, source): (usize, &Option<Rank>)| match *source {
                    None => empty(Length::Uniform, Goal::Untouched),
                    Some(from) if shares_one_block => copy(from, 0),
                    Some(from) => copy(from, self.matching_edge(from, rank, index) as u32),
                };
                self.neighbors(rank).sources.iter().enumerate().map(block).collect()
            }
        }
    }

    fn neighbors(&self, rank: Rank) -> &'a Neighbors {
        self.shapes[rank as usize].neighbors.expect("the shape of a neighbour collective has a topology")
    }

    /// Which of the destinations of `from` is the source number `index` of `to`.
    fn matching_edge(&self, from: Rank, to: Rank, index: usize) -> usize {
        let Neighbors { sources, cartesian, .. } = self.neighbors(to);
        if *cartesian {
            // What comes from below was sent upwards, and the other way round.
            return if index.is_multiple_of(2) { index + 1 } else { index - 1 };
        }
        let earlier = sources[..index].iter().filter(|&&source| source == Some(from)).count();
        let destinations = &self.neighbors(from).destinations;
        let mut edges = (0..destinations.len()).filter(|&edge| destinations[edge] == Some(to));
        edges.nth(earlier).expect("both ends list each edge")
    }
}
