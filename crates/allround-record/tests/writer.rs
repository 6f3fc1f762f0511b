//! What the recorder is told comes out of the file.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use allround_record::*;
use tempfile::TempDir;

fn start(options: Options) -> (TempDir, Recorder) {
    let directory = tempfile::tempdir().unwrap();
    let recorder = Recorder::create(directory.path(), &Options { ranks: options.ranks.max(4), ..options }).unwrap();
    (directory, recorder)
}

fn read(recorder: &Recorder) -> Recording {
    recorder.flush().unwrap();
    Recording::read(recorder.path()).unwrap()
}

fn site(number: usize) -> Site {
    Site::returning_to(read as *const () as usize + number)
}

fn send(communicator: CommunicatorRef, peer: u32, tag: u32, bytes: u64) -> Call {
    let envelope = Envelope::new(Peer::Rank(peer), Tag::Value(tag));
    Call { communicator, envelope, size: Some(bytes), sent: bytes, ..Call::new(Function::Send, site(0)) }
}

fn barrier(communicator: CommunicatorRef, site: Site) -> Call {
    Call { communicator, size: Some(0), served: Served::Engine("direct"), ..Call::new(Function::Barrier, site) }
}

fn total(recording: &Recording, function: Function) -> Totals {
    let mut sum = Totals::default();
    recording.rows.iter().filter(|row| row.function == function).for_each(|row| sum += row.totals);
    sum
}

#[test]
fn a_call_is_counted_under_all_its_labels() {
    let (_directory, recorder) = start(Options { job: Some(7), rank: 2, library: "Some MPI", ..Options::default() });
    let pair = recorder.communicator(77, "pair", &[3, 2]);
    let bytes = 5 << 30;
    let call = Call { communicator: pair, envelope: Peer::Rank(3).into(), ..Call::new(Function::Bcast, site(1)) };
    for _ in 0..3 {
        recorder.enter(&Call { size: Some(bytes), received: bytes, served: Served::Host("why"), ..call }).leave();
    }
    recorder.enter(&send(pair, 3, 9, 100)).end(false);
    recorder.set_engine_off("asked");
    recorder.end(Ending::Aborted(-3));

    let recording = read(&recorder);
    assert_eq!((recording.job, recording.rank, recording.ranks, &*recording.library), (Some(7), 2, 4, "Some MPI"));
    assert_eq!((recording.ending, recording.engine_off.as_deref()), (Ending::Aborted(-3), Some("asked")));
    let row = &recording.rows[0];
    assert_eq!((row.communicator, row.ranks, row.peer, row.size), (Some(77), 2, Peer::Rank(3), Some(SizeClass(33))));
    assert_eq!((row.totals.calls, row.totals.bytes_received, &row.served), (3, 3 * bytes, &Served::Host("why".into())));
    assert_eq!(recording.histograms[0].buckets.iter().map(|bucket| bucket.calls).sum::<u64>(), 3);
    let failed = total(&recording, Function::Send);
    assert_eq!((failed.calls, failed.operations, failed.bytes_sent, &*recording.peers), (1, 0, 0, &[][..]));
    let communicator = &recording.communicators[0];
    assert_eq!((communicator.members.iter().collect::<Vec<_>>(), communicator.sequence), (vec![3, 2], 3));
    let CallSite::Code { module: Some(module), address } = recording.sites[row.site.unwrap()] else { panic!() };
    let program = std::env::current_exe().unwrap();
    assert!(address < program.metadata().unwrap().len());
    assert_eq!(recording.modules[module].path, program);
    let (image, build_id) = (std::fs::read(program).unwrap(), &recording.modules[module].build_id);
    assert!(image.windows(build_id.len()).any(|bytes| bytes == build_id));
}

#[test]
fn a_library_loaded_later_is_named() {
    let (_directory, recorder) = start(Options::default());
    // SAFETY: both names end in a zero, and this part of glibc has no side effects on loading.
    let address =
        unsafe { libc::dlsym(libc::dlopen(c"libresolv.so.2".as_ptr(), libc::RTLD_NOW), c"ns_get16".as_ptr()) };
    recorder.enter(&Call::new(Function::Wait, Site::returning_to(address as usize + 1))).leave();
    assert!(read(&recorder).modules[0].path.ends_with("libresolv.so.2"));
}

