"""`deal` as it was when states of version 1 were first saved. It never changes."""

import heapq
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Self

from feedmill.loader.dealing import Part, take
from feedmill.runtime import randomness


def deal(
    counts: Sequence[int], lengths: Sequence[int], rounds: int, key: int | None
) -> list[list[Part]]:
    pieces = [Part(piece, 0, rows) for piece, rows in enumerate(counts) if rows]
    if key is None or not pieces:
        return _levelled([pieces] + [[] for _ in lengths[1:]], lengths)

    rounds = min(rounds, len(pieces))
    middle = len(pieces) // 2 // rounds * rounds
    ends = randomness.key(key, "ends")
    low = _Hands(rounds, ends).deal(pieces[:middle])
    high = _Hands(rounds, ends).deal(pieces[middle:][::-1])
    lanes = _Hands(len(lengths), randomness.key(key, "lanes"))
    for first, second in zip(low.hands, high.hands, strict=True):
        lanes.deal(first[::-1] + second)
    return _levelled(lanes.hands, lengths)


class _Hands:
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
        self._deals += 1
        count = len(pieces)
        luck = randomness.permutation(count, randomness.key(self._key, self._deals)).tolist()
        for start in range(0, count, len(self.hands)):
            stretch = pieces[start : start + len(self.hands)]
            if (self._deals, start) == (1, 0):
                yield stretch
                continue
            sizes = [piece.rows for piece in stretch]
            blur = max(sizes) - min(sizes) + 1
            scores = [rows * count + luck[i] * blur for i, rows in enumerate(sizes, start)]
            yield [piece for _, piece in sorted(zip(scores, stretch, strict=True), reverse=True)]


def _levelled(hands: list[list[Part]], lengths: Sequence[int]) -> list[list[Part]]:
    spare: deque[Part] = deque()
    lanes = []
    for hand, length in zip(hands, lengths, strict=True):
        parts = deque(hand)
        lanes.append(take(parts, length))
        spare += parts
    for lane, length in zip(lanes, lengths, strict=True):
        lane += take(spare, length - sum(part.rows for part in lane))
    return lanes
