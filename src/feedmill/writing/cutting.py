"""Cuts a run of rows into shards, and shards into blocks.

Every cut depends on the rows' sizes since the shard began, and on nothing else. So the same shard
comes out whatever the batches were, and a task can resume at any shard.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from feedmill.columns.nested import Offsets
from feedmill.formats.contract import Rows

_NO_LIMIT = 2**62


class ShardBlock(NamedTuple):
    parts: Sequence[Rows]
    ends_shard: bool


@dataclass(frozen=True)
class Limit:
    """The most that one shard holds. A row that alone is larger gets a shard to itself."""

    rows: int = _NO_LIMIT
    bytes: int = _NO_LIMIT
    uncounted_row_bytes: int = 0
    """What each row takes that does not count towards `bytes`."""

    def room(self, rows: Rows, held_rows: int, held_bytes: int) -> int:
        """How many of `rows` fit in a shard that already has `held_rows` and `held_bytes`."""
        counted = rows.offsets
        if self.uncounted_row_bytes:
            counted = counted - self.uncounted_row_bytes * np.arange(len(counted))
        left = min(self.bytes, _NO_LIMIT) - held_bytes + self.uncounted_row_bytes * held_rows
        fit = _search(bisect_right, counted, left) - 1
        return min(max(fit, 0 if held_rows else 1), self.rows - held_rows)


def _search(bisect: Callable[..., int], offsets: Offsets, from_first: int) -> int:
    """Not np.searchsorted, which hands the GIL over."""
    return bisect(view := offsets.data, view[0] + from_first)


def cut(stream: Iterable[Rows], limits: Iterable[Limit], block_bytes: int) -> Iterator[ShardBlock]:
    """Takes no rows past the last limit. A shard is empty only where its limit is 0 rows."""
    pending = filter(len, stream)
    rows: Rows | None = None
    for limit in limits:
        parts: list[Rows] = []
        shard_rows = shard_bytes = filled = 0
        while shard_rows < limit.rows and (rows := rows or next(pending, None)):
            if not (fit := limit.room(rows, shard_rows, shard_bytes)):
                break
            if filled >= block_bytes:
                yield ShardBlock(parts, ends_shard=False)
                parts, filled = [], 0
            fills_block = _search(bisect_left, rows.offsets, block_bytes - filled)
            count = min(fit, fills_block, len(rows))
            if count == len(rows):
                part, rows = rows, None
            else:
                part, rows = rows.slice(0, count), rows.slice(count, len(rows))
            parts.append(part)
            shard_rows += count
            shard_bytes += (nbytes := part.nbytes)
            filled += nbytes
        if not parts and limit.rows:
            return
        yield ShardBlock(parts, ends_shard=True)
