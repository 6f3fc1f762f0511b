//! The steps of a batch: the jobs that one command started.

use allround_record::Api;

use super::verdict::verdict;
use crate::output::summary::quoted;
use crate::text::{counted, duration, file_name};
use crate::{Job, Outcome, Report};

const LONGEST_COMMAND: usize = 100;

/// The program and its arguments, as they could be typed.
pub(super) fn command(job: &Job) -> String {
    let words = [file_name(&job.program).into()].into_iter().chain(job.arguments.iter().map(|word| quoted(word)));
    let command = words.collect::<Vec<_>>().join(" ");
    match command.char_indices().nth(LONGEST_COMMAND) {
        Some((end, _)) => format!("{}...", &command[..end]),
        None => command,
    }
}

fn has_failed(job: &Job) -> bool {
    matches!(job.outcome, Outcome::Aborted | Outcome::Interrupted)
}

/// At most `room` labelled lines, in order of time. Steps that failed are the last to be left out.
pub(super) fn steps(report: &Report, room: usize) -> Vec<(String, String)> {
    let (all, main) = (&report.jobs, report.main_job().number);
    let mut shown: Vec<&Job> = all.iter().collect();
    shown.sort_by(|a, b| {
        let weight = |job: &Job| (job.number == main, has_failed(job), job.outcome == Outcome::Running);
        weight(b).cmp(&weight(a)).then(b.time.total().total_cmp(&a.time.total()))
    });
    let left_out = shown.split_off(if all.len() > room { room.saturating_sub(1) } else { all.len() });
    shown.sort_by_key(|job| job.number);
    let line = |job: &Job| {
        let (ranks, time) = (counted(job.ranks.into(), "rank"), duration(job.elapsed_seconds));
        // How the whole command ended says nothing of one step.
        let own_ending = job.exit.and_then(|exit| job.ending.strip_suffix(&format!("; {exit}")));
        let ending = if job.outcome == Outcome::Finalized { "finished" } else { own_ending.unwrap_or(&job.ending) };
        let mark = if job.number == main { " (the largest, described above)" } else { "" };
        let api = if job.api == report.main_job().api { String::new() } else { format!(" ({})", job.api.title()) };
        (format!("job {}", job.number), format!("{}{api}: {ranks}, {time}, {ending}{mark}", command(job)))
    };
    let mut lines: Vec<_> = shown.into_iter().map(line).collect();
    if !left_out.is_empty() {
        let failed = left_out.iter().filter(|job| has_failed(job)).count();
        let failed = if failed == 0 { "none".into() } else { failed.to_string() };
        lines.push((
            String::new(),
            format!("and {}, of which {failed} failed", counted(left_out.len() as u64, "more job")),
        ));
    }
    lines
}

/// The verdicts on the other libraries that the command has used, as when a program has groups of Gloo and of NCCL.
pub(super) fn other_verdicts(report: &Report) -> Vec<String> {
    let others = Api::ALL.into_iter().filter(|api| ![Api::Ucx, report.main_job().api].contains(api));
    let largest =
        |api| report.jobs.iter().filter(|job| job.api == api).max_by(|a, b| a.time.total().total_cmp(&b.time.total()));
    others.filter_map(largest).map(|job| format!("in {}, {}", job.api.title(), verdict(job))).collect()
}

/// What the summary's first line must say before all else, if a step other than the one described has failed.
pub(super) fn warning(report: &Report) -> Option<String> {
    let main = report.main_job();
    let mut failed =
        report.jobs.iter().filter(|job| has_failed(job) && job.number != main.number && job.api == main.api);
    let first = failed.next()?;
    let others = Some(failed.count() as u64).filter(|count| *count > 0);
    let others = others.map_or(String::new(), |count| format!(", like {}", counted(count, "other")));
    let how = if first.outcome == Outcome::Aborted { "aborted" } else { "was killed or crashed" };
    Some(format!("job {} of {} {how}{others}; in job {}, ", first.number, report.jobs.len(), main.number))
}
