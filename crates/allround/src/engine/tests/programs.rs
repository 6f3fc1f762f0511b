//! Seeded programs: any algorithms, forms and groups, under any interleaving of the ranks.

use std::sync::atomic::Ordering;

use allround_plan::{Collective, Overrides, Query, Rules, algorithms};
use fastrand::Rng;

use super::cases::{Arithmetic, Case, Share, random_graph};
use super::network::{Network, Port};
use crate::engine::backlog::Backlog;
use crate::engine::executor::Executor;
use crate::engine::staging::Staging;
use crate::engine::{Group, Leniency};

const LENIENCY: Leniency = Leniency {
    omits_empty_blocks: &[
        Collective::Gatherv,
        Collective::Scatterv,
        Collective::Alltoallv,
        Collective::NeighborAlltoallv,
    ],
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Blocking,
    Nonblocking,
    Persistent,
}

struct Task {
    case: Case,
    form: Form,
    group: usize,
    share: Share,
    entry: Option<usize>,
    starts_left: u32,
    active: bool,
}

struct Process {
    executor: Executor<Port>,
    groups: Vec<Option<Group>>,
    tasks: Vec<Task>,
    issued: usize,
}

impl Process {
    fn issue(&mut self) {
        let blocked = self.tasks[..self.issued].iter().any(|task| task.form == Form::Blocking && task.active);
        let Some(task) = self.tasks.get_mut(self.issued).filter(|_| !blocked) else { return };
        let (group, call) = (self.groups[task.group].as_ref().unwrap(), &task.share.call);
        let identity = group.admit(match task.form {
            Form::Blocking => self.executor.blocking_notice(group, call),
            _ => group.requested(self.executor.notice(group, call)),
        });
        self.issued += 1;
        let routine = self.executor.routine(group, call).filter(|_| self.issued.is_multiple_of(2));
        if let Some(routine) = routine.as_ref().filter(|_| task.form != Form::Persistent) {
            let repeated = (routine, call.bases());
            // SAFETY: the task owns the buffers.
            task.entry = unsafe {
                match task.form {
                    Form::Blocking => self.executor.repeat(group, repeated, identity, 3, &mut ()).err(),
                    _ => self.executor.start_routine(group, repeated, identity, &mut ()),
                }
            };
            (task.starts_left, task.active) = (0, true);
        } else if task.form == Form::Blocking {
            // SAFETY: the task owns the buffers.
            task.entry = unsafe { self.executor.attempt(group, call, identity, 3, &mut ()) }.err();
            (task.starts_left, task.active) = (0, true);
        } else {
            task.entry = Some(self.executor.prepare(group, call.clone(), identity));
            if task.form == Form::Nonblocking {
                self.tend(self.issued - 1, 0);
            }
        }
    }

    /// Checks a task that has completed, or starts one that is due.
    fn tend(&mut self, index: usize, seed: u64) {
        let task = &mut self.tasks[index];
        let entry = task.entry.map(|id| &self.executor.entries[id]);
        if task.active && entry.is_none_or(|entry| entry.done.load(Ordering::Relaxed)) {
            let trouble = entry.map_or((None, None), |entry| (entry.operation.fault, entry.operation.short));
            assert_eq!(trouble, (None, None), "seed {seed}: {:?}", task.case);
            assert!(task.share.is_right(), "seed {seed}: {:?} {:?}", task.case, task.form);
            task.active = false;
            task.share.reset();
            if let Some(id) = task.entry.take_if(|_| task.starts_left == 0) {
                self.executor.release(id);
            }
        } else if !task.active && task.starts_left > 0 {
            (task.starts_left, task.active) = (task.starts_left - 1, true);
            // SAFETY: the task owns the buffers.
            unsafe { self.executor.start(task.entry.unwrap(), task.form == Form::Persistent) };
        }
    }

    fn is_finished(&self) -> bool {
        self.tasks.iter().all(|task| task.starts_left == 0 && !task.active)
    }
}

fn random_overrides(rng: &mut Rng) -> Overrides {
    let choice = |collective: &Collective| {
        let names: Vec<_> = algorithms(*collective).map(|algorithm| algorithm.name).collect();
        names.get(rng.usize(..=names.len())).map(|name| format!("{}={name}", collective.name()))
    };
    Collective::ALL.iter().filter_map(choice).collect::<Vec<_>>().join(",").parse().unwrap()
}

