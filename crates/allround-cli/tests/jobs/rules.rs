//! `--rules` and `--reproducible` in real jobs, and the `rules` command.

use std::fs;

use allround_plan::rules::{CROWDED, DEFAULTS, Network};
use std::path::PathBuf;

use allround_plan::rules::RuleFile;
use tempfile::{TempDir, tempdir};

use crate::harness::{Job, Library, Run, allround};

const RULES: &str = r#"format = 1

[[rule]]
collective = "allreduce"
size = ">1KiB"
algorithm = "ring"
segment = "4KiB"

[[rule]]
collective = "bcast"
ranks = 2
algorithm = "host"
"#;

/// The same choice for allreduce, for coll/tuned.
const CLASSIC: &str = "1\r\n2 # allreduce\r\n1\r\n2\r\n2\r\n0\t0 0 0\r\n0x401\t5 0 4096\r\n";

pub fn written(folder: &TempDir, name: &str, text: &str) -> PathBuf {
    let path = folder.path().join(name);
    fs::write(&path, text).unwrap();
    path
}

/// The exit status, standard output and standard error of `allround`, run in the folder.
pub fn command(folder: &TempDir, words: &str) -> (Option<i32>, String, String) {
    let output = allround().args(words.split_whitespace()).current_dir(folder).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code(), stdout, stderr)
}

/// Each way that a rule of the user's chose, with its calls and sizes.
pub fn ruled(run: &Run) -> Vec<String> {
    let report = run.assert_success().report();
    let paths = report.json["paths"].as_array().unwrap().iter().filter(|path| path["rule"].is_string());
    let fields = ["function", "calls", "smallest_bytes", "largest_bytes", "engine", "detail"];
    let mut paths: Vec<_> =
        paths.map(|path| fields.map(|field| path[field].to_string()).join(" ").replace('"', "")).collect();
    paths.sort();
    paths
}

#[test]
fn ranks_on_one_core_get_the_rules_for_a_crowded_node() {
    let cpu = rustix::thread::sched_getcpu().to_string();
    let run = Job::new(Library::Ompi4, 3, "ruled.c").arg("refusals").within(["taskset", "-c", &cpu]).run();
    let report = run.assert_success().report();
    report.assert_served(&["MPI_Allreduce"]);
    let paths = report.json["paths"].as_array().unwrap().iter().filter(|path| path["function"] == "MPI_Allreduce");
    // With a core for each rank, most of these would go by recursive doubling.
    assert_eq!(
        paths.map(|path| (&path["detail"], &path["calls"])).collect::<Vec<_>>(),
        [(&"direct".into(), &900.into())]
    );
}

#[test]
fn the_report_says_which_rule_served_which_calls() {
    let folder = tempdir().unwrap();
    let rules = written(&folder, "my.toml", RULES);
    let job = |library| Job::new(library, 3, "ruled.c").arg("shapes").flag("--rules").flag(&rules);
    let expected =
        ["MPI_Allreduce 30 32768 65535 true ring, rule my.toml:3", "MPI_Bcast 20 2048 4095 false rule my.toml:9"];
    for run in [job(Library::Ompi4).run(), job(Library::Mpich4).per_rank().run()] {
        assert_eq!(ruled(&run), expected);
        assert!(run.stderr.contains("my.toml:3 served 30 calls, my.toml:9 served 20 calls"));
    }
    assert_eq!(ruled(&job(Library::Ompi4).flag("--reproducible").run()), expected[1..]);
}

