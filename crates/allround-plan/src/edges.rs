//! Infers from the blocks that steps touch which must wait for which, in time proportional to those blocks.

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

/// The history of each block, by area.
#[derive(Default)]
struct Histories(Vec<Vec<History>>);

impl Histories {
    fn of(&mut self, span: Span) -> &mut [History] {
        let area = match span.area {
            Area::Input => 0,
            Area::Output => 1,
            Area::Scratch(index) => index as usize + 2,
        };
        let (first, end) = (span.first as usize, (span.first + span.count) as usize);
        self.0.resize(self.0.len().max(area + 1), Vec::new());
        let blocks = &mut self.0[area];
        blocks.resize(blocks.len().max(end), History::default());
        &mut blocks[first..end]
    }

    fn read(&mut self, access: Access, after: &mut Vec<Edge>) {
        for block in self.of(access.span) {
            after.extend(block.writer.map(|writer| edge(writer, access)));
            block.readers.push(access);
        }
    }

    /// Returns the readers whose bytes are overwritten.
    fn write(&mut self, access: Access, after: &mut Vec<Edge>) -> Vec<Access> {
        let mut overwritten = Vec::new();
        for block in self.of(access.span) {
            let History { writer, readers } =
                mem::replace(block, History { writer: Some(access), readers: Vec::new() });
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
    let mut histories = Histories::default();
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
