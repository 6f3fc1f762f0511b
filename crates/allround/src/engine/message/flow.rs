//! Flow control: the bound on what a rank copies aside of messages that it cannot use yet.
//!
//! Over the budget, the peers with a real share of it are *congested*. Each stream of a congested peer asks before it
//! sends, so a stream that this rank is reading goes on, and only the others wait.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::engine::transport::Channel;

const BUDGET: usize = 8 << 20;

/// About what keeping a message takes besides its bytes.
const OVERHEAD: usize = 256;

/// How long a full backlog must have held up small messages before its budget is doubled.
const DEADLOCK_AFTER: Duration = Duration::from_millis(100);

pub(crate) struct Backlog {
    usual_budget: usize,
    budget: usize,
    /// By peer: messages of calls that have not started here, and copies that running calls have yet to use.
    unexpected: FxHashMap<u32, usize>,
    stashed: FxHashMap<u32, usize>,
    total: usize,
    congested: Vec<u32>,
    /// Since when it has been full and none of it has been used.
    stuck_since: Option<Instant>,
}

impl Default for Backlog {
    fn default() -> Self {
        Self::new(BUDGET)
    }
}

impl Backlog {
    pub fn new(budget: usize) -> Self {
        let (unexpected, stashed, total, congested, stuck_since) = Default::default();
        Self { usual_budget: budget, budget, unexpected, stashed, total, congested, stuck_since }
    }

    pub fn add_unexpected(&mut self, peer: u32, bytes: usize, channel: &mut impl Channel) {
        *self.unexpected.entry(peer).or_default() += bytes + OVERHEAD;
        self.total += bytes + OVERHEAD;
        self.judge(peer, channel);
    }

    pub fn remove_unexpected(&mut self, peer: u32, bytes: usize) {
        self.unexpected.entry(peer).and_modify(|share| *share -= bytes + OVERHEAD);
        self.total -= bytes + OVERHEAD;
        self.stuck_since = None;
    }

    #[inline]
    pub fn has_congestion(&self) -> bool {
        !self.congested.is_empty()
    }

    /// Takes stock of the running calls' copies, given as peer and bytes, and tells the peers what has changed.
    pub fn review(&mut self, stashes: impl Iterator<Item = (u32, usize)>, channel: &mut impl Channel) {
        self.total -= self.stashed.drain().map(|(_, bytes)| bytes).sum::<usize>();
        for (peer, bytes) in stashes.filter(|&(_, bytes)| bytes > 0) {
            *self.stashed.entry(peer).or_default() += bytes;
            self.total += bytes;
        }
        if self.total <= self.usual_budget {
            self.budget = self.usual_budget;
        }
        (0..self.congested.len()).rev().for_each(|position| self.judge(self.congested[position], channel));
        if self.total > self.budget {
            Vec::from_iter(self.stashed.keys().copied()).into_iter().for_each(|peer| self.judge(peer, channel));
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

    fn judge(&mut self, peer: u32, channel: &mut impl Channel) {
        let share = |of: &FxHashMap<u32, usize>| of.get(&peer).copied().unwrap_or(0);
        let is_congested =
            self.total > self.budget && share(&self.unexpected) + share(&self.stashed) > self.budget / 64;
        match (self.congested.iter().position(|&other| other == peer), is_congested) {
            (None, true) => self.congested.push(peer),
            (Some(position), false) => _ = self.congested.swap_remove(position),
            _ => return,
        }
        channel.set_congested(peer, is_congested);
    }
}