#[test]
fn ranks_on_other_hosts_need_no_file_and_may_take_open_mpis() {
    let folder = tempdir().unwrap();
    let rules = written(&folder, "tuned.conf", CLASSIC);
    let program = crate::harness::Build::new(Library::Ompi4, "ruled.c").compile();
    let job = Job::of(Library::Ompi4, 3, "sh").args(["-c", r#"rm -f "$0"; exec "$1" shapes"#]).args([&rules, &program]);
    let run = job.hosts(&[1, 2]).flag("--rules").flag(&rules).run();
    assert_eq!(ruled(&run), ["MPI_Allreduce 30 32768 65535 true ring, rule tuned.conf:7"]);
}

#[test]
fn a_rule_never_reorders_an_op_that_does_not_commute() {
    let folder = tempdir().unwrap();
    let entry = |collective, name| format!("[[rule]]\ncollective = {collective}\nalgorithm = '{name}'\n");
    let text =
        entry("['allreduce', 'reduce_scatter', 'reduce_scatter_block']", "ring") + &entry("'allreduce'", "knomial");
    let job = Job::new(Library::Ompi4, 3, "ruled.c").arg("disorder");
    let run = job.flag("--rules").flag(written(&folder, "my.toml", &text)).run();
    assert_eq!(ruled(&run), ["MPI_Allreduce 24 128 2047 true knomial, rule my.toml:4"]);
    assert_eq!(run.stdout, "disorder\n");
}

#[test]
fn a_bad_file_is_refused_before_anything_starts() {
    let folder = tempdir().unwrap();
    written(&folder, "bad.toml", &RULES.replace("ring", "rign"));
    written(&folder, "bad.conf", &CLASSIC.replace("0x401", "64K"));
    for (file, message) in [
        ("bad.toml", "bad.toml:6: allreduce has no algorithm \"rign\"; did you mean \"ring\"?"),
        ("bad.conf", "bad.conf:7: Open MPI reads \"64K\" as 64; write 65536"),
        ("absent", "absent: cannot read the rules"),
    ] {
        for words in [
            "run --rules F -- touch x",
            "launch -n 1 --rules F touch x",
            "bench --rules F -- touch x",
            "explain bcast -n 2 --rules F",
        ] {
            let (code, stdout, stderr) = command(&folder, &words.replace('F', file));
            assert!(code == Some(1) && stdout.is_empty() && stderr.contains(message), "{words}: {stderr}");
        }
    }
    assert!(command(&folder, "run --observe --reproducible -- touch x").2.contains("drop one of them"));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
}

#[test]
fn launch_hands_the_rules_on_through_an_inner_run() {
    let folder = tempdir().unwrap();
    let rules = written(&folder, "my.toml", RULES);
    let words = format!("launch -n 1 --rules my.toml --reproducible {} run -- env", env!("CARGO_BIN_EXE_allround"));
    let environment = command(&folder, &words).1;
    let variable = |name: &str| environment.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    let received = RuleFile::from_variables(|name| variable(name).map(String::from)).unwrap();
    assert_eq!(received.to_string(), RuleFile::load(&rules).unwrap().to_string());
    assert_eq!(variable("ALLROUND_REPRODUCIBLE"), Some("1"));
}

#[test]
fn explain_names_the_rule_and_those_that_yield() {
    let folder = tempdir().unwrap();
    written(&folder, "my.toml", RULES);
    let explain = |flags: &str| command(&folder, &format!("explain allreduce -n 4 -b 1MiB --rules my.toml {flags}")).1;
    assert!(explain("").contains("ring, segment 4KiB") && explain("").contains("Rule       my.toml:3"));
    assert!(
        explain("--non-commutative").contains("ring is not used, because it needs an op that commutes (my.toml:3)")
    );
    assert!(explain("--reproducible").contains("ring is not used, because its results are not reproducible"));
}

#[test]
fn the_rules_command_checks_and_converts() {
    let folder = tempdir().unwrap();
    written(&folder, "tuned.conf", CLASSIC);
    written(&folder, "bad.conf", &CLASSIC.replace("0x401", "1K"));
    let (code, stdout, _) = command(&folder, "rules check bad.conf tuned.conf");
    assert!(code == Some(1) && stdout.starts_with("error: bad.conf:7: "), "{stdout}");
    assert!(stdout.ends_with("tuned.conf (coll/tuned's classic format): 0 errors, 1 warning\n"), "{stdout}");

    assert_eq!(command(&folder, "rules import tuned.conf -o my.toml").0, Some(0));
    assert_eq!(command(&folder, "rules check my.toml").0, Some(0));
    let (code, _, stderr) = command(&folder, "rules export my.toml --release 4.1 -o out.conf");
    assert!(
        code == Some(1)
            && stderr.contains("--allow allreduce=segmented_ring")
            && !folder.path().join("out.conf").exists()
    );
    let (_, stdout, _) = command(&folder, "rules export my.toml --release 4.1 --allow allreduce=segmented_ring");
    assert!(stdout.contains("1025 5 0 4096"), "{stdout}");

    for words in ["rules import tuned.conf -o ./tuned.conf", "rules import bad.conf -o tuned.conf"] {
        assert_eq!(command(&folder, words).0, Some(1));
    }
    assert_eq!(fs::read_to_string(folder.path().join("tuned.conf")).unwrap(), CLASSIC);
    for network in Network::ALL {
        let printed = command(&folder, &format!("rules defaults --network {}", network.name())).1;
        let common = &DEFAULTS[DEFAULTS.find("[[rule]]").unwrap()..];
        assert!(printed.strip_suffix(common).unwrap().contains(network.text()));
        fs::write(folder.path().join("defaults.toml"), printed).unwrap();
        assert_eq!(command(&folder, "rules check defaults.toml").0, Some(0));
    }
    let printed = command(&folder, "rules defaults --crowded").1;
    assert!(printed.contains(CROWDED));
    fs::write(folder.path().join("defaults.toml"), printed).unwrap();
    assert_eq!(command(&folder, "rules check defaults.toml").0, Some(0));
    for (flag, algorithm) in [("", "recursive_doubling"), (" --crowded", "direct")] {
        let explained = command(&folder, &format!("explain allreduce -n 8 -b 1KiB{flag}")).1;
        assert!(explained.contains(&format!("Algorithm  {algorithm}:")), "{explained}");
    }
}
