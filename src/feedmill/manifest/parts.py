"""The parts of a format 2 manifest: a file for each write, which never changes.

A part has its write's head, a line for each of its shards, and an index. The index also covers
some earlier writes, as a binary counter carries, so the root names few of them and an append
rewrites little. docs/stored-formats.md gives the bytes.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import numpy.typing as npt

from feedmill import _native
from feedmill.columns import nested
from feedmill.errors import FeedmillError
from feedmill.manifest.shards import Shard, SideFile
from feedmill.runtime.caching import once
from feedmill.storage import Storage, reason
from feedmill.storage.names import plain_name

PARTS = "_parts"
UNKNOWN = -1

# Each record ends with the length and the checksum of its head or its line.
_WRITE = np.dtype(
    [("id", ">u8"), ("shards", "<i8"), ("bytes", "<i8"), ("length", "<u4"), ("crc", "<u4")]
)
_SHARD = np.dtype(
    [("rows", "<i8"), ("tokens", "<i8"), ("blocks", "<u4"), ("length", "<u4"), ("crc", "<u4")]
)

Records = npt.NDArray[np.void]


class DamagedManifest(FeedmillError):
    """One that an overwrite may replace."""


class Span(NamedTuple):
    offset: int
    length: int
    crc: int


class Listing(NamedTuple):
    """The root's entry for a part whose index is in use."""

    name: str
    writes: int
    """How many it covers, up to its own."""
    records: Span
    """Of those writes, and then of their shards."""
    inputs: Span
    ranges: Span

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        spans = (Span(*map(int, entry[key])) for key in cls._fields[2:])
        return cls(plain_name(entry["name"]), int(entry["writes"]), *spans)


class Index(NamedTuple):
    writes: Records
    shards: Records


class NewWrite(NamedTuple):
    id: str
    head: bytes
    shards: Sequence[Shard]
    lines: Sequence[bytes]
    inputs: bytes | None
    ranges: bytes
    """One line."""


class _Sections(NamedTuple):
    """Those of a part that also cover earlier writes."""

    records: Index
    inputs: bytes
    ranges: bytes


