//! The format stays what it was, and the reader refuses whatever else it is given.

use std::path::Path;

use allround_record::*;

const VERSION_1: &[u8] = include_bytes!("formats/1.allround");
const VERSION_2: &[u8] = include_bytes!("formats/2.allround");

/// What formats/1.allround holds: something in every field.
fn example() -> Recording {
    let (communicator, site, peer, tag) = (Some(0xc0), Some(0), Peer::Rank(3), Tag::Value(7));
    let totals = Totals { calls: 5, operations: 4, nanoseconds: 900, bytes_sent: 1 << 40, bytes_received: 32 };
    let (size, served) = (Some(SizeClass(4)), Served::Engine("ring".into()));
    let op = Some(Op::Max);
    let request = Arguments { function: Function::Ireduce, communicator, sequence: Some(6), peer, tag, op, bytes: 8 };
    Recording {
        api: Api::Mpi,
        job: Some(0x1234),
        rank: 1,
        ranks: 8,
        host: "node".into(),
        pid: 99,
        program: "/opt/app".into(),
        library: "Some MPI 1.0".into(),
        engine_off: Some("a reason".into()),
        started_unix: 1_700_000_000_000_000_000,
        elapsed: 10_000,
        paused: 50,
        ending: Ending::Aborted(3),
        liveness: Liveness::Gone,
        failed: true,
        rows: vec![
            Row { site, communicator, ranks: 5, size, peer, served, totals, ..Row::new(Function::Reduce) },
            Row { site: Some(1), peer: Peer::Any, tag: Tag::Other, totals, ..Row::new(Function::BufferDetach) },
        ],
        peers: vec![PeerTraffic {
            rank: 3,
            messages_sent: 1,
            bytes_sent: 2,
            messages_received: 3,
            bytes_received: 4,
            one_sided_calls: 5,
            bytes_put: 6,
            bytes_got: 7,
        }],
        wide_tags: Vec::new(),
        histograms: vec![Histogram {
            function: Function::Reduce,
            size,
            buckets: vec![Bucket { from: 0, to: 64, calls: 1 }, Bucket { from: 160, to: 192, calls: 4 }],
        }],
        communicators: vec![Communicator {
            id: 0xc0,
            name: "größe".into(),
            ranks: 5,
            members: [7, 5, 3, 1, 2].into_iter().collect(),
            sequence: 6,
            later_series: [0; 3],
            freed: true,
        }],
        sites: vec![
            CallSite::Code { module: Some(0), address: 0x1189 },
            CallSite::Source { file: "/opt/app.py".into(), line: 14, function: "step".into() },
        ],
        modules: vec![Module { path: "/opt/app".into(), build_id: vec![0xab; 20] }],
        samples: vec![Sample {
            communicator: 0xc0,
            sequence: (1..).find(|sequence| sample_depth(0xc0, *sequence) >= 2).unwrap(),
            ranks: 5,
            function: Function::Allreduce,
            site,
            root: Peer::None,
            synchronizing: true,
            level: 2,
            start: 100,
            nanoseconds: 170,
        }],
        in_progress: vec![InProgress {
            thread: 2,
            site,
            since: 9000,
            call: Arguments::new(Function::Waitall),
            awaited: vec![request],
            more_awaited: 2,
        }],
        polling: Some(Polling { function: Function::Test, site, since: 8000, last: 8500 }),
        events: vec![Event {
            function: Function::Sendrecv,
            site,
            communicator,
            sequence: None,
            thread: 2,
            peer,
            tag,
            start: 300,
            nanoseconds: 40,
            bytes_sent: 8,
            bytes_received: 16,
        }],
        traced: true,
        dropped_events: 9,
        ..Recording::default()
    }
}

/// What formats/2.allround holds: the same, and what that version has added.
fn second_example() -> Recording {
    let first = example();
    let (function, site) = (Function::Sendrecv, Some(0));
    let message = Message { peer: 3, number: 12, bytes: 8 };
    let meeting = Meeting { communicator: 0xc0, sequence: 5, function: Function::Reduce, root: Some(3), ranks: 5 };
    let (after, region) = (Some((Function::Reduce, Some(1))), Some(0));
    let journal = Journal {
        calls: vec![JournalCall {
            function,
            site,
            after,
            thread: 0,
            region,
            length: 5,
            gap: 30,
            start: 300,
            end: 340,
            links: 0..3,
        }],
        links: vec![Link::Blocking(message), Link::Received(message, 300), Link::Left(meeting)],
        windows: Windows { origin: first.started_unix, ..Windows::default() },
        startup: 70,
        begun: 20,
        slices: vec![40, 900],
        slice: 5000,
        threads: vec![ThreadTime { in_calls: 940, receiving: 40, first: 20, last: 340 }],
        regions: vec![Region { name: "solve".into(), visits: 2, nanoseconds: 500, in_calls: 40 }],
    };
    Recording {
        arguments: vec!["-in".into(), "two words".into()],
        journal: Some(journal),
        resources: Resources {
            cpu: 9,
            main_cpu: 8,
            core_wait: 7,
            most_threads: 3,
            peak_bytes: 1 << 33,
            affinity: "0-3".into(),
        },
        polled: first.in_progress[0].awaited.clone(),
        sign_period: Some(20),
        ..first
    }
}

