//! The inner loops of packing.

use std::ptr;

use super::Runs;

/// # Safety
/// The runs are readable at `base` and writable at `packed`, and the two do not overlap.
#[inline(always)]
pub(super) unsafe fn gather(runs: Runs, base: *const u8, packed: *mut u8) {
    let (from, to) = (locate(base, runs.offset), packed.wrapping_add(runs.packed_offset));
    // SAFETY: the runs are readable at one end and writable at the other, without overlap.
    unsafe { strided(from, runs.stride, to, runs.packed_stride as isize, runs.length, runs.count) }
}

/// # Safety
/// The runs are readable at `packed` and writable at `base`, and the two do not overlap.
#[inline(always)]
pub(super) unsafe fn scatter(runs: Runs, packed: *const u8, base: *mut u8) {
    let (from, to) = (packed.wrapping_add(runs.packed_offset), locate(base, runs.offset));
    // SAFETY: the runs are readable at one end and writable at the other, without overlap.
    unsafe { strided(from, runs.packed_stride as isize, to, runs.stride, runs.length, runs.count) }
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
