//! A communicator as the engine knows it, and the number that each of its calls gets.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use allround_plan::{Collective, Neighbors, Placement, Rank};
use allround_shm::Notice;

use super::notice::{REQUESTED, UNNUMBERED};
use crate::engine::call::{Call, Form};
use crate::engine::message::Label;

/// Some of the job's ranks, in an order of their own. Its calls must be made in one order on all of them.
pub struct Group {
    pub(crate) id: u64,
    pub(crate) rank: Rank,
    pub(crate) members: Arc<[u32]>,
    pub(crate) neighbors: OnceLock<Neighbors>,
    pub(crate) placement: Option<Arc<Placement>>,
    leniency: Option<Leniency>,
    /// Of blocking calls, and in a lenient group of the others apart from them.
    series: [Series; 2],
    /// For each rank, the [calls along the edge](super::edges) from it and to it. They change only under the engine's lock.
    edge_counts: OnceLock<Box<[[AtomicU64; 2]]>>,
}

/// Calls that are numbered in one order on all ranks. It changes only under the engine's lock.
#[derive(Default)]
struct Series {
    calls: AtomicU64,
    history: AtomicU64,
}

/// The liberties that MPI libraries let programs take, although the standard does not:
///
/// - A rank may leave out a call in which it has no data.
/// - Blocking calls and the others may come in a different order on each rank.
/// - The blocks of an allgather or alltoall may differ in size, as long as each fits its slot.
#[derive(Clone, Copy)]
pub struct Leniency {
    /// The blocking collectives in which the host sends nothing for an empty block. In the others an empty block may
    /// go to a slot that is not empty, so a rank cannot leave the call out.
    pub omits_empty_blocks: &'static [Collective],
    /// Whether the root of a nonblocking gather waits even for empty blocks.
    pub gathers_empty_blocks: bool,
}

/// What its group has made of a call.
#[derive(Clone, Copy)]
pub(crate) struct Admission {
    /// Its key is the group's id plus the call's number. Its signature is a hash of this call and all earlier ones, so
    /// that any message between two ranks exposes a past mismatch.
    pub label: Label,
    pub notice: Notice,
}

impl Group {
    /// `id` is equal on all members and never used again. `members` are indices in the node, or else
    /// [`remote_member`](crate::engine::remote_member)s, and `rank` is this process's position among them.
    pub fn new(id: u64, rank: Rank, members: Arc<[u32]>) -> Self {
        assert!((rank as usize) < members.len());
        let (neighbors, placement, leniency, series, edge_counts) = Default::default();
        Self { id: mix(id), rank, members, neighbors, placement, leniency, series, edge_counts }
    }

    /// The group for an MPI program. All members must give the same.
    pub fn with_leniency(self, leniency: Leniency) -> Self {
        Self { leniency: Some(leniency), ..self }
    }

    /// The group with its members' places, equal on all of them. One with remote members must have these.
    pub fn with_placement(self, placement: Option<Arc<Placement>>) -> Self {
        Self { placement, ..self }
    }

    /// Where its members are, unless they are all alike.
    pub fn placement(&self) -> Option<&Placement> {
        self.placement.as_deref()
    }

    /// Whether some members are on other nodes.
    #[inline]
    pub fn spans_nodes(&self) -> bool {
        self.placement.as_ref().is_some_and(|placement| placement.nodes() > 1)
    }

    /// The group with a topology, which the neighbourhood collectives need.
    pub fn with_neighbors(self, neighbors: Neighbors) -> Self {
        self.set_neighbors(neighbors);
        self
    }

    /// Gives the group its topology, unless it has one.
    pub fn set_neighbors(&self, neighbors: Neighbors) {
        self.neighbors.get_or_init(|| neighbors);
    }

    /// The topology, if one was given.
    pub fn neighbors(&self) -> Option<&Neighbors> {
        self.neighbors.get()
    }