#[test]
fn totals_by_function_and_peer_survive_any_folding() {
    let (_directory, recorder) = start(Options { ranks: 4096, ..Options::default() });
    let size = recorder.path().metadata().unwrap().len();
    let communicators: Vec<_> = (1..700).map(|id| recorder.communicator(id, "", &[0, id as u32])).collect();
    let (mut random, mut by_peer, mut by_function) = (fastrand::Rng::with_seed(1), BTreeMap::new(), BTreeMap::new());
    for _ in 0..100_000 {
        let (peer, bytes) = (random.u32(..4096), random.u64(..1 << 40) >> random.u32(..40));
        let call = send(*random.choice(&communicators).unwrap(), peer, random.u32(..1 << 30), bytes);
        let function = if random.bool() { Function::Send } else { *random.choice(Function::ALL).unwrap() };
        let served = if random.bool() { Served::Engine("ring") } else { Served::Host("why") };
        recorder.enter(&Call { function, served, site: site(random.usize(..5000)), ..call }).leave();
        let add = |sums: &mut (u64, u64)| *sums = (sums.0 + 1, sums.1 + bytes);
        add(by_function.entry((function, matches!(served, Served::Engine(_)))).or_default());
        if matches!(function.kind(), Kind::Send | Kind::Exchange) {
            add(by_peer.entry(peer).or_default());
        }
    }

    let recording = read(&recorder);
    let mut found = BTreeMap::new();
    for row in &recording.rows {
        let sums: &mut (u64, u64) = found.entry((row.function, matches!(row.served, Served::Engine(_)))).or_default();
        *sums = (sums.0 + row.totals.calls, sums.1 + row.totals.bytes_sent);
    }
    assert_eq!(found, by_function);
    let sent = recording.peers.iter().filter(|peer| peer.messages_sent > 0);
    assert_eq!(
        sent.map(|peer| (peer.rank, (peer.messages_sent, peer.bytes_sent))).collect::<BTreeMap<_, _>>(),
        by_peer
    );
    let in_histograms = recording.histograms.iter().filter(|histogram| histogram.function == Function::Scan);
    let calls: u64 = in_histograms.flat_map(|histogram| &histogram.buckets).map(|bucket| bucket.calls).sum();
    assert_eq!(calls, total(&recording, Function::Scan).calls);
    assert!(recording.rows.iter().any(|row| row.peer == Peer::Other) && !recording.failed);
    assert!(size <= 4 << 20 && recorder.path().metadata().unwrap().len() == size);
}

#[test]
fn receives_with_room_to_spare_take_few_rows_for_messages_that_never_come() {
    let (_directory, recorder) = start(Options { ranks: 2, ..Options::default() });
    let world = recorder.communicator(1, "", &[0, 1]);
    for tag in 0..1400 {
        let call =
            Call { function: Function::Irecv, incoming: true, sent: 0, received: 800, ..send(world, 1, tag, 800) };
        let posted = recorder.prepare_apart(&call).unwrap();
        let entered = recorder.enter_prepared(&posted);
        recorder.receive_apart(&posted.movement, Arrived { envelope: call.envelope, bytes: 8 }, 0);
        entered.leave();
    }
    let recording = read(&recorder);
    assert_eq!(total(&recording, Function::Irecv).bytes_received, 1400 * 8);
    assert!(recording.rows.iter().all(|row| row.tag != Tag::Other));
}

#[test]
fn a_flood_of_tags_leaves_room_for_the_rest() {
    let (_directory, recorder) = start(Options::default());
    let world = recorder.communicator(1, "", &[0, 1]);
    (0..20_000).for_each(|tag| recorder.enter(&send(world, 1, tag, 8)).leave());
    recorder.enter(&Call { site: site(5), ..send(world, 2, 0, 8) }).leave();
    let last = read(&recorder).rows.pop().unwrap();
    assert_eq!((last.site, last.communicator, last.peer, last.tag), (Some(1), Some(1), Peer::Rank(2), Tag::Other));
}

