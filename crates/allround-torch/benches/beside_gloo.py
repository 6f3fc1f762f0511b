"""Times Gloo and allround in one job, in alternating batches: single calls, and then steps of small models.

    OMP_NUM_THREADS=1 ALLROUND_OUTPUT=DIR chrt -b 0 torchrun --standalone --nproc-per-node 2 beside_gloo.py

It needs the wheel. Under `allround run` both groups would be ours.
"""

import statistics
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

Step = Callable[[], object]
Group = dist.ProcessGroup
LAYERS = 4


def call(name: str, size: int, group: Group) -> Step:
    whole = torch.zeros(max(size // 4, group.size()))
    other, block = whole.clone(), whole.chunk(group.size())[0].clone()
    return {
        "all_reduce": lambda: dist.all_reduce(whole, group=group),
        "all_gather": lambda: dist.all_gather_single(whole, block, group=group),
        "reduce_scatter": lambda: dist.reduce_scatter_single(block, whole, group=group),
        "all_to_all": lambda: dist.all_to_all_single(other, whole, group=group),
    }[name]


def mesh(group: Group) -> DeviceMesh:
    # DTensor's caches take two meshes of the same ranks and names for one.
    return DeviceMesh.from_group(group, "cpu", mesh_dim_names=(group.group_name,))


def layers(width: int, inner: int) -> nn.Sequential:
    torch.manual_seed(0)
    pairs = ([nn.Linear(width, inner), nn.GELU(), nn.Linear(inner, width)] for _ in range(2 * LAYERS))
    return nn.Sequential(*(nn.Sequential(*pair) for pair in pairs))


def training(way: str, width: int, group: Group) -> Step:
    model: nn.Module = layers(width, 3 * width)
    if way == "DDP":
        model = nn.parallel.DistributedDataParallel(model, process_group=group)
    else:
        for module in [*model.children(), model]:
            fully_shard(module, mesh=mesh(group))
    optimizer, tokens = torch.optim.SGD(model.parameters(), lr=0.01), torch.randn(128, width)
    return lambda: (optimizer.zero_grad(), model(tokens).square().mean().backward(), optimizer.step())


def decoding(way: str, width: int, group: Group) -> Step:
    """One token through layers that are split among the ranks."""
    model = layers(width, 3 * width // (1 if way == "DTensor" else group.size())).requires_grad_(False)
    for layer in model:
        if way == "DTensor":
            plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
            parallelize_module(layer, mesh(group), plan)
        else:
            layer.register_forward_hook(lambda _layer, _inputs, output: dist.all_reduce(output, group=group))
    token = torch.ones(1, width)
    return torch.no_grad()(lambda: model(token).sum().item())


def slowest(step: Step, count: int) -> float:
    """The seconds for each step, on the rank that took longest."""
    dist.barrier()
    start = time.perf_counter()
    for _ in range(count):
        step()
    seconds = torch.tensor((time.perf_counter() - start) / count)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return seconds.item()


def compare(title: str, make: Callable[..., Step], *arguments: object) -> None:
    steps = [make(*arguments, group) for group in GROUPS]
    counts = [max(int(0.05 / min(slowest(step, 2), slowest(step, 2))), 2) for step in steps]
    batches = [list(map(slowest, steps, counts)) for _ in range(9)]
    gloo, ours = map(statistics.median, zip(*batches, strict=True))
    if dist.get_rank() == 0:
        print(f"{title:40}{gloo * 1e6:12.1f} us{ours * 1e6:12.1f} us{gloo / ours:8.2f}x", flush=True)


dist.init_process_group("allround")
GROUPS = [dist.new_group(backend=backend) for backend in ("gloo", "allround")]
for name in "all_reduce", "all_gather", "reduce_scatter", "all_to_all":
    for size in 8, 128 << 10, 32 << 20:
        compare(f"{name}, {size} bytes", call, name, size)
for way in "DDP", "FSDP2":
    compare(f"training with {way}", training, way, 256)
for way, width in ("DTensor", 256), ("all_reduce", 256), ("all_reduce", 1024):
    compare(f"decoding with {way}, width {width}", decoding, way, width)
dist.destroy_process_group()
