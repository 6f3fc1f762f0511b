//! What is recorded of the calls that are not collectives, and the lines that Fortran and Python calls are given.

use crate::harness::{Job, Library, Run, source};
use allround_record::{Api, CallSite, Function, Kind, Peer, Recording, Row, SizeClass, Tag, Totals, files_in};
use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

/// By rank.
fn read(folder: &Path) -> Vec<Recording> {
    let files = files_in(folder).unwrap_or_default();
    let mut recordings: Vec<_> = files.iter().filter_map(|file| Recording::read(file).ok()).collect();
    recordings.retain(|recording| recording.api == Api::Mpi);
    recordings.sort_by_key(|recording| recording.rank);
    recordings
}

pub fn recordings(run: &Run, ranks: usize) -> Vec<Recording> {
    let recordings = read(run.assert_success().recording());
    assert_eq!(recordings.len(), ranks);
    recordings
}

fn total(recording: &Recording, selects: impl Fn(&Row) -> bool) -> Totals {
    let mut sum = Totals::default();
    recording.rows.iter().filter(|row| selects(row)).for_each(|row| sum += row.totals);
    sum
}

fn calls(recording: &Recording, function: Function) -> u64 {
    total(recording, |row| row.function == function).calls
}

/// By tag, function and world peer: operations, bytes sent and bytes received.
type Moved = BTreeMap<(Tag, Function, Peer), [u64; 3]>;

fn moved(recording: &Recording) -> Moved {
    let mut moved = Moved::new();
    for Row { function, peer, tag, totals, .. } in &recording.rows {
        let counts = [totals.operations, totals.bytes_sent, totals.bytes_received];
        if counts != [0; 3] && !matches!(function.kind(), Kind::Collective(..)) {
            let sums = moved.entry((*tag, *function, *peer)).or_default();
            *sums = std::array::from_fn(|i| sums[i] + counts[i]);
        }
    }
    moved
}

/// What the scenarios of traffic.c move on one of three ranks.
fn expected(rank: u32) -> Moved {
    use Function::*;
    let (next, previous) = (Peer::Rank((rank + 2) % 3), Peer::Rank((rank + 1) % 3));
    let mut moved = Moved::new();
    let mut flow = |tag, sends: &[(Function, u64, u64)], receives: &[(Function, u64, u64)]| {
        let tag = Tag::Value(tag);
        moved.extend(sends.iter().map(|&(function, count, bytes)| ((tag, function, next), [count, bytes, 0])));
        moved.extend(receives.iter().map(|&(function, count, bytes)| ((tag, function, previous), [count, 0, bytes])));
    };
    let modes = [Send, Bsend, Ssend, Rsend, Isend, Ibsend, Issend, Irsend];
    flow(1, &std::array::from_fn::<_, 8, _>(|i| (modes[i], 1, 1 << i)), &[(Irecv, 8, 255)]);
    (100..116).for_each(|tag| flow(tag, &[(Send, 2, 52)], &[(Irecv, 2, 52)]));
    flow(2, &[(Isend, 200, 200)], &[(Irecv, 200, 200)]);
    let exchanges = [(Sendrecv, 2, 10), (SendrecvReplace, 1, 20)];
    flow(3, &exchanges, &exchanges);
    flow(4, &[(SendInit, 5, 35)], &[(RecvInit, 5, 35)]);
    flow(5, &[(Isend, 3, 70)], &[(Recv, 1, 10), (Mrecv, 1, 20), (Imrecv, 1, 40)]);
    flow(6, &[(Isend, 1, 3), (Send, 1, 4)], &[(Irecv, 2, 7)]);
    flow(8, &[(Send, 4, 32)], &[(Irecv, 1, 8)]);
    flow(10, &[(Sendrecv, 1, 4)], &[(Sendrecv, 1, 4)]);
    if rank == 2 {
        moved.extend([0, 1].map(|from| ((Tag::Value(9), Recv, Peer::Rank(from)), [1, 0, u64::from(from) + 1])));
    } else {
        moved.insert((Tag::Value(9), Send, Peer::Rank(2)), [1, u64::from(rank) + 1, 0]);
    }
    moved
}

