"""A source that is a table in memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial

import pyarrow as pa

from feedmill.columns import features, sizes
from feedmill.formats.contract import Piece
from feedmill.formats.options import ReadOptions
from feedmill.formats.stored_index import without_unnamed_index
from feedmill.sources.conform import Conformer, merged_schema, sightings_in
from feedmill.sources.origins import Origin
from feedmill.sources.source import BaseSource
from feedmill.sources.table_digest import TableDigest, digest

NAME = "the table"


class MemorySource(BaseSource):
    def __init__(
        self,
        table: pa.Table,
        options: ReadOptions,
        *,
        may_widen: bool = True,
        pieces: Sequence[Piece] | None = None,
    ) -> None:
        """`pieces` give the rows, where those are not just the table's in its order."""
        stored = without_unnamed_index(table.schema)
        sightings = sightings_in([(NAME, stored)])
        self.schema = merged_schema(
            sightings, options, lambda name: may_widen and _outgrows(table.select([name]))
        )
        conformer = Conformer(self.schema, stored.names)
        pieces = table_pieces(table, NAME) if pieces is None else pieces
        self.pieces = [conformer.piece(piece) for piece in pieces]
        self.meanings = features.common(self.schema, [(NAME, stored, features.in_schema(stored))])

    def identity(self) -> object:
        schema = features.with_features(self.schema, self.meanings)
        return [schema.serialize().hex().decode(), *self._digest()]

    def origins(self, most: int | None = None) -> list[Origin]:
        rows = sum(piece.rows for piece in self.pieces)
        return [Origin(NAME, "", (), rows, None, digest=self._digest().values)]

    def _digest(self) -> TableDigest:
        # Afresh for each write: a table may share its memory with an array that has since changed.
        known = {} if (held := _digests.get()) is None else held
        if self not in known:
            known[self] = digest(self.pieces, self.schema.names)
        return known[self]


_digests: ContextVar[dict[MemorySource, TableDigest] | None] = ContextVar("digests", default=None)


@contextmanager
def unchanging() -> Iterator[None]:
    """Within it, each table is hashed only once."""
    token = _digests.set({})
    try:
        yield
    finally:
        _digests.reset(token)


def _outgrows(column: pa.Table) -> bool:
    try:
        sizes.unified(column)
    except pa.ArrowException:
        return True
    return False


def cut(table: pa.Table, rows: int) -> list[tuple[int, int, int]]:
    """The first row, rows and bytes of each piece, for so many rows like the table's."""
    width = max(1, sizes.nbytes(table) // max(1, len(table)))
    step = max(1, sizes.PIECE_BYTES // width)
    counts = {start: min(step, rows - start) for start in range(0, rows, step)}
    return [(start, count, count * width) for start, count in counts.items()]


def table_pieces(table: pa.Table, name: str) -> list[Piece]:
    # Sliced when read, since a pickled slice carries all of the table's buffers.
    return [
        Piece(name, start, rows, nbytes, partial(read_slice, table, start, rows))
        for start, rows, nbytes in cut(table, len(table))
    ]


def read_slice(
    table: pa.Table, start: int, rows: int, columns: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    table = table.slice(start, rows).select(columns)
    batches = table.to_batches()
    if len(batches) > 8:
        with suppress(pa.ArrowException):  # Dictionaries that cannot be merged stay apart.
            batches = table.combine_chunks().to_batches()
    yield from batches
