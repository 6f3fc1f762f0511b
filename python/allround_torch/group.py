"""Our process group. Its methods say what each call moves, and leave the rest to the router."""

from __future__ import annotations

import functools
import multiprocessing.util
import os
import sys
import time
import types
import weakref
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from . import _native, release, warn
from ._native import Collective
from .dynamo import untraced
from .methods import collective
from .routing import Part, Router

TESTED = [(2, 13), (2, 14), (2, 15), (2, 16)]

Tensors = list[Tensor]


class Group(dist.ProcessGroup):
    """PyTorch gives it its backends as usual. Its *twin* is a plain group of the same, for the calls that they keep."""

    is_named = False
    is_mixed = False

    def __init__(self, store: dist.Store, rank: int, size: int) -> None:
        # Before 2.14 a subclass cannot be given a store.
        super().__init__(*(store, rank, size)[release() < (2, 14) :])  # type: ignore[call-overload, arg-type]
        self.twin: Any = dist.ProcessGroup(store, rank, size)
        self.router: Router | None = None
        self._store: Any = store
        self._rank, self._size, self._began = rank, size, time.monotonic()
        # Once Gloo has connected, each rank that has allround has come by here.
        store.set(f"allround/{rank}", _native.card(self._objection()))

    def _objection(self) -> str | None:
        if release() not in TESTED:
            return f"PyTorch {torch.__version__} has not been tested"
        if dist.get_debug_level() == dist.DebugLevel.DETAIL:
            return "TORCH_DISTRIBUTED_DEBUG is DETAIL"
        # Gloo lets one rank give a CUDA tensor where another gives one on the CPU, so no rank could decide alone.
        return "a GPU is visible" if not self.is_named and torch.cuda.device_count() else None

    def connect(self, members: list[int]) -> None:
        """For when PyTorch has set the group up. `members` are its world ranks, or none in the default group."""
        if self.router is not None:
            return
        try:
            self.twin._set_group_desc(self.group_desc)
            description = types.SimpleNamespace(
                name=self.group_name,
                title=self._title(members),
                members=list(members or range(self._size)),
                rank=self._rank,
                world_size=dist.get_world_size() if members else self._size,
                is_default=not members,
                library=f"PyTorch {torch.__version__}",
                startup_seconds=time.monotonic() - self._began,
            )
            timeout_of = functools.partial(_timeout_of, self._get_backend(torch.device("cpu")))
            native = _native.Group(description, self._cards(), timeout_of)
            self.router = Router(native, description.members, self.is_mixed)
            # Unlike `atexit`, this also runs in a rank that `multiprocessing` has started.
            multiprocessing.util.Finalize(None, _at_exit, (weakref.ref(self.router),), exitpriority=0)
        except Exception as error:
            warn(f"the collectives stay with Gloo, and are not recorded: {error!r}")

    def _title(self, members: list[int]) -> str:
        if not members:
            return "the default group"
        return f"group {self.group_name}" if self.group_desc == "undefined" else f"group {self.group_desc}"

    def _cards(self) -> list[str] | str:
        if os.environ.get("TORCH_GLOO_LAZY_INIT", "0").lower() not in ("0", "n", "no", "false", "off"):
            return "Gloo connects lazily"
        keys = [f"allround/{rank}" for rank in range(self._size)]
        if not self._store.check(keys):
            return "not every rank has allround"
        cards = self._store.multi_get(keys) if self._store.has_extended_api() else map(self._store.get, keys)
        return [card.decode() for card in cards]

    def _register_backend(self, *args: Any, **keywords: Any) -> None:
        super()._register_backend(*args, **keywords)
        # Registering binds the backend to the group's device.
        self.twin.bound_device_id = self.bound_device_id
        self.twin._register_backend(*args, **keywords)

    def _set_default_backend(self, backend_type: Any) -> None:
        super()._set_default_backend(backend_type)
        self.twin._set_default_backend(backend_type)

    def get_group_store(self) -> Any:
        return self._store

    def split_group(self, *args: Any, **keywords: Any) -> Any:
        return self.twin.split_group(*args, **keywords)

    def shutdown(self) -> None:
        if self.router:
            self.router.close()
        self.twin.shutdown()

    def abort(self) -> None:
        if self.router:
            self.router.native.abort()
            self.router.native.close()
        self.twin.abort()

    @collective(Collective.ALL_REDUCE, c10d.AllreduceOptions, 1)
    def allreduce(self, tensors: Tensors, options: object) -> list[Part]:
        (tensor,) = tensors
        return [(tensor, tensor, None, None)]

    @collective(Collective.ALL_REDUCE, c10d.AllreduceCoalescedOptions, 1)
    def allreduce_coalesced(self, tensors: Tensors, options: object) -> list[Part]:
        (_,) = {tensor.dtype for tensor in tensors}
        return [(tensor, tensor, None, None) for tensor in tensors]

    @collective(Collective.REDUCE, c10d.ReduceOptions, 1)
    def reduce(self, tensors: Tensors, options: c10d.ReduceOptions) -> list[Part]:
        (tensor,), root = tensors, self._root(options)
        return [(tensor, tensor if root == self._rank else None, root, None)]

    @collective(Collective.BROADCAST, c10d.BroadcastOptions, 1)
    def broadcast(self, tensors: Tensors, options: c10d.BroadcastOptions) -> list[Part]:
        (tensor,), root = tensors, self._root(options)
        return [(tensor, None, root, None) if root == self._rank else (None, tensor, root, None)]

    @collective(Collective.ALL_GATHER, c10d.AllgatherOptions, 2, 1)
    def allgather(self, outputs: list[Tensors], inputs: Tensors, options: object) -> list[Part]:
        (output,), (input,) = outputs, inputs
        return [(input, list(output), None, None)]

    @collective(Collective.ALL_GATHER, c10d.AllgatherOptions, 2, 1)
    def allgather_coalesced(self, outputs: list[Tensors], inputs: Tensors, options: object) -> list[Part]:
        by_input = zip(inputs, zip(*outputs, strict=True), strict=True)
        return [(input, list(output), None, None) for input, output in by_input]

    @collective(Collective.ALL_GATHER, c10d.AllgatherOptions, 0, 0)
    def all_gather_single(self, output: Tensor, input: Tensor, options: object) -> list[Part]:
        (_,) = {input.dtype, output.dtype}
        return [(input, output, None, None)]

    @collective(Collective.ALL_GATHER, c10d.AllgatherOptions, 1, 1)
    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, options: object) -> list[Part]:
        return [(input, output, None, None) for input, output in zip(inputs, outputs, strict=True)]

    @collective(Collective.GATHER, c10d.GatherOptions, 2, 1)
    def gather(self, outputs: list[Tensors], inputs: Tensors, options: c10d.GatherOptions) -> list[Part]:
        (input,), root = inputs, self._root(options)
        return [(input, list(outputs[0]) if root == self._rank else None, root, None)]

    @collective(Collective.GATHER, c10d.GatherOptions, 0, 0)
    def gather_single(self, output: Tensor, input: Tensor, options: c10d.GatherOptions) -> list[Part]:
        root = self._root(options)
        return [(input, output if root == self._rank else None, root, None)]

    @collective(Collective.SCATTER, c10d.ScatterOptions, 1, 2)
    def scatter(self, outputs: Tensors, inputs: list[Tensors], options: c10d.ScatterOptions) -> list[Part]:
        (output,), root = outputs, self._root(options)
        return [(list(inputs[0]) if root == self._rank else None, output, root, None)]

    @collective(Collective.REDUCE_SCATTER, c10d.ReduceScatterOptions, 1, 2)
    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], options: object) -> list[Part]:
        (output,), (input,) = outputs, inputs
        return [(list(input), output, None, None)]

    @collective(Collective.REDUCE_SCATTER, c10d.ReduceScatterOptions, 0, 0)
    def reduce_scatter_single(self, output: Tensor, input: Tensor, options: object) -> list[Part]:
        (_,) = {input.dtype, output.dtype}
        return [(input, output, None, None)]

    @collective(Collective.REDUCE_SCATTER, c10d.ReduceScatterOptions, 1, 1)
    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, options: object) -> list[Part]:
        return [(input, output, None, None) for input, output in zip(inputs, outputs, strict=True)]

    @collective(Collective.ALL_TO_ALL, c10d.AllToAllOptions, 1, 1)
    def alltoall(self, outputs: Tensors, inputs: Tensors, options: object) -> list[Part]:
        return [(list(inputs), list(outputs), None, None)]

    @collective(Collective.ALL_TO_ALL, c10d.AllToAllOptions, 0, 0, 1, 1)
    def all_to_all_single(
        self, output: Tensor, input: Tensor, got: list[int], sent: list[int], options: object
    ) -> list[Part]:
        return [(input, output, None, [self._rows(input, sent), self._rows(output, got)])]

    @collective(Collective.BARRIER, c10d.BarrierOptions)
    def barrier(self, options: object) -> list[Part]:
        return []

    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    gather_into_tensor = gather_single
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def _root(self, options: Any) -> int:
        return range(self._size).index(options.rootRank)

    def _rows(self, tensor: Tensor, given: list[int]) -> list[int]:
        rows = tensor.size(0)
        blocks = [int(block) for block in given] if len(given) else [rows // self._size] * self._size
        if sum(blocks) != rows or min(blocks) < 0:
            raise ValueError(given)
        return blocks

    @untraced
    def monitored_barrier(self, *args: Any, **keywords: Any) -> None:
        """Gloo's names the ranks that are missing, in words that programs look for."""
        gloo = functools.partial(self.twin.monitored_barrier, *args, **keywords)
        if self.router:
            call = Collective.MONITORED_BARRIER, None, None, None, None, None
            self.router.native.pass_on(call, False, "a monitored barrier", gloo)
        else:
            gloo()

    @untraced
    def send(self, tensors: Tensors, dstRank: int, tag: int) -> dist.Work:
        gloo = functools.partial(self.twin.send, tensors, dstRank, tag)
        return self.router.message(False, tensors, dstRank, tag, gloo) if self.router else gloo()

    @untraced
    def recv(self, tensors: Tensors, srcRank: int, tag: int) -> dist.Work:
        gloo = functools.partial(self.twin.recv, tensors, srcRank, tag)
        return self.router.message(True, tensors, srcRank, tag, gloo) if self.router else gloo()

    @untraced
    def recv_anysource(self, tensors: Tensors, tag: int) -> dist.Work:
        gloo = functools.partial(self.twin.recv_anysource, tensors, tag)
        return self.router.message(True, tensors, None, tag, gloo) if self.router else gloo()

    recvAnysource = recv_anysource


class NamedGroup(Group):
    """One that the program has asked for by our name."""

    is_named = True


class MixedGroup(NamedGroup):
    """One that has another backend for another device."""

    is_mixed = True


def _timeout_of(gloo: Any, options: Any) -> float:
    """In seconds. A call's options hold a negative one unless it has been set."""
    own = getattr(options, "timeout", timedelta(0))
    return (own if own > timedelta(0) else gloo.options._timeout).total_seconds()


def _at_exit(router: weakref.ref[Router]) -> None:
    """A rank that ends with an exception has not finished."""
    if not hasattr(sys, "last_value") and sys.exc_info()[0] in (None, SystemExit) and (alive := router()):
        alive.close()
