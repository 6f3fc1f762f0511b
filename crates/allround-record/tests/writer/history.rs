//! The events, the trace and the journal keep the calls that matter, in their order.

use std::collections::BTreeSet;
use std::time::Duration;

use allround_record::*;

use crate::{barrier, read, send, site, start};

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
fn a_trace_keeps_the_first_and_the_last_calls() {
    let (_directory, recorder) = start(Options { trace: Some(1000), ..Options::default() });
    (0..3000).for_each(|tag| recorder.enter(&send(CommunicatorRef::NONE, 1, tag, 1)).leave());
    let tags = |recording: &Recording| recording.events.iter().map(|event| event.tag).collect::<BTreeSet<_>>();
    let recording = read(&recorder);
    assert_eq!(tags(&recording), (0..1000).chain(2488..3000).map(Tag::Value).collect());
    assert_eq!((recording.traced, recording.dropped_events), (true, 1488));
    assert_eq!(tags(&Recording::read_with_events(recorder.path(), 0).unwrap()), (2488..3000).map(Tag::Value).collect());
}
