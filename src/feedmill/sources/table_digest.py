"""A digest of a table's values that does not depend on its chunks, or on its columns' order.

Manifests hold it, so it must not change.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from feedmill.columns import content, nested, picking, row_hashes
from feedmill.columns.buffers import bytes_of
from feedmill.formats.contract import Piece
from feedmill.runtime import parallel

# The rows are cut into blocks by their number alone, and blocks are hashed in parallel.
_MOST_BLOCKS = 16
_LEAST_BLOCK_ROWS = 8192


class TableDigest(NamedTuple):
    values: str
    layout: str
    """Of what else decides a write's bytes: the pieces, and the dictionaries."""


def digest(pieces: Sequence[Piece], columns: list[str]) -> TableDigest:
    starts = [0, *accumulate(piece.rows for piece in pieces)]
    rows = max(_LEAST_BLOCK_ROWS, -(-starts[-1] // _MOST_BLOCKS))
    work = partial(_blocks_from, pieces, starts, rows, columns)
    values = hashlib.sha256(repr((starts[-1], sorted(columns))).encode())
    layout = hashlib.sha256(repr([(piece.rows, piece.nbytes) for piece in pieces]).encode())
    for blocks in parallel.ordered(work, range(len(pieces))):
        for block in blocks:
            values.update(block.digest())
            layout.update(block.dictionaries.digest())
    return TableDigest(values.hexdigest(), layout.hexdigest())


def _blocks_from(
    pieces: Sequence[Piece], starts: list[int], rows: int, columns: list[str], piece: int
) -> list["_Block"]:
    """Those that start in this piece. The last may run on into the next ones."""
    first, stop = (min(-(-at // rows) * rows, starts[-1]) for at in starts[piece : piece + 2])
    blocks = [_Block() for _ in range(first, stop, rows)]
    at = starts[piece]
    for batch in _batches(pieces, piece, columns) if blocks else ():
        end = at + len(batch)
        for start in range(max(first, at // rows * rows), min(stop, end), rows):
            own = batch[max(0, start - at) : start + rows - at]
            for name in columns:
                blocks[(start - first) // rows].add((name,), own.column(name))
        if (at := end) >= stop:
            break
    return blocks


def _batches(pieces: Sequence[Piece], first: int, columns: list[str]) -> Iterator[pa.RecordBatch]:
    for number in range(first, len(pieces)):
        yield from pieces[number].read(columns)


class _Block:
    """Each kind of buffer of each field goes into a hash of its own, so no cut shows."""

    def __init__(self) -> None:
        self._hashes = defaultdict[tuple[str, ...], "hashlib._Hash"](hashlib.sha256)
        self._counts = defaultdict[tuple[str, ...], int](int)
        self._last_dictionary: dict[tuple[str, ...], pa.Array] = {}
        self.dictionaries = hashlib.sha256()

    def digest(self) -> bytes:
        found = sorted((path, each.hexdigest()) for path, each in self._hashes.items())
        return hashlib.sha256(repr(found).encode()).digest()

    def add(self, path: tuple[str, ...], array: pa.Array) -> None:
        if pa.types.is_dictionary(array.type):
            self._note(path, array.dictionary)
        array = nested.unwrapped(array)
        kind, nulls = array.type, np.zeros(0, np.intp)
        if array.null_count:
            nulls = np.flatnonzero(_is_null(array))
            self._update(path, "nulls", (nulls + self._counts[path]).astype(np.uint32))
        self._counts[path] += len(array)
        if not len(array) or pa.types.is_null(kind):
            return
        # Whatever lies under a null counts as zero, or as empty.
        if pa.types.is_struct(kind):
            present = picking.where(array, array.is_valid()) if len(nulls) else array
            for name, field in zip(kind.names, nested.fields_of(present), strict=True):
                self.add((*path, name), field)
        elif nested.has_items(kind):
            offsets, items = nested.list_parts(array)
            self._update(path, "lengths", np.diff(offsets))
            self.add((*path, ""), items)
        elif pa.types.is_union(kind):
            self._update(path, "values", row_hashes.of_columns([array]))
        elif kind.num_buffers == 3:
            offsets, text = bytes_of(array)
            lengths = np.diff(offsets).astype(np.uint32)
            if lengths[nulls].any():
                lengths[nulls], text = 0, bytes_of(array.drop_null())[1]
            self._update(path, "lengths", lengths)
            self._update(path, "values", text)
        elif pa.types.is_boolean(kind):
            self._update(path, "values", content.of_fixed_width(array.fill_null(False)))
        elif kind.byte_width:
            values = np.frombuffer(content.of_fixed_width(array), f"V{kind.byte_width}")
            if len(nulls):
                (values := values.copy()).put(nulls, np.zeros(1, values.dtype))
            self._update(path, "values", values)

    def _update(self, path: tuple[str, ...], kind: str, data: object) -> None:
        self._hashes[*path, kind].update(data)  # type: ignore[arg-type]

    def _note(self, path: tuple[str, ...], entries: pa.Array) -> None:
        last = self._last_dictionary.get(path)
        if last is None or not last.equals(entries):
            self._last_dictionary[path] = entries
            self.dictionaries.update(row_hashes.of_columns([entries]).tobytes())


def _is_null(array: pa.Array) -> npt.NDArray[np.bool_]:
    if (validity := array.buffers()[0]) is None:
        return np.ones(len(array), np.bool_)
    first, skipped = divmod(array.offset, 8)
    stored = np.frombuffer(validity, np.uint8)[first:]
    bits = np.unpackbits(stored, count=skipped + len(array), bitorder="little")
    return ~bits[skipped:].view(np.bool_)
