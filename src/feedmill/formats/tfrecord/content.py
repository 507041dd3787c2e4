"""The bytes in which records lie, by offset: a plain file's, or those behind its compression."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Protocol

from feedmill.errors import FeedmillError
from feedmill.formats.inputs import Input
from feedmill.formats.tfrecord.inflate import Break, inflated
from feedmill.runtime import parallel
from feedmill.storage import File, StoreError, reason

_STREAM_STEP_BYTES = 256 << 10
# A stream must hold all that it looks past, and a damaged length may point anywhere.
_MOST_PEEK_BYTES = 64 << 20


class RecordContent(Protocol):
    def view(self, offset: int, least: int) -> memoryview:
        """The bytes from `offset`, which never goes back. Short of `least` only at an end."""

    def peek(self, offset: int, size: int) -> bytes | None:
        """A few bytes further on. None if that is past an end, or too far."""

    def end(self) -> int:
        """Where the bytes end. Known once a view has fallen short."""

    def pass_break(self) -> Break | None:
        """If damage made that end, returns it, and lets views go on from there."""


@dataclass(frozen=True, eq=False)
class Region:
    """A file, or one block of a compressed shard. Offsets count from its start, uncompressed."""

    input: Input
    block: range | None = None
    first_record: int = 0

    @property
    def is_stream(self) -> bool:
        return self.input.compression is not None

    def describe(self, offset: int) -> str:
        if self.block is not None:
            return f"byte {offset:,} of the compressed block at byte {self.block.start:,}"
        return f"byte {offset:,}{' once decompressed' if self.is_stream else ''}"

    @contextmanager
    def open(self, ahead: int = 0, *, prefetch: bool = False) -> Iterator[RecordContent]:
        """`ahead` is the least that is read at a time.

        With `prefetch`, another thread decompresses a large file while the caller works.
        """
        if not self.is_stream:
            yield _Plain(self.input.file, ahead)
            return
        parts = self._parts()
        if prefetch and self.block is None and self.input.file.size >= ahead:
            parts = parallel.flattened([parts], _size, ahead)
        with closing(parts):
            yield _Stream(parts, ahead)

    def _parts(self) -> Generator[bytes | Break, None, None]:
        file, compression = self.input.file, self.input.compression
        if self.block is not None:
            return inflated(file, "deflate", self.block.start, self.block.stop)
        if compression in ("gzip", "zlib"):
            return inflated(file, compression, 0, file.size)
        return _unpacked(self.input)


def _size(part: bytes | Break) -> int:
    return 1 if isinstance(part, Break) else len(part)


def _unpacked(source: Input) -> Generator[bytes | Break, None, None]:
    opened = False
    try:
        with source.open() as content:
            opened = True
            yield from iter(lambda: content.read(_STREAM_STEP_BYTES), b"")
    except FeedmillError as error:
        # An outage is not damage, and must never be skipped.
        if not opened or isinstance(error, StoreError):
            raise
        cause = reason(error.__cause__ or error)
        yield Break(f"the {source.compression} stream is damaged or cut short ({cause})")


class _Plain:
    def __init__(self, file: File, ahead: int) -> None:
        self._file, self._ahead = file, ahead
        self._start, self._held = 0, memoryview(b"")

    def view(self, offset: int, least: int) -> memoryview:
        if offset + least > self._file.size:
            return memoryview(b"")
        if offset + least > self._start + len(self._held):
            self._start = offset
            self._held = memoryview(self._file.read(offset, max(least, self._ahead))).cast("B")
        return self._held[offset - self._start :]

    def peek(self, offset: int, size: int) -> bytes | None:
        return bytes(self._file.read(offset, size)) if offset <= self._file.size else None

    def end(self) -> int:
        return self._file.size

    def pass_break(self) -> Break | None:
        return None


class _Stream:
    def __init__(self, parts: Iterator[bytes | Break], ahead: int) -> None:
        self._parts, self._ahead = parts, ahead
        self._start, self._held = 0, memoryview(b"")
        self._break: Break | None = None

    def view(self, offset: int, least: int) -> memoryview:
        if offset + least > self.end():
            self._hold(offset, offset + max(least, self._ahead))
        return self._held[offset - self._start :]

    def peek(self, offset: int, size: int) -> bytes | None:
        if offset - self.end() > _MOST_PEEK_BYTES:
            return None
        if offset + size > self.end():
            self._hold(self._start, offset + size)
        return bytes(self._held[offset - self._start :][:size]) if offset <= self.end() else None

    def end(self) -> int:
        return self._start + len(self._held)

    def pass_break(self) -> Break | None:
        found, self._break = self._break, None
        return found

    def _hold(self, start: int, stop: int) -> None:
        end = self.end()
        kept = [self._held[start - self._start :]]
        while end < stop and not self._break and (part := next(self._parts, None)) is not None:
            if isinstance(part, Break):
                self._break = part
                break
            if end + len(part) > start:
                kept.append(memoryview(part)[max(0, start - end) :])
            end += len(part)
        self._held = kept[0] if len(kept) == 1 else memoryview(b"".join(kept))
        self._start = end - len(self._held)
