"""A source as one endless sequence of passes, dealt to the lanes. Pure functions of its counts.

Place p of the sequence is place p % size of epoch p // size, and goes to lane p % lanes. So a lane
never waits for a source that has fewer rows than there are lanes. A stream's places are tokens.
Once a source has grown, its passes differ in size, and eras.py says where each begins.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from feedmill.loader.eras import Timeline
from feedmill.loader.order import Epoch, Order, Window
from feedmill.loader.whole_steps import EpochOfSteps

# A rank's lanes are near each other, and share the passes that they are in.
_PASSES_KEPT = 4


def epoch_of(
    counts: Sequence[int], order: Order, together: int, number: int
) -> Epoch | EpochOfSteps:
    if order.shuffle and together > 1:
        return EpochOfSteps(counts, order, number, together)
    return Epoch(counts, order, number)


class Deal(NamedTuple):
    """What one pass is made of."""

    counts: Sequence[int]
    order: Order
    together: int = 1
    """The rows that were balanced as one step. More than one needs a single lane."""


class Passes:
    """`deal_of` takes a pass's number."""

    def __init__(self, timeline: Timeline, lanes: int, deal_of: Callable[[int], Deal]) -> None:
        self._timeline, self._lanes, self._deal_of = timeline, lanes, deal_of
        self._epoch = lru_cache(_PASSES_KEPT)(lambda number: epoch_of(*deal_of(number), number))

    def windows(self, lane: int, first: int) -> Iterator[Window]:
        """From the one that holds the lane's row `first`, without end."""
        while True:
            number, place, size = self._timeline.pass_at(first * self._lanes + lane)
            start, stop = (-((lane - each) // self._lanes) for each in (place, place + size))
            epoch, own = self._epoch(number), (lane - place) % self._lanes
            # A short step is filled from this pass's end, so that its other steps stay whole.
            split = max(0, stop - start - -start % self._deal_of(number).together)
            for low, high in (split, stop - start), (0, split):
                if (begin := low + max(0, first - start)) < high:
                    yield from _moved(epoch.windows(own, begin), low, high, start)
                start += high - low
            first = stop


def _moved(windows: Iterator[Window], low: int, high: int, to: int) -> Iterator[Window]:
    """Their rows from `low` up to `high`, numbered from `to`."""
    for window in takewhile(lambda each: each.start < high, windows):
        start, stop = max(window.start, low), min(window.stop, high)
        yield window._replace(
            start=start - low + to, stop=stop - low + to, skip=start - window.start
        )
