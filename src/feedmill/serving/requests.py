"""Requests in any of their forms, as a batch of the columns that the steps need."""

import sys
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from feedmill.columns import casting, json_text, json_values, nested, sizes
from feedmill.errors import FeedmillError, RowError, UsageError, quoted, shown
from feedmill.serving import values
from feedmill.sources.frames import pandas_table, polars_table


def are_columns(given: object) -> bool:
    if isinstance(given, Mapping) or hasattr(given, "__arrow_c_stream__") or _is_pandas(given):
        return True
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise UsageError(
            "batch takes a list of dicts, a dict of columns, a frame or an Arrow table, not "
            f"{shown(given)}."
        )
    return False


def readable_twice(given: Any) -> Any:
    return given if hasattr(given, "__len__") else pa.table(given)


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
                f"the batch has {len(arrays[0]):,} values of {quoted(keys[0])}, and "
                f"{len(array):,} of {quoted(key)}.\nSend one of each for every row."
            )
    return _batch(arrays, needed, rows)


def check_type(key: str, given: pa.DataType, wanted: pa.DataType, way_out: str) -> None:
    """A cast would also make 7 of "7", and "7.0" of 7.0, where the steps saw other values."""
    try:
        casting.check_castable(given, wanted, key)
        is_fit = _is_same_kind(given, wanted)
    except UsageError:
        is_fit = False
    if not is_fit:
        raise FeedmillError(
            f"column {quoted(key)} is {given}, and the Preprocessor takes {wanted}.\n{way_out}"
        )


def _is_same_kind(given: pa.DataType, wanted: pa.DataType) -> bool:
    if json_values.is_json(wanted):
        return True
    given, wanted = nested.unwrapped_type(given), nested.unwrapped_type(wanted)
    if types.is_null(given) or given == wanted:
        return True
    if types.is_struct(given) and types.is_struct(wanted):
        return all(_is_same_kind(each.type, wanted.field(each.name).type) for each in given)
    if nested.has_items(given) and nested.has_items(wanted):
        return types.is_map(given) or _is_same_kind(given.field(0).type, wanted.field(0).type)
    if nested.is_text(given) and (types.is_temporal(wanted) or types.is_decimal(wanted)):
        return True
    return _kind(given) == _kind(wanted)


def _kind(kind: pa.DataType) -> object:
    if types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind):
        return "number"
    if types.is_timestamp(kind) or types.is_date(kind):
        return "moment", types.is_date(kind), getattr(kind, "tz", None) is None
    if types.is_time(kind):
        return "time"
    return "bytes" if nested.is_text(kind) or nested.is_binary(kind) else kind.id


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
    # Only the needed columns must have a type in Arrow.
    if _is_pandas(given):
        table = pandas_table(given.loc[:, [str(label) in keys for label in given.columns]])
    elif (polars := sys.modules.get("polars")) and isinstance(given, polars.DataFrame):
        table = polars_table(given.select([name for name in given.columns if name in keys]))
    else:
        table = given if isinstance(given, pa.Table | pa.RecordBatch) else pa.table(given)
    places = ((key, table.schema.get_field_index(key)) for key in keys)
    columns = {key: table.column(place) for key, place in places if place >= 0}
    return columns, len(given)


def _column(given: Any, column: pa.Field, key: str) -> pa.Array:
    if type(given).__name__ == "Series":
        given = _columns(given.rename(key).to_frame(), [key])[0][key]
    elif getattr(given, "ndim", 0) == 1 and getattr(given.dtype, "kind", "O") in "iuf":
        given = nested.array_of(given.astype(given.dtype.newbyteorder("="), copy=False))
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
    # pandas gives a column of floats where every value is missing.
    is_blank = types.is_floating(given.type) and not pc.is_null(given, nan_is_null=True).false_count
    if given.null_count == len(given) or (is_blank and not types.is_floating(column.type)):
        return pa.nulls(len(given), column.type)
    if nested.is_text(given.type) and not nested.may_be_text(column.type):
        return values.array_of(given.to_pylist(), column, key)
    check_type(key, given.type, column.type, "Send it in that type.")
    return casting.cast(given, column.type, key)


def _batch(arrays: list[pa.Array], needed: pa.Schema, rows: int) -> pa.RecordBatch:
    if not arrays:
        return pa.record_batch({"": pa.nulls(rows)}).select([])
    return pa.RecordBatch.from_arrays(arrays, schema=needed)
