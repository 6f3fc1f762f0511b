//! A communicator as the engine knows it, and the identity that each of its calls gets.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use allround_plan::{Collective, Neighbors, Placement, Rank};
use allround_shm::Notice;

use super::inbox::ByKey;
use super::lock::Lock;
use super::mismatch::{self, REQUESTED, UNNUMBERED};

/// Some of the job's ranks, in an order of their own. Its calls must be made in one order on all of them.
pub struct Group {
    pub(super) id: u64,
    pub(super) rank: Rank,
    pub(super) members: Arc<[u32]>,
    pub(super) neighbors: OnceLock<Neighbors>,
    pub(super) placement: Option<Arc<Placement>>,
    leniency: Option<Leniency>,
    /// Of blocking calls, and in a lenient group of the others apart from them.
    series: [Series; 2],
    /// See [`Edges`](super::edges::Edges).
    pub(super) edge_counts: Lock<ByKey<u64>>,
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
}

/// What tells a call's messages from all others.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Identity {
    /// The group's id plus the call's number.
    pub key: u64,
    /// A hash of this call and all earlier ones, so that any message between two ranks exposes a past mismatch.
    pub signature: u32,
}

impl Group {
    /// `id` is equal on all members and never used again. `members` are indices in the node, or else
    /// [`remote_member`](super::remote_member)s, and `rank` is this process's position among them.
    pub fn new(id: u64, rank: Rank, members: Arc<[u32]>) -> Self {
        assert!((rank as usize) < members.len());
        let (neighbors, placement, leniency, series) = Default::default();
        let edge_counts = Lock::new(ByKey::default());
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
    pub(super) fn is_lenient(&self) -> bool {
        self.leniency.is_some()
    }

    /// Whether a blocking call takes no number, and is matched edge by edge.
    #[inline]
    pub(super) fn matches_by_edge(&self, collective: Collective) -> bool {
        self.is_lenient() && collective.is_neighborhood() || self.omits_empty_blocks(collective)
    }

    #[inline]
    pub(super) fn omits_empty_blocks(&self, collective: Collective) -> bool {
        self.leniency.is_some_and(|leniency| leniency.omits_empty_blocks.contains(&collective))
    }

    /// The key from which the numbers of such a call count.
    #[inline]
    pub(super) fn series_id(&self, call: &Notice) -> u64 {
        self.id ^ call.call & REQUESTED
    }

    /// How many calls have been made in the series that this one is not in.
    #[inline]
    pub(super) fn calls_beside(&self, call: &Notice) -> u64 {
        self.series[usize::from(call.call & REQUESTED == 0)].calls.load(Relaxed)
    }

    /// Marks a call that is not blocking.
    #[inline]
    pub(super) fn requested(&self, call: Notice) -> Notice {
        Notice { call: call.call | if self.is_lenient() { REQUESTED } else { 0 }, ..call }
    }

    /// Gives a call's notice the key of its number, and counts it unless it is [`UNNUMBERED`].
    #[inline]
    pub(super) fn admit(&self, call: Notice) -> (Identity, Notice) {
        let series = &self.series[usize::from(call.call & REQUESTED != 0)];
        let number = series.calls.load(Relaxed) + 1;
        let notice = Notice { key: self.series_id(&call).wrapping_add(number), ..call };
        let [what, bytes] = mismatch::essence(&notice);
        let history = (series.history.load(Relaxed).rotate_left(23) ^ what ^ bytes << 24).wrapping_mul(ODD);
        if call.call & UNNUMBERED == 0 {
            series.calls.store(number, Relaxed);
            series.history.store(history, Relaxed);
        }
        (Identity { key: notice.key, signature: (history >> 32) as u32 }, notice)
    }
}

impl Identity {
    #[inline(always)]
    pub fn with_key(self, key: u64) -> Self {
        Self { key, ..self }
    }

    /// The identity of a persistent call's `start`-th run, which owes nothing to the order of starts.
    pub fn restarted(self, start: u64) -> Self {
        Self { key: mix(self.key).wrapping_add(start), ..self }
    }
}

/// 2^64 divided by the golden ratio.
pub(super) const ODD: u64 = 0x9e37_79b9_7f4a_7c15;

/// A bijection that leaves nearby values far apart.
pub(super) fn mix(value: u64) -> u64 {
    (0..3).fold(!value, |value, _| (value ^ value >> 32).wrapping_mul(ODD))
}