fn read(directory: &Path, bytes: &[u8]) -> Result<Recording, ReadError> {
    let path = directory.join("some.allround");
    std::fs::write(&path, bytes).unwrap();
    let result = Recording::read(&path);
    // Overwriting would make ext4 wait for the disk each time.
    std::fs::remove_file(path).unwrap();
    result
}

fn changed(position: usize, byte: u8) -> Vec<u8> {
    let mut bytes = VERSION_1.to_vec();
    bytes[position] = byte;
    bytes
}

#[test]
fn each_version_reads_as_it_always_did() {
    assert_eq!(read(tempfile::tempdir().unwrap().path(), VERSION_2).unwrap(), second_example());
    assert_eq!(read(tempfile::tempdir().unwrap().path(), VERSION_1).unwrap(), example());
}

#[test]
fn what_is_written_is_read() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("new.allround");
    second_example().write(&path).unwrap();
    assert_eq!(Recording::read(&path).unwrap(), second_example());
    assert!(example().write(&path).is_err(), "a file is never replaced");
}

#[test]
fn a_refusal_names_the_file_and_the_reason() {
    let directory = tempfile::tempdir().unwrap();
    let first_row = 8 * (56 + 88);
    for (bytes, reason) in [
        (&[][..], "empty"),
        (&[0; 4096], "empty"),
        (b"some text", "not an allround recording"),
        (&changed(8, 3), "format 3 by a newer allround"),
        (&changed(40, 2), "corrupt: the header"),
        (&changed(first_row, 1), "corrupt: the labels"),
    ] {
        let message = read(directory.path(), bytes).unwrap_err().to_string();
        assert!(message.contains("some.allround: ") && message.contains(reason), "{message}");
    }
    for length in 1..VERSION_1.len() {
        let problem = read(directory.path(), &VERSION_1[..length]).unwrap_err().problem;
        assert!(matches!(problem, Problem::Truncated { .. }), "{length}: {problem}");
    }
    let pipe = directory.path().join("pipe.allround");
    rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, rustix::fs::Mode::RWXU).unwrap();
    for path in [&pipe, directory.path()] {
        assert!(matches!(Recording::read(path).unwrap_err().problem, Problem::Foreign));
    }
}

#[test]
fn damage_is_refused_or_leaves_every_index_valid() {
    let directory = tempfile::tempdir().unwrap();
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(3), 0);
    let turns = if std::env::var_os("ALLROUND_TEST_ENDURANCE").is_some() { 200_000 } else { 10_000 };
    for _ in 0..turns {
        let mut bytes = random.choice([VERSION_1, VERSION_2]).unwrap().to_vec();
        for _ in 0..random.usize(1..12) {
            let word = random.choice(bytes.as_chunks_mut::<8>().0).unwrap();
            let flipped = u64::from_le_bytes(*word) ^ 1 << random.u32(..64);
            *word = random.choice([0, u64::MAX, flipped, random.clone().u64(..) >> 40]).unwrap().to_le_bytes();
        }
        let Ok(recording) = read(directory.path(), &bytes) else { continue };
        accepted += 1;
        let Recording { rows, samples, events, in_progress, sites, modules, .. } = &recording;
        let used = rows.iter().map(|row| row.site).chain(samples.iter().map(|sample| sample.site));
        let used = used.chain(events.iter().map(|event| event.site)).chain(in_progress.iter().map(|call| call.site));
        assert!(used.flatten().all(|site| site < sites.len()));
        assert!(
            sites.iter().all(|site| !matches!(site, CallSite::Code { module: Some(i), .. } if *i >= modules.len()))
        );
        assert!(recording.peers.iter().all(|peer| peer.rank < recording.ranks));
        assert!(recording.communicators.iter().all(|each| [0, each.ranks as usize].contains(&each.members.len())));
    }
    assert!((turns / 10..turns * 9 / 10).contains(&accepted), "both outcomes must be common: {accepted}");
}
