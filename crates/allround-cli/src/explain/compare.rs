//! Every algorithm's time for a call, from the simulator.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread;

use allround_plan::rules::{Parameters, Unit};
use allround_plan::simulate::{Conditions, Machine, Noise, Schedule, host_algorithms};
use allround_plan::{Algorithm, Collective, Query, Rules, Shape, Target, algorithms};
use allround_report::printable;
use anyhow::Result;

use super::machine;
use crate::say;

/// Each holds all ranks' plans for one algorithm, which can take most of a gigabyte.
const MOST_THREADS: usize = 4;
/// From here on the table takes long enough to announce it.
const MANY_RANKS: u32 = 1024;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Simulate every algorithm and the host, as is done anyway for several nodes
    #[arg(long)]
    compare: bool,
    /// What to simulate: infiniband, ethernet, or a file from `bench --calibrate` [default: infiniband]
    #[arg(long, value_name = "NAME|FILE")]
    machine: Option<PathBuf>,
    /// Interrupt each simulated rank for so long, so often, such as 25us/1ms
    #[arg(long, value_name = "LENGTH/PERIOD")]
    noise: Option<Noise>,
}

impl Options {
    pub fn is_asked_for(&self) -> bool {
        self.compare || self.machine.is_some() || self.noise.is_some()
    }

    pub fn is_ethernet(&self) -> bool {
        self.machine.as_deref() == Some(Path::new("ethernet"))
    }

    pub fn model(&self) -> Result<Model> {
        let name = self.machine.as_deref().unwrap_or(Path::new(Machine::NAMES[0]));
        let source = if machine::built_in(name).is_some() { "assumed figures for" } else { "the machine in" };
        let mut title = format!("Simulated with {source} {}", printable(&name.to_string_lossy()));
        if let Some(Noise { length_us, period_us }) = self.noise {
            title += &format!(", and {} of noise in every {}", duration(1e-6 * length_us), duration(1e-6 * period_us));
        }
        Ok(Model { machine: machine::load(name)?, noise: self.noise, title })
    }
}

pub struct Model {
    machine: Machine,
    noise: Option<Noise>,
    title: String,
}

#[derive(Clone, Copy, PartialEq)]
struct Candidate {
    algorithm: &'static Algorithm,
    segment: u32,
    fanout: u32,
}

/// A candidate's times at each size. They are missing if it is too large to simulate.
struct Outcome {
    candidate: Candidate,
    ours: Vec<f64>,
    /// Only for an algorithm that the host has too.
    by_host: Vec<f64>,
    is_extrapolated: bool,
}

struct Row {
    name: String,
    cells: Vec<Cell>,
}

#[derive(Clone, Copy)]
struct Cell {
    seconds: f64,
    is_extrapolated: bool,
    is_chosen: bool,
}

impl Model {
    /// Prints the table for `bytes`, or else for a few sizes.
    pub fn compare(
        &self,
        out: &mut impl Write,
        rules: &Rules,
        query: &Query,
        shape: &Shape,
        bytes: Option<u64>,
    ) -> io::Result<()> {
        let sizes = match (query.collective, bytes) {
            (Collective::Barrier, _) => vec![0],
            (_, Some(bytes)) => vec![bytes],
            (collective, None) if collective.is_vector() => vec![8, 16 << 10, 16 << 20],
            _ => vec![8, 1 << 10, 64 << 10],
        };
        let choice_at = |&bytes: &u64| {
            rules.choose(&Query { bytes: if query.collective.has_common_size() { bytes } else { 0 }, ..*query })
        };
        let choices: Vec<_> = sizes.iter().map(choice_at).collect();
        let chosen: Vec<_> = (choices.iter())
            .map(|it| Some(Candidate { algorithm: it.target.algorithm()?, segment: it.segment, fanout: it.fanout }))
            .collect();
        let (fit, unfit): (Vec<_>, Vec<_>) = algorithms(query.collective).partition(|it| it.fits(query));
        let mut candidates: Vec<_> = fit.into_iter().map(Candidate::plain).collect();
        for &candidate in chosen.iter().flatten() {
            if !candidates.contains(&candidate) {
                candidates.push(candidate);
            }
        }
        if query.ranks > MANY_RANKS && io::stderr().is_terminal() {
            out.flush()?;
            say(format_args!("simulating {} algorithms on {} ranks", candidates.len(), query.ranks));
        }
        let outcomes = in_parallel(candidates, |candidate| self.simulate(candidate, query, shape, &sizes));

        let (outcomes, too_large): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(|it| !it.ours.is_empty());
        let mut rows: Vec<_> = outcomes.iter().map(|outcome| outcome.row(&chosen)).collect();
        let fastest_by_host = |size: usize| {
            let times = outcomes.iter().filter_map(|outcome| Some((outcome, *outcome.by_host.get(size)?)));
            times.min_by(|one, other| one.1.total_cmp(&other.1))
        };
        let host: Vec<_> = (0..sizes.len()).filter_map(fastest_by_host).collect();
        if !host.is_empty() {
            let cells = host.iter().zip(&choices).map(|(&(outcome, seconds), choice)| Cell {
                seconds,
                is_extrapolated: outcome.is_extrapolated,
                is_chosen: choice.target == Target::Host,
            });
            rows.push(Row { name: Target::Host.to_string(), cells: cells.collect() });
        }
        writeln!(out, "\n{}", self.title)?;
        table(out, query.collective, &sizes, rows)?;
        list(out, "The host is taken to run", host.iter().map(|(outcome, _)| outcome.candidate.algorithm.name))?;
        list(out, "Unfit for this call:", unfit.iter().map(|algorithm| algorithm.name))?;
        list(out, "Too many messages to simulate:", too_large.iter().map(|it| it.candidate.algorithm.name))
    }