#[test]
fn every_message_is_counted_once_with_its_world_peer() {
    let scenarios = "send_modes completions many_requests exchanges persistent probes peeks nothing_moves \
                     intercommunicator paused truncation";
    for library in Library::each() {
        let run = Job::new(library, 3, "traffic.c").args(scenarios.split(' ')).run();
        for recording in recordings(&run, 3) {
            let expected = expected(recording.rank);
            assert_eq!(moved(&recording), expected);
            for traffic in &recording.peers {
                let with_peer = || expected.iter().filter(|(key, _)| key.2 == Peer::Rank(traffic.rank));
                let sums = [0, 1, 2].map(|i| with_peer().map(|(_, counts)| counts[i]).sum::<u64>());
                let messages = traffic.messages_sent + traffic.messages_received;
                assert_eq!([messages, traffic.bytes_sent, traffic.bytes_received], sums);
            }
            assert_eq!(recording.peers.len(), 2);
            use Function::*;
            let counted = [Iprobe, Probe, Mprobe, Mrecv, Start, Startall, SendInit, SsendInit, Cancel, RequestFree];
            assert_eq!(counted.map(|function| calls(&recording, function)), [5000, 1, 2, 2, 6, 2, 1, 1, 1, 6]);
            assert_eq!(calls(&recording, Send), 42 + u64::from(recording.rank != 2), "failed calls are still calls");
        }
    }
}

#[test]
fn threads_that_reuse_handles_keep_their_own_messages() {
    for library in Library::main() {
        let run = Job::new(library, 1, "traffic.c").arg("threads").flag("--observe").run();
        let recording = &recordings(&run, 1)[0];
        let of_thread = |number: u32| {
            let (tag, bytes) = (Tag::Value(20 + number), 5000 * u64::from(1 + number));
            [(Function::Isend, [5000, bytes, 0]), (Function::Irecv, [5000, 0, bytes])]
                .map(|(function, counts)| ((tag, function, Peer::Rank(0)), counts))
        };
        assert_eq!(moved(recording), (0..4).flat_map(of_thread).collect());
        assert_eq!([Function::Test, Function::Wait].map(|function| calls(recording, function)), [20_000, 40_000]);
    }
}

#[test]
fn a_wait_never_takes_the_message_of_an_earlier_request_with_its_handle() {
    for library in Library::main() {
        let run = Job::new(library, 1, "traffic.c").arg("one_handle_thrice").flag("--observe").run();
        let mut received = moved(&recordings(&run, 1)[0]);
        received.retain(|(_, function, _), _| *function == Function::Irecv);
        let of = |tag, bytes| ((Tag::Value(tag), Function::Irecv, Peer::Rank(0)), [1, 0, bytes]);
        assert_eq!(received, [of(40, 1), of(42, 3)].into());
    }
}

#[test]
fn a_request_without_a_peer_leaves_the_message_of_an_earlier_one_with_its_handle() {
    for library in Library::main() {
        let run = Job::new(library, 1, "traffic.c").arg("one_handle_for_nobody").flag("--observe").run();
        let received = total(&recordings(&run, 1)[0], |row| row.function == Function::Irecv);
        assert_eq!((received.operations, received.bytes_received), (2, 2 * 5));
    }
}

