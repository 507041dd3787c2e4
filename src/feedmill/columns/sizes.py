"""How many bytes rows take in memory, for cutting batches, row groups and shards."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

import numpy as np
import pyarrow as pa

from feedmill import _native
from feedmill.columns import hidden, nested, picking
from feedmill.columns.nested import Offsets
from feedmill.errors import FeedmillError

T = TypeVar("T")

BATCH_BYTES = 2 << 20
"""What readers aim for: large enough to hide Python, small enough to stay in the CPU's cache."""

PIECE_BYTES = 8 << 20
"""What readers aim for where the format lets them choose their pieces."""

MOST_BATCH_ROWS = 1 << 16

# Below this, the cost of a call for each column outweighs the cache.
_LEAST_BYTES_A_COLUMN = 160 << 10

# Those of a string's offset and validity. By the type's id, since some types cannot be hashed.
_STRING_BITS = {pa.string().id: 33, pa.binary().id: 33}
_STRING_BITS |= {pa.large_string().id: 65, pa.large_binary().id: 65}


def batch_bytes(columns: int) -> int:
    """It grows with the columns, or the calls for each would take time as their square."""
    usual = min(max(BATCH_BYTES, columns * _LEAST_BYTES_A_COLUMN), 8 * BATCH_BYTES)
    return min(max(usual, columns * _LEAST_BYTES_A_COLUMN // 20), 64 * BATCH_BYTES)


def batch_rows(rows: int, nbytes: int, columns: int) -> int:
    """How many rows make a batch, where `rows` of them take `nbytes`."""
    return max(1, min(MOST_BATCH_ROWS, batch_bytes(columns) * rows // max(1, nbytes)))


def cuts(running: Offsets, most: int) -> list[int]:
    """Where to cut items, given their running bytes, so that no run of several passes `most`."""
    found = [0]
    while (start := found[-1]) < len(running) - 1:
        fit = int(np.searchsorted(running, running[start] + most, side="right")) - 1
        found.append(max(fit, start + 1))
    return found


def sliced(batch: pa.RecordBatch, slack: int = 1, added: int = 0) -> Iterator[pa.RecordBatch]:
    """A batch as batches of a useful size. One of up to `slack` times that size stays whole.

    Each row counts for `added` bytes more than it takes.
    """
    rows = batch_rows(len(batch), nbytes(batch) + added * len(batch), batch.num_columns)
    if len(batch) <= slack * rows:
        yield from [batch] if len(batch) else []
        return
    for start in range(0, len(batch), rows):
        # Each is measured in turn, since a few rows may hold most of the bytes.
        yield from sliced(batch.slice(start, rows), 2, added)


def concatenated(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else _joined(pa.concat_batches, batches)


def combined(table: pa.Table) -> pa.Table:
    def join(batches: Sequence[pa.RecordBatch]) -> pa.Table:
        return pa.Table.from_batches(batches, table.schema).combine_chunks()

    return _joined(join, table.to_batches())


def unified(table: pa.Table) -> pa.Table:
    """With one dictionary for all of a column's chunks. Raises ArrowException if none can be."""

    def unsliced(column: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_dictionary(column.type) or not nested.has_dictionary(column.type):
            return column
        # Arrow writes outside its buffer for a sliced dictionary within a struct or a list.
        return pa.chunked_array([pa.concat_arrays([each]) for each in column.chunks], column.type)

    copied = pa.Table.from_arrays(list(map(unsliced, table.columns)), schema=table.schema)
    return copied.unify_dictionaries()


def _joined(join: Callable[[Sequence[pa.RecordBatch]], T], batches: Sequence[pa.RecordBatch]) -> T:
    with suppress(pa.ArrowInvalid):
        return join(batches)
    try:
        # Perhaps a dictionary holds a null.
        return join(
            [
                pa.record_batch([*map(hidden.cleared, each.columns)], schema=each.schema)
                for each in batches
            ]
        )
    except pa.ArrowException as error:
        raise FeedmillError(
            f"rows cannot be joined into one batch: {str(error).rstrip('.')}.\n"
            "Cast long strings to large_string, and dictionaries to their values."
        ) from error


class RowSizes:
    """Measures the rows of many batches of one schema. A row's size depends on that row alone."""

    def __init__(self, schema: pa.Schema) -> None:
        self._fixed_bits = 0
        self._strings: list[int] = []
        self._others: list[int] = []
        for index, kind in enumerate(schema.types):
            if kind.id in _STRING_BITS:
                self._fixed_bits += _STRING_BITS[kind.id]
                self._strings.append(index)
            elif pa.types.is_primitive(kind) and not pa.types.is_null(kind):
                self._fixed_bits += kind.bit_width + 1
            else:
                self._others.append(index)

    def offsets(self, batch: pa.RecordBatch) -> Offsets:
        """Running bytes of the rows."""
        if not self._strings and not self._others:
            size = (self._fixed_bits + 7) // 8
            return np.arange(len(batch) + 1, dtype=np.int64) * size
        bits = np.full(len(batch), self._fixed_bits + 7, np.int64)
        if self._strings:
            _native.add_string_bits(batch.select(self._strings), bits.data)
        for index in self._others:
            bits += _bits(batch.column(index))
        return nested.offsets_of(bits >> 3)


def row_offsets(batch: pa.RecordBatch) -> Offsets:
    return RowSizes(batch.schema).offsets(batch)


def _bits(array: pa.Array) -> Offsets | int:
    """Each value's bits, with its validity bit. A dictionary counts as the values it stands for."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return _bits(array.storage)
    if pa.types.is_dictionary(kind):
        entries = _bits(array.dictionary) if len(array.dictionary) else 0
        if not isinstance(entries, int):
            entries = picking.take(pa.array(entries), array.indices).fill_null(0).to_numpy()
        return entries + int(kind.index_type.bit_width)
    if pa.types.is_struct(kind):
        return sum((_bits(field) for field in nested.fields_of(array)), start=1)
    if nested.has_items(kind):
        offsets, items = nested.list_parts(array)
        each = _bits(items)
        if isinstance(each, int) and pa.types.is_fixed_size_list(kind):
            return each * int(kind.list_size) + 33
        running = offsets * each if isinstance(each, int) else nested.offsets_of(each)[offsets]
        return np.diff(running) + (65 if pa.types.is_large_list(kind) else 33)
    if kind.id in _STRING_BITS:
        bits = np.full(len(array), _STRING_BITS[kind.id], np.int64)
        _native.add_string_bits(pa.RecordBatch.from_arrays([array], [""]), bits.data)
        return bits
    if pa.types.is_null(kind) or pa.types.is_union(kind):
        return 64
    return int(kind.bit_width) + 1


def nbytes(data: pa.RecordBatch | pa.Table) -> int:
    """About what the rows take, without the parts of buffers that a slice leaves out."""
    try:
        return int(data.nbytes)
    except pa.ArrowException:
        return int(data.get_total_buffer_size())
