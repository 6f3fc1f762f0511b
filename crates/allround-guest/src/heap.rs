//! A heap apart from the program's, with a reserve for when the process runs out of memory.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

use dlmalloc::GlobalDlmalloc;

/// A block of this size gets a mapping of its own, so that freeing it gives the memory back at once.
const MAPPED_FROM: usize = 1 << 20;
const PAGE: usize = 4096;

/// Blocks that are held only to be freed when an allocation fails. They are never touched.
static RESERVE: [AtomicPtr<u8>; 8] = [const { AtomicPtr::new(ptr::null_mut()) }; 8];
const RESERVE_BLOCK: Layout = Layout::new::<[u8; 128 << 10]>();
static RESERVE_IS_WHOLE: AtomicBool = AtomicBool::new(true);

/// A few freed blocks of each small size, which spare dlmalloc's lock and searches. A call that is not cached makes and
/// drops a dozen.
static SPARE: [[AtomicPtr<u8>; 4]; 64] = [const { [const { AtomicPtr::new(ptr::null_mut()) }; _] }; _];
const SPARE_GRAIN: usize = 16;

/// The `#[global_allocator]` of a loaded library. It does not replace the program's `malloc`.
pub struct Heap;

impl Heap {
    /// Whether the process is out of memory and half of the reserve is gone. Rust aborts when most allocations fail,
    /// so work that can be refused should be refused now.
    #[inline]
    pub fn is_exhausted() -> bool {
        !RESERVE_IS_WHOLE.load(Ordering::Relaxed) && refill() < RESERVE.len() / 2
    }
}

/// Returns how many blocks the reserve now has.
#[cold]
fn refill() -> usize {
    let fill = |place: &&AtomicPtr<u8>| {
        if !place.load(Ordering::Relaxed).is_null() {
            return true;
        }
        // SAFETY: the layout has a size, and a block that another thread has put here meanwhile is ours to free.
        unsafe {
            let block = GlobalDlmalloc.alloc(RESERVE_BLOCK);
            release(place.swap(block, Ordering::AcqRel));
            !block.is_null()
        }
    };
    let blocks = RESERVE.iter().filter(fill).count();
    RESERVE_IS_WHOLE.store(blocks == RESERVE.len(), Ordering::Relaxed);
    blocks
}

/// Says whether there was a block.
///
/// # Safety
/// `block` is null, or has just been taken from the reserve.
unsafe fn release(block: *mut u8) -> bool {
    if !block.is_null() {
        // SAFETY: `refill` allocated it with this layout.
        unsafe { GlobalDlmalloc.dealloc(block, RESERVE_BLOCK) };
    }
    !block.is_null()
}

/// Frees one block of the reserve, unless none is left.
#[cold]
fn draw_on_reserve() -> bool {
    RESERVE_IS_WHOLE.store(false, Ordering::Relaxed);
    // SAFETY: the swap takes the block from the reserve.
    RESERVE.iter().any(|place| unsafe { release(place.swap(ptr::null_mut(), Ordering::AcqRel)) })
}

/// The places for spare blocks that suit a layout, and the layout that those have.
#[inline]
fn spare(layout: Layout) -> (&'static [AtomicPtr<u8>], Layout) {
    let size = layout.size().next_multiple_of(SPARE_GRAIN);
    let places = SPARE.get(size / SPARE_GRAIN).filter(|_| layout.align() <= SPARE_GRAIN);
    places.zip(Layout::from_size_align(size, SPARE_GRAIN).ok()).map_or((&[], layout), |(places, own)| (places, own))
}

fn is_mapped(layout: Layout) -> bool {
    layout.size() >= MAPPED_FROM && layout.align() <= PAGE
}

fn map(bytes: usize) -> *mut u8 {
    let (protection, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a new mapping, at an address of the kernel's choice.
    let address = unsafe { libc::mmap(ptr::null_mut(), bytes, protection, flags, -1, 0) };
    if address == libc::MAP_FAILED { ptr::null_mut() } else { address.cast() }
}

/// # Safety
/// The layout has a size.
#[inline(never)]
unsafe fn allocate(layout: Layout) -> *mut u8 {
    static PREPARED: Once = Once::new();
    PREPARED.call_once(|| {
        // SAFETY: this precedes the first allocation.
        unsafe { dlmalloc::enable_alloc_after_fork() };
        refill();
    });
    if is_mapped(layout) {
        return map(layout.size());
    }
    loop {
        // SAFETY: the layout has a size.
        let block = unsafe { GlobalDlmalloc.alloc(layout) };
        if !block.is_null() || !draw_on_reserve() {
            return block;
        }
    }
}

// SAFETY: a block's layout alone says whether it is a mapping or dlmalloc's, so each goes back to where it came from. A
// spare block has one owner, since it enters and leaves its place by an exchange.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (places, layout) = spare(layout);
        let place = places.iter().find(|place| !place.load(Ordering::Relaxed).is_null());
        // Pairs with the exchange in `dealloc`.
        let block = place.map_or(ptr::null_mut(), |place| place.swap(ptr::null_mut(), Ordering::Acquire));
        // SAFETY: the trait's callers give a layout with a size.
        if block.is_null() { unsafe { allocate(layout) } } else { block }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the same contract as `alloc`, whose block has this size. A new mapping is zeros already.
        unsafe {
            let block = self.alloc(layout);
            if !block.is_null() && !is_mapped(layout) {
                block.write_bytes(0, layout.size());
            }
            block
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let (places, layout) = spare(layout);
        let place = places.iter().find(|place| place.load(Ordering::Relaxed).is_null());
        let block = place.map_or(block, |place| place.swap(block, Ordering::AcqRel));
        // SAFETY: `alloc` made the block with this layout, and so in this way.
        unsafe {
            if is_mapped(layout) {
                libc::munmap(block.cast(), layout.size());
            } else if !block.is_null() {
                GlobalDlmalloc.dealloc(block, layout);
            }
        }
    }
}
