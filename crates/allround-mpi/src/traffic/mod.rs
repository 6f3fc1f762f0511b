//! Calls that are only recorded: point-to-point, one-sided, and those on requests. docs/counting.md has the rules.

mod completion;
mod control;
mod data;
mod envelope;
mod exchange;
mod messages;
mod one_sided;
mod pending;
mod probes;
mod requests;
mod sites;
mod windows;

use std::collections::HashMap;
use std::ffi::c_int;
use std::hash::{BuildHasherDefault, Hasher};

use allround_record::{Call, Entered};
pub use data::bytes;
pub use envelope::bytes_unless_cancelled;
pub use pending::{track, track_persistent};
pub use sites::{is_in_binding, site};
pub use windows::lost_window;

use crate::abi::SUCCESS;
use crate::process::recorder;

/// Records `work` as the call that `describe` gives, which runs only if there is a recording.
#[inline(always)]
fn recorded(describe: impl FnOnce() -> Call, work: impl FnOnce() -> c_int) -> c_int {
    let Some(recorder) = recorder() else { return work() };
    let entered = recorder.enter(&describe());
    leave(entered, work())
}

#[inline(always)]
fn leave(mut entered: Entered, code: c_int) -> c_int {
    entered.end(code == SUCCESS);
    code
}

/// For keys that are handles and addresses, which need no defence against chosen collisions.
type WordMap<Key, Value> = HashMap<Key, Value, BuildHasherDefault<WordHasher>>;

const fn word_map<Key, Value>() -> WordMap<Key, Value> {
    HashMap::with_hasher(BuildHasherDefault::new())
}

#[derive(Default)]
struct WordHasher(u64);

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
