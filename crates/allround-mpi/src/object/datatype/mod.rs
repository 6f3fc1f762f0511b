//! What the engine needs to know of a datatype handle: where its bytes lie, and what they mean to an op.

mod contents;
pub mod count;
mod decode;
mod predefined;
mod recipe;

use std::ffi::c_int;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use allround::engine::{Buffer, Layout};
use allround_guest::lock;
use rustc_hash::{FxBuildHasher, FxHashMap};

use self::predefined::Arithmetic;
use self::recipe::Recipe;
pub use self::recipe::Recipes;
use crate::handle_map::HandleMap;
use crate::host::abi::{Address, Handle, SUCCESS, abi};
use crate::process::Anchor;
use crate::process::lifetime::{self, Kind};

/// These last as long as MPI does, so they are read without a lock.
static PREDEFINED: HandleMap<Description, 512> = HandleMap::new();

/// Only the types that a collective has used. Another thread may free one at any time, even one of the host's, so
/// a reader takes a share.
static DERIVED: Mutex<FxHashMap<Handle, Arc<Description>>> = Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

/// Having the host tell of a type's end costs as much as reading so many short recipes.
const READINGS_BEFORE_WATCHING: u32 = 64;
/// Types that are not watched are forgotten whenever so many more have been decoded or freed, by their
/// [weights](Description::weight).
const KEPT_PER_SWEEP: u32 = 1024;

/// The weight of the long types that have been retired since [`has_retired_much`] last said so.
static RETIRED: AtomicU32 = AtomicU32::new(0);

/// A committed datatype.
#[derive(Clone)]
pub enum Datatype {
    Predefined(&'static Description),
    Derived(Arc<Description>),
}

impl Datatype {
    #[inline]
    pub fn is_predefined(&self) -> bool {
        matches!(self, Self::Predefined(_))
    }
}

impl Deref for Datatype {
    type Target = Description;

    #[inline]
    fn deref(&self) -> &Description {
        match self {
            Self::Predefined(description) => description,
            Self::Derived(description) => description,
        }
    }
}

pub struct Description {
    pub handle: Handle,
    pub layout: Arc<Layout>,
    pub arithmetic: Arithmetic,
    size: usize,
    /// Whether any number of elements are one run that begins at the base.
    dense: bool,
    /// Whether the host will tell us of its end. Until then its handle cannot mean another type.
    is_watched: AtomicBool,
    /// While it is not watched, this tells whether its handle still means it, or its like. Programs make a type for each
    /// call, and the host gives each the same handle.
    recipe: Option<Recipe>,
    readings: AtomicU32,
    /// Whether it is no longer the description that its handle leads to.
    is_replaced: AtomicBool,
    /// Whether a call has found it here, after the one that decoded it.
    is_reused: AtomicBool,
}

impl Description {
    fn new(handle: Handle, layout: Layout, arithmetic: Arithmetic) -> Self {
        let (size, dense) = (layout.size(), layout.contiguous(usize::MAX) == Some(0));
        Self {
            handle,
            layout: Arc::new(layout),
            arithmetic,
            size,
            dense,
            is_watched: false.into(),
            recipe: None,
            readings: 0.into(),
            is_replaced: false.into(),
            is_reused: false.into(),
        }
    }

    /// Whether it describes the derived type that the program has passed to the current call under its handle.
    #[inline]
    pub fn is_current(&self) -> bool {
        self.is_watched.load(Relaxed)
            || !self.is_replaced.load(Relaxed) && is_committed(self.handle) && self.has_same_recipe()
    }

    /// Its handle is that of a committed type.
    fn has_same_recipe(&self) -> bool {
        let is_same = self.recipe.as_ref().is_some_and(|recipe| recipe.made(self.handle));
        // Threads that race here only put the watch off.
        let readings = Some(self.readings.load(Relaxed) + self.cost()).filter(|it| *it < READINGS_BEFORE_WATCHING);
        self.readings.store(readings.unwrap_or(0), Relaxed);
        if is_same && readings.is_none() {
            self.watch();
        }
        is_same
    }

    fn cost(&self) -> u32 {
        self.recipe.as_ref().map_or(1, Recipe::cost)
    }

    /// Its type is valid.
    fn watch(&self) -> Option<()> {
        // SAFETY: the host has just described the type, which the current call keeps alive.
        unsafe { lifetime::watch(Anchor::any()?, Kind::Datatype, self.handle, self.handle) };
        let _derived = lock(&DERIVED);
        self.is_watched.store(!self.is_replaced.load(Relaxed), Relaxed);
        Some(())
    }

    /// For one that leaves [`DERIVED`], under its lock.
    fn retire(&self) {
        self.is_replaced.store(true, Relaxed);
        self.is_watched.store(false, Relaxed);
        if !self.is_short() {
            RETIRED.store(RETIRED.load(Relaxed).saturating_add(self.weight()), Relaxed);
        }
    }

