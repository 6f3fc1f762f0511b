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
    shares: FxHashMap<u32, usize>,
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
        let (shares, total, congested, stuck_since) = Default::default();
        Self { usual_budget: budget, budget, shares, total, congested, stuck_since }
    }

    pub fn add_unexpected(&mut self, peer: u32, bytes: usize, channel: &mut impl Channel) {
        self.change(peer, 0, bytes + OVERHEAD);
        self.judge(peer, channel);
    }

    pub fn remove_unexpected(&mut self, peer: u32, bytes: usize) {
        self.change(peer, bytes + OVERHEAD, 0);
        self.stuck_since = None;
    }

    /// Notes that the copies which a stream has yet to use have gone from so many bytes to so many.
    #[inline(never)]
    pub fn recount_stash(&mut self, peer: u32, before: usize, now: usize, channel: &mut impl Channel) {
        self.change(peer, before, now);
        self.judge(peer, channel);
    }

    fn change(&mut self, peer: u32, before: usize, now: usize) {
        for bytes in [self.shares.entry(peer).or_default(), &mut self.total] {
            *bytes = *bytes - before + now;
        }
        if self.total <= self.usual_budget {
            self.budget = self.usual_budget;
        }
    }

    #[inline]
    pub fn has_congestion(&self) -> bool {
        !self.congested.is_empty()
    }

    #[cfg(test)]
    pub fn bytes(&self) -> usize {
        self.total
    }

    /// Tells the peers that are no longer congested.
    #[cold]
    pub fn review(&mut self, channel: &mut impl Channel) {
        (0..self.congested.len()).rev().for_each(|position| self.judge(self.congested[position], channel));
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
        let is_congested = self.total > self.budget && self.shares[&peer] > self.budget / 64;
        match (self.congested.iter().position(|&other| other == peer), is_congested) {
            (None, true) => self.congested.push(peer),
            (Some(position), false) => _ = self.congested.swap_remove(position),
            _ => return,
        }
        channel.set_congested(peer, is_congested);
    }
}
