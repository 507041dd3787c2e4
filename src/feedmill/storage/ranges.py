"""Makes a store's object a seekable file, which reads ahead to save requests."""

import io
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping

import pyarrow as pa

from feedmill.runtime.pool import this

Fetch = Callable[[int, int], pa.Buffer]
"""Exactly the bytes at an offset and of a length."""

_LEAST_AHEAD = 64 << 10
_MOST_AHEAD = 16 << 20
_GROWTH = 4
# Reading a gap of this size takes about 3 ms, a tenth of the wait for another request.
_GAP_WORTH_READING = 256 << 10


def merged(wanted: Iterable[range]) -> list[range]:
    """Sorts the ranges, and joins those that lie close together."""
    found: list[range] = []
    for each in sorted(filter(None, wanted), key=lambda each: each.start):
        if found and each.start - found[-1].stop <= _GAP_WORTH_READING:
            found[-1] = range(found[-1].start, max(found[-1].stop, each.stop))
        else:
            found.append(each)
    return found


def opened(
    fetch: Fetch, size: int, held: Mapping[int, pa.Buffer] | None = None, span: range | None = None
) -> pa.NativeFile:
    """`held` is what has been fetched already, by offset. `span` will be read from end to end."""
    return pa.PythonFile(_Reader(fetch, size, held or {}, span), "r")


def interleaved(fetch: Fetch, size: int, held: Mapping[int, pa.Buffer]) -> pa.NativeFile:
    """Reads little ahead, for readers that jump between several parts of the file."""
    return pa.PythonFile(_Reader(fetch, size, held, None, most_ahead=_LEAST_AHEAD), "r")


def exact(fetch: Fetch, size: int, held: Mapping[int, pa.Buffer]) -> pa.NativeFile:
    """Reads nothing ahead, for a `fetch` where one more byte may cost a whole span."""
    return pa.PythonFile(_Reader(fetch, size, held, None, most_ahead=0), "r")


class _Reader(io.RawIOBase):
    """Fetches further and further ahead, for as long as each read follows on from the last."""

    def __init__(
        self,
        fetch: Fetch,
        size: int,
        held: Mapping[int, pa.Buffer],
        span: range | None,
        most_ahead: int = _MOST_AHEAD,
    ) -> None:
        self._given_fetch, self._size, self._span = fetch, size, span or range(0)
        self._cache = this.cache
        self._held, self._starts = held, sorted(held)
        self._last = 0, pa.py_buffer(b"")
        self._most_ahead = most_ahead
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._at

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def read(self, length: int = -1) -> bytes:
        return bytes(self.read_buffer(self._size if length < 0 else length))

    def read_buffer(self, length: int) -> pa.Buffer:
        """pyarrow calls this where it can, and copies nothing."""
        start, stop = self._at, min(self._at + length, self._size)
        if start >= stop:
            return pa.py_buffer(b"")
        first, content = self._covering(start, stop)
        self._at = stop
        return content[start - first : stop - first]

    def _fetch(self, offset: int, length: int) -> pa.Buffer:
        """With the local cache of the thread that opened it, since Arrow reads on its own too."""
        before, this.cache = this.cache, self._cache
        try:
            return self._given_fetch(offset, length)
        finally:
            this.cache = before

    def _covering(self, start: int, stop: int) -> tuple[int, pa.Buffer]:
        at = bisect_right(self._starts, start)
        nearest = [(first, self._held[first]) for first in self._starts[at - 1 : at]]
        for first, content in (self._last, *nearest):
            if first <= start and stop <= first + len(content):
                return first, content
        first, content = self._last
        end = first + len(content)
        follows = first <= start <= end and end > 0
        if start in self._span:
            ahead = self._span.stop - start
        else:
            ahead = _GROWTH * len(content) if follows else _LEAST_AHEAD
        reach = min(max(stop, start + min(ahead, self._most_ahead)), self._size)
        if follows and start < end:
            joined = b"".join([content[start - first :], self._fetch(end, reach - end)])
            self._last = start, pa.py_buffer(joined)
        else:
            self._last = start, self._fetch(start, reach - start)
        return self._last
