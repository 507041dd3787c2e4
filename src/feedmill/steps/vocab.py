"""vocab: counts each column's values in one pass, and then replaces them with their ranks."""

import os
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile
from typing import Self

import numpy as np
import pyarrow as pa

from feedmill import _native
from feedmill.columns import casting, meaning, names, nested, picking
from feedmill.columns.meaning import UNKNOWN, VOCABULARY, Meaning, Meanings
from feedmill.columns.value_index import ValueIndex, value_type
from feedmill.errors import (
    RowError,
    UsageError,
    how_to_set,
    quoted,
    shown,
    warn,
)
from feedmill.manifest import vocabularies
from feedmill.plan.plan import Plan
from feedmill.plan.step import UNRECORDED, ColumnStep
from feedmill.runtime import parallel, warning_counts
from feedmill.runtime.arguments import whole_number
from feedmill.runtime.caching import once
from feedmill.steps.hash import check_ids
from feedmill.storage import public_name

Counts = tuple[pa.Array, pa.Array]
Check = Callable[[pa.Array, pa.Array], None]
"""Sees some flat values and their ids."""


@dataclass(eq=False)
class Vocab(ColumnStep):
    name = "vocab"

    columns: list[str]
    min_count: int
    max_size: int | None
    using: dict[str, str] | None = None
    """The checksums of the saved vocabularies that it applies."""
    folder: str = field(default="the saved step", metadata=UNRECORDED)
    """Where those came from, for messages."""

    @classmethod
    def of(
        cls,
        plan: Plan,
        wanted: Iterable[names.Names],
        min_count: int,
        max_size: int | None,
        using: str | os.PathLike[str] | None,
    ) -> Self:
        columns = names.match(wanted, plan.schema.names)
        min_count = whole_number("min_count", min_count)
        max_size = None if max_size is None else whole_number("max_size", max_size)
        if using is None:
            _refuse_second_vocab(plan, columns)
            return cls(plan.schema, columns, min_count, max_size)
        if (min_count, max_size) != (1, None):
            raise UsageError(
                "min_count and max_size shape a new vocabulary, and using= applies a saved one.\n"
                "Leave them out."
            )
        if not isinstance(using, str | os.PathLike):
            raise UsageError(f"using takes the folder of an earlier output, not {shown(using)}.")
        folder = public_name(os.fspath(using))
        checksums, tables = vocabularies.for_columns(os.fspath(using), columns, plan.schema.names)
        _check_incoming_ids(plan, tables, folder)
        return cls(plan.schema, list(tables), 1, None, checksums, folder, fitted=tables)

    def __post_init__(self) -> None:
        if not self.columns:
            raise UsageError('vocab needs the columns to number, as in vocab("user_id").')
        types = {name: self.input_schema.field(name).type for name in self.columns}
        for name, kind in types.items():
            check_ids(name, kind, "have a vocabulary")
            if self.using:
                self._check_type(name, kind)
        self._kinds = list(map(value_type, types.values()))
        # Columns that share a table share its index.
        indexes = {id(table): ValueIndex(table["value"]) for table in self.fitted.values()}
        own = {name: indexes[id(table)] for name, table in self.fitted.items()}
        finders = {name: own[name].find if own else _zeros for name in self.columns}
        self.convert(
            {name: partial(nested.convert_leaves, convert=each) for name, each in finders.items()},
            {n: nested.convert_leaves(nested.empty_array(types[n]), _zeros).type for n in types},
            {name: index.kernel for name, index in own.items()},
        )
        self._checks = {name: check for name in own if (check := self._check_of_ids(name))}

    @property
    def needs_fit(self) -> bool:
        return not self.fitted

    @property
    def fit_columns(self) -> list[str]:
        return self.columns

    @property
    def vocabularies(self) -> Mapping[str, pa.Table]:
        return self.fitted

    @property
    def effect(self) -> object:
        """A vocabulary gives the same ids wherever, and however, it was fitted."""
        return [
            self.name,
            {n: meaning.digest_of_values(t["value"]) for n, t in self.fitted.items()},
        ]

    def meanings(self, before: Meanings) -> Meanings:
        after = {**before, **self._meanings}
        for name in before.keys() & self.fitted.keys():
            expected = vocabularies.fitted_on(self.fitted[name])
            if expected and not expected.is_same(before[name]):
                after[name] = after[name].applied_to(before[name])
        return after

    def apply(self, batch: pa.RecordBatch, wanted: list[str]) -> pa.RecordBatch:
        result = super().apply(batch, wanted)
        for name in filter(self._checks.__contains__, wanted):
            _check_leaves(self._checks[name], batch.column(name), result.column(name))
        return result

    def summary(self) -> "_Counts":
        return _Counts(self._kinds)

    def with_fit(self, summary: "_Counts", meanings: Meanings) -> Self:
        totals = summary.tables
        limits = min(self.min_count, 2**63 - 1), min(self.max_size or 2**62, 2**62)

        def ranked(column: int) -> pa.Table:
            kind = self._kinds[column]
            found = totals[column].ranked(*limits, pa.types.is_signed_integer(kind))
            table = vocabularies.as_table(*_arrays(kind, *found))
            return vocabularies.with_fitted_on(table, meanings.get(self.columns[column]))

        tables = parallel.run_tasks(ranked, range(len(totals)))
        return replace(self, fitted=dict(zip(self.columns, tables, strict=True)))

    @once
    def _meanings(self) -> Meanings:
        if self.needs_fit:
            return dict.fromkeys(self.columns, Meaning(VOCABULARY))
        checksums = self.using or {}
        return {
            n: vocabularies.meaning_of(each, checksums.get(n)) for n, each in self.fitted.items()
        }

    def _check_of_ids(self, name: str) -> Check | None:
        if self.using or self.fitted_in:
            return partial(_report_unknown, self.fitted_in or self.folder, name)
        size = len(self.fitted[name])
        is_whole = self.min_count == 1 and (self.max_size is None or size < self.max_size)
        return partial(_refuse_unknown, name) if is_whole else None

    def _check_type(self, name: str, kind: pa.DataType) -> None:
        values = self.fitted[name]["value"]
        are_bytes = _is_bytes(values.type)
        is_untyped = pa.types.is_null(nested.leaf_type(kind)) or not len(values)
        if not is_untyped and _is_bytes(value_type(kind)) != are_bytes:
            raise UsageError(
                f"column {quoted(name)} is {kind}, and its vocabulary in {self.folder} holds "
                f"{'strings' if are_bytes else 'integers'}.\nCast it first, with "
                f"{how_to_set('cast', name, 'string' if are_bytes else 'int64')}."
            )


