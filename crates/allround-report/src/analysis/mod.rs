//! Folds the recordings of one job into a [`Job`].
//!
//! The first pass adds up totals, and keeps each rank's journal for the [`replay`]. Recordings of NCCL and of format 1 have
//! samples instead: the first pass finds each sampled call's quickest rank, and a second measures every rank against it.

mod calls;
mod clocks;
mod efficiency;
mod ending;
mod files;
mod machine;
mod profile;
mod replay;
mod span;
mod speed;
mod tally;
mod waiting;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::Path;

use allround_record::{Api, Communicator, Kind, Liveness, Recording, Row};

use self::clocks::Clocks;
pub use self::files::{FileUse, IoSiteUse};
pub(crate) use self::profile::name_functions;
use self::replay::Replay;
use self::tally::Tally;
use self::waiting::Waiting;
use crate::hang::{self, RankState};
use crate::symbols::{Places, SiteMap};
use crate::text::duration;
use crate::ucx::Tags;
use crate::{Exit, Job, Lateness, OneSided, Outcome, Pair, RankSet, RankUse};

#[derive(Default)]
pub(crate) struct Analysis {
    job: Job,
    tally: Tally,
    waiting: Waiting,
    replay: Replay,
    files: files::Files,
    /// The part of the run that is asked about, if not all.
    pub span: Option<Range<u64>>,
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
    pub fn of(span: Option<Range<u64>>) -> Self {
        Self { span, ..Self::default() }
    }

    /// Whether there is anything left to learn from the files.
    pub fn needs_second_pass(&self) -> bool {
        self.replay.is_empty() || !self.job.missing_ranks.is_empty()
    }

    pub fn files(&self) -> usize {
        self.states.len()
    }

