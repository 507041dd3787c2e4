"""Reads Parquet files a row group at a time, and a row group a batch at a time."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedmill.columns import casting, features, nested, sizes
from feedmill.columns.bounds import Bounds
from feedmill.columns.fields import Path
from feedmill.errors import FeedmillError, counted
from feedmill.formats.byte_rows import StoredBlock, stored_blocks
from feedmill.formats.contract import (
    BlockSizes,
    Packed,
    Packing,
    PackingRead,
    Piece,
    Scan,
    Statistics,
    Stored,
)
from feedmill.formats.inputs import Input
from feedmill.formats.options import ReadOptions
from feedmill.formats.parquet import int96
from feedmill.formats.parquet.decoder import RowGroupDecoder
from feedmill.formats.parquet.footers import Footer
from feedmill.formats.parquet.places import Places
from feedmill.formats.parquet.row_group import RowGroup
from feedmill.formats.parquet.statistics import bounds_in
from feedmill.formats.stored_index import with_named_index
from feedmill.runtime import parallel

_FILES_A_JOB = 64
# Of so many files, most footers would be pushed out before their rows are read.
_MOST_FOOTERS_KEPT = 1000
_LARGE_ROW_GROUP = 64 << 20
_FEW_WORKERS = 4
_STREAM_BUFFER = 64 << 10
_STORE_BUFFER = 4 << 20
_DAMAGE = (pa.ArrowException, OSError, UnicodeDecodeError)


@dataclass(frozen=True)
class _File:
    input: Input
    footer: Footer = field(default_factory=Footer)
    int96_unit: str = "ns"
    repairs: int96.Repairs | None = None
    promised: tuple[int, int] | None = None
    """The rows and row groups that a manifest gives it."""
    blocks: Sequence[StoredBlock] = ()
    """Of one of our own shards: its row groups."""
    written: pa.Schema | None = None
    """And the types that it was written with."""

    @contextmanager
    def open(self, metadata: pq.FileMetaData | None, buffer: int = 0) -> Iterator[pq.ParquetReader]:
        with self.input.file.open_ranges(()) if metadata else self._tail() as raw:
            try:
                yield self._reader(raw, metadata, buffer)
            except _DAMAGE as error:
                self._blame(error)

    def metadata(self) -> pq.FileMetaData:
        if metadata := self.footer.metadata:
            return metadata
        with self.open(None) as file:
            metadata = file.metadata
        if self.promised and self.promised != (metadata.num_rows, metadata.num_row_groups):
            raise FeedmillError(
                f"{self.input.name} has {counted(metadata.num_rows, 'row')} in "
                f"{counted(metadata.num_row_groups, 'row group')}, and the manifest says "
                f"{self.promised[0]:,} in {self.promised[1]:,}."
                "\nCopy or write the dataset again."
            )
        self.footer.keep(metadata)
        return metadata

    def read(self, group: int, nbytes: int, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        file, large, metadata = self.input.file, nbytes > _LARGE_ROW_GROUP, self.metadata()
        places = self._places(metadata)
        block = self.blocks[group] if self.blocks else None
        wants_all = bool(block) and len(places.leaves(columns)) == metadata.num_columns
        held = self._held(group) if wants_all else None

        def check(is_suspect: bool) -> None:
            """pyarrow knows more encodings than we write, so it may believe a damaged header."""
            if block and not held and (is_suspect or (wants_all and not is_streamed)):
                block.as_stored()

        spans = [] if file.storage.is_local or held else places.spans(group, columns)
        buffer = _STREAM_BUFFER if large and not spans and not held else 0
        # A store's chunks are fetched first, or if they are large, a part of each at a time.
        if is_streamed := sum(map(len, spans)) > _LARGE_ROW_GROUP:
            buffer, spans = max(_STREAM_BUFFER, _LARGE_ROW_GROUP // len(spans)), []
        with held.open() if held else file.open_ranges(spans) as raw:
            try:
                reader = partial(self._reader, raw, metadata, buffer)
                count = metadata.row_group(group).num_rows
                rows = RowGroup(
                    reader, raw, places, group, count, nbytes, large, is_streamed, check
                )
                for batch in rows.batches(columns):
                    repaired = int96.repair(batch, self.repairs) if self.repairs else batch
                    yield _as_written(repaired, self.written)
            except _DAMAGE as error:
                self._blame(error)

    def pack(
        self, group: int, nbytes: int, packing: Packing, rows: range
    ) -> Generator[Packed, None, None]:
        # Many cores do better with the columns of a large one side by side.
        if nbytes > _LARGE_ROW_GROUP and parallel.workers() > _FEW_WORKERS:
            return
        file, places = self.input.file, self._places(metadata := self.metadata())
        found = places.numbers(group, packing, file.size)
        if not found or found.rows != rows.stop:
            return
        wants_all = self.blocks and len(packing.columns) == metadata.num_columns
        held = self._held(group) if wants_all else None
        spans = [] if file.storage.is_local or held else places.spans(group, [*packing.columns])
        if sum(map(len, spans)) > _LARGE_ROW_GROUP:
            return
        with held.open() if held else file.open_ranges(spans) as raw:
            try:
                decoder = RowGroupDecoder(found.rows, found.columns, places.chunks(found, raw))
                yield from decoder.packed(packing, rows)
            except _DAMAGE as error:
                self._blame(error)

    def reading(self, group: int, nbytes: int) -> PackingRead:
        return PackingRead(partial(self.read, group, nbytes), partial(self.pack, group, nbytes))

    def statistics(self, paths: Sequence[Path]) -> dict[Path, Bounds]:
        return bounds_in(metadata := self.metadata(), self._places(metadata), paths)

    def read_int96(self, unit: str, leaf: int) -> Iterator[pa.RecordBatch]:
        buffer = _STREAM_BUFFER if self.input.file.storage.is_local else _STORE_BUFFER
        with replace(self, int96_unit=unit).open(self.metadata(), buffer) as file:
            groups = range(file.num_row_groups)
            yield from file.iter_batches(sizes.MOST_BATCH_ROWS, groups, [leaf], False)

    def _held(self, group: int) -> StoredBlock | None:
        """One of our own blocks, if a read of all its columns is to check it whole.

        Pages have checksums of their own, so on a disk a second sum is not worth its cost. An older
        manifest's checksum covers the footer too.
        """
        block = self.blocks[group]
        is_needless = block.file.has_spans and self.input.file.storage.is_local
        return None if is_needless or block.length > _LARGE_ROW_GROUP else block

    def _tail(self) -> pa.NativeFile:
        if not self.blocks or not (checked := self.blocks[0].file).has_spans:
            return self.input.file.open_tail()
        start, stop = checked.cuts[-2:]
        return pa.BufferReader(checked.read(start, stop - start))

    def _places(self, metadata: pq.FileMetaData) -> Places:
        if not (places := self.footer.places):
            with self.open(metadata) as file:
                places = self.footer.places = Places(file)
            if not self.footer.metadata:
                self.footer.places = None
        return places

    def _reader(
        self, raw: pa.NativeFile, metadata: pq.FileMetaData | None, buffer: int
    ) -> pq.ParquetReader:
        # Not ParquetFile, which spends as long on a list of the columns' names.
        (reader := pq.ParquetReader()).open(
            raw,
            metadata=metadata,
            # Without a buffer, each column of the row group is read whole.
            buffer_size=buffer,
            pre_buffer=False,
            coerce_int96_timestamp_unit=self.int96_unit,
            page_checksum_verification=True,
            arrow_extensions_enabled=True,
        )
        return reader

    def _blame(self, error: Exception) -> NoReturn:
        if isinstance(error, MemoryError):
            raise error
        self.input.file.check_unchanged()
        raise self.input.unreadable("Parquet", error) from error


def _as_written(batch: pa.RecordBatch, written: pa.Schema | None) -> pa.RecordBatch:
    """Parquet lacks some units of time, and a cast to integers would count in the file's."""
    if written is None or (schema := batch.schema).equals(written):
        return batch
    for at, (name, kind) in enumerate(zip(schema.names, schema.types, strict=True)):
        if kind != (own := written.field(name).type) and nested.holds(own, pa.types.is_temporal):
            batch = batch.set_column(at, name, casting.cast(batch.column(at), own, name))
    return batch


