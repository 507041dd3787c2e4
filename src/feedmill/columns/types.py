"""Arrow types as users spell them, and the type that holds two others."""

import re
from collections.abc import Callable
from typing import TypeAlias

import pyarrow as pa

from feedmill.columns import nested
from feedmill.errors import UsageError, shown

TypeLike: TypeAlias = pa.DataType | str | type

_ALIASES = {
    "int": "int64",
    "integer": "int64",
    "float": "float64",
    "str": "string",
    "text": "string",
    "bytes": "binary",
    "date": "date32",
    "timestamp": "timestamp[us]",
    "datetime": "timestamp[us]",
}
_TIME_UNITS = ["s", "ms", "us", "ns"]
_EXACT_INTEGER_BITS = {pa.float16(): 8, pa.float32(): 16, pa.float64(): 32}

NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
"""In each unit of time."""


def parse_type(spelling: TypeLike) -> pa.DataType:
    """Takes "int32", "list<float32>", "timestamp[ms, UTC]", a Python or numpy type, and so on."""
    if isinstance(spelling, pa.DataType):
        return spelling
    try:
        if isinstance(spelling, str):
            return _parse(spelling.strip())
        if spelling in (int, float, str, bytes, bool):
            return _parse(spelling.__name__)
        return pa.from_numpy_dtype(spelling)
    except (ValueError, TypeError, pa.ArrowException):
        raise UsageError(
            f"{shown(spelling)} is not a type. Some that are: int64, float32, bool, string, "
            "binary, date, timestamp[ms], decimal(10,2), category, json, list<int32>."
        ) from None


def _parse(text: str) -> pa.DataType:
    if found := re.fullmatch(r"(large_)?list[<\[](?:\w+: )?(.+)[>\]]", text):
        # Arrow prints float32 as "float", and inside a list that is the likelier source.
        item = pa.float32() if found[2] == "float" else _parse(found[2].strip())
        return pa.large_list(item) if found[1] else pa.list_(item)
    if found := re.fullmatch(r"decimal(?:128|256)?\((\d+), *(-?\d+)\)", text):
        digits, scale = int(found[1]), int(found[2])
        return (pa.decimal128 if digits <= 38 else pa.decimal256)(digits, scale)
    if found := re.fullmatch(r"timestamp\[(\w+), *(?:tz=)?(.+)\]", text):
        return pa.timestamp(found[1], found[2])
    if text.lower() == "json":
        return pa.json_()
    if text in ("category", "dictionary"):
        return pa.dictionary(pa.int32(), pa.string())
    return pa.type_for_alias(_ALIASES.get(text.lower(), text))


def widen(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    """A type for the values of both, or None.

    Where that rests on the values (int64 beside a float or a uint64, seconds beside nanoseconds),
    the cast that follows refuses any value that it would change.
    """
    if a == b or pa.types.is_null(b):
        return a
    if pa.types.is_null(a):
        return b
    if pa.types.is_dictionary(a) or pa.types.is_dictionary(b):
        return widen(nested.unwrapped_type(a), nested.unwrapped_type(b))
    for one, other in (a, b), (b, a):
        if nested.is_hugging_face_array(one):
            return widen(one.storage_type, other)
    if nested.is_list(a) and nested.is_list(b):
        return _widen_lists(a, b)
    if pa.types.is_struct(a) and pa.types.is_struct(b):
        fields = {field.name: field.type for field in a}
        for field in b:
            fields[field.name] = widen(fields.get(field.name, pa.null()), field.type)
        return None if any(kind is None for kind in fields.values()) else pa.struct(fields)
    return _widen_values(a, b) or _widen_values(b, a)


def with_wide_indices(kind: pa.DataType) -> pa.DataType:
    """pandas numbers a few categories in 8 bits, which many such dictionaries together outgrow."""
    if pa.types.is_dictionary(kind) and kind.index_type.bit_width < 32:
        return pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
    if pa.types.is_struct(kind):
        return pa.struct(field.with_type(with_wide_indices(field.type)) for field in kind)
    if not nested.is_list(kind):
        return kind
    return nested.list_type(kind, kind.value_field.with_type(with_wide_indices(kind.value_type)))


def _widen_lists(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    item = widen(a.value_type, b.value_type)
    if item is None:
        return None
    if pa.types.is_large_list(a) or pa.types.is_large_list(b):
        return pa.large_list(item)
    size = getattr(a, "list_size", -1)
    return pa.list_(item, size if size == getattr(b, "list_size", -1) else -1)


def _widen_values(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    def both(test: Callable[[pa.DataType], bool]) -> bool:
        return test(a) and test(b)

    same_sign = both(pa.types.is_signed_integer) or both(pa.types.is_unsigned_integer)
    if same_sign or both(pa.types.is_floating):
        return max(a, b, key=lambda kind: kind.bit_width)
    if pa.types.is_signed_integer(a) and pa.types.is_unsigned_integer(b):
        return pa.type_for_alias(f"int{min(64, max(a.bit_width, 2 * b.bit_width))}")
    if pa.types.is_floating(a) and pa.types.is_integer(b):
        return a if b.bit_width <= _EXACT_INTEGER_BITS[a] else pa.float64()
    if both(nested.is_text):
        return pa.large_string()
    if nested.is_binary(a) and (nested.is_binary(b) or nested.is_text(b)):
        large = {a, b} & {pa.large_binary(), pa.large_string()}
        return pa.large_binary() if large else pa.binary()
    if both(pa.types.is_decimal):
        scale = max(a.scale, b.scale)
        digits = max(a.precision - a.scale, b.precision - b.scale) + scale
        return _parse(f"decimal({digits},{scale})") if digits <= 76 else None
    if both(pa.types.is_date):
        return pa.date64()
    same_zone = both(pa.types.is_timestamp) and a.tz == b.tz
    if same_zone or both(pa.types.is_duration) or both(pa.types.is_time):
        return max(a, b, key=lambda kind: _TIME_UNITS.index(kind.unit))
    return None
