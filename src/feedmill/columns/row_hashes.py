"""A 128-bit hash of each row's values, whatever their type and however Arrow lays them out.

A flat value's is XXH3's of its bytes, and a null's is 0. A list's or a struct's is XXH3's of its
members' hashes, so ("ab", "c") and ("a", "bc") differ. Only hashes of one type can be compared.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from feedmill import _native
from feedmill.columns import nested, picking
from feedmill.columns.nested import Offsets

Hashes = npt.NDArray[np.uint64]
"""Two words for each row."""

_HASH_BYTES = 16


def of_columns(columns: Sequence[pa.Array]) -> Hashes:
    each = list(map(_of_values, columns))
    return each[0] if len(each) == 1 else _side_by_side(each)


def of_runs(hashes: Hashes, offsets: Offsets) -> Hashes:
    """One hash for each run of these, in their order."""
    return _of_spans(hashes, offsets * _HASH_BYTES)


def _of_values(array: pa.Array) -> Hashes:
    array = nested.without_views(array)
    if isinstance(kind := array.type, pa.BaseExtensionType):
        return _of_values(array.storage)
    if pa.types.is_union(kind) and len(array):
        return _of_union(array)
    if array.null_count == len(array):
        return np.zeros((len(array), 2), np.uint64)
    if pa.types.is_dictionary(kind):
        hashes = _of_entries(array.dictionary, array.indices.fill_null(0).to_numpy())
    elif pa.types.is_struct(kind) and kind.num_fields:
        hashes = _side_by_side(list(map(_of_values, nested.fields_of(array))))
    elif pa.types.is_struct(kind):
        hashes = np.ones((len(array), 2), np.uint64)
    elif nested.has_items(kind):
        hashes = _of_lists(*nested.list_parts(array))
    elif _has_fixed_width(kind):
        hashes = _of_fixed_width(array, np.arange(len(array) + 1))
    else:
        is_large = pa.types.is_large_string(kind) or pa.types.is_large_binary(kind)
        _, ends, data = array.buffers()
        offsets = _numbers(ends, "i8" if is_large else "i4", array.offset, len(array) + 1)
        hashes = _of_spans(data or b"", offsets)
    if array.null_count:
        hashes[np.asarray(array.is_null())] = 0
    return hashes


def _of_entries(entries: pa.Array, places: npt.NDArray[np.integer]) -> Hashes:
    """Each is hashed once, and a short batch does not pay for the whole of a long dictionary."""
    if len(entries) > len(places):
        used, places = np.unique(places, return_inverse=True)
        entries = picking.take(entries, nested.array_of(used))
    return _of_values(entries).take(places, axis=0)


def _of_lists(offsets: Offsets, items: pa.Array) -> Hashes:
    if not _has_fixed_width(items.type) or not items.type.bit_width:
        return of_runs(_of_values(items), offsets)
    # Token ids are hashed as they lie, and not one by one.
    hashes = _of_fixed_width(items, offsets)
    if items.null_count:
        has_null = np.diff(nested.offsets_of(np.asarray(items.is_null()))[offsets]) > 0
        # Inverted, so that no list of numbers can spell the same bytes.
        hashes[has_null] = ~of_runs(_of_values(items), offsets)[has_null]
    return hashes


def _of_union(array: pa.Array) -> Hashes:
    kind, buffers = array.type, array.buffers()
    codes = _numbers(buffers[1], "i1", array.offset, len(array))
    places = np.arange(len(array))
    if kind.mode == "dense":
        places = _numbers(buffers[2], "i4", array.offset, len(array))
    members = np.zeros((len(array), 2), np.uint64)
    for index, code in enumerate(kind.type_codes):
        members[codes == code] = _of_entries(array.field(index), places[codes == code])
    hashes = _side_by_side([members, codes.astype(np.uint64)[:, None]])
    hashes[~members.any(axis=1)] = 0
    return hashes


def _has_fixed_width(kind: pa.DataType) -> bool:
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    others = (pa.types.is_boolean, pa.types.is_temporal, pa.types.is_fixed_size_binary)
    return bool(is_number or any(test(kind) for test in others))


def _of_fixed_width(values: pa.Array, offsets: Offsets) -> Hashes:
    """Of each run of values. That of a run with a null means nothing."""
    if pa.types.is_boolean(values.type):
        values = values.cast(pa.uint8())
    width = values.type.byte_width
    data = _numbers(values.buffers()[1], "u1", values.offset * width, len(values) * width)
    if pa.types.is_floating(values.type):
        # Adding 0 makes -0.0 into 0.0.
        with np.errstate(invalid="ignore"):
            data = data.view(f"f{width}") + 0
            data[np.isnan(data)] = np.nan
    return _of_spans(data, offsets * width)


def _side_by_side(columns: Sequence[Hashes]) -> Hashes:
    rows = np.concatenate(columns, axis=1)
    return _of_spans(rows, np.arange(len(rows) + 1) * rows.shape[1] * rows.itemsize)


def _numbers(buffer: pa.Buffer, dtype: str, first: int, count: int) -> npt.NDArray[Any]:
    return np.frombuffer(buffer, dtype, first + count)[first:] if count else np.zeros(0, dtype)


def _of_spans(data: object, offsets: Offsets) -> Hashes:
    hashes = np.empty((len(offsets) - 1, 2), np.uint64)
    _native.xxh3_128(data, np.ascontiguousarray(offsets, np.int64), hashes)
    return hashes
