//! The `allround` command. Each subcommand is a module with its `Arguments` and a `main`.

mod bench;
mod doctor;
mod explain;
mod install;
mod launch;
mod library;
mod loader;
mod report;
mod rules;
mod run;
mod stuck;
mod top;
mod tune;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};

/// Faster collectives for unmodified MPI programs, and a record of where their time goes.
#[derive(Parser)]
#[command(name = "allround", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run an MPI job, serve its collectives and record its communication
    Run(run::Arguments),
    /// Show which algorithm serves a collective call, why, and each rank's steps
    Explain(explain::Arguments),
    /// Say where a recorded job's time went
    Report(report::Arguments),
    /// Watch a running job
    Top(top::Arguments),
    /// Say which call each rank is in, and who waits for whom
    Stuck(stuck::Arguments),
    /// Time the collectives, alone or beside those of a host MPI
    Bench(bench::Arguments),
    /// Find the fastest algorithms for this machine, and write them as rules
    Tune(tune::Arguments),
    /// Check rules, and convert them from and to Open MPI's formats
    Rules(rules::Arguments),
    /// Start the processes of a program that uses the Rust API
    Launch(launch::Arguments),
    /// Say what this machine has, and what that means for speed
    Doctor,
    /// Write the command, its libraries, shell completions and manual pages into a prefix
    Install(install::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Run(arguments) => run::main(arguments),
        Command::Explain(arguments) => explain::main(arguments),
        Command::Report(arguments) => report::main(arguments),
        Command::Top(arguments) => top::main(arguments),
        Command::Stuck(arguments) => stuck::main(arguments),
        Command::Bench(arguments) => bench::main(arguments),
        Command::Tune(arguments) => tune::main(arguments),
        Command::Rules(arguments) => rules::main(arguments),
        Command::Launch(arguments) => launch::main(arguments),
        Command::Doctor => doctor::main(),
        Command::Install(arguments) => install::main(arguments),
    };
    outcome.unwrap_or_else(|error| {
        // A reader such as `head` has seen all that it wants.
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        say(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

/// One line on standard error. Unlike `eprintln!` it survives a closed stream, and shows control characters as text.
fn say(message: impl Display) {
    let line = format!("allround: {}\n", allround_report::printable(&message.to_string()));
    let _ = io::stderr().write_all(line.as_bytes());
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("expected a number of seconds, such as 30 or 0.5")
}
