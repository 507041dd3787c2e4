"""The least and greatest value of some columns in one write, by which `where` passes over it."""

import threading
from collections.abc import Container, Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedmill.columns import nested
from feedmill.columns.bounds import Bounds

Ranges = dict[str, list[Any]]
"""By column: the two ends, or None where all is null, and whether any is. No value lies outside."""

_MOST_COLUMNS = 16
_LONGEST_TEXT = 64


def columns_for(schema: pa.Schema, ids: Container[str]) -> list[str]:
    """Those that may tell a day. It is mostly the first, or as a folder's value, the last."""
    found = [each.name for each in schema if _has_range(each.type) and each.name not in ids]
    times = [name for name in found if pa.types.is_temporal(schema.field(name).type)]
    from_ends = (name for pair in zip(found[::-1], found, strict=True) for name in pair)
    return list(dict.fromkeys([*times, *from_ends]))[:_MOST_COLUMNS]


class RangeFinder:
    """Goes on from `so_far`, of earlier rows. Many threads may add to it."""

    def __init__(self, columns: Sequence[str], so_far: Iterable[Ranges]) -> None:
        self.found = joined([{name: [None, None, False] for name in columns}, *so_far])
        self._lock = threading.Lock()

    def add(self, batch: pa.RecordBatch) -> None:
        own = {name: each for name in self.found if (each := _range_of(batch.column(name)))}
        with self._lock:
            self.found = joined([self.found, own])


def joined(parts: Sequence[Ranges]) -> Ranges:
    """Of the columns that all have."""
    found = {}
    for name in parts[0] if parts else ():
        if all(name in each for each in parts):
            ends = [end for each in parts for end in each[name][:2] if end is not None]
            has_nulls = any(each[name][2] for each in parts)
            found[name] = [min(ends, default=None), max(ends, default=None), has_nulls]
    return found


def as_bounds(writes: Sequence[Ranges], column: pa.Field) -> Bounds:
    kind = column.type
    if not _has_range(kind):
        return Bounds.unknown(kind, len(writes))
    least, most, has_nulls = zip(*(e.get(column.name, [None] * 3) for e in writes), strict=True)
    is_known = np.array([each is not None for each in has_nulls])
    has_ends = np.array([each is not None for each in least])
    is_single = has_ends & np.array([a == b for a, b in zip(least, most, strict=True)])
    is_text = nested.is_text(kind)
    stored, wanted = (
        (pa.large_string(), pa.large_binary()) if is_text else (_as_integers(kind), kind)
    )
    low, high = (pa.array(each, stored).view(wanted) for each in (least, most))
    may_be_null = ~is_known | np.array(has_nulls, bool)
    return Bounds(kind, low, high, is_single, has_ends | ~is_known, may_be_null)


def _has_range(kind: pa.DataType) -> bool:
    tests = pa.types.is_integer, pa.types.is_date, pa.types.is_timestamp
    return kind in (pa.string(), pa.large_string()) or any(test(kind) for test in tests)


def _as_integers(kind: pa.DataType) -> pa.DataType:
    return kind if pa.types.is_integer(kind) else pa.type_for_alias(f"int{kind.bit_width}")


def _range_of(array: pa.Array) -> list[Any] | None:
    if not nested.is_text(array.type):
        array = array.view(_as_integers(array.type))
    # Text is slow to compare, so only a column that looks constant is followed.
    elif len(array) and not array[0].equals(array[-1]):
        return None
    try:
        ends = list(pc.min_max(array).as_py().values())
    except UnicodeDecodeError:
        return None
    is_long = any(isinstance(end, str) and len(end) > _LONGEST_TEXT for end in ends)
    return None if is_long else [*ends, array.null_count > 0]