    /// Whether it will never be current again, and may take much memory.
    pub fn is_retired_and_long(&self) -> bool {
        self.is_replaced.load(Relaxed) && !self.is_short()
    }

    /// For how many short types its memory counts, up to a whole sweep's.
    fn weight(&self) -> u32 {
        const SHORT_ENTRIES: usize = 192;
        let of_layout = self.layout.entries().div_ceil(SHORT_ENTRIES).min(KEPT_PER_SWEEP as usize);
        self.cost().max(of_layout as u32)
    }

    /// Whether its recipe and its layout are, so that it takes little memory.
    pub fn is_short(&self) -> bool {
        self.recipe.is_some() && self.weight() == 1
    }

    /// False for a type that was made for one call, as far as can be told.
    pub fn is_reused(&self) -> bool {
        self.is_reused.load(Relaxed)
    }

    /// The packed size of one element.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    #[inline]
    pub fn extent(&self) -> isize {
        self.layout.extent()
    }

    /// `count` consecutive elements at `base`, which may be `MPI_BOTTOM`.
    #[inline(always)]
    pub fn buffer(&self, base: Address, count: usize) -> Buffer {
        let bytes = count * self.size;
        if self.dense { Buffer::dense(base, bytes) } else { Buffer::typed(base, bytes, self.layout.clone()) }
    }
}

/// `None` for a null, invalid or uncommitted type. No error handler of the program is called.
///
/// # Safety
/// The program passed `handle` to the current call, in a place where MPI does not ignore it.
#[inline(always)]
pub unsafe fn lookup(handle: Handle) -> Option<Datatype> {
    known_predefined(handle).map(Datatype::Predefined).or_else(|| lookup_other(handle))
}

/// The packed size of one element, as [`lookup`] would give it, but without decoding or remembering a derived type.
///
/// # Safety
/// As for [`lookup`].
#[inline]
pub unsafe fn size(handle: Handle) -> Option<usize> {
    known_predefined(handle).map(Description::size).or_else(|| size_of_other(handle))
}

/// Whether these handles, which the program has passed to the current call, mean committed types of these packed sizes.
#[inline(never)]
pub fn have_sizes(sizes: &[(Handle, usize)]) -> bool {
    sizes.iter().all(|&(handle, size)| is_committed(handle) && contents::size(handle) == Some(size))
}

/// The packed size of a predefined type that has been seen. It asks the host nothing.
#[inline(always)]
pub fn known_size(handle: Handle) -> Option<usize> {
    known_predefined(handle).map(Description::size)
}

/// The same, but a type that has a name in MPI is seen now if it has not been.
#[inline(always)]
pub fn predefined_size(handle: Handle) -> Option<usize> {
    #[cold]
    #[inline(never)]
    fn learn_named(handle: Handle) -> Option<usize> {
        predefined::is_named(handle).then(|| lookup_other(handle))?.and_then(|_| known_size(handle))
    }
    known_size(handle).or_else(|| learn_named(handle))
}

/// The [known size](known_size) of a type that has no holes.
#[inline(always)]
pub fn known_dense_size(handle: Handle) -> Option<usize> {
    known_predefined(handle).filter(|it| it.dense).map(Description::size)
}

/// Appends how a derived type was made, and says whether the last to be decoded under its handle was made otherwise. `None`
/// if it is invalid, too long to tell, or watched and so known by its handle.
///
/// # Safety
/// As for [`lookup`].
pub unsafe fn read_recipe(handle: Handle, recipes: &mut Recipes) -> Option<bool> {
    if known_predefined(handle).is_some() {
        return Some(false);
    }
    let known = known_derived(handle);
    (!known.as_ref().is_some_and(|it| it.is_watched.load(Relaxed)) && is_committed(handle)).then_some(())?;
    let words = recipe::read_short(handle, recipes)?;
    Some(known.as_ref().and_then(|it| it.recipe.as_ref()).is_some_and(|last| last.words() != words))
}

/// One that [`lookup`] has given during the current call. It asks the host nothing.
pub fn known(handle: Handle) -> Option<Datatype> {
    known_predefined(handle).map(Datatype::Predefined).or_else(|| known_derived(handle))
}

#[inline(always)]
fn known_predefined(handle: Handle) -> Option<&'static Description> {
    // SAFETY: no entry is replaced, and those that are removed are leaked.
    unsafe { PREDEFINED.get(handle) }
}

fn lookup_other(handle: Handle) -> Option<Datatype> {
    let known = known_derived(handle);
    if !known.as_ref().is_some_and(|it| it.is_watched.load(Relaxed)) {
        is_committed(handle).then_some(())?;
        if !known.as_ref().is_some_and(|it| it.has_same_recipe()) {
            return learn(handle);
        }
    }
    known.inspect(|it| it.is_reused.store(true, Relaxed))
}

