//! Sorts the recordings of UCX: each belongs beneath a job of MPI or NCCL, or to a job of its own.

mod roster;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use allround_record::ucx::Party;
use allround_record::{Api, Function, ReadError, Recording};
use serde::Serialize;

use self::roster::Roster;
pub(crate) use self::roster::Tags;
use crate::adapter::{Adapter, Analyst};
use crate::{FunctionUse, Job, OneSided, Pair, RankUse, SizeUse, TagUse, Usage};

/// A process id may come round again, but not within this many nanoseconds.
const SAME_PROCESS_WITHIN: u64 = 10_000_000_000;
/// A killed process may have lived this many nanoseconds beyond its last sign of life.
const UNSEEN_LIFE: u64 = 100_000_000;

/// UCX as another library uses it. Ranks are those of that library's job.
#[derive(Serialize)]
pub struct Layer {
    pub api: &'static str,
    pub library: String,
    pub functions: Vec<FunctionUse>,
    pub sizes: Vec<SizeUse>,
    pub tags: Vec<TagUse>,
    pub endpoints: Vec<EndpointUse>,
    pub pairs: Vec<Pair>,
    pub one_sided: Vec<OneSided>,
    #[serde(skip)]
    by_rank: Vec<RankUse>,
}

/// The calls on one worker, which are the tagged receives and the polls, or on a rank's endpoints to one place.
#[derive(Serialize)]
pub struct EndpointUse {
    pub rank: u32,
    pub name: String,
    /// The rank that the endpoint leads to, where that is known.
    pub peer: Option<u32>,
    #[serde(flatten)]
    pub usage: Usage,
}

impl Layer {
    fn new(job: Job) -> Self {
        let Job { api, library, functions, sizes, tags, endpoints, pairs, one_sided, by_rank, .. } = job;
        Self { api: api.name(), library, functions, sizes, tags, endpoints, pairs, one_sided, by_rank }
    }

    pub(crate) fn rank(&self, rank: u32) -> Option<&RankUse> {
        self.by_rank.get(self.by_rank.binary_search_by_key(&rank, |row| row.rank).ok()?)
    }
}

/// What is kept of a recording until all have been seen.
struct Process {
    path: PathBuf,
    api: Api,
    /// Its host and process id.
    identity: (String, u32),
    /// The launcher's job and its size.
    launch: (Option<u64>, u32),
    rank: u32,
    /// In nanoseconds since 1970.
    start: u64,
    end: u64,
    workers: Vec<u64>,
    polls: bool,
}

#[derive(Default)]
pub(crate) struct Processes {
    ucx: Vec<Process>,
    others: Vec<Process>,
}

/// The processes of one job or layer, by rank.
type Members<'a> = BTreeMap<u32, &'a Process>;

impl Processes {
    pub fn note(&mut self, path: &Path, recording: &Recording) {
        let is_ucx = recording.api == Api::Ucx;
        let parties = recording.communicators.iter().filter(|_| is_ucx).map(Party::of);
        let process = Process {
            path: path.into(),
            api: recording.api,
            identity: (recording.host.clone(), recording.pid),
            launch: (recording.job, recording.ranks),
            rank: recording.rank,
            start: recording.started_unix,
            end: recording.started_unix.saturating_add(recording.elapsed),
            workers: parties.filter_map(|party| if let Party::Worker(id) = party { Some(id) } else { None }).collect(),
            polls: recording.rows.iter().any(|row| row.function == Function::UcpWorkerProgress),
        };
        if is_ucx { &mut self.ucx } else { &mut self.others }.push(process);
    }

    /// Gives the jobs their lower layers, and adds the jobs that use UCX directly.
    pub fn add_to(mut self, jobs: &mut Vec<Job>, analyst: &mut Analyst) {
        self.ucx.sort_by(|a, b| (a.start, &a.identity).cmp(&(b.start, &b.identity)));
        self.ucx.dedup_by(|copy, original| {
            let same = (copy.start, &copy.identity) == (original.start, &original.identity);
            let problem = || format!("{} repeats {}, and is left out", copy.path.display(), original.path.display());
            analyst.problems.extend(same.then(problem));
            same
        });
        let (layers, direct) = self.sort_out(jobs);
        for (job, members) in jobs.iter_mut().zip(layers) {
            let layer = analyse(&members, job.ranks, analyst);
            // Within a node an MPI may start UCX and then leave it unused.
            let has_traffic = |layer: &Job| layer.functions.iter().any(|function| function.usage.operations > 0);
            job.lower_layer = layer.filter(has_traffic).map(Layer::new);
        }
        for (ranks, members) in gather(direct) {
            jobs.extend(analyse(&members, ranks, analyst));
        }
    }

