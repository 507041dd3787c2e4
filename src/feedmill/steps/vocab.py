"""vocab: counts each column's values in one pass, and then replaces them with their ranks."""

import os
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from feedmill import _native
from feedmill.columns import names, nested, picking
from feedmill.engines import tasks
from feedmill.engines.engine import Workspace
from feedmill.errors import FeedmillError, UsageError, how_to_set, listed, nearest, quoted, shown
from feedmill.manifest import manifest as manifests
from feedmill.manifest import vocabularies
from feedmill.plan.kept_rows import Kept
from feedmill.plan.pipeline import Pipeline
from feedmill.plan.stage import Stage
from feedmill.runtime import parallel, progress, warning_counts
from feedmill.runtime.arguments import whole_number
from feedmill.runtime.progress import Advance
from feedmill.steps import lookup
from feedmill.steps.hash import check_ids
from feedmill.storage import locate, public_name

# Each task's counts must be merged, so tasks are as large as keeps every slot busy.
_MOST_TASK_BYTES = 1 << 30

Counts = tuple[pa.Array, pa.Array]


def vocab(
    earlier: Sequence[Stage],
    schema: pa.Schema,
    wanted: Iterable[names.Names],
    min_count: int,
    max_size: int | None,
    using: str | os.PathLike[str] | None,
) -> Stage:
    columns = names.match(wanted, schema.names)
    min_count = whole_number("min_count", min_count)
    max_size = None if max_size is None else whole_number("max_size", max_size)
    stage: _Vocab
    if using is None:
        stage = _Counted(schema, columns, min_count, max_size)
    elif (min_count, max_size) != (1, None):
        raise UsageError(
            "min_count and max_size shape a new vocabulary, and using= applies a saved one.\n"
            "Leave them out."
        )
    elif isinstance(using, str | os.PathLike):
        stage = _Saved(schema, columns, os.fspath(using))
    else:
        raise UsageError(f"using takes the folder of an earlier output, not {shown(using)}.")
    done = {name for each in earlier if isinstance(each, _Vocab) for name in each.columns}
    if again := [name for name in stage.columns if name in done]:
        raise UsageError(f"{listed(again)} has a vocabulary already. Leave it out, or rename it.")
    return stage


class _Vocab(Stage):
    def __init__(self, schema: pa.Schema, columns: list[str]) -> None:
        if not columns:
            raise UsageError('vocab needs the columns to number, as in vocab("user_id").')
        for name in columns:
            check_ids(name, schema.field(name).type, "have a vocabulary")
        self.columns = columns
        self.schema = lookup.output_schema(schema, columns)
        self.description = {"step": "vocab", "columns": columns}

    def _applied(
        self,
        rows: Pipeline,
        workspace: Workspace,
        tables: dict[str, pa.Table],
        misses: lookup.Misses | None,
    ) -> Pipeline:
        workspace.vocabularies.update(tables)
        values = {name: table["value"] for name, table in tables.items()}
        return rows.then(lookup.look_up(self.schema, self.description, values, misses))


