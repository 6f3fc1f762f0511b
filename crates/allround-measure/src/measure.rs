//! Times one case on each side in turn, and checks the answers.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::{Duration, Instant};

use allround::Communicator;
use allround::op::Sum;
use anyhow::Result;

use super::blocks::Counts;
use super::case::{Case, Kind, Memory, heap_memory};

/// Batches for each side. One more than a multiple of four, so that the median and the quartiles are among them.
const ROUNDS: usize = 9;
/// These are not counted. They also find how many calls fill a batch.
const WARM_UP_ROUNDS: usize = 3;

/// An implementation of the collectives.
pub trait Side {
    /// Bcast uses only `output`.
    fn call(&self, kind: Kind, input: &[f64], output: &mut [f64], counts: &Counts, root: usize) -> Result<()>;

    /// Memory from this side's own allocator.
    fn allocate(&self, length: usize) -> Result<Memory> {
        heap_memory(length)
    }

    /// Called when the timed calls of a batch are over, before the ranks compare notes.
    fn rest(&self) {}
}

impl Side for Communicator {
    fn allocate(&self, length: usize) -> Result<Memory> {
        Ok(Box::new(Communicator::allocate(self, length)))
    }

    fn call(&self, kind: Kind, input: &[f64], output: &mut [f64], counts: &Counts, root: usize) -> Result<()> {
        let (sent, received) = (&counts.sent.lengths, &counts.received.lengths);
        Ok(match kind {
            Kind::Barrier => self.barrier().run(),
            Kind::Allreduce => self.allreduce(input, output, Sum).run(),
            Kind::Bcast => self.bcast(output, root).run(),
            Kind::Reduce => self.reduce(input, output, Sum, root).run(),
            Kind::Allgather => self.allgather(input, output).run(),
            Kind::Alltoall => self.alltoall(input, output).run(),
            Kind::ReduceScatterBlock => self.reduce_scatter_block(input, output, Sum).run(),
            Kind::Gather => self.gather(input, output, root).run(),
            Kind::Scatter => self.scatter(input, output, root).run(),
            Kind::Scan => self.scan(input, output, Sum).run(),
            Kind::Exscan => self.exscan(input, output, Sum).run(),
            Kind::Allgatherv => self.allgatherv(input, output, received).run(),
            Kind::Alltoallv => self.alltoallv(input, sent, output, received).run(),
            Kind::Gatherv => self.gatherv(input, output, received, root).run(),
            Kind::Scatterv => self.scatterv(input, sent, output, root).run(),
            Kind::ReduceScatter => self.reduce_scatter(input, output, sent, Sum).run(),
        }?)
    }
}

/// This rank's place in a run.
pub struct Team<'a> {
    pub rank: usize,
    pub ranks: usize,
    /// Ours, and then the host's if there is one.
    pub sides: Vec<&'a dyn Side>,
}

/// How one side did on one case. It is the same on all ranks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Timing {
    Right {
        /// For one call: the median over batches of the slowest rank's mean.
        seconds: f64,
        /// Half the distance between the quartiles, as a share of the median.
        spread: f64,
    },
    Wrong,
}

/// Seconds for one call on the slowest rank. It is the same on all ranks.
#[derive(Clone, Copy)]
pub struct Batch {
    pub in_call: f64,
    /// With the rewriting of the input.
    pub in_all: f64,
    pub wrong: bool,
}

