"""The one way to start a thread, and what becomes of threads when the interpreter exits.

They are daemons, so none keeps the process alive. But Python kills a daemon wherever it is, and
inside Arrow or torch that crashes the process. So just before that, their work is cancelled, and
the exit waits a few seconds for them to finish, and for the user's daemons to park.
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

# How long the exit waits for running work, which may be a user's function that never ends.
_EXIT_SECONDS = 5.0
# How long it waits for a thread in the user's code, which may be about to ask for the next batch.
_CALLER_SECONDS = 0.25
_POLL_SECONDS = 0.002
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Stoppable(Protocol):
    def stop(self) -> None: ...


class _OurThread(threading.Thread):
    def run(self) -> None:
        _state.starting.discard(self)
        super().run()


class _ProcessState:
    """It has no lock, since the garbage collector may run a finalizer on any thread."""

    def __init__(self) -> None:
        self.work: set[weakref.ref[Stoppable]] = set()
        self.callers: set[weakref.ref[threading.Thread]] = set()
        self.starting: set[threading.Thread] = set()
        self.busy: set[int] = set()
        self.clean_ups: list[Callable[[], object]] = []
        self.is_ending = False


_state = _ProcessState()


def start(target: Callable[[], object], name: str) -> threading.Thread | None:
    """None if no thread can be started, as at a system limit or during the exit."""
    if sys.is_finalizing():
        return None
    thread = _OurThread(target=target, name=name, daemon=True)
    _state.starting.add(thread)
    try:
        thread.start()
    except (RuntimeError, MemoryError) as error:
        if thread in threading.enumerate() or thread.ident:
            # Ctrl-C in `start`'s own wait comes out as an error about a lock.
            raise error.__context__ or error from None
        _state.starting.discard(thread)
        return None
    return thread


def cannot_start() -> FeedmillError:
    return FeedmillError(
        "no thread can be started.\nRaise the limit on processes (ulimit -u, or the container's) "
        "or on address space (ulimit -v), or run fewer things at once."
    )


def is_ours() -> bool:
    return isinstance(threading.current_thread(), _OurThread)


def is_starting() -> bool:
    """Whether this thread has yet to reach its target, as when a finalizer runs on it first."""
    if not _state.starting:
        return False
    started = {each.ident for each in threading.enumerate() if each not in _state.starting}
    return threading.get_ident() not in started


@contextmanager
def delaying_exit() -> Iterator[None]:
    """Marks work that the exit waits for, for a few seconds at most."""
    _state.busy.add(ident := threading.get_ident())
    try:
        yield
    finally:
        _state.busy.discard(ident)


def stop_at_exit(work: Stoppable) -> None:
    """The exit also waits for the calling thread to reach `park_if_exiting`."""
    _state.work.add(weakref.ref(work, _state.work.discard))
    if _is_user_thread():
        _state.callers.add(weakref.ref(threading.current_thread(), _state.callers.discard))
    if _is_exiting():
        work.stop()


def park_if_exiting() -> None:
    """Blocks a user's daemon thread for good, once the interpreter is exiting.

    An exception would print a traceback, and a return would look like the end of the data.
    """
    if _is_exiting() and _is_user_thread():
        _state.callers.discard(weakref.ref(threading.current_thread()))
        threading.Event().wait()


def clean_up(action: Callable[[], object]) -> None:
    """Runs `action` now, or if the program has ended, once other threads have stopped reading."""
    main = threading.main_thread()
    if threading.current_thread() is main and not main.is_alive() and not _state.is_ending:
        _state.clean_ups.append(action)
    else:
        action()


def _is_user_thread() -> bool:
    """Not one of Arrow's or another native library's, which that library will join."""
    return not is_ours() and not threading.current_thread().name.startswith("Dummy-")


def _is_exiting() -> bool:
    """Whether the interpreter is about to end this thread."""
    return _state.is_ending and threading.current_thread() is not threading.main_thread()


def _stop_and_wait() -> None:
    _state.is_ending = True
    for reference in _state.work.copy():
        if work := reference():
            work.stop()
    started = time.monotonic()
    while (waited := time.monotonic() - started) < _EXIT_SECONDS:
        callers = _running_callers()
        if not (_state.busy or any(callers) or (callers and waited < _CALLER_SECONDS)):
            return
        time.sleep(_POLL_SECONDS)


def _running_callers() -> list[bool]:
    """For each of the user's threads that has not parked, whether it is inside Feedmill."""
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return [
        any(frame.f_code.co_filename.startswith(_PACKAGE) for frame, _ in walk_stack(top))
        for reference in _state.callers.copy()
        if (thread := reference()) and thread.is_alive() and (top := frames.get(thread.ident or 0))
    ]


class _LastAtExit:
    """Acts when atexit drops its handlers, which is after they have all run.

    A user's handler may still read data, or join a thread that does.
    """

    is_due = False

    def announce(self) -> None:
        self.is_due = True

    def __del__(self) -> None:
        if self.is_due:
            with suppress(KeyboardInterrupt):
                _stop_and_wait()
            for action in _state.clean_ups:
                action()


def _forget_parent() -> None:
    global _state
    _state = _ProcessState()


atexit.register(_LastAtExit().announce)
os.register_at_fork(after_in_child=_forget_parent)
