//! What the report says of a job of NCCL.

use serde_json::json;

use super::host::{Host, assert_has, assert_near, totals};
use super::stream::{Op, Stream};

/// `scripts/test-nccl-gpu` wrote these, from `nccl_job.py` on an H100 with NCCL 2.28.9.
#[test]
fn the_events_of_a_real_gpu_give_the_jobs_totals_and_straggler() {
    const MIB: u64 = 1 << 20;
    let streams =
        [include_str!("streams/torch.0"), include_str!("streams/torch.1")].map(|text| Stream::of(text.into()));
    let report = Host::recorded().run(&streams).report();
    for (function, expected) in [
        ("ncclAllReduce", [60, 60 * MIB, 60 * MIB]),
        ("ncclAllGather", [2, 2 * MIB, 4 * MIB]),
        ("ncclReduceScatter", [2, 4 * MIB, 2 * MIB]),
        ("ncclBroadcast", [2, MIB, MIB]),
        ("ncclAlltoAll", [2, 4 * MIB, 4 * MIB]),
        ("ncclSend", [1, MIB, 0]),
        ("ncclRecv", [1, 0, MIB]),
    ] {
        assert_eq!(totals(&report, function), expected, "{function}");
    }
    // Rank 1 slept for 0.1 s before each of 20 calls, and the first also connected the ranks.
    let waiting = report.json["functions"][0]["waiting_seconds"].as_f64().unwrap();
    assert!((1.9..2.0).contains(&waiting), "{waiting}");
    assert_eq!(report.json["late"][0]["rank"], 1);
}

#[test]
fn each_version_gives_the_same_totals_and_names_the_straggler() {
    let streams = Stream::world(3, |stream, world, rank| {
        stream.repeat(world, 50, &Op::new("AllReduce", 1000).on(0..8, if rank == 1 { 1_000_000 } else { 31_000_000 }));
        stream.run(world, &[Op::new("AllGather", 10), Op::new("ReduceScatter", 20)]);
        stream.run(world, &[Op::new("Broadcast", 30).with(2)]);
        stream.run(world, &[Op::new("Reduce", 40).with(1)]);
        stream.run(world, &[Op::new("Send", 5).with((rank + 1) % 3), Op::new("Recv", 5).with((rank + 2) % 3)]);
        stream.run(world, &Op::all_to_all(rank, 3, 7));
        stream.finalize(world);
    });
    for version in [4, 5, 6] {
        let replay = Host::recorded().version(version).run(&streams);
        let report = replay.report();
        for (function, expected) in [
            ("ncclAllReduce", [150, 600_000, 600_000]),
            ("ncclAllGather", [3, 120, 360]),
            ("ncclReduceScatter", [3, 720, 240]),
            ("ncclBroadcast", [3, 120, 240]),
            ("ncclReduce", [3, 480, 160]),
            ("ncclSend", [3, 60, 0]),
            ("ncclRecv", [3, 0, 60]),
            ("ncclAlltoAll", [3, 252, 252]),
        ] {
            assert_eq!(totals(&report, function), expected, "{function} in version {version}");
        }
        let (json, first) = (&report.json, &report.json["functions"][0]);
        assert_eq!((&json["api"], &json["ranks"], &json["outcome"]), (&json!("nccl"), &json!(3), &json!("finalized")));
        assert_eq!(json["pairs"][2], json!({"from": 2, "to": 0, "messages": 1, "bytes": 20}));
        assert_near(&first["seconds"], 3.15);
        assert_near(&first["waiting_seconds"], 3.0);
        assert_near(&first["bus_bytes_per_second"], 600_000.0 * 4.0 / 3.0 / 3.15);
        assert_eq!(
            (&json["communicators"][0]["id"], &json["communicators"][0]["nodes"]),
            (&json!("fedcba9876543210"), &json!(2))
        );
        let way = &json["nccl"]["algorithms"][0];
        assert_eq!(
            [&way["algorithm"], &way["protocol"], &way["calls"]],
            [&json!("RING"), &json!("SIMPLE"), &json!(150)]
        );
        assert_has(&replay.text("stderr"), "allround: rank 1 is late: 3.00 s of waiting");
        assert_has(&replay.text("stderr"), "most in ncclAllReduce on world");
    }
}

#[test]
fn a_late_channel_is_named_and_every_output_shows_the_job() {
    let replay = Host::recorded().run(&Stream::world(2, |stream, world, rank| {
        let mut op = Op::allreduce().on(4..8, 100_000);
        op.channels[2].1.end += if rank == 1 { 60_000 } else { 0 };
        stream.repeat(world, 10, &op);
    }));
    assert_has(&replay.text("stderr"), "channels   600 us of skew, 23% of the collectives' time; most on rank 1");
    assert_has(&replay.text("stderr"), "where channel 6 ended last in 10 calls");
    assert_has(&replay.allround(&["report", "out", "--csv", "--table", "channels"]), ",0.0006,6,10,0.0006,1\n");
    assert_has(&replay.allround(&["report", "out"]), "NCCL's algorithms");
    assert_has(&replay.allround(&["top", "out"]), "ncclAllReduce");
    assert_has(
        &replay.allround(&["report", "out", "--prometheus"]),
        r#"calls_total{api="nccl",function="ncclAllReduce""#,
    );
    let seen = crate::page::browse(&replay.path("out"));
    assert!(seen["sections"].as_array().unwrap().contains(&"table-channels".into()), "{seen}");
    replay.allround(&["report", "out", "--perfetto", "trace"]);
    let trace = String::from_utf8_lossy(&std::fs::read(replay.path("trace")).unwrap()).into_owned();
    assert_eq!((trace.matches("ncclAllReduce").count(), trace.matches("NCCL Comm Send").count()), (20, 2));
}

