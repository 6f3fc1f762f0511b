//! Ways to read this process's memory at addresses that may be wrong.

use std::ops::Range;

pub trait Memory {
    fn bytes<const N: usize>(&mut self, address: usize) -> Option<[u8; N]>;

    #[inline(always)]
    fn word(&mut self, address: usize) -> Option<usize> {
        self.bytes(address).map(usize::from_ne_bytes)
    }

    #[inline(always)]
    fn half_word(&mut self, address: usize) -> Option<u32> {
        self.bytes(address).map(u32::from_ne_bytes)
    }
}

/// Reads in place, within bounds.
pub struct Direct(Range<usize>);

impl Direct {
    /// # Safety
    /// Whatever is asked for within `bounds` is readable, and no other thread writes it.
    pub unsafe fn new(bounds: Range<usize>) -> Self {
        Self(bounds)
    }
}

impl Memory for Direct {
    #[inline(always)]
    fn bytes<const N: usize>(&mut self, address: usize) -> Option<[u8; N]> {
        let is_within = address >= self.0.start && address.checked_add(N)? <= self.0.end;
        // SAFETY: the promise made to `new`.
        is_within.then(|| unsafe { (address as *const [u8; N]).read() })
    }
}

/// What lay at `start` at some earlier time.
pub struct Dump<'a> {
    pub start: usize,
    pub bytes: &'a [u8],
}

impl Memory for Dump<'_> {
    fn bytes<const N: usize>(&mut self, address: usize) -> Option<[u8; N]> {
        self.bytes.get(address.checked_sub(self.start)?..)?.first_chunk().copied()
    }
}

/// Has the kernel copy, which fails where a load would fault. What it has once read, it does not read again.
#[derive(Default)]
pub struct Copied {
    blocks: Vec<(usize, [u8; BLOCK])>,
}

/// Divides every page size, so that a block is readable as a whole or not at all.
const BLOCK: usize = 512;

impl Copied {
    fn block(&mut self, start: usize) -> Option<&[u8; BLOCK]> {
        if let Some(index) = self.blocks.iter().rposition(|(known, _)| *known == start) {
            return Some(&self.blocks[index].1);
        }
        let mut block = [0; BLOCK];
        let local = libc::iovec { iov_base: block.as_mut_ptr().cast(), iov_len: BLOCK };
        let remote = libc::iovec { iov_base: start as _, iov_len: BLOCK };
        // SAFETY: the kernel writes only to `block`, and checks the other address.
        let copied = unsafe { libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) };
        (copied == BLOCK as isize).then(|| &self.blocks.push_mut((start, block)).1)
    }
}

impl Memory for Copied {
    fn bytes<const N: usize>(&mut self, address: usize) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        let mut done = 0;
        while done < N {
            let next = address.checked_add(done)?;
            let rest = &self.block(next - next % BLOCK)?[next % BLOCK..];
            let count = rest.len().min(N - done);
            bytes[done..done + count].copy_from_slice(&rest[..count]);
            done += count;
        }
        Some(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_span_blocks_and_fail_where_nothing_is_mapped() {
        let data: Vec<u8> = (0..4 * BLOCK).map(|index| (index % 251) as u8).collect();
        let mut memory = Copied::default();
        for (index, expected) in data.windows(8).enumerate() {
            assert_eq!(memory.bytes::<8>(data.as_ptr() as usize + index).unwrap(), expected);
        }
        assert_eq!([0, 8, usize::MAX - 3, 1 << 62].map(|address| memory.word(address)), [None; 4]);
    }
}
