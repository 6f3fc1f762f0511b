//! What one stalled rank can and cannot hold up, and what that costs the others.

use std::sync::atomic::Ordering;

use allround_plan::{Action, Collective, Neighbors, Shape, algorithms};
use fastrand::Rng;

use super::cases::{Arithmetic, Case, Share};
use super::network::{Network, Port};
use crate::engine::schedule::Executor;
use crate::engine::{Form, Group};

const CAPACITY: usize = 64;
const QUOTA: usize = 2;

/// A call of hundreds of windows on every rank, started by all but `stalled`.
struct Stall {
    executors: Vec<Executor<Port>>,
    shares: Vec<Share>,
    stalled: usize,
}

impl Stall {
    fn new(collective: Collective, algorithm: &str, ranks: usize, stalled: usize) -> Self {
        let overrides = if algorithm.is_empty() { String::new() } else { format!("{}={algorithm}", collective.name()) };
        let executors = super::executors(&Network::new(ranks, CAPACITY, QUOTA, 1), &overrides.parse().unwrap());
        let case = Case { collective, arithmetic: Arithmetic::WrappingSum, root: 0, elements: 20_000 };
        let shares = case.shares(&vec![Neighbors::default(); ranks], &mut Rng::with_seed(2));
        let mut stall = Self { executors, shares, stalled };
        stall.run((0..ranks).filter(|&rank| rank != stalled));
        stall
    }

    fn run(&mut self, starters: impl Iterator<Item = usize>) {
        starters.for_each(|rank| super::start_share(&mut self.executors, &self.shares, rank));
        (0..10_000).for_each(|_| self.executors.iter_mut().for_each(super::turn));
    }

    fn has_finished(&self, rank: usize) -> bool {
        self.executors[rank].entries[0].done.load(Ordering::Relaxed) && self.shares[rank].is_right()
    }

    fn resume_and_finish(mut self) {
        self.run([self.stalled].into_iter());
        assert!((0..self.shares.len()).all(|rank| self.has_finished(rank)));
    }
}

const TREES: [&str; 7] = ["binomial", "in_order_binomial", "knomial", "binary", "pipeline", "chains", "linear"];

/// Whom a rank sends to.
fn receivers(collective: Collective, name: &str, ranks: usize, rank: usize) -> Vec<usize> {
    let algorithm = algorithms(collective).find(|algorithm| algorithm.name == name).unwrap();
    let shape = Shape::new(collective, ranks as u32, rank as u32);
    let peers = |action: Action| match action {
        Action::Send { to, .. } => to.iter().map(|link| link.peer as usize).collect(),
        Action::Fill { .. } => vec![],
    };
    algorithm.plan(&shape).steps.into_iter().flat_map(|step| peers(step.action)).collect()
}

/// A rank and all that its data reaches.
fn downstream(collective: Collective, name: &str, ranks: usize, rank: usize) -> Vec<usize> {
    let further = receivers(collective, name, ranks, rank).into_iter();
    further.flat_map(|receiver| downstream(collective, name, ranks, receiver)).chain([rank]).collect()
}

#[test]
fn a_stalled_child_keeps_a_broadcast_from_its_own_subtree_alone() {
    for (tree, stalled) in TREES.into_iter().flat_map(|tree| [(tree, 2), (tree, 7)]) {
        let stall = Stall::new(Collective::Bcast, tree, 12, stalled);
        let subtree = downstream(Collective::Bcast, tree, 12, stalled);
        for rank in (0..12).filter(|&rank| rank != stalled) {
            let owes_stalled = receivers(Collective::Bcast, tree, 12, rank).contains(&stalled);
            assert_eq!(stall.shares[rank].is_right(), !subtree.contains(&rank), "{tree}, rank {rank}");
            assert_eq!(stall.has_finished(rank), !subtree.contains(&rank) && !owes_stalled, "{tree}, rank {rank}");
        }
        stall.resume_and_finish();
    }
}

#[test]
fn a_late_rank_costs_a_reduction_a_few_windows_of_memory() {
    let trees = TREES.map(|tree| (Collective::Reduce, tree));
    let defaults = [Collective::Allreduce, Collective::Reduce, Collective::ReduceScatterBlock, Collective::Scan];
    for (collective, algorithm) in trees.into_iter().chain(defaults.map(|collective| (collective, ""))) {
        let stall = Stall::new(collective, algorithm, 6, 3);
        for operation in stall.executors.iter().filter_map(|executor| executor.entries.first()?.bound()) {
            let footprint = operation.footprint();
            assert!(footprint <= 40 * CAPACITY * QUOTA, "{collective:?} {algorithm} holds {footprint} bytes");
        }
        stall.resume_and_finish();
    }
}

#[test]
fn a_call_behind_many_stalled_ones_has_a_turn_soon_and_before_any_sleep() {
    const STALLED: u32 = 160;
    for is_about_to_sleep in [false, true] {
        let root = &mut super::executors(&Network::new(3, CAPACITY, QUOTA, 1), &Default::default())[0];
        let case =
            Case { collective: Collective::Bcast, arithmetic: Arithmetic::WrappingSum, root: 0, elements: 20_000 };
        let shares = case.shares(&vec![Neighbors::default(); 2], &mut Rng::with_seed(2));
        let start = |index: u32| {
            let group = Group::new(index.into(), 0, [0, if index < STALLED { 1 } else { 2 }].into());
            let prepared = root.prepare(&group, shares[0].call.clone(), Form::Nonblocking);
            // SAFETY: the share owns the buffer, which the root only reads.
            unsafe { super::start(root, &group, &prepared, 0) }.unwrap()
        };
        let last = (0..=STALLED).map(start).collect::<Vec<_>>()[STALLED as usize];
        let has_begun = |root: &Executor<Port>| root.entries[last].bound().unwrap().streams()[0].cursor > 0;
        root.sweep(true);
        assert!(!has_begun(root));
        if is_about_to_sleep {
            root.widen_sweep();
        }
        (0..if is_about_to_sleep { 1 } else { 20 }).for_each(|_| _ = root.sweep(true));
        assert!(has_begun(root));
    }
}

#[test]
fn room_that_comes_during_a_sweep_goes_to_the_oldest_call() {
    let root = &mut super::executors(&Network::new(3, CAPACITY, QUOTA, 1), &Default::default())[0];
    let case = Case { collective: Collective::Bcast, arithmetic: Arithmetic::WrappingSum, root: 0, elements: 20_000 };
    let shares = case.shares(&vec![Neighbors::default(); 2], &mut Rng::with_seed(2));
    let calls = [(0, 1), (1, 1), (2, 2)].map(|(id, peer)| {
        let group = Group::new(id, 0, [0, peer].into());
        let prepared = root.prepare(&group, shares[0].call.clone(), Form::Nonblocking);
        // SAFETY: the share owns the buffer, which the root only reads.
        unsafe { super::start(root, &group, &prepared, 0) }.unwrap()
    });
    root.port.links.node.delay_room(1);
    for have_begun in [[false, false, true], [true; 3]] {
        root.sweep(true);
        assert_eq!(calls.map(|id| root.entries[id].bound().unwrap().streams()[0].cursor > 0), have_begun);
    }
}
