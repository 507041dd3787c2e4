"""Brings other data to the columns and types that saved steps were made for."""

from collections.abc import Container

import pyarrow as pa

from feedmill.columns import json_text, json_values, names, nested
from feedmill.errors import FeedmillError, how_to_read_as, listed
from feedmill.manifest.saved_steps import SavedSteps
from feedmill.plan.conform import Conform
from feedmill.plan.plan import Plan
from feedmill.serving.requests import check_type


def conformed(plan: Plan, saved: SavedSteps, needed: pa.Schema, chats: Container[str]) -> Plan:
    """`needed` are those of the inputs that the data must have, and a tokenizer takes `chats`."""
    texts = {each.name: each.type for each in needed if _is_spelt(each.type)}
    if not plan.steps:
        # One day's ids may all look like numbers.
        plan = Plan(plan.source.with_types(texts))
    given, meanings = json_text.visible(plan.schema), plan.meanings()
    for name in needed.names:
        if given.get_field_index(name) < 0:
            raise names.missing(name, given.names)
    are_ids = [name for name in needed.names if name in meanings and not meanings[name].feature]
    if are_ids := [name for name in are_ids if name not in saved.meanings]:
        raise FeedmillError(
            f"the data holds ids in {listed(are_ids)} already, and the Preprocessor takes the "
            "values that they were made from.\nApply it to the raw data."
        )
    # Structs that were made from JSON have the fields that their own file happens to have.
    free = (given.field(n) for n in needed.names if n in chats or n in saved.json_inputs)
    own = {c.name: c for c in free if c.type.num_fields or json_values.is_json(c.type)}
    wanted = {each.name: each for each in [*saved.inputs, *needed]} | own
    for name in needed.names:
        kind = wanted[name].type
        way_out = f"Read it with {how_to_read_as(str(kind), name)}."
        check_type(name, given.field(name).type, kind, way_out)
    return plan.then(Conform.to(plan.schema, pa.schema(wanted.values())))


def _is_spelt(kind: pa.DataType) -> bool:
    return nested.is_text(kind) or json_values.is_json(kind)
