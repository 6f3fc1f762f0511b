//! The words of the NCCL section: a head, then one table after another. docs/format.md explains them.

use crate::{Function, SizeClass};

pub(crate) mod head {
    pub const LOG_CAPACITY: usize = 0;
    /// Plus one, or 0.
    pub const DEVICE: usize = 1;
    pub const RULES: usize = 2;
    pub const BLIND_CAPTURES: usize = 3;
    pub const TIMED_ON_HOST: usize = 4;
    pub const TALLIES_USED: usize = 5;
    /// How many operations a sampled one stands for, and how many have been left to those.
    pub const SAMPLE_EVERY: usize = 6;
    pub const SKIPPED: usize = 7;
    /// How many of each have been handed out.
    pub const TICKETS: usize = 8;
    pub const CHANNELS: usize = 9;
    pub const WORDS: usize = 16;
}

/// A hash of the text, which claims the record, then the text.
pub(crate) mod name {
    pub const WORDS: usize = 4;
}

/// Runs parallel to the file's communicators.
pub(crate) mod member {
    /// The nodes in the high half, this process's rank in the low one.
    pub const PLACE: usize = 0;
    pub const MESSAGES: usize = 1;
    pub const EXCHANGES: usize = 2;
    /// Two words: collectives, then sends and receives.
    pub const CLOSED: usize = 3;
    /// Two words: the last stretch of time that the totals were charged with.
    pub const BUSY: usize = 5;
    /// When the last operation that ran was enqueued.
    pub const LATEST: usize = 7;
    pub const WORDS: usize = 8;
}

pub(crate) mod tally {
    pub const KEY: usize = 0;
    pub const TIMED: usize = 2;
    pub const NANOSECONDS: usize = 3;
    // By peer.
    pub const CALLS: usize = 1;
    pub const SENT: usize = 4;
    pub const RECEIVED: usize = 5;
    /// The calls that `NANOSECONDS` stands for, and its variance in square microseconds. Format 1 has neither.
    pub const WEIGHT: usize = 6;
    pub const VARIANCE: usize = 7;
    // By algorithm.
    pub const UNTIMED: usize = 1;
    pub const BYTES: usize = 4;
    pub const SKEW: usize = 5;
    pub const LARGEST_SKEW: usize = 6;
    pub const WORDS: usize = 8;
}

/// Operations and skew.
pub(crate) mod lag {
    pub const WORDS: usize = 2;
}

pub(crate) mod operation {
    pub const STATE: usize = 0;
    /// See [`super::What`].
    pub const WHAT: usize = 1;
    pub const COMMUNICATOR: usize = 2;
    /// The communicator's size in the high half, its [label](super::pack_label) in the low one.
    pub const PLACE: usize = 3;
    pub const BYTES: usize = 4;
    pub const NUMBER: usize = 5;
    /// NCCL's, plus one.
    pub const SEQUENCE: usize = 6;
    pub const CALLED: usize = 7;
    pub const ENQUEUED: usize = 8;
    /// The time, and in the low 10 bits how many callbacks of channels came before.
    pub const RETURNED: usize = 9;
    pub const HOST_START: usize = 10;
    pub const HOST_STOP: usize = 11;
    pub const FIRST_START: usize = 12;
    pub const FIRST_STOP: usize = 13;
    pub const LAST_STOP: usize = 14;
    pub const LAST_CHANNEL: usize = 15;
    /// Its first channel record, and in the low 8 bits how many it has. For an exchange, the parts still open.
    pub const CHANNELS: usize = 16;
    /// The tally plus one in the high half, the slot of its exchange plus one in the low one.
    pub const OWNER: usize = 17;
    /// These two only in the log.
    pub const POSITION: usize = 18;
    pub const WORDS: usize = 20;
}

pub(crate) mod channel {
    /// From the lowest bit: the id (8 bits), the order of its start and end (12 each), and the ticket.
    pub const TAG: usize = 0;
    pub const START: usize = 1;
    pub const STOP: usize = 2;
    pub const WORDS: usize = 3;
}

pub(crate) const NAMES: usize = 64;
pub(crate) const MEMBERS: usize = 1024;
pub(crate) const TALLIES: usize = 4096;
pub(crate) const LAGS: usize = 256;
pub(crate) const SLOTS: usize = 4096;
pub(crate) const LEAST_LOG: usize = 4096;
pub(crate) const MOST_LOG: usize = 1 << 22;
pub(crate) const CHANNELS_PER_LOGGED: usize = 8;

// Where each table starts in the section.
pub(crate) const AT_NAMES: usize = head::WORDS;
pub(crate) const AT_MEMBERS: usize = AT_NAMES + NAMES * name::WORDS;
pub(crate) const AT_TALLIES: usize = AT_MEMBERS + MEMBERS * member::WORDS;
pub(crate) const AT_LAGS: usize = AT_TALLIES + TALLIES * tally::WORDS;
pub(crate) const AT_SLOTS: usize = AT_LAGS + LAGS * lag::WORDS;
pub(crate) const AT_LOG: usize = AT_SLOTS + SLOTS * operation::WORDS;

pub(crate) const fn at_channels(log: usize) -> usize {
    AT_LOG + log * operation::WORDS
}

pub(crate) const fn section_words(log: usize) -> usize {
    at_channels(log) + log * CHANNELS_PER_LOGGED * channel::WORDS
}

const SITE_SHIFT: u32 = 22;

/// A site above a peer or root plus one.
#[inline]
pub(crate) fn pack_label(site: u16, peer: Option<u32>) -> u32 {
    u32::from(site) << SITE_SHIFT | peer.map_or(0, |peer| peer.wrapping_add(1) % (1 << SITE_SHIFT))
}

