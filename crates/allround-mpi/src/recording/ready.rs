//! Keeps the records of recent point-to-point and one-sided calls ready, by their sites and arguments. A call that keeps
//! coming then needs no search for its communicator, its datatype, its peer or its row.

use std::cell::{Cell, Ref, RefCell};
use std::ffi::c_int;
use std::mem::MaybeUninit;

use allround_guest::Heap;
use allround_record::{Bytes, Function, Prepared, Site};

use crate::exclusive::Unshared;
use crate::host::abi::{Count, Handle};

const SLOTS: usize = 4096;

/// An entry is borrowed for as long as its call lasts, in which the program's handlers may make others.
static TABLE: Unshared<[Slot; SLOTS]> =
    Unshared::new([const { Slot { entry: RefCell::new(None), missed: Cell::new(0) } }; SLOTS]);

struct Slot {
    entry: RefCell<Option<Box<(Key, Prepared<'static>)>>>,
    /// The hash of the last call to find nothing here. Only one whose like comes again gets an entry, so that calls which
    /// never repeat do not crowd the processor's caches.
    missed: Cell<u64>,
}

/// A call's record, in the table or in its hook's [`Room`].
pub type Record<'r> = Ref<'r, Prepared<'static>>;

/// A record is made where it is used. A copy would stall until the narrower stores that made it have left the core, and those
/// may be queued behind a message.
pub type Room = MaybeUninit<RefCell<Prepared<'static>>>;

/// All that a call's record follows from.
#[derive(Clone, Copy, PartialEq)]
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
    /// Counts of as many binary digits share an entry. The changes are left out, so that a new entry replaces the one that
    /// they have made void.
    #[inline(always)]
    fn hash(&self) -> u64 {
        const EXPONENT: u32 = 0x7f80_0000;
        let digits = (self.count.0 as f32).to_bits() & EXPONENT;
        let kind = (self.function as u64) << 1 | u64::from(self.is_incoming);
        let handles = self.scope.0.0.wrapping_add(self.datatype.0 << 3) as u64;
        let terms = [handles, (self.rank as u64) << 32, digits.into(), kind << 12];
        let rest = terms.into_iter().fold(self.site.word(), u64::wrapping_add).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        // Neighbouring tags then seldom share a slot.
        rest.wrapping_add((self.tag as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    #[inline(always)]
    fn slot(&self) -> Option<&'static Slot> {
        Some(&TABLE.get()?[(self.hash() >> (u64::BITS - SLOTS.ilog2())) as usize])
    }

    /// The record of the call with this key, which `make` gives unless it is ready.
    #[inline(always)]
    pub fn record<'r>(self, make: impl FnOnce(Self) -> Option<Record<'r>>) -> Option<Record<'r>> {
        self.slot()
            .and_then(
                #[inline(always)]
                |slot| slot.record_of(&self),
            )
            .or_else(|| {
                std::hint::cold_path();
                // A copy made here lets a key that is found stay in registers.
                make(Self { ..self })
            })
    }

    /// The record of a call with so many bytes, if one is ready for a like count.
    #[inline(always)]
    pub fn resized(&self, bytes: u64) -> Option<Record<'static>> {
        let slot = self.slot()?;
        if let Ok(Some((known, prepared))) = slot.entry.try_borrow_mut().as_deref_mut().map(Option::as_deref_mut)
            && known.count != self.count
            && *known == (Self { count: known.count, ..*self })
        {
            prepared.resize(bytes, self.moved(bytes))?;
            known.count = self.count;
        }
        slot.record_of(self)
    }

    /// The bytes sent and received by a call of so many.
    #[inline(always)]
    pub fn moved(&self, bytes: u64) -> Bytes {
        if self.is_incoming { Bytes { sent: 0, received: bytes } } else { Bytes { sent: bytes, received: 0 } }
    }

    /// Tells of a call that has found nothing. Its datatype must be predefined, since the handles of others come to mean new ones.
    #[inline(always)]
    pub fn offer(&self, prepared: &Prepared<'static>) {
        if let Some(slot) = self.slot()
            && slot.missed.replace(self.hash()) == self.hash()
            && let Ok(mut entry) = slot.entry.try_borrow_mut()
        {
            match &mut *entry {
                Some(entry) => **entry = (*self, *prepared),
                None => *entry = (!Heap::is_exhausted()).then(|| Box::new((*self, *prepared))),
            }
        }
    }
}

impl Slot {
    #[inline(always)]
    fn record_of(&self, key: &Key) -> Option<Record<'_>> {
        Ref::filter_map(
            self.entry.try_borrow().ok()?,
            #[inline(always)]
            |entry| entry.as_deref().filter(|(known, _)| known == key).map(|(_, it)| it),
        )
        .ok()
    }
}

/// A record that is not in the table.
#[inline(always)]
pub fn in_room<'r>(room: &'r mut Room, prepared: Prepared<'static>) -> Record<'r> {
    room.write(RefCell::new(prepared)).borrow()
}