#[test]
fn a_blocked_rank_shows_whom_it_waits_for() {
    for library in Library::main() {
        let mut job = Job::new(library, 2, "traffic.c").arg("deadlock").spawn();
        let folder = job.recording().to_owned();
        let blocked = || -> Vec<Vec<_>> {
            let calls = read(&folder).into_iter().flat_map(|recording| recording.in_progress);
            let describe = |call: allround_record::Arguments| (call.function, call.peer, call.tag, call.bytes);
            calls.map(|call| [call.call].into_iter().chain(call.awaited).map(describe).collect()).collect()
        };
        let receive = vec![(Function::Recv, Peer::Rank(1), Tag::Value(30), 20)];
        let wait = vec![
            (Function::Waitall, Peer::None, Tag::None, 0),
            (Function::Irecv, Peer::Any, Tag::Value(31), 24),
            (Function::Issend, Peer::Rank(0), Tag::Value(32), 28),
        ];
        job.wait_until("both ranks were blocked", || blocked() == [receive.clone(), wait.clone()]);
        job.terminate();
    }
}

#[test]
fn calls_of_mpi_4_work_on_every_host() {
    for library in Library::each() {
        // Only a host without large counts needs ours, and the message takes 2 GiB.
        let large = library.is_open_mpi();
        let run = Job::new(library, 2, "traffic_mpi4.c").arg("small").args(large.then_some("large")).run();
        for recording in recordings(&run, 2) {
            let other = Peer::Rank(1 - recording.rank);
            let exchanges = [
                (1, Function::Sendrecv, 8),
                (2, Function::Isendrecv, 200_000),
                (3, Function::IsendrecvReplace, 200_000),
            ];
            let mut expected = Moved::from(
                exchanges.map(|(tag, function, bytes)| ((Tag::Value(tag), function, other), [2, bytes, bytes])),
            );
            let bytes = (1 << 31) + 5;
            let (function, counts) =
                [(Function::Send, [1, bytes, 0]), (Function::Irecv, [1, 0, bytes])][recording.rank as usize];
            expected.extend(large.then_some(((Tag::Value(4), function, other), counts)));
            assert_eq!(moved(&recording), expected);
        }
    }
}

#[test]
fn one_sided_calls_are_counted_at_their_origin() {
    use Function::*;
    let integers = [
        (Put, [1, 3, 0]),
        (Get, [2, 0, 4]),
        (Accumulate, [1, 5, 0]),
        (GetAccumulate, [2, 6, 7]),
        (FetchAndOp, [2, 1, 2]),
        (CompareAndSwap, [1, 2, 1]),
        (Rput, [1, 7, 0]),
        (Rget, [1, 0, 8]),
        (Raccumulate, [1, 9, 0]),
        (RgetAccumulate, [1, 10, 10]),
    ];
    for library in Library::each() {
        let run = Job::new(library, 2, "traffic_windows.c").run();
        let mut ids = Vec::new();
        for recording in recordings(&run, 2) {
            let other = 1 - recording.rank;
            let in_bytes = |(function, [count, put, got]): (_, [u64; 3])| {
                ((Tag::None, function, Peer::Rank(other)), [count, 4 * put, 4 * got])
            };
            assert_eq!(moved(&recording), integers.map(in_bytes).into());
            let [peer] = recording.peers[..] else { panic!("{:?}", recording.peers) };
            assert_eq!((peer.rank, peer.messages_sent, peer.one_sided_calls), (other, 0, 13));
            assert_eq!((peer.bytes_put, peer.bytes_got), (4 * 43, 4 * 32));
            let mut epochs = Function::ALL.iter().filter(|function| function.kind() == Kind::Epoch);
            assert_eq!(epochs.find(|function| calls(&recording, **function) == 0), None);
            assert_eq!(total(&recording, |row| row.function == WinLock && row.peer == Peer::Rank(other)).calls, 1);
            let window = recording.communicators.iter().find(|window| window.name == "halo").unwrap();
            assert_eq!((window.members.iter().collect(), window.sequence, window.freed), (vec![1, 0], 3, true));
            ids.push(window.id);
        }
        assert_eq!(ids[0], ids[1]);
    }
}