pub(crate) fn unpack_label(label: u32) -> (u16, Option<u32>) {
    ((label >> SITE_SHIFT) as u16, (label % (1 << SITE_SHIFT)).checked_sub(1))
}

/// The labels of a tally.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Key {
    pub by_algorithm: bool,
    pub function: Function,
    pub size: Option<SizeClass>,
    pub communicator: u16,
    /// A [site and peer](pack_label), or the algorithm's name and the protocol's in a byte each. 0 for none.
    pub label: u32,
}

impl Key {
    #[inline]
    pub fn pack(self) -> u64 {
        let size = self.size.map_or(0, |class| u64::from(class.0) + 1);
        let high = 1 << 31 | u64::from(self.by_algorithm) << 30 | (self.function as u64) << 20 | size << 12;
        (high | u64::from(self.communicator)) << 32 | u64::from(self.label)
    }

    pub fn unpack(word: u64) -> Option<Self> {
        let size = ((word >> 44) as u8).checked_sub(1).map(SizeClass);
        (word >> 63 == 1 && size <= Some(SizeClass(64))).then_some(Self {
            by_algorithm: word >> 62 & 1 == 1,
            function: *Function::ALL.get((word >> 52) as usize & 0x3ff)?,
            size,
            communicator: (word >> 32) as u16 & 0xfff,
            label: word as u32,
        })
    }
}

/// What an operation is. Names are positions in their table plus one, or 0.
#[derive(Clone, Copy)]
pub(crate) struct What {
    pub function: Function,
    pub entry: u16,
    pub name: u8,
    pub datatype: u8,
    pub algorithm: u8,
    pub protocol: u8,
    /// It stands for others that were not timed.
    pub sampled: bool,
}

impl What {
    #[inline]
    pub fn pack(self) -> u64 {
        let names = u32::from_le_bytes([self.name, self.datatype, self.algorithm, self.protocol]);
        u64::from(names) << 32 | u64::from(self.entry) << 16 | u64::from(self.sampled) << 15 | self.function as u64
    }

    #[inline]
    pub fn unpack(word: u64) -> Option<Self> {
        let [name, datatype, algorithm, protocol] = ((word >> 32) as u32).to_le_bytes();
        let function = *Function::ALL.get(word as usize & 0x7fff)?;
        Some(Self {
            function,
            entry: (word >> 16) as u16,
            name,
            datatype,
            algorithm,
            protocol,
            sampled: word >> 15 & 1 == 1,
        })
    }
}

/// An operation's progress in one word, so that one compare-and-swap checks a handle and moves the operation on.
///
/// From the lowest bit: channels stopped, started and announced (8 bits each), the flags, and its ticket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct State(pub u64);

impl State {
    pub const FREE: Self = Self(0);
    pub const ONE_STOPPED: u64 = 1;
    pub const ONE_STARTED: u64 = 1 << 8;
    pub const ONE_ANNOUNCED: u64 = 1 << 16;
    /// Without this, a slot that is not free is being filled or emptied.
    pub const OPEN: u64 = 1 << 24;
    /// Kernel events are expected.
    pub const TIMED: u64 = 1 << 25;
    pub const LAUNCHED: u64 = 1 << 26;
    /// NCCL has enqueued it. Set only where no kernel events are expected.
    pub const RETURNED: u64 = 1 << 27;
    /// A send or receive whose group has not ended, so that it is not counted yet.
    pub const HELD: u64 = 1 << 28;
    pub const EXCHANGE: u64 = 1 << 29;
    pub const PART: u64 = 1 << 30;
    /// Set in every slot that is not free.
    pub const TAKEN: u64 = 1 << 31;

    #[inline(always)]
    pub const fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }

    pub const fn stopped(self) -> u8 {
        self.0 as u8
    }

    pub const fn started(self) -> u8 {
        (self.0 >> 8) as u8
    }

    pub const fn announced(self) -> u8 {
        (self.0 >> 16) as u8
    }

    pub const fn ticket(self) -> u32 {
        (self.0 >> 32) as u32
    }

    pub const fn is_running(self) -> bool {
        self.started() != self.stopped()
    }

    /// A channel has three callbacks: one at its start and two at its end.
    pub const fn callbacks(self) -> u64 {
        self.started() as u64 + 2 * self.stopped() as u64
    }

    /// Whether nothing more is to come.
    #[inline(always)]
    pub const fn is_complete(self) -> bool {
        let all_ran = self.announced() != 0 && self.stopped() >= self.announced();
        let none_will = self.has(Self::RETURNED) && self.started() == 0;
        !self.has(Self::HELD) && !self.is_running() && (all_ran || none_will)
    }
}

/// An operation's words, once they no longer change.
pub(crate) struct Times<'a>(pub &'a [u64; operation::WORDS]);

impl Times<'_> {
    /// The first start and last end on the GPU's clock, if it gave both.
    #[inline]
    pub fn on_gpu(&self) -> Option<[u64; 2]> {
        let [start, stop] = [self.0[operation::FIRST_START], self.0[operation::LAST_STOP]];
        (start != 0 && start < stop).then_some([start, stop])
    }

    #[inline]
    pub fn on_host(&self) -> Option<[u64; 2]> {
        let [start, stop] = [self.0[operation::HOST_START], self.0[operation::HOST_STOP]];
        (start != 0).then_some([start, stop.max(start)])
    }

    #[inline]
    pub fn skew(&self) -> u64 {
        let first = self.0[operation::FIRST_STOP];
        self.on_gpu().map_or(0, |[start, stop]| stop.saturating_sub(first.max(start)))
    }
}
