"""Has NVIDIA's library load the plugin and send it events: loader.py NCCL RELEASE NCCL.json PLUGIN ALLROUND FOLDER.

Its public functions stop at the missing GPU, so this calls the ones within, on structures laid out by its own debug
information. The descriptors that reach the plugin are thus made by NVIDIA's code.
"""

import ctypes
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

NCCL, RELEASE, DESCRIPTION, PLUGIN, ALLROUND, FOLDER = sys.argv[1:]
LAYOUTS = json.loads(Path(DESCRIPTION).read_text())["internals"]
RULES = 'format = 1\n[[nccl]]\ncollective = "allreduce"\nalgorithm = "tree"\nprotocol = "simple"\nchannels = 3\n'
# NCCL's numbers. If one were wrong, NCCL would report another name than the report is expected to have.
ALLREDUCE, SEND, UINT8, RING, LL128 = 4, 6, 1, 1, 1
GPU_TIMES = itertools.count(1_000_000, 1_000_000)
NAME = ctypes.create_string_buffer(b"world")


class Structure:
    def __init__(self, name: str, **values: int) -> None:
        self.layout = LAYOUTS[name]
        self.memory = ctypes.create_string_buffer(max(offset + size for offset, size in self.layout.values()) + 8)
        self.address = ctypes.addressof(self.memory)
        for field, value in values.items():
            self[field] = value

    def __setitem__(self, field: str, value: int) -> None:
        offset, size = self.layout[field]
        self.memory[offset : offset + size] = value.to_bytes(size, "little")

    def __getitem__(self, field: str) -> int:
        offset, size = self.layout[field]
        return int.from_bytes(self.memory[offset : offset + size], "little")


def call(address: int, *arguments: int) -> None:
    assert ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * len(arguments))(address)(*arguments) == 0


def word(address: int) -> int:
    return ctypes.c_uint64.from_address(address).value


class Library:
    def __init__(self) -> None:
        self.loaded = ctypes.CDLL(NCCL)
        listing = subprocess.run(["nm", "-C", "--defined-only", NCCL], check=True, capture_output=True, text=True)
        rows = (row.split(" ", 2) for row in listing.stdout.splitlines() if "[clone" not in row and ")::" not in row)
        self.symbols = {name.split("(")[0]: int(value, 16) for value, _, name in rows}
        self.base = ctypes.cast(self.loaded.ncclGetVersion, ctypes.c_void_p).value - self.symbols["ncclGetVersion"]

    def address(self, name: str) -> int:
        return self.base + self.symbols[name]

    def profiler(self, action: str, *arguments: int) -> None:
        call(self.address(f"ncclProfiler{action}"), *arguments)

    def mask(self) -> int:
        return ctypes.c_int.from_address(self.address("ncclProfilerEventMask")).value


def launch(nccl: Library, comm: Structure, kind: str, task: Structure, channels: int) -> None:
    """Goes through one call as NCCL 2.28 does. Its channels take 100 us, and each starts 10 us after the last."""
    info = Structure("ncclInfo", comm=comm.address, coll=task["func"], count=task["count"], datatype=task["datatype"])
    nccl.profiler("StartGroupApiEvent", info.address, 0)
    nccl.profiler(f"Start{kind}ApiEvent", info.address, 0)
    nccl.profiler(f"Stop{kind}ApiEvent")
    state = thread_state(nccl)
    task[f"{kind.lower()}ApiEventHandle"] = word(
        state + LAYOUTS["ncclProfilerApiState"][f"{kind.lower()}ApiEventHandle"][0]
    )
    task["eActivationMask"], task["nChannels"] = nccl.mask(), channels
    plan = Structure("ncclKernelPlan", comm=comm.address, **{f"{kind.lower()}TaskQueue.head": task.address})
    for action in ("StartGroupEvent", "StartTaskEvents", "StopTaskEvents", "StopGroupEvent"):
        nccl.profiler(action, plan.address)
    nccl.profiler("StopGroupApiEvent")
    start = next(GPU_TIMES)
    for channel in range(channels):
        part = Structure("ncclProxySubArgs", eActivationMask=nccl.mask(), channelId=4 + channel)
        part["taskEventHandle"], part["profilerContext"] = task["eventHandle"], comm["profilerContext"]
        work = Structure("ncclProxyArgs")
        ctypes.memmove(work.address + work.layout["subs"][0], part.address, len(part.memory))
        nccl.profiler("StartKernelChEvent", work.address, 0, start + 10_000 * channel)
        nccl.profiler("StopKernelChEvent", work.address, 0, start + 100_000 + 10_000 * channel)


