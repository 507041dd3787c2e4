"""Which rows go to which task. For a write, that never depends on the number of workers."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

# Each task ends in one short shard, so it should hold several full ones.
_SHARDS_PER_TASK = 4
_LEAST_TASK_BYTES = 32 << 20
# A task that starts inside a piece must decode the rows before. This bounds that waste.
_ROWS_PER_SKIPPED_ROW = 16


@dataclass(frozen=True)
class Task:
    number: int
    pieces: range
    skip: int = 0
    """Rows of the pieces, after the steps, that come before this task's."""
    quotas: tuple[int, ...] | None = None
    """Each shard's rows. With None, the task takes all that is left, and cuts shards by size."""

    @property
    def rows(self) -> int | None:
        return None if self.quotas is None else sum(self.quotas)

    def after(self, shards: int, rows: int) -> "Task":
        """What remains once its first `shards` shards, of `rows` rows, are finished."""
        quotas = None if self.quotas is None else self.quotas[shards:]
        return replace(self, skip=self.skip + rows, quotas=quotas)


def by_size(piece_bytes: Sequence[int], shard_size: int) -> list[Task]:
    return by_bytes(piece_bytes, max(_SHARDS_PER_TASK * shard_size, _LEAST_TASK_BYTES))


def for_counting(piece_bytes: Sequence[int]) -> list[Task]:
    return by_bytes(piece_bytes, _LEAST_TASK_BYTES)


def by_bytes(piece_bytes: Sequence[int], least: int) -> list[Task]:
    """Runs of pieces with about equal bytes."""
    running = [0, *accumulate(piece_bytes)]
    count = max(1, running[-1] // least)
    cuts = {bisect_left(running, running[-1] * i // count) for i in range(count)}
    runs = pairwise(sorted(cuts | {len(piece_bytes)}))
    return [Task(number, range(start, end)) for number, (start, end) in enumerate(runs)]


def apart(piece_bytes: Sequence[int], least: int, runs: Iterable[range]) -> list[Task]:
    """As `by_bytes`, where what is before, in and after each of these runs is planned alone."""
    edges = {0, len(piece_bytes), *(edge for run in runs if run for edge in (run.start, run.stop))}
    every = list(piece_bytes)
    planned = (
        range(start, stop)[task.pieces.start : task.pieces.stop]
        for start, stop in pairwise(sorted(edges))
        for task in by_bytes(every[start:stop], least)
    )
    return [Task(*each) for each in enumerate(planned)]


def by_rows(piece_rows: Sequence[int], rows: int) -> list[Task]:
    """Tasks of `rows` rows, wherever that cuts the pieces: for work far slower than decoding."""
    running = [0, *accumulate(piece_rows)]
    starts = range(0, running[-1], rows)
    return [
        _task(number, running, start, (min(rows, running[-1] - start),))
        for number, start in enumerate(starts)
    ]


def by_count(piece_rows: Sequence[int], shards: int) -> list[Task]:
    """Exactly `shards` shards, the larger first.

    A task takes several shards if the next task would have to decode many rows only to skip them.
    """
    running = [0, *accumulate(piece_rows)]
    share, extra = divmod(running[-1], shards)
    tasks: list[Task] = []
    quotas: list[int] = []
    start = end = 0

    for shard in range(shards):
        quotas.append(share + (shard < extra))
        end += quotas[-1]
        next_would_skip = end - running[bisect_right(running, end) - 1]
        cheap = end < running[-1] and next_would_skip * _ROWS_PER_SKIPPED_ROW <= end - start
        if cheap or shard == shards - 1:
            tasks.append(_task(len(tasks), running, start, tuple(quotas)))
            quotas, start = [], end
    return tasks


def _task(number: int, running: Sequence[int], start: int, quotas: tuple[int, ...]) -> Task:
    first = bisect_right(running, start) - 1
    pieces = range(first, max(first, bisect_left(running, start + sum(quotas))))
    return Task(number, pieces, start - running[first], quotas)
