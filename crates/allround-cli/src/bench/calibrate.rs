//! `--calibrate` and `--machine`: the simulator beside what the benchmark measured.

use std::ffi::OsString;
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Write;
use std::path::{self, Path, PathBuf};

use allround_plan::simulate::{Benchmark, Machine, Measurement};
use allround_plan::{Place, Placement, Query, Rules};
use allround_report::printable;
use anyhow::{Context, Result, ensure};
use rustix::fs::{Access, access};
use rustix::thread::{CpuSet, sched_getaffinity};

use super::hosted::flag;
use crate::explain::machine;
use allround_measure::case::{Case, ELEMENT};
use allround_measure::measure::{Team, Timing};

/// Algorithms for any size and placement, since a call that the rules leave to the host says nothing of the engine.
const CALIBRATED: &str = "barrier=node_exchange,allreduce=node_striped_exchange,bcast=node_binary,reduce=node_stripes,\
    allgather=node_blocks,alltoall=direct,reduce_scatter_block=node_blocks,gather=linear,scatter=linear";

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Fit the simulator to this run, and write the machine to a file for `explain --machine`
    #[arg(long, value_name = "FILE")]
    calibrate: Option<PathBuf>,
    /// Show the simulator's error on this machine; with --calibrate, start from it
    #[arg(long, value_name = "NAME|FILE")]
    machine: Option<PathBuf>,
}

impl Options {
    /// Refuses before the job what would fail after it, and makes the paths hold in any working directory.
    pub fn prepare(&mut self) -> Result<()> {
        if let Some(name) = self.machine.as_mut().filter(|name| machine::built_in(name).is_none()) {
            machine::load(name)?;
            *name = path::absolute(&name)?;
        }
        if let Some(file) = &mut self.calibrate {
            *file = path::absolute(&file)?;
            ensure!(!file.is_dir(), "--calibrate needs a file, and {} is a folder", file.display());
            let place = file.parent().filter(|_| !file.exists()).unwrap_or(file);
            access(place, Access::WRITE_OK).with_context(|| format!("cannot write {}", file.display()))?;
        }
        Ok(())
    }

    pub fn words(&self) -> impl Iterator<Item = OsString> {
        let paths = [("calibrate", &self.calibrate), ("machine", &self.machine)];
        paths.into_iter().filter_map(|(name, path)| Some(flag(name, path.as_ref()?)))
    }

    /// `ALLROUND_ALGORITHM` for ranks under a launcher. What was `asked` for comes last, and so prevails.
    pub fn algorithms(&self, asked: Option<String>) -> Option<String> {
        if self.calibrate.is_some() { Some(format!("{CALIBRATED},{}", asked.unwrap_or_default())) } else { asked }
    }

    /// All ranks call this together. It gives rank 0 somewhere to collect the rows, if that was asked for.
    pub fn begin(&self, team: &Team) -> Result<Option<Calibration<'_>>> {
        if self.calibrate.is_none() && self.machine.is_none() {
            return Ok(None);
        }
        let (placement, cores) = (Placement::new(team.nodes()?.into_iter().map(Place::on)), shared_cores(team)?);
        if team.rank > 0 {
            return Ok(None);
        }
        let (most, ranks) = (Benchmark::MAX_RANKS, placement.ranks());
        ensure!((2..=most).contains(&ranks), "the simulator is compared with 2 to {most} ranks, not {ranks}");
        let start = self.machine.as_deref().map(machine::load).transpose()?.unwrap_or_default();
        let (file, rules) = (self.calibrate.as_deref(), crate::rules::in_force(cores.is_some())?);
        Ok(Some(Calibration { file, start, rules, placement, cores, rows: Vec::new() }))
    }
}

pub struct Calibration<'a> {
    file: Option<&'a Path>,
    start: Machine,
    rules: Rules,
    placement: Placement,
    cores: Option<u32>,
    /// Each with its size as the benchmark's table gives it.
    rows: Vec<(usize, Measurement)>,
}

