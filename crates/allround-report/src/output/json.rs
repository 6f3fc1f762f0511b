//! The whole report, for programs.

use std::io::{self, Write};

use serde::Serialize;

use super::summary;
use crate::{Job, Report};

/// Raised when a field changes its meaning or goes, but not when one is added.
pub(super) const FORMAT: u32 = 1;

#[derive(Serialize)]
struct Document<'a> {
    format: u32,
    #[serde(flatten)]
    main: Described<'a>,
    other_jobs: Vec<Described<'a>>,
    problems: &'a [String],
}

#[derive(Serialize)]
struct Described<'a> {
    verdict: String,
    #[serde(flatten)]
    job: &'a Job,
}

pub fn write(report: &Report, out: impl Write) -> io::Result<()> {
    let main = report.main_job();
    let described = |job| Described { verdict: summary::verdict(job), job };
    let other_jobs = report.jobs.iter().filter(|job| job.number != main.number).map(described).collect();
    write_value(&Document { format: FORMAT, main: described(main), other_jobs, problems: &report.problems }, out)
}

pub(super) fn write_value(value: &impl Serialize, mut out: impl Write) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut out, value)?;
    writeln!(out)
}
