//! The plugin under NVIDIA's own library, with a stand-in for CUDA that knows how long each kernel really took.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::hangs::wait_to_see;
use crate::harness::{Build, Job, Run, source, tool};
use crate::reports::{assert_says, line_of};

struct Release {
    version: String,
    library: PathBuf,
    stand_in: PathBuf,
}

/// `ALLROUND_TEST_NCCL` lists others than the usual one.
static RELEASES: LazyLock<Vec<Release>> = LazyLock::new(|| {
    std::env::var("ALLROUND_TEST_NCCL").unwrap_or("2.28.9".into()).split(',').map(Release::new).collect()
});

impl Release {
    fn new(version: &str) -> Self {
        let python = tool(&format!("nccl-{version}/lib")).read_dir().unwrap().next().unwrap().unwrap().path();
        let library = python.join("site-packages/nvidia/nccl/lib/libnccl.so.2");
        let output = Command::new("gdb")
            .args(["-nx", "-batch", "-x"])
            .arg(source("rig_layouts.py"))
            .arg(&library)
            .output()
            .unwrap();
        let layouts = String::from_utf8(output.stdout).unwrap();
        assert!(layouts.contains("LAUNCH_hStream"), "{}", String::from_utf8_lossy(&output.stderr));
        let macros = layouts
            .lines()
            .filter_map(|line| line.strip_prefix("#define "))
            .map(|it| format!("-D{}", it.replacen(' ', "=", 1)));
        // The aliases differ from their functions in arguments that nobody reads.
        let build =
            Build::without_mpi("rig_cuda.cc").shared().flag("-Wl,-soname,libcuda.so.1").flag("-Wno-attribute-alias");
        Self { version: version.into(), library, stand_in: macros.fold(build, Build::flag).compile() }
    }

    /// `every` is the value of `ALLROUND_NCCL_SAMPLE`.
    fn job(&self, ranks: u32, case: &str, every: &str) -> Job {
        let job = Job::without_launcher(tool("python/bin/python")).arg("-B").arg(source("rig_job.py"));
        job.args([&self.library, &self.stand_in]).args([&ranks.to_string(), case]).env("ALLROUND_NCCL_SAMPLE", every)
    }

    /// It has neither events for calls, nor kernel events that can be used.
    fn is_old(&self) -> bool {
        self.version.starts_with("2.27")
    }
}

/// The sum of a figure that each rank has printed.
fn truth(run: &Run, figure: &str) -> f64 {
    let lines = run.assert_success().stdout.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    lines.map(|line| line[figure].as_f64().unwrap()).sum()
}

fn kernel_seconds(report: &Value) -> f64 {
    report["functions"].as_array().unwrap().iter().map(|row| row["seconds"].as_f64().unwrap()).sum()
}

#[test]
fn a_late_gpu_is_named_with_the_line_of_the_script() {
    for release in &*RELEASES {
        let run = release.job(2, "late_gpu", "").run();
        let report = run.assert_success().report().json;
        let site = &report["sites"][0];
        assert_eq!(
            json!([site["function"], site["calls"], site["bytes_sent"]]),
            json!(["ncclAllReduce", 60, 60 * 4 * 4096])
        );
        if release.is_old() {
            assert_says(&run.stderr, "allround: the recording cannot tell what communication costs");
            continue;
        }
        assert_says(&run.stderr, "allround: rank 1 is late");
        assert_eq!(site["line"], line_of("rig_job.py", "allreduce"));
        assert_eq!(site["callers"].as_array().unwrap()[..3], ["allreduce", "steps", "late_gpu"]);
    }
}

#[test]
fn kernel_times_are_true_within_their_stated_error() {
    for (release, every) in RELEASES.iter().filter(|it| !it.is_old()).flat_map(|it| [(it, ""), (it, "1")]) {
        let run = release.job(2, "many_steps", every).run();
        let (true_seconds, report) = (truth(&run, "seconds"), run.report().json);
        let counts =
            ["timed_calls", "estimated_calls", "untimed_calls"].map(|key| report["nccl"][key].as_u64().unwrap());
        // These calls come seldom enough for a release that cannot skip any to time them all.
        let times_all = every == "1" || *release.version >= *"2.31";
        assert!(
            if times_all { counts == [1200, 0, 0] } else { (190..200).contains(&counts[0]) && counts[2] == 0 },
            "{counts:?}"
        );
        let error = report["nccl"]["sampling_error_seconds"].as_f64().unwrap().max(0.2 * true_seconds);
        assert!((kernel_seconds(&report) - true_seconds).abs() <= error, "the truth is {true_seconds} s");
    }
}

