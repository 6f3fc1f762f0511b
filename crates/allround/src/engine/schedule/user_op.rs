//! A turn of the program's own op. It has copies of its operands, so it can run while the engine is unlocked.

use super::compiled::Location;
use crate::engine::call::{Call, Fault, UserOp, reserve};

/// The op may expect its operands to be aligned as its own arrays are.
const ALIGNMENT: usize = 64;

#[derive(Default)]
pub(crate) struct Job {
    /// Of each operand.
    pub(super) bytes: usize,
    operands: usize,
    target: Target,
    /// Only its capacity is used.
    pub(super) memory: Vec<u8>,
}

/// Where the fast path wants a job's result.
#[derive(Clone, Copy, Default)]
pub(super) enum Target {
    /// The dataflow executor takes it itself.
    #[default]
    None,
    Address(usize),
    /// At a packed location of the call, whose buffer is shifted so.
    Packed(Location, usize),
}

impl Job {
    /// # Safety
    /// Each source has `bytes`.
    #[inline]
    pub(super) unsafe fn load(&mut self, sources: &[*const u8], bytes: usize, target: Target) -> Result<(), Fault> {
        reserve(&mut self.memory, sources.len() * bytes.next_multiple_of(ALIGNMENT) + ALIGNMENT)?;
        self.bytes = bytes;
        self.operands = sources.len();
        self.target = target;
        for (index, &source) in sources.iter().enumerate() {
            // SAFETY: the source has `bytes`, and room has just been made for every operand.
            unsafe { allround_reduce::copy(self.operand(index), source, bytes) };
        }
        Ok(())
    }

    /// That of its memory, which tells a loaded job from any other.
    pub(super) fn address(&self) -> usize {
        self.memory.as_ptr().addr()
    }

    fn operand(&mut self, index: usize) -> *mut u8 {
        let start = self.memory.as_mut_ptr();
        start.wrapping_add(start.align_offset(ALIGNMENT) + index * self.bytes.next_multiple_of(ALIGNMENT))
    }

    /// Combines the operands as the binary tree of adjacent pairs. A subtree's result replaces its last operand.
    pub fn run(&mut self, op: &dyn UserOp) -> Result<(), Fault> {
        let count = self.bytes / op.element_size().max(1);
        let mut width = 1;
        while width < self.operands {
            for first in (0..self.operands - width).step_by(2 * width) {
                let left = self.operand(first + width - 1);
                let right = self.operand((first + 2 * width).min(self.operands) - 1);
                // SAFETY: two of the job's own copies, of `count` elements each.
                unsafe { op.combine(left, right, count) }.map_err(|error| Fault::OutOfMemory { bytes: error.bytes })?;
            }
            width *= 2;
        }
        Ok(())
    }

    pub(super) fn result(&mut self) -> *const u8 {
        self.operand(self.operands - 1)
    }

    /// Copies the result to its target.
    ///
    /// # Safety
    /// The job has run. This call has loaded it, and has not ended.
    pub unsafe fn store(&mut self, call: &Call) {
        let (result, bytes) = (self.result(), self.bytes);
        // SAFETY: the target is that call's place for these bytes.
        unsafe {
            match self.target {
                Target::None => {}
                Target::Address(at) => allround_reduce::copy(std::ptr::with_exposed_provenance_mut(at), result, bytes),
                Target::Packed(location, shift) => {
                    location.buffer(call).write_shifted(shift, location.at, result, bytes)
                }
            }
        }
    }
}
