"""What every step provides."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeGuard, runtime_checkable

import pyarrow as pa

from feedmill.columns import names, nested
from feedmill.columns.nested import Convert
from feedmill.errors import UsageError, quoted, shown


class Step(Protocol):
    """A step that keeps every row, in order. The one that does not is Filter."""

    @property
    def schema(self) -> pa.Schema:
        """Of its output."""

    @property
    def description(self) -> dict[str, Any]:
        """JSON for the manifest."""

    @property
    def identity(self) -> object | None:
        """JSON that differs whenever the output might. None where that cannot be told."""

    def needs(self, wanted: list[str]) -> list[str]:
        """The input columns from which `wanted`, of its output, are made."""

    def apply(self, batch: pa.RecordBatch, wanted: list[str]) -> pa.RecordBatch:
        """Makes at least `wanted`. It may raise RowError, and runs on many threads."""

    def vocab_sizes(self, before: Mapping[str, int]) -> Mapping[str, int]:
        """The number of ids in each column, where that is known, after this step."""


@runtime_checkable
class RunsModel(Protocol):
    @property
    def checkpoint_rows(self) -> int:
        """The rows that take a minute or two. A write saves its results that often."""

    @property
    def uses_gpu(self) -> bool:
        """Whether it would, on a worker that has one."""


class ModelStep(Step, RunsModel, Protocol):
    pass


def runs_model(step: object) -> TypeGuard[ModelStep]:
    return isinstance(step, RunsModel)


@dataclass(frozen=True)
class ColumnStep:
    """Converts some columns in place, each by itself."""

    schema: pa.Schema
    description: dict[str, Any]
    converters: Mapping[str, Convert]
    vocab_sizes: Callable[[Mapping[str, int]], Mapping[str, int]]

    @property
    def identity(self) -> object:
        return [self.description, self.schema.serialize().hex().decode()]

    def needs(self, wanted: list[str]) -> list[str]:
        return wanted

    def apply(self, batch: pa.RecordBatch, wanted: list[str]) -> pa.RecordBatch:
        arrays = [
            self.converters[name](batch.column(name))
            if name in self.converters
            else batch.column(name)
            for name in wanted
        ]
        return pa.RecordBatch.from_arrays(arrays, wanted) if wanted else batch


def check_text_and_new_column(schema: pa.Schema, column: str, holds: str, into: str) -> None:
    """For a step that reads `column`, which `holds` such things, and adds the column `into`."""
    names.require(column, schema.names)
    kind = nested.unwrapped_type(schema.field(column).type)
    if not (nested.is_text(kind) or nested.is_binary(kind) or pa.types.is_null(kind)):
        raise UsageError(f"column {quoted(column)} is {kind}. Name a column of {holds}.")
    if not isinstance(into, str) or not into or into in schema.names:
        raise UsageError(
            f"the result cannot go into a column {shown(into)}.\n"
            "Choose a new name with into=, or rename the column that has it."
        )


def with_types(schema: pa.Schema, types: Mapping[str, pa.DataType]) -> pa.Schema:
    return pa.schema((field.name, types.get(field.name, field.type)) for field in schema)
