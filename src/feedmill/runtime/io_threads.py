"""Threads for calls that mostly wait, on a disk or a store, and so need no turn in the pool.

Unlike ThreadPoolExecutor, they need no thread to succeed, and go on working after the main thread
has ended.
"""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, Self, TypeVar

from feedmill.runtime import threads

R = TypeVar("R")


class IoThreads:
    """Up to `most`, started as needed. Calls start in order. One thread at a time may use it."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._threads: list[threading.Thread] = []
        self._is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(self, work: Callable[..., R], *arguments: Any) -> Future[R]:
        """Where no thread can start, the caller does the work, now."""
        if not self._idle.acquire(blocking=False) and len(self._threads) < self._most:
            serve = partial(self._serve, threads.this.is_unwanted)
            if thread := threads.start(serve, "feedmill-io"):
                self._threads.append(thread)
        future: Future[R] = Future()
        if self._threads:
            self._calls.put(partial(_settle, future, partial(work, *arguments), BaseException))
        else:
            _settle(future, partial(work, *arguments), Exception)
        return future

    def close(self) -> None:
        """Drops the calls that have not started, and waits for the others, now unwanted."""
        self._is_closed = True
        self._calls.put(None)
        # Python may close a generator after it has ended every other thread.
        for thread in () if sys.is_finalizing() else self._threads:
            thread.join()

    def _serve(self, is_owner_unwanted: Callable[[], bool]) -> None:
        threads.this.is_unwanted = lambda: self._is_closed or is_owner_unwanted()
        while (call := self._calls.get()) and not self._is_closed:
            with threads.busy():
                call()
                del call
            self._idle.release()
        self._calls.put(None)


def _settle(future: Future[R], work: Callable[[], R], caught: type[BaseException]) -> None:
    try:
        future.set_result(work())
    except caught as error:
        future.set_exception(error)
