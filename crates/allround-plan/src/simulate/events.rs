//! Follows the first segment of every step through ranks and links, each of which serves in order of arrival.
//!
//! The executor streams the later segments behind it, so they add the time that they take at their bottleneck.

use std::collections::BTreeMap;

use super::costs::{Costs, Portion};
use super::graph::{Arrow, Graph};
use super::loads::{Loads, most};
use crate::Rank;

/// When each rank, link and shared core is next free. It lasts from one call to the next.
pub struct Clocks {
    ranks: Vec<f64>,
    links: Vec<f64>,
    cores: Vec<f64>,
    /// The core that each rank ran on last.
    seats: Vec<usize>,
    /// Chooses the phases of the noise.
    trial: u32,
}

impl Clocks {
    pub fn new(costs: &Costs, trial: u32) -> Self {
        let (ranks, cores) = (costs.placement.ranks() as usize, costs.conditions.cores.unwrap_or(0) as usize);
        let seats = vec![0; if cores > 0 { ranks } else { 0 }];
        Self { ranks: vec![0.0; ranks], links: vec![0.0; costs.links()], cores: vec![0.0; cores], seats, trial }
    }

    /// Gives a rank `work` to do from `now` on, and returns when it has done it.
    pub fn occupy(&mut self, costs: &Costs, rank: Rank, now: f64, work: f64) -> f64 {
        let clock = &mut self.ranks[rank as usize];
        let mut start = now.max(*clock);
        if let Some(seat) = self.seats.get_mut(rank as usize) {
            if self.cores[*seat] > start {
                *seat = (0..self.cores.len()).min_by(|&a, &b| self.cores[a].total_cmp(&self.cores[b])).unwrap_or(0);
            }
            start = start.max(self.cores[*seat]);
            self.cores[*seat] = start + work;
        }
        *clock = costs.conditions.noise.map_or(start + work, |noise| noise.end_of(start, work, rank, self.trial));
        *clock
    }

    /// Runs a call, which each rank enters as soon as it is free. Returns each rank's time in it.
    pub fn call(&mut self, graph: &Graph, costs: &Costs) -> Vec<f64> {
        let entries = self.ranks.clone();
        let begun: Vec<_> = (0..).zip(&entries).map(|(rank, &now)| self.occupy(costs, rank, now, costs.call)).collect();
        let pending = graph.tasks.iter().map(|task| (task.waits, begun[task.rank as usize])).collect();
        Run { graph, costs, clocks: self, pending, agenda: BTreeMap::new() }.finish();

        let first: Vec<_> = self.ranks.iter().zip(entries).map(|(exit, entry)| exit - entry).collect();
        let later = Loads::new(graph, costs, |task| costs.later_segments(task));
        let tail = later.bottleneck(costs).max(later.busiest_memory() - most(&first));
        first.into_iter().map(|time| time + tail).collect()
    }
}

#[derive(Clone, Copy)]
enum Event {
    Ready(u32),
    /// A message's first byte is at a link, or its last is past them all.
    Reaches(Message),
}

/// It has all that its way depends on, since looking that up in a large graph takes longer than the rest.
#[derive(Clone, Copy)]
struct Message {
    nodes: [u32; 2],
    hop: u8,
    bytes: f32,
    to: Arrow,
}

struct Run<'a> {
    graph: &'a Graph,
    costs: &'a Costs<'a>,
    clocks: &'a mut Clocks,
    /// For each task, how many things it still waits for, and when the latest so far came.
    pending: Vec<(u32, f64)>,
    /// By the bits of their time, which sort as it does. Ranks that act alike share an entry.
    agenda: BTreeMap<u64, Vec<Event>>,
}

impl Run<'_> {
    fn finish(mut self) {
        for task in 0..self.pending.len() {
            if let (0, time) = self.pending[task] {
                self.at(time, Event::Ready(task as u32));
            }
        }
        while let Some((time, events)) = self.agenda.pop_first() {
            for event in events {
                match event {
                    Event::Ready(task) => self.perform(task as usize, f64::from_bits(time)),
                    Event::Reaches(message) => self.carry(message, f64::from_bits(time)),
                }
            }
        }
        debug_assert!(self.pending.iter().all(|&(waits, _)| waits == 0), "the plans deadlock");
    }

    fn at(&mut self, time: f64, event: Event) {
        self.agenda.entry(time.to_bits()).or_default().push(event);
    }

    fn satisfy(&mut self, task: u32, time: f64) {
        let (waits, ready) = &mut self.pending[task as usize];
        (*waits, *ready) = (*waits - 1, ready.max(time));
        if let (0, ready) = (*waits, *ready) {
            self.at(ready, Event::Ready(task));
        }
    }

    fn perform(&mut self, index: usize, now: f64) {
        let (costs, task, arrows) = (self.costs, &self.graph.tasks[index], self.graph.arrows(index));
        let (rank, segment) = (task.rank, costs.first_segment(task));
        for &to in arrows.far {
            let sent = self.clocks.occupy(costs, rank, now, costs.network.cost(segment));
            let nodes = [rank, to.rank].map(|rank| costs.placement.node_of(rank));
            self.at(sent, Event::Reaches(Message { nodes, hop: 0, bytes: segment.bytes as f32, to }));
        }
        let mut done = self.clocks.occupy(costs, rank, now, costs.work(task, segment));
        for to in arrows.near {
            done = self.clocks.occupy(costs, rank, now, costs.near_receiver(segment));
            self.satisfy(to.task, done + costs.memory.latency_us);
        }
        arrows.own.iter().for_each(|later| self.satisfy(later.task, done));
    }

    fn carry(&mut self, message: Message, now: f64) {
        let Message { nodes, hop, bytes, to } = message;
        let (costs, segment) = (self.costs, Portion { bytes: bytes.into(), messages: 1.0 });
        let Some(link) = costs.hop(nodes, hop) else {
            let received = self.clocks.occupy(costs, to.rank, now, costs.network.cost(segment));
            return self.satisfy(to.task, received);
        };
        let start = now.max(self.clocks.links[link.link]);
        self.clocks.links[link.link] = start + link.occupancy(segment);
        let is_last = costs.hop(nodes, hop + 1).is_none();
        let onward = if is_last { link.passage(segment) } else { link.latency };
        self.at(start + onward, Event::Reaches(Message { hop: hop + 1, ..message }));
    }
}
