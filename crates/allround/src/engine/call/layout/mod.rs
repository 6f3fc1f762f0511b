//! Where the bytes of a datatype lie, and how they move to and from packed form.

mod array;
mod copy;
mod piece;
#[cfg(test)]
mod tests;
mod walk;

use std::fmt;
use std::ops::Range;

pub use array::Axis;
use copy::Copier;
use piece::{ListBuilder, Piece};
pub use walk::Runs;
use walk::Visitor;

/// One element of a datatype: its bytes in packed order, and the distance to the next element.
///
/// Cloning is cheap, and a layout shares the layouts that it was built from. All displacements,
/// strides and extents are in bytes and may be negative.
#[derive(Clone)]
pub struct Layout {
    piece: Piece,
    /// MPI's lower and upper bound. Only their difference moves any data.
    bounds: Range<isize>,
    /// From the lowest byte of data to just past the highest.
    data: Range<isize>,
}

impl Layout {
    /// `size` adjacent bytes: a predefined type without holes.
    pub fn bytes(size: usize) -> Layout {
        let bounds = 0..size as isize;
        Layout { piece: Piece::run(size), data: bounds.clone(), bounds }
    }

    /// `count` consecutive elements, as `MPI_Type_contiguous`.
    #[inline]
    pub fn repeated(&self, count: usize) -> Layout {
        self.strided(count, self.extent())
    }

    /// `count` blocks of `length` elements, `stride` bytes apart, as `MPI_Type_create_hvector`.
    pub fn vector(&self, count: usize, length: usize, stride: isize) -> Layout {
        self.repeated(length).strided(count, stride)
    }

    /// Blocks given as (length, displacement), as `MPI_Type_create_hindexed`.
    pub fn indexed(&self, blocks: impl IntoIterator<Item = (usize, isize)>) -> Layout {
        let blocks = blocks.into_iter();
        let (room, mut blocks) = (blocks.size_hint().0, blocks.filter(|block| block.0 > 0));
        let Some((length, first)) = blocks.next() else { return Layout::bytes(0) };
        // Evenly spaced blocks are a vector, which would not show once they were spelt out.
        let mut next = blocks.next();
        let (stride, mut even) = (next.map_or(0, |second| second.1.wrapping_sub(first)), 1);
        let evenly = |index| (length, first.wrapping_add(times(index, stride)));
        while next == Some(evenly(even)) {
            (next, even) = (blocks.next(), even + 1);
        }
        if next.is_none() {
            return self.vector(even, length, stride).shifted(first);
        }
        let mut list = ListBuilder::with_room_for(room);
        let Range { start: lowest, end: highest } = (0..even).map(evenly).chain(next).chain(blocks).fold(
            first..first,
            #[inline(always)]
            |places, (length, offset)| {
                list.push_block(&self.piece, length, self.extent(), offset);
                hull(Some(places), sweep(&(offset..offset), length, self.extent()))
            },
        );
        let cover = |range: &Range<isize>| hull(Some(shift(range, lowest)), shift(range, highest));
        let data = if self.size() > 0 { cover(&self.data) } else { 0..0 };
        Layout { piece: list.finish(), bounds: cover(&self.bounds), data }
    }