#[test]
fn a_graph_is_left_as_it_is_unless_every_operation_is_to_be_timed() {
    for release in &*RELEASES {
        let run = release.job(2, "graph", "").run();
        // The old release does not say that a call is being captured.
        let calls = if release.is_old() { 102 } else { 2 };
        assert_eq!((truth(&run, "host_callbacks"), run.report().calls("ncclAllReduce")), (0.0, calls));
        assert!(!run.stderr.contains("100% compute"));
        if !release.is_old() {
            assert_says(&run.stderr, "their replays are not counted");
            let run = release.job(2, "graph", "1").run();
            assert_eq!((truth(&run, "host_callbacks"), run.report().calls("ncclAllReduce")), (100.0, 302));
        }
    }
}

#[test]
fn calls_that_upset_nccls_count_harm_nothing_and_add_no_time() {
    let cases = [(4, "uneven"), (2, "after_all_to_all"), (2, "after_capture"), (2, "after_broadcast")];
    for (release, (ranks, case)) in RELEASES.iter().flat_map(|it| cases.map(|case| (it, case))) {
        for every in ["", "1"] {
            let run = release.job(ranks, case, every).run();
            let (true_seconds, report) = (truth(&run, "seconds"), run.report().json);
            assert!(kernel_seconds(&report) <= 1.2 * true_seconds, "the truth is {true_seconds} s");
            assert!(report["nccl"]["is_mostly_untimed"] == true || kernel_seconds(&report) > 0.0);
        }
    }
}

#[test]
fn without_kernel_times_a_straggler_is_found_from_the_calls() {
    for release in &*RELEASES {
        let run = release.job(2, "late_host", "").run();
        assert_says(&run.assert_success().stderr, "allround: rank 1 is late by ");
        assert_says(&run.stderr, "the evidence is when each rank made its calls");
    }
}

#[test]
fn a_hang_is_found_whatever_the_kernel_events_say() {
    for release in &*RELEASES {
        let cases = [("hang", ""), ("hang", "1"), ("hang_in_graph", "1")];
        for (case, every) in cases.into_iter().take(if release.is_old() { 1 } else { 3 }) {
            let mut job = release.job(2, case, every).spawn();
            // On a busy machine, rank 1 may be late for an earlier call too.
            let away = job.folder().join("away-1");
            job.wait_until("rank 1 stays away", || away.exists());
            let text = wait_to_see(&mut job, "stuck", "Verdict: rank 1 never arrived at ncclAllReduce");
            assert!(
                release.is_old()
                    || text
                        .contains(&format!("after ncclAllReduce at rig_job.py:{}", line_of("rig_job.py", "allreduce"))),
                "{text}"
            );
        }
    }
}

#[test]
fn a_plugin_of_the_site_is_left_in_place() {
    let tap = Build::without_mpi("nccl_tap.c").shared().compile();
    for (name, words) in [
        ("libnccl-profiler.so", "NCCL loads "),
        ("libnccl-net.so", "the net plugin "),
        ("nccl.conf", "nccl.conf sets "),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let contents =
            if name == "nccl.conf" { b"NCCL_PROFILER_PLUGIN=theirs\n".into() } else { std::fs::read(&tap).unwrap() };
        std::fs::write(folder.path().join(name), contents).unwrap();
        let job = Job::without_launcher("sh")
            .args(["-c", "echo \"[$NCCL_PROFILER_PLUGIN]\""])
            .env("LD_LIBRARY_PATH", folder.path());
        let run = job.env("NCCL_CONF_FILE", folder.path().join("nccl.conf")).run();
        assert_eq!(run.assert_success().stdout, "[]\n");
        assert_says(&run.stderr, words);
    }
}

#[test]
fn a_command_that_uses_gloo_and_nccl_gets_one_report() {
    let script = r#""$0" -B "$1" gloo 2 slow_loader; shift; exec "$@""#;
    let Release { library, stand_in, .. } = &RELEASES[0];
    let job = Job::without_launcher("sh")
        .args(["-ec", script])
        .arg(&crate::torch::pythons()[0])
        .arg(source("torch_faults.py"));
    let job = job.arg(tool("python/bin/python")).arg("-B").arg(source("rig_job.py")).args([library, stand_in]);
    let run = job.args(["2", "late_gpu"]).run();
    assert_says(&run.assert_success().stderr, "more than the others in __getitem__");
    assert_says(&run.stderr, "\n  also       in ");
    assert_eq!(run.inspect("report", &[]).matches("== Job").count(), 2);
}
