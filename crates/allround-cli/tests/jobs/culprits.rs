//! Whether `stuck` names the rank to look at, and calls no healthy job hung.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{Job, Library, Running, allround};
use crate::reports::{assert_says, line_of};

fn report(folder: &Path) -> Value {
    serde_json::from_slice(&allround().arg("report").arg(folder).arg("--json").output().unwrap().stdout)
        .unwrap_or_default()
}

/// Waits for a verdict with these words. It must then have these culprits, and keep both after the job has been ended.
fn assert_verdict(job: Job, words: &str, culprits: &[u32]) -> Value {
    let mut job = job.spawn();
    let (folder, mut seen) = (job.recording().to_owned(), Value::Null);
    // The ranks' waits become long one after another, and a stall may put half a second between them.
    let mut agreeing = 0;
    job.wait_until(words, || {
        seen = report(&folder);
        agreeing =
            if seen["stuck"]["findings"][0].as_str().is_some_and(|it| it.contains(words)) { agreeing + 1 } else { 0 };
        std::thread::sleep(Duration::from_millis(50));
        agreeing == 10
    });
    assert_eq!(seen["stuck"]["culprit_ranks"], json!(culprits), "{}", seen["stuck"]);
    seen["by_rank"].as_array().unwrap().iter().for_each(|rank| kill(&rank["pid"]));
    let ended = job.terminate().report().json;
    assert_eq!(ended["stuck"]["culprit_ranks"], json!(culprits), "{}", ended["stuck"]);
    seen
}

fn kill(pid: &Value) {
    let pid = rustix::process::Pid::from_raw(pid.as_i64().unwrap() as i32).unwrap();
    // The launcher may have ended it already.
    let _ = rustix::process::kill_process(pid, rustix::process::Signal::KILL);
}

/// Lets a job run for longer than any wait needs to count, and kills it.
fn assert_healthy(mut job: Running, words: &str) {
    job.wait_for_output(words);
    std::thread::sleep(Duration::from_millis(1200));
    let running = report(job.recording());
    running["by_rank"].as_array().unwrap().iter().for_each(|rank| kill(&rank["pid"]));
    for stuck in [&running["stuck"], &job.terminate().report().json["stuck"]] {
        assert_eq!(
            json!([stuck["hung"], stuck["waiting"], stuck["culprit_ranks"]]),
            json!([false, false, []]),
            "{stuck}"
        );
    }
}

#[test]
fn each_kind_of_hang_has_its_culprit() {
    let at = |comment| format!("culprits.c:{}", line_of("culprits.c", comment));
    let cases: [(&str, String, &[u32]); 9] = [
        ("one_of_many", "(tag 291 on MPI_COMM_WORLD); it has gone on to MPI_Barrier".into(), &[1]),
        ("slow_polls", "(tag 6 on MPI_COMM_WORLD); rank 1 (on ".into(), &[1]),
        ("computing", "rank 2 is late: ranks 0-1 wait in MPI_Barrier".into(), &[2]),
        ("wrong_tag", format!("rank 2 has sent it tag 41 on MPI_COMM_WORLD in MPI_Send at {}", at("stray")), &[0, 2]),
        ("deserter", "rank 1 left early".into(), &[1]),
        ("locked_out", format!("taken in MPI_Win_lock at {}", at("lock")), &[2]),
        ("unopened", "blocked in a system call in oversleep (culprits.c:".into(), &[1]),
        ("stalled_disk", "ranks 0-2 wait in MPI_File_open".into(), &[]),
        ("drifted", format!("the ranks parted at MPI_Barrier at {}, which rank 1", at("extra")), &[1]),
    ];
    for (index, (scenario, words, culprits)) in cases.iter().enumerate() {
        for (turn, library) in Library::main().into_iter().enumerate() {
            // The engine would end a job whose calls have drifted.
            let observe = ((index + turn) % 2 == 1 || *scenario == "drifted").then_some("--observe");
            assert_verdict(
                observe.into_iter().fold(Job::new(library, 3, "culprits.c").arg(scenario), Job::flag),
                words,
                culprits,
            );
        }
    }
}

#[test]
fn an_unfinished_call_counts_in_the_tables_and_for_its_culprit() {
    let report = assert_verdict(Job::new(Library::main()[0], 3, "culprits.c").arg("unopened"), "ranks 0, 2 wait", &[1]);
    let (site, late) = (&report["sites"][0], &report["late"][0]);
    assert_eq!(json!([site["function"], site["calls"], site["unfinished_calls"]]), json!(["MPI_File_open", 0, 2]));
    assert_eq!((&late["rank"], &late["unfinished_seconds"]), (&json!(1), &site["seconds"]));
    assert_says(&report["stuck"]["groups"][1]["stack"].to_string(), "unopened (culprits.c:");
}

#[test]
fn a_rank_that_never_starts_mpi_is_named() {
    for library in Library::main() {
        let script = r#"[ "${PMI_RANK:-$PMIX_RANK}" = 1 ] && exec sleep 100; exec "$0""#;
        let program = crate::harness::Build::new(library, "hello.c").compile();
        assert_verdict(
            Job::of(library, 3, "sh").args(["-c", script]).arg(program),
            "rank 1 has not called MPI_Init",
            &[1],
        );
    }
}

#[test]
fn a_mismatch_is_kept_with_its_lines() {
    let [odd, usual] = ["odd", "usual"].map(|comment| format!("culprits.c:{}", line_of("culprits.c", comment)));
    for library in Library::main() {
        let run = Job::new(library, 3, "culprits.c").arg("disagreeing").run();
        assert_says(&run.assert_failure().stderr, &format!("; rank 0 at {odd}, rank 1 at {usual}\n"));
        let report = run.report().json;
        for words in ["rank 0 passed MPI_MAX", &odd, &usual] {
            assert_says(report["verdict"].as_str().unwrap(), words);
        }
        assert_eq!(report["stuck"]["culprit_ranks"], json!([0]));
    }
}

#[test]
fn listeners_and_idle_masters_are_no_hang() {
    for scenario in ["listening", "long_tasks"] {
        assert_healthy(Job::new(Library::main()[0], 3, "culprits.c").arg(scenario).spawn(), scenario);
    }
}

#[test]
fn a_planted_fault_is_found_in_random_programs() {
    let seeds = if std::env::var_os("ALLROUND_TEST_ENDURANCE").is_some() { 100 } else { 10 };
    let mut random = fastrand::Rng::with_seed(14);
    for seed in 0..seeds {
        let faults =
            [("none", ""), ("sleeps", "never"), ("spins", "is late"), ("stops", "is stopped"), ("mute", "never sent")];
        let ((fault, words), ranks) = (faults[seed % faults.len()], random.u32(2..=4));
        let (library, rank) = (random.choice(Library::main()).unwrap(), random.u32(..ranks));
        let job = Job::new(library, ranks, "planted.c").args([&seed.to_string(), fault, &rank.to_string()]);
        match fault {
            "none" => assert_healthy(job.spawn(), "reached"),
            _ => drop(assert_verdict(job, words, &[rank])),
        }
    }
}
