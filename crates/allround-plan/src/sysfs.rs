//! A rank's place, from the text that Linux keeps under `/sys/devices/system`.

use std::ops::RangeInclusive;

use crate::Place;

impl Place {
    /// The place on `node` of a rank that may run on `cpus`. `read` gives a file's text by its path below
    /// `/sys/devices/system`. Whatever is missing or unreadable counts as unbound, which costs only speed.
    pub fn from_sysfs(node: u32, cpus: &[u32], read: impl Fn(&str) -> Option<String>) -> Self {
        let Some(cpu) = cpus.first() else { return Self::on(node) };
        // A domain is labelled by its first CPU, since the kernel's own ids are absent or -1 on some machines.
        let label = |path: &str| {
            let domain = list(&read(path)?)?;
            let holds = |cpu| domain.iter().any(|run| run.contains(cpu));
            u16::try_from(*domain.first()?.start()).ok().filter(|_| cpus.iter().all(holds))
        };
        let socket = ["package_cpus_list", "core_siblings_list"]
            .into_iter()
            .find_map(|file| label(&format!("cpu/cpu{cpu}/topology/{file}")));
        let numa_nodes = read("node/online").and_then(|text| list(&text)).unwrap_or_default();
        let numa = (numa_nodes.into_iter().flatten().take(MOST_NUMA_NODES))
            .find_map(|numa| label(&format!("node/node{numa}/cpulist")));
        let cache = (0..MOST_CACHES)
            .map(|index| format!("cpu/cpu{cpu}/cache/index{index}"))
            .map_while(|cache| Some((read(&format!("{cache}/level"))?.trim().parse::<u32>().ok()?, cache)))
            .max()
            .and_then(|(_, cache)| label(&format!("{cache}/shared_cpu_list")));
        let [socket, numa, cache] = [socket, numa, cache].map(|label| label.unwrap_or(Self::UNBOUND));
        Self { node, socket, numa, cache }
    }
}

const MOST_NUMA_NODES: usize = 1024;
const MOST_CACHES: u32 = 16;

/// Reads the kernel's list format, such as `0-3,8`.
fn list(text: &str) -> Option<Vec<RangeInclusive<u32>>> {
    let run = |run: &str| {
        let (first, last) = run.split_once('-').unwrap_or((run, run));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    text.trim().split(',').map(run).collect()
}
