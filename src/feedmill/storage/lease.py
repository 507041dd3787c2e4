"""A lock on a store, which has none to offer through pyarrow.

Each writer puts a claim of its own in the lock's folder, then lists the folder. Of two that do so,
at least one sees the other. The holder rewrites a second file every few seconds, and files that
stay the same for long are taken for a dead writer's, and deleted.

A claim is never written again, so no late request can bring it back. While it is there, nobody
has taken the lock over.
"""

import hashlib
import os
import random
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count

from feedmill.runtime import pool, threads
from feedmill.storage.client import Version
from feedmill.storage.contract import Storage, StoreError

# Google's store takes one write a second to a name.
BEAT_SECONDS = 2.0
SILENCE_SECONDS = 10.0

_TRIES = 4
_BEAT = ".beat"
_OURS: set[str] = set()


@contextmanager
def held(storage: Storage, folder: str, under: Callable[[str], Storage]) -> Iterator[Storage]:
    """`under` gives the storage that makes changes only while a claim is there."""
    name = f"{_machine()}-{os.getpid()}-{secrets.token_hex(4)}"
    _OURS.add(name)
    try:
        _take(storage, folder, name)
        guarded = under(f"{folder}/{name}")
        try:
            with _beating(guarded, f"{folder}/{name}{_BEAT}"):
                yield guarded
        finally:
            # Files that are left behind delay the next writer, and do no other harm.
            with suppress(StoreError, OSError):
                _release(storage, guarded, folder, name)
    finally:
        _OURS.discard(name)


@contextmanager
def _beating(guarded: Storage, path: str) -> Iterator[None]:
    """On a thread of its own: as a job it might wait behind others, or get no thread at all."""
    stop = threading.Event()

    def beat() -> None:
        pool.this.is_cancelled = stop.is_set
        for number in count(1):
            if stop.wait(BEAT_SECONDS):
                return
            with suppress(StoreError, OSError, pool.Cancelled), threads.delaying_exit():
                # The size changes too, for file systems that keep no times.
                _write(guarded, path, number % 64)

    if (heart := threads.start(beat, "feedmill-lock")) is None:
        raise threads.cannot_start()
    try:
        yield
    finally:
        stop.set()
        heart.join()


def _release(storage: Storage, guarded: Storage, folder: str, name: str) -> None:
    files, ours = _holders(storage, folder).keys(), {name, name + _BEAT}
    if name in files and files <= ours:
        guarded.delete_folder(folder)
    else:
        for each in files & ours:
            storage.delete(f"{folder}/{each}")


def _take(storage: Storage, folder: str, name: str) -> None:
    for _ in range(_TRIES):
        _outlast(storage, folder)
        storage.make_folder(folder)
        _write(storage, f"{folder}/{name}", 0)
        # Ours may be gone too, with the folder that the last holder has just deleted.
        if _holders(storage, folder).keys() == {name}:
            return
        storage.delete(f"{folder}/{name}")
        time.sleep(random.SystemRandom().uniform(0, BEAT_SECONDS / 2))
    raise BlockingIOError


def _outlast(storage: Storage, folder: str) -> None:
    """Deletes dead writers' files. Raises BlockingIOError at a sign of life."""
    first = now = _holders(storage, folder)
    deadline = time.monotonic() + SILENCE_SECONDS
    while not all(map(_has_surely_ended, now)) and time.monotonic() < deadline:
        time.sleep(BEAT_SECONDS / 8)
        now = _holders(storage, folder)
        if not now.items() <= first.items():
            raise BlockingIOError
    for name in now:
        storage.delete(f"{folder}/{name}")


def _holders(storage: Storage, folder: str) -> dict[str, Version]:
    files = (info for info in storage.children(folder) if info.is_file)
    return {info.base_name: (info.size, info.mtime_ns) for info in files}


def _write(storage: Storage, path: str, size: int) -> None:
    with storage.create(path) as file:
        file.write([b"." * size])


def _has_surely_ended(name: str) -> bool:
    machine, _, rest = name.partition("-")
    process = rest.partition("-")[0]
    if machine != _machine() or not process.isdecimal():
        return False
    if int(process) == os.getpid():
        return name.removesuffix(_BEAT) not in _OURS
    try:
        os.kill(int(process), 0)
    except (OSError, OverflowError) as error:
        return isinstance(error, ProcessLookupError)
    return False


def _machine() -> str:
    """The same only where process ids mean the same: containers may share a host name."""
    parts = [socket.gethostname()]
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        parts += [boot.read(), os.readlink("/proc/self/ns/pid")]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
