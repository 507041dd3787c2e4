"""Brings rows to the columns and types that a Preprocessor's steps were made for."""

from dataclasses import dataclass, field
from typing import Any, Self

import pyarrow as pa

from feedmill.columns import as_json, casting, fields, json_text, meaning, strict
from feedmill.columns.kernels import Call
from feedmill.columns.meaning import Meanings
from feedmill.plan.step import UNRECORDED, Step


@dataclass(eq=False)
class Conform(Step):
    """It does what `read`'s `columns` and `types` do. A column that is absent becomes nulls."""

    name, is_quick = "conform", True

    columns: dict[str, Any]
    """Each one's type."""
    is_strict: bool = field(default=False, metadata=UNRECORDED)
    """Whether the rows are other data, which must hold the same kinds of value."""

    @classmethod
    def to(cls, schema: pa.Schema, wanted: pa.Schema, *, is_strict: bool = False) -> Self:
        return cls(schema, {each.name: as_json.from_type(each.type) for each in wanted}, is_strict)

    def __post_init__(self) -> None:
        before = json_text.visible(self.input_schema)
        self.schema = pa.schema(
            (name, as_json.to_type(kind)) for name, kind in self.columns.items()
        )
        own = dict(fields.columns_of(before))
        self._paths = {
            name: (name,) if name in own else fields.find(name, before) if "." in name else None
            for name in self.columns
        }
        self.absent = {name for name, path in self._paths.items() if not path}
        self._changed = {each.name for each in self.schema if own.get(each.name) != each.type}

    def meanings(self, before: Meanings) -> Meanings:
        kept = {name: each for name, each in before.items() if name in self.columns}
        return meaning.without_features(kept, self._changed)

    def origin(self, column: str) -> str | None:
        return None if column in self._changed else column

    def call_for(self, column: str) -> Call | None:
        if self._paths.get(column) != (column,):
            return None
        return Call.of_cast(self.input_schema.field(column), self.schema.field(column).type)

    def inputs_for(self, wanted: list[str]) -> list[str]:
        paths = (self._paths.get(name, (name,)) for name in wanted)
        return list(dict.fromkeys(path[0] for path in paths if path))

    def apply(self, batch: pa.RecordBatch, wanted: list[str]) -> pa.RecordBatch:
        def made(name: str) -> pa.Array:
            path = self._paths[name]
            array = fields.pick(path[1:], batch[path[0]]) if path else pa.nulls(len(batch))
            cast = strict.cast if self.is_strict else casting.cast
            return cast(array, self.schema.field(name).type, name)

        arrays = [made(name) if name in self._changed else batch.column(name) for name in wanted]
        return pa.RecordBatch.from_arrays(arrays, wanted) if wanted else batch
