"""Whether a plan's steps are those that made a dataset."""

import json
from collections.abc import Sequence
from itertools import takewhile, zip_longest
from typing import Any

from feedmill.appending.fits import Fits
from feedmill.columns import as_json
from feedmill.errors import FeedmillError, listed, quoted, shown
from feedmill.plan.conform import Conform
from feedmill.plan.plan import Plan
from feedmill.plan.step import Record, Step

# What may differ from day to day: where a thing was found, or what is compared as a table.
_FREE = {
    "conform": {"columns"},
    "filter": {"digest"},
    "lookup": {"digest", "ids"},
    "pack": {"version", "drops_padding"},
    "read_files": {"root"},
    "tokenize": {"model", "today"},
    "vocab": {"using", "extend"},
}


def own_steps(plan: Plan) -> list[Step]:
    return [step for step in plan.steps if not step.is_of_read]


def is_applied(step: Step) -> bool:
    """Whether a Preprocessor's `apply` starts with it."""
    return isinstance(step, Conform) and step.is_strict


def check(plan: Plan, fits: Fits) -> Sequence[Record | None]:
    """Gives the dataset's record for each of the plan's own steps, where they pair off."""
    own, theirs = own_steps(plan), fits.manifest._steps
    mine = [step.record for step in own]
    if not own:
        return []
    earlier = list(plan.source.history)
    if len(theirs) > len(mine) and not earlier:
        # Datasets that extend one another have no history in common. Their meanings will tell.
        datasets = plan.source.datasets()
        is_mixed = bool(datasets) and all(each and each.manifest._steps for each in datasets)
        earlier = theirs[: -len(mine)] if is_mixed else []
    problem = first_difference([*earlier, *mine] if len(theirs) > len(mine) else mine, theirs)
    if problem is None:
        return theirs[-len(mine) :]
    if any(map(is_applied, own)) and not (problem := _against_preprocessor(own, fits)):
        return [None] * len(own)
    raise FeedmillError(
        f"{fits.name} was made by other steps: {problem}.\nCall the steps that made it, "
        f"{listed((each['step'] for each in theirs), None) or 'which are none'}, with the same "
        "arguments. Or write these rows to another folder."
    )


def first_difference(mine: Sequence[Record], theirs: Sequence[Record]) -> str | None:
    for number, (new, old) in enumerate(zip_longest(mine, theirs), 1):
        if not new or not old or new["step"] != old["step"]:
            there, here = (each["step"] if each else "missing" for each in (old, new))
            return f"step {number} is {there} there, and {here} here"
        if keys := differences(new, old):
            there, here = (_spelled(each, keys[0]) for each in (old, new))
            return f"step {number}, {new['step']}, has {keys[0]}={there} there, and {here} here"
    return None


def differences(new: Record, old: Record) -> list[str]:
    """The arguments in which two records of one kind of step differ."""
    name, free = new["step"], {"generator", *_FREE.get(new["step"], ())}
    if name == "vocab" and ({"using", "extend"} & new.keys() or "using" in old):
        # They shape a vocabulary, and move no id of one that exists.
        free |= {"min_count", "max_size"}
    if name == "embed" and new.get("revision"):
        free.add("model")
    keys = (key for key in {**old, **new} if key not in free)
    return [k for k in keys if _plain(name, k, new.get(k)) != _plain(name, k, old.get(k))]


def _against_preprocessor(own: list[Step], fits: Fits) -> str | None:
    """It keeps only the steps that make values, and none from a pack on."""
    start = max(at for at, step in enumerate(own) if is_applied(step)) + 1
    before = list(takewhile(lambda step: not step.joins_rows, own[start:]))
    served = [each.record for step in before if (each := step.for_serving())]
    theirs, saved = fits.manifest._steps, [step.record for step in fits.outline.steps]
    packed = theirs[len(list(takewhile(lambda each: each["step"] != "pack", theirs))) :]
    rest = [step.record for step in own[start + len(before) :]]
    return first_difference(served + rest, saved + packed)


def _plain(step: str, key: str, value: Any) -> Any:
    """Free of the order and the types of the day's columns."""
    value = json.loads(json.dumps(value))
    match step, key, value:
        case "fill_null", "columns", _:
            return {name: _as_text(each) for name, each in value.items()}
        case "sample", "fraction", list():
            return {_as_text(each): fraction for each, fraction in value}
        case "vocab", "shared", list():
            return sorted(map(sorted, value))
        case "map", "function", str():
            return value.rpartition(".")[2]
        case _, "columns" | "summed", list() if step != "cross":
            return sorted(value)
    return value


def _as_text(value: Any) -> str:
    if isinstance(value, dict):
        value = as_json.to_array(value)[0].as_py()
    if isinstance(value, list):
        return str(list(map(_as_text, value)))
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _spelled(record: Record, key: str) -> str:
    if key not in record:
        return "its default"
    value = record[key]
    text = quoted(value) if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 400 else shown(text)
