//! `allround run`: starts a launcher, or one rank, with the libraries loaded.

pub mod child;
mod folder;
mod forward;
mod loading;
mod nccl_plugins;
mod place;
mod programs;
mod unseen;
mod watch;

use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus};
use std::time::{Duration, Instant};
use std::{panic, thread};

use allround_plan::{BadOverride, Overrides};
use allround_record::{Api, Recording, files_in};
use allround_report::output::summary;
use allround_report::{Exit, Outcome, Reader, unseen_mpi};
use anyhow::{Result, ensure};
use clap::builder::FalseyValueParser;

use self::child::Child;
use self::folder::Folder;
use self::place::Place;
use crate::say;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  allround run -- mpirun -n 4 ./app\n  srun allround run -o results -- ./app")]
pub struct Arguments {
    /// Folder for the recording [default: allround-1, allround-2, ...]
    #[arg(short, long, value_name = "DIR", env = "ALLROUND_OUTPUT")]
    output: Option<OsString>,
    /// Only record: leave every call to the host MPI, or to Gloo
    #[arg(long, env = "ALLROUND_OBSERVE", value_parser = FalseyValueParser::new())]
    observe: bool,
    /// Keep every call for the timeline, up to a cap
    #[arg(long, env = "ALLROUND_TRACE", value_parser = FalseyValueParser::new())]
    trace: bool,
    /// Algorithms to use wherever they fit, as in allreduce=ring,bcast=chains
    #[arg(long, value_name = "CHOICES", env = "ALLROUND_ALGORITHM", value_parser = check_algorithms)]
    algorithm: Option<String>,
    #[command(flatten)]
    rules: crate::rules::Options,
    /// Say who waits for whom once a rank has been in one call for this long; 0 for never
    #[arg(long, value_name = "SECONDS", env = "ALLROUND_STUCK_AFTER", default_value = "30", value_parser = crate::parse_seconds)]
    stuck_after: Duration,
    /// The launcher and its arguments; or, under a launcher, the program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Arguments {
    /// An empty variable is as good as none.
    fn output(&self) -> Option<&Path> {
        self.output.as_ref().filter(|folder| !folder.is_empty()).map(Path::new)
    }
}

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    let place = place::find(&arguments.command);
    // What all ranks have in common is said by one.
    let speaks = place.is_none_or(|place| place.rank == 0);
    let rules = arguments.rules.read(speaks)?;
    ensure!(
        !(arguments.observe && arguments.rules.reproducible),
        "--observe leaves every call to the host MPI, so it cannot be --reproducible; drop one of them"
    );
    let folder = claim_folder(&arguments, place, speaks);

    let mut command = Command::new(&arguments.command[0]);
    let spare = folder.as_ref().map(|folder| folder.absolute.as_path());
    let loaded = loading::arrange(&mut command, spare, !arguments.observe && !rules.file.nccl.is_empty(), speaks);
    if loaded {
        configure(command.envs(rules.variables), &arguments, &folder);
        loading::admit_sanitizer(&mut command, &arguments.command);
    }

    forward::add_arguments(&mut command, &arguments.command[1..]);

    let outcome = Child::spawn(command).map(|child| {
        if let Some(folder) = folder.as_ref().filter(|_| speaks && !arguments.stuck_after.is_zero()) {
            watch::start(folder.absolute.clone(), arguments.stuck_after);
        }
        child.wait()
    });
    child::accept_signals();
    let ending = match outcome {
        Ok(status) => Ok(status?),
        Err(error) => {
            say(format_args!("cannot run {}: {error}", arguments.command[0].display()));
            // The shell's codes for a command that is missing, and for one that cannot run.
            Err(ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }))
        }
    };
    if let Some(folder) = &folder {
        if let (Ok(status), true) = (ending, loaded) {
            // Not even a bug in the report may change how the job ends.
            let _ = panic::catch_unwind(|| conclude(&arguments, folder, place, status));
        }
        folder.release(arguments.output() != Some(&folder.shown));
    }
    Ok(ending.map_or_else(|code| code, child::end_like))
}

/// The library parses the text again, but a slip is better refused before the job has started.
fn check_algorithms(choices: &str) -> Result<String, BadOverride> {
    choices.parse::<Overrides>().map(|_| choices.into())
}

fn claim_folder(arguments: &Arguments, place: Option<Place>, speaks: bool) -> Option<Folder> {
    let wanted = arguments.output();
    let claimed = Folder::claim(wanted, place);
    match (&claimed, wanted) {
        _ if !speaks => {}
        (Ok(folder), Some(wanted)) if folder.shown != wanted => {
            say(format_args!("{} holds an earlier run; recording in {}", wanted.display(), folder.shown.display()));
        }
        (Ok(_), _) => {}
        (Err(error), _) => {
            let place = wanted.map_or("the current folder".into(), |wanted| wanted.display().to_string());
            say(format_args!("cannot record in {place}: {error}; the job runs unrecorded"));
        }
    }
    claimed.ok()
}

fn configure(command: &mut Command, arguments: &Arguments, folder: &Option<Folder>) {
    let own = std::env::current_exe().ok();
    let settings = [
        ("ALLROUND_COMMAND", own.as_ref().map(|path| path.as_os_str())),
        ("ALLROUND_OUTPUT", folder.as_ref().map(|folder| folder.absolute.as_os_str())),
        ("ALLROUND_OBSERVE", arguments.observe.then_some("1".as_ref())),
        ("ALLROUND_TRACE", arguments.trace.then_some("1".as_ref())),
        ("ALLROUND_ALGORITHM", arguments.algorithm.as_ref().map(|choices| choices.as_ref())),
    ];
    for (name, value) in settings {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
}

fn conclude(arguments: &Arguments, folder: &Folder, place: Option<Place>, status: ExitStatus) {
    if !folder.leave(!status.success()) {
        return;
    }
    let files = files_in(&folder.absolute).unwrap_or_default();
    if (status.success() || !files.is_empty())
        && files.iter().all(|file| Recording::api_of(file) == Some(Api::Ucx))
        && let Some(reason) = unseen::static_mpi(&arguments.command)
    {
        let _ = allround_record::unseen::save(&folder.absolute, &reason);
    }
    if files.is_empty() {
        let explain = || format!("no rank was seen: {}", unseen::explain(&arguments.command, status));
        return say(unseen_mpi(&folder.absolute).unwrap_or_else(explain));
    }
    let _ = Exit::new(place.filter(|place| !place.is_launcher).map(|place| place.rank), status).save(&folder.absolute);
    let mut reader = Reader::new(&folder.shown);
    let mut report = reader.read();
    // A launcher may return before its ranks are gone: Open MPI's take a second to notice that it was killed.
    let patience = Instant::now() + Duration::from_secs(3);
    while place.is_none()
        && Instant::now() < patience
        && report.as_ref().is_ok_and(|report| report.jobs.iter().any(|job| job.outcome == Outcome::Running))
    {
        thread::sleep(Duration::from_millis(100));
        report = reader.read();
    }
    match report {
        Ok(report) => {
            // One write, so that a launcher does not mix other ranks' lines into it.
            let mut text = Vec::new();
            let _ = summary::write(&report, &mut text).and_then(|()| io::stderr().write_all(&text));
        }
        Err(error) => say(error),
    }
}
