"""The lock on a disk: the kernel's `flock` on a file, and the lease in a folder beside it.

`flock` refuses a second writer at once, and never lets a stalled one be taken over. But some mounts
have none, and on others it succeeds and binds only this machine: Lustre's `localflock`, NFS's
`nolock`, and most of FUSE. No writer can tell how another has mounted the folder, so all of them
take the lease too.
"""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from feedmill.storage import lease, renaming
from feedmill.storage.contract import Storage


@contextmanager
def held(disk: Storage, path: str, guard: Callable[[str], Storage]) -> Iterator[Storage]:
    # First, since a mounted bucket may not let the lock's own files be deleted.
    renaming.check(path)
    # A folder is the lease of a write that reached this place as a store.
    if os.path.isdir(path):
        with lease.held(disk, path, guard) as guarded:
            yield guarded
        return
    with (
        _flocked(path),
        ExitStack() as after_lease,
        lease.held(disk, path + lease.CLAIMS, guard) as guarded,
    ):
        # Only now: if the lease is refused, the file is its holder's.
        after_lease.callback(disk.delete, path)
        yield guarded


def check_claim(claim: str) -> None:
    """By a listing, since a network file system answers `stat` from its cache."""
    folder, name = os.path.split(claim)
    try:
        is_there = name in os.listdir(folder)
    except FileNotFoundError:
        os.stat(os.path.dirname(folder))  # If that is gone too, nobody has taken it over.
        is_there = False
    if not is_there:
        raise lease.taken_over(os.path.dirname(folder))


@contextmanager
def _flocked(path: str) -> Iterator[None]:
    while True:
        with open(path, "ab") as file:
            # The last holder may have deleted the file between our open and our flock.
            if not _flock(file.fileno()) or _is_at(file.fileno(), path):
                yield
                return


def _flock(descriptor: int) -> bool:
    """False where there is none. Raises BlockingIOError if it is held."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise
    except OSError:  # ENOSYS on Lustre, ENOLCK on NFS, and other numbers elsewhere.
        return False
    return True


def _is_at(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False
