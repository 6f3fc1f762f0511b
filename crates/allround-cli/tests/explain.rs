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
    assert_has(&explain("allreduce -n 4 -b 1GiB"), "Algorithm  reduce_scatter_allgather, window 2:");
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

/// The microseconds in the first column of a row of the simulator's table.
fn simulated(text: &str, name: &str) -> f64 {
    let row = text.lines().find_map(|line| line.strip_prefix(&format!("  {name} "))).expect(text);
    let words: Vec<_> = row.split_whitespace().collect();
    let power = ["ns", "us", "ms", "s"].iter().position(|&unit| unit == words[1]).unwrap();
    words[0].trim_start_matches('~').parse::<f64>().unwrap() * 1e3_f64.powi(power as i32 - 1)
}

#[test]
fn the_placement_reaches_the_choice_and_the_plan() {
    assert_has(&explain("allreduce -n 8 -b 8 --nodes 2 --rank 4"), "send output[0] to rank 0");
    assert_has(&explain("allreduce -n 8 -b 8 --nodes 2 --map-by node --rank 1"), "send output[0] to rank 0");
    assert_has(&explain("allreduce -n 8 -b 8 --nodes 2 --reproducible"), "Algorithm  node_exchange:");
    let uneven = explain("allreduce -n 5 -b 8 --nodes 2 --reproducible");
    assert_has(&uneven, "Algorithm  node_canonical_tree:");
    assert_has(&uneven, "node_exchange is not used, because its results are not reproducible");
    assert!(!uneven.contains("  host "), "{uneven}");
    assert_has(&explain("gather -n 8 --nodes 2"), "Algorithm  host:");
    assert_has(&explain("allreduce -n 65536 -b 8 --nodes 512 --rank 65535"), "Rank 65535: 2 steps");
}

#[test]
fn the_simulator_s_manual_shows_real_output() {
    let manual = include_str!("../../../docs/simulator.md");
    let (arguments, rest) = manual.split_once("$ allround explain ").unwrap().1.split_once('\n').unwrap();
    assert_eq!(explain(arguments), rest.split_once("```").unwrap().0);
}

#[test]
fn a_machine_file_and_noise_reach_the_simulator() {
    let folder = tempfile::tempdir().unwrap();
    let on = |text: &str, more: &str| {
        std::fs::write(folder.path().join("slow.toml"), text).unwrap();
        command(&format!("bcast -n 4 --nodes 2 -b 2MiB --machine slow.toml {more}"))
            .current_dir(&folder)
            .output()
            .unwrap()
    };
    // 2 MiB take 16,777 microseconds at 1 Gbit/s.
    let quiet = simulated(&printed(on("[link]\ngb_per_s = 0.125", "")), "node_binary");
    assert!((16_777.0..17_000.0).contains(&quiet), "{quiet}");
    assert!(simulated(&printed(on("[link]\ngb_per_s = 0.125", "--noise 5ms/10ms")), "node_binary") > quiet + 1000.0);
    let refused = on("[link]\ngb_per_sec = 1", "");
    assert!(!refused.status.success() && refused.stdout.is_empty());
    assert_has(&String::from_utf8_lossy(&refused.stderr), "slow.toml:2: unknown key");
}

#[test]
fn bad_arguments_say_what_is_wrong_and_print_no_plan() {
    for (arguments, expected) in [
        ("sum -n 4", "the collectives are allgather, "),
        ("bcast", "--ranks"),
        ("bcast -n 0", "1..=65536"),
        ("bcast -n 65537 --nodes 512", "1..=65536"),
        ("bcast -n 1025", "give --nodes 2 or more"),
        ("bcast -n 1025 --nodes 2 --rank all", "at most 1024 ranks"),
        ("bcast -n 4 --machine omnipath", "neither a built-in machine (infiniband, ethernet) nor"),
        ("bcast -n 4 --machine /dev/zero", "at most 64 KiB"),
        ("bcast -n 4 --noise 25", "such as 25us/1ms"),
        ("bcast -n 4 --noise 1ms/25us", "shorter than the period"),
        ("neighbor_alltoall -n 4 --compare", "cannot be simulated"),
        ("allreduce -n 4 --nodes 2 --rank 1", "give --bytes"),
        ("allreduce -n 4", "give --bytes"),
        ("allreduce -n 4 -b lots", "such as 8, 64KiB"),
        ("allreduce -n 4 -b -1", "such as 8, 64KiB"),
        ("allreduce -n 4 -b 99EiB", "below 16EiB"),
        ("bcast -n 4 --root 4", "--root 4 does not exist: the ranks are 0 to 3"),
        ("bcast -n 4 --rank 9", "--rank 9 does not exist"),
        ("bcast -n 4 --rank first", "a rank or \"all\""),
        ("bcast -n 4 --algorithm ring", "bcast has no algorithm \"ring\"; use one of linear, "),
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
