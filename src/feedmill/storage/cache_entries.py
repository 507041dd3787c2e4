"""The local cache's files. Each holds one range of one version of an object, and checks itself.

An entry is `<object>/<start>-<stop>`: those bytes, and then a CRC32C for each MiB of them, so that
any part can be read alone. The sums cover its name too. So nothing is synced: whatever a crash or
a bad disk makes of an entry fails them.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, NamedTuple

import pyarrow as pa

from feedmill import _native

DISK_BLOCK = 4096

_CHUNK = 1 << 20
_SUM_BYTES = 4
_OBJECT = re.compile(r"[0-9a-f]{16}-[0-9a-f]{32}")
_ENTRY = re.compile(r"(0|[1-9][0-9]*)-([1-9][0-9]*)(\.tmp)?")


class Entry(NamedTuple):
    object: str
    """A digest of the object's folder, "-", and one of its name and version."""
    start: int
    stop: int
    is_draft: bool = False

    @property
    def name(self) -> str:
        return f"{self.object}/{self.start}-{self.stop}{'.tmp' * self.is_draft}"

    @property
    def cost(self) -> int:
        """On a disk, once it is whole, with a block for its folder."""
        length = self.stop - self.start
        size = length + _SUM_BYTES * -(-length // _CHUNK)
        return size + -size % DISK_BLOCK + DISK_BLOCK


def of_object(top: str, object: str) -> list[Entry]:
    """A file of any other name is not ours, and so is never read, counted or deleted."""
    try:
        names = map(_ENTRY.fullmatch, os.listdir(f"{top}/{object}"))
    except OSError:
        return []
    found = (Entry(object, int(each[1]), int(each[2]), bool(each[3])) for each in names if each)
    return [each for each in found if each.start < each.stop]


def every(top: str) -> Iterator[Entry]:
    for object in filter(_OBJECT.fullmatch, os.listdir(top)):
        if not (found := of_object(top, object)):
            with suppress(OSError):  # Only an empty one goes, as a kill may leave.
                os.rmdir(f"{top}/{object}")
        yield from found


def cover(span: range, entries: Iterable[Entry]) -> list[tuple[range, Entry | None]]:
    """Cuts `span` into few parts, each with an entry that holds it, or None."""
    near = sorted(e for e in entries if e.start < span.stop and e.stop > span.start)
    waiting = [each for each in reversed(near) if not each.is_draft]
    parts: list[tuple[range, Entry | None]] = []
    at = span.start
    while at < span.stop:
        best, stop = None, at
        while waiting and waiting[-1].start <= at:
            if (entry := waiting.pop()).stop > stop:
                best, stop = entry, entry.stop
        if best is None:
            stop = waiting[-1].start if waiting else span.stop
        parts.append((range(at, min(stop, span.stop)), best))
        at = stop
    return parts


def write(file: IO[bytes], entry: Entry, content: pa.Buffer) -> None:
    file.write(content)
    file.write(_sums(entry, 0, content))
    file.flush()


def read(descriptor: int, entry: Entry, span: range) -> pa.Buffer | None:
    """None if it is damaged."""
    length, start, stop = (
        entry.stop - entry.start,
        span.start - entry.start,
        span.stop - entry.start,
    )
    first, end = start - start % _CHUNK, min(stop + -stop % _CHUNK, length)
    rest = memoryview(content := pa.allocate_buffer(end - first))
    while rest:
        if not (count := os.preadv(descriptor, [rest], end - len(rest))):
            return None
        rest = rest[count:]
    sums = _sums(entry, first, content)
    if sums != os.pread(descriptor, len(sums), length + first // _CHUNK * _SUM_BYTES):
        return None
    return content[start - first : stop - first]


def _sums(entry: Entry, first: int, content: pa.Buffer) -> bytes:
    view, seed = memoryview(content), _native.crc32c(entry.name.encode())
    chunks = enumerate(range(0, len(view), _CHUNK), first // _CHUNK)
    sums = (_native.crc32c(view[at : at + _CHUNK], seed ^ number) for number, at in chunks)
    return b"".join(each.to_bytes(_SUM_BYTES, "little") for each in sums)
