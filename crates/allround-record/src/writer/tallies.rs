//! Counting for calls that take less time than two readings of the clock, as UCX's do.
//!
//! Each thread has rows of its own, so that it needs no atomic additions, and finds them by the call's raw arguments.
//! Every call is counted. One is timed, and leaves an event, every few microseconds; in a trace all are.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::Recorder;
use crate::format::{EventRecord, row};
use crate::{Call, Function, Kind};

const ENTRIES: usize = 4096;
/// One call in this many is timed at least. A prime does not fall in step with the program's loops.
const LONGEST_STRIDE: u8 = 31;
const STRIDE_BITS: u32 = 5;
/// The time wanted between two timed calls of a row, in readings of the clock.
const TIMED_EVERY: u64 = 1024;
/// Polls that follow each other within this many readings of the clock are a loop that does nothing else.
const SPINNING: u64 = 32;

/// One thread's way into the rows. Calls may nest, but only one thread at a time may use it, and no forked child.
pub struct Tallies<'a> {
    recorder: &'a Recorder,
    owner: Option<u16>,
    /// Open-addressed, and emptied when half full.
    entries: Box<[Tally<'a>; ENTRIES]>,
    used: Cell<usize>,
    /// The bytes sent and received since the thread's last event.
    unlogged: [Cell<u64>; 2],
}

/// A row, and when to time it. Another search may reuse it for another row.
#[repr(align(64))]
pub struct Tally<'a> {
    /// Its last word is 0 while the entry is empty.
    key: Cell<[u64; 3]>,
    row: Cell<Row<'a>>,
    /// How many calls to go before one is timed, and how many that one stands for.
    untimed: Cell<u8>,
    stride: Cell<u8>,
    /// When the last one was timed, and the thread's count of operations then.
    timed: Cell<u64>,
    operations: Cell<u32>,
}

/// Two words, so that it stays in registers.
#[derive(Clone, Copy)]
struct Row<'a> {
    words: &'a [AtomicU64; row::WORDS],
    /// From the lowest, 16 bits each: function, site, communicator, and tag as in an envelope. Then `SHARED`.
    labels: u64,
}

/// Takes the counts once recording is off.
static NOWHERE: [AtomicU64; row::WORDS] = [const { AtomicU64::new(0) }; _];

impl Row<'_> {
    const SHARED: u64 = 1 << 63;
    const NONE: Self = Self { words: &NOWHERE, labels: Self::SHARED };

    #[inline(always)]
    fn add(self, word: usize, amount: u64) {
        let counter = &self.words[word];
        if self.labels & Self::SHARED == 0 {
            counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
        } else {
            std::hint::cold_path();
            counter.fetch_add(amount, Relaxed);
        }
    }

    fn label(self, index: u32) -> u16 {
        ((self.labels & !Self::SHARED) >> (16 * index)) as u16
    }

    fn function(self) -> Function {
        Function::ALL[usize::from(self.label(0))]
    }
}

/// A call that has been counted, and may be being timed.
#[must_use]
#[derive(Clone, Copy)]
pub struct Timed<'a> {
    row: Row<'a>,
    /// 0 if it is not timed. Otherwise its start, and below that how many calls its time stands for.
    timing: u64,
}

impl Recorder {
    /// `owner` differs between all that are in use at once. Those without one share their rows. `None` without the memory.
    pub fn tallies(&self, owner: Option<u16>) -> Option<Tallies<'_>> {
        let empty = || {
            let (key, untimed, stride, timed, operations) = Default::default();
            Tally { key, row: Cell::new(Row::NONE), untimed, stride, timed, operations }
        };
        let mut entries = Vec::new();
        entries.try_reserve_exact(ENTRIES).ok()?;
        entries.resize_with(ENTRIES, empty);
        let entries = entries.into_boxed_slice().try_into().ok()?;
        Some(Tallies { recorder: self, owner, entries, used: Cell::new(0), unlogged: Default::default() })
    }
}

