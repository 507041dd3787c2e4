"""The order of packs that were balanced across ranks: steps are shuffled, and each stays whole."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from feedmill.loader.dealing import Part
from feedmill.loader.order import Epoch, Order, Window


class EpochOfSteps:
    """One shuffled lane, in which every `size` rows stay together. A short last step stays last.

    It is an Epoch whose rows are steps, and whose pieces hold the steps that start in them.
    """

    def __init__(self, counts: Sequence[int], order: Order, number: int, size: int) -> None:
        self._size, self._number = size, number
        self._starts = [0, *accumulate(counts)]
        self._whole = self._starts[-1] // size
        self._first_steps = [min(self._whole, -(-start // size)) for start in self._starts]
        steps = [stop - start for start, stop in pairwise(self._first_steps)]
        self._steps = Epoch(steps, replace(order, window=max(1, order.window // size)), number)

    def windows(self, lane: int, first: int = 0) -> Iterator[Window]:
        size = self._size
        for window in self._steps.windows(lane, first // size):
            parts: list[Part] = []
            for piece, start, stop in window.parts:
                before = self._first_steps[piece]
                parts += self._parts((before + start) * size, (before + stop) * size)
            bounds = window.start * size, window.stop * size
            yield Window(*bounds, parts, window.key, size, epoch=self._number)
        start, stop = self._whole * size, self._starts[-1]
        if max(start, first) < stop:
            yield Window(start, stop, list(self._parts(start, stop)), None, epoch=self._number)

    def _parts(self, start: int, stop: int) -> Iterator[Part]:
        """Where these rows of the dataset are."""
        while start < stop:
            piece = bisect_right(self._starts, start) - 1
            first, end = self._starts[piece], min(stop, self._starts[piece + 1])
            yield Part(piece, start - first, end - first)
            start = end
