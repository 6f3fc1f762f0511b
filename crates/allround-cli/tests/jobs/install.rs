//! `allround install` and `allround doctor`.

use std::fs;
use std::process::Command;

use crate::harness::{Build, Job, Library, allround, isolated};
use crate::reports::assert_says;

#[test]
fn a_prefix_serves_with_run_and_with_a_bare_preload() {
    let folder = tempfile::tempdir().unwrap();
    let prefix = folder.path().canonicalize().unwrap();
    for _ in 0..2 {
        assert!(allround().arg("install").arg(&prefix).output().unwrap().status.success());
    }
    let mut installed = isolated(prefix.join("bin/allround").to_str().unwrap());
    let output =
        installed.args(["run", "--", "printenv", "LD_PRELOAD", "NCCL_PROFILER_PLUGIN"]).current_dir(&prefix).output();
    let expected = "$/liballround_mpi.so:$/liballround_ucx.so\n$/liballround_nccl.so\n";
    assert_eq!(
        String::from_utf8(output.unwrap().stdout).unwrap(),
        expected.replace('$', &format!("{}/lib", prefix.display()))
    );

    let job = Job::new(Library::Mpich4, 2, "hello.c").without_allround().recording(prefix.join("out"));
    let run =
        job.env("LD_PRELOAD", prefix.join("lib/liballround_mpi.so")).env("ALLROUND_OUTPUT", prefix.join("out")).run();
    run.assert_success().report().assert_served(&["MPI_Allreduce"]);

    let page = |name: &str| fs::read_to_string(prefix.join("share/man/man1").join(name)).unwrap();
    assert_says(&page("allround.1"), "doctor");
    assert_says(&page("allround-run.1"), "stuck\\-after");
    assert_says(&page("allround-rules-export.1"), "release");
    let complete = "source share/bash-completion/completions/allround; COMP_WORDS=(allround run --obs); COMP_CWORD=2; \
                    _allround allround --obs run; echo $COMPREPLY";
    assert_eq!(
        Command::new("bash").args(["-c", complete]).current_dir(&prefix).output().unwrap().stdout,
        b"--observe\n"
    );
}

#[test]
fn the_doctor_says_what_it_finds() {
    let (deny, executable) = (Build::without_mpi("deny.c").compile(), env!("CARGO_BIN_EXE_allround"));
    let denying = |call| [call, executable, "doctor"];
    let examine = |command: &mut Command| {
        let output = command.output().unwrap();
        (output.status.success(), String::from_utf8(output.stdout).unwrap())
    };
    let (is_well, text) = examine(allround().arg("doctor"));
    assert!(is_well, "{text}");
    for part in [
        "can be preloaded",
        "Open MPI's ABI",
        "MPICH's ABI",
        "without /dev/shm",
        "for reductions",
        "UCX          1.",
        "NCCL",
    ] {
        assert_says(&text, part);
    }
    let (is_well, text) = examine(isolated(deny.to_str().unwrap()).args(denying("process_vm_readv")));
    assert!(is_well && text.contains("copied twice"), "{text}");
    let (is_well, text) = examine(isolated(deny.to_str().unwrap()).args(denying("memfd_create")));
    assert!(!is_well && text.contains("The collectives stay with the MPI library"), "{text}");
}
