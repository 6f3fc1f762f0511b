//! Buffers that peers read where they lie.

use std::fmt;
use std::ops::{Deref, DerefMut};

use allround_shm::Block;
use bytemuck::Pod;

use super::Communicator;

/// A buffer from [`Communicator::allocate`]. It dereferences to a slice, and goes wherever a `Vec` does.
pub struct Shared<T>(Memory<T>);

enum Memory<T> {
    Block { block: Block, length: usize },
    Heap(Vec<T>),
}

impl Communicator {
    /// `length` zeros, which a large call need not copy for the ranks that have also allocated.
    ///
    /// It is not a collective, and the buffer serves any communicator of this rank. One that is small, or for which
    /// the shared memory has no room, comes from the heap.
    ///
    /// ```
    /// allround::threads(2, |world| {
    ///     let (mut part, mut sum) = (world.allocate::<f32>(1 << 20), world.allocate(1 << 20));
    ///     part.fill(1.5);
    ///     world.allreduce(&part, &mut sum, allround::op::Sum).run()?;
    ///     assert!(sum.iter().all(|&total| total == 3.0));
    ///     Ok(())
    /// })?;
    /// # Ok::<(), allround::Error>(())
    /// ```
    pub fn allocate<T: Pod>(&self, length: usize) -> Shared<T> {
        const { assert!(align_of::<T>() <= 4096, "a block is aligned to a page") };
        let Some(block) = self.member.home.engine.node().shared_heap().allocate(length.saturating_mul(size_of::<T>()))
        else {
            return Shared(Memory::Heap(vec![T::zeroed(); length]));
        };
        let is_zeroed = block.is_zeroed();
        let mut shared = Shared(Memory::Block { block, length });
        if !is_zeroed {
            shared.fill(T::zeroed());
        }
        shared
    }
}

impl<T> Shared<T> {
    /// False if it came from the heap.
    pub fn is_shared(&self) -> bool {
        matches!(self.0, Memory::Block { .. })
    }
}

impl<T: Pod> Deref for Shared<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match &self.0 {
            // SAFETY: the block is aligned and long enough, any bytes are a `T`, and peers only read it.
            Memory::Block { block, length } => unsafe { std::slice::from_raw_parts(block.address().cast(), *length) },
            Memory::Heap(elements) => elements,
        }
    }
}

impl<T: Pod> DerefMut for Shared<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        match &mut self.0 {
            // SAFETY: as in `deref`. Peers read it during a call that holds the buffer, or discard what they have read.
            Memory::Block { block, length } => unsafe {
                std::slice::from_raw_parts_mut(block.address().cast(), *length)
            },
            Memory::Heap(elements) => elements,
        }
    }
}

impl<T: Pod + fmt::Debug> fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
