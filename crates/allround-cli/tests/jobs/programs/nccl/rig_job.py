"""rig_job.py LIBNCCL STAND_IN RANKS CASE: a job on NVIDIA's own library and the stand-in for CUDA, over loopback.

Each rank ends by printing, as JSON, how long it really was in kernels. The comments after some calls are how the tests
find their lines.
"""

import ctypes
import json
import os
import re
import subprocess
import sys
import time
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

FLOAT, SUM = 7, 0
LIBNCCL, STAND_IN, RANKS, CASE = sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4]


class UniqueId(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_byte * 128)]


class Rank:
    def __init__(self):
        self.rank, self.graphs, self.host_callbacks = int(os.environ["RANK"]), [], 0
        self.cuda, self.nccl = ctypes.CDLL(STAND_IN, ctypes.RTLD_GLOBAL), ctypes.CDLL(LIBNCCL)
        symbols = json.loads(Path("symbols").read_text())
        base = ctypes.cast(self.nccl.ncclGetVersion, c_void_p).value - symbols.pop("ncclGetVersion")
        assert not any(self.cuda.rig_replace(c_void_p(base + at), name.encode()) for name, at in symbols.items())
        assert not self.cuda.rig_share(b"begun")
        self.comm, self.stream, self.sent, self.received = (c_void_p() for _ in range(4))
        self.cuda.runtime_cudaStreamCreateWithFlags(byref(self.stream))
        for memory in (self.sent, self.received):
            self.cuda.runtime_cudaMalloc(byref(memory), c_size_t(1 << 30))
        assert not self.nccl.ncclCommInitRank(byref(self.comm), RANKS, self.meet(), self.rank)

    def meet(self):
        if self.rank == 0:
            unique = UniqueId()
            assert not self.nccl.ncclGetUniqueId(byref(unique))
            Path("id.new").write_bytes(bytes(unique))
            Path("id.new").rename("id")
        while not Path("id").exists():
            time.sleep(0.01)
        return UniqueId.from_buffer_copy(Path("id").read_bytes())

    def allreduce(self, count=4096):
        arguments = self.sent, self.received, c_size_t(count), FLOAT, SUM, self.comm, self.stream
        assert not self.nccl.ncclAllReduce(*arguments)  # allreduce

    def broadcast(self):
        assert not self.nccl.ncclBroadcast(self.sent, self.sent, c_size_t(1 << 20), FLOAT, 0, self.comm, self.stream)

    def all_to_all(self, count=lambda sender, receiver: 1 << 20):
        self.nccl.ncclGroupStart()
        for peer in range(RANKS):
            rest = FLOAT, peer, self.comm, self.stream
            assert not self.nccl.ncclSend(self.sent, c_size_t(count(self.rank, peer)), *rest)
            assert not self.nccl.ncclRecv(self.received, c_size_t(count(peer, self.rank)), *rest)
        assert not self.nccl.ncclGroupEnd()

    def compute(self, milliseconds):
        self.cuda.rig_compute(self.stream, 1000 * milliseconds)

    def sync(self):
        self.cuda.runtime_cudaStreamSynchronize(self.stream)

    def capture(self, calls):
        self.graphs.append(c_void_p())
        self.cuda.rig_begin_capture(self.stream, byref(self.graphs[-1]))
        for _ in range(calls):
            self.allreduce()
        self.host_callbacks += self.cuda.rig_end_capture(self.graphs[-1])

    def replay(self):
        self.cuda.rig_replay(self.graphs[-1], self.stream)
        self.sync()

    def steps(self, count, milliseconds=5):
        for _ in range(count):
            self.compute(milliseconds)
            self.allreduce()
            self.sync()

    def finish(self):
        self.sync()
        # NCCL's proxy reports a kernel some time after its end.
        time.sleep(0.1)
        truth = {"seconds": self.cuda.rig_busy_microseconds() / 1e6, "host_callbacks": self.host_callbacks}
        sys.stdout.write(json.dumps(truth) + "\n")
        for graph in self.graphs:
            self.cuda.rig_destroy_graph(graph)
        assert not self.nccl.ncclCommDestroy(self.comm)


def late_gpu(own):
    # Connecting now and then holds one rank up for a second, which must not outweigh this.
    own.steps(30, 120 if own.rank == 1 else 2)  # late_gpu


def many_steps(own):
    own.cuda.rig_set_kernel_time(4000)
    own.steps(600, 0)


def late_host(own):
    own.all_to_all()
    for _ in range(30):
        time.sleep(0.12 * own.rank)
        own.steps(1, 0)


def graph(own):
    own.steps(1)
    own.capture(50)
    for _ in range(3):
        own.replay()


def uneven(own):
    for turn in range(6):
        own.all_to_all(lambda sender, receiver, turn=turn: 1 << (26 if (sender + 2 * receiver + turn) % 3 else 8))
        own.sync()


def after_all_to_all(own):
    for _ in range(30):
        own.compute(5)
        own.all_to_all()
        own.steps(1)


def after_capture(own):
    own.steps(1)
    own.capture(1)
    own.steps(1)
    for _ in range(10):
        own.replay()
    own.steps(20)


def after_broadcast(own):
    own.steps(1)
    own.broadcast()
    own.steps(20)


def stay_away(own):
    Path(f"away-{own.rank}").touch()
    time.sleep(100)


def hang(own):
    for _ in range(3):
        own.all_to_all()
    own.steps(3)
    if own.rank != 1:
        own.allreduce()
    stay_away(own)


def hang_in_graph(own):
    own.capture(1)
    own.steps(1)
    for _ in range(4 + (own.rank != 1)):
        own.replay()
    stay_away(own)


def topology():
    """One node, whose GPUs all have links to a switch."""
    card = (
        '<pci busid="0000:1{0}:00.0" class="0x030200" vendor="0x10de" device="0x2330" subsystem_vendor="0x10de" '
        'subsystem_device="0x16c1" link_speed="32.0 GT/s PCIe" link_width="16"><gpu dev="{0}" sm="90" gdr="0">'
        '<nvlink target="0000:f0:00.0" count="18" tclass="0x068000"/></gpu></pci>'
    )
    cpu = '<cpu numaid="0" affinity="3" arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="143">'
    return f'<system version="1">{cpu}{"".join(card.format(gpu) for gpu in range(8))}</cpu></system>'


def launch():
    listing = subprocess.run(["nm", LIBNCCL], capture_output=True, text=True, check=True).stdout
    symbols = re.findall(r"^(\w+) [tTW] (cuda[A-Z]\w*|ncclGetVersion)$", listing, re.MULTILINE)
    Path("symbols").write_text(json.dumps({name: int(address, 16) for address, name in symbols}))
    Path("topology.xml").write_text(topology())
    Path("begun").write_bytes(bytes(8))
    Path("libnvidia-ml.so.1").symlink_to(STAND_IN)
    shared = {
        "WORLD_SIZE": str(RANKS),
        "MASTER_ADDR": "localhost",
        "MASTER_PORT": "1",
        "LD_LIBRARY_PATH": str(Path.cwd()),
        "NCCL_TOPO_FILE": "topology.xml",
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_NET_PLUGIN": "none",
        "NCCL_IB_DISABLE": "1",
        "NCCL_RAS_ENABLE": "0",
    }
    places = [{"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(RANKS)]
    ranks = [subprocess.Popen([sys.executable, *sys.argv], env=os.environ | shared | place) for place in places]
    sys.exit(any([rank.wait() for rank in ranks]))


if "RANK" in os.environ:
    this_rank = Rank()
    globals()[CASE](this_rank)
    this_rank.finish()
else:
    launch()
