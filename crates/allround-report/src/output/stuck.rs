//! What each rank is doing, and then why they wait.

use std::io::{self, Write};

use super::summary::headline;
use crate::text::{count, duration, printable};
use crate::{Job, Outcome, RankGroup};

const FINDINGS_SHOWN: usize = 10;
const FRAMES_SHOWN: usize = 16;

/// Shows the first `most_groups` groups of like ranks.
pub fn write(job: &Job, most_groups: usize, out: &mut impl Write) -> io::Result<()> {
    let (groups, findings) = (&job.stuck.groups, &job.stuck.findings);
    let mut lines = vec![format!("{}: {}", headline(job), job.ending)];
    for group in groups.iter().take(most_groups) {
        lines.push(format!("  {}", activity(group)));
        lines.extend((!group.detail.is_empty()).then(|| format!("      {}", group.detail)));
        if group.stack.len() > 1 && job.outcome != Outcome::Finalized {
            let frames: Vec<_> = group.stack.iter().take(FRAMES_SHOWN).map(String::as_str).collect();
            let outermost = group.stack.last().filter(|_| group.stack.len() > FRAMES_SHOWN);
            let outermost = outermost.map(|frame| format!(" < ... < {frame}")).unwrap_or_default();
            lines.push(format!("      stack: {}{outermost}", frames.join(" < ")));
        }
    }
    lines.extend(more(groups.len(), most_groups));
    lines.extend((!job.missing_ranks.is_empty()).then(|| format!("  {}: no readable recording", job.missing_ranks)));

    let verdict = match (findings.first(), job.outcome) {
        (Some(finding), Outcome::Running) => finding.clone(),
        (Some(finding), _) => format!("when the job ended, {finding}"),
        (None, Outcome::Running) if job.stuck.progressing => "not stuck: the job is making progress".into(),
        (None, Outcome::Interrupted) if job.stuck.progressing => {
            "not stuck: the job was making progress when it ended".into()
        }
        (None, Outcome::Running) => {
            format!("not stuck in {}: no rank waits for another that does not work", job.api.title())
        }
        (None, Outcome::Finalized) => "not stuck: the job has finished".into(),
        (None, _) => "no rank was left waiting for another when the job ended".into(),
    };
    lines.push(format!("Verdict: {verdict}"));
    lines.extend(findings.iter().take(FINDINGS_SHOWN).skip(1).map(|finding| format!("   Also: {finding}")));
    lines.extend(more(findings.len(), FINDINGS_SHOWN));
    lines.iter().try_for_each(|line| writeln!(out, "{}", printable(line)))
}

pub(super) fn activity(group: &RankGroup) -> String {
    let time = match group.seconds.map(|extremes| extremes.map(duration)) {
        Some([least, most]) if least == most => format!(", for {most}"),
        Some([least, most]) => format!(", for {least} to {most}"),
        None => String::new(),
    };
    format!("{} ({}): {}{time}", group.ranks, group.location, group.activity)
}

fn more(all: usize, shown: usize) -> Option<String> {
    (all > shown).then(|| format!("  and {} more", count((all - shown) as u64)))
}
