"""shuffle: sorts the rows by a random draw of each row's number, in two passes.

The first sorts runs of rows by the draw's top bits, and spills each as a row of segments. The
second gathers neighbouring segments of every run, and sorts those. So the order depends on the
seed and the number of rows, and not on how the work was cut. Between the two, each row is one
run of bytes: see columns/folding.py.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from feedmill.columns import gathering, nested, sizes
from feedmill.columns.folding import FoldedRows
from feedmill.columns.gathering import Gatherer
from feedmill.engines import tasks
from feedmill.errors import FeedmillError
from feedmill.formats.contract import Piece
from feedmill.plan.pass_output import PassOutput
from feedmill.plan.pipeline import Pipeline
from feedmill.plan.spill import Encoded, Span, Spilled, read_batches, read_bytes, spill, unreadable
from feedmill.plan.step import Step
from feedmill.plan.workspace import Workspace
from feedmill.runtime import randomness
from feedmill.runtime.arguments import whole_number
from feedmill.runtime.progress import Advance, in_bytes
from feedmill.storage.read_back import fits_cache

MOST_BYTES = 4 << 40

_LEAST_RUN_BYTES = 8 << 20
_MOST_RUN_BYTES = 1 << 30
_SEGMENT_BYTES = 256 << 10
_LEAST_SEGMENT_BYTES_A_COLUMN = 8 << 10
# Of segments that are made in one call, and are still in the cache when they are written.
_BYTES_AT_ONCE = 4 << 20


@dataclass(eq=False)
class Shuffle(Step):
    name, changes, needs_scratch = "shuffle", "order", True
    scratch_version = 2

    seed: int
    generator: int = field(init=False)
    """The random generator's version."""

    def __post_init__(self) -> None:
        self.seed, self.generator = whole_number("seed", self.seed, least=0), randomness.VERSION
        self.schema = self.input_schema
        self._key = randomness.key(self.seed, "shuffle")

    def run(self, rows: Pipeline, workspace: Workspace) -> Pipeline:
        # A stream's size is unknown until it has been counted.
        rows.source.count_rows()
        if (nbytes := sum(rows.piece_bytes)) > MOST_BYTES:
            raise FeedmillError(
                f"the input has about {in_bytes(nbytes)}, and shuffle takes "
                f"{in_bytes(MOST_BYTES)} at most.\nsplit() it by row into smaller parts, write "
                "them, and shuffle each: together they are still a uniform shuffle."
            )
        starts = rows.starts(workspace.engine)
        total = int(starts[-1])
        run_bytes, segments = sizes_for(nbytes, total, len(self.schema))
        gatherer = Gatherer(self.schema)
        sort = _FirstPass(rows, gatherer, starts, self._key, run_bytes, segments)
        planned = tasks.by_bytes(rows.piece_bytes, run_bytes)
        in_cache = fits_cache(nbytes) and not gatherer.has_others
        files = spill(workspace, sort, planned, "shuffling", total, in_cache=in_cache)

        def by_segment(of_file: list[npt.NDArray[np.int64]]) -> nested.Offsets:
            summed = (each.reshape(-1, segments).sum(axis=0) for each in of_file)
            return nested.offsets_of(sum(summed, np.zeros(segments, np.int64)))

        running_bytes = by_segment([file.sizes for file in files])
        layers = 1 + gatherer.has_others
        running_rows = by_segment([file.rows for file in files]) // layers
        runs = [(file, at) for file in files for at in range(0, len(file), layers * segments)]
        # Tasks and batches are sized by what the rows take once they are unfolded.
        growth = sum(file.note["bytes"] for file in files) / max(1, running_bytes[-1])
        pieces = []
        for start, stop in pairwise(sizes.cuts(running_bytes, run_bytes)):
            first, end = int(running_rows[start]), int(running_rows[stop])
            size = math.ceil(growth * (running_bytes[stop] - running_bytes[start]))
            bucket = _Bucket(runs, gatherer, segments, range(start, stop), size, self._key)
            origin = partial(bucket.origin, rows, first)
            if end > first:
                pieces.append(Piece("the rows", first, end - first, size, bucket.read, origin))
        return Pipeline(PassOutput(self.schema, pieces))


