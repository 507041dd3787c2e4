"""Keeps what walks of other tools' tars have found, so that ranks and later runs share it.

A tar has one entry, named for its place. The entry holds the tar's identity and a checksum, and is
passed over unless both match. No failure here is an error: the tar is then walked.
"""

import fcntl
import hashlib
import json
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from feedmill import _native
from feedmill.columns import sizes
from feedmill.errors import FeedmillError
from feedmill.formats.inputs import Input
from feedmill.formats.webdataset.walk import Block, TarIndex, index_of
from feedmill.runtime import parallel
from feedmill.runtime.progress import Advance
from feedmill.storage import below, locate
from feedmill.storage.checksums import checksum_text
from feedmill.storage.store import Store

FOLDER_VARIABLE = "FEEDMILL_CACHE_DIR"

# It must change whenever a walk of the same tar would find anything else.
_VERSION = 2
# A smaller tar on a disk takes about as long to walk as to look up.
_LEAST_LOCAL_BYTES = 256 << 10
# Another process that walks a tar more slowly than this is taken to have stalled.
_LEAST_PATIENCE_SECONDS, _SLOWEST_BYTES_A_SECOND = 10, 10 << 20
_POLL_SECONDS = 0.02


def shared_index(source: Input, advance: Advance, *, waits: bool) -> TarIndex | None:
    """From the cache, or by a walk. None if another process is walking it, unless this `waits`."""
    try:
        entry = _Entry(source)
    except (OSError, FeedmillError, _NotKept):
        return index_of(source, advance)
    if waits:
        patience = _LEAST_PATIENCE_SECONDS + source.file.size / _SLOWEST_BYTES_A_SECOND
        # Let go at once: if the other process kept nothing, the rest must not walk in turn.
        with entry.claimed(patience):
            pass
    if (found := entry.load()) is None:
        with entry.claimed(0) as is_ours:
            if not is_ours and not waits:
                return None
            if (found := entry.load()) is None:
                is_settled = entry.is_settled()
                found = index_of(source, advance)
                if is_settled:
                    entry.save(found)
                return found
    advance(source.file.size)
    return found


class _NotKept(Exception):
    pass


class _Entry:
    def __init__(self, source: Input) -> None:
        file = source.file
        self._changed_ns = None if file.is_fixed else file.modified_ns
        server = file.storage.server if isinstance(file.storage, Store) else None
        if file.storage.is_local:
            if file.size < _LEAST_LOCAL_BYTES:
                raise _NotKept
            # A copy can be given the old time of modification, and never the old time of change.
            self._changed_ns = os.stat(file.path).st_ctime_ns
        elif server is None or (file.modified_ns is None and not file.is_fixed):
            raise _NotKept
        place = [server, file.storage.resolve(file.path), source.member]
        stamps = [file.size, file.modified_ns, self._changed_ns]
        self._identity = [_VERSION, sizes.BATCH_BYTES, *place, *stamps]
        self._storage, self._folder = locate(below(_cache_folder(), "tars"))
        self._path = f"{self._folder}/{hashlib.sha256(json.dumps(place).encode()).hexdigest()[:32]}"

    def is_settled(self) -> bool:
        """Whether a change from now on would show, though clocks tick coarsely."""
        if self._changed_ns is None:
            return True
        tick = 20e6 if self._changed_ns % 10**9 else 2e9
        return abs(time.time_ns() - self._changed_ns) > tick

    def load(self) -> TarIndex | None:
        try:
            checksum, _, text = (self._storage.read_if_present(self._path) or b"").partition(b"\n")
        except (OSError, FeedmillError):
            return None
        if checksum != _checksum(text) or (found := json.loads(text))[0] != self._identity:
            return None
        index = TarIndex(*found[1])
        return index._replace(blocks=list(map(Block._make, index.blocks)))

    def save(self, index: TarIndex) -> None:
        text = json.dumps([self._identity, index], separators=(",", ":")).encode()
        with suppress(OSError, FeedmillError):
            self._storage.put(self._path, b"%b\n%b" % (_checksum(text), text))

    @contextmanager
    def claimed(self, patience: float) -> Iterator[bool]:
        """False if another process holds it. The lock only spares work, so it may be unsound."""
        path, is_ours = f"{self._path}.lock", True
        with ExitStack() as stack:
            with suppress(OSError):
                if self._storage.is_local:
                    os.makedirs(self._folder, exist_ok=True)
                    lock = stack.enter_context(open(path, "ab")).fileno()
                    if is_ours := _take(lock, patience):
                        stack.callback(_release, lock, path)
            yield is_ours


def _cache_folder() -> str:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if not (given := os.environ.get(FOLDER_VARIABLE)) and home.startswith("~"):
        raise _NotKept  # The user has no home.
    return given or f"{home}/feedmill"


def _checksum(text: bytes) -> bytes:
    return checksum_text(_native.crc32c(text)).encode()


def _take(lock: int, patience: float) -> bool:
    deadline = time.monotonic() + patience
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        if time.monotonic() >= deadline:
            return False
        parallel.check()
        with parallel.waiting():
            time.sleep(_POLL_SECONDS)


def _release(lock: int, path: str) -> None:
    with suppress(OSError):
        os.unlink(path)
    # Closing would not do, if this process has forked meanwhile.
    with suppress(OSError):
        fcntl.flock(lock, fcntl.LOCK_UN)
