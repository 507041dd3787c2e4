"""Whole files, a row each. They are too many to open one by one, so the format has no scan."""

import os
import re
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from feedmill import _native
from feedmill.columns import nested
from feedmill.errors import FeedmillError
from feedmill.formats.contract import Format
from feedmill.runtime import parallel
from feedmill.storage import File, Storage
from feedmill.storage.store import Store

FORMAT = Format("files", suffixes=(), scan=None, read_options=frozenset({"classes"}))

AS_FILES = 'To make each file a row, use fm.read(..., format="files") or --from files.'
MOST_FILE_BYTES = 2**31 - 2**20
is_document = re.compile(
    r".*\.(md|rst|tex|html?|xml|pdf|ya?ml|toml|pyi?|[jt]sx?|css|c|cc|cpp|h|hpp|cu|java|kt|scala"
    r"|go|rs|rb|php|swift|sh|sql|ipynb)",
    re.I | re.DOTALL,
).fullmatch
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

    def take(self, rows: npt.NDArray[np.int64]) -> "FileList":
        paths = self.paths.take(nested.array_of(rows))
        return replace(self, paths=paths, sizes=self.sizes[rows], times=self.times[rows])

    @property
    def path_starts(self) -> nested.Offsets:
        return np.frombuffer(self.paths.buffers()[1], np.int64, len(self.paths) + 1)

    def contents(self, start: int, stop: int) -> pa.Array:
        """Each as it was when it was listed, or an error."""
        sizes = self.sizes[start:stop]
        if (most := int(sizes.max())) > MOST_FILE_BYTES:
            raise FeedmillError(
                f"{self.file(start + int(sizes.argmax())).name} has {most:,} bytes, and the limit "
                f"for one value is {MOST_FILE_BYTES:,}.\nLeave it out with a pattern, or read "
                'just the paths, with columns="path" or --columns path.'
            )
        offsets = nested.offsets_of(sizes)
        content = pa.allocate_buffer(int(offsets[-1]))
        if self.storage.is_local:
            self._from_disk(start, stop, content)
        else:
            view = memoryview(content).cast("B")
            parts = [view[first:end] for first, end in pairwise(offsets.tolist())]
            self.storage.each(lambda at: self._fetch(start + at, parts[at]), range(len(parts)))
        buffers = [None, pa.py_buffer(offsets), content]
        return pa.Array.from_buffers(pa.large_binary(), len(sizes), buffers)

    def _from_disk(self, start: int, stop: int, into: pa.Buffer) -> None:
        names = self.paths.buffers()[2], self.path_starts[start : stop + 1].data
        stamps = self.sizes[start:stop].data, self.times[start:stop].data
        with parallel.waiting():
            done, error = _native.read_whole_files(os.fsencode(self.folder), *names, *stamps, into)
        if start + done < stop:
            file = self.file(start + done)
            raise FeedmillError(file.cannot_open(os.strerror(error))) if error else file.changed()

    def _fetch(self, row: int, into: memoryview) -> None:
        if (file := self.file(row)).size:
            into[:] = memoryview(file.read(0, file.size)).cast("B")
        elif not file.is_fixed:
            file.check_unchanged()
