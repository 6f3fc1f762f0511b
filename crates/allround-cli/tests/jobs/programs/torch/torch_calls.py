"""Every call of torch.distributed, against results that each rank works out for itself."""

import functools
import itertools
import os
import time
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed import ReduceOp
from torch_ranks import main

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
OPS = {
    ReduceOp.SUM: torch.add,
    ReduceOp.PRODUCT: torch.mul,
    ReduceOp.MAX: torch.maximum,
    ReduceOp.MIN: torch.minimum,
}
BITWISE = {ReduceOp.BAND: torch.bitwise_and, ReduceOp.BOR: torch.bitwise_or, ReduceOp.BXOR: torch.bitwise_xor}


def data(rank, count, dtype=torch.float32):
    """Small whole numbers, so that every order of reducing gives the same."""
    return torch.randint(-2, 4, (count,), generator=torch.Generator().manual_seed(rank)).to(dtype)


def strided(tensor):
    return torch.stack([tensor, tensor], 1)[:, 0]


def check(got, expected):
    assert torch.equal(got, expected), (got, expected)


def call(function, is_async, *args, **keywords):
    work = function(*args, async_op=is_async, **keywords)
    assert work.wait() if is_async else work is None


def ops_and_dtypes(rank, size):
    cases = [
        *itertools.product(OPS.items(), FLOATS),
        *itertools.product((OPS | BITWISE).items(), INTEGERS + [torch.bool]),
    ]
    for (op, combine), dtype in cases + [((ReduceOp.SUM, torch.add), torch.complex64)]:
        tensor = data(rank, 70, dtype)
        dist.all_reduce(tensor, op)
        check(tensor, functools.reduce(combine, [data(other, 70, dtype) for other in range(size)]))
    for dtype, is_async in itertools.product(FLOATS, [False, True]):
        total = sum(data(other, 6 * size, dtype) for other in range(size))
        scaled = [(ReduceOp.AVG, total / size), (dist._make_nccl_premul_sum(0.5), total / 2)]
        for op, expected in scaled + [(dist._make_nccl_premul_sum(torch.tensor([2.0], dtype=dtype)), total * 2)]:
            own, part = data(rank, 6 * size, dtype), torch.empty(6, dtype=dtype)
            call(dist.reduce_scatter_tensor, is_async, part, own, op)
            check(part, expected.chunk(size)[rank])
            call(dist.reduce, is_async, own, size - 1, op)
            check(own, expected if rank == size - 1 else data(rank, 6 * size, dtype))
            own = strided(data(rank, 6 * size, dtype))
            call(dist.all_reduce, is_async, own, op)
            check(own, expected)


def collectives(rank, size):
    for count, is_async, form in itertools.product([0, 3, 5000, 150_000], [False, True], [torch.clone, strided]):
        blocks = [data(other, count) for other in range(size)]
        whole = [data(other, count * size) for other in range(size)]
        crossed = [vector.view(size, count)[rank] for vector in whole]
        root = count % size

        def empty(many=1, count=count, form=form):
            return form(torch.full((count * many,), 9.0))

        def pieces(form=form, own=whole[rank], count=count):
            return [form(piece) for piece in own.view(size, count)]

        call(dist.all_reduce, is_async, tensor := form(blocks[rank]))
        check(tensor, sum(blocks))
        call(dist.reduce, is_async, tensor := form(blocks[rank]), root)
        check(tensor, sum(blocks) if rank == root else blocks[rank])
        call(dist.broadcast, is_async, tensor := form(blocks[rank]), root)
        check(tensor, blocks[root])
        call(dist.all_gather_into_tensor, is_async, tensor := empty(size), form(blocks[rank]))
        check(tensor, torch.cat(blocks))
        call(dist.all_gather, is_async, many := [empty() for _ in blocks], form(blocks[rank]))
        check(torch.cat(many), torch.cat(blocks))
        many = [empty() for _ in blocks] if rank == root else None
        call(dist.gather, is_async, form(blocks[rank]), many, root)
        check(torch.cat(many or blocks), torch.cat(blocks))
        call(dist.scatter, is_async, tensor := empty(), pieces() if rank == root else None, root)
        check(tensor, crossed[root])
        call(dist.reduce_scatter_tensor, is_async, tensor := empty(), form(whole[rank]))
        check(tensor, sum(crossed))
        call(dist.reduce_scatter, is_async, tensor := empty(), pieces())
        check(tensor, sum(crossed))
        call(dist.all_to_all_single, is_async, tensor := empty(size), form(whole[rank]))
        check(tensor, torch.cat(crossed))
        call(dist.all_to_all, is_async, many := [empty() for _ in blocks], pieces())
        check(torch.cat(many), torch.cat(crossed))
        call(dist.barrier, is_async)


