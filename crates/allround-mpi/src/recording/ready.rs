//! Keeps the records of recent point-to-point and one-sided calls ready, by their sites and arguments. A call that keeps
//! coming then needs no search for its communicator, its datatype, its peer or its row.

use std::cell::{Cell, Ref, RefCell};
use std::ffi::c_int;
use std::mem::MaybeUninit;

use allround_guest::Heap;
use allround_record::{Function, Prepared, Site};

use crate::exclusive::Unshared;
use crate::host::abi::{Count, Handle};

const SLOTS: usize = 4096;

/// An entry is borrowed for as long as its call lasts, in which the program's handlers may make others.
static TABLE: Unshared<[Slot; SLOTS]> =
    Unshared::new([const { Slot { entry: RefCell::new(None), missed: Cell::new(0) } }; SLOTS]);

struct Slot {
    entry: RefCell<Option<Box<(Words, Prepared<'static>)>>>,
    /// The hash of the last call to find nothing here. Only one that comes again gets an entry, so that calls which never
    /// repeat do not crowd the processor's caches.
    missed: Cell<u64>,
}

type Words = [u64; 6];

/// All that a call's record follows from.
#[derive(Clone, Copy)]
pub struct Key {
    pub function: Function,
    pub site: Site,
    /// The communicator or window, and how often the map of those has changed.
    pub scope: (Handle, u32),
    pub rank: c_int,
    pub tag: c_int,
    pub count: Count,
    pub datatype: Handle,
    pub is_incoming: bool,
}

impl Key {
    #[inline(always)]
    fn words(&self) -> Words {
        let kind = u64::from(self.scope.1) << 32 | u64::from(self.is_incoming) << 16 | self.function as u64;
        let envelope = u64::from(self.rank as u32) << 32 | u64::from(self.tag as u32);
        [self.site.word(), self.scope.0.0 as u64, kind, envelope, self.count.0 as u64, self.datatype.0 as u64]
    }

    /// It leaves out the changes, so that a new entry replaces the one that they have made void.
    #[inline(always)]
    fn hash(&self) -> u64 {
        let [site, scope, kind, envelope, count, _] = self.words();
        let rest = site.rotate_left(40) ^ scope ^ count.rotate_left(20) ^ u64::from(kind as u32);
        // Neighbouring tags then seldom share a slot.
        rest.wrapping_mul(0xbf58_476d_1ce4_e5b9).wrapping_add(envelope).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }

    /// The record of the call with this key, if it is ready.
    #[inline(always)]
    pub fn find(&self) -> Option<Ref<'static, Prepared<'static>>> {
        let (entry, words) = (slot_of(self.hash())?.entry.try_borrow().ok()?, self.words());
        let is_own = |known: &Words| (0..words.len()).all(|index| known[index] == words[index]);
        Ref::filter_map(entry, |entry| entry.as_deref().filter(|(known, _)| is_own(known)).map(|(_, it)| it)).ok()
    }

    /// Tells of a call that has found nothing. Its datatype must be predefined, since the handles of others come to mean new ones.
    pub fn offer(&self, prepared: &Prepared<'static>) {
        let hash = self.hash();
        if let Some(slot) = slot_of(hash)
            && slot.missed.replace(hash) == hash
            && let Ok(mut entry) = slot.entry.try_borrow_mut()
        {
            match &mut *entry {
                Some(entry) => **entry = (self.words(), *prepared),
                None => *entry = (!Heap::is_exhausted()).then(|| Box::new((self.words(), *prepared))),
            }
        }
    }
}

#[inline(always)]
fn slot_of(hash: u64) -> Option<&'static Slot> {
    Some(&TABLE.get()?[(hash >> (u64::BITS - SLOTS.ilog2())) as usize])
}

/// A record is made where it is used. A copy would stall until the narrower stores that made it have left the core, and those
/// may be queued behind a message.
pub type Room<'a> = MaybeUninit<Prepared<'a>>;

/// Where a hook keeps its call's record.
pub struct Holder {
    ready: Option<Ref<'static, Prepared<'static>>>,
    made: Room<'static>,
}

impl Holder {
    #[inline(always)]
    pub fn new() -> Self {
        Self { ready: None, made: Room::uninit() }
    }

    /// The record of the call with this key, which `make` gives unless it is ready.
    #[inline(always)]
    pub fn hold(
        &mut self,
        key: Key,
        make: impl for<'r> FnOnce(Key, &'r mut Room<'static>) -> Option<&'r Prepared<'static>>,
    ) -> Option<&Prepared<'static>> {
        match key.find() {
            Some(ready) => Some(self.ready.insert(ready)),
            None => make(key, &mut self.made),
        }
    }
}
