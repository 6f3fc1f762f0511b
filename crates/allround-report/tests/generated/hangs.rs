use allround_record::{Function::*, *};
use allround_report::Diagnosis;
use allround_report::output::stuck;

use crate::simulation::*;

/// A job that was killed after five barriers and a minute of whatever `state` says.
fn killed(ranks: u32, state: impl Fn(u32) -> Vec<Arguments>) -> Simulation {
    let mut simulation = Simulation::new(ranks);
    simulation.play(Calls::of(Barrier, 5), |_, _| 100);
    for rank in &mut simulation.ranks {
        rank.ending = Ending::Unfinished;
        if let [call, awaited @ ..] = &state(rank.rank)[..] {
            let (site, since) = (site(rank, 20), rank.elapsed);
            rank.in_progress.push(InProgress {
                thread: 0,
                site,
                since,
                call: *call,
                awaited: awaited.into(),
                more_awaited: 0,
            });
            rank.communicators[0].sequence = awaited.iter().chain([call]).find_map(|call| call.sequence).unwrap_or(5);
            rank.elapsed += 60 * SECOND;
        }
    }
    simulation
}

fn diagnose(ranks: u32, state: impl Fn(u32) -> Vec<Arguments>) -> Diagnosis {
    killed(ranks, state).job().stuck
}

fn collective(function: Function) -> Arguments {
    Arguments { communicator: Some(WORLD), sequence: Some(6), bytes: 16, ..Arguments::new(function) }
}

fn message(function: Function, peer: u32, tag: u32) -> Arguments {
    Arguments { communicator: Some(WORLD), peer: Peer::Rank(peer), tag: Tag::Value(tag), ..Arguments::new(function) }
}

#[test]
fn the_absent_rank_is_named_and_the_others_are_one_group() {
    let job = killed(300, |rank| if rank == 7 { vec![] } else { vec![collective(Allreduce)] }).job();
    assert_eq!(job.stuck.absent_ranks.to_string(), "rank 7");
    let text = text(|out| stuck::write(&job, usize::MAX, out));
    assert_says(
        &text,
        "ranks 0-6, 8-299 (node): ended in MPI_Allreduce at app.c:20, for 60.0 s\n      16 bytes, call 6 on MPI_COMM_WORLD\n",
    );
    assert_says(&text, "rank 7 (node, pid 1007): ended outside MPI, after MPI_Barrier at app.c:10\n");
    assert_says(&text, "rank 7 never arrived at MPI_Allreduce at app.c:20");
    assert_eq!(text.lines().count(), 5, "{text}");
}

#[test]
fn a_chain_of_waits_ends_at_the_rank_that_waits_for_nobody() {
    let diagnosis = diagnose(4, |rank| match rank {
        3 => vec![],
        2 => vec![message(Recv, 3, 0)],
        _ => vec![collective(Barrier)],
    });
    assert_eq!((diagnosis.absent_ranks.to_string(), diagnosis.cycle), ("rank 3".into(), vec![]));
    assert_says(&diagnosis.findings[0], "rank 3 never sent the message for which rank 2 waited in MPI_Recv");
}

#[test]
fn a_wait_is_explained_by_its_requests() {
    let diagnosis =
        diagnose(3, |rank| if rank == 1 { vec![] } else { vec![Arguments::new(Wait), collective(Iallreduce)] });
    assert_says(
        &diagnosis.findings[0],
        "rank 1 never started the MPI_Iallreduce for which ranks 0, 2 waited in MPI_Wait",
    );
}

#[test]
fn each_differing_argument_is_named_with_both_values() {
    let usual = Arguments { peer: Peer::Rank(0), op: Some(Op::Sum), ..collective(Reduce) };
    for (odd, words) in [
        (collective(Barrier), "rank 1 called MPI_Barrier at app.c:20, but ranks 0, 2 called MPI_Reduce"),
        (Arguments { peer: Peer::Rank(1), ..usual }, "rank 1 passed root 1, but ranks 0, 2 passed root 0"),
        (Arguments { op: Some(Op::Max), ..usual }, "rank 1 passed MPI_MAX, but ranks 0, 2 passed MPI_SUM"),
        (Arguments { bytes: 32, ..usual }, "rank 1 passed 32 bytes, but ranks 0, 2 passed 16 bytes"),
    ] {
        let diagnosis = diagnose(3, |rank| vec![if rank == 1 { odd } else { usual }]);
        assert_says(&diagnosis.findings[0], words);
        assert_eq!(diagnosis.odd_ranks.to_string(), "rank 1");
        assert_eq!(diagnose(2, |rank| vec![if rank == 1 { odd } else { usual }]).odd_ranks.to_string(), "ranks 0-1");
    }
}

