//! `allround run` leaves its command alone, whatever the command and the surroundings are. No MPI is involved.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Lines, Read};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use tempfile::{TempDir, tempdir};

use crate::harness::{Build, allround};
use crate::reports::assert_says;

fn run(folder: &TempDir, flags: &[&str], script: &str) -> Command {
    let mut command = allround();
    command.current_dir(folder).arg("run").args(flags).args(["--", "sh", "-c", script]);
    command
}

/// The output and the errors of a command that must succeed.
fn outputs(command: &mut Command) -> (String, String) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn input_output_and_status_are_the_commands() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("input"), b"\xff\0text").unwrap();
    let input = File::open(folder.path().join("input")).unwrap();
    let output = run(&folder, &[], "cat; echo own >&2; exit 7").stdin(input).output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(7), &b"\xff\0text"[..]));
    assert!(output.stderr.starts_with(b"own\nallround: no rank was seen"));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1, "a folder with no recording is left behind");

    for signal in [libc::SIGKILL, libc::SIGTERM, libc::SIGPIPE, libc::SIGSEGV] {
        let status = run(&folder, &[], &format!("ulimit -c 0; kill -{signal} $$")).output().unwrap().status;
        assert_eq!(status.signal(), Some(signal));
    }
    for (program, code) in [("./missing", 127), ("./input", 126)] {
        assert_eq!(allround().current_dir(&folder).args(["run", program]).output().unwrap().status.code(), Some(code));
    }
    let full = File::options().write(true).open("/dev/full").unwrap();
    assert_eq!(run(&folder, &[], "exit 5").stderr(full).status().unwrap().code(), Some(5));
}

#[test]
fn ignored_and_blocked_signals_are_inherited() {
    let folder = tempdir().unwrap();
    for settings in [&[][..], &["--ignore-signal=PIPE,HUP,CHLD", "--block-signal=USR1"]] {
        let state = |wrapper: &[&str]| {
            let mut command = Command::new("env");
            command.current_dir(&folder).env("XDG_CACHE_HOME", folder.path()).args(settings).args(wrapper);
            outputs(command.args(["grep", "^Sig[BI]", "/proc/self/status"])).0
        };
        assert_eq!(state(&[env!("CARGO_BIN_EXE_allround"), "run", "--"]), state(&[]));
    }
}

struct Listener {
    wrapper: Child,
    program: i32,
    lines: Lines<BufReader<ChildStdout>>,
    _folder: TempDir,
}

impl Listener {
    fn start() -> Self {
        let (folder, mut command) = (tempdir().unwrap(), allround());
        command.current_dir(&folder).arg("run").arg(Build::without_mpi("signals.c").compile()).process_group(0);
        let mut wrapper = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(wrapper.stdout.take().unwrap()).lines();
        let program = lines.next().unwrap().unwrap().parse().unwrap();
        Self { wrapper, program, lines, _folder: folder }
    }

    fn signal(&self, signal: i32, whole_group: bool) {
        let pid = self.wrapper.id() as i32;
        // SAFETY: a plain system call, aimed at our own child or its group.
        assert_eq!(unsafe { libc::kill(if whole_group { -pid } else { pid }, signal) }, 0);
    }

    fn hear(&mut self) -> Option<String> {
        self.lines.next().map(Result::unwrap)
    }
}

#[test]
fn a_signal_arrives_once_whether_it_was_sent_to_us_or_to_the_group() {
    let mut listener = Listener::start();
    for whole_group in [false, true, false, true] {
        listener.signal(libc::SIGRTMIN(), whole_group);
        assert_eq!(listener.hear().unwrap(), "queued");
        listener.signal(libc::SIGINT, whole_group);
        assert_eq!(listener.hear().unwrap(), "interrupt");
        // Signals of one kind that are pending together merge, as they would without us.
        std::thread::sleep(std::time::Duration::from_millis(200));
    }
    listener.signal(libc::SIGTERM, false);
    assert_eq!((listener.hear(), listener.wrapper.wait().unwrap().code()), (None, Some(42)));
}

