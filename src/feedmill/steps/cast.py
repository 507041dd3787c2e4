"""cast: another type for some columns."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from feedmill.columns import as_json, casting, json_values, meaning
from feedmill.columns.kernels import Call
from feedmill.columns.meaning import Meanings
from feedmill.columns.names import per_column
from feedmill.columns.types import TypeLike, parse_type
from feedmill.errors import how_to_read_as, listed, warn
from feedmill.plan.plan import Plan
from feedmill.plan.step import ColumnStep


@dataclass(eq=False)
class Cast(ColumnStep):
    name = "cast"

    columns: dict[str, Any]
    """Each one's new type."""

    @classmethod
    def of(cls, plan: Plan, given: Mapping[str, TypeLike]) -> Self:
        spelled = per_column("cast", given, plan.schema.names).items()
        types = {name: parse_type(kind) for name, kind in spelled}
        to_json = [name for name, kind in types.items() if json_values.is_json(kind)]
        if altered := [name for name in to_json if name in plan.altered_tools()]:
            warn(
                f"cast spells the structs of {listed(altered)} as JSON, and they no longer hold "
                "tools and their calls as the file wrote them. To keep those, read them with "
                f"{how_to_read_as('json', *altered)} instead."
            )
        return cls(plan.schema, {name: as_json.from_type(kind) for name, kind in types.items()})

    def __post_init__(self) -> None:
        types = {name: as_json.to_type(kind) for name, kind in self.columns.items()}
        for name, kind in types.items():
            casting.check_castable(self.input_schema.field(name).type, kind, name)
        self.convert({n: partial(casting.cast, target=types[n], column=n) for n in types}, types)

    def meanings(self, before: Meanings) -> Meanings:
        old, new = self.input_schema.field, self.schema.field
        changed = [name for name in self.columns if old(name).type != new(name).type]
        return meaning.without_features(before, changed)

    def call_for(self, column: str) -> Call | None:
        return Call.of_cast(self.input_schema.field(column), self.schema.field(column).type)