impl Team<'_> {
    /// Every rank's value, by way of our side.
    pub fn exchange<const N: usize>(&self, mine: [f64; N]) -> Result<Vec<[f64; N]>> {
        let mut all = vec![[0.0; N]; self.ranks];
        self.sides[0].call(Kind::Allgather, &mine, all.as_flattened_mut(), &N.into(), 0)?;
        Ok(all)
    }

    /// The first rank on which the condition holds.
    pub fn first_with(&self, condition: bool) -> Result<Option<usize>> {
        Ok(self.exchange([f64::from(condition)])?.iter().position(|&[holds]| holds != 0.0))
    }

    /// A number for each rank's node.
    pub fn nodes(&self) -> Result<Vec<u32>> {
        let name = BuildHasherDefault::<DefaultHasher>::new().hash_one(rustix::system::uname().nodename());
        Ok(self.exchange([f64::from(name as u32)])?.into_iter().map(|[node]| node as u32).collect())
    }

    /// Whether the ranks on this node outnumber the CPUs that they may use between them.
    pub fn is_crowded(&self) -> Result<bool> {
        const CPUS: usize = rustix::thread::CpuSet::MAX_CPU;
        let allowed = rustix::thread::sched_getaffinity(None).ok();
        let sets =
            self.exchange::<CPUS>(std::array::from_fn(|cpu| allowed.is_none_or(|set| set.is_set(cpu)).into()))?;
        let nodes = self.nodes()?;
        let local: Vec<_> = sets.iter().zip(&nodes).filter(|&(_, node)| *node == nodes[self.rank]).collect();
        Ok((0..CPUS).filter(|&cpu| local.iter().any(|(set, _)| set[cpu] != 0.0)).count() < local.len())
    }

    /// A timing for each side. One rank tells `complain` of each side that is wrong, and how.
    pub fn measure(&self, case: &mut Case, budget: Duration, complain: impl Fn(usize, String)) -> Result<Vec<Timing>> {
        let mut samples = vec![Some(Vec::new()); self.sides.len()];
        let step = case.fewest_calls();
        let mut calls = vec![step; self.sides.len()];
        let batch_time = budget.as_secs_f64() / (ROUNDS * self.sides.len()) as f64;
        for round in 0..WARM_UP_ROUNDS + ROUNDS {
            for turn in 0..self.sides.len() {
                let side = (round + turn) % self.sides.len();
                let Some(kept) = &mut samples[side] else { continue };
                let batch = self.batch(self.sides[side], case, calls[side], |mistake| complain(side, mistake))?;
                kept.extend((round >= WARM_UP_ROUNDS).then_some(batch.in_call));
                if batch.wrong {
                    samples[side] = None;
                }
                // On a busy machine one lucky batch must not make the next a thousand times too long.
                let most = calls[side] * if round < WARM_UP_ROUNDS { 32 } else { 2 };
                calls[side] = ((batch_time / batch.in_all) as usize).clamp(1, most).next_multiple_of(step);
            }
        }
        Ok(samples.into_iter().map(|samples| samples.map_or(Timing::Wrong, summarize)).collect())
    }

    /// One rank tells `complain` how the last call was wrong, if it was.
    pub fn batch(&self, side: &dyn Side, case: &mut Case, calls: usize, complain: impl Fn(String)) -> Result<Batch> {
        self.sides[0].call(Kind::Barrier, &[], &mut [], &0.into(), 0)?;
        let (began, mut in_call) = (Instant::now(), Duration::ZERO);
        for _ in 0..calls {
            case.advance();
            let start = Instant::now();
            side.call(case.kind, &case.input, &mut case.output, &case.counts, case.root)?;
            in_call += start.elapsed();
        }
        let in_all = began.elapsed();
        side.rest();
        // Ranks that share a core must not check while another is still timing.
        let times = self.exchange([in_call, in_all].map(|time| time.as_secs_f64() / calls as f64))?;
        let slowest = |column: usize| times.iter().map(|times| times[column]).fold(0.0, f64::max);
        let mistake = case.mistake();
        let first_wrong = self.first_with(mistake.is_some())?;
        let wrong = first_wrong.is_some() || mistake.is_some();
        if let Some(mistake) = mistake.filter(|_| first_wrong.is_none_or(|rank| rank == self.rank)) {
            complain(mistake);
        }
        Ok(Batch { in_call: slowest(0), in_all: slowest(1), wrong })
    }
}

fn summarize(samples: Vec<f64>) -> Timing {
    let (seconds, spread) = median_and_spread(samples);
    Timing::Right { seconds, spread }
}

/// The spread is half the distance between the quartiles, as a share of the median.
pub fn median_and_spread(mut samples: Vec<f64>) -> (f64, f64) {
    samples.sort_by(f64::total_cmp);
    let quartile = |which: usize| samples[which * (samples.len() - 1) / 4];
    (quartile(2), (quartile(3) - quartile(1)) / 2.0 / quartile(2))
}
