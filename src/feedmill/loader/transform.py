"""The user's function of a batch, which may ask for a random generator."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from feedmill.errors import UsageError, shown


class Transform:
    def __init__(self, function: object) -> None:
        if not callable(function):
            raise UsageError(f"transform takes a function of a batch, not {shown(function)}.")
        self._function = function
        self._rng = _kind_of_rng(function)

    def __call__(self, batch: Any, rng: Callable[[], np.random.Generator]) -> Any:
        if self._rng is None:
            return self._function(batch)
        if self._rng == inspect.Parameter.POSITIONAL_ONLY:
            return self._function(batch, rng())
        return self._function(batch, rng=rng())


def _kind_of_rng(function: Callable[..., Any]) -> int | None:
    """None unless a parameter after the batch is named `rng`, and has no default."""
    # A torch module takes any arguments, and hands them to its `forward`.
    for each in function, getattr(function, "forward", function):
        try:
            _, *others = inspect.signature(each).parameters.values()
        except (TypeError, ValueError):  # Many built-in functions have no signature.
            continue
        for other in others:
            if other.name == "rng" and other.default is other.empty:
                return other.kind
    return None
