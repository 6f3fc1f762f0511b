//! `allround launch`: starts the processes of a program that uses the Rust API.

mod cores;
mod job;

use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};

use anyhow::Result;
use clap::builder::RangedU64ValueParser;

use self::job::Job;
use crate::say;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  allround launch -n 4 -- target/release/examples/kmeans")]
pub struct Arguments {
    /// How many processes to start
    #[arg(short = 'n', long, value_parser = ranks_parser())]
    pub ranks: usize,
    /// Let every rank run on any core, rather than on a share of its own
    #[arg(long)]
    pub no_bind: bool,
    #[command(flatten)]
    pub rules: crate::rules::Options,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

pub fn ranks_parser() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=allround::Communicator::MAX_RANKS as u64)
}

pub fn main(Arguments { ranks, no_bind, rules, command: words }: Arguments) -> Result<ExitCode> {
    let variables = rules.read(true)?.variables;
    let key = RandomState::new().hash_one(std::process::id());
    let shares = if no_bind { None } else { cores::shares(ranks) };
    let mut job = Job::new();
    for rank in 0..ranks {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env("ALLROUND_LAUNCH", key.to_string());
        command.env("ALLROUND_RANK", rank.to_string()).env("ALLROUND_RANKS", ranks.to_string());
        command.envs(variables.iter().cloned());
        if rank > 0 {
            command.stdin(Stdio::null());
        }
        if let Some(share) = shares.as_ref().map(|shares| shares[rank]) {
            let bind = move || {
                // A rank that cannot be bound is only slower.
                let _ = rustix::thread::sched_setaffinity(None, &share);
                Ok(())
            };
            // SAFETY: `bind` only makes a system call.
            unsafe { command.pre_exec(bind) };
        }
        if let Err(error) = job.add(command) {
            say(format_args!("cannot run {}: {error}", words[0].display()));
            // The shell's codes for a command that is missing, and for one that cannot run.
            return Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }));
        }
    }
    Ok(job.wait(key)?)
}
