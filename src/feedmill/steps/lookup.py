"""The second half of vocab: replaces each value with its id."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from feedmill import _native
from feedmill.columns import casting, nested, picking
from feedmill.errors import RowError, quoted, shown
from feedmill.plan.step import ColumnStep, with_types
from feedmill.runtime import warning_counts

Misses = Callable[[str, pa.Array, pa.Array], None]
"""Is shown a column's name, its values and their ids, to see if any value was unknown."""


def value_type(kind: pa.DataType) -> pa.DataType:
    """How a vocabulary holds the values of a column of this type."""
    leaf = nested.leaf_type(kind)
    if pa.types.is_integer(leaf):
        return pa.uint64() if leaf == pa.uint64() else pa.int64()
    return pa.large_binary() if nested.is_binary(leaf) else pa.large_string()


def is_bytes(kind: pa.DataType) -> bool:
    return not pa.types.is_integer(kind)


def output_schema(schema: pa.Schema, columns: Sequence[str]) -> pa.Schema:
    def numbered(kind: pa.DataType) -> pa.DataType:
        return nested.convert_leaves(nested.empty_array(kind), _zeros).type

    return with_types(schema, {name: numbered(schema.field(name).type) for name in columns})


def look_up(
    schema: pa.Schema,
    description: dict[str, Any],
    values: Mapping[str, pa.ChunkedArray],
    misses: Misses | None,
) -> ColumnStep:
    """`values` are in id order."""
    converters = {
        name: partial(nested.convert_leaves, convert=_Ids(each, misses and partial(misses, name)))
        for name, each in values.items()
    }
    sizes = {name: len(each) + 1 for name, each in values.items()}
    return ColumnStep(schema, description, converters, partial(_with_sizes, sizes))


def report_misses(source: str, column: str, array: pa.Array, ids: pa.Array) -> None:
    """For the saved vocabulary in `source`."""
    message = (
        f"column {quoted(column)}: {{share}} of the values ({{count}}) are unknown to the "
        f"vocabulary in {source}, and became 0."
    )
    nulls = _nulls(array)
    misses = len(ids) - int(np.count_nonzero(np.from_dlpack(ids))) - nulls
    warning_counts.add(message, misses, len(ids) - nulls)


def refuse_misses(column: str, array: pa.Array, ids: pa.Array) -> None:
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


def _with_sizes(sizes: Mapping[str, int], before: Mapping[str, int]) -> Mapping[str, int]:
    return {**before, **sizes}


def _zeros(array: pa.Array) -> pa.Array:
    return nested.array_of(np.zeros(len(array), np.int64))


class _Ids:
    def __init__(
        self, values: pa.ChunkedArray, check: Callable[[pa.Array, pa.Array], None] | None
    ) -> None:
        self._values = values
        self._check = check
        self._lock = threading.Lock()
        self._table: _native.ValueTable | None = None

    def __reduce__(self) -> tuple[type["_Ids"], tuple[object, ...]]:
        return _Ids, (self._values, self._check)

    def __call__(self, array: pa.Array) -> pa.Array:
        ids = self._find(array)
        if self._check:
            self._check(array, ids)
        return ids

    def _find(self, array: pa.Array) -> pa.Array:
        if pa.types.is_dictionary(array.type) and len(array.dictionary) < len(array):
            taken = picking.take(self._find(array.dictionary), array.indices)
            return taken.fill_null(0) if taken.null_count else taken
        array = nested.unwrapped(array)
        if array.null_count == len(array) or not len(self._values):
            return _zeros(array)
        ids = np.frombuffer(self._built().find(array), np.int64)
        if not is_bytes(array.type) and value_type(array.type) != self._values.type:
            # The table holds bits, in which -1 and 2**64 - 1 are alike.
            numbers = array.fill_null(0).to_numpy()
            ids = np.where(numbers.astype(np.int64) < 0, 0, ids)
        return nested.array_of(ids)

    def _built(self) -> "_native.ValueTable":
        with self._lock:
            self._table = self._table or self._build()
            return self._table

    def _build(self) -> "_native.ValueTable":
        table = _native.ValueTable(is_bytes(self._values.type))
        table.reserve(len(self._values))
        for chunk in self._values.chunks:
            table.add(chunk, None)
        return table
