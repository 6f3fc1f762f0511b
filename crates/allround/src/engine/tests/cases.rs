//! Random calls, each with its result worked out from MPI's definition of the collective.

use std::sync::Arc;

use allround_plan::{Collective, Collective::*, Neighbors};
use allround_reduce::{Element, Kernel, Op};
use fastrand::Rng;

use crate::engine::{Buffer, Call, Layout, Reducer, UserOp};

const HOLE: u8 = 0x5a;

type Block = Vec<u8>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arithmetic {
    /// Exact in any order.
    WrappingSum,
    /// Shows any departure from the canonical tree.
    FloatSum,
    /// Shows any departure from rank order. An element is this many maps `x -> a * x + b` on bytes.
    Composition(usize),
}

impl Arithmetic {
    fn element_size(self) -> usize {
        match self {
            Self::WrappingSum => 2,
            Self::FloatSum => 4,
            Self::Composition(maps) => 2 * maps,
        }
    }

    fn apply(self, left: &[u8], right: &[u8]) -> Block {
        let unit = if self == Self::FloatSum { 4 } else { 2 };
        let pair = |(l, r): (&[u8], &[u8])| match self {
            Self::WrappingSum => {
                u16::from_ne_bytes([l[0], l[1]]).wrapping_add(u16::from_ne_bytes([r[0], r[1]])).to_ne_bytes().to_vec()
            }
            Self::FloatSum => (f32::from_ne_bytes(l.try_into().unwrap()) + f32::from_ne_bytes(r.try_into().unwrap()))
                .to_ne_bytes()
                .to_vec(),
            Self::Composition(_) => vec![l[0].wrapping_mul(r[0]), l[1].wrapping_mul(r[0]).wrapping_add(r[1])],
        };
        left.chunks(unit).zip(right.chunks(unit)).flat_map(pair).collect()
    }

    fn tree(self, operands: &[&Block]) -> Block {
        if let [only] = operands {
            return only.to_vec();
        }
        let (left, right) = operands.split_at(operands.len().next_power_of_two() / 2);
        self.apply(&self.tree(left), &self.tree(right))
    }

    fn block(self, elements: usize, rng: &mut Rng) -> Block {
        match self {
            Self::FloatSum => {
                (0..elements).flat_map(|_| ((rng.f32() - 0.5) * (1 << rng.u8(..20)) as f32).to_ne_bytes()).collect()
            }
            _ => (0..elements * self.element_size()).map(|index| rng.u8(..) | u8::from(index % 2 == 0)).collect(),
        }
    }

    fn reducer(self) -> Reducer {
        match self {
            Self::WrappingSum => Reducer::Kernel(Kernel::new(Op::Sum, Element::U16).unwrap()),
            Self::FloatSum => Reducer::Kernel(Kernel::new(Op::Sum, Element::F32).unwrap()),
            Self::Composition(_) => Reducer::User(Arc::new(self)),
        }
    }
}

impl UserOp for Arithmetic {
    fn element_size(&self) -> usize {
        Arithmetic::element_size(*self)
    }

    fn commutative(&self) -> bool {
        false
    }

    unsafe fn combine(&self, left: *mut u8, right: *mut u8, count: usize) -> Result<(), crate::engine::NoMemory> {
        let bytes = count * Arithmetic::element_size(*self);
        // SAFETY: the trait's contract.
        unsafe {
            let result = self.apply(std::slice::from_raw_parts(left, bytes), std::slice::from_raw_parts(right, bytes));
            right.copy_from(result.as_ptr(), bytes);
        }
        Ok(())
    }
}

/// Blocks in memory, dense or with a hole after each byte, and listed in reverse when they are uneven.
pub struct Memory {
    bytes: Vec<u8>,
    lengths: Vec<usize>,
    stride: usize,
    listed: bool,
}

impl Memory {
    fn new(blocks: &[Block], listed: bool, rng: &mut Rng) -> Self {
        let stride = if rng.u8(..4) == 0 { 2 } else { 1 };
        let mut memory = Self { bytes: Vec::new(), lengths: blocks.iter().map(Vec::len).collect(), stride, listed };
        memory.bytes = memory.image(blocks);
        memory
    }

