//! What the real Open MPI makes of `allround rules export`.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use tempfile::{TempDir, tempdir};

use crate::harness::{Build, Job, Library};
use crate::rules::{command, written};

pub fn libraries() -> impl Iterator<Item = Library> {
    Library::main().into_iter().filter(|library| library.is_open_mpi())
}

/// The exported text, and what was said about it.
fn export(library: Library, folder: &TempDir, rules: &str, flags: &str) -> (String, String) {
    written(folder, "rules.toml", rules);
    let release = if library == Library::Ompi4 { "4.1" } else { "5.0.7" };
    let (code, text, notes) = command(folder, &format!("rules export rules.toml --release {release} {flags}"));
    assert_eq!(code, Some(0), "{notes}");
    (text, notes)
}

fn job(library: Library, folder: &TempDir, ranks: u32, exported: &str, scenario: &str) -> Job {
    let job = Job::new(library, ranks, "ruled.c").arg(scenario).without_allround();
    let job = job.env("OMPI_MCA_coll_tuned_use_dynamic_rules", "1").env("OMPI_MCA_coll_tuned_priority", "100");
    job.env("OMPI_MCA_coll_tuned_dynamic_rules_filename", written(folder, "tuned.conf", exported))
}

/// What the scenario names.
fn named(job: Job) -> BTreeSet<String> {
    job.run().assert_success().stdout.lines().filter(|line| line.contains(' ')).map(String::from).collect()
}

/// Each collective's algorithms with their ids, as the library lists them.
fn algorithms(library: Library) -> Vec<(String, u32, String)> {
    let mut info = Command::new(Path::new(&library.launcher()[0]).with_file_name("ompi_info"));
    let output = info.args(["--parsable", "--param", "coll", "tuned", "--level", "9"]).output().unwrap();
    let algorithm = |line: &str| {
        let (collective, value) =
            line.split_once(":param:coll_tuned_")?.1.split_once("_algorithm:enumerator:value:")?;
        let (id, name) = value.split_once(':').filter(|(id, _)| *id != "0")?;
        Some((collective.into(), id.parse().unwrap(), name.into()))
    };
    let all: Vec<_> = String::from_utf8(output.stdout).unwrap().lines().filter_map(algorithm).collect();
    assert!(all.len() >= 60, "{all:?}");
    all
}

/// An unknown algorithm fails exactly the calls that its rule gets.
#[test]
fn a_rule_gets_exactly_its_own_calls() {
    let rules = [
        ("allgather", "ranks = '2-3'\nsize = '10-20'", "ring"),
        ("allreduce", "ranks = 3\nsize = '>256'", "rabenseifner"),
        ("alltoall", "total = '100-200'", "pairwise"),
        ("bcast", "size = '50-60'", "host"),
        ("bcast", "ranks = '<3'\nsize = '<=64'", "binomial"),
        ("gather", "ranks = '2-8'\nsize = '<4'", "binomial"),
        ("reduce", "ranks = '>3'", "linear"),
        ("reduce", "size = 77", "rabenseifner"),
        ("reduce_scatter_block", "ranks = 3\nsize = '>=299'", "recursive_halving"),
        ("scatter", "total = '>=590'", "binomial"),
    ];
    let is_ruled = |collective, ranks, size| match collective {
        "allgather" => (10..=20).contains(&size),
        "allreduce" => ranks == 3 && size > 256,
        "alltoall" => (100..=200).contains(&(size * ranks)),
        "bcast" => ranks == 2 && size <= 64 && !(50..=60).contains(&size),
        "gather" => size < 4,
        "reduce" => size == 77,
        "reduce_scatter_block" => ranks == 3 && size >= 299,
        _ => size * ranks >= 590,
    };
    let entry =
        |(collective, scope, name)| format!("[[rule]]\ncollective = '{collective}'\n{scope}\nalgorithm = '{name}'\n");
    for library in libraries() {
        let folder = tempdir().unwrap();
        let (text, _) =
            export(library, &folder, &rules.map(entry).concat(), "--allow gather=binomial,scatter=binomial");
        let poison = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [size, id, fanout, segment, "#", ..] if id != "0" => format!("{size} 99 {fanout} {segment}\n"),
            _ => format!("{line}\n"),
        };
        // Open MPI's own choices for some collectives call others, so those are tried apart.
        for group in [
            &["allgather", "allreduce", "alltoall", "reduce_scatter_block"][..],
            &["bcast", "gather", "reduce", "scatter"],
        ] {
            let in_group =
                |part: &str| group.iter().any(|name| part.lines().next().unwrap().ends_with(&format!("# {name}")));
            let part =
                |part: &str| if in_group(part) { part.lines().map(poison).collect() } else { format!("{part}\n") };
            let poisoned: String = text.split("\n\n").map(part).collect();
            for ranks in [2, 3] {
                let mut refused = named(job(library, &folder, ranks, &poisoned, "refusals"));
                refused.retain(|line| group.contains(&line.split(' ').next().unwrap()));
                let calls = group.iter().flat_map(|&collective| (1..=300).map(move |size| (collective, size)));
                let expected = calls.filter(|&(collective, size)| is_ruled(collective, ranks, size));
                assert_eq!(refused, expected.map(|(collective, size)| format!("{collective} {size}")).collect());
            }
        }
    }
}

