"""Pickles many small objects as a list for each field, which is several times as quick."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from operator import attrgetter
from typing import Any


class ByColumn:
    """Unpickles as `list(map(make, *columns))`. A column may itself be one of these."""

    def __init__(self, make: Callable[..., object], *columns: "Sequence[Any] | ByColumn") -> None:
        self._arguments = make, *columns

    @classmethod
    def of(cls, kind: type, items: Sequence[object]) -> "ByColumn":
        """For dataclasses. Fields with `compare=False` must come last, and get their defaults."""
        names = [field.name for field in fields(kind) if field.compare]
        return cls(kind, *(list(map(attrgetter(name), items)) for name in names))

    def __reduce__(self) -> tuple[Any, ...]:
        return _made, self._arguments


def _made(make: Callable[..., object], *columns: Sequence[Any]) -> list[object]:
    return list(map(make, *columns))
