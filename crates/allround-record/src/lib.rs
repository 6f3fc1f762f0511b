//! The recording: one memory-mapped file for each process, readable at any moment and after any ending.
//!
//! A [`Recorder`] writes it from inside the job, and [`Recording::read`] turns it into plain data. docs/format.md
//! describes the file.

mod call;
mod function;
mod model;

pub use call::{Call, CommunicatorRef, Site};
pub use function::{Api, Form, Function, Kind, Op};
pub use model::*;

/// A bijection in which every bit of the input moves about half the bits of the output (SplitMix64's finaliser).
#[inline]
pub const fn mix(mut value: u64) -> u64 {
    value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}
