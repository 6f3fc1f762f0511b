"""Two ranks of PyTorch on one GPU.

With the argument `check` it checks the job's JSON report on standard input. With `check-replay` it checks that
of a replay of the job's events.
"""

import json
import os
import sys
import time

COUNT, STEPS, REPLAYS = 1 << 18, 20, 5
BYTES = 4 * COUNT
ALLREDUCES = 2 * (STEPS + 2 * REPLAYS)
# Calls, bytes sent and bytes received, over both ranks.
EXPECTED = {
    "ncclAllReduce": (ALLREDUCES, ALLREDUCES * BYTES, ALLREDUCES * BYTES),
    "ncclAllGather": (2, 2 * BYTES, 4 * BYTES),
    "ncclReduceScatter": (2, 4 * BYTES, 2 * BYTES),
    "ncclBroadcast": (2, BYTES, BYTES),
    "ncclAlltoAll": (2, 4 * BYTES, 4 * BYTES),
    "ncclSend": (1, BYTES, 0),
    "ncclRecv": (1, 0, BYTES),
}


def check(is_live: bool) -> None:
    report = json.load(sys.stdin)
    found = {row["name"]: (row["calls"], row["bytes_sent"], row["bytes_received"]) for row in report["functions"]}
    assert found == EXPECTED, found
    assert (report["api"], report["ranks"], report["outcome"]) == ("nccl", 2, "finalized"), report["ending"]
    assert report["pairs"] == [{"from": 0, "to": 1, "messages": 1, "bytes": BYTES}], report["pairs"]
    assert report["nccl"]["timed_calls"] >= 2 * (STEPS + REPLAYS), report["nccl"]
    if is_live:
        # After the all-to-all NCCL gives each kernel the stamps of the one before, which only a true clock shows.
        timed = [row["timed_calls"] for row in report["nccl"]["algorithms"] if row["function"] == "ncclAllReduce"]
        assert timed == [2 * (STEPS + REPLAYS)], report["nccl"]
    assert report["late"][0]["rank"] == 1, report["late"]


def run() -> None:
    rank = int(os.environ["RANK"])
    # NCCL allows two ranks on one GPU only if it takes them to be on different hosts.
    os.environ.update(NCCL_HOSTID=f"rank{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    os.environ.update(NCCL_RAS_ENABLE="0", NCCL_MAX_CTAS="4")
    import torch
    import torch.distributed as dist

    def replay(graph: torch.cuda.CUDAGraph) -> None:
        for _ in range(REPLAYS):
            graph.replay()
        torch.cuda.synchronize()

    torch.cuda.set_device(0)
    dist.init_process_group("nccl", device_id=torch.device("cuda", 0))
    one, two, other = (torch.ones(blocks * COUNT, device="cuda") for blocks in (1, 2, 2))
    for _ in range(STEPS):
        time.sleep(0.1 * rank)
        dist.all_reduce(one)
        torch.cuda.synchronize()
    assert bool((one == 2**STEPS).all())
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        dist.all_reduce(one)
    replay(graph)
    dist.all_gather_into_tensor(two, one)
    dist.reduce_scatter_tensor(one, two)
    dist.broadcast(one, 1)
    dist.all_to_all_single(other, two)
    (dist.send if rank == 0 else dist.recv)(one, 1 - rank)
    torch.cuda.synchronize()
    replay(graph)
    # NCCL does not destroy a communicator while a graph holds it.
    del graph
    dist.destroy_process_group()


check(is_live=sys.argv[1] == "check") if sys.argv[1:] else run()
