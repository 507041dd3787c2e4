"""From a vocabulary's ids back to its values."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from feedmill.columns.meaning import VOCABULARY, Meaning
from feedmill.errors import FeedmillError, UsageError, quoted, shown
from feedmill.plan.step import Step


def values_of(steps: Sequence[Step], column: str, ids: Meaning | None, given: Any) -> Any:
    values = _vocabulary(steps, column, ids)["value"]
    size = (ids and ids.size) or len(values) + 1
    given = _plain(given)
    rows = []
    for number in _leaves(given):
        if number is not None and (type(number) is not int or not 0 <= number < size):
            raise FeedmillError(
                f"{shown(number)} is no id of column {quoted(column)}.\n"
                f"Give integers from 0 to {size - 1:,}."
            )
        # An id past the end is one that filled nulls.
        rows.append(number - 1 if number and number <= len(values) else None)
    return _shaped_like(given, iter(values.take(pa.array(rows, pa.int64())).to_pylist()))


def _vocabulary(steps: Sequence[Step], column: str, ids: Meaning | None) -> pa.Table:
    for step in reversed(steps) if ids and ids.kind == VOCABULARY else ():
        for name, own in step.meanings({}).items() if step.vocabularies else ():
            if ids and ids.digests & own.digests:
                return step.vocabularies[name]
    raise UsageError(
        f"column {quoted(column)} holds no ids that a vocab step of this Preprocessor made.\n"
        "Name a column that does. A hash, a cross or a bucket cannot be undone."
    )


def _plain(given: Any) -> Any:
    if hasattr(given, "to_pylist"):
        return given.to_pylist()
    if hasattr(given, "tolist"):
        given = given.tolist()
    is_many = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    return [each if type(each) is int else _plain(each) for each in given] if is_many else given


def _leaves(given: Any) -> Iterator[Any]:
    if isinstance(given, list):
        for each in given:
            yield from _leaves(each)
    else:
        yield given


def _shaped_like(given: Any, values: Iterator[Any]) -> Any:
    return (
        [_shaped_like(each, values) for each in given] if isinstance(given, list) else next(values)
    )
