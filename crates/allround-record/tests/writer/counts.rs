//! Each call is counted once, under its own labels, with its bytes and its time.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use allround_record::*;

use crate::{barrier, read, send, site, start, total};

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
fn a_retagged_call_is_recorded_as_one_that_is_prepared_afresh() {
    let recorded = |retags: bool| {
        let (_directory, recorder) = start(Options::default());
        let communicator = recorder.communicator(9, "", &[0, 1, 2]);
        let call = |tag| send(communicator, 2, tag, 8);
        let first = (0..).find(|tag| recorder.prepare(&call(*tag)).is_some() && recorder.folds_tag(*tag)).unwrap();
        assert!((0..first).all(|tag| !recorder.folds_tag(tag)));
        let (mut prepared, mut seen) = (recorder.prepare(&call(first)).unwrap(), Vec::new());
        for tag in (first..first + 30).chain([i32::MAX as u32]) {
            assert!(recorder.folds_tag(tag));
            match retags {
                true => prepared.retag(tag),
                false => prepared = recorder.prepare(&call(tag)).unwrap(),
            }
            let entered = recorder.enter_prepared(&prepared);
            seen.push((read(&recorder).in_progress[0].call, recorder.link_message(&prepared.movement, Link::Blocking)));
            entered.leave();
        }
        let Recording { rows, events, .. } = read(&recorder);
        assert_eq!((rows.last().map(|it| (it.tag, it.totals.calls)), events.len()), (Some((Tag::Other, 31)), 31));
        (seen, events.iter().map(|it| (it.peer, it.tag, it.bytes_sent)).collect::<Vec<_>>())
    };
    assert_eq!(recorded(true), recorded(false));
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
