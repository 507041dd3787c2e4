"""Whole files, a row each. They are too many to open one by one, so the format has no scan."""

import os
import stat
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from feedmill.columns import nested
from feedmill.errors import FeedmillError
from feedmill.formats.contract import Format
from feedmill.runtime import parallel
from feedmill.storage import File, Storage, reason
from feedmill.storage.store import Store

FORMAT = Format("files", suffixes=(), scan=None, read_options=frozenset({"classes"}))

AS_FILES = 'To make each file a row, say format="files" or --from files.'
MOST_FILE_BYTES = 2**31 - 2**20
NO_TIME = np.iinfo(np.int64).min


@dataclass(frozen=True, eq=False)
class FileList:
    """There may be millions, so it holds no object for each."""

    storage: Storage
    folder: str
    """What the paths start from, with its last slash."""
    name: str
    """The same, as the user spelled it."""
    paths: pa.LargeStringArray
    sizes: npt.NDArray[np.int64]
    times: npt.NDArray[np.int64]
    """In nanoseconds, or NO_TIME where a store tells none."""

    @property
    def is_fixed(self) -> bool:
        return isinstance(self.storage, Store) and self.storage.is_fixed

    def file(self, row: int) -> File:
        path, size, time = self.paths[row].as_py(), int(self.sizes[row]), int(self.times[row])
        names = self.folder + path, self.name + path
        return File(self.storage, *names, size, None if time == NO_TIME else time, self.is_fixed)

    def contents(self, start: int, stop: int) -> pa.Array:
        """Each as it was when it was listed, or an error."""
        sizes = self.sizes[start:stop].tolist()
        if (most := max(sizes)) > MOST_FILE_BYTES:
            raise FeedmillError(
                f"{self.file(start + sizes.index(most)).name} has {most:,} bytes, and the limit "
                f"for one value is {MOST_FILE_BYTES:,}.\nLeave it out with a pattern, or read "
                'just the paths, with columns="path" or --columns path.'
            )
        offsets = nested.offsets_of(sizes)
        content = pa.allocate_buffer(int(offsets[-1]))
        view, ends = memoryview(content).cast("B"), offsets.tolist()
        read: Callable[[File, memoryview], None] = _from_disk if self.storage.is_local else _fetch
        with parallel.waiting():
            self.storage.each(
                lambda at: read(self.file(start + at), view[ends[at] : ends[at + 1]]),
                range(len(sizes)),
            )
        buffers = [None, pa.py_buffer(offsets), content]
        return pa.Array.from_buffers(pa.large_binary(), len(sizes), buffers)


def _fetch(file: File, into: memoryview) -> None:
    if file.size:
        into[:] = memoryview(file.read(0, file.size)).cast("B")
    elif not file.is_fixed:
        file.check_unchanged()


def _from_disk(file: File, into: memoryview) -> None:
    """Straight into the column, and with fewer calls of the system than `File.read` makes."""
    try:
        # It must not wait, should a pipe have taken the file's place.
        descriptor = os.open(file.path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            while len(into) and (count := os.readv(descriptor, [into])):
                into = into[count:]
            # A file that is the same after a read was the same during it.
            now = os.fstat(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise FeedmillError(file.cannot_open(reason(error))) from error
    is_same = (now.st_size, now.st_mtime_ns) == (file.size, file.modified_ns)
    if len(into) or not is_same or not stat.S_ISREG(now.st_mode):
        raise file.changed()
