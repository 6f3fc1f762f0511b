//! Adds up what only recordings of NCCL have: algorithms, the skew between channels, and how much was timed.

use std::collections::{BTreeMap, HashMap};

use allround_record::nccl::{AlgorithmTotals, Detail, bandwidth_bytes};
use allround_record::{Function, Members, Recording, SizeClass};
use serde::Serialize;

use super::arrivals::Arrivals;
use crate::analysis::{Communicators, seconds};
use crate::text::{count, counted, duration, ratio};
use crate::{Job, Outcome, RankSet};

const UNEVEN_SHOWN: usize = 3;

#[derive(Default, Serialize)]
pub struct NcclUse {
    /// The calls that kernel events timed, those whose time is estimated from these, and those that are in no time.
    pub timed_calls: u64,
    pub estimated_calls: u64,
    pub untimed_calls: u64,
    /// Two standard deviations of the estimate of all kernels' time.
    pub sampling_error_seconds: f64,
    /// Whether so much is untimed or unseen that the run's time cannot be divided.
    pub is_mostly_untimed: bool,
    /// If `late` comes from when the ranks made their calls, the number of those.
    pub calls_compared_on_host: Option<usize>,
    /// Those of them that the host's clock timed, and not the GPU's.
    pub timed_on_host_calls: u64,
    /// Longest first.
    pub algorithms: Vec<AlgorithmUse>,
    /// Most skew first.
    pub channels: Vec<ChannelUse>,
    /// It was read from Inspector's logs.
    pub imported: bool,
}

/// The collectives of one size class that NCCL ran in one way. The times are those of the timed calls.
#[derive(Default, Serialize)]
pub struct AlgorithmUse {
    pub function: &'static str,
    pub algorithm: String,
    pub protocol: String,
    pub smallest_bytes: Option<u64>,
    pub largest_bytes: Option<u64>,
    pub calls: u64,
    pub timed_calls: u64,
    pub seconds: f64,
    pub algorithm_bytes_per_second: Option<f64>,
    pub bus_bytes_per_second: Option<f64>,
    /// From the end of a call's first channel to that of its last.
    pub skew_seconds: f64,
    pub max_skew_seconds: f64,
}

/// The skew in one rank's collectives, and the channel that caused the most of it by finishing last.
#[derive(Serialize)]
pub struct ChannelUse {
    pub rank: u32,
    pub host: String,
    pub skew_seconds: f64,
    pub channel: u8,
    pub channel_calls: u64,
    pub channel_skew_seconds: f64,
}

type Way = (Function, Option<SizeClass>, String, String);

#[derive(Default)]
pub struct Totals {
    used: Option<NcclUse>,
    /// With the bytes for each bandwidth.
    ways: BTreeMap<Way, (AlgorithmUse, [f64; 2])>,
    /// Each communicator's nodes, and its members by the number of collectives that they called.
    teams: BTreeMap<u64, (u32, BTreeMap<u64, Vec<u32>>)>,
    by_rules: BTreeMap<u64, Vec<u32>>,
    blind: Vec<u32>,
    variance: f64,
    arrivals: Arrivals,
}

impl Totals {
    pub fn add(&mut self, recording: &Recording) {
        let Some(detail) = &recording.nccl else { return };
        let used = self.used.get_or_insert_default();
        used.timed_calls = used.timed_calls.saturating_add(detail.timed);
        used.timed_on_host_calls = used.timed_on_host_calls.saturating_add(detail.timed_on_host);
        used.estimated_calls = used.estimated_calls.saturating_add(detail.estimated);
        self.variance += detail.variance;
        self.arrivals.add(recording, detail);
        used.imported |= detail.imported;
        used.channels.extend(channel_use(recording, detail));
        let sizes: HashMap<u64, u32> = detail.communicators.iter().map(|member| (member.id, member.ranks)).collect();
        for totals in &detail.algorithms {
            self.add_algorithm(totals, totals.communicator.and_then(|id| sizes.get(&id).copied()));
        }
        for member in &detail.communicators {
            let (_, by_count) = self.teams.entry(member.id).or_insert((member.nodes, BTreeMap::new()));
            by_count.entry(member.collectives).or_default().push(recording.rank);
        }
        self.by_rules.entry(detail.rules).or_default().push(recording.rank);
        self.blind.extend((detail.blind_captures > 0).then_some(recording.rank));
    }

    fn add_algorithm(&mut self, totals: &AlgorithmTotals, ranks: Option<u32>) {
        let way = (totals.function, totals.size, totals.algorithm.clone(), totals.protocol.clone());
        let (row, bytes) = self.ways.entry(way).or_default();
        row.calls = row.calls.saturating_add(totals.calls);
        row.timed_calls = row.timed_calls.saturating_add(totals.timed);
        row.seconds += seconds(totals.nanoseconds);
        row.skew_seconds += seconds(totals.skew);
        row.max_skew_seconds = row.max_skew_seconds.max(seconds(totals.largest_skew));
        // Without the size of its communicator, the row has no bandwidth.
        let moved = ranks.map_or((f64::NAN, f64::NAN), |ranks| bandwidth_bytes(totals.function, totals.bytes, ranks));
        *bytes = [bytes[0] + moved.0, bytes[1] + moved.1];
    }