#[test]
fn the_program_stops_goes_on_and_dies_with_us() {
    use rustix::process::{Pid, WaitOptions, waitpid};
    let mut listener = Listener::start();
    listener.signal(libc::SIGTSTP, false);
    let (_, status) = waitpid(Some(Pid::from_child(&listener.wrapper)), WaitOptions::UNTRACED).unwrap().unwrap();
    assert!(status.stopped());
    assert_says(&fs::read_to_string(format!("/proc/{}/status", listener.program)).unwrap(), "T (stopped)");
    listener.signal(libc::SIGCONT, false);
    listener.signal(libc::SIGINT, false);
    assert_eq!(listener.hear().unwrap(), "interrupt");

    // The pipe closes only when every process that we started is gone, and the program would outlive the test.
    let start = std::time::Instant::now();
    listener.wrapper.kill().unwrap();
    listener.wrapper.stderr.take().unwrap().read_to_end(&mut Vec::new()).unwrap();
    assert!(start.elapsed().as_secs() < 50, "the program ended only by its own alarm");
    listener.wrapper.wait().unwrap();
}

#[test]
fn flags_become_variables_and_the_users_preload_stays() {
    let folder = tempdir().unwrap();
    let script = "echo $ALLROUND_OUTPUT $ALLROUND_OBSERVE $ALLROUND_TRACE $ALLROUND_ALGORITHM $LD_PRELOAD";
    let flags = ["-o", "out", "--observe", "--trace", "--algorithm", "allreduce=ring"];
    let (output, _) = outputs(run(&folder, &flags, script).env("LD_PRELOAD", "libm.so.6"));
    let place = folder.path().canonicalize().unwrap();
    assert_says(&output, &format!("{}/out 1 1 allreduce=ring libm.so.6:/", place.display()));
    let (output, _) = outputs(run(&folder, &[], script).env("ALLROUND_OUTPUT", "").env("ALLROUND_OBSERVE", "0"));
    assert_says(&output, "/allround-1 /");

    let output = run(&folder, &["--algorithm", "allreduce=rink"], "echo started").output().unwrap();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0));
    assert_says(&String::from_utf8_lossy(&output.stderr), "ring");
}

#[test]
fn nccl_gets_our_plugins_unless_the_user_has_chosen_others() {
    let (folder, plugin) = (tempdir().unwrap(), Build::without_mpi("unknown_mpi.c").shared().compile());
    let rules = folder.path().join("rules.toml");
    fs::write(&rules, "[[nccl]]\ncollective = \"allreduce\"\nalgorithm = \"ring\"\n").unwrap();
    let (ours, rules) = (plugin.to_str().unwrap(), ("ALLROUND_RULES", rules.to_str().unwrap()));
    let plugins = |flags: &[&str], variables: &[(&str, &str)]| {
        let mut command = run(&folder, flags, "echo ${NCCL_PROFILER_PLUGIN:--} ${NCCL_TUNER_PLUGIN:--}");
        command.env_remove("NCCL_PROFILER_PLUGIN").env_remove("NCCL_TUNER_PLUGIN").env("ALLROUND_NCCL_LIBRARY", ours);
        let (output, errors) = outputs(command.envs(variables.iter().copied()));
        (output.trim_end().replace(ours, "ours"), errors.contains("is set and is left alone"))
    };
    assert_eq!(plugins(&[], &[]), ("ours -".into(), false));
    assert_eq!(plugins(&[], &[rules]), ("ours ours".into(), false));
    assert_eq!(plugins(&["--observe"], &[rules]), ("ours -".into(), false));
    assert_eq!(plugins(&[], &[rules, ("NCCL_PROFILER_PLUGIN", "inspector")]), ("inspector ours".into(), true));
    assert_eq!(plugins(&[], &[rules, ("ALLROUND_NCCL_LIBRARY", "off")]), ("- -".into(), false));
}

