//! Progress in both directions (`programs/collectives/progress.c`). A failure here is a job that runs into its time limit.

use crate::harness::{Job, Library};

fn check(scenarios: &[&str]) {
    for library in Library::each() {
        let job = |ranks| Job::new(library, ranks, "progress.c").args(scenarios);
        job(2).run().assert_all_served(library);
        let ranks = if library.is_open_mpi() { 5 } else { 3 };
        let threaded = job(ranks).env("THREAD_MULTIPLE", "1");
        // MPICH's hook cannot be used with threads.
        if library.is_open_mpi() { threaded } else { threaded.env("NO_PROGRESS_HOOK", "1") }.run().assert_success();
    }
}

#[test]
fn collectives_move_while_a_rank_is_blocked_in_the_host() {
    check(&["predefined_op_moves_inside_the_host"]);
}

#[test]
fn user_ops_move_while_a_rank_is_blocked_in_the_host() {
    check(&["user_op_moves_inside_the_host"]);
}

#[test]
fn collectives_move_while_a_rank_is_away_from_mpi() {
    check(&[
        "collectives_move_while_a_rank_sleeps",
        "collectives_move_for_a_peer_that_polls",
        "a_backlog_drains_while_its_sender_sleeps",
        "a_finished_sender_may_sleep",
    ]);
}

#[test]
fn the_host_moves_while_a_rank_is_in_a_collective() {
    check(&["the_host_moves_inside_a_collective"]);
}

#[test]
fn an_idle_engine_burns_no_core() {
    let library = Library::main()[0];
    Job::new(library, 2, "progress.c").arg("an_idle_engine_is_never_woken").run().assert_all_served(library);
}

#[test]
fn file_requests_move_while_a_rank_waits_for_them_and_a_collective() {
    for library in Library::each() {
        let run = Job::new(library, 2, "progress.c").arg("file_requests_move_beside_ours").run();
        run.assert_success().report().assert_served(&["MPI_Ibarrier"]);
    }
}
