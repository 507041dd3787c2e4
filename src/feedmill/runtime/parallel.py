"""The one pool of worker threads.

Calls nest: a job may itself call `ordered` or `flattened`, and shares the pool that runs it. A
worker that needs a result nobody has started computes it itself, so nesting cannot deadlock, and
work stays on one core until another falls idle. No thread outlives the outermost call.
The user's own functions run `apart`, and whatever they read has a pool of its own.
"""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any, Generic, TypeVar

from feedmill.runtime import threads
from feedmill.runtime.io_threads import IoThreads

T = TypeVar("T")
R = TypeVar("R")

# An idle thread ends soon, so that an abandoned generator holds none.
_IDLE_SECONDS = 0.25
_WAITS_AT_ONCE = 8
_BUDGETS_AHEAD = 8


class _Thread(threading.local):
    pool: "_Pool | None" = None
    """The one that calls made here share."""
    serves: "_Pool | None" = None
    """The one of whose turns this thread holds."""
    left: "_Pool | None" = None
    """The one that it served before it began to run `apart`."""
    is_fetching = has_fetched = False
    most_workers: int | None = None
    """For a new pool that is given no number."""


_this = _Thread()


class _Call(Generic[R]):
    def __init__(self, work: Callable[[], R] | None) -> None:
        self.work = work
        self.done = False
        self.error: BaseException | None = None
        self.value: R

    def run(self) -> None:
        work, self.work = self.work, None
        try:
            if work is not None:
                self.value = work()
        except BaseException as error:
            self.error = error


