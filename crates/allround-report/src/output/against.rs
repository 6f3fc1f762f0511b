//! One run beside a baseline, and all runs by their size. Times are the mean of a rank, so that jobs of different sizes compare.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use super::json;
use super::scaling::Scaling;
use super::summary::headline;
use super::table::{Builder, Cell, Table};
use crate::text::{duration, percent, printable, ratio};
use crate::{Breakdown, Job, Usage};

#[derive(Serialize)]
pub struct Comparison {
    format: u32,
    verdict: String,
    baseline: String,
    run: String,
    /// The elapsed time, and then its parts.
    time: Vec<Row>,
    /// The largest change first.
    functions: Vec<Row>,
    sites: Vec<Row>,
    #[serde(flatten)]
    scaling: Scaling,
    /// Whether there are several baselines, so that the first says little by itself.
    #[serde(skip)]
    is_series: bool,
}

#[derive(Default, Serialize)]
struct Row {
    name: String,
    baseline: Side,
    run: Side,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Side {
    calls: Option<u64>,
    bytes_sent: Option<u64>,
    seconds_per_rank: f64,
    waiting_seconds_per_rank: f64,
}

impl Row {
    fn growth(&self) -> f64 {
        self.run.seconds_per_rank - self.baseline.seconds_per_rank
    }
}

impl Comparison {
    pub const TABLES: [&str; 5] = ["runs", "growing_sites", "time", "functions", "sites"];

    /// Each job comes with the name of its folder. There is at least one baseline.
    pub fn new(run: (String, &Job), baselines: Vec<(String, &Job)>) -> Self {
        let (own, baseline, is_series) = (run.1, baselines[0].1, baselines.len() > 1);
        let (scaling, run) = (Scaling::new(baselines.into_iter().chain([run]).collect()), own);
        let parts = |job: &Job| {
            let parts = job.time.parts().map(|(name, seconds)| (name, ratio(seconds, job.by_rank.len() as f64)));
            let all = [("elapsed", job.elapsed_seconds)].into_iter().chain(parts);
            all.map(|(name, seconds_per_rank)| (name, Side { seconds_per_rank, ..Side::default() }))
        };
        let time = parts(baseline).zip(parts(run)).map(|((name, baseline), (_, run))| Row {
            name: name.into(),
            baseline,
            run,
        });
        let time: Vec<_> = time.collect();
        let functions = join([baseline, run], |job| {
            job.functions.iter().map(|row| (row.name.into(), row.usage, row.breakdown)).collect()
        });
        let sites = join([baseline, run], |job| {
            job.sites.iter().map(|site| (site.place.identity(site.function), site.usage, site.breakdown)).collect()
        });
        Self {
            format: json::FORMAT,
            verdict: if is_series && !scaling.is_of_one_size() { scaling.verdict() } else { verdict(&time) },
            baseline: headline(baseline),
            run: headline(run),
            time,
            functions,
            sites,
            scaling,
            is_series,
        }
    }

    /// In the order of [`Self::TABLES`].
    pub fn tables(&self) -> [Table<'_>; 5] {
        let [runs, growing_sites] = self.scaling.tables();
        [
            runs,
            growing_sites,
            table("time", "Time per rank", &self.time),
            table("functions", "Functions", &self.functions),
            table("sites", "Call sites", &self.sites),
        ]
    }

    /// The tables that a person is shown.
    fn shown(&self) -> Vec<Table<'_>> {
        let is_shown = |table: &Table| {
            if self.is_series { Self::TABLES[..2].contains(&table.name) } else { table.name != "growing_sites" }
        };
        self.tables().into_iter().filter(is_shown).collect()
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "{}", printable(&self.verdict))?;
        if !self.is_series {
            writeln!(out, "  baseline  {}\n  this run  {}", printable(&self.baseline), printable(&self.run))?;
        }
        self.shown().iter().try_for_each(|table| writeln!(out).and_then(|()| table.write(out)))
    }

    pub fn write_html(&self, out: impl Write) -> io::Result<()> {
        self.scaling.write_html(&self.verdict, &self.shown(), out)
    }

    pub fn write_json(&self, out: impl Write) -> io::Result<()> {
        json::write_value(self, out)
    }
}

fn join(jobs: [&Job; 2], rows: impl Fn(&Job) -> Vec<(String, Usage, Breakdown)>) -> Vec<Row> {
    let mut joined: BTreeMap<String, [(Usage, Breakdown); 2]> = BTreeMap::new();
    for (index, job) in jobs.into_iter().enumerate() {
        for (name, usage, breakdown) in rows(job) {
            let side = &mut joined.entry(name).or_default()[index];
            side.0 += usage;
            side.1 += breakdown;
        }
    }
    let side = |job: &Job, (usage, breakdown): (Usage, Breakdown)| Side {
        calls: Some(usage.calls),
        bytes_sent: Some(usage.bytes_sent),
        seconds_per_rank: ratio(usage.seconds, job.by_rank.len() as f64),
        waiting_seconds_per_rank: ratio(breakdown.waiting_seconds, job.by_rank.len() as f64),
    };
    let rows = joined.into_iter().map(|(name, [baseline, run])| Row {
        name,
        baseline: side(jobs[0], baseline),
        run: side(jobs[1], run),
    });
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by(|a, b| b.growth().abs().total_cmp(&a.growth().abs()));
    rows
}

fn verdict(time: &[Row]) -> String {
    let (elapsed, parts) = (&time[0], &time[1..]);
    let (now, before) = (elapsed.run.seconds_per_rank, elapsed.baseline.seconds_per_rank);
    let times = format!("{} against {}", duration(now), duration(before));
    let along = |part: &Row| part.growth() * elapsed.growth().signum();
    match parts.iter().max_by(|a, b| along(a).total_cmp(&along(b))) {
        Some(part) if ratio(elapsed.growth().abs(), before) >= 0.01 => {
            let (amount, direction) =
                (percent(ratio(elapsed.growth().abs(), before)), if now < before { "less" } else { "more" });
            format!("this run took {amount} {direction} time, {times}; most of the change is in {}", part.name)
        }
        _ => format!("the runs took the same time, {times}"),
    }
}

fn table<'a>(name: &'static str, title: &'static str, rows: &'a [Row]) -> Table<'a> {
    let waiting =
        |side: Side| Cell::maybe(Some(side.waiting_seconds_per_rank).filter(|&seconds| seconds > 0.0), Cell::Seconds);
    let change =
        |row: &Row| (row.baseline.seconds_per_rank > 0.0).then(|| row.growth() / row.baseline.seconds_per_rank);
    Builder::new(name, title, rows)
        .column("name", "name", |row| Cell::text(&row.name))
        .column("baseline_seconds_per_rank", "time before", |row| Cell::Seconds(row.baseline.seconds_per_rank))
        .column("seconds_per_rank", "now", |row| Cell::Seconds(row.run.seconds_per_rank))
        .column("change", "change", move |row| Cell::maybe(change(row), Cell::Change))
        .column("baseline_waiting_seconds_per_rank", "waiting before", move |row| waiting(row.baseline))
        .column("waiting_seconds_per_rank", "now", move |row| waiting(row.run))
        .column("baseline_calls", "calls before", |row| Cell::maybe(row.baseline.calls, Cell::Count))
        .column("calls", "now", |row| Cell::maybe(row.run.calls, Cell::Count))
        .column("baseline_bytes_sent", "sent before", |row| Cell::maybe(row.baseline.bytes_sent, Cell::Count))
        .column("bytes_sent", "now", |row| Cell::maybe(row.run.bytes_sent, Cell::Count))
        .done()
}
