//! Real UCX, used directly and beneath MPI.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{env, fs};

use allround_record::{Api, Recording, files_in};
use serde_json::{Value, json};

use crate::exports::read_back;
use crate::hangs::{come_back, wait_to_see};
use crate::harness::{Build, Job, Library, Run, tool};
use crate::reports::{assert_says, line_of};

/// Where a UCX is installed.
struct Ucx(PathBuf);

impl Ucx {
    fn debian() -> Self {
        Self("/usr".into())
    }

    /// Debian's, and with all libraries conda-forge's too.
    fn each() -> Vec<Self> {
        let all = env::var("ALLROUND_TEST_LIBRARIES").is_ok_and(|libraries| libraries == "all");
        [Self::debian()].into_iter().chain(all.then(|| Self(tool("ucx")))).collect()
    }

    fn compile(&self, program: &str) -> PathBuf {
        let prefix = self.0.display();
        let paths =
            [format!("-isystem{prefix}/include"), format!("-L{prefix}/lib"), format!("-Wl,-rpath,{prefix}/lib")];
        paths.into_iter().fold(Build::without_mpi(program), Build::flag).flag("-lucp").flag("-lucs").compile()
    }

    fn job(&self, program: &str) -> Job {
        Job::without_launcher(self.compile(program)).env("UCX_TLS", "sm,self")
    }
}

fn over_tcp(job: Job) -> Job {
    job.env("UCX_TLS", "tcp").env("UCX_NET_DEVICES", "lo")
}

/// Calls, operations, bytes sent and bytes received.
type Counts = [u64; 4];

fn rows(table: &Value) -> impl Iterator<Item = &Value> {
    table.as_array().expect("a table").iter()
}

fn counts(row: &Value) -> Counts {
    ["calls", "operations", "bytes_sent", "bytes_received"].map(|counter| row[counter].as_u64().unwrap())
}

fn sum(all: impl IntoIterator<Item = Counts>) -> Counts {
    all.into_iter().fold([0; 4], |sum, counts| std::array::from_fn(|index| sum[index] + counts[index]))
}

/// Without the polls, whose number depends on timing.
fn by_function(job: &Value) -> BTreeMap<&str, Counts> {
    let functions = rows(&job["functions"]).map(|row| (row["name"].as_str().unwrap(), counts(row)));
    functions.filter(|(name, _)| !["ucp_worker_progress", "ucp_tag_probe_nb"].contains(name)).collect()
}

fn expected(run: &Run) -> BTreeMap<&str, Counts> {
    let mut functions = BTreeMap::new();
    for line in run.stdout.lines().filter_map(|line| line.strip_prefix("expect ")) {
        let words: Vec<_> = line.split(' ').collect();
        let total = functions.entry(words[0]).or_default();
        *total = sum([*total, std::array::from_fn(|index| words[index + 1].parse().unwrap())]);
    }
    functions
}

fn perfetto(run: &Run) -> Value {
    let trace = run.folder().join("trace");
    run.inspect("report", &["--perfetto", trace.to_str().unwrap()]);
    read_back("perfetto", &trace)
}

#[test]
fn every_function_is_counted_as_the_program_says() {
    for ucx in Ucx::each() {
        // What the program checks is how UCX behaves by itself.
        ucx.job("ucp_calls.c").without_allround().run().assert_success();
        let run = ucx.job("ucp_calls.c").run();
        let report = run.assert_success().report().json;
        assert_eq!(by_function(&report), expected(&run));
        assert_eq!(expected(&run).len(), 45);

        let total = sum(rows(&report["functions"]).map(counts));
        assert_eq!(sum(rows(&report["endpoints"]).map(counts)), total);
        let of_tag = |function: &str, tag: u64| {
            sum(rows(&report["tags"]).filter(|row| row["function"] == function && row["tag"] == tag).map(counts))
        };
        let bytes = 2 * (40 + 20_000 + (1 << 20));
        assert_eq!(of_tag("ucp_tag_send_nbx", 0xfedc_ba98_7654_3210), [8, 8, bytes, 0]);
        // The receives asked for other tags than the messages had.
        assert_eq!(of_tag("ucp_tag_recv_nbx", 0xfedc_ba98_7654_3210), [0, 8, 0, bytes]);
        assert_eq!(of_tag("ucp_am_send_nbx", 7), [6, 6, bytes + 6 * 6, 0]);
        assert_eq!(of_tag("ucp_am_recv_data_nbx", 7), [3, 3, 0, bytes / 2]);
        assert!(fs::metadata(&files_in(run.recording()).unwrap()[0]).unwrap().len() <= 1 << 20);
    }
}

#[test]
fn perftest_moves_exactly_the_bytes_that_it_was_asked_to() {
    const MESSAGES: u64 = 200;
    for ucx in Ucx::each() {
        for (test, sends, receives) in
            [("tag_bw", 1, 1), ("ucp_put_bw", 1, 0), ("ucp_get", 0, 1), ("ucp_am_bw", 1, 1), ("stream_bw", 1, 1)]
        {
            for size in [24, 300_000] {
                let job = Job::without_launcher(ucx.0.join("bin/ucx_perftest")).env("UCX_TLS", "sm,self");
                let run = job.args(format!("-l -t {test} -s {size} -n {MESSAGES} -w 0").split(' ')).run();
                let [.., sent, received] = sum(by_function(&run.assert_success().report().json).into_values());
                assert_eq!([sent, received], [sends, receives].map(|times| times * MESSAGES * size), "{test}");
            }
        }
    }
}

