"""Brings each batch of a source to a function on the pool, as soon after its decoding as can be."""

from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Generic, NamedTuple, TypeVar

import pyarrow as pa

from feedmill.columns import sizes
from feedmill.plan.route import Chunk, Route
from feedmill.runtime import parallel, warning_counts
from feedmill.runtime.progress import Advance
from feedmill.sources.file_pieces import bytes_of, rows_of
from feedmill.sources.source import Source

R = TypeVar("R")

_FIRST_ROWS = 8
# The pool reads about this far into the pieces that follow, so longer ones would use one core.
_LONGEST_PIECE_BYTES = 8 * sizes.PIECE_BYTES


class _Numbered(NamedTuple):
    number: int
    chunk: Chunk
    may_be_first: bool
    weight: int


class _Scanned(NamedTuple, Generic[R]):
    result: R
    rows: int
    first_rows: pa.RecordBatch | None
    warnings: warning_counts.WarningCounts
    weight: int


class Pass:
    """One pass over a source, which counts its rows and keeps the first few."""

    def __init__(self, source: Source, advance: Advance) -> None:
        self._source, self._advance = source, advance
        self.rows = 0
        self.first: list[pa.RecordBatch] = []

    def map(self, scan: Callable[[int, pa.RecordBatch], R]) -> Iterator[R]:
        """`scan` of each batch in order, and of a number that no other batch has."""
        warnings: warning_counts.WarningCounts = {}
        for each in self._scanned(scan):
            if each.first_rows is not None and self.rows < _FIRST_ROWS:
                self.first.append(each.first_rows[: _FIRST_ROWS - self.rows])
            self.rows += each.rows
            self._advance(each.rows)
            warning_counts.merge(warnings, each.warnings)
            yield each.result
        warning_counts.report(warnings)

    def _scanned(self, scan: Callable[[int, pa.RecordBatch], R]) -> Iterator[_Scanned[R]]:
        def scanned(each: _Numbered) -> _Scanned[R]:
            batch = each.chunk.batch
            first = batch[:_FIRST_ROWS] if each.may_be_first else None
            result = scan(each.number, batch)
            return _Scanned(result, len(batch), first, each.chunk.warnings, each.weight)

        pieces = self._source.pieces
        starts = accumulate((max(0, rows) for rows in rows_of(pieces)), initial=0)
        streams = map(self._numbered, range(len(pieces)), starts)
        is_even = max(bytes_of(pieces), default=0) <= _LONGEST_PIECE_BYTES
        if is_even and len(pieces) >= 2 * parallel.workers():
            # Each batch is scanned while it is in the cache, and its memory goes to the next.
            done = (map(scanned, stream) for stream in streams)
            return parallel.flattened(done, lambda each: each.weight, sizes.PIECE_BYTES)
        batches = parallel.flattened(streams, lambda each: each.weight, sizes.PIECE_BYTES)
        return parallel.ordered(scanned, batches)

    def _numbered(self, piece: int, row: int) -> Iterator[_Numbered]:
        chunks = Route((), self._source.schema.names).chunks(self._source.pieces[piece])
        for number, chunk in enumerate(chunks, piece << 32):
            yield _Numbered(number, chunk, row < _FIRST_ROWS, chunk.batch.get_total_buffer_size())
            row += len(chunk)
