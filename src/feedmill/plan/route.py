"""A batch's way through the steps, and the way back from its rows to the file's."""

from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import pyarrow as pa

from feedmill.columns import invalid, nested, picking
from feedmill.columns.nested import Offsets
from feedmill.errors import FeedmillError, RowError
from feedmill.formats.contract import AnyWidth, Piece
from feedmill.plan.step import Step
from feedmill.runtime import warning_counts
from feedmill.sources.source import UNCOUNTED

R = TypeVar("R")


def key_column(schema: pa.Schema) -> str | None:
    """A WebDataset's key, or the path of a file whose bytes are beside it."""
    names = ["__key__", *["path"] * any(map(nested.is_binary, schema.types))]
    texts = {each.name for each in schema if nested.is_text(each.type)}
    return next((name for name in names if name in texts), None)


@dataclass(frozen=True)
class Chunk:
    """A batch, and where its rows came from."""

    batch: pa.RecordBatch
    piece: Piece
    first_row: int
    cuts: tuple[pa.Array | int, ...] = ()
    """Each cut since it was read: a mask, or how many rows were taken off the front."""
    warnings: warning_counts.WarningCounts = field(default_factory=dict)
    key: str | None = None

    def __len__(self) -> int:
        return len(self.batch)

    def run(self, work: Callable[[pa.RecordBatch], R]) -> R:
        try:
            with warning_counts.collected() as found, invalid.named(self.batch):
                result = work(self.batch)
        except RowError as error:
            raise self.fault(error) from error.__cause__
        warning_counts.merge(self.warnings, found)
        return result

    def locate(self, row: int) -> tuple[str, int]:
        return self.piece.locate(self._as_read(row))

    def fault(self, error: RowError) -> FeedmillError:
        """It names the file and the row, and the row's key where that says more."""
        (name, row), key = self.locate(error.row), self._key_of(error.row)
        return error.at(name, row, None if not key or name.endswith(f"/{key}") else key)

    def _as_read(self, row: int) -> int:
        rows: Offsets = np.array([row])
        for cut in reversed(self.cuts):
            rows = rows + cut if isinstance(cut, int) else np.flatnonzero(cut)[rows]
        return self.first_row + int(rows[0])

    def _key_of(self, row: int) -> str | None:
        """It is read only now, since the job may have no use for it."""
        if self.key is None or self.piece.rows == UNCOUNTED:
            return None
        row = self._as_read(row) - self.piece.first_row
        with suppress(FeedmillError):
            for batch in self.piece.read([self.key]):
                if row < len(batch):
                    found: str | None = batch[self.key][row].as_py()
                    return found
                row -= len(batch)
        return None

    def rows_kept_by(self, filters: int) -> Offsets:
        """The numbers of the rows that the first `filters` filters kept. It must not be cut."""
        first, *later = self.cuts[:filters] or [np.ones(len(self), bool)]
        rows = np.flatnonzero(first)
        for mask in later:
            rows = rows[np.asarray(mask)]
        return rows + self.first_row

    def where(self, mask: pa.Array) -> "Chunk":
        return replace(self, batch=picking.where(self.batch, mask), cuts=(*self.cuts, mask))

    def between(self, start: int, stop: int) -> "Chunk":
        return replace(self, batch=self.batch[start:stop], cuts=(*self.cuts, start))


@dataclass(frozen=True)
class Route:
    """The steps, with the columns that must be read for the ones that are wanted."""

    steps: Sequence[Step]
    wanted: list[str]
    narrow: frozenset[str] = frozenset()
    """The source's signed integers that may be read in a narrower type."""
    key: str | None = None
    """The source's column by which errors name a row."""

    @cached_property
    def needed(self) -> list[list[str]]:
        """The columns that go into each step, and last, those that are wanted."""
        needed = [self.wanted]
        for step in reversed(self.steps):
            needed.insert(0, step.inputs_for(needed[0]))
        return needed

    def at_last_filter(self) -> tuple["Route", "Route"]:
        """The steps that decide which rows there are, and the rest."""
        ends = [i + 1 for i, step in enumerate(self.steps) if step.changes == "rows"]
        end = max(ends, default=0)
        early = Route(self.steps[:end], self.needed[end], key=self.key)
        return early, Route(self.steps[end:], self.wanted)

    def chunks(self, piece: Piece, scale: int = 1) -> Generator[Chunk, None, None]:
        columns = self.needed[0]
        if self.narrow or scale != 1:
            columns = AnyWidth(columns, self.narrow, scale)
        row, batches = piece.first_row, piece.read(columns)
        while True:
            # A piece of a pass's output may run steps of its own.
            with warning_counts.collected() as found:
                if (batch := next(batches, None)) is None:
                    return
            yield Chunk(batch, piece, row, warnings=found, key=self.key)
            row += len(batch)

    def apply(self, chunk: Chunk) -> Chunk:
        for step, wanted in zip(self.steps, self.needed[1:], strict=True):
            if not len(chunk):
                return chunk
            if step.changes == "rows":
                chunk = chunk.where(chunk.run(step.mask))
            else:
                chunk = replace(chunk, batch=chunk.run(partial(step.apply, wanted=wanted)))
        if self.steps and len(chunk) and chunk.batch.schema.names != self.wanted:
            chunk = replace(chunk, batch=chunk.batch.select(self.wanted))
        return chunk