#[test]
fn an_earlier_recording_is_never_touched() {
    let folder = tempdir().unwrap();
    let record = |flags: &[&str]| outputs(&mut run(&folder, flags, r#"echo $$ >>"$ALLROUND_OUTPUT/0.allround""#)).1;
    fs::create_dir(folder.path().join("out")).unwrap();
    fs::write(folder.path().join("out/0.allround"), "made without run\n").unwrap();
    fs::write(folder.path().join("allround-2"), "not a folder").unwrap();
    assert_says(&record(&["-o", "out"]), "out holds an earlier run; recording in out/run-2");
    for flags in [&["-o", "out"][..], &[], &[]] {
        record(flags);
    }
    for place in ["out", "out/run-2", "out/run-3", "allround-1", "allround-3"] {
        assert_eq!(fs::read_to_string(folder.path().join(place).join("0.allround")).unwrap().lines().count(), 1);
    }
    assert_eq!(fs::metadata(folder.path().join("allround-1")).unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn trouble_with_the_folder_or_the_library_never_stops_the_command() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("file"), "").unwrap();
    let (output, errors) = outputs(&mut run(&folder, &["-o", "file/out"], "echo ${ALLROUND_OUTPUT-unset}"));
    assert_eq!((output.as_str(), errors.lines().count()), ("unset\n", 1));
    assert_says(&errors, "cannot record in file/out");

    for (library, reason) in [("missing.so", "No such file"), ("file", "too short"), ("a b.so", "a space")] {
        let (output, errors) = outputs(run(&folder, &[], "echo ${LD_PRELOAD-unset}").env("ALLROUND_LIBRARY", library));
        assert_eq!((output.as_str(), errors.lines().count()), ("unset\n", 1));
        assert_says(&errors, "the library cannot be preloaded");
        assert_says(&errors, reason);
    }
}

#[test]
fn the_library_is_unpacked_wherever_that_is_safe() {
    let folder = tempdir().unwrap();
    let unpacked = |cache: &str, output: &str| {
        let mut command =
            run(&folder, &["-o", output], "grep -q liballround /proc/$$/maps && printf %s ${LD_PRELOAD%%:*}");
        command.env_remove("ALLROUND_LIBRARY").env("XDG_CACHE_HOME", cache).env("TMPDIR", folder.path());
        outputs(&mut command).0
    };
    let library = unpacked("cache", "out");
    assert_says(&library, "/cache/allround/");
    fs::write(&library, "damaged").unwrap();
    assert_eq!(unpacked("cache", "out"), library);

    fs::set_permissions(Path::new(&library).parent().unwrap(), fs::Permissions::from_mode(0o777)).unwrap();
    assert_says(&unpacked("cache", "out"), "/out/.library/");
    assert_says(&unpacked("a cache", "an output"), &format!("/allround-{}/", rustix::process::geteuid().as_raw()));
}

#[test]
fn a_static_program_is_the_reason_that_no_rank_was_seen() {
    let (folder, program) = (tempdir().unwrap(), Build::without_mpi("signals.c").flag("-static").compile());
    let (_, errors) = outputs(run(&folder, &[], "true").arg(program));
    assert_says(&errors, "signals is statically linked");
}

#[test]
fn torchruns_of_one_job_share_a_folder_and_those_of_the_next_take_another() {
    let folder = tempdir().unwrap();
    let torchrun = folder.path().join("torchrun");
    fs::write(&torchrun, "#!/bin/sh\necho $ALLROUND_OUTPUT\n").unwrap();
    fs::set_permissions(&torchrun, fs::Permissions::from_mode(0o755)).unwrap();
    let place = |flags: &str| {
        let mut command = allround();
        command.current_dir(&folder).args(["run", "-o", "out", "--"]).arg(&torchrun).args(flags.split(' '));
        outputs(&mut command).0.trim_end().rsplit('/').next().unwrap().to_owned()
    };
    let nodes = ["--nnodes 2 --node-rank 1 --master-addr a x.py", "--nnodes=2 --node_rank=0 --master-addr a x.py"];
    assert_eq!([nodes[0], nodes[1], nodes[0], nodes[1]].map(place), ["out", "out", "run-2", "run-2"]);
    assert_eq!(["--nnodes 1:2 --rdzv-id 7 x.py", "--nnodes 1:2 --rdzv-id 8 x.py"].map(place), ["run-3", "run-4"]);
}
