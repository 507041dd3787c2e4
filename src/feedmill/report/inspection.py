"""`feedmill.inspect`, and the report behind the command."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from feedmill.dataset import Dataset, read
from feedmill.report import findings
from feedmill.report.survey import Report, survey


def inspect(source: Any, *, against: Any = None) -> dict[str, Any]:
    """Profiles every column, and gives what `feedmill inspect --json` prints.

    With `against`, the findings also name the columns that have drifted from that one's. Each is a
    Dataset, or whatever `read` takes. docs/inspect.md describes the keys.
    """
    found = report(read(source), None if against is None else read(against))
    return dict(json.loads(json.dumps(found.facts, allow_nan=False)))


def report(
    dataset: Dataset,
    other: Dataset | None,
    is_asked: Callable[[str], bool] = lambda _: True,
    tolerance: float = 1,
) -> Report:
    """`is_asked` tells whether `dataset` was read with a column, if it has it."""
    if other is None:
        return survey(dataset)
    # Here, since a plain report needs no Preprocessor.
    from feedmill.report.alignment import Alignment
    from feedmill.report.drift import Comparison

    alignment = Alignment(dataset, other, is_asked)
    own = survey(dataset, with_profiles=True)
    against: dict[str, Any] = {"rows": None, "steps": None, "moved_on": []}
    if not own.facts["rows"]:
        return replace(own, facts=own.facts | {"against": against})
    aligned = alignment.aligned(own.profiles)
    compared = Comparison(aligned.ours, aligned.theirs, tolerance)
    against = {
        "rows": next((each.slots for each in aligned.theirs.columns.values()), None),
        "steps": aligned.steps,
        "moved_on": [{"column": path[0], "field": list(path[1:])} for path in compared.moved_on],
    }
    found = findings.gravest_first([*own.facts["findings"], *aligned.findings, *compared.findings])
    return replace(
        own, facts=own.facts | {"findings": found, "against": against}, compared=compared
    )
