//! What the engine needs to know of a datatype handle: where its bytes lie, and what they mean to an op.

mod contents;
pub mod count;
mod decode;
mod predefined;

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use allround::engine::{Buffer, Layout};

use self::predefined::Arithmetic;
use crate::handle_map::HandleMap;
use crate::host::abi::{Address, Handle, PredefinedType, SUCCESS, abi};
use crate::process::Anchor;
use crate::process::lifetime::{self, Kind};
use allround_guest::lock;

/// These last as long as MPI does, so they are read without a lock.
static PREDEFINED: HandleMap<Description, 512> = HandleMap::new();

/// Only the types that a collective has used. Another thread may free one at any time, so a reader takes a share.
static DERIVED: Mutex<BTreeMap<usize, Arc<Description>>> = Mutex::new(BTreeMap::new());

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
    /// Whether the program has freed it, so that its handle may mean another.
    has_ended: AtomicBool,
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
            has_ended: false.into(),
            is_reused: false.into(),
        }
    }

    #[inline]
    pub fn has_ended(&self) -> bool {
        self.has_ended.load(Relaxed)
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
    #[inline]
    pub fn buffer(&self, base: Address, count: usize) -> Buffer {
        let bytes = count * self.size;
        if self.dense { Buffer::dense(base, bytes) } else { Buffer::typed(base, bytes, self.layout.clone()) }
    }
}

/// `None` for a null, invalid or uncommitted type. No error handler of the program is called.
///
/// # Safety
/// The program passed `handle` to the current call, in a place where MPI does not ignore it.
#[inline]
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

/// The packed size of a predefined type that has been seen. It asks the host nothing.
#[inline(always)]
pub fn known_size(handle: Handle) -> Option<usize> {
    known_predefined(handle).map(Description::size)
}

/// Sees the types that most messages have. MPI must be running.
pub fn learn_common() {
    use PredefinedType::*;
    let common = [Byte, Char, Packed, Int, Long, LongLong, Float, Double];
    common.into_iter().filter_map(|it| abi().handle(it.spelling())).for_each(|handle| drop(learn(handle)));
}

/// One that [`lookup`] has seen. It asks the host nothing.
pub fn known(handle: Handle) -> Option<Datatype> {
    known_predefined(handle).map(Datatype::Predefined).or_else(|| known_derived(handle))
}

#[inline]
fn known_predefined(handle: Handle) -> Option<&'static Description> {
    // SAFETY: no entry is replaced, and those that are removed are leaked.
    unsafe { PREDEFINED.get(handle) }
}

fn lookup_other(handle: Handle) -> Option<Datatype> {
    known_derived(handle).inspect(|it| it.is_reused.store(true, Relaxed)).or_else(|| learn(handle))
}

fn known_derived(handle: Handle) -> Option<Datatype> {
    lock(&DERIVED).get(&handle.0).cloned().map(Datatype::Derived)
}

fn size_of_other(handle: Handle) -> Option<usize> {
    if let Some(datatype) = known_derived(handle) {
        return Some(datatype.size());
    } else if !is_committed(handle) {
        return None;
    }
    if contents::Envelope::of(handle)?.combiner.is_predefined() {
        return learn(handle).map(|datatype| datatype.size());
    }
    contents::size(handle)
}

#[cold]
fn learn(handle: Handle) -> Option<Datatype> {
    if !is_committed(handle) {
        return None;
    }
    let Some((envelope, layout)) = contents::Envelope::of(handle).zip(decode::layout(handle)) else {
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
    let description = Arc::new(Description::new(handle, layout, Arithmetic::NONE));
    // SAFETY: the host has just described it.
    unsafe { lifetime::watch(Anchor::any()?, Kind::Datatype, handle, handle) };
    lock(&DERIVED).insert(handle.0, description.clone());
    Some(Datatype::Derived(description))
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
    let description = lock(&DERIVED).remove(&handle.0);
    description.inspect(|it| it.has_ended.store(true, Relaxed));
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
    lock(&DERIVED).clear();
}
