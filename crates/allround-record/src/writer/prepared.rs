//! A call in the words that the file takes, worked out once for however many times it is made.

use super::Recorder;
use super::rows::Place;
use crate::format::{pack_arguments, peer};
use crate::{Arguments, Call, CommunicatorRef, Form, Function, Kind, Peer};

/// For [`Recorder::begin`] of the recorder that made it.
#[derive(Clone, Copy)]
pub struct Prepared {
    pub(super) place: Place,
    /// As [`pack_arguments`] gives them, less the sequence number.
    pub(super) what: u64,
    pub(super) envelope: u64,
    pub(super) bytes: u64,
    pub(super) communicator: CommunicatorRef,
    pub(super) moved: Moved,
    pub(super) function: Function,
    pub(super) is_ordered: bool,
    pub(super) may_be_sampled: bool,
    pub(super) synchronizes: bool,
}

/// What a call adds to the totals of its row and of its peer.
#[derive(Clone, Copy)]
pub(super) struct Moved {
    pub sent: u64,
    pub received: u64,
    /// Out of range where no peer's totals change.
    pub peer: u32,
    /// The word of those totals that counts it.
    pub word: u8,
    pub is_operation: bool,
}

impl Moved {
    pub const NOTHING: Self = Self { sent: 0, received: 0, peer: u32::MAX, word: 0, is_operation: false };

    #[inline(always)]
    pub fn of(call: &Call) -> Self {
        let word = match call.function.kind() {
            Kind::Send => Some(peer::SENT),
            Kind::Receive => Some(peer::RECEIVED),
            Kind::Exchange => Some(if call.incoming { peer::RECEIVED } else { peer::SENT }),
            Kind::OneSided => Some(peer::ONE_SIDED),
            _ => None,
        };
        let (peer, word) = match (call.peer, word) {
            (Peer::Rank(rank), Some(word)) => (rank, word as u8),
            _ => (u32::MAX, 0),
        };
        let moved = Self { sent: call.sent, received: call.received, peer, word, is_operation: true };
        if call.size.is_some() { moved } else { Self::NOTHING }
    }
}

impl Recorder {
    /// `None` when recording is off.
    #[inline(always)]
    pub fn prepare(&self, call: &Call) -> Option<Prepared> {
        let (place, function) = (self.is_on().then(|| self.place(call))??, call.function);
        let [what, _, _, envelope, bytes] = pack_arguments(&arguments(call, 0));
        let is_ordered = function.is_ordered() && call.communicator.entry != 0;
        let blocks = !matches!(function.kind(), Kind::Collective(_, Form::Nonblocking | Form::Persistent));
        Some(Prepared {
            place,
            what,
            envelope,
            bytes,
            communicator: call.communicator,
            moved: Moved::of(call),
            function,
            is_ordered,
            may_be_sampled: is_ordered && blocks && call.communicator.ranks > 1,
            synchronizes: function.synchronizes() && (function == Function::Barrier || call.size != Some(0)),
        })
    }
}

#[inline(always)]
pub(super) fn arguments(call: &Call, sequence: u64) -> Arguments {
    Arguments {
        function: call.function,
        communicator: (call.communicator != CommunicatorRef::NONE).then_some(call.communicator.id),
        sequence: (sequence != 0).then_some(sequence),
        peer: call.peer,
        tag: call.tag,
        op: call.op,
        bytes: call.size.unwrap_or(call.sent.max(call.received)),
    }
}
