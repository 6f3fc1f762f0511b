//! The ways in which calls are made quicker change no result.

use crate::harness::{Build, Job, Library, Run};
use crate::rules::written;
use crate::traffic::recordings;

fn sum_printed(run: &Run, label: &str) -> u64 {
    run.stdout.lines().filter_map(|line| line.strip_prefix(label)?.parse::<u64>().ok()).sum()
}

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
        let report = Job::new(library, 2, "paths.c").run().assert_success().report();
        report.assert_served(&["MPI_Barrier", "MPI_Allreduce", "MPI_Allgather", "MPI_Allgatherv", "MPI_Bcast"]);
        report.assert_served(&["MPI_Allreduce_init", "MPI_Bcast_init"]);
        assert_eq!(["MPI_Start", "MPI_Startall"].map(|function| report.calls(function)), [2 * 150, 2 * 100]);
        assert_eq!(report.count("MPI_Allreduce_init", "bytes_sent"), 2 * 100 * 4);
        let scans = report.json["sites"].as_array().unwrap().iter().filter(|site| site["function"] == "MPI_Scan");
        assert_eq!(scans.map(|site| site["calls"].as_u64().unwrap()).collect::<Vec<_>>(), [2 * 100; 4]);
        report.assert_served(&["MPI_Scan"]);
        if library.has_progress_hook() {
            report.assert_served(&["MPI_Iallreduce"]);
        }
    }
}

#[test]
fn calls_whose_counts_keep_changing_are_refitted_and_counted_exactly() {
    for (library, ranks) in Library::main().into_iter().flat_map(|library| [(library, 2), (library, 3)]) {
        let run = Job::new(library, ranks, "uneven.c").run();
        let report = run.assert_success().report();
        report.assert_served(&["MPI_Scatterv", "MPI_Allgatherv", "MPI_Alltoallv", "MPI_Reduce_scatter"]);
        report.assert_served(&["MPI_Igatherv", "MPI_Iscatterv", "MPI_Iallgatherv"]);
        let refused = |function| report.calls(function) - report.engine_calls(function);
        // These are the calls with a bad count, and with data that is nowhere.
        assert_eq!([refused("MPI_Ialltoallv"), refused("MPI_Gatherv")], [2 * ranks, ranks - 1].map(u64::from));
        let sent = sum_printed(&run, "sent: ");
        assert_eq!(["bytes_sent", "bytes_received"].map(|counter| report.count("MPI_Alltoallv", counter)), [sent; 2]);
    }
}

#[test]
fn calls_whose_types_keep_changing_are_refitted_and_counted_exactly() {
    for (library, ranks) in Library::main().into_iter().flat_map(|library| [(library, 2), (library, 3)]) {
        let run = Job::new(library, ranks, "fresh_types.c").run();
        let report = run.assert_success().report();
        report.assert_served(&["MPI_Bcast", "MPI_Iallgather", "MPI_Gatherv", "MPI_Alltoallw"]);
        assert_eq!(report.count("MPI_Gatherv", "bytes_sent"), sum_printed(&run, "gathered: "));
        assert_eq!(report.count("MPI_Bcast", "bytes_sent"), sum_printed(&run, "broadcast: "));
        assert_eq!(report.count("MPI_Alltoallw", "bytes_sent"), u64::from(ranks * ranks) * 500 * (4 + 9 + 16) * 4);
    }
}

#[test]
fn calls_whose_one_count_keeps_changing_are_refitted_and_counted_exactly() {
    for (library, ranks) in Library::main().into_iter().flat_map(|library| [(library, 2), (library, 3)]) {
        let run = Job::new(library, ranks, "resized.c").arg("in_every_way").run();
        let report = run.assert_success().report();
        report.assert_served(&["MPI_Bcast", "MPI_Reduce", "MPI_Allreduce", "MPI_Scan", "MPI_Reduce_scatter_block"]);
        report.assert_served(&["MPI_Gather", "MPI_Scatter", "MPI_Allgather", "MPI_Alltoall", "MPI_Iallreduce"]);
        report.assert_served(&["MPI_Ibcast", "MPI_Ireduce", "MPI_Iscan", "MPI_Ireduce_scatter_block"]);
        report.assert_served(&["MPI_Igather", "MPI_Iscatter", "MPI_Iallgather", "MPI_Ialltoall"]);
        assert_eq!(report.count("MPI_Allreduce", "bytes_sent"), sum_printed(&run, "reduced: "));
        let job = Job::new(library, ranks, "resized.c").args([
            "counts_that_never_come_again",
            "types_for_each_block",
            "shapes_in_turns",
        ]);
        job.run().assert_success().report().assert_served(&[
            "MPI_Ibcast",
            "MPI_Ialltoall",
            "MPI_Alltoallw",
            "MPI_Allgather",
        ]);
    }
    let run = Job::new(Library::Ompi4, 2, "resized.c").arg("in_every_way").flag("--observe").run();
    let report = run.assert_success().report();
    report.assert_left_to_host(&["MPI_Allreduce"]);
    assert_eq!(report.count("MPI_Allreduce", "bytes_sent"), sum_printed(&run, "reduced: "));
}

