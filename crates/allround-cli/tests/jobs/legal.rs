//! Legal programs. Each checks its own results, and the recording must show that the engine served it.

use crate::harness::{Job, Library};

/// Runs scenarios of a program (all of them, if none is named) on two ranks with each library.
fn on_two_ranks(program: &str, scenarios: &[&str]) {
    for library in Library::each() {
        Job::new(library, 2, program).args(scenarios).run().assert_all_served(library);
    }
}

/// Runs them on 3 and 5 ranks, which on most machines is more than there are cores.
fn on_more_ranks(program: &str, scenarios: &[&str]) {
    for library in Library::main() {
        for ranks in [3, 5] {
            Job::new(library, ranks, program).args(scenarios).run().assert_all_served(library);
        }
    }
}

fn everywhere(program: &str, scenarios: &[&str]) {
    on_two_ranks(program, scenarios);
    on_more_ranks(program, scenarios);
}

#[test]
fn all_22_collectives_in_all_three_forms() {
    let jobs = Library::each().into_iter().map(|library| (library, 2));
    for (library, ranks) in jobs.chain(Library::main().into_iter().flat_map(|library| [(library, 3), (library, 5)])) {
        let run = Job::new(library, ranks, "collectives.c").args(["blocking", "nonblocking", "persistent"]).run();
        assert_eq!(run.assert_all_served(library), 3 * 22);
    }
}

#[test]
fn a_job_of_one_rank() {
    for library in Library::main() {
        let run = Job::new(library, 1, "collectives.c").args(["blocking", "nonblocking", "persistent"]).run();
        run.assert_all_served(library);
    }
}

#[test]
fn small_and_large_sizes() {
    everywhere("collectives.c", &["every_byte_count_to_300", "several_mebibytes"]);
}

#[test]
fn reductions_follow_the_canonical_order_in_every_form() {
    everywhere("collectives.c", &["same_bits", "user_ops_keep_rank_order"]);
}

#[test]
fn ranks_out_of_step() {
    everywhere("collectives.c", &["senders_run_ahead", "barrier_waits_for_everyone"]);
}

#[test]
fn requests_mix_with_the_hosts() {
    let scenarios = [
        "every_completion_call",
        "pending_is_not_complete",
        "completes_beside_a_pending_receive",
        "a_host_error_reaches_its_own_status",
        "handles_survive_fortran",
        "status_of_several",
    ];
    everywhere("requests.c", &scenarios);
}

#[test]
fn any_number_of_requests_in_any_order() {
    everywhere("requests.c", &["thousands_in_flight", "starting_never_waits", "restarts_run_ahead"]);
}

#[test]
fn an_unstarted_operation_blocks_no_other() {
    everywhere("requests.c", &["an_unstarted_operation_blocks_no_other", "overlapping_pairs"]);
}

#[test]
fn objects_freed_in_use_and_collectives_in_callbacks() {
    for library in Library::each() {
        let run = Job::new(library, if library.is_open_mpi() { 3 } else { 2 }, "lifetimes.c").run();
        run.assert_all_served(library);
        assert!(run.stdout.ends_with("finalizing\n"));
    }
}

#[test]
fn communicators_of_every_origin() {
    everywhere("communicators.c", &["every_constructor", "twins_stay_apart", "duplicates_in_flight"]);
}

#[test]
fn degenerate_topologies() {
    everywhere("communicators.c", &["degenerate_grids", "degenerate_graphs", "reordered_grid"]);
}

#[test]
fn fifteen_hundred_communicators() {
    on_two_ranks("communicators.c", &["fifteen_hundred_at_once"]);
}

#[test]
fn intercommunicators_stay_with_the_host() {
    for library in Library::each() {
        let run = Job::new(library, 3, "communicators.c").arg("intercommunicators").run();
        let report = run.assert_success().report();
        report.assert_left_to_host(&["MPI_Allreduce", "MPI_Iallreduce"]).assert_served(&["MPI_Ibarrier"]);
    }
}

#[test]
fn unusual_buffers() {
    let scenarios = [
        "bottom",
        "bottom_with_a_user_op",
        "zero_counts_with_null_buffers",
        "empty_datatypes",
        "read_only_inputs_at_the_edge_of_memory",
        "interleaved_and_overlapping_blocks",
        "packed_data_matches_typed_data",
        "elements_larger_than_any_segment",
    ];
    everywhere("buffers.c", &scenarios);
}

#[test]
fn a_send_buffer_equal_to_the_receive_buffer_means_in_place() {
    everywhere("buffers.c", &["send_buffer_is_receive_buffer"]);
}

#[test]
fn receivers_follow_short_senders() {
    everywhere("buffers.c", &["short_senders"]);
}

#[test]
fn more_than_two_gibibytes() {
    for library in Library::main() {
        Job::new(library, 2, "huge.c").run().assert_all_served(library);
    }
}
