//! The few lines that `allround run` ends with.

use std::collections::BTreeMap;
use std::io::{self, Write};

use allround_record::Api;

use super::table::{Builder, Cell};
pub use super::verdict::verdict;
use super::verdict::{NOTABLE, groups, saving};
use super::{batch, files, tables, ucx};
use crate::text::{count, counted, duration, file_name, percent, printable, ratio, shortened};
use crate::{Job, Outcome, Phase, Report};

const MOST_LINES: usize = 25;
const STEPS_SHOWN: usize = 6;
const CAUSES_SHOWN: usize = 3;
const PHASES_SHOWN: usize = 4;
/// Of each table, in the report that has them all.
const ROWS_SHOWN: usize = 10;
const SITES_SHOWN: usize = 5;
const REASONS_SHOWN: usize = 2;
const RULES_SHOWN: usize = 3;
const PROBLEMS_SHOWN: usize = 3;
const WIDEST_LINE: usize = 320;

/// At most 25 lines, about the main job.
pub fn write(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let job = report.main_job();
    let steps = if report.jobs.len() > 1 { batch::steps(report, STEPS_SHOWN) } else { Vec::new() };
    let mut last: Vec<_> = batch::other_verdicts(report).iter().map(|verdict| item("also", verdict)).collect();
    last.extend(steps.iter().map(|(label, step)| item(label, step)));
    last.extend(report.problems.iter().take(PROBLEMS_SHOWN).map(|problem| item("problem", problem)));
    if let Some(more @ 1..) = report.problems.len().checked_sub(PROBLEMS_SHOWN) {
        last.push(item("", format!("and {} more", count(more as u64))));
    }
    last.push(item("more", format!("allround report {}", quoted(&report.folder.to_string_lossy()))));
    let mut lines = match job.unseen_mpi {
        Some(_) => vec![verdict(job), item("job", format!("{}, of which only UCX is recorded", headline(job)))],
        None => lines(job, MOST_LINES - last.len()),
    };
    lines.append(&mut last);
    lines[0].insert_str(0, &batch::warning(report).unwrap_or_default());
    lines[0].insert_str(0, "allround: ");
    lines.iter().try_for_each(|line| writeln!(out, "{line}"))
}

/// Each job's summary and the top of each of its tables.
pub fn write_with_tables(report: &Report, out: &mut impl Write) -> io::Result<()> {
    for (index, job) in report.jobs.iter().enumerate() {
        if report.jobs.len() > 1 {
            writeln!(out, "{}== Job {} ==", if index == 0 { "" } else { "\n" }, job.number)?;
        }
        lines(job, MOST_LINES).iter().try_for_each(|line| writeln!(out, "{line}"))?;
        for mut table in tables::of(job).into_iter().filter(|table| !table.is_empty()) {
            let more = table.rows.saturating_sub(ROWS_SHOWN);
            table.rows -= more;
            writeln!(out)?;
            table.write(out)?;
            if more > 0 {
                writeln!(out, "  and {} more, which --table {} shows", count(more as u64), table.name)?;
            }
        }
    }
    Ok(())
}

/// At most `room` of them.
fn lines(job: &Job, room: usize) -> Vec<String> {
    const LEAST_NEEDED: [&str; 8] =
        ["top pair", "regions", "rules", "beneath", "phases", "efficiency", "engine", "cause"];
    let mut facts = facts(job);
    for label in LEAST_NEEDED {
        while let Some(last) = facts.iter().rposition(|fact| fact.0 == label).filter(|_| facts.len() >= room) {
            facts.remove(last);
        }
    }
    let mut lines = vec![shortened(&printable(&verdict(job)), WIDEST_LINE).into()];
    let mut previous = "";
    let label = |label| if std::mem::replace(&mut previous, label) == label && label != "note" { "" } else { label };
    lines.extend(facts.iter().map(|fact| fact.0).map(label).zip(&facts).map(|(label, fact)| item(label, &fact.1)));
    lines.truncate(room);
    let of_the_run = job
        .sites
        .iter()
        .filter(|site| site.function != "MPI_Finalize" || job.efficiency.is_none() || job.stuck.waiting);
    let top: Vec<_> = of_the_run.take(SITES_SHOWN.min((room - lines.len()).saturating_sub(1))).collect();
    if !top.is_empty() {
        let table = Builder::new("sites", "", &top)
            .column("", "top sites", |site| Cell::text(site.function))
            .column("", "calls", |site| Cell::Count(site.usage.calls))
            .column("", "time", |site| Cell::Seconds(site.usage.seconds))
            .column("", "waiting", |site| tables::part(site.breakdown, site.breakdown.waiting_seconds))
            .column("", "unfinished", |site| tables::unfinished(site.usage.unfinished_seconds))
            .column("", "most for", |site| {
                Cell::maybe(site.late.first(), |late| Cell::Text(format!("rank {}", late.rank)))
            })
            .column("", "at", |site| Cell::text(site.place.brief()))
            .done();
        lines.extend(table.lines());
    }
    lines
}

