"""The one way to keep bytes on this machine for a while, in TMPDIR."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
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

    def __init__(self) -> None:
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


def _delete(path: str, owner: int) -> None:
    if os.getpid() == owner:
        threads.clean_up(partial(shutil.rmtree, path, ignore_errors=True))
