"""Columns of numbers, or of lists of them, as the kernels of the numeric steps take them."""

import math
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
import pyarrow as pa

from feedmill.columns import casting, names, nested
from feedmill.columns.kernels import NUMBERS
from feedmill.columns.nested import Convert
from feedmill.errors import UsageError, quoted, shown

Number = int | float


def columns_for(step: str, wanted: Iterable[names.Names], schema: pa.Schema) -> list[str]:
    if not (columns := names.match(wanted, schema.names)):
        raise UsageError(f'{step} needs the columns to change, as in {step}("price").')
    return columns


def number(option: str, given: Any) -> Number:
    """An argument as JSON holds it."""
    value: Any = given.as_py() if isinstance(given, pa.Scalar) else given
    near, is_decimal = math.nan, isinstance(value, Decimal)
    with suppress(ValueError, OverflowError):
        if is_decimal or (isinstance(value, Real) and not isinstance(value, bool)):
            near = float(value)
    if not math.isfinite(near):
        raise UsageError(f"{option} must be a finite number, not {shown(value)}.")
    if isinstance(value, Integral) or (is_decimal and value == int(value)):
        return int(value)
    if is_decimal and Decimal(repr(near)) != value:
        raise UsageError(f"{option} must fit a float64, and {value} has too many digits. Round it.")
    return near


def type_of(step: str, column: pa.Field) -> pa.DataType:
    """That in which a kernel gets its values."""
    leaf = nested.leaf_type(column.type)
    if leaf in NUMBERS:
        return leaf
    if pa.types.is_float16(leaf):
        return pa.float32()
    if pa.types.is_decimal(leaf) or pa.types.is_null(leaf):
        return pa.float64()
    target = "float64" if nested.may_be_text(leaf) else "int32" if _has_32_bits(leaf) else "int64"
    way_out = f"Cast it first, with {casting.how_to_cast(column.name, column.type, target)}."
    if leaf.num_fields:
        way_out = "Make columns of its numbers first, with select() or map()."
    raise UsageError(
        f"column {quoted(column.name)} is {column.type}, and {step} takes numbers.\n{way_out}"
    )


def each_number(step: str, column: pa.Field, convert: Convert) -> Convert:
    """Converts the column's flat values, which it gets in the type that `type_of` gives."""
    return partial(each_value, partial(_as_numbers, type_of(step, column), column.name, convert))


def each_value(convert: Convert, array: pa.Array) -> pa.Array:
    """Converts the flat values, and keeps the lists or the tensor's shape."""
    made, kind = nested.convert_leaves(array, convert), array.type
    if not isinstance(kind, pa.FixedShapeTensorType):
        return made
    kind = pa.fixed_shape_tensor(made.type.value_type, kind.shape, kind.dim_names, kind.permutation)
    return pa.ExtensionArray.from_storage(kind, made)


def array_of(numbers: Iterable[Number], kind: pa.DataType) -> pa.Array:
    with np.errstate(over="ignore"):
        return nested.array_of(np.array(list(numbers), dtype_of(kind)))


def dtype_of(kind: pa.DataType) -> np.dtype[np.number]:
    letter = (
        "f" if pa.types.is_floating(kind) else "u" if pa.types.is_unsigned_integer(kind) else "i"
    )
    return np.dtype(f"{letter}{kind.byte_width}")


def _as_numbers(kind: pa.DataType, column: str, convert: Convert, array: pa.Array) -> pa.Array:
    return convert(casting.cast(nested.unwrapped(array), kind, column))


def _has_32_bits(kind: pa.DataType) -> bool:
    return bool(pa.types.is_date32(kind) or pa.types.is_time32(kind))
