//! `allround run`: starts a launcher, or one rank, with the library preloaded.

mod child;
mod folder;
mod unseen;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::{Command, ExitCode, ExitStatus};

use allround_report::holds_recording;
use anyhow::Result;
use clap::builder::FalseyValueParser;

use self::child::Child;
use self::folder::{Folder, Seat};
use crate::{library, say};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  allround run -- mpirun -n 4 ./app\n  srun allround run -o results -- ./app")]
pub struct Arguments {
    /// Folder for the recording [default: allround-1, allround-2, ...]
    #[arg(short, long, value_name = "DIR", env = "ALLROUND_OUTPUT")]
    output: Option<PathBuf>,
    /// Only record: leave every call to the host MPI
    #[arg(long, env = "ALLROUND_OBSERVE", value_parser = FalseyValueParser::new())]
    observe: bool,
    /// Keep every call for the timeline, up to a cap
    #[arg(long, env = "ALLROUND_TRACE", value_parser = FalseyValueParser::new())]
    trace: bool,
    /// Algorithms to use wherever they fit, as in allreduce=ring,bcast=chains
    #[arg(long, value_name = "CHOICES", env = "ALLROUND_ALGORITHM")]
    algorithm: Option<String>,
    /// The launcher and its arguments; or, under a launcher, the program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    let seat = seat();
    // What all ranks have in common is said by one.
    let speaks = seat.is_none_or(|seat| seat.rank == 0);
    let folder = claim_folder(&arguments, seat, speaks);
    let library = library::locate(folder.as_ref().map(|folder| folder.absolute.as_path()));

    let mut command = Command::new(&arguments.command[0]);
    command.args(&arguments.command[1..]);
    match &library {
        Ok(library) => configure(command.env("LD_PRELOAD", library::preload_list(library)), &arguments, &folder),
        Err(error) if speaks => {
            say(format_args!("the library cannot be preloaded, so the job runs without it: {error:#}"))
        }
        Err(_) => {}
    }

    let outcome = Child::spawn(command).map(Child::wait);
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
        if let (Ok(status), Ok(_)) = (ending, &library) {
            conclude(&arguments, folder, status);
        }
        if !holds_recording(&folder.absolute) {
            folder.release(arguments.output.as_ref() != Some(&folder.shown));
        }
    }
    Ok(ending.map_or_else(|code| code, child::end_like))
}

fn seat() -> Option<Seat> {
    None
}

fn claim_folder(arguments: &Arguments, seat: Option<Seat>, speaks: bool) -> Option<Folder> {
    let wanted = arguments.output.as_deref();
    let claimed = Folder::claim(wanted, seat);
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
    let settings = [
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

fn conclude(arguments: &Arguments, folder: &Folder, status: ExitStatus) {
    if !folder.leave(!status.success()) {
        return;
    }
    if !holds_recording(&folder.absolute) {
        return say(format_args!("no MPI rank was seen: {}", unseen::explain(&arguments.command, status)));
    }
    say(format_args!("the recording is in {}", folder.shown.display()));
}
