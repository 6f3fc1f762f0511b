"""PyTorch's ways of running a model in parallel, against the same model on one rank."""

import copy

import torch
import torch._dynamo
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.testing import assert_close
from torch_ranks import main


def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(12, 24), nn.Tanh(), nn.Linear(24, 12))


def batch(rank):
    return torch.randn(4, 12, generator=torch.Generator().manual_seed(rank))


def train(network, batches):
    optimizer = torch.optim.SGD(network.parameters(), lr=0.1)
    for _ in range(4):
        optimizer.zero_grad()
        network(torch.cat(batches)).square().mean().backward()  # step
        optimizer.step()
    return [getattr(it, "full_tensor", it.detach)() for it in network.parameters()]


def assert_trains(network, rank, size, **tolerance):
    assert_close(train(network, [batch(rank)]), train(model(), [batch(other) for other in range(size)]), **tolerance)


def ddp(rank, size):
    assert_trains(nn.parallel.DistributedDataParallel(model(), find_unused_parameters=True), rank, size)
    halved = nn.parallel.DistributedDataParallel(model(), bucket_cap_mb=0.001)
    halved.register_comm_hook(None, default_hooks.fp16_compress_hook)
    assert_trains(halved, rank, size, atol=1e-3, rtol=0)
    low_rank = nn.parallel.DistributedDataParallel(model())
    state = powerSGD_hook.PowerSGDState(None, 4, start_powerSGD_iter=2, min_compression_rate=0.1)
    low_rank.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    assert_trains(low_rank, rank, size, atol=0.02, rtol=0)


def fsdp(rank, size):
    network, mesh = model(), init_device_mesh("cpu", (size,))
    for module in network[0], network[2], network:
        fully_shard(module, mesh=mesh)
    assert_trains(network, rank, size)


def tensor_parallel(rank, size):
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    mesh = init_device_mesh("cpu", (1, size), mesh_dim_names=("data", "tensor"))
    output = parallelize_module(model(), mesh["tensor"], plan)(batch(0))
    # One rank passes the wrapper that a functional collective has given it, and the others a plain tensor.
    dist.broadcast(got := output.detach() if rank == 0 else torch.empty(4, 12), 0)
    assert_close(got + 0, model()(batch(0)))


def pipeline(rank, size):
    torch.manual_seed(0)
    layers = [nn.Linear(12, 12) for _ in range(size)]
    whole = nn.Sequential(*copy.deepcopy(layers))
    nn.functional.mse_loss(whole(batch(0)), batch(1)).backward()
    schedule = ScheduleGPipe(PipelineStage(layers[rank], rank, size, torch.device("cpu")), 4, nn.functional.mse_loss)
    schedule.step(*[batch(0)][: rank == 0], target=batch(1) if rank == size - 1 else None)
    assert_close(layers[rank].weight.grad, whole[rank].weight.grad)


def compiled(rank, size):
    @torch.compile(backend="aot_eager", fullgraph=True)
    def doubled_sum(tensor):
        tensor = tensor * 2
        dist.all_reduce(tensor)
        return tensor + 1

    assert_close(doubled_sum(batch(rank)), 2 * sum(batch(other) for other in range(size)) + 1)
    assert_trains(torch.compile(nn.parallel.DistributedDataParallel(model()), backend="aot_eager"), rank, size)


main(globals())
