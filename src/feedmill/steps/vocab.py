"""vocab: counts each column's values in one pass, and then replaces them with their ranks."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile
from typing import Any, ClassVar, Self
from weakref import WeakValueDictionary

import numpy as np
import pyarrow as pa

from feedmill.columns import meaning, names, nested
from feedmill.columns.casting import how_to_cast
from feedmill.columns.kernels import Kernel
from feedmill.columns.meaning import VOCABULARY, Meaning, Meanings
from feedmill.columns.unknown_values import Check, Refusal, Report, check_columns, check_leaves
from feedmill.columns.value_counts import Counted, ValueCounts, is_bytes, is_flat
from feedmill.columns.value_index import ValueIndex, value_type
from feedmill.engines.engine import THREADS
from feedmill.errors import UsageError, by_number, how_to_read_as, listed, quoted, shown
from feedmill.manifest import vocabularies
from feedmill.manifest.shards import VocabFile
from feedmill.plan import incoming_ids
from feedmill.plan.pipeline import Pipeline
from feedmill.plan.plan import Plan
from feedmill.plan.step import UNRECORDED, ColumnStep
from feedmill.plan.workspace import Workspace
from feedmill.runtime import parallel
from feedmill.runtime.arguments import flag, whole_number
from feedmill.runtime.caching import once
from feedmill.steps.hash import check_ids, is_hashable


class _TableIndex(ValueIndex):
    """One for a table, whichever columns and steps have it, since it may take gigabytes."""

    _in_use: ClassVar["WeakValueDictionary[int, _TableIndex]"] = WeakValueDictionary()

    def __init__(self, table: pa.Table) -> None:
        super().__init__(table["value"])
        # So that no other table gets its id.
        self._table = table

    @classmethod
    def of(cls, table: pa.Table) -> "_TableIndex":
        return cls._in_use.get(id(table)) or cls._in_use.setdefault(id(table), cls(table))


@dataclass(eq=False)
class Vocab(ColumnStep):
    name = "vocab"

    columns: list[str]
    min_count: int | dict[str, int]
    max_size: int | dict[str, int | None] | None
    using: dict[str, str] | None = None
    """The checksums of the saved vocabularies that it applies."""
    extend: dict[str, str] | None = None
    """The checksums of those that it extends."""
    shared: list[list[str]] | None = None
    """The groups of columns that have one vocabulary."""
    folder: str = field(default="the saved step", metadata=UNRECORDED)
    """Where the saved ones came from, for messages."""
    bases: Mapping[str, pa.Table] = field(default_factory=dict, metadata=UNRECORDED)
    """Those that it extends, until it is fitted."""
    are_types_guessed: bool = field(default=False, metadata=UNRECORDED)
    """Then a wrong one is refused only with the rows, since an append reads those again."""
    awaited: tuple[str, str] | None = field(default=None, metadata=UNRECORDED)
    """The folder to extend, if it holds no dataset, and the error unless an append makes one."""

    @classmethod
    def of(
        cls,
        plan: Plan,
        wanted: Iterable[names.Names],
        min_count: int | Mapping[str, int],
        max_size: int | Mapping[str, int | None] | None,
        using: str | os.PathLike[str] | None,
        shared: bool = False,
        extend: str | os.PathLike[str] | None = None,
    ) -> Self:
        schema, shared = plan.schema, flag("shared", shared)
        columns = names.match(wanted, schema.names)
        try:
            saved = _saved(using, extend)
        except vocabularies.NotYetWritten as error:
            if extend is None or not columns:
                raise
            first = cls.of(plan, wanted, min_count, max_size, None, shared)
            return replace(first, awaited=(os.fspath(extend), str(error)))
        if saved:
            files = saved.files_for(columns, schema.names, shared)
            columns = list(files)
        least = _limit("min_count", min_count, 1, columns, schema.names)
        most = _limit("max_size", max_size, None, columns, schema.names)
        if not saved:
            _refuse_second_vocab(plan, columns)
            return cls(
                schema,
                columns,
                least,
                most,
                shared=_groups(dict.fromkeys(columns) if shared else {}),
            )
        if using is None:
            _refuse_fork(saved, files, schema.names)
        elif (least, most) != (1, None):
            raise UsageError(
                "min_count and max_size shape a new vocabulary, and using= applies a saved one.\n"
                "Leave them out."
            )
        tables = _load(saved, files, plan)
        taken = (s for s in plan.steps if isinstance(s, Vocab) and s.folder == saved.name)
        may_grow = any(s.extend or any(m.extends for m in s._meanings.values()) for s in taken)
        incoming_ids.check_against_saved(plan, tables, saved.name, may_grow=may_grow)
        checksums = {name: file.checksum for name, file in files.items()}
        groups = _groups({name: file.name for name, file in files.items()})
        make = partial(cls, schema, columns, least, most, shared=groups, folder=saved.name)
        as_text = plan.source.with_types(dict.fromkeys(columns, pa.large_string()))
        make = partial(make, are_types_guessed=as_text is not plan.source)
        if using is None:
            return make(extend=checksums, bases=tables)
        return make(using=checksums, fitted=tables)

    def __post_init__(self) -> None:
        if not self.columns:
            raise UsageError('vocab needs the columns to number, as in vocab("user_id").')
        types = {name: self.input_schema.field(name).type for name in self.columns}
        try:
            self._check_types(types)
        except UsageError as error:
            if not self.are_types_guessed or not all(
                is_hashable(nested.leaf_type(t)) for t in types.values()
            ):
                raise
            self.refusal = str(error)
        self.refusal = self.awaited[1] if self.awaited else self.refusal
        self._types = types
        own = {name: _TableIndex.of(table) for name, table in self.fitted.items()}
        self._unbuilt = {name: index.kernel for name, index in own.items()}
        finders = {name: own[name].find if own else _zeros for name in self.columns}
        self.convert(
            {name: partial(nested.convert_leaves, convert=each) for name, each in finders.items()},
            {n: nested.convert_leaves(nested.empty_array(types[n]), _zeros).type for n in types},
            {name: index.kernel for name, index in own.items()},
        )
        self._checks = {name: check for name in own if (check := self._check_of_ids(name))}
        self._flat_checks = {name for name in self._checks if is_flat(types[name])}
        self._other_checks = self._checks.keys() - self._flat_checks

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_unbuilt": dict(self._kernels)}

    @property
    def needs_fit(self) -> bool:
        return not self.fitted

    @property
    def vocabularies(self) -> Mapping[str, pa.Table]:
        return self.fitted

    @property
    def effect(self) -> object:
        return effect_of(self.fitted)

    def meanings(self, before: Meanings) -> Meanings:
        after = {**before, **self._meanings}
        for name in before.keys() & self.fitted.keys():
            expected = vocabularies.fitted_on(self.fitted[name])
            if expected and not expected.is_same(before[name]):
                after[name] = after[name].applied_to(before[name])
        return after

    def run(self, rows: Pipeline, workspace: Workspace) -> Pipeline:
        self._refuse_wrong_type()
        if workspace.engine is THREADS and not self.using:
            # On every core, however few batches there are. Saved ones may not all be wanted.
            parallel.run_tasks(Kernel.built, list(self._kernels.values()))
        return rows.then(self)

    def apply(self, batch: pa.RecordBatch, wanted: list[str]) -> pa.RecordBatch:
        self._refuse_wrong_type()
        # The threads of the first batches share this out, and do not all wait for each in turn.
        for name in wanted if self._unbuilt else ():
            if kernel := self._unbuilt.pop(name, None):
                kernel.built()
        result = super().apply(batch, wanted)
        if flat := list(filter(self._flat_checks.__contains__, wanted)):
            check_columns(
                [self._checks[name] for name in flat], batch.select(flat), result.select(flat)
            )
        for name in filter(self._other_checks.__contains__, wanted):
            check_leaves(self._checks[name], batch.column(name), result.column(name))
        return result

    def summary(self) -> ValueCounts:
        self._refuse_wrong_type()
        return ValueCounts(self._types)

    def with_fit(self, summary: ValueCounts, meanings: Meanings) -> Self:
        def fit(group: list[str]) -> pa.Table:
            ids, first = incoming_ids.in_common(meanings, group), group[0]
            if not self.extend:
                table = vocabularies.as_table(*summary.ranked(group, *self._limits(first), None))
                return vocabularies.with_fitted_on(table, ids)
            base = self.bases[first]
            old = Counted(base["value"].combine_chunks(), base["count"].combine_chunks())
            table = vocabularies.as_table(*summary.ranked(group, *self._limits(first), old))
            return vocabularies.as_extension(table, base, self.extend[first], ids)

        firsts = {name: group[0] for group in self.shared or () for name in group}
        groups = {name: [name] for name in self.columns if name not in firsts}
        groups |= {group[0]: group for group in self.shared or ()}
        tables = dict(zip(groups, parallel.run_tasks(fit, list(groups.values())), strict=True))
        return replace(self, fitted={n: tables[firsts.get(n, n)] for n in self.columns}, bases={})

    @once
    def _meanings(self) -> Meanings:
        if self.needs_fit:
            return dict.fromkeys(self.columns, Meaning(VOCABULARY))
        checksums = self.using or {}
        return {
            n: vocabularies.meaning_of(each, checksums.get(n)) for n, each in self.fitted.items()
        }

    def _limits(self, name: str) -> tuple[int, int | None]:
        least, most = self.min_count, self.max_size
        return (
            least[name] if isinstance(least, dict) else least,
            most[name] if isinstance(most, dict) else most,
        )

    def _check_of_ids(self, name: str) -> Check | None:
        if self.using or self.fitted_in:
            return Report(self.fitted_in or self.folder, name)
        least, most = self._limits(name)
        is_whole = least == 1 and (most is None or len(self.fitted[name]) < most)
        return Refusal(name) if is_whole else None

    def _check_types(self, types: Mapping[str, pa.DataType]) -> None:
        for name, kind in types.items():
            if tables := self.fitted or self.bases:
                self._check_type(name, kind, tables[name]["value"])
            check_ids(name, kind, "have a vocabulary")
        for group in self.shared or ():
            self._check_group({name: types[name] for name in group})

    def _refuse_wrong_type(self) -> None:
        if self.refusal and not self.awaited:
            raise UsageError(self.refusal)

    def _check_type(self, name: str, kind: pa.DataType, values: pa.ChunkedArray) -> None:
        are_bytes = is_bytes(values.type)
        is_text = nested.may_be_text(nested.leaf_type(kind))
        if not len(values) or not _is_typed(kind) or is_text == are_bytes:
            return
        target = "string" if are_bytes else "int64"
        way_out = f"Cast it first, with {how_to_cast(name, kind, target)}."
        if are_bytes:
            # A cast would make "1000" of a file's 1e3.
            way_out += f" From a CSV file, read it with {how_to_read_as('string', name)} instead."
        raise UsageError(
            f"column {quoted(name)} is {kind}, and its vocabulary in "
            f"{self.fitted_in or self.folder} holds {'strings' if are_bytes else 'integers'}.\n"
            + way_out
        )

    def _check_group(self, types: Mapping[str, pa.DataType]) -> None:
        if len(set(map(self._limits, types))) > 1:
            raise UsageError(
                f"{listed(types)} share a vocabulary, and their min_count or max_size differ.\n"
                "Give each of them the same."
            )
        typed = {
            name: is_bytes(value_type(kind)) for name, kind in types.items() if _is_typed(kind)
        }
        if len(set(typed.values())) > 1:
            number, text = min(typed, key=typed.__getitem__), max(typed, key=typed.__getitem__)
            raise UsageError(
                f"column {quoted(number)} is {types[number]} and {quoted(text)} is {types[text]}, "
                "and a shared vocabulary holds integers or strings, not both.\n"
                f"Cast it first, with {how_to_cast(number, types[number], 'string')}."
            )


def effect_of(fitted: Mapping[str, pa.Table]) -> object:
    """A vocabulary gives the same ids wherever, and however, it was fitted."""
    digests = {k: meaning.digest_of_values(t["value"]) for k, t in _by_id(fitted).items()}
    return [Vocab.name, {name: digests[id(table)] for name, table in fitted.items()}]


def _limit(
    option: str, given: object, default: int | None, columns: list[str], present: list[str]
) -> Any:
    """By column, or as one value where all have the same."""

    def checked(value: object) -> int | None:
        return None if value is None and default is None else whole_number(option, value)

    if not isinstance(given, Mapping):
        return checked(given)
    named = names.per_column(option, given, present)
    if others := [name for name in named if name not in columns]:
        raise UsageError(
            f"{option} names {listed(others)}, which {by_number(others, 'is', 'are')} not "
            "among those to number."
        )
    limits = {name: checked(named.get(name, default)) for name in columns}
    return limits[columns[0]] if len(set(limits.values())) == 1 else limits


def _groups(keys: Mapping[str, object]) -> list[list[str]] | None:
    """Those of several columns with one key."""
    groups: dict[object, list[str]] = {}
    for name, key in keys.items():
        groups.setdefault(key, []).append(name)
    return [group for group in groups.values() if len(group) > 1] or None


def _saved(using: object, extend: object) -> vocabularies.Saved | None:
    if using is not None and extend is not None:
        raise UsageError(
            "using= applies a saved vocabulary as it is, and extend= adds to it.\nLeave one out."
        )
    option, location = ("extend", extend) if using is None else ("using", using)
    if location is None:
        return None
    if not isinstance(location, str | os.PathLike):
        raise UsageError(f"{option} takes the folder of an earlier output, not {shown(location)}.")
    return vocabularies.Saved(os.fspath(location))


def _load(
    saved: vocabularies.Saved, files: Mapping[str, VocabFile], plan: Plan
) -> dict[str, pa.Table]:
    """Each file once. An earlier step's table is taken, so that the output shares it too."""
    earlier = {
        (name, checksum): step.fitted[name]
        for step in plan.steps
        if isinstance(step, Vocab) and step.using and step.folder == saved.name
        for name, checksum in step.using.items()
    }
    tables = {}
    for file in {each.name: each for each in files.values()}.values():
        keys = earlier.keys() & {(name, file.checksum) for name in saved.sharing(file)}
        tables[file.name] = earlier[min(keys)] if keys else saved.load(file)
    return {name: tables[file.name] for name, file in files.items()}


