//! The verdict, and the few lines that `allround run` ends with.

use std::collections::BTreeMap;
use std::io::{self, Write};

use allround_record::Api;

use super::table::{Builder, Cell};
use super::{tables, ucx};
use crate::text::{count, counted, duration, file_name, percent, printable, ratio, shortened};
use crate::{Job, Outcome, RankSet, Report, SiteUse};

/// Below this share of the run, communication is not what to work on.
const NOTABLE: f64 = 0.05;
const SITES_SHOWN: usize = 5;
const REASONS_SHOWN: usize = 2;
const RULES_SHOWN: usize = 3;
const PROBLEMS_SHOWN: usize = 3;
const WIDEST_LINE: usize = 320;

/// At most 25 lines, about the main job.
pub fn write(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let job = report.main_job();
    let mut lines = match job.unseen_mpi {
        Some(_) => vec![verdict(job), item("job", format!("{}, of which only UCX is recorded", headline(job)))],
        None => lines(job),
    };
    if report.jobs.len() > 1 {
        let jobs = report.jobs.len();
        lines.push(item(
            "jobs",
            format!("this is job {}, the largest of {jobs} in the folder; the report keeps them apart", job.number),
        ));
    }
    lines.extend(report.problems.iter().take(PROBLEMS_SHOWN).map(|problem| item("problem", problem)));
    if let Some(more @ 1..) = report.problems.len().checked_sub(PROBLEMS_SHOWN) {
        lines.push(item("", format!("and {} more", count(more as u64))));
    }
    lines.push(item("more", format!("allround report {}", quoted(&report.folder.to_string_lossy()))));
    lines[0].insert_str(0, "allround: ");
    lines.iter().try_for_each(|line| writeln!(out, "{line}"))
}

/// Each job's summary and all of its tables.
pub fn write_with_tables(report: &Report, out: &mut impl Write) -> io::Result<()> {
    for (index, job) in report.jobs.iter().enumerate() {
        if report.jobs.len() > 1 {
            writeln!(out, "{}== Job {} ==", if index == 0 { "" } else { "\n" }, job.number)?;
        }
        lines(job).iter().try_for_each(|line| writeln!(out, "{line}"))?;
        for table in tables::of(job).iter().filter(|table| !table.is_empty()) {
            writeln!(out)?;
            table.write(out)?;
        }
    }
    Ok(())
}

fn lines(job: &Job) -> Vec<String> {
    let mut lines = vec![shortened(&printable(&verdict(job)), WIDEST_LINE).into()];
    lines.extend(facts(job).into_iter().map(|(label, fact)| item(label, fact)));
    let top = &job.sites[..job.sites.len().min(SITES_SHOWN)];
    if !top.is_empty() {
        let table = Builder::new("sites", "", top)
            .column("", "top sites", |site| Cell::text(site.function))
            .column("", "at", |site| Cell::text(site.place.brief()))
            .column("", "calls", |site| Cell::Count(site.usage.calls))
            .column("", "time", |site| Cell::Seconds(site.usage.seconds))
            .column("", "waiting", |site| tables::part(site.breakdown, site.breakdown.waiting_seconds))
            .column("", "most for", |site| {
                Cell::maybe(site.late.first(), |late| Cell::Text(format!("rank {}", late.rank)))
            })
            .done();
        lines.extend(table.lines());
    }
    lines
}

fn item(label: &str, text: impl AsRef<str>) -> String {
    format!("  {label:9} {}", shortened(&printable(text.as_ref()), WIDEST_LINE))
}

