"""Gives freed memory back to the system while a command runs a model.

Tensors of ever-changing sizes leave holes in glibc's heap, of hundreds of megabytes. Trimming acts
on the whole process, so it is the command line's to do, and not the library's.
"""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from feedmill.runtime import threads

_SECONDS_BETWEEN_TRIMS = 1.0

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


@contextmanager
def trimmed() -> Iterator[None]:
    done = threading.Event()

    def trim() -> None:
        while _malloc_trim and not done.wait(_SECONDS_BETWEEN_TRIMS):
            _malloc_trim(0)

    try:
        threads.start(trim, "feedmill-trim")
        yield
    finally:
        done.set()
