//! The rules' entries for NCCL, as its tuner applies them.

use super::host::{Host, PLUGIN, assert_has};
use super::stream::Stream;

const RULES: &str = r#"
format = 1

[[nccl]]
collective = "allreduce"
size = "<=4KiB"
algorithm = "tree"
protocol = "ll128"

[[nccl]]
collective = "allreduce"
nodes = ">1"
algorithm = "ring"
channels = 4

[[nccl]]
collective = "allgather"
ranks = 8
channels = 6
"#;

#[test]
fn the_first_rule_with_a_usable_pair_decides_and_nothing_else_changes() {
    // The function, bytes, ranks and nodes, then the costs of tree, ring and CollNet in LL, LL128 and simple.
    let cases = [
        ("4 100 8 2 5 6 7 3 4 9", "0 5 0 7 3 4 9"),
        ("4 100 8 2 5 -1 7 4 3 9", "4 5 -1 7 4 0 9"),
        ("4 100 8 2 5 -1 7 -1 -1 -1", "0 5 -1 7 -1 -1 -1"),
        ("4 9999 8 2 1 2 3 -1 -1 9", "4 1 2 3 -1 -1 0"),
        ("4 9999 8 1 1 2 3 4 5 6", "0 1 2 3 4 5 6"),
        ("4 100 8 1 0 6 7 3 4 9", "0 1.17549e-38 0 7 3 4 9"),
        ("2 100 8 1 1 2 3 4 5 6", "6 1 2 3 4 5 6"),
        ("2 100 8 1 2 2 3 4 5 6 -1 -1 1", "0 2 2 3 4 5 6 -1 -1 1"),
        ("2 100 4 1 1 2 3 4 5 6", "0 1 2 3 4 5 6"),
        ("11 100 8 1 1 2 3 4 5 6", "0 1 2 3 4 5 6"),
    ];
    let streams =
        Stream::one(|stream, _| cases.iter().for_each(|(question, _)| stream.line(format_args!("0 tune {question}"))));
    for version in [4, 5, 6] {
        let replay = Host::recorded()
            .version(version)
            .file("rules.toml", RULES)
            .env("ALLROUND_RULES", "rules.toml")
            .run(&streams);
        let output = replay.text("stdout");
        let answers: Vec<_> = output.lines().filter_map(|line| line.strip_prefix("tuned ")).collect();
        assert_eq!(answers, cases.map(|(_, answer)| answer), "version {version}");
    }
}

#[test]
fn it_is_loaded_only_for_rules_with_entries_for_nccl() {
    let replay = Host::bare().file("nccl.toml", RULES).file("none.toml", "format = 1\n").run(&Stream::one(|_, _| {}));
    let is_loaded = |rules: &str, flags: &[&str]| {
        let mut command = crate::harness::allround();
        command.arg("run").args(flags).args(["--", "printenv", "NCCL_TUNER_PLUGIN"]).env_remove("NCCL_TUNER_PLUGIN");
        command.env("ALLROUND_RULES", rules).current_dir(replay.path("")).output().unwrap().status.success()
    };
    assert_eq!(
        [is_loaded("nccl.toml", &[]), is_loaded("none.toml", &[]), is_loaded("nccl.toml", &["--observe"])],
        [true, false, false]
    );
}

#[test]
fn unreadable_rules_change_nothing_and_the_report_names_a_rank_without_them() {
    let ask = "0 tune 4 100 8 2 5 6 7 3 4 9";
    let host = || {
        Host::bare()
            .env("NCCL_TUNER_PLUGIN", &*PLUGIN)
            .env("ALLROUND_OUTPUT", "out")
            .env("ALLROUND_RULES", "rules.toml")
    };
    let replay = host().run(&Stream::one(|stream, _| stream.line(ask)));
    assert_has(&replay.text("stdout"), "tuned 0 5 6 7 3 4 9");
    assert_has(&replay.text("stderr"), "NCCL is not tuned in this process");
    let replay = host()
        .file("rules.toml", RULES)
        .run(&Stream::world(3, |stream, _, rank| _ = (rank != 2).then(|| stream.line(ask))));
    assert_has(&replay.allround(&["report", "out", "--summary"]), "rank 2 has other rules for NCCL than the rest");
}
