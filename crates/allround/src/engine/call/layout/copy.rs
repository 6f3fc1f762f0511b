//! The inner loops of packing.

use std::ptr;

use super::walk::{Blocks, Runs, Visitor};

/// Copies what it visits into packed form, or else out of it.
pub(super) struct Copier<const PACKS: bool> {
    base: *const u8,
    packed: *mut u8,
}

impl<const PACKS: bool> Copier<PACKS> {
    /// # Safety
    /// All that it will visit is readable at one end and writable at the other, and the two do not overlap.
    pub unsafe fn new(base: *const u8, packed: *mut u8) -> Self {
        Self { base, packed }
    }

    /// The source and the target, each with its stride.
    #[inline(always)]
    fn ends(&self, runs: &Runs) -> [(*mut u8, isize); 2] {
        let typed = (locate(self.base, runs.offset), runs.stride);
        let packed = (self.packed.wrapping_add(runs.packed_offset), runs.packed_stride as isize);
        if PACKS { [typed, packed] } else { [packed, typed] }
    }

    /// Each run has at least `WIDTH` bytes. A branch on its length would often be mispredicted, so a short one gets a fixed
    /// number of moves, which may overlap.
    #[inline(never)]
    fn blocks_from<const WIDTH: usize>(&self, blocks: Blocks) {
        const MOVES: usize = 4;
        let copier = Self { ..*self };
        let runs = blocks.each().map(|run| (copier.ends(&run).map(|(address, _)| address), run.length));
        // SAFETY: see `new`. Each move lies within its run.
        unsafe {
            if *blocks.lengths.end() == WIDTH {
                return runs.for_each(|([from, to], _)| ptr::copy_nonoverlapping(from, to, WIDTH));
            }
            for ([from, to], length) in runs {
                if length > MOVES * WIDTH {
                    strided(from, 1, to, 1, length, 1);
                    continue;
                }
                for offset in (0..MOVES).map(|step| (step * WIDTH).min(length - WIDTH)) {
                    ptr::copy_nonoverlapping(from.add(offset), to.add(offset), WIDTH);
                }
            }
        }
    }
}

impl<const PACKS: bool> Visitor for Copier<PACKS> {
    #[inline(always)]
    fn runs(&mut self, runs: Runs) {
        let [(from, from_stride), (to, to_stride)] = self.ends(&runs);
        // SAFETY: see `new`.
        unsafe { strided(from, from_stride, to, to_stride, runs.length, runs.count) }
    }

    #[inline(always)]
    fn blocks(&mut self, blocks: Blocks) {
        match *blocks.lengths.start() {
            0..2 => self.blocks_from::<1>(blocks),
            2..4 => self.blocks_from::<2>(blocks),
            4..8 => self.blocks_from::<4>(blocks),
            8..12 => self.blocks_from::<8>(blocks),
            12..16 => self.blocks_from::<12>(blocks),
            16..24 => self.blocks_from::<16>(blocks),
            24..32 => self.blocks_from::<24>(blocks),
            32.. => self.blocks_from::<32>(blocks),
        }
    }
}

/// Goes through an integer, since the data may be in any object, and `base` may be null.
#[inline(always)]
fn locate(base: *const u8, offset: isize) -> *mut u8 {
    ptr::with_exposed_provenance_mut(base.expose_provenance().wrapping_add_signed(offset))
}

/// # Safety
/// Each of the `count` runs is readable at `from` and writable at `to`, without overlap.
#[inline(always)]
unsafe fn strided(
    mut from: *const u8,
    from_stride: isize,
    mut to: *mut u8,
    to_stride: isize,
    length: usize,
    count: usize,
) {
    // A length known at compile time is one or two moves in place of a call to memcpy.
    macro_rules! each_run {
        ($($offset:expr => $bytes:expr),+) => {
            for _ in 0..count {
                // SAFETY: the runs are readable at one end and writable at the other, without overlap; every `$offset +
                // $bytes` is at most `length`.
                unsafe { $(ptr::copy_nonoverlapping(from.add($offset), to.add($offset), $bytes);)+ }
                from = from.wrapping_offset(from_stride);
                to = to.wrapping_offset(to_stride);
            }
        };
    }
    match length {
        // Such stores all fall into a few sets of the first cache. Issued at full speed, they evict each other's lines
        // before those are written, and take half as long again as calls of memcpy.
        _ if to_stride % 1024 == 0 => each_run!(0 => length),
        1 => each_run!(0 => 1),
        2..4 => each_run!(0 => 2, length - 2 => 2),
        4 => each_run!(0 => 4),
        5..8 => each_run!(0 => 4, length - 4 => 4),
        8 => each_run!(0 => 8),
        9..16 => each_run!(0 => 8, length - 8 => 8),
        16 => each_run!(0 => 16),
        17..=32 => each_run!(0 => 16, length - 16 => 16),
        _ => each_run!(0 => length),
    }
}