    fn image(&self, blocks: &[Block]) -> Vec<u8> {
        let mut blocks: Vec<_> = blocks.iter().collect();
        if self.listed {
            blocks.reverse();
        }
        blocks.into_iter().flatten().flat_map(|&byte| [byte, HOLE].into_iter().take(self.stride)).collect()
    }

    fn buffer(&mut self) -> Buffer {
        let layout = Arc::new(Layout::bytes(1).resized(0, self.stride as isize));
        let (base, mut end) = (self.bytes.as_mut_ptr(), self.bytes.len());
        if self.lengths.is_empty() {
            return Buffer::NONE;
        } else if !self.listed {
            return Buffer::typed(base, end / self.stride, layout);
        }
        Buffer::blocks(self.lengths.iter().map(|&length| {
            end -= length * self.stride;
            Buffer::typed(base.wrapping_add(end), length, layout.clone())
        }))
    }
}

/// One rank's share of a case.
pub struct Share {
    pub call: Call,
    /// The input and the output, each with the bytes it starts with and must end with.
    memories: [(Memory, Vec<u8>, Vec<u8>); 2],
}

impl Share {
    pub fn is_right(&self) -> bool {
        self.memories.iter().all(|(memory, _, after)| memory.bytes == *after)
    }

    pub fn output(&self) -> &[u8] {
        &self.memories[1].0.bytes
    }

