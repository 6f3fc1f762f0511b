//! Real programs in each language, which load `examples/probe.rs`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(name)
}

/// Cargo builds examples for some ways of running tests and not for others.
static PROBE: LazyLock<PathBuf> = LazyLock::new(|| {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("probe");
    let arguments = ["build", "--quiet", "--offline", "--package", "allround-stack", "--example", "probe"];
    output(Command::new(env!("CARGO")).args(arguments).arg("--target-dir").arg(&target));
    target.join("debug/examples/libprobe.so")
});

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn limited(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new("timeout");
    command.args(["-k", "2", "120"]).arg(program.as_ref());
    command
}

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// Stripped, so that only `.eh_frame` and the exported names are left.
    fn compile(&self, compiler: &str, name: &str, options: &[&str]) -> PathBuf {
        let program = self.0.path().join(name.replace('.', "_"));
        let mut command = Command::new(compiler);
        command.current_dir(&self.0).args(["-s", "-rdynamic", "-pthread", "-o"]).arg(&program).arg(source(name));
        output(command.args(options).arg(&*PROBE).arg("-ldl"));
        program
    }

    fn spin(&self) -> String {
        self.compile("gcc", "spin.c", &["-O2", "-shared", "-fPIC"]).to_str().unwrap().into()
    }

    fn may_sample(&self) -> bool {
        Command::new(self.compile("gcc", "may_sample.c", &[])).status().unwrap().success()
    }
}

/// Each line as far as `main`.
fn stacks(text: &str) -> Vec<&str> {
    text.lines().map(|line| line.find(" main").map_or(line, |at| &line[..at + 5])).collect()
}

fn rounds(stacks: &[&str], rounds: usize) -> Vec<String> {
    let ages = (0..rounds).map(|round| if round == 0 { "new" } else { "known" });
    ages.flat_map(|age| stacks.iter().map(move |stack| format!("{age} {stack}"))).collect()
}

#[test]
fn callers_are_told_apart_through_frames_of_every_shape() {
    let longest = format!("wrapper left{}", " recursive".repeat(22));
    let expected = [
        "wrapper left main",
        "wrapper right main",
        "wrapper large main",
        "wrapper aligned main",
        "wrapper varying shallow main",
        "wrapper varying deep main",
        "wrapper left recursive recursive recursive main",
        &longest,
        // Of a coroutine there is only the return address.
        "?",
    ];
    for options in [&["-O0"][..], &["-O2"], &["-O3", "-fno-omit-frame-pointer", "-no-pie"]] {
        let folder = Folder::new();
        let program = folder.compile("gcc", "callers.c", options);
        for prelude in ["", "ulimit -s $(ulimit -Hs);"] {
            let text = output(limited("sh").args(["-c", &format!("{prelude} exec \"$0\"")]).arg(&program));
            let mut found = stacks(&text);
            assert!(found.pop().unwrap().starts_with("new wrapper right on_thread"), "{text}");
            assert_eq!(found, rounds(&expected, 3), "{options:?}");
        }
    }
}

#[test]
fn cxx_callers_are_told_apart_behind_a_virtual_call() {
    let folder = Folder::new();
    let text = output(&mut limited(folder.compile("g++", "callers.cc", &["-O2"])));
    let callers: Vec<_> = stacks(&text).iter().map(|line| line.split(' ').collect::<Vec<_>>()).collect();
    let found: Vec<_> = callers.iter().map(|words| format!("{} {}", words[0], words[2..].join(" "))).collect();
    let expected = ["_ZN8Pressure6updateEv _Z4stepR5Field main", "_ZN8Velocity6updateEv _Z4stepR5Field main"];
    assert_eq!(found, rounds(&expected, 2));
}

#[test]
fn fortran_callers_are_told_apart_above_automatic_arrays() {
    let folder = Folder::new();
    let options = ["-O1", "-fstack-arrays", "-fno-inline"];
    let text = output(&mut limited(folder.compile("gfortran", "callers.f90", &options))).replace("__fields_MOD_", "");
    assert_eq!(stacks(&text), rounds(&["exchange pressure ? main", "exchange velocity ? main"], 2));
}

/// `python3`, and those that `ALLROUND_TEST_PYTHONS` lists as `PATH` would.
fn pythons() -> Vec<PathBuf> {
    let more = std::env::var_os("ALLROUND_TEST_PYTHONS");
    more.iter().flat_map(std::env::split_paths).chain(["python3".into()]).collect()
}

