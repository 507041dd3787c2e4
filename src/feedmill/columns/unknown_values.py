"""Counts or refuses the values that a vocabulary lacks, which get the id 0 as nulls do."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa

from feedmill.columns import casting, nested
from feedmill.errors import RowError, quoted, shown
from feedmill.runtime import warning_counts

Check = Callable[[pa.Array, pa.Array], None]
"""Sees some flat values and their ids."""


def report_unknown(source: str, column: str, array: pa.Array, ids: pa.Array) -> None:
    """For the saved vocabulary in `source`."""
    message = (
        f"column {quoted(column)}: {{share}} of the values ({{count}}) are unknown to the "
        f"vocabulary in {source}, and became 0."
    )
    nulls = _nulls(array)
    misses = len(ids) - int(np.count_nonzero(np.from_dlpack(ids))) - nulls
    warning_counts.add(message, misses, len(ids) - nulls)


def refuse_unknown(column: str, array: pa.Array, ids: pa.Array) -> None:
    """For a vocabulary that holds every value that was counted."""
    numbers = np.from_dlpack(ids)
    if np.count_nonzero(numbers) + _nulls(array) < len(ids):
        array = nested.unwrapped(array)
        row = int(np.argmax((numbers == 0) & np.asarray(array.is_valid())))
        raise RowError(
            row,
            f"column {quoted(column)} holds {shown(casting.value_at(array, row))}, which was not "
            "there when vocab counted the values.\n"
            "Make any map before a vocab give the same result every time, or write its rows first.",
        )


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
    check(array, ids)
    return ids
