//! Adds an operation's time to the totals and frees its slot: when its last channel ends, or when no more will come.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::Recorder;
use super::slots::Slot;
use crate::format::{SampleRecord, communicator, header, pack_envelope, sealed, split};
use crate::nccl::layout::{Key, State, Times, What, head, member, operation, tally, unpack_label};
use crate::nccl::{is_message, sample_sequence};
use crate::writer::catalog::LABELLED_COMMUNICATORS;
use crate::writer::mapping::store;
use crate::writer::sampler;
use crate::{Function, Peer, SizeClass, Tag, sample_depth};

/// How long further channels are waited for, in nanoseconds. NCCL can announce more than it runs.
const CHANNEL_PATIENCE: u64 = 1_000_000_000;
/// How long a launch is waited for. It may be held up behind the replays of a graph.
const LAUNCH_PATIENCE: u64 = 10_000_000_000;

impl Recorder {
    /// The caller has taken the slot out of the open state, and so is alone with it.
    #[inline(never)]
    pub(super) fn close(&self, slot: &Slot) {
        let mut words = slot.each_ref().map(|word| word.load(Relaxed));
        // Pairs with the acquire in `take_slot`.
        slot[operation::STATE].store(State::FREE.0, Release);
        let Some(what) = What::unpack(words[operation::WHAT]) else { return };
        // Pairs with the acquire in `follow`.
        words[operation::POSITION] = self.file.tables.header()[header::EVENTS].fetch_add(1, Release);
        store(&self.log[words[operation::POSITION] as usize % self.log.len()], sealed(words));
        self.count_closed(what.entry, what.function);

        let (state, times) = (State(words[operation::STATE]), Times(&words));
        let (tally, whole) = split(words[operation::OWNER]);
        if state.has(State::LAUNCHED) && times.on_host().is_some() {
            self.members[usize::from(what.entry)][member::LATEST].store(words[operation::ENQUEUED], Relaxed);
        }
        if let Some(whole) = whole.checked_sub(1) {
            self.add_part(&self.slots[whole as usize], &times);
        }
        let Some(tally) = tally.checked_sub(1).map(|index| &self.tallies[index as usize]) else { return };
        let span = times.on_gpu().or(times.on_host());
        let charged = span.map(|span| self.charge(what.entry, span));
        if let Some(charged) = charged {
            tally[tally::TIMED].fetch_add(1, Relaxed);
            let weight = if what.sampled { self.head()[head::SAMPLE_EVERY].load(Relaxed).max(1) } else { 1 };
            tally[tally::NANOSECONDS].fetch_add(weight.saturating_mul(charged), Relaxed);
            tally[tally::WEIGHT].fetch_add(weight, Relaxed);
            // Horvitz and Thompson's estimate.
            let variance = (weight as f64 - 1.0) * weight as f64 * (charged as f64 / 1e3).powi(2);
            tally[tally::VARIANCE].fetch_add(variance as u64, Relaxed);
            if times.on_gpu().is_none() {
                self.head()[head::TIMED_ON_HOST].fetch_add(1, Relaxed);
            }
        }
        if is_message(what.function) {
            return;
        }
        if state.has(State::LAUNCHED) {
            self.count_algorithm(what, &times, charged);
        }
        if let Some([start, stop]) = span {
            self.count_duration(what.function, SizeClass::of(words[operation::BYTES]), stop - start);
            self.sample(what, &words, stop - start);
        }
    }

    #[inline]
    pub(super) fn count_closed(&self, entry: u16, function: Function) {
        // Pairs with the acquire in `follow`: whoever sees the count finds the operation in the log, or overwritten.
        self.members[usize::from(entry)][member::CLOSED + usize::from(is_message(function))].fetch_add(1, Release);
    }

    /// The part of a span that the totals do not hold yet. Operations that share a kernel have nearly the same one.
    #[inline]
    fn charge(&self, entry: u16, [start, stop]: [u64; 2]) -> u64 {
        let busy = &self.members[usize::from(entry)][member::BUSY..];
        let (from, to) = (busy[0].load(Relaxed), busy[1].load(Relaxed));
        let shared = stop.min(to).saturating_sub(start.max(from));
        store(busy, if shared == 0 { [start, stop] } else { [start.min(from), stop.max(to)] });
        stop - start - shared
    }

    #[inline]
    fn count_algorithm(&self, what: What, times: &Times, charged: Option<u64>) {
        let (bytes, skew) = (times.0[operation::BYTES], times.skew());
        let record = &self.tallies[self.tally(Key {
            by_algorithm: true,
            function: what.function,
            size: Some(SizeClass::of(bytes)),
            communicator: if usize::from(what.entry) <= LABELLED_COMMUNICATORS { what.entry } else { 0 },
            label: u32::from(what.algorithm) << 8 | u32::from(what.protocol),
        })];
        record[if charged.is_some() { tally::TIMED } else { tally::UNTIMED }].fetch_add(1, Relaxed);
        let Some(charged) = charged else { return };
        record[tally::BYTES].fetch_add(bytes, Relaxed);
        record[tally::NANOSECONDS].fetch_add(charged, Relaxed);
        if skew != 0 {
            record[tally::SKEW].fetch_add(skew, Relaxed);
            if skew > record[tally::LARGEST_SKEW].load(Relaxed) {
                record[tally::LARGEST_SKEW].fetch_max(skew, Relaxed);
            }
            if let Some([operations, lag]) = self.lags.get(times.0[operation::LAST_CHANNEL] as usize) {
                operations.fetch_add(1, Relaxed);
                lag.fetch_add(skew, Relaxed);
            }
        }
    }

