"""read_files: adds the bytes of the file that each path names."""

import hashlib
import os
import stat
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from feedmill.errors import RowError, UsageError, quoted
from feedmill.plan.step import check_text_and_new_column
from feedmill.runtime import parallel
from feedmill.storage import reason

R = TypeVar("R")

MOST_FILE_BYTES = 2**31 - 2**20


class ReadFiles:
    def __init__(
        self, schema: pa.Schema, column: str, root: str | os.PathLike[str] | None, into: str
    ) -> None:
        check_text_and_new_column(schema, column, "paths", into)
        if root is not None and not os.path.isdir(os.path.expanduser(root)):
            raise UsageError(f"the root {os.fspath(root)} is not a folder on this machine.")
        self.schema = schema.append(pa.field(into, pa.large_binary()))
        self.description: dict[str, Any] = {"step": "read_files", "column": column, "into": into}
        self.column, self._into = column, into
        self._confined = root is not None
        self._folder = os.path.realpath(os.path.expanduser(root or os.curdir))

    @property
    def identity(self) -> object:
        return [self.description, self._folder]

    def needs(self, wanted: list[str]) -> list[str]:
        return list(dict.fromkeys(self.column if name == self._into else name for name in wanted))

    def vocab_sizes(self, before: Mapping[str, int]) -> Mapping[str, int]:
        return before

    def apply(self, batch: pa.RecordBatch, wanted: list[str]) -> pa.RecordBatch:
        if self._into not in wanted:
            return batch
        contents = self._each_file(batch, _content)
        return batch.select(self.needs(wanted)).append_column(
            self._into, pa.array(contents, pa.large_binary())
        )

    def measure(self, batch: pa.RecordBatch) -> tuple[npt.NDArray[np.int64], bytes]:
        """Each row's bytes, and a digest that changes when any of the files does."""
        found = self._each_file(batch, lambda _, status: (status.st_size, status.st_mtime_ns))
        stamps = np.array([each or (0, 0) for each in found], np.int64).reshape(-1, 2)
        return stamps[:, 0], hashlib.sha256(stamps.tobytes()).digest()

    def _each_file(
        self, batch: pa.RecordBatch, use: Callable[[str, os.stat_result], R]
    ) -> list[R | None]:
        paths = batch.column(self.column).to_pylist()
        resolve_folder = cache(os.path.realpath)

        def one(row: int) -> R | None:
            if paths[row] is None:
                return None
            given = os.fsdecode(paths[row])
            try:
                return use(*self._find(given, resolve_folder))
            except (OSError, ValueError) as error:
                where = "" if os.path.isabs(given) else f" Relative paths start at {self._folder}."
                raise RowError(
                    row,
                    f"column {quoted(self.column)} names {quoted(given[:300])}, which cannot be "
                    f"read: {reason(error)}.{where}\n"
                    "Correct the path, filter the row out, or set the folder with root= or --root.",
                ) from error

        return parallel.overlapped(one, range(len(paths)))

    def _find(self, given: str, resolve_folder: Callable[[str], str]) -> tuple[str, os.stat_result]:
        folder, name = os.path.split(os.path.join(self._folder, given))
        path = os.path.join(resolve_folder(folder), name)
        if name in (os.curdir, os.pardir) or os.path.islink(path):
            path = os.path.realpath(path)
        # Before any look at the file, so that the error tells nothing of what lies outside.
        if self._confined and not f"{path}/".startswith(os.path.join(self._folder, "")):
            raise ValueError("it leads outside the root")
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise ValueError("it is not a regular file")
        if status.st_size > MOST_FILE_BYTES:
            raise ValueError(
                f"it has {status.st_size:,} bytes, and the limit is {MOST_FILE_BYTES:,}"
            )
        return path, status


def _content(path: str, status: os.stat_result) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()
