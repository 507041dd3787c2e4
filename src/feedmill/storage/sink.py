"""Writes a new local file from start to end, in the background, with direct I/O where it can."""

import ctypes
import errno
import fcntl
import os
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from feedmill.runtime import parallel
from feedmill.runtime.pool import Job, Pool
from feedmill.storage import syncing

ALIGNMENT = 4096
"""Of the memory, offsets and lengths of direct I/O."""

# Large, since each is handed to another thread and back.
_BLOCK_BYTES = 16 << 20
_LEAST_KEPT_BYTES = 64 << 10
_MOST_PARTS = 256
# macOS refuses to gather more.
_MOST_GATHERED_BYTES = 2**31 - 1
_EARLY_SYNC_BYTES = 8 << 20
_O_DIRECT: int = getattr(os, "O_DIRECT", 0)
_SYNC_FILE_RANGE_WRITE = 2

_Block = npt.NDArray[np.uint8]

_sync_file_range: Callable[..., int] | None = getattr(ctypes.CDLL(None), "sync_file_range", None)


class Sink:
    """Gathers one block while a thread of its own writes the one before.

    On a block device they bypass the page cache, which would cost as much CPU as encoding does,
    and evict the input. That takes an aligned copy. Elsewhere, large buffers are written from where
    they lie, and the kernel is asked to start their write-back at once.
    """

    def __init__(self, path: str) -> None:
        self._block: _Block | None = None
        self._parts: list[memoryview | bytearray] = []
        self._filled = self._written = self._queued = self._synced = 0
        self._direct = self._syncs_early = self._stays_cached = False
        self._sender = Pool(1, for_io=True)
        self._sending: deque[Job[_Block | None]] = deque()
        self._fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
        self._aligns = _is_on_block_device(os.fstat(self._fd))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        try:
            if error_type is None:
                self._flush()
        finally:
            self._sender.close()
            os.close(self._fd)

    def write(self, buffers: Sequence[bytes | memoryview]) -> None:
        for buffer in filter(len, buffers):
            (self._copy if self._aligns else self._keep)(memoryview(buffer).cast("B"))
        if self._filled >= _BLOCK_BYTES:
            self._submit()

    def expect_sync(self) -> None:
        self._syncs_early = True

    def keep_in_cache(self) -> None:
        """Before any write, for a file that is soon read and deleted, and so may skip the disk."""
        self._aligns, self._stays_cached = False, True

    def sync(self) -> None:
        self._flush()
        with parallel.waiting():
            syncing.sync_file(self._fd)

    def _copy(self, rest: memoryview) -> None:
        while count := min(len(rest), _BLOCK_BYTES - self._filled):
            if self._block is None:
                self._block = _aligned(_BLOCK_BYTES)
            self._block[self._filled : self._filled + count] = np.frombuffer(rest, np.uint8, count)
            self._filled, rest = self._filled + count, rest[count:]
            if self._filled == _BLOCK_BYTES:
                self._submit()

    def _keep(self, data: memoryview) -> None:
        if len(data) >= _LEAST_KEPT_BYTES:
            self._parts.append(data)
        elif self._parts and isinstance(last := self._parts[-1], bytearray):
            last += data
        else:
            self._parts.append(bytearray(data))
        self._filled += len(data)

    def _take(self) -> Sequence[memoryview | bytearray]:
        """What has been gathered."""
        parts = self._parts if self._block is None else [self._block[: self._filled].data]
        self._queued += self._filled
        self._parts, self._filled = [], 0
        return parts

    def _submit(self) -> None:
        self._sending.append(self._sender.submit(partial(self._send, self._take(), self._block)))
        self._block = None
        if self._sending[0].done or len(self._sending) > 1:
            self._block = self._oldest()

    def _oldest(self) -> _Block | None:
        """Once it is sent. One that failed stays, so that every later call fails too."""
        with nullcontext() if self._sending[0].done else parallel.waiting():
            block = self._sender.result(self._sending[0])
        self._sending.popleft()
        return block

    def _send(self, parts: Sequence[memoryview | bytearray], block: _Block | None) -> _Block | None:
        start = self._written
        if not start and self._aligns:
            self._set_direct(True)
        self._write_all(parts)
        if _sync_file_range and not self._direct and not self._stays_cached:
            span = map(ctypes.c_int64, (start, self._written - start))
            _sync_file_range(self._fd, *span, _SYNC_FILE_RANGE_WRITE)
        # Flushing the device's own cache while it is idle keeps the final sync short.
        is_idle = self._direct and self._written == self._queued
        if self._syncs_early and is_idle and self._written - self._synced >= _EARLY_SYNC_BYTES:
            os.fdatasync(self._fd)
            self._synced = self._written
        return block

    def _flush(self) -> None:
        while self._sending:
            self._oldest()
        # A direct write must be a whole number of the device's sectors.
        self._set_direct(False)
        self._write_all(self._take())

    def _write_all(self, parts: Sequence[memoryview | bytearray]) -> None:
        left = [memoryview(part) for part in parts if len(part)]
        while some := left[:_MOST_PARTS]:
            try:
                if len(some) == 1 or sum(map(len, some)) > _MOST_GATHERED_BYTES:
                    count = os.write(self._fd, left[0])
                else:
                    count = os.writev(self._fd, some)
            except OSError as error:
                if error.errno != errno.EINVAL or not self._direct:
                    raise
                self._set_direct(False)
                continue
            self._written += count
            while left and count >= len(left[0]):
                count -= len(left.pop(0))
            if count:
                left[0] = left[0][count:]

    def _set_direct(self, direct: bool) -> None:
        if _O_DIRECT and direct != self._direct:
            self._direct = False
            with suppress(OSError):  # Not every file system can.
                fcntl.fcntl(self._fd, fcntl.F_SETFL, _O_DIRECT if direct else 0)
                self._direct = direct


def _is_on_block_device(status: os.stat_result) -> bool:
    """Network and layered file systems have device number 0, and direct I/O slows them."""
    return bool(os.major(status.st_dev))


def _aligned(size: int) -> _Block:
    memory = pa.allocate_buffer(size + ALIGNMENT)
    return np.frombuffer(memory, np.uint8, size, -memory.address % ALIGNMENT)
