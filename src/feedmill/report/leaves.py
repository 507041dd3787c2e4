"""From an array of any type to the plain ones that can be sketched, and from keys to values."""

import codecs
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from feedmill.columns import display, nested
from feedmill.columns.buffers import validity
from feedmill.report.sketch import Keys, Leaf, Value

_DIGITS_IN_INT64 = 18


def is_string(kind: pa.DataType) -> bool:
    return nested.is_text(kind) or nested.is_binary(kind)


def is_moment(kind: pa.DataType) -> bool:
    return bool(pa.types.is_temporal(kind)) and not pa.types.is_interval(kind)


def is_wide_decimal(kind: pa.DataType) -> bool:
    return bool(pa.types.is_decimal(kind) and kind.precision > _DIGITS_IN_INT64)


def is_plain(kind: pa.DataType) -> bool:
    return display.is_number(kind) or is_string(kind) or bool(pa.types.is_boolean(kind))


def has_values(kind: pa.DataType) -> bool:
    return is_plain(kind) or is_moment(kind) or bool(pa.types.is_decimal(kind))


def splitter(schema: pa.Schema) -> Callable[[pa.RecordBatch], list[Leaf]]:
    return partial(_split_batch, [is_plain(field.type) for field in schema])


def _split_batch(plain: Sequence[bool], batch: pa.RecordBatch) -> list[Leaf]:
    leaves = []
    for column, as_it_is in zip(batch.columns, plain, strict=True):
        leaves += [column] if as_it_is else _split(column)
    return leaves


def _split(array: pa.Array) -> list[Leaf]:
    """In the order in which statistics.describe takes their sketches."""
    if pa.types.is_dictionary(array.type) and is_string(array.type.value_type):
        entries = array.dictionary
        # The kernel sorts the entries, which pays only where they are few.
        if 8 * len(entries) < len(array) and not entries.null_count:
            indices = array.indices
            return [(indices if indices.type == pa.int32() else indices.cast(pa.int32()), entries)]
    array = nested.unwrapped(array)
    kind = array.type
    if is_plain(kind):
        return [array]
    if is_moment(kind):
        return [array.view(_integer_like(kind))]
    if pa.types.is_decimal(kind):
        return _split_decimals(array)
    if nested.is_list(kind):
        return [pc.list_value_length(array), *_split(array.flatten())]
    if pa.types.is_map(kind):
        offsets, items = nested.list_parts(array)
        return [_null_like(array, np.diff(offsets)), *_split(items)]
    fields = nested.fields_of(array) if pa.types.is_struct(kind) else []
    return [array.is_valid(), *(leaf for field in fields for leaf in _split(field))]


def _split_decimals(array: pa.Array) -> list[Leaf]:
    """Their digits as integers; or if wide, as bytes that order like them, and as floats."""
    width = array.type.byte_width
    data = np.frombuffer(array.buffers()[1] or b"", np.uint8)
    data = data[array.offset * width :][: len(array) * width]
    if not is_wide_decimal(array.type):
        return [_null_like(array, data.view(f"i{min(width, 8)}")[:: max(1, width // 8)])]
    flipped = data.reshape(-1, width)[:, ::-1].copy()
    flipped[:, 0] ^= 0x80
    buffers = [validity(array), pa.py_buffer(flipped)]
    return [pa.Array.from_buffers(pa.binary(width), len(array), buffers), array.cast(pa.float64())]


def _null_like(like: pa.Array, numbers: npt.NDArray[Any]) -> pa.Array:
    buffers = [validity(like), pa.py_buffer(np.ascontiguousarray(numbers))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(like), buffers)


def _integer_like(kind: pa.DataType) -> pa.DataType:
    return pa.int32() if kind.bit_width == 32 else pa.int64()


def numbers(kind: pa.DataType, keys: Keys) -> npt.NDArray[Any]:
    """What keys stand for: floats, or the integers that Arrow stores."""
    if pa.types.is_floating(kind):
        width = max(32, kind.bit_width)
        bits = keys ^ (keys >> 63 & (1 << width - 1) - 1)
        return bits.astype(f"int{width}", copy=False).view(f"float{width}")
    return keys.view(np.uint64) ^ np.uint64(2**63) if kind == pa.uint64() else keys


def numbers_as_json(kind: pa.DataType, stored: Sequence[float]) -> list[Any]:
    """Takes what `numbers` gives, and gives it as `feedmill head --json` would."""
    if pa.types.is_integer(kind) or kind == pa.float64():
        return list(stored)
    if pa.types.is_boolean(kind):
        return list(map(bool, stored))
    if pa.types.is_decimal(kind):
        return [format(Decimal(f"{digits}e{-kind.scale}"), "f") for digits in stored]
    if is_moment(kind):
        return display.values_of(pa.array(stored, _integer_like(kind)).view(kind))
    return display.shortest(np.array(stored, f"float{kind.bit_width}"))


def values_as_json(kind: pa.DataType, values: Sequence[Value]) -> list[Any]:
    texts = [value for value in values if isinstance(value, tuple)]
    if is_wide_decimal(kind):
        bias = 2 ** (kind.bit_width - 1)
        return numbers_as_json(kind, [int.from_bytes(head) - bias for head, _ in texts])
    if is_string(kind):
        return [_string(head, size) for head, size in texts]
    return numbers_as_json(kind, numbers(kind, np.array(values, np.int64)).tolist())


def _string(head: bytes, size: int) -> object:
    if size == len(head):
        return display.json_value(head)
    try:
        # The cut may fall inside a character.
        start: object = codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        start = display.json_value(head)
    return {"starts_with": start, "bytes": size}
