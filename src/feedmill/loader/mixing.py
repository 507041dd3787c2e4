"""Which source each of a lane's rows comes from. Pure functions of the shares and their history.

The sources are the leaves of Huffman's tree for their shares. Of the first n draws that reach a
split, floor(n * fraction + offset) go to its lighter side. So any count is had without a replay,
each split is off by less than one, and a source by about two at most. Lanes have evenly spread
offsets, so they meet a source at different times, and together meet even the smallest share.

Only IEEE 754's exact operations are used. Any change to the results needs a new state version.
"""

import heapq
from collections.abc import Iterator, Sequence
from itertools import count, islice
from math import isqrt
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from feedmill import _native
from feedmill.loader.order import rows_before

Counts = npt.NDArray[np.int64]
Floats = npt.NDArray[np.float64]

_ALMOST_ONE = 1 - 2.0**-53


class Phase(NamedTuple):
    """What holds from place `start` of a run, or of a stream's epoch, until the next phase."""

    start: int
    shares: tuple[float, ...]
    """By source. Those that joined later are missing from the end."""
    length: int
    """What a row takes from its source: a sequence's tokens, or one row."""
    together: int = 1
    """How many rows in a run come from one source."""
    spread: tuple[int, int] | None = None
    """The batch size and the world size, where a stream's end is spread over the ranks."""

    def is_like(self, other: "Phase") -> bool:
        return self[1:] == other[1:]


class Mixer:
    """Follows `lanes`, some of the `of` that there are, through the phases, which come in order.

    Its arrays are by source and lane.
    """

    def __init__(self, sources: int, lanes: Counts, of: int, history: Sequence[Phase]) -> None:
        self._sources, self._lanes, self._of = sources, lanes, of
        self._turns = [_turns(prime, of)[lanes] for prime in islice(_primes(), sources)]
        self._owed = np.zeros((sources, len(lanes)))
        """The draws by which each was short of its share when this phase began."""
        self._cursors = np.zeros((sources, len(lanes)), np.int64)
        """Where each stood then."""
        self._begin(history[0])
        for phase in history[1:]:
            self.enter(phase)

    def enter(self, phase: Phase) -> None:
        draws = self._rows(phase.start) // self.phase.together
        self._owed += self._shares[:, None] * draws - self._counts(draws)
        self._cursors = self.cursors(phase.start)
        self._begin(phase)

    def cursors(self, place: int) -> Counts:
        """What each lane has taken from each source before this place of the current phase."""
        together = self.phase.together
        draws, begun = np.divmod(self._rows(place), together)
        rows = (whole := self._counts(draws)) * together
        if begun.any():
            rows += (self._counts(draws + 1) - whole) * begun
        return self._cursors + rows * self.phase.length

    def draw(self, index: int, rows: range) -> tuple[Counts, Counts]:
        """For these rows of lane `lanes[index]`: their sources, and where in those they start."""
        together, first = self.phase.together, int(self._first_rows[index])
        start, stop = (rows[0] - first) // together, (rows[-1] - first) // together + 1
        offsets = self._offsets[:, index].tolist()
        drawn = _native.draw_sources(self._splits, offsets, self._sources, self._root, start, stop)
        sources, earlier = np.frombuffer(drawn, np.int64).reshape(2, -1)
        if together > 1 or rows.step > 1:
            draws, within = np.divmod(np.arange(rows.start, rows.stop, rows.step) - first, together)
            sources, earlier = sources[draws - start], earlier[draws - start] * together + within
        return sources, self._cursors[:, index][sources] + earlier * self.phase.length

    def _rows(self, place: int) -> Counts:
        return rows_before(place, self._lanes, self._of) - self._first_rows

    def _counts(self, draws: Counts) -> Counts:
        """How many of the phase's first `draws` go to each source."""
        reached = np.zeros((self._sources + len(self._splits), len(self._lanes)), np.int64)
        reached[self._root] = draws
        for splits, lights, heavies, fractions in self._levels:
            arrived = reached[self._sources + splits]
            reached[lights] = arrived * fractions[:, None] + self._offsets[splits]
            reached[heavies] = arrived - reached[lights]
        return reached[: self._sources]

    def _begin(self, phase: Phase) -> None:
        """Makes the tree. The offsets repay what is owed, so that changes add no error up."""
        self.phase = phase
        self._first_rows = rows_before(phase.start, self._lanes, self._of)
        self._shares = np.zeros(self._sources)
        self._shares[: len(phase.shares)] = phase.shares
        self._splits: list[tuple[int, int, float]] = []
        heap = [(share, source) for source, share in enumerate(phase.shares) if share]
        heapq.heapify(heap)
        offsets, owed, turns = [], list(self._owed), list(self._turns)
        while len(heap) > 1:
            (less, light), (more, heavy) = heapq.heappop(heap), heapq.heappop(heap)
            heapq.heappush(heap, (less + more, len(owed)))
            self._splits.append((light, heavy, fraction := less / (less + more)))
            owed.append(owed[light] + owed[heavy])
            # A split takes the turns of a source on its lighter side, and hands the other's up.
            # A small source thus keeps its own, however the tree above it changes.
            offsets.append(turns[light] + (owed[light] - fraction * owed[-1]))
            turns.append(turns[heavy])
        self._root = heap[0][1]
        self._offsets = np.reshape(offsets, (-1, len(self._lanes))).clip(0, _ALMOST_ONE)
        self._levels = list(self._by_depth())

    def _by_depth(self) -> Iterator[list[npt.NDArray[Any]]]:
        """The splits' numbers and fields, a level of the tree at a time, from its root."""
        nodes = [self._root]
        while splits := [node - self._sources for node in nodes if node >= self._sources]:
            lights, heavies, fractions = zip(*(self._splits[each] for each in splits), strict=True)
            yield [np.array(each) for each in (splits, lights, heavies, fractions)]
            nodes = [*lights, *heavies]


def _turns(prime: int, lanes: int) -> Floats:
    """Evenly spaced in (0, 1), and dealt so that any run of lanes gets some from all over.

    That is what multiples of a square root do, and those of different primes do it independently.
    """
    root = np.uint64(isqrt(prime << 128) % 2**64)
    turns = np.empty(lanes)
    turns[np.argsort(np.arange(1, lanes + 1, dtype=np.uint64) * root)] = np.arange(lanes) + 0.5
    return turns / lanes


def _primes() -> Iterator[int]:
    return (n for n in count(2) if all(n % factor for factor in range(2, isqrt(n) + 1)))
