"""The one thread pool. `parallel` has the calls that use it.

A thread runs a job only while it holds one of the pool's `workers` permits. It gives the permit up
whenever it waits, so that another thread can use the core. A worker that needs a result which
nobody has started computes it itself, so nested calls cannot deadlock.
"""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Generic, TypeVar

from feedmill._native import Wakeup
from feedmill.errors import FeedmillError
from feedmill.runtime import gpus, threads

R = TypeVar("R")

# An idle thread ends soon, so that an abandoned generator holds none.
_IDLE_SECONDS = 0.25


class Cancelled(BaseException):
    """Unwinds work that nobody waits for, as after another job's failure."""


class _ThreadState(threading.local):
    pool: "Pool | None" = None
    """Where parallel calls made on this thread send their jobs."""
    worker_of: "Pool | None" = None
    """The pool whose permit this thread holds."""
    outer_pool: "Pool | None" = None
    """Takes the place of `worker_of` while this thread runs the user's code."""
    default_workers: int | None = None
    cache: Any = None
    """The local cache for reads from stores. A job has that of the thread which submitted it."""
    is_waiting = has_fetched = False

    def __init__(self) -> None:
        self.is_cancelled: Callable[[], bool] = lambda: False


this = _ThreadState()


class Job(Generic[R]):
    def __init__(self, work: Callable[[], R] | None) -> None:
        self.work, self._cache = work, this.cache
        self.done = False
        self.error: BaseException | None = None
        self.value: R

    def run(self) -> None:
        work, self.work = self.work, None
        before, this.cache = this.cache, self._cache
        try:
            if work is not None:
                self.value = work()
        except BaseException as error:
            self.error = error
        finally:
            this.cache = before


