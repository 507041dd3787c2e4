"""The one way to keep bytes on this machine for a while, in TMPDIR."""

import fcntl
import glob
import os
import shutil
import socket
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import IO

from feedmill.errors import FeedmillError
from feedmill.runtime import threads
from feedmill.storage.contract import reason

_PREFIX = "feedmill-"
_IN_MEMORY_BYTES = 16 << 20


def root() -> str:
    return tempfile.gettempdir()


def unnamed_file(folder: str | None = None) -> IO[bytes]:
    """For this process alone, so even a kill leaves nothing behind.

    It stays in memory until it grows large, or until its `fileno` is asked for.
    """
    return tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, prefix=_PREFIX, dir=folder)


class TemporaryFolder:
    """For files that are opened by name, perhaps by other processes.

    It is deleted with the object that made it, and never by a fork's copy or a pickled one.
    """

    path: str

    def __init__(self, *, until_exit: bool = False) -> None:
        """With `until_exit` it outlasts this object, and goes when the program ends."""
        if until_exit:
            os.makedirs(parent := _until_exit(root(), os.getpid()).path, 0o700, exist_ok=True)
            self.path = tempfile.mkdtemp(dir=parent)
        else:
            self.path = tempfile.mkdtemp(prefix=_PREFIX)
            weakref.finalize(self, _delete, self.path, os.getpid())

    @contextmanager
    def deleted_on_failure(self) -> Iterator[None]:
        """A traceback may keep this object alive, which would leave a full disk full."""
        try:
            yield
        except BaseException:
            _delete(self.path, os.getpid())
            raise


@contextmanager
def explaining_errors(content: str, alternative: str = "") -> Iterator[None]:
    """For a block that writes `content` to TMPDIR. `alternative` is a way to need less room."""
    try:
        yield
    except OSError as error:
        raise FeedmillError(
            f"{content} cannot be saved in {root()}: {reason(error)}.\n"
            f"Set TMPDIR to a larger disk{alternative and ', or '}{alternative}."
        ) from error


@cache
def _until_exit(top: str, process: int) -> TemporaryFolder:
    """One for each process. It also deletes those of programs that were killed.

    A lock tells them from those in use. It is named for the host, since it may bind no other.
    """
    name = f"held-on-{socket.gethostname()}"
    for path in glob.glob(f"{glob.escape(top)}/{_PREFIX}*/{glob.escape(name)}"):
        with suppress(OSError), open(path, "rb+") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(os.path.dirname(path), ignore_errors=True)
    folder = TemporaryFolder()
    # Never closed, and named only once it is held. Without locks, the folder is never swept.
    lock = os.open(f"{folder.path}/lock", os.O_CREAT | os.O_RDWR, 0o600)
    with suppress(OSError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.rename(f"{folder.path}/lock", f"{folder.path}/{name}")
    return folder


def _delete(path: str, owner: int) -> None:
    if os.getpid() == owner:
        threads.clean_up(partial(shutil.rmtree, path, ignore_errors=True))
