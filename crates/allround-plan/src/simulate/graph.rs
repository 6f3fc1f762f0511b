//! The plans of many ranks as one graph of steps, without sizes or times.

use crate::{Action, Link, Placement, Plan, Rank, Source};

/// A step, as far as its cost goes.
#[derive(Clone, Copy)]
pub struct Task {
    pub rank: Rank,
    pub sends: bool,
    /// The blocks in its span.
    pub blocks: u32,
    /// Its operands or receivers: on the rank itself, on its node, and on others.
    pub local: u32,
    pub near: u32,
    pub far: u32,
    /// The steps and messages that it waits for.
    pub waits: u32,
    first_arrow: u32,
}

/// Leads to a step that waits for another.
#[derive(Clone, Copy)]
pub struct Arrow {
    pub rank: Rank,
    /// For a message, this is its stream until the graph is matched.
    pub task: u32,
}

/// Where a task's arrows lead. The first two are its messages.
pub struct Arrows<'a> {
    pub far: &'a [Arrow],
    pub near: &'a [Arrow],
    pub own: &'a [Arrow],
}

#[derive(Default)]
pub struct Graph {
    pub tasks: Vec<Task>,
    arrows: Vec<Arrow>,
}

impl Graph {
    /// `plans` are all the ranks', in order.
    pub fn new(plans: impl Iterator<Item = Plan>, placement: &Placement) -> Self {
        let mut graph = Self::default();
        // The sender, stream and receiving task of each message, in order for each receiver.
        let (mut expected, mut starts) = (Vec::new(), vec![0]);
        let mut positions = Vec::new();
        for (rank, plan) in (0..).zip(plans) {
            for (task, step) in (graph.tasks.len() as u32..).zip(&plan.steps) {
                let Action::Fill { from, .. } = &step.action else { continue };
                expected.extend(remote(from).map(|link| (link.peer, u32::from(link.stream), task)));
            }
            expected[starts[rank as usize]..].sort_unstable();
            starts.push(expected.len());
            positions.extend((0..plan.steps.len() as u32).zip(graph.tasks.len() as u32..));
            graph.add(rank, &plan, placement);
        }
        for task in graph.tasks.iter().filter(|task| task.sends) {
            for arrow in &mut graph.arrows[task.first_arrow as usize..][..(task.far + task.near) as usize] {
                let expected = &expected[starts[arrow.rank as usize]..starts[arrow.rank as usize + 1]];
                let found =
                    expected.binary_search_by_key(&(task.rank, arrow.task), |&(peer, stream, _)| (peer, stream));
                arrow.task = expected[found.expect("the plans receive every message")].2;
            }
        }
        drop(expected);
        positions.sort_by_key(|&(position, _)| position);
        graph.reordered(&positions.into_iter().map(|(_, task)| task).collect::<Vec<_>>())
    }

    /// Ranks take like steps at like times, so a large graph runs much faster with those side by side in memory.
    fn reordered(&self, order: &[u32]) -> Self {
        let mut renamed = vec![0; order.len()];
        (0..).zip(order).for_each(|(new, &old)| renamed[old as usize] = new);
        let mut graph = Self { tasks: Vec::with_capacity(order.len()), arrows: Vec::with_capacity(self.arrows.len()) };
        for &old in order {
            graph.tasks.push(Task { first_arrow: graph.arrows.len() as u32, ..self.tasks[old as usize] });
            let arrows = self.all_arrows(old as usize).iter();
            graph.arrows.extend(arrows.map(|&arrow| Arrow { task: renamed[arrow.task as usize], ..arrow }));
        }
        graph
    }

    /// One rank alone, whose load can be added up though it cannot run.
    pub fn unmatched(rank: Rank, plan: &Plan, placement: &Placement) -> Self {
        let mut graph = Self::default();
        graph.add(rank, plan, placement);
        graph
    }

    fn add(&mut self, rank: Rank, plan: &Plan, placement: &Placement) {
        let is_far = |link: &Link| placement.node_of(link.peer) != placement.node_of(rank);
        let waits = (self.tasks.len() as u32..).zip(&plan.steps);
        let mut edges: Vec<_> =
            waits.flat_map(|(task, step)| step.after.iter().map(move |it| (it.step, task))).collect();
        edges.sort_unstable();
        let mut edges = edges.into_iter().peekable();
        for (index, step) in (0..).zip(&plan.steps) {
            let (waits, first_arrow) = (step.after.len() as u32, self.arrows.len() as u32);
            let (sends, blocks, local, messages, far) = match &step.action {
                Action::Send { from, to } => {
                    let links = to.iter().filter(|link| is_far(link)).chain(to.iter().filter(|link| !is_far(link)));
                    self.arrows.extend(links.map(|link| Arrow { rank: link.peer, task: link.stream.into() }));
                    (true, from.count, 0, to.len(), to.iter().copied().filter(is_far).count())
                }
                Action::Fill { into, from } => {
                    let messages = remote(from).count();
                    (false, into.count, from.len() - messages, messages, remote(from).filter(is_far).count())
                }
            };
            while let Some((_, task)) = edges.next_if(|&(earlier, _)| earlier == index) {
                self.arrows.push(Arrow { rank, task });
            }
            let [local, near, far] = [local, messages - far, far].map(|count| count as u32);
            let waits = if sends { waits } else { waits + near + far };
            self.tasks.push(Task { rank, sends, blocks, local, near, far, waits, first_arrow });
        }
    }

    fn all_arrows(&self, index: usize) -> &[Arrow] {
        let end = self.tasks.get(index + 1).map_or(self.arrows.len(), |next| next.first_arrow as usize);
        &self.arrows[self.tasks[index].first_arrow as usize..end]
    }

    pub fn arrows(&self, index: usize) -> Arrows<'_> {
        let task = &self.tasks[index];
        let [far, near] = [task.far, task.near].map(|count| if task.sends { count as usize } else { 0 });
        let (far, rest) = self.all_arrows(index).split_at(far);
        let (near, own) = rest.split_at(near);
        Arrows { far, near, own }
    }
}

fn remote(sources: &[Source]) -> impl Iterator<Item = Link> {
    sources.iter().filter_map(|source| if let Source::Remote(link) = source { Some(*link) } else { None })
}
