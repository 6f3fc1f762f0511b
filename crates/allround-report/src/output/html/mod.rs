//! One page that works offline. It is a fixed template and a block of JSON, which its script shows only as text.

mod timeline;

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::{Value, json};

use super::table::{Cell, Column, Table};
use super::{stuck, summary, tables, verdict};
use crate::{Job, Outcome, Reader, Report, SiteUse, printable};

const TEMPLATE: &str = include_str!("page.html");
pub(super) const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = concat!(
    include_str!("drawing.js"),
    include_str!("charts.js"),
    include_str!("flame.js"),
    include_str!("timeline.js"),
    include_str!("table.js"),
    include_str!("page.js")
);

/// The page says when a table has more, and where to find them.
const MOST_ROWS: usize = 5000;
/// A larger job's matrix has several ranks to a cell.
const MOST_MATRIX_CELLS: u32 = 128;
const MOST_GROUPS: usize = 50;
const MOST_CAUSES: usize = 5;
const MOST_STACKS: usize = 1000;
/// Of the run over time.
const MOST_STRIPS: usize = 64;

pub fn write(reader: &mut Reader, report: &Report, mut out: impl Write) -> io::Result<()> {
    let jobs: Vec<_> = report.jobs.iter().map(|job| describe(reader, job, report.jobs.len())).collect();
    let main = report.jobs.iter().position(|job| job.number == report.main_job().number);
    let data = json!({ "jobs": jobs, "main": main, "problems": report.problems });
    // In JSON `<` occurs only within strings, and without it nothing can end the script element.
    let data = data.to_string().replace('<', "\\u003c");
    // The data goes in last, so that nothing in it is taken for a placeholder.
    out.write_all(
        TEMPLATE.replace("{{style}}", STYLE).replace("{{script}}", SCRIPT).replace("{{data}}", &data).as_bytes(),
    )
}

fn describe(reader: &mut Reader, job: &Job, jobs: usize) -> Value {
    let ranks = job.by_rank.iter().map(|rank| {
        json!({ "rank": rank.rank, "host": rank.host, "parts": rank.time.parts().map(|(_, seconds)| seconds as f32) })
    });
    let bandwidths = job.sizes.iter().filter_map(|size| {
        let bytes = (size.smallest_bytes?, size.largest_bytes?);
        Some(json!({ "function": size.function, "bytes": bytes, "calls": size.usage.calls, "bus": size.speed.bus_bytes_per_second? }))
    });
    let groups = job.stuck.groups.iter().filter(|_| job.outcome != Outcome::Finalized).take(MOST_GROUPS);
    let facts = summary::facts(job).into_iter().map(|(label, fact)| json!([label, printable(&fact)]));
    json!({
        "number": job.number,
        "headline": printable(&summary::headline(job)),
        "verdict": printable(&summary::verdict(job)),
        "facts": facts.collect::<Vec<_>>(),
        "findings": job.stuck.findings.iter().take(MOST_CAUSES).map(|it| printable(it)).collect::<Vec<_>>(),
        "groups": groups.map(|group| json!([stuck::activity(group), group.detail, group.stack])).collect::<Vec<_>>(),
        "efficiency": job.efficiency.filter(|_| !job.stuck.hung),
        "causes": causes(job),
        "overTime": over_time(job),
        "stacks": stacks(job),
        "functions": job.functions.iter().map(|function| function.name).collect::<Vec<_>>(),
        "elapsed": job.elapsed_seconds,
        "ranks": ranks.collect::<Vec<_>>(),
        "late": job.late,
        "waiting": job.all_waiting(),
        "sampled": job.sample.sampled,
        "matrix": matrix(job),
        "bandwidths": bandwidths.collect::<Vec<_>>(),
        "timeline": timeline::of(reader, job, jobs),
        "tables": tables::of(job).into_iter().filter(|it| !it.is_empty()).map(|it| table(job, it)).collect::<Vec<_>>(),
    })
}

