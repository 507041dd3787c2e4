"""The numpy type of each Arrow number, and why a value cannot be loaded."""

from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from feedmill.columns import casting, nested
from feedmill.errors import RowError, UsageError, how_to_drop, quoted, shown

Array = npt.NDArray[Any]
DType = np.dtype[Any]


def dtype_of(kind: pa.DataType) -> DType | None:
    """None for what is not a number. Dates and times are Arrow's integers, in their own unit."""
    kind = nested.unwrapped_type(kind)
    if pa.types.is_boolean(kind) or pa.types.is_null(kind):
        return np.dtype(bool)
    if pa.types.is_floating(kind):
        return np.dtype(f"float{kind.bit_width}")
    if pa.types.is_unsigned_integer(kind):
        return np.dtype(f"uint{kind.bit_width}")
    if pa.types.is_integer(kind) or (pa.types.is_temporal(kind) and not pa.types.is_interval(kind)):
        return np.dtype(f"int{kind.bit_width}")
    return None


def parse_dtype(spelling: Any) -> DType:
    """Takes a name, or one of numpy's or torch's types."""
    from_torch = type(spelling).__module__ == "torch"
    try:
        dtype: DType = np.dtype(str(spelling).removeprefix("torch.") if from_torch else spelling)
    except (TypeError, ValueError):
        dtype = np.dtype(object)
    if spelling is None or dtype.kind not in "biuf" or dtype.itemsize > 8 or not dtype.isnative:
        raise UsageError(
            f"stack cannot make a matrix of {shown(spelling)}. Choose bool, an integer such as "
            "int64, or float16, float32 or float64, and convert further in transform."
        )
    return dtype


def plain(array: pa.Array) -> pa.Array:
    """A column of numbers as bools, integers or floats."""
    array = nested.unwrapped(array)
    if pa.types.is_temporal(array.type):
        return array.view(pa.from_numpy_dtype(dtype_of(array.type)))
    return array.cast(pa.bool_()) if pa.types.is_null(array.type) else array


def values_of(array: pa.Array, column: str) -> Array:
    """With NaN for a null float."""
    array = plain(array)
    if not pa.types.is_floating(array.type):
        refuse_nulls(array, column)
    values: Array = array.to_numpy(zero_copy_only=False)
    return values


def half_bits(array: pa.Array, column: str) -> pa.Array:
    """The values as float16, which C++ lacks, in the guise of int16."""
    values = values_of(array, column).astype(np.float64)
    with np.errstate(over="ignore"):
        halves = values.astype(np.float16)
    changed = (halves != values) & ((np.rint(values) == values) | np.isinf(halves))
    if changed.any():
        raise fault(array, int(changed.argmax()), column, halves.dtype)
    return pa.array(halves.view(np.int16))


def refuse_nulls(array: pa.Array, column: str) -> None:
    if array.null_count:
        raise _null(int(np.flatnonzero(array.is_null())[0]), column, array.type)


def fault(array: pa.Array, row: int, column: str, dtype: DType) -> RowError:
    value = casting.value_at(plain(array), row)
    if value is None:
        return _null(row, column, array.type)
    return RowError(
        row,
        f"column {quoted(column)} holds {shown(value)}, which cannot become {dtype} unchanged.\n"
        "Stack it as a type that holds it, or correct the value.",
    )


def is_field(column: str) -> bool:
    """By its name, since a struct's field that was selected or written is a column like others."""
    return "." in column


def _null(row: int, column: str, kind: pa.DataType) -> RowError:
    without = (
        f"choose fields: name the others in columns=, or use {how_to_drop(column)}"
        if is_field(column)
        else "leave the column out"
    )
    return RowError(
        row,
        f"column {quoted(column)} has a null, for which a batch has no value.\n"
        f"Fill it with {nested.how_to_fill(column, kind)}, or {without}.",
    )
