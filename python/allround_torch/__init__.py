"""allround's backend for torch.distributed. `import torch` runs `register`, so a program need not import it."""

from __future__ import annotations

import sys


def register() -> None:
    """The entry point of the group `torch.backends`, where an exception would break `import torch`."""
    try:
        import torch.distributed

        if torch.distributed.is_available() and torch.distributed.is_gloo_available():
            from . import takeover

            takeover.install()
    except Exception as error:
        warn(f"torch.distributed stays as it is: {error!r}")


def warn(message: str) -> None:
    print(f"allround: {message}\n", end="", file=sys.stderr, flush=True)


def release() -> tuple[int, ...]:
    """PyTorch's major and minor version."""
    import torch

    return tuple(int(number) for number in torch.__version__.split(".")[:2])
