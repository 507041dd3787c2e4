"""Deals pieces into lanes, so that every window is a fair sample even of sorted data.

A round is the windows that the lanes have open at one time. Each round gets a piece from every
stretch of the dataset, and shares them among the lanes in the same way.
"""

import heapq
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

from feedmill.runtime import randomness


class Part(NamedTuple):
    """Rows `start` up to `stop` of a piece."""

    piece: int
    start: int
    stop: int

    @property
    def rows(self) -> int:
        return self.stop - self.start


def deal(
    counts: Sequence[int], lengths: Sequence[int], rounds: int, key: int | None
) -> list[list[Part]]:
    """Lanes of exactly these lengths. With no key, they hold the rows in order.

    A lane cuts at most one piece, since the rows before a cut must be decoded to reach it.
    """
    pieces = [Part(piece, 0, rows) for piece, rows in enumerate(counts) if rows]
    if key is None or not pieces:
        return _levelled([pieces] + [[] for _ in lengths[1:]], lengths)

    rounds = min(rounds, len(pieces))
    # Hands are dealt from both ends and come out uneven in the middle, which is also where a window
    # may gain or lose a piece at its edge. A middling piece hardly moves the window's mean.
    middle = len(pieces) // 2 // rounds * rounds
    # Both ends have one key, so that a hand's outermost pieces mirror each other. In sorted data
    # they are the tails, where the pieces of one stretch differ the most, and so they cancel.
    ends = randomness.key(key, "ends")
    low = _Hands(rounds, ends).deal(pieces[:middle])
    high = _Hands(rounds, ends).deal(pieces[middle:][::-1])
    lanes = _Hands(len(lengths), randomness.key(key, "lanes"))
    for first, second in zip(low.hands, high.hands, strict=True):
        lanes.deal(first[::-1] + second)
    return _levelled(lanes.hands, lengths)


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


class _Hands:
    """Each gets one piece from every stretch, and the emptier ones tend to get the larger."""

    def __init__(self, count: int, key: int) -> None:
        self.hands: list[list[Part]] = [[] for _ in range(count)]
        self._key = key
        self._deals = 0
        seats = randomness.permutation(count, key).tolist()
        self._emptiest = [(0, turn, seat) for turn, seat in enumerate(seats)]

    def deal(self, pieces: list[Part]) -> Self:
        if len(self.hands) == 1:
            self.hands[0] += pieces
            return self
        for stretch in self._stretches(pieces):
            takers = [heapq.heappop(self._emptiest) for _ in stretch]
            for piece, (rows, turn, seat) in zip(stretch, takers, strict=True):
                self.hands[seat].append(piece)
                heapq.heappush(self._emptiest, (rows + piece.rows, turn, seat))
        return self

    def _stretches(self, pieces: list[Part]) -> Iterator[list[Part]]:
        """Each from large to small, blurred by as much as their sizes differ, so epochs vary."""
        self._deals += 1
        count = len(pieces)
        luck = randomness.permutation(count, randomness.key(self._key, self._deals)).tolist()
        for start in range(0, count, len(self.hands)):
            stretch = pieces[start : start + len(self.hands)]
            if (self._deals, start) == (1, 0):
                # The hands are all empty, and their seats are random already.
                yield stretch
                continue
            sizes = [piece.rows for piece in stretch]
            blur = max(sizes) - min(sizes) + 1
            scores = [rows * count + luck[i] * blur for i, rows in enumerate(sizes, start)]
            yield [piece for _, piece in sorted(zip(scores, stretch, strict=True), reverse=True)]


def _levelled(hands: list[list[Part]], lengths: Sequence[int]) -> list[list[Part]]:
    """Moves the last rows of hands that are too long to the ends of those that are too short."""
    spare: deque[Part] = deque()
    lanes = []
    for hand, length in zip(hands, lengths, strict=True):
        parts = deque(hand)
        lanes.append(take(parts, length))
        spare += parts
    for lane, length in zip(lanes, lengths, strict=True):
        lane += take(spare, length - sum(part.rows for part in lane))
    return lanes