#[test]
fn beneath_mpi_it_is_a_layer_that_is_never_added() {
    const BYTES: u64 = 10 * (700 + 50_000 + 3_000_000);
    let run = Job::new(Library::Mpich4, 2, "beneath.c").flag("--trace").run();
    let report = run.assert_success().report().json;
    let layer = &report["lower_layer"];
    assert_eq!(
        by_function(layer),
        [("ucp_tag_send_nbx", [30, 30, BYTES, 0]), ("ucp_tag_recv_nbx", [30, 30, 0, BYTES])].into()
    );
    assert!(rows(&layer["functions"]).all(|row| row["name"] != "ucp_worker_progress"));
    for job in [&report, layer] {
        assert_eq!(job["pairs"], json!([{"from": 0, "to": 1, "messages": 30, "bytes": BYTES}]));
    }
    assert_eq!(sum(rows(&report["functions"]).map(counts))[2..], [BYTES, BYTES]);
    assert_eq!((&report["api"], &report["other_jobs"]), (&json!("mpi"), &json!([])));
    assert_says(&run.stderr, "30.5 MB sent and 30.5 MB received in 60 operations, not added to MPI's figures");

    let ranks = perfetto(&run);
    let sender = json!({"MPI Comm Send": BYTES, "MPI Comm Recv": 0, "UCX Comm Send": BYTES, "UCX Comm Recv": 0});
    assert_eq!((&ranks[0]["counters"], &ranks[1]["counters"]["UCX Comm Recv"]), (&sender, &json!(BYTES)));
    assert_eq!([&ranks[0]["slices"]["MPI_Send"], &ranks[0]["slices"]["ucp_tag_send_nbx"]], [30, 30]);
    let metrics = run.inspect("report", &["--prometheus"]);
    assert!(metrics.lines().filter(|line| line.contains("ucp_")).all(|line| line.starts_with("allround_layer_")));
    assert_says(&metrics, "allround_layer_sent_bytes_total{api=\"ucx\",function=\"ucp_tag_send_nbx\"");

    // The layer of a rank that has lost its own file is still no job.
    let is_last = |path: &&PathBuf| Recording::read(path).is_ok_and(|it| (it.api, it.rank) == (Api::Mpi, 1));
    fs::remove_file(files_in(run.recording()).unwrap().iter().find(is_last).unwrap()).unwrap();
    let report = run.report().json;
    assert_eq!((&report["other_jobs"], by_function(&report["lower_layer"])), (&json!([]), by_function(layer)));

    let run = Job::new(Library::Mpich4, 2, "beneath.c").env("ALLROUND_UCX_LIBRARY", "off").run();
    assert_eq!(run.assert_success().report().json["lower_layer"], Value::Null);
}

#[test]
fn processes_without_a_launcher_are_one_job_for_as_long_as_they_overlap() {
    let twice = Job::without_launcher("sh").args(["-c", "\"$0\" steady && sleep 0.2 && \"$0\" steady"]);
    let run = twice.arg(Ucx::debian().compile("ucp_pair.c")).env("UCX_TLS", "sm,self").run();
    let report = run.assert_success().report().json;
    assert_eq!(rows(&report["other_jobs"]).count(), 1);
    let pairs = json!([
        {"from": 0, "to": 1, "messages": 1, "bytes": 8},
        {"from": 1, "to": 0, "messages": 101, "bytes": 100_009},
    ]);
    for job in [&report, &report["other_jobs"][0]] {
        assert_eq!(
            json!([job["api"], job["ranks"], job["outcome"], job["pairs"]]),
            json!(["ucx", 2, "finalized", pairs])
        );
    }
    assert_says(&run.stderr, "allround: UCX calls and polling take ");
    assert_says(&run.stderr, &format!("most in ucp_worker_progress at ucp_pair.c:{}", line_of("ucp_pair.c", "busy")));
    assert_says(&run.inspect("report", &["--table", "tags"]), "0xabcdef0123456789");
    assert_eq!(perfetto(&run)[1]["counters"], json!({"UCX Comm Send": 100_009, "UCX Comm Recv": 8}));
}

#[test]
fn a_process_ends_with_its_last_thread_once_its_workers_are_gone() {
    let run = Ucx::debian().job("ucp_last_thread.c").time_limit(30).run();
    assert_eq!(run.assert_success().report().calls("ucp_worker_progress"), 2);
}

#[test]
fn a_thread_that_only_polls_is_no_communication_and_puts_make_the_top_pair() {
    let run = Ucx::debian().job("ucp_background.c").run();
    let report = run.assert_success().report();
    let polls = rows(&report.json["functions"]).find(|row| row["name"] == "ucp_worker_progress").unwrap();
    assert!(report.calls("ucp_worker_progress") > 0 && polls["seconds"] == 0.0, "{polls}");
    assert_says(&run.stderr, "rank 0 to rank 0: 1,048,576 bytes put or got");
}

