"""A number for each piece of a large dataset, of which only each shard's total is at hand.

100 TB are millions of pieces, and a rank needs those of a few hundred shards.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from feedmill.columns.nested import Offsets, offsets_of


@dataclass(frozen=True, eq=False)
class ByShard(Sequence[int]):
    totals: Offsets
    firsts: Offsets
    """The number of each shard's first piece, and last, how many pieces there are."""
    of_shards: Callable[[Sequence[int]], Sequence[Sequence[int]]]
    """Fetches these shards' numbers."""
    everything: Callable[[], Sequence[int]]
    """Slow. It is for a pass, which reads all the shards anyway."""
    listed: int = 0
    """Up to so many pieces, the dataset was still read through a list of them all."""

    def __len__(self) -> int:
        return int(self.firsts[-1])

    def __iter__(self) -> Iterator[int]:
        return iter(self.everything()[: len(self)])

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return list(self)[at]
        shard, own = place_of(range(len(self))[at], self.firsts)
        return self.of_shards([shard])[0][own]

    def __array__(self, dtype: Any = None, copy: object = None) -> Any:
        return np.array(list(self), dtype)

    def first(self, pieces: int) -> Sequence[int]:
        """As they were when an earlier write had left so many."""
        if pieces <= self.listed:
            return self.everything()[:pieces]
        shards = int(self.firsts.searchsorted(pieces))
        return replace(self, totals=self.totals[:shards], firsts=self.firsts[: shards + 1])

    @cached_property
    def shard_starts(self) -> Offsets:
        return offsets_of(self.totals)


@dataclass(frozen=True)
class _Starts:
    """As much of an array as is needed to go from pieces to rows, and back."""

    counts: ByShard

    def __getitem__(self, pieces: Any) -> Any:
        return np.vectorize(self._of_piece, [np.int64])(pieces)

    def searchsorted(self, rows: Any, side: str) -> Any:
        assert side == "right"
        return np.vectorize(self._after_row, [np.int64])(rows)

    def _of_piece(self, piece: int) -> int:
        counts = self.counts
        shard, own = place_of(piece, counts.firsts)
        return int(counts.shard_starts[shard]) + (own and sum(counts.of_shards([shard])[0][:own]))

    def _after_row(self, row: int) -> int:
        counts = self.counts
        shard, own = place_of(row, counts.shard_starts)
        starts = accumulate(counts.of_shards([shard])[0], initial=0)
        return int(counts.firsts[shard]) + sum(start <= own for start in starts)


Starts = Offsets | _Starts


def starts_of(counts: Sequence[int]) -> Starts:
    """The number of each piece's first row, and last, the total."""
    return (
        _Starts(counts) if isinstance(counts, ByShard) else offsets_of(np.array(counts, np.int64))
    )


def total(counts: Sequence[int]) -> int:
    return int(counts.totals.sum()) if isinstance(counts, ByShard) else sum(counts)


def place_of(number: int, starts: Starts) -> tuple[int, int]:
    """Which run holds it, and where in that run it is."""
    run = int(starts.searchsorted(number, side="right")) - 1
    return run, int(number - starts[run])
