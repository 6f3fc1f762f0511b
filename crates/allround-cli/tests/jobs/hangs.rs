//! `stuck` and `top` on real jobs, running and dead.

use std::fs;
use std::path::Path;

use crate::harness::{Job, Library, Running, allround};
use crate::reports::{assert_says, line_of};

fn look(subcommand: &str, folder: &Path, flags: &[&str]) -> String {
    String::from_utf8(allround().arg(subcommand).arg(folder).args(flags).output().unwrap().stdout).unwrap()
}

pub fn wait_to_see(job: &mut Running, subcommand: &str, words: &str) -> String {
    let (folder, mut text) = (job.recording().to_owned(), String::new());
    job.wait_until(words, || {
        text = look(subcommand, &folder, &[]);
        text.contains(words)
    });
    text
}

pub fn come_back(job: &Running) {
    fs::write(job.folder().join("come-back"), "").unwrap();
}

#[test]
fn the_absent_rank_is_named_while_the_job_hangs_and_after_it_was_killed() {
    let [before, awaited] = ["before", "awaited"].map(|comment| line_of("hang.c", comment));
    let verdict = format!("rank 1 never arrived at MPI_Allreduce at hang.c:{awaited}, where ranks 0, 2 wait");
    for library in Library::main() {
        for flags in [None, Some("--observe")] {
            let mut job = flags.into_iter().fold(Job::new(library, 3, "hang.c").arg("absent"), Job::flag).spawn();
            let text = wait_to_see(&mut job, "stuck", &format!("Verdict: {verdict}"));
            assert_says(&text, "still running");
            assert_says(&text, &format!("outside MPI, after MPI_Barrier at hang.c:{before}"));
            assert_says(&text, "16 bytes, MPI_SUM, call 2 on MPI_COMM_WORLD");

            let run = job.terminate();
            assert_says(&run.inspect("stuck", &[]), &format!("when the job ended, {verdict}"));
            assert_says(&run.stderr, &verdict);
        }
    }
}

#[test]
fn run_speaks_once_after_a_long_wait_and_lets_the_job_go_on() {
    let job = || Job::new(Library::main()[0], 3, "hang.c").arg("absent").flag("--stuck-after=2");
    for job in [job(), job().per_rank()] {
        let mut job = job.spawn();
        job.wait_for_output("Verdict: rank 1 never arrived");
        // Long enough for it to speak again, if it were going to.
        std::thread::sleep(std::time::Duration::from_millis(1200));
        come_back(&job);
        let run = job.wait();
        assert_eq!(run.assert_success().stderr.matches("Verdict:").count(), 1);
        assert_says(&run.inspect("stuck", &[]), "not stuck: the job has finished");
    }
}

#[test]
fn requests_cycles_and_differing_calls_are_explained() {
    let never_started = "rank 1 never started the MPI_Iallreduce for which ranks 0, 2 wait in MPI_Wait";
    for library in Library::main() {
        for (scenario, flag, verdict) in [
            ("absent_from_request", None, never_started),
            ("absent_from_repeated_request", Some("--observe"), never_started),
            ("silent_sender", None, "rank 1 never sent the message for which rank 0 waits in MPI_Wait"),
            ("ring", None, "deadlock, in a cycle of 3 ranks: rank 0 waits for rank 1 in MPI_Ssend at hang.c:"),
            ("other_call", Some("--observe"), "the calls differ: rank 1 called MPI_Bcast at hang.c:"),
        ] {
            let mut job = flag.into_iter().fold(Job::new(library, 3, "hang.c").arg(scenario), Job::flag).spawn();
            wait_to_see(&mut job, "stuck", verdict);
            if !matches!(scenario, "ring" | "other_call") {
                come_back(&job);
                job.wait().assert_success();
            }
        }
    }
}

#[test]
fn top_follows_a_job_that_is_slow_but_not_stuck() {
    let mut job = Job::new(Library::main()[0], 2, "straggler.c").arg("endless").spawn();
    wait_to_see(&mut job, "top", "rank 1 spends ");
    wait_to_see(&mut job, "stuck", "Verdict: not stuck");
    let screens = look("top", job.recording(), &["-n", "3", "--interval", "0.1"]);
    assert_eq!(screens.matches("still running").count(), 3, "{screens}");
    assert_says(&screens, &format!("straggler.c:{}", line_of("straggler.c", "endless")));
    assert!(!screens.contains('\x1b'));
    assert_eq!(job.terminate().inspect("top", &["-n", "3"]).matches("calls/s").count(), 1);
}
