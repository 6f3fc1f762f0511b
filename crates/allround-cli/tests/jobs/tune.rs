//! `allround tune` under real launchers. Each gain is planted, and is so large that no load on the machine hides it.

use std::fs::{self, File};
use std::process::Child;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use allround_plan::Collective::Allreduce;
use allround_plan::rules::RuleFile;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::{TempDir, tempdir};

use crate::harness::{Build, Job, Library, isolated, source, wait_for_turn};
use crate::rules::{command, ruled, written};

/// Hundreds of round trips for a call of 32 KiB.
const SLOW: &str = "# Slow on purpose\n[[rule]]\ncollective = 'allreduce'\nsize = '>=16KiB'\nalgorithm = 'knomial'\nsegment = 64\nwindow = 1\n";

struct Tuning<'a> {
    folder: &'a TempDir,
    child: Child,
    _turn: Arc<File>,
}

/// Starts `allround SUBCOMMAND...` in the folder, under a time limit, with so many ranks on each host.
fn start<'a>(folder: &'a TempDir, words: &str, library: Library, slots: &[u32], preload: Option<&str>) -> Tuning<'a> {
    let mut command = isolated("timeout");
    command.args(["-k", "5", "120"]);
    if slots.len() > 1 {
        command.arg(source("hosts.sh")).arg(slots.len().to_string());
    }
    command.arg(env!("CARGO_BIN_EXE_allround")).args(words.split_whitespace()).arg("--");
    command.args(if slots.len() > 1 { library.launcher_for_hosts(slots) } else { library.launcher() });
    command.args(["-n", &slots.iter().sum::<u32>().to_string()]).current_dir(folder);
    library.set_environment(&mut command);
    let log = File::create(folder.path().join("log")).unwrap();
    command.envs(preload.map(|path| ("LD_PRELOAD", path))).stdout(log.try_clone().unwrap()).stderr(log);
    let turn = wait_for_turn();
    Tuning { folder, child: command.spawn().unwrap(), _turn: turn }
}

impl Tuning<'_> {
    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    /// Whether it succeeded, and all that it printed.
    fn finish(mut self) -> (bool, String) {
        let status = self.child.wait().unwrap();
        eprintln!("{}", self.log());
        (status.success(), self.log())
    }
}

/// The collective, ranks and size of each row.
fn shapes(log: &str) -> Vec<String> {
    let rows =
        log.lines().skip_while(|line| !line.starts_with("collective")).skip(1).take_while(|line| !line.is_empty());
    let rows = rows.filter(|row| !row.starts_with("allround:"));
    let mut shapes: Vec<_> = rows.map(|row| row.split_whitespace().take(3).collect::<Vec<_>>().join(" ")).collect();
    shapes.sort();
    shapes
}

#[test]
fn a_recordings_shapes_are_tuned_and_the_new_rule_then_serves_the_job() {
    let (folder, library) = (tempdir().unwrap(), Library::Ompi4);
    let job = || Job::new(library, 3, "ruled.c").arg("shapes");
    job().recording(folder.path().join("recorded")).run().assert_success();
    let rules = written(&folder, "my.toml", SLOW);

    let (succeeded, log) = start(&folder, "tune -o my.toml --for recorded --time 6", library, &[3], None).finish();
    assert!(succeeded && log.contains("also calls alltoallw") && log.contains("(was knomial, segment 64, window 1)"));
    assert_eq!(shapes(&log), ["allgatherv 3 1600", "allreduce 3 40000", "allreduce 3 8", "bcast 2 3000", "scan 3 8"]);
    assert!(fs::read_to_string(&rules).unwrap().ends_with(SLOW));

    let tuned = RuleFile::load(&rules).unwrap().rules;
    let first = tuned.iter().find(|rule| rule.collective == Allreduce && rule.scope.has_size(40000, 3)).unwrap();
    assert_eq!(first.scope.to_string(), "ranks 3; nodes 1; size >=32KiB, <64KiB");
    let is_served = |path: &String| path.starts_with("MPI_Allreduce 30 32768") && path.ends_with(&first.origin.label);
    assert!(ruled(&job().flag("--rules").flag(&rules).run()).iter().any(is_served));
}

#[test]
fn a_rule_for_uneven_blocks_covers_all_sizes() {
    let folder = tempdir().unwrap();
    let slow = "[[rule]]\ncollective = 'alltoallv'\nalgorithm = 'direct'\nsegment = 64\nwindow = 1\n";
    let rules = written(&folder, "my.toml", slow);
    let (succeeded, log) =
        start(&folder, "tune -o my.toml -c alltoallv -s 16K..64K --time 4", Library::Ompi4, &[2], None).finish();
    assert!(succeeded && shapes(&log) == ["alltoallv 2 32KiB"]);
    assert_eq!(RuleFile::load(&rules).unwrap().rules[0].scope.to_string(), "ranks 2; nodes 1");
}

