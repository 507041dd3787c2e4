"""A file's content, behind whatever compresses it."""

import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO, cast

import pyarrow as pa

from feedmill.errors import FeedmillError
from feedmill.formats.deflate import FAST_ERROR, GzipFile
from feedmill.storage import File, reason

COMPRESSED_SUFFIXES = (
    ".gz",
    ".gzip",
    ".zip",
    ".zst",
    ".zstd",
    ".bz2",
    ".xz",
    ".lz4",
    ".zlib",
    ".zz",
)

_MAGIC = {
    b"\x1f\x8b\x08": "gzip",
    b"PK\x03\x04": "zip",
    b"PK\x05\x06": "zip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\xfd7zXZ\x00": "xz",
    b"\x04\x22\x4d\x18": "lz4",
}
DAMAGE = (OSError, EOFError, zipfile.BadZipFile, zlib.error, FAST_ERROR, lzma.LZMAError)


def compression_of(head: bytes) -> str | None:
    """What a file's first bytes say compresses it."""
    for magic, name in _MAGIC.items():
        if head.startswith(magic):
            return name
    if head[:3] == b"BZh" and head[4:10] in (b"1AY&SY", b"\x17rE8P\x90"):
        return "bz2"
    # Text can begin like zlib ("x^"), so the other usual headers alone count.
    return "zlib" if head[:2] in (b"\x78\x01", b"\x78\x9c", b"\x78\xda") else None


@dataclass(frozen=True)
class Input:
    """One file, one member of a zip archive, or a pair of files."""

    file: File
    compression: str | None = None
    member: str | None = None
    index: File | None = None
    """The other file of a pair, which says where the rows lie."""

    @property
    def name(self) -> str:
        return self.file.name if self.member is None else f"{self.file.name}/{self.member}"

    @property
    def files(self) -> list[File]:
        return [self.file] if self.index is None else [self.file, self.index]

    @contextmanager
    def open(self, span: range | None = None) -> Iterator[IO[bytes]]:
        """The content from its start. Damage that decompression finds raises FeedmillError.

        `span` is the stored bytes that will be read, where that is known.
        """
        with ExitStack() as stack:
            try:
                yield self._decompressed(stack.enter_context(self.file.open(span=span)), stack)
            except DAMAGE as error:
                raise self.damaged(error) from error

    def damaged(self, error: BaseException) -> FeedmillError:
        return FeedmillError(
            f"{self.name} is damaged or cut short: {reason(error)}.\nCopy or export it again."
        )

    def unreadable(self, format_name: str, error: BaseException) -> FeedmillError:
        return FeedmillError(
            f"{self.name} cannot be read as {format_name}: {reason(error)}.\n"
            "If it is damaged or cut short, copy or export it again."
        )

    def require_uncompressed(self, format_name: str) -> None:
        if self.compression:
            raise FeedmillError(
                f"{self.name} is {format_name} inside {self.compression}, where its parts cannot "
                "be reached.\nUnpack it first."
            )

    def _decompressed(self, raw: pa.NativeFile, stack: ExitStack) -> IO[bytes]:
        if self.member is not None:
            archive = stack.enter_context(zipfile.ZipFile(raw))
            try:
                return stack.enter_context(archive.open(self.member))
            except (RuntimeError, NotImplementedError) as error:
                raise FeedmillError(
                    f"{self.name} cannot be unpacked: {reason(error)}.\nUnzip it first."
                ) from error
        if self.compression is None:
            return cast(IO[bytes], raw)
        if self.compression == "gzip":
            return cast(IO[bytes], stack.enter_context(GzipFile(fileobj=raw, mode="rb")))
        if self.compression == "xz":
            return stack.enter_context(lzma.LZMAFile(io.BufferedReader(raw)))
        # Arrow's gzip codec reads zlib streams too.
        codec = "gzip" if self.compression == "zlib" else self.compression
        return cast(IO[bytes], stack.enter_context(pa.CompressedInputStream(raw, codec)))
