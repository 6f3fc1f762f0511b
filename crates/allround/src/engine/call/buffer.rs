//! A caller's buffer, seen as a string of packed bytes whatever its layout.

use std::sync::Arc;

use super::Layout;

/// Where a call's input or output lies. Making one is safe: the engine's entry points ask that it be valid.
#[derive(Clone)]
pub struct Buffer {
    base: *mut u8,
    bytes: usize,
    shape: Shape,
}

#[derive(Clone)]
enum Shape {
    Absent,
    Dense,
    Typed(Arc<Layout>),
    /// It has no weak references, so its only owner changes it without an atomic operation.
    Blocks(triomphe::Arc<[Block]>),
}

#[derive(Clone)]
struct Block {
    start: usize,
    buffer: Buffer,
}

// SAFETY: this only describes memory. Whoever starts a call vouches that any thread may use it until the call ends.
unsafe impl Send for Buffer {}
// SAFETY: a shared description is only read.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// A buffer that this rank does not have.
    pub const NONE: Self = Self { base: std::ptr::null_mut(), bytes: 0, shape: Shape::Absent };

    /// Adjacent bytes.
    #[inline]
    pub fn dense(base: *mut u8, bytes: usize) -> Self {
        Self { base, bytes, shape: Shape::Dense }
    }

    /// Consecutive elements of a datatype, with `bytes` of data in all.
    pub fn typed(base: *mut u8, bytes: usize, layout: Arc<Layout>) -> Self {
        match layout.contiguous(bytes) {
            Some(offset) => Self::dense(base.wrapping_offset(offset), bytes),
            None => Self { base, bytes, shape: Shape::Typed(layout) },
        }
    }

    /// One buffer for each block, each with its own place and length.
    pub fn blocks(blocks: impl IntoIterator<Item = Buffer>) -> Self {
        let mut bytes = 0;
        let place = |buffer: Buffer| {
            let start = bytes;
            bytes += buffer.bytes;
            Block { start, buffer }
        };
        let shape = Shape::Blocks(blocks.into_iter().map(place).collect());
        Self { base: std::ptr::null_mut(), bytes, shape }
    }

    /// An assignment, without a call of the destructor where that has nothing to do.
    #[inline(always)]
    pub fn set(&mut self, other: Self) {
        match self.shape {
            Shape::Absent | Shape::Dense => std::mem::forget(std::mem::replace(self, other)),
            _ => *self = other,
        }
    }

    /// Makes it [`Self::blocks`] of so many, in the memory that it has if it can. After an error its blocks mean nothing.
    #[inline(always)]
    pub fn set_blocks<E>(&mut self, count: usize, mut block: impl FnMut(usize) -> Result<Buffer, E>) -> Result<(), E> {
        if !matches!(&self.shape, Shape::Blocks(blocks) if blocks.len() == count && blocks.is_unique()) {
            *self = Self::blocks(std::iter::repeat_n(Self::NONE, count));
        }
        let Shape::Blocks(blocks) = &mut self.shape else { unreachable!("it has just been given blocks") };
        let mut bytes = 0;
        for (index, place) in triomphe::Arc::get_mut(blocks).expect("they are its own").iter_mut().enumerate() {
            let buffer = block(index)?;
            (place.start, bytes) = (bytes, bytes + buffer.bytes);
            place.buffer.set(buffer);
        }
        self.bytes = bytes;
        Ok(())
    }

    /// The packed size.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Its like, so many bytes further on.
    pub(crate) fn shifted(&self, shift: usize) -> Self {
        match &self.shape {
            Shape::Blocks(blocks) if shift != 0 => Self::blocks(blocks.iter().map(|block| block.buffer.shifted(shift))),
            shape => Self { base: shift_by(self.base, shift), bytes: self.bytes, shape: shape.clone() },
        }
    }

    /// Whether `test` holds for any of the parts that [`Self::replace_parts`] would offer, so many bytes further on.
    #[inline]
    pub fn any_part(&self, shift: usize, test: &mut impl FnMut(*mut u8, usize, Option<&Layout>) -> bool) -> bool {
        match &self.shape {
            Shape::Absent => false,
            Shape::Dense => test(shift_by(self.base, shift), self.bytes, None),
            Shape::Typed(layout) => test(shift_by(self.base, shift), self.bytes, Some(layout)),
            Shape::Blocks(blocks) => blocks.iter().any(|block| block.buffer.any_part(shift, test)),
        }
    }

    /// Offers the buffer, or each of its blocks, as base, packed size and layout unless it is dense. A buffer that
    /// `replace` returns must have the same size, and takes that part's place.
    pub fn replace_parts(&mut self, replace: &mut impl FnMut(*mut u8, usize, Option<&Arc<Layout>>) -> Option<Self>) {
        let replacement = match &mut self.shape {
            Shape::Absent => None,
            Shape::Dense => replace(self.base, self.bytes, None),
            Shape::Typed(layout) => replace(self.base, self.bytes, Some(layout)),
            Shape::Blocks(blocks) => {
                let replaced = blocks.iter().cloned().map(|Block { mut buffer, .. }| {
                    buffer.replace_parts(replace);
                    buffer
                });
                Some(Self::blocks(replaced))
            }
        };
        if let Some(replacement) = replacement {
            *self = replacement;
        }
    }

    /// The packed offset of block `index`, where blocks that are not listed have `uniform` bytes each.
    #[inline]
    pub(crate) fn block_start(&self, index: usize, uniform: usize) -> usize {
        match &self.shape {
            Shape::Dense | Shape::Typed(_) => (index * uniform).min(self.bytes),
            Shape::Absent => index * uniform,
            Shape::Blocks(blocks) => blocks.get(index).map_or(self.bytes, |block| block.start),
        }
    }

    /// One of its listed blocks.
    #[inline]
    pub(crate) fn block(&self, index: usize) -> Option<&Buffer> {
        if let Shape::Blocks(blocks) = &self.shape { blocks.get(index).map(|block| &block.buffer) } else { None }
    }

    /// The address of a packed range, if it is one run of memory.
    #[inline]
    pub(crate) fn direct(&self, offset: usize, bytes: usize) -> Option<*mut u8> {
        match &self.shape {
            Shape::Dense => Some(self.base.wrapping_add(offset)),
            _ if bytes == 0 => Some(std::ptr::dangling_mut()),
            Shape::Blocks(blocks) => Self::direct_in(blocks, offset, bytes),
            Shape::Absent | Shape::Typed(_) => None,
        }
    }

    fn direct_in(blocks: &[Block], offset: usize, bytes: usize) -> Option<*mut u8> {
        let (buffer, inner, length) = parts(blocks, offset, bytes).next()?;
        (length == bytes).then(|| buffer.direct(inner, bytes))?
    }

    /// Packs a range.
    ///
    /// # Safety
    /// The buffer is readable and holds the range, and `to` is writable for `bytes` and apart from it.
    #[inline]
    pub unsafe fn read(&self, offset: usize, to: *mut u8, bytes: usize) {
        // SAFETY: the same contract.
        unsafe { self.read_shifted(0, offset, to, bytes) }
    }

    /// Unpacks a range.
    ///
    /// # Safety
    /// The buffer is writable and holds the range, and `from` is readable for `bytes`.
    #[inline]
    pub unsafe fn write(&self, offset: usize, from: *const u8, bytes: usize) {
        // SAFETY: the same contract.
        unsafe { self.write_shifted(0, offset, from, bytes) }
    }

    /// # Safety
    /// As for [`Self::read`] of its [shifted](Self::shifted) like, which is not made.
    pub(crate) unsafe fn read_shifted(&self, shift: usize, offset: usize, mut to: *mut u8, bytes: usize) {
        // SAFETY: the buffer holds the range, and the parts of its blocks make up exactly that range.
        unsafe {
            match &self.shape {
                _ if bytes == 0 => {}
                Shape::Absent => unreachable!("a plan read a buffer that this rank lacks"),
                Shape::Dense => to.copy_from_nonoverlapping(shift_by(self.base, shift).add(offset), bytes),
                Shape::Typed(layout) => layout.pack(shift_by(self.base, shift), offset, to, bytes),
                Shape::Blocks(blocks) => parts(blocks, offset, bytes).for_each(|(buffer, inner, length)| {
                    buffer.read_shifted(shift, inner, to, length);
                    to = to.add(length);
                }),
            }
        }
    }

    /// # Safety
    /// As for [`Self::write`] of its [shifted](Self::shifted) like, which is not made.
    pub(crate) unsafe fn write_shifted(&self, shift: usize, offset: usize, mut from: *const u8, bytes: usize) {
        // SAFETY: the buffer holds the range, and the parts of its blocks make up exactly that range.
        unsafe {
            match &self.shape {
                _ if bytes == 0 => {}
                Shape::Absent => unreachable!("a plan wrote a buffer that this rank lacks"),
                Shape::Dense => shift_by(self.base, shift).add(offset).copy_from(from, bytes),
                Shape::Typed(layout) => layout.unpack(shift_by(self.base, shift), offset, from, bytes),
                Shape::Blocks(blocks) => parts(blocks, offset, bytes).for_each(|(buffer, inner, length)| {
                    buffer.write_shifted(shift, inner, from, length);
                    from = from.add(length);
                }),
            }
        }
    }
}

/// The result may lie in another allocation.
#[inline]
pub(crate) fn shift_by(address: *mut u8, shift: usize) -> *mut u8 {
    std::ptr::with_exposed_provenance_mut(address.expose_provenance().wrapping_add(shift))
}

/// The blocks that a packed range covers, each with the offset and length of its share.
fn parts(blocks: &[Block], offset: usize, bytes: usize) -> impl Iterator<Item = (&Buffer, usize, usize)> {
    let first = blocks.partition_point(|block| block.start + block.buffer.bytes <= offset);
    blocks[first..].iter().take_while(move |block| block.start < offset + bytes).map(move |block| {
        let inner = offset.saturating_sub(block.start);
        (&block.buffer, inner, block.buffer.bytes.min(offset + bytes - block.start) - inner)
    })
}