#[test]
fn the_algorithm_runs_with_its_parameters() {
    let rules = "[[rule]]\ncollective = 'bcast'\nsize = 3000\nalgorithm = 'chains'\nsegment = 1000\nfanout = 3\n\
        [[open_mpi]]\ncollective = 'alltoall'\nalgorithm = 'linear_sync'\nwindow = 2\n";
    let spy = Build::without_mpi("open_mpi_spy.c").shared().compile();
    for library in libraries() {
        let folder = tempdir().unwrap();
        let job = job(library, &folder, 3, &export(library, &folder, rules, "").0, "shapes").env("LD_PRELOAD", &spy);
        assert_eq!(named(job.env("TELL", "1")), ["chain of 3000, segment 1000, fanout 3".into()].into());
    }
}

#[test]
fn every_algorithm_has_open_mpis_number() {
    for library in libraries() {
        let (folder, all) = (tempdir().unwrap(), algorithms(library));
        // Each gets a number of ranks to itself, and two_proc the one that it needs.
        let ranks = |id, name: &str| if name == "two_proc" { 2 } else { 10 + id };
        let entry = |(collective, id, name): &(String, u32, String)| {
            format!("[[open_mpi]]\ncollective = '{collective}'\nranks = {}\nalgorithm = '{name}'\n", ranks(*id, name))
        };
        let allowed: Vec<_> = all.iter().map(|(collective, _, name)| format!("{collective}={name}")).collect();
        let (text, _) = export(
            library,
            &folder,
            &all.iter().map(entry).collect::<String>(),
            &format!("--allow {}", allowed.join(",")),
        );
        for (index, (_, id, name)) in all.iter().enumerate() {
            let rule = text.lines().find(|line| line.ends_with(&format!("{name}, from line {}", 4 * index + 1)));
            assert_eq!(
                rule.and_then(|rule| rule.split_whitespace().nth(1)),
                Some(&*id.to_string()),
                "{name} in\n{text}"
            );
        }
    }
}

#[test]
fn what_is_left_out_is_exactly_what_corrupts_a_non_commutative_op() {
    const RANKS: u32 = 5;
    for library in libraries() {
        let (folder, mut all) = (tempdir().unwrap(), algorithms(library));
        all.retain(|(collective, ..)| collective.contains("reduce") || collective.contains("scan"));
        let entry = |(collective, id, name): &(String, u32, String)| {
            let key = if collective.contains("scatter") { "total" } else { "size" };
            let bytes = if collective.contains("scan") { 8 * id } else { 64 * RANKS * id };
            format!(
                "[[open_mpi]]\ncollective = '{collective}'\nranks = {RANKS}\n{key} = {bytes}\nalgorithm = '{name}'\n"
            )
        };
        let rules: String = all.iter().map(entry).collect();
        let (text, notes) = export(library, &folder, &rules, "");
        assert_eq!(named(job(library, &folder, RANKS, &text, "disorder")), [].into());

        // Some algorithms call reduce, so its own are allowed apart from the others.
        all.retain(|(collective, _, name)| notes.contains(&format!("--allow {collective}={name}\n")));
        for is_reduce in [true, false] {
            let risky = || all.iter().filter(|(collective, ..)| (collective == "reduce") == is_reduce);
            let allowed: Vec<_> = risky().map(|(collective, _, name)| format!("--allow {collective}={name}")).collect();
            let (text, _) = export(library, &folder, &rules, &allowed.join(" "));
            let mut wrong = named(job(library, &folder, RANKS, &text, "disorder"));
            wrong.retain(|line| !is_reduce || line.starts_with("reduce "));
            assert!(!wrong.is_empty());
            assert_eq!(wrong, risky().map(|(collective, id, _)| format!("{collective} {id}")).collect());
        }
    }
}

#[test]
fn check_faults_exactly_the_files_that_han_drops() {
    let good = "1 # collectives\nbcast 1\n0 1\n1 2\n0 tuned\n1024 basic\n";
    let changes = [("\n", "\r\n"), ("1024", "1K"), ("basic", "1"), ("basic", "basic#"), ("\n0 1", "\nintra_node 1")];
    for library in libraries() {
        let (folder, release) = (tempdir().unwrap(), if library == Library::Ompi4 { "4.1" } else { "5.0" });
        let verdicts = changes.map(|(old, new)| {
            let file = written(&folder, "han.conf", &good.replace(old, new));
            let job = Job::new(library, 1, "hello.c").without_allround().env("OMPI_MCA_coll_han_verbose", "1");
            let job = job.env("OMPI_MCA_coll_han_use_dynamic_file_rules", "1").env("OMPI_MCA_coll_base_verbose", "1");
            let run = job.env("OMPI_MCA_coll_han_dynamic_rules_filename", file).run();
            let is_dropped = run.assert_success().stderr.contains("could not fully read");
            let (code, findings, _) = command(&folder, &format!("rules check --release {release} han.conf"));
            assert_eq!(code == Some(1), is_dropped, "{new}: {findings}");
            is_dropped
        });
        assert!(!verdicts[0] && verdicts[1]);
    }
}
