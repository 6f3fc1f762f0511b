//! Folds the recordings of one job into a [`Job`].
//!
//! The first pass adds up totals and finds each sampled call's quickest rank. The second measures every rank against it.

mod calls;
mod clocks;
mod ending;
mod speed;
mod tally;
mod waiting;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use allround_record::{Communicator, Kind, Liveness, Recording};

use self::clocks::Clocks;
use self::tally::Tally;
use self::waiting::Waiting;
use crate::hang::{self, RankState};
use crate::symbols::{Places, SiteMap};
use crate::ucx::Tags;
use crate::{Exit, Job, Lateness, OneSided, Pair, RankSet, RankUse};

#[derive(Default)]
pub(crate) struct Analysis {
    job: Job,
    tally: Tally,
    waiting: Waiting,
    communicators: Communicators,
    clocks: Clocks,
    nccl: crate::nccl::Totals,
    /// These two run parallel to `job.by_rank`.
    states: Vec<RankState>,
    starts: Vec<i128>,
    paused: Vec<u32>,
    failed: Vec<u32>,
}

impl Analysis {
    pub fn files(&self) -> usize {
        self.states.len()
    }

    pub fn first_pass(&mut self, path: &Path, recording: &Recording, sites: &SiteMap) {
        let (job, rank) = (&mut self.job, recording.rank);
        if self.states.is_empty() || rank == 0 {
            (job.api, job.ranks) = (recording.api, recording.ranks);
            (job.program, job.library) = (recording.program.clone(), recording.library.clone());
        }
        job.traced |= recording.traced;
        self.paused.extend((recording.paused > 0).then_some(rank));
        self.failed.extend(recording.failed.then_some(rank));
        self.communicators.learn(recording);
        self.nccl.add(recording);
        self.waiting.first_pass(recording, sites);
        self.starts.push(self.clocks.start_of(recording));

        for peer in &recording.peers {
            if peer.messages_sent > 0 {
                job.pairs.push(Pair {
                    from: rank,
                    to: peer.rank,
                    messages: peer.messages_sent,
                    bytes: peer.bytes_sent,
                });
            }
            if peer.one_sided_calls > 0 {
                let (calls, bytes_put, bytes_got) = (peer.one_sided_calls, peer.bytes_put, peer.bytes_got);
                job.one_sided.push(OneSided { origin: rank, target: peer.rank, calls, bytes_put, bytes_got });
            }
        }

        let usage = self.tally.add(recording, sites);
        let mut row = RankUse {
            rank,
            host: recording.host.clone(),
            pid: recording.pid,
            elapsed_seconds: seconds(recording.elapsed),
            calls: usage.calls,
            bytes_sent: usage.bytes_sent,
            bytes_received: usage.bytes_received,
            file: path.into(),
            ..RankUse::default()
        };
        // Threads overlap, so their calls can add up to more than the time that passed.
        let outside = (seconds(recording.elapsed.saturating_sub(recording.paused)) - usage.seconds).max(0.0);
        let unfinished = recording.in_progress.first().map_or(0, |call| recording.elapsed.saturating_sub(call.since));
        row.time.unfinished_seconds = seconds(unfinished).min(outside);
        row.time.compute_seconds = outside - row.time.unfinished_seconds;
        row.time.other_seconds = usage.seconds;
        // The polls of a wait that goes on have been counted one by one.
        if recording.in_progress.first().is_some_and(|open| open.call.function.kind() == Kind::Poll) {
            let polled = seconds(unfinished).min(usage.seconds);
            row.time.unfinished_seconds = seconds(unfinished).min(outside + polled);
            row.time.compute_seconds = outside + polled - row.time.unfinished_seconds;
            row.time.other_seconds -= polled;
        }
        job.by_rank.push(row);
        self.states.push(RankState::new(recording, sites));
    }

    pub fn end_first_pass(&mut self) {
        let present: RankSet = self.states.iter().map(|state| state.rank).collect();
        self.job.missing_ranks = present.complement(self.job.ranks);
        self.waiting.end_first_pass(self.job.missing_ranks.len());
    }

    pub fn second_pass(&mut self, recording: &Recording, sites: &SiteMap) {
        self.waiting.second_pass(recording, sites);
        // What a rank without a file sent is known from those who received it.
        for peer in &recording.peers {
            if peer.messages_received > 0 && self.job.missing_ranks.contains(peer.rank) {
                let (messages, bytes) = (peer.messages_received, peer.bytes_received);
                self.job.pairs.push(Pair { from: peer.rank, to: recording.rank, messages, bytes });
            }
        }
    }

