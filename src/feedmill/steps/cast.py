"""cast: another type for some columns."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import pyarrow as pa

from feedmill.columns import as_json, casting, meaning
from feedmill.columns.meaning import Meanings
from feedmill.columns.names import per_column
from feedmill.columns.types import TypeLike, parse_type
from feedmill.plan.step import ColumnStep


@dataclass(eq=False)
class Cast(ColumnStep):
    name = "cast"

    columns: dict[str, Any]
    """Each one's new type."""

    @classmethod
    def of(cls, schema: pa.Schema, given: Mapping[str, TypeLike]) -> Self:
        spelled = per_column("cast", given, schema.names).items()
        return cls(schema, {name: as_json.from_type(parse_type(kind)) for name, kind in spelled})

    def __post_init__(self) -> None:
        types = {name: as_json.to_type(kind) for name, kind in self.columns.items()}
        for name, kind in types.items():
            casting.check_castable(self.input_schema.field(name).type, kind, name)
        self.convert({n: partial(casting.cast, target=types[n], column=n) for n in types}, types)

    def meanings(self, before: Meanings) -> Meanings:
        old, new = self.input_schema.field, self.schema.field
        changed = [name for name in self.columns if old(name).type != new(name).type]
        return meaning.without_features(before, changed)
