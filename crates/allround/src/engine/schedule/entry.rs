//! What the executor keeps of a call that has not ended at its start.

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use allround_reduce::FloatMode;

use super::dataflow::Operation;
use super::group::{Admission, Group};
use super::parked::Awaited;
use super::prepared::PreparedRef;
use super::user_op::Job;
use crate::engine::call::{Buffer, Fault, Outcome, Shifts, UserOp};

/// One start of a prepared call.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub shifts: Shifts,
    pub admission: Admission,
    /// The key from which its number counts.
    pub series: u64,
    /// How many calls of the group's other series came before it.
    pub calls_beside: u64,
}

impl Run {
    #[inline]
    pub fn new(group: &Group, shifts: Shifts, admission: Admission) -> Self {
        Self {
            shifts,
            admission,
            series: group.series_id(&admission.notice),
            calls_beside: group.calls_beside(&admission.notice),
        }
    }
}

pub(super) enum Phase {
    Idle,
    /// On the fast path, before this instruction.
    Parked(usize, Awaited),
    /// On the fast path, until its job has run. The job is gone while it runs, and is known by its address.
    Reducing {
        next: usize,
        address: usize,
        job: Option<Job>,
    },
    /// A tagged message that has yet to be announced or matched.
    Unmatched(Buffer),
    Dataflow(Box<Operation>),
}

/// Grounds for taking a peer's call for another than ours. They count once two audits in a row have found them,
/// since the peer's message may have come just after our last look.
#[derive(Clone, Copy)]
pub(crate) struct Suspicion {
    pub peer: u32,
    /// How many stalls the peer had posted, if the grounds are its stall.
    pub stalls: Option<u64>,
}

pub(crate) struct Entry {
    /// `None` for a tagged message, and while the entry is free.
    pub call: Option<(PreparedRef, Run)>,
    pub(super) phase: Phase,
    /// Those of all its messages: one, or one for each edge.
    pub(super) keys: Vec<u64>,
    /// What the fast path has put into scratch memory.
    pub(super) scratch: Vec<MaybeUninit<u8>>,
    /// False while it runs. Its owner reads this without the lock.
    pub done: Arc<AtomicBool>,
    /// Once it is done.
    pub result: Result<Outcome, Fault>,
    /// Whether its stall has been announced to other nodes.
    pub is_announced: bool,
    /// Whether it has moved since the last relief.
    pub(super) has_moved: bool,
    /// Whether it has got a message since its last turn.
    pub(super) is_fed: bool,
    /// Whether it is on the list of holders, which it may have stayed on from an earlier call.
    pub(super) is_holder: bool,
    pub suspicion: Option<Suspicion>,
    /// The thread that made it, if it is a blocking call.
    pub owner: Option<usize>,
    /// Whether a thread is waiting for it, and will not go on without it.
    pub blocks_caller: bool,
    /// That of the thread which started it, if it reduces.
    pub(super) mode: Option<FloatMode>,
}

impl Entry {
    pub(super) fn new() -> Self {
        let (call, keys, done, is_announced, has_moved, is_fed, suspicion, owner, blocks_caller) = Default::default();
        let (phase, scratch, result, mode, is_holder) = (Phase::Idle, Vec::new(), Ok(Outcome::default()), None, false);
        Self {
            call,
            phase,
            keys,
            scratch,
            done,
            result,
            is_announced,
            has_moved,
            is_fed,
            is_holder,
            suspicion,
            owner,
            blocks_caller,
            mode,
        }
    }

    #[inline]
    pub(super) fn operation(&mut self) -> &mut Operation {
        let Phase::Dataflow(operation) = &mut self.phase else { unreachable!("the entry is in the dataflow list") };
        operation
    }

    pub fn bound(&self) -> Option<&Operation> {
        if let Phase::Dataflow(operation) = &self.phase { Some(operation) } else { None }
    }

    pub fn is_running(&self) -> bool {
        !matches!(self.phase, Phase::Idle)
    }

    #[inline]
    pub fn spans_nodes(&self) -> bool {
        self.call.as_ref().is_some_and(|(prepared, _)| prepared.spans_nodes)
    }

    #[inline]
    pub(super) fn user_op(&self) -> Option<&Arc<dyn UserOp>> {
        self.call.as_ref()?.0.call.reducer.user_op()
    }

    /// The peers without which it cannot go on.
    pub fn awaited(&self) -> impl Iterator<Item = u32> {
        let parked = if let Phase::Parked(_, awaited) = self.phase { Some(awaited.peer()) } else { None };
        self.bound().into_iter().flat_map(Operation::awaited).chain(parked)
    }
}