#[test]
fn a_call_on_the_host_is_counted_by_what_its_handle_means_now() {
    for library in Library::main() {
        let run = Job::new(library, 2, "resized.c").arg("a_handle_that_only_the_host_sees_change").run();
        let report = run.assert_success().report();
        report.assert_served(&["MPI_Bcast"]).assert_left_to_host(&["MPI_Alltoallw"]);
        assert_eq!(report.count("MPI_Alltoallw", "bytes_sent"), 2 * (21 * 8 + 6 * 4));
    }
}

#[test]
fn repeated_calls_that_are_only_observed_are_counted_exactly() {
    for library in Library::main() {
        let run = Job::new(library, 2, "unserved.c").arg("types_that_stay_or_change").flag("--observe").run();
        let report = run.assert_success().report();
        for collective in ["Allreduce", "Allgatherv", "Alltoallw"] {
            for function in [format!("MPI_{collective}"), format!("MPI_I{}", collective.to_lowercase())] {
                let counted = ["calls", "engine_calls", "bytes_sent"].map(|counter| report.count(&function, counter));
                assert_eq!(counted, [2 * 1500, 0, sum_printed(&run, &format!("{function}: "))], "{function}");
            }
        }
    }
}

#[test]
fn a_call_on_the_host_takes_over_no_entry_of_a_wider_or_an_invalid_call() {
    for library in Library::main() {
        let run = |scenario| Job::new(library, 2, "unserved.c").arg(scenario).flag("--observe").run();
        let report = run("plain_and_large_counts_in_turns").assert_success().report();
        assert_eq!(report.count("MPI_Alltoallv", "bytes_sent"), 2 * 20 * 8);
        for recording in recordings(&run("invalid_calls_come_first"), 2) {
            let world = recording.communicators.iter().find(|it| it.name == "MPI_COMM_WORLD").unwrap();
            assert_eq!(world.later_series.iter().sum::<u64>(), 10, "numbered on rank {}", recording.rank);
        }
    }
}

#[test]
fn a_refitted_call_keeps_to_the_rule_for_its_size_and_shows_that_size_to_its_peers() {
    let folder = tempfile::tempdir().unwrap();
    let rule =
        |size, algorithm| format!("[[rule]]\ncollective = 'allreduce'\nsize = '{size}'\nalgorithm = '{algorithm}'\n");
    let text = ["format = 1\n".into(), rule("<=200", "host"), rule("<=400", "ring"), rule(">800", "host")].concat();
    let job = Job::new(Library::Ompi4, 2, "resized.c").flag("--rules").flag(written(&folder, "rules.toml", &text));
    let report = job.arg("all_counts_below_256").run().assert_success().report();
    let paths = report.json["paths"].as_array().unwrap().iter();
    let by_ring = paths
        .filter(|path| path["engine"] == true && path["rule"].is_string())
        .map(|path| path["calls"].as_u64().unwrap());
    assert_eq!([report.engine_calls("MPI_Allreduce"), by_ring.sum()], [2 * 150, 2 * 50]);

    let run = Job::new(Library::Ompi4, 2, "resized.c").arg("a_mismatch_at_last").run();
    let stderr = &run.assert_failure().stderr;
    assert!(stderr.lines().any(|line| ["allreduce", "400", "404"].iter().all(|word| line.contains(word))), "{stderr}");
}

#[test]
fn a_repeated_call_outlasts_a_communicator_that_its_error_handler_frees() {
    let job = Job::new(Library::Ompi4, 2, "freed_in_handler.c").flag("--observe").env("MALLOC_PERTURB_", "165");
    assert_eq!(job.run().assert_success().report().calls("MPI_Bcast"), 20);
}

#[test]
fn a_failed_call_lets_go_of_its_datatype_although_its_error_handler_never_returns() {
    let run = Job::new(Library::Ompi4, 2, "jumping_handler.c").run();
    run.assert_success().report().assert_served(&["MPI_Allreduce"]);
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
    let cpu = rustix::thread::sched_getcpu().to_string();
    for library in Library::each() {
        let program = Build::new(library, "crowded.c").flag("-rdynamic").compile();
        // Open MPI counts the machine's cores, and so does not know.
        let job = |ranks| Job::of(library, ranks, "env").args(["-u", "OMPI_MCA_mpi_yield_when_idle"]);
        for ranks in [2, 3] {
            let run = job(ranks).args(["taskset", "-c", &cpu]).arg(&program).run();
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
    run.assert_success().report().assert_served(&["MPI_Barrier"]);
    let yields = run.stdout.lines().find_map(|line| line.strip_prefix("yields: ")?.parse::<u32>().ok());
    // The wait lasts for 200 of them.
    assert!(yields.is_some_and(|yields| (1..30).contains(&yields)), "{yields:?}");
}