/// The one sentence that matters most.
pub fn verdict(job: &Job) -> String {
    let time = &job.time;
    let share = |seconds: f64| percent(ratio(seconds, time.total()));
    let largest = time.parts()[1..].iter().map(|&(_, seconds)| seconds).fold(0.0, f64::max);
    let most_at = |part: fn(&SiteUse) -> f64| {
        let site = job.sites.iter().max_by(|a, b| part(a).total_cmp(&part(b)));
        site.map_or(String::new(), |site| format!(", most in {}", site.place.call(site.function)))
    };
    let stuck = job.stuck.findings.first().filter(|_| job.stuck.waiting || !job.stuck.odd_ranks.is_empty());
    if let Some(sentence) = &job.unseen_mpi {
        sentence.clone()
    } else if let Some(finding) =
        stuck.filter(|_| largest == time.unfinished_seconds || !job.stuck.odd_ranks.is_empty())
    {
        finding.clone()
    } else if job.functions.is_empty() {
        format!("no {} call has been recorded", job.api.title())
    } else if ratio(largest, time.total()) < NOTABLE {
        format!("communication is not the problem: {} of the run is compute", share(time.compute_seconds))
    } else if largest == time.waiting_seconds {
        let place = most_at(|site| site.breakdown.waiting_seconds);
        format!("{}: {} of waiting, {} of the run{place}", culprits(job), duration(largest), share(largest))
    } else if largest == time.transfer_seconds {
        format!(
            "collectives move data for {} of the run{}",
            share(largest),
            most_at(|site| site.breakdown.transfer_seconds)
        )
    } else if largest == time.other_seconds {
        let rest =
            |site: &SiteUse| site.usage.seconds - site.breakdown.waiting_seconds - site.breakdown.transfer_seconds;
        let calls = if job.api == Api::Ucx { "UCX calls and polling" } else { "calls other than blocking collectives" };
        format!("{calls} take {} of the run{}", share(largest), most_at(rest))
    } else {
        format!("{} of the run is in calls that have not returned", share(largest))
    }
}

/// Blames the few ranks that caused most of the waiting, and far more than an even share.
fn culprits(job: &Job) -> String {
    let (total, mut caused) = (job.time.waiting_seconds, 0.0);
    if job.late.iter().map(|late| late.seconds).sum::<f64>() < total / 2.0 {
        return "ranks arrive at different times".into();
    }
    let needed = job.late.iter().take_while(|late| {
        caused += late.seconds;
        caused - late.seconds < total * 2.0 / 3.0
    });
    let mut few = needed.count();
    // Those that are nearly as late belong with them.
    few += job.late[few..].iter().take_while(|late| late.seconds > job.late[0].seconds * 0.6).count();
    if 2 * few > job.by_rank.len() {
        return "ranks take turns at being late".into();
    }
    job.late[..few].iter().map(|late| late.rank).collect::<RankSet>().with("is late", "are late")
}

/// The labelled lines under the verdict.
pub(super) fn facts(job: &Job) -> Vec<(&'static str, String)> {
    let mut facts = vec![("job", headline(job)), ("time", shares(job))];
    facts.push(if job.api == Api::Ucx { ("traffic", ucx::traffic(&job.functions)) } else { ("at best", savings(job)) });
    if !job.late.is_empty() {
        let late = job.late.iter().take(3).map(|late| format!("{} for rank {}", duration(late.seconds), late.rank));
        let basis = match job.sample {
            sample if !sample.sampled => "every call compared".into(),
            sample => format!(
                "~ estimated from a sample of {} in {} calls",
                count(sample.compared_calls),
                count(sample.comparable_calls)
            ),
        };
        facts.push(("waiting", format!("{} ({basis})", late.collect::<Vec<_>>().join(", "))));
    }
    if let Some(pair) = job.pairs.iter().rev().max_by_key(|pair| (pair.bytes, pair.messages)) {
        let (messages, bytes) = (counted(pair.messages, "message"), counted(pair.bytes, "byte"));
        facts.push(("top pair", format!("rank {} to rank {}: {messages}, {bytes}", pair.from, pair.to)));
    }
    facts.extend(super::nccl::skew(job).map(|skew| ("channels", skew)));
    facts.extend(served(job).map(|served| ("engine", served)));
    facts.extend(rules(job).map(|rules| ("rules", rules)));
    facts.extend(job.lower_layer.as_ref().map(|layer| ("beneath", ucx::beneath(job, layer))));
    facts.push(("ending", job.ending.clone()));
    if let Some(finding) = job.stuck.findings.first().filter(|&finding| *finding != verdict(job)) {
        facts.push((if job.outcome == Outcome::Running { "stuck" } else { "by then" }, finding.clone()));
    }
    facts.extend(job.notes.iter().map(|note| ("note", note.clone())));
    facts
}

