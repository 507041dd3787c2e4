"""Deals a large dataset in two levels, since no rank could hold the counts of all its pieces.

Shards are dealt to the lanes as pieces otherwise are. A lane is then cut into groups of a few dozen
shards, and a group's pieces are dealt to its windows when the lane gets there. A saved state rests
on this order, so any change to it needs a new state version.
"""

from collections import deque
from collections.abc import Iterator

import numpy as np

from feedmill.columns.nested import Offsets
from feedmill.loader.dealing import Part, deal, take
from feedmill.runtime import randomness
from feedmill.sources.by_shard import ByShard

_SHARDS_A_GROUP = 64


class ShardGroups:
    """Lanes of these `lengths`. With no key, they hold the rows in order."""

    def __init__(self, counts: ByShard, lengths: Offsets, window: int, key: int | None) -> None:
        self._counts, self._window, self._key = counts, window, key
        longest, rows = int(lengths[0]), int(counts.totals.sum())
        groups = -(-longest * int(np.count_nonzero(counts.totals)) // (_SHARDS_A_GROUP * rows))
        # Whole windows, so that none spans two groups.
        self._rows = window * -(-longest // (window * groups))
        self._lanes = deal(counts.totals, lengths, -(-longest // self._rows), key)

    def of_lane(self, lane: int, first: int) -> Iterator[deque[Part]]:
        """Each group's parts of pieces, from the lane's row `first` on."""
        if self._key is None:
            return self._in_order(lane, first)
        return self._shuffled(lane, first, self._key)

    def _in_order(self, lane: int, first: int) -> Iterator[deque[Part]]:
        """Here a window holds one piece, so a group need not span one."""
        take(shards := deque(self._lanes[lane]), first)
        while shards:
            group = [shards.popleft() for _ in range(min(len(shards), _SHARDS_A_GROUP))]
            yield deque(self._pieces_of(group))

    def _shuffled(self, lane: int, first: int, key: int) -> Iterator[deque[Part]]:
        shards, start = deque(self._lanes[lane]), first - first % self._rows
        take(shards, start)
        while group := take(shards, self._rows):
            parts = deque(self._dealt(group, randomness.key(key, lane, start)))
            take(parts, max(0, first - start))
            yield parts
            start += self._rows

    def _dealt(self, shards: list[Part], key: int) -> list[Part]:
        parts = sorted(self._pieces_of(shards))
        counts = [part.rows for part in parts]
        windows = -(-sum(counts) // self._window)
        return [parts[each.piece] for each in deal(counts, [sum(counts)], windows, key)[0]]

    def _pieces_of(self, shards: list[Part]) -> Iterator[Part]:
        fetched = self._counts.of_shards([part.piece for part in shards])
        for (shard, start, stop), counts in zip(shards, fetched, strict=True):
            pieces = enumerate(counts, int(self._counts.firsts[shard]))
            whole = deque(Part(piece, 0, rows) for piece, rows in pieces if rows)
            take(whole, start)
            yield from take(whole, stop - start)
