"""A lock built from plain files: pyarrow has no conditional write, and some disks no `flock`.

Each writer puts a file of its own, its claim, in the lock's folder, then lists the folder. Of two
that do so, at least one sees the other. The holder changes a second file every few seconds, as a
heartbeat. Files that stay the same for long belong to a dead writer, and are deleted.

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
CLAIMS = ".claims"
"""On a disk the lock's name is a file, for `flock`. The folder's name then has this ending."""

_TRIES = 4
_BEAT = ".beat"
_OURS: set[str] = set()


@contextmanager
def held(storage: Storage, folder: str, guard: Callable[[str], Storage]) -> Iterator[Storage]:
    """`guard` gives the storage that makes changes only while a claim is there."""
    if not storage.is_local:
        _clear_disk_lock(storage, folder)
    name = f"{_machine()}-{os.getpid()}-{secrets.token_hex(4)}"
    _OURS.add(name)
    try:
        _acquire(storage, folder, name)
        guarded, is_interrupted = guard(f"{folder}/{name}"), False
        try:
            with _heartbeat(guarded, f"{folder}/{name}"):
                yield guarded
        except (KeyboardInterrupt, SystemExit):
            is_interrupted = True
            raise
        finally:
            # Files that are left behind delay the next writer, and do no other harm.
            with _if_it_can(hurry=lambda: is_interrupted):
                _release(storage, guarded, folder, name)
    finally:
        _OURS.discard(name)


def taken_over(folder: str) -> StoreError:
    return StoreError(
        f"another write took {folder} over while this one was stalled.\n"
        "Wait for it to end, or choose another destination."
    )


@contextmanager
def _if_it_can(hurry: Callable[[], bool]) -> Iterator[None]:
    """For requests whose failure does not matter. Once `hurry` holds, none is tried again."""
    before, pool.this.is_cancelled = pool.this.is_cancelled, hurry
    try:
        with suppress(StoreError, OSError, pool.Cancelled):
            yield
    finally:
        pool.this.is_cancelled = before


@contextmanager
def _heartbeat(guarded: Storage, claim: str) -> Iterator[None]:
    """On a thread of its own: as a job it might wait behind others, or get no thread at all."""
    stop = threading.Event()

    def beat() -> None:
        for number in count(1):
            if stop.wait(BEAT_SECONDS):
                return
            with _if_it_can(hurry=stop.is_set), threads.delaying_exit():
                _beat(guarded, claim, number)

    thread = None
    try:
        if (thread := threads.start(beat, "feedmill-lock")) is None:
            raise threads.cannot_start()
        yield
    finally:
        stop.set()
        if thread:
            thread.join()


def _beat(guarded: Storage, claim: str, number: int) -> None:
    if guarded.is_local:
        # A new name, since a network file system may cache a file's size and time for minutes.
        _write(guarded, f"{claim}.{number}{_BEAT}", 0)
        guarded.delete(f"{claim}.{number - 1}{_BEAT}")
    else:
        # The size changes too, for file systems that keep no times.
        _write(guarded, claim + _BEAT, number % 64)


def _release(storage: Storage, guarded: Storage, folder: str, name: str) -> None:
    files = _lock_files(storage, folder).keys()
    ours = {each for each in files if _claim_of(each) == name}
    if name in files and files == ours:
        guarded.delete_folder(folder)
    else:
        for each in ours:
            storage.delete(f"{folder}/{each}")


def _acquire(storage: Storage, folder: str, name: str) -> None:
    for _ in range(_TRIES):
        _clear_dead_claims(storage, folder)
        # The last holder may delete the folder at any moment, and our claim with it.
        with suppress(FileNotFoundError, FileExistsError):
            storage.make_folder(folder)
            _write(storage, f"{folder}/{name}", 0)
        if _lock_files(storage, folder).keys() == {name}:
            return
        storage.delete(f"{folder}/{name}")
        time.sleep(random.SystemRandom().uniform(0, BEAT_SECONDS / 2))
    raise BlockingIOError


def _clear_disk_lock(storage: Storage, path: str) -> None:
    """Of a write that had this store mounted. Raises BlockingIOError if it still runs."""
    has_file = storage.info(path).is_file
    # The file may be gone while a write runs: its last holder deletes it, however late.
    if has_file or _lock_files(storage, path + CLAIMS):
        _clear_dead_claims(storage, path + CLAIMS)
        storage.delete_folder(path + CLAIMS)
    if has_file:
        storage.delete(path)


def _clear_dead_claims(storage: Storage, folder: str) -> None:
    """Waits for a heartbeat, and raises BlockingIOError at one. Otherwise deletes the files."""
    first = now = _lock_files(storage, folder)
    deadline = time.monotonic() + SILENCE_SECONDS
    while not all(map(_has_surely_ended, now)) and time.monotonic() < deadline:
        time.sleep(BEAT_SECONDS / 8)
        now = _lock_files(storage, folder)
        if not now.items() <= first.items():
            raise BlockingIOError
    for name in now:
        storage.delete(f"{folder}/{name}")


def _lock_files(storage: Storage, folder: str) -> dict[str, Version]:
    files = (info for info in storage.children(folder) if info.is_file)
    return {info.base_name: (info.size, info.mtime_ns) for info in files}


def _write(storage: Storage, path: str, size: int) -> None:
    with storage.create(path) as file:
        file.write([b"." * size])


def _claim_of(name: str) -> str:
    return name.partition(".")[0]


def _has_surely_ended(name: str) -> bool:
    machine, _, rest = name.partition("-")
    process = rest.partition("-")[0]
    if machine != _machine() or not process.isdecimal():
        return False
    if int(process) == os.getpid():
        return _claim_of(name) not in _OURS
    try:
        os.kill(int(process), 0)
    except (OSError, OverflowError) as error:
        return isinstance(error, ProcessLookupError)
    # Until its parent asks how it ended, a dead process still takes signals.
    with suppress(OSError), open(f"/proc/{process}/status", "rb") as status:
        return {b"State:\tZ (zombie)\n", b"Threads:\t1\n"} <= set(status)
    return False


def _machine() -> str:
    """An id for this space of process ids. The host name will not do: containers may share it."""
    parts = [socket.gethostname()]
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        parts += [boot.read(), os.readlink("/proc/self/ns/pid")]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