#[test]
fn under_a_launcher_the_ranks_are_the_launchers() {
    let job = Job::of(Library::Mpich4, 2, "/usr/bin/ucx_perftest").args("-l -t tag_bw -s 8 -n 10 -w 0".split(' '));
    let report = job.run().assert_success().report().json;
    let to_itself = [0, 1].map(|rank| json!({"from": rank, "to": rank, "messages": 10, "bytes": 80}));
    assert_eq!(json!([report["api"], report["pairs"], report["other_jobs"]]), json!(["ucx", to_itself, []]));
}

#[test]
fn endpoints_of_a_client_and_a_server_are_named_by_their_sockets() {
    for ucx in Ucx::each() {
        let report = over_tcp(ucx.job("ucp_pair.c")).arg("sockets").run().assert_success().report().json;
        for (rank, name, bytes) in [(0, "endpoint from 127.0.0.1:", 8), (1, "endpoint to 127.0.0.1:", 9)] {
            let named = rows(&report["endpoints"])
                .filter(|row| row["rank"] == rank && row["name"].as_str().unwrap().starts_with(name));
            assert_eq!(named.map(counts).collect::<Vec<_>>(), [[1, 1, bytes, 0]]);
        }
    }
}

#[test]
fn stuck_names_the_process_that_stays_away_however_the_other_waits() {
    let at = |function: &str, comment| format!("{function} at ucp_pair.c:{}", line_of("ucp_pair.c", comment));
    let never_sent = |call| format!("rank 1 never sent the message for which rank 0 waits in {call}");
    let polling = at("ucp_worker_progress", "polling");
    for ucx in Ucx::each() {
        for (scenario, verdict, request) in [
            ("silent_sender", never_sent(polling.clone()), "ucp_tag_recv_nbx: from rank 1"),
            ("silent_sender_asleep", never_sent(at("ucp_worker_wait", "sleeping")), "ucp_tag_recv_nbx: from rank 1"),
            ("silent_sender_armed", never_sent(at("ucp_worker_arm", "arming")), "ucp_tag_recv_nbx: from rank 1"),
            (
                "absent_receiver",
                format!("rank 1 never received the message with which rank 0 waits in {polling}"),
                "ucp_tag_send_nbx: to rank 1",
            ),
        ] {
            let mut job = ucx.job("ucp_pair.c").arg(scenario).spawn();
            let text = wait_to_see(&mut job, "stuck", &format!("Verdict: {verdict} (tag 0x5eed on worker "));
            assert_says(&text, "): outside UCX, after ucp_");
            assert_says(&text, &format!("{request}, tag 0x5eed, on worker "));
            assert_says(&wait_to_see(&mut job, "top", "still running"), "ucp_tag_send_nbx");
            come_back(&job);
            assert_says(&job.wait().assert_success().inspect("stuck", &[]), "the job has finished");
        }
    }
}

#[test]
fn two_sends_that_wait_for_each_other_are_a_deadlock_also_after_a_kill() {
    let mut job = Ucx::debian().job("ucp_pair.c").arg("both_send").flag("--stuck-after=2").spawn();
    let verdict = "deadlock, in a cycle of 2 ranks: rank 0 waits for rank 1 in ucp_worker_progress at ucp_pair.c:";
    job.wait_for_output(verdict);
    let text = job.terminate().inspect("stuck", &[]);
    assert_says(&text, &format!("when the job ended, {verdict}"));
    assert_says(&text, "(tag 0x3 on worker ");
}

#[test]
fn a_thread_that_sleeps_in_ucx_can_be_cancelled() {
    Ucx::debian().job("ucp_pair.c").arg("cancelled").run().assert_success();
}

/// A package with a mock UCX of its own, of this minor version.
fn package(version: u32) -> String {
    let copy = Build::without_mpi("ucp_copies.c").flag(format!("-DCOPY={version}")).shared().compile();
    let package = Build::without_mpi("ucp_copies.c").flag("-DPACKAGE").flag(copy.to_str().unwrap()).shared().compile();
    package.to_str().unwrap().into()
}

#[test]
fn each_package_reaches_the_copy_of_ucx_that_it_would_without_us() {
    let (program, [first, second, old]) = (Build::without_mpi("ucp_copies.c").compile(), [20, 21, 9].map(package));
    let global = format!("+{second}");
    for (packages, reached) in [
        ([&first, &second], "20 21 20 21 "),
        ([&first, &global], "20 21 20 21 "),
        ([&global, &first], "21 21 21 21 "),
        ([&old, &first], "9 20 9 20 "),
    ] {
        let job = || Job::without_launcher(&program).args(packages);
        assert_eq!(job().without_allround().run().assert_success().stdout, reached);
        let run = job().run();
        assert_eq!(run.assert_success().stdout, reached);
        if packages[0] == &old {
            assert_says(&run.stderr, "UCX 1.9.0 is too old to be recorded");
        } else {
            assert_eq!(run.report().calls("ucp_worker_progress"), 4);
        }
    }
}
