//! PyTorch's process groups on CPU, in each release that `ALLROUND_TEST_TORCH` names.

use std::ffi::OsString;

use crate::hangs::{come_back, wait_to_see};
use crate::harness::{Job, Report, Run, allround, isolated, source, tool};
use crate::reports::{assert_says, line_of};

pub fn pythons() -> Vec<OsString> {
    let releases = std::env::var("ALLROUND_TEST_TORCH").unwrap_or("2.13".into());
    releases.split(',').map(|release| tool(&format!("torch-{release}/bin/python")).into()).collect()
}

/// A job whose ranks are forked. `words` are the backend, the number of ranks, and the scenarios.
fn job(python: &OsString, program: &str, words: &str) -> Job {
    Job::without_launcher(python).arg("-B").arg(source(program)).args(words.split(' '))
}

fn torchrun(python: &OsString, program: &str, words: &str) -> Job {
    let launcher = ["-B", "-m", "torch.distributed.run", "--standalone", "--nproc-per-node"];
    let job = Job::without_launcher(python).args(launcher).args(words.split(' ').nth(1));
    job.arg(source(program)).args(words.split(' ')).env("PYTHONDONTWRITEBYTECODE", "1")
}

/// Why Gloo has had collectives, sorted.
fn reasons(report: &Report) -> Vec<&str> {
    let paths = report.json["paths"].as_array().unwrap().iter().filter(|path| path["engine"] == false);
    let reasons: std::collections::BTreeSet<_> = paths.map(|path| path["detail"].as_str().unwrap()).collect();
    reasons.into_iter().collect()
}

fn assert_served_unless(observe: Option<&str>, report: &Report, function: &str) {
    if observe.is_some() {
        report.assert_left_to_host(&[function])
    } else {
        report.assert_served(&[function])
    };
}

fn error_of(run: &Run, rank: u32, words: &str) -> String {
    let mut errors = run.stdout.lines().filter(|line| line.starts_with(&format!("rank {rank} got")));
    errors.find(|line| line.contains(words)).unwrap_or_else(|| panic!("rank {rank} got no {words:?}")).into()
}

fn at(comment: &str) -> String {
    format!("torch_faults.py:{}", line_of("torch_faults.py", comment))
}

#[test]
fn every_call_gives_the_right_result_on_the_engine() {
    let scenarios = "ops_and_dtypes collectives uneven_and_overlapping coalesced_forms_and_objects \
                     methods_of_the_group messages groups background habits forked_workers gloo_keeps";
    for (python, ranks) in pythons().iter().flat_map(|python| [(python, 2), (python, 5)]) {
        let report =
            job(python, "torch_calls.py", &format!("gloo {ranks} {scenarios}")).run().assert_success().report();
        assert_eq!(reasons(&report), ["a monitored barrier", "a sparse tensor", "invalid arguments"]);
        let names = ["all_to_all", "barrier", "broadcast", "gather", "reduce", "reduce_scatter", "scatter"];
        report.assert_served(&names.map(|name| format!("dist.{name}")));
        report.assert_served(&names.map(|name| format!("dist.{name}(async_op)")));
        report.assert_served(&["dist.isend", "dist.irecv"]);
        assert_eq!(report.calls("dist.all_reduce") - report.engine_calls("dist.all_reduce"), ranks);
        assert_eq!(report.count("dist.isend", "bytes_sent"), report.count("dist.irecv", "bytes_received"));
        assert_eq!(report.json["outcome"], "finalized");
    }
}

#[test]
fn parallel_models_compute_what_one_rank_does() {
    for python in pythons() {
        let run = torchrun(&python, "torch_models.py", "gloo 2 ddp fsdp tensor_parallel pipeline compiled").run();
        let report = run.assert_success().report();
        assert_eq!(reasons(&report), [""; 0]);
        report.assert_served(&["dist.all_reduce(async_op)", "dist.all_gather", "dist.reduce_scatter"]);
        let mut sites = report.json["sites"].as_array().unwrap().iter();
        let site = sites.find(|site| site["function"] == "dist.reduce_scatter").unwrap();
        assert_eq!(site["line"], line_of("torch_models.py", "step"));
    }
}

