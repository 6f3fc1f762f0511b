//! Prometheus's text format, as for the node exporter's text file collector.

use std::collections::BTreeMap;
use std::io::{self, Write};

use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};
use prometheus::{Encoder, TextEncoder};

use crate::{Job, Outcome, Report, Usage, printable};

/// Every label value is a series to store, so only the heaviest of these get one.
const MOST_PAIRS: usize = 1000;

type Labels<'a> = &'a [(&'static str, &'a str)];
type Series = BTreeMap<Vec<(&'static str, String)>, f64>;

#[derive(Default)]
struct Metrics {
    /// Help and series by name. Series with the same labels add up, since Prometheus refuses repeats.
    families: BTreeMap<String, (String, Series)>,
    job: usize,
}

pub fn write(report: &Report, mut out: impl Write) -> io::Result<()> {
    let mut metrics = Metrics::default();
    for job in &report.jobs {
        metrics.job = job.number;
        metrics.add_job(job);
        metrics.add_calls(job);
    }
    let families: Vec<_> =
        metrics.families.into_iter().map(|(name, (help, series))| family(name, help, series)).collect();
    TextEncoder::new().encode(&families, &mut out).map_err(|error| match error {
        prometheus::Error::Io(error) => error,
        other => io::Error::other(other),
    })
}

impl Metrics {
    fn add(&mut self, name: &str, help: &str, labels: Labels, value: f64) {
        // Prometheus sets a label called `job` itself.
        let own = labels.iter().map(|&(name, value)| (name, printable(value).into()));
        let labels = own.chain([("mpi_job", self.job.to_string())]).collect();
        let (_, series) =
            self.families.entry(format!("allround_{name}")).or_insert_with(|| (help.into(), BTreeMap::new()));
        *series.entry(labels).or_default() += value;
    }

    fn add_usage(&mut self, prefix: &str, by: &str, labels: Labels, usage: Usage) {
        for (name, what, value) in [
            ("calls", "Calls", usage.calls as f64),
            ("engine_calls", "Calls that the engine served", usage.engine_calls as f64),
            ("sent_bytes", "Bytes sent", usage.bytes_sent as f64),
            ("received_bytes", "Bytes received", usage.bytes_received as f64),
            ("call_seconds", "Time in calls", usage.seconds),
        ] {
            self.add(&format!("{prefix}{name}_total"), &format!("{what}, by {by}, summed over ranks."), labels, value);
        }
    }

    fn add_job(&mut self, job: &Job) {
        self.add("info", "What ran.", &[("program", &job.program), ("library", &job.library)], 1.0);
        self.add("ranks", "Ranks in the job.", &[], job.ranks.into());
        self.add("missing_ranks", "Ranks without a readable recording.", &[], job.missing_ranks.len() as f64);
        self.add("running", "1 while the job runs.", &[], (job.outcome == Outcome::Running).into());
        self.add("elapsed_seconds", "Time since MPI started.", &[], job.elapsed_seconds);
        self.add(
            "longest_wait_seconds",
            "Age of the oldest call that has not returned.",
            &[],
            job.stuck.longest_wait_seconds,
        );
        for (part, seconds) in job.time.parts() {
            self.add("time_seconds", "How the run divides, summed over ranks.", &[("part", part)], seconds);
        }
        for rank in &job.by_rank {
            let labels = [("rank", &*rank.rank.to_string()), ("host", &rank.host)];
            self.add("caused_waiting_seconds", "Time that others waited for a rank.", &labels, rank.caused_seconds);
        }
        let mut pairs: Vec<_> = job.pairs.iter().collect();
        if pairs.len() > MOST_PAIRS {
            pairs.select_nth_unstable_by_key(MOST_PAIRS, |pair| std::cmp::Reverse(pair.bytes));
        }
        for (index, pair) in pairs.into_iter().enumerate() {
            let [from, to] =
                [pair.from, pair.to].map(|rank| if index < MOST_PAIRS { rank.to_string() } else { "other".into() });
            let labels = [("from", &*from), ("to", &*to)];
            self.add("pair_messages_total", "Point-to-point messages.", &labels, pair.messages as f64);
            self.add("pair_bytes_total", "Point-to-point bytes.", &labels, pair.bytes as f64);
        }
    }

    fn add_calls(&mut self, job: &Job) {
        for row in &job.functions {
            let labels = [("api", row.api), ("function", row.name)];
            self.add_usage("", "function", &labels, row.usage);
            self.add("waiting_seconds", "Time waiting for late ranks.", &labels, row.breakdown.waiting_seconds);
            if let Some(rate) = row.speed.bus_bytes_per_second {
                self.add("bus_bytes_per_second", "Bus bandwidth of a blocking collective.", &labels, rate);
            }
            for (percentile, seconds) in
                [("50", row.speed.p50_seconds), ("90", row.speed.p90_seconds), ("99", row.speed.p99_seconds)]
            {
                let Some(seconds) = seconds else { continue };
                let labels = [labels[0], labels[1], ("percentile", percentile)];
                self.add("latency_seconds", "Duration of a blocking collective.", &labels, seconds);
            }
        }
        // Under names of their own, so that no sum over the others counts a byte twice.
        for row in job.lower_layer.iter().flat_map(|layer| &layer.functions) {
            self.add_usage(
                "layer_",
                "function of the lower layer",
                &[("api", row.api), ("function", row.name)],
                row.usage,
            );
        }
        for row in &job.sites {
            let labels = [("function", row.function), ("site", &row.place.to_string())];
            self.add_usage("site_", "call site", &labels, row.usage);
            self.add(
                "site_waiting_seconds",
                "Time waiting for late ranks, by call site.",
                &labels,
                row.breakdown.waiting_seconds,
            );
        }
        for row in &job.communicators {
            self.add_usage("communicator_", "communicator", &[("communicator", &row.name)], row.usage);
        }
    }
}

/// Estimates can fall from one reading to the next, so only the exact totals are counters.
fn family(name: String, help: String, series: Series) -> MetricFamily {
    let is_counter = name.ends_with("_total");
    let metrics = series.into_iter().map(|(labels, value)| {
        let labels = labels.into_iter().map(|(name, value)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(value);
            pair
        });
        let mut metric = Metric::from_label(labels.collect());
        if is_counter {
            let mut counter = Counter::default();
            counter.set_value(value);
            metric.set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
        }
        metric
    });
    let mut family = MetricFamily::default();
    family.set_name(name);
    family.set_help(help);
    family.set_field_type(if is_counter { MetricType::COUNTER } else { MetricType::GAUGE });
    family.set_metric(metrics.collect());
    family
}
