//! The words of each kind of record. An index that refers to a site, module, communicator or text is 0 for "none".

use super::{MAX_RUNS, seal, sealed};
use crate::model::Run;
use crate::{Arguments, Ending, Function, Members, Op, Peer, SizeClass, Tag};

/// A call in progress, then what it waits for.
pub(crate) mod lane {
    pub const SINCE: usize = 0;
    /// The thread in the high half, the site in the low one.
    pub const PLACE: usize = 1;
    pub const ARGUMENTS: usize = 2;
    pub const SEQUENCE: usize = ARGUMENTS + 2;
    /// 0 while the lane is free.
    pub const SEAL: usize = 7;
    pub const AWAITED_COUNT: usize = 8;
    pub const AWAITED: usize = 9;
    /// The arguments, and a seal that also covers `SINCE`.
    pub const AWAITED_WORDS: usize = 6;
    pub const MAX_AWAITED: usize = 13;
    pub const WORDS: usize = 88;
}

/// Three words of labels, their seal, and the totals.
pub(crate) mod row {
    pub const CALLS: usize = 4;
    pub const OPERATIONS: usize = 5;
    pub const TICKS: usize = 6;
    pub const SENT: usize = 7;
    pub const RECEIVED: usize = 8;
    pub const WORDS: usize = 9;
}

pub(crate) mod communicator {
    pub const ID: usize = 0;
    /// 0 while the record is being written.
    pub const RANKS: usize = 1;
    /// The text of the members in the high half, that of the name in the low one.
    pub const TEXTS: usize = 2;
    pub const SEQUENCE: usize = 3;
    pub const FREED: usize = 4;
    /// The last sequence numbers of the series after the first.
    pub const LATER_SERIES: usize = 5;
    /// When this rank last entered a call that has a number on it.
    pub const LAST_ENTRY: usize = 8;
    pub const WORDS: usize = 9;

    #[inline(always)]
    pub fn last_sequence(series: crate::Series) -> usize {
        (series as usize).checked_sub(1).map_or(SEQUENCE, |later| LATER_SERIES + later)
    }
}

pub(crate) mod site {
    /// For code, the module. For source, `IS_SOURCE` and the line.
    pub const ORIGIN: usize = 0;
    /// For code, the address. For source, the text of the function in the high half and of the file in the low one.
    pub const PLACE: usize = 1;
    pub const SAMPLE_LEVEL: usize = 2;
    pub const WORDS: usize = 3;
    pub const IS_SOURCE: u64 = 1 << 32;
}

/// Pairs of a count and bytes.
pub(crate) mod peer {
    pub const SENT: usize = 0;
    pub const RECEIVED: usize = 2;
    /// A count, the bytes put and the bytes got.
    pub const ONE_SIDED: usize = 4;
    pub const WORDS: usize = 7;
}

/// The function and size class, as in a row's first word, then the buckets.
pub(crate) mod histogram {
    pub const WORDS: usize = 112;
    /// Shorter calls share the first bucket.
    const FIRST_OCTAVE: u32 = 6;

    /// The word that counts a duration.
    #[inline(always)]
    pub fn bucket(ticks: u64) -> usize {
        // A float's exponent and first two bits are the octave and its quarter.
        let quarters = |ticks: u64| (ticks as i64 as f64).to_bits() >> (f64::MANTISSA_DIGITS - 3);
        match quarters(ticks).wrapping_sub(quarters(floor(2))) as usize {
            step if step < WORDS - 3 => step + 2,
            _ => {
                std::hint::cold_path();
                if ticks < floor(2) { 1 } else { WORDS - 1 }
            }
        }
    }

    /// The shortest duration that a word counts.
    #[inline(always)]
    pub fn floor(bucket: usize) -> u64 {
        bucket.checked_sub(2).map_or(0, |step| (4 + step as u64 % 4) << (FIRST_OCTAVE - 2 + step as u32 / 4))
    }
}

#[inline(always)]
pub(crate) const fn halves(high: u32, low: u32) -> u64 {
    (high as u64) << 32 | low as u64
}

pub(crate) const fn split(word: u64) -> (u32, u32) {
    ((word >> 32) as u32, word as u32)
}

// A peer or a tag is 0 for none, one of these, or its value plus `FIRST_VALUE`.
const ANY: u32 = 1;
const OTHER: u32 = 2;
pub(crate) const FIRST_VALUE: u32 = 3;

#[inline(always)]
pub(crate) fn pack_envelope(peer: Peer, tag: Tag) -> u64 {
    // Comparisons, since a `match` of all four becomes a table of jumps.
    let peer = match peer {
        Peer::Rank(rank) => rank.checked_add(FIRST_VALUE).unwrap_or(OTHER),
        _ => ANY * u32::from(peer == Peer::Any) + OTHER * u32::from(peer == Peer::Other),
    };
    let tag = match tag {
        Tag::Value(tag) => tag.checked_add(FIRST_VALUE).unwrap_or(OTHER),
        _ => ANY * u32::from(tag == Tag::Any) + OTHER * u32::from(tag == Tag::Other),
    };
    halves(tag, peer)
}

