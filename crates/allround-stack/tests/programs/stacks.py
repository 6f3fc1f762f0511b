"""Calls the probe from Python. For each call it also prints the stack as the interpreter sees it."""

from __future__ import annotations

import ctypes
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator

probe = ctypes.CDLL(sys.argv[1])


def expect() -> None:
    frames = reversed(traceback.extract_stack()[:-1])
    text = " ".join(f"{frame.name}@{os.path.basename(frame.filename)}:{frame.lineno}" for frame in frames)
    os.write(1, f"expected {text}\n".encode())


def wrapper() -> None:
    _ = expect(), probe.probe_callers()


def größe() -> None:
    wrapper()


def 圧力() -> Iterator[None]:
    for _ in range(2):
        yield wrapper()


def far_down() -> Callable[[], None]:
    """A function whose line table has long steps, both in lines and in instructions."""
    source = "def generated():\n" + "    x = [1, wrapper, 3]\n" * 100 + "\n" * 5000 + "    wrapper()\n"
    names = {"wrapper": wrapper}
    exec(compile(source, "/nowhere/\U0001f600.py", "exec"), names)
    return names["generated"]


def callers() -> None:
    generated = far_down()
    for _ in range(20):
        größe()
        wrapper()
        list(圧力())
        sorted([1], key=lambda _: wrapper())
        generated()


def compute(seconds: float) -> None:
    end = time.process_time() + seconds
    while time.process_time() < end:
        sum(range(1000))


def rest(seconds: float) -> None:
    time.sleep(seconds)


def native() -> None:
    ctypes.CDLL(sys.argv[3]).spin(ctypes.c_double(0.4))


def samples() -> None:
    probe.probe_start(False)
    compute(0.3)
    rest(0.9)
    native()
    probe.probe_stop()


{"callers": callers, "samples": samples}[sys.argv[2]]()
