//! What works alone works under allround, also where it breaks the standard's letter or passes the library by.

use crate::harness::{Build, Job, Library};

#[test]
fn the_habits_that_hosts_allow_are_served() {
    let served = ["Allgather", "Iallgather", "Gather", "Alltoall", "Bcast", "Gatherv", "Scatterv", "Alltoallw"];
    let more = ["Neighbor_alltoall", "Allgatherv", "Alltoallv", "Allreduce", "Ibcast"];
    let served: Vec<_> = served.iter().chain(&more).map(|name| format!("MPI_{name}")).collect();
    for (library, ranks) in Library::each().into_iter().zip([4, 2, 3].into_iter().cycle()) {
        Job::new(library, ranks, "habits.c").run().assert_success().report().assert_served(&served);
    }
}

#[test]
fn short_blocks_are_filled_up_for_an_algorithm_that_joins_them() {
    let job = Job::new(Library::Ompi4, 5, "habits.c").arg("short_blocks");
    let run = job.flag("--algorithm=allgather=radix8,alltoall=bruck8").run();
    run.assert_success().report().assert_served(&["MPI_Allgather", "MPI_Alltoall"]);
}

#[test]
fn habits_hold_across_nodes() {
    let scenarios = ["skipped_calls", "isolated_rank", "requests_out_of_turn", "far_ahead", "unfinished_requests"];
    let job = Job::new(Library::Ompi4, 3, "habits.c").hosts(&[2, 1]).args(scenarios);
    let run = job.flag("--algorithm=gatherv=linear,scatterv=linear,alltoallw=direct,neighbor_alltoall=direct").run();
    run.assert_success().report().assert_served(&["MPI_Gatherv", "MPI_Alltoallw", "MPI_Bcast", "MPI_Iallreduce"]);
}

#[test]
fn an_op_sees_its_whole_vector_its_callers_thread_and_its_callers_rounding() {
    for (library, ranks) in Library::main().into_iter().zip([5, 2]) {
        let run = Job::new(library, ranks, "surroundings_of_ops.c").run();
        run.assert_success().report().assert_served(&["MPI_Allreduce", "MPI_Reduce", "MPI_Scan", "MPI_Iallreduce"]);
    }
}

#[test]
fn an_object_that_is_freed_without_us_is_forgotten() {
    for library in Library::each() {
        let run = Job::new(library, 3, "bypass.c").run();
        let report = run.assert_success().report();
        report.assert_served(&["MPI_Bcast", "MPI_Iallreduce"]);
        assert_eq!(report.engine_calls("MPI_Allreduce"), 3 * 3 * 3, "on the communicators that we saw being made");
        assert_eq!(report.json["outcome"], "finalized");
    }
}

#[test]
fn memory_stays_bounded_its_lack_is_an_error_and_our_threads_end_with_mpi() {
    for library in Library::main() {
        Job::new(library, 2, "footprint.c")
            .run()
            .assert_success()
            .report()
            .assert_served(&["MPI_Bcast", "MPI_Ibarrier"]);
    }
    let run = Job::new(Library::Ompi4, 3, "footprint.c")
        .hosts(&[1, 2])
        .arg("floods")
        .flag("--algorithm=barrier=direct")
        .run();
    run.assert_success().report().assert_served(&["MPI_Bcast", "MPI_Ibarrier"]);
}

#[test]
fn exceptions_pass_through() {
    for library in Library::main() {
        Job::new(library, 2, "throwing.cc").run().assert_success().report().assert_served(&["MPI_Allreduce"]);
    }
}

#[test]
fn a_sanitized_program_starts() {
    for sanitizer in ["address", "undefined"] {
        let program = Build::new(Library::Ompi4, "hello.c").flag(format!("-fsanitize={sanitizer}")).compile();
        let run = Job::of(Library::Ompi4, 2, program).env("ASAN_OPTIONS", "detect_leaks=0").run();
        run.assert_success().report().assert_served(&["MPI_Barrier"]);
    }
}

#[test]
fn a_serial_stand_in_for_mpi_gets_its_calls() {
    let part = |flag: &str| Build::without_mpi("serial.c").shared().flag(flag);
    let user = part("-DUSER").flag(part("-DSTAND_IN").compile().display().to_string()).compile();
    for scope in [&[][..], &["global"]] {
        Job::without_launcher(Build::without_mpi("serial.c").compile()).arg(&user).args(scope).run().assert_success();
    }
}

#[test]
fn a_tool_that_passes_our_profiling_names_by_works_beside_us() {
    for library in Library::main() {
        for flag in ["-DBOTH_NAMES", "-DONE_NAME", "-DBARRIERS"] {
            let tool = Build::new(library, "tool_behind.c").shared().flag(flag).compile().display().to_string();
            let run = Job::of(library, 2, Build::new(library, "hello.c").flag(tool).compile()).run();
            let report = run.assert_success().report();
            let seen = |text| run.stdout.matches(text).count();
            assert_eq!((seen("the tool starts"), seen("the tool ends on 2 ranks")), (2, 2));
            if flag == "-DBARRIERS" {
                report.assert_left_to_host(&["MPI_Barrier"]);
                assert_eq!(seen("the tool sees a barrier") as u64, report.calls("MPI_Barrier"));
                assert!(run.stderr.contains("another tool"));
            } else {
                report.assert_served(&["MPI_Barrier", "MPI_Allreduce"]);
            }
        }
    }
}

#[test]
fn mpi_that_ran_unseen_is_the_first_thing_said() {
    for (library, file) in [(Library::Ompi4, "libmpi.so.40"), (Library::Mpich4, "libmpich.so.12")] {
        let run = Job::of(library, 2, Build::without_mpi("through_handle.c").compile()).arg(file).run();
        let first = run.assert_success().stderr.lines().find(|line| line.starts_with("allround")).unwrap();
        assert!(first.contains("MPI ran, but none of its calls were seen") && first.contains("dlopen handle"));
    }
}
