//! Twelve things that NVIDIA's Inspector loses or gets wrong, each under Inspector's own settings.

use std::os::unix::fs::{MetadataExt, PermissionsExt};

use serde_json::{Value, json};

use super::hangs::{diagnosis, hang, without_rank_1};
use super::host::{Host, assert_has, assert_near};
use super::stream::{Op, Stream};

const INTERVAL: &str = "NCCL_INSPECTOR_DUMP_THREAD_INTERVAL_MICROSECONDS";
const HOUR: &str = "3600000000";

fn record_of(op: Op) -> Value {
    let replay = Host::as_inspector().run(&Stream::one(|stream, world| stream.repeat(world, 1, &op)));
    let [record] = replay.parts("coll_perf").try_into().unwrap();
    record
}

#[test]
fn enabling_it_is_enough() {
    let streams = Stream::one(|stream, world| stream.repeat(world, 3, &Op::allreduce()));
    let replay = Host::bare().env("NCCL_INSPECTOR_ENABLE", "1").env("SLURM_JOBID", "77").run(&streams);
    assert_eq!(replay.lines("nccl-inspector-77").len(), 3);
}

#[test]
fn finalize_writes_the_last_records_without_waiting_for_the_interval() {
    let streams = Stream::one(|stream, world| {
        stream.repeat(world, 100, &Op::allreduce());
        stream.finalize(world);
        stream.line("* quit");
    });
    assert_eq!(Host::as_inspector().env(INTERVAL, HOUR).run(&streams).parts("coll_perf").len(), 100);
}