#[test]
fn a_job_on_two_hosts_gets_rules_for_two_nodes() {
    let folder = tempdir().unwrap();
    let rules = written(&folder, "my.toml", &SLOW.replace("16KiB", "2KiB"));
    let (succeeded, _) =
        start(&folder, "tune -o my.toml -c allreduce -s 8K --time 5", Library::Ompi4, &[1, 1], None).finish();
    let first = RuleFile::load(&rules).unwrap().rules.remove(0);
    assert!(succeeded && first.scope.to_string().starts_with("ranks 2; nodes 2; size "), "{first:?}");
}

#[test]
fn an_interrupted_run_keeps_its_rules() {
    let folder = tempdir().unwrap();
    let rules = written(&folder, "my.toml", SLOW);
    let mut tuning =
        start(&folder, "tune -o my.toml -c allreduce,bcast,reduce -s 32K..1M --time 30", Library::Mpich4, &[2], None);
    while !tuning.log().contains("(was ") && tuning.child.try_wait().unwrap().is_none() {
        sleep(Duration::from_millis(20));
    }
    kill_process(Pid::from_child(&tuning.child), Signal::TERM).unwrap();
    let (succeeded, log) = tuning.finish();
    assert!(!succeeded && log.contains("Interrupted after"));
    assert!(RuleFile::load(&rules).unwrap().rules[0].origin.note.starts_with("tuned at 32768 bytes"));
}

#[test]
fn what_the_time_does_not_allow_is_not_claimed() {
    let folder = tempdir().unwrap();
    let (succeeded, log) = start(&folder, "tune -o new.toml --time 0.000001", Library::Ompi4, &[2], None).finish();
    assert!(
        succeeded && log.contains("The time ran out before 106 of 106 shapes") && log.contains("Nothing was measured")
    );
    assert_eq!(RuleFile::load(&folder.path().join("new.toml")).unwrap(), RuleFile::default());
}

#[test]
fn a_wrong_algorithm_is_reported_and_never_chosen() {
    let (folder, spy) = (tempdir().unwrap(), Build::without_mpi("open_mpi_spy.c").shared().compile());
    let words = "tune --open-mpi -o new.toml -c bcast -s 512 --time 2";
    let (succeeded, log) = start(&folder, words, Library::Ompi4, &[2], spy.to_str()).finish();
    assert!(!succeeded && log.contains("scatter_allgather_ring gave a wrong bcast of about 512 bytes"));
    assert!(!fs::read_to_string(folder.path().join("new.toml")).unwrap().contains("scatter_allgather_ring"));
}

#[test]
fn open_mpis_own_algorithms_are_tuned_for_export() {
    let spy = Build::without_mpi("open_mpi_spy.c").shared().compile();
    for library in crate::open_mpi_rules::libraries() {
        let folder = tempdir().unwrap();
        let words = "tune --open-mpi -o new.toml -c allreduce,scatter -s 8 --time 4";
        let (succeeded, log) = start(&folder, words, library, &[2], spy.to_str()).finish();
        assert!(succeeded && log.contains("nonoverlapping (was Open MPI's choice)") && log.contains("without --allow"));
        let (_, exported, _) = command(&folder, "rules export new.toml --release 4.1 --nodes 1");
        assert!(exported.contains("0 2 0 0 # nonoverlapping") && exported.contains("16 0 0 0"), "{exported}");
    }
}

#[test]
fn open_mpi_takes_the_settings_of_every_collective() {
    for library in crate::open_mpi_rules::libraries() {
        let (folder, words) = (tempdir().unwrap(), "tune --open-mpi -o new.toml -s 64K --time 3");
        let (succeeded, log) = start(&folder, words, library, &[2], None).finish();
        assert!(succeeded && log.contains("\nreduce_scatter_block "), "{log}");
    }
}

#[test]
fn what_cannot_be_tuned_is_explained() {
    let folder = tempdir().unwrap();
    written(&folder, "notes.txt", "my notes");
    for (words, message) in [
        ("tune -o new.toml", "name a launcher"),
        ("tune -o notes.txt -- true", "not a rules file to add to"),
        ("tune -o absent/new.toml -- true", "cannot write absent/new.toml"),
        ("tune -o new.toml --for . -- true", "holds no recording"),
        ("tune -o new.toml -- true", "no rank reported"),
    ] {
        let (code, _, stderr) = command(&folder, words);
        assert!(code == Some(1) && stderr.contains(message), "{words}: {stderr}");
    }
    let (succeeded, log) = start(&folder, "tune --open-mpi -o new.toml", Library::Mpich4, &[2], None).finish();
    assert!(!succeeded && log.matches("--open-mpi needs Open MPI").count() == 1);
    assert!(!folder.path().join("new.toml").exists());
}

#[test]
fn bench_follows_rules_and_marks_what_they_leave_to_the_host() {
    let folder = tempdir().unwrap();
    written(&folder, "my.toml", "[[rule]]\ncollective = 'bcast'\nsize = '<1KiB'\nalgorithm = 'host'\n");
    let (succeeded, log) =
        start(&folder, "bench --rules my.toml -c bcast -s 8,4K -t 1", Library::Ompi4, &[2], None).finish();
    let marked: Vec<_> =
        log.lines().filter(|line| line.starts_with("bcast")).map(|row| row.ends_with("rule my.toml:1")).collect();
    assert!(succeeded && marked == [true, false] && log.contains("not in the mean"));
}