#[test]
fn operations_that_share_a_kernel_share_its_time() {
    let replay = Host::recorded().run(&Stream::one(|stream, world| stream.run(world, &vec![Op::allreduce(); 10])));
    assert_near(&replay.report().json["functions"][0]["seconds"], 100e-6);
}

/// Ranks 3 and 1, in that order, are a pair within four.
fn with_pair(stream: &mut Stream, rank: u32) {
    if rank % 2 == 1 {
        let pair = stream.init(7, (3 - rank) / 2, 2, "");
        stream.run(pair, &[if rank == 3 { Op::new("Send", 1).with(1) } else { Op::new("Recv", 1).with(0) }]);
        stream.run(pair, &[Op::new("Broadcast", 1).with(0)]);
    }
}

#[test]
fn ranks_are_world_ranks_with_or_without_a_launcher() {
    let mut streams = Stream::world(4, |stream, _, rank| with_pair(stream, rank));
    let launched = Host::recorded().run(&streams);
    streams.reverse();
    let unlaunched = Host::recorded().env("NO_LAUNCHER", "1").run(&streams);
    let mut process = Stream::default();
    for rank in [2, 0, 3, 1] {
        process.line(format_args!("0 device {rank}"));
        process.init(1, rank, 4, "world");
    }
    for rank in [1, 3] {
        process.line(format_args!("0 device {rank}"));
        with_pair(&mut process, rank);
    }
    let one_process = Host::recorded().with_driver().run(&[process]);
    for json in [launched, unlaunched, one_process].map(|replay| replay.report().json) {
        assert_eq!((&json["ranks"], &json["other_jobs"], &json["missing_ranks"]), (&json!(4), &json!([]), &json!([])));
        assert_eq!(json["pairs"], json!([{"from": 3, "to": 1, "messages": 1, "bytes": 4}]));
        assert_eq!((&json["roots"][0]["root"], &json["communicators"][0]["members"]), (&json!(3), &json!([3, 1])));
    }
}

#[test]
fn only_a_group_with_every_rank_is_an_all_to_all() {
    let count = |ranks: u32, change: fn(&mut Vec<Op>)| {
        let mut stream = Stream::default();
        let (comm, mut ops) = (stream.init(1, 0, ranks, ""), Op::all_to_all(0, ranks, 1));
        change(&mut ops);
        stream.run(comm, &ops);
        let report = Host::recorded().run(&[stream]).report();
        [report.calls("ncclAlltoAll"), report.calls("ncclSend"), report.count("ncclAlltoAll", "bytes_received")]
    };
    assert_eq!(count(4, |ops| ops[3].count = 100), [1, 0, 412]);
    assert_eq!(count(4, |ops| drop(ops.drain(..2))), [1, 0, 12]);
    assert_eq!(count(2, |ops| drop(ops.drain(..2))), [0, 1, 0]);
    assert_eq!(count(4, |ops| ops[2].peer = 2), [0, 4, 0]);
    assert_eq!(count(4, |ops| ops.extend(ops.clone())), [0, 8, 0]);
    // More messages than can be followed, or than have a tally of their own.
    assert_eq!(count(5000, |_| {}), [1, 0, 20_000]);
    assert_eq!(count(5000, |ops| drop(ops.pop())), [0, 5000, 0]);
}

#[test]
fn what_is_called_and_never_launched_is_counted() {
    let replay = Host::recorded().version(6).run(&Stream::one(|stream, world| {
        for _ in 0..5000 {
            let (group, _) = stream.call(world, &[Op::new("Broadcast", 1)], false);
            stream.stop(0, group);
        }
        let (group, calls) = stream.call(world, &[Op::new("Scatter", 10)], false);
        let fields = format!("{} {} copy_engine 0 Scatter 10 ncclFloat32 0", world.context, calls[0].0);
        let copy = stream.event(0, "start", fields);
        stream.line(format_args!("0 stop {copy}\n0 stop {group}"));
        stream.run(world, &[Op::allreduce()]);
    }));
    let report = replay.report();
    assert_eq!((totals(&report, "ncclBroadcast"), totals(&report, "ncclScatter")), ([5000, 20_000, 0], [1, 160, 40]));
    assert_eq!(report.json["nccl"]["algorithms"][1]["algorithm"], "CE");
    assert_has(&replay.text("stderr"), "kernel events timed 1 of 5,002 calls");
}

#[test]
fn totals_are_exact_when_the_gpu_is_far_behind() {
    let replay = Host::recorded().run(&Stream::one(|stream, world| {
        let kernels: Vec<_> = (0..6000).map(|_| stream.enqueue(world, &[Op::new("AllReduce", 1)])).collect();
        kernels.iter().for_each(|kernel| stream.execute(world, kernel));
    }));
    let report = replay.report();
    assert_eq!(totals(&report, "ncclAllReduce"), [6000, 24_000, 24_000]);
    assert_eq!(["timed_calls", "untimed_calls"].map(|key| &report.json["nccl"][key]), [4096, 1904]);
    assert_near(&report.json["functions"][0]["seconds"], 0.4096);
}
