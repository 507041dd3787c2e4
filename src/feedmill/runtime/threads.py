"""The one way to start a thread, and what becomes of threads when the interpreter exits.

They are daemons, so none holds the exit up. But Python ends a daemon wherever it is, and inside
Arrow or torch that crashes the process. So, as the last thing before that, their work is stopped
and they are given a few seconds to come to rest.
"""

import atexit
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from traceback import walk_stack
from typing import Protocol

from feedmill.errors import FeedmillError

# For work under way, which may be the user's own function, and never end.
_PATIENCE_SECONDS = 5.0
# For a caller that is back in the user's code, and may be about to ask for the next batch.
_CALLER_SECONDS = 0.25
_POLL_SECONDS = 0.002
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Stopped(BaseException):
    """Unwinds work that nobody waits for, as after another job's failure."""


class Stoppable(Protocol):
    def stop(self) -> None: ...


class _Ours(threading.Thread):
    def run(self) -> None:
        _now.starting.discard(self)
        super().run()


class _This(threading.local):
    def __init__(self) -> None:
        self.is_unwanted: Callable[[], bool] = lambda: False
        """Whether nobody waits any more for what this thread is doing."""


this = _This()


class _Activity:
    """One process's. It takes no lock, since the collector may run a finalizer on any thread."""

    def __init__(self) -> None:
        self.work: set[weakref.ref[Stoppable]] = set()
        self.callers: set[weakref.ref[threading.Thread]] = set()
        self.starting: set[threading.Thread] = set()
        self.busy: set[int] = set()
        self.clean_ups: list[Callable[[], object]] = []
        self.is_ending = False


_now = _Activity()


def start(target: Callable[[], object], name: str) -> threading.Thread | None:
    """None where the system, or an interpreter that is exiting, has no thread to give."""
    if sys.is_finalizing():
        return None
    thread = _Ours(target=target, name=name, daemon=True)
    _now.starting.add(thread)
    try:
        thread.start()
    except (RuntimeError, MemoryError):
        _now.starting.discard(thread)
        return None
    return thread


def cannot_start() -> FeedmillError:
    return FeedmillError(
        "no thread can be started.\nRaise the limit on processes (ulimit -u, or the container's) "
        "or on address space (ulimit -v), or run fewer things at once."
    )


def is_ours() -> bool:
    return isinstance(threading.current_thread(), _Ours)


def is_starting() -> bool:
    """Whether this thread has yet to reach its target, so that only the collector runs on it."""
    if not _now.starting:
        return False
    started = {each.ident for each in threading.enumerate() if each not in _now.starting}
    return threading.get_ident() not in started


@contextmanager
def busy() -> Iterator[None]:
    """Marks work on a thread from `start` that the exit should wait for."""
    _now.busy.add(ident := threading.get_ident())
    try:
        yield
    finally:
        _now.busy.discard(ident)


def stop_at_exit(work: Stoppable) -> None:
    """The exit also waits for the calling thread to reach `rest_if_exiting`."""
    _now.work.add(weakref.ref(work, _now.work.discard))
    if _is_users():
        _now.callers.add(weakref.ref(threading.current_thread(), _now.callers.discard))
    if _is_exiting():
        work.stop()


def rest_if_exiting() -> None:
    """Then a user's daemon thread never returns: an error would be noise, and an end a lie."""
    if _is_exiting() and _is_users():
        _now.callers.discard(weakref.ref(threading.current_thread()))
        threading.Event().wait()


def clean_up(action: Callable[[], object]) -> None:
    """Does it now, or if the program has ended, once no thread can still miss what it removes."""
    main = threading.main_thread()
    if threading.current_thread() is main and not main.is_alive() and not _now.is_ending:
        _now.clean_ups.append(action)
    else:
        action()


def _is_users() -> bool:
    """One that Python did not start, such as Arrow's, must return: its library will join it."""
    return not is_ours() and not threading.current_thread().name.startswith("Dummy-")


def _is_exiting() -> bool:
    """Whether the interpreter is about to end this thread."""
    return _now.is_ending and threading.current_thread() is not threading.main_thread()


def _bring_to_rest() -> None:
    _now.is_ending = True
    for reference in _now.work.copy():
        if work := reference():
            work.stop()
    started = time.monotonic()
    while (waited := time.monotonic() - started) < _PATIENCE_SECONDS:
        callers = _callers_at_large()
        if not (_now.busy or any(callers) or (callers and waited < _CALLER_SECONDS)):
            return
        time.sleep(_POLL_SECONDS)


def _callers_at_large() -> list[bool]:
    """For each that is not yet at rest, whether it is inside Feedmill."""
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return [
        any(frame.f_code.co_filename.startswith(_PACKAGE) for frame, _ in walk_stack(top))
        for reference in _now.callers.copy()
        if (thread := reference()) and thread.is_alive() and (top := frames.get(thread.ident or 0))
    ]


class _Exit:
    """Acts when atexit drops its handlers, and so after them all: one may still read, or join a
    thread that does."""

    is_due = False

    def announce(self) -> None:
        self.is_due = True

    def __del__(self) -> None:
        if self.is_due:
            with suppress(KeyboardInterrupt):
                _bring_to_rest()
            for action in _now.clean_ups:
                action()


def _forget_parent() -> None:
    global _now
    _now = _Activity()


atexit.register(_Exit().announce)
os.register_at_fork(after_in_child=_forget_parent)
