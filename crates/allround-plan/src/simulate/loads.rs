//! For how long a call keeps each rank, link and memory busy, whenever that may be.

use super::Noise;
use super::costs::{Costs, Portion};
use super::graph::{Graph, Task};

pub struct Loads {
    ranks: Vec<f64>,
    links: Vec<f64>,
    /// By node, and always for whole steps.
    memories: Vec<f64>,
}

impl Loads {
    /// Counts that `portion` of each step.
    pub fn new(graph: &Graph, costs: &Costs, portion: impl Fn(&Task) -> Portion) -> Self {
        let placement = costs.placement;
        let [ranks, links, memories] =
            [placement.ranks() as usize, costs.links(), placement.nodes() as usize].map(|count| vec![0.0; count]);
        let mut loads = Self { ranks, links, memories };
        let stretch = costs.conditions.noise.map_or(1.0, Noise::stretch);
        for (index, task) in graph.tasks.iter().enumerate() {
            loads.memories[placement.node_of(task.rank) as usize] += costs.memory_time(task);
            let portion = portion(task);
            if portion.bytes == 0.0 && portion.messages == 0.0 {
                continue;
            }
            let arrows = graph.arrows(index);
            let messages = arrows.near.len() as f64 * costs.near_receiver(portion)
                + f64::from(task.far) * costs.network.cost(portion);
            loads.ranks[task.rank as usize] += stretch * (costs.work(task, portion) + messages);
            for arrow in arrows.far {
                let nodes = [task.rank, arrow.rank].map(|rank| placement.node_of(rank));
                for hop in (0..).map_while(|index| costs.hop(nodes, index)) {
                    loads.links[hop.link] += hop.occupancy(portion);
                }
            }
        }
        loads
    }

    /// The load of the busiest rank or link, or of each core where ranks share them.
    pub fn bottleneck(&self, costs: &Costs) -> f64 {
        let shared = costs.conditions.cores.map_or(0.0, |cores| self.ranks.iter().sum::<f64>() / f64::from(cores));
        most(&self.ranks).max(most(&self.links)).max(shared)
    }

    pub fn busiest_memory(&self) -> f64 {
        most(&self.memories)
    }

    /// For the loads of one rank: the greatest that there would be if all ranks did as it does.
    pub fn if_all_alike(&self, costs: &Costs) -> f64 {
        let (of_nodes, of_switches) = self.links.split_at(self.links.len() / 2);
        let of_node = most(of_nodes).max(self.busiest_memory()).max(most(of_switches) * f64::from(costs.switch_nodes));
        most(&self.ranks).max(of_node * f64::from(costs.placement.ranks()) / f64::from(costs.placement.nodes()))
    }
}

pub fn most(times: &[f64]) -> f64 {
    times.iter().copied().fold(0.0, f64::max)
}
