"""What a format gives to the rest of Feedmill, and what it is given."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pyarrow as pa

from feedmill import _native
from feedmill.columns.bounds import Bounds
from feedmill.columns.fields import Path
from feedmill.columns.nested import Offsets
from feedmill.errors import FeedmillError, how_to_drop, quoted
from feedmill.formats.inputs import Input
from feedmill.formats.options import ReadOptions, WriteOptions
from feedmill.storage import Bytes

Read = Callable[[Sequence[str]], Iterator[pa.RecordBatch]]
Statistics = Callable[[Sequence[Path]], Mapping[Path, Bounds]]
"""Of a file's pieces that have rows: the bounds of any of these fields that it knows."""


@dataclass(frozen=True)
class Piece:
    """A run of rows that can be read alone, on any thread, any number of times."""

    name: str
    first_row: int
    """Within the file that `name` names, from 0."""
    rows: int
    nbytes: int
    """About what the rows take once decoded."""
    read: Read
    """Yields at least the given columns, in batches that are cut the same way every time.

    It is asked for one column or more, and only for those in its file's schema. Memory stays
    bounded however large the piece is. The caller checks the row count and casts the types.
    """
    origin: Callable[[int], tuple[str, int]] | None = None
    """For rows that a step has moved: the file and row that row `first_row` + i came from."""
    tokens: int | None = None
    """How many `input_ids` it holds that are not padding, where that is known without a read."""

    def locate(self, row: int) -> tuple[str, int]:
        """The file and row that a message names, for a row that counts as `first_row` does."""
        return self.origin(row) if self.origin else (self.name, row)


SAMPLE = 0
"""As a scale, it asks for a first batch whose rows are the same on every machine and in every
release. A Loader's default window, and so a seed's order, rests on their size."""


class AnyWidth(list[str]):
    """Columns for a piece to read, of which the signed integers in `narrow` may come narrower.

    A reader that sees a plain list here is right too. One that can, spares the CPU's cache.
    Its batches may also be `scale` times the usual size, which spares Python's work for each.
    """

    def __init__(self, columns: Iterable[str], narrow: frozenset[str], scale: int = 1) -> None:
        super().__init__(columns)
        self.narrow, self.scale = narrow, scale


def scale_of(columns: Sequence[str]) -> int:
    return max(1, columns.scale) if isinstance(columns, AnyWidth) else 1


def sample_or_usual(columns: Sequence[str]) -> int:
    """The scale, for a read that makes no larger batches."""
    return min(1, columns.scale) if isinstance(columns, AnyWidth) else 1


@dataclass(frozen=True, eq=False)
class Packing:
    """Columns of numbers, to be laid out as the records of native/rows/packer.h."""

    columns: Mapping[str, pa.DataType]
    groups: Sequence[tuple[str, Sequence[int]]]
    """Each one's Arrow format letter, and its columns by index."""


Packed = list[tuple[_native.Memory, list[int], int]]
"""Blocks: each one's records, the bytes of a value in each group, and its rows."""


