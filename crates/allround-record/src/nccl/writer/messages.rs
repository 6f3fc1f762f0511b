//! Sends and receives, which are counted when their group ends: each by itself, or all as one all-to-all.

use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};

use super::slots::{NO_TIMES, Slot, lower};
use super::{Call, CommunicatorRef, Recorder, Ticket, Timing};
use crate::Function;
use crate::format::halves;
use crate::nccl::layout::{SLOTS, State, Times, member, operation};
use crate::nccl::traffic;
use crate::writer::mapping::store;

/// A send or receive that has not been counted yet.
#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub call: Call,
    /// `None` if there was no room to follow it.
    pub ticket: Option<Ticket>,
}

impl Recorder {
    /// Shows that a thread is sending or receiving, before NCCL has said with whom. Connecting to the peer can hang.
    #[inline]
    pub fn announce(&self, communicator: CommunicatorRef, call: &Call) -> Option<Ticket> {
        self.try_open(communicator, call, 0, None, State::HELD)
    }

    /// Takes an announcement back, which leaves no trace.
    #[inline]
    pub fn withdraw(&self, announcement: Ticket) {
        // Pairs with the acquire in `take_slot`.
        self.slot(announcement)[operation::STATE].store(State::FREE.0, Release);
    }

    #[inline]
    pub fn message(&self, communicator: CommunicatorRef, call: &Call) -> Message {
        let number = self.members[usize::from(communicator.shared.entry)][member::MESSAGES].fetch_add(1, Relaxed) + 1;
        Message { call: *call, ticket: self.open(communicator, call, number, None, State::HELD) }
    }

    #[inline]
    pub fn count_message(&self, communicator: CommunicatorRef, message: &Message) {
        let call = &message.call;
        let tally = self.count(communicator, call, traffic(call.function, call.bytes, 1, false));
        self.release(message, halves(tally as u32 + 1, 0), 0);
    }

    pub fn count_exchange(&self, communicator: CommunicatorRef, parts: &[Message]) {
        let Some(first) = parts.first() else { return };
        let total = |function| {
            let parts = parts.iter().filter(|part| part.call.function == function);
            parts.fold(0_u64, |total, part| total.saturating_add(part.call.bytes))
        };
        let (function, moved) = (Function::NcclAlltoAll, (total(Function::NcclSend), total(Function::NcclRecv)));
        let bytes = moved.0 / (parts.len() as u64).div_ceil(2);
        let number = self.members[usize::from(communicator.shared.entry)][member::EXCHANGES].fetch_add(1, Relaxed) + 1;
        // No kernel event tells of what a rank sends to itself.
        let is_awaited = |part: &Message| part.call.peer != Some(communicator.rank);
        let awaited = || parts.iter().filter(|part| is_awaited(part));
        // The time of some parts would be taken for that of the whole.
        let is_timed = awaited().all(|part| part.call.timing.has_kernel_events() && part.ticket.is_some());
        let timing = if is_timed { Timing::Certain } else { Timing::Untimed };
        let call = Call { function, bytes, peer: None, timing, ..first.call };
        let tally = self.count(communicator, &call, moved);
        let whole = self.open(communicator, &call, number, Some(tally), State::EXCHANGE);
        let slot = whole.map(|whole| self.slot(whole));
        if let Some(slot) = slot {
            // One more for this thread, so that the exchange does not close before all parts know of it.
            let open = awaited().filter(|part| part.ticket.is_some()).count() as u64 + 1;
            slot[operation::CHANNELS].store(open, Relaxed);
        }
        for part in parts {
            let owner = whole.filter(|_| is_awaited(part)).map_or(0, |whole| u64::from(whole.0) % SLOTS as u64 + 1);
            self.release(part, owner, State::PART);
        }
        slot.inspect(|slot| self.leave_exchange(slot));
    }

    fn release(&self, message: &Message, owner: u64, flags: u64) {
        // Nothing closes an operation while it is held.
        if let Some(ticket) = message.ticket {
            self.slot(ticket)[operation::OWNER].store(owner, Relaxed);
            self.advance(ticket, |state| Some(state.0 & !State::HELD | flags));
        }
    }

    /// Stretches an exchange over one of its parts, which has closed.
    pub(super) fn add_part(&self, whole: &Slot, part: &Times) {
        let has_only_stale_stamps = State(part.0[operation::STATE]).started() != 0 && part.on_host().is_none();
        if has_only_stale_stamps {
            whole[operation::STATE].fetch_and(!State::TIMED, Relaxed);
            store(&whole[operation::HOST_START..], NO_TIMES);
        }
        if let Some([start, stop]) = part.on_gpu().filter(|_| is_timed(whole)) {
            lower(&whole[operation::FIRST_START], start);
            lower(&whole[operation::FIRST_STOP], part.0[operation::FIRST_STOP]);
            whole[operation::LAST_STOP].fetch_max(stop, Relaxed);
        }
        if let Some([start, stop]) = part.on_host().filter(|_| is_timed(whole)) {
            let earlier = |known| (known == 0 || start < known).then_some(start);
            let _ = whole[operation::HOST_START].fetch_update(Relaxed, Relaxed, earlier);
            whole[operation::HOST_STOP].fetch_max(stop, Relaxed);
        }
        self.leave_exchange(whole);
    }

    fn leave_exchange(&self, whole: &Slot) {
        if whole[operation::CHANNELS].fetch_sub(1, AcqRel) == 1 {
            whole[operation::STATE].fetch_and(!State::OPEN, AcqRel);
            self.close(whole);
        }
    }
}

fn is_timed(slot: &Slot) -> bool {
    State(slot[operation::STATE].load(Relaxed)).has(State::TIMED)
}