    /// If another thread has the sample, this operation stays out of it.
    #[inline]
    fn sample(&self, what: What, words: &[u64; operation::WORDS], ticks: u64) {
        let (function, site, communicator) = (what.function, what.entry, words[operation::COMMUNICATOR]);
        let is_exchange = State(words[operation::STATE]).has(State::EXCHANGE);
        let number = words[if is_exchange { operation::NUMBER } else { operation::SEQUENCE }];
        let sequence = sample_sequence(function, number, is_exchange);
        let tables = &self.file.tables;
        if function.is_ordered()
            && sampler::takes(tables, site, sample_depth(communicator, sequence))
            && let Ok(mut books) = self.file.books.try_lock()
        {
            let (ranks, label) = split(words[operation::PLACE]);
            // The sample's own site is the communicator, so the call's takes the place of a tag.
            let (caller, root) = unpack_label(label);
            let envelope = pack_envelope(root.map_or(Peer::None, Peer::Rank), Tag::Value(caller.into()));
            let (synchronizing, start) = (function.synchronizes(), words[operation::HOST_START]);
            let sample =
                SampleRecord { communicator, sequence, function, synchronizing, site, ranks, envelope, start, ticks };
            books.sampler.keep(tables, sample);
        }
    }

    /// Returns whether it closed the operation. A held one belongs to its group, and an exchange to its parts.
    fn close_if(&self, slot: &Slot, test: impl FnOnce(State) -> bool) -> bool {
        let state = State(slot[operation::STATE].load(Acquire));
        let closes = state.has(State::OPEN)
            && !state.has(State::HELD | State::EXCHANGE)
            && test(state)
            && slot[operation::STATE].compare_exchange(state.0, state.0 & !State::OPEN, AcqRel, Relaxed).is_ok();
        if closes {
            self.close(slot);
        }
        closes
    }

    pub(super) fn entry_of(&self, slot: &Slot) -> usize {
        What::unpack(slot[operation::WHAT].load(Relaxed)).map_or(0, |what| what.entry.into())
    }

    /// Whether the GPU has run something later on the operation's communicator, whose kernels run in order.
    fn was_passed(&self, slot: &Slot, time: u64) -> bool {
        self.members[self.entry_of(slot)][member::LATEST].load(Relaxed) > time
    }

    /// Makes room at the cost of an operation that is probably over. One that waits for the GPU stays.
    #[cold]
    pub(super) fn evict(&self, slot: &Slot) -> bool {
        self.close_if(slot, |state| match state.started() {
            0 if state.has(State::LAUNCHED) => {
                let returned = slot[operation::RETURNED].load(Relaxed) >> 10;
                returned != 0 && self.was_passed(slot, returned)
            }
            _ => !state.is_running(),
        })
    }

    /// Closes the operations whose next step is long overdue. To be called now and then.
    pub fn close_overdue(&self) {
        self.time.refine();
        let now = self.now();
        let is_older = |time: u64, patience| now.saturating_sub(time) > patience;
        for slot in self.oldest_first() {
            let time = |word: usize| slot[word].load(Relaxed);
            self.close_if(slot, |state| match state.started() {
                0 if state.has(State::LAUNCHED) => {
                    let returned = time(operation::RETURNED) >> 10;
                    returned != 0 && is_older(returned, CHANNEL_PATIENCE) && self.was_passed(slot, returned)
                }
                0 => {
                    is_older(time(operation::CALLED), LAUNCH_PATIENCE) && self.was_passed(slot, time(operation::CALLED))
                }
                _ => !state.is_running() && is_older(time(operation::HOST_STOP), CHANNEL_PATIENCE),
            });
        }
    }

    /// Closes what is not running, on one communicator or on all. Returns whether nothing at all is running.
    pub(super) fn close_idle_on(&self, communicator: Option<u64>) -> bool {
        let is_running = |slot: &Slot| State(slot[operation::STATE].load(Relaxed)).is_running();
        let is_concerned =
            |slot: &Slot| communicator.is_none_or(|id| slot[operation::COMMUNICATOR].load(Relaxed) == id);
        // What waits behind a kernel that hangs helps to explain the hang.
        let hangs = self.slots.iter().any(|slot| is_running(slot) && is_concerned(slot));
        for slot in self.oldest_first() {
            self.close_if(slot, |state| is_concerned(slot) && !state.is_running() && (!hangs || state.started() != 0));
        }
        !self.slots.iter().any(is_running)
    }

    pub(super) fn close_abandoned(&self) {
        let is_freed =
            |slot| self.file.tables.communicators[self.entry_of(slot)][communicator::FREED].load(Relaxed) != 0;
        for slot in self.oldest_first() {
            self.close_if(slot, |_| is_freed(slot));
        }
    }

    fn oldest_first(&self) -> impl Iterator<Item = &Slot> {
        let (newer, older) = self.slots.split_at(self.head()[head::TICKETS].load(Relaxed) as usize % self.slots.len());
        older.iter().chain(newer)
    }
}
