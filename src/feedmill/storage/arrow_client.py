"""Requests through one of pyarrow's file systems."""

import ctypes
import os
import pickle
import threading
from collections import OrderedDict
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import IO, Any

import pyarrow as pa
import pyarrow.fs as pafs

from feedmill.runtime import parallel
from feedmill.storage import retries
from feedmill.storage.client import (
    ENDPOINT_SETTINGS,
    FLAT_SCHEMES,
    MOST_PARTS,
    PART_BYTES,
    Client,
    Limits,
    Version,
    scheme_of,
    to_the_second,
)

MOST_COPIED_BYTES = 5 << 30
"""S3 copies no more in one request, and pyarrow knows no other way."""

# pyarrow uploads several parts at once, and would queue any number of them.
_PARTS_AT_ONCE = 4
_MOST_OPEN_OBJECTS = 16384
_MOST_OPEN_FILES = 64
# By default, Google's library goes on trying for a quarter of an hour.
_GCS_RETRY_TIME = timedelta(seconds=3)


def client_for(filesystem: pafs.FileSystem, takes_limits: bool | None = None) -> Client:
    is_s3 = filesystem.type_name == "s3"
    return S3Client(filesystem, takes_limits) if is_s3 else ArrowClient(filesystem)


class ArrowClient(Client):
    def __init__(self, filesystem: pafs.FileSystem) -> None:
        self.scheme = scheme_of(filesystem.type_name)
        self.is_flat = self.scheme in FLAT_SCHEMES
        # On Google's store, pyarrow would leave out each subfolder that has no marker object.
        self.lists_levels = self.scheme != "gs"
        self.most_bytes = MOST_PARTS * PART_BYTES if self.scheme == "s3" else None
        if self.is_flat:
            endpoint = filesystem.__reduce__()[1][0].get("endpoint_override")
            self.server = endpoint or repr(list(map(os.environ.get, ENDPOINT_SETTINGS)))
        if self.scheme == "gs":
            rebuild, (options,) = filesystem.__reduce__()
            limit = options["retry_time_limit"] or _GCS_RETRY_TIME
            filesystem = rebuild({**options, "retry_time_limit": limit})
        self._connection = _Connection(filesystem)

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrowClient, (self._connection.filesystem,)

    def info(self, path: str) -> pafs.FileInfo:
        return self._normalized(self._filesystem.get_file_info(path))

    def listing(self, folder: str, recursive: bool) -> list[pafs.FileInfo]:
        selector = pafs.FileSelector(folder, allow_not_found=True, recursive=recursive)
        return list(map(self._normalized, self._filesystem.get_file_info(selector)))

    def size(self, path: str) -> int:
        return int(self._own_connection().opened(path, None, afresh=True).size())

    def read(self, path: str, version: Version | None, offset: int, length: int) -> pa.Buffer:
        connection = self._own_connection()
        file = connection.opened(path, version)
        try:
            if offset >= file.size() or (version and file.size() != version[0]):
                return pa.py_buffer(b"")
            # A stream of its own, since threads share the file. Unlike read_at, it fills a
            # buffer from Arrow's pool, whose pages need not be faulted in anew.
            return file.get_stream(offset, length).read_buffer(length)
        except BaseException:
            connection.forget(path, version)
            raise

    def upload(self, path: str, content: IO[bytes]) -> None:
        # On another thread: here, Ctrl-C could close the stream, which would publish half a file.
        parallel.on_io_threads(partial(self._upload, path), [content], 1)

    def copy(self, old: str, new: str, size: int) -> bool:
        if fits := self.scheme != "s3" or size <= MOST_COPIED_BYTES:
            self._filesystem.copy_file(old, new)
        return fits

    def rename(self, old: str, new: str) -> None:
        try:
            self._filesystem.move(old, new)
        except NotImplementedError:
            self._filesystem.copy_file(old, new)
            self._filesystem.delete_file(old)

    def delete(self, path: str) -> None:
        self._filesystem.delete_file(path)

    def make_folder(self, path: str) -> None:
        self._filesystem.create_dir(path)

    def delete_folder(self, path: str) -> None:
        self._filesystem.delete_dir(path)

    @property
    def _filesystem(self) -> pafs.FileSystem:
        return self._own_connection().filesystem

    def _own_connection(self) -> "_Connection":
        """A fork, such as a DataLoader's worker, must not use or close its parent's sockets."""
        if (inherited := self._connection).process != os.getpid():
            _never_close(inherited)
            filesystem = inherited.filesystem
            with suppress(TypeError, AttributeError, pickle.PicklingError):
                filesystem = pickle.loads(pickle.dumps(filesystem))
            self._connection = _Connection(filesystem)
        return self._connection

    def _normalized(self, info: pafs.FileInfo) -> pafs.FileInfo:
        if self.scheme == "s3" and info.is_file:
            return to_the_second(info.path, info.size, info.mtime_ns)
        if info.path.endswith("/") and len(info.path) > 1:
            return pafs.FileInfo(info.path.rstrip("/"), pafs.FileType.Directory)
        return info

    def _upload(self, path: str, content: IO[bytes]) -> None:
        stream = self._filesystem.open_output_stream(path, compression=None)
        try:
            for number, part in enumerate(iter(lambda: content.read(PART_BYTES), b""), 1):
                stream.write(part)
                if self.scheme == "s3" and number % _PARTS_AT_ONCE == 0:
                    stream.flush()
        except BaseException:
            if self.is_flat:
                # pyarrow cannot abort an upload, and its destructor would publish half a file.
                _never_close(stream)
            raise
        stream.close()


