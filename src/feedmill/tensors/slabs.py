"""Memory for blocks of rows: on huge pages, and reused from window to window, on Linux.

A window is read at random. On small pages nearly every row then costs a walk of the page tables,
and Arrow's allocator breaks up its huge pages as it gives memory back. Fresh pages for each window
can cost a virtual machine half as much as decoding it.
"""

import mmap
import sys
import threading
import weakref
from collections import defaultdict
from contextlib import suppress

import numpy as np
import pyarrow as pa

_SLAB_BYTES = 8 << 20
_BLOCK_BYTES = range(64 << 10, _SLAB_BYTES // 2)
_MOST_SPARE_BYTES = 1 << 30


class _Thread(threading.local):
    rest = memoryview(b"")
    """Of this thread's slab."""


_this = _Thread()
_spare: defaultdict[int, list[mmap.mmap]] = defaultdict(list)


def allocate(size: int) -> pa.Buffer:
    if sys.platform != "linux" or size not in _BLOCK_BYTES:
        return pa.allocate_buffer(size)
    if len(_this.rest) < size:
        _this.rest = _slab()
    block, _this.rest = _this.rest[:size], _this.rest[size:]
    return pa.py_buffer(block)


def allocate_whole(size: int) -> pa.Buffer:
    """For a batch that may be larger than a slab, and has one to itself."""
    if sys.platform != "linux" or size < _BLOCK_BYTES.stop:
        return pa.allocate_buffer(size)
    # In few sizes, so that batches whose sizes vary still find a spare one.
    return pa.py_buffer(_slab(max(_SLAB_BYTES, 1 << (size - 1).bit_length()))[:size])


def _slab(size: int = _SLAB_BYTES) -> memoryview:
    try:
        memory = _spare[size].pop()
    except IndexError:
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        _advise(memory, "MADV_HUGEPAGE")
    # Every block keeps this array alive, so it goes with the last of them.
    owner = np.frombuffer(memory, np.uint8)
    weakref.finalize(owner, _set_aside, memory).atexit = False
    return owner.data


def _set_aside(memory: mmap.mmap) -> None:
    if sum(size * len(each) for size, each in _spare.copy().items()) < _MOST_SPARE_BYTES:
        # The kernel may now take the pages, but will only if it is short of memory.
        _advise(memory, "MADV_FREE")
        _spare[len(memory)].append(memory)


def _advise(memory: mmap.mmap, advice: str) -> None:
    with suppress(OSError, AttributeError):
        memory.madvise(getattr(mmap, advice))