class _Counted(_Vocab):
    def __init__(
        self, schema: pa.Schema, columns: list[str], min_count: int, max_size: int | None
    ) -> None:
        super().__init__(schema, columns)
        self.description |= {"min_count": min_count, "max_size": max_size}
        self._kinds = [lookup.value_type(schema.field(name).type) for name in columns]
        self._min_count = min(min_count, 2**63 - 1)
        self._max_size = min(max_size or 2**62, 2**62)

    def run(self, rows: Pipeline, workspace: Workspace) -> Pipeline:
        rows.source.count_rows()
        runner = workspace.engine
        task_bytes = min(_MOST_TASK_BYTES, sum(rows.piece_bytes) // runner.slots)
        planned = tasks.by_bytes(rows.piece_bytes, max(1, task_bytes))
        totals = [_native.ValueTable(lookup.is_bytes(kind)) for kind in self._kinds]
        count = partial(_count, rows, self.columns, self._kinds)
        kept: list[dict[int, Kept]] = []
        with progress.bar("counting values", rows.known_rows()) as advance:
            # In waves, so that the counts that wait to be merged stay few.
            for start in range(0, len(planned), runner.slots):
                wave = runner.run(count, planned[start : start + runner.slots], advance, None)
                counted = [counts for counts, _ in wave]
                kept += [found for _, found in wave]
                parallel.run_tasks(partial(_merge, totals, counted), range(len(totals)))
        rows.remember(kept)

        def ranked(column: int) -> pa.Table:
            found = totals[column].ranked(
                self._min_count, self._max_size, pa.types.is_signed_integer(self._kinds[column])
            )
            return vocabularies.as_table(*_arrays(self._kinds[column], *found))

        tables = parallel.run_tasks(ranked, range(len(totals)))
        is_whole = self._min_count == 1 and all(len(table) < self._max_size for table in tables)
        by_column = dict(zip(self.columns, tables, strict=True))
        return self._applied(rows, workspace, by_column, lookup.refuse_misses if is_whole else None)


def _count(
    rows: Pipeline, columns: list[str], kinds: list[pa.DataType], task: tasks.Task, advance: Advance
) -> tuple[list[Counts | None], dict[int, Kept]]:
    kept: dict[int, Kept] = {}
    tables = [_native.ValueTable(lookup.is_bytes(kind)) for kind in kinds]
    # What the steps tally here, they will tally again when the rows are written.
    with warning_counts.collected():
        for batch in rows.stream(lambda batch: batch, task.pieces, columns=columns, found=kept):
            for table, array in zip(tables, batch.columns, strict=True):
                _add(table, array)
            advance(len(batch))
    pairs = zip(kinds, tables, strict=True)
    return [_arrays(kind, *table.drained()) for kind, table in pairs], kept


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
    buffers = [None, words, data] if lookup.is_bytes(kind) else [None, words]
    values = pa.Array.from_buffers(kind, size, buffers)
    return values, pa.Array.from_buffers(pa.int64(), size, [None, counts])


class _Saved(_Vocab):
    def __init__(self, schema: pa.Schema, columns: list[str], using: str) -> None:
        storage, folder = locate(using)
        self._name = public_name(using)
        manifest = manifests.load(storage, folder, self._name)
        if manifest is None or not (saved := manifest._vocabularies):
            raise FeedmillError(
                f"{self._name} holds no vocabularies.\n"
                "Name the folder of a finished write that had a vocab step."
            )
        for name in columns:
            if name not in saved:
                raise UsageError(
                    f"{self._name} has no vocabulary for {quoted(name)}. {nearest(name, saved)}"
                )
        if missing := [name for name in saved if not columns and name not in schema.names]:
            raise UsageError(
                f"{self._name} has a vocabulary for {listed(missing)}, and there is no such column."
                "\nName the columns that should be numbered."
            )
        super().__init__(schema, columns or list(saved))
        self.description["using"] = {name: saved[name].checksum for name in self.columns}
        self._tables = {
            name: vocabularies.load(storage, folder, self._name, saved[name])
            for name in self.columns
        }
        for name, table in self._tables.items():
            self._check_kind(name, schema.field(name).type, table)

    def run(self, rows: Pipeline, workspace: Workspace) -> Pipeline:
        return self._applied(
            rows, workspace, self._tables, partial(lookup.report_misses, self._name)
        )

    def _check_kind(self, name: str, kind: pa.DataType, table: pa.Table) -> None:
        are_bytes = lookup.is_bytes(table["value"].type)
        is_untyped = pa.types.is_null(nested.leaf_type(kind)) or not len(table)
        if not is_untyped and lookup.is_bytes(lookup.value_type(kind)) != are_bytes:
            raise UsageError(
                f"column {quoted(name)} is {kind}, and its vocabulary in {self._name} holds "
                f"{'strings' if are_bytes else 'integers'}.\nCast it first, with "
                f"{how_to_set('cast', name, 'string' if are_bytes else 'int64')}."
            )
