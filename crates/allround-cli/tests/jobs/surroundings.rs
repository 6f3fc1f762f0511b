//! A job gives the right answer in lean surroundings, and one line says what was lost.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::harness::{Build, Job, Library, Run};

const CALLS: [&str; 2] = ["MPI_Allreduce", "MPI_Bcast"];

/// Open MPI keeps its own memory out of /dev/shm, and copies nothing across processes.
fn lean(ranks: u32, before: &[&str]) -> Job {
    let program = Build::new(Library::Ompi4, "lean.c").compile();
    let job = Job::of(Library::Ompi4, ranks, "env").args(before).arg(program);
    job.env("OMPI_MCA_btl_vader_single_copy_mechanism", "none").env("OMPI_MCA_btl_vader_backing_directory", "/tmp")
}

/// The job, after a shell command that has mounts of its own.
fn after_mounting(setup: &str) -> Job {
    let script = format!("{setup} && exec \"$@\"");
    lean(3, &[]).within(["unshare", "--map-root-user", "--mount", "sh", "-c", &script, "sh"])
}

/// The lines that allround printed, but for the summary.
#[track_caller]
fn remarks(run: &Run) -> Vec<&str> {
    assert_eq!(run.assert_success().stdout, "right\n");
    let lines: Vec<_> = run.stderr.lines().collect();
    let summary = lines.iter().position(|line| line.starts_with("  job ")).map_or(lines.len(), |second| second - 1);
    lines[..summary].iter().copied().filter(|line| line.starts_with("allround")).collect()
}

#[track_caller]
fn assert_one_remark(run: &Run, part: &str) {
    assert!(matches!(remarks(run)[..], [line] if line.contains(part)), "one line should say: {part}");
}

#[test]
fn dev_shm_is_not_needed() {
    for setup in [
        "mount -t tmpfs -o size=64m none /dev/shm",
        "mount -t tmpfs -o size=4k none /dev/shm && head -c 4096 /dev/zero >/dev/shm/full",
        "mkdir dev && mount --rbind /dev dev && mount -t tmpfs none /dev && ln -s \"$PWD\"/dev/* /dev && rm /dev/shm",
    ] {
        let run = after_mounting(setup).run();
        assert_eq!(remarks(&run), [""; 0]);
        run.report().assert_served(&CALLS);
    }
}

#[test]
fn without_single_copy_messages_are_copied_twice() {
    let deny = Build::without_mpi("deny.c").compile();
    let apart = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child"];
    for before in [&[deny.to_str().unwrap(), "process_vm_readv"][..], &apart] {
        let run = lean(3, before).run();
        assert_one_remark(&run, "copied twice");
        run.report().assert_served(&CALLS);
    }
}

#[test]
fn without_shared_memory_all_ranks_step_aside() {
    let run = lean(3, &[Build::without_mpi("deny.c").compile().to_str().unwrap(), "memfd_create"]).run();
    assert_one_remark(&run, "the collectives stay with the MPI library: no shared memory");
    run.report().assert_left_to_host(&CALLS);
}

#[test]
fn a_rank_may_run_out_of_descriptors_or_addresses() {
    for lacking in ["descriptors", "addresses"] {
        let run = lean(3, &[]).arg(lacking).run();
        assert_eq!(remarks(&run), [""; 0]);
        run.report().assert_served(&CALLS);
    }
}

/// Finds the lowest limit under which the job runs without allround, and runs it there and a little above. Gives the
/// calls that the engine served each time.
fn near_the_hosts_own_limit(flag: &str, mut range: std::ops::Range<u64>, step: u64, above: &[u64]) -> Vec<u64> {
    let job = |limit: u64| {
        let script = format!("[ $OMPI_COMM_WORLD_RANK = 1 ] && ulimit {flag} {limit}; exec \"$0\"");
        lean(2, &["sh", "-c", &script]).env("OMPI_MCA_odls_base_sigkill_timeout", "0").env("MALLOC_ARENA_MAX", "1")
    };
    let works = |limit| {
        let run = job(limit).without_allround().within(["timeout", "-k", "1", "5"]).run();
        run.status.success() && run.stderr.is_empty()
    };
    while range.end - range.start > step {
        let middle = range.start.midpoint(range.end);
        *if works(middle) { &mut range.end } else { &mut range.start } = middle;
    }
    let mut served_at_each = Vec::new();
    for limit in above.iter().map(|more| range.end + more) {
        let run = job(limit).run();
        let (remarks, report) = (remarks(&run), run.report());
        let served = report.engine_calls("MPI_Allreduce");
        assert!(served == 0 || served == report.calls("MPI_Allreduce"), "the ranks took different ways");
        assert_eq!(served == 40, remarks.is_empty(), "ulimit {flag} {limit}");
        served_at_each.push(served);
    }
    served_at_each
}

