//! One screen about a running job.

use super::table::{Builder, Cell};
use super::{stuck, summary, tables};
use crate::text::{duration, printable, ratio};
use crate::{Job, Usage};

const GROUPS_SHOWN: usize = 6;
const SITES_SHOWN: usize = 50;

/// The lines of the screen, the most important first. Rates cover the time since `before`, or else the whole run.
pub fn lines(job: &Job, before: Option<&Job>) -> Vec<String> {
    let before = before.filter(|before| before.elapsed_seconds < job.elapsed_seconds);
    let interval = job.elapsed_seconds - before.map_or(0.0, |before| before.elapsed_seconds);
    let mut lines = vec![
        format!("{}: {}", summary::headline(job), job.ending),
        summary::verdict(job),
        summary::shares(job),
        String::new(),
    ];
    lines.extend(job.stuck.groups.iter().take(GROUPS_SHOWN).map(|group| format!("  {}", stuck::activity(group))));
    if job.stuck.groups.len() > GROUPS_SHOWN {
        lines.push(format!("  and {} more groups of ranks", job.stuck.groups.len() - GROUPS_SHOWN));
    }

    let earlier: std::collections::HashMap<_, _> =
        before.iter().flat_map(|job| &job.sites).map(|site| ((site.function, &site.place), site.usage)).collect();
    let recent = job.sites.iter().map(|site| (site, since(site.usage, earlier.get(&(site.function, &site.place)))));
    let mut recent: Vec<_> = recent.collect();
    recent.sort_by(|(_, a), (_, b)| b.seconds.total_cmp(&a.seconds));
    recent.truncate(SITES_SHOWN);
    let (rate, ranks) = (|amount: u64| ratio(amount as f64, interval), job.by_rank.len() as f64);
    let table = Builder::new("top", "", &recent)
        .column("", "function", |(site, _)| Cell::text(site.function))
        .column("", "busy", |(_, recent)| Cell::Fraction(ratio(recent.seconds, interval * ranks).min(1.0)))
        .column("", "calls/s", |(_, recent)| Cell::Count(rate(recent.calls).round() as u64))
        .column("", "sent", |(_, recent)| Cell::BytesPerSecond(rate(recent.bytes_sent)))
        .column("", "all calls", |(site, _)| Cell::Count(site.usage.calls))
        .column("", "all time", |(site, _)| Cell::Seconds(site.usage.seconds))
        .column("", "waiting", |(site, _)| tables::part(site.breakdown, site.breakdown.waiting_seconds))
        .column("", "for rank", |(site, _)| Cell::maybe(site.late.first(), |late| Cell::Label(late.rank.into())))
        .column("", "at", |(site, _)| Cell::text(site.place.brief()))
        .done();
    lines.extend([String::new(), format!("Rates over the last {}", duration(interval))]);
    lines.extend(table.lines());
    lines.iter().map(|line| printable(line).into()).collect()
}

fn since(now: Usage, before: Option<&Usage>) -> Usage {
    let before = before.copied().unwrap_or_default();
    Usage {
        calls: now.calls.saturating_sub(before.calls),
        bytes_sent: now.bytes_sent.saturating_sub(before.bytes_sent),
        seconds: (now.seconds - before.seconds).max(0.0),
        ..Usage::default()
    }
}
