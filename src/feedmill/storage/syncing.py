"""Makes a local file, or a folder's names, outlast a power cut."""

import errno
import fcntl
import os

_NOT_OFFERED = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY}


def sync_file(descriptor: int) -> None:
    """Every failure counts: the kernel may have dropped the data, and says so only once."""
    # On macOS, fsync leaves the data in the drive's cache.
    if (full_sync := getattr(fcntl, "F_FULLFSYNC", None)) is not None:
        try:
            fcntl.fcntl(descriptor, full_sync)
            return
        except OSError as error:
            if error.errno not in _NOT_OFFERED:
                raise
    os.fsync(descriptor)


def sync_folder(path: str) -> None:
    """Some network file systems have no such call, as their server makes each change."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_file(descriptor)
    except OSError as error:
        # EBADF is from those that sync only what is open for writing, as a folder cannot be.
        if error.errno not in {*_NOT_OFFERED, errno.EBADF}:
            raise
    finally:
        os.close(descriptor)
