//! What a communicator remembers of calls that keep being made, so that they are decoded, planned and labelled once.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use allround::engine::{PreparedRef, Shifts};
use allround_plan::Choice;
use allround_record::{Bytes, Call, Function, Prepared, Site};

use crate::host::abi::{Address, FIRST_PAGE, Handle};
use crate::object::datatype::{self, Datatype};
use crate::object::op;
use crate::process::recorder;

/// A table is made anew with more slots while its calls keep missing, as when their sizes vary. Most entries take a KiB.
const FEWEST_SLOTS: usize = 64;
const GROWTH: usize = 4;
const MOST_SLOTS: usize = 1024;
const MISSES_PER_SLOT: usize = 4;
const MISSES_TO_ENTER: u32 = 2;
/// An entry costs as much as ten refits, so calls of random sizes must seldom evict each other.
const MISSES_TO_EVICT: u32 = 4;
/// How many more slots all tables together may gain.
static SPARE_SLOTS: AtomicUsize = AtomicUsize::new(4 * MOST_SLOTS);

/// Entries of an earlier era are void.
static ERA: AtomicU64 = AtomicU64::new(0);

/// For when the same call may from now on be served otherwise.
pub fn forget_all() {
    ERA.fetch_add(1, Relaxed);
}

/// Equal for calls that differ only in where their buffers are.
#[derive(Clone, Copy)]
pub struct Key {
    /// For a call that has arrays, its return address and their width. The hash of any recipes is mixed in.
    caller: usize,
    /// The function, the root, whether the buffers are the same, and the flags below.
    kind: u64,
    /// Addresses from -1 to the end of the first page mean something, such as `MPI_IN_PLACE`. All others are alike.
    buffers: [usize; 2],
    /// Datatypes and op. A call that has no arrays has its counts first and last.
    words: [usize; 4],
}

impl Key {
    const HAS_ROUNDED_COUNTS: u64 = 1 << 17;
    const HAS_RECIPES: u64 = 1 << 18;
    const HAS_OWN_ARRAYS: u64 = 1 << 19;

    #[inline(always)]
    pub fn new(function: Function, caller: usize, buffers: [Address; 2], root: c_int, words: [usize; 4]) -> Self {
        let kind = function as u64 | u64::from(buffers[0] == buffers[1]) << 16 | u64::from(root as u32) << 32;
        let buffers = buffers.map(|buffer| (buffer as usize).wrapping_add(1).min(FIRST_PAGE + 1));
        Self { caller, kind, buffers, words }
    }

    /// For a call whose arrays, which have this hash, are not those of its site's first entry.
    #[inline(always)]
    pub fn with_arrays(mut self, hash: usize) -> Self {
        self.kind |= Self::HAS_OWN_ARRAYS;
        self.words[3] ^= hash;
        self
    }

    /// For a call whose types were made for it, by recipes that have this hash.
    #[inline(always)]
    pub fn with_recipes(mut self, hash: usize) -> Self {
        self.kind |= Self::HAS_RECIPES;
        self.caller ^= hash;
        self
    }

    pub fn has_recipes(&self) -> bool {
        self.kind & Self::HAS_RECIPES != 0
    }

    /// Whether its entry is refitted to other calls than the one that made it.
    pub fn is_shared(&self) -> bool {
        let is_of_site = self.caller != 0 && self.kind & (Self::HAS_OWN_ARRAYS | Self::HAS_RECIPES) == 0;
        is_of_site || self.kind & Self::HAS_ROUNDED_COUNTS != 0
    }

    /// For all calls without arrays whose counts have as many binary digits as this one's.
    #[inline(always)]
    pub fn with_rounded_counts(mut self) -> Self {
        self.kind |= Self::HAS_ROUNDED_COUNTS;
        [0, 3].into_iter().for_each(|count| self.words[count] = self.words[count].leading_zeros() as usize);
        self
    }

