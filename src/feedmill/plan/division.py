"""Divides rows into parts by their numbers and values, and reads each part as a source."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from feedmill.columns import nested, picking
from feedmill.engines import engine, tasks
from feedmill.engines.engine import Engine
from feedmill.formats.contract import Piece, sample_or_usual
from feedmill.plan import spill
from feedmill.plan.pass_output import PassOutput, renumbered
from feedmill.plan.pipeline import Pipeline
from feedmill.runtime import warning_counts
from feedmill.runtime.progress import Advance
from feedmill.storage import temporary

Parts = npt.NDArray[np.intp]
Words = npt.NDArray[np.uint64]


class Rule(Protocol):
    @property
    def part_count(self) -> int: ...

    @property
    def columns(self) -> Sequence[str]:
        """Those that it goes by. With none, the rows are counted without being read."""

    def of_values(self, batch: pa.RecordBatch) -> Words:
        """What each row's values count for. It may raise RowError."""

    def parts(self, numbers: Words, of_values: Words | None) -> Parts:
        """`of_values` is None for a rule with no columns."""


class Divider:
    """Counts the parts once, for all the steps that share it."""

    def __init__(self, set_aside: bool = False) -> None:
        """`set_aside` is for a caller that will read all the parts, in order."""
        self._set_aside = set_aside
        self._last: _Divided | None = None

    @property
    def has_counted(self) -> bool:
        return self._last is not None

    def part(self, part: int, rows: Pipeline, rule: Rule, runner: Engine) -> Pipeline:
        divided, pieces = self._divided(rows, rule, runner), []
        for number, (whole, counts) in enumerate(
            zip(rows.source.pieces, divided.counts, strict=True)
        ):
            if count := counts[part]:
                read = partial(divided.read, number, part)
                origin = partial(divided.origin, number, part)
                nbytes = -(-whole.nbytes * count // whole.rows)
                pieces.append(Piece(whole.name, 0, count, nbytes, read, origin))
        kept = [number for number, counts in enumerate(divided.counts) if counts[part]]
        return Pipeline(PassOutput(rows.schema, pieces, added=renumbered(rows.source, kept)))

    def _divided(self, rows: Pipeline, rule: Rule, runner: Engine) -> "_Divided":
        if self._last is None or self._last.rows is not rows:
            starts = rows.starts(runner)
            divided = _Divided(rows, rule, starts, _Aside() if self._set_aside else None)
            planned = tasks.for_counting(rows.piece_bytes)
            with warning_counts.collected():
                counts = engine.run(runner, divided.count, planned, "splitting", int(starts[-1]))
            self._last = replace(divided, counts=[each for task in counts for each in task])
        return self._last


@dataclass(frozen=True, eq=False)
class _Divided:
    rows: Pipeline
    rule: Rule
    starts: nested.Offsets
    aside: "_Aside | None"
    counts: Sequence[Sequence[int]] = field(default_factory=list)
    """Each piece's rows in each part."""

    def count(self, task: tasks.Task, advance: Advance) -> list[list[int]]:
        found = []
        for piece in task.pieces:
            counts = np.zeros(self.rule.part_count, np.int64)
            for parts in self._parts(piece):
                counts += np.bincount(parts, minlength=len(counts))
                advance(len(parts))
            found.append(counts.tolist())
        return found

    def read(self, piece: int, part: int, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        if self.aside and (kept := self.aside.batches(piece, part)) is not None:
            yield from (batch.select(columns) for batch in kept)
            return
        is_whole = part == 0 and len(columns) == len(self.rows.schema)
        aside = self.aside if is_whole else None
        later = range(1, self.rule.part_count)
        places: dict[int, list[tuple[int, int] | None]] = {other: [] for other in later}
        rows = 0
        for batch, parts in self._batches(piece, columns):
            for other in later if aside else ():
                places[other].append(
                    aside.put(picking.where(batch, parts == other)) if aside else None
                )
            mine = picking.where(batch.select(columns), parts == part)
            rows += len(mine)
            if rows > self.counts[piece][part]:
                break
            if len(mine):
                yield mine
        if rows != self.counts[piece][part]:
            raise self.rows.miscounted(piece)
        if aside:
            aside.keep(piece, places)

    def origin(self, piece: int, part: int, row: int) -> tuple[str, int]:
        rows = np.flatnonzero(np.concatenate(list(self._parts(piece))) == part)
        return self.rows.locate(int(self.starts[piece] + rows[row]))

    def _parts(self, piece: int) -> Iterator[Parts]:
        if self.rule.columns:
            return (parts for _, parts in self._batches(piece, []))
        first, end, step = int(self.starts[piece]), int(self.starts[piece + 1]), 1 << 16
        spans = (np.arange(at, min(at + step, end), dtype="u8") for at in range(first, end, step))
        return (self.rule.parts(numbers, None) for numbers in spans)

    def _batches(
        self, piece: int, columns: Sequence[str]
    ) -> Iterator[tuple[pa.RecordBatch, Parts]]:
        def valued(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, Words | None]:
            return batch, self.rule.of_values(batch) if self.rule.columns else None

        wanted = list(dict.fromkeys([*columns, *self.rule.columns]))
        first = int(self.starts[piece])
        own, scale = range(piece, piece + 1), sample_or_usual(columns)
        for batch, of_values in self.rows.stream(valued, own, columns=wanted, scale=scale):
            numbers = np.arange(first, first + len(batch), dtype=np.uint64)
            yield batch, self.rule.parts(numbers, of_values)
            first += len(batch)


class _Aside:
    """The other parts' rows, kept while the first part is read, so that the input is read once.

    It is only a cache: where it has no room, or in another process, a part reads the input.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._file = temporary.unnamed_file()
        self._size = 0
        self._places: dict[tuple[int, int], list[tuple[int, int]]] = {}

    def __reduce__(self) -> tuple[type[bool], tuple[()]]:
        """Another process gets False in its place."""
        return bool, ()

    def put(self, batch: pa.RecordBatch) -> tuple[int, int] | None:
        # Dictionaries stay whole, or the shards would differ from those made from the input.
        content = spill.encode(batch, trim=False)
        with suppress(OSError):
            with self._lock:
                descriptor = self._file.fileno()
                start, self._size = self._size, self._size + content.size
            if os.pwrite(descriptor, content, start) == content.size:
                return start, content.size
        return None

    def keep(self, piece: int, places: Mapping[int, Sequence[tuple[int, int] | None]]) -> None:
        for part, found in places.items():
            if None not in found:
                self._places[piece, part] = [place for place in found if place]

    def batches(self, piece: int, part: int) -> Iterator[pa.RecordBatch] | None:
        if (piece, part) not in self._places:
            return None
        return filter(len, map(self._read, self._places[piece, part]))

    def _read(self, place: tuple[int, int]) -> pa.RecordBatch:
        start, size = place
        return spill.decode(os.pread(self._file.fileno(), size, start))