impl Calibration<'_> {
    /// `timings` are ours, and then the host's if there is one.
    pub fn add(&mut self, case: &Case, timings: &[Timing]) {
        let (collective, bytes) = (case.kind.collective(), (case.counts.count * ELEMENT) as u64);
        let (reproducible, host_unfit) = (self.rules.is_reproducible(), timings.len() == 1);
        let query = Query { reproducible, host_unfit, ..Query::new(collective, 0, bytes).on(&self.placement) };
        let choice = self.rules.choose(&query);
        let sides = [choice.target.algorithm().map(|it| (Some(it), choice.segment, choice.fanout)), Some((None, 0, 0))];
        for (side, timing) in sides.into_iter().zip(timings) {
            if let (Some((algorithm, segment, fanout)), &Timing::Right { seconds, .. }) = (side, timing) {
                self.rows.push((case.bytes(), Measurement { collective, bytes, algorithm, segment, fanout, seconds }));
            }
        }
    }

    /// Prints the model's times beside the measured ones, after fitting it if that was asked for.
    pub fn finish(self, out: &mut impl Write) -> Result<()> {
        let measurements: Vec<_> = self.rows.iter().map(|&(_, measurement)| measurement).collect();
        let benchmark = Benchmark::new(self.placement.clone(), self.cores, &measurements);
        let machine = if self.file.is_some() { benchmark.fit(&self.start) } else { self.start };
        let predictions = benchmark.predict(&machine);
        let summarize = |(side, is_host): (&str, bool)| {
            let rows = measurements.iter().zip(&predictions).filter(|(row, _)| row.algorithm.is_none() == is_host);
            summary(side, rows.map(|(row, model)| model / row.seconds).collect())
        };
        let summaries: Vec<_> = [("the engine", false), ("the host", true)].into_iter().filter_map(summarize).collect();
        // The file comes first, since a reader such as `head` may have gone.
        let text = format!("{}{machine}", self.remarks(&summaries));
        let written = self.file.map(|file| (file, fs::write(file, &text)));

        writeln!(
            out,
            "\n{:20}{:>11}  {:22}{:>12}{:>12}{:>8}",
            "Simulated", "bytes", "", "time us", "model us", "error"
        )?;
        for ((bytes, row), model) in self.rows.iter().zip(predictions) {
            let (collective, name) = (row.collective, row.algorithm.map_or("host", |algorithm| algorithm.name));
            let [time, model, error] = [1e6 * row.seconds, 1e6 * model, 100.0 * (model / row.seconds - 1.0)];
            writeln!(out, "{collective:20} {bytes:>10}  {name:22} {time:>11.3} {model:>11.3} {error:>+6.0}%")?;
        }
        writeln!(out, "\n{}", summaries.join("\n"))?;
        match written {
            None => Ok(()),
            Some((file, Ok(()))) => Ok(writeln!(out, "Wrote {}", printable(&file.to_string_lossy()))?),
            Some((file, Err(error))) => {
                write!(out, "\n{text}")?;
                Err(error).with_context(|| {
                    format!("the machine is printed above, since {} cannot be written", file.display())
                })
            }
        }
    }

    /// The comment that a machine file starts with.
    fn remarks(&self, summaries: &[String]) -> String {
        let (ranks, nodes) = (self.placement.ranks(), self.placement.nodes());
        let origin =
            format!("Fitted by `allround bench --calibrate` to {ranks} ranks on {nodes} of the machine's nodes.");
        let caveats = [
            (nodes == 1).then_some("The network is not measured, since that needs two nodes."),
            (nodes == ranks).then_some("Shared memory is not measured, since that needs two ranks on a node."),
            self.cores.map(|_| "The ranks shared CPUs, so the figures include the scheduler's delays."),
            Some("The switches and node_gb_per_s are never measured: set them by hand."),
        ];
        let lines = [origin.as_str()].into_iter().chain(caveats.into_iter().flatten());
        lines.chain(summaries.iter().map(String::as_str)).map(|line| format!("# {line}\n")).collect()
    }
}

/// By what factor the model is off, in either direction.
fn summary(side: &str, mut ratios: Vec<f64>) -> Option<String> {
    ratios.iter_mut().for_each(|ratio| *ratio = ratio.max(ratio.recip()));
    ratios.sort_by(f64::total_cmp);
    let (worst, within) = (*ratios.last()?, |tenths: usize| ratios[(ratios.len() * tenths).div_ceil(10) - 1]);
    let (half, most) = (within(5), within(9));
    Some(format!(
        "For {side}, the model's error is {half:.2}x at the median, {most:.2}x at p90, and {worst:.2}x at most."
    ))
}

/// The CPUs of a job that one kernel runs on fewer than it has ranks, as when its nodes are containers.
fn shared_cores(team: &Team) -> Result<Option<u32>> {
    let allowed = sched_getaffinity(None).ok();
    let allows = |cpu| allowed.is_none_or(|set| set.is_set(cpu)).into();
    let sets = team.exchange::<{ CpuSet::MAX_CPU }>(std::array::from_fn(allows))?;
    let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| sets.iter().any(|set| set[cpu] != 0.0)).count();
    let digest = |id| f64::from(BuildHasherDefault::<DefaultHasher>::new().hash_one(id) as u32);
    let kernel = fs::read("/proc/sys/kernel/random/boot_id").ok().map_or(team.rank as f64, digest);
    let is_one_kernel = team.exchange([kernel])?.iter().all(|&[other]| other == kernel);
    Ok((is_one_kernel && cpus < team.ranks).then_some(cpus as u32))
}
