//! `allround bench`, alone and beside each host.

use std::ffi::OsString;
use std::fs;
use std::process::Command;

use allround_plan::simulate::Machine;

use crate::harness::{Build, Library, allround, tool};

const COLLECTIVES: [&str; 9] =
    ["barrier", "allreduce", "bcast", "reduce", "allgather", "alltoall", "reduce_scatter_block", "gather", "scatter"];

struct Table {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Table {
    fn rows(&self) -> Vec<Vec<&str>> {
        let lines = self.stdout.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        lines.filter(|words| words.first().is_some_and(|word| COLLECTIVES.contains(word))).collect()
    }
}

/// Runs `allround bench` with these flags, and with the library's launcher for two ranks if one is given.
fn bench(flags: &[&str], library: Option<Library>, environment: &[(&str, &str)]) -> Table {
    let (isolated, temporary) = (allround(), tempfile::tempdir().unwrap());
    let mut command = Command::new("timeout");
    for (name, value) in isolated.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    command.args(["-k", "5", "120"]).arg(isolated.get_program()).args(["bench", "--time", "1"]).args(flags);
    if let Some(library) = library {
        library.set_environment(&mut command);
        command.arg("--").args(library.launcher()).args(["-n", "2"]);
    }
    // The harness's jobs take turns on this lock.
    let turn = fs::File::create(concat!(env!("CARGO_TARGET_TMPDIR"), "/jobs.lock")).unwrap();
    turn.lock().unwrap();
    let output = command
        .envs(environment.iter().copied())
        .env("TMPDIR", temporary.path())
        .current_dir(&temporary)
        .output()
        .unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    eprintln!("{command:?}\n--- stdout\n{stdout}--- stderr\n{stderr}");
    let left: Vec<OsString> = fs::read_dir(&temporary).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert!(!left.iter().any(|name| name.to_string_lossy().contains("allround")), "{left:?}");
    Table { code: output.status.code(), stdout, stderr }
}

#[test]
fn alone_it_times_and_checks_every_collective() {
    for ranks in [1, 3, 4] {
        let table = bench(&["-n", &ranks.to_string(), "--sizes", "1,96K"], None, &[]);
        assert!(table.code == Some(0) && table.stdout.contains("All results were right."));
        assert!(table.stderr.contains("timing scatter (9 of 9)"));
        let rows = table.rows();
        let mut expected = vec![("barrier", 0)];
        for (position, name) in COLLECTIVES.into_iter().enumerate().skip(1) {
            expected.extend([(name, if position < 4 { 8 } else { 8 * ranks }), (name, 96 << 10)]);
        }
        assert_eq!(rows.iter().map(|row| (row[0], row[1].parse().unwrap())).collect::<Vec<_>>(), expected);

        let [bytes, time, algorithm, bus] = [1, 2, 4, 5].map(|column| rows[2][column].parse::<f64>().unwrap());
        let close = |printed: f64, exact: f64| (printed - exact).abs() <= 0.002 + 0.01 * exact;
        assert!(close(algorithm, bytes / time / 1e3) && close(bus, algorithm * 2.0 * (1.0 - 1.0 / ranks as f64)));
    }
}

#[test]
fn flags_choose_collectives_and_sizes() {
    let table = bench(&["-n", "2", "-c", "alltoall,bcast", "-s", "1K..2K"], None, &[]);
    let rows: Vec<_> = table.rows().iter().map(|row| row[..2].join(" ")).collect();
    assert_eq!(rows, ["alltoall 1024", "alltoall 2048", "bcast 1024", "bcast 2048"]);
}

#[test]
fn wrong_flags_are_explained() {
    for (flags, text) in [
        (&["-c", "broadcast"][..], "possible values: barrier"),
        (&["-s", "lots"], "\"lots\" is not a size"),
        (&["-n", "1000", "-s", "8G"], "but this node has"),
        (&["-n", "2", "--", "mpirun"], "cannot be used with"),
        (&["--libmpi", "libmpi.so"], "needs a launcher"),
        (&["--", "./no-such-launcher"], "cannot run ./no-such-launcher"),
        (&["--", "true"], "started no rank"),
        (&["--libmpi", "./no-such-library", "--", "env"], "name it with --libmpi"),
        (&["--libmpi", "libm.so.6", "--", "env"], "it is not an MPI"),
    ] {
        let table = bench(flags, None, &[]);
        assert!(table.stderr.contains(text) && table.stdout.is_empty(), "{text}");
        assert_eq!(table.code == Some(0), flags == ["--", "true"]);
    }
}

#[test]
fn beside_a_host_both_are_timed_and_the_engine_is_confirmed() {
    for library in Library::each() {
        let named =
            (library == Library::Abi).then(|| format!("--libmpi={}", tool("mpich5/lib/libmpi_abi.so.1").display()));
        let flags: Vec<&str> = ["--sizes", "16,256K", "--alloc-mem"].into_iter().chain(named.as_deref()).collect();
        let table = bench(&flags, Some(library), &[]);
        let host = match library {
            Library::Ompi4 => "Open MPI v4",
            Library::Ompi5 => "Open MPI v5",
            Library::Mpich4 => "MPICH Version: 4",
            Library::Mpich5 | Library::Abi => "MPICH Version: 5",
            Library::Impi => "Intel",
        };
        for text in [&format!("Host: {host}"), "Ranks: 2.", "All results were right.", "The engine served every call"] {
            assert!(table.stdout.contains(text), "{text}");
        }
        assert_eq!((table.code, table.rows().len()), (Some(0), 17));
        assert!(table.rows().iter().all(|row| row.len() == 11 && row[6].ends_with('%') && row[10].ends_with('x')));
    }
}

#[test]
fn the_hosts_time_is_never_shown_as_ours() {
    let table = bench(&["-c", "allreduce", "-s", "8"], Some(Library::Ompi4), &[("ALLROUND_OBSERVE", "1")]);
    assert_eq!((table.code, table.rows().len()), (Some(1), 0));
    assert_eq!(table.stderr.matches("the engine did not serve allreduce").count(), 1);
}

#[test]
fn a_wrong_answer_of_the_hosts_is_reported_as_the_hosts() {
    let wrong = Build::new(Library::Mpich4, "wrong_host.c").shared().compile();
    let table = bench(&["-c", "bcast", "-s", "8,512", "--libmpi", wrong.to_str().unwrap()], Some(Library::Mpich4), &[]);
    assert_eq!(table.stderr.matches("the host's bcast of 512 bytes is wrong: element 63").count(), 1);
    assert!(table.stdout.contains("Some of the host's results were wrong. All of allround's were right."));
    let wrong: Vec<_> = table.rows().iter().map(|row| [row[2] == "WRONG", row[7] == "WRONG"]).collect();
    assert_eq!((table.code, wrong), (Some(0), vec![[false, false], [false, true]]));
}

#[test]
fn another_mpis_library_is_refused() {
    let table = bench(&["-s", "8", "--libmpi", "libmpich.so.12"], Some(Library::Ompi4), &[]);
    assert!(table.code != Some(0) && table.stderr.contains("is not the launcher's") && table.rows().is_empty());
}

#[test]
fn calibration_writes_a_machine_that_explain_and_a_later_run_read() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("machine.toml").display().to_string();
    let flags = ["-c", "allreduce,bcast", "-s", "8,64K"];
    let fitted = bench(&[&flags[..], &["--calibrate", &file]].concat(), Some(Library::Ompi4), &[]);
    assert!(fitted.code == Some(0) && fitted.stdout.contains("For the host, the model's error is "));
    let simulated: Vec<_> = fitted.rows().into_iter().skip(4).map(|row| row[2]).collect();
    assert_eq!(simulated, [["node_striped_exchange", "host"].repeat(2), ["node_binary", "host"].repeat(2)].concat());
    let machine = Machine::parse(&file, &fs::read(&file).unwrap()).unwrap();
    assert_ne!(machine.memory, Machine::default().memory);
    assert_eq!(machine.network, Machine::default().network);

