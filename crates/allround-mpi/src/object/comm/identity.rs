//! Communicator ids: equal on all members, and never used twice.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use allround_record::mix;

use crate::process::process;
use allround_guest::lock;

#[derive(Clone, Copy)]
pub struct Identity {
    pub id: u64,
    /// Whether all members are sure to have the same id, as the engine needs. Otherwise it only labels recordings,
    /// and is equal wherever the members made their communicators in the same order.
    pub agreed: bool,
}

/// Keeps the ways of making an id apart.
#[derive(Clone, Copy)]
pub enum Origin {
    World = 1,
    Alone,
    Fresh,
    /// From a constructor that is not collective over one parent.
    Counted,
    /// First seen in use.
    Found,
}

pub fn combine(digest: u64, value: u64) -> u64 {
    mix(digest.wrapping_add(0x9e37_79b9_7f4a_7c15) ^ mix(value))
}

impl Identity {
    pub fn agreed(id: u64) -> Self {
        Self { id, agreed: true }
    }

    /// One that only this job has, for each `origin` and `key`.
    pub fn of(origin: Origin, key: u64) -> Self {
        let job = process().and_then(|process| process.job).unwrap_or(0);
        Self::agreed(combine(combine(job, origin as u64), key))
    }

    /// That of the communicator with these members from this parent's constructor number `turn`.
    pub fn child(self, turn: u64, members: u64) -> Self {
        Self { id: combine(combine(self.id, turn), members), ..self }
    }

    /// One that no other rank makes, to be sent to the other members.
    pub fn fresh() -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let rank = process().map_or(0, |process| process.rank);
        Self::of(Origin::Fresh, combine(rank.into(), MADE.fetch_add(1, Relaxed)))
    }

    /// The next for `key`, which stands for the members.
    pub fn counted(origin: Origin, key: u64) -> Self {
        static COUNTS: Mutex<BTreeMap<u64, u64>> = Mutex::new(BTreeMap::new());
        let series = Self::of(origin, key).id;
        let turn = *lock(&COUNTS).entry(series).and_modify(|turn| *turn += 1).or_default();
        Self { id: combine(series, turn), agreed: false }
    }
}
