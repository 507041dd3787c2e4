"""shuffle: sorts the rows by a random draw of each row's number, in two passes.

The first sorts runs of rows by the draw's top bits, and spills each as a row of segments. The
second gathers neighbouring segments of every run, and sorts those. So the order depends on the
seed and the number of rows, and not on how the work was cut. Between the two, each row is one
run of bytes: see columns/folding.py.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from feedmill.columns import nested, sizes
from feedmill.columns.gathering import Gatherer
from feedmill.engines import tasks
from feedmill.errors import FeedmillError
from feedmill.formats.contract import Piece
from feedmill.plan.pass_output import PassOutput
from feedmill.plan.pipeline import Pipeline
from feedmill.plan.spill import Spilled, spill
from feedmill.plan.step import Step
from feedmill.plan.workspace import Workspace
from feedmill.runtime import parallel, randomness
from feedmill.runtime.arguments import whole_number
from feedmill.runtime.progress import Advance, in_bytes

MOST_BYTES = 4 << 40

_LEAST_RUN_BYTES = 8 << 20
_MOST_RUN_BYTES = 1 << 30
_SEGMENT_BYTES = 256 << 10
_LEAST_SEGMENT_BYTES_A_COLUMN = 8 << 10


@dataclass(eq=False)
class Shuffle(Step):
    name, changes, needs_scratch = "shuffle", "order", True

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
        files = spill(workspace, sort, planned, "shuffling", total)

        def by_segment(of_file: list[npt.NDArray[np.int64]]) -> nested.Offsets:
            summed = (each.reshape(-1, segments).sum(axis=0) for each in of_file)
            return nested.offsets_of(sum(summed, np.zeros(segments, np.int64)))

        running_bytes = by_segment([file.sizes for file in files])
        running_rows = by_segment([file.rows for file in files])
        # Tasks and batches are sized by what the rows take once they are unfolded.
        growth = sum(file.note["bytes"] for file in files) / max(1, running_bytes[-1])
        pieces = []
        for start, stop in pairwise(sizes.cuts(running_bytes, run_bytes)):
            first, end = int(running_rows[start]), int(running_rows[stop])
            size = math.ceil(growth * (running_bytes[stop] - running_bytes[start]))
            bucket = _Bucket(files, gatherer, segments, range(start, stop), size, self._key)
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
    ) -> Iterator[pa.RecordBatch]:
        first = int(self.starts[task.pieces.start])
        run: list[pa.RecordBatch] = []
        held = note["bytes"] = 0
        for batch, size, unfolded_size in self.rows.stream(self._folded, task.pieces):
            # Past the size by a little, since a task is about one run, and short runs are wasteful.
            if run and held + size > self.run_bytes * 5 // 4:
                yield from self._segments(run, first)
                first, run, held = first + sum(map(len, run)), [], 0
            run.append(batch)
            held += size + 4 * len(batch)
            note["bytes"] += unfolded_size
            advance(len(batch))
        if run:
            yield from self._segments(run, first)

    def _folded(self, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, int, int]:
        folded = self.gatherer.folded(batch)
        return folded, sizes.nbytes(folded), sizes.nbytes(batch)

    def _segments(self, run: list[pa.RecordBatch], first: int) -> Iterator[pa.RecordBatch]:
        """The last column holds each row's number."""
        order, ends = randomness.grouped(self.key, first, sum(map(len, run)), self.segments)
        kind = np.uint32 if self.starts[-1] <= 2**32 else np.uint64
        numbers = nested.array_of(np.add(order, first, dtype=kind))
        segments = self.gatherer.reordered(run, order, ends.tolist())
        for segment, (start, stop) in zip(segments, pairwise(ends.tolist()), strict=True):
            yield segment.append_column("", numbers[start:stop])


@dataclass(frozen=True, eq=False)
class _Bucket:
    files: Sequence[Spilled]
    gatherer: Gatherer
    segments: int
    mine: range
    nbytes: int
    key: int

    def read(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        parts = self._parts()
        order = randomness.by_draw(self.key, _numbers(parts))
        rows = sizes.batch_rows(len(order), self.nbytes, len(columns))
        batches = self.gatherer.unfolded(parts, order, [*range(0, len(order), rows), len(order)])
        return (batch.select(columns) for batch in batches)

    def origin(self, before: Pipeline, first_row: int, row: int) -> tuple[str, int]:
        numbers = _numbers(self._parts())
        return before.locate(int(numbers[randomness.by_draw(self.key, numbers)[row - first_row]]))

    def _parts(self) -> list[pa.RecordBatch]:
        def part_of(run: tuple[Spilled, int]) -> list[pa.RecordBatch]:
            return run[0].read(run[1] + self.mine.start, run[1] + self.mine.stop)

        runs = [(file, at) for file in self.files for at in range(0, len(file), self.segments)]
        storage = self.files[0].scratch.storage
        with parallel.waiting() if storage.is_local else nullcontext():
            parts = (parallel.on_disk_threads if storage.is_local else storage.each)(part_of, runs)
        return list(chain.from_iterable(parts))


def _numbers(parts: Sequence[pa.RecordBatch]) -> npt.NDArray[np.unsignedinteger]:
    joined = pa.concat_arrays([part.column(part.num_columns - 1) for part in parts])
    numbers: npt.NDArray[Any] = np.from_dlpack(joined)
    return numbers
