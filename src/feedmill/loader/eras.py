"""Where a source's passes begin, when it has grown between them. Pure functions of their sizes."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

Writes = tuple[int, ...]
"""How many there have been to each of the datasets that a source reads."""


class Era(NamedTuple):
    """Passes in a row over what a source held before it grew."""

    source: int
    """Its number in the state."""
    writes: Writes
    size: int
    window: int
    passes: int | None = None
    """None holds to the end of the epoch or the run."""


class Pass(NamedTuple):
    number: int
    start: int
    """Its first place in the source's endless sequence."""
    size: int


class Timeline:
    """One source's `earlier` eras, and after them passes of `size` without end."""

    def __init__(self, earlier: Sequence[Era], size: int) -> None:
        self._eras = [*earlier, None]
        self._sizes = [*(each.size for each in earlier), size]
        ended = [(each.passes, each.size) for each in earlier if each.passes]
        self._numbers = [0, *accumulate(passes for passes, _ in ended)]
        self._starts = [0, *accumulate(passes * size for passes, size in ended)]

    def pass_at(self, place: int) -> Pass:
        at = bisect_right(self._starts, place) - 1
        size = max(1, self._sizes[at])
        passes = (place - self._starts[at]) // size
        return Pass(self._numbers[at] + passes, self._starts[at] + passes * size, size)

    def era_of(self, number: int) -> Era | None:
        """None for a pass over all that there is."""
        return self._eras[bisect_right(self._numbers, number) - 1]

    def passes(self, served: int) -> float:
        number, start, size = self.pass_at(served)
        return (number * size + served - start) / size

    def unfinished(self, cursors: npt.NDArray[np.int64]) -> list[Era]:
        """Those that a lane has yet to leave. `cursors` are what each lane has taken."""
        behind = int(_next_places(cursors).min())
        return list(filter(None, self._eras[bisect_right(self._starts, behind) - 1 :]))

    def begun(self, cursors: npt.NDArray[np.int64]) -> int:
        """How many passes after the earlier eras must stay as they are, since a lane is in them."""
        last = int(_next_places(cursors).max()) - len(cursors)
        return 0 if last < self._starts[-1] else self.pass_at(last).number + 1 - self._numbers[-1]


def lasting(earlier: Sequence[Era], source: int) -> Era | None:
    """The source's era that holds to the end of the epoch or the run, if it has one."""
    return next((each for each in earlier if each.source == source and not each.passes), None)


def _next_places(cursors: npt.NDArray[np.int64]) -> npt.NDArray[np.int64]:
    return cursors * len(cursors) + np.arange(len(cursors))
