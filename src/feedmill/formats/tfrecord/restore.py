"""Gives decoded features back the Arrow types that their columns had: the writer in reverse."""

from collections.abc import Iterator
from decimal import Decimal
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedmill.columns import casting, nested, picking
from feedmill.errors import RowError, counted, quoted
from feedmill.formats.tfrecord.layout import is_fixed_size


def column_of(kind: pa.DataType, features: Iterator[pa.Array], name: str) -> pa.Array:
    """Takes as many of `features` as the layout makes of `kind`. Raises RowError, with any row."""
    plain = nested.unwrapped_type(kind)
    if not pa.types.is_struct(plain):
        return _restored(next(features), kind, name)
    fields = [column_of(field.type, features, f"{name}.{field.name}") for field in plain]
    absent = reduce(pc.and_, (field.is_null() for field in fields))
    mask = absent if absent.true_count else None
    structs = pa.StructArray.from_arrays(fields, fields=list(plain), mask=mask)
    return casting.cast(structs, kind, name)


def _restored(array: pa.Array, kind: pa.DataType, name: str) -> pa.Array:
    if array.type == kind and not kind.num_fields:
        return array
    plain = nested.unwrapped_type(kind)
    if is_fixed_size(plain):
        return _fixed_size_lists(array, kind, name)
    if not nested.is_list(plain):
        return casting.cast(_values(array, plain, name), kind, name)
    validity, offsets = array.buffers()[:2]
    if pa.types.is_large_list(plain):
        offsets = array.offsets.cast(pa.int64()).buffers()[1]
    items = _restored(array.values, plain.value_type, name)
    lists = pa.Array.from_buffers(plain, len(array), [validity, offsets], children=[items])
    return casting.cast(lists, kind, name)


def _fixed_size_lists(array: pa.Array, kind: pa.DataType, name: str) -> pa.Array:
    """Fixed-size lists directly within each other were stored as one."""
    levels, counts = [kind], [1]
    while is_fixed_size(levels[-1]):
        plain = nested.unwrapped_type(levels[-1])
        levels.append(plain.value_type)
        counts.append(counts[-1] * plain.list_size)
    size = counts[-1]

    offsets = array.offsets.to_numpy()
    present = array.is_valid().to_numpy(zero_copy_only=False)
    if len(wrong := np.flatnonzero(np.diff(offsets) != present * size)):
        count = offsets[wrong[0] + 1] - offsets[wrong[0]]
        raise RowError(
            0,
            f"column {quoted(name)} has {counted(count, 'value')}, and {kind} holds {size:,}.\n"
            "Choose a type that holds them.",
        )
    items = _restored(array.values, levels[-1], name)
    if array.null_count and not len(items):
        items = pa.nulls(len(array) * size, items.type)
    elif array.null_count:
        # A null row takes room too. Real values fill it, since the items may not be nullable.
        items = picking.take(items, ((offsets[:-1] * present)[:, None] + np.arange(size)).ravel())
    for depth in reversed(range(len(levels) - 1)):
        validity = None if depth else array.buffers()[0]
        plain, length = nested.unwrapped_type(levels[depth]), len(array) * counts[depth]
        lists = pa.Array.from_buffers(plain, length, [validity], children=[items])
        items = casting.cast(lists, levels[depth], name)
    return items


def _values(array: pa.Array, kind: pa.DataType, name: str) -> pa.Array:
    if pa.types.is_null(kind):
        return pa.nulls(len(array))
    if pa.types.is_temporal(kind) or pa.types.is_uint64(kind):
        return array.view(kind)
    if pa.types.is_decimal(kind):
        return _decimals(array.cast(pa.float64()), kind, name)
    return casting.cast(array, kind, name)


def _decimals(floats: pa.Array, kind: pa.DataType, name: str) -> pa.Array:
    """As float32, 99999999.99 became 1e8, which its type cannot hold. It reads as the nearest."""
    limit = 10.0 ** (kind.precision - kind.scale)
    size = pc.abs(floats)
    rounded_out = pc.and_(pc.greater_equal(size, limit), pc.less(size, limit * (1 + 2**-23)))
    if not rounded_out.true_count:
        return _rounded(floats, kind, name)
    nines = (9,) * kind.precision
    most, least = (pa.scalar(Decimal((sign, nines, -kind.scale)), kind) for sign in (0, 1))
    inside = _rounded(pc.if_else(rounded_out, 0.0, floats), kind, name)
    return pc.if_else(rounded_out, pc.if_else(pc.less(floats, 0.0), least, most), inside)


def _rounded(floats: pa.Array, kind: pa.DataType, name: str) -> pa.Array:
    """To the type's places, since the float32 of 0.1 is 0.100000001."""
    try:
        return floats.cast(kind)
    except pa.ArrowInvalid:
        return casting.cast(floats, kind, name)
