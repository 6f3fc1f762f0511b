//! The file: little-endian 64-bit words, as a header with a directory, and then one table after another.
//! docs/format.md explains it.

mod records;
pub(crate) mod version_1;

pub(crate) use records::*;

use crate::{files, journal, stacks};

/// The version that this crate writes, and the newest that it reads.
pub const VERSION: u64 = 2;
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
    /// Seals the part of the directory that never changes.
    pub const DIRECTORY_SEAL: usize = 12;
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
    /// The five numbers of [`crate::Resources`], in its order.
    pub const RESOURCES: usize = 40;
    /// Two texts.
    pub const AFFINITY: usize = 45;
    pub const ARGUMENTS: usize = 46;
    /// Nanoseconds, and then the tick at which the program went on.
    pub const STARTUP: usize = 47;
    pub const BEGUN: usize = 48;
    /// The ticks of a slice.
    pub const SLICE: usize = 49;
    pub const SAMPLING: usize = 50;
    /// Two texts: what the engine said of calls that differ, and the lane of the call that then failed.
    pub const MISMATCH: usize = 51;
    pub const FAILED_CALL: usize = 52;
    /// The nanoseconds within which the file will show a later `LAST_SEEN`, unless the process stops.
    pub const NEXT_SIGN: usize = 53;
    pub const WINDOWS: usize = 56;
    /// A text that holds the tags which are too wide for an envelope, a word each.
    pub const WIDE_TAGS: usize = 55;

    // The directory: four lists with a word for each section.
    pub const SECTIONS: usize = 32;
    pub const RECORD_WORDS: usize = 64;
    /// In words from the start of the file.
    pub const OFFSETS: usize = RECORD_WORDS + SECTIONS;
    pub const CAPACITIES: usize = OFFSETS + SECTIONS;
    /// No record lies at or after this index.
    pub const USED: usize = CAPACITIES + SECTIONS;
    pub const WORDS: usize = USED + SECTIONS;
}

pub(crate) type Header = [u64; header::WORDS];

/// The tables. The directory lists them in this order, so new ones go at the end.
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
    Journal,
    Threads,
    Slices,
    Regions,
    Files,
    Frames,
    Profile,
    Positions,
    /// The requests that a lane has no room for, or those that are being polled.
    Requests,
}

impl Section {
    pub const ALL: [Self; 20] = {
        use Section::*;
        [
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
            Nccl,
            Journal,
            Threads,
            Slices,
            Regions,
            Files,
            Frames,
            Profile,
            Positions,
            Requests,
        ]
    };

    pub const fn record_words(self) -> usize {
        match self {
            Self::Lanes => lane::WORDS,
            Self::Rows => row::WORDS,
            Self::Histograms => histogram::WORDS,
            Self::Communicators => communicator::WORDS,
            Self::Sites => site::WORDS,
            Self::Modules | Self::Text | Self::Nccl | Self::Slices => 1,
            Self::Journal => journal::layout::WORDS,
            Self::Threads => journal::layout::thread::WORDS,
            Self::Regions => journal::layout::region::WORDS,
            Self::Files => files::layout::WORDS,
            Self::Frames => stacks::layout::FRAME_WORDS,
            Self::Profile => stacks::layout::HOTSPOT_WORDS,
            Self::Positions => stacks::layout::position::WORDS,
            Self::Requests => lane::AWAITED_WORDS,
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
            Self::Threads | Self::Regions | Self::Positions => 64,
            Self::Slices | Self::Files => 1 << 10,
            Self::Frames | Self::Profile | Self::Requests => (1 << 16) - 1,
            Self::Text | Self::Journal => 1 << 20,
            Self::Peers => MAX_RANKS as u64,
            Self::Events => 2 * MAX_TRACE as u64,
            Self::Nccl => 1 << 28,
        }
    }

    /// Where the section starts, in words.
    pub fn offset(self, header: &Header) -> usize {
        header[header::OFFSETS + self as usize] as usize
    }

    pub fn capacity(self, header: &Header) -> usize {
        header[header::CAPACITIES + self as usize] as usize
    }

    /// The words of a record in this file. Fields that it lacks read as 0.
    pub fn stored_words(self, header: &Header) -> usize {
        header[header::RECORD_WORDS + self as usize] as usize
    }

    /// Whether the directory's entry is within what a reader accepts.
    pub fn is_sound(self, header: &Header) -> bool {
        let capacity = self.capacity(header) as u64;
        capacity <= self.limit()
            && header[header::USED + self as usize] <= capacity
            && self.offset(header) < 1 << 40
            && self.stored_words(header) <= 1 << 10
            && (capacity == 0 || self.stored_words(header) != 0)
    }

    fn end(self, header: &Header) -> usize {
        self.offset(header) + (self.capacity(header) * self.stored_words(header)).next_multiple_of(8)
    }
}

/// Fills the directory. Each section starts on a cache line.
pub(crate) fn lay_out(header: &mut Header, capacity: impl Fn(Section) -> usize) {
    let mut offset = header::WORDS;
    for section in Section::ALL {
        header[header::RECORD_WORDS + section as usize] = section.record_words() as u64;
        header[header::OFFSETS + section as usize] = offset as u64;
        header[header::CAPACITIES + section as usize] = capacity(section) as u64;
        offset = section.end(header);
    }
    header[header::DIRECTORY_SEAL] = directory_seal(header);
}

pub(crate) fn directory_seal(header: &Header) -> u64 {
    seal(&header[header::RECORD_WORDS..header::USED])
}

pub(crate) fn file_bytes(header: &Header) -> usize {
    8 * Section::ALL.into_iter().map(|section| section.end(header)).max().unwrap_or(0)
}

/// A checksum in the making. It lets a reader tell a whole record from one that was being written, with no ordering between
/// the writer's stores. Each word adds a term of its own, so those that never change can be summed beforehand.
#[derive(Clone, Copy)]
pub(crate) struct Seal(u64);

impl Seal {
    /// Of words that are all zero.
    pub const NONE: Self = Self(MAGIC);

    #[inline(always)]
    pub fn of(words: &[u64]) -> Self {
        Self::NONE.with(words)
    }

    /// Once these bits, which were all clear, have been set.
    #[inline(always)]
    pub fn with(self, words: &[u64]) -> Self {
        Self(words.iter().zip(0..).fold(self.0, |sum, (word, at)| sum.wrapping_add(word.rotate_left(11 * at))))
    }

    #[inline(always)]
    pub fn sum(self) -> u64 {
        self.0
    }

    /// It is never zero or even.
    #[inline(always)]
    pub fn word(self) -> u64 {
        (self.0 ^ (self.0 << 1)) | 1
    }
}

#[inline(always)]
pub(crate) fn seal(words: &[u64]) -> u64 {
    Seal::of(words).word()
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