def thread_state(nccl: Library) -> int:
    libc, block = ctypes.CDLL(None), ctypes.c_uint64()
    tls_data = 10
    assert libc.dlinfo(ctypes.c_void_p(nccl.loaded._handle), tls_data, ctypes.byref(block)) == 0
    return block.value + nccl.symbols["ncclProfilerApiState"]


def tune(nccl: Library, comm: Structure) -> None:
    call(nccl.address("ncclTunerPluginLoad"), comm.address)
    table, context, channels = comm["tuner"], ctypes.c_uint64(), ctypes.c_int()
    assert ctypes.string_at(word(table)) == b"allround"
    costs = (ctypes.c_float * 21)(*[5.0] * 21)
    call(word(table + 8), ctypes.addressof(context), 1, 4, 2, 0, 0, 0)
    call(
        word(table + 16), context.value, ALLREDUCE, 64, 1, ctypes.addressof(costs), 7, 3, 0, ctypes.addressof(channels)
    )
    assert (list(costs), channels.value) == ([5.0, 5.0, 0.0] + [5.0] * 18, 3)
    call(word(table + 24), context.value)
    call(nccl.address("ncclTunerPluginUnload"), comm.address)


def main() -> None:
    os.chdir(FOLDER)
    Path("rules.toml").write_text(RULES)
    os.environ.update(NCCL_PROFILER_PLUGIN=PLUGIN, NCCL_TUNER_PLUGIN=PLUGIN, ALLROUND_OUTPUT="out")
    os.environ.update(ALLROUND_RULES="rules.toml", NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="ALL", NCCL_DEBUG_FILE="log")
    nccl, sends_events = Library(), RELEASE.startswith("2.28.")
    for identity in (0xFEDCBA9876543210, 2):
        comm = Structure("ncclComm", commHash=identity, rank=1, nRanks=4, nNodes=2)
        comm["config.commName"] = ctypes.addressof(NAME)
        nccl.profiler("PluginInit", comm.address)
        assert comm["profilerContext"] != 0
        assert nccl.mask() == (0x747 if sends_events else 0x1747), hex(nccl.mask())
        tune(nccl, comm)
        if sends_events:
            task = Structure("ncclTaskColl", func=ALLREDUCE, count=1 << 20, datatype=UINT8)
            task["algorithm"], task["protocol"] = RING, LL128
            launch(nccl, comm, "Coll", task, 8)
            launch(nccl, comm, "P2p", Structure("ncclTaskP2p", func=SEND, count=9, datatype=UINT8, root=3), 1)
        nccl.profiler("PluginFinalize", comm.address)

    log = Path("log").read_text()
    assert log.count("Closing profiler plugin") == 2, log
    assert f"Loaded allround (v{5 if sends_events else 6})" in log, log
    report = json.loads(subprocess.run([ALLROUND, "report", "out", "--json"], check=True, capture_output=True).stdout)
    assert (report["library"], report["outcome"], report["ranks"]) == (f"NCCL {RELEASE}", "finalized", 4), report
    if sends_events:
        totals = {row["name"]: (row["calls"], row["bytes_sent"], row["seconds"]) for row in report["functions"]}
        assert totals == {"ncclAllReduce": (2, 2 << 20, 340e-6), "ncclSend": (2, 18, 200e-6)}, totals
        assert report["pairs"] == [{"from": 1, "to": 3, "messages": 2, "bytes": 18}]
        [way], [skew] = report["nccl"]["algorithms"], report["nccl"]["channels"]
        assert (way["algorithm"], way["protocol"], skew["channel"], skew["skew_seconds"]) == (
            "RING",
            "LL128",
            11,
            140e-6,
        )
        assert {(row["name"], row["id"], row["nodes"]) for row in report["communicators"]} == {
            ("world", "fedcba9876543210", 2),
            ("world", "0000000000000002", 2),
        }
    print(f"NCCL {RELEASE} loaded and unloaded both plugins twice{', and sent events' if sends_events else ''}")


main()
