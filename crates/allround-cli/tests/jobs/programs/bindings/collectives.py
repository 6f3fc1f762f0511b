"""Collectives through mpi4py, which loads MPI late and prefers the large-count names where it finds them."""

from array import array
from concurrent.futures import ThreadPoolExecutor

from mpi4py import MPI

world = MPI.COMM_WORLD
rank, ranks = world.rank, world.size


def doubles(value: float, count: int) -> array:
    return array("d", [value]) * count


def three_forms(count: int) -> None:
    wanted = doubles(ranks * (ranks - 1) / 2, count)
    mine, results = doubles(rank, count), [doubles(-1, count) for _ in range(3)]
    world.Allreduce(mine, results[0])
    persistent = world.Allreduce_init(mine, results[1])
    persistent.Start()
    MPI.Request.Waitall([persistent, world.Iallreduce(mine, results[2])])
    persistent.Free()
    assert results == [wanted] * 3


def objects() -> None:
    assert world.bcast({"from": rank}, root=1) == {"from": 1}
    assert world.allgather("x" * rank) == ["x" * r for r in range(ranks)]
    assert world.alltoall([(rank, to) for to in range(ranks)]) == [(r, rank) for r in range(ranks)]


def keep_left(left: memoryview, right: memoryview, _: MPI.Datatype) -> None:
    right[:] = left


def user_op() -> None:
    op = MPI.Op.Create(keep_left, commute=False)
    values = doubles(rank + 1, 1000)
    world.Scan(MPI.IN_PLACE, values, op)
    op.Free()
    assert values == doubles(1, 1000)


def neighbors(ring: MPI.Cartcomm) -> None:
    received = doubles(-1, 2)
    for turn in range(20):
        ring.Ineighbor_allgather(doubles(rank + turn, 1), received).Wait()
        assert list(received) == [(rank - 1) % ranks + turn, (rank + 1) % ranks + turn]
    ring.Free()


def errors() -> None:
    try:
        world.Reduce(doubles(0, 1), doubles(0, 1), MPI.BAND)
    except MPI.Exception as error:
        assert error.Get_error_class() == MPI.ERR_OP
    else:
        raise AssertionError("a bitwise op on doubles was accepted")


three_forms(1)
three_forms(100_000)
objects()
user_op()
errors()
with ThreadPoolExecutor() as pool:
    list(pool.map(neighbors, [world.Create_cart([ranks], [True]) for _ in range(3)]))
