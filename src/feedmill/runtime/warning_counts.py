"""Counts of odd rows or values, added up over threads and tasks, and then given as one warning."""

import re
from collections.abc import Mapping, Sequence
from contextvars import ContextVar

from feedmill.errors import warn

WarningCounts = dict[str, tuple[int, int]]
"""For each message, its count and the total that was checked."""

_current: ContextVar[WarningCounts | None] = ContextVar("feedmill_warning_counts", default=None)


def add(message: str, count: int, of: int = 0) -> None:
    """`message` holds "{count}", and "{share}" if `of` is given.

    "{count:was|were}" is the first for a count of 1, else the second. Other braces are plain text.
    """
    report({message: (count, of)})


def report(found: Mapping[str, Sequence[int]]) -> None:
    """Adds to the innermost `collected` block. Outside any, it warns."""
    if (totals := _current.get()) is not None:
        merge(totals, found)
    elif lines := [_line(message, *numbers) for message, numbers in found.items() if numbers[0]]:
        warn("\n".join(lines))


def merge(totals: WarningCounts, found: Mapping[str, Sequence[int]]) -> None:
    for message, (count, of) in found.items():
        before = totals.get(message, (0, 0))
        totals[message] = (before[0] + int(count), before[1] + int(of))


def is_collecting() -> bool:
    return _current.get() is not None


class collected:
    """Keeps what this thread adds in the block. Do not yield inside it.

    Every batch passes through a few, and a generator would cost each several times as much.
    """

    def __enter__(self) -> WarningCounts:
        totals: WarningCounts = {}
        self._token = _current.set(totals)
        return totals

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)


def _line(message: str, count: int, of: int) -> str:
    message = re.sub(r"\{count:([a-z ]+)\|([a-z ]+)\}", r"\1" if count == 1 else r"\2", message)
    share = f"{100 * count / of:.3g}%" if of else ""
    for field, text in (("{count}", f"{count:,}"), ("{count:,}", f"{count:,}"), ("{share}", share)):
        message = message.replace(field, text)
    return message