impl<'a> Tallies<'a> {
    /// The row of the calls with this key, whose last word is not 0. `describe` turns a new key into labels, with a
    /// tag that is the number of a [wide](Recorder::wide_tags) one.
    #[inline(always)]
    pub fn find(&self, key: [u64; 3], describe: impl FnOnce([u64; 3]) -> Call) -> &Tally<'a> {
        let tally = &self.entries[home(key)];
        let known = tally.key.get();
        if known[0] == key[0] && known[1] == key[1] && known[2] == key[2] {
            return tally;
        }
        self.find_further(key[0], key[1], key[2], describe)
    }

    /// The key comes in registers.
    #[cold]
    #[inline(never)]
    fn find_further(&self, a: u64, b: u64, c: u64, describe: impl FnOnce([u64; 3]) -> Call) -> &Tally<'a> {
        let key = [a, b, c];
        let tally = self.search(key);
        if tally.key.get()[2] != 0 {
            return tally;
        }
        let row = self.recorder.guard(|| self.row(describe(key))).flatten();
        if self.used.get() == ENTRIES / 2 {
            self.forget();
        }
        self.used.set(self.used.get() + 1);
        let tally = self.search(key);
        tally.key.set(key);
        tally.row.set(row.unwrap_or(Row::NONE));
        tally.untimed.set(0);
        tally.stride.set(1);
        tally.timed.set(0);
        tally
    }

    /// The key's entry, or the empty one where it belongs.
    #[inline(always)]
    fn search(&self, key: [u64; 3]) -> &Tally<'a> {
        let mut position = home(key);
        loop {
            let tally = &self.entries[position % ENTRIES];
            if tally.key.get() == key || tally.key.get()[2] == 0 {
                return tally;
            }
            position += 1;
        }
    }

    fn row(&self, call: Call) -> Option<Row<'a>> {
        let recorder = self.recorder;
        let private = self.owner.and_then(|owner| recorder.private_place(call, owner));
        let place = private.or_else(|| recorder.place(&call))?;
        let tag = (call.envelope.0 >> 32) as u16;
        let labels = [tag, call.communicator.label, place.site(), call.function as u16];
        let labels = labels.into_iter().fold(0, |word, label| word << 16 | u64::from(label));
        let sharing = if private.is_some() { 0 } else { Row::SHARED };
        Some(Row { words: recorder.tables.rows.get(place.row())?, labels: labels | sharing })
    }

    /// For when keys have changed their meaning.
    #[cold]
    pub fn forget(&self) {
        self.entries.iter().for_each(|tally| tally.key.set([0; 3]));
        self.used.set(0);
    }

    /// Counts a call that is about to be made. `operations` changes whenever the thread gets something done.
    #[inline(always)]
    pub fn call(&self, tally: &Tally<'a>, operations: &AtomicU32) -> Timed<'a> {
        let row = tally.row.get();
        row.add(row::CALLS, 1);
        Timed { row, timing: self.pace(tally, operations) }
    }

    /// Counts a call whose time is no loss to the program.
    pub fn untimed_call(&self, tally: &Tally<'a>) -> Timed<'a> {
        tally.row.get().add(row::CALLS, 1);
        Timed { row: tally.row.get(), timing: 0 }
    }

    /// Counts an operation that has completed outside the call that started it.
    #[inline(always)]
    pub fn arrival(&self, tally: &Tally<'a>, operations: &AtomicU32, received: u64) {
        self.outcome(tally, 0, received);
        let timing = self.pace(tally, operations);
        if timing != 0 {
            self.log(tally.row.get(), timing >> STRIDE_BITS, 0);
        }
    }

    /// Counts an operation of a call that is in progress, in a row that only its outcome could tell.
    #[inline(always)]
    pub fn outcome(&self, tally: &Tally<'a>, sent: u64, received: u64) {
        self.operation(Timed { row: tally.row.get(), timing: 0 }, sent, received);
    }

    /// Counts the call's own operation.
    #[inline(always)]
    pub fn operation(&self, call: Timed<'a>, sent: u64, received: u64) {
        call.row.add(row::OPERATIONS, 1);
        let add = |word, unlogged: &Cell<u64>, bytes| {
            if bytes != 0 {
                call.row.add(word, bytes);
                unlogged.set(unlogged.get().wrapping_add(bytes));
            }
        };
        add(row::SENT, &self.unlogged[0], sent);
        add(row::RECEIVED, &self.unlogged[1], received);
    }

    #[inline(always)]
    pub fn leave(&self, call: Timed<'a>) {
        if call.timing != 0 {
            self.time(call.row, call.timing);
        }
    }

    #[inline(always)]
    fn pace(&self, tally: &Tally<'a>, operations: &AtomicU32) -> u64 {
        let Some(untimed) = tally.untimed.get().checked_sub(1) else { return self.start_clock(tally, operations) };
        tally.untimed.set(untimed);
        0
    }

    #[cold]
    #[inline(never)]
    fn start_clock(&self, tally: &Tally<'a>, operations: &AtomicU32) -> u64 {
        let (row, reading, stride) = (tally.row.get(), self.recorder.reading(), tally.stride.get());
        let (function, operations, now) = (row.function(), operations.load(Relaxed), self.recorder.clock.now());
        let interval = now.saturating_sub(tally.timed.replace(now));
        let is_idle = tally.operations.replace(operations) == operations;
        let next = match function.kind() {
            Kind::Wait => 1,
            _ if self.recorder.trace != 0 && !is_poll(function) => 1,
            _ if interval < TIMED_EVERY * reading => (2 * stride + 1).min(LONGEST_STRIDE),
            _ if interval > 2 * TIMED_EVERY * reading * u64::from(stride) => 1,
            _ => stride,
        };
        tally.stride.set(next);
        tally.untimed.set(next - 1);
        // What lies between the polls of a spinning loop is waiting too, and not compute.
        if function.kind() == Kind::Poll && is_idle && interval < SPINNING * reading * u64::from(stride) {
            row.add(row::TICKS, interval);
            return 0;
        }
        now << STRIDE_BITS | u64::from(stride)
    }

    #[cold]
    #[inline(never)]
    fn time(&self, row: Row, timing: u64) {
        let (now, start, weight) = (self.recorder.clock.now(), timing >> STRIDE_BITS, timing % (1 << STRIDE_BITS));
        let ticks = now.saturating_sub(start).saturating_sub(self.recorder.clock_overhead);
        // One call that was interrupted must not stand for more time than there was.
        let room = now.saturating_sub(row.words[row::TICKS].load(Relaxed)).max(ticks);
        row.add(row::TICKS, ticks.saturating_mul(weight).min(room));
        if !is_poll(row.function()) || ticks > TIMED_EVERY * self.recorder.reading() {
            self.log(row, start, ticks);
        }
    }

    #[cold]
    #[inline(never)]
    fn log(&self, row: Row, start: u64, ticks: u64) {
        if !self.recorder.is_on() {
            return;
        }
        self.recorder.log(EventRecord {
            function: row.function(),
            site: row.label(1),
            communicator: row.label(2),
            thread: self.recorder.thread() as u16,
            sequence: 0,
            envelope: u64::from(row.label(3)) << 32,
            start,
            ticks,
            sent: self.unlogged[0].take(),
            received: self.unlogged[1].take(),
        });
    }
}

#[inline(always)]
fn home([a, b, c]: [u64; 3]) -> usize {
    ((a ^ b.rotate_left(21) ^ c.rotate_left(5)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - ENTRIES.ilog2()))
        as usize
}

fn is_poll(function: Function) -> bool {
    matches!(function.kind(), Kind::Poll | Kind::Probe)
}
