//! The time and peak memory of a report, against the number of ranks.
//!
//!     cargo bench -p allround-report [-- RANKS... [--keep FOLDER]]
//!
//! Each generated rank is a long run of a stencil code: a full journal, a full ring, 400 rows and 26 neighbours.

use std::io::{self, BufWriter};
use std::path::Path;
use std::process::Command;
use std::time::Instant;
use std::{env, fs};

use allround_record::{Function::*, *};
use allround_report::Reader;
use allround_report::output::{html, json, summary};

const SITES: u64 = 48;
const CALLS: u64 = 48_000;
const PERIOD: u64 = 1_000_000;
const WORLD: u64 = 1;

fn main() {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let value = |flag: &str| arguments.iter().skip_while(|argument| *argument != flag).nth(1);
    if let (Some(form), Some(folder)) = (value("--measure"), value("--folder")) {
        return measure(form, folder);
    }
    let sizes: Vec<u32> = arguments.iter().filter_map(|argument| argument.parse().ok()).collect();
    println!("{:>6} {:>9} {:>8} {:>8} {:>9}", "ranks", "files MiB", "form", "seconds", "peak MiB");
    for ranks in if sizes.is_empty() { vec![410, 4096] } else { sizes } {
        let scratch = tempfile::tempdir().unwrap();
        let folder = value("--keep").map_or(scratch.path().into(), |folder| Path::new(folder).join(ranks.to_string()));
        let mebibytes = generate(&folder, ranks) >> 20;
        for form in ["summary", "json", "html"] {
            // A process of its own, so that the peak is the report's.
            let mut command = Command::new(env::current_exe().unwrap());
            let output = command.args(["--measure", form, "--folder"]).arg(&folder).output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            print!("{ranks:>6} {mebibytes:>9} {form:>8} {}", String::from_utf8_lossy(&output.stdout));
        }
    }
}

fn measure(form: &str, folder: &str) {
    let (start, mut reader, mut out) = (Instant::now(), Reader::new(folder), BufWriter::new(io::sink()));
    let report = reader.read().unwrap();
    match form {
        "json" => json::write(&report, out),
        "html" => html::write(&mut reader, &report, out),
        _ => summary::write(&report, &mut out),
    }
    .unwrap();
    let seconds = start.elapsed().as_secs_f64();
    assert_eq!(report.jobs[0].late[0].rank, straggler(report.jobs[0].ranks));
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse::<u64>().ok());
    println!("{seconds:>8.2} {:>9}", peak.unwrap() >> 10);
}

fn straggler(ranks: u32) -> u32 {
    ranks / 3
}

/// Returns the bytes written.
fn generate(folder: &Path, ranks: u32) -> u64 {
    fs::create_dir_all(folder).unwrap();
    let world = Communicator {
        id: WORLD,
        name: "MPI_COMM_WORLD".into(),
        ranks,
        members: (0..ranks).collect(),
        ..Default::default()
    };
    let write = |rank| {
        let path = folder.join(format!("{rank}.{EXTENSION}"));
        recording(rank, &world).write(&path).unwrap();
        fs::metadata(path).unwrap().len()
    };
    (0..ranks).map(write).sum()
}