fn known_derived(handle: Handle) -> Option<Datatype> {
    lock(&DERIVED).get(&handle).cloned().map(Datatype::Derived)
}

fn size_of_other(handle: Handle) -> Option<usize> {
    if let Some(datatype) = known_derived(handle).filter(|it| it.is_watched.load(Relaxed)) {
        return Some(datatype.size());
    } else if !is_committed(handle) {
        return None;
    }
    if contents::TypeEnvelope::of(handle)?.combiner.is_predefined() {
        return learn(handle).map(|datatype| datatype.size());
    }
    contents::size(handle)
}

/// The type is committed.
fn learn(handle: Handle) -> Option<Datatype> {
    let Some((envelope, layout)) =
        contents::TypeEnvelope::of(handle).and_then(|it| Some((it, decode::layout(handle, it)?)))
    else {
        allround_guest::warn(
            "the MPI library described a datatype in a way that allround cannot follow: it serves this call",
        );
        return None;
    };
    if envelope.combiner.is_predefined() {
        let arithmetic = Arithmetic::of(handle, &envelope, layout.size());
        PREDEFINED.insert_if_absent(handle, &Arc::new(Description::new(handle, layout, arithmetic)));
        return known_predefined(handle).map(Datatype::Predefined);
    }
    let recipe = Recipe::of(handle);
    let description = Arc::new(Description { recipe, ..Description::new(handle, layout, Arithmetic::NONE) });
    let is_new_handle = remember(description.clone());
    // Otherwise a few long types that stay could keep sweeping each other away.
    if description.recipe.is_none() || is_new_handle && !description.is_short() {
        description.watch()?;
    }
    Some(Datatype::Derived(description))
}

/// Says whether no other description had its handle.
fn remember(description: Arc<Description>) -> bool {
    let mut derived = lock(&DERIVED);
    make_room(&mut derived, description.weight());
    derived.insert(description.handle, description).inspect(|old| old.retire()).is_none()
}

/// For one more type that may have been freed.
fn make_room(derived: &mut FxHashMap<Handle, Arc<Description>>, weight: u32) {
    static KEPT: AtomicU32 = AtomicU32::new(0);
    let kept = Some(KEPT.load(Relaxed) + weight).filter(|it| *it < KEPT_PER_SWEEP);
    KEPT.store(kept.unwrap_or(0), Relaxed);
    if kept.is_none() {
        let is_idle = |it: &Description| !it.is_watched.load(Relaxed) && it.recipe.is_some();
        derived.extract_if(|_, it| is_idle(it)).for_each(|(_, it)| it.retire());
    }
}

/// Whether it is time to drop what still holds retired types. It says so once each time.
#[inline(always)]
pub fn has_retired_much() -> bool {
    RETIRED.load(Relaxed) >= KEPT_PER_SWEEP && RETIRED.swap(0, Relaxed) != 0
}

/// Packing nothing is the one test that every host makes in full, and whose error goes to a communicator of ours.
fn is_committed(handle: Handle) -> bool {
    if handle == abi().datatype_null || handle == Handle(0) {
        return false;
    }
    let Some(comm) = crate::process::private_comm() else { return false };
    let (mut from, mut to, mut position) = (0_u64, 0_u64, 0 as c_int);
    // SAFETY: no element is read or written, and the host checks the handle as it would in the program's own call.
    unsafe { host!(Pack(&mut from, 0, handle, &mut to, 8, &mut position, comm)) == SUCCESS }
}

/// For a type that is being freed.
pub fn forget(handle: Handle) {
    let mut derived = lock(&DERIVED);
    let Some(freed) = derived.get(&handle).cloned() else { return };
    make_room(&mut derived, freed.weight());
    freed.is_watched.store(false, Relaxed);
    // One that stays is not decoded again if its like takes its handle.
    if freed.recipe.is_none() || freed.weight() == KEPT_PER_SWEEP {
        derived.remove(&handle).inspect(|it| it.retire());
    }
}

/// For a call in which the host takes a type that has not been committed.
///
/// # Safety
/// As for [`lookup`].
pub unsafe fn commit(mut handle: Handle) {
    if handle != abi().datatype_null && handle != Handle(0) && !is_committed(handle) {
        // SAFETY: the program passed the datatype to the current call.
        unsafe { host!(Type_commit(&mut handle)) };
    }
}

/// For when MPI has ended: sessions may start it again, with the same handles for other types.
pub fn forget_all() {
    std::mem::forget(PREDEFINED.drain_if(|_| true));
    std::mem::take(&mut *lock(&DERIVED)).into_values().for_each(|it| it.retire());
}
