"""drop: leaves out some columns, or fields of their structs."""

from dataclasses import dataclass
from functools import partial

from feedmill.columns import features, fields, nested
from feedmill.steps.select import Projection


@dataclass(eq=False)
class Drop(Projection):
    name = "drop"

    columns: list[str]

    def __post_init__(self) -> None:
        schema = self.input_schema
        within: dict[str, list[fields.Path]] = {}
        for name in self.columns:
            column, *path = fields.path_of(name, schema)
            within.setdefault(column, []).append(tuple(path))
        parts = {
            name: partial(fields.without, paths)
            for name, paths in within.items()
            if fields.without(paths, nested.empty_array(schema.field(name).type)) is not None
        }
        self.project(
            {n: n for n in schema.names if n in parts or n not in within},
            parts,
            {name: partial(features.without, within[name]) for name in parts},
        )
