"""Which row comes when, and to which rank. Pure functions of the pieces' row counts.

Place p of an epoch is row p // lanes of lane p % lanes, and goes to rank p % world_size. A saved
state is such a place, so any change to what this file computes needs a new state version.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from math import gcd
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from feedmill.errors import UsageError, counted
from feedmill.loader.dealing import Part, deal, take
from feedmill.loader.shard_groups import ShardGroups
from feedmill.runtime import randomness
from feedmill.sources.by_shard import ByShard, Starts, total

MOST_LANES = 1_000_000


@dataclass(frozen=True)
class Order:
    """All that an epoch's order depends on, besides its number and the pieces."""

    shuffle: bool
    seed: int
    lanes: int
    window: int


class Window(NamedTuple):
    """Rows `start` up to `stop` of a lane, which are in memory together."""

    start: int
    stop: int
    parts: list[Part]
    key: int | None
    """Shuffles the rows. None leaves them as they are."""
    together: int = 1
    """How many rows in a run the shuffle moves as one."""
    skip: int = 0
    """How many of the parts' rows, once shuffled, come before row `start`."""
    follows: bool = False
    """Whether it goes on where the window before it stopped, as one that is not shuffled may."""
    rest: int | None = None
    """How many more rows of its last part's piece the lane goes on with, where that is known."""
    epoch: int = 0

    def row_numbers(self, rows: npt.NDArray[np.int64], starts: Starts) -> npt.NDArray[np.int64]:
        """In the source, whose pieces begin at `starts`, of these among the parts' rows."""
        # np.array takes several times as long over named tuples.
        flat = np.fromiter(chain.from_iterable(self.parts), np.int64)
        pieces, firsts, stops = flat.reshape(-1, 3).T
        ends = np.cumsum(stops - firsts)
        shifts: npt.NDArray[np.int64] = starts[pieces] + stops - ends
        return rows + shifts[np.searchsorted(ends, rows, side="right")]

    def permutation(self) -> npt.NDArray[np.uint32] | None:
        if self.key is None:
            return None
        rows = sum(part.rows for part in self.parts)
        runs = randomness.permutation(rows // self.together, self.key)
        if self.together == 1:
            return runs
        within = np.arange(self.together, dtype=np.uint32)
        return (runs[:, None] * np.uint32(self.together) + within).ravel()


def rows_before(place: int, lanes: npt.NDArray[np.int64], of: int) -> npt.NDArray[np.int64]:
    """How many of the places below `place` are each lane's."""
    return (place - lanes + of - 1) // of


class Epoch:
    def __init__(self, counts: Sequence[int], order: Order, number: int) -> None:
        self.order = order
        self._number = number
        rows = total(counts)
        self._lengths = rows_before(rows, np.arange(order.lanes), order.lanes)
        # Windows are evened out, since a short last one would be drawn from few pieces.
        rounds = max(1, -(-(longest := int(self._lengths[0])) // order.window))
        self._window = -(-longest // rounds)
        key = randomness.key(order.seed, "lanes", number) if order.shuffle else None
        self._lanes = (
            ShardGroups(counts, self._lengths, self._window, key)
            if isinstance(counts, ByShard) and rows
            else deal(counts if rows else [], self._lengths, rounds, key)
        )

    def windows(self, lane: int, first: int = 0) -> Iterator[Window]:
        """A lane's windows, from the one that holds its row `first`."""
        if first >= (length := int(self._lengths[lane])):
            return
        start = first - first % self._window if self.order.shuffle else first
        groups, parts = self._groups(lane, start), deque[Part]()
        while start < length:
            parts = parts or next(groups)
            if self.order.shuffle:
                rows = min(self._window, length - start)
                key = randomness.key(self.order.seed, "window", self._number, lane, start)
            else:
                rows, key = min(self.order.window, parts[0].rows), None
            taken = take(parts, rows)
            goes_on = parts and (parts[0].piece, parts[0].start) == (
                taken[-1].piece,
                taken[-1].stop,
            )
            follows, rest = key is None and start > 0, parts[0].rows if goes_on else 0
            yield Window(
                start, start + rows, taken, key, follows=follows, rest=rest, epoch=self._number
            )
            start += rows

    def _groups(self, lane: int, first: int) -> Iterator[deque[Part]]:
        if isinstance(self._lanes, ShardGroups):
            return self._lanes.of_lane(lane, first)
        take(parts := deque(self._lanes[lane]), first)
        return iter([parts])


class Steps:
    """Cuts the places from `start` up to `total` into steps.

    The last two, where they share their rows, are cut at a multiple of `together` if they can be.
    Unless they are `even`, the last one is just what is left, and may have no row for some ranks.
    """

    def __init__(
        self,
        start: int,
        total: int,
        batch_size: int,
        world_size: int,
        drop_last: bool,
        together: int = 1,
        even: bool = True,
    ) -> None:
        self._start = start
        self._world_size = world_size
        self._size = size = batch_size * world_size
        self._full, rest = divmod(total - start, size)
        if drop_last or not rest:
            last = []
        elif 2 * rest >= size or not self._full or not even:
            last = [rest]
        else:
            self._full -= 1
            half = (size + rest + 1) // 2
            rounded = -(-half // together) * together
            first = rounded if rounded <= min(size, size + rest - world_size) else half
            last = [first, size + rest - first]
        if even and last and last[-1] < world_size:
            raise UsageError(
                f"{counted(total - start, 'row')} cannot give each of {world_size:,} ranks the "
                f"same number of batches of at most {batch_size:,}, with none empty.\n"
                f"Pass drop_last=True to leave out the last {rest:,}, or for evaluation, "
                "even=False to let the ranks differ by a step."
            )
        self._last = last

    def __len__(self) -> int:
        return self._full + len(self._last)

    def of_rank(self, rank: int) -> int:
        """How many have rows for this rank."""
        is_short = self._last and (rank - self._start) % self._world_size >= self._last[-1]
        return len(self) - bool(is_short)

    def batch_sizes(self, steps: range, rank: int) -> list[int]:
        full, ranks = bisect_left(steps, self._full), self._world_size
        last = (
            each[(rank - each.start) % ranks :: ranks] for each in map(self.places, steps[full:])
        )
        return [self._size // ranks] * full + list(map(len, last))

    def places(self, step: int) -> range:
        start = self._start + min(step, self._full) * self._size
        if step < self._full:
            return range(start, start + self._size)
        start += sum(self._last[: step - self._full])
        return range(start, start + self._last[step - self._full])


class Share(NamedTuple):
    """What one lane gives to one rank's batch."""

    lane: int
    rows: range
    """In the lane."""
    slots: range
    """In the batch."""


def shares(places: range, rank: int, world_size: int, lanes: int) -> list[Share]:
    mine = places[(rank - places.start) % world_size :: world_size]
    common = gcd(lanes, world_size)
    served, stride = lanes // common, world_size // common
    found = []
    for slot, place in enumerate(mine[:served]):
        slots = range(slot, len(mine), served)
        row, lane = divmod(place, lanes)
        found.append(Share(lane, range(row, row + len(slots) * stride, stride), slots))
    return found
