//! Launches one job under a time limit, and keeps what it printed and recorded.

use super::{Build, Library, Report, source, tool};
use rustix::process::{Pid, Signal, kill_process};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, thread};
use tempfile::TempDir;

/// Generous, since it only has to end a hang, and the machine may be busy.
const TIME_LIMIT_SECONDS: u32 = 120;

/// The command under test, with a cache of its own and none of the user's settings.
pub fn allround() -> Command {
    isolated(env!("CARGO_BIN_EXE_allround"))
}

/// Any program, with the same settings.
pub fn isolated(program: &str) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"ALLROUND_") && !name.as_encoded_bytes().ends_with(b"_LIBRARY") {
            command.env_remove(name);
        }
    }
    command.env("XDG_CACHE_HOME", Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache")).stdin(Stdio::null());
    command
}

/// Jobs take turns, because ranks that compete for cores slow each other down a hundredfold.
pub fn wait_for_turn() -> Arc<File> {
    let lock = File::create(Path::new(env!("CARGO_TARGET_TMPDIR")).join("jobs.lock")).unwrap();
    lock.lock().unwrap();
    Arc::new(lock)
}

#[derive(Clone, Copy, PartialEq)]
enum Wrapping {
    Launcher,
    EachRank,
    None,
}

pub struct Job {
    /// `None` for a command that needs no launcher.
    library: Option<Library>,
    ranks: u32,
    words: Vec<OsString>,
    flags: Vec<OsString>,
    launcher_flags: Vec<OsString>,
    /// A command that runs all the rest.
    outer: Vec<OsString>,
    /// The ranks of each host, unless the job runs on this machine.
    slots: Vec<u32>,
    environment: Vec<(OsString, OsString)>,
    wrapping: Wrapping,
    seconds: u32,
    recording: Option<PathBuf>,
}

impl Job {
    /// A job of a C, Fortran or Python file in `programs/`.
    pub fn new(library: Library, ranks: u32, program: &str) -> Self {
        if program.ends_with(".py") {
            Self::of(library, ranks, tool("python/bin/python")).arg("-B").arg(source(program))
        } else if env::var_os("ALLROUND_TEST_VALGRIND").is_some() {
            // The hosts send bytes that they have not written.
            let flags = ["--quiet", "--undef-value-errors=no", "--fair-sched=yes", "--error-exitcode=97"];
            Self::of(library, ranks, "valgrind").args(flags).arg(Build::new(library, program).compile())
        } else {
            Self::of(library, ranks, Build::new(library, program).compile())
        }
    }

    /// A job of any executable.
    pub fn of(library: Library, ranks: u32, executable: impl AsRef<OsStr>) -> Self {
        Self { library: Some(library), ranks, ..Self::without_launcher(executable) }
    }

    pub fn without_launcher(executable: impl AsRef<OsStr>) -> Self {
        Self {
            library: None,
            ranks: 1,
            words: vec![executable.as_ref().into()],
            flags: Vec::new(),
            launcher_flags: Vec::new(),
            outer: Vec::new(),
            slots: Vec::new(),
            environment: Vec::new(),
            wrapping: Wrapping::Launcher,
            seconds: env::var("ALLROUND_TEST_SECONDS").map_or(TIME_LIMIT_SECONDS, |seconds| seconds.parse().unwrap()),
            recording: None,
        }
    }

    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.words.extend(arguments.into_iter().map(|argument| argument.as_ref().into()));
        self
    }

    /// Adds a flag of `allround run`.
    pub fn flag(mut self, flag: impl AsRef<OsStr>) -> Self {
        self.flags.push(flag.as_ref().into());
        self
    }

    pub fn launcher_flags(self, flags: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self { launcher_flags: flags.into_iter().map(Into::into).collect(), ..self }
    }

    /// Puts these words before `allround run` and the launcher.
    pub fn within(self, words: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self { outer: words.into_iter().map(Into::into).collect(), ..self }
    }

    /// Spreads the ranks over hosts of their own, so many on each.
    pub fn hosts(self, slots: &[u32]) -> Self {
        Self { slots: slots.to_vec(), ..self }
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.environment.push((name.into(), value.as_ref().into()));
        self
    }

    /// Runs `mpirun allround run -- program`, in place of `allround run -- mpirun program`.
    pub fn per_rank(self) -> Self {
        Self { wrapping: Wrapping::EachRank, ..self }
    }

    pub fn without_allround(self) -> Self {
        Self { wrapping: Wrapping::None, ..self }
    }

    pub fn time_limit(self, seconds: u32) -> Self {
        Self { seconds, ..self }
    }

    /// Records into this folder, in place of a fresh one.
    pub fn recording(self, folder: impl Into<PathBuf>) -> Self {
        Self { recording: Some(folder.into()), ..self }
    }

    pub fn run(self) -> Run {
        self.spawn().wait()
    }

    /// Starts the job. No other starts until it has ended, except through `spawn_beside`.
    pub fn spawn(self) -> Running {
        self.spawn_in_turn(wait_for_turn())
    }

    pub fn spawn_beside(self, other: &Running) -> Running {
        self.spawn_in_turn(other.turn.clone())
    }

    fn spawn_in_turn(self, turn: Arc<File>) -> Running {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let recording = self.recording.unwrap_or_else(|| folder.path().join("recording"));
        let wrapper = |command: &mut Command| {
            command.args([env!("CARGO_BIN_EXE_allround"), "run", "-o"]).arg(&recording).args(&self.flags).arg("--");
        };
        let mut command = isolated("timeout");
        command.args(["-k", "5", &self.seconds.to_string()]).args(&self.outer);
        if !self.slots.is_empty() {
            command.arg(source("hosts.sh")).arg(self.slots.len().to_string());
        }
        if self.wrapping == Wrapping::Launcher {
            wrapper(&mut command);
        }
        if let Some(library) = self.library {
            command.args(if self.slots.is_empty() {
                library.launcher()
            } else {
                library.launcher_for_hosts(&self.slots)
            });
            command.args(&self.launcher_flags).args(["-n", &self.ranks.to_string()]);
            library.set_environment(&mut command);
        }
        if self.wrapping == Wrapping::EachRank {
            wrapper(&mut command);
        }
        if !self.slots.is_empty() {
            command.env("UCX_TLS", "sm,self,tcp").env("I_MPI_FABRICS", "shm:ofi");
            // Debian turns off the one component that has windows over TCP.
            command.envs((self.library == Some(Library::Ompi4)).then_some(("OMPI_MCA_osc", "sm,pt2pt")));
        }
        command.args(self.words).envs(self.environment).current_dir(&folder);
        command.stdout(File::create(folder.path().join("stdout")).unwrap());
        command.stderr(File::create(folder.path().join("stderr")).unwrap());
        let deadline = Instant::now() + Duration::from_secs(self.seconds.into());
        let child = command.spawn().unwrap();
        let description =
            format!("{} on {} ranks: {command:?}", self.library.map_or("no MPI", Library::name), self.ranks);
        Running { child, deadline, turn, files: Arc::new(Files { description, folder, recording }) }
    }
}

