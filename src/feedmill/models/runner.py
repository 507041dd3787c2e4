"""Runs a model's batches from the pool's threads.

On a CPU, each thread runs a batch of its own on one core. That beats one batch spread over the
cores, which wait for each other after every operator, and it keeps to `workers`. A GPU takes one
batch at a time, while the other threads prepare the next ones and write the last.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch

from feedmill.errors import RowError
from feedmill.models import batching, devices
from feedmill.models.batching import Integers
from feedmill.runtime import parallel

T = TypeVar("T")
R = TypeVar("R")

# More is no faster on one core, and takes more memory on each.
CPU_TOKENS = 512
_GPU_TOKENS = 32768

_thread_count_lock = threading.Lock()


class Runner:
    def __init__(self, device: torch.device, cpu_tokens: int = CPU_TOKENS) -> None:
        self._device = device
        self._tokens = cpu_tokens if device.type == "cpu" else _GPU_TOKENS
        self._device_lock = threading.Lock()

    def batches(self, lengths: Integers, most_rows: int | None = None) -> list[Integers]:
        return batching.by_length(lengths, self._tokens, most_rows)

    def run(
        self,
        rows: Integers,
        lengths: Integers,
        prepare: Callable[[Integers], T],
        forward: Callable[[T], R],
    ) -> list[tuple[Integers, R]]:
        """`forward(prepare(rows))`, halved until it fits in memory. Runs on a pool's thread."""
        _keep_to_one_core()
        tokens = len(rows) * int(lengths[rows].max())
        if tokens <= self._tokens or len(rows) == 1:
            inputs = prepare(rows)
            try:
                with self._using_device(), torch.inference_mode():
                    return [(rows, forward(inputs))]
            except RuntimeError as error:
                if not devices.is_out_of_memory(error):
                    raise
            # Outside the handler, whose traceback holds on to the batch's tensors.
            devices.release_memory(self._device)
            if len(rows) == 1:
                raise RowError(
                    int(rows[0]),
                    f"its {tokens:,} tokens alone run {self._device} out of memory.\n"
                    "Free some of that memory, or choose another device with device= or --device.",
                )
            self._tokens = min(self._tokens, -(-len(rows) // 2) * tokens // len(rows))
        middle = -(-len(rows) // 2)
        halves = rows[:middle], rows[middle:]
        return [part for half in halves for part in self.run(half, lengths, prepare, forward)]

    @contextmanager
    def _using_device(self) -> Iterator[None]:
        if self._device.type == "cpu":
            yield
        else:
            with parallel.waiting(), self._device_lock, devices.as_current(self._device):
                yield


def _keep_to_one_core() -> None:
    """Limits torch to one core on this thread alone, which ends with its pool."""
    with _thread_count_lock:
        if (default := torch.get_num_threads()) == 1:
            return
        torch.set_num_threads(1)
        # That also set the number with which new threads start, the user's among them. Only
        # another thread can put it back and leave this one's as it is.
        parallel.on_io_threads(torch.set_num_threads, [default], 1)
