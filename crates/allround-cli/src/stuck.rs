//! `allround stuck`: who waits for whom.

use std::io::{self, Write};
use std::process::ExitCode;

use allround_report::output::stuck;
use allround_report::{Job, Outcome, Reader, Report};
use anyhow::Result;

use crate::report::{Source, tell_problems};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    source: Source,
}

pub fn main(Arguments { source }: Arguments) -> Result<ExitCode> {
    let report = source.read(&mut Reader::new(&source.folder))?;
    tell_problems(&report);
    let mut out = io::stdout().lock();
    for job in suspects(&report) {
        if report.jobs.len() > 1 {
            write!(out, "Job {}: ", job.number)?;
        }
        stuck::write(job, usize::MAX, &mut out)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The jobs that have not finished, or else the last.
fn suspects(report: &Report) -> Vec<&Job> {
    let unfinished: Vec<_> = report.jobs.iter().filter(|job| job.outcome != Outcome::Finalized).collect();
    if unfinished.is_empty() { report.jobs.last().into_iter().collect() } else { unfinished }
}
