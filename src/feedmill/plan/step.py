"""The contract that every step keeps. docs/architecture.md says how to add one."""

from collections.abc import Container, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol, Self

import pyarrow as pa

from feedmill.columns import json_text, nested, tables
from feedmill.columns.kernels import FORMATS, NUMBERS, Call, Kernel, Program
from feedmill.columns.meaning import Meanings
from feedmill.columns.nested import Convert
from feedmill.engines.engine import Engine
from feedmill.errors import UsageError, shown
from feedmill.plan.workspace import Workspace

if TYPE_CHECKING:
    from feedmill.plan.pipeline import Pipeline
    from feedmill.plan.plan import Plan

Record = dict[str, Any]

UNRECORDED = {"unrecorded": True}
"""The metadata of a field that is left out of the record, as it is not JSON or changes no row."""


class Summary(Protocol):
    """What a fit keeps of the rows. It must not depend on how they are cut into batches or tasks.

    Each task adds rows to a summary of its own, and one more merges what those give, in order.
    """

    def add(self, batch: pa.RecordBatch, starts_piece: bool) -> None:
        """Gets the step's `fit_columns`. It may raise RowError."""

    def drained(self) -> Any:
        """All that was added, in a form that pickles."""

    def merge(self, drained: Sequence[Any]) -> None: ...