    /// The layer of each job, and the processes that are in none.
    fn sort_out(&self, jobs: &[Job]) -> (Vec<Members<'_>>, Vec<&Process>) {
        let mut positions: HashMap<&Path, (usize, u32)> = HashMap::new();
        for (index, job) in jobs.iter().enumerate() {
            job.by_rank.iter().for_each(|row| _ = positions.entry(&row.file).or_insert((index, row.rank)));
        }
        let (mut by_identity, mut by_launch) = (HashMap::<_, Vec<_>>::new(), HashMap::new());
        for (upper, &position) in self.others.iter().filter_map(|upper| Some((upper, positions.get(&*upper.path)?))) {
            by_identity.entry(&upper.identity).or_default().push((upper, position));
            by_launch.extend((upper.api == Api::Mpi && upper.launch.0.is_some()).then_some((upper.launch, position.0)));
        }

        let (mut layers, mut direct) = (vec![Members::new(); jobs.len()], Vec::new());
        for process in &self.ucx {
            let uppers = by_identity.get(&process.identity).into_iter().flatten();
            // A program that polls for itself beside NCCL is not working for NCCL.
            let uppers = uppers.filter(|(upper, _)| upper.api == Api::Mpi || !process.polls);
            let gap = |upper: &Process| upper.start.max(process.start).saturating_sub(upper.end.min(process.end));
            let nearest =
                uppers.filter(|(upper, _)| gap(upper) < SAME_PROCESS_WITHIN).min_by_key(|(it, _)| (gap(it), it.api));
            let is_missing = |index: &&usize| jobs[**index].missing_ranks.contains(process.rank);
            let missing = || by_launch.get(&process.launch).filter(is_missing).map(|&index| (index, process.rank));
            match nearest.map(|&(_, position)| position).or_else(missing) {
                Some((index, rank)) if !layers[index].contains_key(&rank) => _ = layers[index].insert(rank, process),
                _ => direct.push(process),
            }
        }
        (layers, direct)
    }
}

/// Makes jobs, each with its size, of processes that are in order of their start. Those without a launcher are one job
/// if their lives overlap, and are numbered in that order.
fn gather(processes: Vec<&Process>) -> Vec<(u32, Members<'_>)> {
    let mut jobs: Vec<(u32, Members)> = Vec::new();
    let (mut launched, mut unlaunched, mut end) = (HashMap::new(), None, 0);
    for process in processes {
        let ranks = process.launch.1;
        let joined = match ranks {
            1 => unlaunched.filter(|_| process.start <= end),
            _ => launched
                .get(&process.launch)
                .copied()
                .filter(|&index: &usize| !jobs[index].1.contains_key(&process.rank)),
        };
        let index = joined.unwrap_or_else(|| {
            jobs.push((ranks, Members::new()));
            jobs.len() - 1
        });
        let (size, members) = &mut jobs[index];
        if ranks == 1 {
            (unlaunched, end) = (Some(index), end.max(process.end.saturating_add(UNSEEN_LIFE)));
            members.insert(members.len() as u32, process);
            *size = members.len() as u32;
        } else {
            launched.insert(process.launch, index);
            members.insert(process.rank, process);
        }
    }
    jobs
}

struct Ucx<'a> {
    roster: Roster,
    ranks: HashMap<&'a Path, u32>,
}

impl Adapter for Ucx<'_> {
    fn read(&mut self, path: &Path) -> Result<Recording, ReadError> {
        let mut recording = Recording::read_with_events(path, 0)?;
        self.roster.adopt(&mut recording, self.ranks[path]);
        Ok(recording)
    }

    fn has_collectives(&self) -> bool {
        false
    }

    fn tags(&self) -> Tags<'_> {
        self.roster.tags()
    }

    fn complete(&mut self, job: &mut Job) {
        job.communicators.clear();
        job.endpoints = self.roster.take_endpoints();
    }
}

fn analyse(members: &Members, ranks: u32, analyst: &mut Analyst) -> Option<Job> {
    let workers = members.iter().flat_map(|(&rank, process)| process.workers.iter().map(move |&id| (id, rank)));
    let roster = Roster::new(ranks, workers.collect());
    let mut adapter = Ucx { roster, ranks: members.iter().map(|(&rank, process)| (&*process.path, rank)).collect() };
    analyst.job(&mut adapter, &Vec::from_iter(members.values().map(|process| process.path.clone())), None)
}
