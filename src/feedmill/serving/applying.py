"""Brings other data to the columns and types that saved steps were made for."""

from collections.abc import Container
from typing import Any

import pyarrow as pa

from feedmill.columns import json_text, json_values, names, nested, strict
from feedmill.dataset import Dataset, read
from feedmill.errors import FeedmillError, listed, warn
from feedmill.manifest.saved_steps import SavedSteps, digest_of
from feedmill.plan.conform import Conform
from feedmill.plan.plan import Plan
from feedmill.serving.requests import needed_of_frame
from feedmill.steps.filter import with_types


def conformed(source: Any, saved: SavedSteps, needed: pa.Schema, chats: Container[str]) -> Plan:
    """`needed` are those of the inputs that the data must have, and a tokenizer takes `chats`."""
    try:
        plan = _opened(source, needed)
        given, meanings = json_text.visible(plan.schema), plan.meanings()
        for name in needed.names:
            if given.get_field_index(name) < 0:
                raise names.missing(name, given.names)
    except names.MissingColumn as error:
        raise names.MissingColumn(
            f"{error}\nThe Preprocessor needs it. Give the columns their names with names= or "
            "rename(), or leave out what is made from it with load(drop=)."
        ) from None
    made = {name for name, each in meanings.items() if not (each.feature or each.classes)}
    are_ids = [name for name in needed.names if name in made]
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
        kind = given.field(name).type
        # Floats may all be NaN, which is how pandas spells a blank column of any type.
        if not pa.types.is_floating(kind) and (
            problem := strict.mismatch(kind, wanted[name].type, name)
        ):
            raise FeedmillError(problem)
    if saved.digest and any(saved.digest == digest_of(each) for each in plan.source.datasets()):
        warn("the data was made by this Preprocessor, and gets its steps a second time.")
    return plan.then(Conform.to(plan.schema, pa.schema(wanted.values()), is_strict=True))


def _opened(source: Any, needed: pa.Schema) -> Plan:
    if isinstance(source, Dataset):
        plan = source._plan
    else:
        plan = read(needed_of_frame(source, set(needed.names)), columns=needed.names or None)._plan
    if not all(step.is_of_read for step in plan.steps):
        return plan
    # One day's ids may all look like numbers, and its prices like integers.
    plain = {
        c.name: c.type if json_values.is_json(c.type) else nested.unwrapped_type(c.type)
        for c in needed
    }
    flat = {name: kind for name, kind in plain.items() if not kind.num_fields and kind != pa.null()}
    return with_types(plan, flat)