def scan(inputs: Sequence[Input], options: ReadOptions) -> list[Scan]:
    storage = inputs[0].file.storage
    scanner = _Scanner(keeps_footers=len(inputs) <= _MOST_FOOTERS_KEPT or not storage.is_local)
    files = list(map(_File, inputs))
    if storage.is_local:
        groups = [files[at : at + _FILES_A_JOB] for at in range(0, len(files), _FILES_A_JOB)]
        scanned = parallel.ordered(lambda group: list(map(scanner.scan, group)), groups)
        found = list(chain.from_iterable(scanned))
    else:
        found = storage.each(scanner.scan, files)
    unit = int96.choose_unit([survey for _, survey in found if survey])
    return [
        scanner.scan(replace(file, int96_unit=unit, repairs=survey.repairs))[0]
        if survey and unit != file.int96_unit
        else scanned
        for file, (scanned, survey) in zip(files, found, strict=True)
    ]


def open_shard(shard: Input, stored: Stored) -> list[Piece]:
    """A row group is a block of the manifest's, so the footer can wait until rows are wanted."""
    file, pieces = _own(shard, stored), []
    for group, block in enumerate(file.blocks):
        nbytes = int(piece_bytes(stored, block.sizes))
        pieces.append(block.piece(nbytes, file.reading(group, nbytes)))
    return pieces


