"""A new HDF5 file, from which libhdf5 never hears that a write has failed.

After such a failure it cannot close the file, and crashes when it tries again, at the latest as the
process ends. So what the disk refuses is kept in memory, until the caller next looks.
"""

import io
import os
from typing import Any

from feedmill.formats.hdf5.values import h5py


class NewHdf5File:
    """Use it on the pool, since Ctrl-C on the main thread would fail a write too."""

    def __init__(self, descriptor: int, **options: object) -> None:
        self._disk = _Disk(descriptor)
        self.root: Any = h5py().File(self._disk, "w", **options)

    def check(self) -> None:
        """Raises the OSError of the first write that failed. Call it every few megabytes."""
        if self._disk.failure:
            raise self._disk.failure

    def close(self) -> None:
        """Must be called, whatever has failed. It leaves `check` to the caller."""
        self.root.close()


class _Disk:
    """What h5py asks of a file."""

    def __init__(self, descriptor: int) -> None:
        self.failure: OSError | None = None
        self._descriptor = descriptor
        self._refused: list[tuple[int, bytes]] = []
        self._at = self._size = 0

    def tell(self) -> int:
        return self._at

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def read(self, length: int) -> bytes:
        start, stop = self._at, self._at + length
        content = bytearray(os.pread(self._descriptor, length, start).ljust(length, b"\0"))
        for offset, data in self._refused:
            if (first := max(start, offset)) < (end := min(stop, offset + len(data))):
                content[first - start : end - start] = data[first - offset : end - offset]
        self._at = stop
        return bytes(content)

    def write(self, data: memoryview) -> int:
        rest = whole = memoryview(data).cast("B")
        stop = self._at + len(whole)
        try:
            while rest and not self.failure:
                rest = rest[os.pwrite(self._descriptor, rest, stop - len(rest)) :]
        except OSError as error:
            self.failure = error.with_traceback(None)
        if self.failure:
            self._refused.append((self._at, bytes(whole)))
        self._at, self._size = stop, max(self._size, stop)
        return len(whole)

    def truncate(self, size: int) -> int:
        try:
            os.ftruncate(self._descriptor, size)
        except OSError as error:
            self.failure = self.failure or error.with_traceback(None)
        self._size = size
        return size

    def flush(self) -> None:
        pass