    /// Fields given as (length, displacement, type), as `MPI_Type_create_struct`.
    ///
    /// No padding is added for alignment: [`resized`](Self::resized) sets such an extent.
    pub fn structure<'a>(fields: impl IntoIterator<Item = (usize, isize, &'a Layout)>) -> Layout {
        let fields = fields.into_iter();
        let mut list = ListBuilder::with_room_for(fields.size_hint().0);
        let (mut bounds, mut data) = (None, None);
        for (length, offset, layout) in fields.filter(|field| field.0 > 0) {
            let cover = |range| shift(&sweep(range, length, layout.extent()), offset);
            bounds = Some(hull(bounds, cover(&layout.bounds)));
            if layout.size() > 0 {
                data = Some(hull(data, cover(&layout.data)));
            }
            list.push_block(&layout.piece, length, layout.extent(), offset);
        }
        Layout { piece: list.finish(), bounds: bounds.unwrap_or(0..0), data: data.unwrap_or(0..0) }
    }

    /// The same bytes under other bounds, as `MPI_Type_create_resized`.
    pub fn resized(self, lower_bound: isize, extent: isize) -> Layout {
        Layout { bounds: lower_bound..lower_bound.wrapping_add(extent), ..self }
    }

    /// The packed size of one element.
    #[inline]
    pub fn size(&self) -> usize {
        self.piece.size
    }

    /// The distance from one element to the next.
    #[inline]
    pub fn extent(&self) -> isize {
        self.bounds.end.wrapping_sub(self.bounds.start)
    }

    /// About how many entries its lists have, each of which takes 32 bytes.
    pub fn entries(&self) -> usize {
        self.piece.entries()
    }

    /// MPI's lower bound.
    pub fn lower_bound(&self) -> isize {
        self.bounds.start
    }

    /// The smallest range of offsets that holds all the data of `count` consecutive elements.
    pub fn span(&self, count: usize) -> Range<isize> {
        if count == 0 || self.size() == 0 {
            return 0..0;
        }
        sweep(&self.data, count, self.extent())
    }

    /// The offset of the first `bytes` packed bytes of consecutive elements, if they are one run.
    #[inline]
    pub fn contiguous(&self, bytes: usize) -> Option<isize> {
        let dense = self.piece.node.is_none() && self.extent() == self.size() as isize;
        (dense || self.piece.starts_with_run(bytes)).then_some(self.piece.offset)
    }

    /// Visits packed bytes `packed_offset..packed_offset + bytes` of consecutive elements.
    ///
    /// Every byte is visited once, in no particular order.
    #[inline]
    pub fn for_each_runs(&self, packed_offset: usize, bytes: usize, visit: impl FnMut(Runs)) {
        self.walk(packed_offset, bytes, visit);
    }

    #[inline(always)]
    fn walk(&self, packed_offset: usize, bytes: usize, mut visit: impl Visitor) {
        if bytes > 0 && self.size() > 0 {
            walk::elements(&self.piece, self.extent(), packed_offset, bytes, &mut visit);
        }
    }

    /// Copies `bytes` packed bytes, from `packed_offset` on, out of consecutive elements at `base`.
    ///
    /// # Safety
    /// Those bytes of the elements are readable, and `to` is writable for `bytes` and apart from
    /// them. `base` itself may point anywhere: with absolute displacements it is null.
    pub unsafe fn pack(&self, base: *const u8, packed_offset: usize, to: *mut u8, bytes: usize) {
        // SAFETY: the walk stays within the bytes that the caller vouches for, on both sides.
        self.walk(packed_offset, bytes, unsafe { Copier::<true>::new(base, to) });
    }

    /// The inverse of [`pack`](Self::pack). Holes are neither read nor written.
    ///
    /// # Safety
    /// Those bytes of the elements are writable, and `from` is readable for `bytes` and apart from
    /// them.
    pub unsafe fn unpack(&self, base: *mut u8, packed_offset: usize, from: *const u8, bytes: usize) {
        // SAFETY: the walk stays within the bytes that the caller vouches for, on both sides.
        self.walk(packed_offset, bytes, unsafe { Copier::<false>::new(base, from.cast_mut()) });
    }

    fn shifted(self, by: isize) -> Layout {
        Layout { piece: self.piece.shifted(by), bounds: shift(&self.bounds, by), data: shift(&self.data, by) }
    }

    #[inline]
    fn strided(&self, count: usize, stride: isize) -> Layout {
        if count == 0 {
            return Layout::bytes(0);
        }
        Layout {
            piece: self.piece.repeated(count, stride),
            bounds: sweep(&self.bounds, count, stride),
            data: sweep(&self.data, count, stride),
        }
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Layout")
            .field("size", &self.size())
            .field("bounds", &self.bounds)
            .finish_non_exhaustive()
    }
}

fn shift(range: &Range<isize>, by: isize) -> Range<isize> {
    range.start.wrapping_add(by)..range.end.wrapping_add(by)
}

fn hull(first: Option<Range<isize>>, second: Range<isize>) -> Range<isize> {
    match first {
        Some(first) => first.start.min(second.start)..first.end.max(second.end),
        None => second,
    }
}

/// What `count` copies of a range cover, `stride` apart. `count` is at least 1.
fn sweep(range: &Range<isize>, count: usize, stride: isize) -> Range<isize> {
    hull(Some(range.clone()), shift(range, times(count - 1, stride)))
}

/// Displacements may be absolute addresses, so all arithmetic on them wraps.
#[inline]
fn times(count: usize, stride: isize) -> isize {
    (count as isize).wrapping_mul(stride)
}
