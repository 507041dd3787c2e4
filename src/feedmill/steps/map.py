"""map: the user's own function from batch to batch."""

from collections.abc import Callable, Collection, Container, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import pyarrow as pa

from feedmill.columns import as_json, casting, json_text, json_values, names, nested, picking, sizes
from feedmill.columns.meaning import Meanings
from feedmill.errors import RowError, UsageError, counted, how_to_read_as, listed, quoted, shown
from feedmill.plan.plan import Plan
from feedmill.plan.step import UNRECORDED, Record, Step
from feedmill.runtime import parallel, warning_counts
from feedmill.runtime.caching import once

BatchFunction = Callable[[pa.RecordBatch], pa.RecordBatch]


class _Output(NamedTuple):
    schema: pa.Schema
    handed_on: Mapping[str, str]
    """The columns of ids that the function seems to leave alone, each with its input's name."""


@dataclass(eq=False)
class Map(Step):
    name = "map"

    fn: BatchFunction = field(metadata=UNRECORDED)
    first_rows: Callable[[], pa.RecordBatch] = field(metadata=UNRECORDED)
    ids: Collection[str] = field(metadata=UNRECORDED)
    """The input's columns that have a meaning."""
    number: int = field(metadata=UNRECORDED)
    """Its place in the plan."""
    function: str = field(init=False)
    version: str | None
    declared: dict[str, Any] | None = None
    """The result's types, if they were given."""

    @classmethod
    def of(cls, plan: Plan, fn: BatchFunction, schema: object, version: object) -> Self:
        if not callable(fn):
            raise UsageError(f"map takes a function of a RecordBatch, not {shown(fn)}.")
        if not isinstance(schema, pa.Schema | None):
            raise UsageError(f"map's schema must be a pyarrow.Schema, not {shown(schema)}.")
        declared = None
        if schema is not None:
            declared = {each.name: as_json.from_type(each.type) for each in _checked(schema)}
        version = None if version is None else str(version)
        first_rows, ids = partial(_first_rows, plan), list(plan.meanings())
        return cls(plan.schema, fn, first_rows, ids, len(plan.steps), version, declared)

    @classmethod
    def saved(cls, plan: Plan, fn: BatchFunction, record: Record, found: Record) -> Self:
        """It gives the types that it gave before, so `fn` is not tried on any rows."""
        step = cls.of(plan, fn, None, record["version"])
        step.declared = record.get("declared")
        schema = pa.schema((name, as_json.to_type(kind)) for name, kind in found["types"].items())
        vars(step)["_output"] = _Output(schema, found["handed_on"])
        return step

    def __post_init__(self) -> None:
        self.function = getattr(self.fn, "__qualname__", type(self.fn).__qualname__)
        self._columns: list[str] = self.input_schema.names
        self._texts: dict[str, str] = {}
        """The hidden columns that go round the function, each with the column that it spells."""

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_output": self._output, "first_rows": None}

    @property
    def schema(self) -> pa.Schema:
        schema = self._output.schema
        for text in self._texts:
            schema = schema.append(self.input_schema.field(text))
        return schema

    @property
    def is_repeatable(self) -> bool:
        return self.version is not None

    def meanings(self, before: Meanings) -> Meanings:
        """Only its rows can show that it leaves a column alone, so `apply` checks every batch."""
        return {
            new: replace(before[old], voided_by=(*before[old].voided_by, self._changed(new)))
            for new, old in self._output.handed_on.items()
            if old in before
        }

    def origin(self, column: str) -> str | None:
        """It may yet change some rows, which `apply` then spells anew."""
        is_kept = column in self._columns and (
            self.input_schema.field(column).type == self.schema.field(column).type
        )
        return column if is_kept else None

    def carrying(self, text: pa.Field, column: str) -> Self:
        step = copy(self)
        step.input_schema = json_text.added(self.input_schema, text)
        step._texts = {**self._texts, text.name: column}
        return step

    def found(self, counted: Container[str]) -> Record:
        schema, handed_on = self._output
        return {
            "types": {each.name: as_json.from_type(each.type) for each in schema},
            "handed_on": {
                n: old for n, old in handed_on.items() if self._changed(n) not in counted
            },
        }

    def remade(self, plan: Plan, changes: Record, found: Record) -> Plan:
        def types(schema: pa.Schema) -> dict[str, pa.DataType]:
            return {each.name: each.type for each in json_text.visible(schema)}

        step = self
        if types(self.input_schema) != types(plan.schema):
            step = replace(self.of(plan, self.fn, None, self.version), declared=self.declared)
        now, before = step.found(()), found.get("types", {})
        for name in now["types"].keys() & before.keys():
            if pa.types.is_null(nested.leaf_type(as_json.to_type(now["types"][name]))):
                now["types"][name] = before[name]
        return plan.then(self.saved(plan, self.fn, step.record, now))

    def call_for(self, column: str) -> None:
        return None

    def apply(self, batch: pa.RecordBatch, wanted: list[str]) -> pa.RecordBatch:
        result, (schema, handed_on) = self._call(batch.select(self._columns)), self._output
        if sorted(result.schema.names) != sorted(schema.names):
            raise self._fault(
                f"returned the columns {listed(result.schema.names)} in place of "
                f"{listed(schema.names)}.\nReturn the same columns for every batch."
            )
        for new, old in handed_on.items():
            if not _are_same_ids(result.column(new), batch.column(old)):
                # With a count of 0 it is passed on, and never shown.
                warning_counts.add(self._changed(new), 0)
        # A request's tools may need other structs than the training rows', which are handed on.
        structs = (each for each in self.input_schema if each.type.num_fields)
        wider = (each.name for each in structs if batch.column(each.name).type != each.type)
        own = {name for name in wider if name in schema.names and self.origin(name)}
        arrays = [
            result[c.name] if c.name in own else self._typed(result[c.name], c) for c in schema
        ]
        for text, column in self._texts.items():
            made = arrays[schema.get_field_index(column)]
            arrays.append(_respelled(batch.column(text), batch.column(column), made, column))
        if own:
            return pa.RecordBatch.from_arrays(arrays, self.schema.names)
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema)

    @once
    def _output(self) -> _Output:
        """As declared, or else as the function's result for the first rows shows."""
        if self.declared is not None:
            types = [(name, as_json.to_type(kind)) for name, kind in self.declared.items()]
            return _Output(pa.schema(types), {n: n for n in self.ids if n in self.declared})
        try:
            result = self._call(first := self.first_rows())
        except RowError as error:
            raise error.at("the data", 0) from error.__cause__
        schema = _checked(result.schema)
        return _Output(schema, _handed_on(first.select(self.ids), result))

    def _changed(self, column: str) -> str:
        return f"map {self.number} changed {quoted(column)}"

    def _call(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        try:
            with parallel.outside_pool():
                result = self.fn(picking.unsliced(batch))
        except Exception as error:
            raise self._fault(
                f"raised {type(error).__name__}: {error}\nCorrect the function or the data."
            ) from error
        if isinstance(result, pa.Table):
            arrays = [column.combine_chunks() for column in result.columns]
            result = pa.RecordBatch.from_arrays(arrays, result.column_names)
        if not isinstance(result, pa.RecordBatch):
            raise self._fault(f"returned a {type(result).__name__}.\nReturn a pyarrow.RecordBatch.")
        if len(result) != len(batch):
            raise self._fault(
                f"returned {counted(len(result), 'row')} for {len(batch):,}.\n"
                "Return one row for each, and drop rows with filter()."
            )
        return result

    def _typed(self, array: pa.Array, column: pa.Field) -> pa.Array:
        array = nested.without_views(array)
        if array.type == column.type:
            return array
        # A declared type is a request to cast. A guessed one is not, unless all is null.
        if self.declared is None and not pa.types.is_null(nested.leaf_type(array.type)):
            raise self._fault(
                f"returned column {quoted(column.name)} as {array.type}, but as {column.type} "
                f"for the first rows.\nSay what it returns with map(fn, schema=...)."
            )
        casting.check_castable(array.type, column.type, column.name)
        return casting.cast(array, column.type, column.name)

    def _fault(self, what: str) -> RowError:
        return RowError(0, f"for the batch that starts here, map's function {self.function} {what}")


def _first_rows(plan: Plan) -> pa.RecordBatch:
    with warning_counts.collected():
        batches = sizes.combined(plan.sample()).to_batches()
    return batches[0] if batches else nested.empty_batch(plan.schema)


def _checked(schema: pa.Schema) -> pa.Schema:
    if repeated := names.repeated(schema.names):
        raise UsageError(f"map gives more than one column named {repeated}. Rename one.")
    return pa.schema((each.name, nested.without_views_type(each.type)) for each in schema)


def _respelled(texts: pa.Array, given: pa.Array, made: pa.Array, column: str) -> pa.Array:
    """The file's own JSON for the rows that are as they were, and the function's for the rest."""
    if made.equals(given):
        return texts
    old, new, values = ([*json_values.to_python(each, column)] for each in (given, made, texts))
    # As text, in which NaN equals itself.
    changed = [row for row in range(len(old)) if repr(old[row]) != repr(new[row])]
    if json_values.holds_tools_as_structs(made.type):
        warning_counts.add(
            f"a map changed {{count}} {{count:row|rows}} of column {quoted(column)} as "
            "structs, which do not keep tools and their calls as the file wrote them. "
            "Read the column with "
            f"{how_to_read_as('json', column)}, have the map return JSON as strings, and cast "
            'those to "json".',
            len(changed),
        )
    for row in changed:
        values[row] = new[row]
    return json_values.from_python(values)


def _handed_on(ids: pa.RecordBatch, result: pa.RecordBatch) -> dict[str, str]:
    """Under another name, only the very same array counts: a few rows may be equal by chance."""
    known = set(ids.schema.names)
    by_address = {_addresses(ids[name]): name for name in ids.schema.names if len(ids)}
    origins = {name: by_address.get(_addresses(result[name]), name) for name in result.schema.names}
    return {
        new: old
        for new, old in origins.items()
        if old in known and _are_same_ids(result[new], ids[old])
    }


def _are_same_ids(made: pa.Array, given: pa.Array) -> bool:
    """A trip through Python's lists or pandas changes their type alone."""
    if made.type == given.type:
        return bool(made.equals(given)) or _are_same_bits(made, given)
    try:
        casting.check_castable(made.type, given.type, "")
        return bool(casting.cast(nested.without_views(made), given.type, "").equals(given))
    except (RowError, UsageError):
        return False


def _are_same_bits(made: pa.Array, given: pa.Array) -> bool:
    """Arrow takes NaN for unequal to itself. Serialised, a batch lacks its dictionaries."""
    if not nested.holds(made.type, pa.types.is_floating) or nested.has_dictionary(made.type):
        return False
    ours, theirs = (pa.record_batch([each], [""]).serialize() for each in (made, given))
    return bool(ours.equals(theirs))


def _addresses(array: pa.Array) -> tuple[int, ...]:
    return tuple(buffer.address for buffer in array.buffers() if buffer is not None)
