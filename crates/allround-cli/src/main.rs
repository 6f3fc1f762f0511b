//! The `allround` command. Each subcommand is a module with its `Arguments` and a `main`.

mod bench;
mod doctor;
mod explain;
mod install;
mod launch;
mod library;
mod mismatch_lines;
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

/// Faster collectives for unmodified MPI and PyTorch programs, and a record of where their time goes.
#[derive(Parser)]
#[command(name = "allround", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a job of MPI or PyTorch, serve its collectives and record its communication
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
    /// Print the source lines of a call that has failed; the MPI library runs this for its error message
    #[command(hide = true)]
    MismatchLines(mismatch_lines::Arguments),
    /// Unpack the module for PyTorch and print its path; the wheel's Python package runs this
    #[command(hide = true)]
    TorchLibrary,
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
        Command::MismatchLines(arguments) => mismatch_lines::main(arguments),
        Command::TorchLibrary => library::TORCH.print_path(),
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

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    /// scripts/test-manual runs them, which takes minutes.
    #[test]
    fn every_command_of_the_manual_parses() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
        let pages = fs::read_dir(root.join("docs")).unwrap().map(|page| page.unwrap().path());
        let mut parsed = 0;
        for page in pages.chain([root.join("README.md")]).filter(|page| page.extension().unwrap() == "md") {
            let text = fs::read_to_string(page).unwrap();
            for line in text.split("```sh\n").skip(1).flat_map(|block| block.split("```").next().unwrap().lines()) {
                let words = line.split_whitespace().skip_while(|word| *word != "allround");
                let words: Vec<_> = words.take_while(|word| !["#", ">", "&&", "--example"].contains(word)).collect();
                if words.len() > 1 {
                    Cli::try_parse_from(words).unwrap_or_else(|error| panic!("{line}\n{error}"));
                    parsed += 1;
                }
            }
        }
        assert!(parsed > 40, "{parsed}");
    }
}
