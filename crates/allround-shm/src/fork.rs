//! Gives a forked child a private copy of each shared block, as it would have of memory from `malloc`.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};

use memmap2::MmapMut;

use crate::region::Region;

/// Where each block lies in its file, by its address.
type Blocks = BTreeMap<usize, (Arc<Region>, Range<u64>)>;

static BLOCKS: Mutex<Blocks> = Mutex::new(BTreeMap::new());

struct Snapshot {
    blocks: MutexGuard<'static, Blocks>,
    /// `None` where there was no memory for one.
    copies: Vec<Option<MmapMut>>,
}

thread_local!(static SNAPSHOT: Cell<*mut Snapshot> = const { Cell::new(ptr::null_mut()) });

fn blocks() -> MutexGuard<'static, Blocks> {
    BLOCKS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The block must stay mapped until it is given to [`forget`].
pub fn keep_private(address: *mut u8, region: Arc<Region>, range: Range<u64>) {
    static REGISTER: Once = Once::new();
    // SAFETY: the handlers take no arguments, and only the forking thread runs them.
    REGISTER.call_once(|| _ = unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) });
    blocks().insert(address.expose_provenance(), (region, range));
}

pub fn forget(address: *mut u8) {
    blocks().remove(&address.addr());
}

/// The copies are made now, since the parent may write again before the child first runs.
extern "C" fn before() {
    let blocks = blocks();
    let copy = |(&address, (region, range)): (&usize, &(Arc<Region>, Range<u64>))| {
        let mut copy = MmapMut::map_anon((range.end - range.start) as usize).ok()?;
        for part in region.touched(range.clone()) {
            let (offset, bytes) = ((part.start - range.start) as usize, (part.end - part.start) as usize);
            let from = ptr::with_exposed_provenance(address + offset);
            // SAFETY: the lock keeps the block mapped, and the part lies within both it and the copy.
            unsafe { copy.as_mut_ptr().add(offset).copy_from_nonoverlapping(from, bytes) };
        }
        Some(copy)
    };
    let copies = blocks.iter().map(copy).collect();
    SNAPSHOT.set(Box::into_raw(Box::new(Snapshot { blocks, copies })));
}

fn take_snapshot() -> Option<Box<Snapshot>> {
    // SAFETY: it came from `Box::into_raw`, and is taken once.
    ptr::NonNull::new(SNAPSHOT.take()).map(|snapshot| unsafe { Box::from_raw(snapshot.as_ptr()) })
}

extern "C" fn in_parent() {
    drop(take_snapshot());
}

extern "C" fn in_child() {
    let Some(mut snapshot) = take_snapshot() else { return };
    let blocks = std::mem::take(&mut *snapshot.blocks);
    for ((address, (_, range)), copy) in blocks.into_iter().zip(snapshot.copies.drain(..)) {
        let bytes = (range.end - range.start) as usize;
        // UCX replaces the C library's `mremap` with one that ignores the new address.
        let move_here = |copy: &MmapMut| {
            let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
            // SAFETY: the child has one thread, and the copy takes the place of a mapping with the same bytes.
            unsafe { libc::syscall(libc::SYS_mremap, copy.as_ptr(), bytes, bytes, flags, address) != -1 }
        };
        match copy.filter(move_here) {
            // Its old address is free.
            Some(copy) => std::mem::forget(copy),
            // SAFETY: the block is mapped. The child must at least not write to its parent's memory.
            None => _ = unsafe { libc::mprotect(ptr::with_exposed_provenance_mut(address), bytes, libc::PROT_READ) },
        }
    }
}
