//! The report's other forms, read by the tools that they are for.

use std::fs;
use std::path::Path;
use std::process::Command;

use allround_record::files_in;
use serde_json::{Value, json};

use crate::harness::{Job, Library, Run, allround, source, tool};
use crate::reports::{assert_says, line_of};

/// The name that the program gives its communicator.
pub const AWKWARD: &str = "=<b id=\"injected\">\\</script>";

pub fn steady(flags: &[&str]) -> Run {
    let run = flags.iter().fold(Job::new(Library::Ompi4, 2, "straggler.c").arg("steady"), Job::flag).run();
    run.assert_success();
    run
}

pub fn read_back(form: &str, path: &Path) -> Value {
    let output = Command::new(tool("python/bin/python"))
        .arg("-B")
        .arg(source("read_exports.py"))
        .arg(form)
        .arg(path)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn perfetto_gets_every_traced_call_and_exact_counters() {
    for (flags, traced) in [(&["--trace"][..], true), (&[], false)] {
        let run = steady(flags);
        let path = run.folder().join("trace.pftrace");
        let output = allround().arg("report").arg(run.recording()).arg("--perfetto").arg(&path).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr).contains("were dropped"), !traced);
        let ranks = read_back("perfetto", &path);
        assert_says(ranks[1]["name"].as_str().unwrap(), "rank 1 (straggler on ");
        assert_eq!(ranks[0]["counters"], json!({"MPI Comm Send": 2_048_100, "MPI Comm Recv": 100}));
        assert_eq!(ranks[1]["counters"], json!({"MPI Comm Send": 100, "MPI Comm Recv": 2_048_100}));
        assert_eq!(ranks[0]["sites"]["MPI_Allreduce"], format!("straggler.c:{}", line_of("straggler.c", "guilty")));
        assert_eq!(ranks[0]["slices"]["MPI_Send"] == 500 && ranks[1]["slices"]["MPI_Allreduce"] == 25, traced);
    }
}

#[test]
fn metrics_tables_and_comparisons() {
    let (run, baseline) = (steady(&[]), steady(&["--observe"]));
    let path = run.folder().join("metrics.prom");
    fs::write(&path, run.inspect("report", &["--prometheus"])).unwrap();
    let samples = read_back("prometheus", &path);
    let value = |name: &str, label: &str, text: &str| {
        let mut samples = samples.as_array().unwrap().iter();
        samples.find(|sample| sample["name"] == name && sample[label] == text).unwrap()["value"].as_f64().unwrap()
    };
    assert_eq!(value("allround_engine_calls_total", "function", "MPI_Allreduce"), 50.0);
    assert_eq!(value("allround_pair_bytes_total", "from", "0"), 2_048_000.0);
    assert_eq!(value("allround_communicator_sent_bytes_total", "communicator", AWKWARD), 2_048_200.0);

    assert_says(&run.inspect("report", &["--csv"]), "\nMPI_Send,500,0,500,2048000,0,");
    assert_eq!(
        run.inspect("report", &["--csv", "--table", "pairs"]),
        "from,to,messages,bytes,job\n0,1,500,2048000,1\n"
    );
    let against = ["--against", baseline.recording().to_str().unwrap()];
    assert_says(&run.inspect("report", &against), "MPI_Allreduce at straggler.c:");
    assert_says(&run.inspect("report", &[against[0], against[1], "--csv"]), ",500,500,2048000,2048000,1\n");

    let recording = &files_in(run.recording()).unwrap()[0];
    assert!(
        !allround().arg("report").arg(run.recording()).arg("--html").arg(recording).output().unwrap().status.success()
    );
    run.report().assert_served(&["MPI_Allreduce"]);
}
