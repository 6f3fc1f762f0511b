//! The recording: one memory-mapped file for each process, readable at any moment and after any ending.
//!
//! A [`Recorder`] writes it from inside the job, and [`Recording::read`] turns it into plain data. docs/format.md
//! describes the file.

mod call;
mod encode;
mod files;
mod format;
mod function;
mod host;
mod journal;
mod launch;
mod model;
pub mod nccl;
mod read;
mod series;
mod stacks;
pub mod ucx;
pub mod unseen;
mod writer;

pub use call::{Call, CommunicatorRef, Envelope, Site};
pub use files::{Direction, FileRef, FileTraffic};
pub use format::{EXTENSION, VERSION};
pub use function::{Api, Form, Function, Kind, Op};
pub use host::boot as boot_id;
pub use journal::{Journal, JournalCall, Link, Meeting, Message, Region, Resources, ThreadTime, Windows};
pub use launch::Launch;
pub use model::*;
pub use read::{Problem, ReadError, files_in};
pub use series::Series;
pub use stacks::{Frame, Hotspot, Position, Sampling, Stacks};
pub use writer::{
    Arrived, Awaited, Background, Bytes, Entered, LiveFrame, Movement, Observation, Options, Poll, Prepared, Profiler,
    Recorder, SamplingThread, Shown, Stop, TRACE_CALLS, Tallies, Tally, Timed, WideTags,
};

/// A bijection in which every bit of the input moves about half the bits of the output (SplitMix64's finaliser).
#[inline]
pub const fn mix(value: u64) -> u64 {
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

/// Folds bytes into a hash that is the same in every build, as ranks on different hosts need.
fn hash(seed: u64, bytes: &[u8]) -> u64 {
    format::text_words(bytes).fold(seed, |hash, word| mix(hash.rotate_left(1) ^ word))
}
