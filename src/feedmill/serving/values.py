"""Python's values, as JSON or a program spells them, as an Arrow array of a given type.

pyarrow's own conversion takes 2.5 for 2 and True for 1, and cuts a time to its unit.
"""

import datetime as dt
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from feedmill.columns import casting, json_values, nested, strict
from feedmill.columns.types import NANOSECONDS
from feedmill.errors import RowError, quoted, shown

_EPOCH = dt.datetime(1970, 1, 1)
_FAULTS = (ValueError, TypeError, ArithmeticError, RecursionError, pa.ArrowException, RowError)


def array_of(values: Sequence[Any], column: pa.Field, key: str) -> pa.Array:
    """Raises RowError for a value that the column's type does not hold exactly."""
    try:
        return _array(values, column.type)
    except _FAULTS as error:
        for row, value in enumerate(values):
            try:
                _array([value], column.type)
            except _FAULTS:
                raise RowError(row, _problem(key, value, column.type)) from None
        raise RowError(
            0, f"the values of {quoted(key)} do not fit in one {column.type}.\nSend fewer at once."
        ) from error


def _problem(key: str, value: Any, kind: pa.DataType) -> str:
    plain = nested.unwrapped_type(kind)
    way_out = "Send a value of that type or None, or fit the steps again on a wider type."
    if types.is_null(nested.leaf_type(kind)):
        way_out = strict.REFIT_FOR_NULLS
    elif types.is_timestamp(plain):
        example = f"2024-05-17T09:30:00{'Z' if plain.tz else ''}"
        way_out = f"Send it with {'its' if plain.tz else 'no'} zone, as in {quoted(example)}."
    found = (
        shown(value) if isinstance(value, str | int | float | list | dict) else shown(repr(value))
    )
    return (
        f"the key {quoted(key)} holds {found}, which cannot be taken exactly as {kind}.\n{way_out}"
    )


def _array(given: Sequence[Any], kind: pa.DataType) -> pa.Array:
    values = [each if type(each) in _PLAIN else _python(each) for each in given]
    if json_values.is_json(kind):
        return pa.ExtensionArray.from_storage(kind, _leaves(values, _json, kind.storage_type))
    if isinstance(kind, pa.BaseExtensionType):
        stored = [each if each is None else _in_storage(each, kind) for each in values]
        return pa.ExtensionArray.from_storage(kind, _array(stored, kind.storage_type))
    if types.is_dictionary(kind):
        return casting.cast(_array(values, kind.value_type), kind, "")
    if nested.has_items(kind):
        return _lists(values, kind)
    if types.is_struct(kind):
        _require(all(each is None or isinstance(each, Mapping) for each in values))
        children = [_array([v.get(f.name) if v else None for v in values], f.type) for f in kind]
        return pa.StructArray.from_buffers(
            kind, len(values), [_validity(values)], children=children
        )
    if types.is_integer(kind):
        return _leaves(values, _integer, kind)
    if types.is_floating(kind):
        return _floats(values, kind)
    if types.is_decimal(kind):
        return casting.cast(_leaves(values, _digits, pa.string()), kind, "")
    if types.is_temporal(kind) and not types.is_interval(kind):
        ticks = [each if each is None else _ticks(each, kind) for each in values]
        return pa.array(ticks, f"int{kind.bit_width}").view(kind)
    takes: Any = bool if types.is_boolean(kind) else str if nested.is_text(kind) else object
    takes = bytes | bytearray | memoryview | str if nested.is_binary(kind) else takes
    _require(all(each is None or isinstance(each, takes) for each in values))
    return pa.array(values, kind)


_PLAIN = frozenset({type(None), bool, int, float, str, bytes, list, dict})


def _python(value: Any) -> Any:
    """For the scalars and arrays of numpy, pandas, torch and Arrow."""
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, np.datetime64 | np.timedelta64):
        return pa.array(np.array([value]))[0].as_py()
    if isinstance(value, pa.Scalar):
        return value.as_py()
    if isinstance(value, np.ndarray) and value.dtype.kind in "mM":
        return list(value)
    return (
        value.tolist() if hasattr(value, "tolist") and not isinstance(value, memoryview) else value
    )