@dataclass(eq=False, repr=False)
class Step:
    """A subclass's fields are its arguments, as whole and plain JSON, and so make up its record.

    `__post_init__` checks them and sets `schema`. A field with `init=False` records what the step
    found for itself, such as a model's revision. A step must pickle, and run on many threads.
    """

    name: ClassVar[str]
    """That of its Dataset method."""
    changes: ClassVar[Literal["columns", "values", "rows", "order"]] = "values"
    """It is "columns" if it only picks or renames them, "rows" if it only leaves some out, and
    "order" if it only moves them. "values" is for all else."""
    libraries: ClassVar[tuple[str, ...]] = ()
    """The packages, beyond numpy and pyarrow, whose versions its values depend on."""
    is_quick: ClassVar[bool] = False
    """Whether the Loader runs it on the thread that decodes, while the rows are in its cache."""
    needs_files: ClassVar[bool] = False
    """Whether it opens files that the rows name. It then has a `digest_of_files`."""
    needs_model: ClassVar[bool] = False
    needs_scratch: ClassVar[bool] = False
    """Whether it sets all its rows aside before it gives the first, so that a Loader refuses it."""
    scratch_version: ClassVar[int] = 1
    """Raise it when its scratch files, or the pieces made from them, change. An unfinished write
    with another starts over, since its tasks would hold other rows."""
    joins_rows: ClassVar[bool] = False
    """Whether it makes one row of several, so that a Preprocessor ends before it."""

    input_schema: pa.Schema = field(metadata=UNRECORDED)
    fitted: Mapping[str, pa.Table] = field(default_factory=dict, kw_only=True, metadata=UNRECORDED)
    """What it has learnt, by column, or any other tables that it needs."""
    fitted_in: str | None = field(default=None, kw_only=True, metadata=UNRECORDED)
    """The output or file that `fitted` was loaded from, if it was learnt from other rows."""
    is_of_read: bool = field(default=False, kw_only=True, metadata=UNRECORDED)
    """Whether `read` added it for `where`, so that it only says which of the input is meant."""

    refusal = ""
    """Why it cannot run, unless an append mends that, as by parsing other types than `read` did."""

    def __post_init__(self) -> None:
        self.schema: pa.Schema = self.input_schema

    @property
    def record(self) -> Record:
        """A field at its default is left out, so that a new argument changes no old record."""
        recorded = (each for each in fields(self) if each.metadata != UNRECORDED)
        values = ((each, getattr(self, each.name)) for each in recorded)
        return {"step": self.name} | {f.name: value for f, value in values if value != f.default}

    @property
    def is_repeatable(self) -> bool:
        """Whether the same record is known to give the same rows."""
        return True

    @property
    def draws_by_number(self) -> bool:
        """Whether it keeps a row by a draw of its number, which rows put before it would change."""
        return False

    @property
    def needs_fit(self) -> bool:
        return False

    @property
    def fit_columns(self) -> list[str]:
        """If it `needs_fit`: the input's columns that it learns from."""
        raise NotImplementedError

    @property
    def vocabularies(self) -> Mapping[str, pa.Table]:
        """Those of `fitted` that a write stores as vocabularies."""
        return {}

    @property
    def effect(self) -> object:
        """Once it is fitted: JSON that is equal only for steps that make the same values."""
        return [self.record, {name: tables.digest(each) for name, each in self.fitted.items()}]

    @property
    def needs_pass(self) -> bool:
        """Whether it must go through all its input before it gives a row."""
        return self.needs_scratch or self.needs_fit

    @property
    def needs_count(self) -> bool:
        """Whether `run` has yet to read the rows, just to count those that it keeps."""
        return False

    def meanings(self, before: Meanings) -> Meanings:
        """What the columns' ids mean after it. New values mean nothing unless it says so."""
        return {} if self.changes == "values" else before

    def origin(self, column: str) -> str | None:
        """The input column that it hands on under this name, if any, with no value changed."""
        return None if self.changes == "values" else column

    def carrying(self, text: pa.Field, column: str) -> Self:
        """A copy that also hands on `text`, the hidden JSON text of its output's `column`."""
        step = copy(self)
        step.input_schema = json_text.added(self.input_schema, text)
        step.schema = json_text.added(self.schema, text)
        return step

    def remade(self, plan: "Plan", changes: Record, found: Record) -> "Plan":
        """For an append: `plan`, which has other rows than its own, and then this step.

        `changes` are fields to replace, and `found` is what it found on the first day, if known.
        """
        if not changes and self.input_schema == plan.schema:
            return plan.then(self)
        return plan.then(replace(self, input_schema=plan.schema, **changes))

    def summary(self) -> Summary:
        """If it `needs_fit`: an empty one."""
        raise NotImplementedError

    def with_fit(self, summary: Any, meanings: Meanings) -> Self:
        """A copy that has `fitted`, from the summary of all rows. `meanings` are their columns'."""
        raise NotImplementedError

    def for_serving(self) -> "Step | None":
        """What a Preprocessor keeps of it."""
        return None if self.changes in ("rows", "order") else self

    def found(self, counted: Container[str]) -> Record:
        """What a Preprocessor must keep of it besides. `counted` has its rows' warning counts."""
        return {}

    def call_for(self, column: str) -> Call | None:
        """How a kernel makes this column of its output, if one does. Requests then skip Arrow."""
        origin = self.origin(column)
        return None if origin is None else Call(None, [origin])

    def run(self, rows: "Pipeline", workspace: Workspace) -> "Pipeline":
        """Makes any passes over `rows`, and gives its output. Most just join the pipeline."""
        return rows.then(self)

    def digest_of_files(self, rows: "Pipeline", runner: Engine) -> str:
        """Changes when any file that `rows` name does."""
        raise NotImplementedError

    def inputs_for(self, wanted: list[str]) -> list[str]:
        """The input columns from which `wanted`, of its output, are made. Only those are read."""
        return list(self.input_schema.names)

    def apply(self, batch: pa.RecordBatch, wanted: list[str]) -> pa.RecordBatch:
        """In a pipeline: the same rows, with at least `wanted`. It may raise RowError."""
        raise NotImplementedError

    def mask(self, batch: pa.RecordBatch) -> pa.Array:
        """In place of `apply`, for a step that changes "rows": true for those to keep.

        It must go by each row's values alone, since batches may be cut anywhere.
        """
        raise NotImplementedError


class _AtOnce(NamedTuple):
    """What one native call does of a `ColumnStep`, for batches of the schema `given`."""

    given: pa.Schema
    wanted: list[str]
    program: Program | None
    inputs: list[str] | None
    """None for all that are given."""
    outputs: list[str]


