"""A sketch of many numbers' ranks that draws nothing by chance, so the same input gives the same.

Thinning to n entries overstates a rank by at most 1/n of the numbers that it covers. A number is
thinned once to 8,192 entries, and to 32,768 fewer than twenty times in 10^13 numbers: under 0.08%.
"""

from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

_HELD, _KEPT, _KEPT_OF_A_PIECE = 1 << 17, 1 << 15, 1 << 13


class Weighted(NamedTuple):
    values: npt.NDArray[Any]
    """Distinct and sorted."""
    counts: npt.NDArray[np.int64]
    """How many numbers each stands for: itself, and some that lie before the next."""


class Sketch:
    """Merges parts in the order given, with memory that grows as the logarithm of how many."""

    def __init__(self) -> None:
        self._levels: list[list[Weighted]] = [[]]
        self._sizes = [0]

    def add(self, part: Weighted) -> None:
        for at, level in enumerate(self._levels):
            level.append(part)
            self._sizes[at] += len(part.values)
            if self._sizes[at] < _HELD:
                return
            part = _thinned(_merged(level), _KEPT)
            self._levels[at], self._sizes[at] = [], 0
        self._levels.append([part])
        self._sizes.append(len(part.values))

    def whole(self) -> Weighted | None:
        parts = [part for level in self._levels for part in level]
        return _merged(parts) if parts else None


class PieceSketch:
    """Of one piece's numbers. It cuts them into blocks of its own, however they were batched."""

    def __init__(self) -> None:
        self._sketch = Sketch()
        self._waiting: list[npt.NDArray[Any]] = []
        self._count = 0

    def add(self, numbers: npt.NDArray[Any]) -> None:
        while len(numbers):
            room = _HELD - self._count
            self._waiting.append(numbers[:room])
            self._count, numbers = self._count + len(self._waiting[-1]), numbers[room:]
            if self._count == _HELD:
                self._end_block()

    def finished(self) -> Weighted | None:
        self._end_block()
        whole = self._sketch.whole()
        return None if whole is None else _thinned(whole, _KEPT_OF_A_PIECE)

    def _end_block(self) -> None:
        if self._waiting:
            block = Weighted(*np.unique(np.concatenate(self._waiting), return_counts=True))
            self._sketch.add(_thinned(block, _KEPT))
        self._waiting, self._count = [], 0


def boundaries(counted: Weighted, buckets: int) -> npt.NDArray[Any]:
    """The first value of each bucket but the first. Equal values share a bucket."""
    ends = np.cumsum(counted.counts)
    ranks = [int(ends[-1]) * each // buckets for each in range(1, buckets)]
    # A least value that fills its bucket, as 0 often does, ends it.
    firsts = np.unique(np.maximum(1, np.searchsorted(ends, ranks, side="right")))
    values: npt.NDArray[Any] = counted.values[firsts[firsts < len(ends)]]
    return values


def _merged(parts: list[Weighted]) -> Weighted:
    values, counts = (np.concatenate(each) for each in zip(*parts, strict=True))
    order = np.argsort(values, kind="stable")
    return _joined(Weighted(values[order], counts[order]), values[order])


def _thinned(part: Weighted, most: int) -> Weighted:
    if len(part.values) <= most:
        return part
    # By where each one's ranks end, so that a common value stays itself.
    ends = np.cumsum(part.counts)
    groups = (ends - 1) // -(-int(ends[-1]) // most)
    # The least value stands alone, so that it can have a bucket to itself.
    groups[0] = -1
    return _joined(part, groups)


def _joined(part: Weighted, groups: npt.NDArray[Any]) -> Weighted:
    """The first value of each run of one group stands for the run."""
    firsts = np.flatnonzero(np.concatenate([[True], groups[1:] != groups[:-1]]))
    return Weighted(part.values[firsts], np.add.reduceat(part.counts, firsts))
