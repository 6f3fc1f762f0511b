//! Several runs side by side: how the time, the efficiencies and the sites change with the number of ranks.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use super::table::{Builder, Cell, Table};
use crate::text::{counted, duration, percent, printable, ratio};
use crate::{Efficiency, Job};

const SITES_SHOWN: usize = 15;

#[derive(Serialize)]
pub struct Scaling {
    /// Ascending by ranks. The first is what the others are measured against.
    runs: Vec<Run>,
    /// The largest growth first.
    growing_sites: Vec<Site>,
}

#[derive(Serialize)]
struct Run {
    folder: String,
    ranks: u32,
    seconds: f64,
    speedup: f64,
    /// The speed-up over the growth in ranks.
    scaling_efficiency: f64,
    /// The first run's compute time, summed over its ranks, over this one's.
    computation_scaling: f64,
    efficiency: Option<Efficiency>,
}

#[derive(Serialize)]
struct Site {
    name: String,
    /// For each run.
    seconds_per_rank: Vec<f64>,
}

impl Site {
    fn growth(&self) -> f64 {
        self.seconds_per_rank[self.seconds_per_rank.len() - 1] - self.seconds_per_rank[0]
    }
}

impl Scaling {
    /// Each run comes with the name of its folder. There is at least one.
    pub fn new(mut jobs: Vec<(String, &Job)>) -> Self {
        jobs.sort_by_key(|(_, job)| job.ranks);
        let (first, mut sites) = (jobs[0].1, BTreeMap::<String, Vec<f64>>::new());
        let time = |job: &Job| job.by_rank.iter().map(|rank| rank.time.total()).fold(0.0, f64::max);
        for (index, (_, job)) in jobs.iter().enumerate() {
            for site in job.sites.iter().filter(|site| site.function != "MPI_Finalize") {
                let times = sites.entry(site.place.identity(site.function)).or_insert_with(|| vec![0.0; jobs.len()]);
                times[index] += ratio(site.usage.seconds, job.by_rank.len() as f64);
            }
        }
        let mut growing_sites: Vec<_> =
            sites.into_iter().map(|(name, seconds_per_rank)| Site { name, seconds_per_rank }).collect();
        growing_sites.retain(|site| site.growth() > 0.0);
        growing_sites.sort_by(|a, b| b.growth().total_cmp(&a.growth()));
        growing_sites.truncate(SITES_SHOWN);
        let run = |(folder, job): (String, &Job)| {
            let (ranks, seconds, speedup) = (job.ranks, time(job), ratio(time(first), time(job)));
            let scaling_efficiency = speedup * ratio(first.ranks.into(), ranks.into());
            let computation_scaling = ratio(first.time.compute_seconds, job.time.compute_seconds);
            Run { folder, ranks, seconds, speedup, scaling_efficiency, computation_scaling, efficiency: job.efficiency }
        };
        Self { runs: jobs.into_iter().map(run).collect(), growing_sites }
    }

    pub fn is_of_one_size(&self) -> bool {
        self.runs.iter().all(|run| run.ranks == self.runs[0].ranks)
    }

    pub fn verdict(&self) -> String {
        let (first, last) = (&self.runs[0], &self.runs[self.runs.len() - 1]);
        let fall = |of: fn(&Efficiency) -> f64| {
            first.efficiency.zip(last.efficiency).map_or(1.0, |(a, b)| ratio(of(&b), of(&a)))
        };
        let losses = [
            ("load balance", fall(|it| it.load_balance)),
            ("serialisation", fall(|it| it.serialization)),
            ("transfer", fall(|it| it.transfer)),
            ("compute time that grows", last.computation_scaling),
        ];
        let worst = losses.into_iter().min_by(|a, b| a.1.total_cmp(&b.1)).filter(|(_, kept)| *kept < 0.95);
        format!(
            "from {} to {}, the speed-up is {:.2}, which is {} of the ideal{}{}",
            counted(first.ranks.into(), "rank"),
            last.ranks,
            last.speedup,
            percent(last.scaling_efficiency),
            worst.map_or(String::new(), |(loss, _)| format!("; most is lost to {loss}")),
            self.growing_sites
                .first()
                .filter(|_| worst.is_some())
                .map_or(String::new(), |site| format!("; {} grows most", site.name)),
        )
    }

