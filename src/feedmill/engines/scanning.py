"""Runs the scan that infers a schema, as for CSV, on the pool or on a cluster."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import islice
from typing import TypeVar

from feedmill.engines.engine import Engine
from feedmill.runtime import parallel
from feedmill.runtime.progress import Advance

T = TypeVar("T")
R = TypeVar("R")

# Tasks go out in rounds. That bounds the results in memory, and ends a scan soon after an error.
_ROUND_TASKS_PER_SLOT = 8


_connect: ContextVar[Callable[[], Engine] | None] = ContextVar("feedmill_scans", default=None)


@contextmanager
def on(connect: Callable[[], Engine] | None) -> Iterator[None]:
    """Sends the block's scans to a cluster, and connects at the first. None changes nothing."""
    token = _connect.set(connect or _connect.get())
    try:
        yield
    finally:
        _connect.reset(token)


def each(
    work: Callable[[T, Advance], R],
    jobs: Iterable[T],
    advance: Advance,
    *,
    together: int = 1,
    spare: int = 0,
) -> Generator[R, None, None]:
    """`work` of each job, in order. A cluster gets them pickled, in tasks of `together` jobs.

    `spare` is for `parallel.ordered`.
    """
    if (connect := _connect.get()) is None:
        yield from parallel.ordered(lambda job: work(job, advance), jobs, spare=spare)
        return
    cluster, pending = connect(), iter(jobs)
    tasks = iter(lambda: list(islice(pending, together)), [])
    while some := list(islice(tasks, _ROUND_TASKS_PER_SLOT * cluster.slots)):
        for found in cluster.run(partial(_task, work), some, advance, None):
            yield from found


def _task(work: Callable[[T, Advance], R], jobs: list[T], advance: Advance) -> list[R]:
    return list(parallel.ordered(lambda job: work(job, advance), jobs))
