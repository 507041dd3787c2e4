"""A cached property that is computed once, however many threads ask for it."""

import os
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

R = TypeVar("R")

_computing: dict[tuple[int, int, str], threading.RLock] = {}


class once(Generic[R]):
    """As functools.cached_property, with a lock for each value.

    Python 3.11's has one lock for a whole class, which deadlocks a `map` that reads a dataset.
    Later versions have none, so each thread that asks would make its own pass over the data.
    """

    def __init__(self, compute: Callable[[Any], R]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: object, owner: object = None) -> R:
        if instance is None:
            return self  # type: ignore[return-value]
        return cached(instance, self._compute.__name__, partial(self._compute, instance))


def cached(instance: object, name: str, compute: Callable[[], R]) -> R:
    """The attribute `name`, which the first thread to ask for it computes."""
    values = vars(instance)
    # By process, since a fork lacks the threads that hold its parent's locks.
    key = os.getpid(), id(instance), name
    with _computing.setdefault(key, threading.RLock()):
        try:
            if name not in values:
                values.setdefault(name, compute())
        finally:
            _computing.pop(key, None)
    value: R = values[name]
    return value