    /// This process's rank in the group.
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// Each rank's index in the node.
    pub fn members(&self) -> &Arc<[u32]> {
        &self.members
    }

    #[inline]
    pub(crate) fn is_lenient(&self) -> bool {
        self.leniency.is_some()
    }

    /// Whether a blocking call takes no number, and is matched edge by edge.
    #[inline]
    pub(crate) fn matches_by_edge(&self, collective: Collective) -> bool {
        self.is_lenient() && collective.is_neighborhood() || self.omits_empty_blocks(collective)
    }

    #[inline]
    pub(crate) fn omits_empty_blocks(&self, collective: Collective) -> bool {
        self.leniency.is_some_and(|leniency| leniency.omits_empty_blocks.contains(&collective))
    }

    /// Whether a call needs no part of this rank, which has no data in it.
    #[inline]
    pub(crate) fn lets_skip(&self, call: &Call, form: Form) -> bool {
        use Collective::*;
        let Some(leniency) = self.leniency.filter(|_| call.is_empty() && form != Form::Persistent) else {
            return false;
        };
        // In these, a rank that has no data cannot tell whether others have, and they may be waiting for its messages.
        let is_sparse = matches!(call.collective, Gatherv | Scatterv | Alltoallv | Alltoallw);
        let is_awaited = form == Form::Nonblocking && call.collective == Gather && leniency.gathers_empty_blocks;
        !(is_sparse || call.collective.is_neighborhood() || is_awaited)
    }

    /// Counts one more call along an edge, and gives their number.
    #[inline]
    pub(crate) fn count_edge(&self, rank: Rank, is_outbound: bool) -> u64 {
        let counts = self.edge_counts.get_or_init(|| self.members.iter().map(|_| Default::default()).collect());
        let count = &counts[rank as usize][usize::from(is_outbound)];
        count.store(count.load(Relaxed) + 1, Relaxed);
        count.load(Relaxed)
    }

    /// The key from which the numbers of such a call count.
    #[inline]
    pub(crate) fn series_id(&self, call: &Notice) -> u64 {
        self.id ^ call.call & REQUESTED
    }

    /// How many calls have been made in the series that this one is not in.
    #[inline]
    pub(crate) fn calls_beside(&self, call: &Notice) -> u64 {
        self.series[usize::from(call.call & REQUESTED == 0)].calls.load(Relaxed)
    }

    /// Marks a call that is not blocking.
    #[inline]
    pub(crate) fn requested(&self, call: Notice) -> Notice {
        Notice { call: call.call | if self.is_lenient() { REQUESTED } else { 0 }, ..call }
    }

    /// Gives a call's notice the key of its number, and counts it unless it is [`UNNUMBERED`]. `digest` is the notice's.
    #[inline]
    pub(crate) fn admit(&self, call: Notice, digest: u64) -> Admission {
        let series = &self.series[usize::from(call.call & REQUESTED != 0)];
        let number = series.calls.load(Relaxed) + 1;
        let notice = Notice { key: self.series_id(&call).wrapping_add(number), ..call };
        let history = (series.history.load(Relaxed).rotate_left(23) ^ digest).wrapping_mul(ODD);
        if call.call & UNNUMBERED == 0 {
            series.calls.store(number, Relaxed);
            series.history.store(history, Relaxed);
        }
        Admission { label: Label { key: notice.key, signature: (history >> 32) as u32, number: 0 }, notice }
    }
}

impl Admission {
    /// The label of a persistent call's `start`-th run, which owes nothing to the order of starts.
    pub fn restarted(&self, start: u64) -> Label {
        Label { key: mix(self.label.key).wrapping_add(start), ..self.label }
    }
}

/// 2^64 divided by the golden ratio.
pub(crate) const ODD: u64 = 0x9e37_79b9_7f4a_7c15;

/// A bijection that leaves nearby values far apart.
pub(crate) fn mix(value: u64) -> u64 {
    (0..3).fold(!value, |value, _| (value ^ value >> 32).wrapping_mul(ODD))
}