/// What a job leaves. If the test fails, it is printed and kept.
struct Files {
    description: String,
    folder: TempDir,
    recording: PathBuf,
}

impl Files {
    fn text(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join(name)).unwrap_or_default()).into_owned()
    }
}

impl Drop for Files {
    fn drop(&mut self) {
        if thread::panicking() {
            self.folder.disable_cleanup(true);
            eprintln!("{}\n--- stdout\n{}--- stderr\n{}", self.description, self.text("stdout"), self.text("stderr"));
        }
    }
}

/// A job that has started. Dropping it ends the job.
pub struct Running {
    child: Child,
    deadline: Instant,
    turn: Arc<File>,
    files: Arc<Files>,
}

impl Running {
    /// The job's working folder.
    pub fn folder(&self) -> &Path {
        self.files.folder.path()
    }

    pub fn recording(&self) -> &Path {
        &self.files.recording
    }

    /// Waits until the text appears on standard output or standard error.
    pub fn wait_for_output(&mut self, text: &str) {
        let files = self.files.clone();
        self.wait_until(text, || files.text("stdout").contains(text) || files.text("stderr").contains(text));
    }

    /// Waits until so many ranks have printed `pid N`.
    pub fn pids(&mut self, ranks: usize) -> Vec<i32> {
        let files = self.files.clone();
        let pids = || -> Vec<_> {
            files.text("stdout").lines().filter_map(|line| line.strip_prefix("pid ")?.parse().ok()).collect()
        };
        self.wait_until("the process ids", || pids().len() == ranks);
        pids()
    }

    /// Polls the condition, and fails if the job ends before it holds.
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut() -> bool) {
        loop {
            let ended = self.child.try_wait().unwrap();
            if condition() {
                return;
            }
            assert_eq!(ended, None, "the job ended before: {what}");
            thread::sleep(Duration::from_millis(20));
        }
    }

    /// Sends SIGTERM as a scheduler would, and SIGKILL if that is not enough.
    pub fn terminate(mut self) -> Run {
        self.signal();
        self.wait()
    }

    /// Fails if it was the time limit that ended the job.
    pub fn wait(mut self) -> Run {
        let status = self.child.wait().unwrap();
        assert!(Instant::now() < self.deadline, "the job ran into its time limit");
        Run { status, stdout: self.files.text("stdout"), stderr: self.files.text("stderr"), files: self.files.clone() }
    }

    fn signal(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.signal();
        let _ = self.child.wait();
    }
}

/// A job that has ended. Any failure while this value lives shows the command and all its output.
pub struct Run {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    files: Arc<Files>,
}

impl Run {
    /// The job's working folder.
    pub fn folder(&self) -> &Path {
        self.files.folder.path()
    }

    pub fn recording(&self) -> &Path {
        &self.files.recording
    }

    #[track_caller]
    pub fn assert_success(&self) -> &Self {
        assert!(self.status.success(), "the job failed with {}", self.status);
        self
    }

    #[track_caller]
    pub fn assert_failure(&self) -> &Self {
        assert!(!self.status.success(), "the job should have failed");
        self
    }

    /// The output of `allround SUBCOMMAND RECORDING FLAGS...`, which must succeed.
    #[track_caller]
    pub fn inspect(&self, subcommand: &str, flags: &[&str]) -> String {
        let output = allround().arg(subcommand).arg(self.recording()).args(flags).output().unwrap();
        assert!(output.status.success(), "allround {subcommand}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub fn report(&self) -> Report {
        Report { json: serde_json::from_str(&self.inspect("report", &["--json"])).unwrap() }
    }
}
