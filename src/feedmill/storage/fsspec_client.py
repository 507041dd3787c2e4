"""Requests through one of fsspec's file systems.

pyarrow's own wrapper of them loses the times of S3's and Google's objects, trusts listings that
fsspec has cached, and makes several requests to open a file.
"""

import os
import pickle
import shutil
import threading
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import IO, Any

import pyarrow as pa
import pyarrow.fs as pafs

from feedmill.storage import retries
from feedmill.storage.client import (
    FLAT_SCHEMES,
    MOST_PARTS,
    PART_BYTES,
    Client,
    Limits,
    Version,
    scheme_of,
    to_the_second,
)

_TIME_KEYS = ("mtime", "LastModified", "updated", "last_modified", "modificationTime", "created")
# s3fs copies a larger object in parts, whatever the size of its blocks.
_S3FS_ONE_COPY_BYTES = 150 << 20
_S3FS_COPY_PART_BYTES = 50 << 20


class FsspecClient(Client):
    def __init__(self, filesystem: Any) -> None:
        self._given, self._process = filesystem, os.getpid()
        protocol = filesystem.protocol
        self.scheme = scheme_of(protocol if isinstance(protocol, str) else protocol[0])
        self.is_flat = self.scheme in FLAT_SCHEMES
        self._is_s3fs = type(filesystem).__module__ == "s3fs.core"
        if self._is_s3fs:
            # It sends what it holds once that fills a block.
            part = -(-filesystem.default_block_size // PART_BYTES) * PART_BYTES
            self.most_bytes = MOST_PARTS * min(part, _S3FS_COPY_PART_BYTES)
            endpoint = getattr(filesystem, "endpoint_url", None)
            self.server = filesystem.client_kwargs.get("endpoint_url") or endpoint
        self._limited: dict[Limits, FsspecClient] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return FsspecClient, (self._given,)

    def limited(self, limits: Limits) -> "FsspecClient":
        """By default, s3fs gives up on a silence of 15 s, and makes 25 attempts."""
        if not self._is_s3fs:
            return self
        given = self._filesystem
        with self._lock:
            if limits not in self._limited:
                self._limited[limits] = FsspecClient(_limited_s3fs(given, limits))
            return self._limited[limits]

    def reconnect(self) -> None:
        with self._lock:
            self._limited.clear()

    def info(self, path: str) -> pafs.FileInfo:
        try:
            return self._file_info(path, self._uncached(path).info(path))
        except FileNotFoundError:
            return pafs.FileInfo(path, pafs.FileType.NotFound)

    def listing(self, folder: str, recursive: bool) -> list[pafs.FileInfo]:
        filesystem = self._uncached(folder)
        try:
            if recursive:
                entries = filesystem.find(folder, withdirs=True, detail=True).values()
            else:
                entries = filesystem.ls(folder, detail=True)
        except (FileNotFoundError, NotADirectoryError):
            return []
        # Some file systems add a leading "/" to the names, or drop one.
        depth = len(folder.strip("/"))
        below = {entry["name"].strip("/")[depth:].lstrip("/"): entry for entry in entries}
        start = folder.rstrip("/")
        return [self._file_info(f"{start}/{name}", entry) for name, entry in below.items() if name]

    def read(self, path: str, version: Version | None, offset: int, length: int) -> pa.Buffer:
        filesystem = self._filesystem
        if _has_ranges(filesystem):
            return pa.py_buffer(filesystem.cat_file(path, start=offset, end=offset + length))
        with filesystem.open(path, "rb") as file:
            # It would fetch a block more, of megabytes. Not all take `cache_type`, to turn it off.
            if getattr(getattr(file, "cache", None), "name", None) in ("readahead", "bytes"):
                file.cache.blocksize = 0
            file.seek(offset)
            return pa.py_buffer(file.read(length))

    def upload(self, path: str, content: IO[bytes]) -> None:
        file = self._filesystem.open(path, "wb")
        try:
            shutil.copyfileobj(content, file, PART_BYTES)
        except BaseException:
            if self.is_flat:
                # Marked as closed, or its destructor would publish half a file.
                with suppress(Exception):
                    file.discard()
                file.closed = True
            raise
        file.close()

    def copy(self, old: str, new: str, size: int) -> bool:
        # s3fs makes many requests of a large copy, and one that fails must not undo the others.
        is_long = self._is_s3fs and size > _S3FS_ONE_COPY_BYTES
        client = self.limited(retries.for_upload(size)[0]) if is_long else self
        client._filesystem.cp_file(old, new)
        return True

    def rename(self, old: str, new: str) -> None:
        self._filesystem.mv(old, new)

    def delete(self, path: str) -> None:
        self._filesystem.rm_file(path)

    def make_folder(self, path: str) -> None:
        self._filesystem.makedirs(path, exist_ok=True)

    def delete_folder(self, path: str) -> None:
        # One by one, since rm() takes a "[" or "*" in a name for a pattern.
        found = sorted(self.listing(path, True), key=lambda info: -len(info.path))
        for info in found:
            if info.is_file:
                self.delete(info.path)
        for folder in [*(info.path for info in found if not info.is_file), path]:
            with suppress(FileNotFoundError):
                (self._delete_marker if self.is_flat else self._filesystem.rmdir)(folder)

    @property
    def _filesystem(self) -> Any:
        if self._process != os.getpid():
            # A fork lacks the thread that runs its parent's requests.
            self._limited, self._lock = {}, threading.Lock()
            self._given, self._process = pickle.loads(pickle.dumps(self._given)), os.getpid()
        return self._given

    def _uncached(self, path: str) -> Any:
        self._filesystem.invalidate_cache(path)
        return self._filesystem

    def _delete_marker(self, folder: str) -> None:
        """Deletes the empty object that pyarrow and others write to stand for a folder."""
        self._filesystem.rm_file(f"{folder}/")

    def _file_info(self, path: str, entry: Mapping[str, Any]) -> pafs.FileInfo:
        if entry["type"] == "directory":
            return pafs.FileInfo(path, pafs.FileType.Directory)
        if entry["type"] != "file" or entry.get("size") is None:
            return pafs.FileInfo(path, pafs.FileType.Unknown)
        time = _nanoseconds(next((entry[key] for key in _TIME_KEYS if entry.get(key)), None))
        if self.scheme == "s3":
            return to_the_second(path, entry["size"], time)
        return pafs.FileInfo(path, pafs.FileType.File, size=entry["size"], mtime_ns=time)


def _has_ranges(filesystem: Any) -> bool:
    """Whether it has its own way to get a range. fsspec's opens the file, and reads ahead."""
    if type(filesystem).__module__ == "fsspec.implementations.dirfs":
        return _has_ranges(filesystem.fs)
    is_fsspecs = getattr(filesystem.cat_file, "__module__", None) == "fsspec.spec"
    return filesystem.async_impl or not is_fsspecs


def _limited_s3fs(given: Any, limits: Limits) -> Any:
    """Another instance, since the user's own is left as it is."""
    config = {
        **given.config_kwargs,
        "read_timeout": max(given.config_kwargs.get("read_timeout") or 0, limits.silence),
        "retries": {"mode": "standard", "total_max_attempts": limits.attempts},
    }
    options = {**given.storage_options, "config_kwargs": config, "session": given.session}
    limited = type(given)(*given.storage_args, **options, skip_instance_cache=True)
    limited.retries = 1
    # So that the user's own listings show what is written here.
    limited.dircache = given.dircache
    return limited


def _nanoseconds(time: object) -> int | None:
    if isinstance(time, str):
        with suppress(ValueError):
            time = datetime.fromisoformat(time)
    seconds = time.timestamp() if isinstance(time, datetime) else time
    if not isinstance(seconds, int | float):
        return None
    # As seconds, that would be thousands of years away. Hadoop counts milliseconds.
    return round(seconds * (1e3 if seconds > 1e11 else 1e6)) * 1000
