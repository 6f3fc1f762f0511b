//! What a step costs its rank, and a message the links on its way.

use super::graph::Task;
use super::{Channel, Machine, Noise};
use crate::Placement;

/// The engine's usual segment in calls that span nodes, and the smallest that it uses in those that do not.
const SEGMENT_BETWEEN_NODES: u32 = 60 << 10;
const SEGMENT_WITHIN_NODE: u32 = 16 << 10;

/// How plans are run.
#[derive(Clone, Copy, Debug)]
pub struct Conditions<'a> {
    pub machine: &'a Machine,
    pub noise: Option<Noise>,
    /// Bytes, or 0 for the engine's usual.
    pub segment: u32,
    /// By the host's point-to-point calls: at its costs, with a copy for each receiver, and no staging between nodes.
    pub by_host: bool,
    /// The processors that all ranks share, where they do not have one each.
    pub cores: Option<u32>,
}

impl<'a> Conditions<'a> {
    /// By the engine, undisturbed.
    pub const fn on(machine: &'a Machine) -> Self {
        Self { machine, noise: None, segment: 0, by_host: false, cores: None }
    }
}

/// Some of a step's bytes, and the messages that they take to each peer.
#[derive(Clone, Copy)]
pub struct Portion {
    pub bytes: f64,
    pub messages: f64,
}

pub fn transfer(bytes: f64, gb_per_s: f64) -> f64 {
    bytes / (1e3 * gb_per_s)
}

impl Channel {
    /// For the rank at either end.
    pub(super) fn cost(&self, portion: Portion) -> f64 {
        portion.messages * self.overhead_us + transfer(portion.bytes, self.gb_per_s)
    }
}

/// The prices of one call.
pub struct Costs<'a> {
    pub conditions: Conditions<'a>,
    pub placement: &'a Placement,
    pub call: f64,
    pub memory: Channel,
    pub network: Channel,
    pub switch_nodes: u32,
    block: f64,
    segment: f64,
}

impl<'a> Costs<'a> {
    /// `block` is the length of every block.
    pub fn new(conditions: &Conditions<'a>, placement: &'a Placement, block: f64) -> Self {
        let &Conditions { machine, segment, by_host, .. } = conditions;
        let (call, memory, network) = match by_host {
            true => (machine.host_call_us, machine.host_memory, machine.host_network),
            false => (machine.call_us, machine.memory, machine.network),
        };
        let usual = if placement.nodes() > 1 { SEGMENT_BETWEEN_NODES } else { SEGMENT_WITHIN_NODE };
        let segment = f64::from(if segment == 0 { usual } else { segment });
        let switch_nodes = (machine.switch_nodes as u32).clamp(1, placement.nodes());
        Self { conditions: *conditions, placement, call, memory, network, switch_nodes, block, segment }
    }

    pub fn whole(&self, task: &Task) -> Portion {
        let bytes = self.block * f64::from(task.blocks);
        Portion { bytes, messages: if self.conditions.by_host { 1.0 } else { (bytes / self.segment).ceil().max(1.0) } }
    }

    pub fn first_segment(&self, task: &Task) -> Portion {
        Portion { bytes: self.segment.min(self.block * f64::from(task.blocks)), messages: 1.0 }
    }

    pub fn later_segments(&self, task: &Task) -> Portion {
        let whole = self.whole(task);
        Portion { bytes: (whole.bytes - self.segment).max(0.0), messages: whole.messages - 1.0 }
    }

    /// A step's cost to its rank, without that of each message between nodes and of each near receiver.
    pub fn work(&self, task: &Task, portion: Portion) -> f64 {
        let Conditions { machine, by_host, .. } = self.conditions;
        let step = if by_host { 0.0 } else { portion.messages * machine.step_us };
        if task.sends {
            let writes = task.near > 0 && !by_host;
            return step + if writes { transfer(portion.bytes, self.memory.gb_per_s) } else { 0.0 };
        }
        step + f64::from(task.near) * self.memory.cost(portion)
            + transfer(f64::from(self.in_hand(task)) * portion.bytes, machine.rank_gb_per_s)
    }

    /// The operands that a step reads from the rank's own memory. The engine reads the others where they arrived. The
    /// host receives into place, and reduces from there.
    fn in_hand(&self, task: &Task) -> u32 {
        match task.local + task.near + task.far {
            _ if !self.conditions.by_host => task.local + task.far,
            1 => task.local,
            operands => operands,
        }
    }

    /// What each receiver on its own node costs a sender.
    pub fn near_receiver(&self, portion: Portion) -> f64 {
        self.memory.cost(if self.conditions.by_host { portion } else { Portion { bytes: 0.0, ..portion } })
    }

    /// How long a step takes up all of its node's memory bandwidth. The host is credited with single copies.
    pub fn memory_time(&self, task: &Task) -> f64 {
        let copies = match task.sends {
            true if self.conditions.by_host => 0,
            true => task.far + task.near.min(1),
            false => task.near + task.far + self.in_hand(task),
        };
        transfer(f64::from(copies) * self.whole(task).bytes, self.conditions.machine.node_gb_per_s)
    }

    /// The number of links: one each way for each node, and then as many places for the switches.
    pub fn links(&self) -> usize {
        4 * self.placement.nodes() as usize
    }

    /// The `index`-th link on the way from one node to another.
    pub fn hop(&self, [from, to]: [u32; 2], index: u8) -> Option<Hop> {
        let (machine, nodes) = (self.conditions.machine, self.placement.nodes());
        let [up, down] = [from, to].map(|node| node / self.switch_nodes);
        let (gap, gb_per_s) = (machine.link_gap_us, machine.link_gb_per_s);
        let of_node = |link: u32, latency| Hop { link: link as usize, latency, gap, gb_per_s };
        let of_switch = |link: u32| Hop {
            link: (2 * nodes + link) as usize,
            latency: machine.switch_latency_us,
            gap: 0.0,
            gb_per_s: machine.switch_gb_per_s,
        };
        match (index, up == down) {
            (0, _) => Some(of_node(2 * from, self.network.latency_us)),
            (1, false) => Some(of_switch(2 * up)),
            (2, false) => Some(of_switch(2 * down + 1)),
            (1, true) | (3, false) => Some(of_node(2 * to + 1, 0.0)),
            _ => None,
        }
    }
}

/// One direction of a node's link, or of a switch's uplinks taken together.
#[derive(Clone, Copy)]
pub struct Hop {
    pub link: usize,
    /// From here to the next.
    pub latency: f64,
    gap: f64,
    gb_per_s: f64,
}

impl Hop {
    /// How long the link is closed to others.
    pub fn occupancy(&self, portion: Portion) -> f64 {
        (portion.messages * self.gap).max(self.passage(portion))
    }

    /// From the first byte to the last.
    pub fn passage(&self, portion: Portion) -> f64 {
        transfer(portion.bytes, self.gb_per_s)
    }
}
