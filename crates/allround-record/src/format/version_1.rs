//! Format 1 had no directory: eleven tables of fixed records followed a shorter header, in order.

use super::{Header, header};

pub(crate) const HEADER_WORDS: usize = 56;
const RECORD_WORDS: [u64; 11] = [88, 9, 112, 5, 3, 1, 1, 7, 7, 8, 1];
const CAPACITIES: usize = 12;
const USED: usize = 40;

/// The header that says the same in the current format. The seals are left as they were.
pub(crate) fn upgrade(old: &Header) -> Header {
    let mut new = [0; header::WORDS];
    new[..HEADER_WORDS].copy_from_slice(&old[..HEADER_WORDS]);
    new[USED..][..RECORD_WORDS.len()].fill(0);
    let mut offset = HEADER_WORDS as u64;
    for (section, words) in RECORD_WORDS.into_iter().enumerate() {
        let capacity = old[CAPACITIES + section];
        new[header::RECORD_WORDS + section] = words;
        new[header::OFFSETS + section] = offset;
        new[header::CAPACITIES + section] = capacity;
        new[header::USED + section] = old[USED + section];
        offset += (u64::from(capacity as u32) * words).next_multiple_of(8);
    }
    new
}
