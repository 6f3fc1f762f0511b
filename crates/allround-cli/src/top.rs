//! `allround top`: a running job, redrawn until it ends.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use allround_report::output::top;
use allround_report::{Error, Job, Outcome, Reader, Report};
use anyhow::Result;

use crate::report::{Source, tell_problems};
use crate::say;

const HOME: &str = "\x1b[H";
const CLEAR_LINE: &str = "\x1b[K";
const CLEAR_BELOW: &str = "\x1b[J";

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    source: Source,
    /// Seconds between screens
    #[arg(short, long, value_name = "SECONDS", default_value = "1", value_parser = crate::parse_seconds)]
    interval: Duration,
    /// Stop after this many screens [default: when the job ends, or 1 if the output is not a terminal]
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    screens: Option<u64>,
}

pub fn main(Arguments { source, interval, screens }: Arguments) -> Result<ExitCode> {
    let terminal = io::stdout().is_terminal();
    let screens = screens.unwrap_or(if terminal { u64::MAX } else { 1 });
    let mut reader = Reader::new(&source.folder);
    let mut report = first_report(&source, &mut reader, terminal)?;
    let (mut before, mut reading): (Option<Report>, _) = (None, Duration::ZERO);
    for screen in 1..=screens {
        let job = current(&report);
        let same = |earlier: &&Job| earlier.number == job.number;
        let lines = top::lines(job, before.as_ref().and_then(|before| before.jobs.iter().find(same)));
        let text = if terminal { fit_to_screen(&lines) } else { lines.join("\n") + "\n\n" };
        io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush())?;
        if job.outcome != Outcome::Running || screen == screens {
            break;
        }
        // A large job takes a while to read, perhaps on one of its own cores.
        sleep(interval.max(4 * reading));
        let start = Instant::now();
        before = Some(std::mem::replace(&mut report, source.read(&mut reader)?));
        reading = start.elapsed();
    }
    tell_problems(&report);
    Ok(ExitCode::SUCCESS)
}

/// At a terminal it waits for a job that has not reached `MPI_Init`.
fn first_report(source: &Source, reader: &mut Reader, patient: bool) -> Result<Report> {
    let is_empty = |error: &anyhow::Error| matches!(error.downcast_ref(), Some(Error::Empty(_)));
    let mut report = source.read(reader);
    if patient && report.as_ref().is_err_and(is_empty) {
        say(format_args!("waiting for a rank to record in {}", source.folder.display()));
        while report.as_ref().is_err_and(is_empty) {
            sleep(Duration::from_millis(500));
            report = source.read(reader);
        }
    }
    report
}

fn current(report: &Report) -> &Job {
    let running = report.jobs.iter().rfind(|job| job.outcome == Outcome::Running);
    running.or(report.jobs.last()).unwrap_or(report.main_job())
}

/// Draws over the last screen. The terminal's modes are left alone, so that Ctrl-C has nothing to restore.
fn fit_to_screen(lines: &[String]) -> String {
    let size = rustix::termios::tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_row > 0 && size.ws_col > 0);
    let (rows, columns) = size.map_or((24, 80), |size| (size.ws_row.into(), size.ws_col.into()));
    let cut =
        lines.iter().take(rows - 1).map(|line| line.chars().take(columns - 1).collect::<String>() + CLEAR_LINE + "\n");
    format!("{HOME}{}{CLEAR_BELOW}", cut.collect::<String>())
}
