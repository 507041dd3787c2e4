"""Rows in the form that is quickest to fetch at random, and the batches made from them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from feedmill import _native
from feedmill.errors import RowError
from feedmill.formats.contract import Packing
from feedmill.tensors import forms, numbers
from feedmill.tensors.layout import BatchLayout, flattened
from feedmill.tensors.numbers import DType

_APART_BYTES = 480 << 10

# By numpy's kind and size. A float16 reaches the kernel as an int16.
_ARROW_LETTERS = {
    "b": {1: "b"},
    "i": {1: "c", 2: "s", 4: "i", 8: "l"},
    "u": {1: "C", 2: "S", 4: "I", 8: "L"},
    "f": {2: "s", 4: "f", 8: "g"},
}


class RowBlock(NamedTuple):
    records: _native.Memory | pa.Buffer
    """The layout's groups, a row at a time."""
    widths: list[int]
    """The bytes of a value in each group."""
    ragged: Sequence[tuple[Any, Any]]


class Run(NamedTuple):
    """Rows `start` up to `stop` of a RowBlock, or in a stream, tokens of a block of those."""

    block: Any
    start: int
    stop: int

    @property
    def rows(self) -> int:
        return self.stop - self.start


class Picks(NamedTuple):
    """Rows to fetch, and their places in the batches: `first`, `first + step`, and so on."""

    source: _native.Rows
    order: npt.NDArray[np.uint32 | np.int64] | None
    """The rows' numbers. None stands for 0, 1, 2 and so on."""
    part: range
    """Of `order`."""
    first: int = 0
    step: int = 1

    def rows(self) -> npt.NDArray[np.int64]:
        rows = np.arange(self.part.start, self.part.stop, self.part.step, dtype=np.int64)
        return rows if self.order is None else self.order[rows].astype(np.int64)


class Gathered(NamedTuple):
    """A batch's buffers, before they become arrays or tensors. It shares none with another."""

    layout: BatchLayout
    rows: int
    matrices: list[Any]
    """A `_native.Memory` for each of the layout's groups."""
    rest: dict[str, Any]
    """The columns that are in none."""

    def arrays(self) -> Any:
        found = dict(self.rest)
        for group, matrix in zip(self.layout.groups, self.matrices, strict=True):
            if group.key is None:
                columns = np.ndarray((len(group.columns), self.rows), group.dtype, matrix)
                found.update(zip(group.columns, columns, strict=True))
            else:
                found[group.key] = np.ndarray((self.rows, len(group.columns)), group.dtype, matrix)
        return self.layout.arranged(found)


class BlockPacker:
    """Packs Arrow's batches into blocks, and gathers rows from them. It may run on many threads."""

    def __init__(self, schema: pa.Schema, layout: BatchLayout, *, apart: bool = False) -> None:
        """`apart` is for blocks that go at different times: they are small, and share no slab."""
        self.layout, self._apart = layout, apart
        self.record_bytes = sum(
            len(group.columns) * group.dtype.itemsize for group in layout.groups
        )
        self._most_rows = _APART_BYTES // max(1, self.record_bytes) + 1 if apart else None
        self._has_structs = schema.names != layout.schema.names
        self._shapes = [
            (len(g.columns), g.dtype.itemsize, g.key is not None) for g in layout.groups
        ]
        self._ragged_count = sum(form.buffer_count for form in layout.forms.values())
        # Columns that the kernel cannot read as they are, which are converted and appended.
        self._unusual: list[tuple[str, DType]] = []
        self._wanted = [
            (
                letter_of(group.dtype),
                [self._index(name, group.dtype) for name in group.columns],
            )
            for group in layout.groups
        ]

    def pack(self, batch: pa.RecordBatch) -> Run:
        """Raises RowError for a null or a value that would change."""
        if self._has_structs:
            batch = flattened(batch)
        ragged = [
            buffer
            for name, form in self.layout.forms.items()
            for buffer in forms.split(form, batch.column(name))
        ]
        try:
            records, widths = _native.pack_rows(self._for_kernel(batch), self._wanted, self._apart)
        except _native.NumberFault as fault:
            group, (column, row) = self.layout.groups[fault.args[0]], fault.args[1:]
            name = group.columns[column]
            raise numbers.fault(batch.column(name), row, name, group.dtype) from None
        return Run(RowBlock(records, widths, ragged), 0, len(batch))

    def blocks(self, batch: pa.RecordBatch) -> list[Run]:
        """As `pack`, in as many blocks as it takes."""
        if not self._most_rows or len(batch) <= self._most_rows:
            return [self.pack(batch)]
        runs = []
        for start in range(0, len(batch), self._most_rows):
            try:
                runs.append(self.pack(batch.slice(start, self._most_rows)))
            except RowError as error:
                raise RowError(start + error.row, error.problem) from None
        return runs

    def joined(self, runs: Sequence[Run]) -> _native.Rows:
        """The runs' rows, numbered from 0. Nothing is copied."""
        return _native.Rows(self._shapes, self._ragged_count, runs)

    def packing(self, origins: Sequence[str | None]) -> Packing | None:
        """For a reader that packs by itself, given each column's name there, if it has one."""
        if self._apart or self._has_structs or self._unusual or self.layout.forms:
            return None
        kinds = zip(origins, self.layout.schema.types, strict=True)
        columns = {name: kind for name, kind in kinds if name is not None}
        return Packing(columns, self._wanted) if len(columns) == len(origins) else None

    def gather(self, picks: Sequence[Picks], counts: Sequence[int]) -> list[Gathered]:
        """Batches of so many rows, whose places count on from one to the next."""
        groups, found = len(self.layout.groups), []
        for buffers, count in zip(_native.gather_rows(picks, counts), counts, strict=True):
            ragged = iter(buffers[groups:])
            rest = {name: form.join(ragged, count) for name, form in self.layout.forms.items()}
            found.append(Gathered(self.layout, count, buffers[:groups], rest))
        return found

    def arrays(self, source: _native.Rows, rows: npt.NDArray[np.int64]) -> Any:
        """One batch of numpy's."""
        return self.gather([Picks(source, rows, range(len(rows)))], [len(rows)])[0].arrays()

    def _index(self, name: str, dtype: DType) -> int:
        schema = self.layout.schema
        kind = schema.field(name).type
        is_plain = pa.types.is_integer(kind) or kind in (pa.bool_(), pa.float32(), pa.float64())
        if is_plain and dtype != np.float16:
            return int(schema.get_field_index(name))
        self._unusual.append((name, dtype))
        return len(schema) + len(self._unusual) - 1

    def _for_kernel(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if not self._unusual:
            return batch
        arrays = batch.columns
        for name, dtype in self._unusual:
            array = numbers.plain(batch.column(name))
            if dtype == np.float16:
                array = numbers.half_bits(array, name)
            arrays.append(array.cast(pa.float32()) if array.type == pa.float16() else array)
        return pa.RecordBatch.from_arrays(arrays, [""] * len(arrays))


def letter_of(dtype: DType) -> str:
    return _ARROW_LETTERS[dtype.kind][dtype.itemsize]


def nbytes(run: Run) -> int:
    """What a whole block's ragged buffers take."""
    return sum(int(offsets[-1] - offsets[0]) + offsets.nbytes for _, offsets in run.block.ragged)
