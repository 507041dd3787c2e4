"""Reads one of our own shards, and hands on no byte that differs from its manifest's checksums.

A shard is cut into spans, and the manifest has the file's running CRC32C at each cut, so any run of
spans can be checked alone. An older manifest has only the last, which is the whole file's. The sums
of the spans are then kept as they are read, and the read that completes the file checks it.
"""

from bisect import bisect_left, bisect_right
from functools import cached_property, partial
from itertools import pairwise

import pyarrow as pa

from feedmill import _native
from feedmill.errors import FeedmillError
from feedmill.formats.contract import Stored
from feedmill.storage import File, cache, ranges, reason
from feedmill.storage.checksums import checksum_text

RESTORE = "Copy the dataset again, or write it again with overwrite=True or --overwrite."


class Mismatch(FeedmillError):
    """Bytes differ from those that were written."""


class CheckedFile:
    """Where the manifest has no cuts, there is one at each block, or else `every` so many bytes."""

    def __init__(self, file: File, stored: Stored, every: int | None = None) -> None:
        self.file, self._stored, self._every = file, stored, every
        self._seen: dict[int, int] = {}

    @property
    def has_spans(self) -> bool:
        """Whether each read is checked at once."""
        return self._stored.checksums is not None

    @cached_property
    def cuts(self) -> list[int]:
        """From 0 to the file's size."""
        starts, size = [offset for _, offset in self._stored.starts], self.file.size
        if self._stored.checksums is None:
            inner = range(0, size, self._every) if self._every else starts[1:]
            return sorted({0, size, *(offset for offset in inner if 0 < offset < size)})
        cuts = [0, *(offset for offset, _ in self._stored.checksums), size]
        # A block that began elsewhere would be sound bytes, and yet other rows.
        if cuts != sorted(cuts) or not set(cuts).issuperset(starts):
            raise Mismatch(f"the manifest's entry for {self.file.name} is damaged.\n{RESTORE}")
        return cuts

    def spans(self, start: int, stop: int) -> range:
        """The numbers of those that hold these bytes."""
        cuts = self.cuts
        return range(bisect_right(cuts, start) - 1, bisect_left(cuts, min(stop, cuts[-1])))

    def read(self, offset: int, length: int, rows: range | None = None) -> pa.Buffer:
        """Reads the whole spans that hold the bytes. `rows` are those that they are wanted for."""
        try:
            return self._read(offset, length, rows)
        except Mismatch:
            if not self.file.forget() or not self.has_spans:
                raise
        # The cache may have kept the damage of a shard that has since been mended.
        with cache.using(None):
            return self._read(offset, length, rows)

    def _read(self, offset: int, length: int, rows: range | None) -> pa.Buffer:
        if offset < 0 or length <= 0 or not (spans := self.spans(offset, offset + length)):
            return pa.py_buffer(b"")
        cuts = self.cuts[spans.start : spans.stop + 1]
        try:
            content = self.file.read(cuts[0], cuts[-1] - cuts[0])
        except OSError as error:
            raise FeedmillError(
                f"{self._cannot_read(rows)}: {reason(error)}.\n{RESTORE}"
            ) from error
        view = memoryview(content)
        crcs = [_native.crc32c(view[a - cuts[0] : b - cuts[0]]) for a, b in pairwise(cuts)]
        if self.has_spans:
            for span, crc in zip(spans, crcs, strict=True):
                self._check_span(span, crc, rows)
        else:
            self._seen.update(zip(spans, crcs, strict=True))
            self._check_seen()
        return content[offset - cuts[0] : offset - cuts[0] + length]

    def open(self, offset: int, content: pa.Buffer, rows: range) -> pa.NativeFile:
        """The file, for a reader that mostly wants `content`, which `read` gave from `offset`."""
        if self.has_spans:
            return ranges.exact(partial(self.read, rows=rows), self.file.size, {offset: content})
        return ranges.interleaved(self.file.read, self.file.size, {offset: content})

    def check(self) -> None:
        """Reads what has yet to be checked, a span at a time."""
        for span, (start, stop) in enumerate(pairwise(self.cuts)):
            if span not in self._seen:
                self.read(start, stop - start)
        self._check_seen()

    def _check_span(self, span: int, crc: int, rows: range | None) -> None:
        running, (start, stop) = self._stored.checksums or (), self.cuts[span : span + 2]
        before = running[span - 1][1] % 2**32 if span else 0
        found = _native.crc32c_joined(before, crc, stop - start)
        wanted = checksum_text(running[span][1]) if span < len(running) else self._stored.checksum
        if checksum_text(found) != wanted:
            raise self._mismatch(f"bytes {start:,} to {stop - 1:,} do", rows)

    def _check_seen(self) -> None:
        if len(self._seen) < len(self.cuts) - 1:
            return
        crc = 0
        for span, (start, stop) in enumerate(pairwise(self.cuts)):
            crc = _native.crc32c_joined(crc, self._seen[span], stop - start)
        if checksum_text(crc) != self._stored.checksum:
            raise self._mismatch("the whole file does", None)

    def _mismatch(self, what: str, rows: range | None) -> Mismatch:
        self.file.check_unchanged()
        return Mismatch(
            f"{self._cannot_read(rows)}: {what} not match the manifest's checksum, so it is "
            f"damaged.\n{RESTORE}"
        )

    def _cannot_read(self, rows: range | None) -> str:
        rows = rows or range(self._stored.rows)
        where = f" at rows {rows.start + 1:,} to {rows.stop:,}" if rows else ""
        return f"{self.file.name} cannot be read{where}"
