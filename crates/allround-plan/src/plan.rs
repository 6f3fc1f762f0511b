//! One rank's schedule for one call.

use std::ops::Range;

use crate::Rank;

/// A buffer that a plan can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Area {
    Input,
    Output,
    /// An index into [`Plan::scratch`].
    Scratch(u32),
}

impl Area {
    /// One block of this area.
    pub const fn block(self, index: u32) -> Span {
        Span { area: self, first: index, count: 1 }
    }

    /// Consecutive blocks of this area.
    pub const fn blocks(self, indices: Range<u32>) -> Span {
        Span { area: self, first: indices.start, count: indices.end - indices.start }
    }
}

/// Consecutive blocks of an area.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    pub area: Area,
    pub first: u32,
    pub count: u32,
}

impl Span {
    /// The numbers of its blocks within the area.
    pub const fn indices(self) -> Range<u32> {
        self.first..self.first + self.count
    }

    /// Some of its blocks, counted from its first.
    pub(crate) const fn part(self, offsets: Range<u32>) -> Span {
        self.area.blocks(self.first + offsets.start..self.first + offsets.end)
    }
}

/// One message's place between two ranks: the `stream`-th that the sender's plan addresses to the receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Link {
    pub peer: Rank,
    pub stream: u16,
}

/// Where an operand comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Local(Span),
    Remote(Link),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Sends the same bytes to distinct peers, never to the rank itself.
    Send { from: Span, to: Vec<Link> },
    /// With one source, a copy or a receive. With more, their reduction as a binary tree of adjacent pairs. Remote
    /// sources are distinct peers, and a local one is either `into` itself or disjoint from it.
    Fill { into: Span, from: Vec<Source> },
}

impl Action {
    /// What it sends or fills.
    pub const fn span(&self) -> Span {
        let (Self::Send { from: span, .. } | Self::Fill { into: span, .. }) = self;
        *span
    }
}

/// Says that a step may touch a byte of `mine` only after the earlier `step` has passed that byte in `theirs`.
/// Both are whole operands of their steps, and they overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    pub step: u32,
    pub theirs: Span,
    pub mine: Span,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub action: Action,
    pub after: Vec<Edge>,
    /// For a send: no later step writes its bytes, so a peer may read them where they lie, whenever it likes.
    pub lendable: bool,
}

/// Steps that are right in program order, and in any order that respects their edges byte by byte.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// For each scratch area, the span of input or output whose block lengths it copies. Its blocks count from 0.
    /// Where all blocks are equally long, the span may reach past the buffer.
    pub scratch: Vec<Span>,
    /// The number of blocks that a vector collective's buffers are cut into; 1 for the other collectives.
    pub split: u32,
    /// Every span on every rank is one block, so the plan can run in a window, with scratch of that size.
    pub pipelined: bool,
}

impl Plan {
    /// The bytes that it keeps allocated.
    pub fn footprint(&self) -> usize {
        let of_step = |step: &Step| match &step.action {
            Action::Send { to, .. } => allocated(to) + allocated(&step.after),
            Action::Fill { from, .. } => allocated(from) + allocated(&step.after),
        };
        allocated(&self.steps) + allocated(&self.scratch) + self.steps.iter().map(of_step).sum::<usize>()
    }
}

pub(crate) fn allocated<T>(items: &Vec<T>) -> usize {
    items.capacity() * size_of::<T>()
}
