use allround_record::{Function::*, *};
use allround_report::Reader;
use allround_report::output::against::Comparison;
use allround_report::output::{csv, html, json, prometheus, stuck, summary, tables, top};
use serde_json::{Value, json};

use crate::simulation::*;

const AWKWARD: &str = "=1+1,\"a\\b\"\n\x1b[2J</script><b>{{data}}\u{202e}";

fn with_awkward_names() -> Simulation {
    let mut simulation = Simulation::new(2);
    simulation.play(Calls::of(Allreduce, 10), |rank, _| u64::from(rank) * MILLISECOND);
    for rank in &mut simulation.ranks {
        rank.sites[0] = CallSite::Source { file: AWKWARD.into(), line: 1, function: AWKWARD.into() };
        for name in [&mut rank.host, &mut rank.program, &mut rank.library, &mut rank.communicators[0].name] {
            *name = AWKWARD.into();
        }
        (rank.ending, rank.rows[0].served) = (Ending::Unfinished, Served::Host(AWKWARD.into()));
    }
    simulation
}

#[test]
fn json_has_the_documented_fields() {
    let mut simulation = Simulation::new(2);
    simulation.play(Calls::of(Allreduce, 500), |rank, _| u64::from(rank) * 2 * MILLISECOND).send(
        0,
        1,
        500,
        (1 << 53) + 1,
    );
    let report: Value = serde_json::from_str(&text(|out| json::write(&simulation.report(), out))).unwrap();
    assert_eq!([&report["format"], &report["ranks"], &report["late"][0]["rank"]], [1, 2, 1]);
    assert_eq!(report["pairs"], json!([{"from": 0, "to": 1, "messages": 500, "bytes": (1_u64 << 53) + 1}]));
    let function = &report["functions"][0];
    assert_eq!([&function["api"], &function["name"]], ["mpi", "MPI_Allreduce"]);
    assert_eq!(
        ["calls", "engine_calls", "bytes_sent", "bytes_received"].map(|key| &function[key]),
        [1000, 1000, 8000, 8000]
    );
    assert_near(function["seconds"].as_f64().unwrap(), 1.002, 1e-9);
    assert_near(function["waiting_seconds"].as_f64().unwrap(), 1.0, 1e-6);
    assert_near(report["late"][0]["seconds"].as_f64().unwrap(), 1.0, 1e-6);
}

#[test]
fn bandwidths_follow_nccl_tests() {
    // One call of 1 ms on 4 ranks with blocks of 1 MB: what the root and the others send and receive, then GB/s.
    for (function, root, other, algorithm, bus) in [
        (Allreduce, (1, 1), (1, 1), 1.0, 1.5),
        (Bcast, (1, 0), (0, 1), 1.0, 1.0),
        (Reduce, (1, 1), (1, 0), 1.0, 1.0),
        (Allgather, (1, 4), (1, 4), 4.0, 3.0),
        (ReduceScatterBlock, (4, 1), (4, 1), 4.0, 3.0),
        (Alltoall, (4, 4), (4, 4), 4.0, 3.0),
        (Gather, (1, 4), (1, 0), 4.0, 3.0),
        (Scatter, (4, 1), (0, 1), 4.0, 3.0),
    ] {
        let mut simulation = Simulation::new(4);
        for rank in &mut simulation.ranks {
            let (bytes_sent, bytes_received) = if rank.rank == 0 { root } else { other };
            let [bytes_sent, bytes_received] = [bytes_sent, bytes_received].map(|blocks: u64| blocks * 1_000_000);
            let totals = Totals { calls: 1, operations: 1, nanoseconds: MILLISECOND, bytes_sent, bytes_received };
            rank.rows.push(Row { ranks: 4, size: Some(SizeClass::of(1_000_000)), totals, ..Row::new(function) });
        }
        let job = simulation.job();
        for speed in [job.functions[0].speed, job.sizes[0].speed] {
            assert_near(speed.algorithm_bytes_per_second.unwrap(), algorithm * 1e9, 1e-9);
            assert_near(speed.bus_bytes_per_second.unwrap(), bus * 1e9, 1e-9);
        }
    }
}

#[test]
fn percentiles_cover_all_ranks() {
    let mut simulation = Simulation::new(2);
    simulation.play(Calls::of(Allreduce, 500), |_, _| 0);
    for (rank, durations) in
        simulation.ranks.iter_mut().zip([[(1_000, 499), (9_000_000, 1)], [(20_000, 480), (300_000, 20)]])
    {
        let buckets = durations.map(|(from, calls)| Bucket { from, to: from + 1, calls }).into();
        rank.histograms.push(Histogram { function: Allreduce, size: Some(SizeClass::of(8)), buckets });
    }
    let speed = simulation.job().sizes[0].speed;
    for (found, expected) in
        [(speed.p50_seconds, 20e-6), (speed.p90_seconds, 20e-6), (speed.p99_seconds, 300e-6), (speed.max_seconds, 9e-3)]
    {
        assert_near(found.unwrap(), expected, 0.14);
    }
}