pub(super) fn headline(job: &Job) -> String {
    let (ranks, hosts) = (counted(job.ranks.into(), "rank"), counted(job.hosts as u64, "host"));
    format!(
        "{}, {ranks} on {hosts}, {}, {}",
        file_name(&job.program),
        duration(job.elapsed_seconds),
        shortened(&job.library, 60)
    )
}

pub(super) fn shares(job: &Job) -> String {
    let share = |seconds| percent(ratio(seconds, job.time.total()));
    let [compute, waiting, transfer, other, unfinished] = job.time.parts().map(|(_, seconds)| share(seconds));
    let mut shares = match job.api {
        Api::Ucx => format!("{compute} compute, {other} in UCX calls and polling (estimated from a sample)"),
        api => format!(
            "{compute} compute, {waiting} waiting, {transfer} transfer, {other} point-to-point and other {}",
            api.title()
        ),
    };
    if ratio(job.time.unfinished_seconds, job.time.total()) >= 0.005 {
        shares += &format!(", {unfinished} in unfinished calls");
    }
    shares
}

fn savings(job: &Job) -> String {
    let saving = |seconds: f64| {
        format!(
            "{} ({})",
            duration(ratio(seconds, job.by_rank.len() as f64)),
            percent(ratio(seconds, job.time.total()))
        )
    };
    let (balance, speed) = (saving(job.time.waiting_seconds), saving(job.time.transfer_seconds));
    let hidden = ratio(job.time.other_seconds, job.time.total()) >= NOTABLE;
    let more = if hidden { " and what waiting there is in other calls" } else { "" };
    format!("balancing the work would save {balance}{more}; faster collectives {speed}")
}

fn served(job: &Job) -> Option<String> {
    let (mut calls, mut engine_calls, mut reasons) = (0_u64, 0_u64, BTreeMap::<&str, u64>::new());
    for path in &job.paths {
        calls = calls.saturating_add(path.usage.calls);
        let tally = if path.engine { &mut engine_calls } else { reasons.entry(&path.detail).or_default() };
        *tally = tally.saturating_add(path.usage.calls);
    }
    let mut reasons: Vec<_> = reasons.into_iter().filter(|&(_, calls)| calls > 0).collect();
    reasons.sort_by_key(|&(_, calls)| std::cmp::Reverse(calls));
    let shown = reasons.iter().take(REASONS_SHOWN).map(|(reason, calls)| format!("{} ({reason})", count(*calls)));
    let passed: Vec<_> = shown.chain((reasons.len() > REASONS_SHOWN).then(|| "and others".into())).collect();
    let passed = if passed.is_empty() { String::new() } else { format!("; passed on {}", passed.join(", ")) };
    (calls > 0).then(|| format!("served {} of {}{passed}", count(engine_calls), counted(calls, "collective call")))
}

/// The user's rules that served the most calls.
fn rules(job: &Job) -> Option<String> {
    let mut served = BTreeMap::<&str, u64>::new();
    for (rule, path) in job.paths.iter().filter_map(|path| Some((path.rule.as_deref()?, path))) {
        let calls = served.entry(rule).or_default();
        *calls = calls.saturating_add(path.usage.calls);
    }
    let mut served: Vec<_> = served.into_iter().collect();
    served.sort_by_key(|&(_, calls)| std::cmp::Reverse(calls));
    let shown =
        served.iter().take(RULES_SHOWN).map(|(rule, calls)| format!("{rule} served {}", counted(*calls, "call")));
    let parts: Vec<_> = shown.chain((served.len() > RULES_SHOWN).then(|| "and others".into())).collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}

/// A word that can be pasted into a shell.
pub fn quoted(word: &str) -> String {
    let plain = word.chars().all(|c| c.is_alphanumeric() || "/._-+,:@".contains(c));
    if plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
