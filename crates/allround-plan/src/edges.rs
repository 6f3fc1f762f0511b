//! Infers from the blocks that steps touch which must wait for which, at a cost that follows the steps, not the blocks.

use std::{mem, ops::Range};

use crate::{Action, Area, Edge, Source, Span, Step};

/// A step, and the operand through which it touched a block.
#[derive(Clone, Copy)]
struct Access {
    step: u32,
    span: Span,
}

#[derive(Clone, Default)]
struct History {
    writer: Option<Access>,
    /// Those since the last write.
    readers: Vec<Access>,
}

/// A history for each run of blocks that no operand divides.
struct Histories {
    /// Where each run begins, in order.
    bounds: Vec<u64>,
    runs: Vec<History>,
}

/// Where a span begins and ends, on a scale that has all areas in a row.
fn bounds(span: Span) -> [u64; 2] {
    let area = match span.area {
        Area::Input => 0,
        Area::Output => 1,
        Area::Scratch(index) => u64::from(index) + 2,
    };
    [span.first, span.first + span.count].map(|block| area << u32::BITS | u64::from(block))
}

impl Histories {
    fn new(actions: &[Action]) -> Self {
        let mut all = Vec::with_capacity(2 * actions.len());
        for action in actions {
            match action {
                Action::Send { from, .. } => all.extend(bounds(*from)),
                Action::Fill { into, from } => {
                    let local = |source: &Source| if let Source::Local(span) = source { Some(*span) } else { None };
                    all.extend(from.iter().filter_map(local).chain([*into]).flat_map(bounds));
                }
            }
        }
        all.sort_unstable();
        all.dedup();
        Self { runs: vec![History::default(); all.len()], bounds: all }
    }

    fn of(&mut self, span: Span) -> &mut [History] {
        let [start, end] = bounds(span);
        let first = self.bounds.partition_point(|&bound| bound < start);
        let count = self.bounds[first..].iter().take_while(|&&bound| bound < end).count();
        &mut self.runs[first..first + count]
    }

    fn read(&mut self, access: Access, after: &mut Vec<Edge>) {
        for run in self.of(access.span) {
            after.extend(run.writer.map(|writer| edge(writer, access)));
            run.readers.push(access);
        }
    }

    /// Returns the readers whose bytes are overwritten.
    fn write(&mut self, access: Access, after: &mut Vec<Edge>) -> Vec<Access> {
        let mut overwritten = Vec::new();
        for run in self.of(access.span) {
            let History { writer, readers } = mem::replace(run, History { writer: Some(access), readers: Vec::new() });
            // Readers have waited for the writer, so waiting for them is enough.
            let earlier = if readers.is_empty() { writer.as_slice() } else { &readers };
            after.extend(earlier.iter().map(|&earlier| edge(earlier, access)));
            overwritten.extend(readers);
        }
        overwritten
    }
}

fn edge(earlier: Access, later: Access) -> Edge {
    Edge { step: earlier.step, theirs: earlier.span, mine: later.span }
}

/// An edge by position, the number of a block within its operand: at each of `positions`, a step waits for the earlier
/// `step` to pass the position `shift` further on.
struct Wait {
    step: u32,
    shift: i64,
    positions: Range<i64>,
}

impl Wait {
    fn of(edge: &Edge) -> Self {
        let shift = i64::from(edge.mine.first) - i64::from(edge.theirs.first);
        let positions = (-shift).max(0)..i64::from(edge.mine.count).min(i64::from(edge.theirs.count) - shift);
        Self { step: edge.step, shift, positions }
    }

    /// What this wait amounts to, given an `edge` of the step that it waits for.
    fn through(&self, edge: &Edge) -> Self {
        let Self { step, shift, positions: Range { start, end } } = Self::of(edge);
        let positions = self.positions.start.max(start - self.shift)..self.positions.end.min(end - self.shift);
        Self { step, shift: self.shift + shift, positions }
    }

    fn key(&self) -> (u32, i64) {
        (self.step, self.shift)
    }

    fn implies(&self, other: &Self) -> bool {
        self.key() == other.key()
            && self.positions.start <= other.positions.start
            && other.positions.end <= self.positions.end
    }
}

/// How many indirect waits to look at for each step. An edge that is redundant only by a longer way round is harmless.
const LOOKBACK: usize = 16;

/// Drops repeated edges, and those that follow from the others. The rest are in the order of their steps.
fn prune(edges: &mut Vec<Edge>, steps: &[Step]) {
    edges.sort_by_key(|edge| Wait::of(edge).key());
    edges.dedup_by_key(|edge| Wait::of(edge).key());
    if edges.len() > 1 {
        let mut waits: Vec<_> = edges.iter().rev().map(Wait::of).collect();
        let mut next = 0;
        while let Some(wait) = waits.get(next) {
            let room = edges.len() + LOOKBACK - waits.len();
            let earlier = steps[wait.step as usize].after.iter().take(room);
            let indirect: Vec<_> = earlier.map(|edge| wait.through(edge)).collect();
            waits.extend(indirect);
            next += 1;
        }
        let indirect = &waits[edges.len()..];
        edges.retain(|edge| !indirect.iter().any(|wait| wait.implies(&Wait::of(edge))));
    }
    edges.shrink_to_fit();
}

pub fn infer(actions: Vec<Action>) -> Vec<Step> {
    let mut histories = Histories::new(&actions);
    let mut steps: Vec<Step> = Vec::with_capacity(actions.len());
    for (step, action) in (0..).zip(actions) {
        let mut after = Vec::new();
        match &action {
            Action::Send { from, .. } => histories.read(Access { step, span: *from }, &mut after),
            Action::Fill { into, from } => {
                for source in from {
                    match *source {
                        Source::Local(span) if span != *into => histories.read(Access { step, span }, &mut after),
                        _ => {}
                    }
                }
                for reader in histories.write(Access { step, span: *into }, &mut after) {
                    steps[reader.step as usize].lendable = false;
                }
            }
        }
        prune(&mut after, &steps);
        steps.push(Step { lendable: matches!(action, Action::Send { .. }), action, after });
    }
    steps
}
