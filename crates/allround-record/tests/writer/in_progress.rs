//! A recording shows what a rank is waiting for.

use allround_record::*;

use crate::{barrier, read, send, site, start, total};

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
