//! What a communicator remembers of calls that keep being made, so that they are decoded, planned and labelled once.
//!
//! Only calls with one count for each side and predefined objects qualify: nothing behind their arguments can change.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::ops::Deref;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use allround::engine::{Bases, Routine};
use allround_record::{Call, Function, Prepared, Recorder};

use super::translate::FIRST_PAGE;
use crate::abi::Address;

const SLOTS: usize = 64;

/// Memos of an earlier era are void.
static ERA: AtomicU64 = AtomicU64::new(0);

/// For when the same call may from now on be served otherwise.
pub fn forget_all() {
    ERA.fetch_add(1, Relaxed);
}

/// All the arguments of a call but its communicator.
#[derive(Clone, Copy)]
pub struct Outline {
    /// For sending and for receiving.
    pub buffers: [Address; 2],
    pub root: c_int,
    /// Counts, datatypes and op.
    pub rest: [usize; 4],
}

impl Outline {
    #[inline(always)]
    pub fn bases(&self) -> Bases {
        self.buffers.map(Address::expose_provenance)
    }
}

/// Equal for calls that differ only in where their buffers are.
#[derive(Clone, Copy)]
pub struct Key {
    /// The return address.
    caller: usize,
    /// The function, the root, and whether the buffers are the same.
    kind: u64,
    /// Addresses from -1 to the end of the first page mean something, such as `MPI_IN_PLACE`. All others are alike.
    buffers: [usize; 2],
    rest: [usize; 4],
}

impl Key {
    #[inline(always)]
    pub fn new(function: Function, caller: usize, &Outline { buffers, root, rest }: &Outline) -> Self {
        let kind = function as u64 | u64::from(buffers[0] == buffers[1]) << 16 | u64::from(root as u32) << 32;
        let buffers = buffers.map(|buffer| (buffer as usize).wrapping_add(1).min(FIRST_PAGE + 1));
        Self { caller, kind, buffers, rest }
    }

    #[inline(always)]
    fn slot(&self) -> usize {
        let word = self.caller as u64 ^ self.kind ^ (self.rest[0] as u64) << 16;
        (word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - SLOTS.ilog2())) as usize
    }

    /// Word by word, since wider loads would stall on the stores that have just made `other`.
    #[inline(always)]
    fn is(&self, other: &Self) -> bool {
        self.caller == other.caller
            && self.kind == other.kind
            && (0..2).all(|index| self.buffers[index] == other.buffers[index])
            && (0..4).all(|index| self.rest[index] == other.rest[index])
    }
}

pub struct Memo {
    pub way: Way,
    /// The call as it is recorded, unless nothing is.
    pub recorded: Option<(&'static Recorder, Prepared<'static>, Call)>,
}

pub enum Way {
    Host,
    Engine(Box<Routine>),
    /// There is no short cut.
    Usual,
}

#[derive(Default)]
struct Slot {
    /// With its era.
    memo: Option<Box<(u64, Key, Memo)>>,
    /// The last call to find nothing here, unless one has found the memo since.
    missed: Option<Key>,
}

#[derive(Default)]
pub struct Memos(OnceLock<Box<Table>>);

struct Table {
    /// MPI forbids overlapping collectives on a communicator. Should a program make them, all but one find nothing.
    busy: AtomicBool,
    slots: UnsafeCell<[Slot; SLOTS]>,
}

// SAFETY: only whoever has set `busy` reaches the slots.
unsafe impl Sync for Table {}

/// A memo in use. It outlasts its communicator, which an error handler may free.
pub struct Recalled<'a> {
    memo: &'a Memo,
    _held: Held<'a>,
}

struct Held<'a>(&'a Table);

impl Table {
    #[inline(always)]
    fn hold(&self, concurrent: bool) -> Option<Held<'_>> {
        // Pairs with the store in `drop`.
        if concurrent {
            return (!self.busy.swap(true, Acquire)).then(|| Held(self));
        }
        (!self.busy.load(Relaxed)).then(|| {
            self.busy.store(true, Relaxed);
            Held(self)
        })
    }
}

impl Memos {
    /// `concurrent` is whether threads may be in MPI at once.
    #[inline(always)]
    pub fn recall(&self, key: &Key, concurrent: bool) -> Option<Recalled<'_>> {
        let held = self.0.get()?.hold(concurrent)?;
        // SAFETY: `held` goes with the reference.
        let Slot { memo, missed } = &mut unsafe { &mut *held.0.slots.get() }[key.slot()];
        let (_, _, memo) = memo.as_deref().filter(|(era, known, _)| known.is(key) && *era == ERA.load(Relaxed))?;
        *missed = None;
        Some(Recalled { memo, _held: held })
    }

    /// Notes a call that went the usual way. If the last to find nothing was the same, it gets the memo from `make`.
    #[inline(never)]
    pub fn note(&self, key: &Key, make: &mut dyn FnMut() -> Memo) {
        let empty = || Table { busy: false.into(), slots: std::array::from_fn(|_| Slot::default()).into() };
        let Some(held) = self.0.get_or_init(|| Box::new(empty())).hold(true) else { return };
        // SAFETY: `held` outlives the reference.
        let slot = &mut unsafe { &mut *held.0.slots.get() }[key.slot()];
        let era = ERA.load(Relaxed);
        let is_known = slot.memo.as_deref().is_some_and(|(made, known, _)| known.is(key) && *made == era);
        if !is_known && slot.missed.replace(*key).is_some_and(|missed| missed.is(key)) {
            slot.memo = Some(Box::new((era, *key, make())));
        }
    }
}

impl Drop for Memos {
    fn drop(&mut self) {
        // The call whose error handler frees the communicator still holds its memo.
        std::mem::forget(self.0.take().filter(|table| table.busy.load(Acquire)));
    }
}

impl Deref for Recalled<'_> {
    type Target = Memo;

    #[inline(always)]
    fn deref(&self) -> &Memo {
        self.memo
    }
}

impl Drop for Held<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.busy.store(false, Release);
    }
}