#[test]
fn gloo_keeps_a_whole_group_for_a_reason_that_all_ranks_share() {
    for python in pythons() {
        let sums = || job(&python, "torch_calls.py", "gloo 3 sums");
        let cases = [
            (sums().flag("--observe"), "only observing"),
            (sums().env("TORCH_DISTRIBUTED_DEBUG", "DETAIL"), "TORCH_DISTRIBUTED_DEBUG is DETAIL"),
            (sums().env("ON_RANK_1", "torch.__version__ = '2.9.0'"), "PyTorch 2.9.0 has not been tested"),
            (sums().env("ON_RANK_1", "os.environ['ALLROUND_TORCH_LIBRARY'] = 'off'"), "not every rank has allround"),
        ];
        for (job, reason) in cases {
            let report = job.run().assert_success().report();
            assert_eq!(reasons(&report), [reason]);
            report.assert_left_to_host(&["dist.all_reduce", "dist.all_reduce(async_op)"]);
            assert_eq!(report.count("dist.isend", "bytes_sent"), 32);
        }
    }
}

#[test]
fn gloo_keeps_a_group_that_spans_nodes() {
    let script = r#"how="WORLD_SIZE=2 MASTER_ADDR=host1 MASTER_PORT=29500 PYTHONPATH=$PYTHONPATH $(env | grep ^ALLROUND_)"
        "$0" host2 env RANK=1 $how "$@" & env RANK=0 $how "$@"; wait $!"#;
    let job = Job::without_launcher("sh").args(["-ec", script]).arg(source("hosts.sh")).arg(&pythons()[0]).arg("-B");
    let job = job.arg(source("torch_calls.py")).args(["gloo", "2", "sums"]).hosts(&[1, 1]);
    let report = job.run().assert_success().report();
    assert_eq!((reasons(&report), &report.json["hosts"]), (vec!["the group spans nodes"], &2.into()));
}

#[test]
fn an_installed_package_serves_the_groups_that_ask_for_it_by_name() {
    let prefix = tempfile::tempdir().unwrap();
    assert!(allround().arg("install").arg(prefix.path()).output().unwrap().status.success());
    let package = prefix.path().join("lib/allround-python");
    for python in pythons() {
        let run = |words: &str| {
            let output = tempfile::tempdir_in(prefix.path()).unwrap().keep();
            let job = job(&python, "torch_calls.py", words).without_allround().recording(&output);
            job.env("PYTHONPATH", &package).env("ALLROUND_OUTPUT", output).run()
        };
        for words in
            ["allround 2 has_our_name sums methods_of_the_group", "cpu:allround,meta:fake 2 another_backend sums"]
        {
            run(words).assert_success().report().assert_served(&["dist.all_reduce"]);
        }
        assert_eq!(run("gloo 2 sums").assert_success().recording().read_dir().unwrap().count(), 0);
    }
}

#[test]
fn a_package_that_cannot_be_loaded_breaks_no_program() {
    let prefix = tempfile::tempdir().unwrap();
    assert!(allround().arg("install").arg(prefix.path()).output().unwrap().status.success());
    let package = prefix.path().join("lib/allround-python");
    for (file, backend, remark) in
        [("_native.abi3.so", "allround", "stay with Gloo"), ("takeover.py", "gloo", "stays as it is")]
    {
        std::fs::write(package.join("allround_torch").join(file), "broken (").unwrap();
        let job = job(&pythons()[0], "torch_calls.py", &format!("{backend} 2 sums")).without_allround();
        assert_says(&job.env("PYTHONPATH", &package).run().assert_success().stderr, remark);
    }
}