/// Each with its waiting, a sentence, and the calls around it.
fn causes(job: &Job) -> Vec<Value> {
    let notable = verdict::groups(job).into_iter().take(MOST_CAUSES).filter(|it| it.seconds > 0.005 * job.time.total());
    let describe = |group: verdict::Group| {
        let first = group.causes[0];
        let between = (first.function.is_some() && !first.in_call).then(|| verdict::between(first));
        json!([group.seconds, printable(&group.sentence(job)), between])
    };
    notable.map(describe).collect()
}

/// A strip for several ranks shows the one that has caused most waiting, since a mean would hide it.
fn over_time(job: &Job) -> Value {
    let groups = job.by_rank.chunks(job.by_rank.len().div_ceil(MOST_STRIPS).max(1));
    let strips = groups.filter_map(|group| {
        let shown = group.iter().rev().max_by(|a, b| a.caused_seconds.total_cmp(&b.caused_seconds))?;
        let among = [group.first()?.rank, group.last()?.rank];
        (!shown.over_time.is_empty()).then(|| json!({ "rank": shown.rank, "among": among, "bins": shown.over_time }))
    });
    let phases = job.phases.iter().map(|phase| json!([phase.from_seconds, phase.to_seconds, summary::phase(phase)]));
    json!({ "strips": strips.collect::<Vec<_>>(), "phases": phases.collect::<Vec<_>>() })
}

/// The waiting of each site, and its frames from the outermost to the call.
fn stacks(job: &Job) -> Vec<Value> {
    let waited = |site: &SiteUse| site.breakdown.waiting_seconds + site.usage.unfinished_seconds;
    let stack = |site: &SiteUse| {
        let frames: Vec<_> = site.place.stack.iter().rev().map(|frame| frame.name()).collect();
        json!([waited(site), frames, site.function, site.place.brief_line()])
    };
    job.sites.iter().filter(|site| waited(site) > 0.0).take(MOST_STACKS).map(stack).collect()
}

fn matrix(job: &Job) -> Value {
    let step = job.ranks.div_ceil(MOST_MATRIX_CELLS).max(1);
    let mut cells: BTreeMap<(u32, u32), (u64, u64)> = BTreeMap::new();
    let mut add = |from: u32, to: u32, messages: u64, bytes: u64| {
        let cell = cells.entry((from / step, to / step)).or_default();
        *cell = (cell.0.saturating_add(messages), cell.1.saturating_add(bytes));
    };
    job.pairs.iter().for_each(|pair| add(pair.from, pair.to, pair.messages, pair.bytes));
    for pair in &job.one_sided {
        add(pair.origin, pair.target, 0, pair.bytes_put);
        add(pair.target, pair.origin, 0, pair.bytes_got);
    }
    let cells = cells.into_iter().filter(|&(_, cell)| cell != (0, 0));
    let cells: Vec<_> = cells.map(|((from, to), (messages, bytes))| (from, to, messages, bytes)).collect();
    json!({ "ranks": job.ranks, "step": step, "cells": cells })
}

fn table<'a>(job: &'a Job, mut table: Table<'a>) -> Value {
    // Where a call is comes next to what it is, so that both are in view.
    let is_of_place = |column: &Column| ["site", "in", "called from"].contains(&column.heading);
    match table.name {
        "sites" => {
            table.columns.retain(|column| !is_of_place(column));
            let cell = Box::new(|row: usize| Cell::text(job.sites[row].place.in_function()));
            table.columns.insert(1, Column { key: "", heading: "site", cell });
        }
        "io_sites" => table.columns[1..].sort_by_key(|column| !is_of_place(column)),
        _ => {}
    }
    let columns = table.shown().into_iter().map(|column| {
        let cells = || (0..table.rows.min(MOST_ROWS)).map(&column.cell);
        let texts: Vec<_> = cells().map(|cell| cell.readable()).collect();
        let numbers: Vec<_> = cells().map(|cell| cell.number().map(|number| number as f32)).collect();
        json!({ "heading": column.heading, "texts": texts, "numbers": numbers.iter().any(Option::is_some).then_some(numbers) })
    });
    json!({ "name": table.name, "title": table.title, "rows": table.rows, "columns": columns.collect::<Vec<_>>() })
}