def _require(holds: object) -> None:
    if not holds:
        raise ValueError


def _leaves(values: Sequence[Any], convert: Callable[[Any], Any], kind: pa.DataType) -> pa.Array:
    return pa.array([each if each is None else convert(each) for each in values], kind)


def _validity(values: Sequence[Any]) -> pa.Buffer:
    return pa.array([each is not None for each in values], pa.bool_()).buffers()[1]


def _lists(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    if types.is_map(kind):
        pairs = (each.items() if isinstance(each, Mapping) else each for each in values)
        keys = kind.field(0).type.names
        values = [p if p is None else [dict(zip(keys, e, strict=True)) for e in p] for p in pairs]
    _require(all(each is None or isinstance(each, list | tuple) for each in values))
    offsets = nested.offsets_of([len(each or ()) for each in values])
    items = _array([item for each in values for item in each or ()], kind.field(0).type)
    _require(not (types.is_map(kind) and items.field(0).null_count))
    like = pa.Array.from_buffers(pa.struct([]), len(values), [_validity(values)], children=[])
    return nested.lists_of(kind, like, offsets, items)


def _in_storage(value: Any, kind: pa.DataType) -> Any:
    if isinstance(kind, pa.FixedShapeTensorType) and np.ndim(value) > 1:
        _require(list(np.shape(value)) == list(kind.shape) and not kind.permutation)
        return np.ravel(np.array(value, object)).tolist()
    if isinstance(kind, pa.UuidType) and not isinstance(value, bytes):
        return bytes.fromhex(str(value).replace("-", ""))
    return int(value) if isinstance(kind, pa.Bool8Type) and isinstance(value, bool) else value


def _json(value: Any) -> str:
    """Text that is JSON stands for what it spells."""
    try:
        json.loads(value)
    except (TypeError, ValueError):
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_python)
    return value if isinstance(value, str) else str(value, "utf-8")


def _number(value: Any) -> Any:
    _require(isinstance(value, int | float | Decimal) and not isinstance(value, bool))
    return value


def _integer(value: Any) -> int:
    # A larger float may be any of several integers.
    _require(
        int(_number(value)) == value and not (isinstance(value, float) and abs(value) >= 2**53)
    )
    return int(value)


def _floats(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """As in a cast, a fraction rounds to the nearest float, and an integer must stay as it is."""
    array = casting.cast(_leaves(values, lambda each: float(_number(each)), pa.float64()), kind, "")
    for value, taken in zip(values, array.to_pylist(), strict=True):
        _require(not isinstance(value, int) or value == taken)
        _require(not isinstance(value, Decimal) or math.isfinite(taken) == value.is_finite())
    return array


def _digits(value: Any) -> str:
    return value if isinstance(value, str) else str(_number(value))


def _ticks(value: Any, kind: pa.DataType) -> int:
    nanoseconds = getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0)
    if isinstance(value, str):
        # Python reads six digits of a second, and drops the rest.
        more = "".join(re.findall(r"[.,]\d{6}(\d+)", value)).rstrip("0")
        _require(len(more) <= 3)
        nanoseconds = int(more.ljust(3, "0"))
        value = (dt.time if types.is_time(kind) else dt.datetime).fromisoformat(value)
    if types.is_duration(kind):
        since = value
    else:
        if types.is_time(kind):
            value = dt.datetime.combine(_EPOCH, value)
        elif type(value) is dt.date:
            value = dt.datetime.combine(value, dt.time())
        _require(isinstance(value, dt.datetime))
        offset = value.utcoffset()
        _require((offset is None) == (getattr(kind, "tz", None) is None))
        moment = dt.datetime.combine(value.date(), value.time())
        since = moment - _EPOCH - (offset or dt.timedelta())
    _require(isinstance(since, dt.timedelta))
    nanoseconds += ((since.days * 86_400 + since.seconds) * 10**6 + since.microseconds) * 1000
    is_date = types.is_date(kind)
    ticks, rest = divmod(nanoseconds, 86_400 * 10**9 if is_date else NANOSECONDS[kind.unit])
    _require(not rest)
    return int(ticks * 86_400_000 if kind == pa.date64() else ticks)
