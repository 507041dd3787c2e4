"""Goes through records in order, to find the runs of sound ones and the damage between them."""

import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from feedmill import _native
from feedmill.formats.tfrecord.content import RecordContent, Region
from feedmill.formats.tfrecord.damage import Damage, RecordPlace, Stop
from feedmill.formats.tfrecord.writer import FRAME_BYTES

UNLIMITED = 1 << 62

_HEADER = struct.Struct("<QI")
_GZIP_OR_ZLIB = 32


@dataclass(frozen=True)
class RecordRun:
    """Whole frames, one after another."""

    offset: int
    nbytes: int
    first_record: int
    rows: int


def starts_with_header(data: bytes) -> bool:
    return _native.find_header(data[: _HEADER.size]) == 0


def deflated_records(head: bytes) -> str | None:
    """Which of gzip and zlib a file is, if a sound header comes first behind it.

    That is proof enough for any zlib header, even "x^", and whatever damage follows.
    """
    try:
        inflater = zlib.decompressobj(zlib.MAX_WBITS + _GZIP_OR_ZLIB)
        inside = inflater.decompress(head, _HEADER.size)
    except zlib.error:
        return None
    return ("gzip" if head[0] == 0x1F else "zlib") if starts_with_header(inside) else None


def next_header(content: RecordContent, offset: int, stop: int = UNLIMITED) -> int | None:
    """The first sound header from `offset` that starts before `stop` and before an end."""
    while offset < stop and len(data := content.view(offset, _HEADER.size)) >= _HEADER.size:
        if (found := _native.find_header(data)) >= 0:
            return offset + found if offset + found < stop else None
        offset += len(data) - _HEADER.size + 1
    return None


@dataclass(frozen=True)
class Walked:
    """What a Walk has found. Unlike it, this pickles."""

    start: int
    stop: int
    rows: int
    runs: Sequence[RecordRun]
    damages: Sequence[Damage]
    sightings: Sequence[Any]
    saw_unknown_field: bool


class RecordWalk:
    """Counts records from 0 at `start`. Unless it is to `skip`, it ends at the first damage."""

    def __init__(self, region: Region, start: int, *, raw: bool, skip: bool) -> None:
        self.region = region
        self.start = self.at = start
        self.runs: list[RecordRun] = []
        self.damages: list[Damage] = []
        self.rows = 0
        self._survey = _native.ExampleSurvey(raw)
        self._skip = skip
        self._ended = False

    @property
    def records(self) -> int:
        return self.rows + len(self.damages)

    def found(self) -> Walked:
        keys = self._survey.sightings(), self._survey.saw_unknown_field()
        return Walked(self.start, self.at, self.rows, self.runs, self.damages, *keys)

    def advance(self, content: RecordContent, stop: int = UNLIMITED, rows: int = UNLIMITED) -> None:
        """Takes the records that start before `stop`, until it has `rows` in all."""
        needed = _HEADER.size
        while self.at < stop and self.rows < rows and not self._ended:
            data = content.view(self.at, needed)
            if len(data) < needed:
                self._reach_end(content)
                needed = _HEADER.size
                continue
            count, used, why = self._survey.add(
                data, self.records, self.at, rows - self.rows, stop - self.at
            )
            if count:
                self.runs.append(RecordRun(self.at, used, self.records, count))
                self.at, self.rows = self.at + used, self.rows + count
            needed = _HEADER.size
            if why == Stop.INCOMPLETE and len(data) - used >= _HEADER.size:
                needed = _HEADER.unpack_from(data, used)[0] + FRAME_BYTES
            elif why not in (Stop.ENOUGH, Stop.INCOMPLETE):
                self._meet(content, Stop(why), *_HEADER.unpack_from(data, used))

    def _reach_end(self, content: RecordContent) -> None:
        left, broken = content.end() - self.at, content.pass_break()
        if broken:
            self._note(Stop.INCOMPLETE, left, broken.problem, broken.lost_bytes)
        elif left:
            self._note(Stop.INCOMPLETE, left)
        self._ended = not (broken and self._skip)

    def _meet(self, content: RecordContent, why: Stop, length: int, checksum: int) -> None:
        self._ended = not self._skip or why is Stop.TOO_MANY_KEYS
        if self._ended or why is Stop.MALFORMED:
            return self._note(why, length + FRAME_BYTES)
        # A search could take records that are stored inside this one for the file's own. So first
        # try both witnesses of its length, either of which may be the one that is whole.
        for guess in sorted({length, _native.length_with_checksum(checksum)}):
            after = content.peek(self.at + guess + FRAME_BYTES, _HEADER.size)
            if after is not None and (not after or starts_with_header(after)):
                return self._note(why, guess + FRAME_BYTES)
        found = next_header(content, self.at + 1)
        return self._note(why, (content.end() if found is None else found) - self.at)

    def _note(self, why: Stop, size: int, detail: str | None = None, lost_bytes: int = 0) -> None:
        place = RecordPlace(self.region, self.records, self.at)
        self.damages.append(Damage(place, why, detail, size + lost_bytes))
        self.at += size
