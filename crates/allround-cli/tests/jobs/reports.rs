//! What the report says about real jobs: who was late, where, and how the job ended.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Build, Job, Library, Run, allround, source, wait_for_turn};

/// The line of a program that ends in this comment.
pub fn line_of(program: &str, comment: &str) -> usize {
    let text = fs::read_to_string(source(program)).unwrap();
    1 + text
        .lines()
        .position(|line| [format!("/* {comment} */"), format!("# {comment}")].iter().any(|it| line.ends_with(it)))
        .unwrap()
}

#[track_caller]
pub fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "no {words:?} in:\n{text}");
}

fn site_of(report: &Value, function: &str) -> Value {
    let sites: Vec<_> =
        report["sites"].as_array().unwrap().iter().filter(|site| site["function"] == function).collect();
    assert_eq!(sites.len(), 1, "the ranks' sites are not merged: {sites:?}");
    sites[0].clone()
}

/// The waiting is at least most of what the program slept, which a busy machine can only lengthen.
fn assert_late(run: &Run, rank: u32, slept: f64) -> Value {
    let report = run.report().json;
    assert_eq!(report["late"][0]["rank"], rank, "{}", report["late"]);
    assert!(report["late"][0]["seconds"].as_f64().unwrap() > slept / 2.0, "{}", report["late"]);
    report
}

#[test]
fn the_late_rank_and_its_line_are_named_after_any_ending() {
    let endings = [
        (None, "finalized"),
        (Some("aborted"), "aborted"),
        (Some("killed"), "interrupted"),
        (Some("terminated"), "interrupted"),
    ];
    let line = line_of("straggler.c", "guilty");
    for (turn, library) in Library::main().into_iter().enumerate() {
        for (index, (ending, outcome)) in endings.into_iter().enumerate() {
            let job = Job::new(library, 2, "straggler.c").arg("steady").args(ending);
            // Over two libraries, each ending is tried both ways.
            let observe = (turn + index) % 2 == 1;
            let run = if observe { job.flag("--observe") } else { job }.run();
            assert_eq!(run.status.success(), ending.is_none());

            let report = assert_late(&run, 1, 1.0);
            assert_eq!(report["outcome"], outcome);
            assert_eq!(report["pairs"], json!([{"from": 0, "to": 1, "messages": 500, "bytes": 2_048_000}]));
            let site = site_of(&report, "MPI_Allreduce");
            assert_eq!(
                [&site["line"], &site["calls"], &site["engine_calls"]],
                [line, 50, if observe { 0 } else { 50 }]
            );
            assert_eq!(site["late"][0]["rank"], 1);

            let summary = &run.stderr[run.stderr.rfind("allround: ").unwrap()..];
            assert!(summary.lines().count() <= 25);
            assert_says(summary, &format!("straggler.c:{line}"));
            assert_says(summary, "rank 0 to rank 1: 500 messages, 2,048,000 bytes");
            if ending == Some("aborted") {
                assert_says(summary, "rank 1 called MPI_Abort with code 3");
            }
        }
    }
}

#[test]
fn a_file_that_is_not_mapped_is_whole_after_every_ending_that_a_rank_sees() {
    for (ending, outcome) in [(None, "finalized"), (Some("aborted"), "aborted")] {
        let job = Job::new(Library::main()[0], 2, "straggler.c").arg("steady").args(ending);
        let report = job.env("ALLROUND_MAP_RECORDING", "0").run().report().json;
        assert_eq!([&report["outcome"], &report["problems"]], [&json!(outcome), &json!([])]);
        // Rank 0 is killed when rank 1 aborts, and may lose its last second.
        assert!(report["by_rank"][1]["calls"].as_u64().unwrap() >= 550, "{}", report["by_rank"]);
    }
}

#[test]
fn stragglers_that_rotate_or_are_late_only_early_or_are_the_root() {
    let library = Library::main()[0];
    let run = Job::new(library, 3, "straggler.c").arg("rotating").run();
    let late = run.assert_success().report().json["late"].clone();
    let blamed = late.as_array().unwrap().iter().filter(|late| late["seconds"].as_f64().unwrap() > 0.2);
    assert_eq!(blamed.count(), 3, "{late}");

    let run = Job::new(library, 2, "straggler.c").arg("early").run();
    assert_eq!(assert_late(run.assert_success(), 1, 1.5)["sample"]["sampled"], true);
    assert_says(&run.stderr, "estimated from a sample");

    assert_late(Job::new(library, 3, "straggler.c").arg("late_root").run().assert_success(), 2, 1.0);
}