def _refuse_fork(
    saved: vocabularies.Saved, files: Mapping[str, VocabFile], present: Sequence[str]
) -> None:
    for name, file in files.items():
        if left_out := [n for n in saved.sharing(file) if n not in files and n in present]:
            raise UsageError(
                f"{quoted(name)} shares its vocabulary in {saved.name} with {listed(left_out)}, "
                "and extending it alone would part them.\n"
                "Name them all in one call of vocab, or drop the others first."
            )


def _refuse_second_vocab(plan: Plan, columns: list[str]) -> None:
    """It is most likely a slip, such as two patterns that overlap."""
    since = takewhile(lambda step: step.changes != "columns", reversed(plan.steps))
    numbered = {name for step in since if isinstance(step, Vocab) for name in step.columns}
    for name, ids in incoming_ids.ids_in(plan, numbered.intersection(columns)).items():
        if ids.kind == VOCABULARY:
            raise UsageError(f"{quoted(name)} has a vocabulary already. Leave it out.")


def _by_id(tables: Mapping[str, pa.Table]) -> dict[int, pa.Table]:
    return {id(table): table for table in tables.values()}


def _is_typed(kind: pa.DataType) -> bool:
    return not pa.types.is_null(nested.leaf_type(kind))


def _zeros(array: pa.Array) -> pa.Array:
    return nested.array_of(np.zeros(len(array), np.int64))
