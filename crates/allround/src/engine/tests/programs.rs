//! Seeded programs: any algorithms, forms and groups, under any interleaving of the ranks.

use std::sync::atomic::Ordering;

use allround_plan::{Collective, Overrides, Query, Rules, algorithms};
use fastrand::Rng;

use super::cases::{Arithmetic, Case, Share, random_graph};
use super::network::{Network, Port};
use crate::engine::message::{Backlog, Copier};
use crate::engine::schedule::Executor;
use crate::engine::{Buffer, Counts, Form, Group, Leniency, Outcome, PreparedRef};

const LENIENCY: Leniency = Leniency {
    omits_empty_blocks: &[
        Collective::Gatherv,
        Collective::Scatterv,
        Collective::Alltoallv,
        Collective::NeighborAlltoallv,
    ],
    gathers_empty_blocks: false,
};

/// One end of a tagged message on the first group. Its tag tells its sender, so a receive may take any source.
struct Tagged {
    peer: u32,
    sends: bool,
    tag: u32,
    bytes: Vec<u8>,
    expected: Vec<u8>,
    entry: Option<usize>,
}

struct Task {
    case: Case,
    form: Form,
    group: usize,
    share: Share,
    prepared: Option<PreparedRef>,
    entry: Option<usize>,
    starts_left: u32,
    active: bool,
}

struct Process {
    executor: Executor<Port>,
    groups: Vec<Option<Group>>,
    tasks: Vec<Task>,
    issued: usize,
    messages: Vec<Tagged>,
}

impl Process {
    fn issue(&mut self) {
        let blocked = self.tasks[..self.issued].iter().any(|task| task.form == Form::Blocking && task.active);
        let Some(task) = self.tasks.get_mut(self.issued).filter(|_| !blocked) else { return };
        let (group, call) = (self.groups[task.group].as_ref().unwrap(), &task.share.call);
        task.prepared = Some(self.executor.prepare(group, call.clone(), task.form));
        self.issued += 1;
        if task.form != Form::Persistent {
            self.tend(self.issued - 1, 0);
        }
    }

    /// Checks a task that has completed, or starts one that is due.
    fn tend(&mut self, index: usize, seed: u64) {
        let task = &mut self.tasks[index];
        if task.active && task.entry.is_none_or(|id| self.executor.entries[id].done.load(Ordering::Relaxed)) {
            let result = task.entry.take().map_or(Ok(Outcome::default()), |id| self.executor.release(id).0);
            assert_eq!(result, Ok(Outcome::default()), "seed {seed}: {:?}", task.case);
            assert!(task.share.is_right(), "seed {seed}: {:?} {:?}", task.case, task.form);
            task.active = false;
            task.share.reset();
            task.prepared.take_if(|_| task.starts_left == 0).map(|prepared| self.executor.recycle(prepared));
        } else if !task.active && task.starts_left > 0 {
            task.starts_left -= 1;
            task.active = true;
            let (group, looks) =
                (self.groups[task.group].as_ref().unwrap(), if task.form == Form::Blocking { 3 } else { 0 });
            // SAFETY: the task owns the buffers.
            task.entry = unsafe { super::start(&mut self.executor, group, task.prepared.as_ref().unwrap(), looks) };
        }
    }

    /// Starts the next tagged message, and checks those that are done.
    fn tend_messages(&mut self, rng: &mut Rng) {
        let (executor, group) = (&mut self.executor, self.groups[0].as_ref().unwrap());
        if let Some(message) =
            self.messages.iter_mut().find(|message| message.entry.is_none()).filter(|_| rng.u8(..8) == 0)
        {
            let buffer = Buffer::dense(message.bytes.as_mut_ptr(), message.bytes.len());
            message.entry = Some(match message.sends {
                true => executor.send(group, message.peer, message.tag, buffer),
                false => executor.receive(group, rng.bool().then_some(message.peer), message.tag, buffer),
            });
        }
        self.messages.retain(|message| {
            let Some(id) = message.entry.filter(|&id| !executor.entries[id].is_running()) else { return true };
            let source = executor.release(id).0.unwrap().source;
            assert_eq!((source, &message.bytes), ((!message.sends).then_some(message.peer), &message.expected));
            false
        });
    }

    fn is_finished(&self) -> bool {
        self.tasks.iter().all(|task| task.starts_left == 0 && !task.active) && self.messages.is_empty()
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

fn run_program(seed: u64, ranks: usize) -> Vec<Counts> {
    let rng = &mut Rng::with_seed(seed);
    let mut network = Network::new(ranks, rng.choice([9, 64, 4096]).unwrap(), rng.usize(1..5), seed);
    network.shares_memory = rng.bool();
    let overrides = random_overrides(rng);
    let process = |mut executor: Executor<Port>| {
        executor.port.copier = Copier::fixed(rng.choice([8192, 600, 1]).unwrap());
        executor.matching.backlog = Backlog::new(rng.choice([0, 600, 8 << 20]).unwrap());
        Process { executor, groups: Vec::new(), tasks: Vec::new(), issued: 0, messages: Vec::new() }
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
                prepared: None,
                entry: None,
                starts_left,
                active: false,
            });
        }
    }

    for number in 0..if ranks > 1 { rng.u8(..8) } else { 0 } {
        let (from, length) = (rng.usize(..ranks), rng.choice([0, 5, 700]).unwrap());
        let (to, tag) = ((from + rng.usize(1..ranks)) % ranks, 2 * from as u32 + rng.u32(..2));
        let [sender, receiver] = [from, to].map(|index| processes[index].groups[0].as_ref().unwrap().rank());
        let message =
            |peer, sends, bytes| Tagged { peer, sends, tag, bytes, expected: vec![number; length], entry: None };
        processes[from].messages.push(message(receiver, true, vec![number; length]));
        processes[to].messages.push(message(sender, false, vec![0xff; length]));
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
            3 => process.tend_messages(rng),
            2 => _ = process.executor.sweep(false),
            _ => super::turn(&mut process.executor),
        }
    }
    assert!(network.is_empty(), "seed {seed} left messages behind");
    assert!(processes.iter().all(|it| it.executor.matching.backlog.bytes() == 0), "seed {seed} miscounted its copies");
    processes.into_iter().map(|process| process.executor.port.counts).collect()
}

#[test]
fn random_programs_give_the_defined_results() {
    let all: Vec<_> = (0..1500).flat_map(|seed| run_program(seed, 1 + seed as usize % 9)).collect();
    let total = |count: &dyn Fn(&Counts) -> u64| all.iter().map(count).sum::<u64>();
    let by = |protocol| total(&|it| it.protocols.get(protocol).copied().unwrap_or(0));
    let paths = [
        total(&|it| it.started - it.dataflow),
        total(&|it| it.dataflow),
        total(&|it| it.unexpected),
        by("mapped"),
        by("cma"),
    ];
    assert!(paths.iter().all(|&count| count > 1000), "a path is hardly taken: {paths:?}");
}

#[test]
fn random_programs_on_large_nodes() {
    (0..20).for_each(|seed| _ = run_program(seed, [13, 16, 24, 33][seed as usize % 4]));
}
