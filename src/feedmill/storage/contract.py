"""The interface of a disk or a store. Every change goes through it, so tests can fail it."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol, TypeVar

import pyarrow as pa
import pyarrow.fs as pafs

from feedmill.errors import FeedmillError

T = TypeVar("T")
R = TypeVar("R")

Bytes = bytes | memoryview


class StoreError(FeedmillError):
    """A request to a store failed. It never means that the data is damaged."""


def reason(error: BaseException) -> str:
    """Why a call failed, without Python's or Arrow's decoration."""
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


def is_folder(info: pafs.FileInfo) -> bool:
    return bool(info.type == pafs.FileType.Directory)


class NewFile(Protocol):
    def write(self, buffers: Sequence[Bytes]) -> None:
        """They may be read later, so they must never change."""

    def expect_sync(self) -> None:
        """A hint that `sync` will be called, which may then start its work early."""

    def sync(self) -> None:
        """What has been written will be durable once the file is closed."""


class Storage(Protocol):
    """It pickles. A disk fails with OSError; a store with StoreError or FileNotFoundError."""

    @property
    def is_local(self) -> bool: ...

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """`map`, for work that mostly calls this storage. On a store, many items run at once."""

    def info(self, path: str) -> pafs.FileInfo: ...

    def children(self, folder: str) -> list[pafs.FileInfo]:
        """Empty where there is no such folder."""

    def resolve(self, path: str) -> str:
        """The canonical name of a path, with links followed and no credentials."""

    def resolve_all(self, paths: Sequence[str]) -> list[str]:
        """`resolve` of each, for files that mostly share their folders."""

    def open(self, path: str) -> pa.NativeFile: ...

    def read(self, path: str, offset: int, length: int) -> pa.Buffer:
        """Only for a file that never changes. The result is short only at its end."""

    def read_if_present(self, path: str) -> bytes | None: ...

    def create(self, path: str) -> AbstractContextManager[NewFile]:
        """A new file, written from start to end."""

    def put(self, path: str, content: bytes) -> None:
        """Writes a file atomically, even if another process writes it too. Not synced."""

    def replace(self, path: str, content: bytes) -> None:
        """Writes a file atomically, and syncs it. Only for one process at a time."""

    def move(self, old: str, new: str) -> None: ...

    def move_all(self, old: str, new: str, names: Mapping[str, str]) -> None:
        """Moves files between two folders, each atomically. Copies may be left in `old`."""

    def delete(self, path: str) -> None: ...

    def make_folder(self, path: str) -> None: ...

    def delete_folder(self, path: str) -> None: ...

    def sync_folder(self, path: str) -> None: ...

    def lock(self, path: str) -> AbstractContextManager["Storage"]:
        """Gives a storage that refuses changes once the lock is lost.

        Raises BlockingIOError if someone else holds the lock.
        """