class S3Client(ArrowClient):
    """Left alone, Amazon's library gives up on a silence of 3 s, and makes up to 31 attempts.

    `takes_limits`: whether a file system made from this one's options is known to be as good.
    """

    def __init__(self, filesystem: pafs.FileSystem, takes_limits: bool | None) -> None:
        super().__init__(filesystem)
        if takes_limits is None:
            # Options do not tell which profile was in the environment, nor all of TLS.
            takes_limits = filesystem.equals(_rebuilt(filesystem))
        self._takes_limits = takes_limits
        self._all_limited()

    def __reduce__(self) -> tuple[Any, ...]:
        return S3Client, (self._connection.filesystem, True)

    def limited(self, limits: Limits) -> Client:
        return self._all_limited()[limits] if self._takes_limits else self

    def insist_on_limits(self) -> None:
        self._takes_limits = True

    def reconnect(self) -> None:
        self._own_connection().limited = {}

    def _all_limited(self) -> dict[Limits, Client]:
        """Made early and together: to make a file system, pyarrow waits until no request is under
        way in the process, and may hold the GIL meanwhile."""
        with (connection := self._own_connection()).lock:
            connection.limited = found = connection.limited or {
                limits: ArrowClient(_rebuilt(connection.filesystem, limits))
                for limits in retries.all_limits()
            }
        return found


def _rebuilt(filesystem: pafs.FileSystem, limits: Limits | None = None) -> pafs.FileSystem:
    rebuild, (options,) = filesystem.__reduce__()
    if limits:
        options["request_timeout"] = max(options["request_timeout"], limits.silence)
        options["retry_strategy"] = pafs.AwsStandardS3RetryStrategy(max_attempts=limits.attempts)
    return rebuild(options)


def _never_close(owner: object) -> None:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))


class _Connection:
    """A file system and its open files, for one process. Opening a file costs a request."""

    def __init__(self, filesystem: pafs.FileSystem) -> None:
        self.filesystem = filesystem
        self.process = os.getpid()
        self.limited: dict[Limits, Client] = {}
        # An open object is only a name and a size. Elsewhere, a file may hold a socket.
        is_cheap = scheme_of(filesystem.type_name) in FLAT_SCHEMES
        self._most = _MOST_OPEN_OBJECTS if is_cheap else _MOST_OPEN_FILES
        self._files: OrderedDict[tuple[str, Version | None], pa.NativeFile] = OrderedDict()
        self.lock = threading.Lock()

    def opened(self, path: str, version: Version | None, *, afresh: bool = False) -> pa.NativeFile:
        key = path, version
        with self.lock:
            if not afresh and key in self._files:
                self._files.move_to_end(key)
                return self._files[key]
        file = self.filesystem.open_input_file(path)
        with self.lock:
            self._files[key] = file
            if len(self._files) > self._most:
                self._files.popitem(last=False)
        return file

    def forget(self, path: str, version: Version | None) -> None:
        with self.lock:
            self._files.pop((path, version), None)
