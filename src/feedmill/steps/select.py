"""select: which columns go on, and in what order. drop and rename build on it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import pyarrow as pa

from feedmill.columns import features, fields, nested
from feedmill.columns.meaning import Meanings
from feedmill.columns.nested import Convert
from feedmill.errors import UsageError
from feedmill.plan.step import Step


class Projection(Step):
    changes, is_quick = "columns", True

    def project(
        self,
        origins: Mapping[str, str],
        parts: Mapping[str, Convert] = {},
        of_features: Mapping[str, Callable[[Any], Any]] = {},
    ) -> None:
        """Takes each output column's name in the input, and for a part of one, what picks it from
        the values and from their feature."""
        if not origins:
            raise UsageError(f"{self.name} would leave no columns. Keep at least one.")
        self._origins, self._parts, field = origins, parts, self.input_schema.field
        self._of_features = of_features
        self.schema = pa.schema(
            pa.field(new, parts[new](nested.empty_array(field(old).type)).type)
            if new in parts
            else field(old).with_name(new)
            for new, old in origins.items()
        )

    def meanings(self, before: Meanings) -> Meanings:
        found = {new: before.get(old) for new, old in self._origins.items()}
        found |= {n: features.of_part(found[n], self._of_features[n]) for n in self._parts}
        return {name: each for name, each in found.items() if each}

    def origin(self, column: str) -> str | None:
        return None if column in self._parts else self._origins.get(column)

    def carrying(self, text: pa.Field, column: str) -> Self:
        step = super().carrying(text, column)
        step._origins = {**self._origins, text.name: text.name}
        return step

    def inputs_for(self, wanted: list[str]) -> list[str]:
        return list(dict.fromkeys(self._origins[name] for name in wanted))

    def apply(self, batch: pa.RecordBatch, wanted: list[str]) -> pa.RecordBatch:
        if not wanted:
            return batch
        # Each call hands the GIL over, and the source has mostly read just these columns.
        if (origins := [self._origins[name] for name in wanted]) != batch.schema.names:
            batch = batch.select(origins)
        if origins != wanted or batch.schema.metadata:
            batch = batch.rename_columns(wanted)
        for name in self._parts.keys() & wanted:
            batch = batch.set_column(wanted.index(name), name, self._parts[name](batch[name]))
        return batch


@dataclass(eq=False)
class Select(Projection):
    name = "select"

    columns: list[str]
    """A struct's field becomes a column of its own."""

    def __post_init__(self) -> None:
        paths = {name: fields.path_of(name, self.input_schema) for name in self.columns}
        self.project(
            {name: path[0] for name, path in paths.items()},
            {name: partial(fields.pick, path[1:]) for name, path in paths.items() if path[1:]},
            {name: partial(features.pick, path[1:]) for name, path in paths.items()},
        )