#[test]
fn a_low_limit_on_descriptors_is_left_to_the_host() {
    assert_eq!(near_the_hosts_own_limit("-n", 8..72, 1, &[0, 50]), [0, 40]);
}

#[test]
fn a_low_limit_on_addresses_fails_no_job_that_the_host_can_run() {
    // The libraries themselves must fit. Those of a debug build take 8 MiB.
    let served = near_the_hosts_own_limit("-v", 100_000..1_124_000, 4_000, &[12_000, 16_000, 24_000, 80_000]);
    assert_eq!(served.last(), Some(&40));
}

#[test]
fn an_output_folder_that_takes_nothing_leaves_the_job_unrecorded() {
    for (setup, reason) in [
        ("mount -t tmpfs -o ro none recording", "Read-only"),
        ("mount -t tmpfs -o size=4k none recording && head -c 4096 /dev/zero >recording/full", "No space"),
        ("mount -t tmpfs -o size=64k none recording", "No space"),
    ] {
        assert_one_remark(&after_mounting(&format!("mkdir recording && {setup}")).run(), reason);
    }
}

#[test]
fn ranks_write_only_the_pages_that_they_use_where_room_is_short() {
    // One whole file would fit the first, and two the second.
    for size in ["4m", "6m"] {
        let script = format!(
            "mkdir recording && mount -t tmpfs -o size={size} none recording && \"$@\" && du -sk recording >used"
        );
        let run = lean(3, &[]).within(["unshare", "--map-root-user", "--mount", "sh", "-c", &script, "sh"]).run();
        assert!(remarks(&run).is_empty() && run.stderr.contains("served 120 of 120 collective calls"));
        let used = fs::read_to_string(run.folder().join("used")).unwrap();
        assert!(used.split('\t').next().unwrap().parse::<u32>().unwrap() < 1024, "{used}");
    }
}

#[test]
fn the_libraries_are_unpacked_elsewhere_if_the_cache_will_not_do() {
    for options in ["noexec", "ro"] {
        let job = after_mounting(&format!("mkdir cache && mount -t tmpfs -o {options},mode=700 none cache"));
        let run = job.env("XDG_CACHE_HOME", "cache").run();
        assert_eq!(remarks(&run), [""; 0]);
        run.report().assert_served(&CALLS);
    }
}

#[test]
fn paths_may_have_spaces() {
    let folder = tempfile::tempdir().unwrap();
    let job =
        lean(2, &[]).recording(folder.path().join("my runs")).env("XDG_CACHE_HOME", folder.path().join("my cache"));
    let run = job.env("TMPDIR", folder.path()).run();
    assert_eq!(remarks(&run), [""; 0]);
    run.report().assert_served(&CALLS);
}

#[test]
fn standard_error_may_be_closed() {
    let closing = ["sh", "-c", "exec \"$@\" 2>&-", "sh"];
    for job in
        [lean(2, &closing), lean(2, &[]).per_rank().launcher_flags(["-x", "NOISY"]), lean(2, &[]).within(closing)]
    {
        let run = job.env("NOISY", "1").run();
        assert_eq!(run.assert_success().stdout, "right\n");
        assert_eq!(run.report().assert_served(&CALLS).calls("MPI_Allreduce"), 40);
    }
}

#[test]
fn an_unprivileged_user_needs_nothing_more() {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
    fs::copy(env!("CARGO_BIN_EXE_allround"), folder.path().join("allround")).unwrap();
    fs::copy(Build::new(Library::Mpich4, "lean.c").compile(), folder.path().join("lean")).unwrap();
    let nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];
    let job = Job::without_launcher("env").arg("-iC").arg(folder.path()).args(["PATH=/usr/bin", "UCX_TLS=sm,self"]);
    let job = job.args(nobody.into_iter().filter(|_| rustix::process::geteuid().is_root())).arg("env");
    let run =
        job.args(["HOME=.", "./allround", "run", "--", "mpiexec.mpich", "-n", "2", "./lean"]).without_allround().run();
    assert!(run.assert_success().stdout == "right\n" && run.stderr.contains("served 80 of 80 collective calls"));
}
