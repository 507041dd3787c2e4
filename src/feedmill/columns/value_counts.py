"""Counts the distinct integers or strings of columns, and ranks them for a vocabulary."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from feedmill import _native
from feedmill.columns import nested, picking
from feedmill.columns.value_index import ValueIndex, value_type
from feedmill.errors import UsageError, listed
from feedmill.runtime import parallel


class Counted(NamedTuple):
    values: pa.Array
    counts: pa.Array


class ValueCounts:
    """A fit's summary. `types` are those of the columns."""

    def __init__(self, types: Mapping[str, pa.DataType]) -> None:
        self._kinds = {name: value_type(kind) for name, kind in types.items()}
        self._tables = {name: _table_for(kind) for name, kind in self._kinds.items()}
        self._flat = {name: self._tables[name] for name in types if is_flat(types[name])}
        self._others = [name for name in types if name not in self._flat]

    def add(self, batch: pa.RecordBatch, starts_piece: bool) -> None:
        flat = batch.select(list(self._flat)) if self._others else batch
        _native.count_columns(list(self._flat.values()), flat)
        for name in self._others:
            _add(self._tables[name], batch.column(name))

    def drained(self) -> dict[str, Counted]:
        return {name: self._drained(name) for name in self._tables}

    def merge(self, drained: Sequence[dict[str, Counted]]) -> None:
        parallel.run_tasks(partial(self._merge, drained), list(self._tables))

    def ranked(
        self, columns: Sequence[str], min_count: int, max_size: int | None, base: Counted | None
    ) -> Counted:
        """The values of all `columns`, the most frequent first, and ties by value.

        Those of `base` stay before them, whatever the limits.
        """
        least, most = min(min_count, 2**63 - 1), min(max_size or 2**62, 2**62)
        if base is None and len(columns) == 1:
            return _ranked(self._tables[columns[0]], self._kinds[columns[0]], least, most)
        parts = list(map(self._drained, columns))
        kind = _common_type([each.values for each in (base, *parts) if each], columns)
        parts = [each for each in parts if len(each.values)]
        if base is None or not len(base.values):
            return _ranked(_total(parts, kind), kind, least, most)
        index, counts = ValueIndex(base.values), np.from_dlpack(base.counts).astype(np.int64)
        total = _total([_count_known(each, index, counts) for each in parts], kind)
        new = _ranked(total, kind, least, max(0, most - len(counts)))
        return Counted(
            pa.concat_arrays([base.values.view(kind), new.values]),
            pa.concat_arrays([nested.array_of(counts), new.counts]),
        )

    def _drained(self, column: str) -> Counted:
        return _counted(self._kinds[column], *self._tables[column].drained())

    def _merge(self, wave: Sequence[dict[str, Counted]], column: str) -> None:
        self._tables[column].reserve(sum(len(found[column].values) for found in wave))
        for found in wave:
            values, counts = found.pop(column)
            self._tables[column].add(values, np.from_dlpack(counts).data)


def is_bytes(kind: pa.DataType) -> bool:
    return not pa.types.is_integer(kind)


def is_flat(kind: pa.DataType) -> bool:
    """Whether the native tables take a column of this type as it is."""
    return bool(pa.types.is_integer(kind)) or nested.is_text(kind) or nested.is_binary(kind)


def _table_for(kind: pa.DataType) -> "_native.ValueTable":
    return _native.ValueTable(is_bytes(kind))


def _add(table: "_native.ValueTable", array: pa.Array) -> None:
    while nested.is_list(nested.unwrapped_type(array.type)):
        array = nested.list_parts(nested.unwrapped(array))[1]
    if array.null_count == len(array) or pa.types.is_null(nested.unwrapped_type(array.type)):
        return
    if pa.types.is_dictionary(array.type) and len(array.dictionary) < len(array):
        uses = np.bincount(np.from_dlpack(array.indices.drop_null()).astype(np.intp))
        used = np.flatnonzero(uses)
        values = picking.take(array.dictionary, nested.array_of(used))
        table.add(nested.unwrapped(values), uses[used].astype(np.int64).data)
    else:
        table.add(nested.unwrapped(array), None)


def _total(parts: Sequence[Counted], kind: pa.DataType) -> "_native.ValueTable":
    table = _table_for(kind)
    for values, counts in parts:
        table.add(values, np.from_dlpack(counts).data)
    return table


def _count_known(part: Counted, index: ValueIndex, totals: NDArray[np.int64]) -> Counted:
    """Adds the counts of the values in `index` to `totals`, and gives the others."""
    ids, counts = (np.from_dlpack(a).view(np.int64) for a in (index.find(part.values), part.counts))
    totals[ids[ids > 0] - 1] += counts[ids > 0]
    new = nested.array_of(np.flatnonzero(ids == 0))
    return Counted(*(picking.take(each, new) for each in part))


def _common_type(parts: Sequence[pa.Array], columns: Sequence[str]) -> pa.DataType:
    """One in which the bits of every part stand for the same values."""
    filled = [each for each in parts if len(each)] or parts[:1]
    if len(kinds := {each.type for each in filled}) == 1:
        return kinds.pop()
    if pa.large_binary() in kinds:
        return pa.large_binary()
    with_top_bit = {each.type for each in filled if np.from_dlpack(each).view(np.int64).min() < 0}
    if len(with_top_bit) > 1:
        raise UsageError(
            f"the vocabulary of {listed(columns)} would hold both negative integers and ones of "
            "2**63 or more, which no one type can.\n"
            "Cast to string first, and fit a new vocabulary on the strings."
        )
    return with_top_bit.pop() if with_top_bit else filled[0].type


def _ranked(table: "_native.ValueTable", kind: pa.DataType, least: int, most: int) -> Counted:
    return _counted(kind, *table.ranked(least, most, pa.types.is_signed_integer(kind)))


def _counted(
    kind: pa.DataType, size: int, words: pa.Buffer, data: pa.Buffer, counts: pa.Buffer
) -> Counted:
    buffers = [None, words, data] if is_bytes(kind) else [None, words]
    values = pa.Array.from_buffers(kind, size, buffers)
    return Counted(values, pa.Array.from_buffers(pa.int64(), size, [None, counts]))
