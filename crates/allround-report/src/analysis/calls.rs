//! Lines the ranks' samples up call by call, and says how long a rank waited in one, and for whom.

use std::collections::HashMap;

use allround_plan::Collective::{Bcast, Scatter, Scatterv};
use allround_record::{Kind, Peer, Recording, Sample};

/// The calls that all members of each communicator kept.
#[derive(Default)]
pub struct Calls(HashMap<u64, Series>);

struct Series {
    ranks: u32,
    seen: u32,
    /// The host of all members, if they share one and so share a clock.
    host: Option<String>,
    /// Ascending by sequence number.
    calls: Vec<Call>,
}

#[derive(Clone, Copy)]
struct Call {
    sequence: u64,
    level: u8,
    /// The shortest duration on any rank, in nanoseconds.
    shortest: f32,
    quickest: u32,
    /// The latest entry, on the host's clock.
    latest_entry: u64,
    latest: u32,
    root_entry: u64,
    root_duration: f32,
}

/// One rank's part in one call.
pub struct Wait {
    /// How many calls this one stands for.
    pub weight: f64,
    pub nanoseconds: f64,
    /// `None` where it cannot be told who was late.
    pub culprit: Option<u32>,
}

impl Calls {
    pub fn add(&mut self, recording: &Recording) {
        for samples in by_communicator(recording).chunk_by(|a, b| a.communicator == b.communicator) {
            let series = self.0.entry(samples[0].communicator).or_insert_with(|| Series {
                ranks: samples[0].ranks,
                seen: 0,
                host: Some(recording.host.clone()),
                calls: samples.iter().map(|sample| Call::new(sample.sequence)).collect(),
            });
            series.seen += 1;
            series.host.take_if(|host| *host != recording.host);
            let mut own = samples.iter().peekable();
            series.calls.retain_mut(|call| {
                while own.next_if(|sample| sample.sequence < call.sequence).is_some() {}
                own.next_if(|sample| sample.sequence == call.sequence)
                    .map(|sample| call.add(recording, sample))
                    .is_some()
            });
        }
    }

    /// Forgets the communicators of which a member kept nothing, unless a missing file may be the reason.
    pub fn close(&mut self, missing_ranks: u64) {
        self.0.retain(|_, series| {
            (2..=series.ranks).contains(&series.seen) && u64::from(series.ranks - series.seen) <= missing_ranks
        });
    }

    /// The rank's samples that can be compared, with its wait in each.
    pub fn waits<'a>(&self, recording: &'a Recording) -> Vec<(&'a Sample, Wait)> {
        let mut waits = Vec::new();
        for samples in by_communicator(recording).chunk_by(|a, b| a.communicator == b.communicator) {
            let Some(series) = self.0.get(&samples[0].communicator) else { continue };
            let mut calls = series.calls.iter().peekable();
            for &sample in samples {
                while calls.next_if(|call| call.sequence < sample.sequence).is_some() {}
                if let Some(call) = calls.next_if(|call| call.sequence == sample.sequence) {
                    let (nanoseconds, culprit) = match series.host {
                        _ if sample.synchronizing => call.beyond(call.shortest, Some(call.quickest), sample),
                        Some(_) => call.by_entries(recording, sample),
                        None => call.by_durations(sample),
                    };
                    waits.push((sample, Wait { weight: f64::from(call.level).exp2(), nanoseconds, culprit }));
                }
            }
        }
        waits
    }
}

fn by_communicator(recording: &Recording) -> Vec<&Sample> {
    let mut samples: Vec<_> = recording.samples.iter().filter(|sample| sample.ranks > 1).collect();
    samples.sort_by_key(|sample| (sample.communicator, sample.sequence));
    samples
}

fn entry(recording: &Recording, sample: &Sample) -> u64 {
    recording.started_unix.saturating_add(sample.start)
}

/// The root, if the others cannot finish before it has begun.
fn source(sample: &Sample) -> Option<u32> {
    match (sample.function.kind(), sample.root) {
        (Kind::Collective(Bcast | Scatter | Scatterv, _), Peer::Rank(root)) => Some(root),
        _ => None,
    }
}

impl Call {
    fn new(sequence: u64) -> Self {
        let never = f32::INFINITY;
        Self {
            sequence,
            level: 0,
            shortest: never,
            quickest: 0,
            latest_entry: 0,
            latest: 0,
            root_entry: 0,
            root_duration: never,
        }
    }

    fn add(&mut self, recording: &Recording, sample: &Sample) {
        let (entry, duration) = (entry(recording, sample), sample.nanoseconds as f32);
        self.level = self.level.max(sample.level.min(64));
        if duration < self.shortest {
            (self.shortest, self.quickest) = (duration, recording.rank);
        }
        if entry > self.latest_entry {
            (self.latest_entry, self.latest) = (entry, recording.rank);
        }
        if sample.root == Peer::Rank(recording.rank) {
            (self.root_entry, self.root_duration) = (entry, duration);
        }
    }

    fn beyond(&self, transfer: f32, culprit: Option<u32>, sample: &Sample) -> (f64, Option<u32>) {
        ((sample.nanoseconds as f32 - transfer).max(0.0).into(), culprit)
    }

    /// Ranks may leave before others have entered, so a rank waited only for one that entered during its own call.
    fn by_entries(&self, recording: &Recording, sample: &Sample) -> (f64, Option<u32>) {
        let own = entry(recording, sample);
        let until = |other: u64| other.checked_sub(own).filter(|delay| (1..=sample.nanoseconds).contains(delay));
        let for_source = source(sample).and_then(|root| Some((until(self.root_entry)?, root)));
        let for_latest = until(self.latest_entry).map(|delay| (delay, self.latest));
        let found = match (for_source, for_latest) {
            // A rank that enters just after a late root is not what the others were waiting for.
            (Some((for_root, root)), Some((delay, _))) if for_root >= delay / 2 => Some((delay, root)),
            _ => for_latest.or(for_source),
        };
        found.map_or((0.0, None), |(delay, rank)| (delay as f64, Some(rank)))
    }

    /// Without a common clock. A quick rank may have come first and left at once, so it is blamed only if it is the
    /// source of the data or the only other rank.
    fn by_durations(&self, sample: &Sample) -> (f64, Option<u32>) {
        match source(sample) {
            Some(root) if self.root_duration < sample.nanoseconds as f32 / 2.0 => {
                self.beyond(self.root_duration, Some(root), sample)
            }
            _ => self.beyond(self.shortest, (sample.ranks == 2).then_some(self.quickest), sample),
        }
    }
}
