"""Finds values that their own type forbids, which tables and Parquet files may hold unchecked.

Strings that are not UTF-8 are the usual ones. Others are decimals with too many digits, times
past midnight, and dates with a time of day.
"""

import pyarrow as pa

from feedmill.columns import casting, nested
from feedmill.errors import RowError, how_to_drop, quoted
from feedmill.storage import reason


class named:
    """Turns what such a value makes the block raise into a RowError. It costs nothing before."""

    def __init__(self, rows: pa.RecordBatch | pa.Table) -> None:
        self._rows = rows

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is not None and isinstance(error, UnicodeDecodeError | pa.ArrowException):
            _refuse_any(self._rows)


def refuse(array: pa.Array, column: str) -> None:
    try:
        _validate(array)
    except pa.ArrowInvalid as error:
        is_text = "UTF8" in str(error)
        what = "a string that is not UTF-8" if is_text else f"an invalid value: {reason(error)}"
        raise RowError(
            casting.first_failure(array, _validate),
            f"column {quoted(column)} holds {what}.\n"
            f"Correct it, or leave the column out with {how_to_drop(column)}.",
        ) from None


def is_possible(kind: pa.DataType) -> bool:
    """Whether a flat type, other than text, forbids some of the values that its bytes can hold."""
    return bool(pa.types.is_decimal(kind) or pa.types.is_time(kind) or pa.types.is_date64(kind))


def _refuse_any(rows: pa.RecordBatch | pa.Table) -> None:
    for name, column in zip(rows.schema.names, rows.columns, strict=True):
        first = 0
        for chunk in column.chunks if isinstance(column, pa.ChunkedArray) else [column]:
            try:
                refuse(chunk, name)
            except RowError as error:
                raise RowError(first + error.row, error.problem) from None
            first += len(chunk)


def _validate(array: pa.Array) -> None:
    for leaf in nested.leaves(array):
        leaf.validate(full=True)
