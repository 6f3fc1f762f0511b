//! Matching messages to operations, and keeping those that come before their operation starts.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use allround_shm::Envelope;

use super::error::{Fault, reserve};
use super::group::ODD;

/// Keys are ranks, or hashes plus a counter: none is chosen by an adversary.
#[derive(Default)]
pub(super) struct KeyHasher(u64);

impl Hasher for KeyHasher {
    fn write(&mut self, _: &[u8]) {
        unreachable!("keys are hashed as one u64");
    }

    #[inline]
    fn write_u64(&mut self, key: u64) {
        self.0 = key.wrapping_mul(ODD).rotate_left(26);
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

pub(super) type ByKey<V> = HashMap<u64, V, BuildHasherDefault<KeyHasher>>;

/// Copies of the messages for one operation that has not started here.
#[derive(Default)]
pub(super) struct Early {
    /// Sender, envelope and length, in order of arrival.
    headers: Vec<(u32, Envelope, usize)>,
    bytes: Vec<u8>,
}

impl Early {
    pub fn messages(&self) -> impl Iterator<Item = (u32, &Envelope, &[u8])> {
        let mut rest = &self.bytes[..];
        self.headers.iter().map(move |(peer, envelope, length)| {
            (*peer, envelope, rest.split_off(..*length).expect("each header has its bytes"))
        })
    }
}

#[derive(Default)]
pub(super) struct Inbox {
    started: ByKey<usize>,
    early: ByKey<Early>,
    spare: Vec<Early>,
}

impl Inbox {
    const MOST_SPARE: usize = 16;
    const LARGEST_SPARE: usize = 256 << 10;

    /// The running operation with this key.
    #[inline]
    pub fn operation(&self, key: u64) -> Option<usize> {
        self.started.get(&key).copied()
    }

    #[inline]
    pub fn has_early(&self, keys: impl IntoIterator<Item = u64>) -> bool {
        !self.early.is_empty() && keys.into_iter().any(|key| self.early.contains_key(&key))
    }

    pub fn keep(&mut self, peer: u32, envelope: Envelope, bytes: &[u8]) -> Result<(), Fault> {
        self.early.try_reserve(1).map_err(|_| Fault::OutOfMemory { bytes: self.early.len() * size_of::<Early>() })?;
        let early = self.early.entry(envelope.key).or_insert_with(|| self.spare.pop().unwrap_or_default());
        reserve(&mut early.headers, 1)?;
        reserve(&mut early.bytes, bytes.len())?;
        early.headers.push((peer, envelope, bytes.len()));
        early.bytes.extend_from_slice(bytes);
        Ok(())
    }

    /// Routes the key to `operation` from now on, and shows it what came earlier.
    #[inline]
    pub fn open(&mut self, key: u64, operation: usize, catch_up: impl FnOnce(&Early)) {
        self.started.insert(key, operation);
        if let Some(mut early) = self.has_early([key]).then(|| self.early.remove(&key)).flatten() {
            catch_up(&early);
            if self.spare.len() < Self::MOST_SPARE && early.bytes.capacity() <= Self::LARGEST_SPARE {
                early.headers.clear();
                early.bytes.clear();
                self.spare.push(early);
            }
        }
    }

    #[inline]
    pub fn close(&mut self, key: u64) {
        self.started.remove(&key);
    }
}
