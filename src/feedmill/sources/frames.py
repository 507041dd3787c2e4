"""Data frames to Arrow and back, without the changes that the usual conversions make."""

import datetime as dt
from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from feedmill.columns import nested
from feedmill.errors import FeedmillError, quoted
from feedmill.storage import reason


def pandas_table(frame: Any) -> pa.Table:
    """A named index comes last, as pandas stores it in Parquet. An unnamed one is left out."""
    columns = [(_name(label), series) for label, series in frame.items()]
    taken = {name for name, _ in columns}
    for level, label in enumerate(frame.index.names):
        if label is not None and _name(label) not in taken:
            columns.append((_name(label), frame.index.get_level_values(level).to_series()))
    if not columns:
        return pa.table({"": pa.nulls(len(frame))}).select([])
    arrays = [_array(name, series) for name, series in columns]
    return pa.Table.from_arrays(arrays, [name for name, _ in columns])


def polars_table(frame: Any) -> pa.Table:
    for name, kind in frame.schema.items():
        # polars would hand over the objects' addresses as bytes.
        if kind.is_object() or not _crosses_to_arrow(frame.get_column(name).clear()):
            raise FeedmillError(
                f"the frame's column {quoted(name)} is {kind}, which Arrow cannot hold.\n"
                "Convert it in polars, to strings for example, or drop it."
            )
    return frame.to_arrow()


def _crosses_to_arrow(series: Any) -> bool:
    try:
        series.to_arrow()
    except pa.ArrowException:
        return False
    return True


def to_pandas(table: pa.Table) -> Any:
    try:
        import pandas as pd
    except ImportError as error:
        raise FeedmillError(
            "to_pandas needs pandas.\nInstall it with: pip install pandas"
        ) from error

    def series(column: pa.ChunkedArray) -> Any:
        # Hugging Face's own type for pandas, that of Array2D and its kin, does not fit in a Series.
        if nested.is_hugging_face_array(column.type):
            column = column.cast(column.type.storage_type)
        if pa.types.is_integer(column.type) and column.null_count:
            name = str(column.type).replace("int", "Int").replace("u", "U")
            return column.to_pandas(types_mapper={column.type: pd.api.types.pandas_dtype(name)}.get)
        # numpy, which pandas uses for what is nested, would turn those integers into floats.
        if column.type.num_fields and any(map(_has_null_integers, column.chunks)):
            return column.to_pandas(types_mapper=pd.ArrowDtype)
        try:
            return column.to_pandas()
        except UnicodeDecodeError:
            raise
        except (NotImplementedError, TypeError, ValueError):
            # numpy has nothing for a union, for example, nor Python for a year past 9999.
            return pd.Series(pd.arrays.ArrowExtensionArray(column))

    return pd.DataFrame({name: series(table[name]) for name in table.column_names}, copy=False)


def _has_null_integers(array: pa.Array) -> bool:
    if pa.types.is_struct(array.type):
        return any(map(_has_null_integers, nested.fields_of(array)))
    if nested.has_items(array.type):
        return _has_null_integers(nested.list_parts(array)[1])
    return bool(pa.types.is_integer(array.type) and array.null_count)


def _name(label: object) -> str:
    if isinstance(label, tuple):
        return ".".join(str(part) for part in label if part != "")
    return str(label)


def _array(name: str, series: Any) -> pa.Array | pa.ChunkedArray:
    try:
        if hasattr(series, "sparse"):
            series = series.sparse.to_dense()
        if series.dtype == object:
            return _from_objects(series)
        if isinstance(series.dtype, np.dtype) and series.dtype.kind == "f":
            return pa.array(series.to_numpy(), from_pandas=False)
        return pa.array(series)
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        has_tensors = any(getattr(value, "ndim", 0) for value in series.head(100))
        remedy = "map(lambda each: each.tolist())" if has_tensors else "astype(str)"
        raise FeedmillError(
            f"the frame's column {quoted(name)} has no one Arrow type: {reason(error)}.\n"
            f"Give it one, as with frame[{quoted(name)}].{remedy}, or drop it."
        ) from error


def _from_objects(series: Any) -> pa.Array | pa.ChunkedArray:
    """NaN marks a missing value here, unless it stands among floats or inside a list."""
    values, missing = series.to_numpy(), series.isna().to_numpy()
    try:
        array = pa.array(values, mask=missing, from_pandas=False)
    except OverflowError:
        return pa.array(values, pa.uint64(), mask=missing, from_pandas=False)
    if nested.holds(array.type, pa.types.is_temporal):
        _check_moments(values[~missing], array.type)
    if pa.types.is_floating(array.type) and missing.any():
        missing = missing.copy()
        missing[missing] = [not isinstance(value, float | np.floating) for value in values[missing]]
        return pa.array(values, array.type, mask=missing, from_pandas=False)
    return array


def _check_moments(values: Iterable[Any], kind: pa.DataType) -> None:
    """Arrow takes the type from the first value, and bends the others to it."""
    present = (value for value in values if value is not None)
    if nested.is_list(kind):
        _check_moments(chain.from_iterable(present), kind.value_type)
    elif pa.types.is_struct(kind):
        rows = list(present)
        for field in kind:
            _check_moments((row.get(field.name) for row in rows), field.type)
    elif pa.types.is_temporal(kind):
        for value in present:
            if not _fits(value, kind):
                raise ValueError(f"{value!r} would change as a {kind}")


def _fits(value: Any, kind: pa.DataType) -> bool:
    if isinstance(value, dt.datetime | dt.time):
        if (value.tzinfo is None) != (getattr(kind, "tz", None) is None):
            return False
        if isinstance(value, dt.datetime) and pa.types.is_date(kind) and value.time() != dt.time():
            return False
    # pandas' own types count nanoseconds, and Arrow takes microseconds of them.
    if getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0):
        return getattr(kind, "unit", None) == "ns" or bool(pa.types.is_interval(kind))
    return isinstance(value, np.timedelta64) or not isinstance(value, int | np.integer)
