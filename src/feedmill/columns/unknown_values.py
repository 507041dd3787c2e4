"""Counts or refuses the values that a vocabulary lacks, which get the id 0 as nulls do."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from feedmill import _native
from feedmill.columns import casting, nested
from feedmill.errors import RowError, quoted, shown
from feedmill.runtime import warning_counts


class Report:
    """For the saved vocabulary in `source`."""

    def __init__(self, source: str, column: str) -> None:
        self._message = (
            f"column {quoted(column)}: {{share}} of the values ({{count}}) are unknown to the "
            f"vocabulary in {source}, and became 0."
        )

    def counted(self, unknown: int, present: int) -> None:
        warning_counts.add(self._message, unknown, present)

    def missed(self, array: pa.Array, ids: pa.Array) -> None:
        pass


class Refusal:
    """For a vocabulary that holds every value that was counted."""

    def __init__(self, column: str) -> None:
        self._column = column

    def counted(self, unknown: int, present: int) -> None:
        pass

    def missed(self, array: pa.Array, ids: pa.Array) -> None:
        array = nested.unwrapped(array)
        row = int(np.argmax((np.from_dlpack(ids) == 0) & np.asarray(array.is_valid())))
        raise RowError(
            row,
            f"column {quoted(self._column)} holds {shown(casting.value_at(array, row))}, which was "
            "not there when vocab counted the values.\n"
            "Make any map before a vocab give the same result every time, or write its rows first.",
        )


Check = Report | Refusal


def check_columns(checks: Sequence[Check], values: pa.RecordBatch, ids: pa.RecordBatch) -> None:
    """For flat columns, with one check each."""
    for index, (unknown, present) in enumerate(_native.unknown_counts(values, ids)):
        checks[index].counted(unknown, present)
        if unknown:
            checks[index].missed(values.column(index), ids.column(index))


def _nulls(array: pa.Array) -> int:
    if isinstance(array, pa.ExtensionArray):
        return _nulls(array.storage)
    has_null_entries = isinstance(array, pa.DictionaryArray) and _nulls(array.dictionary)
    return int((nested.unwrapped(array) if has_null_entries else array).null_count)


def check_leaves(check: Check, array: pa.Array, ids: pa.Array) -> pa.Array:
    """Gives `ids` back, so that an error's row is traced through the lists as a conversion's is."""
    if nested.is_list(ids.type):
        items = nested.list_parts(nested.unwrapped(array))[1]
        return nested.convert_items(ids, partial(check_leaves, check, items))
    present = len(ids) - _nulls(array)
    check.counted(unknown := present - int(np.count_nonzero(np.from_dlpack(ids))), present)
    if unknown:
        check.missed(array, ids)
    return ids
