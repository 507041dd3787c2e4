"""Writes HDF5 in chunks of whole rows, which are compressed on the pool.

h5py's own chunks cut across rows, so that reading one row means decompressing many chunks.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from feedmill.columns import nested
from feedmill.errors import FeedmillError, quoted
from feedmill.formats import columnar, deflate
from feedmill.formats.contract import CUT, Rows, ShardFile
from feedmill.formats.hdf5 import shards
from feedmill.formats.hdf5.new_file import NewHdf5File
from feedmill.formats.hdf5.pages import PAGE_BYTES
from feedmill.formats.hdf5.values import Hdf5Column, Values, columns_of, h5py, write_chunk
from feedmill.formats.options import WriteOptions
from feedmill.runtime import parallel
from feedmill.storage import Bytes, temporary

_CHUNK_BYTES = 64 << 10
_CHUNKS_A_JOB = 16
# Keeps the indexes of chunks together, in few of the pages that a reader must fetch and check.
_METADATA_BYTES = 32 << 10


class Hdf5Writer(columnar.ColumnarWriter):
    suffix = ".hdf5"
    block_bytes = 8 << 20

    def __init__(self, schema: pa.Schema, options: WriteOptions) -> None:
        super().__init__(schema, options)
        h5py()
        self._columns = [each for field in schema for each in columns_of((field.name,), field.type)]
        _check_names([column.key for column in self._columns])

    def prepare(self, batch: pa.RecordBatch) -> Rows:
        for column in self._columns:
            column.checked(nested.field_at(batch, column.path))
        return super().prepare(batch)

    def seal(self, parts: Sequence[Rows]) -> list[Values]:
        return [
            np.concatenate([each.to_numpy(nested.field_at(part.data, each.path)) for part in parts])
            for each in self._columns
        ]

    def new_shard(self, scratch_folder: str) -> "_Shard":
        return _Shard(self._columns, self._options, scratch_folder)


def _check_names(keys: Sequence[str]) -> None:
    groups = {key[:at] for key in keys for at, letter in enumerate(key) if letter == "/"}
    seen: set[str] = set()
    for key in keys:
        if key in groups or key in seen or "\0" in key or {"", "."} & set(key.split("/")):
            raise FeedmillError(
                f'column {quoted(key)} cannot keep its name in HDF5, where "/" divides groups.\n'
                "Give it another with rename() or --rename."
            )
        seen.add(key)


class _Shard(ShardFile):
    """HDF5 goes back to change what it wrote, so the file is built aside and then copied out."""

    def __init__(self, columns: Sequence[Hdf5Column], options: WriteOptions, folder: str) -> None:
        self._scratch = temporary.unnamed_file(folder)
        # Tracking the columns' order would also stamp the time on the file.
        self._file = NewHdf5File(
            self._scratch.fileno(), track_order=False, meta_block_size=_METADATA_BYTES
        )
        self._columns, self._options = columns, options
        self._datasets: list[_Dataset] = []
        self.piece_rows = shards.piece_rows

    def begin(self) -> Sequence[Bytes]:
        self._datasets = [_Dataset(self._file.root, each, self._options) for each in self._columns]
        return []

    def append(self, block: list[Values]) -> Sequence[Bytes]:
        for dataset, rows in zip(self._datasets, block, strict=True):
            dataset.append(rows)
        self._file.check()
        return []

    def end(self) -> Iterator[Bytes]:
        for dataset in self._datasets:
            dataset.finish()
        self._file.close()
        self._file.check()
        for page in iter(lambda: self._scratch.read(PAGE_BYTES), b""):
            yield from (CUT, page)

    def close(self) -> None:
        with self._scratch:
            self._file.close()


class _Dataset:
    def __init__(self, file: Any, column: Hdf5Column, options: WriteOptions) -> None:
        self._options = options
        self._chunk_rows = max(1, _CHUNK_BYTES // column.row_bytes)
        self._rows = 0
        self._left_over = np.empty((0, *column.row_shape), column.dtype)
        self._dataset = file.create_dataset(
            column.key,
            shape=(0, *column.row_shape),
            maxshape=(None, *column.row_shape),
            chunks=(self._chunk_rows, *column.row_shape),
            dtype=column.dtype,
            compression=options.compression,
            track_times=False,
        )

    def append(self, rows: Values) -> None:
        rows = np.concatenate([self._left_over, rows]) if len(self._left_over) else rows
        whole = len(rows) - len(rows) % self._chunk_rows
        self._write(rows[:whole])
        self._left_over = rows[whole:].copy()

    def finish(self) -> None:
        self._write(self._left_over)

    def _write(self, rows: Values) -> None:
        if not len(rows):
            return
        first, self._rows = self._rows, self._rows + len(rows)
        self._dataset.resize(self._rows, axis=0)
        if rows.dtype == object:
            # Such values live in HDF5's heap, outside the chunks. Not by assignment, where h5py
            # takes lists of one length for another axis.
            self._dataset.write_direct(rows, dest_sel=np.s_[first : self._rows])
            return
        starts = range(0, len(rows), self._chunk_rows)
        jobs = [starts[i : i + _CHUNKS_A_JOB] for i in range(0, len(starts), _CHUNKS_A_JOB)]
        for chunks in parallel.ordered(
            lambda job: [(at, self._chunk(rows, at)) for at in job], jobs
        ):
            for start, chunk in chunks:
                write_chunk(self._dataset, first + start, chunk)

    def _chunk(self, rows: Values, start: int) -> bytes:
        data = rows[start : start + self._chunk_rows].tobytes()
        data = data.ljust(self._chunk_rows * rows[:1].nbytes, b"\0")
        if self._options.compression is None:
            return data
        return deflate.zlib_stream(data, self._options.compression_level)
