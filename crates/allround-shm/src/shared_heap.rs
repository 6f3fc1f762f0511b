//! Buffers that peers use where they lie: blocks of this rank's arena, and views of memory that others have shared.
//!
//! The node's file has an arena for each rank. Only a rank that allocates maps them, so other programs pay nothing.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use memmap2::MmapRaw;

use crate::fork;
use crate::region::Region;

/// The area that stands for all arenas. A view has any other id.
const ARENAS: u64 = 0;

/// Freed blocks are kept for reuse up to these limits, as `malloc` would keep them.
const MOST_SPARE: usize = 8;
const LARGEST_SPARE: usize = 32 << 20;

/// Where bytes lie, in terms that mean the same to every rank that can see them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Reference {
    pub area: u64,
    pub offset: u64,
}

impl Reference {
    /// So many bytes further on.
    pub fn plus(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes as u64, ..self }
    }
}

/// One rank's share of them.
pub struct SharedHeap {
    region: Arc<Region>,
    index: u32,
    /// Spares the lock to programs that share nothing.
    in_use: AtomicBool,
    /// Those of all ranks, for reading.
    arenas: OnceLock<Option<MmapRaw>>,
    books: Mutex<Books>,
}

#[derive(Default)]
struct Books {
    /// What this rank may refer to, by address.
    offers: BTreeMap<usize, Offer>,
    /// The address of each view.
    views: BTreeMap<u64, usize>,
    /// The start and end of each part of the file that is taken.
    taken: BTreeMap<u64, u64>,
    spare: Vec<Pages>,
}

struct Offer {
    bytes: usize,
    reference: Reference,
    /// Who has the view. `None` for a block.
    viewers: Option<Arc<[u32]>>,
}

/// A mapping of its own, so that a library which caches the registration of memory sees it end.
struct Pages {
    map: MmapRaw,
    offset: u64,
}

/// Memory of this rank's that its peers can reach. A forked child gets a private copy.
pub struct Block {
    shared_heap: Arc<SharedHeap>,
    pages: Option<Pages>,
    is_zeroed: bool,
}

impl SharedHeap {
    /// Anything smaller is copied, which lets its sender go on at once.
    pub const SMALLEST: usize = 64 << 10;

    pub(crate) fn new(region: Arc<Region>, index: u32) -> Arc<Self> {
        let (in_use, arenas, books) = Default::default();
        Arc::new(Self { region, index, in_use, arenas, books })
    }

    fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn arenas(&self) -> Option<&MmapRaw> {
        self.arenas.get_or_init(|| self.region.map_arenas().ok()).as_ref()
    }

    /// At least `bytes`, aligned to a page. `None` if sharing them would not pay, or the arena has no room.
    pub fn allocate(self: &Arc<Self>, bytes: usize) -> Option<Block> {
        let arena = self.region.arena(self.index);
        if bytes < Self::SMALLEST || bytes as u64 > arena.end - arena.start || !self.region.is_of_this_process() {
            return None;
        }
        self.arenas()?;
        // Pairs with the load in `locate`.
        self.region.desk(self.index).maps_arenas.0.store(true, Ordering::Release);
        self.in_use.store(true, Ordering::Relaxed);

        // Few distinct sizes make it likely that a freed block fits.
        let bytes = bytes.next_multiple_of((bytes.next_power_of_two() / 16).max(Region::PAGE));
        let mut books = self.books();
        let reused = books.spare.iter().position(|pages| pages.map.len() == bytes);
        let pages = match reused {
            Some(position) => books.spare.remove(position),
            None => self.new_pages(&mut books, arena, bytes)?,
        };
        let (address, reference) = (pages.map.as_ptr().addr(), Reference { area: ARENAS, offset: pages.offset });
        books.offers.insert(address, Offer { bytes, reference, viewers: None });
        drop(books);
        fork::keep_private(pages.map.as_mut_ptr(), self.region.clone(), pages.offset..pages.offset + bytes as u64);
        Some(Block { shared_heap: self.clone(), pages: Some(pages), is_zeroed: reused.is_none() })
    }

