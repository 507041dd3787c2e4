"""INT96, the timestamp of Spark and Hive: a day and its nanoseconds, wider than any Arrow type.

pyarrow wraps a value that the chosen unit cannot hold, and cuts digits below the unit, both in
silence. So the values are surveyed first. Milliseconds hold every day, and nanoseconds every digit.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from feedmill.errors import FeedmillError, quoted

Repairs = dict[str, dict[int, int]]
"""By column, the microseconds that pyarrow gives, and those that the writer meant."""

_LAST_NANOSECOND_MS = 2**63 // 10**6 - 1
_LAST_MICROSECOND_MS = 2**63 // 10**3 - 1
_MICROSECONDS_A_DAY = 86_400 * 10**6


@dataclass
class Int96Findings:
    beyond_nanoseconds: str | None = None
    """A file and column with a value outside the years 1678 to 2261."""
    finer_than_microseconds: str | None = None
    repairs: Repairs = field(default_factory=dict)


def survey(
    name: str, leaves: Sequence[int], read: Callable[[str, int], Iterator[pa.RecordBatch]]
) -> Int96Findings:
    found = Int96Findings()
    for leaf in leaves:
        for coarse, fine in zip(read("ms", leaf), read("ns", leaf), strict=True):
            column = coarse.schema.field(0)
            place = f"{name}, column {quoted(column.name)}"
            millis = _integers(coarse.column(0))
            # Both sides wrap alike, so the difference is exact.
            nanos = _integers(fine.column(0)) - millis * 10**6
            overflowed = np.abs(millis) > _LAST_MICROSECOND_MS
            if (np.abs(millis) > _LAST_NANOSECOND_MS).any():
                found.beyond_nanoseconds = place
            if (nanos[~overflowed] % 1000).any():
                found.finer_than_microseconds = place
            for ms, ns in zip(millis[overflowed].tolist(), nanos[overflowed].tolist(), strict=True):
                meant = _undo_spark_overflow(ms, ns) if column.type.num_fields == 0 else None
                if meant is None:
                    raise FeedmillError(
                        f"{place}: a timestamp lies outside any range that Arrow can hold.\n"
                        "Correct the value, or export the file again without the column."
                    )
                found.repairs.setdefault(column.name, {})[_wrapped(ms * 1000 + ns // 1000)] = meant
    return found


def choose_unit(surveys: Sequence[Int96Findings]) -> str:
    beyond = next(filter(None, (each.beyond_nanoseconds for each in surveys)), None)
    finer = next(filter(None, (each.finer_than_microseconds for each in surveys)), None)
    if beyond and finer:
        raise FeedmillError(
            f"{beyond} has timestamps too far off for nanoseconds, and {finer} has digits that "
            "microseconds would lose.\nExport them again, with timestamps in one of those units."
        )
    return "us" if beyond else "ns"


def repair(batch: pa.RecordBatch, repairs: Repairs) -> pa.RecordBatch:
    for name in repairs.keys() & batch.schema.names if repairs else ():
        index = batch.schema.get_field_index(name)
        column = batch.column(index)
        wrong = pa.array(repairs[name].keys(), column.type)
        meant = pa.array(repairs[name].values(), column.type).take(pc.index_in(column, wrong))
        batch = batch.set_column(index, name, pc.coalesce(meant, column))
    return batch


def _undo_spark_overflow(millis: int, nanos: int) -> int | None:
    """Spark's own sum wraps after the year 287,000, and it stores a negative day and time."""
    # pyarrow took both for unsigned. Spark has no digits below a microsecond, so the time was
    # negative just where the nanoseconds show the remainder of 2**64.
    unsigned_ns = millis * 10**6 + nanos
    micros, rest = divmod(unsigned_ns - (2**64 if unsigned_ns % 1000 else 0), 1000)
    micros -= 2**32 * _MICROSECONDS_A_DAY
    return _wrapped(micros) if not rest and -(2**64) < micros < -(2**63) else None


def _wrapped(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def _integers(array: pa.Array) -> npt.NDArray[np.int64]:
    """The timestamps at the bottom of a column that was read for one leaf."""
    while array.type.num_fields:
        array = array.field(0) if pa.types.is_struct(array.type) else array.values
    integers: npt.NDArray[np.int64] = array.drop_null().view(pa.int64()).to_numpy()
    return integers
