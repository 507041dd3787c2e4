"""`feedmill.mix`: named sources and their weights, checked, with nothing opened yet."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from feedmill.errors import UsageError, by_number, listed, nearest, quoted, shown
from feedmill.runtime.arguments import whole_number

Weights = dict[str, float]


@dataclass(frozen=True, eq=False, repr=False)
class Mix:
    sources: dict[str, Any]
    weights: Weights | None
    schedule: dict[int, Weights]
    into: str | None

    def __repr__(self) -> str:
        return f"<mix of {listed(self.sources)}, for feedmill.Loader>"


def mix(
    sources: Mapping[str, Any],
    weights: Mapping[str, float] | None = None,
    *,
    schedule: Mapping[int, Mapping[str, float]] | None = None,
    into: str | None = None,
) -> Mix:
    """Several sources as one, for a Loader with `steps`. docs/pretraining.md describes it.

    Weights are shares of the Loader's rows, and by default each source's size. `schedule` changes
    them from a step on. `into` names a column for each row's source, as its index in `sources`.
    """
    if not isinstance(sources, Mapping) or not sources or not all(map(_is_name, sources)):
        raise UsageError(
            f'mix takes a dict of sources by name, such as {{"web": "web/"}}, not {shown(sources)}.'
            "\nA saved state knows each source by its name."
        )
    if nested := [name for name, source in sources.items() if isinstance(source, Mix)]:
        raise UsageError(
            f"source {quoted(nested[0])} is a mix itself.\n"
            "Put its sources into this one, each with the product of its two shares as its weight."
        )
    if not isinstance(schedule, Mapping | None):
        raise UsageError(f"schedule takes a dict of weights by step, not {shown(schedule)}.")
    if into is not None and not _is_name(into):
        raise UsageError(f"into takes the name of a new column, not {shown(into)}.")
    changes = {
        whole_number("a step of schedule", step, least=0): _checked(
            f"schedule[{step}]", each, sources
        )
        for step, each in (schedule or {}).items()
    }
    first = None if weights is None else _checked("weights", weights, sources)
    return Mix(dict(sources), first, dict(sorted(changes.items())), into)


def _is_name(name: object) -> bool:
    return isinstance(name, str) and bool(name)


def _checked(option: str, weights: object, sources: Mapping[str, Any]) -> Weights:
    if not isinstance(weights, Mapping):
        raise UsageError(f"{option} takes a dict of numbers by source, not {shown(weights)}.")
    for name, weight in weights.items():
        if name not in sources:
            hint = nearest(str(name), sources)
            raise UsageError(f"{option} names {shown(name)}, and there is no such source. {hint}")
        is_number = isinstance(weight, Real) and not isinstance(weight, bool)
        if not is_number or not 0 <= weight < math.inf:
            raise UsageError(
                f"{option}[{quoted(name)}] must be a number of at least 0, not {shown(weight)}."
            )
    if missing := [name for name in sources if name not in weights]:
        raise UsageError(
            f"{option} has no weight for {listed(missing)}.\n"
            f"Give {by_number(missing, 'it', 'each')} one, or 0 to take none of it."
        )
    if not any(weights.values()):
        raise UsageError(f"{option} is 0 for every source. Give at least one a weight.")
    return {name: float(weights[name]) for name in sources}