#[test]
fn sizes_that_may_differ_are_no_finding() {
    let diagnosis = diagnose(3, |rank| vec![Arguments { bytes: rank.into(), ..collective(Alltoallv) }]);
    assert!(diagnosis.odd_ranks.is_empty());
    assert_says(&diagnosis.findings[0], "although every member has entered it");
}

#[test]
fn a_mismatch_in_a_call_that_returned_comes_first() {
    let mut simulation = killed(3, |_| vec![collective(Allreduce)]);
    simulation.ranks[2].events[3].function = Bcast;
    assert_says(
        &simulation.job().stuck.findings[0],
        "rank 2 called MPI_Bcast at app.c:10, but ranks 0-1 called MPI_Barrier at app.c:10 (call 4 ",
    );
}

#[test]
fn cycles_are_found_through_messages_and_collectives() {
    let ring = diagnose(300, |rank| vec![message(Ssend, (rank + 1) % 300, 1)]);
    assert_eq!((ring.cycle, ring.groups.len()), ((0..300).collect(), 1));
    assert_says(&ring.findings[0], "deadlock, in a cycle of 300 ranks: rank 0 waits for rank 1 in MPI_Ssend");
    assert_eq!(
        diagnose(3, |rank| vec![if rank == 2 { message(Recv, 1, 0) } else { collective(Barrier) }]).cycle,
        [2, 1]
    );
    assert_eq!(diagnose(1, |_| vec![message(Recv, 0, 0)]).cycle, [0]);
}

#[test]
fn a_send_and_its_receive_are_a_cycle_only_if_they_do_not_match() {
    let pair = |tag| diagnose(2, move |rank| vec![if rank == 0 { message(Send, 1, 5) } else { message(Recv, 0, tag) }]);
    assert!(pair(5).cycle.is_empty());
    assert_says(
        &pair(6).findings[0],
        "(tag 5 on MPI_COMM_WORLD); rank 1 waits for rank 0 in MPI_Recv at app.c:20 (tag 6 ",
    );
}

#[test]
fn requests_whose_messages_were_sent_make_no_cycle() {
    let halo =
        |rank| vec![Arguments::new(Waitall), message(Irecv, (rank + 1) % 4, 0), message(Irecv, (rank + 3) % 4, 0)];
    let mut simulation = killed(4, |rank| if rank == 2 { vec![] } else { halo(rank) });
    for (from, to) in [(0, 1), (0, 3), (1, 0), (3, 0)] {
        simulation.ranks[from].peers.push(PeerTraffic { rank: to, messages_sent: 1, ..Default::default() });
    }
    let diagnosis = simulation.job().stuck;
    assert_eq!((diagnosis.culprit_ranks, diagnosis.cycle), (vec![2], vec![]));
    assert!(!diagnose(4, halo).cycle.is_empty());
}

#[test]
fn a_job_that_is_killed_in_short_or_usual_waits_was_making_progress() {
    for (waited, usual) in [(MILLISECOND, 0), (3 * SECOND, 2 * SECOND)] {
        let mut simulation = killed(3, |rank| if rank == 1 { vec![] } else { vec![collective(Barrier)] });
        for rank in simulation.ranks.iter_mut().filter(|rank| rank.rank != 1) {
            rank.in_progress[0].since = rank.elapsed - waited;
            (rank.events[0].site, rank.events[0].nanoseconds) = (rank.in_progress[0].site, usual);
        }
        let job = simulation.job();
        assert!(job.stuck.findings.is_empty() && !job.stuck.waiting && job.stuck.culprit_ranks.is_empty());
        assert_says(&job.ending, "it was making progress");
    }
}

#[test]
fn a_rank_that_fell_silent_is_the_culprit_whatever_call_it_is_in() {
    let mut simulation = killed(3, |_| vec![collective(Allreduce)]);
    simulation.ranks.iter_mut().for_each(|rank| rank.sign_period = Some(SECOND / 2));
    simulation.ranks[2].elapsed -= 50 * SECOND;
    let diagnosis = simulation.job().stuck;
    assert_eq!(diagnosis.culprit_ranks, [2]);
    assert_says(&diagnosis.findings[0], "rank 2 had died or been stopped 50.0 s before the others");
}
