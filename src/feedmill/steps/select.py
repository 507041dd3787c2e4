"""select, drop and rename: which columns go on, in what order, and under what names."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from feedmill.columns import names
from feedmill.errors import UsageError, quoted
from feedmill.runtime.arguments import by_column


@dataclass(frozen=True)
class Projection:
    schema: pa.Schema
    description: dict[str, Any]
    origins: Mapping[str, str]
    """Each output column's name in the input."""

    @property
    def identity(self) -> object:
        return self.description

    def needs(self, wanted: list[str]) -> list[str]:
        return [self.origins[name] for name in wanted]

    def apply(self, batch: pa.RecordBatch, wanted: list[str]) -> pa.RecordBatch:
        return batch.select(self.needs(wanted)).rename_columns(wanted) if wanted else batch

    def vocab_sizes(self, before: Mapping[str, int]) -> Mapping[str, int]:
        return {new: before[old] for new, old in self.origins.items() if old in before}


def select(schema: pa.Schema, wanted: Iterable[names.Names]) -> Projection:
    kept = names.match(wanted, schema.names)
    return _projection(schema, {"step": "select", "columns": kept}, {name: name for name in kept})


def drop(schema: pa.Schema, unwanted: Iterable[names.Names]) -> Projection:
    dropped = dict.fromkeys(names.match(unwanted, schema.names))
    kept = {name: name for name in schema.names if name not in dropped}
    return _projection(schema, {"step": "drop", "columns": list(dropped)}, kept)


def rename(schema: pa.Schema, given: Mapping[str, str]) -> Projection:
    new_names = by_column("rename", given)
    for old, new in new_names.items():
        if schema.get_field_index(old) < 0:
            raise names.missing(old, schema.names)
        if not isinstance(new, str) or not new:
            raise UsageError(f"the new name of column {quoted(old)} must be text, not {new!r}.")
    renamed = [new_names.get(name, name) for name in schema.names]
    if repeated := names.repeated(renamed):
        raise UsageError(f"two columns would be named {repeated}. Drop or rename the other too.")
    origins = dict(zip(renamed, schema.names, strict=True))
    return _projection(schema, {"step": "rename", "columns": new_names}, origins)


def _projection(
    schema: pa.Schema, description: dict[str, Any], origins: dict[str, str]
) -> Projection:
    if not origins:
        raise UsageError(f"{description['step']} would leave no columns. Keep at least one.")
    output = pa.schema(schema.field(old).with_name(new) for new, old in origins.items())
    return Projection(output, description, origins)
