"""Columns of numbers, or of lists of them, as the kernels of the numeric steps take them."""

import math
from collections.abc import Iterable
from decimal import Decimal
from functools import partial
from numbers import Integral, Real

import numpy as np
import pyarrow as pa

from feedmill.columns import casting, names, nested
from feedmill.columns.kernels import NUMBERS
from feedmill.columns.nested import Convert
from feedmill.errors import UsageError, how_to_set, quoted, shown

Number = int | float


def columns_for(step: str, wanted: Iterable[names.Names], schema: pa.Schema) -> list[str]:
    if not (columns := names.match(wanted, schema.names)):
        raise UsageError(f'{step} needs the columns to change, as in {step}("price").')
    return columns


def number(option: str, value: object) -> Number:
    """An argument as JSON holds it."""
    if isinstance(value, Real | Decimal) and not isinstance(value, bool):
        if isinstance(value, Integral) and abs(int(value)) <= 2**1000:
            return int(value)
        if not isinstance(value, Integral) and math.isfinite(value):
            return float(value)
    raise UsageError(f"{option} must be a finite number, not {shown(value)}.")


def type_of(step: str, column: pa.Field) -> pa.DataType:
    """That in which a kernel gets its values."""
    leaf = nested.leaf_type(column.type)
    if leaf in NUMBERS:
        return leaf
    if pa.types.is_float16(leaf):
        return pa.float32()
    if pa.types.is_decimal(leaf) or pa.types.is_null(leaf):
        return pa.float64()
    target = "float64" if nested.is_text(leaf) else "int32" if _has_32_bits(leaf) else "int64"
    lists = str(nested.unwrapped_type(column.type)).count("list<")
    raise UsageError(
        f"column {quoted(column.name)} is {column.type}, and {step} takes numbers.\nCast it first, "
        f"with {how_to_set('cast', column.name, 'list<' * lists + target + '>' * lists)}."
    )


def each_number(step: str, column: pa.Field, convert: Convert) -> Convert:
    """Converts the column's flat values, which it gets in the type that `type_of` gives."""
    flat = partial(_as_numbers, type_of(step, column), column.name, convert)
    return partial(nested.convert_leaves, convert=flat)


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