#[test]
fn a_burst_is_kept_or_its_losses_are_counted() {
    let burst = |calls| Stream::one(|stream, world| stream.repeat(world, calls, &Op::allreduce().on(0..1, 5000)));
    assert_eq!(Host::as_inspector().env(INTERVAL, HOUR).run(&burst(5000)).parts("coll_perf").len(), 5000);
    let replay = Host::as_inspector().env("NCCL_INSPECTOR_DUMP_THREAD_ENABLE", "0").run(&burst(17_000));
    let text = replay.text(&replay.files("out", "log")[0]);
    assert_eq!((text.matches("coll_perf").count(), replay.report().calls("ncclAllReduce")), (16_384, 17_000));
    assert_has(text.lines().last().unwrap(), r#""dump_stats":{"coll_records":16384,"coll_dropped_total":616,"#);
}

#[test]
fn channels_need_not_start_at_zero() {
    let record = record_of(Op::allreduce().on(4..6, 100_000));
    assert_eq!((&record["coll_exec_time_us"], &record["coll_timing_source"]), (&json!(100), &json!("kernel_gpu")));
}

#[test]
fn a_uint8_is_one_byte() {
    let record = record_of(Op { datatype: "Unknown", ..Op::new("AllReduce", 1 << 20) });
    assert_eq!((&record["coll_msg_size_bytes"], &record["coll_datatype"]), (&json!(1 << 20), &json!("ncclUint8")));
    assert_near(&record["coll_algobw_gbs"], 10.48576);
}

#[test]
fn a_wrong_number_of_channels_loses_and_leaks_nothing() {
    let mut replay = Host::as_inspector().env(INTERVAL, "0").spawn(&Stream::one(|stream, world| {
        stream.repeat(world, 2500, &Op { announced: 3, ..Op::allreduce() });
        stream.repeat(world, 2500, &Op { announced: 0, ..Op::allreduce() });
        stream.line("* hang");
    }));
    let written = |replay: &super::host::Replay| {
        replay.files("out", "log").iter().map(|log| replay.text(log).lines().count()).sum::<usize>()
    };
    replay.until("all are retired by age", |replay| written(replay) == 5000);
    let records = replay.parts("coll_perf");
    assert!(records.iter().all(|record| record["coll_exec_time_us"] == 100));
    assert_eq!(records.iter().filter(|record| record["coll_partial"] == true).count(), 2500);
}

#[test]
fn time_runs_from_the_first_channel_to_the_last() {
    let record = record_of(Op { channels: vec![(0, 0..100_000), (1, 50_000..150_000)], ..Op::allreduce() });
    assert_eq!((&record["coll_exec_time_us"], &record["coll_channel_skew_us"]), (&json!(150), &json!(50)));
}

#[test]
fn the_id_has_all_its_digits() {
    let replay = Host::as_inspector().run(&Stream::one(|stream, world| stream.run(world, &[Op::allreduce()])));
    let header = json!({"id": "0xfedcba9876543210", "comm_name": "world", "rank": 0, "n_ranks": 4, "nnodes": 2});
    assert_eq!(replay.parts("header"), [header]);
}

#[test]
fn every_function_keeps_its_name_and_has_a_bandwidth() {
    for (function, on_bus) in [("AlltoAll", 3.0), ("Gather", 3.0), ("AllToAllPivot", 1.0)] {
        let record = record_of(Op::new(function, 25_000));
        assert_eq!(record["coll"], function);
        assert_near(&record["coll_busbw_gbs"], on_bus);
    }
}

#[test]
fn groups_and_calls_get_handles_so_that_replays_are_numbered() {
    // The host fails if either handle is null.
    let replay = Host::as_inspector().run(&Stream::one(|stream, world| {
        let graph = stream.capture(world, &[Op::allreduce()]);
        (0..3).for_each(|_| stream.replay(world, &graph));
    }));
    let numbers: Vec<_> = replay.parts("coll_perf").iter().map(|record| record["coll_sn"].clone()).collect();
    assert_eq!((numbers, replay.report().calls("ncclAllReduce")), (vec![json!(0), json!(1), json!(2)], 3));
}

#[test]
fn a_hang_leaves_evidence_and_records_say_more() {
    let mut replay = hang(Host::as_inspector(), without_rank_1);
    assert_has(&diagnosis(&mut replay), "Verdict: rank 1 never arrived");
    let record = record_of(Op::new("Broadcast", 1 << 20).with(3));
    let keys = ["coll_root", "coll_datatype", "coll_algo", "coll_proto"];
    assert_eq!(keys.map(|key| record[key].clone()), [json!(3), json!("ncclFloat32"), json!("RING"), json!("SIMPLE")]);
    assert!(record["coll_start_us"].as_u64().unwrap() > 1_700_000_000_000_000);
}

#[test]
fn metrics_are_replaced_whole_and_stay_fresh_escaped_and_apart() {
    let host = Host::as_inspector().with_driver().env("NCCL_INSPECTOR_PROM_DUMP", "1").env(INTERVAL, "50000");
    let mut replay = host.spawn(&Stream::one(|stream, _| {
        for (id, name) in [(1, ""), (2, ""), (3, r#"a"b\c"#)] {
            let comm = stream.init(id, 0, 4, name);
            stream.run(comm, &[Op::allreduce()]);
            stream.line("* sleep 5");
        }
        stream.line("* await go");
    }));
    let is_idle =
        |text: String| text.matches("\nnccl_collective_operations_total{").count() == 3 && !text.contains("_gbs{");
    replay.until("the gauges lapse", |replay| is_idle(replay.metrics()));
    let path = replay.path("out/nccl_inspector_metrics_00102030-4050-6070-8090-a0b0c0d0e0f0.prom");
    let before = std::fs::File::open(&path).unwrap();
    replay.until("the file is replaced", |_| before.metadata().unwrap().nlink() == 0);
    std::fs::write(replay.path("go"), "").unwrap();
    let replay = replay.finish();
    assert_eq!(std::fs::metadata(&path).unwrap().permissions().mode() & 0o113, 0);
    assert_has(&replay.metrics(), r#"comm_name="a\"b\\c""#);
    assert_has(&replay.metrics(), "# TYPE nccl_collective_operations_total counter\n");
}
