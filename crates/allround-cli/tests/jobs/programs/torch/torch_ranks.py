"""Runs the scenarios that the command line names: PROGRAM BACKEND RANKS SCENARIO...

Under torchrun this process is one rank. Otherwise it forks them, which saves importing torch in each.
"""

import importlib
import multiprocessing
import os
import sys
import tempfile
import warnings
from datetime import timedelta

import torch
import torch.distributed as dist


def say(text):
    print(f"{text}\n", end="", flush=True)


def rank_main(scenarios, **how):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    if how.get("rank") == 1:
        exec(os.environ.get("ON_RANK_1", ""))
    if "fake" in sys.argv[1]:
        importlib.import_module("torch.testing._internal.distributed.fake_pg")
    dist.init_process_group(sys.argv[1], timeout=timedelta(seconds=100), **how)
    for name in sys.argv[3:]:
        scenarios[name](dist.get_rank(), dist.get_world_size())
        say(f"{name} passed")
    if dist.is_initialized():
        dist.destroy_process_group()


def main(scenarios):
    if "RANK" in os.environ:
        return rank_main(scenarios)
    size, fork = int(sys.argv[2]), multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder:
        how = {"init_method": f"file://{folder}/store", "world_size": size}
        ranks = [fork.Process(target=rank_main, args=[scenarios], kwargs={**how, "rank": it}) for it in range(size)]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join()
    sys.exit(any(rank.exitcode for rank in ranks))
