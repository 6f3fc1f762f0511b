//! The tables have a fixed size, and what overflows them loses its labels but not its counts.

use std::collections::BTreeMap;

use allround_record::*;

use crate::{barrier, read, send, site, start, total};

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
fn workers_and_endpoints_are_named_until_there_is_no_room() {
    use ucx::Party;
    let (_directory, recorder) = start(Options { api: Api::Ucx, ..Options::default() });
    let parties = || (1..300).flat_map(|id| [Party::Worker(id), Party::Endpoint { to: id }]);
    let named: Vec<_> = parties().map_while(|party| recorder.party(party, "name").map(|_| party)).collect();
    assert_eq!(named.len(), 512);
    assert_eq!(read(&recorder).communicators[..512].iter().map(Party::of).collect::<Vec<_>>(), named);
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
