//! The journal: a bounded part of a rank's calls, each with the links that tie it to calls on other ranks.
//!
//! A call is kept if it, or the gap before it, is long or touches a *window* of time. Windows start at the same
//! instants on all ranks, so that both ends of a message are kept. docs/format.md has the rules.

pub(crate) mod layout;

use std::ops::Range;

use crate::Function;

/// How many times a run's length can double.
pub(crate) const EPOCHS: usize = 40;

/// Where a rank's time went, from its start to its end.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Journal {
    /// Ascending by end.
    pub calls: Vec<JournalCall>,
    pub links: Vec<Link>,
    pub windows: Windows,
    /// How long the library took to start, and the instant at which the program went on.
    pub startup: u64,
    pub begun: u64,
    /// The time in calls, of all threads, in each `slice` of the run. These are exact.
    pub slices: Vec<u64>,
    pub slice: u64,
    /// By their numbers.
    pub threads: Vec<ThreadTime>,
    pub regions: Vec<Region>,
}

/// A call, or a run of polls with next to nothing between them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JournalCall {
    pub function: Function,
    pub site: Option<u16>,
    /// The thread's previous call, unless this is its first.
    pub after: Option<(Function, Option<u16>)>,
    pub thread: u8,
    /// An index into [`Journal::regions`].
    pub region: Option<u8>,
    /// The binary logarithm of the longest among its duration, its gap, and a long silence that one of its links ended.
    pub length: u8,
    /// From the end of the previous call.
    pub gap: u64,
    pub start: u64,
    pub end: u64,
    /// Of [`Journal::links`].
    pub links: Range<u32>,
}

/// What ties a call to those of other ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// The call started a message.
    Posted(Message),
    /// It completed the sending of one.
    Sent(Message),
    /// It did both.
    Blocking(Message),
    /// It completed a receive, which was posted at this instant.
    Received(Message, u64),
    /// A probe saw the message.
    Found(Message),
    /// It started a collective, and completed it too if it is a blocking call.
    Joined(Meeting),
    /// It completed a nonblocking one.
    Left(Meeting),
    /// A one-sided call that may need this rank to be in MPI.
    Target(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    /// The world rank of the other end.
    pub peer: u32,
    /// Equal on both ends: a hash of communicator and tag, above the count of the pair's messages with that hash.
    pub number: u32,
    pub bytes: u64,
}

/// One run of a call that all members of a communicator make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Meeting {
    /// The id of the communicator, or one made from it for a persistent request.
    pub communicator: u64,
    pub sequence: u64,
    pub function: Function,
    pub root: Option<u32>,
    pub ranks: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ThreadTime {
    pub in_calls: u64,
    /// The part of that in calls that await messages. It is known only if threads may call concurrently.
    pub receiving: u64,
    /// The start of its first call, and the end of its last.
    pub first: u64,
    pub last: u64,
}

/// A part of the program that it has named with `MPI_Pcontrol`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Region {
    pub name: String,
    pub visits: u64,
    pub nanoseconds: u64,
    pub in_calls: u64,
}

/// Which calls are kept. Each *epoch* is as long as all before it, and has the same number of periods. A window is
/// the first 1 / 2^level of a period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Windows {
    /// The start of the recording, in nanoseconds since 1970. Periods are aligned on that axis.
    pub origin: u64,
    /// The binary logarithm of the number of periods in an epoch.
    pub periods: u8,
    /// Every call whose `length` is at least this is kept.
    pub long: u8,
    pub levels: [u8; EPOCHS],
}

impl Default for Windows {
    fn default() -> Self {
        Self { origin: 0, periods: 5, long: 17, levels: [0; EPOCHS] }
    }
}

impl Windows {
    /// The first epoch ends after 2^25 ns.
    const FIRST_EPOCH: u32 = 24;

    pub(crate) fn epoch(instant: u64) -> usize {
        (instant.max(1).ilog2().saturating_sub(Self::FIRST_EPOCH) as usize).min(EPOCHS - 1)
    }

    pub(crate) fn epoch_span(epoch: usize) -> Range<u64> {
        let start = 1 << (epoch as u32 + Self::FIRST_EPOCH);
        if epoch == 0 { 0..2 * start } else { start..start.saturating_mul(2) }
    }

    pub fn period(&self, instant: u64) -> u64 {
        1 << (Self::epoch(instant) as u32 + Self::FIRST_EPOCH - u32::from(self.periods.min(16)))
    }

    fn level(&self, instant: u64) -> u32 {
        self.levels[Self::epoch(instant)].min(63).into()
    }

    /// The highest level at which a window touches this span.
    pub(crate) fn depth(&self, from: u64, to: u64) -> u32 {
        let period = self.period(to);
        match self.origin.wrapping_add(from) % period {
            phase if phase.saturating_add(to.saturating_sub(from)) >= period => u64::BITS,
            phase => phase.leading_zeros() - (period - 1).leading_zeros(),
        }
    }

    pub(crate) fn touches(&self, from: u64, to: u64) -> bool {
        self.depth(from, to) >= self.level(to)
    }

    /// When the window that holds this instant ends, at the earliest. `None` between windows.
    pub(crate) fn end_of_window(&self, instant: u64) -> Option<u64> {
        let period = self.period(instant);
        let left = (period >> self.level(instant)).saturating_sub(self.origin.wrapping_add(instant) % period);
        self.touches(instant, instant).then(|| (instant + left).min(Self::epoch_span(Self::epoch(instant)).end))
    }

    /// When the next window starts, at the earliest.
    pub(crate) fn next(&self, instant: u64) -> u64 {
        let period = self.period(instant);
        (instant + period - self.origin.wrapping_add(instant) % period).min(Self::epoch_span(Self::epoch(instant)).end)
    }

    /// How many calls this one stands for. That is none if it was kept only for the sake of others.
    pub fn weight(&self, call: &JournalCall) -> f64 {
        match call.length >= self.long {
            true => 1.0,
            false if self.touches(call.end, call.end) => f64::from(self.level(call.end)).exp2(),
            false => 0.0,
        }
    }
}

/// What the kernel says of a process, since its recording began.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resources {
    /// Nanoseconds on a core, of all threads and of the one that started the library.
    pub cpu: u64,
    pub main_cpu: u64,
    /// Nanoseconds in which that thread could have run, and had no core.
    pub core_wait: u64,
    pub most_threads: u32,
    pub peak_bytes: u64,
    /// The CPUs that it may use, as the kernel lists them: `0-3,8`.
    pub affinity: String,
}