@dataclass(frozen=True, eq=False)
class Parts:
    """Of the dataset in `folder`, which messages call `name`. It reads nothing until asked."""

    storage: Storage
    folder: str
    name: str
    listings: Sequence[Listing] = ()
    writes: int = 0
    """As of an earlier write, these totals are less than the listings cover."""
    shard_count: int = 0
    rows: int = 0
    knows_inputs: bool = True

    @once
    def index(self) -> Index:
        found = self.storage.each(self._index_of, self.listings)
        writes = np.concatenate([each.writes for each in found], dtype=_WRITE)[: self.writes]
        shards = np.concatenate([each.shards for each in found])[: writes["shards"].sum()]
        totals = len(writes), len(shards), shards["rows"].sum()
        if totals != (self.writes, self.shard_count, self.rows):
            raise self._damaged(self.listings[-1].name, "it does not add up to the root's totals")
        return Index(writes, shards)

    def first(self, count: int) -> Self:
        writes = self.index.writes[:count]
        shards = self.index.shards[: writes["shards"].sum()]
        found = replace(self, writes=count, shard_count=len(shards), rows=int(shards["rows"].sum()))
        vars(found)["index"] = Index(writes, shards)
        return found

    def ids(self) -> list[str]:
        return [f"{each:016x}" for each in self.index.writes["id"].tolist()]

    def files(self) -> list[SideFile]:
        """They have no checksum of the whole."""
        sizes = enumerate(self.index.writes["bytes"].tolist())
        return [SideFile(f"{PARTS}/{self._name_of(write)}", size, "") for write, size in sizes]

    def head(self, write: int) -> bytes:
        *_, length, crc = self.index.writes[write].tolist()
        return self._checked(self._name_of(write), Span(0, length, crc))

    def lines(self, write: int) -> list[bytes]:
        """Of all the write's shards, in one read."""
        first, stop = self._firsts[write : write + 2].tolist()
        return self._lines(write, first, stop) if first < stop else []

    def line(self, shard: int) -> bytes:
        write = int(np.searchsorted(self._firsts, shard, side="right")) - 1
        return self._lines(write, shard, shard + 1)[0]

    def inputs(self) -> bytes:
        found = self.storage.each(lambda e: self._checked(e.name, e.inputs), self.listings)
        return b"".join(found)

    def ranges(self) -> list[bytes]:
        found = self.storage.each(lambda e: self._checked(e.name, e.ranges), self.listings)
        return b"".join(found).splitlines()[: self.writes]

    def check(self) -> None:
        """Reads what no reader of the rows does."""
        self.inputs()
        self.ranges()
        self.storage.each(self.head, range(self.writes))

    def adding(self, writes: Iterable[NewWrite]) -> tuple[Self, dict[str, list[bytes]]]:
        """Also gives the content of each new part, by its name. It writes nothing."""
        parts, files = self, {}
        # What these parts' indexes hold, since they cannot be read yet.
        held: dict[str, _Sections] = {}
        for new in writes:
            listings, count = list(parts.listings), 1
            merged: list[Listing] = []
            while listings and listings[-1].writes == count:
                merged.insert(0, listings.pop())
                count *= 2
            earlier = self.storage.each(lambda each: held.get(each.name) or self._of(each), merged)
            name = _name(parts.writes, int(new.id, 16))
            index, *rest = held[name] = _extended(earlier, new)
            sections = [index.writes.tobytes() + index.shards.tobytes(), *rest]
            spans = map(_span, accumulate(map(len, sections), initial=_text_bytes(new)), sections)
            files[name] = [new.head, *new.lines, *sections]
            parts = replace(
                parts,
                listings=[*listings, Listing(name, count, *spans)],
                writes=parts.writes + 1,
                shard_count=parts.shard_count + len(new.shards),
                rows=parts.rows + sum(shard.rows for shard in new.shards),
                knows_inputs=parts.knows_inputs and new.inputs is not None,
            )
        return parts, files

    @once
    def _firsts(self) -> nested.Offsets:
        """The number of each write's first shard, and last, the total."""
        return nested.offsets_of(self.index.writes["shards"])

    @once
    def _line_starts(self) -> nested.Offsets:
        """As if all the writes' lines were in one file."""
        return nested.offsets_of(self.index.shards["length"].astype(np.int64))

    def _name_of(self, write: int) -> str:
        return _name(write, int(self.index.writes["id"][write]))

    def _lines(self, write: int, first: int, stop: int) -> list[bytes]:
        name, starts = self._name_of(write), self._line_starts
        offset = self.index.writes["length"][write] + starts[first] - starts[self._firsts[write]]
        cuts = (starts[first : stop + 1] - starts[first]).tolist()
        content = self._read(name, int(offset), cuts[-1])
        lines = [content[start:end] for start, end in pairwise(cuts)]
        if list(map(_native.crc32c, lines)) != self.index.shards["crc"][first:stop].tolist():
            raise self._damaged(name, "a shard's entry does not match its checksum")
        return lines

    def _of(self, listing: Listing) -> _Sections:
        rest = (self._checked(listing.name, span) for span in (listing.inputs, listing.ranges))
        return _Sections(self._index_of(listing), *rest)

    def _index_of(self, listing: Listing) -> Index:
        content = self._checked(listing.name, listing.records)
        writes = np.frombuffer(content, _WRITE, listing.writes)
        return Index(writes, np.frombuffer(content[writes.nbytes :], _SHARD))

    def _checked(self, part: str, span: Span) -> bytes:
        content = self._read(part, span.offset, span.length) if span.length else b""
        if _native.crc32c(content) != span.crc:
            last = span.offset + span.length - 1
            raise self._damaged(part, f"bytes {span.offset:,} to {last:,} have another checksum")
        return content

    def _read(self, part: str, offset: int, length: int) -> bytes:
        try:
            content = bytes(self.storage.read(f"{self.folder}/{PARTS}/{part}", offset, length))
        except OSError as error:
            raise self._damaged(part, reason(error)) from error
        if len(content) < length:
            raise self._damaged(part, "it is cut short")
        return content

    def _damaged(self, part: str, problem: str) -> DamagedManifest:
        return DamagedManifest(
            f"{self.name}/{PARTS}/{part}, a part of the manifest, cannot be read: {problem}.\n"
            "If the dataset has been overwritten, open it again. Else restore the file from a "
            "copy, or write all the rows again with overwrite=True or --overwrite."
        )


def _name(write: int, write_id: int) -> str:
    return f"{write + 1:05}-{write_id:016x}.part"


def _span(offset: int, content: bytes) -> Span:
    return Span(offset, len(content), _native.crc32c(content))


def _text_bytes(new: NewWrite) -> int:
    return len(new.head) + sum(map(len, new.lines))


def _extended(earlier: Sequence[_Sections], new: NewWrite) -> _Sections:
    own = np.array(list(map(_record, new.shards, new.lines)), _SHARD)
    shards = np.concatenate([*(each.records.shards for each in earlier), own])
    last = np.array([(int(new.id, 16), len(own), 0, *_span(0, new.head)[1:])], _WRITE)
    writes = np.concatenate([*(each.records.writes for each in earlier), last], dtype=_WRITE)
    inputs = b"".join([*(each.inputs for each in earlier), new.inputs or b""])
    ranges = b"".join([*(each.ranges for each in earlier), new.ranges])
    rest = writes.nbytes + shards.nbytes + len(inputs) + len(ranges)
    writes["bytes"][-1] = _text_bytes(new) + rest
    return _Sections(Index(writes, shards), inputs, ranges)


def _record(shard: Shard, line: bytes) -> tuple[int, ...]:
    tokens = sum(shard._tokens or ()) if shard._tokens or not shard.rows else UNKNOWN
    return shard.rows, tokens, len(shard._starts), len(line), _native.crc32c(line)