def sizes_for(nbytes: int, rows: int, columns: int) -> tuple[int, int]:
    """A run's bytes, and its segments. Both grow as the root of the input, as two passes must."""
    segment = max(_SEGMENT_BYTES, columns * _LEAST_SEGMENT_BYTES_A_COLUMN)
    # Twice the segments that `nbytes` needs, since steps may have made the rows wider.
    run = min(max(_LEAST_RUN_BYTES, math.isqrt(2 * nbytes * segment)), _MOST_RUN_BYTES)
    return run, max(1, min(max(run // segment, -(-nbytes // run)), rows))


class _Folded(NamedTuple):
    segment: pa.Buffer
    others: list[pa.RecordBatch]
    rows: int
    nbytes: int


@dataclass(frozen=True, eq=False)
class _FirstPass:
    rows: Pipeline
    gatherer: Gatherer
    starts: nested.Offsets
    key: int
    run_bytes: int
    segments: int

    def __call__(
        self, task: tasks.Task, advance: Advance, note: dict[str, Any]
    ) -> Iterator[pa.RecordBatch | Encoded]:
        first = int(self.starts[task.pieces.start])
        run: list[_Folded] = []
        held = note["bytes"] = 0
        for batch, unfolded_size in self.rows.stream(self._folded, task.pieces):
            # Past the size by a little, since a task is about one run, and short runs are wasteful.
            if run and held + batch.nbytes > self.run_bytes * 5 // 4:
                yield from self._segments(run, first)
                first, run, held = first + sum(each.rows for each in run), [], 0
            run.append(batch)
            held += batch.nbytes
            note["bytes"] += unfolded_size
            advance(batch.rows)
        if run:
            yield from self._segments(run, first)

    def _folded(self, batch: pa.RecordBatch) -> tuple[_Folded, int]:
        segment, others = self.gatherer.folded(batch)
        nbytes = segment.size + sum(map(sizes.nbytes, others)) + 4 * len(batch)
        return _Folded(segment, others, len(batch), nbytes), sizes.nbytes(batch)

    def _segments(self, run: list[_Folded], first: int) -> Iterator[pa.RecordBatch | Encoded]:
        """Those of the folded rows, and then as many of the other columns, if there are any."""
        count = sum(each.rows for each in run)
        order, ends = randomness.grouped(self.key, first, count, self.segments)
        rows = self.gatherer.rows([each.segment for each in run])
        at_once = count * _BYTES_AT_ONCE // sum(each.nbytes for each in run)
        counts = np.diff(ends).tolist()
        for start, stop in pairwise(sizes.cuts(ends, at_once)):
            some = counts[start:stop]
            yield Encoded(*rows.segments(order[ends[start] : ends[stop]], some, first), some)
        if others := [batch for each in run for batch in each.others]:
            yield from gathering.taken(others, order, ends.tolist())


@dataclass(frozen=True, eq=False)
class _Bucket:
    runs: Sequence[tuple[Spilled, int]]
    """Each one's file, and the number there of its first segment."""
    gatherer: Gatherer
    segments: int
    mine: range
    nbytes: int
    key: int

    def read(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        rows = self._rows()
        others = read_batches(self._spans(self.segments)) if self.gatherer.has_others else []
        order = randomness.by_draw(self.key, rows.numbers())
        step = sizes.batch_rows(len(order), self.nbytes, len(columns))
        # All of one size, since a short one at the end would cost as many calls as the others.
        count = max(round(len(order) / step), -(-len(order) // sizes.MOST_BATCH_ROWS))
        ends = [len(order) * number // count for number in range(count + 1)]
        batches = self.gatherer.unfolded(rows, others, order, ends)
        is_whole = list(columns) == self.gatherer.schema.names
        return batches if is_whole else (batch.select(columns) for batch in batches)

    def origin(self, before: Pipeline, first_row: int, row: int) -> tuple[str, int]:
        numbers = self._rows().numbers()
        return before.locate(int(numbers[randomness.by_draw(self.key, numbers)[row - first_row]]))

    def _rows(self) -> FoldedRows:
        contents = read_bytes(self._spans(0))
        try:
            return self.gatherer.rows(contents)
        except ValueError:
            for (file, _), content in zip(self.runs, contents, strict=True):
                try:
                    self.gatherer.rows([content])
                except ValueError as error:
                    raise unreadable(file.path, "it is damaged") from error
            raise

    def _spans(self, skipped: int) -> list[Span]:
        start, stop = skipped + self.mine.start, skipped + self.mine.stop
        return [(file, first + start, first + stop) for file, first in self.runs]
