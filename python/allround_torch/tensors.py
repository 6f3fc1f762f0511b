"""The engine takes only *plain* tensors: dense, contiguous and in host memory. Others get a stand-in, or go to Gloo."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from ._native import Reduction

# A call's input or its output: one tensor, one for each rank, or none on this rank.
Side: TypeAlias = "Tensor | list[Tensor] | None"
# What is left to do once the engine has ended a call.
Steps: TypeAlias = list[Callable[[], object]]

_ORDINARY = (Tensor, torch.nn.Parameter)
_STRIDED = torch.strided


def is_plain(side: Side) -> bool:
    if type(side) in _ORDINARY:
        tensor: Any = side
        is_dense = tensor.is_cpu and tensor.layout is _STRIDED
        return is_dense and tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())
    if type(side) is list:
        return all(map(is_plain, side)) and len({tensor.data_ptr() for tensor in side}) == len(side)
    return side is None


def each(*sides: Side) -> Iterator[Tensor]:
    for side in sides:
        yield from side if isinstance(side, list) else () if side is None else (side,)


def unwrapped(tensor: Tensor) -> Tensor:
    """The result of a functional collective is a wrapper on some ranks, and may be a plain tensor on the others."""
    return tensor.trigger_wait() if type(tensor).__name__ == "AsyncCollectiveTensor" else tensor  # type: ignore[attr-defined]


def is_pytorchs(tensor: Tensor) -> bool:
    """Whether PyTorch's dispatcher must see the call, since the tensor may have no data."""
    return tensor.is_meta or torch._C._dispatch_keys(unwrapped(tensor)).has(torch._C.DispatchKey.Python)


def objection(tensor: Tensor) -> str | None:
    """Why no plain tensor can stand in for it."""
    if not tensor.is_cpu:
        return f"a tensor on {tensor.device.type}"
    return None if tensor.layout is _STRIDED else "a sparse tensor"


def mapped(side: Side, change: Callable[[Tensor], Tensor]) -> Side:
    if isinstance(side, list):
        return [change(tensor) for tensor in side]
    return None if side is None else change(side)


def readable(side: Side) -> Side:
    return mapped(side, _plain)


def writable(side: Side, steps: Steps) -> Side:
    """It starts with the side's own values."""
    places = set()

    def stand_in(tensor: Tensor) -> Tensor:
        tensor = unwrapped(tensor).data
        plain = _plain(tensor)
        # The engine passes blocks on from the output, so two must not share their memory.
        if plain.data_ptr() in places:
            plain = plain.clone()
        places.add(plain.data_ptr())
        if plain.data_ptr() != tensor.data_ptr():
            steps.append(functools.partial(tensor.copy_, plain))
        return plain

    return mapped(side, stand_in)


def _plain(tensor: Tensor) -> Tensor:
    return unwrapped(tensor).data.resolve_conj().resolve_neg().contiguous()


def premultiplied(side: Side, op: ReduceOp) -> Side:
    factor = op.__getstate__()[1]  # type: ignore[index]
    return mapped(side, lambda tensor: (tensor.data * factor).to(tensor.dtype))


def take(steps: Steps) -> None:
    # An inference tensor may be written only in this mode, and other tensors may too.
    with torch.inference_mode():
        for step in steps:
            step()


# With the reason why the engine cannot take it, and its name if it is a sum that must be scaled.
_reductions: dict[tuple[int, torch.dtype], tuple[Reduction, str | None, str | None]] = {}


def reduction(op: ReduceOp, dtype: torch.dtype) -> tuple[Reduction, str | None, str | None]:
    # An op's hash is the number of its kind, and takes a third of the time that asking for the kind does.
    key = hash(op), dtype
    if key not in _reductions:
        name, element = op.op.name, str(dtype).removeprefix("torch.")  # type: ignore[attr-defined]
        found = Reduction(name, element)
        refusal = None if found.has_kernel else f"ReduceOp.{name} on {element}"
        _reductions[key] = found, refusal, name if name in ("AVG", "PREMUL_SUM") else None
    return _reductions[key]
