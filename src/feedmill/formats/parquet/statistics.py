"""The bounds that a Parquet footer gives for a column's row groups, where they can be trusted."""

import json
import re
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from feedmill.columns import nested
from feedmill.columns.bounds import Bounds
from feedmill.columns.condition import type_at
from feedmill.columns.fields import Path
from feedmill.formats.parquet import thrift
from feedmill.formats.parquet.places import Places, serialized

# Field ids from parquet.thrift.
_OLD_MOST, _OLD_LEAST, _NULLS, _MOST, _LEAST, _IS_MOST_EXACT = 1, 2, 3, 5, 6, 7
_CODES = {"BOOLEAN": "?", "INT32": "i", "INT64": "q", "FLOAT": "f", "DOUBLE": "d"}
_UNITS = {"milliseconds": "ms", "microseconds": "us", "nanoseconds": "ns"}
_NEWEST = (1 << 30,)

_Ends = tuple[float, float] | tuple[bytes, bytes]


class _Leaf(NamedTuple):
    kind: pa.DataType
    """The type that its bounds are in."""
    code: str
    """For `struct`, or empty where they are strings of bytes."""

    @property
    def is_signed(self) -> bool:
        """Old writers compared everything so, and let a NaN spoil the bounds of floats."""
        return self.code in ("?", "i", "q")


def bounds_in(
    metadata: pq.FileMetaData, places: Places, paths: Sequence[Path]
) -> dict[Path, Bounds]:
    """For the row groups that have rows. A field of which the footer says nothing is left out."""
    counts = [metadata.row_group(at).num_rows for at in range(metadata.num_row_groups)]
    groups = [at for at, rows in enumerate(counts) if rows]
    rows, footer, found = np.array(list(filter(None, counts))), serialized(metadata), {}
    for path in paths:
        kind, number = type_at(path, places.schema), places.leaf_at(path)
        if (
            kind is None
            or number is None
            or (stored := places.stored.column(number)).max_repetition_level
        ):
            continue
        arrow = _arrow_version(metadata)
        # Until then, Arrow's statistics missed some of a dictionary's values and nulls.
        if arrow < (12,) and nested.holds(places.schema.field(path[0]).type, types.is_dictionary):
            continue
        chunks = [places.place(group, number) for group in groups]
        stated = [
            thrift.decode(footer, each.statistics) if each.statistics else {} for each in chunks
        ]
        leaf = _leaf(stored, kind)
        # Until then, it misjudged floats beside a NaN, and decimals of either sign.
        if leaf and arrow < (4,) and (types.is_floating(kind) or types.is_decimal(kind)):
            leaf = None
        bounds = Bounds.unknown(kind, len(groups))
        if leaf and chunks:
            ends = [_ends(each, leaf, bool(chunks[0].has_order)) for each in stated]
            bounds = _bounds(ends, leaf).cast(kind)
        # Writers differ on whether a null struct counts.
        if len(path) == 1:
            nulls = np.array([_field(each, _NULLS, thrift.I64, -1) for each in stated])
            # Some have counted none where they meant that they had not counted.
            has_ends = ~np.array(bounds.least.is_null())
            bounds = bounds._replace(
                has_values=(nulls != rows) | has_ends,
                has_nulls=((nulls != 0) | ~has_ends) & (stored.max_definition_level > 0),
            )
        found[path] = bounds
    return found


def _arrow_version(metadata: pq.FileMetaData) -> tuple[int, ...]:
    """Of the writer, or the newest if it was not Arrow."""
    try:
        found = re.match(r"parquet-cpp(?:-arrow)? version (\d{1,9})", metadata.created_by)
    except UnicodeDecodeError:
        return (0,)
    return (int(found[1]),) if found else _NEWEST


