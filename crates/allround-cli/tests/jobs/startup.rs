//! How the library finds its host and its peers, and when it steps aside.

use crate::harness::{Build, Job, Library, Run, allround};
use std::process::Command;

const HELLO: [&str; 2] = ["MPI_Allreduce", "MPI_Barrier"];

/// The files that `allround run` preloads, as in `LD_PRELOAD`.
fn preload_list() -> String {
    let folder = tempfile::tempdir().unwrap();
    let output = allround().current_dir(&folder).args(["run", "--", "printenv", "LD_PRELOAD"]).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim_end().into()
}

fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Three ranks, of which those that match the shell pattern first run a shell command.
fn hello_where(library: Library, pattern: &str, command: &str) -> Run {
    let script = format!("case ${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}} in {pattern}) {command};; esac; exec \"$0\"");
    let run = Job::of(library, 3, "sh").args(["-c", &script]).arg(Build::new(library, "hello.c").compile()).run();
    assert_eq!(run.assert_success().stdout, "hello from 3 ranks\n");
    run
}

#[test]
fn run_wraps_the_launcher_or_each_rank() {
    for library in Library::each() {
        for job in [Job::new(library, 2, "hello.c"), Job::new(library, 2, "hello.c").per_rank()] {
            let run = job.run();
            assert_eq!(run.assert_success().stdout, "hello from 2 ranks\n");
            assert_eq!(run.report().assert_served(&HELLO).calls("MPI_Allreduce"), 20);
        }
    }
}

#[test]
fn observing_leaves_every_call_to_the_host() {
    for library in Library::each() {
        let run = Job::new(library, 2, "hello.c").flag("--observe").run();
        assert_eq!(run.assert_success().report().assert_left_to_host(&HELLO).calls("MPI_Allreduce"), 20);
    }
}

#[test]
fn all_ranks_step_aside_if_some_lack_the_library() {
    for (library, without) in Library::main().into_iter().flat_map(|library| [(library, "0"), (library, "1|2")]) {
        hello_where(library, without, "unset LD_PRELOAD").report().assert_left_to_host(&HELLO);
    }
}

#[test]
fn all_ranks_step_aside_if_their_settings_differ() {
    for library in Library::main() {
        for setting in ["export ALLROUND_ALGORITHM=allreduce=ring", "export ALLROUND_OBSERVE=1"] {
            let run = hello_where(library, "1", setting);
            assert_eq!(run.report().assert_left_to_host(&HELLO).calls("MPI_Allreduce"), 30);
        }
    }
}

#[test]
fn a_rank_that_starts_late_or_records_nothing_is_still_served() {
    for library in Library::main() {
        assert_eq!(hello_where(library, "0", "sleep 3").report().engine_calls("MPI_Allreduce"), 30);
        assert_eq!(hello_where(library, "1", "unset ALLROUND_OUTPUT").report().engine_calls("MPI_Allreduce"), 20);
    }
}

#[test]
fn two_jobs_at_once_stay_apart() {
    for library in Library::main() {
        let meeting = tempfile::tempdir().unwrap();
        let job = |me, other| Job::new(library, 2, "together.c").arg(meeting.path()).args([me, other]);
        let first = job("1", "2").spawn();
        let second = job("2", "1").spawn_beside(&first);
        for run in [first.wait(), second.wait()] {
            run.assert_all_served(library);
        }
    }
}

#[test]
fn another_tool_works_before_and_after_ours() {
    for library in Library::each() {
        let tool = Build::new(library, "tool.c").shared().compile().display().to_string();
        for order in [format!("{tool}:$LD_PRELOAD"), format!("$LD_PRELOAD:{tool}")] {
            let job = Job::of(library, 2, "sh").args(["-c", &format!("LD_PRELOAD={order} exec \"$0\"")]);
            let run = job.arg(Build::new(library, "hello.c").compile()).run();
            assert!(run.assert_success().stdout.contains("the tool saw 1 start and 20 allreduces"));
            assert_eq!(run.report().assert_served(&HELLO).calls("MPI_Allreduce"), 20);
        }
    }
}

