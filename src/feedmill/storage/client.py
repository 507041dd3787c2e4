"""The few requests that a Store is built on. Each is tried once, and may raise anything."""

from typing import IO, NamedTuple, Protocol

import pyarrow as pa
import pyarrow.fs as pafs

from feedmill.storage.uri import public_name

Version = tuple[int, int | None]
"""A file's size, and when it last changed, or another number that changes with it."""

# pyarrow uploads to S3 in parts of this size.
PART_BYTES = 10 << 20
MOST_PARTS = 10_000
FLAT_SCHEMES = ("s3", "gs")
ENDPOINT_SETTINGS = (
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "AWS_PROFILE",
    "CLOUD_STORAGE_EMULATOR_ENDPOINT",
)
_SCHEMES = {"s3a": "s3", "gcs": "gs"}


class Limits(NamedTuple):
    """What the library beneath a client may spend on one of its requests."""

    silence: float
    """In seconds, for each attempt."""
    attempts: int = 1


class Client(Protocol):
    """It pickles."""

    scheme: str
    is_flat: bool = False
    """Whether it has buckets of objects, which appear whole, and no folders or renaming."""
    lists_levels: bool = True
    """Whether a folder can be listed without its subfolders' contents."""
    is_fixed: bool = False
    """Whether a path always stands for the same bytes."""
    is_rationed: bool = False
    """Whether it allows so few requests that one long listing is better than many short ones."""
    most_bytes: int | None = None
    """The size of the largest file that it can write."""
    server: str | None = None
    """What tells it from other stores that have the same paths, in any process, if anything can."""

    def name(self, path: str) -> str:
        # To fsspec's HTTP, a path is the whole address.
        return public_name(path) if "://" in path else f"{self.scheme}://{path}"

    def limited(self, limits: Limits) -> "Client":
        """A client that keeps to `limits`, or this one where they cannot be set."""
        return self

    def insist_on_limits(self) -> None:
        """The library's own have proved too short, so `limited` is to apply ours at any cost."""
        return

    def reconnect(self) -> None:
        """Makes `limited` look for credentials afresh."""
        return

    def info(self, path: str) -> pafs.FileInfo: ...

    def listing(self, folder: str, recursive: bool) -> list[pafs.FileInfo]:
        """A recursive one may leave out the folders that only a file's name implies."""

    def size(self, path: str) -> int:
        """Raises FileNotFoundError. It may keep the file open for reads with no `version`."""
        if not (info := self.info(path)).is_file:
            raise FileNotFoundError(path)
        return int(info.size)

    def read(self, path: str, version: Version | None, offset: int, length: int) -> pa.Buffer:
        """`version` keeps a cached open file from being used after the file is replaced."""

    def upload(self, path: str, content: IO[bytes]) -> None:
        """On a flat store, a failure leaves `path` as it was."""

    def copy(self, old: str, new: str, size: int) -> bool:
        """Copies within a flat store, atomically. False if the file is too large for that."""

    def rename(self, old: str, new: str) -> None: ...

    def delete(self, path: str) -> None: ...

    def make_folder(self, path: str) -> None: ...

    def delete_folder(self, path: str) -> None: ...


def scheme_of(protocol: str) -> str:
    return _SCHEMES.get(protocol, protocol)


def to_the_second(path: str, size: int, modified_ns: int | None) -> pafs.FileInfo:
    """For S3, whose listings may give milliseconds, while a HEAD request gives whole seconds."""
    whole = None if modified_ns is None else modified_ns - modified_ns % 10**9
    return pafs.FileInfo(path, pafs.FileType.File, size=size, mtime_ns=whole)
