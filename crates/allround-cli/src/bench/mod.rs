//! `allround bench`: times the collectives, alone or beside a host MPI's.
//!
//! The ranks are this same executable, started again with `--as-rank` by `launch` or by the user's launcher.

mod case;
mod find;
mod measure;
mod mpi;
mod rank;
mod table;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::path::{self, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use self::case::{Kind, Sizes};
use crate::run::child::{self, Child};
use crate::{launch, library, say};

/// How the name of a folder for one rank's recording begins.
const RANK_FOLDER: &str = "allround-rank-";

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  allround bench -n 4\n  allround bench -c allreduce -s 1K..1M -- mpirun -n 2")]
pub struct Arguments {
    /// How many ranks, without a launcher [default: one for each CPU, from 2 to 8]
    #[arg(short = 'n', long, value_parser = launch::ranks_parser(), conflicts_with = "launcher")]
    ranks: Option<usize>,
    /// Collectives to time [default: all]
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    collectives: Vec<Kind>,
    /// Sizes of the largest buffer, in bytes or with K, M or G; A..B doubles from A to B
    #[arg(short, long, default_value = "8,64,512,4K,32K,256K,2M,16M")]
    sizes: Sizes,
    /// Milliseconds to spend on each size of each collective
    #[arg(short, long, value_name = "MS", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    time: u32,
    /// The host's MPI library [default: the one that belongs to the launcher]
    #[arg(long, value_name = "FILE")]
    libmpi: Option<PathBuf>,
    /// An MPI launcher and its arguments, without a program, to time its library's collectives beside ours
    #[arg(last = true)]
    launcher: Vec<OsString>,

    #[arg(long, hide = true)]
    as_rank: Option<Stage>,
    /// Say on standard error how far the run is, since nobody watches its table grow.
    #[arg(long, hide = true)]
    narrate: bool,
    /// Where a rank under MPI records who served its calls.
    #[arg(long, hide = true)]
    scratch: Option<PathBuf>,
    /// An installation that may hold the launcher's library.
    #[arg(long, hide = true)]
    prefix: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Stage {
    Alone,
    /// Started by an MPI launcher, which may not pass variables on to other nodes.
    Launched,
    Preloaded,
}

pub fn main(mut arguments: Arguments) -> Result<ExitCode> {
    arguments.narrate |= arguments.as_rank.is_none() && !io::stdout().is_terminal();
    match arguments.as_rank {
        None if arguments.launcher.is_empty() => start_alone(&arguments),
        None => start_launcher(arguments),
        Some(Stage::Alone) => rank::alone(&arguments),
        Some(Stage::Launched) => preload(&arguments),
        Some(Stage::Preloaded) => rank::beside_host(&arguments),
    }
}

fn start_alone(arguments: &Arguments) -> Result<ExitCode> {
    ensure!(
        arguments.libmpi.is_none(),
        "--libmpi needs a launcher, as in: allround bench --libmpi FILE -- mpirun -n 2"
    );
    let ranks =
        arguments.ranks.unwrap_or_else(|| thread::available_parallelism().map_or(2, |cpus| cpus.get().clamp(2, 8)));
    arguments.sizes.check_fit(ranks)?;
    launch::main(launch::Arguments { ranks, no_bind: false, command: arguments.words(Stage::Alone)? })
}

fn start_launcher(mut arguments: Arguments) -> Result<ExitCode> {
    library::MPI.locate(None).context("our library cannot be preloaded")?;
    let scratch = tempfile::Builder::new().prefix("allround-bench-").tempdir().context("no temporary folder")?;
    arguments.scratch = Some(path::absolute(scratch.path())?);
    arguments.prefix = find::prefixes(&arguments.launcher);
    // A bare name that is no file here is left to the loader.
    arguments.libmpi =
        arguments.libmpi.map(|named| if named.exists() { path::absolute(named) } else { Ok(named) }).transpose()?;

    let mut command = Command::new(&arguments.launcher[0]);
    command.args(&arguments.launcher[1..]).args(arguments.words(Stage::Launched)?);
    let status =
        Child::spawn(command).with_context(|| format!("cannot run {}", arguments.launcher[0].display()))?.wait()?;
    if status.success() && fs::read_dir(&scratch)?.next().is_none() {
        say("the launcher started no rank on this node");
    }
    drop(scratch);
    Ok(child::end_like(status))
}

/// Becomes the same rank again, with our library preloaded and a recording of its own.
fn preload(arguments: &Arguments) -> Result<ExitCode> {
    let library = library::MPI.locate(None).context("our library cannot be preloaded")?;
    let scratch = arguments.scratch.as_ref().context("--as-rank needs --scratch")?;
    // Other nodes may not see the folder.
    let place = if scratch.is_dir() { scratch.clone() } else { env::temp_dir() };
    let recording = tempfile::Builder::new().prefix(RANK_FOLDER).tempdir_in(place)?;
    let words = arguments.words(Stage::Preloaded)?;
    let mut command = Command::new(&words[0]);
    command
        .args(&words[1..])
        .env("LD_PRELOAD", library::preload_list(&[library]))
        .env("ALLROUND_OUTPUT", recording.path());
    Err(command.exec().into())
}

impl Arguments {
    /// The command line of a rank.
    fn words(&self, stage: Stage) -> Result<Vec<OsString>> {
        fn name(value: impl ValueEnum) -> OsString {
            value.to_possible_value().expect("no value is skipped").get_name().into()
        }
        let program = env::current_exe().context("cannot find this executable")?;
        let mut words = vec![program.into(), "bench".into()];
        let mut add = |flag: &str, value: OsString| words.push([flag.into(), value].join(&OsString::from("=")));
        add("--as-rank", name(stage));
        add("--sizes", self.sizes.to_string().into());
        add("--time", self.time.to_string().into());
        self.collectives.iter().for_each(|&kind| add("--collectives", name(kind)));
        self.libmpi.iter().for_each(|path| add("--libmpi", path.into()));
        self.scratch.iter().for_each(|path| add("--scratch", path.into()));
        self.prefix.iter().for_each(|path| add("--prefix", path.into()));
        words.extend(self.narrate.then(|| "--narrate".into()));
        Ok(words)
    }
}
