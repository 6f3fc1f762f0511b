//! The tree behind a layout, kept in a normal form: no empty parts, no repeat of one, no list of one.

use std::iter::once_with;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::times;

/// A block of a list that has no more runs is spelt out run by run, which is much quicker to copy.
const MOST_RUNS_PER_BLOCK: usize = 16;
/// That ends once the list has so many entries, which take 32 MiB.
const MOST_RUNS_SPELT_OUT: usize = 1 << 20;

/// Some bytes in packed order.
#[derive(Clone, Default)]
pub(super) struct Piece {
    /// Of the first packed byte. Offsets inside `node` count from there.
    pub offset: isize,
    pub size: usize,
    /// `None` for a single run.
    pub node: Option<Arc<Node>>,
}

pub(super) enum Node {
    Repeat { count: usize, stride: isize, inner: Piece },
    List(List),
}

pub(super) struct List {
    pub entries: Box<[Entry]>,
    /// Any other entry has at most half the list's bytes. Code that loops into this entry, and
    /// recurses only into the others, stays shallow however deeply a type is nested.
    pub largest: usize,
    /// From the shortest entry to the longest, if each is a single run.
    pub run_lengths: Option<RangeInclusive<usize>>,
    /// The entries of the lists within it. One that is shared may count several times.
    nested: usize,
}

pub(super) struct Entry {
    /// The packed bytes before this entry in its list.
    pub start: usize,
    pub piece: Piece,
}

impl Piece {
    pub fn run(size: usize) -> Piece {
        Piece { offset: 0, size, node: None }
    }

    pub fn shifted(self, by: isize) -> Piece {
        Piece { offset: self.offset.wrapping_add(by), ..self }
    }

    #[inline(always)]
    pub fn repeated(&self, count: usize, stride: isize) -> Piece {
        let node = match self.node {
            None if stride == self.size as isize => None,
            _ if count == 1 || self.size == 0 => self.node.clone(),
            _ => Some(self.node_of_copies(count, stride)),
        };
        Piece { offset: self.offset, size: self.size.saturating_mul(count), node }
    }

    fn node_of_copies(&self, count: usize, stride: isize) -> Arc<Node> {
        Arc::new(match self.node.as_deref() {
            Some(&Node::Repeat { count: inner_count, stride: step, ref inner })
                if stride == times(inner_count, step) =>
            {
                let count = count.saturating_mul(inner_count);
                Node::Repeat { count, stride: step, inner: inner.clone() }
            }
            _ => Node::Repeat { count, stride, inner: Piece { offset: 0, ..self.clone() } },
        })
    }

    #[inline]
    pub fn starts_with_run(&self, bytes: usize) -> bool {
        let mut piece = self;
        while bytes <= piece.size {
            piece = match piece.node.as_deref() {
                None => return true,
                Some(Node::Repeat { inner, .. }) => inner,
                Some(Node::List(list)) => &list.entries[0].piece,
            };
        }
        false
    }

    pub fn entries(&self) -> usize {
        let mut piece = self;
        loop {
            piece = match piece.node.as_deref() {
                None => return 0,
                Some(Node::Repeat { inner, .. }) => inner,
                Some(Node::List(list)) => return list.entries.len().saturating_add(list.nested),
            };
        }
    }

    /// `None` if it has a list that is not spelt out, or more runs than can be counted.
    #[inline]
    fn count_runs(&self) -> Option<usize> {
        match self.node.as_deref() {
            None => Some(1),
            Some(Node::Repeat { count, inner, .. }) => inner.count_runs()?.checked_mul(*count),
            Some(Node::List(list)) => list.run_lengths.is_some().then_some(list.entries.len()),
        }
    }

    fn has_shape_of(&self, other: &Piece) -> bool {
        self.size == other.size && self.node.as_ref().map(Arc::as_ptr) == other.node.as_ref().map(Arc::as_ptr)
    }
}

impl Drop for List {
    fn drop(&mut self) {
        let mut next = self.entries[self.largest].piece.node.take();
        while let Some(Node::List(mut list)) = next.and_then(Arc::into_inner) {
            next = list.entries[list.largest].piece.node.take();
        }
    }
}