    fn new_pages(&self, books: &mut Books, arena: Range<u64>, bytes: usize) -> Option<Pages> {
        let starts = [arena.start].into_iter().chain(books.taken.values().copied());
        let ends = books.taken.keys().copied().chain([arena.end]);
        let (offset, _) = starts.zip(ends).find(|(start, end)| end - start >= bytes as u64)?;
        let map = self.region.map_pages(offset, bytes).ok()?;
        books.taken.insert(offset, offset + bytes as u64);
        Some(Pages { map, offset })
    }

    fn free(&self, pages: Pages) {
        fork::forget(pages.map.as_mut_ptr());
        let mut books = self.books();
        books.offers.remove(&pages.map.as_ptr().addr());
        books.spare.push(pages);
        let total = |spare: &[Pages]| spare.iter().map(|pages| pages.map.len()).sum::<usize>();
        while books.spare.len() > MOST_SPARE || total(&books.spare) > LARGEST_SPARE {
            let Pages { map, offset } = books.spare.remove(0);
            let bytes = map.len();
            drop(map);
            if self.region.discard(offset, bytes).is_ok() {
                books.taken.remove(&offset);
            }
        }
    }

    /// Notes memory that someone else has mapped into several ranks, which all give it the same `id`.
    pub fn add_view(&self, id: u64, address: *const u8) {
        self.books().views.insert(id | 1, address.expose_provenance());
    }

    /// Lets this rank refer to a view, once all its `viewers` have added it.
    pub fn offer_view(&self, id: u64, bytes: usize, viewers: Arc<[u32]>) {
        let mut books = self.books();
        if let Some(&address) = books.views.get(&(id | 1)) {
            let reference = Reference { area: id | 1, offset: 0 };
            books.offers.insert(address, Offer { bytes, reference, viewers: Some(viewers) });
            self.in_use.store(true, Ordering::Relaxed);
        }
    }

    /// For before the view is unmapped, after which its address may mean anything.
    pub fn withdraw_view(&self, id: u64) {
        self.books().offers.retain(|_, offer| offer.reference.area != id | 1);
    }

    /// For when no peer can refer to it any more.
    pub fn remove_view(&self, id: u64) {
        self.books().views.remove(&(id | 1));
    }

    /// How to tell `peer` of these bytes, if it can see them.
    #[inline]
    pub(crate) fn locate(&self, peer: u32, address: *const u8, bytes: usize) -> Option<Reference> {
        if bytes < Self::SMALLEST || !self.in_use.load(Ordering::Relaxed) {
            return None;
        }
        let books = self.books();
        let (start, offer) = books.offers.range(..=address.addr()).next_back()?;
        let is_visible = match &offer.viewers {
            Some(viewers) => viewers.contains(&peer),
            None => self.region.desk(peer).maps_arenas.0.load(Ordering::Acquire),
        };
        let offset = address.addr() - start;
        (is_visible && offset + bytes <= offer.bytes).then(|| offer.reference.plus(offset))
    }

    /// The address of what a peer has referred this rank to.
    #[cold]
    pub(crate) fn follow(&self, Reference { area, offset }: Reference) -> Option<*const u8> {
        if area == ARENAS {
            let start = self.region.arena(0).start;
            return Some(self.arenas()?.as_ptr().wrapping_add((offset - start) as usize));
        }
        Some(std::ptr::with_exposed_provenance(self.books().views.get(&area)? + offset as usize))
    }
}

impl Block {
    pub fn address(&self) -> *mut u8 {
        self.pages.as_ref().map_or(std::ptr::null_mut(), |pages| pages.map.as_mut_ptr())
    }

    /// False if it held a block that was freed.
    pub fn is_zeroed(&self) -> bool {
        self.is_zeroed
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // A forked child only unmaps its copy: the file is its parent's.
        if let Some(pages) = self.pages.take().filter(|_| self.shared_heap.region.is_of_this_process()) {
            self.shared_heap.free(pages);
        }
    }
}