#[test]
fn threads_lose_no_counts() {
    let (_directory, recorder) = start(Options { concurrent: true, ..Options::default() });
    let world = recorder.communicator(1, "", &[0, 1]);
    let all_inside = std::sync::Barrier::new(80);
    let work = || {
        let outer = recorder.enter(&Call::new(Function::Wait, site(0)));
        if all_inside.wait().is_leader() {
            let threads: BTreeSet<u32> = read(&recorder).in_progress.iter().map(|call| call.thread).collect();
            assert_eq!(threads.len(), 64);
        }
        all_inside.wait();
        outer.leave();
        for turn in 0..5000 {
            recorder.enter(&send(world, 1, turn % 50, 3)).leave();
            recorder.poll(Function::Test, site(0), 0).leave();
        }
    };
    std::thread::scope(|scope| (0..80).for_each(|_| drop(scope.spawn(work))));

    let recording = read(&recorder);
    let calls = [Function::Wait, Function::Send, Function::Test].map(|function| total(&recording, function).calls);
    assert_eq!((calls, recording.peers[0].bytes_sent), ([80, 400_000, 400_000], 1_200_000));
    assert_eq!(recording.in_progress, []);
}

#[test]
fn tallies_are_exact_for_threads_with_rows_of_their_own_and_for_those_that_share() {
    let (directory, recorder) = start(Options { api: Api::Ucx, concurrent: true, ..Options::default() });
    let tags = recorder.wide_tags();
    // Together they have more sites and tags than there are rows, and more keys than a thread remembers.
    let count = |owner: Option<u16>| {
        let (tallies, operations) = (recorder.tallies(owner).unwrap(), Default::default());
        let mut random = fastrand::Rng::with_seed(owner.map_or(99, u64::from));
        let mut sum = 0;
        for _ in 0..20_000 {
            let (place, bytes, tag) = (random.usize(..400), random.u64(..1000), tags.label(random.u64(..700) << 50));
            let number = if let Tag::Value(number) = tag { u64::from(number) + 2 } else { 1 };
            let tally = tallies.find([place as u64, SizeClass::of(bytes).0.into(), number], |_| Call {
                envelope: Envelope::NONE.with_tag(tag),
                size: Some(bytes),
                ..Call::new(Function::UcpTagSendNbx, site(place))
            });
            let call = tallies.call(tally, &operations);
            tallies.operation(call, bytes, 0);
            tallies.leave(call);
            sum += bytes;
        }
        sum
    };
    let sent = std::thread::scope(|scope| {
        let threads = [Some(0), Some(1), None, None].map(|owner| scope.spawn(move || count(owner)));
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    let recording = read(&recorder);
    let totals = total(&recording, Function::UcpTagSendNbx);
    assert_eq!((totals.calls, totals.operations, totals.bytes_sent), (80_000, 80_000, sent));
    let copy = directory.path().join("copy");
    recording.write(&copy).unwrap();
    assert_eq!(Recording::read(&copy).unwrap().wide_tags, recording.wide_tags);
    assert_eq!(recording.wide_tags.iter().collect::<BTreeSet<_>>().len(), 512);
    assert!(recording.wide_tags.iter().zip(0..).all(|(&tag, number)| tags.label(tag) == Tag::Value(number)));
}

#[test]
fn workers_and_endpoints_are_named_until_there_is_no_room() {
    use ucx::Party;
    let (_directory, recorder) = start(Options { api: Api::Ucx, ..Options::default() });
    let parties = || (1..300).flat_map(|id| [Party::Worker(id), Party::Endpoint { to: id }]);
    let named: Vec<_> = parties().map_while(|party| recorder.party(party, "name").map(|_| party)).collect();
    assert_eq!(named.len(), 512);
    assert_eq!(read(&recorder).communicators[..512].iter().map(Party::of).collect::<Vec<_>>(), named);
}

#[test]
fn a_wait_shows_its_requests_and_gives_arrivals_to_their_receive() {
    let (_directory, recorder) = start(Options::default());
    let world = recorder.communicator(5, "", &[0, 1]);
    let posted =
        Call { communicator: world, envelope: Peer::Any.into(), received: 80, ..Call::new(Function::Irecv, site(0)) };
    recorder.enter(&posted).leave();
    let mut wait = recorder.enter(&Call::new(Function::Waitall, site(1)));
    (0..20).fold(wait.awaited(), |list, _| list.with(&posted, None)).show();
    let nested = recorder.enter(&barrier(world, site(2)));

    let calls = read(&recorder).in_progress;
    let request = Arguments { communicator: Some(5), peer: Peer::Any, bytes: 80, ..Arguments::new(Function::Irecv) };
    assert_eq!((&calls[0].awaited, calls[0].more_awaited), (&vec![request; 20], 0));
    assert_eq!((calls[1].call.function, calls[1].call.sequence), (Function::Barrier, Some(1)));

    nested.leave();
    let arrived = Arrived { envelope: Peer::Rank(1).into(), bytes: 8 };
    wait.operation(&recorder.arrival(&recorder.prepare(&posted).unwrap().movement, arrived).unwrap());
    wait.leave();
    let _next = recorder.enter(&Call::new(Function::Wait, site(1)));
    let recording = read(&recorder);
    assert_eq!((recording.in_progress.len(), recording.in_progress[0].awaited.len()), (1, 0));
    let receives = total(&recording, Function::Irecv);
    assert_eq!((receives.calls, receives.operations, receives.bytes_received), (1, 1, 8));
    assert_eq!((total(&recording, Function::Waitall).bytes_received, recording.peers[0].bytes_received), (0, 8));
    assert_eq!(recording.events.iter().map(|event| event.bytes_received).collect::<Vec<_>>(), [0, 8, 0]);
}

#[test]
fn a_resized_call_is_shown_and_counted_with_its_new_size() {
    for options in [Options::default(), Options { concurrent: true, ..Options::default() }] {
        let (_directory, recorder) = start(options);
        let mut call = recorder.prepare(&send(recorder.communicator(1, "", &[0, 1]), 1, 0, 64)).unwrap();
        for sent in [100, 127, 64] {
            call.resize(sent, Bytes { sent, received: 0 }).unwrap();
            let entered = recorder.enter_prepared(&call);
            assert_eq!(read(&recorder).in_progress[0].call.bytes, sent);
            entered.leave();
        }
        assert!([63, 128].into_iter().all(|sent| call.resize(sent, Bytes { sent, received: 0 }).is_none()));
        recorder.enter_prepared(&call).end(false);
        let recording = read(&recorder);
        assert_eq!(recording.events.iter().map(|event| event.bytes_sent).collect::<Vec<_>>(), [100, 127, 64, 0]);
        assert_eq!((total(&recording, Function::Send).bytes_sent, recording.peers[0].bytes_sent), (291, 291));
    }
}

#[test]
fn an_amended_call_is_recorded_as_one_that_is_prepared_afresh() {
    let recorded = |amends: bool| {
        let (_directory, recorder) = start(Options::default());
        let communicator = recorder.communicator(1, "", &[0, 1]);
        let call = |(number, size): (usize, u64)| Call {
            function: Function::Allgather,
            size: Some(size),
            sent: size,
            received: 2 * size,
            ..barrier(communicator, site(number))
        };
        let mut prepared = recorder.prepare(&call((1, 8))).unwrap();
        let mut shown = Vec::new();
        for call in [(1, 8), (2, 8), (2, 4000), (1, 0), (3, 0), (3, 9), (1, 8)].map(call) {
            match amends {
                true => recorder.amend(&mut prepared, &call).unwrap(),
                false => prepared = recorder.prepare(&call).unwrap(),
            }
            let entered = recorder.enter_prepared(&prepared);
            shown.push(read(&recorder).in_progress.iter().map(|it| (it.site, it.call)).collect::<Vec<_>>());
            entered.leave();
        }
        let Recording { rows, events, histograms, .. } = read(&recorder);
        let rows: Vec<_> =
            rows.iter().map(|it| (it.site, it.size, it.totals.calls, it.totals.bytes_received)).collect();
        let events: Vec<_> = events.iter().map(|it| (it.site, it.sequence, it.bytes_sent, it.bytes_received)).collect();
        assert_eq!((rows.len(), events.len()), (6, 7));
        (
            shown,
            rows,
            events,
            histograms
                .iter()
                .map(|it| (it.size, it.buckets.iter().map(|it| it.calls).sum::<u64>()))
                .collect::<Vec<_>>(),
        )
    };
    assert_eq!(recorded(true), recorded(false));
}

#[test]
fn a_call_that_is_unwound_counts_as_failed() {
    let (_directory, recorder) = start(Options::default());
    drop(recorder.enter(&send(recorder.communicator(1, "", &[0, 1]), 1, 7, 64)));
    let recording = read(&recorder);
    let (totals, [event]) = (total(&recording, Function::Send), &recording.events[..]) else { panic!("no one event") };
    assert_eq!((totals.calls, totals.operations, totals.bytes_sent, recording.in_progress.len()), (1, 0, 0, 0));
    assert_eq!((event.function, event.peer, event.tag), (Function::Send, Peer::Rank(1), Tag::Value(7)));
}

#[test]
fn a_collective_that_is_unwound_keeps_its_communicator_and_its_number() {
    let (_directory, recorder) = start(Options::default());
    let barriers = [5, 9].map(|id| Call {
        communicator: recorder.communicator(id, "", &[0, 1]),
        ..Call::new(Function::Barrier, site(0))
    });
    for barrier in &barriers {
        recorder.enter(barrier).leave();
        drop(recorder.enter(barrier));
    }
    let events: Vec<_> = read(&recorder).events.iter().map(|event| (event.communicator, event.sequence)).collect();
    assert_eq!(events, [(5, 1), (5, 2), (9, 1), (9, 2)].map(|(id, sequence)| (Some(id), Some(sequence))));
}

#[test]
fn functions_that_are_called_from_one_site_keep_their_own_rows() {
    let (_directory, recorder) = start(Options::default());
    let site = recorder.stack_site(&[LiveFrame::Source { file: "app.py", line: 1, function: "main" }], 1).unwrap();
    let functions = [Function::Wait, Function::Wait, Function::Waitall, Function::Wait, Function::Start];
    functions.into_iter().for_each(|function| recorder.enter(&Call::new(function, site)).leave());
    let calls = [Function::Wait, Function::Waitall, Function::Start].map(|it| total(&read(&recorder), it).calls);
    assert_eq!(calls, [3, 1, 1]);
}

#[test]
fn a_cancelled_send_keeps_its_call_and_loses_its_bytes() {
    let (_directory, recorder) = start(Options::default());
    let call = send(CommunicatorRef::NONE, 1, 0, 8);
    recorder.retract(&recorder.prepare(&call).unwrap().movement);
    (0..3).for_each(|_| recorder.enter(&call).leave());
    recorder.retract(&recorder.prepare(&call).unwrap().movement);
    let recording = read(&recorder);
    let (totals, peer) = (total(&recording, Function::Send), recording.peers[0]);
    assert_eq!((totals.calls, totals.operations, totals.bytes_sent), (3, 2, 16));
    assert_eq!((peer.messages_sent, peer.bytes_sent), (2, 16));
}

#[test]
fn polling_shows_until_something_happens() {
    let (_directory, recorder) = start(Options::default());
    (0..5000).for_each(|_| recorder.poll(Function::Iprobe, site(0), 0).leave());
    let recording = read(&recorder);
    assert_eq!((recording.polling.unwrap().function, recording.events.len()), (Function::Iprobe, 0));
    recorder.poll(Function::Iprobe, site(0), 0).leave_with(|| Bytes::NONE);
    let recording = read(&recorder);
    assert_eq!((recording.polling, recording.events.len(), total(&recording, Function::Iprobe).calls), (None, 1, 5001));
}

#[test]
fn communicators_come_and_go_within_bounds() {
    let (_directory, recorder) = start(Options::default());
    for id in 1..=100_000 {
        let made = recorder.communicator(id, &format!("number {id}"), &[0, 1]);
        let call = recorder.enter(&barrier(made, site(0)));
        assert_eq!(call.sequence(), Some(1));
        call.leave();
        recorder.free(made);
    }
    let last = recorder.communicator(0, "", &[0, 1]);
    recorder.enter(&barrier(last, site(0))).leave();

    let recording = read(&recorder);
    let live: Vec<_> = recording.communicators.iter().filter(|communicator| !communicator.freed).collect();
    assert_eq!((live.len(), live[0].id, live[0].sequence, live[0].members.len()), (1, 0, 1, 2));
    assert_eq!(total(&recording, Function::Barrier).calls, 100_001);
    assert!(recording.rows.iter().all(|row| row.ranks == 2 && (row.communicator.is_none() || row.totals.calls == 1)));
}

#[test]
fn the_journal_spans_the_run_in_a_fixed_size_and_keeps_long_calls() {
    let (_directory, recorder) = start(Options::default());
    let (world, size) = (recorder.communicator(1, "", &[0, 1]), recorder.path().metadata().unwrap().len());
    for turn in 1..=1_000_000 {
        let call = recorder.enter(&barrier(world, site(usize::from(turn % 200_000 == 0))));
        if turn % 200_000 == 0 {
            std::thread::sleep(Duration::from_millis(5));
        }
        call.leave();
    }
    assert!(size == recorder.path().metadata().unwrap().len() && size <= 3 << 20);
    let journal = read(&recorder).journal.unwrap();
    let numbers =
        journal.links.iter().filter_map(|it| if let Link::Joined(it) = it { Some(it.sequence) } else { None });
    let kept: BTreeSet<u64> = numbers.collect();
    assert!(kept.len() < 50_000 && (1..=5).all(|long| kept.contains(&(long * 200_000))));
    assert!((0..4).all(|quarter| kept.range(quarter * 250_000..(quarter + 1) * 250_000).count() > 15));
}

#[test]
fn a_flush_that_may_wait_is_shown_and_timed() {
    let (_directory, recorder) = start(Options::default());
    let target = |function| Call { envelope: Peer::Rank(1).into(), ..Call::new(function, site(function as usize)) };
    let put = |bytes| recorder.prepare(&Call { size: Some(bytes), sent: bytes, ..target(Function::Put) }).unwrap();
    let (small, large, flush) = (put(8), put(1 << 20), recorder.prepare(&target(Function::WinFlush)).unwrap());
    let mut shown = 0;
    let brief = |put| recorder.record_brief(put, |_| true);
    let paused = || _ = (recorder.pause(true), brief(&large), recorder.pause(false), brief(&small));
    let cases: [&dyn Fn(); _] = [&|| brief(&large), &|| _ = [&small; 2].map(brief), &|| (), &paused];
    for unflushed in cases.repeat(10) {
        for _ in 0..20_000 {
            brief(&small);
            recorder.record_flush(&flush, |_| true);
        }
        unflushed();
        recorder.record_flush(&flush, |_| {
            shown += read(&recorder).in_progress.len();
            true
        });
    }
    assert_eq!((shown, total(&read(&recorder), Function::WinFlush).calls), (40, 40 * 20_001));
}

#[test]
fn a_wait_shows_all_its_requests_and_a_poll_what_it_looks_for() {
    let (_directory, recorder) = start(Options::default());
    let request = |tag| send(recorder.communicator(u64::from(tag) % 2 + 1, "", &[0, 1]), 1, tag, 8);
    let (requests, wait) = ((0..500).map(request).collect::<Vec<_>>(), Call::new(Function::Waitall, site(1)));
    let entered = recorder.enter(&wait);
    requests.iter().fold(entered.awaited(), |list, request| list.with(request, None)).show();
    let tags = |requests: &[Arguments]| requests.iter().map(|request| request.tag).collect::<Vec<_>>();
    assert_eq!(tags(&read(&recorder).in_progress[0].awaited), (0..500).map(Tag::Value).collect::<Vec<_>>());
    entered.leave();

    let poll = recorder.poll(Function::Test, site(2), 0);
    poll.awaits(0, &requests[7], None);
    poll.leave();
    assert_eq!(tags(&read(&recorder).polled), [Tag::Value(7)]);
    recorder.enter(&wait).leave();
    assert_eq!(read(&recorder).polled, []);
}

#[test]
fn a_trace_keeps_the_first_and_the_last_calls() {
    let (_directory, recorder) = start(Options { trace: Some(1000), ..Options::default() });
    (0..3000).for_each(|tag| recorder.enter(&send(CommunicatorRef::NONE, 1, tag, 1)).leave());
    let tags = |recording: &Recording| recording.events.iter().map(|event| event.tag).collect::<BTreeSet<_>>();
    let recording = read(&recorder);
    assert_eq!(tags(&recording), (0..1000).chain(2488..3000).map(Tag::Value).collect());
    assert_eq!((recording.traced, recording.dropped_events), (true, 1488));
    assert_eq!(tags(&Recording::read_with_events(recorder.path(), 0).unwrap()), (2488..3000).map(Tag::Value).collect());
}

#[test]
fn a_pause_stops_the_counts_but_not_the_sequence() {
    let (_directory, recorder) = start(Options::default());
    let call = barrier(recorder.communicator(1, "", &[0, 1]), site(0));
    for paused in [false, true, true, false, false] {
        recorder.pause(paused);
        recorder.enter(&call).leave();
        recorder.poll(Function::Test, site(0), 0).leave();
    }
    let recording = read(&recorder);
    assert_eq!(recording.events.iter().flat_map(|event| event.sequence).collect::<Vec<_>>(), [1, 4, 5]);
    assert_eq!((total(&recording, Function::Test).calls, recording.paused > 0), (3, true));
}

#[test]
fn durations_agree_with_the_system_clock() {
    let (_directory, recorder) = start(Options::default());
    let outer = Instant::now();
    let call = recorder.enter(&Call::new(Function::Wait, site(0)));
    let inner = Instant::now();
    std::thread::sleep(Duration::from_millis(5));
    let least = inner.elapsed().as_secs_f64();
    call.leave();
    let most = outer.elapsed().as_secs_f64();
    let recorded = total(&read(&recorder), Function::Wait).nanoseconds as f64 / 1e9;
    assert!((0.98 * least..1.02 * most).contains(&recorded), "{least} <= {recorded} <= {most}");
}

#[test]
fn files_are_private_and_never_replaced() {
    let directory = tempfile::tempdir().unwrap();
    let output = directory.path().join("new folder");
    let options = Options { job: Some(1), ranks: 1, ..Options::default() };
    let first = Recorder::create(&output, &options).unwrap();
    first.enter(&Call::new(Function::Wait, site(0))).leave();
    let second = Recorder::create(&output, &options).unwrap();
    assert_eq!((read(&first).rows.len(), read(&second).rows.len(), files_in(&output).unwrap().len()), (1, 0, 2));
    let (file, folder) = (first.path().metadata().unwrap(), output.metadata().unwrap());
    assert_eq!((file.permissions().mode() & 0o777, folder.permissions().mode() & 0o777), (0o600, 0o700));
    assert!(Recorder::create(first.path(), &options).is_err());
}

#[test]
fn a_panic_turns_recording_off() {
    let (_directory, recorder) = start(Options::default());
    let call = Call::new(Function::Wait, site(0));
    recorder.enter(&call).leave();
    assert_eq!(recorder.guard(|| panic!("a bug")), None::<()>);
    recorder.enter(&call).leave();
    recorder.end(Ending::Finalized);
    let recording = read(&recorder);
    assert_eq!((recording.failed, recording.rows[0].totals.calls, recording.ending), (true, 1, Ending::Finalized));
}

#[test]
fn a_forked_child_writes_nothing() {
    let (_directory, recorder) = start(Options::default());
    let call = Call::new(Function::Wait, site(0));
    let entered = recorder.enter(&call);
    // SAFETY: the child only uses the recorder, which then neither locks nor allocates, and leaves without unwinding.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            entered.leave();
            recorder.enter(&call).leave();
            recorder.end(Ending::Finalized);
            libc::_exit(0);
        }
        let mut status = -1;
        assert_eq!((libc::waitpid(child, &raw mut status, 0), status), (child, 0));
    }
    let recording = read(&recorder);
    assert_eq!((recording.rows.len(), recording.in_progress.len(), recording.ending), (0, 1, Ending::Unfinished));
}

