//! `allround explain`, as a user runs it.

use std::process::{Command, Output};

use allround_plan::{Collective, algorithms};

fn command(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_allround"));
    command.arg("explain").args(arguments.split_whitespace()).env_remove("ALLROUND_ALGORITHM");
    command
}

fn printed(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn explain(arguments: &str) -> String {
    printed(command(arguments).output().unwrap())
}

#[track_caller]
fn assert_has(text: &str, expected: &str) {
    assert!(text.contains(expected), "{expected:?} is not in:\n{text}");
}

#[test]
fn the_manual_shows_real_output() {
    let manual = include_str!("../../../docs/algorithms.md");
    let (arguments, rest) = manual.split_once("$ allround explain ").unwrap().1.split_once('\n').unwrap();
    assert_eq!(explain(arguments), rest.split_once("```").unwrap().0);
}

#[test]
fn names_and_sizes_take_their_usual_spellings() {
    let plain = explain("allreduce --ranks 4 --bytes 65536");
    assert_eq!(explain("MPI_Allreduce -n 4 --bytes 64KiB"), plain);
    assert_eq!(explain("mpi_IALLREDUCE --ranks 4 -b 64kib"), plain);
}

#[test]
fn size_root_and_placement_reach_the_plan() {
    assert_has(&explain("allreduce -n 4 -b 8"), "Algorithm  direct:");
    assert_has(&explain("allreduce -n 4 -b 1GiB"), "Algorithm  reduce_scatter_allgather:");
    assert_has(&explain("bcast -n 4 --root 2 --rank 2"), "Rank 2: 1 step\n    0  send output[0] to ranks 0, 1, 3\n");
    assert_has(&explain("allreduce -n 2 -b 8 --in-place"), "reduce output[0], rank 1 into output[0]  (after 0)\n");
}

#[test]
fn every_algorithm_is_listed_and_stays_readable_on_128_ranks() {
    let everything = explain("--list");
    assert_has(&everything, "scatter\n  * linear ");
    for collective in Collective::ALL {
        let list = explain(&format!("{collective} --list"));
        assert_has(&everything, list.split_once("\n\n").unwrap().0);
        for name in algorithms(collective).map(|algorithm| algorithm.name) {
            assert_has(&list, &format!(" {name} "));
            let text = explain(&format!("{collective} --ranks 128 --algorithm {name}"));
            assert_has(&text, &format!("Algorithm  {name}:"));
            assert!(text.lines().count() <= 320, "{collective}={name} takes {} lines", text.lines().count());
        }
    }
}

#[test]
fn asking_for_ranks_shows_every_step() {
    let count = |text: &str, word| text.matches(word).count();
    let overview = explain("alltoallv -n 128");
    assert_has(&overview, "Rank 0: 255 steps (likewise ranks 1-127)");
    assert_has(&overview, "... 124 more like these");
    assert_eq!(count(&explain("alltoallv -n 128 --rank 5"), "  send "), 127);
    assert_eq!(count(&explain("alltoallv -n 20 --rank all"), "  send "), 20 * 19);
}

#[test]
fn an_override_comes_from_the_environment_too_and_says_when_it_yields() {
    let set = command("bcast -n 4").env("ALLROUND_ALGORITHM", "allreduce=ring,bcast=chains").output().unwrap();
    assert_has(&printed(set), "Algorithm  chains:");
    let yielded = explain("allreduce -n 4 -b 8 --algorithm ring --non-commutative");
    assert_has(&yielded, "Algorithm  direct:");
    assert_has(&yielded, "ring is not used, because it needs an op that commutes");
}

#[test]
fn calls_over_several_nodes_are_the_hosts() {
    let text = explain("allreduce -n 8 -b 8 --nodes 2");
    assert_has(&text, "The host MPI serves this call");
    assert!(!text.contains("Rank 0"), "{text}");
}

#[test]
fn bad_arguments_say_what_is_wrong_and_print_no_plan() {
    for (arguments, expected) in [
        ("sum -n 4", "the collectives are allgather, "),
        ("bcast", "--ranks"),
        ("bcast -n 0", "1..=1024"),
        ("bcast -n 1025", "1..=1024"),
        ("allreduce -n 4", "give --bytes"),
        ("allreduce -n 4 -b lots", "such as 8, 64KiB"),
        ("allreduce -n 4 -b -1", "such as 8, 64KiB"),
        ("allreduce -n 4 -b 99EiB", "below 16EiB"),
        ("bcast -n 4 --root 4", "--root 4 does not exist: the ranks are 0 to 3"),
        ("bcast -n 4 --rank 9", "--rank 9 does not exist"),
        ("bcast -n 4 --rank first", "a rank or \"all\""),
        ("bcast -n 4 --algorithm ring", "bcast has no algorithm \"ring\"; it has linear, "),
        ("bcast -n 4 --in-place", "no in-place form"),
        ("bcast -n 4 --non-commutative", "has no op"),
        ("bcast -n 4 --nodes 5", "more than --ranks 4"),
        ("barrier -n 4 --root 1", "has no root"),
        ("barrier -n 4 --list", "cannot be used with"),
    ] {
        let output = command(arguments).output().unwrap();
        assert!(!output.status.success() && output.stdout.is_empty(), "{arguments}");
        assert_has(&String::from_utf8_lossy(&output.stderr), expected);
    }
}
