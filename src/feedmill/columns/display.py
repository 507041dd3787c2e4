"""Values and types as people and JSON see them."""

import base64
import json
import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from feedmill.columns import nested
from feedmill.errors import counted, printable


def rows(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    for batch in table.to_batches():
        yield from zip(*map(values_of, batch.columns), strict=True)


def values_of(array: pa.Array) -> list[Any]:
    """Values that lose nothing: Python's own dates stop at microseconds and the year 9999."""
    shape = array.type.shape if isinstance(array.type, pa.FixedShapeTensorType) else None
    array = nested.unwrapped(array)
    kind = array.type
    values: list[Any]
    if nested.has_items(kind):
        offsets, items = nested.list_parts(array)
        flat = values_of(items)
        values = [flat[start:end] for start, end in pairwise(offsets)]
        if shape:
            values = [each and np.array(each, object).reshape(shape).tolist() for each in values]
    elif pa.types.is_struct(kind):
        fields = dict(zip(kind.names, map(values_of, nested.fields_of(array)), strict=True))
        values = [{name: each[i] for name, each in fields.items()} for i in range(len(array))]
    elif pa.types.is_floating(kind):
        numbers = shortest(array.to_numpy(zero_copy_only=False))
        values = [x if math.isfinite(x) else json.dumps(x) for x in numbers]
    elif pa.types.is_timestamp(kind):
        moments = np.datetime_as_string(array.to_numpy(zero_copy_only=False))
        values = [f"{moment}{'Z' if kind.tz else ''}" for moment in moments]
    elif pa.types.is_duration(kind):
        values = array.cast(pa.int64()).to_pylist()
    elif pa.types.is_date(kind) or pa.types.is_time(kind) or pa.types.is_decimal(kind):
        values = array.cast(pa.string()).to_pylist()
    elif nested.is_text(kind):
        stored = array.cast(pa.large_binary()).to_pylist()
        values = [(raw or b"").decode(errors="backslashreplace") for raw in stored]
    else:
        values = array.to_pylist()
    return [v if ok else None for v, ok in zip(values, array.is_valid().to_pylist(), strict=True)]


def shortest(floats: npt.NDArray[Any]) -> list[float]:
    """Through numpy's text, which has the fewest digits that give back a float32."""
    return list(map(float, map(str, floats)))


def json_value(value: object) -> object:
    """For what `json` has no form. Bytes that are not UTF-8 come as {"base64": ...}."""
    if not isinstance(value, bytes):
        return str(value)
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(value).decode()}


def cell(value: Any, width: int) -> str:
    """No longer than it need be to overfill `width`, however large the value."""
    if isinstance(value, bytes):
        text = json_value(value)
        return cell(text, width) if isinstance(text, str) else f"<{counted(len(value), 'byte')}>"
    if isinstance(value, str):
        return printable(value[: 2 * width]) if value else '""'
    if isinstance(value, list):
        return f"[{', '.join(cell(item, width) for item in value[:width])}]"
    if isinstance(value, dict):
        entries = (f"{printable(key)}: {cell(item, width)}" for key, item in value.items())
        return f"{{{', '.join(entries)}}}"
    return json.dumps(value, default=str)


def type_name(kind: pa.DataType) -> str:
    if isinstance(kind, pa.FixedShapeTensorType):
        return f"{type_name(kind.value_type)}{list(kind.shape)}"
    if nested.is_list(kind):
        return f"list<{type_name(kind.value_type)}>"
    if isinstance(kind, pa.JsonType):
        return "json"
    if pa.types.is_dictionary(kind):
        return f"category<{type_name(kind.value_type)}>"
    return f"float{kind.bit_width}" if pa.types.is_floating(kind) else str(kind)


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def clipped(text: str, width: int) -> str:
    """At most `width` of a terminal's cells."""
    from rich.cells import cell_len, set_cell_size

    return text if cell_len(text) <= width else set_cell_size(text, width - 1) + "…"