    #[inline(always)]
    fn hash(&self) -> u64 {
        // Handles are evenly spaced, and small factors would let a step in one make up for steps in another.
        let ([count, first, second, last], [send, receive]) = (self.words, self.buffers);
        let terms =
            [first, second.wrapping_mul(0x2545_f491), last.wrapping_mul(0x4f6c_dd1d), send << 24, receive << 40];
        let rest = terms.into_iter().fold(self.caller, usize::wrapping_add) as u64 ^ self.kind;
        let rest = rest.wrapping_mul(0xbf58_476d_1ce4_e5b9);
        // Neighbouring counts then never share a slot.
        rest.wrapping_add((count as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    /// Its slot, and its *mark*: bits of the hash that have not chosen that.
    #[inline(always)]
    fn slot<'a>(&self, slots: &'a mut [Slot]) -> (&'a mut Slot, u16) {
        let product = u128::from(self.hash()) * slots.len() as u128;
        (&mut slots[(product >> u64::BITS) as usize], (product as u64 >> (u64::BITS - u16::BITS)) as u16)
    }

    /// Word by word, since wider loads would stall on the stores that have just made `other`.
    #[inline(always)]
    fn is(&self, other: &Self) -> bool {
        let words = |&Self { caller, kind, buffers: [a, b], words: [c, d, e, f] }| (caller, kind, a, b, c, d, e, f);
        words(self) == words(other)
    }
}

#[derive(Default)]
pub struct Cached {
    pub route: Route,
    /// The buffers that it was prepared with.
    pub buffers: [usize; 2],
    /// The call as it is recorded, unless nothing is.
    pub recorded: Option<Recorded>,
    /// The words of its significant arrays.
    pub arrays: Vec<u32>,
    /// Under a key that has recipes, these stand for its datatypes.
    pub recipes: Box<[i64]>,
    pub objects: Option<Box<OwnObjects>>,
    /// What each call must [hold](crate::object::held::Hold).
    pub held: Option<[Handle; 2]>,
    pub churn: Churn,
}

/// Whether calls with other arrays or types than an entry's should look for entries of their own. Where a fifth of those searches are
/// in vain, it is quicker to refit this one at once.
#[derive(Default)]
pub struct Churn {
    /// It rises by five for each search in vain, and falls by one for each search.
    score: u16,
    skips: u16,
}

impl Churn {
    /// For each such call.
    #[inline(always)]
    pub fn skips_search(&mut self) -> bool {
        self.score = self.score.saturating_sub(1);
        self.skips.checked_sub(1).inspect(|skips| self.skips = *skips).is_some()
    }

    /// Whether the next call will be refitted whatever its arrays are, so that those need not be kept.
    #[inline(always)]
    pub fn is_skipping(&self) -> bool {
        self.skips > 0
    }

    #[inline(always)]
    pub fn note_vain_search(&mut self) {
        const HIGHEST_SCORE: u16 = 128;
        const SKIPS: u16 = 512;
        self.score += 5;
        if self.score > HIGHEST_SCORE {
            *self = Self { score: 0, skips: SKIPS };
        }
    }
}

pub struct Recorded {
    call: Call,
    prepared: Prepared<'static>,
    /// The site that `prepared` is for. `None` once the call's size needs another row.
    site: Option<Site>,
}

impl Recorded {
    pub fn new(call: Call) -> Option<Self> {
        Some(Self { call, prepared: recorder()?.prepare(&call)?, site: Some(call.site) })
    }

    /// Its record, as made from this site.
    #[inline(always)]
    pub fn at(&mut self, site: Site) -> &Prepared<'static> {
        if self.site != Some(site) {
            self.amend(site);
        }
        &self.prepared
    }

    #[inline(never)]
    fn amend(&mut self, site: Site) {
        self.call.site = site;
        self.site = recorder().and_then(|recorder| recorder.amend(&mut self.prepared, &self.call)).map(|()| site);
    }

    /// A search for another row is put off until the call's messages are on their way.
    #[inline(always)]
    pub fn resize(&mut self, size: u64, bytes: Bytes) {
        (self.call.size, self.call.sent, self.call.received) = (Some(size), bytes.sent, bytes.received);
        if self.prepared.resize(size, bytes).is_none() {
            self.site = None;
        }
    }
}

#[derive(Default)]
pub enum Route {
    Host,
    /// With the rule that has chosen it.
    Engine(PreparedRef, &'static Choice),
    /// It needs more care than the cache can give.
    #[default]
    Uncached,
}

/// Those that the program has made. Their handles may come to mean others.
#[derive(Default)]
pub struct OwnObjects {
    pub datatypes: Vec<Datatype>,
    /// On a communicator that the engine does not serve, a datatype is not decoded, and counts only by its size. The other
    /// fields are then empty.
    pub sizes: Vec<(Handle, usize)>,
    /// With whether it commutes, which is all that is kept of it.
    pub op: Option<(Handle, bool)>,
}

impl OwnObjects {
    #[inline(never)]
    pub fn are_unchanged(&self) -> bool {
        if !self.sizes.is_empty() {
            return datatype::have_sizes(&self.sizes);
        }
        self.datatypes.iter().all(|it| it.is_current()) && self.op.is_none_or(|(op, was)| op::commutes(op) == Some(was))
    }
}

impl Cached {
    /// Only for a call that has its counts, since one without data can name datatypes that have been freed.
    #[inline(always)]
    pub fn has_same_objects(&self) -> bool {
        self.objects.as_ref().is_none_or(|objects| objects.are_unchanged())
    }

