//! Erroneous programs get MPI's errors, and never a hang or wrong data.

use crate::harness::{Job, Library};

#[test]
fn invalid_arguments_get_their_error_class() {
    for library in Library::each() {
        let run = Job::new(library, 2, "invalid.c").run();
        assert_ne!(run.assert_success().report().engine_calls("MPI_Allreduce"), 0);
    }
}

const BLOCKING: u32 = 0;
const NONBLOCKING: u32 = 1;
const PERSISTENT: u32 = 2;

fn faulty_job(library: Library, ranks: u32, fault: &str, odd_rank: u32, form: u32, count: u32) -> Job {
    Job::new(library, ranks, "mismatch.c").arg(fault).args([odd_rank, form, count].map(|number| number.to_string()))
}

/// Some line holds all the words, whatever their case.
#[track_caller]
fn assert_says(text: &str, words: &[&str]) {
    let holds_all = |line: &str| words.iter().all(|word| line.to_lowercase().contains(word));
    assert!(text.lines().any(holds_all), "no line holds all of {words:?}");
}

#[test]
fn a_mismatch_names_the_call_the_odd_rank_and_both_values() {
    let faults: [(&str, u32, &[&str]); 9] = [
        ("collective", 4, &["allreduce", "allgather"]),
        ("barrier", 4, &["allreduce", "barrier"]),
        ("op", 100_000, &["allreduce", "sum", "max"]),
        ("size", 4, &["allreduce", "16", "32"]),
        // The two sizes are far enough apart to get different algorithms.
        ("nothing", 100_000, &["allreduce", "400000"]),
        ("block", 1000, &["alltoall", "4000", "8000"]),
        ("bcast_root", 4, &["bcast", "root"]),
        ("reduce_root", 100_000, &["reduce", "root"]),
        ("unheard_root", 4, &["gather", "root"]),
    ];
    for (first, library) in Library::main().into_iter().enumerate() {
        for (turn, (fault, count, words)) in (first..).zip(faults) {
            let ranks = if library.is_open_mpi() && turn % 2 == 0 { 5 } else { 3 };
            let odd_rank = [0, ranks - 1][turn / 2 % 2];
            let run = faulty_job(library, ranks, fault, odd_rank, BLOCKING, count).run();
            assert_says(&run.assert_failure().stderr, &[words, &[&format!("rank {odd_rank}")]].concat());
        }
    }
}

#[test]
fn a_mismatch_is_named_in_calls_that_take_no_number() {
    let faults: [(&str, &[&str]); 4] = [
        ("two_roots", &["roots differ in gatherv", "root 0", "root 1"]),
        ("other_collective", &["alltoallw", "allreduce"]),
        ("gone_past", &["gatherv", "bcast"]),
        ("other_form", &["called barrier", "called a nonblocking barrier"]),
    ];
    for (library, (fault, words)) in Library::main().into_iter().cycle().zip(faults) {
        assert_says(&Job::new(library, 2, "unnumbered.c").arg(fault).run().assert_failure().stderr, words);
    }
}

#[test]
fn without_a_majority_both_sides_are_named() {
    for library in Library::each() {
        let run = faulty_job(library, 2, "op", 1, BLOCKING, 1).run();
        assert_says(&run.assert_failure().stderr, &["rank 0", "rank 1", "sum", "max"]);
    }
}

#[test]
fn mismatched_requests_fail_too() {
    for library in Library::main() {
        for (form, fault, word) in
            [(NONBLOCKING, "op", "max"), (PERSISTENT, "size", "32"), (NONBLOCKING, "bcast_root", "root")]
        {
            let run = faulty_job(library, 3, fault, 2, form, 4).run();
            assert_says(&run.assert_failure().stderr, &["rank 2", word]);
        }
    }
}

#[test]
fn a_mismatch_can_be_returned() {
    for library in Library::each() {
        for form in [BLOCKING, NONBLOCKING] {
            let run = faulty_job(library, 3, "op", 2, form, 4).arg("return").run();
            assert_says(&run.assert_failure().stdout, &["returned:"]);
            assert_says(&format!("{}{}", run.stdout, run.stderr), &["rank 2", "sum", "max"]);
        }
    }
}

#[test]
fn a_receiver_that_expects_too_little_fails() {
    for library in Library::main() {
        let run = faulty_job(library, 3, "truncation", 2, BLOCKING, 4).run();
        assert_says(&run.assert_failure().stderr, &["bcast", "rank 2", "16", "32"]);
    }
}
