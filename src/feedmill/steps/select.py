"""select: which columns go on, and in what order. drop and rename build on it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from feedmill.columns.meaning import Meanings
from feedmill.errors import UsageError
from feedmill.plan.step import Step


class Projection(Step):
    changes, is_quick = "columns", True

    def project(self, origins: Mapping[str, str]) -> None:
        """Takes each output column's name in the input."""
        if not origins:
            raise UsageError(f"{self.name} would leave no columns. Keep at least one.")
        self._origins, field = origins, self.input_schema.field
        self.schema = pa.schema(field(old).with_name(new) for new, old in origins.items())

    def meanings(self, before: Meanings) -> Meanings:
        return {new: before[old] for new, old in self._origins.items() if old in before}

    def origin(self, column: str) -> str | None:
        return self._origins.get(column)

    def carrying(self, text: pa.Field, column: str) -> Self:
        step = super().carrying(text, column)
        step._origins = {**self._origins, text.name: text.name}
        return step

    def inputs_for(self, wanted: list[str]) -> list[str]:
        return [self._origins[name] for name in wanted]

    def apply(self, batch: pa.RecordBatch, wanted: list[str]) -> pa.RecordBatch:
        return batch.select(self.inputs_for(wanted)).rename_columns(wanted) if wanted else batch


@dataclass(eq=False)
class Select(Projection):
    name = "select"

    columns: list[str]

    def __post_init__(self) -> None:
        self.project({name: name for name in self.columns})
