"""Requests in any of their forms, as a batch of the columns that the steps need."""

import sys
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from feedmill.columns import json_text, nested, sizes, strict
from feedmill.errors import FeedmillError, RowError, UsageError, counted, quoted
from feedmill.serving import values
from feedmill.sources.frames import pandas_table, polars_table


def as_columns(given: Any) -> Any:
    """In a form that can be read twice. None if they are rows."""
    if (
        isinstance(given, Mapping | pa.Table | pa.RecordBatch)
        or type(given).__name__ == "DataFrame"
    ):
        return given
    with suppress(pa.ArrowException, TypeError):
        if hasattr(given, "__arrow_c_stream__"):
            return pa.table(given)
        if isinstance(given, Iterable) and not isinstance(given, str | bytes):
            return None
    raise UsageError(
        "batch takes a list of dicts, a dict of columns, a frame or an Arrow table, and not a "
        f"{type(given).__name__}."
    )


def needed_of_frame(given: Any, keys: Container[str]) -> Any:
    """A frame's columns as a table, since the others need have no type in Arrow. Else `given`."""
    if _is_pandas(given):
        levels = [name for name in given.index.names if name is not None and str(name) not in keys]
        own = given.loc[:, [str(label) in keys for label in given.columns]]
        return pandas_table(own.reset_index(levels, drop=True) if levels else own)
    if (polars := sys.modules.get("polars")) and isinstance(given, polars.DataFrame):
        return polars_table(given[[name for name in given.columns if name in keys]])
    return given


def of_rows(rows: Sequence[Any], needed: pa.Schema) -> pa.RecordBatch:
    keys = [json_text.column_of(name) for name in needed.names]
    for number, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise RowError(number, f"it is a {type(row).__name__}.\nSend a dict of its values.")
        if problem := _lacking(keys, row):
            raise RowError(number, problem)
    pairs = zip(keys, needed, strict=True)
    arrays = [values.array_of([row[key] for row in rows], each, key) for key, each in pairs]
    return _batch(arrays, needed, len(rows))


def of_columns(given: Any, needed: pa.Schema) -> pa.RecordBatch:
    """Takes a dict of columns, a frame or a table."""
    keys = [json_text.column_of(name) for name in needed.names]
    columns, rows = _columns(given, keys)
    if problem := _lacking(keys, columns):
        raise FeedmillError(f"the batch: {problem}")
    arrays = [_column(columns[key], each, key) for key, each in zip(keys, needed, strict=True)]
    for key, array in zip(keys, arrays, strict=True):
        if len(array) != len(arrays[0]):
            raise FeedmillError(
                f"the batch has {counted(len(arrays[0]), 'value')} of {quoted(keys[0])}, and "
                f"{len(array):,} of {quoted(key)}.\nSend one of each for every row."
            )
    return _batch(arrays, needed, rows)


def _is_pandas(given: object) -> bool:
    return bool((pandas := sys.modules.get("pandas")) and isinstance(given, pandas.DataFrame))


def _lacking(keys: Iterable[str], present: Container[str]) -> str | None:
    for key in keys:
        if key not in present:
            return f"the key {quoted(key)} is missing.\nSend it, with None for a null."
    return None


def _columns(given: Any, keys: list[str]) -> tuple[Mapping[str, Any], int]:
    """Also gives the number of rows, for steps that need no column."""
    if isinstance(given, Mapping):
        return given, 0 if keys else len(next(iter(given.values()), ()))
    table = needed_of_frame(given, set(keys))
    table = table if isinstance(table, pa.Table | pa.RecordBatch) else pa.table(table)
    places = ((key, table.schema.get_field_index(key)) for key in keys)
    columns = {key: table.column(place) for key, place in places if place >= 0}
    return columns, len(given)


def _column(given: Any, column: pa.Field, key: str) -> pa.Array:
    if type(given).__name__ == "Series":
        given = _columns(given.rename(key).to_frame(), [key])[0][key]
    elif getattr(given, "ndim", 0) == 1 and getattr(given.dtype, "kind", "O") in "iuf":
        given = pa.array(given.astype(given.dtype.newbyteorder("="), copy=False), from_pandas=False)
    if isinstance(given, pa.ChunkedArray):
        chunks = given.chunks or [nested.empty_array(given.type)]
        given = sizes.concatenated([pa.record_batch([each], [key]) for each in chunks]).column(0)
    if not isinstance(given, pa.Array):
        is_list = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping)
        if not is_list:
            raise FeedmillError(
                f"the batch's {quoted(key)} is one {type(given).__name__}, and not a column.\n"
                "Send a list of values for each key, or call row() for one request."
            )
        return values.array_of(list(given), column, key)
    if given.type == column.type:
        return given
    given = nested.without_views(given)
    # Times and decimals may be spelled as text.
    if nested.is_text(given.type) and not nested.may_be_text(column.type):
        return values.array_of(given.to_pylist(), column, key)
    return strict.cast(given, column.type, key)


def _batch(arrays: list[pa.Array], needed: pa.Schema, rows: int) -> pa.RecordBatch:
    if not arrays:
        return pa.record_batch({"": pa.nulls(rows)}).select([])
    return pa.RecordBatch.from_arrays(arrays, schema=needed)
