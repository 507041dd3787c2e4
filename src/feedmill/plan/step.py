"""The contract that every step keeps. docs/architecture.md says how to add one."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import pyarrow as pa

from feedmill.columns import json_text, names, nested
from feedmill.columns.meaning import Meanings
from feedmill.columns.nested import Convert
from feedmill.engines.engine import Engine
from feedmill.errors import UsageError, quoted, shown
from feedmill.plan.workspace import Workspace

if TYPE_CHECKING:
    from feedmill.plan.pipeline import Pipeline

Record = dict[str, Any]

UNRECORDED = {"unrecorded": True}
"""The metadata of a field that is left out of the record, as it is not JSON or changes no row."""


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

    input_schema: pa.Schema = field(metadata=UNRECORDED)
    fitted: Mapping[str, pa.Table] = field(default_factory=dict, kw_only=True, metadata=UNRECORDED)
    """What `fit` has learnt, by column."""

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
    def needs_fit(self) -> bool:
        return False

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

    def fit(self, rows: "Pipeline", meanings: Meanings, runner: Engine) -> Self:
        """If it `needs_fit`: a copy that has `fitted`. `meanings` are those of `rows`."""
        raise NotImplementedError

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


class ColumnStep(Step):
    """Converts some columns in place, each by itself. `__post_init__` calls `convert`."""

    is_quick = True

    def convert(
        self, converters: Mapping[str, Convert], types: Mapping[str, pa.DataType] | None = None
    ) -> None:
        """Without `types`, each is that of its converter's result for no rows."""
        before, self._converters = self.input_schema, converters
        types = types or {
            name: convert(nested.empty_array(before.field(name).type)).type
            for name, convert in converters.items()
        }
        self.schema = pa.schema((each.name, types.get(each.name, each.type)) for each in before)

    def meanings(self, before: Meanings) -> Meanings:
        return {name: each for name, each in before.items() if name not in self._converters}

    def origin(self, column: str) -> str | None:
        return None if column in self._converters else column

    def inputs_for(self, wanted: list[str]) -> list[str]:
        return wanted

    def apply(self, batch: pa.RecordBatch, wanted: list[str]) -> pa.RecordBatch:
        arrays = [
            self._converters[name](batch.column(name))
            if name in self._converters
            else batch.column(name)
            for name in wanted
        ]
        return pa.RecordBatch.from_arrays(arrays, wanted) if wanted else batch


@dataclass(eq=False, repr=False)
class AddingStep(Step):
    """Adds the column `into`, made from the text in `column`. `__post_init__` calls `check`."""

    column: str
    into: str

    def check(self, holds: str) -> None:
        """`holds` says what the text is, for a message."""
        schema = self.input_schema
        names.require(self.column, schema.names)
        kind = nested.unwrapped_type(schema.field(self.column).type)
        if not nested.may_be_text(kind):
            raise UsageError(f"column {quoted(self.column)} is {kind}. Name a column of {holds}.")
        if not isinstance(self.into, str) or not self.into or self.into in schema.names:
            raise UsageError(
                f"the result cannot go into a column {shown(self.into)}.\n"
                "Choose a new name with into=, or rename the column that has it."
            )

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