#[test]
fn atomic_calls_that_keep_coming_are_counted_as_each_was_made() {
    use Function::*;
    let bytes = [(GetAccumulate, [60, 600, 1200]), (FetchAndOp, [60, 120, 240]), (CompareAndSwap, [60, 480, 240])];
    for library in Library::each() {
        for recording in recordings(&Job::new(library, 2, "traffic_atomics.c").run(), 2) {
            let other = Peer::Rank(1 - recording.rank);
            assert_eq!(
                moved(&recording),
                bytes.map(|(function, counts)| ((Tag::None, function, other), counts)).into()
            );
        }
    }
}

/// Checks that each line of `program` that ends in a comment like `MPI_Send 3` got those calls, and no others did.
fn assert_lines(recording: &Recording, program: &str) {
    let text = std::fs::read_to_string(source(program)).unwrap();
    let mark = |(line, number): (&str, u32)| {
        let (name, calls) = line.rsplit_once(['!', '#'])?.1.trim().split_once(' ')?;
        Some(((format!("{}:{number}", source(program).display()), name.to_owned()), calls.parse().ok()?))
    };
    let expected: BTreeMap<_, u64> = text.lines().zip(1..).filter_map(mark).collect();
    let mut found = BTreeMap::new();
    for row in recording.rows.iter().filter(|row| expected.keys().any(|(_, name)| name == row.function.name())) {
        let line = match &recording.sites[row.site.unwrap()] {
            CallSite::Source { file, line, .. } => format!("{file}:{line}"),
            CallSite::Code { module, address } => {
                let mut command = Command::new("addr2line");
                command.arg("-e").arg(&recording.modules[module.unwrap()].path).arg(format!("{:x}", address - 1));
                let output = String::from_utf8(command.output().unwrap().stdout).unwrap();
                output.trim().split(" (discriminator").next().unwrap().to_owned()
            }
            CallSite::Label(label) => panic!("{label} is no site"),
        };
        *found.entry((line, row.function.name().to_owned())).or_default() += row.totals.calls;
    }
    assert!(expected.len() > 5);
    assert_eq!(found, expected);
}

#[test]
fn fortran_calls_get_the_line_of_the_program() {
    for library in Library::main().into_iter().filter(|library| library.has_fortran()) {
        let run = Job::new(library, 2, "traffic_lines.f90").run();
        recordings(&run, 2).iter().for_each(|recording| assert_lines(recording, "traffic_lines.f90"));
    }
}

#[test]
fn python_calls_get_the_line_of_the_script() {
    for library in Library::each().into_iter().filter(|library| !matches!(library, Library::Abi | Library::Mpich4)) {
        let run = Job::new(library, 2, "traffic_lines.py").run();
        for recording in recordings(&run, 2) {
            assert_lines(&recording, "traffic_lines.py");
            let is_sender = |site: &_| matches!(site, CallSite::Source { function, .. } if function == "send_größen");
            assert!(recording.sites.iter().any(is_sender));
        }
    }
}

#[test]
fn a_repeated_call_is_counted_by_what_its_handles_mean_now() {
    for library in Library::main() {
        for recording in recordings(&Job::new(library, 3, "repeats.c").arg("handles_with_new_meanings").run(), 3) {
            let [next, previous] = [1, 2].map(|step| Peer::Rank((recording.rank + step) % 3));
            let mut wanted = Moved::new();
            for peer in [next, previous] {
                wanted.insert((Tag::Value(1), Function::Isend, peer), [20, 80, 0]);
                wanted.insert((Tag::Value(1), Function::Irecv, peer), [20, 0, 80]);
                wanted.insert((Tag::None, Function::Put, peer), [20, 80, 0]);
            }
            wanted.insert((Tag::Value(2), Function::Isend, next), [40, 600, 0]);
            wanted.insert((Tag::Value(2), Function::Irecv, previous), [40, 0, 600]);
            assert_eq!(moved(&recording), wanted);
        }
    }
}

#[test]
fn messages_of_any_predefined_type_are_counted_by_its_size() {
    for library in Library::each() {
        let run = Job::new(library, 1, "repeats.c").arg("rarer_predefined_types").run();
        let wanted = (0..)
            .zip([8, 4, 16, 6])
            .map(|(tag, size)| ((Tag::Value(tag), Function::Sendrecv, Peer::Rank(0)), [2 * 10, 9 * size, 9 * size]));
        assert_eq!(moved(&recordings(&run, 1)[0]), wanted.collect());
    }
}

