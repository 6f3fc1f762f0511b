//! `allround tune`: finds the fastest way to serve each shape of call, and keeps the gains that are real.
//!
//! This process starts the launcher and writes the file. The ranks measure, and report on their standard output.

mod engine;
mod open_mpi;
mod output;
mod progress;
mod race;
mod rank;
mod recorded;
mod shape;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::FalseyValueParser;

use self::output::Output;
use self::progress::Progress;
use self::shape::Shape;
use crate::bench::hosted::{Hosted, Stage, flag};
use crate::rules::Asked;
use crate::run::child::{self, Child};
use allround_measure::case::{Kind, Sizes};
use allround_rule_formats::open_mpi::export::Allowance;

/// How long a process that outlives the launcher may keep us waiting for the last reports.
const LAST_WORDS: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  allround tune -o rules.toml -- mpirun -n 8\n  \
    allround tune -o rules.toml --for allround-1 --time 30 -- srun -n 64")]
pub struct Arguments {
    /// The rules file to write. If it exists, its rules are the ones to beat, and new ones go before them
    #[arg(short, long, value_name = "RULES", required_unless_present = "as_rank")]
    output: Option<PathBuf>,
    /// Measure only the collectives, communicators and sizes that this recording shows
    #[arg(long = "for", value_name = "DIR", conflicts_with = "sizes")]
    recording: Option<PathBuf>,
    /// Collectives to tune [default: all]
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    collectives: Vec<Kind>,
    /// Sizes of the vector or of one block, in bytes or with K, M or G; A..B doubles from A to B [default: 8,32,128,...]
    #[arg(short, long)]
    sizes: Option<Sizes>,
    /// The most time to spend measuring
    #[arg(short, long, value_name = "SECONDS", default_value = "120", value_parser = crate::parse_seconds)]
    time: Duration,
    /// Try only what `run --reproducible` may use
    #[arg(long, env = "ALLROUND_REPRODUCIBLE", value_parser = FalseyValueParser::new())]
    reproducible: bool,
    /// Tune Open MPI's own algorithms instead, for `allround rules export`
    #[arg(long)]
    open_mpi: bool,
    /// Open MPI's algorithms to try although they can break some programs, as in allreduce=ring
    #[arg(long, value_name = "CHOICES", value_delimiter = ',', requires = "open_mpi")]
    allow: Vec<Allowance>,
    #[command(flatten)]
    hosted: Hosted,
    /// What a rank is to measure.
    #[arg(long = "shape", hide = true)]
    shapes: Vec<Shape>,
}

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    match arguments.hosted.as_rank {
        None => start(arguments),
        Some(Stage::Launched) => arguments.hosted.preload(&arguments.words()),
        Some(_) => rank::main(&arguments),
    }
}

fn start(mut arguments: Arguments) -> Result<ExitCode> {
    ensure!(
        !arguments.hosted.launcher.is_empty(),
        "name a launcher, as in: allround tune -o rules.toml -- mpirun -n 4"
    );
    ensure!(!arguments.time.is_zero(), "--time must be more than 0");
    ensure!(!(arguments.open_mpi && arguments.reproducible), "Open MPI's own algorithms cannot be --reproducible");
    if arguments.open_mpi {
        if let Some(kind) = arguments.collectives.iter().find(|kind| !Kind::USUAL.contains(kind)) {
            anyhow::bail!("--open-mpi cannot tune {}", kind.name());
        } else if arguments.collectives.is_empty() {
            arguments.collectives = Kind::USUAL.into();
        }
    }
    let output = Output::open(arguments.output.clone().context("--output is needed")?, arguments.open_mpi)?;
    arguments.shapes = match &arguments.recording {
        Some(folder) => recorded::shapes(folder, &arguments.collectives)?,
        None => shape::sweep(&arguments.collectives, arguments.sizes.as_ref()),
    };

    // The user's own settings would change what is to be beaten.
    let mut variables: Vec<_> =
        ["ALGORITHM", "OBSERVE", "REPRODUCIBLE"].map(|name| (format!("ALLROUND_{name}"), String::new())).into();
    variables.extend(Asked::new(Some(output.present_rules().clone()), arguments.reproducible)?.variables);
    if arguments.open_mpi {
        variables.extend(open_mpi::VARIABLES.map(|(name, value)| (name.into(), value.into())));
    }
    let words = arguments.words();
    let (mut command, scratch) = arguments.hosted.launch(&words, &variables)?;
    let (reports, ranks_end) = io::pipe()?;
    command.stdin(Stdio::null()).stdout(ranks_end);

    let progress = Arc::new(Mutex::new(Progress::new(arguments.shapes, output)?));
    let child =
        Child::spawn(command).with_context(|| format!("cannot run {}", arguments.hosted.launcher[0].display()))?;
    let ((reading, all_read), listener) = (mpsc::channel::<()>(), progress.clone());
    thread::spawn(move || {
        for line in BufReader::new(reports).split(b'\n').map_while(Result::ok) {
            listener.lock().expect("no holder panics").hear(&String::from_utf8_lossy(&line));
        }
        drop(reading);
    });
    let status = child.wait()?;
    let _ = all_read.recv_timeout(LAST_WORDS);
    drop(scratch);
    let code = progress.lock().expect("no holder panics").conclude(status.success())?;
    Ok(if status.success() { code } else { child::end_like(status) })
}

impl Arguments {
    /// What a rank needs of them.
    fn words(&self) -> Vec<OsString> {
        let mut words = vec!["tune".into(), flag("time", self.time.as_secs_f64().to_string())];
        words.extend(self.open_mpi.then(|| "--open-mpi".into()));
        words.extend(self.allow.iter().map(|allowance| flag("allow", allowance.to_string())));
        words.extend(self.shapes.iter().map(|shape| flag("shape", shape.to_string())));
        words
    }
}
