//! Plays a program on simulated ranks, and keeps the true waiting beside what the ranks would record.

use std::path::Path;

use allround_record::*;
use allround_report::{Job, Reader, Report};
use tempfile::TempDir;

pub const WORLD: u64 = 77;
pub const TRANSFER: u64 = 2_000;
pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000 * MILLISECOND;

pub struct Simulation {
    /// Each rank's `elapsed` is its clock.
    pub ranks: Vec<Recording>,
    /// In seconds, by the rank that came last.
    pub caused: Vec<f64>,
}

/// A run of calls of one collective on all ranks.
pub struct Calls {
    pub function: Function,
    /// The line that each rank calls from.
    pub line: fn(u32) -> u32,
    pub count: u64,
    /// One call in 2^level is sampled.
    pub level: u8,
}

impl Calls {
    pub fn of(function: Function, count: u64) -> Self {
        Self { function, line: |_| 10, count, level: 0 }
    }
}

impl Simulation {
    pub fn new(ranks: u32) -> Self {
        let world = Communicator {
            id: WORLD,
            name: "MPI_COMM_WORLD".into(),
            ranks,
            members: (0..ranks).collect(),
            ..Default::default()
        };
        let rank = |rank| Recording {
            job: Some(1),
            rank,
            ranks,
            host: "node".into(),
            pid: 1000 + rank,
            program: "/opt/app".into(),
            library: "Some MPI".into(),
            started_unix: 1_700_000_000 * SECOND,
            ending: Ending::Finalized,
            communicators: vec![world.clone()],
            ..Recording::default()
        };
        Self { ranks: (0..ranks).map(rank).collect(), caused: vec![0.0; ranks as usize] }
    }

    /// Gives each rank a host of its own, with a clock that is seconds off.
    pub fn spread(mut self) -> Self {
        for rank in &mut self.ranks {
            rank.host = format!("node{}", rank.rank);
            rank.started_unix += mix(rank.rank.into()) % (5 * SECOND);
        }
        self
    }

    /// Before each call a rank computes for `work(rank, call)` nanoseconds. Rank 0 is the root.
    pub fn play(&mut self, calls: Calls, mut work: impl FnMut(u32, u64) -> u64) -> &mut Self {
        let Calls { function, count, level, .. } = calls;
        let (ranks, synchronizing) = (self.ranks.len() as u32, function.synchronizes());
        let root = if synchronizing { Peer::None } else { Peer::Rank(0) };
        for rank in &mut self.ranks {
            let site = site(rank, (calls.line)(rank.rank));
            let (communicator, size, served) = (Some(WORLD), Some(SizeClass::of(8)), Served::Engine("tree".into()));
            let totals = Totals {
                calls: count,
                operations: count,
                bytes_sent: 8 * count,
                bytes_received: 8 * count,
                nanoseconds: 0,
            };
            rank.rows.push(Row { site, communicator, ranks, size, peer: root, served, totals, ..Row::new(function) });
        }
        for call in 0..count {
            let entries: Vec<u64> = self.ranks.iter().map(|rank| rank.elapsed + work(rank.rank, call)).collect();
            let last = (0..entries.len()).max_by_key(|&rank| entries[rank]).unwrap();
            for (index, rank) in self.ranks.iter_mut().enumerate() {
                let awaited = match function {
                    Function::Bcast => 0,
                    Function::Reduce if index != 0 => index,
                    _ => last,
                };
                let (start, waited) = (entries[index], entries[awaited].saturating_sub(entries[index]));
                self.caused[awaited] += waited as f64 / 1e9;
                let (row, nanoseconds) = (rank.rows.last_mut().unwrap(), waited + TRANSFER);
                row.totals.nanoseconds += nanoseconds;
                rank.elapsed = start + nanoseconds;
                rank.communicators[0].sequence += 1;
                let (communicator, sequence, site) = (WORLD, rank.communicators[0].sequence, row.site);
                if sample_depth(communicator, sequence) >= level {
                    rank.samples.push(Sample {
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
                if count - call <= 20 {
                    let (communicator, sequence) = (Some(WORLD), Some(sequence));
                    let (thread, tag, bytes_sent, bytes_received) = (0, Tag::None, 8, 8);
                    rank.events.push(Event {
                        function,
                        site,
                        communicator,
                        sequence,
                        thread,
                        peer: root,
                        tag,
                        start,
                        nanoseconds,
                        bytes_sent,
                        bytes_received,
                    });
                }
            }
        }
        self
    }

    pub fn send(&mut self, from: u32, to: u32, messages: u64, bytes: u64) -> &mut Self {
        self.ranks[from as usize].peers.push(PeerTraffic {
            rank: to,
            messages_sent: messages,
            bytes_sent: bytes,
            ..Default::default()
        });
        let received =
            PeerTraffic { rank: from, messages_received: messages, bytes_received: bytes, ..Default::default() };
        self.ranks[to as usize].peers.push(received);
        self
    }

    pub fn write(&self, folder: &Path, prefix: &str) {
        for rank in &self.ranks {
            rank.write(&folder.join(format!("{prefix}{}.{EXTENSION}", rank.rank))).unwrap();
        }
    }

    pub fn folder(&self) -> TempDir {
        let folder = tempfile::tempdir().unwrap();
        self.write(folder.path(), "rank");
        folder
    }

    pub fn report(&self) -> Report {
        let report = read(&self.folder());
        assert_eq!((report.problems.as_slice(), report.jobs.len()), ([].as_slice(), 1));
        report
    }

    pub fn job(&self) -> Job {
        self.report().jobs.remove(0)
    }
}

pub fn site(rank: &mut Recording, line: u32) -> Option<usize> {
    rank.sites.push(CallSite::Source { file: "/src/app.c".into(), line, function: "main".into() });
    Some(rank.sites.len() - 1)
}

pub fn read(folder: &TempDir) -> Report {
    Reader::new(folder.path()).read().unwrap()
}

pub fn text(write: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>) -> String {
    let mut bytes = Vec::new();
    write(&mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

#[track_caller]
pub fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found - expected).abs() <= tolerance * expected, "{found} is not within {tolerance} of {expected}");
}

#[track_caller]
pub fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "no {words:?} in:\n{text}");
}
