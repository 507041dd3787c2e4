"""Marks for tests that need GPUs, and a stand-in for torch.cuda where there are none.

The stand-in keeps torch's rules: each thread has a current GPU, at first 0, and a current stream on
each GPU. Choosing a GPU starts CUDA, which a fork cannot use. Its tensors stay on the CPU.
"""

import os
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field

import pytest
import torch

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
needs_two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")


@dataclass(eq=False)
class Stream:
    gpu: int
    written: list = field(default_factory=list)
    """The tensors that work on it makes, in order."""
    awaited: list = field(default_factory=list)

    def record_event(self):
        return list(self.written)

    def wait_event(self, event):
        self.awaited += event

    def may_read(self, tensor):
        return any(each is tensor for each in self.written + self.awaited)


@dataclass
class Placement:
    gpu: int
    stream: Stream
    from_pinned: bool
    non_blocking: bool
    used_on: list = field(default_factory=list)


class _Thread(threading.local):
    gpu = 0

    def __init__(self):
        self.streams = {}


class FakeCuda:
    """Two GPUs. A tensor that is on one has a `placement`."""

    def __init__(self, monkeypatch):
        self.started_in = None
        self.side_streams = []
        self.touched = set()
        """The GPUs on which torch would have made a context."""
        self._this, self._default_streams = _Thread(), [Stream(0), Stream(1)]
        to, empty_like = torch.Tensor.to, torch.empty_like

        def moved(tensor, target=None, *more, **options):
            if not isinstance(target, str | torch.device) or torch.device(target).type != "cuda":
                return to(tensor, *([] if target is None else [target]), *more, **options)
            return self._moved(tensor, self._number(target), options.get("non_blocking", False))

        def allocated(tensor, *, pin_memory=False, **options):
            result = empty_like(tensor, **options)
            if pin_memory:
                self.touched.add(self.current_device())
                result.is_pinned = lambda: True
            return result

        for name in ("is_initialized", "current_device", "set_device", "device", "current_stream"):
            monkeypatch.setattr(torch.cuda, name, getattr(self, name))
        monkeypatch.setattr(torch.cuda, "stream", self.stream)
        monkeypatch.setattr(torch.cuda, "Stream", self._new_stream)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
        monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
        monkeypatch.setattr(torch, "empty_like", allocated)
        monkeypatch.setattr(torch.Tensor, "to", moved)
        monkeypatch.setattr(torch.Tensor, "is_cpu", property(lambda t: "placement" not in vars(t)))
        monkeypatch.setattr(
            torch.Tensor, "record_stream", lambda t, s: t.placement.used_on.append(s)
        )

    def is_initialized(self):
        return self.started_in == os.getpid()

    def current_device(self):
        self.started_in = self.started_in or os.getpid()
        if not self.is_initialized():
            raise RuntimeError("CUDA cannot start again in a fork")
        return self._this.gpu

    def set_device(self, target):
        self._this.gpu = self._number(target)
        self.touched.add(self._this.gpu)

    @contextmanager
    def device(self, target):
        before = self.current_device()
        self.set_device(target)
        try:
            yield
        finally:
            self._this.gpu = before

    def current_stream(self, target="cuda"):
        gpu = self._number(target)
        return self._this.streams.get(gpu, self._default_streams[gpu])

    @contextmanager
    def stream(self, stream):
        before = self.current_stream(stream.gpu)
        self._this.streams[stream.gpu] = stream
        try:
            yield
        finally:
            self._this.streams[stream.gpu] = before

    def _number(self, target):
        current = self.current_device()
        index = target if isinstance(target, int) else torch.device(target).index
        return current if index is None else index

    def _new_stream(self, target="cuda"):
        self.side_streams.append(stream := Stream(self._number(target)))
        return stream

    def _moved(self, tensor, gpu, non_blocking):
        if not tensor.is_cpu and tensor.placement.gpu == gpu:
            return tensor
        self.touched.add(gpu)
        result, stream = tensor.clone(), self.current_stream(gpu)
        result.placement = Placement(gpu, stream, "is_pinned" in vars(tensor), non_blocking)
        stream.written.append(result)
        return result
