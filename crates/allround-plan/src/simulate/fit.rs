//! Calibration: the machine on which the model comes closest to what `allround bench` measured.

use super::costs::{Costs, transfer};
use super::events::Clocks;
use super::graph::Graph;
use super::least_squares::minimize;
use super::loads::most;
use super::machine::{Fitted, PARAMETERS};
use super::{Channel, Conditions, Machine, host_algorithms};
use crate::Collective::{Bcast, Scatter};
use crate::{Algorithm, Collective, Placement, Query, Shape};

/// The weight of a parameter's distance from its first value, so that one that no measurement shows stays there.
const INERTIA: f64 = 0.1;
/// A link shows in the times only while it is the bottleneck, so the search also starts from links this much slower.
const SLOWER_LINKS: [f64; 3] = [1.0, 10.0, 100.0];

/// One row of a benchmark.
#[derive(Clone, Copy, Debug)]
pub struct Measurement {
    pub collective: Collective,
    /// Of the vector, or of one block.
    pub bytes: u64,
    /// `None` is the host's collective.
    pub algorithm: Option<&'static Algorithm>,
    /// These two are 0 for the default.
    pub segment: u32,
    pub fanout: u32,
    pub seconds: f64,
}

/// Measurements, with the plans that repeat them in the model.
pub struct Benchmark {
    placement: Placement,
    cores: Option<u32>,
    /// Each with its algorithm, or those that stand for the host.
    rows: Vec<(Measurement, Vec<Cycle>)>,
}

/// One algorithm's plans for each root in turn.
struct Cycle {
    split: u32,
    graphs: Vec<Graph>,
}

impl Benchmark {
    /// Fitting takes time in proportion to the square of the ranks.
    pub const MAX_RANKS: u32 = 16;

    /// `cores` is as in [`Conditions`].
    pub fn new(placement: Placement, cores: Option<u32>, measurements: &[Measurement]) -> Self {
        let ranks = placement.ranks();
        let row = |&measurement: &Measurement| {
            let Measurement { collective, bytes, algorithm, fanout, .. } = measurement;
            let cycle = |algorithm: &Algorithm| {
                let shape = Shape { placement: Some(&placement), fanout, ..Shape::new(collective, ranks, 0) };
                let plans = |root| (0..ranks).map(move |rank| algorithm.plan(&Shape { rank, root, ..shape }));
                let roots = 0..if collective.is_rooted() { ranks } else { 1 };
                let graphs = roots.map(|root| Graph::new(plans(root), &placement)).collect();
                Cycle { split: algorithm.plan(&shape).split, graphs }
            };
            let cycles = match algorithm {
                Some(algorithm) => vec![cycle(algorithm)],
                None => host_algorithms(&Query::new(collective, ranks, bytes)).map(cycle).collect(),
            };
            (measurement, cycles)
        };
        let rows = measurements.iter().map(row).collect();
        Self { placement, cores, rows }
    }

    /// The seconds that each measurement would have come to.
    pub fn predict(&self, machine: &Machine) -> Vec<f64> {
        self.rows.iter().map(|(measurement, cycles)| self.seconds(machine, measurement, cycles)).collect()
    }

    /// The machine near `start` with the least squared logarithms of the errors.
    pub fn fit(&self, start: &Machine) -> Machine {
        let fits = SLOWER_LINKS.map(|factor| {
            self.fit_side(Fitted::Ours, start, Machine { link_gb_per_s: start.link_gb_per_s / factor, ..*start })
        });
        let (ours, _) = fits.into_iter().min_by(|one, other| one.1.total_cmp(&other.1)).expect("there are starts");
        // The host has the same hardware under it, so its figures start as far from their first values as ours ended.
        let host_memory = moved_alike(start.host_memory, start.memory, ours.memory);
        let host_network = moved_alike(start.host_network, start.network, ours.network);
        let both = Machine { host_memory, host_network, ..ours };
        self.fit_side(Fitted::Host, &both, both).0
    }

    /// Searches from `guess`, and returns the machine with its misfit. A parameter that is 0 stays so.
    fn fit_side(&self, side: Fitted, start: &Machine, guess: Machine) -> (Machine, f64) {
        let free: Vec<_> = PARAMETERS.iter().filter(|it| it.fitted == side && it.of(*start).is_normal()).collect();
        let machine = |logarithms: &[f64]| {
            let mut machine = *start;
            free.iter().zip(logarithms).for_each(|(it, logarithm)| *(it.field)(&mut machine) *= logarithm.exp());
            machine
        };
        let residuals = |logarithms: &[f64]| {
            let machine = machine(logarithms);
            let rows = self.rows.iter().filter(|(row, _)| row.algorithm.is_some() == (side == Fitted::Ours));
            let errors = rows.map(|(row, cycles)| (self.seconds(&machine, row, cycles) / row.seconds).ln());
            errors.chain(logarithms.iter().map(|logarithm| INERTIA * logarithm)).collect()
        };
        let (logarithms, misfit) =
            minimize(free.iter().map(|it| (it.of(guess) / it.of(*start)).ln()).collect(), residuals);
        (machine(&logarithms), misfit)
    }

    fn seconds(&self, machine: &Machine, row: &Measurement, cycles: &[Cycle]) -> f64 {
        let (segment, by_host) = (row.segment, row.algorithm.is_none());
        let conditions = Conditions { segment, by_host, cores: self.cores, ..Conditions::on(machine) };
        1e-6 * cycles.iter().map(|cycle| self.repeat(&conditions, row, cycle)).fold(f64::INFINITY, f64::min)
    }

    /// As the benchmark does: calls follow each other with new input and the next root, and the slowest rank's mean
    /// counts. The first time round is a warm-up.
    fn repeat(&self, conditions: &Conditions, row: &Measurement, cycle: &Cycle) -> f64 {
        let (ranks, &Measurement { collective, bytes, .. }) = (self.placement.ranks(), row);
        let costs = Costs::new(conditions, &self.placement, bytes as f64 / f64::from(cycle.split));
        let is_long = matches!(collective, Collective::Alltoall | Collective::ReduceScatterBlock | Scatter);
        let input = bytes as f64 * if is_long { f64::from(ranks) } else { 1.0 };
        let rewrite = transfer(input, conditions.machine.rank_gb_per_s);
        let (mut clocks, mut spent) = (Clocks::new(&costs, 0), vec![0.0; ranks as usize]);
        for weight in [0.0, 1.0 / cycle.graphs.len() as f64] {
            for (root, graph) in (0..).zip(&cycle.graphs) {
                for rank in (0..ranks).filter(|&rank| rank == root || !matches!(collective, Bcast | Scatter)) {
                    clocks.occupy(&costs, rank, 0.0, rewrite);
                }
                spent.iter_mut().zip(clocks.call(graph, &costs)).for_each(|(spent, time)| *spent += weight * time);
            }
        }
        most(&spent)
    }
}

fn moved_alike(channel: Channel, before: Channel, after: Channel) -> Channel {
    let moved =
        |of: fn(Channel) -> f64| of(channel) * if of(before).is_normal() { of(after) / of(before) } else { 1.0 };
    Channel {
        latency_us: moved(|it| it.latency_us),
        overhead_us: moved(|it| it.overhead_us),
        gb_per_s: moved(|it| it.gb_per_s),
    }
}
