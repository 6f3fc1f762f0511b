//! What each rank of the benchmark does. Rank 0 prints.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs};

use allround::Communicator;
use allround::op::Sum;
use allround_record::{Form, Function, Launch, Recording, Served};
use allround_report::printable;
use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;

use super::case::{Case, Kind};
use super::measure::{Side, Team, Timing};
use super::mpi::Mpi;
use super::{Arguments, find, table};
use crate::say;

impl Side for Communicator {
    fn call(&self, kind: Kind, input: &[f64], output: &mut [f64], _: usize, root: usize) -> Result<()> {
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
        }?)
    }
}

pub fn alone(arguments: &Arguments) -> Result<ExitCode> {
    let world = Communicator::world()?;
    let team = Team { rank: world.rank(), ranks: world.size(), sides: vec![&world] };
    run(arguments, &team, "", |_| Ok(()))
}

pub fn beside_host(arguments: &Arguments) -> Result<ExitCode> {
    let folder = PathBuf::from(env::var_os("ALLROUND_OUTPUT").context("this rank has no recording")?);
    let launch = Launch::detect();
    let mpi = Mpi::start(&find::candidates(arguments.libmpi.as_deref(), &arguments.prefix))?;
    if let Some(launched) = launch.ranks.filter(|&launched| launched as usize != mpi.ranks) {
        bail!(
            "{} sees {} of the {launched} ranks, so it is not the launcher's: name that with --libmpi",
            mpi.path,
            mpi.ranks
        );
    }
    arguments.sizes.check_fit(launch.local_ranks.unwrap_or(1) as usize)?;
    let team = Team { rank: mpi.rank, ranks: mpi.ranks, sides: vec![&mpi.ours, &mpi.host] };
    let beside = printable(&format!("Host: {} ({})", mpi.version, mpi.path)).to_string() + "\n";
    let code = run(arguments, &team, &beside, |kind| confirm_engine(&folder, kind))?;
    mpi.finish();
    // The command that started the launcher removes its own folder, but cannot reach those on other nodes.
    if folder.parent() != arguments.scratch.as_deref() && folder.file_name().is_some_and(is_ours) {
        let _ = fs::remove_dir_all(folder);
    }
    Ok(code)
}

fn is_ours(name: &std::ffi::OsStr) -> bool {
    name.as_encoded_bytes().starts_with(super::RANK_FOLDER.as_bytes())
}

/// Asks this rank's own recording, since a call that fell through to the host would look just as right.
fn confirm_engine(folder: &Path, kind: Kind) -> Result<()> {
    let file = allround_record::files_in(folder)?.pop().context("our library recorded nothing")?;
    let recording = Recording::read_with_events(&file, 0)?;
    if let Some(reason) = recording.engine_off {
        bail!(reason);
    }
    let function = Function::collective(kind.collective(), Form::Blocking);
    let mut rows = recording.rows.iter().filter(|row| row.function == function && row.totals.calls > 0).peekable();
    ensure!(rows.peek().is_some(), "our library saw no call");
    rows.try_for_each(|row| match &row.served {
        Served::Engine(_) => Ok(()),
        Served::Host(reason) => bail!("it went to the host ({reason})"),
    })
}

/// All ranks come to each verdict together, so that they can end in good order and only one speaks.
fn run(arguments: &Arguments, team: &Team, beside: &str, confirm: impl Fn(Kind) -> Result<()>) -> Result<ExitCode> {
    let kinds = if arguments.collectives.is_empty() { Kind::value_variants() } else { &arguments.collectives };
    let (rank, ranks, budget) = (team.rank, team.ranks, Duration::from_millis(arguments.time.into()));
    let print = |text: &str| print(team, text);
    let crowded =
        if is_crowded(team)? { "\nSome ranks share a CPU, so these times measure the scheduler too." } else { "" };
    print(&format!("{beside}Ranks: {ranks}. Data: f64, summed.{crowded}\n\n{}", table::titles(team.sides.len())))?;

    let (mut speedups, mut wrong) = (Vec::new(), [false; 2]);
    for (position, &kind) in kinds.iter().enumerate() {
        if rank == 0 && arguments.narrate {
            say(format_args!("timing {} ({} of {})", kind.name(), position + 1, kinds.len()));
        }
        for count in Case::counts(kind, &arguments.sizes, ranks) {
            let mut case = Case::new(kind, count, rank, ranks)?;
            let bytes = case.bytes();
            let timings = team.measure(&mut case, budget, |side, mistake| {
                say(format_args!(
                    "{} {} of {bytes} bytes is wrong: {mistake}",
                    ["our", "the host's"][side],
                    kind.name()
                ));
            })?;
            let unserved = confirm(kind).err();
            if let Some(first) = first_with(team, unserved.is_some())? {
                if let Some(why) = unserved.filter(|_| first == rank) {
                    say(format_args!(
                        "the engine did not serve {}, so there is nothing to compare: {why:#}",
                        kind.name()
                    ));
                }
                return Ok(ExitCode::FAILURE);
            }
            print(&table::row(kind, bytes, ranks, &timings))?;
            speedups.extend(table::speedup(&timings));
            wrong.iter_mut().zip(&timings).for_each(|(wrong, &timing)| *wrong |= timing == Timing::Wrong);
        }
    }

    print(match wrong {
        [true, _] => "\nSome of allround's results were wrong.",
        [false, true] => "\nSome of the host's results were wrong. All of allround's were right.",
        [false, false] => "\nAll results were right.",
    })?;
    if !speedups.is_empty() {
        print(&format!("The engine served every call of ours.\n{}", table::mean_speedup(&speedups)))?;
    }
    Ok(if wrong[0] { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// When the reader has gone, as `head` does, all ranks get that error, which ends them quietly.
fn print(team: &Team, text: &str) -> Result<()> {
    let printed = if team.rank == 0 { writeln!(io::stdout(), "{text}") } else { Ok(()) };
    let failed = first_with(team, printed.is_err())?.is_some();
    printed?;
    if failed { Err(io::Error::from(io::ErrorKind::BrokenPipe).into()) } else { Ok(()) }
}

/// The first rank on which the condition holds.
fn first_with(team: &Team, condition: bool) -> Result<Option<usize>> {
    Ok(team.exchange([f64::from(condition)])?.iter().position(|&[holds]| holds != 0.0))
}

/// Whether the ranks on this node outnumber the CPUs that they may use between them.
fn is_crowded(team: &Team) -> Result<bool> {
    const CPUS: usize = rustix::thread::CpuSet::MAX_CPU;
    let allowed = rustix::thread::sched_getaffinity(None).ok();
    let sets = team.exchange::<CPUS>(std::array::from_fn(|cpu| allowed.is_none_or(|set| set.is_set(cpu)).into()))?;
    let name = BuildHasherDefault::<DefaultHasher>::new().hash_one(rustix::system::uname().nodename());
    let nodes = team.exchange([f64::from(name as u32)])?;
    let local: Vec<_> = sets.iter().zip(&nodes).filter(|&(_, node)| *node == nodes[team.rank]).collect();
    Ok((0..CPUS).filter(|&cpu| local.iter().any(|(set, _)| set[cpu] != 0.0)).count() < local.len())
}