    let checked = bench(&[&flags[..], &["-n", "2", "--machine", &file]].concat(), None, &[]);
    assert!(checked.code == Some(0) && checked.stdout.contains("For the engine, ") && checked.rows().len() == 8);
    let explained = allround().args(["explain", "bcast", "-n", "8", "--machine", &file]).output().unwrap();
    assert!(String::from_utf8_lossy(&explained.stdout).contains("Simulated with the machine in "));
}

#[test]
fn a_calibration_that_cannot_succeed_is_refused_before_anything_is_timed() {
    for (flags, cause) in [
        (["-n", "2", "--calibrate", "/nonexistent/machine.toml"], "cannot write /nonexistent/machine.toml"),
        (["-n", "2", "--calibrate", "."], "is a folder"),
        (["-n", "2", "--machine", "omnipath"], "neither a built-in machine"),
        (["-n", "1", "--machine", "ethernet"], "2 to 16 ranks, not 1"),
    ] {
        let table = bench(&flags, None, &[]);
        assert!(table.code == Some(1) && table.stdout.is_empty() && table.stderr.contains(cause), "{cause}");
    }
}

#[test]
fn scans_and_uneven_blocks_are_right_on_both_sides() {
    let flags = ["-c", "scan,exscan,allgatherv,alltoallv,gatherv,scatterv,reduce_scatter", "-s", "8,100K"];
    for table in [bench(&flags, Some(Library::Ompi4), &[]), bench(&[&flags[..], &["-n", "3"]].concat(), None, &[])] {
        assert!(table.code == Some(0) && table.stdout.contains("All results were right."), "{}", table.stderr);
        assert_eq!(table.stdout.lines().filter(|line| line.starts_with("alltoallv ")).count(), 2);
    }
}