    pub fn finish(self, places: &Places, exit: Option<Exit>, tags: Tags) -> Job {
        let Self { mut job, mut tally, mut states, .. } = self;
        let first_start = self.starts.iter().copied().min().unwrap_or(0);
        for (row, start) in job.by_rank.iter_mut().zip(self.starts) {
            row.offset = (start - first_start) as u64;
        }
        job.started_unix_seconds = first_start as f64 / 1e9;
        job.hosts = self.clocks.hosts();
        job.by_rank.sort_by_key(|row| row.rank);
        job.pairs.sort_unstable_by_key(|pair| (pair.from, pair.to));
        job.one_sided.sort_unstable_by_key(|pair| (pair.origin, pair.target));
        states.sort_by_key(|state| state.rank);

        let mut caused: BTreeMap<u32, f64> = BTreeMap::new();
        job.sample = self.waiting.finish(|estimate| {
            tally.add_estimate(&estimate);
            for (rank, part) in estimate.by_rank {
                let Ok(index) = job.by_rank.binary_search_by_key(&rank, |row| row.rank) else { continue };
                let time = &mut job.by_rank[index].time;
                time.waiting_seconds += part.waiting_seconds;
                time.transfer_seconds += part.transfer_seconds;
                time.other_seconds = (time.other_seconds - part.waiting_seconds - part.transfer_seconds).max(0.0);
            }
            estimate.caused.into_iter().for_each(|(rank, seconds)| *caused.entry(rank).or_default() += seconds);
        });
        for row in &mut job.by_rank {
            row.caused_seconds = caused.get(&row.rank).copied().unwrap_or(0.0);
            job.time += row.time;
            job.elapsed_seconds = job.elapsed_seconds.max(row.elapsed_seconds);
        }
        job.late = ranked(caused);
        tally.fill(&mut job, places, &self.communicators, tags);

        job.exit = exit;
        // Once the command has ended, a rank on another host is not just slow to write.
        for state in states.iter_mut().filter(|state| exit.is_some() && state.liveness == Liveness::Unknown) {
            state.liveness = Liveness::Gone;
        }
        (job.outcome, job.ending) = ending::describe(job.api, &states, exit);
        job.stuck = hang::diagnose(&states, job.ranks, &self.communicators, places, tags);
        let notes = [
            (job.missing_ranks.clone(), "left no readable recording: the figures are those of the others"),
            (self.failed.into_iter().collect(), "stopped recording early, after a fault in the recorder"),
            (self.paused.into_iter().collect(), "paused recording with MPI_Pcontrol: that time is left out"),
        ];
        let notes = notes.iter().filter(|(ranks, _)| !ranks.is_empty());
        job.notes = notes.map(|(ranks, what)| format!("{ranks} {what}")).collect();
        self.nccl.finish(&mut job, &self.communicators);
        job
    }
}

/// What any rank knows about each communicator.
#[derive(Default)]
pub(crate) struct Communicators(HashMap<u64, Communicator>);

impl Communicators {
    fn learn(&mut self, recording: &Recording) {
        for communicator in &recording.communicators {
            let known = self.0.entry(communicator.id).or_insert_with(|| communicator.clone());
            if known.name.is_empty() {
                known.name.clone_from(&communicator.name);
            }
            if known.members.is_empty() {
                known.members.clone_from(&communicator.members);
            }
        }
    }

    pub fn get(&self, id: u64) -> Option<&Communicator> {
        self.0.get(&id)
    }

    pub fn name(&self, id: u64) -> String {
        match self.get(id) {
            Some(communicator) if !communicator.name.is_empty() => communicator.name.clone(),
            _ => unnamed(id),
        }
    }
}

pub(crate) fn unnamed(id: u64) -> String {
    format!("communicator {:08x}", id as u32)
}

pub(crate) fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

/// Largest first, without what is only rounding.
fn ranked(caused: BTreeMap<u32, f64>) -> Vec<Lateness> {
    let late = caused.into_iter().filter(|&(_, seconds)| seconds >= 1e-9);
    let mut late: Vec<_> = late.map(|(rank, seconds)| Lateness { rank, seconds }).collect();
    late.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    late
}