class ColumnStep(Step):
    """Converts some columns, each by itself. `__post_init__` calls `convert`."""

    is_quick = True

    def convert(
        self,
        converters: Mapping[str, Convert],
        types: Mapping[str, pa.DataType] | None = None,
        kernels: Mapping[str, Kernel] = {},
        sources: Mapping[str, str] = {},
    ) -> None:
        """Without `types`, each is that of its converter's result for no rows.

        `kernels` are what the converters run on the flat values. `sources` gives the input of any
        column that is new, and not converted in place.
        """
        before, self._converters, self._sources = self.input_schema, converters, sources
        inputs = {name: before.field(sources.get(name, name)).type for name in converters}
        types = types or {n: converters[n](nested.empty_array(inputs[n])).type for n in inputs}
        kept = [(each.name, types.get(each.name, each.type)) for each in before]
        self.schema = pa.schema(kept + [(name, types[name]) for name in sources])
        plain = {name: nested.unwrapped_type(inputs[name]) for name in kernels}
        self._kernels = {name: each for name, each in kernels.items() if plain[name] in FORMATS}
        # A converter may spare the work for a dictionary's repeats, or a copy of strings.
        self._at_once = {
            n for n, each in self._kernels.items() if inputs[n] in FORMATS and each.type in NUMBERS
        }
        self._last_at_once: _AtOnce | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_last_at_once": None}

    @property
    def fit_columns(self) -> list[str]:
        return self.inputs_for(list(self._converters))

    def meanings(self, before: Meanings) -> Meanings:
        return {name: each for name, each in before.items() if name not in self._converters}

    def origin(self, column: str) -> str | None:
        return None if column in self._converters else column

    def call_for(self, column: str) -> Call | None:
        if column not in self._kernels:
            return super().call_for(column)
        return Call(self._kernels[column], self.inputs_for([column]))

    def inputs_for(self, wanted: list[str]) -> list[str]:
        if not self._sources:
            return wanted
        return list(dict.fromkeys(self._sources.get(name, name) for name in wanted))

    def apply(self, batch: pa.RecordBatch, wanted: list[str]) -> pa.RecordBatch:
        at_once = self._last_at_once
        if not at_once or at_once.wanted != wanted or not at_once.given.equals(batch.schema):
            at_once = self._last_at_once = self._plan_at_once(batch.schema, wanted)
        made = {}
        if at_once.program:
            done = at_once.program(batch.select(at_once.inputs) if at_once.inputs else batch)
            if at_once.outputs == wanted:
                return done
            made = dict(zip(at_once.outputs, done.columns, strict=True))
        for name in wanted:
            if name not in made:
                column = batch.column(self._sources.get(name, name))
                made[name] = self._converters[name](column) if name in self._converters else column
        return pa.RecordBatch.from_arrays([made[n] for n in wanted], wanted) if wanted else batch

    def _plan_at_once(self, given: pa.Schema, wanted: list[str]) -> _AtOnce:
        if not (made := [name for name in wanted if name in self._at_once]):
            return _AtOnce(given, list(wanted), None, None, [])
        # A program's outputs keep each other in memory, so only numbers may join them.
        rest = (name for name in wanted if name not in self._at_once)
        is_whole = all(n not in self._converters and given.field(n).type in NUMBERS for n in rest)
        names = list(wanted) if is_whole else made
        inputs = self.inputs_for(names)
        numbers = {name: at for at, name in enumerate(inputs)}
        calls = [(self._kernels[name], [numbers[self._sources.get(name, name)]]) for name in made]
        numbers |= {name: at for at, name in enumerate(made, len(inputs))}
        kinds = {name: self._kernels[name].type for name in made}
        fields = (pa.field(n, kinds[n] if n in kinds else given.field(n).type) for n in names)
        program = Program(calls, [(each, numbers[each.name]) for each in fields])
        return _AtOnce(
            given, list(wanted), program, None if inputs == given.names else inputs, names
        )


@dataclass(eq=False, repr=False)
class AddingStep(Step):
    """Adds the column `into`, made from the text in `column`. `__post_init__` calls `check`."""

    column: str
    into: str

    def make(self, texts: pa.Array) -> pa.Array:
        raise NotImplementedError

    def meanings(self, before: Meanings) -> Meanings:
        return before

    def origin(self, column: str) -> str | None:
        return None if column == self.into else column

    def inputs_for(self, wanted: list[str]) -> list[str]:
        return list(dict.fromkeys(self.column if name == self.into else name for name in wanted))

    def apply(self, batch: pa.RecordBatch, wanted: list[str]) -> pa.RecordBatch:
        if self.into not in wanted:
            return batch
        made = self.make(batch.column(self.column))
        return batch.select(self.inputs_for(wanted)).append_column(self.into, made)


def check_new_column(into: object, schema: pa.Schema) -> None:
    if not isinstance(into, str) or not into or into in schema.names:
        raise UsageError(
            f"the result cannot go into a column {shown(into)}.\n"
            "Choose a new name with into=, or rename the column that has it."
        )