    pub fn first_pass(&mut self, path: &Path, mut recording: Recording, sites: &SiteMap) {
        let mut journal = recording.journal.take();
        if let (Some(span), Some(journal)) = (&self.span, &mut journal) {
            span::narrow(&mut recording, journal, span);
        }
        let state = RankState::new(&recording, sites);
        let unfinished = self.take_unfinished(&mut recording, &state);
        let (job, rank, recording) = (&mut self.job, recording.rank, &recording);
        if self.states.is_empty() || rank == 0 {
            (job.api, job.ranks) = (recording.api, recording.ranks);
            (job.program, job.library) = (recording.program.clone(), recording.library.clone());
            job.arguments.clone_from(&recording.arguments);
        }
        job.traced |= recording.traced;
        self.paused.extend((recording.paused > 0).then_some(rank));
        self.failed.extend(recording.failed.then_some(rank));
        self.communicators.learn(recording);
        self.nccl.add(recording);
        self.files.add(recording, sites);
        let span = self.span.clone().filter(|_| journal.is_some()).unwrap_or(0..u64::MAX);
        let (has_journal, resources) = (journal.is_some(), &recording.resources);
        match journal {
            Some(journal) => self.replay.add(recording, journal, sites, span.clone()),
            None => self.waiting.first_pass(recording, sites),
        }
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
            elapsed_seconds: seconds(recording.elapsed.min(span.end).saturating_sub(span.start)),
            cpu_seconds: seconds(resources.cpu),
            core_wait_seconds: seconds(resources.core_wait),
            threads: resources.most_threads,
            peak_bytes: resources.peak_bytes,
            affinity: resources.affinity.clone(),
            calls: usage.calls,
            bytes_sent: usage.bytes_sent,
            bytes_received: usage.bytes_received,
            file: path.into(),
            ..RankUse::default()
        };
        // Threads overlap, so their calls can add up to more than the time that passed.
        let outside = (seconds(recording.elapsed.saturating_sub(recording.paused)) - usage.seconds).max(0.0);
        row.time.unfinished_seconds = seconds(unfinished).min(outside);
        row.time.compute_seconds = outside - row.time.unfinished_seconds;
        row.time.other_seconds = usage.seconds;
        if has_journal {
            // The replay divides the rest.
            row.time.unfinished_seconds = seconds(unfinished);
        }
        job.by_rank.push(row);
        self.states.push(state);
    }

    /// Counts a rank's calls that have not returned, and gives the nanoseconds of the oldest.
    fn take_unfinished(&mut self, recording: &mut Recording, state: &RankState) -> u64 {
        let is_asked_about = self.span.as_ref().is_none_or(|span| span.end >= recording.elapsed);
        let mut oldest = 0;
        for (activity, open) in state.calls().filter(|_| is_asked_about) {
            let function = open.call.function;
            if function.kind() == Kind::Poll {
                // The polls of a wait that goes on have been counted one by one.
                let is_of_it =
                    |row: &&mut Row| row.function == function && (row.site == open.site || state.api == Api::Ucx);
                let mut counted = activity.nanoseconds;
                for Row { totals, .. } in recording.rows.iter_mut().filter(is_of_it) {
                    let taken = counted.min(totals.nanoseconds);
                    (counted, totals.nanoseconds) = (counted - taken, totals.nanoseconds - taken);
                }
            }
            self.tally.add_unfinished(&open.call, activity.place, activity.nanoseconds);
            oldest = activity.nanoseconds.max(oldest);
        }
        oldest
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

    pub fn finish(self, places: &mut Places, exit: Option<Exit>, tags: Tags) -> Job {
        places.tell_apart();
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
        let has_journals = !self.replay.is_empty();
        if has_journals {
            caused = self.replay.finish(&mut job, &mut tally, places);
        }
        for row in &mut job.by_rank {
            row.caused_seconds = caused.get(&row.rank).copied().unwrap_or(0.0);
            job.time += row.time;
            job.elapsed_seconds = job.elapsed_seconds.max(row.elapsed_seconds);
        }
        job.late = ranked(caused);
        tally.fill(&mut job, places, &self.communicators, tags);
        self.files.fill(&mut job, places);
        if has_journals {
            (job.efficiency, job.savings) = Some(efficiency::of(&job)).unzip();
            job.machine = machine::lack_of_cores(&job).filter(|_| self.span.is_none()).or(job.machine);
        }

        job.exit = exit;
        // Once the command has ended, a rank on another host is not just slow to write.
        for state in states.iter_mut().filter(|state| exit.is_some() && state.liveness == Liveness::Unknown) {
            state.liveness = Liveness::Gone;
        }
        (job.outcome, job.ending) = ending::describe(job.api, &states, exit);
        job.stuck = hang::diagnose(&job, &mut states, &self.communicators, places, tags);
        if job.outcome == Outcome::Interrupted && job.stuck.progressing {
            job.ending += "; it was making progress";
        }
        charge_unfinished(&mut job);
        let notes = [
            (job.missing_ranks.clone(), "left no readable recording: the figures are those of the others"),
            (self.failed.into_iter().collect(), "stopped recording early, after a fault in the recorder"),
            (self.paused.into_iter().collect(), "paused recording with MPI_Pcontrol: that time is left out"),
        ];
        let notes = notes.iter().filter(|(ranks, _)| !ranks.is_empty());
        job.notes = notes.map(|(ranks, what)| format!("{ranks} {what}")).collect();
        if let Some(span) = self.span {
            let end = if span.end == u64::MAX { "the end".into() } else { duration(seconds(span.end)) };
            job.notes.push(match (has_journals, job.api) {
                (true, _) => {
                    format!("this is the run from {} to {end}; its counts are estimates", duration(seconds(span.start)))
                }
                (_, Api::Mpi) => "a recording of format 1 cannot be cut by time: this is the whole run".into(),
                (_, api) => format!("a recording of {} cannot be cut by time: this is the whole run", api.title()),
            });
        }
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

/// Adds the waits that have not ended to what their culprits have caused.
fn charge_unfinished(job: &mut Job) {
    let (culprits, waited) = (&job.stuck.culprit_ranks, job.stuck.waited_seconds);
    let mut late: BTreeMap<_, _> = job.late.iter().map(|late| (late.rank, *late)).collect();
    for &rank in culprits.iter().filter(|_| waited > 0.0) {
        let late = late.entry(rank).or_insert(Lateness { rank, ..Lateness::default() });
        late.unfinished_seconds = waited / culprits.len() as f64;
        late.seconds += late.unfinished_seconds;
    }
    job.by_rank.iter_mut().for_each(|row| row.caused_seconds = late.get(&row.rank).map_or(0.0, |late| late.seconds));
    job.late = late.into_values().collect();
    job.late.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
}

/// Largest first, without what is only rounding.
fn ranked(caused: BTreeMap<u32, f64>) -> Vec<Lateness> {
    let late = caused.into_iter().filter(|&(_, seconds)| seconds >= 1e-9);
    let mut late: Vec<_> = late.map(|(rank, seconds)| Lateness { rank, seconds, unfinished_seconds: 0.0 }).collect();
    late.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    late
}
