//! Whether the report finds the cause that a real job has planted. A busy machine mostly lengthens a wait, so only its
//! lower bound is asserted.

use serde_json::{Value, json};

use crate::harness::{Build, Job, Library, Run};
use crate::reports::{assert_says, line_of};

/// What each scenario makes rank 0 wait, in seconds.
const PLANTED: f64 = 1.0;

fn job(library: Library, ranks: u32, scenario: &str) -> Job {
    Job::new(library, ranks, "waits.c").arg(scenario)
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

/// The report, once it has this rank and function as the largest cause.
#[track_caller]
fn assert_cause(run: &Run, rank: u32, function: Option<&str>) -> Value {
    let report = run.assert_success().report().json;
    let cause = &report["causes"][0];
    assert_eq!(json!([report["late"][0]["rank"], cause["rank"], cause["function"]]), json!([rank, rank, function]));
    assert!(number(&cause["seconds"]) > 0.7 * PLANTED, "{cause}");
    report
}

#[test]
fn every_way_of_waiting_leads_to_the_function_that_is_late() {
    for (turn, library) in Library::main().into_iter().enumerate() {
        for (index, scenario) in
            ["sender", "receiver", "root", "tested", "probed", "split", "hidden"].iter().enumerate()
        {
            let observe = ((turn + index) % 2 == 1).then_some("--observe");
            let run = observe.into_iter().fold(job(library, 2, scenario), Job::flag).run();
            assert_cause(&run, 1, Some("dawdle"));
            assert_says(&run.stderr, "rank 1 spends ");
        }
    }
}

#[test]
fn a_chain_of_waits_is_charged_to_the_rank_where_it_began() {
    let report = assert_cause(&job(Library::main()[0], 4, "relayed").run(), 3, Some("dawdle"));
    assert!(number(&report["late"][0]["seconds"]) > 0.7 * 3.0 * PLANTED, "{}", report["late"]);
}

#[test]
fn running_code_is_named_by_samples_and_otherwise_by_the_calls_around_it() {
    let (library, deny) = (Library::main()[0], Build::without_mpi("deny.c").compile());
    let denied = job(library, 2, "computed").within([deny.as_os_str(), "perf_event_open".as_ref()]).run();
    let assert_lines = |run: &Run| {
        let cause = &assert_cause(run, 1, None)["causes"][0];
        assert_eq!(cause["after"]["line"], line_of("waits.c", "shifted"));
        assert_eq!(cause["before"]["line"], line_of("waits.c", "posted") - 1);
        assert_says(&run.stderr, "the kernel denied perf events");
    };
    assert_lines(&denied);

    let run = job(library, 2, "computed").run();
    if run.stderr.contains("the kernel denied perf events") {
        eprintln!("this machine denies perf events, so the naming of running code is not tested");
        return assert_lines(&run);
    }
    assert_eq!(assert_cause(&run, 1, Some("crunch"))["causes"][0]["line"], line_of("waits.c", "hot"));
}

#[test]
fn hosts_whose_clocks_differ_and_drift_give_the_same_answer() {
    let (library, skew) = (Library::across_hosts()[0], Build::without_mpi("skewed_clocks.c").shared().compile());
    for (scenario, hosts) in [("sender", [1, 1]), ("receiver", [1, 1]), ("root", [1, 1]), ("relayed", [2, 2])] {
        let ranks = hosts.iter().sum();
        let run = job(library, ranks, scenario).hosts(&hosts).env("LD_PRELOAD", &skew).run();
        assert_cause(&run, ranks - 1, Some("dawdle"));
    }
}

#[test]
fn ranks_that_take_turns_are_balanced_and_serialised() {
    let report = job(Library::main()[0], 2, "in_turns").run().assert_success().report().json;
    let [balance, order] = ["load_balance", "serialization"].map(|key| number(&report["efficiency"][key]));
    assert!(balance > 0.8 && order < 0.7, "{}", report["efficiency"]);
    assert_says(report["verdict"].as_str().unwrap(), "take turns");
}

#[test]
fn phases_regions_callers_and_spans_tell_the_parts_of_a_run_apart() {
    let run = job(Library::main()[0], 2, "two_parts").run();
    let report = run.assert_success().report().json;
    // A stall of the machine is a short phase of its own.
    let is_long = |it: &&Value| number(&it["to_seconds"]) - number(&it["from_seconds"]) > 0.25;
    let phases = report["phases"].as_array().unwrap().iter().filter(is_long);
    let mut late: Vec<_> = phases.filter_map(|it| it["late_rank"].as_u64()).collect();
    late.dedup();
    assert_eq!(late, [0, 1], "{}", report["phases"]);
    let region = &report["regions"][0];
    assert_eq!(json!([region["name"], region["visits"]]), json!(["set-up", 2]));
    assert!(number(&region["waiting_seconds"]) > 0.7 * PLANTED, "{region}");

    let barriers = report["sites"].as_array().unwrap().iter().filter(|site| site["function"] == "MPI_Barrier");
    let callers: Vec<_> = barriers.map(|site| json!([site["callers"][0], site["callers"][1], site["calls"]])).collect();
    assert_eq!(callers, [json!(["meet", "uneven_step", 40]), json!(["meet", "even_step", 40])]);

    let middle = (number(&region["seconds"]) / 2.0).to_string();
    for (flag, rank) in [("--to", 0), ("--from", 1)] {
        let part: Value = serde_json::from_str(&run.inspect("report", &["--json", flag, &middle])).unwrap();
        assert_eq!(part["late"][0]["rank"], rank);
        assert!(number(&part["elapsed_seconds"]) < 0.9 * number(&report["elapsed_seconds"]));
    }
}

#[test]
fn files_have_their_own_bytes_and_share() {
    for library in Library::main() {
        let report = job(library, 2, "files").run().assert_success().report().json;
        let file = &report["files"][0];
        assert_eq!(
            json!([file["path"], file["bytes_written"], file["bytes_read"]]),
            json!(["field.bin", 2_097_352, 2000])
        );
        assert!(number(&report["time"]["io_seconds"]) > 0.0);
    }
}

#[test]
fn threads_that_wait_side_by_side_save_no_more_than_the_run() {
    let report = job(Library::main()[0], 2, "threads").run().assert_success().report().json;
    let elapsed = number(&report["elapsed_seconds"]);
    assert_eq!(report["late"][0]["rank"], 1);
    let [early, late] = [0, 1].map(|rank| number(&report["by_rank"][rank]["waiting_seconds"]));
    assert!(early <= elapsed, "{}", report["by_rank"]);
    // The late rank waits too if the machine holds the other up.
    assert!(number(&report["savings"]["balance_seconds"]) <= (elapsed + late) / 2.0, "{}", report["savings"]);
}

#[test]
fn ranks_on_one_core_blame_the_machine() {
    let cpu = rustix::thread::sched_getcpu().to_string();
    let job = job(Library::Mpich4, 2, "same_work").within(["taskset", "-c", &cpu]);
    assert_says(&job.run().assert_success().stderr, "allround: ranks 0-1 are bound to the same core");
}

#[test]
fn any_number_of_runs_make_a_scaling_table() {
    let runs = [2, 3, 4].map(|ranks| job(Library::main()[0], ranks, "relayed").run());
    let [two, three] = [0, 1].map(|run| runs[run].recording().to_str().unwrap());
    let text = runs[2].inspect("report", &["--against", two, "--against", three]);
    for words in ["speed-up", "load balance", "MPI_Recv at waits.c:"] {
        assert_says(&text, words);
    }
    let page = runs[2].folder().join("scaling.html");
    runs[2].inspect("report", &["--against", two, "--against", three, "--html", page.to_str().unwrap()]);
    assert_says(&std::fs::read_to_string(page).unwrap(), "speed-up");
}
