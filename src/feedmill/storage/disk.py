"""This machine's file system, and whatever is mounted in it."""

import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from itertools import groupby

import pyarrow as pa
import pyarrow.fs as pafs

from feedmill.errors import FeedmillError
from feedmill.runtime import parallel
from feedmill.storage import disk_lock, renaming, syncing
from feedmill.storage.contract import R, Storage, T
from feedmill.storage.sink import Sink

_ARROW = pafs.LocalFileSystem()
_SURROGATE = re.compile("[\udc80-\udcff]")
# From this many files on, one listing finds a folder's links faster than a stat of each file.
_FILES_WORTH_A_LISTING = 1000
_LARGE_BYTES = 4 << 20


@dataclass(frozen=True)
class Disk:
    is_local = True
    claim: str | None = None
    """Under a lock, the lease's file. Nothing is changed once it is gone."""

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        return list(map(work, items))

    def info(self, path: str) -> pafs.FileInfo:
        return _infos([path])[0]

    def children(self, folder: str) -> list[pafs.FileInfo]:
        try:
            # Arrow's own listing skips a broken link, which would drop its rows in silence.
            names = os.listdir(folder)
        except (FileNotFoundError, NotADirectoryError):
            return []
        start = os.path.join(folder, "")
        # Arrow takes only UTF-8, and a hidden file of another tool's is no reason to stop.
        names = [name for name in names if name[0] not in "._" or not _SURROGATE.search(name)]
        return _infos([start + name for name in sorted(names)])

    def resolve(self, path: str) -> str:
        return os.path.realpath(path)

    def resolve_all(self, paths: Sequence[str]) -> list[str]:
        found: list[str] = []
        for folder, run in groupby(paths, lambda path: path[: path.rfind("/") + 1]):
            files, real = list(run), os.path.join(self.resolve(folder), "")
            links, cut = _links_among(files, folder), len(folder)
            found += [self.resolve(path) if path in links else real + path[cut:] for path in files]
        return found

    def open(self, path: str) -> pa.NativeFile:
        # Not open_input_stream, which would decompress by the file's extension.
        return pa.OSFile(path)

    def read(self, path: str, offset: int, length: int) -> pa.Buffer:
        with self.open(path) as file:
            file.seek(offset)
            return file.read_buffer(length)

    def read_if_present(self, path: str) -> bytes | None:
        try:
            with self.open(path) as file:
                return bytes(file.read())
        except (FileNotFoundError, NotADirectoryError):
            return None

    def create(self, path: str) -> Sink:
        self._check_claim()
        return Sink(path)

    def put(self, path: str, content: bytes) -> None:
        draft = f"{path}.{secrets.token_hex(4)}.tmp"
        with self.create(draft) as sink:
            sink.write([content])
        self.move(draft, path)

    def replace(self, path: str, content: bytes) -> None:
        with self.create(f"{path}.tmp") as sink:
            sink.write([content])
            sink.sync()
        self.move(f"{path}.tmp", path)
        self.sync_folder(os.path.dirname(path))

    def move(self, old: str, new: str) -> None:
        self._check_claim()
        renaming.replace(old, new)

    def move_all(self, old: str, new: str, names: Mapping[str, str]) -> None:
        for before, after in names.items():
            self.move(f"{old}/{before}", f"{new}/{after}")

    def delete(self, path: str) -> None:
        self._check_claim()
        with suppress(FileNotFoundError):
            os.unlink(path)

    def make_folder(self, path: str) -> None:
        self._check_claim()
        os.makedirs(path, exist_ok=True)

    def delete_folder(self, path: str) -> None:
        self._check_claim()
        with suppress(OSError):
            # Freeing a shuffle's spill would otherwise keep one core busy while the rest idle.
            parallel.on_disk_threads(os.unlink, _large_files(path))
        with suppress(FileNotFoundError):
            shutil.rmtree(path)

    def sync_folder(self, path: str) -> None:
        syncing.sync_folder(path)

    def lock(self, path: str) -> AbstractContextManager[Storage]:
        return disk_lock.held(self, path, Disk)

    def _check_claim(self) -> None:
        if self.claim is not None:
            disk_lock.check_claim(self.claim)


def _infos(paths: list[str]) -> list[pafs.FileInfo]:
    try:
        return list(_ARROW.get_file_info(paths))
    except UnicodeEncodeError as error:
        name = os.fsencode(error.object).decode(errors="backslashreplace")
        raise FeedmillError(f"the name of {name} is not UTF-8.\nRename it, or move it.") from None


def _large_files(folder: str) -> list[str]:
    if os.path.islink(folder):
        return []
    with os.scandir(folder) as entries:
        return [e.path for e in entries if e.stat(follow_symlinks=False).st_size >= _LARGE_BYTES]


def _links_among(paths: Sequence[str], folder: str) -> set[str]:
    if len(paths) >= _FILES_WORTH_A_LISTING:
        # One may be allowed to read a folder's files, and not to list them.
        with suppress(OSError), os.scandir(folder) as entries:
            return {entry.path for entry in entries if entry.is_symlink()}
    return set(filter(os.path.islink, paths))


LOCAL: Storage = Disk()
