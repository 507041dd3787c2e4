"""Reads parts of local files, with direct I/O where a Sink would have written them so."""

import os
import sys
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, chain

import pyarrow as pa

from feedmill import _native
from feedmill.runtime import parallel, quotas
from feedmill.storage.sink import ALIGNMENT

Range = tuple[str, int, int]
"""A path, an offset and a length."""

_LEAST_DIRECT_BYTES = 4 << 20
# Fewer take less time than starting a thread does.
_READS_A_THREAD = 32
_MOST_THREADS = 8


def fits_cache(nbytes: int) -> bool:
    """Whether files of this size may wait in the page cache, and leave room for all else."""
    return nbytes <= quotas.memory_bytes() // 8


def read_back(ranges: Sequence[Range], *, are_cached: bool = False) -> list[pa.Buffer]:
    """Each is short only at its file's end. An OSError has the `filename`."""
    if are_cached:
        return _read(sys.maxsize, ranges)
    read = partial(_read, _LEAST_DIRECT_BYTES)
    with parallel.waiting():
        if (threads := min(len(ranges) // _READS_A_THREAD, _MOST_THREADS)) < 2:
            return read(ranges)
        step = -(-len(ranges) // threads)
        shares = (ranges[start : start + step] for start in range(0, len(ranges), step))
        return list(chain(*parallel.on_io_threads(read, shares, threads)))


def _read(least_direct: int, ranges: Sequence[Range]) -> list[pa.Buffer]:
    whole = []
    for path, offset, length in ranges:
        start, end = offset - offset % ALIGNMENT, offset + length
        whole.append((os.fsencode(path), start, end + -end % ALIGNMENT - start))
    sizes = [size for *_, size in whole]
    memory = pa.allocate_buffer(sum(sizes) + ALIGNMENT)
    first = -memory.address % ALIGNMENT
    counts = _native.read_ranges(whole, least_direct, memoryview(memory)[first:])
    places = accumulate(sizes, initial=first)
    found = []
    for (path, offset, length), place, count in zip(ranges, places, counts, strict=False):
        if count < 0:
            raise OSError(-count, os.strerror(-count), path)
        before = offset % ALIGNMENT
        found.append(memory.slice(place + before, max(0, min(length, count - before))))
    return found
