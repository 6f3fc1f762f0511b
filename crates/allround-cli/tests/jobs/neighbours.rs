//! A job's children, its exit handlers, and the other users of its machine.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use allround_record::files_in;

use crate::harness::{Job, Library};

#[test]
fn children_from_fork_and_system_disturb_nothing() {
    for library in Library::main() {
        let run = Job::new(library, 2, "neighbours.c").arg("forks").run();
        let report = run.assert_success().report();
        assert_eq!(report.assert_served(&["MPI_Iallreduce"]).calls("MPI_Iallreduce"), 20);
        assert_eq!((&report.json["outcome"], &report.json["problems"]), (&"finalized".into(), &serde_json::json!([])));
    }
}

/// Debian's MPICH is built without dynamic processes.
#[test]
fn spawned_ranks_are_a_job_of_their_own() {
    let run = Job::new(Library::Ompi4, 2, "neighbours.c").arg("spawns");
    let run = run.hosts(&[4, 1]).run();
    for job in ["1", "2"] {
        let text = run.assert_success().inspect("report", &["--summary", "--job", job]);
        assert!(text.contains("2 ranks") && text.contains("served 4 of 8 collective calls"), "{text}");
    }
}

#[test]
fn mpi_may_be_finalized_from_an_exit_handler() {
    for library in Library::each() {
        let run = Job::new(library, 2, "neighbours.c").arg("finalizes_at_exit").run();
        let report = run.assert_success().report();
        assert_eq!(report.assert_served(&["MPI_Allreduce"]).calls("MPI_Allreduce"), 4);
        assert_eq!(report.json["outcome"], "finalized");
    }
}

#[test]
fn a_recording_holds_neither_messages_nor_the_environment() {
    const SECRET: &str = "swordfish-and-more";
    let run =
        Job::new(Library::Mpich4, 2, "neighbours.c").arg("sends_a_secret").flag("--trace").env("SECRET", SECRET).run();
    run.assert_success().report().assert_served(&["MPI_Bcast"]);
    for file in files_in(run.recording()).unwrap() {
        let text = String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned();
        assert!(![&SECRET[..8], "SECRET", "PATH="].iter().any(|word| text.contains(word)));
    }
}

fn assert_private(path: &Path) {
    assert_eq!(fs::metadata(path).unwrap().mode() & 0o077, 0, "{}", path.display());
}

#[test]
fn other_users_can_reach_nothing_of_a_running_job() {
    let job = Job::new(Library::Mpich4, 2, "neighbours.c").arg("waits_to_be_examined").env("XDG_CACHE_HOME", "cache");
    let mut job = job.within(["sh", "-c", "umask 0; exec \"$@\"", "sh"]).spawn();
    let pid = job.pids(2)[0];
    let libraries = job.folder().join("cache/allround").read_dir().unwrap().next().unwrap().unwrap().path();
    let inside = [job.recording(), &libraries].into_iter().flat_map(|folder| folder.read_dir().unwrap());
    inside
        .map(|entry| entry.unwrap().path())
        .chain([job.recording().into(), libraries.clone()])
        .for_each(|path| assert_private(&path));

    // The memory has no name, and the socket at which the ranks met is gone.
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    assert!(maps.contains("/memfd:allround (deleted)"));
    let descriptors =
        fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flat_map(|entry| fs::read_link(entry.unwrap().path()));
    let sockets: Vec<_> =
        descriptors.filter_map(|link| Some(link.to_str()?.strip_prefix("socket:[")?.replace(']', ""))).collect();
    let unix = fs::read_to_string(format!("/proc/{pid}/net/unix")).unwrap();
    let mut ours = unix.lines().filter(|line| line.contains("@allround-"));
    assert!(!ours.any(|line| line.split(' ').any(|word| sockets.iter().any(|socket| socket == word))));
    fs::write(job.folder().join("examined.0"), "").unwrap();
    job.wait().assert_success().report().assert_served(&["MPI_Allreduce"]);
}

/// What the job does without allround is the measure, since MPI libraries do both themselves.
#[test]
fn no_port_is_opened_and_no_ptrace_rule_loosened() {
    let count = |job: Job| {
        let run = job.within(["strace", "-f", "-qq", "--seccomp-bpf", "-e", "trace=socket,prctl", "-o", "calls"]).run();
        let calls = fs::read_to_string(run.assert_success().folder().join("calls")).unwrap();
        ["socket(AF_INET", "PR_SET_PTRACER", "PR_SET_DUMPABLE"].map(|call| calls.matches(call).count())
    };
    assert!(Command::new("strace").arg("-V").output().is_ok(), "run scripts/install-test-tools");
    let job = || Job::new(Library::Mpich4, 2, "hello.c");
    assert_eq!(count(job()), count(job().without_allround()));
}