fn random_case(ranks: usize, overrides: &Overrides, rng: &mut Rng) -> Case {
    let collective = rng.choice(Collective::ALL).unwrap();
    let most = rng.choice([1, 3, 40, 300]).unwrap();
    let (root, elements) = (rng.usize(..ranks), rng.usize(..=most));
    let query = Query::new(collective, ranks as u32, 4 * elements as u64);
    let order = Rules::from(overrides.clone()).choose(&query).target.algorithm().unwrap().order;
    let arithmetic = match rng.u8(..3) {
        0 if order == allround_plan::Order::Canonical => Arithmetic::FloatSum,
        1 => Arithmetic::Composition(if elements <= 3 { 100 } else { 3 }),
        _ => Arithmetic::WrappingSum,
    };
    Case { collective, arithmetic, root, elements }
}

fn run_program(seed: u64, ranks: usize) {
    let rng = &mut Rng::with_seed(seed);
    let mut network = Network::new(ranks, rng.choice([9, 64, 4096]).unwrap(), rng.usize(1..5), seed);
    network.shares_memory = rng.bool();
    let overrides = random_overrides(rng);
    let process = |mut executor: Executor<Port>| {
        executor.staging = Staging::fixed(rng.choice([16, 200, usize::MAX]).unwrap());
        executor.backlog = Backlog::new(rng.choice([0, 600, Backlog::BUDGET]).unwrap());
        Process { executor, groups: Vec::new(), tasks: Vec::new(), issued: 0 }
    };
    let mut processes: Vec<_> = super::executors(&network, &overrides).into_iter().map(process).collect();

    let mut groups = Vec::new();
    for id in 0..3 {
        let mut members: Vec<_> = (0..ranks as u32).collect();
        rng.shuffle(&mut members);
        members.truncate(if id == 0 { ranks } else { rng.usize(1..=ranks) });
        let graph = random_graph(members.len(), rng);
        for (index, process) in processes.iter_mut().enumerate() {
            let rank = members.iter().position(|&member| member as usize == index);
            let group = |rank: usize| {
                let group = Group::new(id, rank as u32, members.clone().into()).with_neighbors(graph[rank].clone());
                if (seed + id).is_multiple_of(2) { group.with_leniency(LENIENCY) } else { group }
            };
            process.groups.push(rank.map(group));
        }
        groups.push((members, graph));
    }
    for _ in 0..8 {
        let group = rng.usize(..groups.len());
        let (members, graph) = &groups[group];
        let case = random_case(members.len(), &overrides, rng);
        let form = rng.choice([Form::Blocking, Form::Nonblocking, Form::Nonblocking, Form::Persistent]).unwrap();
        for (&member, share) in members.iter().zip(case.shares(graph, rng)) {
            let starts_left = if form == Form::Persistent { 3 } else { 1 };
            processes[member as usize].tasks.push(Task {
                case,
                form,
                group,
                share,
                entry: None,
                starts_left,
                active: false,
            });
        }
    }

    for step in 0.. {
        assert!(step < 2_000_000, "seed {seed} does not end");
        if step % 64 == 0 && processes.iter().all(Process::is_finished) {
            break;
        }
        // Skewed, so that low ranks run far ahead of high ones.
        let process = &mut processes[rng.usize(..ranks).min(rng.usize(..ranks))];
        match rng.u8(..8) {
            0 => process.issue(),
            1 if process.issued > 0 => process.tend(rng.usize(..process.issued), seed),
            2 => _ = process.executor.sweep(false),
            _ => super::turn(&mut process.executor),
        }
    }
    assert!(network.is_empty(), "seed {seed} left messages behind");
}

#[test]
fn random_programs_give_the_defined_results() {
    (0..1500).for_each(|seed| run_program(seed, 1 + seed as usize % 9));
}

#[test]
fn random_programs_on_large_nodes() {
    (0..20).for_each(|seed| run_program(seed, [13, 16, 24, 33][seed as usize % 4]));
}
