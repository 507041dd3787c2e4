"""A file for h5py, which reads a little here and a little there, fetched in large parts."""

import io
from collections.abc import Iterator
from functools import lru_cache, partial

import pyarrow as pa

from feedmill.runtime import parallel
from feedmill.storage import File, ranges

PAGE_BYTES = 1 << 20
"""On a disk. A store is asked for two at a time."""

_PAGES_KEPT = 16


class Pages:
    def __init__(self, file: File, fetch: ranges.Fetch) -> None:
        self._failure: BaseException | None = None
        self._size, self._step = file.size, PAGE_BYTES
        if not file.storage.is_local:
            fetch, self._step = partial(_off_the_pool, fetch), 2 * PAGE_BYTES
        self._page = lru_cache(_PAGES_KEPT)(partial(_page, fetch, self._step))
        self._at = 0

    def parts(self, start: int, stop: int) -> Iterator[memoryview]:
        for first in range(start - start % self._step, min(stop, self._size), self._step):
            yield self._page(first)[max(0, start - first) : stop - first]

    def raise_failure(self) -> None:
        """What a read has raised, which HDF5 may have reported as something else, or not at all."""
        # Kept, it would close a cycle through libhdf5, which would then call Python after its end.
        failure, self._failure = self._failure, None
        if failure:
            raise failure from None

    def tell(self) -> int:
        return self._at

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def read(self, length: int) -> bytes:
        content = bytearray(length)
        return bytes(content[: self.readinto(memoryview(content))])

    def readinto(self, buffer: memoryview) -> int:
        out, done = memoryview(buffer).cast("B"), 0
        try:
            for part in self.parts(self._at, self._at + len(out)):
                out[done : done + len(part)] = part
                done += len(part)
        except BaseException as error:
            self._failure = self._failure or error
            raise
        self._at += done
        return done


def _page(fetch: ranges.Fetch, length: int, offset: int) -> memoryview:
    return memoryview(fetch(offset, length)).cast("B")


def _off_the_pool(fetch: ranges.Fetch, offset: int, length: int) -> pa.Buffer:
    # h5py may hold its lock here, so a worker that lent its turn to others who want that lock
    # would never get it back.
    with parallel.outside_pool():
        return fetch(offset, length)