def _leaf(stored: pq.ColumnSchema, kind: pa.DataType) -> _Leaf | None:
    """None where Parquet gives the values no order, as for INT96, or another than Arrow does."""
    code, logical = _CODES.get(stored.physical_type, ""), stored.logical_type.type
    if isinstance(kind, pa.BaseExtensionType):
        return None
    if not code:
        is_bytes = nested.is_text(kind) or nested.is_binary(kind)
        is_ordered = types.is_decimal(kind) or (is_bytes and logical in ("NONE", "STRING", "ENUM"))
        return _Leaf(kind, "") if is_ordered else None
    if logical in ("TIMESTAMP", "TIME"):
        unit = _UNITS[json.loads(stored.logical_type.to_json())["timeUnit"]]
        if types.is_timestamp(kind):
            return _Leaf(pa.timestamp(unit, kind.tz), code)
        return _Leaf(pa.time32(unit) if unit == "ms" else pa.time64(unit), code)
    if logical == "DATE":
        return _Leaf(pa.date32(), code)
    if types.is_integer(kind):
        is_unsigned, bits = types.is_unsigned_integer(kind), 8 * struct.calcsize(f"<{code}")
        own = pa.type_for_alias(f"{'u' * is_unsigned}int{bits}")
        return _Leaf(own, code.upper() if is_unsigned else code)
    tests = types.is_boolean, types.is_floating, types.is_decimal, types.is_duration
    return _Leaf(kind, code) if any(test(kind) for test in tests) else None


def _field(stated: thrift.Struct, number: int, kind: int, default: object = None) -> object:
    found, value = stated.get(number, (None, None))
    return value if found == kind else default


def _ends(stated: thrift.Struct, leaf: _Leaf, has_order: bool) -> _Ends | None:
    choices = [(_LEAST, _MOST)] * has_order + [(_OLD_LEAST, _OLD_MOST)] * leaf.is_signed
    pairs = ([_field(stated, number, thrift.BINARY) for number in pair] for pair in choices)
    match next((pair for pair in pairs if None not in pair), None):
        case [bytes(least), bytes(most)]:
            pass
        case _:
            return None
    if leaf.code:
        if not len(least) == len(most) == struct.calcsize(f"<{leaf.code}"):
            return None
        low, high = struct.unpack(f"<2{leaf.code}", least + most)
    elif types.is_decimal(leaf.kind):
        if not least or not most:
            return None
        low, high = (int.from_bytes(each, signed=True) for each in (least, most))
    elif _field(stated, _IS_MOST_EXACT, thrift.TRUE) is not None:
        low, high = least, most
    # A writer that cuts the largest should raise it, and not all do.
    elif nested.is_text(leaf.kind):
        low, high = least, most + b"\xff"
    elif start := most.rstrip(b"\xff"):
        low, high = least, start[:-1] + bytes([start[-1] + 1])
    else:
        return None
    if types.is_decimal(leaf.kind) and max(abs(low), abs(high)) >= 10**leaf.kind.precision:
        return None
    # Not so for a NaN, nor where unsigned values were compared as signed.
    return (low, high) if low <= high else None


def _bounds(ends: Sequence[_Ends | None], leaf: _Leaf) -> Bounds:
    least, most = (_array([each and each[side] for each in ends], leaf) for side in (0, 1))
    # Bounds leave out NaN, and the sign of a zero.
    is_exact = not types.is_floating(leaf.kind)
    is_single = np.array([is_exact and each is not None and each[0] == each[1] for each in ends])
    unknown = Bounds.unknown(leaf.kind, len(ends))
    return unknown._replace(least=least, most=most, is_single=is_single)


def _array(values: list[object], leaf: _Leaf) -> pa.Array:
    kind = leaf.kind
    if types.is_decimal(kind):
        width = kind.byte_width
        units = [
            n.to_bytes(width, "little", signed=True) if isinstance(n, int) else None for n in values
        ]
        return pa.array(units, pa.binary(width)).view(kind)
    if not leaf.code:
        return pa.array(values, pa.large_binary())
    return pa.array(values, pa.from_numpy_dtype(np.dtype(leaf.code))).view(kind)
