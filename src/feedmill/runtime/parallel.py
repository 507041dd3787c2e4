"""The one way to run things in parallel, and to wait for a disk or a store.

Calls nest: a job may itself call `ordered` or `flattened`, and shares the pool that runs it. Work
stays on one core until another falls idle. No thread outlives the outermost call.
"""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from itertools import chain, islice
from typing import TypeVar

from feedmill.runtime import quotas, threads
from feedmill.runtime.pool import Cancelled, Job, Pool, this

T = TypeVar("T")
R = TypeVar("R")

_DISK_THREADS = 8
_QUEUED_PER_IO_THREAD = 8
_BUDGETS_AHEAD = 8


def cores() -> int:
    """How many this process can keep busy. Whatever is sized by cores starts from this."""
    in_view = cores_in_view()
    return min(in_view, quotas.in_cores() or in_view)


def cores_in_view() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def workers() -> int:
    """The threads that a parallel call made here would share."""
    return this.pool.workers if this.pool else this.default_workers or cores()


@contextmanager
def _pool(workers: int | None, spare: int = 0) -> Iterator[Pool]:
    if this.pool is not None:
        yield this.pool
        return
    pool = Pool(workers or this.default_workers or cores(), spare)
    by_generator = False
    try:
        yield pool
    except GeneratorExit:
        by_generator = True
        raise
    finally:
        pool.close(by_generator=by_generator)


@contextmanager
def limited_to(workers: int | None) -> Iterator[None]:
    """Makes every parallel call in the block share `workers` threads. Do not yield inside it."""
    with _pool(workers) as pool, pool.current():
        yield


@contextmanager
def outside_pool() -> Iterator[None]:
    """For the user's code, whose calls to Feedmill get a new pool. Do not yield inside it.

    That code may catch an error, or keep an iterator for later, and neither must affect this pool.
    """
    before = this.pool, this.worker_of, this.outer_pool, this.default_workers
    if this.pool is not None:
        this.default_workers = min(this.pool.workers, 1 + this.pool.free_permits)
    this.pool, this.worker_of, this.outer_pool = None, None, this.worker_of or this.outer_pool
    try:
        yield
    finally:
        this.pool, this.worker_of, this.outer_pool, this.default_workers = before


@contextmanager
def waiting(*, for_store: bool = False) -> Iterator[None]:
    """Marks a wait for a disk, a store or a GPU, so that another job may use this worker's core."""
    if for_store:
        this.has_fetched = True
        if this.pool is not None:
            this.pool.has_fetched = True
    was_waiting, this.is_waiting = this.is_waiting, True
    pool = this.pool or this.outer_pool
    try:
        with pool.permit_released() if pool and not was_waiting else nullcontext():
            yield
    finally:
        this.is_waiting = was_waiting


def has_fetched() -> bool:
    """Whether any job of this pool has waited for a store."""
    return this.pool is not None and this.pool.has_fetched


def check() -> None:
    """For a long job that makes no other parallel call: raises if it has been cancelled."""
    if this.is_cancelled():
        raise Cancelled


def later(work: Callable[[], R]) -> Callable[[], R]:
    """Queues `work`, and gives a function that waits for its result.

    Call it from a job, or from the iterator given to `ordered`: it uses their pool.
    """
    assert this.pool is not None
    return partial(this.pool.result, this.pool.submit(work))


def ordered(
    work: Callable[[T], R],
    items: Iterable[T],
    *,
    workers: int | None = None,
    spare: int = 0,
    ahead: Callable[[], int] | None = None,
) -> Generator[R, None, None]:
    """`map(work, items)` on the pool, a bounded way ahead of the consumer: `ahead()` at most.

    `spare` threads more may start, to use the cores of jobs that are `waiting`.
    """
    pending = iter(items)
    jobs: deque[Job[R]] = deque()
    with _pool(workers, spare) as pool:
        try:
            while True:
                _top_up(
                    pool,
                    jobs,
                    (partial(work, item) for item in pending),
                    ahead() if ahead else None,
                )
                if not jobs:
                    return
                yield pool.result(jobs.popleft(), jobs)
        finally:
            pool.cancel(jobs)