fn recording(rank: u32, world: &Communicator) -> Recording {
    let (ranks, calls) = (world.ranks, CALLS);
    let site_of = |sequence: u64| (sequence % SITES) as usize;
    let function = |site: usize| [Allreduce, Allgather, Alltoall][site % 3];
    let transfer = |site: usize| 4_000 + (8 << (site / 3));
    let wait = |site: usize| {
        if rank == straggler(ranks) { 0 } else { 20_000 + site as u64 * 4_000 + mix(rank.into()) % 60_000 }
    };
    let duration = |site: usize| transfer(site) + wait(site);
    let start = |sequence: u64| sequence * PERIOD - duration(site_of(sequence));

    let mut recording = Recording {
        job: Some(1),
        rank,
        ranks,
        host: format!("node{}", rank / 64),
        program: "stencil".into(),
        library: "generated".into(),
        elapsed: calls * PERIOD,
        ending: Ending::Finalized,
        communicators: vec![world.clone()],
        sites: (0..2 * SITES as u32)
            .map(|line| CallSite::Source { file: "stencil.c".into(), line: 10 + line, function: "step".into() })
            .collect(),
        dropped_events: calls - 512,
        ..Recording::default()
    };
    for site in 0..SITES as usize {
        let (function, bytes, calls) = (function(site), 8 << (site / 3), calls / SITES);
        let (size, nanoseconds) = (Some(SizeClass::of(bytes)), calls * duration(site));
        let totals =
            Totals { calls, operations: calls, nanoseconds, bytes_sent: calls * bytes, bytes_received: calls * bytes };
        let served = Served::Engine("tree".into());
        recording.rows.push(Row {
            site: Some(site),
            communicator: Some(WORLD),
            ranks,
            size,
            served,
            totals,
            ..Row::new(function)
        });
        let buckets =
            (0..8).map(|step| duration(site) << step >> 4).map(|from| Bucket { from, to: from + 1, calls: calls / 8 });
        recording.histograms.push(Histogram { function, size, buckets: buckets.collect() });
    }
    for direction in (0..27_u32).filter(|&direction| direction != 13) {
        let distance = i64::from(direction % 3 + direction / 3 % 3 * 16 + direction / 9 * 256) - 273;
        let (peer, bytes) = ((i64::from(rank) + distance).rem_euclid(ranks.into()) as u32, 4096 << (direction % 5));
        for site in SITES as usize..SITES as usize + 14 {
            let totals = Totals {
                calls: 100,
                operations: 100,
                nanoseconds: 9 * PERIOD,
                bytes_sent: 100 * bytes,
                bytes_received: 0,
            };
            let (peer, tag, size) = (Peer::Rank(peer), Tag::Value(direction), Some(SizeClass::of(bytes)));
            recording.rows.push(Row {
                site: Some(site),
                communicator: Some(WORLD),
                peer,
                tag,
                size,
                totals,
                ..Row::new(Send)
            });
        }
        recording.peers.push(PeerTraffic {
            rank: peer,
            messages_sent: 1400,
            bytes_sent: 1400 * bytes,
            ..Default::default()
        });
    }
    recording.peers.sort_by_key(|peer| peer.rank);
    recording.peers.dedup_by_key(|peer| peer.rank);
    // As many records as a recorder would have room for, in runs of eight calls that each have a link.
    let kept = ((1 << 22) / u64::from(ranks.next_power_of_two())).clamp(2048, 40_960) / 2;
    let sequences = (0..kept).map(|index| 2 + index / 8 * (8 * calls / kept) + index % 8);
    let threads = vec![ThreadTime { first: 1, last: calls * PERIOD, ..Default::default() }];
    let mut journal = Journal { threads, slice: PERIOD << 8, slices: vec![20 * PERIOD; 188], ..Journal::default() };
    journal.windows.long = 63;
    for (sequence, index) in sequences.zip(0..) {
        let (site, previous) = (site_of(sequence), site_of(sequence - 1));
        journal.links.push(Link::Joined(Meeting {
            communicator: WORLD,
            sequence,
            function: function(site),
            root: None,
            ranks,
        }));
        journal.calls.push(JournalCall {
            function: function(site),
            site: Some(site as u16),
            after: Some((function(previous), Some(previous as u16))),
            thread: 0,
            region: None,
            length: 19,
            gap: PERIOD - duration(site),
            start: start(sequence),
            end: sequence * PERIOD,
            links: index..index + 1,
        });
    }
    recording.journal = Some(journal);
    recording.events.extend((calls - 511..=calls).map(|sequence| Event {
        function: function(site_of(sequence)),
        site: Some(site_of(sequence)),
        communicator: Some(WORLD),
        sequence: Some(sequence),
        thread: 0,
        peer: Peer::None,
        tag: Tag::None,
        start: start(sequence),
        nanoseconds: duration(site_of(sequence)),
        bytes_sent: 8,
        bytes_received: 8,
    }));
    recording
}