    pub fn reset(&mut self) {
        for (memory, before, _) in &mut self.memories {
            // SAFETY: a plain copy, which unlike a new slice leaves the call's pointers valid.
            unsafe { memory.bytes.as_mut_ptr().copy_from(before.as_ptr(), before.len()) };
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub collective: Collective,
    pub arithmetic: Arithmetic,
    pub root: usize,
    pub elements: usize,
}

impl Case {
    /// `graph` has each rank's neighbours, and so the number of ranks.
    pub fn shares(&self, graph: &[Neighbors], rng: &mut Rng) -> Vec<Share> {
        let in_place: Vec<_> = (0..graph.len()).map(|rank| self.may_be_in_place(rank) && rng.bool()).collect();
        let inputs = self.inputs(graph, in_place.contains(&true), rng);
        (0..graph.len())
            .map(|rank| self.share(rank, in_place[rank], &inputs[rank], self.output(rank, &inputs, graph), rng))
            .collect()
    }

    fn may_be_in_place(&self, rank: usize) -> bool {
        !matches!(self.collective, Barrier | Bcast)
            && !self.collective.is_neighborhood()
            && (!self.collective.is_rooted() || rank == self.root)
    }

    fn is_uneven(&self) -> bool {
        self.collective == ReduceScatter || self.collective.name().ends_with(['v', 'w'])
    }

    fn inputs(&self, graph: &[Neighbors], symmetric: bool, rng: &mut Rng) -> Vec<Vec<Block>> {
        let (ranks, salt) = (graph.len(), rng.u64(..));
        let elements = |from: usize, block: usize| {
            let (a, b) = match self.collective {
                _ if !self.is_uneven() => return self.elements,
                ReduceScatter => (0, block),
                Alltoallv | Alltoallw if symmetric => (from.min(block), from.max(block)),
                _ => (from, block),
            };
            Rng::with_seed(salt ^ (a * 1000 + b) as u64)
                .usize(..=self.elements * 3 / 2)
                .saturating_sub(self.elements / 2)
        };
        let blocks = |rank: usize| match self.collective {
            Barrier => 0,
            Bcast => usize::from(rank == self.root),
            Scatter | Scatterv => ranks * usize::from(rank == self.root),
            Alltoall | Alltoallv | Alltoallw | ReduceScatter | ReduceScatterBlock => ranks,
            NeighborAlltoall | NeighborAlltoallv | NeighborAlltoallw => graph[rank].destinations.len(),
            _ => 1,
        };
        (0..ranks)
            .map(|rank| (0..blocks(rank)).map(|block| self.arithmetic.block(elements(rank, block), rng)).collect())
            .collect()
    }

    /// Empty where the rank has no result.
    fn output(&self, rank: usize, inputs: &[Vec<Block>], graph: &[Neighbors]) -> Vec<Block> {
        let column = |ranks: usize, block: usize| inputs[..ranks].iter().map(|input| &input[block]).collect::<Vec<_>>();
        let reduced = |ranks, block| vec![self.arithmetic.tree(&column(ranks, block))];
        let sources = || graph[rank].sources.iter().map(|source| source.unwrap() as usize);
        match self.collective {
            Barrier => vec![],
            Reduce | Gather | Gatherv if rank != self.root => vec![],
            Exscan if rank == 0 => vec![],
            Bcast => inputs[self.root].clone(),
            Scatter | Scatterv => vec![inputs[self.root][rank].clone()],
            Gather | Gatherv | Allgather | Allgatherv => column(inputs.len(), 0).into_iter().cloned().collect(),
            Alltoall | Alltoallv | Alltoallw => column(inputs.len(), rank).into_iter().cloned().collect(),
            Reduce | Allreduce => reduced(inputs.len(), 0),
            ReduceScatter | ReduceScatterBlock => reduced(inputs.len(), rank),
            Scan => reduced(rank + 1, 0),
            Exscan => reduced(rank, 0),
            NeighborAllgather | NeighborAllgatherv => sources().map(|source| inputs[source][0].clone()).collect(),
            NeighborAlltoall | NeighborAlltoallv | NeighborAlltoallw => {
                let block = |(position, source): (usize, usize)| {
                    let repeats = sources().take(position).filter(|&earlier| earlier == source).count();
                    let edges = graph[source].destinations.iter().zip(&inputs[source]);
                    edges.filter(|(to, _)| **to == Some(rank as u32)).nth(repeats).unwrap().1.clone()
                };
                sources().enumerate().map(block).collect()
            }
        }
    }

    fn share(&self, rank: usize, in_place: bool, input: &[Block], mut result: Vec<Block>, rng: &mut Rng) -> Share {
        let collective = self.collective;
        let mut input = input.to_vec();
        let mut start: Vec<Block> = result.iter().map(|block| vec![0xaa; block.len()]).collect();
        match collective {
            Bcast if rank == self.root => start = std::mem::take(&mut input),
            _ if !in_place || collective == ReduceScatter => {}
            Scatter | Scatterv => (start, result) = (vec![], vec![]),
            Gather | Gatherv | Allgather | Allgatherv => start[rank] = input.remove(0),
            _ => {
                start = std::mem::take(&mut input);
                result.extend_from_slice(&start[result.len()..]);
            }
        }
        let single = [
            matches!(collective, Gatherv | Allgatherv | NeighborAllgatherv),
            matches!(collective, Scatterv | ReduceScatter),
        ];
        let mut memories =
            [(&input, &input, single[0]), (&start, &result, single[1])].map(|(before, after, single)| {
                let memory = Memory::new(before, self.is_uneven() && !single, rng);
                let images = (memory.image(before), memory.image(after));
                (memory, images.0, images.1)
            });
        let call = Call {
            collective,
            root: if collective.is_rooted() { self.root as u32 } else { 0 },
            in_place,
            bytes: if self.is_uneven() || collective == Barrier {
                0
            } else {
                self.elements * self.arithmetic.element_size()
            },
            input: memories[0].0.buffer(),
            output: memories[1].0.buffer(),
            reducer: if collective.reduces() { self.arithmetic.reducer() } else { Reducer::None },
        };
        Share { call, memories }
    }
}

/// A graph with loops and repeated edges.
pub fn random_graph(ranks: usize, rng: &mut Rng) -> Vec<Neighbors> {
    let mut graph = vec![Neighbors::default(); ranks];
    for _ in 0..rng.usize(..=3 * ranks) {
        let (from, to) = (rng.usize(..ranks), rng.usize(..ranks));
        graph[from].destinations.push(Some(to as u32));
        graph[to].sources.push(Some(from as u32));
    }
    graph
}
