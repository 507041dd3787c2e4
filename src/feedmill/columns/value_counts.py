"""Counts the distinct integers or strings of columns, and ranks them for a vocabulary."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from feedmill import _native
from feedmill.columns import nested, picking
from feedmill.columns.value_index import ValueIndex, value_type
from feedmill.errors import UsageError, listed
from feedmill.runtime import parallel

# A column with fewer values than this for each core is merged and ranked on fewer cores.
_LEAST_VALUES_A_TABLE = 1 << 16

_Parts = tuple[int, pa.Buffer, pa.Buffer, pa.Buffer]
"""What a native table gives: its size, its integers or offsets, its bytes and its counts."""


class Counted(NamedTuple):
    values: pa.Array
    counts: pa.Array


class Drained(NamedTuple):
    """Grouped by hash into classes, which are the same for every task."""

    counted: Counted
    starts: list[int]


class ValueCounts:
    """A fit's summary. `types` are those of the columns.

    One that merges may give a column several tables, each with some classes, for as many cores.
    """

    def __init__(self, types: Mapping[str, pa.DataType]) -> None:
        self._kinds = {name: value_type(kind) for name, kind in types.items()}
        self._tables = {name: [_table_for(kind)] for name, kind in self._kinds.items()}
        self._flat = {name: self._tables[name][0] for name in types if is_flat(types[name])}
        self._others = [name for name in types if name not in self._flat]
        self._has_merged = False

    def add(self, batch: pa.RecordBatch, starts_piece: bool) -> None:
        flat = batch.select(list(self._flat)) if self._others else batch
        _native.count_columns(list(self._flat.values()), flat)
        for name in self._others:
            _add(self._tables[name][0], batch.column(name))

    def drained(self) -> dict[str, Drained]:
        return {name: self._drained(name)[0] for name in self._tables}

    def merge(self, drained: Sequence[dict[str, Drained]]) -> None:
        waves = {name: [found.pop(name) for found in drained] for name in self._tables}
        sizes = {name: sum(each.starts[-1] for each in wave) for name, wave in waves.items()}
        if not self._has_merged:
            share = max(_LEAST_VALUES_A_TABLE, sum(sizes.values()) // parallel.workers())
            for name, tables in self._tables.items():
                # A power of two, so that each gets as many classes.
                count = min(
                    1 << (sizes[name] * 2 // (share * 3)).bit_length(),
                    len(waves[name][0].starts) - 1,
                )
                tables += [_table_for(self._kinds[name]) for _ in range(count - 1)]
        self._has_merged = True
        # The longest first. Each job takes its rows out, so that they are freed as it goes.
        names = sorted(sizes, key=lambda name: -sizes[name] // len(self._tables[name]))
        jobs = [job for name in names for job in _divided(waves.pop(name), self._tables[name])]
        parallel.run_tasks(_merge, jobs)

    def ranked(
        self, columns: Sequence[str], min_count: int, max_size: int | None, base: Counted | None
    ) -> Counted:
        """The values of all `columns`, the most frequent first, and ties by value.

        Those of `base` stay before them, whatever the limits.
        """
        least, most = min(min_count, 2**63 - 1), min(max_size or 2**62, 2**62)
        if base is None and len(columns) == 1:
            return _ranked(self._tables[columns[0]], self._kinds[columns[0]], least, most)
        parts = [each.counted for name in columns for each in self._drained(name)]
        kind = _common_type([each.values for each in (base, *parts) if each], columns)
        parts = [each for each in parts if len(each.values)]
        if base is None or not len(base.values):
            return _ranked([_total(parts, kind)], kind, least, most)
        index, counts = ValueIndex(base.values), np.from_dlpack(base.counts).astype(np.int64)
        total = _total([_count_known(each, index, counts) for each in parts], kind)
        new = _ranked([total], kind, least, max(0, most - len(counts)))
        return Counted(
            pa.concat_arrays([base.values.view(kind), new.values]),
            pa.concat_arrays([nested.array_of(counts), new.counts]),
        )

    def _drained(self, column: str) -> list[Drained]:
        found = (table.drained() for table in self._tables[column])
        return [Drained(_counted(self._kinds[column], parts), starts) for parts, starts in found]


_Merge = tuple["_native.ValueTable", list[tuple[Counted, int, int]]]
"""A table, and the ranges of values to add to it."""


def _divided(wave: Sequence[Drained], tables: Sequence["_native.ValueTable"]) -> list[_Merge]:
    jobs: list[_Merge] = [(table, []) for table in tables]
    for counted, starts in wave:
        ends = pairwise(starts[:: (len(starts) - 1) // len(tables)])
        for (_, ranges), (start, stop) in zip(jobs, ends, strict=True):
            ranges.append((counted, start, stop))
    return jobs


def _merge(job: _Merge) -> None:
    table, ranges = job
    sizes = [stop - start for _, start, stop in ranges]
    table.reserve(sum(sizes[:2]))
    for number, size in enumerate(sizes):
        (values, counts), start, stop = ranges.pop(0)
        new = table.add(values.slice(start, size), np.from_dlpack(counts)[start:stop].data)
        if number == 1 and size:
            # The others will bring new values at about this rate, or a lower one.
            table.reserve(sum(sizes[2:]) * new // size)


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


def _ranked(
    tables: Sequence["_native.ValueTable"], kind: pa.DataType, least: int, most: int
) -> Counted:
    """Ranks each, and then merges them in pairs. They are a power of two, and share no value."""
    is_signed = pa.types.is_signed_integer(kind)

    def rank(some: Sequence["_native.ValueTable"]) -> _Parts:
        if not (half := len(some) // 2):
            return some[0].ranked(least, most, is_signed)
        first, second = parallel.ordered(rank, (some[:half], some[half:]))
        return _native.merge_rankings(first, second, most, is_bytes(kind), is_signed)

    return _counted(kind, rank(tables))


def _counted(kind: pa.DataType, parts: _Parts) -> Counted:
    size, words, data, counts = parts
    buffers = [None, words, data] if is_bytes(kind) else [None, words]
    values = pa.Array.from_buffers(kind, size, buffers)
    return Counted(values, pa.Array.from_buffers(pa.int64(), size, [None, counts]))
