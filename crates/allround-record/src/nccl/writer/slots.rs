//! Follows an operation from its call, through its launch, to the end of its last channel.
//!
//! The steps come from different threads, and some never come, or come when the slot has long had another use.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::{Call, CommunicatorRef, Doubt, Name, Recorder, Timing};
use crate::format::halves;
use crate::nccl::layout::{SLOTS, State, What, channel, head, operation, pack_label};
use crate::nccl::traffic;
use crate::writer::mapping::store;

/// How many slots are tried before an operation goes without one.
const ATTEMPTS: usize = 4;
/// NCCL's most, which is the room for an operation that does not say how many it has.
const MOST_CHANNELS: u8 = 64;

/// The position of a channel whose stamps are an earlier operation's.
const STALE: u8 = u8::MAX;

/// An operation's words from its start on the host to its last stop, before any channel has run.
pub(super) const NO_TIMES: [u64; 5] = [0, 0, u64::MAX, u64::MAX, 0];

pub(super) type Slot = [AtomicU64; operation::WORDS];

/// Names an operation while it is open. Its slot is the number's remainder, so an old ticket fits no slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(pub u32);

/// What NCCL made of a call.
#[derive(Clone, Copy, Debug, Default)]
pub struct Launch {
    /// For a collective that got none when it was called.
    pub number: Option<u64>,
    pub sequence: Option<u64>,
    pub algorithm: Name,
    pub protocol: Name,
    /// How many channels will run: 0 if that is not known, and `None` if no kernel runs it.
    pub channels: Option<u8>,
}

impl Recorder {
    /// Counts a collective, and follows it if there is room. Its number may be left to its launch.
    #[inline]
    pub fn collective(&self, communicator: CommunicatorRef, call: &Call, number: u64) -> Option<Ticket> {
        let bytes = traffic(call.function, call.bytes, communicator.ranks(), call.peer == Some(communicator.rank));
        let tally = self.count(communicator, call, bytes);
        if call.timing == Timing::Skipped {
            self.head()[head::SKIPPED].fetch_add(1, Relaxed);
        }
        self.open(communicator, call, number, Some(tally), 0)
    }

    #[inline]
    pub(super) fn open(
        &self,
        communicator: CommunicatorRef,
        call: &Call,
        number: u64,
        tally: Option<usize>,
        flags: u64,
    ) -> Option<Ticket> {
        let ticket = self.try_open(communicator, call, number, tally, flags);
        if ticket.is_none() {
            self.count_closed(communicator.shared.entry, call.function);
        }
        ticket
    }

    #[inline]
    pub(super) fn try_open(
        &self,
        communicator: CommunicatorRef,
        call: &Call,
        number: u64,
        tally: Option<usize>,
        flags: u64,
    ) -> Option<Ticket> {
        let (entry, (slot, taken)) = (communicator.shared.entry, (0..ATTEMPTS).find_map(|_| self.take_slot())?);
        let (function, name, datatype) = (call.function, call.name.0, call.datatype.0);
        let mut words = [0; operation::POSITION];
        words[operation::STATE] = taken.0;
        words[operation::WHAT] = What {
            function,
            entry,
            name,
            datatype,
            algorithm: 0,
            protocol: 0,
            sampled: call.timing == Timing::Sampled,
        }
        .pack();
        words[operation::COMMUNICATOR] = communicator.id();
        words[operation::PLACE] = halves(communicator.ranks(), pack_label(call.site, call.peer));
        words[operation::BYTES] = call.bytes;
        words[operation::NUMBER] = number;
        words[operation::CALLED] = call.called.unwrap_or_else(|| self.now());
        words[operation::FIRST_START] = u64::MAX;
        words[operation::FIRST_STOP] = u64::MAX;
        words[operation::OWNER] = halves(tally.map_or(0, |tally| tally as u32 + 1), 0);
        store(slot, words);
        let timed = if call.timing.has_kernel_events() { State::TIMED } else { 0 };
        // Pairs with the acquire in `advance`.
        slot[operation::STATE].store(taken.0 | State::OPEN | timed | flags, Release);
        Some(Ticket(taken.ticket()))
    }

