"""Reads our own HDF5 shards. libhdf5 sees only bytes that have been checked.

It is asked once where a column's chunks are. Those of numbers are then read without it, and so
without its lock. Strings and lists live in its heap, and are left to it.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedmill.columns import nested
from feedmill.errors import FeedmillError, RowError, counted
from feedmill.formats import deflate
from feedmill.formats.checksums import RESTORE, CheckedFile
from feedmill.formats.contract import Piece, Stored
from feedmill.formats.hdf5 import reader, values
from feedmill.formats.hdf5.pages import PAGE_BYTES, Pages
from feedmill.formats.inputs import Input


def open_shard(shard: Input, stored: Stored) -> list[Piece]:
    width = _width(stored.rows, stored.raw_bytes)
    return reader.pieces(shard, stored.rows, width, 1, _Shard(shard, stored).read)


def piece_rows(rows: int, raw_bytes: int) -> int:
    return reader.piece_rows(_width(rows, raw_bytes), 1)


def _width(rows: int, raw_bytes: int) -> int:
    return max(1, raw_bytes // max(1, rows))


class _Chunks(NamedTuple):
    """A dataset of values of one size, in chunks of whole rows."""

    dtype: np.dtype[Any]
    rows: int
    """In each chunk."""
    row_bytes: int
    is_deflated: bool
    places: values.Values
    """Each chunk's offset and size in the file."""

    def read(self, pages: Pages, span: range) -> values.Values:
        size, start = self.rows * self.row_bytes, span.start * self.row_bytes
        out = np.frombuffer(pa.allocate_buffer(len(span) * self.row_bytes), np.uint8)
        skip, done = start % size, 0
        for offset, length in self.places[start // size : -(-span.stop // self.rows)].tolist():
            wanted = min(size - skip, len(out) - done)
            if self.is_deflated:
                chunk = deflate.fast_zlib.decompress(b"".join(pages.parts(offset, offset + length)))
                parts = [memoryview(chunk)[skip : skip + wanted]]
            else:
                parts = list(pages.parts(offset + skip, offset + skip + wanted))
            for part in parts:
                out[done : done + len(part)] = part
                done += len(part)
            skip = 0
        if done != len(out):
            raise OSError("a chunk is too short")
        return out.view(self.dtype)


class _Shard:
    def __init__(self, source: Input, stored: Stored) -> None:
        self._source, self._schema, self._rows = source, stored.schema, stored.rows
        self._file = CheckedFile(source.file, stored, PAGE_BYTES)
        self._chunks: dict[str, _Chunks | None] = {}

    def read(self, span: range, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        if not self._file.has_spans and self._source.file.storage.is_local:
            # libhdf5 can crash or spin on damage, so the verdict must not wait for the last piece.
            self._file.check()
        fields = list(map(self._schema.field, columns))
        keys = [key for field in fields for key in _keys(field.name, field.type)]
        pages = Pages(self._source.file, partial(self._file.read, rows=span))
        try:
            flat = self._from_heap([key for key in keys if not self._chunks.get(key)], pages, span)
            for key in keys:
                if key not in flat and (chunks := self._chunks[key]):
                    flat[key] = values.flat_to_arrow(chunks.read(pages, span), chunks.dtype)
            arrays = [_column(flat, field.name, field.type, len(span)) for field in fields]
        except RowError as error:
            raise error.at(self._source.name, span.start + error.row) from error.__cause__
        except (OSError, ValueError, deflate.FAST_ERROR) as error:
            raise self._source.damaged(error) from error
        yield pa.RecordBatch.from_arrays(arrays, list(columns))

    def _from_heap(self, keys: Sequence[str], pages: Pages, span: range) -> dict[str, pa.Array]:
        """Reads those that need libhdf5, and notes where the chunks of the others are."""
        if not keys:
            return {}
        found = {}
        with reader.opened(self._source, pages) as file:
            for key in keys:
                if len(dataset := file[key]) != self._rows:
                    raise FeedmillError(
                        f"{self._source.name} has {counted(len(dataset), 'row')}, and the manifest "
                        f"says {self._rows:,}.\n{RESTORE}"
                    )
                if key not in self._chunks:
                    self._chunks[key] = _chunks_of(dataset)
                if self._chunks[key] is None:
                    data = dataset[span.start : span.stop].reshape(-1)
                    found[key] = values.flat_to_arrow(data, dataset.dtype)
        return found


def _chunks_of(dataset: Any) -> _Chunks | None:
    # h5py has no chunk_iter where it was built against an old HDF5.
    if dataset.dtype == object or not hasattr(dataset.id, "chunk_iter"):
        return None
    found: list[Any] = []
    with values.h5py()._objects.phil:
        dataset.id.chunk_iter(found.append)
    rows, found = dataset.chunks[0], sorted(found)
    if [each.chunk_offset[0] for each in found] != list(range(0, len(dataset), rows)):
        raise OSError("chunks are missing")
    places = np.array([(each.byte_offset, each.size) for each in found], np.uint64)
    row_bytes = math.prod(dataset.shape[1:]) * dataset.dtype.itemsize
    return _Chunks(dataset.dtype, rows, row_bytes, dataset.compression is not None, places)


def _keys(key: str, kind: pa.DataType) -> list[str]:
    """A struct is a group, with a dataset for each field."""
    if not pa.types.is_struct(plain := nested.unwrapped_type(kind)):
        return [key]
    return [each for field in plain for each in _keys(f"{key}/{field.name}", field.type)]


def _column(flat: Mapping[str, pa.Array], key: str, kind: pa.DataType, rows: int) -> pa.Array:
    if not pa.types.is_struct(plain := nested.unwrapped_type(kind)):
        return values.shaped(flat[key], kind, rows)
    fields = [_column(flat, f"{key}/{field.name}", field.type, rows) for field in plain]
    return pa.StructArray.from_arrays(fields, fields=list(plain))