@dataclass(frozen=True)
class PackingRead:
    """A piece's `read` with a short cut past Arrow. Whatever wraps a read thereby hides that."""

    read: Read
    pack: Callable[[Packing, range], Generator[Packed, None, None]]
    """Packs the rows from one on to the piece's end, if the columns are stored in just those types.

    It may stop at any row, even the first. `read` then gives the rest, or says what is wrong.
    """

    def __call__(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return self.read(columns)


@dataclass(frozen=True)
class Scan:
    """One file's schema and pieces."""

    schema: pa.Schema
    pieces: Sequence[Piece]
    has_json_text: bool = False
    """Whether the pieces can also give each column's hidden `json_text`."""
    statistics: Statistics | None = None


class Stored(NamedTuple):
    """What the manifest knows of a shard that Feedmill wrote."""

    schema: pa.Schema
    rows: int
    raw_bytes: int
    """The size that `shard_size` caps: the rows' bytes before compression."""
    starts: Sequence[tuple[int, int]]
    """The (row, byte offset) of each block. In a compressed shard, deflate starts afresh there."""
    settings: Mapping[str, str]
    """The writer's `settings`."""
    checksum: str
    """Of the whole file."""
    checksums: Sequence[tuple[int, int]] | None
    """At each cut, its offset and the CRC32C of all that comes before. None in older manifests."""
    compression: str | None
    of_index: "Stored | None" = None
    """The same of a pair's other file."""


class BlockSizes(NamedTuple):
    """Of one block of our own shards, as numbers, or of many, as arrays."""

    rows: Any
    length: Any
    """As stored."""
    raw_bytes: Any
    """About the uncompressed size, by its share of its shard's bytes."""
    raw_bytes_by_rows: Any

    @classmethod
    def of(cls, rows: Any, length: Any, shard_rows: Any, size: Any, raw_bytes: Any) -> Self:
        """The last three are its shard's."""
        growth, width = raw_bytes / np.maximum(1, size), raw_bytes / np.maximum(1, shard_rows)
        return cls(rows, length, length * growth, rows * width)


PieceBytes = Callable[[Stored, BlockSizes], Any]
"""The `nbytes` of blocks' pieces, not yet rounded down. It may use what all shards share."""

Notices = frozenset[tuple[str, str]]
"""What a writer has to warn of, as (kind, column)."""


@dataclass(frozen=True)
class Rows:
    """Rows on their way to a shard, with their sizes, so that they can be cut anywhere."""

    data: pa.Buffer | pa.RecordBatch
    """Encoded bytes, or for columnar formats the batch itself."""
    offsets: Offsets
    """Running uncompressed bytes: one more than there are rows."""
    notices: Notices = frozenset()
    tokens: Offsets | None = None
    """Running counts, as `offsets` are, if the rows have tokens. The write sets them."""

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def nbytes(self) -> int:
        return int(self.offsets[-1] - self.offsets[0])

    def slice(self, start: int, stop: int) -> "Rows":
        data = self.data if isinstance(self.data, pa.Buffer) else self.data[start:stop]
        tokens = None if self.tokens is None else self.tokens[start : stop + 1]
        return Rows(data, self.offsets[start : stop + 1], self.notices, tokens)

    def encoded(self) -> memoryview:
        return memoryview(self.data)[self.offsets[0] : self.offsets[-1]]


CUT = memoryview(b"")
"""Among a shard's bytes: what follows is read apart, and so gets a checksum of its own."""


class ShardFile(Protocol):
    """Turns one shard's blocks into its bytes. Calls come in order, from one thread.

    A CUT before each block, and before the end, goes without saying.
    """

    piece_rows: Callable[[int, int], int] | None = None
    """Where pieces are not the blocks: the rows in each, given the shard's rows and raw bytes."""

    def begin(self) -> Sequence[Bytes]:
        return []

    def append(self, block: Any) -> Sequence[Bytes]:
        """`block` is what the writer's `seal` returned."""

    def end(self) -> Iterable[Bytes]: ...

    def index(self) -> Iterable[Bytes]:
        """After `end`, if the writer has an `index_suffix`: the bytes of that second file."""
        return []

    def close(self) -> None:
        """Comes last, even after a failure."""
        return


class Writer(Protocol):
    """One write's encoder. `prepare` and `seal` run on many threads at once."""

    suffix: str
    index_suffix: str | None = None
    """Set where each shard is a pair of files."""
    block_bytes: int
    header_bytes: int = 0
    """Uncompressed bytes that every shard holds besides its rows."""
    seals_at_once: bool = False
    """Whether `seal` takes less time than handing a block to another thread would."""
    settings: Mapping[str, str] = MappingProxyType({})
    """What a reader needs besides the schema. The manifest keeps it."""

    def prepare(self, batch: pa.RecordBatch) -> Rows:
        """Raises RowError for a row that the format cannot store."""

    def in_order(self, stream: Iterable[Rows], task: int, row: int) -> Iterable[Rows]:
        """Sees a task's prepared rows in turn, from its row `row`. Their sizes must stay."""
        return stream

    def seal(self, parts: Sequence[Rows]) -> object:
        """Makes one block. Its bytes depend on the rows, and not on how `parts` divides them."""

    def new_shard(self, scratch_folder: str) -> ShardFile: ...

    def warning(self, notices: Notices) -> str: ...


@dataclass(frozen=True)
class Format:
    """A row of the table of formats."""

    name: str
    suffixes: tuple[str, ...]
    scan: Callable[[Sequence[Input], ReadOptions], list[Scan]] | None
    """Opens other tools' files, all together so that it can settle their types, one Scan each.

    None where the files are the rows.
    """
    open_shard: Callable[[Input, Stored], Sequence[Piece]] | None = None
    """Opens one of our own shards, with no I/O where the manifest says enough."""
    piece_bytes: PieceBytes | None = None
    """Set where those pieces are the blocks, so that no shard need be opened to plan."""
    shard_statistics: Callable[[Input, Stored], Statistics] | None = None
    salvage: Callable[[Sequence[tuple[Input, Stored]]], list[Scan]] | None = None
    """Opens what is sound of our own shards, with their types. Without it, `scan` does."""
    writer: Callable[[pa.Schema, WriteOptions], Writer] | None = None
    """Raises `cannot_store` for a type that the format lacks."""
    narrowed: Callable[[pa.Schema, Mapping[str, int]], pa.Schema] | None = None
    """The schema that `writer` gets, where its types depend on the vocabularies' sizes."""
    recognises: Callable[[bytes], bool] | None = None
    """Whether a file's first bytes, decompressed, prove it to be of this format."""
    sample: Callable[[Input, ReadOptions, int], pa.Table] | None = None
    """A file's first rows without a scan. Formats that carry their schema need none."""
    warn_of_guess: Callable[[Input, ReadOptions], None] | None = None
    """Given a source's first file where no format was named, warns if another seems meant."""
    read_options: frozenset[str] = frozenset()
    """The ReadOptions that apply. `columns`, `types` and `where` apply to every format."""
    compressions: Mapping[str | None, range] = field(default_factory=dict)
    """What it can write, the default first, each with its levels."""


def cannot_store(name: str, path: Sequence[str], kind: pa.DataType, way_out: str) -> FeedmillError:
    """`name` is the format's. `path` is a column, then any fields down through its structs."""
    return FeedmillError(
        f"column {quoted('.'.join(path))} is {kind}, which {name} cannot store.\n"
        f"{way_out}, or leave it out with {how_to_drop(path[0])}."
    )
