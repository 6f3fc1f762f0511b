//! The recorder cannot harm its process. Each test runs itself again as a rank, so as to have a process to itself.

use std::os::unix::fs::MetadataExt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use allround_record::*;
use rustix::process::{Resource, Rlimit, setrlimit};
use tempfile::TempDir;

#[global_allocator]
static HEAP: allround_guest::Heap = allround_guest::Heap;

const FOLDER: &str = "ALLROUND_TEST_RANK_FOLDER";

/// In the test's own process it returns what the rank left behind. `mapped` says whether the file may be mapped.
fn as_rank(test: &str, mapped: bool, rank: impl FnOnce(&Path)) -> (TempDir, ExitStatus) {
    if let Some(folder) = std::env::var_os(FOLDER) {
        rank(folder.as_ref());
        std::process::exit(0);
    }
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", test, "--nocapture"]).env(FOLDER, folder.path());
    let output = command.env("ALLROUND_MAP_RECORDING", if mapped { "1" } else { "0" }).output().unwrap();
    eprintln!("{}", String::from_utf8_lossy(&output.stderr));
    (folder, output.status)
}

fn create(folder: &Path) -> Recorder {
    Recorder::create(folder, &Options { ranks: 4, ..Options::default() }).unwrap()
}

fn wait(recorder: &Recorder, site: usize) {
    recorder.enter(&Call::new(Function::Wait, Site::returning_to(create as *const () as usize + site))).leave();
}

fn only_file(folder: &Path) -> PathBuf {
    files_in(folder).unwrap().remove(0)
}

fn calls(recording: &Recording) -> u64 {
    recording.rows.iter().map(|row| row.totals.calls).sum()
}

fn eventually(what: &str, holds: impl Fn() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(60), "never {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn address_space() -> u64 {
    let status = std::fs::read_to_string("/proc/self/statm").unwrap();
    status.split(' ').next().unwrap().parse::<u64>().unwrap() * rustix::param::page_size() as u64
}

fn limit(resource: Resource, most: u64) {
    setrlimit(resource, Rlimit { current: Some(most), maximum: None }).unwrap();
}

#[test]
fn a_mapped_file_has_all_its_blocks() {
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let file = create(folder.path()).path().metadata().unwrap();
    assert!(file.blocks() * 512 >= file.len());
}

#[test]
fn a_file_that_is_not_mapped_starts_small_and_is_written_while_the_rank_runs_and_when_it_exits() {
    let test = "a_file_that_is_not_mapped_starts_small_and_is_written_while_the_rank_runs_and_when_it_exits";
    let (folder, status) = as_rank(test, false, |folder| {
        let recorder = Recorder::create(folder, &Options { ranks: 100_000, ..Options::default() }).unwrap();
        recorder.communicator(1, "world", &Vec::from_iter(0..100_000));
        wait(&recorder, 0);
        eventually("written", || calls(&Recording::read(recorder.path()).unwrap()) == 1);
        assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains(folder.to_str().unwrap()));
        assert!(recorder.path().metadata().unwrap().blocks() * 512 <= 64 << 10);
        (0..1000).for_each(|site| wait(&recorder, site));
        std::process::exit(0);
    });
    let recording = Recording::read(&only_file(folder.path())).unwrap();
    assert_eq!((status.code(), calls(&recording), recording.ending), (Some(0), 1001, Ending::Unfinished));
}

#[test]
fn a_file_that_can_no_longer_be_written_harms_nobody_and_stays_readable() {
    let (folder, status) =
        as_rank("a_file_that_can_no_longer_be_written_harms_nobody_and_stays_readable", false, |folder| {
            let recorder = create(folder);
            wait(&recorder, 0);
            recorder.flush().unwrap();
            limit(Resource::Fsize, 0);
            (0..1000).for_each(|site| wait(&recorder, site));
            recorder.end(Ending::Finalized);
        });
    assert_eq!((status.code(), calls(&Recording::read(&only_file(folder.path())).unwrap())), (Some(0), 1));
}

#[test]
fn the_thread_ends_with_the_recording_and_starts_again_with_it() {
    let (_, status) = as_rank("the_thread_ends_with_the_recording_and_starts_again_with_it", true, |folder| {
        let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
        let before = threads();
        let recorder = create(folder);
        for _ in 0..3 {
            assert_eq!(threads(), before + 1);
            recorder.end(Ending::Finalized);
            eventually("ended", || threads() == before);
            recorder.end(Ending::Unfinished);
        }
    });
    assert!(status.success());
}

#[test]
fn little_address_space_is_taken_and_running_out_of_it_only_stops_the_recording() {
    let test = "little_address_space_is_taken_and_running_out_of_it_only_stops_the_recording";
    let (folder, status) = as_rank(test, true, |folder| {
        let before = address_space();
        limit(Resource::As, before + (1 << 30));
        let recorder = create(folder);
        wait(&recorder, 0);
        let seen = || u64::from_le_bytes(std::fs::read(recorder.path()).unwrap()[8 * 25..][..8].try_into().unwrap());
        let once = seen();
        eventually("watched", || seen() > once);
        assert!(address_space() - before < 16 << 20, "{} bytes", address_space() - before);
        limit(Resource::As, address_space());
        while !allround_guest::Heap::is_exhausted() {
            std::mem::forget(std::hint::black_box(Vec::<u8>::with_capacity(1000)));
        }
        (1..100).for_each(|site| wait(&recorder, site));
        recorder.communicator(1, "late", &[0, 1]);
        recorder.end(Ending::Finalized);
    });
    let recording = Recording::read(&only_file(folder.path())).unwrap();
    assert_eq!((status.code(), calls(&recording), recording.failed), (Some(0), 1, true));
}

#[test]
fn a_call_that_is_unwound_is_over() {
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let recorder = create(folder.path());
    let call = Call { size: Some(8), sent: 8, ..Call::new(Function::Send, Site::UNKNOWN) };
    let unwound = catch_unwind(AssertUnwindSafe(|| {
        let _entered = recorder.enter(&call);
        resume_unwind(Box::new(()));
    }));
    let recording = Recording::read(recorder.path()).unwrap();
    assert!(unwound.is_err() && recording.in_progress.is_empty());
    assert_eq!((calls(&recording), recording.rows[0].totals.bytes_sent), (1, 0));
}