    #[inline(always)]
    fn take_slot(&self) -> Option<(&Slot, State)> {
        let ticket = self.head()[head::TICKETS].fetch_add(1, Relaxed) as u32;
        let (slot, taken) = (self.slot(Ticket(ticket)), State(halves(ticket, 0) | State::TAKEN));
        // Pairs with the release in `close`.
        let take = || slot[operation::STATE].compare_exchange(State::FREE.0, taken.0, Acquire, Relaxed).is_ok();
        (take() || (self.evict(slot) && take())).then_some((slot, taken))
    }

    #[inline(always)]
    pub(super) fn slot(&self, ticket: Ticket) -> &Slot {
        &self.slots[ticket.0 as usize % SLOTS]
    }

    /// The slot and its state, if the ticket is still good.
    #[inline(always)]
    pub(super) fn peek(&self, ticket: Ticket) -> Option<(&Slot, State)> {
        let slot = self.slot(ticket);
        let state = State(slot[operation::STATE].load(Acquire));
        (state.has(State::OPEN) && state.ticket() == ticket.0).then_some((slot, state))
    }

    /// Changes an open operation's state, and closes it if that completes it. Returns the state before.
    #[inline(always)]
    pub(super) fn advance(&self, ticket: Ticket, change: impl Fn(State) -> Option<u64>) -> Option<State> {
        let (slot, mut after) = (self.slot(ticket), State::FREE);
        let before = slot[operation::STATE].fetch_update(AcqRel, Acquire, |word| {
            let state = Some(State(word)).filter(|state| state.has(State::OPEN) && state.ticket() == ticket.0)?;
            after = State(change(state)?);
            after.0 &= if after.is_complete() { !State::OPEN } else { !0 };
            Some(after.0)
        });
        let before = State(before.ok()?);
        if !after.has(State::OPEN) {
            self.close(slot);
        }
        Some(before)
    }

    #[inline]
    pub fn launch(&self, ticket: Ticket, launch: &Launch) {
        let announced = u64::from(launch.channels.unwrap_or(0)) * State::ONE_ANNOUNCED;
        let kept = if launch.channels.is_some() { !0 } else { !State::TIMED };
        let change =
            |state: State| (!state.has(State::LAUNCHED)).then_some(state.0 & kept | State::LAUNCHED | announced);
        let Some(before) = self.advance(ticket, change) else { return };
        let slot = self.slot(ticket);
        let Some(what) = What::unpack(slot[operation::WHAT].load(Relaxed)) else { return };
        slot[operation::ENQUEUED].store(self.now(), Relaxed);
        slot[operation::WHAT]
            .store(What { algorithm: launch.algorithm.0, protocol: launch.protocol.0, ..what }.pack(), Relaxed);
        slot[operation::SEQUENCE].store(launch.sequence.map_or(0, |sequence| sequence.wrapping_add(1)), Relaxed);
        if let Some(number) = launch.number {
            slot[operation::NUMBER].store(number, Relaxed);
        }
        if let Some(channels) = launch.channels.filter(|_| before.has(State::TIMED)) {
            let room = u64::from(if channels == 0 { MOST_CHANNELS } else { channels });
            slot[operation::CHANNELS].store(self.head()[head::CHANNELS].fetch_add(room, Relaxed) << 8 | room, Relaxed);
        }
    }

    /// NCCL has put the operation on its stream. Its channels may be yet to start, or all over.
    #[inline]
    pub fn enqueued(&self, ticket: Ticket) {
        if let Some((slot, state)) = self.peek(ticket) {
            slot[operation::RETURNED].store(self.now() << 10 | state.callbacks(), Relaxed);
            if !state.has(State::TIMED) {
                self.advance(ticket, |state| Some(state.0 | State::RETURNED));
            }
        }
    }

    /// Whether NCCL has reported stale stamps on the communicator.
    #[inline]
    pub fn has_lagged(&self, communicator: CommunicatorRef) -> bool {
        self.stamps.has_lagged(communicator.shared.entry)
    }

