//! The words of the journal. Each call's record is followed by those of its links.

use super::{EPOCHS, Link, Meeting, Message, Windows};
use crate::Function;
use crate::format::{halves, split};

pub const WORDS: usize = 4;
pub type Record = [u64; WORDS];

/// One thread's totals, and then what only its writer needs.
pub mod thread {
    pub const TICKS: usize = 0;
    pub const RECEIVING: usize = 1;
    pub const FIRST: usize = 2;
    pub const LAST: usize = 3;
    /// The part of `TICKS` that is in the slices.
    pub const SLICED: usize = 4;
    /// The [`label`](super::label) of its last call.
    pub const PREVIOUS: usize = 5;
    /// Until then no window or slice begins. It is 0 to have the call in progress considered in any case.
    pub const QUIET_UNTIL: usize = 6;
    /// Of the call in progress: how many links it has, and the longest long silence that one of them has ended. The upper
    /// half of the first word says how many of them are of untimed calls before it.
    pub const LINKS: usize = 7;
    pub const SILENCE: usize = 8;
    /// Of the polls since its last other call: their number, start, estimated ticks, last label, and last row,
    /// with `MIXED` if they had several.
    pub const POLLS: usize = 9;
    pub const POLLS_SINCE: usize = 10;
    pub const POLL_TICKS: usize = 11;
    pub const POLL_LABEL: usize = 12;
    pub const POLL_ROW: usize = 13;
    pub const MIXED: u64 = 1 << 63;
    /// The usual ticks of a poll.
    pub const POLL_COST: usize = 14;
    pub const REGION: usize = 15;
    pub const WORDS: usize = 16;
}

pub mod region {
    pub const NAME: usize = 0;
    pub const VISITS: usize = 1;
    pub const TICKS: usize = 2;
    pub const IN_CALLS: usize = 3;
    pub const WORDS: usize = 4;
}

/// A function and its site in 22 bits, which are never all zero.
#[inline(always)]
pub fn label(function: Function, site: u16) -> u64 {
    (function as u64 + 1) << 12 | u64::from(site) & 0xfff
}

pub fn unlabel(label: u64) -> Option<(Function, u16)> {
    Some((*Function::ALL.get(((label >> 12 & 0x3ff) as usize).checked_sub(1)?)?, label as u16 & 0xfff))
}

/// A call in the file's terms.
#[derive(Clone, Copy)]
pub struct CallRecord {
    pub start: u64,
    pub end: u64,
    pub gap: u64,
    pub label: u64,
    pub previous: u64,
    pub thread: u8,
    pub region: u8,
    pub length: u8,
}

const IS_CALL: u64 = 1 << 63;

/// Whether the record with this last word is a call's.
#[inline]
pub fn is_call(what: u64) -> bool {
    what & IS_CALL != 0
}

impl CallRecord {
    pub fn pack(self) -> Record {
        let [thread, region, length] = [self.thread, self.region, self.length].map(|field| u64::from(field) & 63);
        [
            self.start,
            self.end,
            self.gap,
            IS_CALL | length << 56 | region << 50 | thread << 44 | self.previous << 22 | self.label,
        ]
    }

    pub fn unpack([start, end, gap, what]: Record) -> Option<Self> {
        let [thread, region, length] = [44, 50, 56].map(|shift| (what >> shift) as u8 & 63);
        let [label, previous] = [0, 22].map(|shift| what >> shift & 0x3f_ffff);
        is_call(what).then_some(Self { start, end, gap, label, previous, thread, region, length })
    }
}

#[inline(always)]
pub fn pack_link(link: Link) -> Record {
    let message = |Message { peer, number, bytes }, time, kind| [bytes, halves(peer, number), time, kind];
    let meeting = |Meeting { communicator, sequence, function, root, ranks }, kind| {
        [communicator, sequence, halves(ranks, root.unwrap_or(u32::MAX)), (function as u64) << 8 | kind]
    };
    match link {
        Link::Posted(it) => message(it, 0, 1),
        Link::Sent(it) => message(it, 0, 2),
        Link::Blocking(it) => message(it, 0, 3),
        Link::Received(it, posted) => message(it, posted, 4),
        Link::Found(it) => message(it, 0, 5),
        Link::Joined(it) => meeting(it, 6),
        Link::Left(it) => meeting(it, 7),
        Link::Target(peer) => [0, halves(peer, 0), 0, 8],
    }
}

pub fn unpack_link([first, second, third, what]: Record) -> Option<Link> {
    let ((peer, number), (ranks, root)) = (split(second), split(third));
    let message = Message { peer, number, bytes: first };
    let meeting = || {
        let (function, root) = (*Function::ALL.get((what >> 8) as usize)?, Some(root).filter(|root| *root != u32::MAX));
        Some(Meeting { communicator: first, sequence: second, function, root, ranks })
    };
    Some(match what as u8 {
        1 => Link::Posted(message),
        2 => Link::Sent(message),
        3 => Link::Blocking(message),
        4 => Link::Received(message, third),
        5 => Link::Found(message),
        6 => Link::Joined(meeting()?),
        7 => Link::Left(meeting()?),
        8 => Link::Target(peer),
        _ => return None,
    })
}

/// In the header: a byte for each epoch's level, then `periods` and `long`.
pub const WINDOW_WORDS: usize = EPOCHS / 8 + 1;

pub fn pack_windows(windows: &Windows) -> [u64; WINDOW_WORDS] {
    let rest = halves(windows.periods.into(), windows.long.into());
    std::array::from_fn(|word| windows.levels.as_chunks().0.get(word).map_or(rest, |bytes| u64::from_le_bytes(*bytes)))
}

pub fn unpack_windows(origin: u64, words: &[u64]) -> Windows {
    let (periods, long) = split(words[WINDOW_WORDS - 1]);
    let levels = std::array::from_fn(|epoch| words[epoch / 8].to_le_bytes()[epoch % 8]);
    Windows { origin, periods: periods as u8, long: long as u8, levels }
}