#[test]
fn python_callers_are_those_that_the_interpreter_gives() {
    for python in pythons() {
        let text = output(limited(&python).arg(source("stacks.py")).arg(&*PROBE).arg("callers"));
        let lines: Vec<_> = text.lines().collect();
        assert_eq!(lines.len(), 20 * 6 * 2);
        for [expected, found] in lines.as_chunks().0 {
            let interpreted = |line: &str| line.split(' ').filter(|frame| frame.contains('@')).collect::<String>();
            assert_eq!(interpreted(found), interpreted(expected), "{python:?}");
        }
        // The interpreter specialises warm code, which may move a call within its line.
        assert!(lines.iter().filter(|line| line.starts_with("new")).count() <= 20, "{python:?}: {text}");
    }
}

struct Samples {
    access: String,
    /// The time, the weight, and the kind with the rest of the line.
    lines: Vec<(f64, f64, String)>,
}

impl Samples {
    fn of(command: &mut Command) -> Self {
        let text = output(command);
        let (access, rest) = text.split_once('\n').unwrap();
        let parse = |line: &str| {
            let [at, weight, rest] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
            (at.parse().unwrap(), weight.parse().unwrap(), rest.into())
        };
        Self { access: access.into(), lines: rest.lines().map(parse).collect() }
    }

    fn having(&self, parts: &[&str]) -> impl Iterator<Item = &(f64, f64, String)> {
        self.lines.iter().filter(|(.., text)| parts.iter().all(|part| text.contains(part)))
    }

    /// The bounds are wide, since a busy machine delays the drains.
    #[track_caller]
    fn assert_about(&self, seconds: f64, parts: &[&str]) {
        let found: f64 = self.having(parts).map(|(_, weight, _)| weight).sum();
        assert!((seconds * 0.5..=seconds * 1.5).contains(&found), "{found} s in {parts:?}: {:#?}", self.lines);
    }
}

#[test]
fn samples_show_where_a_thread_computes_and_sleeps() {
    let folder = Folder::new();
    let spin = folder.spin();
    // Without optimisation the sleeping frames need a frame pointer, which the kernel does not give.
    for (optimisation, arguments) in [("-O2", &[][..]), ("-O0", &[]), ("-O2", &["denied"])] {
        let samples = Samples::of(limited(folder.compile("gcc", "samples.c", &[optimisation, &spin])).args(arguments));
        samples.assert_about(1.2, &["Blocked false", "rest step main"]);
        samples.assert_about(0.6, &["Blocked true exchange step main"]);
        assert!(samples.lines.is_sorted_by_key(|(at, ..)| *at));
        if arguments.is_empty() && folder.may_sample() {
            assert_eq!(samples.access, "Granted");
            samples.assert_about(0.6, &["Running false spin forces step main"]);
            samples.assert_about(1.2, &["Running false spin chemistry step main"]);
            let first_in_chemistry = samples.having(&["chemistry"]).next().unwrap().0;
            assert!(first_in_chemistry > 0.45 && samples.having(&["forces"]).all(|(at, ..)| *at < first_in_chemistry));
        } else {
            assert_eq!((&*samples.access, samples.having(&["Running"]).count()), ("Denied", 0));
        }
    }
}

#[test]
fn samples_of_python_have_its_frames() {
    let folder = Folder::new();
    let spin = folder.spin();
    for python in pythons() {
        let samples = Samples::of(limited(&python).arg(source("stacks.py")).arg(&*PROBE).args(["samples", &spin]));
        assert!(samples.having(&["Interpreted false compute@stacks.py:", " samples@"]).count() > 5, "{python:?}");
        samples.assert_about(0.9, &["Blocked", " rest@stacks.py:", " samples@"]);
        let (joined, all) = (samples.having(&["Running false spin ", " native@"]), samples.having(&[" native@"]));
        assert!(all.count() > 5 && (joined.count() > 5) == folder.may_sample(), "{python:?}: {:#?}", samples.lines);
        assert_eq!(samples.having(&["spin ", "compute@"]).count(), 0);
    }
}

#[test]
fn unloading_and_forking_do_no_harm() {
    let folder = Folder::new();
    let samples = Samples::of(limited(folder.compile("gcc", "restless.c", &["-O2"])).arg(folder.spin()));
    assert_eq!(samples.having(&["Running"]).count() > 20, folder.may_sample());
}
