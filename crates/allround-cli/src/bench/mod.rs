//! `allround bench`: times the collectives, alone or beside a host MPI's.
//!
//! The ranks are this same executable, started again with `--as-rank` by `launch` or by the user's launcher.

mod calibrate;
pub mod hosted;
mod rank;
mod table;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};

use self::hosted::{Hosted, Stage, choice_flag, flag};
use crate::run::child::{self, Child};
use crate::{launch, rules, say};
use allround_measure::case::{Kind, Sizes};
use allround_measure::floor;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  allround bench -n 4\n  allround bench -c allreduce -s 1K..1M -- mpirun -n 2")]
pub struct Arguments {
    /// How many ranks, without a launcher [default: one for each CPU, from 2 to 8]
    #[arg(short = 'n', long, value_parser = launch::ranks_parser(), conflicts_with = "launcher")]
    ranks: Option<usize>,
    /// Collectives to time [default: all but the scans and those with uneven blocks]
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    collectives: Vec<Kind>,
    /// Sizes of the largest buffer, in bytes or with K, M or G; A..B doubles from A to B
    #[arg(short, long, default_value = "8,64,512,4K,32K,256K,2M,16M")]
    sizes: Sizes,
    /// Milliseconds to spend on each size of each collective
    #[arg(short, long, value_name = "MS", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    time: u32,
    /// Take the buffers from MPI_Alloc_mem, or alone from the Rust API's allocator, so that they need no copy
    #[arg(long)]
    alloc_mem: bool,
    #[command(flatten)]
    rules: rules::Options,
    #[command(flatten)]
    simulator: calibrate::Options,
    #[command(flatten)]
    hosted: Hosted,
    /// Say on standard error how far the run is, since nobody watches its table grow.
    #[arg(long, hide = true)]
    narrate: bool,
    /// Of a cache line, in nanoseconds. It is measured before the ranks start, while the cores are free.
    #[arg(long, hide = true, default_value_t = 0)]
    round_trip: u64,
}

pub fn main(mut arguments: Arguments) -> Result<ExitCode> {
    arguments.narrate |= arguments.hosted.as_rank.is_none() && !io::stdout().is_terminal();
    if arguments.hosted.as_rank.is_none() {
        arguments.simulator.prepare()?;
        arguments.round_trip = floor::round_trip().as_nanos() as u64;
    }
    match arguments.hosted.as_rank {
        None if arguments.hosted.launcher.is_empty() => start_alone(arguments),
        None => start_launcher(arguments),
        Some(Stage::Alone) => rank::alone(&arguments),
        Some(Stage::Launched) => arguments.hosted.preload(&arguments.words()),
        Some(Stage::Preloaded) => rank::beside_host(&arguments),
    }
}

fn start_alone(arguments: Arguments) -> Result<ExitCode> {
    ensure!(
        arguments.hosted.libmpi.is_none(),
        "--libmpi needs a launcher, as in: allround bench --libmpi FILE -- mpirun -n 2"
    );
    let ranks =
        arguments.ranks.unwrap_or_else(|| thread::available_parallelism().map_or(2, |cpus| cpus.get().clamp(2, 8)));
    arguments.sizes.check_fit(ranks)?;
    let command = arguments.hosted.rank_command(&arguments.words(), Stage::Alone)?;
    launch::main(launch::Arguments { ranks, no_bind: false, rules: arguments.rules, command })
}

fn start_launcher(mut arguments: Arguments) -> Result<ExitCode> {
    let mut variables = arguments.rules.read(true)?.variables;
    let choices = arguments.simulator.algorithms(env::var("ALLROUND_ALGORITHM").ok());
    variables.extend(choices.map(|choices| ("ALLROUND_ALGORITHM".into(), choices)));
    let words = arguments.words();
    let (command, scratch) = arguments.hosted.launch(&words, &variables)?;
    let launcher = arguments.hosted.launcher[0].display();
    let status = Child::spawn(command).with_context(|| format!("cannot run {launcher}"))?.wait()?;
    if status.success() && fs::read_dir(&scratch)?.next().is_none() {
        say("the launcher started no rank on this node");
    }
    drop(scratch);
    Ok(child::end_like(status))
}

impl Arguments {
    /// What a rank needs of them.
    fn words(&self) -> Vec<OsString> {
        let mut words =
            vec!["bench".into(), flag("sizes", self.sizes.to_string()), flag("time", self.time.to_string())];
        words.extend(self.collectives.iter().map(|&kind| choice_flag("collectives", kind)));
        words.extend(self.simulator.words());
        words.push(flag("round-trip", self.round_trip.to_string()));
        words.extend(self.alloc_mem.then(|| "--alloc-mem".into()));
        words.extend(self.narrate.then(|| "--narrate".into()));
        words
    }
}