    fn simulate(&self, candidate: Candidate, query: &Query, shape: &Shape, sizes: &[u64]) -> Outcome {
        let Candidate { algorithm, segment, fanout } = candidate;
        let schedule = Schedule::new(algorithm, &Shape { fanout, ..*shape });
        let times = |by_host| {
            let conditions = Conditions { noise: self.noise, segment, by_host, ..Conditions::on(&self.machine) };
            schedule.iter().flat_map(|it| sizes.iter().map(move |&bytes| it.seconds(&conditions, bytes))).collect()
        };
        let host_has_it =
            Target::Host.fits(query) && host_algorithms(query).any(|it| Candidate::plain(it) == candidate);
        let by_host = if host_has_it { times(true) } else { Vec::new() };
        let is_extrapolated = schedule.as_ref().is_some_and(Schedule::is_extrapolated);
        Outcome { candidate, ours: times(false), by_host, is_extrapolated }
    }
}

impl Candidate {
    fn plain(algorithm: &'static Algorithm) -> Self {
        Self { algorithm, segment: 0, fanout: 0 }
    }
}

impl Outcome {
    fn row(&self, chosen: &[Option<Candidate>]) -> Row {
        let &Self { candidate, is_extrapolated, .. } = self;
        let Candidate { algorithm, segment, fanout } = candidate;
        let cell = |(&seconds, &chosen)| Cell { seconds, is_extrapolated, is_chosen: chosen == Some(candidate) };
        let name = format!("{}{}", algorithm.name, Parameters { segment, fanout, window: 0 });
        Row { name, cells: self.ours.iter().zip(chosen).map(cell).collect() }
    }
}

/// In the order of `items`.
fn in_parallel<T: Send, R: Send>(items: Vec<T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    let (items, results) = (Mutex::new(items.into_iter().enumerate()), Mutex::new(Vec::new()));
    let next = || items.lock().expect("no thread panics").next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS) {
            scope.spawn(|| {
                while let Some((index, item)) = next() {
                    let result = work(item);
                    results.lock().expect("no thread panics").push((index, result));
                }
            });
        }
    });
    let mut results = results.into_inner().expect("no thread panics");
    results.sort_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// The fastest over all sizes comes first.
fn table(out: &mut impl Write, collective: Collective, sizes: &[u64], mut rows: Vec<Row>) -> io::Result<()> {
    let slowness = |row: &Row| row.cells.iter().map(|cell| cell.seconds).product::<f64>();
    rows.sort_by(|one, other| slowness(one).total_cmp(&slowness(other)));
    let width = rows.iter().map(|row| row.name.len()).max().unwrap_or(0);
    let mut line = |name: &str, cells: String| writeln!(out, "  {}", format!("{name:width$}{cells}").trim_end());
    let title = |&bytes: &u64| match Unit::Bytes.show(bytes) {
        _ if collective == Collective::Barrier => "time".into(),
        size if size.ends_with('B') => size,
        size => size + "B",
    };
    line("", sizes.iter().map(|bytes| format!(" {:>11}  ", title(bytes))).collect())?;
    let text = |cell: &Cell| {
        let time = format!("{}{}", if cell.is_extrapolated { "~" } else { "" }, duration(cell.seconds));
        format!(" {time:>11} {}", if cell.is_chosen { '*' } else { ' ' })
    };
    rows.iter().try_for_each(|row| line(&row.name, row.cells.iter().map(text).collect()))?;
    let any = |marked: fn(&Cell) -> bool| rows.iter().flat_map(|row| &row.cells).any(marked);
    let keys = [
        any(|cell| cell.is_chosen).then_some("* serves the call"),
        any(|cell| cell.is_extrapolated).then_some("~ extrapolated from fewer nodes"),
        (!collective.is_vector()).then_some("sizes are of one block"),
    ];
    writeln!(out, "\n{}", keys.into_iter().flatten().collect::<Vec<_>>().join("; "))
}

fn list<'a>(out: &mut impl Write, heading: &str, names: impl Iterator<Item = &'a str>) -> io::Result<()> {
    let mut names: Vec<_> = names.collect();
    names.dedup();
    if names.is_empty() { Ok(()) } else { writeln!(out, "{heading} {}.", names.join(", ")) }
}

/// To three digits.
pub fn duration(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "us")];
    let (size, unit) = units.into_iter().find(|&(size, _)| seconds >= 0.9995 * size).unwrap_or((1e-9, "ns"));
    match seconds / size {
        ..9.995 => format!("{:.2} {unit}", seconds / size),
        ..99.95 => format!("{:.1} {unit}", seconds / size),
        ..1e5 => format!("{:.0} {unit}", seconds / size),
        _ => format!("{:.1e} {unit}", seconds / size),
    }
}