pub(crate) fn unpack_envelope(word: u64) -> (Peer, Tag) {
    let (tag, peer) = split(word);
    let peer = match peer {
        0 => Peer::None,
        ANY => Peer::Any,
        OTHER => Peer::Other,
        _ => Peer::Rank(peer - FIRST_VALUE),
    };
    let tag = match tag {
        0 => Tag::None,
        ANY => Tag::Any,
        OTHER => Tag::Other,
        _ => Tag::Value(tag - FIRST_VALUE),
    };
    (peer, tag)
}

pub(crate) fn pack_ending(ending: Ending) -> u64 {
    match ending {
        Ending::Unfinished => 0,
        Ending::Finalized => 1,
        Ending::Aborted(code) => halves(code as u32, 2),
    }
}

pub(crate) fn unpack_ending(word: u64) -> Option<Ending> {
    match split(word) {
        (0, 0) => Some(Ending::Unfinished),
        (0, 1) => Some(Ending::Finalized),
        (code, 2) => Some(Ending::Aborted(code as i32)),
        _ => None,
    }
}

/// Empty if the list is too irregular to keep.
pub(crate) fn pack_members(members: &Members) -> Vec<u8> {
    let runs = if members.runs.len() <= MAX_RUNS { &members.runs[..] } else { &[] };
    runs.iter().flat_map(|run| [run.first, run.step, run.count]).flat_map(u32::to_le_bytes).collect()
}

pub(crate) fn unpack_members(bytes: &[u8]) -> Members {
    let runs = bytes.as_chunks::<4>().0.as_chunks::<3>().0.iter().map(|run| {
        let [first, step, count] = run.map(u32::from_le_bytes);
        Run { first, step, count }
    });
    Members { runs: runs.collect() }
}

fn function_of(word: u64) -> Option<Function> {
    Function::ALL.get(word as usize & 0x3ff).copied()
}

/// The first word of a row's labels.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub function: Function,
    pub size: Option<SizeClass>,
    pub engine: bool,
    pub communicator: u16,
    pub ranks: u32,
}

impl Shape {
    /// A histogram's label.
    pub fn bare(function: Function, size: Option<SizeClass>) -> Self {
        Self { function, size, engine: false, communicator: 0, ranks: 0 }
    }

    #[inline(always)]
    pub fn pack(self) -> u64 {
        let size = self.size.map_or(0, |class| u32::from(class.0.min(64)) + 1);
        let low = self.function as u32 | size << 10 | u32::from(self.engine) << 17 | u32::from(self.communicator) << 18;
        halves(self.ranks, low)
    }

    pub fn unpack(word: u64) -> Option<Self> {
        let (ranks, low) = split(word);
        let size = ((low >> 10) as u8 & 0x7f).checked_sub(1).map(SizeClass);
        let (engine, communicator) = (low >> 17 & 1 == 1, (low >> 18) as u16);
        (size <= Some(SizeClass(64))).then_some(Self {
            function: function_of(word)?,
            size,
            engine,
            communicator,
            ranks,
        })
    }
}

/// The head of a row.
#[inline]
pub(crate) fn pack_labels(shape: Shape, envelope: u64, served_text: u32, site: u16) -> [u64; 4] {
    sealed([shape.pack(), envelope, halves(served_text, site.into()), 0])
}

const HAS_COMMUNICATOR: u64 = 1 << 24;

/// The first word of a call's arguments.
#[inline(always)]
pub(crate) fn pack_what(function: Function, op: Option<Op>, has_communicator: bool) -> u64 {
    function as u64 | op.map_or(0, |op| op as u64 + 1) << 16 | if has_communicator { HAS_COMMUNICATOR } else { 0 }
}

pub(crate) fn with_function(what: u64, function: Function) -> u64 {
    what & !0xffff | function as u64
}

pub(crate) fn pack_arguments(arguments: &Arguments) -> [u64; 5] {
    [
        pack_what(arguments.function, arguments.op, arguments.communicator.is_some()),
        arguments.communicator.unwrap_or(0),
        arguments.sequence.unwrap_or(0),
        pack_envelope(arguments.peer, arguments.tag),
        arguments.bytes,
    ]
}

