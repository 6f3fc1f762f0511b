//! A turn of the program's own op. It has copies of its operands, so it can run while the engine is unlocked.

use std::sync::Arc;

use allround_reduce::FloatMode;

use super::UserOp;
use super::error::{Fault, reserve};

/// The op may expect its operands to be aligned as its own arrays are.
const ALIGNMENT: usize = 64;

pub(super) struct Job {
    pub step: usize,
    /// Of each operand.
    pub bytes: usize,
    operands: usize,
    op: Arc<dyn UserOp>,
    /// Only its capacity is used.
    pub memory: Vec<u8>,
    pub fault: Option<Fault>,
}

/// An operation has one job at a time.
pub(super) enum JobState {
    /// With the memory of the last.
    Idle(Vec<u8>),
    Due(Job),
    Running,
    Done(Job),
}

impl Job {
    /// # Safety
    /// Each source has `bytes`.
    pub unsafe fn new(
        step: usize,
        op: Arc<dyn UserOp>,
        sources: &[*const u8],
        bytes: usize,
        mut memory: Vec<u8>,
    ) -> Result<Self, Fault> {
        reserve(&mut memory, sources.len() * bytes.next_multiple_of(ALIGNMENT) + ALIGNMENT)?;
        let mut job = Self { step, bytes, operands: sources.len(), op, memory, fault: None };
        for (index, &source) in sources.iter().enumerate() {
            // SAFETY: the caller's promise, and room has been made for every operand.
            unsafe { job.operand(index).copy_from_nonoverlapping(source, bytes) };
        }
        Ok(job)
    }

    fn operand(&mut self, index: usize) -> *mut u8 {
        let start = self.memory.as_mut_ptr();
        start.wrapping_add(start.align_offset(ALIGNMENT) + index * self.bytes.next_multiple_of(ALIGNMENT))
    }

    /// Combines the operands as the binary tree of adjacent pairs. A subtree's result replaces its last operand.
    pub fn run(&mut self, mode: FloatMode) {
        let _mode = mode.adopt();
        let count = self.bytes / self.op.element_size().max(1);
        let mut width = 1;
        while width < self.operands {
            for first in (0..self.operands - width).step_by(2 * width) {
                let left = self.operand(first + width - 1);
                let right = self.operand((first + 2 * width).min(self.operands) - 1);
                // SAFETY: two of the job's own copies, of `count` elements each.
                if let Err(error) = unsafe { self.op.combine(left, right, count) } {
                    self.fault = Some(Fault::OutOfMemory { bytes: error.bytes });
                    return;
                }
            }
            width *= 2;
        }
    }

    pub fn result(&mut self) -> *const u8 {
        self.operand(self.operands - 1)
    }
}