def shard_statistics(shard: Input, stored: Stored) -> Statistics:
    return _own(shard, stored).statistics


def _own(shard: Input, stored: Stored) -> _File:
    blocks = stored_blocks(shard, stored)
    return _File(shard, promised=(stored.rows, len(blocks)), blocks=blocks, written=stored.schema)


def piece_bytes(stored: Stored, blocks: BlockSizes) -> Any:
    return np.maximum(blocks.raw_bytes, 4 * blocks.rows * len(stored.schema))


class _StoredSchema(NamedTuple):
    """A schema as a footer stores it, and what follows from that."""

    tree: str
    notes: tuple[object, ...]
    schema: pa.Schema
    int96_leaves: list[int]
    has_index: bool
    features: bytes | None


class _Scanner:
    """Neighbouring files mostly have one schema, which is then examined and held once."""

    def __init__(self, keeps_footers: bool) -> None:
        self._keeps_footers = keeps_footers
        self._layout: _StoredSchema | None = None
        self._schema = pa.schema([])

    def scan(self, file: _File) -> tuple[Scan, int96.Int96Findings | None]:
        file.input.require_uncompressed("Parquet")
        with file.open(file.footer.metadata) as reader:
            metadata = reader.metadata
            layout = self._layout_of(reader, file.int96_unit)
            found = Scan(layout.schema, _pieces(file, metadata))
        if self._keeps_footers:
            file.footer.keep(metadata)
        if layout.has_index:
            found = with_named_index(found.schema, found.pieces)
        schema = self._schema
        if not schema.equals(found.schema) or features.stated(schema) != layout.features:
            schema = self._schema = found.schema
        leaves = layout.int96_leaves if file.repairs is None else []
        survey = int96.survey(file.input.name, leaves, file.read_int96) if leaves else None
        return Scan(schema, found.pieces, statistics=file.statistics), survey

    def _layout_of(self, reader: pq.ParquetReader, int96_unit: str) -> _StoredSchema:
        # Not metadata.schema, which makes a cycle that keeps the footer until a full collection.
        stored, notes = pq.ParquetSchema(reader.metadata), (reader.metadata.metadata, int96_unit)
        # By its text, since `equals` looks at the leaves alone. The first line is an address.
        tree, last = repr(stored).partition("\n")[2], self._layout
        if last is None or (last.tree, last.notes) != (tree, notes):
            leaves = last.int96_leaves if last and last.tree == tree else _int96_leaves(stored)
            schema = reader.schema_arrow
            has_index = b"pandas" in (schema.metadata or {})
            stated = features.stated(schema)
            last = self._layout = _StoredSchema(tree, notes, schema, leaves, has_index, stated)
        return last


def _int96_leaves(schema: pq.ParquetSchema) -> list[int]:
    return [i for i, leaf in enumerate(schema) if leaf.physical_type == "INT96"]


@dataclass(frozen=True)
class _RowGroups(Sequence[Piece]):
    """Makes each piece on demand. Kept for many files, they would slow the garbage collector."""

    file: _File
    groups: tuple[tuple[int, int, int], ...]
    """Each one's first row, rows and bytes."""

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(chosen := range(len(self.groups))[index], range):
            return [self[number] for number in chosen]
        first_row, rows, nbytes = self.groups[chosen]
        read = self.file.reading(chosen, nbytes)
        return Piece(self.file.input.name, first_row, rows, nbytes, read)


def _pieces(file: _File, metadata: pq.FileMetaData) -> Sequence[Piece]:
    groups, first_row = [], 0
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        # Encodings shrink values well below their size in memory.
        nbytes = max(group.total_byte_size, 4 * group.num_rows * group.num_columns)
        groups.append((first_row, group.num_rows, nbytes))
        first_row += group.num_rows
    # Some old writers leave the total at 0.
    if metadata.num_rows not in (0, first_row):
        raise pa.ArrowInvalid(
            f"it has {counted(metadata.num_rows, 'row')}, and its groups {first_row:,}"
        )
    return _RowGroups(file, tuple(groups))
