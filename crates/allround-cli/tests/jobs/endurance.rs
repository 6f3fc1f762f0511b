//! Deaths at random moments, and long runs. `scripts/test-endurance` runs them at their full length.

use std::time::Duration;
use std::{fs, thread};

use allround_record::files_in;
use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Job, Library, effort};

fn signal(pid: i32, signal: Signal) {
    kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
}

fn is_running(pid: i32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat"))
        .is_ok_and(|stat| stat.contains("(mortal)") && !stat.contains(") Z "))
}

fn mortal(library: Library) -> Job {
    Job::new(library, 3, "mortal.c").env("OMPI_MCA_odls_base_sigkill_timeout", "0")
}

#[test]
fn a_killed_rank_ends_its_job_and_leaves_only_a_recording() {
    let (libraries, mut random) = (Library::main(), fastrand::Rng::with_seed(8));
    for turn in 0..effort(8, 200) {
        let mut job = mortal(libraries[turn % libraries.len()]).spawn();
        // A quarter of the deaths come while MPI starts.
        let (pids, has_started) = (job.pids(3), turn / 2 % 4 != 0);
        if has_started {
            job.wait_for_output("started");
        }
        thread::sleep(Duration::from_micros(random.u64(..if has_started { 30_000 } else { 300_000 })));
        signal(random.choice(&pids).copied().unwrap(), Signal::KILL);
        let run = job.wait();
        assert!(!run.assert_failure().stderr.contains("panicked"));
        let has_gone =
            |_| !pids.iter().any(|&pid| is_running(pid)) || (thread::sleep(Duration::from_millis(20)), false).1;
        assert!((0..500).any(has_gone), "a rank lingers");
        assert!(
            !fs::read_dir("/dev/shm").unwrap().any(|file| file
                .unwrap()
                .file_name()
                .to_string_lossy()
                .contains("allround"))
        );
        if has_started {
            let report = run.report();
            assert_eq!((&report.json["ranks"], &report.json["problems"]), (&3.into(), &serde_json::json!([])));
            assert_eq!(report.engine_calls("MPI_Bcast"), report.calls("MPI_Bcast"));
        }
    }
}

#[test]
fn a_stopped_rank_is_waited_for() {
    for library in Library::main() {
        let mut job = mortal(library).spawn();
        let pid = job.pids(3)[1];
        job.wait_for_output("started");
        signal(pid, Signal::STOP);
        thread::sleep(Duration::from_millis(1500));
        signal(pid, Signal::CONT);
        fs::write(job.folder().join("enough.0"), "").unwrap();
        job.wait().assert_success().report().assert_served(&["MPI_Iallreduce", "MPI_Bcast"]);
    }
}

#[test]
fn a_long_run_holds_no_more_than_a_short_one() {
    let (calls, communicators) = (effort(500_000, 100_000_000), effort(5_000, 100_000));
    for library in Library::main() {
        let job = |calls: usize, communicators: usize| {
            let job = Job::new(library, 2, "long_run.c").args([calls.to_string(), communicators.to_string()]);
            job.time_limit(effort(120, 1200) as u32).run()
        };
        let (short, long) = (job(1000, 1), job(calls, communicators));
        let sizes = [&short, &long].map(|run| {
            let files = files_in(run.assert_success().recording()).unwrap();
            files.iter().map(|file| fs::metadata(file).unwrap().len()).sum::<u64>()
        });
        assert_eq!(sizes[0], sizes[1]);
        let report = long.report();
        report.assert_served(&["MPI_Allreduce", "MPI_Ibcast", "MPI_Iscan"]);
        let counts = [report.calls("MPI_Barrier"), report.count("MPI_Irecv", "bytes_received") / 8];
        assert_eq!(counts, [calls as u64 / 5; 2]);
        assert_eq!(report.calls("MPI_Comm_dup") + report.calls("MPI_Comm_split"), 2 * communicators as u64);
        eprint!("{}", long.stdout);
    }
}
