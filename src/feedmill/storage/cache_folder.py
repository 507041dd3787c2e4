"""Keeps the local cache within its size, however many processes use it, and whenever one is killed.

The invariant: the ledger never says less than the entries cost. Under the ledger's lock, an entry
is counted before its draft is made, and deleted before it is taken off. A count of the files puts
right what a kill has left over. A draft's lock tells it from one whose writer has died.
"""

import fcntl
import os
import shutil
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

import pyarrow as pa

from feedmill import _native
from feedmill.storage import cache_entries
from feedmill.storage.cache_entries import DISK_BLOCK, Entry

# Another layout needs another name.
_OWN_FOLDER = "feedmill-cache-1"
_EMPTY_COST = 2 * DISK_BLOCK
_PATIENCE_SECONDS, _POLL_SECONDS = 5, 0.001

# By process too, since a fork may inherit one that is held.
_turns: dict[tuple[int, str], threading.Lock] = {}


class Busy(Exception):
    """Another process holds the ledger, and may have stalled."""


class CacheFolder:
    """One Loader's use of the folder. A failure of the disk is an OSError.

    It never evicts what anyone has used during its current pass, nor what has been used in the
    folders that it reads from since it was made. If that leaves no room, it keeps nothing more. So
    the same part of a large dataset is hit in every epoch, where evicting the oldest would drop
    each piece just before its turn.
    """

    def __init__(self, parent: str, size: int | None) -> None:
        self._top, self._size = os.path.join(parent, _OWN_FOLDER), size
        self._made_ns = time.time_ns()
        self._own_folders: set[str] = set()
        self._waits_again_at = 0.0
        self.start_pass()

    def start_pass(self) -> None:
        self._pass_ns, self._is_trimmed = time.time_ns(), False
        self._by_age: list[tuple[int, Entry]] | None = None
        """What is yet to be tried for eviction, the oldest last. It is listed once a pass."""

    def find(self, object: str, span: range) -> list[tuple[range, pa.Buffer | None]]:
        """Cuts `span` into parts, each with its sound content or None."""
        self._own_folders.add(_folder_of(object))
        parts = cache_entries.cover(span, cache_entries.of_object(self._top, object))
        return [(part, entry and self._read(entry, part)) for part, entry in parts]

    def keep(self, object: str, span: range, content: pa.Buffer) -> None:
        # Others may have kept some of it meanwhile.
        for part, held in cache_entries.cover(span, cache_entries.of_object(self._top, object)):
            if held is None:
                own = content[part.start - span.start : part.stop - span.start]
                with suppress(Busy):
                    self._add(Entry(object, part.start, part.stop), own)

    def forget(self, object: str) -> None:
        self._discard(cache_entries.of_object(self._top, object))

    def trim(self) -> None:
        """Once a pass, since a run with a larger size may have filled it."""
        if self._is_trimmed:
            return
        self._is_trimmed = True
        with suppress(Busy), self._ledger() as ledger:
            if ledger.used > self._limit(ledger):
                by_age = self._recount(ledger)
                while by_age and ledger.used > self._limit(ledger):
                    self._delete(ledger, by_age.pop()[1])

    def _read(self, entry: Entry, span: range) -> pa.Buffer | None:
        try:
            with open(self._path(entry), "rb", buffering=0) as file:
                content = cache_entries.read(file.fileno(), entry, span)
                with suppress(OSError):
                    _mark_used(file)
        except FileNotFoundError:
            return None
        except OSError:
            content = None
        if content is None:
            self._discard([entry])
        return content

    def _add(self, entry: Entry, content: pa.Buffer) -> None:
        draft = entry._replace(is_draft=True)
        try:
            with ExitStack() as stack:
                with self._ledger() as ledger:
                    is_taken = os.path.exists(self._path(draft)) and not self._delete(ledger, draft)
                    if is_taken or os.path.exists(self._path(entry)):
                        return
                    if not self._make_room(ledger, entry.cost):
                        return
                    ledger.set(ledger.used + entry.cost)
                    with suppress(FileExistsError):
                        os.mkdir(f"{self._top}/{entry.object}")
                    file = stack.enter_context(open(self._path(draft), "xb"))
                    stack.enter_context(_locked(file.fileno(), 0))
                cache_entries.write(file, entry, content)
                _mark_used(file)
                # Not between a count's listing and its look at each file, which would miss it.
                with self._ledger():
                    os.rename(self._path(draft), self._path(entry))
        except BaseException as error:
            self._discard([draft])
            # Someone may delete the cache at any time.
            if not isinstance(error, FileNotFoundError):
                raise

    def _make_room(self, ledger: "_Ledger", cost: int) -> bool:
        if (most := self._limit(ledger) - cost) < _EMPTY_COST or ledger.used <= most:
            return ledger.used <= most
        by_age = self._recount(ledger) if self._by_age is None else self._by_age
        while by_age and ledger.used > most:
            entry = by_age.pop()[1]
            since = (
                self._made_ns if _folder_of(entry.object) in self._own_folders else self._pass_ns
            )
            with suppress(FileNotFoundError):
                used_ns = os.stat(self._path(entry)).st_mtime_ns
                # A time in the future is from before the clock was put back.
                if not since <= used_ns <= time.time_ns():
                    self._delete(ledger, entry)
        return ledger.used <= most

    def _limit(self, ledger: "_Ledger") -> int:
        """By default, half of what the disk would have free without the cache."""
        return self._size or (shutil.disk_usage(self._top).free + ledger.used) // 2

    def _recount(self, ledger: "_Ledger") -> list[tuple[int, Entry]]:
        entries = list(cache_entries.every(self._top))
        ledger.set(_EMPTY_COST + sum(entry.cost for entry in entries))
        found = []
        for entry in entries:
            if entry.is_draft:
                self._delete(ledger, entry)
                continue
            with suppress(FileNotFoundError):
                found.append((os.stat(self._path(entry)).st_mtime_ns, entry))
        # Other data goes before this Loader's own.
        found.sort(key=lambda each: (_folder_of(each[1].object) in self._own_folders, each[0]))
        self._by_age = found[::-1]
        return self._by_age

    def _discard(self, entries: Iterable[Entry]) -> None:
        with suppress(OSError, Busy), self._ledger() as ledger:
            for entry in entries:
                self._delete(ledger, entry)

    def _delete(self, ledger: "_Ledger", entry: Entry) -> bool:
        """False if it is gone already, or is a draft that is being written."""
        try:
            with ExitStack() as stack:
                if entry.is_draft:
                    file = stack.enter_context(open(self._path(entry), "rb+"))
                    stack.enter_context(_locked(file.fileno(), 0))
                os.unlink(self._path(entry))
        except (FileNotFoundError, Busy):
            return False
        with suppress(OSError):
            os.rmdir(f"{self._top}/{entry.object}")
        ledger.set(max(_EMPTY_COST, ledger.used - entry.cost))
        return True

    @contextmanager
    def _ledger(self) -> Iterator["_Ledger"]:
        path, flags = f"{self._top}/ledger", os.O_RDWR | os.O_CREAT
        with _turns.setdefault((os.getpid(), self._top), threading.Lock()), ExitStack() as stack:
            try:
                descriptor = os.open(path, flags, 0o666)
            except FileNotFoundError:
                # Private, since it holds what took credentials to read.
                os.makedirs(self._top, 0o700, exist_ok=True)
                descriptor = os.open(path, flags, 0o666)
            stack.callback(os.close, descriptor)
            waits = time.monotonic() >= self._waits_again_at
            try:
                stack.enter_context(_locked(descriptor, _PATIENCE_SECONDS * waits))
            except Busy:
                if waits:
                    self._waits_again_at = time.monotonic() + 20 * _PATIENCE_SECONDS
                raise
            self._waits_again_at = 0
            if not (ledger := _Ledger(descriptor)).used:
                self._recount(ledger)
                self._by_age = None
            yield ledger

    def _path(self, entry: Entry) -> str:
        return f"{self._top}/{entry.name}"


class _Ledger:
    """The bytes in use, with a checksum. `used` is 0 if it is new or damaged."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, content = descriptor, os.pread(descriptor, 12, 0)
        used = int.from_bytes(content[:8], "little")
        self.used = used if content == _encoded(used) else 0

    def set(self, used: int) -> None:
        os.pwrite(self._descriptor, _encoded(used), 0)
        self.used = used


def _encoded(used: int) -> bytes:
    number = used.to_bytes(8, "little")
    return number + _native.crc32c(number).to_bytes(4, "little")


def _folder_of(object: str) -> str:
    return object.partition("-")[0]


def _mark_used(file: IO[bytes]) -> None:
    # By our own clock, since the kernel's for files lags behind it.
    os.utime(file.fileno(), ns=(now := time.time_ns(), now))


@contextmanager
def _locked(descriptor: int, patience: float) -> Iterator[None]:
    deadline = time.monotonic() + patience
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        if time.monotonic() >= deadline:
            raise Busy
        time.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        # Closing would not do, if this process has forked meanwhile.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
