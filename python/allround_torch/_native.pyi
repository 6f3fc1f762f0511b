"""The module that crates/allround-torch builds. Its source describes each function."""

from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias, TypeVar

from torch import Tensor

_Side: TypeAlias = Tensor | list[Tensor] | None
_Arguments: TypeAlias = tuple[Collective, _Side, _Side, int | None, Reduction | None, list[list[int]] | None]
_T = TypeVar("_T")

def card(objection: str | None) -> str: ...

class Collective:
    ALL_GATHER: ClassVar[Collective]
    ALL_REDUCE: ClassVar[Collective]
    ALL_TO_ALL: ClassVar[Collective]
    BARRIER: ClassVar[Collective]
    BROADCAST: ClassVar[Collective]
    GATHER: ClassVar[Collective]
    MONITORED_BARRIER: ClassVar[Collective]
    REDUCE: ClassVar[Collective]
    REDUCE_SCATTER: ClassVar[Collective]
    SCATTER: ClassVar[Collective]

class Reduction:
    has_kernel: bool
    def __init__(self, op: str, dtype: str) -> None: ...

class Request:
    source: int | None
    def wait(self, seconds: float | None, recorded: bool) -> None: ...
    def wait_for_gloo(self, wait: Callable[[], int | None]) -> None: ...
    def test(self, recorded: bool) -> bool: ...

class Group:
    objection: str | None
    def __init__(self, group: object, cards: list[str] | str, timeout_of: Callable[[Any], float]) -> None: ...
    def run(self, arguments: _Arguments, options: object) -> bool: ...
    def start(self, arguments: _Arguments, options: object) -> Request | None: ...
    def post(self, incoming: bool, tensor: Tensor, peer: int | None, tag: int) -> Request | None: ...
    def pass_on(
        self, arguments: _Arguments, is_async: bool, reason: str, call: Callable[[], _T]
    ) -> tuple[_T, Request]: ...
    def pass_on_message(
        self, incoming: bool, tensor: Tensor, peer: int | None, tag: int, call: Callable[[], _T]
    ) -> tuple[_T, Request]: ...
    def abort(self) -> None: ...
    def close(self) -> None: ...