    /// Called when all else in the job is known.
    pub fn finish(mut self, job: &mut Job, known: &Communicators) {
        let Some(mut used) = self.used.take() else { return };
        self.weigh_timing(job, &mut used);
        job.notes.extend(self.notes(job, &used, known));
        for ((function, size, algorithm, protocol), (row, bytes)) in self.ways {
            let [algorithm_bytes_per_second, bus_bytes_per_second] =
                bytes.map(|bytes| (bytes > 0.0 && row.seconds > 0.0).then(|| bytes / row.seconds));
            used.algorithms.push(AlgorithmUse {
                function: function.name(),
                algorithm,
                protocol,
                smallest_bytes: size.map(SizeClass::smallest),
                largest_bytes: size.map(SizeClass::largest),
                algorithm_bytes_per_second,
                bus_bytes_per_second,
                ..row
            });
        }
        used.algorithms.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        used.channels.sort_by(|a, b| b.skew_seconds.total_cmp(&a.skew_seconds).then(a.rank.cmp(&b.rank)));
        for row in &mut job.communicators {
            let Some(id) = row.id.as_ref().and_then(|id| u64::from_str_radix(id, 16).ok()) else { continue };
            row.nodes = self.teams.get(&id).map(|(nodes, _)| *nodes);
            let members = known.get(id).into_iter().flat_map(|known| known.members.iter());
            row.members = members.map(|rank| (rank != Members::FOREIGN).then_some(rank)).collect();
        }
        // There is no engine to pass calls on.
        job.paths.clear();
        job.sample.sampled |= job.sample.compared_calls < job.sample.comparable_calls;
        if used.imported {
            job.ending = "Inspector's logs do not say how it ended".into();
        }
        job.nccl = Some(used);
    }

    fn weigh_timing(&self, job: &mut Job, used: &mut NcclUse) {
        let calls = job.functions.iter().fold(0_u64, |calls, row| calls.saturating_add(row.usage.calls));
        used.untimed_calls = calls.saturating_sub(used.timed_calls).saturating_sub(used.estimated_calls);
        // The ranks choose the same calls, so their errors add up and do not cancel.
        used.sampling_error_seconds = 2.0 * (self.variance * job.by_rank.len() as f64).sqrt();
        used.is_mostly_untimed = used.untimed_calls > calls / 10 || !self.blind.is_empty();
        if !used.is_mostly_untimed || used.imported {
            return;
        }
        for time in job.by_rank.iter_mut().map(|rank| &mut rank.time).chain([&mut job.time]) {
            time.other_seconds += std::mem::take(&mut time.compute_seconds);
        }
        let is_known = job.late.first().is_some_and(|late| late.seconds > 0.05 * job.time.total());
        if let Some((late, calls)) = self.arrivals.straggler(job.hosts > 1).filter(|_| !is_known) {
            (job.late, used.calls_compared_on_host) = (vec![late], Some(calls));
        }
    }

    fn notes(&self, job: &Job, used: &NcclUse, known: &Communicators) -> Vec<String> {
        let set = |ranks: &Vec<u32>| ranks.iter().copied().collect::<RankSet>();
        let calls = job.functions.iter().fold(0_u64, |calls, row| calls.saturating_add(row.usage.calls));
        let mut notes = Vec::new();
        if used.imported {
            notes.push("read from Inspector's logs, which lack what it filtered out or dropped, and all roots".into());
        } else if ratio(used.timed_calls as f64, calls as f64) < 0.99 && job.stuck.findings.is_empty() {
            let (estimated, error) = (count(used.estimated_calls), duration(used.sampling_error_seconds));
            let parts = [
                Some(format!("kernel events timed {} of {}", count(used.timed_calls), counted(calls, "call"))),
                (used.estimated_calls > 0).then(|| format!("{estimated} more are estimated from them")),
                (used.sampling_error_seconds > 0.0).then(|| format!("the sampling error of the total is {error}")),
                (used.untimed_calls > 0)
                    .then(|| format!("{} are untimed, and in no time shown", count(used.untimed_calls))),
            ];
            notes.push(parts.into_iter().flatten().collect::<Vec<_>>().join("; "));
        }
        if !self.blind.is_empty() {
            let ranks = set(&self.blind);
            notes.push(format!(
                "{ranks} captured CUDA graphs without kernel events, so their replays are not counted within a node and a hang in one is not seen; ALLROUND_NCCL_SAMPLE=1 records them, with a host callback before each kernel"
            ));
        }
        if let Some(fewest) = self.by_rules.values().min_by_key(|ranks| ranks.len()).filter(|_| self.by_rules.len() > 1)
        {
            notes.push(format!(
                "{} other rules for NCCL than the rest, which can hang it",
                set(fewest).with("has", "have")
            ));
        }
        if job.outcome != Outcome::Running && job.stuck.findings.is_empty() {
            let uneven =
                self.teams.iter().filter(|(_, (_, by_count))| by_count.len() > 1).filter_map(|(id, (_, by_count))| {
                    let ((fewest, ranks), (most, _)) = (by_count.first_key_value()?, by_count.last_key_value()?);
                    let (ranks, fewest, name) = (set(ranks), counted(*fewest, "collective"), known.name(*id));
                    Some(format!("{ranks} called {fewest} on {name}, and others up to {}", count(*most)))
                });
            notes.extend(uneven.take(UNEVEN_SHOWN));
        }
        notes
    }
}

fn channel_use(recording: &Recording, detail: &Detail) -> Option<ChannelUse> {
    let worst = detail.channels.iter().max_by_key(|lag| lag.skew)?;
    Some(ChannelUse {
        rank: recording.rank,
        host: recording.host.clone(),
        skew_seconds: detail.channels.iter().map(|lag| seconds(lag.skew)).sum(),
        channel: worst.channel,
        channel_calls: worst.operations,
        channel_skew_seconds: seconds(worst.skew),
    })
}
