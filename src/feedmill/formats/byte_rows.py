"""Shards of the formats in which a row is a run of bytes: TFRecord, CSV, JSON Lines and tar."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from feedmill.formats import deflate
from feedmill.formats.checksums import CheckedFile
from feedmill.formats.contract import BlockSizes, Notices, Piece, Read, Rows, ShardFile, Stored
from feedmill.formats.inputs import Input
from feedmill.formats.options import WriteOptions
from feedmill.storage import Bytes

LEVELS = range(10)

_SUFFIXES = {None: "", "gzip": ".gz", "zlib": ".zlib"}


class _EncodedBlock(NamedTuple):
    stored: Sequence[Bytes]
    uncompressed: Bytes = b""


@dataclass
class ByteRowWriter:
    extension: str
    options: WriteOptions
    prepare: Callable[[pa.RecordBatch], Rows]
    warning: Callable[[Notices], str]
    header: bytes = b""
    settings: Mapping[str, str] = field(default_factory=dict)
    index_suffix: str | None = field(default=None, init=False)
    block_bytes: int = 4 << 20
    footer: bytes = b""

    def __post_init__(self) -> None:
        self.suffix = self.extension + _SUFFIXES[self.options.compression]
        self.header_bytes = len(self.header) + len(self.footer)
        self.seals_at_once = self.options.compression is None

    def in_order(self, stream: Iterable[Rows], task: int, row: int) -> Iterable[Rows]:
        return stream

    def seal(self, parts: Sequence[Rows]) -> _EncodedBlock:
        return self.block_of([part.encoded() for part in parts])

    def block_of(self, buffers: Sequence[Bytes]) -> _EncodedBlock:
        if self.options.compression is None:
            return _EncodedBlock(buffers)
        data = b"".join(buffers)
        return _EncodedBlock([deflate.compress_block(data, self.options.compression_level)], data)

    def new_shard(self, scratch_folder: str) -> "_Shard":
        return _Shard(self)


class _Shard(ShardFile):
    def __init__(self, writer: ByteRowWriter) -> None:
        compression = writer.options.compression
        self._writer = writer
        self._container = deflate.Container(compression) if compression else None

    def begin(self) -> Sequence[Bytes]:
        start = [self._container.header] if self._container else []
        header = self._writer.header
        return [*start, *(self.append(self._writer.block_of([header])) if header else ())]

    def append(self, block: _EncodedBlock) -> Sequence[Bytes]:
        if self._container:
            self._container.include(block.uncompressed)
        return block.stored

    def end(self) -> Sequence[Bytes]:
        footer = self._writer.footer
        last = self.append(self._writer.block_of([footer])) if footer else ()
        return [*last, self._container.trailer()] if self._container else last


class StoredBlock(NamedTuple):
    """Whole rows of one of our own shards, from one of the manifest's starting places."""

    input: Input
    first_row: int
    rows: int
    offset: int
    """Of the block in the file as stored. `length` is in the same terms."""
    length: int
    sizes: BlockSizes
    file: CheckedFile

    @property
    def span_of_rows(self) -> range:
        return range(self.first_row, self.first_row + self.rows)

    def piece(self, nbytes: float, read: Read) -> Piece:
        return Piece(self.input.name, self.first_row, self.rows, int(nbytes), read)

    def as_stored(self) -> pa.Buffer:
        """The file's header is checked with its first block, as its end is with the last."""
        before = 0 if self.first_row else self.offset
        content = self.file.read(self.offset - before, before + self.length, self.span_of_rows)
        return content[before:]

    def open(self) -> pa.NativeFile:
        """The whole file, with this block in memory."""
        return self.file.open(self.offset, self.as_stored(), self.span_of_rows)

    def read(self) -> pa.Buffer:
        stored = self.as_stored()
        if self.input.compression is None:
            return stored
        try:
            return pa.py_buffer(deflate.decompress_block(stored))
        except deflate.FAST_ERROR as error:
            raise self.input.damaged(error) from error


def stored_blocks(shard: Input, stored: Stored) -> list[StoredBlock]:
    ends = [*stored.starts[1:], (stored.rows, shard.file.size)]
    file, blocks = CheckedFile(shard.file, stored), []
    for (row, at), (end_row, end) in zip(stored.starts, ends, strict=False):
        rows, length = end_row - row, end - at
        sizes = BlockSizes.of(rows, length, stored.rows, shard.file.size, stored.raw_bytes)
        blocks.append(StoredBlock(shard, row, rows, at, length, sizes, file))
    return blocks
