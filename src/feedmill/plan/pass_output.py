"""What a step's pass has made, as the source of the steps that follow."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import pyarrow as pa

from feedmill.columns import nested, sizes
from feedmill.columns.nested import Offsets
from feedmill.formats.contract import Piece
from feedmill.plan.spill import Spilled
from feedmill.sources.source import BaseSource, Source

Origin = Callable[[int], tuple[str, int]]


@dataclass(frozen=True, eq=False)
class PassOutput(BaseSource):
    schema: pa.Schema
    pieces: Sequence[Piece]
    ranks: int | None = None
    added: Sequence[list[range]] = ()

    def appended(self) -> list[list[range]]:
        return list(self.added)


def renumbered(source: Source, firsts: Sequence[int]) -> list[list[range]]:
    """Its `appended`, for new pieces that start in those of its own which `firsts` number."""
    return [
        [range(bisect_left(firsts, old.start), bisect_left(firsts, old.stop)) for old in added]
        for added in source.appended()
    ]


def spilled_pieces(
    parts: Sequence[tuple[Spilled, range]],
    name: str,
    origin: Origin | None = None,
    weights: Callable[[Spilled], Offsets] = lambda file: file.sizes,
) -> list[Piece]:
    """The given batches of each file, in order. `origin` takes a row's number among them all."""
    pieces, first_row = [], 0
    for file, batches in parts:
        running = nested.offsets_of(weights(file)[batches.start : batches.stop])
        for start, stop in pairwise(sizes.cuts(running, sizes.PIECE_BYTES)):
            span = batches[start:stop]
            if rows := int(file.rows[span.start : span.stop].sum()):
                nbytes = int(running[stop] - running[start])
                read = partial(_read, file, span)
                pieces.append(Piece(name, first_row, rows, nbytes, read, origin))
                first_row += rows
    return pieces


def _read(file: Spilled, batches: range, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    for batch in file.read(batches.start, batches.stop):
        yield batch.select(columns)
