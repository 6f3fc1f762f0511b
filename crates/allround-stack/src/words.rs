//! Maps whose keys are handles and addresses, which need no defence against chosen collisions.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

pub type WordMap<Key, Value> = HashMap<Key, Value, BuildHasherDefault<WordHasher>>;

pub const fn word_map<Key, Value>() -> WordMap<Key, Value> {
    HashMap::with_hasher(BuildHasherDefault::new())
}

#[derive(Default)]
pub struct WordHasher(u64);

impl Hasher for WordHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|byte| self.write_usize(usize::from(*byte)));
    }

    #[inline]
    fn write_usize(&mut self, word: usize) {
        self.0 = (self.0 ^ word as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(26);
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}
