//! The file: little-endian 64-bit words, as a header and then one table after another. docs/format.md explains it.

mod records;

pub(crate) use records::*;

/// The version that this crate writes, and the newest that it reads.
pub const VERSION: u64 = 1;
/// How the name of a recording ends.
pub const EXTENSION: &str = "allround";

pub(crate) const MAGIC: u64 = u64::from_le_bytes(*b"ALLROUND");
pub(crate) const MAX_RANKS: u32 = 1 << 22;
pub(crate) const MAX_TRACE: u32 = 1 << 24;
/// Longer paths and notes are cut.
pub(crate) const MAX_TEXT: usize = 4096;
/// Longer names, reasons and build ids are cut.
pub(crate) const MAX_NAME: usize = 256;
pub(crate) const MAX_RUNS: usize = 2048;
/// Nanoseconds for each tick are a fixed-point number with this many binary places.
pub(crate) const RATE_PLACES: u32 = 48;

/// The positions of the header's words.
pub(crate) mod header {
    pub const MAGIC: usize = 0;
    pub const VERSION: usize = 1;
    pub const API: usize = 2;
    pub const HAS_JOB: usize = 3;
    pub const JOB: usize = 4;
    pub const RANK: usize = 5;
    pub const RANKS: usize = 6;
    pub const PID: usize = 7;
    pub const STARTED_UNIX: usize = 8;
    pub const TRACE_CAP: usize = 9;
    pub const BOOT: usize = 10;
    pub const LOCKED: usize = 11;
    /// One for each section.
    pub const CAPACITIES: usize = 12;
    /// Seals the words before it, which never change.
    pub const SEAL: usize = 23;

    pub const RATE: usize = 24;
    pub const LAST_SEEN: usize = 25;
    pub const ENDING: usize = 26;
    pub const FAILED: usize = 27;
    pub const PAUSED: usize = 28;
    pub const PAUSED_SINCE: usize = 29;
    pub const HOST: usize = 30;
    pub const PROGRAM: usize = 31;
    pub const LIBRARY: usize = 32;
    pub const ENGINE_OFF: usize = 33;
    pub const POLL_ROW: usize = 34;
    pub const POLL_SINCE: usize = 35;
    pub const POLL_LAST: usize = 36;
    /// The value of `EVENTS` at the last poll.
    pub const POLL_EVENTS: usize = 37;
    /// How many events there have been.
    pub const EVENTS: usize = 38;
    /// One for each section: no record lies at or after this index.
    pub const USED: usize = 40;
    /// A text that holds the tags which are too wide for an envelope, a word each.
    pub const WIDE_TAGS: usize = 55;
    pub const WORDS: usize = 56;
}

pub(crate) type Header = [u64; header::WORDS];

/// The tables, in the order in which they follow the header.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Section {
    Lanes,
    Rows,
    Histograms,
    Communicators,
    Sites,
    Modules,
    Text,
    Samples,
    Peers,
    Events,
    /// Single words, which [`crate::nccl::layout`] divides further. Empty for the other APIs.
    Nccl,
}

impl Section {
    pub const ALL: [Self; 11] = {
        use Section::*;
        [Lanes, Rows, Histograms, Communicators, Sites, Modules, Text, Samples, Peers, Events, Nccl]
    };

    pub const fn record_words(self) -> usize {
        match self {
            Self::Lanes => lane::WORDS,
            Self::Rows => row::WORDS,
            Self::Histograms => histogram::WORDS,
            Self::Communicators => communicator::WORDS,
            Self::Sites => site::WORDS,
            Self::Modules | Self::Text | Self::Nccl => 1,
            Self::Samples => SampleRecord::WORDS,
            Self::Peers => peer::WORDS,
            Self::Events => EventRecord::WORDS,
        }
    }

    /// The most records that a reader accepts, which bounds the memory that a hostile file can claim.
    pub const fn limit(self) -> u64 {
        match self {
            Self::Lanes | Self::Histograms | Self::Modules => 1 << 10,
            Self::Communicators | Self::Sites => 1 << 12,
            Self::Rows | Self::Samples => (1 << 16) - 1,
            Self::Text => 1 << 20,
            Self::Peers => MAX_RANKS as u64,
            Self::Events => 2 * MAX_TRACE as u64,
            Self::Nccl => 1 << 28,
        }
    }

    /// Where the section starts, in words. Each starts on a cache line.
    pub fn offset(self, header: &Header) -> usize {
        header::WORDS + Self::ALL[..self as usize].iter().map(|section| section.words(header)).sum::<usize>()
    }

    pub fn capacity(self, header: &Header) -> usize {
        header[header::CAPACITIES + self as usize] as usize
    }

    fn words(self, header: &Header) -> usize {
        (self.capacity(header) * self.record_words()).next_multiple_of(8)
    }
}

pub(crate) fn file_bytes(header: &Header) -> usize {
    8 * (Section::Nccl.offset(header) + Section::Nccl.words(header))
}

/// A checksum that is never zero or even. It lets a reader tell a whole record from one that was being written, with
/// no ordering between the writer's stores.
#[inline(always)]
pub(crate) fn seal(words: &[u64]) -> u64 {
    // The terms are independent, so a time that has just been read delays the seal by only one addition.
    let sum = words.iter().zip(0..).fold(MAGIC, |sum, (word, at)| sum.wrapping_add(word.rotate_left(11 * at)));
    (sum ^ (sum << 1)) | 1
}

/// Whether the last word seals the others.
pub(crate) fn is_sealed(words: &[u64]) -> bool {
    words.split_last().is_some_and(|(last, rest)| *last == seal(rest))
}

/// `words` with the last one replaced by the seal of the others.
#[inline(always)]
pub(crate) fn sealed<const N: usize>(mut words: [u64; N]) -> [u64; N] {
    words[N - 1] = seal(&words[..N - 1]);
    words
}

/// A piece of the text section: its length in bytes, then the bytes.
pub(crate) fn text_words(bytes: &[u8]) -> impl Iterator<Item = u64> + '_ {
    let padded = bytes.chunks(8).map(|chunk| {
        let mut word = [0; 8];
        word[..chunk.len()].copy_from_slice(chunk);
        u64::from_le_bytes(word)
    });
    std::iter::once(bytes.len() as u64).chain(padded)
}

/// At most `limit` bytes of `text`, ending on a whole character.
pub(crate) fn cut(text: &str, limit: usize) -> &[u8] {
    &text.as_bytes()[..text.floor_char_boundary(limit)]
}
