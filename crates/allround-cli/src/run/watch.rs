//! Says once who waits for whom, when ranks have waited for a long time. It never ends the job.

use std::io::{self, Write};
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use allround_report::output::stuck;
use allround_report::{Outcome, Reader, has_long_wait};

const GROUPS_SHOWN: usize = 12;
/// Looking at a large job takes time from it, so the pauses are at least this many times as long.
const IDLE_FACTOR: u32 = 200;

/// The thread ends with the process.
pub fn start(folder: PathBuf, patience: Duration) {
    let _ = thread::Builder::new().spawn(move || {
        let mut looking = Duration::ZERO;
        loop {
            thread::sleep((patience / 4).max(Duration::from_millis(100)).max(IDLE_FACTOR * looking));
            let start = Instant::now();
            if has_long_wait(&folder, patience)
                && let Some(text) = diagnose(&mut Reader::new(&folder))
            {
                let _ = io::stderr().write_all(&text);
                return;
            }
            looking = start.elapsed();
        }
    });
}

fn diagnose(reader: &mut Reader) -> Option<Vec<u8>> {
    let report = reader.read().ok()?;
    let waiting = report.jobs.iter().filter(|job| job.outcome == Outcome::Running && !job.stuck.findings.is_empty());
    let job = waiting.max_by(|a, b| a.stuck.longest_wait_seconds.total_cmp(&b.stuck.longest_wait_seconds))?;
    let seconds = job.stuck.longest_wait_seconds;
    let mut text = format!("allround: ranks have waited for {seconds:.0} s. The job goes on, and this is said once.\n")
        .into_bytes();
    stuck::write(job, GROUPS_SHOWN, &mut text).ok()?;
    Some(text)
}
