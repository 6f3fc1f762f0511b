//! Works out which files make a job, and who is who in it. A file names only its own rank in each communicator.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use allround_record::nccl::{Exchange, Operation};
use allround_record::{Function, Members, Recording, mix};

/// How many of a rank's last collectives on a communicator are compared with the other ranks'.
const COMPARED: u64 = 64;

#[derive(Default)]
pub struct Roster {
    files: Vec<File>,
    positions: HashMap<PathBuf, usize>,
    teams: HashMap<u64, Team>,
}

pub struct File {
    pub job: Option<u64>,
    pub rank: u32,
    pub ranks: u32,
    /// What orders the ranks where nothing else does: host, GPU and process.
    place: (String, Option<u32>, u32),
    /// How many collectives it had called on each of its communicators.
    pub collectives: BTreeMap<u64, u64>,
}

/// A communicator, as all its members tell it.
#[derive(Default)]
pub struct Team {
    ranks: u32,
    /// The position of each member's file, by its rank here.
    files: BTreeMap<u32, usize>,
    /// The same, as world ranks.
    world: BTreeMap<u32, u32>,
    /// Whether the ranks without a file may be taken to have their world rank here.
    is_world: bool,
    pub members: Members,
    /// The fewest collectives that a member has called.
    pub reached: u64,
    /// The first collective about which members disagree.
    pub disputed: Option<u64>,
    signatures: HashMap<u64, (Function, u64, Option<u32>)>,
    /// The fewest and the most all-to-alls that a member has recognised.
    exchanges: [u64; 2],
}

impl Roster {
    pub fn learn(&mut self, path: &Path, recording: &Recording) {
        let Some(detail) = &recording.nccl else { return };
        let position = self.files.len();
        for member in &detail.communicators {
            let new = || Team { ranks: member.ranks, reached: u64::MAX, exchanges: [u64::MAX, 0], ..Team::default() };
            let team = self.teams.entry(member.id).or_insert_with(new);
            team.files.entry(member.rank).or_insert(position);
            team.reached = team.reached.min(member.collectives);
            team.exchanges = [team.exchanges[0].min(member.exchanges), team.exchanges[1].max(member.exchanges)];
        }
        let collectives: BTreeMap<_, _> = detail.communicators.iter().map(|it| (it.id, it.collectives)).collect();
        for operation in detail.log.iter().chain(&detail.open).filter(|operation| is_numbered(operation)) {
            let Operation { communicator, number, function, bytes, peer, .. } = *operation;
            let is_recent = collectives.get(&communicator).is_some_and(|last| last.saturating_sub(number) < COMPARED);
            if let Some(team) = self.teams.get_mut(&communicator).filter(|_| is_recent)
                && *team.signatures.entry(number).or_insert((function, bytes, peer)) != (function, bytes, peer)
            {
                team.disputed = Some(team.disputed.map_or(number, |known| known.min(number)));
            }
        }
        let Recording { job, rank, ranks, pid, .. } = *recording;
        self.files.push(File { job, rank, ranks, place: (recording.host.clone(), detail.device, pid), collectives });
        self.positions.insert(path.into(), position);
    }

    pub fn settle(&mut self) {
        let mut seen = HashSet::new();
        for start in 0..self.files.len() {
            if seen.insert(start) {
                let (files, teams) = self.connected(start, &mut seen);
                self.number(files, &teams);
            }
        }
        for team in self.teams.values_mut() {
            team.world = team.files.iter().map(|(&rank, &file)| (rank, self.files[file].rank)).collect();
            team.is_world = team.files.iter().all(|(&rank, &file)| {
                let file = &self.files[file];
                (file.rank, file.ranks) == (rank, team.ranks)
            });
            team.members = (0..team.ranks).map(|rank| team.world_rank(rank).unwrap_or(Members::FOREIGN)).collect();
        }
    }

    /// The files and communicators that can be reached from one file.
    fn connected(&self, start: usize, seen: &mut HashSet<usize>) -> (Vec<usize>, Vec<u64>) {
        let (mut files, mut teams, mut next) = (vec![start], HashSet::new(), 0);
        while let Some(&file) = files.get(next) {
            next += 1;
            for id in self.files[file].collectives.keys().filter(|id| teams.insert(**id)) {
                files.extend(self.teams[id].files.values().filter(|file| seen.insert(**file)));
            }
        }
        (files, teams.into_iter().collect())
    }

    /// Keeps the launcher's ranks if they fit. Otherwise takes those of a communicator that has everyone, or counts.
    fn number(&mut self, mut files: Vec<usize>, teams: &[u64]) {
        let largest = teams.iter().max_by_key(|id| (self.teams[id].files.len(), self.teams[id].ranks, **id));
        let Some((&id, largest)) = largest.map(|id| (id, &self.teams[id])) else { return };
        let most = teams.iter().map(|id| self.teams[id].ranks).fold(files.len() as u32, u32::max);
        let (ranks, mut taken) = (self.files[files[0]].ranks, HashSet::new());
        let fits = |file: &File| file.job.is_some() && file.ranks == ranks && taken.insert(file.rank);
        if ranks >= most && files.iter().map(|file| &self.files[*file]).all(fits) {
            // Ranks may spell the job's address differently.
            let job = files.iter().filter_map(|file| self.files[*file].job).min();
            return files.iter().for_each(|file| self.files[*file].job = job);
        }
        files.sort_by_key(|file| (self.files[*file].rank, &self.files[*file].place));
        let numbered: Vec<_> = match largest.files.len() == files.len() {
            true => largest.files.iter().map(|(&rank, &file)| (rank, file)).collect(),
            false => (0..).zip(files).collect(),
        };
        for (rank, file) in numbered {
            let file = &mut self.files[file];
            (file.job, file.rank, file.ranks) = (Some(mix(id)), rank, most.max(rank + 1));
        }
    }

    pub fn file(&self, path: &Path) -> Option<&File> {
        self.positions.get(path).map(|position| &self.files[*position])
    }

    pub fn team(&self, id: u64) -> Option<&Team> {
        self.teams.get(&id)
    }
}

impl Team {
    pub fn world_rank(&self, rank: u32) -> Option<u32> {
        self.world.get(&rank).copied().or((self.is_world && rank < self.ranks).then_some(rank))
    }

    /// A rank that leaves out empty blocks does not see an all-to-all where the others do, and then counts differently.
    pub fn exchanges_match(&self) -> bool {
        self.exchanges[1].saturating_sub(self.exchanges[0]) <= 1
    }
}

/// Whether its number is its place among the communicator's collectives, which all members share.
pub fn is_numbered(operation: &Operation) -> bool {
    operation.function.is_ordered() && operation.exchange == Exchange::None && operation.number != 0
}
