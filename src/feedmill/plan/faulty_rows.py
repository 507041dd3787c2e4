"""The pass that finds the rows which a step cannot take, and the other rows as a source."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa

from feedmill.columns.nested import Offsets
from feedmill.engines import engine, tasks
from feedmill.engines.engine import Engine
from feedmill.plan.division import Divider, Parts, Words
from feedmill.plan.pipeline import Pipeline
from feedmill.runtime import warning_counts
from feedmill.runtime.progress import Advance

Check = Callable[[pa.RecordBatch], dict[int, str]]
"""What is wrong with each faulty row of a batch, in their order."""

# Each costs a read of its piece.
_MOST_NAMED = 5


@dataclass(frozen=True, eq=False)
class FaultyRows:
    rows: Pipeline
    others: Pipeline
    count: int
    total: int
    named: list[str]
    """The first few faults, each with its file, row and key."""

    @classmethod
    def find(
        cls, rows: Pipeline, columns: Sequence[str], check: Check, runner: Engine, title: str
    ) -> Self:
        starts, planned = rows.starts(runner), tasks.for_counting(rows.piece_bytes)
        work, total = partial(_check_task, rows, columns, check, starts), int(starts[-1])
        # The steps will count their warnings again when the rows are read.
        with warning_counts.collected():
            found = engine.run(runner, work, planned, title, total)
            numbers = [number for own, _ in found for number in own]
            problems = [problem for _, own in found for problem in own][:_MOST_NAMED]
            named = [str(rows.fault(*each)) for each in zip(numbers, problems, strict=False)]
        rule = _Listed(np.array(numbers, np.uint64))
        others = Divider().part(0, rows, rule, runner) if numbers else rows
        return cls(rows, others, len(numbers), total, named)


def _check_task(
    rows: Pipeline,
    columns: Sequence[str],
    check: Check,
    starts: Offsets,
    task: tasks.Task,
    advance: Advance,
) -> tuple[list[int], list[str]]:
    """The faulty rows' numbers, and the problems of the first few."""
    numbers, problems, at = list[int](), list[str](), int(starts[task.pieces.start])
    for count, found in rows.stream(lambda b: (len(b), check(b)), task.pieces, columns=columns):
        numbers += (at + row for row in found)
        problems = [*problems, *found.values()][:_MOST_NAMED]
        at += count
        advance(count)
    return numbers, problems


@dataclass(frozen=True, eq=False)
class _Listed:
    """The rule that puts the rows with these sorted numbers in part 1."""

    numbers: Words
    part_count, columns = 2, ()

    def of_values(self, batch: pa.RecordBatch) -> Words:
        raise NotImplementedError

    def parts(self, numbers: Words, of_values: Words | None) -> Parts:
        return self.numbers.searchsorted(numbers, "right") - self.numbers.searchsorted(numbers)
