//! The report's other forms, read by the tools that they are for.

use std::fs;
use std::path::Path;
use std::process::Command;

use allround_record::{EXTENSION, Recording, files_in};
use serde_json::{Value, json};

use crate::harness::{Job, Library, Run, allround, source, tool};
use crate::reports::{assert_says, line_of};

/// The name that the program gives its communicator.
const AWKWARD: &str = "=<b id=\"injected\">\\</script>";

fn steady(flags: &[&str]) -> Run {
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

/// What `probe_page.js` sees of the folder's page in Chromium.
fn browse(recording: &Path) -> Value {
    let scratch = tempfile::tempdir().unwrap();
    let page = scratch.path().join("report.html");
    assert!(allround().arg("report").arg(recording).arg("--html").arg(&page).status().unwrap().success());
    let probe = fs::read_to_string(source("probe_page.js")).unwrap();
    fs::write(&page, format!("{}<script>{probe}</script>", fs::read_to_string(&page).unwrap())).unwrap();

    let mut chromium = Command::new("timeout");
    chromium.args(["-k", "5", "120", "chromium", "--headless", "--disable-gpu", "--no-first-run", "--disable-sync"]);
    chromium.args(["--disable-background-networking", "--disable-component-update", "--disable-quic"]);
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", scratch.path().join("profile").display()));
    let output = chromium.args(["--window-size=1280,900", "--dump-dom"]).arg(&page).output().unwrap();
    let document = String::from_utf8_lossy(&output.stdout);
    let bytes = document
        .split_once("seen:")
        .and_then(|(_, rest)| serde_json::from_str::<Vec<u8>>(rest.split_once(":seen")?.0).ok());
    let bytes =
        bytes.unwrap_or_else(|| panic!("the probe did not finish: {}", String::from_utf8_lossy(&output.stderr)));
    let seen: Value = serde_json::from_slice(&bytes).unwrap();
    let checks = ["errors", "injected", "requests", "overflows", "zooms", "communicator"].map(|key| &seen[key]);
    assert_eq!(json!(checks), json!([[], 0, 0, false, true, AWKWARD]));
    seen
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

#[test]
fn the_page_works_in_a_browser_at_2_and_at_4096_ranks() {
    let run = steady(&[]);
    let seen = browse(run.recording());
    assert_says(seen["verdict"].as_str().unwrap(), "rank 1 is late");
    for (chart, tip) in [
        ("time", "rank 0 on "),
        ("late", "rank 1 on "),
        ("matrix", "rank 0 to rank 1\n2.05 MB, 500 messages"),
        ("bandwidth", "MPI_Allreduce, 4 to 7 bytes"),
        ("timeline", "rank 0: MPI_"),
    ] {
        assert_says(seen["tips"][chart].as_str().unwrap_or_default(), tip);
    }

    // A large job, made of copies of the two ranks.
    let large = tempfile::tempdir().unwrap();
    let mut models: Vec<_> =
        files_in(run.recording()).unwrap().iter().map(|path| Recording::read(path).unwrap()).collect();
    models.sort_by_key(|model| model.rank);
    for model in &mut models {
        model.ranks = 4096;
        model.events.truncate(40);
        model.rows.iter_mut().for_each(|row| row.ranks = 4096);
        model.samples.iter_mut().for_each(|sample| sample.ranks = 4096);
    }
    for rank in 0..4096 {
        let model = &mut models[usize::from(rank == 3000)];
        (model.rank, model.peers[0].rank) = (rank, (rank + 1) % 4096);
        model.write(&large.path().join(format!("{rank}.{EXTENSION}"))).unwrap();
    }
    let seen = browse(large.path());
    assert_says(seen["verdict"].as_str().unwrap(), "rank 3000 is late");
    assert_says(seen["tips"]["matrix"].as_str().unwrap(), "ranks 32-63 to ranks 32-63");
    assert_eq!(seen["lastRank"], "4095");
}
