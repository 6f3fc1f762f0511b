//! Turns a range of packed bytes into strided runs and lists of runs, without state between calls.
//!
//! Each recursion enters a piece of at most half the size, which bounds the stack.

use std::ops::{Range, RangeInclusive};

use super::piece::{Entry, List, Node, Piece};
use super::times;

/// Small elements are visited field by field in batches of this many packed bytes, which makes
/// long strided loops while the batch stays in the first-level cache.
const BATCH_BYTES: usize = 2048;

/// Fewer copies of a list are visited one by one, since a strided loop would be too short.
const FEWEST_STRIDED: usize = 8;

pub(super) trait Visitor {
    fn runs(&mut self, runs: Runs);

    fn blocks(&mut self, blocks: Blocks) {
        blocks.each().for_each(|run| self.runs(run));
    }
}

impl<F: FnMut(Runs)> Visitor for F {
    fn runs(&mut self, runs: Runs) {
        self(runs);
    }
}

/// Neighbouring entries of a list, each of which is one run.
pub(super) struct Blocks<'a> {
    entries: &'a [Entry],
    /// That of the list.
    at: Place,
    /// No run is shorter or longer.
    pub lengths: &'a RangeInclusive<usize>,
}

impl Blocks<'_> {
    #[inline(always)]
    pub fn each(&self) -> impl Iterator<Item = Runs> {
        let at = self.at;
        self.entries.iter().map(move |Entry { start, piece }| Runs::of(piece, at.plus(piece.offset, *start), 1, 0))
    }
}

/// Evenly spaced runs of equal length.
#[derive(Clone, Copy, Debug)]
pub struct Runs {
    /// The bytes in each run.
    pub length: usize,
    /// The number of runs.
    pub count: usize,
    /// Of the first run, from the buffer's base.
    pub offset: isize,
    /// From one run to the next in the buffer.
    pub stride: isize,
    /// Of the first run, from the first packed byte asked for.
    pub packed_offset: usize,
    /// From one run to the next in packed form.
    pub packed_stride: usize,
}

impl Runs {
    /// `count` adjacent copies of `piece` in packed form, `stride` apart in the buffer.
    fn of(piece: &Piece, at: Place, count: usize, stride: isize) -> Runs {
        let (length, Place { offset, packed }) = (piece.size, at);
        Runs { length, count, offset, stride, packed_offset: packed, packed_stride: length }
    }

    /// The `length` bytes that lie `offset` and `packed` bytes into each of these.
    fn inside(self, offset: isize, packed: usize, length: usize) -> Runs {
        let offset = self.offset.wrapping_add(offset);
        Runs { length, offset, packed_offset: self.packed_offset + packed, ..self }
    }

    fn place(&self, index: usize) -> Place {
        Place { offset: self.offset, packed: self.packed_offset }
            .plus(times(index, self.stride), index * self.packed_stride)
    }
}

/// Where a piece's first byte is on both sides. `packed` wraps for a piece that begins before the
/// range asked for.
#[derive(Clone, Copy)]
struct Place {
    offset: isize,
    packed: usize,
}

impl Place {
    fn plus(self, offset: isize, packed: usize) -> Place {
        Place { offset: self.offset.wrapping_add(offset), packed: self.packed.wrapping_add(packed) }
    }
}

pub(super) fn elements(piece: &Piece, extent: isize, skip: usize, bytes: usize, visit: &mut impl Visitor) {
    let at = Place { offset: piece.offset, packed: skip.wrapping_neg() };
    if piece.node.is_none() && extent == piece.size as isize {
        part(piece, at, skip..skip + bytes, visit);
    } else {
        copies(piece, extent, at, skip..skip + bytes, visit);
    }
}

/// Visits a range of the packed bytes of copies of `piece` that are `stride` apart.
fn copies(piece: &Piece, stride: isize, at: Place, range: Range<usize>, visit: &mut impl Visitor) {
    let size = piece.size;
    let copy = |index: usize| at.plus(times(index, stride), index * size);
    let (mut first, head) = (range.start / size, range.start % size);
    let (last, tail) = (range.end / size, range.end % size);
    if first == last {
        return part(piece, copy(first), head..tail, visit);
    }
    if head > 0 {
        part(piece, copy(first), head..size, visit);
        first += 1;
    }
    if first < last {
        whole(piece, Runs::of(piece, copy(first), last - first, stride), visit);
    }
    if tail > 0 {
        part(piece, copy(last), 0..tail, visit);
    }
}

