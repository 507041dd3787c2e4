"""Deals pieces into lanes, so that every window is a fair sample even of sorted data.

A round is the windows that the lanes have open at one time. Each round gets a piece from every
stretch of the dataset, and shares them among the lanes in the same way. The loops are in
native/rows/dealing.cpp, since a trillion tokens are a quarter of a million pieces.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from feedmill import _native
from feedmill.runtime import randomness

Counts = Sequence[int] | npt.NDArray[np.integer]


class Part(NamedTuple):
    """Rows `start` up to `stop` of a piece."""

    piece: int
    start: int
    stop: int

    @property
    def rows(self) -> int:
        return self.stop - self.start


class Lanes:
    """Each lane's parts, made when they are asked for, since a rank needs few lanes."""

    def __init__(self, parts: bytes, starts: bytes) -> None:
        self._parts = np.frombuffer(parts, np.int64).reshape(-1, len(Part._fields))
        self._starts = np.frombuffer(starts, np.int64)

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, lane: int) -> list[Part]:
        parts = self._parts[self._starts[lane] : self._starts[lane + 1]]
        return list(map(Part._make, parts.tolist()))

    def __iter__(self) -> Iterator[list[Part]]:
        return (self[lane] for lane in range(len(self)))


def deal(counts: Counts, lengths: Counts, rounds: int, key: int | None) -> Lanes:
    """Lanes of exactly these lengths. With no key, they hold the rows in order.

    A lane cuts at most one piece, since the rows before a cut must be decoded to reach it.
    """
    rows, wanted = (np.ascontiguousarray(each, np.int64) for each in (counts, lengths))
    ends, lanes = [], []
    if key is not None and (rounds := min(rounds, int(np.count_nonzero(rows)))):
        ends, lanes = _keys(key, "ends", 1), _keys(key, "lanes", rounds)
    return Lanes(*_native.deal_lanes(rows.data, wanted.data, ends, lanes))


def take(parts: deque[Part], rows: int) -> list[Part]:
    """Removes and returns the first `rows` rows, or all that there are."""
    taken = []
    while rows and parts:
        part = parts.popleft()
        if part.rows > rows:
            parts.appendleft(part._replace(start=part.start + rows))
            part = part._replace(stop=part.start + rows)
        taken.append(part)
        rows -= part.rows
    return taken


def _keys(key: int, purpose: str, deals: int) -> list[int]:
    """One that seats the hands, and then one for each deal to them."""
    seats = randomness.key(key, purpose)
    return [seats, *(randomness.key(seats, number) for number in range(1, deals + 1))]
