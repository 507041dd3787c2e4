"""Chats and tools in requests, which may have keys that the training rows' structs lack."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa

from feedmill.columns import json_text, json_values, nested
from feedmill.errors import RowError, quoted
from feedmill.plan.plan import Plan
from feedmill.serving import values
from feedmill.steps.map import Map
from feedmill.steps.tokenize import Tokenize


class Input(NamedTuple):
    is_mapped: bool
    """Whether a map's function may get it, and so would rather have structs."""
    is_picked: bool
    """Whether a step picks or drops its fields, and so must have structs."""


def inputs_of(plan: Plan) -> dict[str, Input]:
    """The source's structs and JSON that reach a tokenizer, or that are handed on as tools."""
    found = {each.name for each in plan.schema if json_values.holds_tools_as_structs(each.type)}
    picked: set[str] = set()
    for step in reversed(plan.steps):
        names = step.schema.names if step.changes == "columns" else []
        wholes = {name: step.inputs_for([name])[0] for name in names if not step.origin(name)}
        found, picked = (
            {origin for name in each if (origin := wholes.get(name) or step.origin(name))}
            for each in (found, picked | wholes.keys())
        )
        if isinstance(step, Tokenize):
            found |= {n for n in step.columns_read if _is_free(step.input_schema.field(n).type)}
    is_mapped = any(isinstance(step, Map) for step in plan.steps)
    own = (each.name for each in plan.source.schema if each.name in found and _is_free(each.type))
    return {name: Input(is_mapped, name in picked) for name in own}


def as_trained(batch: pa.RecordBatch, column: pa.Field, use: Input) -> pa.RecordBatch:
    """Gives a column of JSON its type in training, if that holds all its rows. Otherwise it stays
    JSON, or becomes wider structs for a step that wants some."""
    rows = list(json_values.to_python(batch[column.name], column.name))
    types = _widened(column.type, rows) if use.is_mapped or use.is_picked else [column.type]
    arrays = (_exactly(rows, kind) for kind in types)
    if (array := next((each for each in arrays if each is not None), None)) is None:
        if use.is_picked:
            raise RowError(
                next((n for n, row in enumerate(rows) if _exactly([row], column.type) is None), 0),
                f"a step picks fields of the key {quoted(column.name)}, so its values must fit "
                "one type of struct, and they do not.\nGive each field one type in all the rows.",
            )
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


def _is_free(kind: pa.DataType) -> bool:
    """Whether it is JSON, or nested values that come back from JSON as they were."""
    is_plain = json_values.can_spell(kind) and not nested.holds(kind, json_values.is_json)
    return json_values.is_json(kind) or (is_plain and kind.num_fields > 0)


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
