//! A rank's file stays its own and readable, whatever becomes of the process.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use allround_record::*;

use crate::{barrier, read, send, site, start, total};

#[test]
fn files_are_private_and_never_replaced() {
    let directory = tempfile::tempdir().unwrap();
    let output = directory.path().join("new folder");
    let options = Options { job: Some(1), ranks: 1, ..Options::default() };
    let first = Recorder::create(&output, &options).unwrap();
    first.enter(&Call::new(Function::Wait, site(0))).leave();
    let second = Recorder::create(&output, &options).unwrap();
    assert_eq!((read(&first).rows.len(), read(&second).rows.len(), files_in(&output).unwrap().len()), (1, 0, 2));
    let (file, folder) = (first.path().metadata().unwrap(), output.metadata().unwrap());
    assert_eq!((file.permissions().mode() & 0o777, folder.permissions().mode() & 0o777), (0o600, 0o700));
    assert!(Recorder::create(first.path(), &options).is_err());
}

#[test]
fn a_panic_turns_recording_off() {
    let (_directory, recorder) = start(Options::default());
    let call = Call::new(Function::Wait, site(0));
    recorder.enter(&call).leave();
    assert_eq!(recorder.guard(|| panic!("a bug")), None::<()>);
    recorder.enter(&call).leave();
    recorder.end(Ending::Finalized);
    let recording = read(&recorder);
    assert_eq!((recording.failed, recording.rows[0].totals.calls, recording.ending), (true, 1, Ending::Finalized));
}

#[test]
fn a_forked_child_writes_nothing() {
    let (_directory, recorder) = start(Options::default());
    let call = Call::new(Function::Wait, site(0));
    let entered = recorder.enter(&call);
    // SAFETY: the child only uses the recorder, which then neither locks nor allocates, and leaves without unwinding.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            entered.leave();
            recorder.enter(&call).leave();
            recorder.end(Ending::Finalized);
            libc::_exit(0);
        }
        let mut status = -1;
        assert_eq!((libc::waitpid(child, &raw mut status, 0), status), (child, 0));
    }
    let recording = read(&recorder);
    assert_eq!((recording.rows.len(), recording.in_progress.len(), recording.ending), (0, 1, Ending::Unfinished));
}

/// The test runs itself again as the rank that it kills.
#[test]
fn a_rank_can_be_read_while_it_runs_and_after_a_kill() {
    if let Some(directory) = std::env::var_os("RECORD_UNTIL_KILLED") {
        let recorder = Recorder::create(directory.as_ref(), &Options { ranks: 4, ..Options::default() }).unwrap();
        let (world, started) = (recorder.communicator(1, "", &[0, 1]), Instant::now());
        eprintln!("recording");
        for turn in (0..).take_while(|_| started.elapsed() < Duration::from_secs(30)) {
            recorder.enter(&send(world, 1, turn, 8)).leave();
            recorder.enter(&barrier(world, site(turn as usize % 100))).leave();
            recorder.free(recorder.communicator(2 + u64::from(turn), "short-lived", &[0, turn % 4]));
        }
        return;
    }
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..25 {
        // There the file is mapped, whatever the machine's other file systems.
        let directory = tempfile::tempdir_in("/dev/shm").unwrap();
        let mut rank = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "survival::a_rank_can_be_read_while_it_runs_and_after_a_kill", "--nocapture"])
            .env("RECORD_UNTIL_KILLED", directory.path())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        BufReader::new(rank.stderr.take().unwrap()).read_line(&mut String::new()).unwrap();
        let path = &files_in(directory.path()).unwrap()[0];
        let live = Recording::read(path);
        std::thread::sleep(Duration::from_micros(random.u64(..20_000)));
        rank.kill().unwrap();
        rank.wait().unwrap();

        let (live, dead) = (live.unwrap(), Recording::read(path).unwrap());
        assert_eq!((live.liveness, live.pid), (Liveness::Running, rank.id()));
        assert_eq!((dead.liveness, dead.ending), (Liveness::Gone, Ending::Unfinished));
        let (sends, barriers) = (total(&dead, Function::Send), total(&dead, Function::Barrier));
        let to_peer = dead.peers.first().map_or(0, |peer| peer.messages_sent);
        for count in [barriers.calls, sends.bytes_sent / 8, to_peer] {
            assert!(sends.calls.abs_diff(count) <= 1, "only the last call may be counted in part");
        }
        assert!(dead.events.iter().all(|event| event.bytes_sent == 8 * u64::from(event.function == Function::Send)));
    }
}
