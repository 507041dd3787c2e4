"""Casts for a Preprocessor's inputs, which must keep the kind of their values.

A plain cast would also make 7 of "7", and "7.0" of 7.0, where the steps had seen other values.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from feedmill.columns import casting, json_values, nested
from feedmill.errors import RowError, UsageError, how_to_read_as, quoted

REFIT_FOR_NULLS = (
    "It had only nulls when the steps were fitted. Fit them again, with types= for it."
)


def cast(array: pa.Array, target: pa.DataType, column: str) -> pa.Array:
    """Raises RowError."""
    if array.type == target:
        return array
    # pandas gives a column of floats where every value is missing.
    is_nan_null = types.is_floating(array.type) and not types.is_floating(target)
    is_missing = pc.is_null(array, nan_is_null=is_nan_null)
    if not is_missing.false_count:
        return pa.nulls(len(array), target)
    if problem := mismatch(array.type, target, column):
        raise RowError(int(np.argmin(is_missing)), problem)
    if types.is_floating(nested.leaf_type(array.type)) and types.is_integer(
        nested.leaf_type(target)
    ):
        nested.convert_leaves(array, lambda floats: _refuse_large(floats, column))
    try:
        return casting.cast(array, target, column)
    except RowError as error:
        found = error.problem.partition("\n")[0]
        way_out = "Correct the value, or fit the steps again with a wider type for it in types=."
        raise RowError(error.row, f"{found}\n{way_out}") from error.__cause__


def mismatch(given: pa.DataType, wanted: pa.DataType, column: str) -> str | None:
    """Why no value of the one type can be taken as the other, and the way out."""
    try:
        casting.check_castable(given, wanted, column)
        if _is_same_kind(given, wanted):
            return None
    except UsageError:
        pass
    way_out = (
        f"Read its CSV or JSON file with {how_to_read_as(str(wanted), column)}, convert it where "
        "it is made, or fit the steps again on this type."
    )
    way_out = REFIT_FOR_NULLS if types.is_null(nested.leaf_type(wanted)) else way_out
    return f"column {quoted(column)} is {given}, and the Preprocessor takes {wanted}.\n{way_out}"


def _refuse_large(floats: pa.Array, column: str) -> pa.Array:
    numbers = nested.unwrapped(floats).to_numpy(zero_copy_only=False)
    if (is_large := np.abs(numbers) >= 2.0 ** (np.finfo(numbers.dtype).nmant + 1)).any():
        raise RowError(
            row := int(np.argmax(is_large)),
            f"column {quoted(column)} holds {numbers[row]}, a float that may stand for any of "
            'several integers.\nKeep it as integers: in pandas, with the dtype "Int64".',
        )
    return floats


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
