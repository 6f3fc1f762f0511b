//! Folds the lines of a rank into a recording, whose size does not grow with their number.

use std::collections::{BTreeMap, HashMap, VecDeque};

use allround_record::nccl::{
    AlgorithmTotals, Detail, Exchange, Membership, Operation, TimeSource, has_root, sample_sequence, traffic,
};
use allround_record::{
    Api, Bucket, Communicator, Ending, Function, Histogram, Peer, Recording, Row, Sample, SizeClass, Totals,
    sample_depth,
};

use super::line::Line;

const MOST_SAMPLES: usize = 2048;
const MOST_RECENT: usize = 512;

/// The lines of one rank on one communicator. Its instants are nanoseconds since 1970.
#[derive(Default)]
pub struct Part {
    member: Membership,
    span: [u64; 2],
    rows: BTreeMap<(Function, SizeClass, Option<u32>), Totals>,
    algorithms: BTreeMap<(Function, SizeClass, String, String), Totals>,
    /// Calls by the first few binary digits of their time.
    durations: BTreeMap<(Function, SizeClass), BTreeMap<u64, u64>>,
    timed: [u64; 2],
    samples: Vec<Sample>,
    level: u8,
    last_sequences: HashMap<Function, u64>,
    recent: VecDeque<Operation>,
}

impl Part {
    pub fn new(line: &Line) -> Self {
        Self { member: line.member.clone(), span: [line.written; 2], ..Self::default() }
    }

    pub fn add(&mut self, line: Line) {
        let Some(mut operation) = line.operation.filter(|it| it.exchange != Exchange::Part) else { return };
        if operation.source == TimeSource::Enqueue {
            operation.nanoseconds = 0;
        }
        let Operation { function, bytes, peer, start, nanoseconds, source, .. } = operation;
        self.span = [self.span[0].min(start), self.span[1].max(start.saturating_add(nanoseconds))];
        let (bytes_sent, bytes_received) = traffic(function, bytes, self.member.ranks, peer == Some(self.member.rank));
        let (size, totals) =
            (SizeClass::of(bytes), Totals { calls: 1, operations: 1, nanoseconds, bytes_sent, bytes_received });
        *self.rows.entry((function, size, peer.filter(|peer| *peer < self.member.ranks))).or_default() += totals;
        self.timed[0] += u64::from(source != TimeSource::Enqueue);
        self.timed[1] += u64::from(source == TimeSource::KernelOnHost);
        if function.is_ordered() && source != TimeSource::Enqueue {
            *self.durations.entry((function, size)).or_default().entry(bucket_floor(nanoseconds)).or_default() += 1;
            if !operation.algorithm.is_empty() {
                let way = (function, size, operation.algorithm.clone(), operation.protocol.clone());
                *self.algorithms.entry(way).or_default() += Totals { bytes_sent: bytes, ..totals };
            }
            self.sample(&operation, line.has_start);
        }
        self.recent.drain(..self.recent.len().saturating_sub(MOST_RECENT - 1));
        self.recent.push_back(operation);
    }

    fn sample(&mut self, operation: &Operation, has_start: bool) {
        let Operation { function, communicator, start, nanoseconds, .. } = *operation;
        let (sequence, synchronizing) =
            (sample_sequence(function, operation.sequence.unwrap_or(0), false), function.synchronizes());
        // Inspector's numbers stand still in the replays of a graph, which then cannot be told apart.
        let is_new = self.last_sequences.insert(function, sequence) != Some(sequence);
        if is_new && (synchronizing || has_start) && sample_depth(communicator, sequence) >= self.level {
            let (ranks, root) = (self.member.ranks, operation.peer.map_or(Peer::None, Peer::Rank));
            let (site, level) = (None, 0);
            self.samples.push(Sample {
                communicator,
                sequence,
                ranks,
                function,
                site,
                root,
                synchronizing,
                level,
                start,
                nanoseconds,
            });
        }
        while self.samples.len() > MOST_SAMPLES {
            self.level += 1;
            self.samples.retain(|sample| sample_depth(sample.communicator, sample.sequence) >= self.level);
        }
    }

