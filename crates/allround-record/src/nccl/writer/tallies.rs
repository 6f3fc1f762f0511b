//! Finds the record that counts something, without a lock: a record is claimed by swapping its key in.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{Call, CommunicatorRef, Recorder};
use crate::format::{Shape, histogram};
use crate::nccl::FUNCTIONS;
use crate::nccl::layout::{Key, TALLIES, head, pack_label, tally};
use crate::{Function, SizeClass, mix};

/// The first tallies are two for each function, with no other labels.
const LAST_RESORTS: usize = 2 * FUNCTIONS.len();
const HASHED: usize = TALLIES - LAST_RESORTS;
const PROBES: usize = 64;

type Fold = fn(Key) -> Key;

/// Each step drops labels, and may make new tallies while there are fewer than its limit. A step that changes nothing
/// still raises the limit, so a flood of peers cannot take the tallies that collectives need.
const FOLDS: [(Fold, u64); 3] =
    [(|key| key, 2304), (|key| Key { size: None, ..key }, 3072), (|key| Key { label: 0, ..key }, 3584)];

/// Whether the cell was empty, if it now holds the key.
#[inline(always)]
pub(super) fn claim(cell: &AtomicU64, key: u64, may_add: bool) -> Option<bool> {
    match cell.load(Relaxed) {
        0 if may_add => match cell.compare_exchange(0, key, Relaxed, Relaxed) {
            Ok(_) => Some(true),
            Err(winner) => (winner == key).then_some(false),
        },
        present => (present == key).then_some(false),
    }
}

fn bare(function: Function, by_algorithm: bool) -> Key {
    Key { by_algorithm, function, size: None, communicator: 0, label: 0 }
}

impl Recorder {
    pub(super) fn reserve_last_resorts(&self) {
        let keys = FUNCTIONS.iter().flat_map(|(function, _)| [false, true].map(|kind| bare(*function, kind)));
        self.tallies.iter().zip(keys).for_each(|(record, key)| record[tally::KEY].store(key.pack(), Relaxed));
    }

    /// Counts a call, and returns its tally.
    #[inline]
    pub(super) fn count(
        &self,
        communicator: CommunicatorRef,
        &Call { function, bytes, peer, site, .. }: &Call,
        (sent, received): (u64, u64),
    ) -> usize {
        let (size, label) = (Some(SizeClass::of(bytes)), pack_label(site, peer));
        let index = self.tally(Key { size, label, communicator: communicator.shared.label, ..bare(function, false) });
        let record = &self.tallies[index];
        record[tally::CALLS].fetch_add(1, Relaxed);
        record[tally::SENT].fetch_add(sent, Relaxed);
        record[tally::RECEIVED].fetch_add(received, Relaxed);
        index
    }

    #[inline]
    pub(super) fn tally(&self, key: Key) -> usize {
        FOLDS.iter().find_map(|(fold, limit)| self.search(fold(key).pack(), *limit)).unwrap_or_else(|| {
            let position = FUNCTIONS.iter().position(|(function, _)| *function == key.function);
            2 * position.unwrap_or(FUNCTIONS.len() - 1) + usize::from(key.by_algorithm)
        })
    }

    #[inline(always)]
    fn search(&self, key: u64, limit: u64) -> Option<usize> {
        let (used, home) = (&self.head()[head::TALLIES_USED], (mix(key) >> 32) as usize);
        for index in (home..home + PROBES).map(|position| LAST_RESORTS + position % HASHED) {
            let cell = &self.tallies[index][tally::KEY];
            match claim(cell, key, used.load(Relaxed) < limit) {
                Some(true) => return Some((index, used.fetch_add(1, Relaxed)).0),
                Some(false) => return Some(index),
                None if cell.load(Relaxed) == 0 => break,
                None => {}
            }
        }
        None
    }

    /// Sizes that find no room within a few steps are left out of the percentiles.
    #[inline]
    pub(super) fn count_duration(&self, function: Function, size: SizeClass, nanoseconds: u64) {
        let (histograms, key) = (&self.file.tables.histograms, Shape::bare(function, Some(size)).pack());
        let home = (mix(key) >> 32) as usize;
        let mut records = (home..home + PROBES).map(|position| &histograms[position % histograms.len()]);
        if let Some(record) = records.find(|record| claim(&record[0], key, true).is_some()) {
            record[histogram::bucket(nanoseconds)].fetch_add(1, Relaxed);
        }
    }
}
