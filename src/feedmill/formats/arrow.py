"""Arrow IPC. It is read as a file or a stream, and written as a file."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from feedmill.columns import invalid, nested, sizes
from feedmill.errors import FeedmillError, listed
from feedmill.formats import columnar
from feedmill.formats.byte_rows import StoredBlock, stored_blocks
from feedmill.formats.contract import CUT, BlockSizes, Format, Piece, Rows, Scan, ShardFile, Stored
from feedmill.formats.inputs import Input
from feedmill.formats.options import ReadOptions, WriteOptions
from feedmill.formats.stored_index import with_named_index
from feedmill.runtime import arrow_threads, parallel
from feedmill.storage import Bytes, reason

_FILE_MAGIC = b"ARROW1\0\0"
_CONTINUATION = b"\xff\xff\xff\xff"
_END_OF_STREAM = _CONTINUATION + bytes(4)


@dataclass
class _Run:
    """Neighbouring record batches: by number in a file, and by byte offset in a stream."""

    start: int
    first_row: int
    batches: int = 0
    rows: int = 0
    nbytes: int = 0


@contextmanager
def _reading(source: Input, *, mapped: bool) -> Iterator[pa.NativeFile]:
    """Mapped, a batch costs only the pages that are touched, so a scan reads little."""
    source.require_uncompressed("Arrow")
    with _blamed(source), source.file.open(mapped=mapped) as file:
        yield file


@contextmanager
def _blamed(source: Input) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise source.unreadable("Arrow", error) from error


def _open_file(file: pa.NativeFile) -> pa.RecordBatchFileReader:
    return pa.ipc.open_file(file, options=_read_options())


def _open_stream(stream: pa.NativeFile | bytes) -> pa.RecordBatchStreamReader:
    return pa.ipc.open_stream(stream, options=_read_options())


def _read_options() -> pa.ipc.IpcReadOptions:
    return pa.ipc.IpcReadOptions(use_threads=arrow_threads.are_usable())


def _scan(inputs: Sequence[Input], options: ReadOptions) -> list[Scan]:
    return list(parallel.ordered(_scan_one, inputs))


def _open_shard(shard: Input, stored: Stored) -> Sequence[Piece]:
    schema = None if any(map(nested.has_dictionary, stored.schema.types)) else stored.schema
    read = partial(_read_block, schema, stored.compression is not None)
    return [
        block.piece(_piece_bytes(stored, block.sizes), partial(read, block, number))
        for number, block in enumerate(stored_blocks(shard, stored))
    ]


def _piece_bytes(stored: Stored, blocks: BlockSizes) -> Any:
    return blocks.raw_bytes_by_rows


def _read_block(
    schema: pa.Schema | None,
    is_compressed: bool,
    block: StoredBlock,
    number: int,
    columns: Sequence[str],
) -> Iterator[pa.RecordBatch]:
    """Given a schema, in one request. Without, the footer leads to the file's dictionaries."""
    with _blamed(block.input):
        if schema is None:
            with block.open() as file:
                batch = _open_file(file).get_batch(number)
        else:
            messages = pa.ipc.MessageReader.open_stream(
                block.as_stored()[0 if block.offset else len(_FILE_MAGIC) :]
            )
            # A shard's first block starts with its schema.
            found = next((each for each in messages if each.type == "record batch"), None)
            if found is None:
                raise pa.ArrowInvalid("a block holds no rows")
            if is_compressed and not arrow_threads.are_usable():
                # It costs a copy, but only a reader can be told to unpack on this thread.
                stream = b"".join([schema.serialize(), found.serialize()])
                batch = _open_stream(stream).read_next_batch()
            else:
                batch = pa.ipc.read_record_batch(found, schema)
        yield _validated(batch, columns)


def _scan_one(source: Input) -> Scan:
    with _reading(source, mapped=True) as file:
        is_file = file.read(len(_FILE_MAGIC)) == _FILE_MAGIC
        file.seek(0)
        reader = _open_file(file) if is_file else _open_stream(file)
        # In a stream, a batch needs the dictionaries that came before it.
        divisible = is_file or not any(map(nested.has_dictionary, reader.schema.types))
        runs: list[_Run] = []
        start, row = 0 if is_file else file.tell(), 0
        for batch in _file_batches(reader) if is_file else reader:
            nbytes = batch.get_total_buffer_size()
            if not runs or (divisible and runs[-1].nbytes + nbytes > sizes.PIECE_BYTES):
                runs.append(_Run(start, row))
            runs[-1].batches += 1
            runs[-1].rows += len(batch)
            runs[-1].nbytes += nbytes
            row += len(batch)
            start = start + 1 if is_file else file.tell()
        if not is_file:
            _check_stream_end(source, file, start)
        read = partial(_read, source, is_file)
        pieces = [Piece(source.name, r.first_row, r.rows, r.nbytes, partial(read, r)) for r in runs]
        return with_named_index(reader.schema, pieces)


