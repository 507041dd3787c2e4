"""The order of packs that were balanced across ranks: steps are shuffled, and each stays whole."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedmill.columns.nested import offsets_of
from feedmill.loader.dealing import Part
from feedmill.loader.order import Epoch, Order, Window
from feedmill.sources.by_shard import ByShard, place_of, starts_of, total


class EpochOfSteps:
    """One shuffled lane, in which every `size` rows stay together. A short last step stays last.

    It is an Epoch whose rows are steps, and whose pieces hold the steps that start in them.
    """

    def __init__(self, counts: Sequence[int], order: Order, number: int, size: int) -> None:
        self._counts, self._size, self._number = counts, size, number
        self._starts, self._rows = starts_of(counts), total(counts)
        self._whole = self._rows // size
        order = replace(order, window=max(1, order.window // size))
        self._steps = Epoch(self._in_steps(counts), order, number)

    def windows(self, lane: int, first: int = 0) -> Iterator[Window]:
        size = self._size
        for window in self._steps.windows(lane, first // size):
            parts: list[Part] = []
            for piece, start, stop in window.parts:
                before = int(self._steps_before(self._starts[piece]))
                parts += self._parts((before + start) * size, (before + stop) * size)
            bounds = window.start * size, window.stop * size
            yield Window(*bounds, parts, window.key, size, epoch=self._number)
        start, stop = self._whole * size, self._rows
        if max(start, first) < stop:
            yield Window(start, stop, list(self._parts(start, stop)), None, epoch=self._number)

    def _steps_before(self, rows: Any) -> Any:
        return np.minimum(self._whole, -(-rows // self._size))

    def _in_steps(self, counts: Sequence[int]) -> Sequence[int]:
        def steps(rows: Any, start: int = 0) -> Any:
            return np.diff(self._steps_before(start + offsets_of(np.array(rows, np.int64))))

        if not isinstance(counts, ByShard):
            return list(steps(counts).tolist())

        def of_shards(shards: Sequence[int]) -> list[list[int]]:
            pairs = zip(counts.of_shards(shards), counts.shard_starts[shards], strict=True)
            return [steps(*pair).tolist() for pair in pairs]

        return ByShard(steps(counts.totals), counts.firsts, of_shards, lambda: steps(counts))

    def _parts(self, start: int, stop: int) -> Iterator[Part]:
        """Where these rows of the dataset are."""
        while start < stop:
            piece, first = place_of(start, self._starts)
            rows = min(stop - start, self._counts[piece] - first)
            yield Part(piece, first, first + rows)
            start += rows