    pub fn tables(&self) -> [Table<'_>; 2] {
        let of = |run: &Run, part: fn(Efficiency) -> f64| Cell::maybe(run.efficiency.map(part), Cell::Fraction);
        [
            Builder::new("runs", "Runs", &self.runs)
                .column("folder", "run", |run| Cell::text(&run.folder))
                .column("ranks", "ranks", |run| Cell::Count(run.ranks.into()))
                .column("seconds", "time", |run| Cell::Seconds(run.seconds))
                .column("speedup", "speed-up", |run| Cell::Factor(run.speedup))
                .column("scaling_efficiency", "of ideal", |run| Cell::Fraction(run.scaling_efficiency))
                .column("computation_scaling", "computation", |run| Cell::Fraction(run.computation_scaling))
                .column("parallel", "parallel", move |run| of(run, |it| it.parallel))
                .column("load_balance", "load balance", move |run| of(run, |it| it.load_balance))
                .column("serialization", "serialisation", move |run| of(run, |it| it.serialization))
                .column("transfer", "transfer", move |run| of(run, |it| it.transfer))
                .done(),
            Builder::new("growing_sites", "Sites that grow", &self.growing_sites)
                .column("growth_seconds_per_rank", "growth", |site| Cell::Seconds(site.growth()))
                .column("seconds_per_rank", "a rank's time in each run", |site| {
                    Cell::Text(
                        site.seconds_per_rank.iter().map(|seconds| duration(*seconds)).collect::<Vec<_>>().join(", "),
                    )
                })
                .column("name", "site", |site| Cell::text(&site.name))
                .done(),
        ]
    }

    /// A page without a script: a chart of the speed-up, and these tables.
    pub fn write_html(&self, verdict: &str, tables: &[Table], mut out: impl Write) -> io::Result<()> {
        let text = |text: &str| html_escape::encode_text(&printable(text)).into_owned();
        write!(
            out,
            "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>"
        )?;
        write!(
            out,
            "<title>allround: runs side by side</title><style>{}</style><main><h1>{}</h1>",
            super::html::STYLE,
            text(verdict)
        )?;
        out.write_all(self.chart().as_bytes())?;
        for table in tables.iter().filter(|table| !table.is_empty()) {
            let columns = table.shown();
            write!(out, "<h2>{}</h2><table><tr>", table.title)?;
            columns.iter().try_for_each(|column| write!(out, "<th>{}</th>", column.heading))?;
            for row in 0..table.rows {
                write!(out, "<tr>")?;
                columns
                    .iter()
                    .try_for_each(|column| write!(out, "<td>{}</td>", text(&(column.cell)(row).readable())))?;
            }
            write!(out, "</table>")?;
        }
        writeln!(out, "</main></html>")
    }

    fn chart(&self) -> String {
        let (fewest, most) = (f64::from(self.runs[0].ranks), f64::from(self.runs[self.runs.len() - 1].ranks));
        if fewest >= most {
            return String::new();
        }
        let top = self.runs.iter().map(|run| run.speedup).fold(most / fewest, f64::max);
        let point = |ranks: f64, speedup: f64| (30.0 + 420.0 * ranks / most, 210.0 - 190.0 * speedup / top);
        let ((x1, y1), (x2, y2)) = (point(fewest, 1.0), point(most, most / fewest));
        let (mut marks, mut line) = (String::new(), String::new());
        for run in &self.runs {
            let (x, y) = point(run.ranks.into(), run.speedup);
            line += &format!("{x:.1},{y:.1} ");
            marks += &format!(
                "<circle cx={x:.1} cy={y:.1} r=4 fill=#2e86de /><text x={x:.1} y={:.1}>{:.2}</text>",
                y - 9.0,
                run.speedup
            );
            marks += &format!("<text x={x:.1} y=228>{}</text>", run.ranks);
        }
        format!(
            "<h2>Speed-up by ranks, against the ideal</h2><svg viewBox='0 0 480 235' style='max-width:40em' role=img \
             font-size=11 text-anchor=middle fill=currentColor><path d='M30,10V210H470' fill=none stroke=gray />\
             <path d='M{x1:.1},{y1:.1}L{x2:.1},{y2:.1}' stroke=gray stroke-dasharray=4 />\
             <polyline points='{line}' fill=none stroke=#2e86de stroke-width=2 />{marks}</svg>"
        )
    }
}
