//! Keeps the records of recent point-to-point and one-sided calls ready, by their sites and arguments. A call that keeps
//! coming then needs no search for its communicator, its datatype, its peer or its row.

use std::cell::{Cell, RefCell, RefMut};
use std::ffi::c_int;
use std::mem::MaybeUninit;

use allround_guest::Heap;
use allround_record::{Bytes, Function, Prepared, Recorder, Site};

use crate::exclusive::Unshared;
use crate::host::abi::{Count, Handle};

const SLOTS: usize = 4096;

static TABLE: Unshared<Table> =
    Unshared::new(Table { slots: [const { RefCell::new(None) }; SLOTS], missed: [const { Cell::new(0) }; SLOTS] });

struct Table {
    slots: [Slot; SLOTS],
    /// For each slot, the hash of the last call to find nothing there. Only one whose like comes again gets an entry, so that
    /// calls which never repeat do not crowd the processor's caches.
    missed: [Cell<u32>; SLOTS],
}

/// It is borrowed for as long as its call lasts, in which the program's handlers may make others.
type Slot = RefCell<Option<Box<(Key, Prepared<'static>)>>>;

/// A call's record, in the table or in its hook's [`Room`].
pub type Record<'r> = RefMut<'r, Prepared<'static>>;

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
    /// Whether it stands for all tags that the recorder folds, as no call's own key does.
    pub is_folded: bool,
    pub count: Count,
    pub datatype: Handle,
    pub flow: Flow,
}

/// Which way a call's data goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Flow {
    Out,
    In,
    /// As much is fetched as is sent.
    Both,
    /// The same, and as much again is sent to compare with.
    Compared,
}

impl Key {
    /// Counts of as many binary digits share an entry. The changes are left out, so that a new entry replaces the one that
    /// they have made void.
    #[inline(always)]
    fn hash(&self) -> u32 {
        let kind = ((self.count.0 as u32) << 1 | 1).ilog2() + ((self.flow as u32) << 5) + ((self.function as u32) << 7);
        let handles = self.scope.0.0.wrapping_add(self.datatype.0 << 3);
        // With the golden ratio, neighbouring tags seldom share a slot. No factor may be near a small multiple of another.
        let terms = [
            (self.tag as u32, 0x9e37_79b9),
            (self.rank as u32, 0x6a09_e667),
            (self.site.word() as u32, 0xbb67_ae85),
            (handles as u32, 0x510e_527f),
            (kind, 0xa54f_f53b),
        ];
        terms.into_iter().fold(0, |sum, (term, factor)| sum.wrapping_add(term.wrapping_mul(factor)))
    }

    #[inline(always)]
    fn index(&self) -> usize {
        (self.hash() >> (u32::BITS - SLOTS.ilog2())) as usize
    }

    /// The entry in its slot, if that `fits`.
    #[inline(always)]
    fn find(&self, fits: impl FnOnce(&mut Key, &mut Prepared<'static>) -> bool) -> Option<Record<'static>> {
        RefMut::filter_map(
            TABLE.get()?.slots[self.index()].try_borrow_mut().ok()?,
            #[inline(always)]
            |entry| {
                let (known, prepared) = entry.as_deref_mut()?;
                fits(known, prepared).then_some(prepared)
            },
        )
        .ok()
    }

    /// The record of the call with this key, which `make` gives unless it is ready.
    #[inline(always)]
    pub fn record<'r>(self, make: impl FnOnce(Self) -> Option<Record<'r>>) -> Option<Record<'r>> {
        let ready = self.find(
            #[inline(always)]
            |known, _| *known == self,
        );
        ready.or_else(|| {
            std::hint::cold_path();
            // A copy made here lets a key that is found stay in registers.
            make(Self { ..self })
        })
    }

    /// The record of a call with so many bytes, which `make` gives unless one is ready for a like count. Calls whose tags the
    /// recorder folds share theirs. The key must be fit to [offer](Self::offer).
    #[inline(always)]
    pub fn adapted<'r>(
        &self,
        recorder: &Recorder,
        bytes: u64,
        make: impl FnOnce() -> Option<Record<'r>>,
    ) -> Option<Record<'r>> {
        let folded = u32::try_from(self.tag).ok().filter(|tag| recorder.folds_tag(*tag));
        // The tag only gives it a slot apart from those of the program's tags.
        let shared = Self { tag: folded.map_or(self.tag, |_| c_int::MIN), is_folded: folded.is_some(), ..*self };
        let mut record = shared.resized(bytes).or_else(|| make().inspect(|made| shared.offer(made)))?;
        if let Some(tag) = folded {
            record.retag(tag);
            self.offer(&record);
        }
        Some(record)
    }

    #[inline(always)]
    fn resized(&self, bytes: u64) -> Option<Record<'static>> {
        let moved = self.moved(bytes);
        self.find(|known, prepared| {
            *known == (Self { count: known.count, ..*self })
                && (known.count == self.count
                    || prepared
                        .resize(moved.sent.max(moved.received), moved)
                        .map(|()| known.count = self.count)
                        .is_some())
        })
    }

    /// The bytes sent and received by a call of so many.
    #[inline(always)]
    pub fn moved(&self, bytes: u64) -> Bytes {
        let (sent, received) = match self.flow {
            Flow::Out => (bytes, 0),
            Flow::In => (0, bytes),
            Flow::Both => (bytes, bytes),
            Flow::Compared => (2 * bytes, bytes),
        };
        Bytes { sent, received }
    }

    /// Tells of a call that has found nothing. Its datatype must be predefined, since the handles of others come to mean new ones.
    #[inline(always)]
    pub fn offer(&self, prepared: &Prepared<'static>) {
        if let Some(Table { slots, missed }) = TABLE.get()
            && missed[self.index()].replace(self.hash()) == self.hash()
            && let Ok(mut entry) = slots[self.index()].try_borrow_mut()
        {
            match &mut *entry {
                Some(entry) => **entry = (*self, *prepared),
                None => *entry = (!Heap::is_exhausted()).then(|| Box::new((*self, *prepared))),
            }
        }
    }
}

/// A record that is not in the table.
#[inline(always)]
pub fn in_room<'r>(room: &'r mut Room, prepared: Prepared<'static>) -> Record<'r> {
    room.write(RefCell::new(prepared)).borrow_mut()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The handles are as far apart as Open MPI's, and as MPICH's.
    #[test]
    fn the_calls_of_one_loop_seldom_share_a_slot() {
        for (first, step) in [(0x5581_2345_6000, 0x3f0), (0x8400_0000, 1)] {
            let (scope, datatype) = ((Handle(first), 0), Handle(0x4c00_0405));
            let (function, site, count, flow) = (Function::Isend, Site::UNKNOWN, Count(1), Flow::Out);
            let key = Key { function, site, scope, rank: 0, tag: 0, is_folded: false, count, datatype, flow };
            let mut keys = vec![Key { count: Count(0), ..key }, Key { function: Function::Issend, ..key }];
            for [comm, rank, tag] in (0..4 * 4 * 6).map(|it| [it % 4, it / 4 % 4, it / 16]) {
                keys.push(Key { scope: (Handle(first + comm as usize * step), 0), rank, tag, ..key });
            }
            let shares = |key: &&Key| keys.iter().any(|other| other != *key && other.index() == key.index());
            assert!(!shares(&&key) && keys.iter().filter(shares).count() <= keys.len() / 10);
        }
    }
}
