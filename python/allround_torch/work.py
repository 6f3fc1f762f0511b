"""The handles that asynchronous calls give back."""

from __future__ import annotations

import collections
import contextlib
import sys
import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from . import tensors
from ._native import Request
from .dynamo import untraced

NO_TIMEOUT = timedelta(0)
_thread = threading.local()


class Finished(dist.Work):
    """What a blocking call gives back. Making a handle takes as long as a small collective, so each group has one."""

    @untraced
    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def get_future(self) -> Future[list[Tensor]]:
        future: Future[list[Tensor]] = Future()
        future.set_result([])
        return future


class Started(dist.Work):
    """A call on the engine. Its group keeps it among the `pending` until it has ended, so the program need not."""

    is_message = False

    def __init__(self, pending: Pending, requests: list[Request], steps: tensors.Steps, result: list[Tensor]) -> None:
        super().__init__()
        self.requests = requests
        self.earlier: list[Started | PassedOn] = []
        self._pending, self._steps, self._result = pending, steps, result
        self._lock = threading.RLock()

    @untraced
    def wait(self, timeout: timedelta | float = NO_TIMEOUT) -> bool:
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        self.complete(seconds if seconds > 0 else None, recorded=True)
        return True

    def complete(self, seconds: float | None = None, recorded: bool = False) -> None:
        for work in self.earlier:
            work.complete(seconds)
        for request in self.requests:
            request.wait(seconds, recorded)
        if self._steps:
            with self._lock:
                tensors.take(self._steps)
                self._steps = []
        self._pending.works.pop(id(self), None)

    def has_ended(self, recorded: bool = False) -> bool:
        if not (all(work.has_ended() for work in self.earlier) and all(it.test(recorded) for it in self.requests)):
            return False
        self.exception()
        self._pending.works.pop(id(self), None)
        return True

    @untraced
    def is_completed(self) -> bool:
        return self.has_ended(recorded=True)

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        try:
            if all(request.test(False) for request in self.requests):
                self.complete()
        except RuntimeError as error:
            return error
        return None

    def result(self) -> list[Tensor]:
        if not self.has_ended():
            raise RuntimeError(
                "Work needs to be completed before calling result(). Should call wait() before result()."
            )
        return self._result

    def _source_rank(self) -> int:
        source = self.requests[0].source
        return -1 if source is None else source

    source_rank = _source_rank

    def _value(self, _: Future[None]) -> list[Tensor]:
        self.complete()
        return self._result

    @untraced
    def get_future(self) -> Future[list[Tensor]]:
        # Only a callback that raises gives a future the error that C++ looks for.
        turn: Future[None] = Future()
        future = turn.then(self._value)
        if self.has_ended():
            turn.set_result(None)
        else:
            # A message may wait for what the program does after a later collective.
            (_Completer(0) if self.is_message else self._pending.completer()).add(self, turn)
        _show_ddps_wait(self)
        return future


class PassedOn(dist.Work):
    """A call that Gloo has, so that the wait for it is recorded."""

    is_message = False

    def __init__(self, work: dist.Work, request: Request, sender: Callable[[], int] | None = None) -> None:
        super().__init__()
        self._work, self._request, self._sender = work, request, sender
        for name in "is_completed", "is_success", "exception", "result", "source_rank", "_source_rank", "synchronize":
            setattr(self, name, getattr(work, name))

    @untraced
    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        self._answer = True

        def wait() -> int | None:
            self._answer = self._work.wait(timeout)
            return self._sender() if self._sender and self._answer else None

        self._request.wait_for_gloo(wait)
        return self._answer

    def complete(self, seconds: float | None = None) -> None:
        self._work.wait(timedelta(seconds=seconds or 0))

    def has_ended(self) -> bool:
        return self._work.is_completed()

    @untraced
    def get_future(self) -> Future[Any]:
        future = self._work.get_future()
        _show_ddps_wait(self)
        return future


def _show_ddps_wait(work: dist.Work) -> None:
    """DDP waits for its futures in C++ when the backward pass ends. Waiting just before that shows in the recording."""
    if torch._C._current_graph_task_id() < 0:
        return
    # For a GPU the pass runs on a thread of its own, which has no such frame.
    hook, frame = None, sys._getframe(1).f_back
    while frame and frame.f_code.co_name != "_engine_run_backward":
        hook, frame = frame, frame.f_back
    if frame is None:
        return
    # The program's own hooks may start calls that cannot end so soon.
    if hook is None or any(type(value) is dist.GradBucket for value in hook.f_locals.values()):
        torch.autograd.Variable._execution_engine.queue_callback(work.wait)  # type: ignore[arg-type]


class Pending:
    """One group's calls that may not have ended."""

    def __init__(self) -> None:
        self.works: dict[int, Started | PassedOn] = {}
        self._next_sweep = 0
        self._completers: dict[int, _Completer] = {}

    def add(self, work: Started | PassedOn) -> None:
        # Looking at each of many pending calls for every new one would take quadratic time.
        if self.works and not 16 < len(self.works) < self._next_sweep:
            for key, earlier in list(self.works.items()):
                if earlier.has_ended():
                    self.works.pop(key, None)
            self._next_sweep = 2 * len(self.works)
        self.works[id(work)] = work

    def collectives(self) -> list[Started | PassedOn]:
        return [work for work in list(self.works.values()) if not (work.is_message or work.has_ended())]

    def completer(self) -> _Completer:
        """A callback may wait for a future of its own, which another thread must then complete."""
        depth = getattr(_thread, "depth", 0) + 1
        return self._completers.setdefault(depth, _Completer(depth))


class _Completer:
    """Runs the callbacks of futures in their order, on threads that live while there are any.

    Like Gloo it has two, since a callback may wait for the next future.
    """

    def __init__(self, depth: int) -> None:
        self._depth, self._threads = depth, 0
        self._queue: collections.deque[tuple[Started, Future[None]]] = collections.deque()
        self._lock, self._head, self._callbacks = (threading.Lock() for _ in range(3))

    def add(self, work: Started, future: Future[None]) -> None:
        with self._lock:
            self._queue.append((work, future))
            if self._threads < 2:
                threading.Thread(target=self._serve, name="allround", daemon=True).start()
                self._threads += 1

    def _serve(self) -> None:
        _thread.depth = self._depth
        while True:
            with self._head:
                with self._lock:
                    if not self._queue:
                        self._threads -= 1
                        return
                    work, future = self._queue.popleft()
                with contextlib.suppress(RuntimeError):
                    work.complete()
                is_alone = self._callbacks.acquire(timeout=0.1)
            future.set_result(None)
            if is_alone:
                self._callbacks.release()