    #[inline(always)]
    pub fn shifts(&self, buffers: [Address; 2]) -> Shifts {
        [0, 1].map(|side| buffers[side].expose_provenance().wrapping_sub(self.buffers[side]))
    }
}

#[derive(Default)]
struct Slot {
    /// With its era.
    entry: Option<Box<(u64, Key, Cached)>>,
    /// The [mark](Key::slot) of its key, which spares other calls a look at the entry.
    mark: u16,
    /// That of the last call to find nothing here, and how often it has come since another did or the entry was found.
    missed: u16,
    misses: u32,
}

impl Slot {
    #[inline(always)]
    fn entry_of(&mut self, key: &Key, mark: u16) -> Option<&mut Cached> {
        let (era, known, cached) = self.entry.as_deref_mut().filter(|_| self.mark == mark)?;
        (known.is(key) && *era == ERA.load(Relaxed)).then_some(cached)
    }
}

/// How often in a row a call has found nothing in its slot.
#[derive(Clone, Copy, PartialEq)]
pub enum Miss {
    First,
    Repeated,
    DeservesEntry,
}

#[derive(Default)]
pub struct CallCache {
    table: OnceLock<Box<Table>>,
    /// A communicator that is made for one or two calls gets no table.
    misses: AtomicU64,
}

struct Table {
    /// MPI forbids overlapping collectives on a communicator. Should a program make them, all but one find nothing.
    busy: AtomicU64,
    slots: UnsafeCell<Slots>,
}

struct Slots {
    all: Box<[Slot]>,
    misses: usize,
}

impl Slots {
    fn new(count: usize) -> Self {
        Self { all: (0..count).map(|_| Slot::default()).collect(), misses: 0 }
    }

    #[cold]
    fn grow(&mut self) {
        self.misses = 0;
        let count = GROWTH * self.all.len();
        if count <= MOST_SLOTS
            && SPARE_SLOTS.fetch_update(Relaxed, Relaxed, |it| it.checked_sub(count - FEWEST_SLOTS)).is_ok()
        {
            *self = Self::new(count);
        }
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        if self.all.len() > FEWEST_SLOTS {
            SPARE_SLOTS.fetch_add(self.all.len() - FEWEST_SLOTS, Relaxed);
        }
    }
}

// SAFETY: only whoever has set `busy` reaches the slots.
unsafe impl Sync for Table {}

/// An entry in use. It outlasts its communicator, which an error handler may free.
pub struct Hit<'a> {
    /// No reference, since that would have to stay unique until the function that has it returns.
    entry: NonNull<Cached>,
    _held: Held<'a>,
}

struct Held<'a>(&'a Table);

impl Table {
    #[inline(always)]
    fn hold(&self) -> Option<Held<'_>> {
        // Pairs with the store in `drop`.
        crate::exclusive::sharing().claim(&self.busy, 1).then(|| Held(self))
    }
}

