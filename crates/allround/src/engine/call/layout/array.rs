//! Parts of multidimensional arrays: MPI's subarray and darray.

use super::{Layout, times};

/// The indices that a layout takes along one dimension of an array.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    size: usize,
    first: usize,
    block: usize,
    period: usize,
}

impl Axis {
    /// `length` indices from `start`, in a dimension of `size`.
    pub fn slice(size: usize, start: usize, length: usize) -> Axis {
        Axis { size, first: start, block: length, period: size.max(1) }
    }

    /// The share of process `index` when blocks of `block` indices are dealt to `processes` in turn.
    pub fn dealt(size: usize, block: usize, processes: usize, index: usize) -> Axis {
        let period = block.saturating_mul(processes).max(1);
        Axis { size, first: block.saturating_mul(index), block, period }
    }

    fn select(self, element: &Layout) -> Layout {
        let step = element.extent();
        let available = self.size.saturating_sub(self.first);
        let periods = available / self.period;
        let last_block = (available % self.period).min(self.block);
        let whole = element.vector(periods, self.block, times(self.period, step));
        Layout::structure([
            (1, times(self.first, step), &whole),
            (last_block, times(self.first + periods * self.period, step), element),
        ])
        .resized(0, times(self.size, step))
    }
}

impl Layout {
    /// Part of an array of these elements, with the extent of the whole array.
    ///
    /// `axes` begins with the dimension whose neighbours are adjacent in memory.
    pub fn array(&self, axes: impl IntoIterator<Item = Axis>) -> Layout {
        axes.into_iter().fold(self.clone(), |inner, axis| axis.select(&inner))
    }
}