def _refuse_second_vocab(plan: Plan, columns: list[str]) -> None:
    """It is most likely a slip, such as two patterns that overlap."""
    since = takewhile(lambda step: step.changes != "columns", reversed(plan.steps))
    numbered = {name for step in since if isinstance(step, Vocab) for name in step.columns}
    for name, ids in _ids_in(plan, numbered.intersection(columns)).items():
        if ids.kind == VOCABULARY:
            raise UsageError(f"{quoted(name)} has a vocabulary already. Leave it out.")


def _check_incoming_ids(plan: Plan, tables: Mapping[str, pa.Table], folder: str) -> None:
    """Ids that are looked up in a vocabulary of other values become other values' ids."""
    for name, ids in _ids_in(plan, tables).items():
        expected = vocabularies.fitted_on(tables[name])
        if expected and not ids.digests:
            ids = plan.meanings(plan.fitted()).get(name, ids)
        if expected and expected.is_same(ids):
            is_sure = bool(expected.digests and ids.digests)
        elif ids.kind == VOCABULARY or (ids.kind, ids.size) == (UNKNOWN, len(tables[name]) + 1):
            raise UsageError(
                f"column {quoted(name)} holds a vocabulary's ids already, and the one in {folder} "
                "was not fitted on those ids, so it would give wrong ones.\n"
                "Apply it to the raw data, or leave the column out."
            )
        else:
            # It may have been fitted on the same hashes or tokens, made by another tool.
            is_sure = not expected and ids.kind != UNKNOWN
        if not is_sure:
            warn(
                f"column {quoted(name)} may hold other ids than the vocabulary in {folder} was "
                "fitted on, and then it gives wrong ones.\n"
                "Start from the raw data, and take the steps that came before that vocabulary."
            )


def _ids_in(plan: Plan, columns: Container[str]) -> Meanings:
    found = {name: each for name, each in plan.meanings().items() if name in columns}
    return meaning.in_first_rows(found, plan.sample)


class _Counts:
    def __init__(self, kinds: Sequence[pa.DataType]) -> None:
        self._kinds = kinds
        self.tables = [_native.ValueTable(_is_bytes(kind)) for kind in kinds]

    def add(self, batch: pa.RecordBatch, starts_piece: bool) -> None:
        for table, array in zip(self.tables, batch.columns, strict=True):
            _add(table, array)

    def drained(self) -> list[Counts | None]:
        pairs = zip(self._kinds, self.tables, strict=True)
        return [_arrays(kind, *table.drained()) for kind, table in pairs]

    def merge(self, drained: Sequence[list[Counts | None]]) -> None:
        parallel.run_tasks(partial(_merge, self.tables, drained), range(len(self.tables)))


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


def _merge(
    totals: Sequence["_native.ValueTable"], wave: Sequence[list[Counts | None]], column: int
) -> None:
    for found in wave:
        counted, found[column] = found[column], None
        if counted:
            totals[column].add(counted[0], np.from_dlpack(counted[1]).data)


def _arrays(
    kind: pa.DataType, size: int, words: pa.Buffer, data: pa.Buffer, counts: pa.Buffer
) -> Counts:
    buffers = [None, words, data] if _is_bytes(kind) else [None, words]
    values = pa.Array.from_buffers(kind, size, buffers)
    return values, pa.Array.from_buffers(pa.int64(), size, [None, counts])


def _is_bytes(kind: pa.DataType) -> bool:
    return not pa.types.is_integer(kind)


def _report_unknown(source: str, column: str, array: pa.Array, ids: pa.Array) -> None:
    """For the saved vocabulary in `source`."""
    message = (
        f"column {quoted(column)}: {{share}} of the values ({{count}}) are unknown to the "
        f"vocabulary in {source}, and became 0."
    )
    nulls = _nulls(array)
    misses = len(ids) - int(np.count_nonzero(np.from_dlpack(ids))) - nulls
    warning_counts.add(message, misses, len(ids) - nulls)


def _refuse_unknown(column: str, array: pa.Array, ids: pa.Array) -> None:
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


def _zeros(array: pa.Array) -> pa.Array:
    return nested.array_of(np.zeros(len(array), np.int64))


def _check_leaves(check: Check, array: pa.Array, ids: pa.Array) -> pa.Array:
    """Gives `ids` back, so that an error's row is traced through the lists as a conversion's is."""
    if nested.is_list(ids.type):
        items = nested.list_parts(nested.unwrapped(array))[1]
        return nested.convert_items(ids, partial(_check_leaves, check, items))
    check(array, ids)
    return ids