#[test]
fn the_fullest_summary_has_at_most_25_lines_and_tables_are_complete() {
    let mut simulation = Simulation::new(40);
    for _ in 0..30 {
        simulation.play(Calls::of(Allreduce, 2), |rank, _| u64::from(rank) * MILLISECOND);
    }
    simulation.send(0, 1, 1, 1).ranks.pop();
    for rank in &mut simulation.ranks {
        for (index, row) in rank.rows.iter_mut().enumerate() {
            row.served = Served::Host(format!("reason {index}"));
            rank.sites[index] =
                CallSite::Source { file: "app.c".into(), line: 100 + index as u32, function: String::new() };
        }
        (rank.paused, rank.failed, rank.ending) = (1, true, Ending::Unfinished);
        let call = Arguments { peer: Peer::Rank(39), ..Arguments::new(Recv) };
        rank.in_progress.push(InProgress {
            thread: 0,
            site: None,
            since: rank.elapsed - SECOND,
            call,
            awaited: vec![],
            more_awaited: 0,
        });
    }
    let folder = simulation.folder();
    Simulation::new(2).write(folder.path(), "other");
    (0..9).for_each(|index| std::fs::write(folder.path().join(format!("bad{index}.allround")), "text").unwrap());
    let report = read(&folder);
    let summary = text(|out| summary::write(&report, out));
    assert!(summary.lines().count() <= 25, "{summary}");
    assert_says(summary.lines().next().unwrap(), "rank 39 never sent the message");
    for label in
        ["job", "time", "at best", "waiting", "top pair", "engine", "ending", "note", "top sites", "job 2", "problem"]
    {
        assert_says(&summary, &format!("\n  {label} "));
    }
    let full = text(|out| summary::write_with_tables(&report, out));
    assert_says(&full, "and 21 more, which --table sites shows");
    let sites = text(|out| tables::of(report.main_job())[1].write(out));
    (0..30).for_each(|index| assert_says(&sites, &format!("app.c:{}", 100 + index)));
    assert_eq!(tables::of(&report.jobs[0]).map(|table| table.name), tables::NAMES);
}

#[test]
fn names_reach_a_terminal_as_text() {
    let report = with_awkward_names().report();
    let job = &report.jobs[0];
    for output in [
        text(|out| summary::write(&report, out)),
        text(|out| summary::write_with_tables(&report, out)),
        text(|out| stuck::write(job, 9, out)),
        text(|out| Comparison::new(("run".into(), job), vec![("baseline".into(), job)]).write(out)),
        top::lines(job, None).join("\n"),
    ] {
        assert_says(&output, r"\n\u{1b}[2J");
        assert!(!output.contains(['\x1b', '\u{202e}']), "{output}");
    }
}

#[test]
fn names_reach_other_programs_as_text() {
    let folder = with_awkward_names().folder();
    let mut reader = Reader::new(folder.path());
    let report = reader.read().unwrap();
    let mut names = 0;
    for table in tables::of(&report.jobs[0]) {
        let output = text(|out| csv::write(&[(1, table)], out));
        for record in ::csv::Reader::from_reader(output.as_bytes()).records() {
            assert!(record.as_ref().unwrap().iter().all(|field| !field.starts_with('=')), "{output}");
            names += record.unwrap().iter().filter(|field| field.starts_with("'=1+1,\"a\\b\"")).count();
        }
    }
    assert_eq!(names, 7, "the site, its caller twice, the communicator, the reason and two hosts");

    let metrics = text(|out| prometheus::write(&report, out));
    assert!(metrics.lines().all(|line| line.starts_with("allround_") || line.starts_with("# ")), "{metrics}");
    assert_says(&metrics, r#"allround_communicator_calls_total{communicator="=1+1,\"a\\b\"\\n"#);
    let page = text(|out| html::write(&mut reader, &report, out));
    assert_eq!((page.matches("</script>").count(), page.matches("<b>").count()), (2, 0));
    let document: Value = serde_json::from_str(&text(|out| json::write(&report, out))).unwrap();
    assert_eq!(document["communicators"][0]["name"], AWKWARD);
}

#[test]
fn a_comparison_says_what_changed() {
    let run = |delay| {
        Simulation::new(3).play(Calls::of(Allreduce, 100), |rank, _| if rank == 1 { delay } else { MILLISECOND }).job()
    };
    let (mut balanced, unbalanced) = (run(MILLISECOND), run(4 * MILLISECOND));
    assert_says(
        &text(|out| Comparison::new(("run".into(), &balanced), vec![("baseline".into(), &balanced)]).write(out)),
        "the runs took the same time",
    );
    let output =
        text(|out| Comparison::new(("run".into(), &balanced), vec![("baseline".into(), &unbalanced)]).write(out));
    assert_says(&output, "this run took 75% less time, 100 ms against 400 ms; most of the change is in waiting");

    balanced.functions[0].name = "MPI_Barrier";
    let document: Value = serde_json::from_str(&text(|out| {
        Comparison::new(("run".into(), &balanced), vec![("baseline".into(), &unbalanced)]).write_json(out)
    }))
    .unwrap();
    let calls = |row: &Value| json!([row["name"], row["baseline"]["calls"], row["run"]["calls"]]);
    let rows: Vec<_> = document["functions"].as_array().unwrap().iter().map(calls).collect();
    assert_eq!(rows, [json!(["MPI_Allreduce", 300, 0]), json!(["MPI_Barrier", 0, 300])]);
}
