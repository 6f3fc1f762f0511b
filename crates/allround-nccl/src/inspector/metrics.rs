//! A text file for Prometheus's node exporter, under Inspector's names and labels.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

use allround_record::nccl::{Membership, Operation, bandwidth_bytes};

use crate::host::Gpu;

/// Of each metric. Operations that would need one more count as dropped.
const MOST_SERIES: usize = 4096;

pub struct Metrics {
    path: PathBuf,
    /// The labels that all series start with.
    common: String,
    /// By their labels: those of collectives, then those of sends and receives.
    series: [BTreeMap<String, Series>; 2],
    /// Operations that left the log before they were seen.
    pub dropped: u64,
    /// Those whose communicator the recording does not list, or that would need a series too many.
    without_series: u64,
}

#[derive(Default)]
struct Series {
    operations: u64,
    window: Window,
}

#[derive(Default)]
struct Window {
    operations: f64,
    microseconds: f64,
    longest: f64,
    with_bandwidth: f64,
    bandwidth_logarithms: f64,
}

type Figure = fn(&Series) -> Option<f64>;

/// The names for collectives and for sends and receives, the help, and the figure. Gauges lapse with their window.
const FAMILIES: [([&str; 2], &str, Figure); 4] = [
    (
        ["nccl_bus_bandwidth_gbs", "nccl_p2p_bus_bandwidth_gbs"],
        "Geometric mean of the bus bandwidth over the last interval, in GB/s.",
        |Series { window, .. }| {
            (window.with_bandwidth > 0.0).then(|| (window.bandwidth_logarithms / window.with_bandwidth).exp())
        },
    ),
    (
        ["nccl_collective_exec_time_microseconds", "nccl_p2p_exec_time_microseconds"],
        "Mean time over the last interval.",
        |Series { window, .. }| (window.operations > 0.0).then(|| window.microseconds / window.operations),
    ),
    (
        ["nccl_collective_max_exec_time_microseconds", "nccl_p2p_max_exec_time_microseconds"],
        "Longest time over the last interval.",
        |Series { window, .. }| (window.operations > 0.0).then_some(window.longest),
    ),
    (["nccl_collective_operations_total", "nccl_p2p_operations_total"], "Operations so far.", |series| {
        Some(series.operations as f64)
    }),
];

impl Metrics {
    pub fn new(folder: &Path, host: &str, gpu: Option<Gpu>, recording: usize) -> Self {
        let owner = gpu.and_then(|gpu| gpu.uuid).map_or_else(
            || format!("{}-pid{}-{recording}", host.replace('/', "_"), std::process::id()),
            |uuid| {
                let hex = format!("{:032x}", u128::from_be_bytes(uuid));
                [0..8, 8..12, 12..16, 16..20, 20..32].map(|digits| &hex[digits]).join("-")
            },
        );
        let job = std::env::var("SLURM_JOB_ID").unwrap_or_default();
        let gpu = gpu.map_or_else(String::new, |gpu| format!("GPU{}", gpu.ordinal));
        Self {
            path: folder.join(format!("nccl_inspector_metrics_{owner}.prom")),
            common: labels(&[("version", "v5.1"), ("slurm_job_id", &job), ("node", host), ("gpu", &gpu)]),
            series: Default::default(),
            dropped: 0,
            without_series: 0,
        }
    }

    pub fn add<'a>(&mut self, members: &[Membership], operations: impl Iterator<Item = &'a Operation>) {
        let members: HashMap<_, _> = members.iter().map(|member| (member.id, member)).collect();
        for operation in operations {
            let Some(member) = members.get(&operation.communicator) else {
                self.without_series += 1;
                continue;
            };
            let (all, labels) = (&mut self.series[usize::from(operation.is_message())], labels_of(member, operation));
            if all.len() == MOST_SERIES && !all.contains_key(&labels) {
                self.without_series += 1;
                continue;
            }
            let Series { operations, window } = all.entry(labels).or_default();
            let (_, bytes) = bandwidth_bytes(operation.function, operation.bytes, member.ranks);
            let nanoseconds = operation.nanoseconds as f64;
            *operations += 1;
            window.operations += 1.0;
            window.microseconds += nanoseconds / 1e3;
            window.longest = window.longest.max(nanoseconds / 1e3);
            if bytes > 0.0 && nanoseconds > 0.0 {
                window.with_bandwidth += 1.0;
                window.bandwidth_logarithms += (bytes / nanoseconds).ln();
            }
        }
    }

    pub fn start_window(&mut self) {
        self.series.iter_mut().flat_map(BTreeMap::values_mut).for_each(|series| series.window = Window::default());
    }

    /// Replaces the file in one step, so that no reader sees half of it.
    pub fn write(&self) -> io::Result<()> {
        let mut text = String::new();
        let mut family = |name: &str, help: &str, samples: Vec<(&str, f64)>| {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            let _ = write!(text, "# HELP {name} {help}\n# TYPE {name} {kind}\n");
            for (labels, value) in samples {
                let _ = writeln!(text, "{name}{{{},{labels}}} {}", self.common, (value * 1e6).round() / 1e6);
            }
        };
        for (names, help, figure) in FAMILIES {
            for (name, all) in names.iter().zip(&self.series) {
                family(name, help, all.iter().filter_map(|(labels, it)| Some((&**labels, figure(it)?))).collect());
            }
        }
        // The exporter joins all files of a node, and refuses a series that is in two.
        let file = labels(&[("file", &self.path.file_stem().unwrap_or_default().to_string_lossy())]);
        let dropped = self.dropped.saturating_add(self.without_series) as f64;
        family("nccl_dropped_operations_total", "Operations that the other metrics lack.", vec![(&file, dropped)]);
        let draft = self.path.with_extension(format!("{}.part", std::process::id()));
        fs::write(&draft, text)
            .and_then(|()| fs::rename(&draft, &self.path))
            .inspect_err(|_| drop(fs::remove_file(&draft)))
    }
}

fn labels_of(member: &Membership, operation: &Operation) -> String {
    let [nodes, ranks, rank] = [member.nodes, member.ranks, member.rank].map(|number| number.to_string());
    let (size, id) = (size_range(operation.bytes), format!("{:#x}", member.id));
    let way = [&operation.algorithm, &operation.protocol].map(|name| or_unknown(name)).join("_");
    let mut pairs = vec![("comm_name", &*member.name), ("n_nodes", &nodes), ("nranks", &ranks)];
    match operation.is_message() {
        true => pairs.extend([("p2p_operation", &*operation.name), ("message_size", &size)]),
        false => pairs.extend([("collective", &*operation.name), ("message_size", &size), ("algo_proto", &way)]),
    }
    // Without these, communicators of one shape and name would be merged.
    pairs.extend([("comm_id", &*id), ("rank", &rank)]);
    labels(&pairs)
}

fn or_unknown(text: &str) -> &str {
    if text.is_empty() { "unknown" } else { text }
}

fn labels(pairs: &[(&str, &str)]) -> String {
    let escaped = |value| or_unknown(value).replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    pairs.iter().map(|(name, value)| format!("{name}=\"{}\"", escaped(value))).collect::<Vec<_>>().join(",")
}

fn size_range(bytes: u64) -> String {
    const UNITS: [&str; 5] = ["B", "KB", "MB", "GB", "TB"];
    let Some(bits) = bytes.checked_ilog2() else { return "0B".into() };
    let unit = (bits as usize / 10).min(UNITS.len() - 1);
    let whole = bytes >> (10 * unit);
    format!("{whole}-{}{}", whole + 1, UNITS[unit])
}