    fn move_into(self, recording: &mut Recording, detail: &mut Detail) {
        let (id, ranks, origin) = (self.member.id, self.member.ranks, recording.started_unix);
        recording.rows.extend(self.rows.into_iter().map(|((function, size, peer), totals)| Row {
            communicator: Some(id),
            ranks,
            size: Some(size),
            peer: peer.map_or(if has_root(function) { Peer::Other } else { Peer::None }, Peer::Rank),
            totals,
            ..Row::new(function)
        }));
        recording.histograms.extend(self.durations.into_iter().map(|((function, size), calls)| {
            let buckets = calls.into_iter().map(|(from, calls)| Bucket {
                from,
                to: from.saturating_add(bucket_width(from)),
                calls,
            });
            Histogram { function, size: Some(size), buckets: buckets.collect() }
        }));
        let samples = self.samples.into_iter();
        recording.samples.extend(samples.map(|sample| Sample {
            level: self.level,
            start: sample.start - origin,
            ..sample
        }));
        recording.communicators.push(Communicator {
            id,
            name: self.member.name.clone(),
            ranks,
            ..Communicator::default()
        });
        detail.algorithms.extend(self.algorithms.into_iter().map(|((function, size, algorithm, protocol), totals)| {
            let Totals { calls, bytes_sent: bytes, nanoseconds, .. } = totals;
            let (communicator, size, timed) = (Some(id), Some(size), calls);
            AlgorithmTotals {
                function,
                communicator,
                size,
                algorithm,
                protocol,
                calls,
                timed,
                bytes,
                nanoseconds,
                skew: 0,
                largest_skew: 0,
            }
        }));
        detail.timed += self.timed[0];
        detail.timed_on_host += self.timed[1];
        detail.log.extend(self.recent.into_iter().map(|it| Operation { start: it.start - origin, ..it }));
        detail.communicators.push(self.member);
    }
}

/// Sixteen to a doubling.
fn bucket_width(nanoseconds: u64) -> u64 {
    1 << nanoseconds.checked_ilog2().unwrap_or(0).saturating_sub(4)
}

fn bucket_floor(nanoseconds: u64) -> u64 {
    nanoseconds - nanoseconds % bucket_width(nanoseconds)
}

/// A process with several GPUs has several ranks in a communicator. The log does not say which GPU has which, so the
/// lowest ranks of all communicators are taken to be one GPU's, and so on.
pub fn recordings(host: &str, pid: u32, parts: BTreeMap<(u64, u32), Part>) -> Vec<Recording> {
    let mut gpus: Vec<Vec<Part>> = Vec::new();
    for ((id, _), part) in parts {
        match gpus.iter_mut().find(|parts| parts.iter().all(|other| other.member.id != id)) {
            Some(parts) => parts.push(part),
            None => gpus.push(vec![part]),
        }
    }
    let recording = |(parts, device): (Vec<Part>, u32)| {
        let started_unix = parts.iter().map(|part| part.span[0]).min().unwrap_or(0);
        let mut recording = Recording {
            api: Api::Nccl,
            ranks: 1,
            host: host.into(),
            pid,
            program: "a job".into(),
            library: "NCCL, from Inspector's logs".into(),
            started_unix,
            elapsed: parts.iter().map(|part| part.span[1] - started_unix).max().unwrap_or(0),
            ending: Ending::Finalized,
            ..Recording::default()
        };
        let mut detail = Detail { device: Some(device), imported: true, ..Detail::default() };
        parts.into_iter().for_each(|part| part.move_into(&mut recording, &mut detail));
        Recording { nccl: Some(Box::new(detail)), ..recording }
    };
    gpus.into_iter().zip(0..).map(recording).collect()
}
