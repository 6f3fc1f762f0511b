"""Ranks that are late, absent or wrong. Each prints the error that it gets."""

import os
import select
import signal
import threading
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from torch_ranks import main, say


def attempt(rank, action):
    try:
        action()
    except (RuntimeError, KeyboardInterrupt) as error:
        say(f"rank {rank} got {type(error).__name__}: {error}")


def await_file(name):
    while not os.path.exists(name):
        select.select([], [], [], 0.2)  # idle


def shapes(rank, size):
    group = dist.new_group()
    if rank == 1:
        attempt(rank, lambda: dist.all_reduce(torch.ones(3), group=group))  # odd shape
    else:
        attempt(rank, lambda: dist.all_reduce(torch.ones(4), group=group))  # usual shape
    dist.barrier()


def calls(rank, size):
    group = dist.new_group()
    if rank == 2:
        attempt(rank, lambda: dist.barrier(group))  # odd call
    else:
        attempt(rank, lambda: dist.all_reduce(torch.ones(4), group=group, async_op=True).get_future().wait())
    dist.barrier()


def short_broadcast(rank, size):
    group = dist.new_group()
    attempt(rank, lambda: dist.broadcast(torch.ones(8 if rank == 1 else 2), 0, group))
    dist.barrier()


def timeouts(rank, size):
    group = dist.new_group()
    dist.barrier(group)  # last seen
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=2), group)
    if rank != 2:
        attempt(rank, lambda: dist.all_reduce(torch.ones(4), group=group))
    work = dist.irecv(tensor := torch.zeros(1), 1) if rank == 0 else None
    if work:
        attempt(rank, lambda: work.wait(timedelta(seconds=0.1)))
    dist.barrier()
    # A wait that has timed out leaves its call running.
    if rank == 1:
        dist.send(torch.ones(1), 0)
    assert not work or work.wait() and tensor == 1


def interrupt(rank, size):
    """Another thread must run during the wait to send the signal."""
    group = dist.new_group()
    if rank == 0:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        attempt(rank, lambda: dist.barrier(group))
    dist.barrier()


def death(rank, size):
    dist.barrier()
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    attempt(rank, lambda: dist.recv(torch.ones(1), 1))
    attempt(rank, lambda: dist.all_reduce(torch.ones(100_000)))


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 30

    def __getitem__(self, index):
        if dist.get_rank() == 1:
            time.sleep(0.03)  # slow disk
        return torch.ones(8)


def slow_loader(rank, size):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
    for batch in torch.utils.data.DataLoader(Samples()):
        model(batch).sum().backward()  # backward


def skipped(rank, size):
    dist.barrier()
    if rank == 1:
        await_file("come-back")
    dist.all_reduce(torch.ones(4))  # awaited


main(globals())