#[test]
fn the_library_is_inert_in_a_shell() {
    let (library, folder) = (preload_list(), tempfile::tempdir().unwrap());
    let script =
        "grep -q allround /proc/$$/maps && ls /proc/$$/task | wc -l && ls /proc/$$/fd && grep ^Sig[IC] /proc/$$/status";
    let shell = |script: &str| {
        let mut command = Command::new("sh");
        command.args(["-c", script]).env("ALLROUND_OUTPUT", folder.path()).env("LD_BIND_NOW", "1");
        command
    };
    let without = stdout_of(&mut shell(script.split_once("&&").unwrap().1));
    let with = stdout_of(shell(script).env("LD_PRELOAD", library));
    assert_eq!(with, without, "threads, descriptors and signal handlers");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn an_unknown_mpi_gets_one_warning_and_runs_as_it_would() {
    let mpi = Build::without_mpi("unknown_mpi.c").shared().compile();
    let program = Build::without_mpi("unknown_mpi.c").flag("-DPROGRAM").flag(mpi.to_str().unwrap()).compile();
    let output = Command::new(program).env("LD_PRELOAD", preload_list()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(output.stdout, b"gathered 42 42 42\n");
    let warnings = String::from_utf8(output.stderr).unwrap();
    assert!(warnings.starts_with("allround") && warnings.lines().count() == 1, "{warnings}");
}

/// Checks that the preloaded library for an API exports nothing else, imports nothing of it, and links only to the C
/// runtime. Returns its exports.
fn checked_exports(api: &str, prefixes: &[&str]) -> String {
    let list = preload_list();
    let library = list.split(':').find(|path| path.ends_with(&format!("liballround_{api}.so"))).unwrap();
    let symbols = |which| stdout_of(Command::new("nm").args(["--dynamic", "--format=just-symbols", which, library]));
    let is_of_api = |name: &str| prefixes.iter().any(|it| name.to_lowercase().starts_with(it));
    let exported = symbols("--defined-only");
    assert_eq!(exported.lines().find(|name| !is_of_api(name)), None);
    assert_eq!(symbols("--undefined-only").lines().find(|name| is_of_api(name)), None);
    // The kernel's own auxiliary vector names a vDSO that valgrind has unmapped.
    assert!(!String::from_utf8_lossy(&std::fs::read(library).unwrap()).contains("/proc/self/auxv"));

    let headers = stdout_of(Command::new("objdump").arg("--private-headers").arg(library));
    let needed: Vec<_> = headers.lines().filter_map(|line| line.trim().strip_prefix("NEEDED")).map(str::trim).collect();
    let runtime = ["libc.so", "libm.so", "libgcc_s.so", "libdl.so", "libpthread.so", "ld-linux"];
    assert!(needed.contains(&"libc.so.6"));
    assert!(needed.iter().all(|name| runtime.iter().any(|it| name.starts_with(it))), "{needed:?}");
    exported
}

#[test]
fn the_ucx_library_exports_only_what_ucx_does_and_links_only_to_the_c_runtime() {
    let header =
        ["ucp.h", "ucp_compat.h"].map(|name| std::fs::read_to_string(format!("/usr/include/ucp/api/{name}")).unwrap());
    let is_declared = |name: &str| header.iter().any(|text| text.contains(&format!("{name}(")));
    assert_eq!(checked_exports("ucx", &["ucp_"]).lines().find(|name| !is_declared(name)), None);
}

#[test]
fn the_library_exports_only_mpi_and_links_only_to_the_c_runtime() {
    let exported = checked_exports("mpi", &["mpi_", "pmpi_", "mpix_", "pmpix_", "__asan_default_", "__tsan_default_"]);
    // The test programs call whichever of these names exist, so this is what makes them call all.
    for collective in allround_plan::Collective::ALL.map(|collective| collective.name()) {
        let upper = collective[..1].to_uppercase() + &collective[1..];
        let mut names = vec![format!("MPI_{upper}"), format!("MPI_I{collective}"), format!("MPI_{upper}_init")];
        if collective != "barrier" {
            names.extend(names.clone().into_iter().map(|name| name + "_c"));
        }
        for name in names.into_iter().chain([format!("MPIX_{upper}_init")]) {
            assert!(exported.lines().any(|line| line == name), "{name} is not exported");
        }
    }
}
