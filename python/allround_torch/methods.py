"""Turns a description of a collective into a method that takes every overload of PyTorch's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch.autograd import profiler

from ._native import Collective
from .dynamo import untraced
from .routing import Part

# The arguments that may stand in place of the options, in their order, and the fields that they set.
_LOOSE = {"root": "rootRank", "op": "reduceOp", "timeout": "timeout"}


def collective(kind: Collective, options: type, *depths: int) -> Callable[[Callable[..., list[Part]]], Any]:
    """Decorates a method that gives a call's parts, or raises if only Gloo knows what its arguments mean.

    `depths` say in how many lists each argument before the options lies, in the overload that PyTorch itself calls.
    """
    return lambda describe: _Method(kind, options, depths, describe)


class _Method:
    """Becomes a method under each name that it is given and that this PyTorch has."""

    def __init__(
        self, kind: Collective, options: type, depths: tuple[int, ...], describe: Callable[..., list[Part]]
    ) -> None:
        self._kind, self._options, self._depths, self._describe = kind, options, depths, describe

    def __set_name__(self, owner: type, name: str) -> None:
        if hasattr(dist.ProcessGroup, name):
            setattr(owner, name, self._named(name))
        else:
            delattr(owner, name)

    def _named(self, name: str) -> Callable[..., Any]:
        kind, options, count, describe = self._kind, self._options, len(self._depths) + 1, self._describe

        @untraced
        def method(group: Any, *args: Any, **keywords: Any) -> Any:
            router, gloo = group.router, getattr(group.twin, name)
            if router is None:
                return gloo(*args, **keywords)
            if keywords or len(args) != count or type(args[-1]) is not options:
                try:
                    args = self._usual_overload(args, keywords)
                except (TypeError, ValueError):
                    # PyTorch refuses it, or else turns it into the usual one and calls back.
                    if router.objection is None:
                        return getattr(dist.ProcessGroup, name)(group, *args, **keywords)
                    return gloo(*args, **keywords)
            if kind is Collective.BARRIER:
                return router.barrier(args[-1], gloo, args)
            try:
                parts = describe(group, *args)
            except (ValueError, IndexError):
                return gloo(*args)
            if profiler._is_profiler_enabled and router.objection is None:
                with profiler.record_function(f"allround:{name}"):
                    return router.collective(kind, parts, args[-1], gloo, args)
            return router.collective(kind, parts, args[-1], gloo, args)

        return method

    def _usual_overload(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
        data, rest = args[: len(self._depths)], args[len(self._depths) :]
        options = keywords["opts"] if "opts" in keywords else self._options()
        if rest or keywords.keys() - {"opts"} or type(options) is not self._options:
            names = [name for name, field in _LOOSE.items() if hasattr(options, field)]
            if len(rest) > len(names) or keywords.keys() - names[len(rest) :]:
                raise TypeError(keywords)
            for name, value in [*zip(names, rest, strict=False), *keywords.items()]:
                if value is not None:
                    setattr(options, _LOOSE[name], value)
        return (*(_nested(item, depth) for item, depth in zip(data, self._depths, strict=True)), options)


def _nested(item: Any, depth: int) -> Any:
    if isinstance(item, Tensor):
        return [item] if depth else item
    return [item] if depth == 2 and item and isinstance(item[0], Tensor) else item