pub(super) struct ListBuilder {
    entries: Vec<Entry>,
    size: usize,
}

impl ListBuilder {
    pub fn with_room_for(pieces: usize) -> Self {
        // Millions of them may turn out to be one run.
        Self { entries: Vec::with_capacity(pieces.min(1 << 14)), size: 0 }
    }

    /// Adds `count` copies of a piece, `stride` apart, and shifted by `offset`.
    #[inline(always)]
    pub fn push_block(&mut self, piece: &Piece, count: usize, stride: isize, offset: isize) {
        let is_one_run = piece.node.is_none() && (count == 1 || stride == piece.size as isize);
        let is_small = || piece.count_runs().is_some_and(|runs| runs.saturating_mul(count) <= MOST_RUNS_PER_BLOCK);
        if !is_one_run && self.entries.len() < MOST_RUNS_SPELT_OUT && is_small() {
            self.push_copies(piece, count, stride, piece.offset.wrapping_add(offset));
        } else {
            self.push(piece.repeated(count, stride).shifted(offset));
        }
    }

    #[inline(always)]
    fn push(&mut self, Piece { offset, size, node }: Piece) {
        let start = self.size;
        self.size = start.saturating_add(size);
        match (node, self.entries.last_mut()) {
            _ if size == 0 => {}
            (None, Some(Entry { piece: last @ Piece { node: None, .. }, .. }))
                if last.offset.wrapping_add_unsigned(last.size) == offset =>
            {
                last.size = last.size.saturating_add(size);
            }
            // An entry that is made once there is room for it needs no copy, which would stall.
            (node, _) => self.entries.extend(once_with(|| Entry { start, piece: Piece { offset, size, node } })),
        }
    }

    /// Pushes the runs of copies of a piece whose runs can be [counted](Piece::count_runs). The first byte is at `offset`.
    fn push_copies(&mut self, piece: &Piece, count: usize, stride: isize, offset: isize) {
        for offset in (0..count).map(|index| offset.wrapping_add(times(index, stride))) {
            match piece.node.as_deref() {
                None => self.push(Piece::run(piece.size).shifted(offset)),
                Some(Node::Repeat { count, stride, inner }) => self.push_copies(inner, *count, *stride, offset),
                Some(Node::List(list)) => {
                    for Entry { piece: run, .. } in &list.entries {
                        self.push(Piece::run(run.size).shifted(run.offset.wrapping_add(offset)));
                    }
                }
            }
        }
    }

    pub fn finish(mut self) -> Piece {
        let Some(Entry { piece: first, .. }) = self.entries.first() else {
            return Piece::default();
        };
        if let Some(stride) = self.common_stride() {
            return first.repeated(self.entries.len(), stride);
        }
        let offset = first.offset;
        let (mut shortest, mut longest, mut largest, mut is_flat) = (usize::MAX, 0, 0, true);
        for (index, Entry { piece, .. }) in self.entries.iter_mut().enumerate() {
            piece.offset = piece.offset.wrapping_sub(offset);
            (longest, largest) = if piece.size > longest { (piece.size, index) } else { (longest, largest) };
            shortest = shortest.min(piece.size);
            is_flat &= piece.node.is_none();
        }
        let unlike = self.entries.chunk_by(|left, right| left.piece.has_shape_of(&right.piece));
        let nested = if is_flat { 0 } else { unlike.map(|it| it[0].piece.entries()).fold(0, usize::saturating_add) };
        let (entries, run_lengths) = (self.entries.into_boxed_slice(), is_flat.then_some(shortest..=longest));
        Piece {
            offset,
            size: self.size,
            node: Some(Arc::new(Node::List(List { entries, largest, run_lengths, nested }))),
        }
    }

    /// The distance between entries, if they are all alike and evenly spaced.
    fn common_stride(&self) -> Option<isize> {
        let mut gaps = self.entries.array_windows().map(|[left, right]| {
            let (left, right) = (&left.piece, &right.piece);
            left.has_shape_of(right).then(|| right.offset.wrapping_sub(left.offset))
        });
        let stride = gaps.next().unwrap_or(Some(0))?;
        gaps.all(|gap| gap == Some(stride)).then_some(stride)
    }
}
