"""torch's current GPU, which belongs to a thread: a new one starts on GPU 0. Imports no torch."""

import sys
from collections.abc import Callable
from typing import TypeVar

R = TypeVar("R")


def current() -> int:
    """Never starts CUDA. Choosing a GPU does, so until then every thread is on GPU 0."""
    cuda = sys.modules.get("torch.cuda")
    # Another thread may still be importing it. In a fork, torch says that CUDA has not started.
    if cuda is not None and hasattr(cuda, "is_initialized") and cuda.is_initialized():
        return int(cuda.current_device())
    return 0


def run_on(gpu: int, work: Callable[[], R]) -> R:
    """`gpu` is what `current` gave on another thread."""
    with sys.modules["torch.cuda"].device(gpu):
        return work()