impl CallCache {
    /// The entry under this key, if it `fits` the call. One whose handles have come to mean other objects is dropped.
    #[inline(always)]
    pub fn find(&self, key: &Key, fits: impl FnOnce(&mut Cached) -> bool) -> Option<Hit<'_>> {
        self.search(key, fits, Cached::has_same_objects)
    }

    /// The same for a shared entry, which stays. `fits` must see to its objects.
    #[inline(always)]
    pub fn find_shared(&self, key: &Key, fits: impl FnOnce(&mut Cached) -> bool) -> Option<Hit<'_>> {
        self.search(key, fits, |_| true)
    }

    #[inline(always)]
    fn search(
        &self,
        key: &Key,
        fits: impl FnOnce(&mut Cached) -> bool,
        is_valid: impl FnOnce(&Cached) -> bool,
    ) -> Option<Hit<'_>> {
        let held = self.table.get()?.hold()?;
        // SAFETY: `held` goes with the reference.
        let (slot, mark) = key.slot(&mut unsafe { &mut *held.0.slots.get() }.all);
        let cached = slot.entry_of(key, mark)?;
        fits(cached).then_some(())?;
        if !is_valid(cached) {
            std::hint::cold_path();
            slot.entry = None;
        }
        slot.misses = 0;
        Some(Hit { entry: NonNull::from(&mut slot.entry.as_deref_mut()?.2), _held: held })
    }

    /// Notes a call that has found nothing. `None` if it could not get an entry now.
    #[inline]
    pub fn note_miss(&self, key: &Key) -> Option<Miss> {
        if self.table.get().is_none() && self.misses.fetch_add(1, Relaxed) < 2 {
            return None;
        }
        let empty = || Table { busy: 0.into(), slots: Slots::new(FEWEST_SLOTS).into() };
        let held = self.table.get_or_init(|| Box::new(empty())).hold()?;
        // SAFETY: `held` outlives the reference.
        let slots = unsafe { &mut *held.0.slots.get() };
        if slots.misses > MISSES_PER_SLOT * slots.all.len() {
            slots.grow();
        }
        let (slot, mark) = key.slot(&mut slots.all);
        slot.entry_of(key, mark).is_none().then_some(())?;
        slots.misses += 1;
        if std::mem::replace(&mut slot.missed, mark) != mark {
            slot.misses = 0;
        }
        slot.misses = slot.misses.saturating_add(1);
        Some(match slot.misses {
            1 => Miss::First,
            misses if misses < if slot.entry.is_none() { MISSES_TO_ENTER } else { MISSES_TO_EVICT } => Miss::Repeated,
            _ => Miss::DeservesEntry,
        })
    }

    /// Gives a call the entry from `make`, if there is one.
    pub fn insert(&self, key: &Key, make: &mut dyn FnMut() -> Option<Cached>) {
        if let Some(held) = self.table.get().and_then(|table| table.hold()) {
            // SAFETY: `held` outlives the reference.
            let ((slot, mark), era) = (key.slot(&mut unsafe { &mut *held.0.slots.get() }.all), ERA.load(Relaxed));
            *slot = Slot { entry: make().map(|cached| Box::new((era, *key, cached))), mark, ..Slot::default() };
        }
    }

    /// Drops the entries that have a long datatype which is gone, unless a call is using the cache.
    pub fn drop_retired(&self) {
        let Some(held) = self.table.get().and_then(|table| table.hold()) else { return };
        let is_retired = |objects: &OwnObjects| objects.datatypes.iter().any(|it| it.is_retired_and_long());
        // SAFETY: `held` outlives the reference.
        for slot in &mut unsafe { &mut *held.0.slots.get() }.all {
            slot.entry.take_if(|entry| entry.2.objects.as_deref().is_some_and(is_retired));
        }
    }
}

impl Drop for CallCache {
    fn drop(&mut self) {
        // The call whose error handler frees the communicator still holds its entry.
        std::mem::forget(self.table.take().filter(|table| table.busy.load(Acquire) != 0));
    }
}

impl Deref for Hit<'_> {
    type Target = Cached;

    #[inline(always)]
    fn deref(&self) -> &Cached {
        // SAFETY: the table is held, so the entry stays, and nothing else reaches it.
        unsafe { self.entry.as_ref() }
    }
}

impl DerefMut for Hit<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Cached {
        // SAFETY: the table is held, so the entry stays, and nothing else reaches it.
        unsafe { self.entry.as_mut() }
    }
}

impl Drop for Held<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.busy.store(0, Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn searches_are_skipped_only_where_many_are_in_vain() {
        let searches = |one_in_vain_of: usize| {
            let (mut churn, mut searches) = (Churn::default(), 0_usize);
            for _ in 0..100_000 {
                if !churn.skips_search() {
                    searches += 1;
                    searches.is_multiple_of(one_in_vain_of).then(|| churn.note_vain_search());
                }
            }
            searches
        };
        assert_eq!(searches(6), 100_000);
        assert!((1_000..20_000).contains(&searches(1)) && searches(2) < 20_000);
    }

    /// The handles are as far apart as Open MPI's predefined objects, and as MPICH's.
    #[test]
    fn calls_that_differ_in_any_argument_all_get_entries() {
        for (first, step) in [(0x7f12_3456_0000, 0x200), (0x4c00_0405, 1)] {
            let (cache, address) = (CallCache::default(), |word| Address::default().wrapping_add(word));
            let key = |send, root, words| Key::new(Function::Reduce, 0x1234, [send, 1 << 20].map(address), root, words);
            let mut keys = vec![key(1, 0, [1, first, first, 0]), key(1 << 21, 1, [1, first, first, 0])];
            keys.extend(
                (1..4)
                    .flat_map(|it| [[1, first + it * step, first, 0], [1, first, first + it * step, 0]])
                    .map(|words| key(1 << 21, 0, words)),
            );
            for key in keys.iter().cycle().take(10_000) {
                if cache.find(key, |_| true).is_none() && cache.note_miss(key) == Some(Miss::DeservesEntry) {
                    cache.insert(key, &mut || Some(Cached::default()));
                }
            }
            assert!(keys.iter().all(|key| cache.find(key, |_| true).is_some()));
        }
    }
}
