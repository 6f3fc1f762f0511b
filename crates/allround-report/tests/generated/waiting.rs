use allround_record::{Function::*, sample_depth};
use allround_report::output::summary::{self, verdict};

use crate::simulation::*;

/// Every rank's blame is within this share of all the waiting.
#[track_caller]
fn check(simulation: &Simulation, tolerance: f64) -> allround_report::Job {
    let (job, total) = (simulation.job(), simulation.caused.iter().sum());
    assert_near(job.time.waiting_seconds, total, tolerance);
    for (rank, &caused) in job.by_rank.iter().zip(&simulation.caused) {
        assert!(
            (rank.caused_seconds - caused).abs() <= tolerance * total,
            "{:?} for {:?}",
            job.late,
            simulation.caused
        );
        assert_near(rank.time.total(), rank.elapsed_seconds, 1e-6);
    }
    job
}

#[test]
fn a_late_rank_is_named_without_common_clocks() {
    let mut simulation = Simulation::new(4).spread();
    simulation.play(Calls::of(Allreduce, 500), |rank, _| if rank == 2 { 2 * MILLISECOND } else { 0 });
    simulation.play(Calls { line: |_| 20, ..Calls::of(Barrier, 500) }, |_, _| 100);
    let job = check(&simulation, 1e-6);
    assert_eq!(verdict(&job), "rank 2 is late: 3.00 s of waiting, 75% of the run, most in MPI_Allreduce at app.c:10");
    assert_near(job.time.transfer_seconds, 4.0 * 1000.0 * TRANSFER as f64 / 1e9, 1e-6);
    assert_eq!((job.sample.sampled, job.late.len(), job.sites[1].breakdown.waiting_seconds), (false, 1, 0.0));
}

#[test]
fn a_rotating_straggler_is_waiting_although_all_totals_are_equal() {
    let mut simulation = Simulation::new(4).spread();
    let calls = Calls { level: 6, ..Calls::of(Allreduce, 100_000) };
    simulation.play(calls, |rank, call| if call % 4 == u64::from(rank) { MILLISECOND } else { 0 });
    let job = check(&simulation, 0.03);
    assert_says(&verdict(&job), "ranks take turns at being late");
    assert_says(&text(|out| summary::write(&simulation.report(), out)), "estimated from a sample");
}

#[test]
fn an_early_straggler_is_found_whether_or_not_the_sample_caught_it() {
    let first_sampled = (1..).find(|&sequence| sample_depth(WORLD, sequence) >= 8).unwrap();
    for late_calls in [first_sampled - 1, first_sampled, 2_000] {
        let (mut simulation, mut random) = (Simulation::new(3).spread(), fastrand::Rng::with_seed(late_calls));
        let work = |rank, call| random.u64(..300) + if rank == 1 && call < late_calls { 20 * MILLISECOND } else { 0 };
        simulation.play(Calls { level: 8, ..Calls::of(Allreduce, 200_000) }, work);
        assert_eq!(check(&simulation, 0.03).late[0].rank, 1);
    }
}

#[test]
fn graded_work_is_blamed_on_the_last_rank_alone() {
    let mut simulation = Simulation::new(6);
    simulation.play(Calls { level: 4, ..Calls::of(Barrier, 20_000) }, |rank, _| u64::from(rank) * MILLISECOND);
    check(&simulation, 0.02);
}

#[test]
fn ranks_may_make_the_same_call_from_different_lines() {
    let mut simulation = Simulation::new(3).spread();
    let calls = Calls { line: |rank| if rank == 0 { 10 } else { 20 }, level: 3, ..Calls::of(Allreduce, 4_000) };
    simulation.play(calls, |rank, _| if rank == 0 { MILLISECOND } else { 0 });
    assert_says(
        &verdict(&check(&simulation, 0.001)),
        "rank 0 is late: 8.00 s of waiting, 67% of the run, most in MPI_Allreduce at app.c:20",
    );
}

#[test]
fn rooted_calls_blame_only_a_rank_that_was_needed() {
    let late = |late_rank| move |rank, _| if rank == late_rank { MILLISECOND } else { 10 * u64::from(rank) };
    for mut simulation in [Simulation::new(4), Simulation::new(4).spread()] {
        check(simulation.play(Calls::of(Bcast, 100), late(0)), 1e-5);
    }
    check(Simulation::new(4).play(Calls::of(Reduce, 100), late(2)), 1e-5);
    assert!(Simulation::new(4).play(Calls::of(Bcast, 100), late(2)).job().late.is_empty());
    // Across hosts the leaves of a reduction all look alike, so the waiting is reported and nobody is blamed.
    let job = Simulation::new(4).spread().play(Calls::of(Reduce, 100), late(2)).job();
    assert_near(job.time.waiting_seconds, 0.1, 0.01);
    assert!(job.late.is_empty());
}

#[test]
fn rows_that_lost_their_labels_are_still_divided() {
    let mut simulation = Simulation::new(3);
    simulation.play(Calls::of(Allreduce, 100), |rank, _| if rank == 1 { MILLISECOND } else { 0 });
    simulation.ranks[0].rows[0].communicator = None;
    (simulation.ranks[2].rows[0].communicator, simulation.ranks[2].rows[0].site) = (None, None);
    check(&simulation, 1e-6);
}

#[test]
fn a_balanced_job_blames_nobody() {
    let job = Simulation::new(4).play(Calls::of(Allreduce, 100), |_, _| MILLISECOND).job();
    assert_eq!(verdict(&job), "communication is not the problem: 100% of the run is compute");
    let job = Simulation::new(4).play(Calls::of(Allreduce, 100), |_, _| TRANSFER).job();
    assert_eq!(verdict(&job), "collectives move data for 50% of the run, most in MPI_Allreduce at app.c:10");
}