class _Pool:
    """At most `workers` threads compute at once. One that waits lends its turn to another."""

    def __init__(self, workers: int, spare: int = 0) -> None:
        self.workers = workers
        self._most_threads = 2 * workers + spare
        self.tasks_running = 0
        self.stopped = self.has_fetched = False
        self._lock = threading.RLock()
        self._work_ready = threading.Condition(self._lock)
        self._job_done = threading.Condition(self._lock)
        self._turn_free = threading.Condition(self._lock)
        self._queue: dict[_Call[Any], None] = {}
        self._threads: set[threading.Thread] = set()
        self._started = self._idle = self._computing = self._returning = 0
        self._process = os.getpid()
        threads.stop_at_exit(self)

    @property
    def look_ahead(self) -> int:
        # Shared among the tasks, so that memory grows with the workers and not with their square.
        return max(1, 2 * self.workers // max(1, self.tasks_running))

    @property
    def free_turns(self) -> int:
        return max(0, self.workers - self._computing)

    def submit(self, work: Callable[[], R]) -> _Call[R]:
        job = _Call(work)
        with self._lock:
            if not self.stopped:
                self._queue[job] = None
                self._offer_turn()
        self.check()
        return job

    def result(self, job: _Call[R], later: Iterable[_Call[Any]] = ()) -> R:
        """Waits for `job`. A worker runs it, or else one of `later`, rather than wait."""
        while not job.done:
            self.check()
            with self._lock:
                mine = (job, *later) if _this.serves is self else ()
                claimed = next((other for other in mine if other in self._queue), None)
                if claimed:
                    del self._queue[claimed]
            if claimed:
                self._run(claimed)
                continue
            with self.turn_lent(), self._lock:
                # One thread is enough for any work, and once started it stays while there is some.
                if not self._started and job in self._queue and not self._add_thread():
                    raise threads.cannot_start()
                self._job_done.wait_for(lambda: job.done or self.stopped)
        threads.rest_if_exiting()
        if job.error is not None:
            raise job.error
        return job.value

    def cancel(self, jobs: Iterable[_Call[Any]]) -> None:
        if self._lock_may_be_stuck():
            return
        with self._lock:
            for job in jobs:
                self._queue.pop(job, None)

    def check(self) -> None:
        """Never with the lock held."""
        if self.stopped:
            threads.rest_if_exiting()
            raise threads.Stopped

    @contextmanager
    def turn_lent(self) -> Iterator[None]:
        is_apart = _this.left is self
        if _this.serves is not self and not is_apart:
            yield
            return
        with self._lock:
            self._computing -= 1
            self._offer_turn()
        try:
            yield
        finally:
            with self._lock:
                self._returning += 1
                # The user's code may hold a lock, and those who want it may have every turn.
                self._turn_free.wait_for(
                    lambda: is_apart or self._computing < self.workers or self.stopped
                )
                self._returning -= 1
                self._computing += 1
                self._offer_turn()

    @contextmanager
    def current(self) -> Iterator[None]:
        previous, _this.pool = _this.pool, self
        try:
            yield
        finally:
            _this.pool = previous

    def stop(self) -> None:
        with self._lock:
            self.stopped = True
            self._queue.clear()
            for condition in (self._work_ready, self._job_done, self._turn_free):
                condition.notify_all()

    def close(self) -> None:
        if self._lock_may_be_stuck():
            return
        self.stop()
        if threading.current_thread() not in self._threads:
            for thread in self._threads.copy():
                thread.join()

    def abandon(self) -> None:
        """Closes it for a generator, which the garbage collector may do on any thread, even one
        that a job waits for."""
        if self._lock_may_be_stuck():
            return
        if threads.is_ours():
            self.stop()
        else:
            self.close()

    def _lock_may_be_stuck(self) -> bool:
        """Its holder may be lost to a fork or to the exit, or waiting for this thread to start."""
        return self._process != os.getpid() or sys.is_finalizing() or threads.is_starting()

    def _may_start_job(self) -> bool:
        return bool(self._queue) and self._computing + self._returning < self.workers

    def _offer_turn(self) -> None:
        if self._returning:
            self._turn_free.notify()
        if not self._may_start_job():
            return
        if self._idle:
            self._work_ready.notify()
        elif self._started < self._most_threads:
            self._add_thread()

    def _add_thread(self) -> bool:
        if thread := threads.start(self._serve, "feedmill"):
            self._threads = {*filter(threading.Thread.is_alive, self._threads), thread}
            self._started += 1
            self._idle += 1
        return thread is not None

    def _run(self, job: _Call[Any]) -> None:
        job.run()
        with self._lock:
            job.done = True
            self._job_done.notify_all()

    def _next_job(self) -> _Call[Any] | None:
        with self._lock:
            if job := next(iter(self._queue), None):
                del self._queue[job]
            return job

    @threads.busy()
    def _serve(self) -> None:
        _this.pool = _this.serves = self
        threads.this.is_unwanted = lambda: self.stopped
        while True:
            with self._lock:
                # Ctrl-C may have kept its starter from noting it.
                self._threads.add(threading.current_thread())
                self._work_ready.wait_for(
                    lambda: self.stopped or self._may_start_job(), _IDLE_SECONDS
                )
                self._idle -= 1
                if not self._may_start_job():
                    self._started -= 1
                    return
                job = self._next_job()
                self._computing += 1
                self._offer_turn()
            while job:
                _this.has_fetched = False
                self._run(job)
                # The next job likely starts with a fetch too. Were it to queue behind those whose
                # bytes have come, all would fetch at one time, with every core idle.
                job = self._next_job() if _this.has_fetched else None
            with self._lock:
                self._computing -= 1
                self._idle += 1
                self._turn_free.notify()


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def workers() -> int:
    """The threads that a parallel call made here would share."""
    return _this.pool.workers if _this.pool else _this.most_workers or cores()


@contextmanager
def _pool(workers: int | None, spare: int = 0) -> Iterator[_Pool]:
    if _this.pool is not None:
        yield _this.pool
        return
    pool = _Pool(workers or _this.most_workers or cores(), spare)
    end = pool.close
    try:
        yield pool
    except GeneratorExit:
        end = pool.abandon
        raise
    finally:
        end()


@contextmanager
def limited_to(workers: int | None) -> Iterator[None]:
    """Makes every parallel call in the block share `workers` threads. Do not yield inside it."""
    with _pool(workers) as pool, pool.current():
        yield


@contextmanager
def apart() -> Iterator[None]:
    """For code that is not ours, and may call Feedmill. Do not yield inside it.

    It may catch an error, or keep an iterator for later, and neither must involve this pool.
    """
    before = _this.pool, _this.serves, _this.left, _this.most_workers
    if _this.pool is not None:
        _this.most_workers = min(_this.pool.workers, 1 + _this.pool.free_turns)
    _this.pool, _this.serves, _this.left = None, None, _this.serves or _this.left
    try:
        yield
    finally:
        _this.pool, _this.serves, _this.left, _this.most_workers = before


@contextmanager
def waiting() -> Iterator[None]:
    """Marks a wait for the disk, during which another job may use this worker's core."""
    if (pool := _this.pool or _this.left) is None:
        yield
    else:
        with pool.turn_lent():
            yield


@contextmanager
def fetching() -> Iterator[None]:
    """Like `waiting`, for requests to a store. It may nest."""
    if _this.is_fetching:
        yield
        return
    _this.is_fetching = _this.has_fetched = True
    if _this.pool is not None:
        _this.pool.has_fetched = True
    try:
        with waiting():
            yield
    finally:
        _this.is_fetching = False


def has_fetched() -> bool:
    """Whether any job of this pool has waited for a store."""
    return _this.pool is not None and _this.pool.has_fetched


def check() -> None:
    """For a long job that makes no other parallel call: unwinds it if nobody waits for it."""
    if threads.this.is_unwanted():
        raise threads.Stopped


def later(work: Callable[[], R]) -> Callable[[], R]:
    """Queues `work`, and gives a function that waits for its result.

    Only for a job, or for the iterator of `items` in `ordered`, whose pool it shares.
    """
    assert _this.pool is not None
    return partial(_this.pool.result, _this.pool.submit(work))


def ordered(
    work: Callable[[T], R], items: Iterable[T], *, workers: int | None = None, spare: int = 0
) -> Generator[R, None, None]:
    """`map(work, items)` on the pool, a bounded way ahead of the consumer.

    `spare` threads more may start, to take the turns of jobs that are `waiting`.
    """
    pending = iter(items)
    jobs: deque[_Call[R]] = deque()
    with _pool(workers, spare) as pool:
        try:
            while True:
                _top_up(pool, jobs, (partial(work, item) for item in pending))
                if not jobs:
                    return
                yield pool.result(jobs.popleft(), jobs)
        finally:
            pool.cancel(jobs)


def flattened(
    streams: Iterable[Iterator[T]], weigh: Callable[[T], int], budget: int
) -> Generator[T, None, None]:
    """Chains `streams`, advancing the current one by about `budget` at a time.

    Idle workers advance the next ones much further, or long streams would use one core.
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
    jobs: deque[_Call[tuple[deque[T], Iterator[T] | None]]] = deque()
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


def overlapped(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """For work that mostly waits on a disk: runs more of it at once than there are cores."""
    step = -(-len(items) // _WAITS_AT_ONCE) or 1
    runs = [items[start : start + step] for start in range(0, len(items), step)]
    with IoThreads(_WAITS_AT_ONCE) as waiters:
        started = [waiters.submit(lambda run: [work(item) for item in run], run) for run in runs]
        return [result for future in started for result in future.result()]


def _top_up(pool: _Pool, jobs: deque[_Call[R]], work: Iterator[Callable[[], R]]) -> None:
    if jobs and jobs[-1].error is not None:
        return
    with pool.current():
        try:
            for each in islice(work, max(0, pool.look_ahead - len(jobs))):
                jobs.append(pool.submit(each))
        except Exception as error:
            # It waits its turn, so that the earliest fault in the data is the one reported.
            failed: _Call[R] = _Call(None)
            failed.error, failed.done = error, True
            jobs.append(failed)


def run_tasks(work: Callable[[T], R], tasks: Iterable[T]) -> list[R]:
    """Runs long tasks as workers fall free. The first failure stops them all."""
    with _pool(None) as pool:
        errors: list[BaseException] = []

        def counted(task: T) -> R:
            with pool._lock:
                pool.tasks_running += 1
            try:
                return work(task)
            except BaseException as error:
                errors.append(error)
                pool.stop()
                raise
            finally:
                with pool._lock:
                    pool.tasks_running -= 1

        try:
            return [pool.result(job) for job in [pool.submit(partial(counted, t)) for t in tasks]]
        except BaseException as error:
            # No task may still be writing when the caller goes on to release its lock.
            pool.close()
            threads.rest_if_exiting()
            if not isinstance(error, threads.Stopped) or not errors:
                raise
        raise errors[0]
