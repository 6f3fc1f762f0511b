//! Whatever NCCL or the machine does, the job goes on. The host fails on any error, and on a handle left unwritten.

use std::fs;
use std::process::Command;

use allround_record::Recording;
use fastrand::Rng;

use super::host::{Host, PLUGIN, assert_has, totals};
use super::stream::{Comm, Op, Stream};
use crate::harness::{Build, source};

#[test]
fn stale_and_foreign_handles_change_nothing() {
    let replay = Host::recorded().run(&Stream::one(|stream, world| {
        let launches = stream.enqueue(world, &[Op::allreduce()]);
        let channels = stream.begin(world, &launches);
        stream.end(world, channels.clone());
        // The same slot now follows another operation.
        stream.repeat(world, 4095, &Op::allreduce().on(0..1, 100_000));
        let last = stream.enqueue(world, &[Op::allreduce()]);
        stream.execute(world, &vec![(launches[0].0, Op::allreduce().lasting(7_000_000))]);
        stream.end(world, channels);
        stream.stop(0, launches[0].0);
        let freed = stream.init(2, 0, 2, "freed");
        stream.finalize(freed);
        let mut random = Rng::with_seed(1);
        let mut strangers = vec![0, freed.context];
        strangers.extend([1, 0x7ffc_1234_5678, u64::MAX, random.u64(..)].map(|value| stream.event(0, "forge", value)));
        for stranger in strangers {
            stream.execute(world, &vec![(stranger, Op::allreduce())]);
            stream.run(Comm { context: stranger, ..world }, &[Op::allreduce(), Op::new("Send", 1)]);
            stream.line(format_args!(
                "0 state {stranger} 22 5\n0 state {stranger} 22\n0 stop {stranger}\n0 finalize {stranger}"
            ));
        }
        stream.execute(world, &last);
    }));
    let report = replay.report();
    assert_eq!((report.calls("ncclAllReduce"), report.calls("ncclSend")), (4097, 0));
    super::host::assert_near(&report.json["functions"][0]["seconds"], 0.4097);
}

#[test]
fn null_texts_and_absurd_numbers_are_counted_as_far_as_they_go() {
    let replay = Host::as_inspector().env("NCCL_INSPECTOR_DUMP_VERBOSE", "1").run(&Stream::one(|stream, world| {
        stream.run(world, &[Op { datatype: "(null)", ..Op::new("(null)", 10_000) }]);
        stream.run(world, &[Op::new("Send", u64::MAX).with(99), Op::new("Broadcast", 1).with(u32::MAX)]);
        stream.run(world, &[Op { announced: 0, ..Op::allreduce().on(0..255, 1000) }]);
        let nonsense = stream.init(3, 5, 2, "no such rank");
        stream.run(nonsense, &[Op::allreduce()]);
    }));
    let report = replay.report();
    assert_eq!(totals(&report, "ncclOther"), [1, 10_000, 10_000]);
    assert_eq!(["ncclSend", "ncclBroadcast", "ncclAllReduce"].map(|function| report.calls(function)), [1; 3]);
    assert_eq!((replay.lines("out").len(), replay.text("stderr")), (3, String::new()));
}

#[test]
fn the_recording_goes_on_through_unloading_forks_and_many_communicators() {
    let mut stream = Stream::default();
    for id in 0..1500 {
        let comm = stream.init(id, 0, 2, "");
        stream.run(comm, &[Op::new("AllReduce", 1)]);
        stream.line(format_args!("0 finalize {}", comm.context));
        stream.line(["* reload", "* fork"].get(id as usize % 500).unwrap_or(&"* sync"));
    }
    let replay = Host::recorded().run(&[stream]);
    assert_eq!(
        (totals(&replay.report(), "ncclAllReduce"), replay.files("out", "allround").len()),
        ([1500, 6000, 6000], 1)
    );
}

#[test]
fn a_process_ends_with_its_last_thread_once_its_communicators_are_gone() {
    let mut stream = Stream::default();
    for id in 0..2 {
        let comm = stream.init(id, 0, 2, "");
        stream.run(comm, &[Op::allreduce()]);
        stream.line(format_args!("0 finalize {}", comm.context));
    }
    stream.line("* end_thread");
    assert_eq!(Host::recorded().run(&[stream]).report().calls("ncclAllReduce"), 2);
}

#[test]
fn a_folder_that_cannot_be_written_is_said_once() {
    let host = Host::as_inspector().file("out", "");
    let replay = host.run(&Stream::one(|stream, world| {
        stream.init(2, 0, 2, "");
        stream.run(world, &[Op::allreduce()]);
    }));
    assert_eq!(replay.text("stderr").lines().count(), 1);
    assert_has(&replay.text("stderr"), "NCCL is not recorded");
}

#[test]
fn a_damaged_recording_is_refused_or_reported() {
    let replay = Host::recorded().run(&Stream::one(|stream, world| {
        stream.run(world, &Op::all_to_all(0, 4, 1));
        stream.run(world, &[Op::new("Reduce", 1).with(1)]);
        stream.enter(world, &[Op::allreduce(), Op::new("Recv", 1).with(2)]);
    }));
    let [path] = replay.files("out", "allround").try_into().unwrap();
    let (whole, mut random) = (fs::read(&path).unwrap(), Rng::with_seed(2));
    let words = whole.as_chunks::<8>().0;
    let used: Vec<_> = (56..words.len()).filter(|word| words[*word] != [0; 8]).collect();
    let file = fs::File::options().write(true).open(&path).unwrap();
    let put =
        |word: usize, bytes: [u8; 8]| std::os::unix::fs::FileExt::write_all_at(&file, &bytes, 8 * word as u64).unwrap();
    let mut accepted = 0;
    for _ in 0..150 {
        let damaged: Vec<usize> = (0..6).map(|_| used[random.usize(..used.len())]).collect();
        for word in &damaged {
            let flipped = u64::from_le_bytes(words[*word]) ^ 1 << random.u32(..64);
            put(*word, random.choice([0, u64::MAX, flipped, flipped]).unwrap().to_le_bytes());
        }
        if let Ok(report) = allround_report::Reader::new(replay.path("out")).read() {
            allround_report::output::summary::write_with_tables(&report, &mut std::io::sink()).unwrap();
            assert!(Recording::read_nccl_log(&path).is_ok());
            accepted += 1;
        }
        damaged.iter().for_each(|word| put(*word, words[*word]));
    }
    assert!((50..150).contains(&accepted), "both outcomes must occur: {accepted}");
}