def uneven_and_overlapping(rank, size):
    rows = [(rank + other) % 3 for other in range(size)]
    sent = torch.cat([torch.full((count, 2), 10.0 * rank + other) for other, count in enumerate(rows)])
    dist.all_to_all_single(got := torch.empty_like(sent), sent, rows, rows)
    check(got, torch.cat([torch.full((count, 2), 10.0 * other + rank) for other, count in enumerate(rows)]))
    dist.reduce_scatter(part := torch.empty(rank), [data(rank, count) for count in range(size)])
    check(part, sum(data(other, rank) for other in range(size)))
    for count in 4, 100_000:
        vectors = [data(other, count * size).view(size, count) for other in range(size)]
        gathered = torch.stack([vector[other] for other, vector in enumerate(vectors)])
        own = vectors[rank].clone()
        dist.all_gather_into_tensor(own.view(-1), own[rank])
        check(own, gathered)
        own = vectors[rank].clone()
        dist.reduce_scatter_tensor(own[0], own.view(-1))
        check(own[0], sum(vectors)[rank])
        own = vectors[rank].clone()
        dist.all_to_all_single(own, own)
        check(own, torch.stack([vector[rank] for vector in vectors]))
        # One rank does not care for the result.
        many = [torch.empty(count)] * size if rank == 0 else list(torch.empty(size, count))
        dist.all_gather(many, vectors[rank][rank])
        check(torch.stack(many) if rank else gathered, gathered)


def coalesced_forms_and_objects(rank, size):
    counts = [1, 40, 3000]
    dist.all_reduce_coalesced(many := [data(rank, count) for count in counts])
    check(torch.cat(many), sum(torch.cat([data(other, count) for count in counts]) for other in range(size)))
    lists = [[torch.empty(count) for count in counts] for _ in range(size)]
    dist.all_gather_coalesced(lists, [data(rank, count) for count in counts])
    check(torch.cat(sum(lists, [])), torch.cat([data(other, count) for other in range(size) for count in counts]))
    with dist._coalescing_manager(async_ops=True) as manager:
        for tensor, count in zip(many := [torch.empty(count * size) for count in counts], counts, strict=True):
            dist.all_gather_into_tensor(tensor, data(rank, count))
    manager.wait()
    check(torch.cat(many), torch.cat([data(other, count) for count in counts for other in range(size)]))
    with dist._coalescing_manager():
        for part, tensor in zip(parts := [torch.empty(count) for count in counts], many, strict=True):
            dist.reduce_scatter_tensor(part, tensor)
    check(torch.cat(parts), size * torch.cat([data(rank, count) for count in counts]))

    dist.all_gather_object(objects := [None] * size, "x" * rank)
    assert objects == ["x" * other for other in range(size)]
    dist.broadcast_object_list(objects := [{"from": rank}], src=1)
    assert objects == [{"from": 1}]
    dist.scatter_object_list(objects, list(range(size)), src=0)
    assert objects == [rank]
    dist.gather_object(rank, objects := [None] * size if rank == 0 else None)
    assert objects in (None, list(range(size)))


def methods_of_the_group(rank, size):
    group, total = dist.group.WORLD, sum(data(other, 5) for other in range(size))
    group.allreduce(tensor := data(rank, 5)).wait()
    check(tensor, total)
    check(group.allreduce([data(rank, 5)]).get_future().wait()[0], total)
    group.broadcast(tensor := data(rank, 5), 1).wait()
    check(tensor, data(1, 5))
    work = group.reduce(tensor := data(rank, 5), 0, op=ReduceOp.MAX) if rank else None
    work = work or dist.reduce(tensor := data(rank, 5), 0, ReduceOp.MAX, async_op=True)
    while not work.is_completed():
        pass
    check(tensor, data(rank, 5) if rank else torch.stack([data(other, 5) for other in range(size)]).amax(0))
    group.allgather(many := list(torch.empty(size, 5)), data(rank, 5), timedelta(seconds=50)).wait(50.0)
    check(sum(many), total)
    group.allreduce(tensors=[tensor := data(rank, 5)]).wait()
    check(tensor, total)
    group.barrier().wait()
    parameter = torch.nn.Parameter(data(rank, 10).view(2, 5).t())
    dist.broadcast(parameter, 0)
    check(parameter.t().flatten(), data(0, 10))
    with torch.inference_mode():
        work = dist.all_reduce(tensor := strided(data(rank, 5)), async_op=True)
    work.wait()
    check(work.result()[0], total)
    dist.monitored_barrier()


