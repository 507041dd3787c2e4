"""Renames on a disk. Every file appears by one, and a mounted bucket may have none."""

import errno
import os
from contextlib import suppress

_NOT_OFFERED = {errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EXDEV}
# Between two files just made, these mean that one cannot replace the other.
_NOT_OVER_ANOTHER = {errno.EEXIST, errno.EPERM}


class NoRename(OSError):
    def __str__(self) -> str:
        return "its file system cannot rename files, as is usual for a mounted bucket"


def replace(old: str, new: str) -> None:
    try:
        os.replace(old, new)
    except OSError as error:
        if error.errno in _NOT_OFFERED:
            raise NoRename from error
        raise


def check(stem: str) -> None:
    """Tries one between two small files, so that a job fails before its work and not after.

    Their names are fixed, so that the next try deletes what a kill has left.
    """
    names = old, new = f"{stem}.old", f"{stem}.new"
    try:
        for name in names:
            _make(name)
        try:
            replace(old, new)
        except FileNotFoundError:
            pass  # Another process is trying too.
        except OSError as error:
            if error.errno in _NOT_OVER_ANOTHER:
                raise NoRename from error
            raise
    finally:
        for name in names:
            with suppress(OSError):
                os.unlink(name)


def _make(path: str) -> None:
    try:
        with open(path, "xb") as file:
            # Mountpoint for S3 uploads an empty file late, and cannot delete it until then.
            file.write(b".")
    except OSError as error:
        # On a full disk, a write that resumes makes room for itself.
        if error.errno not in (errno.EEXIST, errno.ENOSPC, errno.EDQUOT):
            raise
