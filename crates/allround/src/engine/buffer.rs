//! A caller's buffer, seen as a string of packed bytes whatever its layout.

use std::sync::Arc;

use super::Layout;

/// Where a call's input or output lies. Making one is safe: the engine's entry points ask that it be valid.
#[derive(Clone)]
pub struct Buffer {
    base: *mut u8,
    bytes: usize,
    form: Form,
}

#[derive(Clone)]
enum Form {
    Absent,
    Dense,
    Typed(Arc<Layout>),
    Blocks(Arc<[Block]>),
}

#[derive(Clone)]
struct Block {
    start: usize,
    buffer: Buffer,
}

// SAFETY: this only describes memory. Whoever starts a call vouches that any thread may use it until the call ends.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// A buffer that this rank does not have.
    pub const NONE: Self = Self { base: std::ptr::null_mut(), bytes: 0, form: Form::Absent };

    /// Adjacent bytes.
    #[inline]
    pub fn dense(base: *mut u8, bytes: usize) -> Self {
        Self { base, bytes, form: Form::Dense }
    }

    /// Consecutive elements of a datatype, with `bytes` of data in all.
    pub fn typed(base: *mut u8, bytes: usize, layout: Arc<Layout>) -> Self {
        match layout.contiguous(bytes) {
            Some(offset) => Self::dense(base.wrapping_offset(offset), bytes),
            None => Self { base, bytes, form: Form::Typed(layout) },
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
        let form = Form::Blocks(blocks.into_iter().map(place).collect());
        Self { base: std::ptr::null_mut(), bytes, form }
    }

    /// The packed size.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Its address, if it is adjacent bytes, and otherwise 0.
    #[inline]
    pub fn address(&self) -> usize {
        if let Form::Dense = self.form { self.base.expose_provenance() } else { 0 }
    }

    /// Whether it is absent or adjacent bytes.
    pub(super) fn is_plain(&self) -> bool {
        matches!(self.form, Form::Absent | Form::Dense)
    }

    /// A plain buffer's like at another address.
    #[inline]
    pub(super) fn moved_to(&self, address: usize) -> Self {
        match self.form {
            Form::Dense => Self::dense(std::ptr::with_exposed_provenance_mut(address), self.bytes),
            _ => Self::NONE,
        }
    }

    /// Offers the buffer, or each of its blocks, as base, packed size and layout unless it is dense. A buffer that
    /// `replace` returns must have the same size, and takes that part's place.
    pub fn replace_parts(&mut self, replace: &mut impl FnMut(*mut u8, usize, Option<&Arc<Layout>>) -> Option<Self>) {
        let replacement = match &mut self.form {
            Form::Absent => None,
            Form::Dense => replace(self.base, self.bytes, None),
            Form::Typed(layout) => replace(self.base, self.bytes, Some(layout)),
            Form::Blocks(blocks) => {
                return Arc::make_mut(blocks).iter_mut().for_each(|block| block.buffer.replace_parts(replace));
            }
        };
        if let Some(replacement) = replacement {
            *self = replacement;
        }
    }

    /// The packed offset of block `index`, where blocks that are not listed have `uniform` bytes each.
    #[inline]
    pub(super) fn block_start(&self, index: usize, uniform: usize) -> usize {
        match &self.form {
            Form::Dense | Form::Typed(_) => (index * uniform).min(self.bytes),
            Form::Absent => index * uniform,
            Form::Blocks(blocks) => blocks.get(index).map_or(self.bytes, |block| block.start),
        }
    }

    /// The address of a packed range, if it is one run of memory.
    #[inline]
    pub(super) fn direct(&self, offset: usize, bytes: usize) -> Option<*mut u8> {
        match &self.form {
            Form::Dense => Some(self.base.wrapping_add(offset)),
            _ if bytes == 0 => Some(std::ptr::dangling_mut()),
            Form::Blocks(blocks) => Self::direct_in(blocks, offset, bytes),
            Form::Absent | Form::Typed(_) => None,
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
    pub unsafe fn read(&self, offset: usize, mut to: *mut u8, bytes: usize) {
        // SAFETY: as the caller vouches; the parts make up the range.
        unsafe {
            match &self.form {
                _ if bytes == 0 => {}
                Form::Absent => unreachable!("a plan read a buffer that this rank lacks"),
                Form::Dense => to.copy_from_nonoverlapping(self.base.add(offset), bytes),
                Form::Typed(layout) => layout.pack(self.base, offset, to, bytes),
                Form::Blocks(blocks) => parts(blocks, offset, bytes).for_each(|(buffer, inner, length)| {
                    buffer.read(inner, to, length);
                    to = to.add(length);
                }),
            }
        }
    }

    /// Unpacks a range.
    ///
    /// # Safety
    /// The buffer is writable and holds the range, and `from` is readable for `bytes`.
    pub unsafe fn write(&self, offset: usize, mut from: *const u8, bytes: usize) {
        // SAFETY: as the caller vouches; the parts make up the range.
        unsafe {
            match &self.form {
                _ if bytes == 0 => {}
                Form::Absent => unreachable!("a plan wrote a buffer that this rank lacks"),
                Form::Dense => self.base.add(offset).copy_from(from, bytes),
                Form::Typed(layout) => layout.unpack(self.base, offset, from, bytes),
                Form::Blocks(blocks) => parts(blocks, offset, bytes).for_each(|(buffer, inner, length)| {
                    buffer.write(inner, from, length);
                    from = from.add(length);
                }),
            }
        }
    }
}

/// The blocks that a packed range covers, each with the offset and length of its share.
fn parts(blocks: &[Block], offset: usize, bytes: usize) -> impl Iterator<Item = (&Buffer, usize, usize)> {
    let first = blocks.partition_point(|block| block.start + block.buffer.bytes <= offset);
    blocks[first..].iter().take_while(move |block| block.start < offset + bytes).map(move |block| {
        let inner = offset.saturating_sub(block.start);
        (&block.buffer, inner, block.buffer.bytes.min(offset + bytes - block.start) - inner)
    })
}