    /// Returns the channel's position in the operation. A stamp of 0 is none.
    #[inline]
    pub fn channel_started(&self, ticket: Ticket, id: u8, stamp: u64, doubt: Doubt) -> Option<u8> {
        let ((slot, _), now) = (self.peek(ticket)?, self.now());
        let (entry, called) = (self.entry_of(slot) as u16, slot[operation::CALLED].load(Relaxed));
        let is_stale = doubt != Doubt::None && self.stamps.is_stale((entry, id), stamp, [called, now]);
        // Its events then say nothing of whether the GPU has come to it.
        let kept = if is_stale { !State::TIMED } else { !0 };
        let may_start = |state: State| state.has(State::LAUNCHED) && state.started() < STALE;
        let before = self.advance(ticket, |state| may_start(state).then_some((state.0 & kept) + State::ONE_STARTED))?;
        if is_stale {
            return Some(STALE);
        }
        let position = before.started();
        // Where the host runs ahead, an earlier kernel's stamps are later than the call. They end before the true ones.
        if doubt == Doubt::Strong
            && !before.is_running()
            && (1..stamp).contains(&slot[operation::LAST_STOP].load(Relaxed))
        {
            store(&slot[operation::HOST_START..], NO_TIMES);
        }
        if slot[operation::HOST_START].load(Relaxed) == 0 {
            slot[operation::HOST_START].store(now, Relaxed);
        }
        lower(&slot[operation::FIRST_START], stamp);
        if let Some(record) = self.channel(slot, position) {
            store(record, [halves(ticket.0, 0) | before.callbacks() << 8 | u64::from(id), stamp, 0]);
        }
        Some(position)
    }

    /// Notes the GPU's time at a channel's end, which comes just before [`channel_stopped`](Self::channel_stopped).
    #[inline]
    pub fn channel_stamped(&self, ticket: Ticket, position: u8, stamp: u64) {
        let Some((slot, state)) = self.peek(ticket).filter(|_| position != STALE) else { return };
        // A long wait gives other operations the time to go round the ring.
        let is_own = |record: &&[AtomicU64; _]| (record[channel::TAG].load(Relaxed) >> 32) as u32 == ticket.0;
        let id = self.channel(slot, position).filter(is_own).map(|record| {
            let tag = record[channel::TAG].load(Relaxed);
            record[channel::TAG].store(tag | state.callbacks() << 20, Relaxed);
            record[channel::STOP].store(stamp, Relaxed);
            tag & 0xff
        });
        lower(&slot[operation::FIRST_STOP], stamp);
        if stamp > slot[operation::LAST_STOP].load(Relaxed) {
            slot[operation::LAST_STOP].store(stamp, Relaxed);
            slot[operation::LAST_CHANNEL].store(id.unwrap_or(u64::MAX), Relaxed);
        }
    }

    #[inline]
    pub fn channel_stopped(&self, ticket: Ticket) {
        self.advance(ticket, |state| {
            let after = State(state.is_running().then_some(state.0 + State::ONE_STOPPED)?);
            // Any end that leaves no channel running may be the last.
            if !after.is_running() {
                self.slot(ticket)[operation::HOST_STOP].store(self.now(), Relaxed);
            }
            Some(after.0)
        });
    }

    #[inline(always)]
    fn channel(&self, slot: &Slot, position: u8) -> Option<&[AtomicU64; channel::WORDS]> {
        let (block, capacity) = (slot[operation::CHANNELS].load(Relaxed), self.channels.len() as u64);
        let index = (block >> 8) + u64::from(position);
        // Only a trace's ring is of a size that needs a division.
        let index = if capacity.is_power_of_two() { index & (capacity - 1) } else { index % capacity };
        self.channels.get(index as usize).filter(|_| position < block as u8)
    }
}

/// NCCL reports all channels of a communicator on one thread, so the stamps need no atomic update.
#[inline(always)]
pub(super) fn lower(least: &AtomicU64, value: u64) {
    if value != 0 && value < least.load(Relaxed) {
        least.store(value, Relaxed);
    }
}