def _check_stream_end(source: Input, file: pa.NativeFile, last_batch_end: int) -> None:
    file.seek(last_batch_end)
    if file.read(len(_END_OF_STREAM) + 1) not in (_END_OF_STREAM, bytes(4)):
        raise FeedmillError(
            f"{source.name} does not end where its Arrow stream does, so rows may be missing.\n"
            "Copy it again, or close its writer before reading it."
        )


def _read(
    source: Input, is_file: bool, run: _Run, columns: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    # One batch can be a whole table, and mapping it is the only way to read a part.
    with _reading(source, mapped=run.nbytes > 8 * sizes.PIECE_BYTES * run.batches) as file:
        if is_file:
            batches = _file_batches(_open_file(file), run.start)
        else:
            batches = _open_stream(file)
            file.seek(run.start)
        for _, batch in zip(range(run.batches), batches, strict=False):
            yield _validated(batch, columns)


def _validated(batch: pa.RecordBatch, columns: Sequence[str]) -> pa.RecordBatch:
    batch = batch.select(columns)
    # IPC has no checksums, and a bad offset would lead a kernel outside its buffer.
    batch.validate(full=True)
    return batch


def _file_batches(reader: pa.RecordBatchFileReader, start: int = 0) -> Iterator[pa.RecordBatch]:
    return map(reader.get_batch, range(start, reader.num_record_batches))


class _Writer(columnar.ColumnarWriter):
    suffix = ".arrow"
    block_bytes = sizes.PIECE_BYTES

    def needs_check(self, kind: pa.DataType) -> bool:
        # Reading takes an invalid value for damage, so none may be written.
        return nested.is_text(kind) or invalid.is_possible(kind)

    def seal(self, parts: Sequence[Rows]) -> object:
        if len(parts) > 1:
            return super().seal(parts)
        # A copy, since Arrow pads a slice with whatever follows it in memory.
        return pa.Table.from_batches([pa.concat_batches([parts[0].data])])

    def new_shard(self, scratch_folder: str) -> "_Shard":
        return _Shard(self._schema, self._options)


class _Collector(io.RawIOBase):
    """A file that keeps what Arrow writes to it, without a copy, until it is drained."""

    def __init__(self) -> None:
        self._buffers: list[Bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Bytes) -> int:  # type: ignore[override]
        self._buffers.append(data)
        return len(data)

    def drain(self) -> list[Bytes]:
        buffers, self._buffers = self._buffers, []
        return buffers


class _Shard(ShardFile):
    def __init__(self, schema: pa.Schema, options: WriteOptions) -> None:
        codec = options.compression and pa.Codec(options.compression, options.compression_level)
        ipc_options = pa.ipc.IpcWriteOptions(
            compression=codec, emit_dictionary_deltas=True, use_threads=arrow_threads.are_usable()
        )
        self._collector = _Collector()
        self._writer = pa.ipc.new_file(self._collector, schema, options=ipc_options)
        self._encoded = [field.name for field in schema if nested.has_dictionary(field.type)]
        self._previous: pa.Table | None = None

    def append(self, table: pa.Table) -> Sequence[Bytes]:
        if self._encoded and self._previous is not None:
            # A file's dictionaries may grow, but never change.
            table = pa.concat_tables([self._previous, table])
            try:
                table = sizes.unified(table).slice(1)
            except pa.ArrowException as error:
                raise FeedmillError(
                    f"the dictionaries of {listed(self._encoded)} cannot be merged for one Arrow "
                    f"file: {reason(error)}.\nCast them to plain values, or write Parquet."
                ) from error
        self._previous = table.slice(0, 1)
        self._writer.write_table(table)
        buffers = self._collector.drain()
        if self._encoded:
            # Every piece reads the dictionaries, which come before the block's last message.
            marks = (at for at, each in enumerate(buffers) if each == _CONTINUATION)
            buffers.insert(max(marks, default=0), CUT)
        return buffers

    def end(self) -> Sequence[Bytes]:
        self._writer.close()
        return self._collector.drain()


def _recognises(head: bytes) -> bool:
    return head.startswith((_FILE_MAGIC, _CONTINUATION))


FORMAT = Format(
    name="arrow",
    suffixes=(".arrow", ".feather", ".ipc", ".arrows"),
    scan=_scan,
    open_shard=_open_shard,
    piece_bytes=_piece_bytes,
    writer=_Writer,
    recognises=_recognises,
    compressions={None: range(0), "zstd": range(1, 23), "lz4": range(1, 13)},
)
