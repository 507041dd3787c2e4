"""Chooses the device that a model runs on, and recognizes when its memory runs out."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from feedmill.errors import FeedmillError, UsageError, shown
from feedmill.runtime import gpus


def checked(device: Any) -> str | None:
    """The device's name. Whether it exists is a question for the machine that runs the model."""
    if device is None or device == "auto":
        return None
    if isinstance(device, int | str) and str(device).isdecimal():
        device = f"cuda:{device}"
    try:
        parsed = torch.device(device)
    except (RuntimeError, TypeError):
        parsed = None
    if parsed is None or parsed.type == "meta":
        raise UsageError(f'device must be such as "cpu", "cuda:0" or "mps", not {shown(device)}.')
    return str(parsed)


def chosen(name: str | None) -> torch.device:
    """A bare "cuda" gets the number of this thread's GPU, so that it means the same on all."""
    if name is None:
        if torch.cuda.is_available():
            name = "cuda"
        else:
            name = "mps" if torch.backends.mps.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cpu":
        return device
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", gpus.current())
    backend = getattr(torch, device.type, None)
    count = backend.device_count() if hasattr(backend, "device_count") and backend else 0
    if (device.index or 0) >= count:
        raise FeedmillError(
            f"there is no device {name} here: torch {torch.__version__} sees {count} of its kind.\n"
            "Name another with device= or --device, or leave it out for the best there is."
        )
    return device


def as_current(device: torch.device) -> AbstractContextManager[object]:
    """For what goes by the current GPU and not by its tensors', as a model's own code may."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def place(model: torch.nn.Module, device: torch.device, model_name: str) -> None:
    try:
        model.to(device)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise FeedmillError(
            f"the model {model_name} does not fit in the memory of {device}.\n"
            "Free some of that memory, or choose another device with device= or --device."
        ) from error


def is_out_of_memory(error: BaseException) -> bool:
    # MPS and cuBLAS report it as a plain RuntimeError.
    return isinstance(error, torch.cuda.OutOfMemoryError) or (
        isinstance(error, RuntimeError)
        and any(sign in str(error) for sign in ("out of memory", "CUBLAS_STATUS_ALLOC_FAILED"))
    )


def release_memory(device: torch.device) -> None:
    if empty_cache := getattr(getattr(torch, device.type), "empty_cache", None):
        with as_current(device):
            empty_cache()
