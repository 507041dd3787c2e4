"""Moves batches to a device from the loader's threads, ahead of the step. Imports torch."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from feedmill.errors import UsageError, counted, shown
from feedmill.loader.containers import with_tensors
from feedmill.runtime import gpus
from feedmill.storage import reason
from feedmill.tensors.for_torch import torch

# Types that numpy has, by their size. It lacks some of torch's, such as bfloat16.
_OF_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}


def check_device(spelling: Any) -> None:
    try:
        device = torch.device(spelling)
    except (RuntimeError, TypeError) as error:
        raise UsageError(f"device cannot be {shown(spelling)}: {reason(error)}.") from None
    if device.type != "cuda":
        return
    if not torch.cuda.is_available():
        raise UsageError(
            f"device is {shown(spelling)}, but torch finds no CUDA device.\n"
            "Leave it out, or install a CUDA build of torch."
        )
    if (device.index or 0) >= (count := torch.cuda.device_count()):
        raise UsageError(
            f"device is {shown(spelling)}, but torch finds {counted(count, 'CUDA device')}.\n"
            'They are numbered from 0, and "cuda" means the current one.'
        )


class Sent(NamedTuple):
    batch: Any
    tensors: list[torch.Tensor]
    """Those of the batch, if it is on a GPU."""
    events: list[torch.cuda.Event]
    """After these, they are ready."""


class Transfer:
    """Make it on the consumer's thread, whose current GPU is what a bare "cuda" means."""

    def __init__(self, spelling: Any) -> None:
        self._device, self._side = torch.device(spelling), None
        if self._device.type == "cuda":
            index = gpus.current() if self._device.index is None else self._device.index
            self._device, self._side = torch.device("cuda", index), _side_stream(index)

    def send(self, batch: Any) -> Sent:
        """In a worker: starts the copy."""
        if (side := self._side) is None:
            return Sent(with_tensors(batch, lambda tensor: tensor.to(self._device)), [], [])
        tensors, streams = [], {side}
        own = torch.cuda.current_stream(self._device)

        def copy(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.is_cpu and _is_dense(tensor):
                moved = _pinned(tensor).to(self._device, non_blocking=True)
            else:
                # The transform's kernels may still be making it, on this thread's own stream.
                streams.add(own)
                with torch.cuda.stream(own):
                    moved = tensor.to(self._device)
            tensors.append(moved)
            return moved

        # The device too, or pinning could make a context on a GPU that this process does not use.
        with torch.cuda.device(self._device), torch.cuda.stream(side):
            batch = with_tensors(batch, copy)
            return Sent(batch, tensors, [stream.record_event() for stream in streams])

    def receive(self, sent: Sent) -> Any:
        """In the consumer: makes its stream, and not its thread, wait for the copy."""
        if sent.tensors:
            stream = torch.cuda.current_stream(self._device)
            for event in sent.events:
                stream.wait_event(event)
            for tensor in filter(_is_dense, sent.tensors):
                # Else the allocator could give its memory to a later copy while the step runs.
                tensor.record_stream(stream)
        return sent.batch


@cache
def _side_stream(gpu: int) -> torch.cuda.Stream:
    """torch caches freed memory by stream, so each new one would strand what the last had used."""
    return torch.cuda.Stream(gpu)  # type: ignore[no-untyped-call]


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)


def _pinned(tensor: torch.Tensor) -> torch.Tensor:
    """As `pin_memory`, which copies on every core, but with numpy, which takes only this one.

    `torch.set_num_threads(1)` would also be the setting of every thread that starts later.
    """
    is_just_bytes = type(tensor) is torch.Tensor and not (
        tensor.requires_grad or tensor.is_conj() or tensor.is_neg()
    )
    if not is_just_bytes or tensor.is_pinned():
        return tensor
    # torch keeps a pinned block from reuse until the copies from it have finished.
    pinned = torch.empty_like(tensor, pin_memory=True)
    kind = _OF_SIZE[tensor.element_size()]
    np.copyto(pinned.view(kind).numpy(), tensor.view(kind).numpy())
    return pinned