class Pool:
    """Jobs start in order, on threads that start as they are needed.

    `spare` more threads may start, to use the permits of jobs that wait. Jobs run with the GPU
    that was current for the pool's creator.

    A pool `for_io` makes blocking calls on its creator's behalf, and has no part in the limit on
    cores. Its jobs do not nest. They are cancelled with their creator and not by the exit, so that
    the creator can still release its locks. If no thread can start, `result` runs them.
    """

    def __init__(self, workers: int, spare: int = 0, *, for_io: bool = False) -> None:
        self.workers = workers
        self.stopped = self.has_fetched = False
        self._for_io, self._is_creator_cancelled = for_io, this.is_cancelled
        self._most_threads = 2 * workers + spare
        self._lock = threading.RLock()
        # Threads that sleep until there is a job, or a permit to resume with. Those that are due
        # are woken with neither the lock nor the GIL: the waker may lose its core to them.
        self._for_job: deque[Wakeup] = deque()
        self._for_permit: deque[Wakeup] = deque()
        self._due: deque[Wakeup] = deque()
        self._queue: dict[Job[Any], None] = {}
        # Each waiter blocks on a wake-up of its own, so that a job's end wakes no other job's.
        self._waiters: dict[Job[Any], list[Wakeup]] = {}
        self._threads: set[threading.Thread] = set()
        self._started = self._idle = self._running = self._resuming = self._tasks = 0
        self._process = os.getpid()
        self._gpu = 0 if for_io else gpus.current()
        if not for_io:
            threads.stop_at_exit(self)

    @property
    def look_ahead(self) -> int:
        # Shared among the tasks, so that memory grows with the workers and not with their square.
        return max(1, 2 * self.workers // max(1, self._tasks))

    @property
    def free_permits(self) -> int:
        return max(0, self.workers - self._running)

    def count_tasks(self, change: int) -> None:
        with self._lock:
            self._tasks += change

    def submit(self, work: Callable[[], R]) -> Job[R]:
        job = Job(partial(gpus.run_on, self._gpu, work) if self._gpu else work)
        with self._lock:
            if not self.stopped:
                self._queue[job] = None
                self._offer_permit()
        self._wake_due()
        self._check()
        return job

    def result(self, job: Job[R], later: Iterable[Job[Any]] = ()) -> R:
        """Waits for `job`. A worker runs it, or else one of `later`, rather than wait."""
        while not job.done:
            self._check()
            if claimed := self._claim(job, later):
                self._run(claimed)
                continue
            if this.worker_of is self or this.outer_pool is self:
                with self.permit_released():
                    self._wait_for(job)
            else:
                self._wait_for(job)
        if not self._for_io:
            threads.park_if_exiting()
        if job.error is not None:
            raise job.error
        return job.value

    def cancel(self, jobs: Iterable[Job[Any]]) -> None:
        if self._lock_may_be_stuck():
            return
        with self._lock:
            for job in jobs:
                self._queue.pop(job, None)

    @contextmanager
    def permit_released(self) -> Iterator[None]:
        is_in_user_code = this.outer_pool is self
        if this.worker_of is not self and not is_in_user_code:
            yield
            return
        with self._lock:
            self._running -= 1
            self._offer_permit()
        try:
            self._wake_due()
            yield
        finally:
            # The user's code does not queue: it may hold a lock that every running job wants.
            self._resume(at_once=is_in_user_code)

    @contextmanager
    def current(self) -> Iterator[None]:
        previous, this.pool = this.pool, self
        try:
            yield
        finally:
            this.pool = previous

    def stop(self) -> None:
        """Drops the jobs that have not started, and cancels the others."""
        with self._lock:
            self.stopped = True
            self._queue.clear()
            for sleepers in (self._for_job, self._for_permit):
                self._due += sleepers
                sleepers.clear()
            for job in self._waiters.copy():
                self._wake_waiters(job)
        self._wake_due()

    def close(self, *, by_generator: bool = False) -> None:
        if self._lock_may_be_stuck():
            return
        self.stop()
        # The garbage collector may close a generator on any thread, even one that a job waits for.
        may_wait = not (by_generator and threads.is_ours())
        if may_wait and threading.current_thread() not in self._threads:
            for thread in self._threads.copy():
                thread.join()

    def _check(self) -> None:
        """Never call it with the lock held, since it may not return."""
        if self.stopped:
            threads.park_if_exiting()
            raise Cancelled

    def _wait_for(self, job: Job[Any]) -> None:
        if self._has_lost_threads():
            raise FeedmillError(
                "this pass began before the process forked, and its threads stayed behind.\n"
                "Start a new one in this process."
            )
        ended = Wakeup()
        with self._lock:
            if job.done:
                return
            self._waiters.setdefault(job, []).append(ended)
        # Only now, since a finalizer may have stopped the pool on this very thread.
        if not self.stopped:
            ended.wait()

    def _wake_waiters(self, job: Job[Any]) -> None:
        """Once it is done, or the pool has stopped. Only one caller's `pop` finds them."""
        for ended in self._waiters.pop(job, ()):
            ended.wake()

    def _claim(self, job: Job[Any], later: Iterable[Job[Any]]) -> Job[Any] | None:
        with self._lock:
            mine = (job, *later) if this.worker_of is self else ()
            # One thread is enough for any work, and once started it stays while there is some.
            if not self._started and job in self._queue and not self._add_thread():
                if not self._for_io:
                    raise threads.cannot_start()
                mine = (job,)
            return self._take(mine)

    def _take(self, jobs: Iterable[Job[Any]]) -> Job[Any] | None:
        """Takes the first of `jobs` that is still queued."""
        with self._lock:
            for job in jobs:
                if job in self._queue:
                    del self._queue[job]
                    return job
        return None

    def _lock_may_be_stuck(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> bool:
        """Its holder may be gone after a fork or the exit, or waiting for this thread to start."""
        # Late in the exit, this module's names are None.
        return is_finalizing() or self._process != os.getpid() or threads.is_starting()

    def _has_lost_threads(self) -> bool:
        is_forked = self._process != os.getpid()
        return is_forked and self._started > sum(each.is_alive() for each in self._threads.copy())

    def _may_start_job(self) -> bool:
        return bool(self._queue) and self._running + self._resuming < self.workers

    def _offer_permit(self) -> None:
        """Call it with the lock, and then `_wake_due` without."""
        if self._for_permit and self._running < self.workers:
            self._due.append(self._for_permit.popleft())
        if not self._may_start_job():
            return
        if self._for_job:
            self._due.append(self._for_job.popleft())
        elif not self._idle and self._started < self._most_threads:
            self._add_thread()

    def _add_thread(self) -> bool:
        if thread := threads.start(self._serve, "feedmill-io" if self._for_io else "feedmill"):
            self._threads = {*filter(threading.Thread.is_alive, self._threads), thread}
            self._started += 1
            self._idle += 1
        return thread is not None

    def _run(self, job: Job[Any]) -> None:
        job.run()
        with self._lock:
            job.done = True
        self._wake_waiters(job)

    @threads.delaying_exit()
    def _serve(self) -> None:
        this.pool = this.worker_of = None if self._for_io else self
        this.is_cancelled = lambda: self.stopped or (self._for_io and self._is_creator_cancelled())
        with self._lock:
            # Ctrl-C may have interrupted `_add_thread` before it recorded this thread.
            self._threads.add(threading.current_thread())
        while job := self._next_job():
            while job:
                this.has_fetched = False
                self._run(job)
                # The permit goes first to a job that waits to resume. But after a job that fetched
                # from a store, the next will soon fetch and release it. Were it given up now, all
                # jobs would end up fetching at once, with every core idle.
                is_wanted = self._resuming or self._running > self.workers
                job = self._take(self._queue) if this.has_fetched or not is_wanted else None
            with self._lock:
                self._running -= 1
                self._idle += 1

    def _next_job(self) -> Job[Any] | None:
        """With a permit, for an idle thread. None ends that thread."""
        was_woken = True
        while True:
            wakeup = None
            with self._lock:
                if job := self._take(self._queue) if self._may_start_job() else None:
                    self._idle -= 1
                    self._running += 1
                elif was_woken and not self.stopped:
                    self._for_job.append(wakeup := Wakeup())
                else:
                    self._idle -= 1
                    self._started -= 1
                self._offer_permit()
            self._wake_due()
            if wakeup is None:
                return job
            was_woken = self._sleep(wakeup, self._for_job)

    def _resume(self, at_once: bool) -> None:
        """Takes a permit, ahead of the jobs that have not started."""
        has_queued = False
        while True:
            wakeup = None
            with self._lock:
                if at_once or self._running < self.workers or self.stopped:
                    self._resuming -= has_queued
                    self._running += 1
                    self._offer_permit()
                else:
                    self._resuming += not has_queued
                    self._for_permit.append(wakeup := Wakeup())
            self._wake_due()
            if wakeup is None:
                return
            has_queued = True
            self._sleep(wakeup, self._for_permit)

    def _sleep(self, wakeup: Wakeup, among: deque[Wakeup]) -> bool:
        """Whether it was woken. It is never for long, since Ctrl-C may interrupt the waker."""
        if self.stopped or wakeup.wait(_IDLE_SECONDS):
            return True
        with self._lock, suppress(ValueError):
            among.remove(wakeup)
        return False

    def _wake_due(self) -> None:
        while self._due:
            # Another thread may have taken the last.
            with suppress(IndexError):
                self._due.popleft().wake()
