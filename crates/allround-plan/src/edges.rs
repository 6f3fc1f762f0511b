//! Infers from the blocks that steps touch which must wait for which, in time proportional to those blocks.

use std::mem;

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

/// Two edges with the same key hold the same positions of a step behind the same positions of another.
fn key(edge: &Edge) -> (u32, i64) {
    (edge.step, i64::from(edge.mine.first) - i64::from(edge.theirs.first))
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
        after.sort_by_key(key);
        after.dedup_by_key(|edge| key(edge));
        after.shrink_to_fit();
        steps.push(Step { lendable: matches!(action, Action::Send { .. }), action, after });
    }
    steps
}
