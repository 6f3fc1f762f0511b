//! A communicator as the engine knows it, and the identity that each of its calls gets.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use allround_plan::{Neighbors, Placement, Rank};
use allround_shm::Notice;

/// Some of the job's ranks, in an order of their own. Its calls must be made in one order on all of them.
pub struct Group {
    pub(super) id: u64,
    pub(super) rank: Rank,
    pub(super) members: Arc<[u32]>,
    pub(super) neighbors: OnceLock<Neighbors>,
    pub(super) placement: Option<Arc<Placement>>,
    /// These two change only under the engine's lock.
    calls: AtomicU64,
    history: AtomicU64,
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
        let (calls, history) = Default::default();
        Self { id: mix(id), rank, members, neighbors: OnceLock::new(), placement: None, calls, history }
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

    /// Counts a call, whose notice lacks its key.
    #[inline]
    pub(super) fn admit(&self, call: Notice) -> (Identity, Notice) {
        let number = self.calls.load(Relaxed) + 1;
        self.calls.store(number, Relaxed);
        let notice = Notice { key: self.id.wrapping_add(number), ..call };
        let history = (self.history.load(Relaxed).rotate_left(23) ^ notice.call ^ notice.bytes << 24).wrapping_mul(ODD);
        self.history.store(history, Relaxed);
        (Identity { key: notice.key, signature: (history >> 32) as u32 }, notice)
    }
}

impl Identity {
    /// The identity of a persistent call's `start`-th run, which owes nothing to the order of starts.
    pub fn restarted(self, start: u64) -> Self {
        Self { key: mix(self.key).wrapping_add(start), ..self }
    }
}

/// 2^64 divided by the golden ratio.
pub(super) const ODD: u64 = 0x9e37_79b9_7f4a_7c15;

/// A bijection that leaves nearby values far apart.
fn mix(value: u64) -> u64 {
    (0..3).fold(!value, |value, _| (value ^ value >> 32).wrapping_mul(ODD))
}