/// Visits a range, not empty, of the packed bytes of one piece.
fn part(mut piece: &Piece, mut at: Place, mut range: Range<usize>, visit: &mut impl Visitor) {
    loop {
        let list = match piece.node.as_deref() {
            None => {
                let at = at.plus(range.start as isize, range.start);
                return visit.runs(Runs::of(&Piece::run(range.len()), at, 1, 0));
            }
            Some(Node::Repeat { stride, inner, .. }) => {
                return copies(inner, *stride, at, range, visit);
            }
            Some(Node::List(list)) => list,
        };
        if let Some(lengths) = &list.run_lengths {
            return part_of_blocks(Blocks { entries: &list.entries, at, lengths }, range, visit);
        }
        let first = list.entries.partition_point(|entry| entry.start <= range.start) - 1;
        let mut largest = None;
        for (index, entry) in list.entries.iter().enumerate().skip(first) {
            if entry.start >= range.end {
                break;
            }
            let inner = &entry.piece;
            let place = at.plus(inner.offset, entry.start);
            if inner.node.is_none() && entry.start >= range.start && inner.size <= range.end - entry.start {
                visit.runs(Runs::of(inner, place, 1, 0));
                continue;
            }
            let within = range.start.saturating_sub(entry.start)..inner.size.min(range.end - entry.start);
            if index == list.largest {
                largest = Some((inner, place, within));
            } else if within.len() == inner.size {
                batch(inner, Runs::of(inner, place, 1, 0), visit);
            } else {
                part(inner, place, within, visit);
            }
        }
        match largest {
            Some(next) => (piece, at, range) = next,
            None => return,
        }
    }
}

/// Visits a range, not empty, of a list's packed bytes. It may cut a run at each end.
fn part_of_blocks(Blocks { entries, at, lengths }: Blocks, range: Range<usize>, visit: &mut impl Visitor) {
    let end_of = |entry: &Entry| entry.start.saturating_add(entry.piece.size);
    let first = entries.partition_point(|entry| entry.start < range.start);
    let last = entries.partition_point(|entry| end_of(entry) <= range.end).max(first);
    for entry in entries[..first].last().into_iter().chain(entries.get(last)) {
        let (from, to) = (range.start.max(entry.start), range.end.min(end_of(entry)));
        if from < to {
            let place = at.plus(entry.piece.offset.wrapping_add_unsigned(from - entry.start), from);
            visit.runs(Runs::of(&Piece::run(to - from), place, 1, 0));
        }
    }
    visit.blocks(Blocks { entries: &entries[first..last], at, lengths });
}

/// Visits complete copies of `piece`, one in the place of each of `runs`.
fn whole(piece: &Piece, runs: Runs, visit: &mut impl Visitor) {
    if piece.node.is_none() {
        return visit.runs(runs);
    }
    if runs.count == 1 {
        return batch(piece, runs, visit);
    }
    let size = (BATCH_BYTES / piece.size).max(1);
    for first in (0..runs.count).step_by(size) {
        let Place { offset, packed: packed_offset } = runs.place(first);
        let count = size.min(runs.count - first);
        batch(piece, Runs { count, offset, packed_offset, ..runs }, visit);
    }
}

fn batch(mut piece: &Piece, mut runs: Runs, visit: &mut impl Visitor) {
    loop {
        match piece.node.as_deref() {
            None => return visit.runs(runs),
            Some(&Node::Repeat { count, stride, ref inner }) => {
                // The longer of the two loops goes inside.
                for index in 0..count.min(runs.count) {
                    let inner_runs = if count >= runs.count {
                        Runs::of(inner, runs.place(index), count, stride)
                    } else {
                        runs.inside(times(index, stride), index * inner.size, inner.size)
                    };
                    whole(inner, inner_runs, visit);
                }
                return;
            }
            Some(Node::List(List { entries, run_lengths: Some(lengths), .. })) if runs.count < FEWEST_STRIDED => {
                return (0..runs.count)
                    .for_each(|index| visit.blocks(Blocks { entries, at: runs.place(index), lengths }));
            }
            Some(Node::List(list)) => {
                let outer = runs;
                for (index, entry) in list.entries.iter().enumerate() {
                    let field = outer.inside(entry.piece.offset, entry.start, entry.piece.size);
                    if index == list.largest {
                        (piece, runs) = (&entry.piece, field);
                    } else if entry.piece.node.is_none() {
                        visit.runs(field);
                    } else {
                        batch(&entry.piece, field, visit);
                    }
                }
            }
        }
    }
}
