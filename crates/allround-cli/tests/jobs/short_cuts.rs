//! The ways in which calls are made quicker change no result.

use crate::harness::{Build, Job, Library};

#[test]
fn repeated_calls_follow_their_buffers_and_handles() {
    for library in Library::main() {
        for ranks in [2, 3] {
            Job::new(library, ranks, "repeated.c").run().assert_all_served(library);
        }
    }
}

#[test]
fn the_call_cache_the_fast_path_and_the_mapped_protocol_are_taken() {
    for library in Library::main() {
        // The program asserts on the engine's own counts.
        Job::new(library, 2, "paths.c").run().assert_success();
    }
}

#[test]
fn a_repeated_call_outlasts_a_communicator_that_its_error_handler_frees() {
    let job = Job::new(Library::Ompi4, 2, "freed_in_handler.c").flag("--observe").env("MALLOC_PERTURB_", "165");
    assert_eq!(job.run().assert_success().report().calls("MPI_Bcast"), 20);
}

#[test]
fn shared_buffers_are_read_where_they_lie() {
    for library in Library::each() {
        let ranks = if library.is_open_mpi() { 3 } else { 2 };
        Job::new(library, ranks, "memory.c").run().assert_all_served(library);
    }
}

#[test]
fn the_programs_waits_yield_on_a_crowded_node_and_only_there() {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let first = (0..).find(|&cpu| allowed.is_set(cpu)).unwrap().to_string();
    for library in Library::each() {
        let program = Build::new(library, "crowded.c").flag("-rdynamic").compile();
        // Open MPI counts the machine's cores, and so does not know.
        let job = |ranks| Job::of(library, ranks, "env").args(["-u", "OMPI_MCA_mpi_yield_when_idle"]);
        for ranks in [2, 3] {
            let run = job(ranks).args(["taskset", "-c", &first]).arg(&program).run();
            assert!(run.assert_success().stdout.contains("it yielded"));
        }
        let (run, has_room) = (job(2).arg(&program).run(), allowed.count() >= 2);
        assert_eq!(run.assert_success().stdout.contains("it spun"), has_room);
    }
}

#[test]
fn a_wait_stops_yielding_to_a_program_that_keeps_the_core() {
    let program = Build::new(Library::Ompi4, "contested.c").flag("-rdynamic").compile();
    // Open MPI's own polls then never yield.
    let job = Job::of(Library::Ompi4, 2, "env").arg("OMPI_MCA_mpi_yield_when_idle=0").arg(&program);
    let run = job.run();
    let yields =
        run.assert_success().stdout.lines().find_map(|line| line.strip_prefix("yields: ")?.parse::<u32>().ok());
    // The wait lasts for 200 of them.
    assert!(yields.is_some_and(|yields| (1..30).contains(&yields)), "{yields:?}");
}
