//! Inspector's formats and settings, written by the plugin and by `report --inspector`, and read by `report`.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::host::{Host, assert_has, assert_near, totals};
use super::stream::{Op, Stream};
use crate::harness::tool;

/// The keys of a line, in its order, as far as Inspector has them.
fn keys(line: &str) -> String {
    line.split("\":").filter_map(|before| before.rsplit_once('"')).map(|(_, key)| key).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_recording_becomes_the_lines_that_the_plugin_writes_itself() {
    let streams = Stream::one(|stream, world| {
        stream
            .run(world, &[Op { channels: vec![(5, 0..90_000), (2, 10_000..100_000)], ..Op::new("AllGather", 25_000) }]);
        stream.run(world, &[Op::new("Send", 25_000).with(3).on(7..8, 50_000)]);
    });
    let replay = Host::as_inspector().env("NCCL_INSPECTOR_DUMP_VERBOSE", "1").run(&streams);
    replay.allround(&["report", "out", "--inspector", "logs"]);
    let [log] = replay.files("logs", "log").try_into().unwrap();
    assert_eq!(replay.text(&log), replay.text(replay.path("out").join(log.file_name().unwrap())));
    assert_has(&replay.attempt(&["report", "out", "--inspector", "logs"]).2, "exists; remove it");

    assert_has(
        &keys(replay.text(&log).lines().nth(1).unwrap()),
        "header id comm_name rank n_ranks nnodes metadata inspector_output_format_version git_rev rec_mechanism \
         dump_timestamp_us hostname pid p2p_perf p2p p2p_sn p2p_peer p2p_msg_size_bytes p2p_exec_time_us \
         p2p_timing_source p2p_algobw_gbs p2p_busbw_gbs event_trace_sn p2p_start_sn p2p_stop_sn kernel_events \
         channel_id kernel_start_sn kernel_stop_sn kernel_record_sn event_trace_ts p2p_start_ts p2p_stop_ts \
         kernel_events channel_id kernel_start_ts kernel_stop_ts kernel_record_ts",
    );
    assert_has(&replay.text(&log), r#""coll_algobw_gbs":4.000000,"coll_busbw_gbs":3.000000,"#);
    let (collective, message) = (&replay.parts("coll_perf")[0], &replay.parts("p2p_perf")[0]);
    let channel = |id, start, record| json!({"channel_id": id, "kernel_start_sn": start, "kernel_record_sn": record, "kernel_stop_sn": record + 1});
    let order = json!({"coll_start_sn": 1, "coll_stop_sn": 2, "kernel_events": [channel(2, 4, 7), channel(5, 3, 5)]});
    assert_eq!(collective["event_trace_sn"], order);
    assert_eq!(
        message["event_trace_sn"],
        json!({"p2p_start_sn": 2, "p2p_stop_sn": 3, "kernel_events": [channel(7, 4, 5)]})
    );
    let time = |index: usize, key| collective["event_trace_ts"]["kernel_events"][index][key].as_u64().unwrap();
    assert_eq!(
        [time(0, "kernel_start_ts"), time(0, "kernel_stop_ts")].map(|it| it - time(1, "kernel_start_ts")),
        [10, 100]
    );
}

#[test]
fn settings_choose_the_lines_and_each_time_names_its_source() {
    let streams = Stream::one(|stream, world| {
        stream.run(world, &[Op::allreduce()]);
        stream.run(world, &[Op::new("Reduce", 1)]);
        stream.run(world, &[Op::new("Recv", 1 << 20).with(1)]);
        let launches = stream.enqueue(world, &[Op::new("AllGather", 1 << 20).on(0..1, 0)]);
        let channel = stream.event(0, "start", format_args!("{} {} channel 0 0", world.context, launches[0].0));
        stream.line(format_args!("* sleep 2\n0 state {channel} 22 0\n0 stop {channel}"));
        stream.enqueue(world, &[Op::new("Broadcast", 1 << 20)]);
    });
    let lines = |settings: &[(&str, &str)]| {
        let host = settings
            .iter()
            .fold(Host::as_inspector(), |host, (name, value)| host.env(&format!("NCCL_INSPECTOR_{name}"), value));
        let replay = host.run(&streams);
        let describe = |kind: &'static str| {
            let text = move |part: &Value, key: &str| part[format!("{kind}{key}")].as_str().unwrap().to_owned();
            replay
                .parts(&format!("{kind}_perf"))
                .into_iter()
                .map(move |part| text(&part, "") + " " + &text(&part, "_timing_source"))
        };
        (describe("coll").chain(describe("p2p")).collect::<Vec<_>>().join(", "), replay.text("stderr"))
    };
    assert_eq!(lines(&[]), ("AllReduce kernel_gpu, Recv kernel_gpu".into(), String::new()));
    assert_eq!(
        lines(&[("ENABLE_P2P", "0"), ("DUMP_MIN_SIZE_BYTES", " 4\r")]).0,
        "AllReduce kernel_gpu, Reduce kernel_gpu"
    );
    let all_sources = "AllReduce kernel_gpu, AllGather kernel_cpu, Broadcast collective_cpu, Recv kernel_gpu";
    assert_eq!(lines(&[("REQUIRE_KERNEL_TIMING", "0")]).0, all_sources);
    assert_has(
        &lines(&[("DUMP_MIN_SIZE_BYTES", "8K")]).1,
        r#"NCCL_INSPECTOR_DUMP_MIN_SIZE_BYTES is "8K", not a whole number"#,
    );
    assert_has(&lines(&[("ENABLE", "0")]).1, "the NCCL plugin records nothing");
}

#[test]
fn metrics_have_inspectors_names_and_prometheus_reads_them() {
    let host = Host::as_inspector().with_driver().env("NCCL_INSPECTOR_PROM_DUMP", "1").env("SLURM_JOB_ID", "9");
    let replay = host.run(&Stream::one(|stream, world| {
        [100_000, 400_000].iter().for_each(|time| stream.run(world, &[Op::new("AllReduce", 1_100_000).lasting(*time)]));
        stream.run(world, &[Op::new("Send", 25_000).with(1)]);
    }));
    let node = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let common =
        format!(r#"version="v5.1",slurm_job_id="9",node="{node}",gpu="GPU0",comm_name="world",n_nodes="2",nranks="4""#);
    let labels = |own| format!(r#"{{{common},{own},comm_id="0xfedcba9876543210",rank="0"}}"#);
    let collective = labels(r#"collective="AllReduce",message_size="4-5MB",algo_proto="RING_SIMPLE""#);
    let message = labels(r#"p2p_operation="Send",message_size="97-98KB""#);
    for line in [
        format!("nccl_bus_bandwidth_gbs{collective} 33\n"),
        format!("nccl_collective_exec_time_microseconds{collective} 250\n"),
        format!("nccl_collective_max_exec_time_microseconds{collective} 400\n"),
        format!("nccl_p2p_bus_bandwidth_gbs{message} 1\n"),
        format!("nccl_p2p_exec_time_microseconds{message} 100\n"),
    ] {
        assert_has(&replay.metrics(), &line);
    }
    let count = "import sys; from prometheus_client.parser import text_string_to_metric_families as parse; \
                 print(sum(len(family.samples) for family in parse(sys.argv[1])))";
    let parsed = Command::new(tool("python/bin/python")).args(["-c", count, &replay.metrics()]).output().unwrap();
    assert_eq!((String::from_utf8_lossy(&parsed.stdout).trim(), replay.lines("out").len()), ("9", 0));
}

#[test]
fn a_trace_keeps_what_the_usual_log_drops() {
    let streams = Stream::one(|stream, world| stream.repeat(world, 5000, &Op::allreduce().on(0..1, 1000)));
    let replay = Host::recorded().run(&streams);
    let said = replay.attempt(&["report", "out", "--inspector", "logs"]).2;
    assert_has(&said, "the logs have 4096 operations, and 904 were dropped; `allround run --trace` keeps more");
    let replay = Host::recorded().env("ALLROUND_TRACE", "1").env("ALLROUND_TRACE_CALLS", "6000").run(&streams);
    replay.allround(&["report", "out", "--inspector", "logs"]);
    assert_eq!(replay.text(&replay.files("logs", "log")[0]).matches("kernel_start_ts").count(), 5000);
}

/// A line as Inspector writes it.
pub fn line(rank: u32, sequence: u64, bytes: u64, microseconds: u64) -> String {
    let written = 1_750_000_000_000_000 + sequence * 1000;
    format!(
        r#"{{"header":{{"id":"0x7f8c496ae9f661","rank":{rank},"n_ranks":2,"nnodes":2}},"metadata":{{"inspector_output_format_version":"v4.0","git_rev":"","rec_mechanism":"nccl_profiler_interface","dump_timestamp_us":{written},"hostname":"gpu{rank}","pid":77}},"coll_perf":{{"coll":"AllReduce","coll_sn":{sequence},"coll_msg_size_bytes":{bytes},"coll_exec_time_us":{microseconds},"coll_timing_source":"kernel_gpu","coll_algobw_gbs":1.000000,"coll_busbw_gbs":1.000000}}}}"#
    ) + "\n"
}

#[test]
fn inspectors_own_logs_are_read_however_they_were_saved() {
    let replay = Host::bare().run(&Stream::one(|_, _| {}));
    fs::create_dir(replay.path("logs")).unwrap();
    // The first rank's type was uint8, and each rank has lost other records.
    let slow: String = (0..100).map(|sequence| line(0, sequence, 4096_u64.wrapping_neg(), 900)).collect();
    let quick: String = (10..110).map(|sequence| line(1, sequence, 4096, 100)).collect();
    fs::write(replay.path("logs/gpu0-pid77.log"), format!("\u{feff}{}\r\n{}", slow.replace('\n', "\r\n"), &slow[..50]))
        .unwrap();
    fs::write(replay.path("logs/gpu1-pid77.log"), quick).unwrap();
    fs::write(replay.path("logs/slurm.log"), "something else\n").unwrap();
    assert!(Command::new("gzip").arg(replay.path("logs/gpu1-pid77.log")).status().unwrap().success());

    let report = replay.report_of("logs");
    assert_eq!(totals(&report, "ncclAllReduce"), [200, 819_200, 819_200]);
    assert_has(report.json["verdict"].as_str().unwrap(), "rank 1 is late");
    assert_near(&report.json["late"][0]["seconds"], 0.08);
    let [problem] = &report.json["problems"].as_array().unwrap()[..] else { panic!("{}", report.json["problems"]) };
    assert_has(problem.as_str().unwrap(), "gpu0-pid77.log: 1 line left out, first line 102: EOF");
    assert_has(&replay.attempt(&["report", "logs", "--inspector", "again"]).2, "holds no recording of NCCL");
}

#[test]
fn one_log_is_read_with_a_comment_with_fractions_and_in_the_later_layout() {
    let replay = Host::bare().run(&Stream::one(|_, _| {}));
    let usual: String = (0..10).map(|sequence| line(0, sequence, 4096, 5663)).collect();
    let (writer, _) = usual.split_once(r#""coll_perf""#).unwrap();
    let records = usual.lines().map(|line| format!("{{{}\n", &line[line.find(r#""coll_perf""#).unwrap()..]));
    let later = format!(r#"{writer}"dump_stats":{{"coll_records":10}}}}"#) + "\n" + &records.collect::<String>();
    for text in [format!("# from the run of Monday\n{usual}"), usual.replace(":5663,", ":5663.0,"), later] {
        fs::write(replay.path("one.txt"), text).unwrap();
        let report = replay.report_of("one.txt");
        assert_eq!((totals(&report, "ncclAllReduce"), &report.json["problems"]), ([10, 40_960, 40_960], &json!([])));
        assert_near(&report.json["functions"][0]["seconds"], 0.056_63);
    }
}

#[test]
fn our_logs_give_the_totals_of_their_recording() {
    let replay = Host::recorded().run(&Stream::world(3, |stream, world, rank| {
        stream.run(world, &[Op::new("Broadcast", 9).with(1)]);
        stream.run(world, &Op::all_to_all(rank, 3, 5));
        stream.run(world, &[Op::new("Send", 5).with((rank + 1) % 3), Op::new("Recv", 5).with((rank + 2) % 3)]);
    }));
    replay.allround(&["report", "out", "--inspector", "logs"]);
    let (recorded, logged) = (replay.report(), replay.report_of("logs"));
    for function in ["ncclBroadcast", "ncclAlltoAll", "ncclSend", "ncclRecv"] {
        assert_eq!(
            (totals(&logged, function), recorded.calls(function)),
            (totals(&recorded, function), 3),
            "{function}"
        );
    }
    assert_eq!(logged.json["pairs"], recorded.json["pairs"]);
}