#[test]
fn a_site_gets_the_best_name_that_is_certain() {
    let library = Library::main()[0];
    let folder = tempfile::tempdir().unwrap();
    let build =
        |flag: &str| Build::new(library, "sites.c").flag("-rdynamic").flag("-Wl,--build-id").flag(flag).compile();
    let (built, program) = (build("-fno-toplevel-reorder"), folder.path().join("app"));
    let tool = |name: &str, flags: &[&str]| {
        let output = Command::new(name).args(flags).current_dir(&folder).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    fs::copy(&built, &program).unwrap();
    let run = Job::of(library, 2, &program).run();
    let names = || {
        let site = site_of(&run.assert_success().report().json, "MPI_Barrier");
        assert_eq!((&site["calls"], site["module"].as_str()), (&json!(2), program.to_str()));
        assert_ne!(site["line"].is_null(), site["offset"].is_null());
        (json!([site["line"], site["caller"]]), site["offset"].as_u64())
    };
    let line = line_of("sites.c", "site");
    assert_eq!(names().0, json!([line, "solver::step(int)"]));

    tool("objcopy", &["--only-keep-debug", "app", "app.debug"]);
    tool("strip", &["--strip-debug", "app"]);
    assert_eq!(names().0, json!([null, "solver::step(int)"]));

    tool("strip", &["app"]);
    let (stripped, offset) = names();
    assert_eq!(stripped, json!([null, null]));
    let offset = format!("{:#x}", offset.unwrap());
    assert_says(&tool("addr2line", &["-e", "app.debug", &offset]), &format!("sites.c:{line}"));

    tool("objcopy", &["--add-gnu-debuglink=app.debug", "app"]);
    assert_eq!(names().0, json!([line, "solver::step(int)"]));

    fs::copy(build("-O0"), &program).unwrap();
    assert_eq!(names().0, json!([null, null]));
    let summary = run.inspect("report", &["--summary"]);
    assert_says(&summary, "app has changed since the run");
    assert_says(&summary, &format!("app+{offset}"));
}

#[test]
fn jobs_under_one_run_stay_apart() {
    for library in Library::main() {
        let folder = tempfile::tempdir().unwrap();
        let mut command = allround();
        command.args(["run", "-o"]).arg(folder.path()).args(["--", "timeout", "-k", "5", "120", "sh", "-ec"]);
        command
            .arg(r#"for ranks in 2 3 2; do "$@" -n $ranks "$0"; done"#)
            .arg(Build::new(library, "sites.c").compile());
        library.set_environment(command.args(library.launcher()));
        let output = (wait_for_turn(), command.output().unwrap()).1;
        assert!(output.status.success(), "{output:?}");
        let summary = String::from_utf8_lossy(&output.stderr);
        assert_says(&summary, "\n  job 3 ");
        assert_eq!(summary.matches("finished (the largest, described above)").count(), 1, "{summary}");
        for (job, ranks) in [("1", 2), ("2", 3), ("3", 2)] {
            let report = report_of(folder.path(), &["--job", job]);
            assert_eq!([&report["ranks"], &site_of(&report, "MPI_Barrier")["calls"]], [ranks, ranks]);
        }
        assert_eq!(report_of(folder.path(), &[])["other_jobs"].as_array().unwrap().len(), 2);
    }
}

#[test]
fn ranks_agree_on_a_new_folder_and_print_one_summary() {
    for library in Library::main() {
        let folder = tempfile::tempdir().unwrap();
        let job = || Job::new(library, 3, "sites.c").per_rank().recording(folder.path());
        for (run, place) in [(job().run(), "."), (job().run(), "run-2")] {
            assert_eq!(run.assert_success().stderr.matches("allround report").count(), 1);
            assert_says(&run.stderr, "every rank went through MPI_Finalize");
            let report = report_of(&folder.path().join(place), &[]);
            assert_eq!((&site_of(&report, "MPI_Barrier")["calls"], &report["other_jobs"]), (&json!(3), &json!([])));
        }
        let run = Job::new(library, 2, "straggler.c").arg("killed").per_rank().run();
        assert_eq!(run.assert_failure().stderr.matches("allround report").count(), 1);
        assert_says(&run.stderr, "rank 1 was killed by signal 9 (SIGKILL)");
    }
}

fn report_of(folder: &Path, flags: &[&str]) -> Value {
    let output = allround().args(["report", "--json"]).arg(folder).args(flags).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}
