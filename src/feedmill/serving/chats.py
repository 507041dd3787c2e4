"""Chats and tools in requests, which may have keys that the training rows' structs lack."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from feedmill.columns import json_text, json_values, nested
from feedmill.errors import RowError
from feedmill.plan.plan import Plan
from feedmill.serving import values
from feedmill.steps.tokenize import Tokenize


def inputs_of(plan: Plan) -> dict[str, pa.DataType]:
    """The source's columns of structs or JSON that reach a tokenizer as they are."""
    found: set[str] = set()
    for step in reversed(plan.steps):
        found = {origin for name in found if (origin := step.origin(name))}
        found |= set(step.columns_read if isinstance(step, Tokenize) else ())
    types = {each.name: each.type for each in plan.source.schema if each.name in found}
    return {n: t for n, t in types.items() if json_values.is_json(t) or _is_plain_structs(t)}


def as_trained(batch: pa.RecordBatch, column: pa.Field, for_map: bool) -> pa.RecordBatch:
    """Gives a column of JSON its type in training, if that holds all its rows. Otherwise it stays
    JSON, or for a map's function, becomes wider structs."""
    rows = list(json_values.to_python(batch[column.name], column.name))
    types = _widened(column.type, rows) if for_map else [column.type]
    arrays = (_exactly(rows, kind) for kind in types)
    if (array := next((each for each in arrays if each is not None), None)) is None:
        if json_text.field_for(column.name).name in batch.schema.names:
            return batch
        # A row's ids must not depend on whether the others in its batch fit.
        array = json_values.from_python(_through_structs(row, column.type) for row in rows)
    return batch.set_column(batch.schema.get_field_index(column.name), column.name, array)


def to_row(batch: pa.RecordBatch, schema: pa.Schema) -> dict[str, Any]:
    """Its one row, with lists and dicts also where structs have stayed JSON."""
    (row,) = batch.to_pylist()
    for each in batch.schema:
        if json_values.is_json(each.type) and each.type != schema.field(each.name).type:
            row[each.name] = json.loads(row[each.name])
    return dict(row)


def _is_plain_structs(kind: pa.DataType) -> bool:
    is_plain = json_values.can_spell(kind) and not nested.holds(kind, json_values.is_json)
    return is_plain and kind.num_fields > 0


def _widened(kind: pa.DataType, rows: Sequence[Any]) -> Iterator[pa.DataType]:
    yield kind
    with suppress(pa.ArrowException, OverflowError):
        own = pa.array(rows).type
        with suppress(pa.ArrowException):
            both = [pa.schema({"": kind}), pa.schema({"": own})]
            yield pa.unify_schemas(both, promote_options="permissive").field(0).type
        yield own


def _exactly(rows: Sequence[Any], kind: pa.DataType) -> pa.Array | None:
    if all(_has_keys(kind, row) for row in rows):
        with suppress(RowError):
            return values.array_of(rows, pa.field("", kind), "")
    return None


def _has_keys(kind: pa.DataType, value: Any) -> bool:
    if isinstance(value, list) and nested.is_list(kind):
        return all(_has_keys(kind.value_type, each) for each in value)
    if isinstance(value, dict) and pa.types.is_struct(kind):
        places = ((kind.get_field_index(k), each) for k, each in value.items() if each is not None)
        return all(at >= 0 and _has_keys(kind.field(at).type, each) for at, each in places)
    return not isinstance(value, list | dict)


def _through_structs(row: Any, kind: pa.DataType) -> Any:
    array = _exactly([row], kind)
    return row if array is None else next(json_values.to_python(array, ""))
