"""Keeps Python's garbage collector from going over a large plan again and again as it is built."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_BETWEEN_COLLECTIONS = 3_000_000
_OBJECTS_OF_A_LARGE_PLAN = 100_000


@contextmanager
def seldom() -> Iterator[None]:
    """Not never, since other threads may be making garbage. Only a call that raised the
    threshold lowers it, so calls may nest or overlap."""
    threshold, *older = gc.get_threshold()
    if not 0 < threshold < _OBJECTS_BETWEEN_COLLECTIONS:
        yield
        return
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, *older)
    try:
        yield
    finally:
        if gc.get_count()[0] > _OBJECTS_OF_A_LARGE_PLAN and not gc.get_freeze_count():
            # Straight to the oldest generation, which spares a pass for each younger one.
            gc.freeze()
            gc.unfreeze()
        gc.set_threshold(threshold, *older)
