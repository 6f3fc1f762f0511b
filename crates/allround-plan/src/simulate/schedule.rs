//! One algorithm on one placement: simulated whole where that can be, and otherwise extrapolated from fewer nodes.

use super::Conditions;
use super::costs::Costs;
use super::events::Clocks;
use super::graph::Graph;
use super::loads::{Loads, most};
use crate::{Action, Algorithm, Placement, Plan, Rank, Shape};

/// The most steps and messages to simulate. It admits every plan of logarithmic size on 65,536 ranks.
const MOST_WORK: usize = 16 << 20;
/// The most to spend on a scale model, and on repeating a call under noise.
const LITTLE_WORK: usize = 1 << 20;
const MOST_TRIALS: usize = 1000;
/// A scale model has at least this many nodes, and its companion half as many.
const FEWEST_NODES: u32 = 4;

/// All ranks' plans for a call of any size.
pub struct Schedule {
    split: u32,
    /// The job itself, or the larger of two scale models.
    job: Job,
    beyond: Option<Extrapolation>,
}

struct Job {
    placement: Placement,
    graph: Graph,
}

struct Extrapolation {
    smaller: Job,
    /// How far the real job lies beyond the larger model, in units of the distance between the two.
    reach: f64,
    placement: Placement,
    /// A few ranks' real plans.
    samples: [Graph; 3],
}

/// The call, to be planned on any placement.
struct Planner<'a>(&'a Algorithm, &'a Shape<'a>);

impl Schedule {
    /// For the call that `shape` is one rank's part of. `None` if even a few of its nodes are too much to simulate.
    ///
    /// # Panics
    /// As [`Algorithm::plan`] does, and for a neighbour collective.
    pub fn new(algorithm: &Algorithm, shape: &Shape) -> Option<Self> {
        Self::within(MOST_WORK, algorithm, shape)
    }

    /// As [`Schedule::new`], but extrapolating from `most` steps and messages on.
    pub fn within(most: usize, algorithm: &Algorithm, shape: &Shape) -> Option<Self> {
        assert!(!shape.collective.is_neighborhood(), "a shape has the neighbours of only one rank");
        let placement = shape.placement.cloned().unwrap_or_else(|| Placement::by_slot(shape.ranks, 1));
        let planner = Planner(algorithm, shape);
        let split = planner.plan(&placement, shape.ranks - 1).split;
        if planner.work(&placement, most).is_some() {
            return Some(Self { split, job: planner.job(placement), beyond: None });
        }

        let first = |nodes| {
            let places = (0..shape.ranks).map(|rank| placement.place(rank));
            Placement::new(places.filter(|place| place.node < nodes))
        };
        let counts = (0..).map(|doublings| FEWEST_NODES << doublings).take_while(|&nodes| nodes < placement.nodes());
        let limit = |nodes| if nodes == FEWEST_NODES { most } else { most.min(LITTLE_WORK) };
        let (nodes, work) =
            counts.map_while(|nodes| Some((nodes, planner.work(&first(nodes), limit(nodes))?))).last()?;
        // Work for each node that grows with their number means time that does. Otherwise it grows by rounds.
        let growth = f64::from(placement.nodes()) / f64::from(nodes);
        let is_linear = planner.work(&placement, (work as f64 * growth.powf(1.5)) as usize).is_none();
        let reach = if is_linear { 2.0 * (growth - 1.0) } else { growth.log2() };
        let local = placement.ranks_of(planner.plain_node(&placement));
        let samples = [1, 3, 5].map(|sixths| local[local.len() * sixths / 6]);
        let samples = samples.map(|rank| Graph::unmatched(rank, &planner.plan(&placement, rank), &placement));
        let (job, smaller) = (planner.job(first(nodes)), planner.job(first(nodes / 2)));
        Some(Self { split, job, beyond: Some(Extrapolation { smaller, reach, placement, samples }) })
    }

    pub fn is_extrapolated(&self) -> bool {
        self.beyond.is_some()
    }

    /// From when all ranks enter the call until the last leaves it. `bytes` is the vector, or one block.
    pub fn seconds(&self, conditions: &Conditions, bytes: u64) -> f64 {
        let block = bytes as f64 / f64::from(self.split);
        let time = self.job.time(conditions, block);
        let Some(Extrapolation { smaller, reach, placement, samples }) = &self.beyond else { return 1e-6 * time };
        // The real job may have a bottleneck that fewer nodes lack.
        let costs = Costs::new(conditions, placement, block);
        let load = |graph| Loads::new(graph, &costs, |task| costs.whole(task)).if_all_alike(&costs);
        let floor = samples.iter().map(load).fold(f64::INFINITY, f64::min);
        1e-6 * floor.max(time + reach * (time - smaller.time(conditions, block)).max(0.0))
    }
}

impl Job {
    /// Under noise, the mean of several trials.
    fn time(&self, conditions: &Conditions, block: f64) -> f64 {
        let costs = Costs::new(conditions, &self.placement, block);
        let affordable = (LITTLE_WORK / self.graph.tasks.len().max(1)).clamp(1, MOST_TRIALS);
        let trials = if conditions.noise.is_some() { affordable as u32 } else { 1 };
        let time = |trial| most(&Clocks::new(&costs, trial).call(&self.graph, &costs));
        (0..trials).map(time).sum::<f64>() / f64::from(trials)
    }
}

impl Planner<'_> {
    fn root(&self, placement: &Placement) -> Rank {
        self.1.root % placement.ranks()
    }

    fn plan(&self, placement: &Placement, rank: Rank) -> Plan {
        let (ranks, root) = (placement.ranks(), self.root(placement));
        self.0.plan(&Shape { ranks, rank, root, placement: Some(placement), ..*self.1 })
    }

    fn job(&self, placement: Placement) -> Job {
        let graph = Graph::new((0..placement.ranks()).map(|rank| self.plan(&placement, rank)), &placement);
        Job { placement, graph }
    }

    /// One without the root, if there is any.
    fn plain_node(&self, placement: &Placement) -> u32 {
        (placement.node_of(self.root(placement)) + placement.nodes() - 1) % placement.nodes()
    }

    /// The steps and messages of all ranks, judging by one node's, unless they are more than `most`.
    fn work(&self, placement: &Placement, most: usize) -> Option<usize> {
        placement.ranks_of(self.plain_node(placement)).iter().try_fold(0, |work, &rank| {
            let of_step = |action: &Action| if let Action::Send { to, .. } = action { 1 + to.len() } else { 1 };
            let own: usize = self.plan(placement, rank).steps.iter().map(|step| of_step(&step.action)).sum();
            Some(work + own * placement.nodes() as usize).filter(|&work| work <= most)
        })
    }
}
