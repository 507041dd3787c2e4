"""cast: another type for some columns."""

from collections.abc import Mapping
from functools import partial

import pyarrow as pa

from feedmill.columns import casting
from feedmill.columns.names import per_column
from feedmill.columns.types import TypeLike, parse_type
from feedmill.plan.step import ColumnStep, with_types


def cast(schema: pa.Schema, given: Mapping[str, TypeLike]) -> ColumnStep:
    spelled = per_column("cast", given, schema.names)
    types = {name: parse_type(spelling) for name, spelling in spelled.items()}
    for name, kind in types.items():
        casting.check_castable(schema.field(name).type, kind, name)
    return ColumnStep(
        with_types(schema, types),
        {"step": "cast", "columns": {name: str(kind) for name, kind in types.items()}},
        {name: partial(casting.cast, target=kind, column=name) for name, kind in types.items()},
        vocab_sizes=dict,
    )