#[test]
fn a_program_without_pytorch_imports_nothing_of_ours_and_keeps_its_path() {
    let (folder, script) =
        (tempfile::tempdir().unwrap(), "import sys; print(sys.path[2], 'allround_torch' in sys.modules)");
    let mut command = isolated(env!("CARGO_BIN_EXE_allround"));
    command.args(["run", "--"]).arg(tool("python/bin/python")).args(["-c", script]).current_dir(&folder);
    assert_eq!(command.env("PYTHONPATH", "/theirs").output().unwrap().stdout, b"/theirs False\n");
}

#[test]
fn errors_name_the_rank_and_the_line_with_no_recording() {
    for python in pythons() {
        let words = "gloo 3 shapes calls short_broadcast timeouts interrupt death";
        let run = Job::without_launcher("env").args(["-u".into(), "ALLROUND_OUTPUT".into(), python, "-B".into()]);
        let run = run.arg(source("torch_faults.py")).args(words.split(' ')).run();
        for rank in 0..3 {
            let error = error_of(&run, rank, "rank 1 passed 12 bytes, but ranks 0 and 2 passed 16 bytes");
            assert_says(&error, &format!("rank 1 at {}, ranks 0 and 2 at {}", at("odd shape"), at("usual shape")));
            assert_says(&error_of(&run, rank, "rank 2 called barrier"), &format!("rank 2 at {}", at("odd call")));
        }
        error_of(&run, 1, "rank 1 expected 32 bytes, but was sent 8");
        for rank in 0..2 {
            error_of(&run, rank, &format!("rank 2 never arrived (last seen in a collective at {})", at("last seen")));
        }
        error_of(&run, 0, "Timed out after 0.1 s: rank 1 never sent the message");
        error_of(&run, 0, "KeyboardInterrupt");
        for rank in [0, 2] {
            assert_says(&error_of(&run, rank, "rank 1 has died or left"), "dist.irecv at torch_faults.py:");
            assert_says(&error_of(&run, rank, "rank 1 has died or exited"), "dist.all_reduce at torch_faults.py:");
        }
    }
}

#[test]
fn a_rank_that_sleeps_in_its_data_loading_is_named_with_that_line() {
    for (python, flag) in pythons().iter().flat_map(|python| [(python, None), (python, Some("--observe"))]) {
        let run = flag.into_iter().fold(job(python, "torch_faults.py", "gloo 2 slow_loader"), Job::flag).run();
        let report = run.assert_success().report();
        assert_served_unless(flag, &report, "dist.all_reduce(async_op)");
        let report = report.json;
        let (cause, site) = (&report["causes"][0], &report["sites"][0]);
        assert_eq!((&cause["rank"], &cause["function"]), (&1.into(), &"__getitem__".into()));
        assert_eq!(cause["line"], line_of("torch_faults.py", "slow disk"));
        assert_eq!(
            (&site["function"], &site["line"]),
            (&"Work.wait".into(), &line_of("torch_faults.py", "backward").into())
        );
    }
}

#[test]
fn stuck_names_a_rank_that_skips_an_all_reduce() {
    for (python, flag) in pythons().iter().flat_map(|python| [(python, None), (python, Some("--observe"))]) {
        let mut job = flag.into_iter().fold(job(python, "torch_faults.py", "gloo 3 skipped"), Job::flag).spawn();
        let verdict = format!("Verdict: rank 1 never arrived at dist.all_reduce at {}", at("awaited"));
        let text = wait_to_see(&mut job, "stuck", &verdict);
        assert_says(&text, "16 bytes, ReduceOp.SUM, call 2 on the default group");
        assert_says(&text, &format!("await_file ({})", at("idle")));
        wait_to_see(&mut job, "top", "dist.all_reduce");
        come_back(&job);
        assert_served_unless(flag, &job.wait().assert_success().report(), "dist.all_reduce");
    }
}