fn item(label: &str, text: impl AsRef<str>) -> String {
    format!("  {label:10} {}", shortened(&printable(text.as_ref()), WIDEST_LINE))
}

/// The labelled lines under the verdict.
pub(super) fn facts(job: &Job) -> Vec<(&'static str, String)> {
    let mut facts = vec![("job", headline(job)), ("time", shares(job))];
    facts.extend(job.efficiency.map(|it| {
        let [parallel, balance, order, transfer] =
            [it.parallel, it.load_balance, it.serialization, it.transfer].map(percent);
        ("efficiency", format!("{parallel}: load balance {balance}, serialisation {order}, transfer {transfer}"))
    }));
    if job.api == Api::Ucx {
        facts.push(("traffic", ucx::traffic(&job.functions)));
    } else if !super::nccl::is_untimed(job) {
        facts.push(("at best", savings(job)));
    }
    let is_from_calls = job.nccl.as_ref().is_some_and(|used| used.calls_compared_on_host.is_some());
    facts.extend(waiting(job).filter(|_| !is_from_calls).map(|waiting| ("waiting", waiting)));
    let is_notable = |seconds: f64| seconds > 0.01 * job.time.total() && seconds > 0.05 * job.time.waiting_seconds;
    for group in groups(job).iter().take(CAUSES_SHOWN).filter(|group| is_notable(group.seconds)) {
        facts.push(("cause", format!("{} of waiting: {}", duration(group.seconds), group.sentence(job))));
    }
    if job.phases.len() > 1 {
        let mut longest: Vec<_> = job.phases.iter().collect();
        longest.sort_by(|a, b| b.time.total().total_cmp(&a.time.total()));
        longest.truncate(PHASES_SHOWN);
        longest.sort_by(|a, b| a.from_seconds.total_cmp(&b.from_seconds));
        facts.push(("phases", longest.into_iter().map(phase).collect::<Vec<_>>().join("; ")));
    }
    if !job.regions.is_empty() {
        let region = |it: &crate::RegionUse| {
            let [run, waiting] =
                [ratio(it.seconds, job.time.total()).min(1.0), ratio(it.waiting_seconds, it.seconds)].map(percent);
            format!("{} {run} of the run, {waiting} of it waiting", it.name)
        };
        facts.push(("regions", job.regions.iter().take(3).map(region).collect::<Vec<_>>().join("; ")));
    }
    facts.extend(files::fact(job).map(|fact| ("I/O", fact)));
    facts.extend(top_pair(job).map(|pair| ("top pair", pair)));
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

/// The most bytes that went from one rank to another, in messages, puts and gets.
fn top_pair(job: &Job) -> Option<String> {
    let mut one_sided = BTreeMap::<(u32, u32), u64>::new();
    for pair in &job.one_sided {
        for (ends, bytes) in
            [((pair.origin, pair.target), pair.bytes_put), ((pair.target, pair.origin), pair.bytes_got)]
        {
            one_sided.entry(ends).and_modify(|sum| *sum = sum.saturating_add(bytes)).or_insert(bytes);
        }
    }
    let with_messages = job.pairs.iter().map(|it| ((it.from, it.to), it.messages, it.bytes));
    let all = one_sided.keys().map(|ends| (*ends, 0, 0)).chain(with_messages);
    let all = all.map(|(ends, messages, bytes)| (ends, messages, bytes, one_sided.get(&ends).copied().unwrap_or(0)));
    let heaviest = all.rev().max_by_key(|(_, messages, bytes, moved)| (bytes.saturating_add(*moved), *messages));
    let ((from, to), messages, bytes, moved) = heaviest?;
    let sent = (messages > 0).then(|| format!("{}, {}", counted(messages, "message"), counted(bytes, "byte")));
    let parts: Vec<_> =
        sent.into_iter().chain((moved > 0).then(|| format!("{} put or got", counted(moved, "byte")))).collect();
    (!parts.is_empty()).then(|| format!("rank {from} to rank {to}: {}", parts.join(", and ")))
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
    let [compute, waiting, transfer, io, other, unfinished] = job.time.parts().map(|(_, seconds)| share(seconds));
    let divided = format!("{compute} compute, {waiting} waiting, {transfer} transfer");
    let mut shares = match job.api {
        Api::Ucx => format!("{compute} compute, {other} in UCX calls and polling (estimated from a sample)"),
        _ if super::nccl::is_untimed(job) => {
            format!("{waiting} waiting and {transfer} transfer in timed kernels; the rest is compute or untimed")
        }
        _ if job.efficiency.is_some() => format!("{divided}, {io} I/O, {other} other"),
        api => format!("{divided}, {other} point-to-point and other {}", api.title()),
    };
    if ratio(job.time.unfinished_seconds, job.time.total()) >= 0.005 {
        shares += &format!(", {unfinished} in unfinished calls");
    }
    if job.startup_seconds > 0.0 {
        shares += &format!("; apart from {} to start {}", duration(job.startup_seconds), job.api.title());
        shares
            .extend((job.finalize_seconds > 0.0).then(|| format!(" and {} to end it", duration(job.finalize_seconds))));
    }
    shares
}

fn savings(job: &Job) -> String {
    if let Some(it) = job.savings {
        let [balance, network, collectives] =
            [it.balance_seconds, it.network_seconds, it.collectives_seconds].map(|it| saving(job, it));
        return format!(
            "balancing the work would save {balance}; an ideal network {network}; faster collectives {collectives}"
        );
    }
    let of_mean = |seconds: f64| saving(job, ratio(seconds, job.by_rank.len() as f64));
    let (balance, speed) = (of_mean(job.time.waiting_seconds), of_mean(job.time.transfer_seconds));
    let hidden = ratio(job.time.other_seconds, job.time.total()) >= NOTABLE;
    let more = if hidden { " and what waiting there is in other calls" } else { "" };
    format!("balancing the work would save {balance}{more}; faster collectives {speed}")
}

fn waiting(job: &Job) -> Option<String> {
    job.late.first()?;
    let late = job.late.iter().take(3).map(|late| {
        let unfinished = Some(late.unfinished_seconds).filter(|seconds| *seconds > 0.0);
        let unfinished = unfinished.map(|seconds| format!(" with {} unfinished", duration(seconds)));
        format!("{} for rank {}{}", duration(late.seconds), late.rank, unfinished.unwrap_or_default())
    });
    let basis = match job.sample {
        sample if !sample.sampled => "every call compared".into(),
        sample => format!(
            "~ estimated from a sample of {} in {} calls",
            count(sample.compared_calls),
            count(sample.comparable_calls)
        ),
    };
    Some(format!("{} ({basis})", late.collect::<Vec<_>>().join(", ")))
}

pub(super) fn phase(phase: &Phase) -> String {
    let losses = phase.time.parts().into_iter().skip(1);
    let (loss, seconds) = losses.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default();
    let (share, late) = (ratio(seconds, phase.time.total()), phase.late_rank.filter(|_| loss == "waiting"));
    let what = match (loss, late) {
        _ if share < NOTABLE => format!("{} compute", percent(ratio(phase.time.compute_seconds, phase.time.total()))),
        (_, Some(rank)) => format!("{} waiting for rank {rank}", percent(share)),
        (loss, _) => format!("{} {}", percent(share), if loss == "io" { "I/O" } else { loss }),
    };
    format!(
        "{:.digits$}-{:.digits$} s {what}",
        phase.from_seconds,
        phase.to_seconds,
        digits = usize::from(phase.to_seconds < 100.0) + usize::from(phase.to_seconds < 10.0)
    )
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
