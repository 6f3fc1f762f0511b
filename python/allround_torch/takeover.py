"""Has PyTorch make our process group where it would make its own, with Gloo beneath it as usual."""

from __future__ import annotations

import functools
import importlib.util
import inspect
import os
import re
import sys
import types
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from . import release, warn

if TYPE_CHECKING:
    from .group import Group

NAME = "allround"


def install() -> None:
    if NAME in dist.Backend.backend_list:
        return
    # Should the wrapper ever be bypassed, the name still gives a working group.
    dist.Backend.register_backend(NAME, _make_gloo, devices=["cpu"])
    c10d._new_process_group_helper = _taking_over(c10d._new_process_group_helper)
    # Before 2.14 it asks for Gloo by name.
    if release() < (2, 14):
        _patch("monitored_barrier", get_backend=lambda group: dist.Backend(_as_gloo(dist.get_backend(group))))


def _make_gloo(store: dist.Store, rank: int, size: int, timeout: timedelta) -> object:
    return dist.ProcessGroupGloo(store, rank, size, timeout)


def _as_gloo(backend: str) -> str:
    return re.sub(rf"\b{NAME}\b", "gloo", backend, flags=re.IGNORECASE)


def _with_globals(function: Any, **replaced: object) -> Callable[..., Any]:
    """A copy of the function that sees these in place of its module's own."""
    scope = {**function.__globals__, **replaced}
    return types.FunctionType(function.__code__, scope, function.__name__, function.__defaults__, function.__closure__)


def _patch(name: str, **replaced: object) -> None:
    original = getattr(c10d, name)

    @functools.wraps(original)
    def patched(*args: object, **keywords: object) -> Any:
        return _with_globals(original, **replaced)(*args, **keywords)

    for module in dist, c10d:
        setattr(module, name, patched)


def _taking_over(helper: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(helper)
    def new_process_group(*args: object, **keywords: object) -> Any:
        call = inspect.signature(helper).bind(*args, **keywords)
        asked = call.arguments["backend"]
        is_named = _as_gloo(asked) != asked
        if is_named:
            call.arguments["backend"] = dist.Backend(_as_gloo(asked))
        ours = _class_for(call.arguments["backend"], is_named)
        # PyTorch 2.13 picks another default backend as soon as it knows of any plugin.
        plugin = dist.Backend._plugins.pop(NAME.upper(), None)
        try:
            group, store = (_with_globals(helper, ProcessGroup=ours) if ours else helper)(*call.args, **call.kwargs)
        finally:
            dist.Backend._plugins.update({NAME.upper(): plugin} if plugin else {})
        if ours and isinstance(group, ours):
            group.connect(call.arguments["global_ranks_in_group"])
        # Before 2.14 it coalesces NCCL's messages only on a group of the plain class.
        if ours and ours.is_mixed and release() < (2, 14) and not hasattr(c10d.batch_isend_irecv, "__wrapped__"):
            _patch("batch_isend_irecv", type=lambda it: dist.ProcessGroup if isinstance(it, ours) else type(it))
        if is_named and group in c10d._world.pg_map:
            c10d._world.pg_map[group] = (asked, store)
        return group, store

    return new_process_group


def _class_for(backend: str, is_named: bool) -> type[Group] | None:
    """`None` for a group that is none of our business, or if we cannot be loaded."""
    is_under_run = os.environ.get("ALLROUND_COMMAND") and os.environ.get("ALLROUND_TORCH_LIBRARY", "").lower() != "off"
    # The check for NaN hooks into calls that ours would bypass. Before 2.8 a call does not say whether it blocks.
    if not (is_named or is_under_run) or os.environ.get("TORCH_DIST_NAN_CHECK") == "1" or release() < (2, 8):
        return None
    try:
        backends = c10d.BackendConfig(dist.Backend(backend)).get_device_backend_map()
    except Exception:
        # PyTorch is about to explain.
        return None
    is_mixed = set(backends.values()) != {"gloo"}
    if backends.get("cpu") != "gloo" or is_mixed and not is_named:
        return None
    try:
        _load_native()
        from . import group

        # A release that refuses our class should do so now, and not in the middle of making a group.
        group.Group(dist.HashStore(), 0, 1)
    except Exception as error:
        warn(f"the collectives stay with Gloo, and are not recorded: {error!r}")
        return None
    return group.MixedGroup if is_mixed else group.NamedGroup if is_named else group.Group


def _load_native() -> None:
    """In the wheel, the module is inside the `allround` command, which unpacks it."""
    name = f"{__package__}._native"
    if name not in sys.modules and not importlib.util.find_spec(name):
        import subprocess
        from importlib import metadata

        command = next(file for file in metadata.files("allround") or () if file.name == "allround").locate()
        found = subprocess.run([command, "torch-library"], stdout=subprocess.PIPE, check=True).stdout
        sys.modules[__package__].__path__.append(os.path.dirname(os.fsdecode(found)))
    importlib.import_module(name)
