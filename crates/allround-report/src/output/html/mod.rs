//! One page that works offline. It is a fixed template and a block of JSON, which its script shows only as text.

mod timeline;

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::{Value, json};

use super::table::Table;
use super::{stuck, summary, tables};
use crate::{Job, Outcome, Reader, Report, printable};

const TEMPLATE: &str = include_str!("page.html");
pub(super) const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

/// The page says when a table has more, and where to find them.
const MOST_ROWS: usize = 5000;
/// A larger job's matrix has several ranks to a cell.
const MOST_MATRIX_CELLS: u32 = 128;
const MOST_GROUPS: usize = 50;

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
        "groups": groups.map(|group| json!([stuck::activity(group), group.detail])).collect::<Vec<_>>(),
        "ranks": ranks.collect::<Vec<_>>(),
        "late": job.late,
        "waiting": job.time.waiting_seconds,
        "sampled": job.sample.sampled,
        "matrix": matrix(job),
        "bandwidths": bandwidths.collect::<Vec<_>>(),
        "timeline": timeline::of(reader, job, jobs),
        "tables": tables::of(job).iter().filter(|table| !table.is_empty()).map(table).collect::<Vec<_>>(),
    })
}

fn matrix(job: &Job) -> Value {
    let step = job.ranks.div_ceil(MOST_MATRIX_CELLS).max(1);
    let mut cells: BTreeMap<(u32, u32), (f64, f64)> = BTreeMap::new();
    let mut add = |from: u32, to: u32, messages: u64, bytes: u64| {
        let cell = cells.entry((from / step, to / step)).or_default();
        *cell = (cell.0 + messages as f64, cell.1 + bytes as f64);
    };
    job.pairs.iter().for_each(|pair| add(pair.from, pair.to, pair.messages, pair.bytes));
    for pair in &job.one_sided {
        add(pair.origin, pair.target, 0, pair.bytes_put);
        add(pair.target, pair.origin, 0, pair.bytes_got);
    }
    let cells = cells.into_iter().filter(|&(_, cell)| cell != (0.0, 0.0));
    let cells: Vec<_> = cells.map(|((from, to), (messages, bytes))| (from, to, messages, bytes)).collect();
    json!({ "ranks": job.ranks, "step": step, "cells": cells })
}

fn table(table: &Table) -> Value {
    let columns = table.shown().into_iter().map(|column| {
        let cells = || (0..table.rows.min(MOST_ROWS)).map(&column.cell);
        let texts: Vec<_> = cells().map(|cell| cell.readable()).collect();
        let numbers: Vec<_> = cells().map(|cell| cell.number().map(|number| number as f32)).collect();
        json!({ "heading": column.heading, "texts": texts, "numbers": numbers.iter().any(Option::is_some).then_some(numbers) })
    });
    json!({ "name": table.name, "title": table.title, "rows": table.rows, "columns": columns.collect::<Vec<_>>() })
}
