"""Refuses the values that Arrow would change, or fail on, as it converts them for Parquet."""

import pyarrow as pa

from feedmill.columns import casting, exact, invalid, nested
from feedmill.errors import FeedmillError, RowError, how_to_drop, how_to_read_as, quoted, shown
from feedmill.formats.contract import cannot_store


def fails_with_rows(kind: pa.DataType) -> bool:
    """Whether Arrow takes the type in an empty table, and fails on it once there are rows."""
    is_encoded_nest = pa.types.is_dictionary(kind) and pa.types.is_nested(kind.value_type)
    return is_encoded_nest or getattr(kind, "list_size", None) == 0


def refusal(column: pa.Field) -> FeedmillError:
    way_out = "Cast it"
    if "struct<>" in str(column.type):
        # A list of objects may be a chat, which `tokenize` would not see in a string.
        kind = "json" if nested.is_list(column.type) else "string"
        way_out = (
            "It holds an object that is always empty. From JSON, keep its text with "
            + how_to_read_as(kind, column.name)
        )
    return cannot_store("Parquet", (column.name,), column.type, way_out)


def may_change(kind: pa.DataType) -> bool:
    return invalid.is_possible(kind) or _stored_as(kind) is not None or bool(_required(kind))


def refuse_changes(array: pa.Array, column: str) -> None:
    invalid.refuse(array, column)
    try:
        _check(array)
    except pa.ArrowInvalid as error:
        row = casting.first_failure(array, _check)
        raise RowError(
            row,
            f"column {quoted(column)} holds {shown(casting.value_at(array, row))}, which Parquet "
            f"cannot store as {array.type}.\nWrite Arrow, cast the column, or leave it out with "
            f"{how_to_drop(column)}.",
        ) from error


def _stored_as(kind: pa.DataType) -> pa.DataType | None:
    """Parquet has no unit of seconds, and counts dates in 32 bits."""
    if pa.types.is_timestamp(kind) and kind.unit == "s":
        return pa.timestamp("ms", kind.tz)
    return pa.date32() if pa.types.is_date64(kind) else None


def _required(kind: pa.DataType) -> list[int]:
    """The fields that are declared never to be null, which Arrow does not enforce in memory."""
    return [index for index in range(kind.num_fields) if not kind.field(index).nullable]


def _check(array: pa.Array) -> None:
    array = nested.unwrapped(array)
    kind = array.type
    if pa.types.is_struct(kind):
        children, allowed = nested.fields_of(array), array.null_count
    elif kind.num_fields:
        children, allowed = [nested.list_parts(array)[1]], 0
    else:
        children, allowed = [], 0
    for child in (nested.unwrapped(children[index]) for index in _required(kind)):
        # Arrow writes a required list of fixed size below a null, and cannot read it back.
        if child.null_count > (0 if pa.types.is_fixed_size_list(child.type) else allowed):
            raise pa.ArrowInvalid("a required field is null")
    for child in children:
        _check(child)
    if (stored := _stored_as(kind)) is not None:
        exact.cast(array, stored)