/// The test runs itself again as the rank that it kills.
#[test]
fn a_rank_can_be_read_while_it_runs_and_after_a_kill() {
    if let Some(directory) = std::env::var_os("RECORD_UNTIL_KILLED") {
        let recorder = Recorder::create(directory.as_ref(), &Options { ranks: 4, ..Options::default() }).unwrap();
        let (world, started) = (recorder.communicator(1, "", &[0, 1]), Instant::now());
        eprintln!("recording");
        for turn in (0..).take_while(|_| started.elapsed() < Duration::from_secs(30)) {
            recorder.enter(&send(world, 1, turn, 8)).leave();
            recorder.enter(&barrier(world, site(turn as usize % 100))).leave();
            recorder.free(recorder.communicator(2 + u64::from(turn), "short-lived", &[0, turn % 4]));
        }
        return;
    }
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..25 {
        // There the file is mapped, whatever the machine's other file systems.
        let directory = tempfile::tempdir_in("/dev/shm").unwrap();
        let mut rank = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "a_rank_can_be_read_while_it_runs_and_after_a_kill", "--nocapture"])
            .env("RECORD_UNTIL_KILLED", directory.path())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        BufReader::new(rank.stderr.take().unwrap()).read_line(&mut String::new()).unwrap();
        let path = &files_in(directory.path()).unwrap()[0];
        let live = Recording::read(path);
        std::thread::sleep(Duration::from_micros(random.u64(..20_000)));
        rank.kill().unwrap();
        rank.wait().unwrap();

        let (live, dead) = (live.unwrap(), Recording::read(path).unwrap());
        assert_eq!((live.liveness, live.pid), (Liveness::Running, rank.id()));
        assert_eq!((dead.liveness, dead.ending), (Liveness::Gone, Ending::Unfinished));
        let (sends, barriers) = (total(&dead, Function::Send), total(&dead, Function::Barrier));
        let to_peer = dead.peers.first().map_or(0, |peer| peer.messages_sent);
        for count in [barriers.calls, sends.bytes_sent / 8, to_peer] {
            assert!(sends.calls.abs_diff(count) <= 1, "only the last call may be counted in part");
        }
        assert!(dead.events.iter().all(|event| event.bytes_sent == 8 * u64::from(event.function == Function::Send)));
    }
}

#[test]
fn a_stack_that_keeps_coming_gets_into_a_tree_that_others_have_crowded() {
    let (_directory, recorder) = start(Options::default());
    let mut profiler = recorder.profiler();
    let mut sample = |function, first: u32| {
        let stack = &Vec::from_iter((first..first + 32).map(|line| LiveFrame::Source { file: "a.py", line, function }));
        let (at, weight) = (std::time::Instant::now(), std::time::Duration::from_millis(1));
        profiler.add(&Observation { thread: 0, at, weight, blocked: false, in_call: false, stack });
    };
    let frames_in = |name: &str| {
        let is_in = |frame: &&Frame| matches!(&frame.place, CallSite::Source { function, .. } if function == name);
        read(&recorder).stacks.frames.iter().filter(is_in).count()
    };
    (0..2000).for_each(|number| sample("import", 32 * number));
    assert!((3000..3500).contains(&frames_in("import")), "{}", frames_in("import"));
    sample("step", 0);
    assert_eq!(frames_in("step"), 0);
    (0..3).for_each(|_| sample("step", 0));
    assert_eq!(frames_in("step"), 32);
}
