//! What `allround stuck` says of a job of NCCL, while it hangs and after it was killed.

use super::host::{Host, Replay, assert_has};
use super::stream::{Comm, Op, Stream};

/// Three ranks that get through five collectives, do what `last` says, and then stand still.
pub fn hang(host: Host, last: impl Fn(&mut Stream, Comm, u32)) -> Replay {
    let mut replay = host.spawn(&Stream::world(3, |stream, world, rank| {
        stream.repeat(world, 5, &Op::allreduce());
        last(stream, world, rank);
        stream.line("* hang");
    }));
    replay.until("all hang", |replay| replay.text("stdout").matches("hanging").count() == 3);
    replay
}

/// Waits for a verdict on which all ranks have stood still for long, and returns all that `stuck` says.
pub fn diagnosis(replay: &mut Replay) -> String {
    let is_long = |replay: &Replay| {
        let json = replay.report().json;
        let groups = json["stuck"]["groups"].as_array().unwrap();
        groups.iter().all(|group| group["seconds"][0].as_f64().is_none_or(|seconds| seconds > 0.5))
    };
    replay.until("the wait is long", is_long);
    replay.allround(&["stuck", "out"])
}

pub fn without_rank_1(stream: &mut Stream, world: Comm, rank: u32) {
    if rank != 1 {
        stream.enter(world, &[Op::allreduce()]);
        (0..3).for_each(|_| drop(stream.enqueue(world, &[Op::allreduce()])));
    }
}

#[test]
fn the_rank_and_host_that_never_arrived_are_named_with_or_without_kernel_events() {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let hosts = ["1", "0"].map(|every| Host::recorded().env("ALLROUND_NCCL_SAMPLE", every));
    for mut replay in hosts.map(|host| hang(host, without_rank_1)) {
        let text = diagnosis(&mut replay);
        let verdict =
            format!("rank 1 never arrived at ncclAllReduce on world, where ranks 0, 2 wait; rank 1 (on {host})");
        assert_has(&text, &format!("Verdict: {verdict}: outside NCCL, after ncclAllReduce on world"));
        assert_has(&text, "1,048,576 bytes, call 6 on world");
        replay.terminate();
        assert_has(&replay.text("stderr"), "rank 1 never arrived");
    }
}

#[test]
fn a_rank_whose_gpu_has_not_begun_has_not_arrived() {
    let mut replay = hang(Host::recorded(), |stream, world, rank| match rank {
        2 => drop(stream.enqueue(world, &[Op::allreduce()])),
        _ => stream.enter(world, &[Op::allreduce()]),
    });
    let text = diagnosis(&mut replay);
    assert_has(&text, "Verdict: rank 2 never arrived at ncclAllReduce on world, where ranks 0-1 wait");
    assert_has(&text, "has enqueued ncclAllReduce on world, which its GPU has not begun");
}

#[test]
fn the_rank_that_called_something_else_is_named() {
    let cases = [
        (
            "1",
            Op::new("AllGather", 1 << 18),
            "the calls differ: rank 2 called ncclAllGather on world, but ranks 0-1 called",
        ),
        (
            "0",
            Op::new("AllGather", 1 << 18),
            "the calls differ: rank 2 called ncclAllGather on world, but ranks 0-1 called",
        ),
        (
            "1",
            Op::new("AllReduce", 3),
            "the size differs in ncclAllReduce on world: rank 2 passed 12 bytes, but ranks 0-1",
        ),
    ];
    let replays = cases.map(|(every, odd, verdict)| {
        let last = |stream: &mut Stream, world, rank| {
            stream.enter(world, &[if rank == 2 { odd.clone() } else { Op::allreduce() }])
        };
        (hang(Host::recorded().env("ALLROUND_NCCL_SAMPLE", every), last), verdict)
    });
    for (mut replay, verdict) in replays {
        assert_has(&diagnosis(&mut replay), &format!("Verdict: {verdict}"));
    }
}

#[test]
fn communicators_used_in_different_orders_are_a_deadlock() {
    let mut replay = hang(Host::recorded(), |stream, world, rank| {
        let other = stream.init(2, rank, 3, "other");
        let [first, second] = if rank == 0 { [world, other] } else { [other, world] };
        stream.enter(first, &[Op::allreduce()]);
        stream.enqueue(second, &[Op::allreduce()]);
    });
    assert_has(
        &diagnosis(&mut replay),
        "Also: deadlock, in a cycle of 2 ranks: rank 0 waits for rank 1 in ncclAllReduce on world",
    );
}

#[test]
fn a_missing_message_is_named_also_within_an_all_to_all() {
    let mut alone = hang(Host::recorded(), |stream, world, rank| {
        (rank == 0).then(|| stream.enter(world, &[Op::new("Recv", 1).with(2)]));
    });
    let mut among_all = hang(Host::recorded(), |stream, world, rank| {
        (rank != 1).then(|| stream.enter(world, &Op::all_to_all(rank, 3, 1)));
    });
    assert_has(
        &diagnosis(&mut alone),
        "Verdict: rank 2 never sent the message for which rank 0 waits in ncclRecv on world",
    );
    assert_has(
        &diagnosis(&mut among_all),
        "Verdict: rank 1 never sent the message for which ranks 0, 2 wait in ncclAlltoAll",
    );
}

#[test]
fn a_call_that_hangs_while_connecting_is_seen() {
    let mut replay = hang(Host::recorded(), |stream, world, rank| match rank {
        0 => drop(stream.call(world, &[Op::allreduce()], false)),
        1 => drop(stream.call(world, &[Op::new("Send", 1)], false)),
        _ => {}
    });
    let text = diagnosis(&mut replay);
    assert_has(&text, "Verdict: rank 2 never arrived at ncclAllReduce on world, where rank 0 waits");
    assert_has(&text, "): in ncclSend on world");
}

#[test]
fn replays_that_interleave_differently_with_calls_are_no_mismatch() {
    let mut replay = hang(Host::recorded(), |stream, world, rank| {
        let graph = stream.capture(world, &[Op::new("AllGather", 1)]);
        // The replay is launched first on all ranks, but one rank makes its next call before it is.
        let early = (rank == 0).then(|| stream.call(world, &[Op::allreduce()], false));
        stream.replay(world, &graph);
        let (group, calls) = early.unwrap_or_else(|| stream.call(world, &[Op::allreduce()], false));
        stream.replay(world, &calls);
        stream.stop(0, group);
        without_rank_1(stream, world, rank);
    });
    let text = diagnosis(&mut replay);
    assert_has(&text, "Verdict: rank 1 never arrived");
    assert!(!text.contains("differ"), "{text}");
}

#[test]
fn a_hang_that_ended_in_an_abort_is_still_explained() {
    let replay = Host::recorded().run(&Stream::world(3, |stream, world, rank| {
        without_rank_1(stream, world, rank);
        stream.finalize(world);
    }));
    assert_has(
        &replay.allround(&["stuck", "out"]),
        "Verdict: when the job ended, rank 1 never arrived at ncclAllReduce",
    );
}

#[test]
fn a_quiet_job_with_missing_channels_is_not_stuck() {
    let mut replay =
        hang(Host::recorded(), |stream, world, _| stream.run(world, &[Op { announced: 4, ..Op::allreduce() }]));
    assert_has(&diagnosis(&mut replay), "Verdict: not stuck in NCCL");
}