#[test]
fn it_exports_only_its_tables_and_needs_only_libc() {
    let tool = |program: &str, flags: &[&str]| {
        String::from_utf8(Command::new(program).args(flags).arg(&*PLUGIN).output().unwrap().stdout).unwrap()
    };
    let symbols = tool("nm", &["-D", "--defined-only", "--format=just-symbols"]);
    let tables = ["ncclProfiler", "ncclTunerPlugin"].map(|name| [4, 5, 6].map(|version| format!("{name}_v{version}")));
    assert_eq!(symbols.lines().collect::<Vec<_>>(), tables.concat());
    let dynamic = tool("readelf", &["-d"]);
    let is_expected =
        |line: &str| ["[libc.so", "[libm.so", "[libgcc_s.so", "[ld-linux"].iter().any(|name| line.contains(name));
    assert!(dynamic.lines().filter(|line| line.contains("NEEDED")).all(is_expected), "{dynamic}");
    assert_has(&dynamic, "NODELETE");
}

#[test]
fn kernel_events_are_left_out_where_a_small_dev_shm_would_crash_nccl() {
    let channels = |ranks: u32, host: Host| {
        let mut stream = Stream::default();
        let comm = Comm { context: stream.event(0, "init", format_args!("1 0 {ranks} 1")), threads: [0; 3] };
        stream.run(comm, &[Op::allreduce()]);
        let replay = host.with_driver().run(&[stream]);
        assert_eq!(replay.report().calls("ncclAllReduce"), 1);
        (replay.text("stdout"), replay.text("stderr").contains("/dev/shm is too small"))
    };
    // No /dev/shm holds the proxies of so many ranks.
    let (many, timed) = (200_000, ("channels 2\n".to_owned(), false));
    let by_default = || Host::recorded().env("ALLROUND_NCCL_SAMPLE", "");
    assert!(channels(many, by_default()).1);
    assert!(!channels(1, by_default()).1 && !channels(many, by_default().env("RELEASE", "23102")).1);
    assert_eq!(channels(many, Host::recorded().env("ALLROUND_NCCL_SAMPLE", "1")), timed);
}

#[test]
fn rccl_is_timed_on_the_host_or_left_alone_where_a_profiler_crashes_it() {
    let streams = Stream::one(|stream, world| stream.run(world, &[Op::allreduce()]));
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let rccl = folder.path().join("librccl.so.1");
    fs::copy(Build::without_mpi("nccl_mocks.c").shared().compile(), &rccl).unwrap();
    let replay = Host::as_inspector().env("LD_PRELOAD", &rccl).run(&streams);
    assert_eq!(replay.parts("coll_perf")[0]["coll_timing_source"], "kernel_cpu");
    assert_eq!(replay.report().json["library"], "RCCL 2.28.9");

    // This host takes a failed start for an error, where RCCL goes on without the plugin.
    let mut old = Host::recorded().version(4).env("LD_PRELOAD", &rccl).env("RELEASE", "22707").spawn(&streams);
    assert!(!old.succeeds() && old.text("stderr").contains("RCCL 2.27 is not recorded"));
}

/// The parts of `scripts/test-nccl-gpu` that need no GPU, on the events that its job is expected to cause.
#[test]
fn a_stream_from_the_tap_passes_the_check_of_the_pytorch_job() {
    let streams = Stream::world(2, |stream, world, rank| {
        let (count, op) = (1 << 18, Op::allreduce().lasting(100_000 >> rank));
        stream.repeat(Comm { threads: [0, 1, 2], ..world }, 20, &op);
        stream.line("* sync");
        let graph = stream.capture(world, &[op]);
        (0..5).for_each(|_| stream.replay(world, &graph));
        for function in ["AllGather", "ReduceScatter", "Broadcast"] {
            stream.run(world, &[Op::new(function, count).with(1)]);
        }
        stream.run(world, &Op::all_to_all(rank, 2, count));
        stream.run(world, &[Op::new(["Send", "Recv"][rank as usize], count).with(1 - rank)]);
        (0..5).for_each(|_| stream.replay(world, &graph));
        stream.finalize(world);
    });
    let tap = Build::without_mpi("nccl_tap.c").shared().compile();
    let tapped = Host::bare().env("NCCL_PROFILER_PLUGIN", tap).env("NCCL_TAP", "tapped").run(&streams);
    let replay = Host::recorded().run(&[0, 1].map(|rank| Stream::of(tapped.text(format!("tapped.{rank}")))));
    fs::write(replay.path("report"), replay.allround(&["report", "out", "--json"])).unwrap();
    let report = fs::File::open(replay.path("report")).unwrap();
    assert!(
        Command::new("python3")
            .arg(source("nccl_job.py"))
            .arg("check-replay")
            .stdin(report)
            .status()
            .unwrap()
            .success()
    );
}
