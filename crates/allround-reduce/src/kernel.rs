//! The handle that callers keep, and the cutting of a call into loops.

use std::fmt;
use std::mem::MaybeUninit;

use crate::loops::{BLOCK, FUSED, Loops};
use crate::table::TABLE;
use crate::{Element, Level, Op};

/// Bytes of partial result kept for each group of inputs: small enough that a whole tree stays in the first cache.
const TILE: usize = 2048;

#[repr(align(64))]
struct Tiles([MaybeUninit<[u8; TILE]>; FUSED]);

/// One predefined operation on one element type. The [crate documentation](crate) defines the arithmetic.
#[derive(Clone, Copy)]
pub struct Kernel {
    loops: &'static Loops,
    op: Op,
    element: Element,
    level: Level,
}

impl Kernel {
    /// The fastest kernel for this CPU, or `None` if MPI does not define `op` on `element`.
    #[inline]
    pub fn new(op: Op, element: Element) -> Option<Kernel> {
        let loops = TABLE[element as usize][op as usize]?;
        Some(Kernel { loops, op, element, level: Level::best() })
    }

    /// The same kernel on another instruction set, or `None` if this CPU lacks it.
    pub fn at_level(self, level: Level) -> Option<Kernel> {
        (level <= Level::best()).then_some(Kernel { level, ..self })
    }

    /// The operation.
    #[inline]
    pub fn op(&self) -> Op {
        self.op
    }

    /// The element type.
    #[inline]
    pub fn element(&self) -> Element {
        self.element
    }

    /// The packed size of an element in bytes.
    #[inline]
    pub fn element_size(&self) -> usize {
        self.element.size()
    }

    /// Combines `count` elements of every input into `out`, reading each input once.
    ///
    /// Inputs combine as the binary tree of adjacent pairs: five give `((a b) (c d)) e`.
    ///
    /// # Safety
    ///
    /// `out` must be writable, and each input readable, for `count` elements, at any alignment. `out` may equal any of
    /// the inputs, but must not overlap one in another way. With a `count` of 0 no pointer is used.
    ///
    /// # Panics
    ///
    /// If `inputs` is empty.
    #[inline]
    pub unsafe fn reduce(&self, out: *mut u8, inputs: &[*const u8], count: usize) {
        // SAFETY: each buffer holds `count` elements, which this counts, in bytes.
        unsafe { self.reduce_bytes(out, inputs, count * self.element_size()) }
    }

    /// [`Kernel::reduce`] for a length in bytes.
    ///
    /// # Safety
    ///
    /// The same, and `bytes` is a whole number of elements.
    #[inline]
    pub unsafe fn reduce_bytes(&self, out: *mut u8, inputs: &[*const u8], bytes: usize) {
        // SAFETY: each buffer holds `bytes`, a whole number of elements.
        unsafe {
            match inputs.len() {
                2..=FUSED => self.fuse(out, inputs, bytes),
                _ => self.reduce_any(out, inputs, bytes),
            }
        }
    }

    /// Needs 2 to `FUSED` inputs.
    #[inline]
    unsafe fn fuse(&self, out: *mut u8, inputs: &[*const u8], bytes: usize) {
        let mut done = 0;
        if bytes >= BLOCK
            && let Some(blocks) = &self.loops.blocks
        {
            done = bytes - bytes % BLOCK;
            // SAFETY: whole blocks within the buffers, and `level` is never above what the CPU has.
            unsafe { blocks[self.level as usize](out, inputs, 0, done) };
        }
        if done < bytes {
            // SAFETY: a type with block loops has a size that divides `BLOCK`, so whole elements remain.
            unsafe { (self.loops.scalar)(out, inputs, done, bytes) };
        }
    }

    unsafe fn reduce_any(&self, out: *mut u8, inputs: &[*const u8], bytes: usize) {
        match *inputs {
            [] => panic!("a reduction needs an input"),
            [only] if bytes == 0 || only == out.cast_const() => {}
            // SAFETY: buffers that are not equal do not overlap.
            [only] => unsafe { out.copy_from_nonoverlapping(only, bytes) },
            // SAFETY: at most a tile of whole elements.
            _ if bytes <= TILE => unsafe { self.reduce_tile(out, inputs, 0, bytes) },
            _ => {
                let step = TILE - TILE % self.element_size();
                for offset in (0..bytes).step_by(step) {
                    // SAFETY: whole elements within the buffers, and at most a tile of them.
                    unsafe { self.reduce_tile(out.add(offset), inputs, offset, step.min(bytes - offset)) };
                }
            }
        }
    }

    /// Reduces up to `FUSED` subtrees into tiles and then those into `out`, which is thus written after every read.
    unsafe fn reduce_tile(&self, out: *mut u8, inputs: &[*const u8], offset: usize, bytes: usize) {
        let mut tiles = Tiles([MaybeUninit::uninit(); FUSED]);
        let mut parts = [std::ptr::null(); FUSED];
        let levels = (inputs.len() - 1).ilog2() / FUSED.ilog2();
        let mut used = 0;
        for ((subtree, part), tile) in inputs.chunks(1 << (levels * FUSED.ilog2())).zip(&mut parts).zip(&mut tiles.0) {
            let tile = tile.as_mut_ptr().cast::<u8>();
            (*part, used) = (tile.cast_const(), used + 1);
            // SAFETY: `offset + bytes` lies within every input, and `bytes` within a tile.
            unsafe {
                match subtree.len() {
                    1 => *part = subtree[0].add(offset),
                    2..=FUSED if offset == 0 => self.fuse(tile, subtree, bytes),
                    _ => self.reduce_tile(tile, subtree, offset, bytes),
                }
            }
        }
        // SAFETY: two or more inputs make 2 to `FUSED` parts, each with `bytes` written.
        unsafe { self.fuse(out, &parts[..used], bytes) };
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Kernel) -> bool {
        (self.op, self.element) == (other.op, other.element)
    }
}

impl Eq for Kernel {}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} ({})", self.op.name(), self.element.name(), self.level.name())
    }
}
