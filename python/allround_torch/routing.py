"""Who serves a call: the engine or Gloo. That follows only from what is equal on all ranks."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from . import _native, tensors
from ._native import Collective, Reduction
from .tensors import Side, is_plain
from .work import Finished, PassedOn, Pending, Started

# One collective of a call, which has several if it is coalesced: the input, the output, the root, and for an
# all-to-all of single tensors the rows that go to and come from each rank.
Part: TypeAlias = tuple[Side, Side, "int | None", "list[list[int]] | None"]

_REDUCING = (Collective.ALL_REDUCE, Collective.REDUCE, Collective.REDUCE_SCATTER)
_dispatch_modes = torch._C._len_torch_dispatch_stack


class Router:
    def __init__(self, native: _native.Group, members: list[int], is_mixed: bool) -> None:
        self.native, self.pending = native, Pending()
        self.objection = native.objection
        self._members, self._is_mixed, self._finished = members, is_mixed, Finished()

    def collective(
        self, kind: Collective, parts: list[Part], options: Any, gloo: Callable[..., dist.Work], args: tuple[Any, ...]
    ) -> dist.Work:
        """`gloo(*args)` is the same call as PyTorch makes it."""
        if self.objection is None and len(parts) == 1 and not _dispatch_modes():
            # The usual call takes a few microseconds, to which the general path would add as many again.
            input, output, root, rows = parts[0]
            if is_plain(input) and (output is input or is_plain(output)):
                reduction = special = None
                if kind in _REDUCING and isinstance(input, Tensor):
                    reduction, refusal, scaling = tensors.reduction(options.reduceOp, input.dtype)
                    special = refusal or scaling
                call = kind, input, output, root, reduction, rows
                if not options.asyncOp:
                    if not special and self.native.run(call, options):
                        return self._finished
                elif not special and kind is not Collective.REDUCE_SCATTER:
                    if request := self.native.start(call, options):
                        return self._started([request], [], list(tensors.each(input if output is None else output)))
        return self._any_collective(kind, parts, options, functools.partial(gloo, *args))

    def _any_collective(
        self, kind: Collective, parts: list[Part], options: Any, gloo: Callable[[], dist.Work]
    ) -> dist.Work:
        inputs = list(tensors.each(*(input for input, _, _, _ in parts)))
        outputs = list(tensors.each(*(output for _, output, _, _ in parts)))
        special = [tensor for tensor in inputs + outputs if not is_plain(tensor)]
        if self._is_pytorchs(special):
            return gloo()
        reason = self.objection or next(filter(None, map(tensors.objection, special)), None)
        reductions: list[Reduction | None] = [None] * len(parts)
        scaling = None
        for index, (input, output, _, _) in enumerate(parts):
            if kind in _REDUCING and (first := next(tensors.each(input, output), None)) is not None:
                reductions[index], refusal, scaling = tensors.reduction(options.reduceOp, first.dtype)
                reason = reason or refusal
        work = None if reason else self._serve(kind, parts, options, reductions, scaling, outputs or inputs)
        if work is not None:
            return work
        root = parts[0][2] if parts else None
        call = (kind, inputs, outputs, root, reductions[0] if parts else None, None)
        return self.pass_on(call, options.asyncOp, reason or "invalid arguments", gloo)

    def _serve(
        self,
        kind: Collective,
        parts: list[Part],
        options: Any,
        reductions: list[Reduction | None],
        scaling: str | None,
        result: list[Tensor],
    ) -> dist.Work | None:
        """`None` if the arguments do not fit, which Gloo will explain."""
        steps: tensors.Steps = []
        requests = []
        for index, ((input, output, root, rows), reduction) in enumerate(zip(parts, reductions, strict=True)):
            target = output if is_plain(output) else tensors.writable(output, steps)
            source = target if input is output else input if is_plain(input) else tensors.readable(input)
            if scaling == "PREMUL_SUM":
                source = tensors.premultiplied(source, options.reduceOp)
            elif scaling == "AVG" and isinstance(target, Tensor):
                steps.insert(0, functools.partial(target.data.div_, len(self._members)))
            if kind is Collective.REDUCE_SCATTER and options.asyncOp:
                # Gloo copies this input before it returns, so programs may reuse it at once.
                source = tensors.mapped(source, lambda tensor: tensor.data.clone())
            call = (kind, source, target, root, reduction, rows)
            request = self.native.start(call, options) if options.asyncOp else self.native.run(call, options)
            if not request:
                if index == 0:
                    return None
                raise ValueError(f"allround: the sizes of input {index} and output {index} do not fit each other")
            requests += [request] if isinstance(request, _native.Request) else []
        if not options.asyncOp:
            if steps:
                tensors.take(steps)
            return self._finished
        return self._started(requests, steps, result)

    def _started(self, requests: list[_native.Request], steps: tensors.Steps, result: list[Tensor]) -> Started:
        work = Started(self.pending, requests, steps, result)
        self.pending.add(work)
        # Compiled code may wait for the tensors, and not for the handle.
        if c10d._allow_inflight_collective_as_graph_input():
            for tensor in result:
                c10d._register_work(tensor, work)
        return work

    def pass_on(self, call: Any, is_async: bool, reason: str, gloo: Callable[[], dist.Work]) -> dist.Work:
        def to_the_end() -> dist.Work:
            work = gloo()
            if work is not None:
                work.wait()
            return work

        work, request = self.native.pass_on(call, is_async, reason, gloo if is_async else to_the_end)
        if not is_async or work is None:
            return work
        recorded = PassedOn(work, request)
        if self.objection is None:
            self.pending.add(recorded)
        return recorded

    def barrier(self, options: Any, gloo: Callable[..., dist.Work], args: tuple[Any, ...]) -> dist.Work:
        if self._is_mixed and getattr(options.device, "type", None) != "cpu":
            return gloo(*args)
        # Gloo's barrier ends only after the collectives that were started before it.
        earlier = self.pending.collectives() if self.pending.works else []
        if not options.asyncOp:
            for work in earlier:
                work.wait()
        barrier = self.collective(Collective.BARRIER, [(None, None, None, None)], options, gloo, args)
        if isinstance(barrier, Started):
            barrier.earlier = earlier
        return barrier

    def message(
        self, incoming: bool, many: list[Tensor], peer: int | None, tag: int, gloo: Callable[[], dist.Work]
    ) -> dist.Work:
        special = [tensor for tensor in many if not is_plain(tensor)]
        if len(many) != 1 or min(tag, peer or 0) < 0 or self._is_pytorchs(special):
            return gloo()
        if not (self.objection or any(map(tensors.objection, special))):
            steps: tensors.Steps = []
            plain: Any = (
                many[0] if not special else tensors.writable(many[0], steps) if incoming else tensors.readable(many[0])
            )
            request = self.native.post(incoming, plain, peer, tag)
            if request is not None:
                started = self._started([request], steps, list(many))
                started.is_message = True
                return started
        work, request = self.native.pass_on_message(incoming, many[0], peer, tag, gloo)
        return PassedOn(work, request, (lambda: self._members[work._source_rank()]) if peer is None else None)

    def _is_pytorchs(self, special: list[Tensor]) -> bool:
        """Whether the call is only being traced, or belongs to another backend than Gloo."""
        if _dispatch_modes():
            keys = torch._C._TorchDispatchModeKey
            if any(torch._C._get_dispatch_mode(key) for key in (keys.FAKE, keys.PROXY, keys.FUNCTIONAL)):
                return True
        return any(tensors.is_pytorchs(tensor) or self._is_mixed and not tensor.is_cpu for tensor in special)

    def close(self) -> None:
        """Gloo too ends its collectives before it goes. A program that is failing must not wait for them."""
        if sys.exc_info()[0] in (None, SystemExit):
            for work in self.pending.collectives():
                try:
                    work.complete()
                except RuntimeError:
                    break
        self.native.close()
