"""The local cache: keeps on a disk the ranges that `File` fetches from stores.

It applies within `using`, and in the pool's jobs that start there. So no source knows of it, and a
Dataset may be shared by Loaders with different caches, or none.
"""

import hashlib
import os
import posixpath
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Any, Self, TypeVar

import pyarrow as pa

from feedmill.errors import UsageError, shown, warn
from feedmill.runtime import parallel
from feedmill.runtime.arguments import parse_size
from feedmill.runtime.pool import this
from feedmill.storage.cache_folder import CacheFolder
from feedmill.storage.contract import StoreError, reason
from feedmill.storage.store import Store
from feedmill.storage.uri import public_name

if TYPE_CHECKING:
    from feedmill.storage.file import File

T = TypeVar("T")

# How long a file's time may stay the same: a second and one for skew, or a fine clock's tick.
_COARSE_NS, _FINE_NS = 2 * 10**9, 20 * 10**6
_MOST_RECENT = 4096


class LocalCache:
    """One Loader's. It pickles, and no failure of its disk is an error."""

    def __init__(self, folder: str, size: int | None) -> None:
        self._name = folder
        self._folder = CacheFolder(os.path.abspath(os.path.expanduser(folder)), size)
        self._can_write = True
        self._recent: dict[str, str] = {}
        """The names of the objects last read."""
        self._checked: set[str] = set()
        """Those that the store has shown to be unchanged in this pass."""
        self._warnings: dict[str, str | None] = {}
        """By kind, and None once it has been given."""

    @classmethod
    def of(cls, folder: object, size: int | str | None) -> Self | None:
        if folder is None:
            if size is not None:
                raise UsageError("cache_size needs cache_dir. Name a folder on a local disk.")
            return None
        path = os.fspath(folder) if isinstance(folder, str | os.PathLike) else None
        if not isinstance(path, str) or not path or "://" in path or "\0" in path:
            given = shown(public_name(path) if isinstance(path, str) else folder)
            raise UsageError(
                f"cache_dir must be the path of a folder on this machine, not {given}."
            )
        return cls(path, None if size is None else parse_size("cache_size", size))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_recent": {}, "_checked": set()}

    def start_pass(self) -> None:
        self._can_write, self._checked = True, set()
        self._folder.start_pass()

    def read(
        self, file: "File", spans: Sequence[range], fetch: Callable[[list[range]], list[pa.Buffer]]
    ) -> list[pa.Buffer]:
        """`fetch` gets what is missing, and checks that the file has not changed."""
        if file.modified_ns is None and not file.is_fixed:
            self._warnings.setdefault(
                "no time",
                f"{file.name} is not kept in cache_dir: its file system tells no time of "
                "modification, so a change would go unnoticed. Shards that write() makes are kept.",
            )
            return fetch(list(spans))
        object = _key(file)
        if len(self._recent) >= _MOST_RECENT:
            self._recent = dict(list(self._recent.copy().items())[_MOST_RECENT // 2 :])
        self._recent.pop(object, None)
        self._recent[object] = file.name
        found = [self._folder.find(object, span) for span in spans]
        self._change(self._folder.trim)
        missing = [part for parts in found for part, content in parts if content is None]
        is_settled = not missing or _settle(file)
        # Once a pass even for nothing, so that a change is an error as it is with no cache.
        is_sure = file.is_fixed or object in self._checked
        contents = fetch(missing) if missing or not is_sure else []
        if not is_sure:
            self._checked.add(object)
        fetched = dict(zip(missing, contents, strict=True))
        for part, content in fetched.items() if is_settled else ():
            self._change(self._folder.keep, object, part, content)
        return [_joined([fetched.get(part, held) for part, held in parts]) for parts in found]

    def forget(self, file: "File") -> None:
        self._folder.forget(_key(file))

    def _change(self, change: Callable[..., None], *arguments: object) -> None:
        try:
            if self._can_write:
                change(*arguments)
        except OSError as error:
            self._can_write = False
            self._warnings.setdefault(
                "disk",
                f"cannot write to the cache in {self._name}: {reason(error)}. Loading goes on, and "
                "what is not kept there is downloaded each time. Choose another cache_dir, or a "
                "smaller cache_size.",
            )

    def _forget_those_named_in(self, error: Exception) -> None:
        """They may have been damaged on the way. Every reader's errors name their file."""
        message = str(error)
        for object, name in self._recent.copy().items():
            if name in message:
                self._folder.forget(object)

    def _warn(self) -> None:
        for kind, message in self._warnings.copy().items():
            if message:
                self._warnings[kind] = None
                warn(message)


def current() -> LocalCache | None:
    cache: LocalCache | None = this.cache
    return cache


@contextmanager
def using(cache: LocalCache | None) -> Iterator[None]:
    """Its warnings come at the end, on this thread. Do not yield inside it."""
    before, this.cache = this.cache, cache
    try:
        yield
    except Exception as error:
        if cache and not isinstance(error, StoreError):
            cache._forget_those_named_in(error)
        raise
    finally:
        this.cache = before
    if cache:
        cache._warn()


def each_using(
    cache: LocalCache | None, items: Generator[T, None, None]
) -> Generator[T, None, None]:
    """`using`, while each item is made."""
    return items if cache is None and this.cache is None else _each_using(cache, items)


def _each_using(
    cache: LocalCache | None, items: Generator[T, None, None]
) -> Generator[T, None, None]:
    with closing(items):
        while True:
            with using(cache):
                taken = list(islice(items, 1))
            if not taken:
                return
            yield taken.pop()


def _key(file: "File") -> str:
    store = file.storage
    assert isinstance(store, Store)
    # On the Hub that leaves out the commit, and the time is a digest of the content.
    path = store.resolve(file.path) if store.is_fixed and file.modified_ns else file.path
    folder = _digest(store.identity, posixpath.dirname(path))
    return f"{folder[:16]}-{_digest(folder, path, file.size, file.modified_ns)[:32]}"


def _digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()


def _settle(file: "File") -> bool:
    """Waits until any change would give the file another time. False if that is far off."""
    if file.is_fixed or file.modified_ns is None:
        return True
    left = (
        file.modified_ns + (_FINE_NS if file.modified_ns % 10**9 else _COARSE_NS) - time.time_ns()
    )
    if left > 2 * _COARSE_NS:
        return False
    if left > 0:
        with parallel.waiting(for_store=True):
            time.sleep(left / 1e9)
    return True


def _joined(parts: Sequence[pa.Buffer]) -> pa.Buffer:
    return parts[0] if len(parts) == 1 else pa.py_buffer(b"".join(parts))
