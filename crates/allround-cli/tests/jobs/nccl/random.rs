//! Seeded jobs in which every order of events that NCCL allows comes up, on six threads in each rank.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::json;

use super::host::{Host, totals};
use super::stream::{Comm, Events, Op, Stream};

const RANKS: u32 = 3;
const STEPS: usize = 500;
const TYPES: [(&str, u64); 5] =
    [("ncclInt8", 1), ("Unknown", 1), ("ncclBfloat16", 2), ("ncclFloat32", 4), ("ncclUint64", 8)];

type Totals = BTreeMap<String, [u64; 3]>;

/// The rank's operations in one step, and the calls and bytes that they make.
fn step(shared: &mut Rng, rank: u32) -> (Vec<Op>, Vec<(&'static str, [u64; 2])>) {
    let ((datatype, size), count, root) = (shared.choice(TYPES).unwrap(), 1 << shared.u32(..20), shared.u32(..RANKS));
    let (one, all, is_root) = (count * size, count * size * u64::from(RANKS), u64::from(rank == root));
    let collective = |function, bytes| (vec![Op::new(function, count).with(root)], vec![(function, bytes)]);
    let (ops, moved) = match shared.u8(..8) {
        0 => collective("Broadcast", [one * is_root, one * (1 - is_root)]),
        1 => collective("Reduce", [one, one * is_root]),
        2 => collective("AllGather", [one, all]),
        3 => collective("ReduceScatter", [all, one]),
        4 => (Op::all_to_all(rank, RANKS, count), vec![("AlltoAll", [all, all])]),
        5 => {
            let ring = [("Send", rank + 1), ("Recv", rank + RANKS - 1)];
            let ops = ring.map(|(function, peer)| Op::new(function, count).with(peer % RANKS));
            (ops.into(), vec![("Send", [one, 0]), ("Recv", [0, one])])
        }
        _ => collective("AllReduce", [one, one]),
    };
    (ops.into_iter().map(|op| Op { datatype, ..op }).collect(), moved)
}

fn vary_channels(op: &mut Op, own: &mut Rng, nanoseconds: u64) {
    if !op.channels.is_empty() {
        let first = own.u8(..56);
        *op = op.clone().on(first..first + own.u8(1..=8), nanoseconds);
        own.shuffle(&mut op.channels);
        op.announced = own.choice([op.announced, op.announced, op.announced, op.announced + 1, 0]).unwrap();
    }
}

/// The channels run after the stop of the launch, race it, or are over before it.
fn launch(stream: &mut Stream, comm: Comm, calls: &Events, own: &mut Rng) -> Events {
    let is_early = own.u8(..4) == 0;
    let launches = stream.launch(comm, calls, |stream, launches| {
        if is_early {
            stream.execute(comm, launches);
            let mark = stream.event(comm.threads[2], "mark", "");
            stream.line(format_args!("{} after {mark}", comm.threads[1]));
        }
    });
    if !is_early {
        stream.execute(comm, &launches);
    }
    launches
}

/// `absent` is the rank that stays out of a last collective, in which the others then hang.
fn rank(seed: u64, rank: u32, straggler: u32, absent: Option<u32>, expected: &mut Totals) -> Stream {
    let (mut shared, mut own) = (Rng::with_seed(seed), Rng::with_seed(seed << 8 | u64::from(rank)));
    let mut stream = Stream::default();
    // One launches on the calling thread, and the other on a worker.
    let comms =
        [(1, [0, 0, 1]), (2, [2, 3, 4])].map(|(id, threads)| Comm { threads, ..stream.init(id, rank, RANKS, "") });
    for _ in 0..STEPS {
        let (comm, (mut ops, moved)) = (shared.choice(comms).unwrap(), step(&mut shared, rank));
        let nanoseconds = shared.u64(10_000..90_000) + if rank == straggler { 0 } else { 500_000 };
        ops.iter_mut().for_each(|op| vary_channels(op, &mut own, nanoseconds));
        let replays = (shared.u8(..40) == 0).then(|| shared.u64(..4));
        let (group, calls) = stream.call(comm, &ops, replays.is_some());
        // A graph is replayed only after its capture has returned.
        replays.inspect(|_| stream.stop(comm.threads[0], group));
        let launches: Vec<_> =
            (0..replays.unwrap_or(1)).flat_map(|_| launch(&mut stream, comm, &calls, &mut own)).collect();
        replays.is_none().then(|| stream.stop(comm.threads[0], group));
        if let Some((parent, _)) = launches.first().filter(|_| own.u8(..10) == 0) {
            let foreign = stream.event(5, "forge", own.u64(..));
            for (context, parent) in [(foreign, foreign), (comm.context, *parent)] {
                let proxy = stream.event(5, "start", format_args!("{context} {parent} 8"));
                stream.line(format_args!("5 state {proxy} 19\n5 stop {proxy}"));
            }
        }
        for (function, [sent, received]) in moved {
            let total = expected.entry(format!("nccl{function}")).or_default();
            total.iter_mut().zip([1, sent, received]).for_each(|(total, more)| *total += more * replays.unwrap_or(1));
        }
    }
    if let Some(absent) = absent {
        let (comm, last) = (shared.choice(comms).unwrap(), [Op::new("AllReduce", 1)]);
        // It has either not made the call, or its GPU has not begun.
        if rank != absent || own.bool() {
            let launches = stream.enqueue(comm, &last);
            (rank != absent).then(|| stream.begin(comm, &launches));
            expected
                .entry("ncclAllReduce".into())
                .or_default()
                .iter_mut()
                .zip([1, 4, 4])
                .for_each(|(total, more)| *total += more);
        }
    }
    comms.into_iter().filter(|_| own.bool()).for_each(|comm| stream.finalize(comm));
    stream
}

#[test]
fn random_orders_give_exact_totals_the_straggler_and_the_absent_rank() {
    let seeds = std::env::var("ALLROUND_TEST_SEEDS").map_or(6, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let (straggler, mut expected) = ((seed / 3 + seed) as u32 % RANKS, Totals::new());
        let absent = (seed % 2 == 1).then(|| Rng::with_seed(seed).u32(..RANKS));
        let streams: Vec<_> = (0..RANKS).map(|number| rank(seed, number, straggler, absent, &mut expected)).collect();
        let replay = Host::recorded().version(4 + (seed % 3) as u8).run(&streams);
        let report = replay.report();
        let found: Totals = expected.keys().map(|function| (function.clone(), totals(&report, function))).collect();
        assert_eq!(found, expected, "seed {seed}");
        let (json, calls) = (&report.json, expected.values().map(|total| total[0]).sum::<u64>());
        assert_eq!(json["late"][0]["rank"], straggler, "seed {seed}");
        if let Some(absent) = absent {
            assert_eq!(json["stuck"]["absent_ranks"], json!([[absent, absent]]), "seed {seed}");
            assert_eq!(json["stuck"]["findings"].as_array().unwrap().len(), 1, "seed {seed}");
        } else {
            assert_eq!(
                (&json["nccl"]["timed_calls"], &json["outcome"]),
                (&json!(calls), &json!("finalized")),
                "seed {seed}"
            );
        }
    }
}