def flattened(
    streams: Iterable[Iterator[T]], weigh: Callable[[T], int], budget: int
) -> Generator[T, None, None]:
    """Chains `streams`, reading items of about `budget` in weight from each at a time.

    Idle workers read much further into the next few. Otherwise long streams would use one core.
    """
    current = 0

    def advance(number: int, stream: Iterator[T]) -> tuple[deque[T], Iterator[T] | None]:
        taken: deque[T] = deque()
        weight = 0
        for item in stream:
            taken.append(item)
            weight += weigh(item)
            is_near = current < number <= current + pool.workers
            if weight >= budget * (_BUDGETS_AHEAD if is_near and not pool.stopped else 1):
                return taken, stream
        return taken, None

    pending = enumerate(streams)
    jobs: deque[Job[tuple[deque[T], Iterator[T] | None]]] = deque()
    with _pool(None) as pool:
        try:
            while True:
                _top_up(pool, jobs, (partial(advance, *numbered) for numbered in pending))
                if not jobs:
                    return
                taken, unfinished = pool.result(jobs.popleft(), jobs)
                if unfinished is None:
                    current += 1
                else:
                    jobs.appendleft(pool.submit(partial(advance, current, unfinished)))
                while taken:
                    yield taken.popleft()
        finally:
            pool.cancel(jobs)


def on_io_threads(work: Callable[[T], R], items: Iterable[T], at_once: int) -> list[R]:
    """`map(work, items)` for blocking calls, which need no core.

    The first failure, or Ctrl-C, cancels the other calls.
    """
    results: list[R] = []
    jobs: deque[Job[R]] = deque()
    with closing(Pool(at_once, for_io=True)) as pool:
        for item in items:
            jobs.append(pool.submit(partial(work, item)))
            if len(jobs) > _QUEUED_PER_IO_THREAD * at_once:
                results.append(pool.result(jobs.popleft()))
        return results + [pool.result(job) for job in jobs]


def on_disk_threads(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """As `on_io_threads`, for calls to a local disk, which are too short for a job each."""
    step = -(-len(items) // _DISK_THREADS) or 1
    runs = (items[start : start + step] for start in range(0, len(items), step))
    return list(chain(*on_io_threads(lambda run: list(map(work, run)), runs, _DISK_THREADS)))


def _top_up(
    pool: Pool, jobs: deque[Job[R]], work: Iterator[Callable[[], R]], ahead: int | None = None
) -> None:
    if jobs and jobs[-1].error is not None:
        return
    most = min(pool.look_ahead, ahead or pool.look_ahead)
    # Not `pool.current()`, whose generator would cost every job.
    before, this.pool = this.pool, pool
    try:
        for each in islice(work, max(0, most - len(jobs))):
            jobs.append(pool.submit(each))
    except Exception as error:
        # It is raised after the results before it, so that the earliest fault is reported.
        failed: Job[R] = Job(None)
        failed.error, failed.done = error, True
        jobs.append(failed)
    finally:
        this.pool = before


def run_tasks(work: Callable[[T], R], tasks: Iterable[T]) -> list[R]:
    """Runs long tasks as workers fall free. The first failure stops them all."""
    with _pool(None) as pool:
        errors: list[BaseException] = []

        def counted(task: T) -> R:
            pool.count_tasks(+1)
            try:
                return work(task)
            except BaseException as error:
                errors.append(error)
                pool.stop()
                raise
            finally:
                pool.count_tasks(-1)

        try:
            return [pool.result(job) for job in [pool.submit(partial(counted, t)) for t in tasks]]
        except BaseException as error:
            # No task may still be writing when the caller goes on to release its lock.
            pool.close()
            threads.park_if_exiting()
            if not isinstance(error, Cancelled) or not errors:
                raise
        raise errors[0]
