//! The bound on what a rank copies aside of messages that it cannot use yet.
//!
//! Over the budget, the peers with a real share of it are *congested*. Each lane of a congested peer asks before it
//! sends, so a stream that this rank is reading goes on, and only the others wait.

use std::time::{Duration, Instant};

use super::inbox::ByKey;
use super::transport::Transport;

/// About what keeping a message takes besides its bytes.
const OVERHEAD: usize = 256;

/// How long a full backlog must have held up small messages before its budget is doubled.
const DEADLOCK_AFTER: Duration = Duration::from_millis(100);

pub(super) struct Backlog {
    usual_budget: usize,
    budget: usize,
    /// By peer: messages of calls that have not started here, and copies that running calls have yet to use.
    early: ByKey<usize>,
    stashed: ByKey<usize>,
    total: usize,
    congested: Vec<u32>,
    /// Since when it has been full and none of it has been used.
    stuck_since: Option<Instant>,
}

impl Backlog {
    pub const BUDGET: usize = 8 << 20;

    pub fn new(budget: usize) -> Self {
        let (early, stashed, total, congested, stuck_since) = Default::default();
        Self { usual_budget: budget, budget, early, stashed, total, congested, stuck_since }
    }

    pub fn add_early(&mut self, peer: u32, bytes: usize, transport: &mut impl Transport) {
        *self.early.entry(peer.into()).or_default() += bytes + OVERHEAD;
        self.total += bytes + OVERHEAD;
        self.judge(peer, transport);
    }

    pub fn remove_early(&mut self, peer: u32, bytes: usize) {
        self.early.entry(peer.into()).and_modify(|share| *share -= bytes + OVERHEAD);
        self.total -= bytes + OVERHEAD;
        self.stuck_since = None;
    }

    #[inline]
    pub fn has_congestion(&self) -> bool {
        !self.congested.is_empty()
    }

    /// Takes stock of the running calls' copies, given as peer and bytes, and tells the peers what has changed.
    pub fn review(&mut self, stashes: impl Iterator<Item = (u32, usize)>, transport: &mut impl Transport) {
        self.total -= self.stashed.drain().map(|(_, bytes)| bytes).sum::<usize>();
        for (peer, bytes) in stashes.filter(|&(_, bytes)| bytes > 0) {
            *self.stashed.entry(peer.into()).or_default() += bytes;
            self.total += bytes;
        }
        if self.total <= self.usual_budget {
            self.budget = self.usual_budget;
        }
        (0..self.congested.len()).rev().for_each(|position| self.judge(self.congested[position], transport));
        if self.total > self.budget {
            Vec::from_iter(self.stashed.keys().copied())
                .into_iter()
                .for_each(|peer| self.judge(peer as u32, transport));
        }
    }

    /// For when a peer's small message is held up while this rank waits too. The program may then be counting on the
    /// buffering that MPI libraries give such messages without limit.
    pub fn give_way(&mut self, now: Instant) {
        if self.has_congestion() && now - *self.stuck_since.get_or_insert(now) > DEADLOCK_AFTER {
            self.budget = self.budget.saturating_mul(2);
            self.stuck_since = None;
        }
    }

    fn judge(&mut self, peer: u32, transport: &mut impl Transport) {
        let share = |of: &ByKey<usize>| of.get(&peer.into()).copied().unwrap_or(0);
        let is_congested = self.total > self.budget && share(&self.early) + share(&self.stashed) > self.budget / 64;
        match (self.congested.iter().position(|&other| other == peer), is_congested) {
            (None, true) => self.congested.push(peer),
            (Some(position), false) => _ = self.congested.swap_remove(position),
            _ => return,
        }
        transport.set_congested(peer, is_congested);
    }
}