pub(crate) fn unpack_arguments(words: &[u64]) -> Option<Arguments> {
    let &[what, communicator, sequence, envelope, bytes] = words.first_chunk()?;
    let (peer, tag) = unpack_envelope(envelope);
    Some(Arguments {
        function: function_of(what)?,
        communicator: (what & HAS_COMMUNICATOR != 0).then_some(communicator),
        sequence: (sequence != 0).then_some(sequence),
        peer,
        tag,
        op: ((what >> 16) as u8).checked_sub(1).and_then(|op| Op::ALL.get(usize::from(op)).copied()),
        bytes,
    })
}

/// The words of a lane before its seal.
#[inline(always)]
pub(crate) fn lane_head(since: u64, thread: u32, site: u16, [a, b, c, d, e]: [u64; 5]) -> [u64; lane::SEAL] {
    [since, halves(thread, site.into()), a, b, c, d, e]
}

#[inline(always)]
pub(crate) fn with_seal([a, b, c, d, e, f, g]: [u64; 7]) -> [u64; 8] {
    sealed([a, b, c, d, e, f, g, 0])
}

/// Sealing with `since` tells this call's requests from those that an earlier call left in the lane. Polled requests
/// are sealed with the complement of the number of events instead.
#[inline(always)]
pub(crate) fn pack_awaited(since: u64, [a, b, c, d, e]: [u64; 5]) -> [u64; lane::AWAITED_WORDS] {
    [a, b, c, d, e, seal(&[a, b, c, d, e, since])]
}

#[derive(Clone, Copy)]
pub(crate) struct SampleRecord {
    pub communicator: u64,
    pub sequence: u64,
    pub function: Function,
    pub synchronizing: bool,
    pub site: u16,
    pub ranks: u32,
    /// Its peer is the root.
    pub envelope: u64,
    pub start: u64,
    pub ticks: u64,
}

impl SampleRecord {
    pub const WORDS: usize = 7;

    pub fn pack(self) -> [u64; Self::WORDS] {
        let low = self.function as u32 | u32::from(self.synchronizing) << 15 | u32::from(self.site) << 16;
        sealed([self.communicator, self.sequence, halves(self.ranks, low), self.envelope, self.start, self.ticks, 0])
    }

    pub fn unpack(&[communicator, sequence, what, envelope, start, ticks, _]: &[u64; Self::WORDS]) -> Option<Self> {
        let (ranks, low) = split(what);
        let (function, synchronizing, site) = (function_of(what)?, low >> 15 & 1 == 1, (low >> 16) as u16);
        Some(Self { communicator, sequence, function, synchronizing, site, ranks, envelope, start, ticks })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct EventRecord {
    pub function: Function,
    pub site: u16,
    pub communicator: u16,
    pub thread: u16,
    pub sequence: u64,
    pub envelope: u64,
    pub start: u64,
    pub ticks: u64,
    pub sent: u64,
    pub received: u64,
}

impl EventRecord {
    pub const WORDS: usize = 8;

    /// The first word, less the thread.
    #[inline(always)]
    pub fn label(function: Function, site: u16, communicator: u16) -> u64 {
        function as u64 | u64::from(site) << 16 | u64::from(communicator) << 32
    }

    #[inline(always)]
    pub fn pack(self) -> [u64; Self::WORDS] {
        let Self { function, site, communicator, thread, sequence, envelope, start, ticks, sent, received } = self;
        let label = Self::label(function, site, communicator);
        with_seal(Self::words((label, thread), [sequence, envelope], [start, ticks], [sent, received]))
    }

    /// Those before the seal.
    #[inline(always)]
    pub fn words(
        (label, thread): (u64, u16),
        [sequence, envelope]: [u64; 2],
        [start, ticks]: [u64; 2],
        [sent, received]: [u64; 2],
    ) -> [u64; Self::WORDS - 1] {
        [label | u64::from(thread) << 48, sequence, envelope, start, sent, received, ticks]
    }

    pub fn unpack(&[what, sequence, envelope, start, sent, received, ticks, _]: &[u64; Self::WORDS]) -> Option<Self> {
        let (site, communicator, thread) = ((what >> 16) as u16, (what >> 32) as u16, (what >> 48) as u16);
        let function = function_of(what)?;
        Some(Self { function, site, communicator, thread, sequence, envelope, start, ticks, sent, received })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_duration_lies_within_its_bucket() {
        for ticks in (0..5000).chain((0..33).flat_map(|octave| [(1 << octave) - 1, 1 << octave, 3 << octave >> 1])) {
            let bucket = histogram::bucket(ticks);
            assert!((histogram::floor(bucket)..histogram::floor(bucket + 1)).contains(&ticks), "{ticks}");
        }
        assert_eq!(histogram::bucket(u64::MAX), histogram::WORDS - 1);
    }

    #[test]
    fn codes_are_positions_in_the_tables() {
        assert!(Function::ALL.iter().enumerate().all(|(code, function)| *function as usize == code));
        assert!(Op::ALL.iter().enumerate().all(|(code, op)| *op as usize == code));
    }
}
