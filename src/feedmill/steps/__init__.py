"""A module for each Dataset method, which holds the Step of that name."""

import pkgutil
from dataclasses import fields
from importlib import import_module
from typing import Any

import pyarrow as pa

from feedmill.errors import FeedmillError, listed, shown
from feedmill.plan.step import Record, Step


def rebuild(record: Record, input_schema: pa.Schema, **unrecorded: Any) -> Step:
    """The step that `record` describes. `unrecorded` are its other fields, such as `fitted`."""
    name = record["step"]
    if name not in {module.name for module in pkgutil.iter_modules(__path__)}:
        raise FeedmillError(f"this Feedmill has no step {shown(name)}.\nUpgrade Feedmill.")
    members = vars(import_module(f"{__name__}.{name}")).values()
    (kind,) = (
        each for each in members if isinstance(each, type) and vars(each).get("name") == name
    )
    given = {
        each.name: record[each.name] for each in fields(kind) if each.init and each.name in record
    }
    step: Step = kind(input_schema, **given, **unrecorded)
    if changed := [
        key for key in {**record, **step.record} if record.get(key) != step.record.get(key)
    ]:
        raise FeedmillError(
            f"the step {name} would not be the one that was saved: it differs in {listed(changed)}."
            "\nUse the same model, function and version of Feedmill."
        )
    return step