#[test]
fn a_line_whose_counts_change_has_each_message_in_its_size_class() {
    use Function::*;
    let mut wanted = BTreeMap::<SizeClass, [u64; 2]>::new();
    for bytes in (0..50).flat_map(|count| [6 * count, 4 * count]) {
        let [messages, total] = wanted.entry(SizeClass::of(bytes)).or_default();
        (*messages, *total) = (*messages + 20, *total + 20 * bytes);
    }
    for library in Library::main() {
        for recording in recordings(&Job::new(library, 3, "repeats.c").arg("changing_counts").run(), 3) {
            for function in [Irecv, Send, Isend, Recv, Get] {
                let counted = wanted.keys().map(|&class| {
                    let totals = total(&recording, |row| (row.function, row.size) == (function, Some(class)));
                    (class, [totals.operations, totals.bytes_sent + totals.bytes_received])
                });
                assert_eq!(counted.collect::<BTreeMap<_, _>>(), wanted, "{function:?}");
            }
        }
    }
}

#[test]
fn a_line_whose_tags_change_counts_each_whole_or_under_other_tags_and_shows_all() {
    let tags = (0..5000).chain(0..5000).chain([5000; 100]);
    for library in Library::main() {
        for recording in recordings(&Job::new(library, 2, "repeats.c").arg("changing_tags").run(), 2) {
            let (counted, peer) = (moved(&recording), Peer::Rank(1 - recording.rank));
            let mut wanted = Moved::new();
            for (function, direction) in [(Function::Send, 1), (Function::Irecv, 2)] {
                for tag in tags.clone() {
                    let own = Some((Tag::Value(tag), function, peer)).filter(|key| counted.contains_key(key));
                    let counts = wanted.entry(own.unwrap_or((Tag::Other, function, peer))).or_default();
                    counts[0] += 1;
                    counts[direction] += u64::from(16 + tag % 4 * 4);
                }
            }
            assert!(counted == wanted && (500..5000).contains(&counted.len()));
            let sends = recording.events.iter().filter(|event| event.function == Function::Send);
            let shown: Vec<_> = sends.rev().take(150).map(|event| event.tag).collect();
            assert_eq!(shown, tags.clone().rev().take(150).map(Tag::Value).collect::<Vec<_>>());
        }
    }
}

#[test]
fn a_wait_for_any_of_many_raises_the_error_of_a_persistent_request() {
    for library in Library::main() {
        Job::new(library, 3, "repeats.c")
            .arg("errors_among_many")
            .run()
            .assert_success()
            .report()
            .assert_served(&["MPI_Ibarrier"]);
    }
}

#[test]
fn bursts_and_long_arrays_of_requests_are_counted_exactly() {
    const MESSAGES: u64 = 300 * 400;
    for library in Library::main() {
        for recording in recordings(&Job::new(library, 2, "bursts.c").run(), 2) {
            let [sends, receives] =
                [Function::Isend, Function::Irecv].map(|function| total(&recording, |row| row.function == function));
            assert_eq!([sends.calls, sends.operations, sends.bytes_sent], [MESSAGES, MESSAGES, 4 * MESSAGES]);
            assert_eq!(
                [receives.calls, receives.operations, receives.bytes_received],
                [MESSAGES, MESSAGES, 4 * MESSAGES]
            );
            assert_eq!(calls(&recording, Function::Waitany), 200 * 301);
            let puts = total(&recording, |row| row.function == Function::Put);
            assert_eq!([puts.calls, puts.bytes_sent], [100 * 300, 4 * (100 * 300 + 50 * 43)]);
            assert_eq!(calls(&recording, Function::WinFlush), 50 * 300 + 50 * 150);
        }
    }
}
