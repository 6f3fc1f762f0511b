//! Runs `nccl_host.c`, under `allround run` or with the plugin alone, and reads what it leaves.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::stream::Stream;
use crate::harness::{Build, Report, allround};

static HOST: LazyLock<PathBuf> = LazyLock::new(|| Build::without_mpi("nccl_host.c").compile());

pub static PLUGIN: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let mut command = allround();
    command.args(["run", "--", "printenv", "NCCL_PROFILER_PLUGIN"]).env_remove("NCCL_PROFILER_PLUGIN");
    let output = command.current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "there is no plugin: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end().into()
});

pub struct Host {
    command: Command,
    version: u8,
    folder: TempDir,
}

impl Host {
    pub fn recorded() -> Self {
        let mut command = allround();
        command.args(["run", "-o", "out", "--"]).arg(&*HOST);
        Self::of(command)
    }

    /// With nothing but NCCL's own variable.
    pub fn bare() -> Self {
        let mut command = Command::new(&*HOST);
        command.env_clear();
        Self::of(command).env("NCCL_PROFILER_PLUGIN", &*PLUGIN)
    }

    pub fn as_inspector() -> Self {
        Self::bare().env("NCCL_INSPECTOR_ENABLE", "1").env("NCCL_INSPECTOR_DUMP_DIR", "out")
    }

    fn of(mut command: Command) -> Self {
        let is_nccls = |name: &std::ffi::OsString| name.as_encoded_bytes().starts_with(b"NCCL_");
        std::env::vars_os().map(|(name, _)| name).filter(is_nccls).for_each(|name| _ = command.env_remove(name));
        // Only the real library can be sampled.
        command.env("ALLROUND_NCCL_SAMPLE", "1");
        Self { command, version: 5, folder: tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap() }
    }

    pub fn version(self, version: u8) -> Self {
        Self { version, ..self }
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn with_driver(self) -> Self {
        self.env("LD_PRELOAD", Build::without_mpi("nccl_mocks.c").shared().flag("-Wl,-soname,libcuda.so.1").compile())
    }

    pub fn file(self, name: &str, text: &str) -> Self {
        fs::write(self.folder.path().join(name), text).unwrap();
        self
    }

    pub fn spawn(mut self, streams: &[Stream]) -> Replay {
        self.command.current_dir(&self.folder).arg(self.version.to_string());
        for (rank, stream) in streams.iter().enumerate() {
            fs::write(self.folder.path().join(format!("stream.{rank}")), &stream.text).unwrap();
            self.command.arg(format!("stream.{rank}"));
        }
        let append = |name| File::options().append(true).create(true).open(self.folder.path().join(name)).unwrap();
        let child = self.command.stdout(append("stdout")).stderr(append("stderr")).spawn().unwrap();
        Replay { child, folder: self.folder, description: format!("{:?}", self.command) }
    }

    pub fn run(self, streams: &[Stream]) -> Replay {
        self.spawn(streams).finish()
    }
}

/// The host ends itself after a time. If a test fails, its output is printed and its folder kept.
pub struct Replay {
    child: Child,
    folder: TempDir,
    description: String,
}

impl Replay {
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn text(&self, name: impl AsRef<Path>) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn succeeds(&mut self) -> bool {
        self.child.wait().unwrap().success()
    }

    pub fn finish(mut self) -> Self {
        assert!(self.succeeds(), "the host failed");
        self
    }

    pub fn until(&mut self, what: &str, condition: impl Fn(&Self) -> bool) {
        while !condition(self) {
            assert_eq!(self.child.try_wait().unwrap(), None, "the host ended before {what}");
            thread::sleep(Duration::from_millis(40));
        }
    }

    pub fn terminate(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
        }
        let _ = self.child.wait();
    }

    /// The status of `allround WORDS...` in the host's folder, and its two outputs.
    pub fn attempt(&self, words: &[&str]) -> (bool, String, String) {
        let output = allround().args(words).current_dir(&self.folder).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        (output.status.success(), stdout, stderr)
    }

    #[track_caller]
    pub fn allround(&self, words: &[&str]) -> String {
        let (succeeded, stdout, stderr) = self.attempt(words);
        assert!(succeeded, "allround {words:?}: {stderr}");
        stdout
    }

    pub fn report(&self) -> Report {
        self.report_of("out")
    }

    pub fn report_of(&self, folder: &str) -> Report {
        Report { json: serde_json::from_str(&self.allround(&["report", folder, "--json"])).unwrap() }
    }

    pub fn files(&self, folder: &str, extension: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten().map(|entry| entry.unwrap().path());
        let mut files: Vec<_> = entries.filter(|path| path.extension().is_some_and(|it| it == extension)).collect();
        files.sort();
        files
    }

    /// The whole lines of all logs in a folder.
    pub fn lines(&self, folder: &str) -> Vec<Value> {
        let text: String = self.files(folder, "log").iter().map(|path| self.text(path)).collect();
        let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// One part of each line that the plugin wrote, where it has that.
    pub fn parts(&self, name: &str) -> Vec<Value> {
        self.lines("out").iter().filter_map(|line| line.get(name).cloned()).collect()
    }

    pub fn metrics(&self) -> String {
        self.files("out", "prom").iter().map(|path| self.text(path)).collect()
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        self.terminate();
        if thread::panicking() {
            self.folder.disable_cleanup(true);
            eprintln!("{}\n--- stdout\n{}--- stderr\n{}", self.description, self.text("stdout"), self.text("stderr"));
        }
    }
}

/// Calls, bytes sent and bytes received.
pub fn totals(report: &Report, function: &str) -> [u64; 3] {
    ["calls", "bytes_sent", "bytes_received"].map(|counter| report.count(function, counter))
}

#[track_caller]
pub fn assert_near(found: &Value, expected: f64) {
    assert!((found.as_f64().unwrap() - expected).abs() <= 1e-5 * expected, "{found} is not {expected}");
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