def messages(rank, size):
    after, before = (rank + 1) % size, (rank - 1) % size
    for count, form in itertools.product([0, 7, 300_000], [torch.clone, strided]):
        got = [form(torch.empty(count)) for _ in range(2)]
        works = [dist.isend(form(data(10 * rank + tag, count)), after, tag=tag) for tag in (0, 1)]
        for tag in 1, 0:
            dist.recv(got[tag], before, tag=tag)
            check(got[tag], data(10 * before + tag, count))
        assert all(work.wait() for work in works)
    if rank:
        dist.send(torch.tensor([rank]), 0, tag=5)
    else:
        senders = [(dist.recv(tensor := torch.tensor([0]), tag=5), int(tensor)) for _ in range(1, size)]
        assert sorted(senders) == [(other, other) for other in range(1, size)]
    pair = [dist.P2POp(dist.irecv, got := torch.empty(9), before), dist.P2POp(dist.isend, data(rank, 9), after)]
    for work in dist.batch_isend_irecv(pair):
        work.wait()
    check(got, data(before, 9))


def groups(rank, size):
    members = [size - 1, 0]
    if rank in members:
        group = dist.new_group(members, use_local_synchronization=True)
        dist.all_gather(many := [torch.empty(2), torch.empty(2)], data(rank, 2), group)
        check(torch.cat(many), torch.cat([data(0, 2), data(size - 1, 2)]))
        dist.broadcast(tensor := data(rank, 4), size - 1, group)
        check(tensor, data(size - 1, 4))
        dist.destroy_process_group(group)
    alone, _ = dist.new_subgroups(1)
    dist.all_reduce(tensor := data(rank, 4), group=alone)
    check(tensor, data(rank, 4))


def background(rank, size):
    """Nothing here calls the library while it waits, so these end only if calls advance by themselves."""
    for count in 10, 1_000_000:
        total = sum(data(other, count) for other in range(size))
        work = dist.all_reduce(tensor := data(rank, count), async_op=rank == 0)
        while rank == 0 and not os.path.exists(f"ended-{count}"):
            time.sleep(0.001)
        if rank == 1:
            open(f"ended-{count}", "w").close()
        while work and not work.is_completed():
            pass
        check(tensor, total)

        def again(future):
            return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

        future = dist.all_reduce(data(rank, count), async_op=True).get_future().then(again)
        while not future.done():
            time.sleep(0.001)
        check(future.value(), size * total)
        dist.all_reduce(tensor := strided(data(rank, count)), async_op=True)
        dist.barrier()
        check(tensor, total)


def habits(rank, size):
    """What Gloo lets a program do while a call is under way. Rank 0 makes its calls before the others may."""
    while rank and not os.path.exists("started"):
        time.sleep(0.001)
    work = dist.reduce_scatter_tensor(part := torch.empty(200_000), whole := torch.ones(200_000 * size), async_op=True)
    whole.zero_()
    futures = [dist.all_reduce(torch.ones(3), async_op=True).get_future() for _ in range(2)]
    both = futures[0].then(lambda first: first.value()[0] + futures[1].wait()[0])
    with functional.allow_inflight_collective_as_graph_input_ctx():
        dist.all_reduce(tensor := torch.ones(200_000), async_op=True)
        open("started", "w").close()
        check(functional.wait_tensor(tensor), torch.full_like(tensor, size))
    work.wait()
    check(part, torch.full_like(part, size))
    check(both.wait(), torch.full((3,), 2.0 * size))


class Numbers(torch.utils.data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return float(index)


def forked_workers(rank, size):
    work = dist.all_reduce(large := torch.ones(1_000_000), async_op=True)
    for _ in range(2):
        for batch in torch.utils.data.DataLoader(
            Numbers(), batch_size=4, num_workers=2, multiprocessing_context="fork"
        ):
            dist.all_reduce(total := batch.clone())
            check(total, size * batch)
    work.wait()
    check(large, torch.full_like(large, size))


def gloo_keeps(rank, size):
    sparse = torch.sparse_coo_tensor([[rank]], [1.0], (size,))
    dist.all_reduce(sparse)
    check(sparse.to_dense(), torch.ones(size))
    try:
        dist.all_gather([torch.empty(2)] * (size + 1), torch.empty(2))
    except (RuntimeError, ValueError) as error:
        assert "allround" not in str(error)
    else:
        raise AssertionError("a list of the wrong length was taken")
    dist.all_reduce(tensor := torch.ones(1))
    assert tensor == size


def has_our_name(rank, size):
    assert "allround" in dist.get_backend() and dist.is_backend_available("allround")
    assert dist.get_backend(dist.new_group()) == dist.get_backend()


def another_backend(rank, size):
    messages(rank, size)
    assert dist.group.WORLD._get_backend(torch.device("meta")).name() == "fake"


def sums(rank, size):
    for is_async in False, True:
        call(dist.all_reduce, is_async, tensor := data(rank, 100))
        check(tensor, sum(data(other, 100) for other in range(size)))
    if rank < 2:
        (dist.recv if rank else dist.send)(tensor := data(rank, 8), None if rank else 1)
        check(tensor, data(0, 8))


main(globals())
