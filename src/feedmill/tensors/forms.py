"""Columns that are not one number a row: lists, tensors and strings, to any depth.

Such a column is split into ragged buffers: flat arrays of values or lengths, in which each row owns
one run. Fetching rows is then the same copy of runs for every type, and `join` undoes the split.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from feedmill.columns import invalid, nested, picking
from feedmill.columns.buffers import bytes_of
from feedmill.columns.nested import Offsets
from feedmill.errors import RowError, UsageError, how_to_drop, how_to_set, quoted, shown
from feedmill.runtime import warning_counts
from feedmill.tensors import numbers
from feedmill.tensors.numbers import Array, DType
from feedmill.tensors.pad import Pad
from feedmill.tensors.ragged import Ragged

Form: TypeAlias = "_Number | _Bytes | _Fixed | _List"
RaggedBuffer = tuple[Array, Offsets]
"""A flat array, and where each row's run starts in its bytes."""


class EncodedImages(NamedTuple):
    """Stands in a batch for the tensor that they are yet to be decoded to."""

    column: str
    array: pa.Array


def form_of_images(column: str, kind: pa.DataType) -> Form:
    if nested.is_list(kind := nested.unwrapped_type(kind)):
        return _List(column, form_of_images(column, kind.value_type), None, takes_nulls=True)
    return _Bytes(column, pa.large_binary(), is_images=True)


def form_of(column: str, kind: pa.DataType, pad: Pad | None = None) -> Form:
    form = _form(column, kind, pad)
    if pad is not None and not _has_list(form):
        raise UsageError(
            f"column {quoted(column)} is {kind}, not a list of varying length.\n"
            "Leave it out of pad."
        )
    return form


def split(form: Form, array: pa.Array) -> list[RaggedBuffer]:
    return list(form.split(array, np.arange(len(array) + 1, dtype=np.int64)))


def widened(form: Form, values: Any, axis: int = 1) -> Any:
    """A batch of the column, with one more pad wherever its width may differ between batches."""
    if isinstance(form, _Fixed):
        return widened(form.items, values, axis + len(form.shape))
    if not isinstance(form, _List) or form.pad is None:
        return values
    if form.pad.length is None:
        edge = np.full((*values.shape[:axis], 1, *values.shape[axis + 1 :]), form.pad.value)
        parts = (edge, values) if form.pad.side == "left" else (values, edge)
        values = np.concatenate(parts, axis, dtype=values.dtype, casting="unsafe")
    return widened(form.items, values, axis + 1)


def _form(column: str, kind: pa.DataType, pad: Pad | None) -> Form:
    inner = nested.unwrapped_type(kind)
    if (dtype := numbers.dtype_of(kind)) is not None:
        if pad is not None:
            _check_pad(column, dtype, pad.value)
        return _Number(column, dtype)
    if nested.is_text(inner) or nested.is_binary(inner):
        if pad is not None:
            raise UsageError(f"column {quoted(column)} holds strings. Leave it out of pad.")
        return _Bytes(column, pa.large_string() if nested.is_text(inner) else pa.large_binary())
    if nested.is_list(inner):
        if not pa.types.is_fixed_size_list(inner):
            # The length is the outermost list's.
            within = pad and replace(pad, length=None, cut=None)
            return _List(column, _form(column, inner.value_type, within), pad)
        items = _form(column, inner.value_type, pad)
        if isinstance(kind, pa.FixedShapeTensorType):
            return _Fixed(column, items, tuple(kind.shape), tuple(kind.permutation or ()))
        return _Fixed(column, items, (inner.list_size,))
    remedy = how_to_set("cast", column, "float64") if pa.types.is_decimal(inner) else "map()"
    raise UsageError(
        f"column {quoted(column)} holds {kind}, which no tensor can.\n"
        f"Convert it with {remedy}, or leave it out with {how_to_drop(column)}."
    )


def _check_pad(column: str, dtype: DType, pad: Any) -> None:
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            held = np.array(pad).astype(dtype).item()
        fits = np.isinf(held) == np.isinf(pad) if dtype.kind == "f" else held == pad
    except (TypeError, ValueError, OverflowError):
        fits = False
    if not fits:
        raise UsageError(
            f"column {quoted(column)} holds {dtype}, and cannot be padded with {shown(pad)}.\n"
            "Choose another value, or cast the column."
        )


def _has_list(form: Form) -> bool:
    return isinstance(form, _List) or (isinstance(form, _Fixed) and _has_list(form.items))


def _ragged(values: Array, rows: Offsets) -> RaggedBuffer:
    return values, rows * values.itemsize


def _split_items(
    form: Form, items: pa.Array, offsets: Offsets, rows: Offsets
) -> Iterator[RaggedBuffer]:
    try:
        yield from form.split(items, offsets[rows])
    except RowError as error:
        row = int(np.searchsorted(offsets, error.row, side="right")) - 1
        raise RowError(row, error.problem) from None


# In each `split` below, row i of the column owns the values of `array` from rows[i] to rows[i + 1].
# Each `join` takes its own from `buffers`, and makes `count` values.


@dataclass(frozen=True)
class _Number:
    column: str
    dtype: DType
    buffer_count = 1

    def split(self, array: pa.Array, rows: Offsets) -> Iterator[RaggedBuffer]:
        yield _ragged(numbers.values_of(array, self.column), rows)

    def join(self, buffers: Iterator[pa.Buffer], count: int) -> Any:
        return np.frombuffer(next(buffers), self.dtype)


@dataclass(frozen=True)
class _Bytes:
    """A struct's field may be null, as an image's path often is. Its length is then -1."""

    column: str
    kind: pa.DataType
    is_images: bool = False
    buffer_count = 2

    @property
    def _takes_nulls(self) -> bool:
        return self.is_images or numbers.is_field(self.column)

    def split(self, array: pa.Array, rows: Offsets) -> Iterator[RaggedBuffer]:
        array = nested.unwrapped(array).cast(self.kind)
        if not self._takes_nulls:
            numbers.refuse_nulls(array, self.column)
        nulls = nested.null_mask(array)
        if nulls is not None:
            array = array.fill_null("")
        if nested.is_text(self.kind):
            invalid.refuse(array, self.column)
        offsets, content = bytes_of(array)
        lengths = np.diff(offsets)
        yield _ragged(lengths if nulls is None else np.where(nulls, -1, lengths), rows)
        yield _ragged(content, offsets[rows])

    def join(self, buffers: Iterator[pa.Buffer], count: int) -> Any:
        lengths, validity = np.frombuffer(next(buffers), np.int64), None
        if self._takes_nulls:
            validity = pa.py_buffer(np.packbits(lengths >= 0, bitorder="little"))
            lengths = lengths.clip(min=0)
        parts = [validity, pa.py_buffer(nested.offsets_of(lengths)), next(buffers)]
        array = pa.Array.from_buffers(self.kind, count, parts)
        return EncodedImages(self.column, array) if self.is_images else array.to_pylist()


@dataclass(frozen=True)
class _Fixed:
    column: str
    items: Form
    shape: tuple[int, ...]
    axes: tuple[int, ...] = ()
    """The stored axes in the tensor's own order, where that differs."""

    @property
    def buffer_count(self) -> int:
        return self.items.buffer_count

    def split(self, array: pa.Array, rows: Offsets) -> Iterator[RaggedBuffer]:
        array = nested.unwrapped(array)
        numbers.refuse_nulls(array, self.column)
        offsets, items = nested.list_parts(array)
        return _split_items(self.items, items, offsets, rows)

    def join(self, buffers: Iterator[pa.Buffer], count: int) -> Any:
        size = prod(self.shape)
        items = self.items.join(buffers, count * size)
        if not isinstance(items, np.ndarray):
            return Ragged(items, np.arange(count + 1, dtype=np.int64) * size)
        tensor = items.reshape(count, *self.shape, *items.shape[1:])
        if not self.axes:
            return tensor
        return np.ascontiguousarray(tensor.transpose(0, *(axis + 1 for axis in self.axes)))


@dataclass(frozen=True)
class _List:
    column: str
    items: Form
    pad: Pad | None
    takes_nulls: bool = False
    """As empty lists."""

    @property
    def buffer_count(self) -> int:
        return 1 + self.items.buffer_count

    def split(self, array: pa.Array, rows: Offsets) -> Iterator[RaggedBuffer]:
        array = nested.unwrapped(array)
        if not self.takes_nulls:
            numbers.refuse_nulls(array, self.column)
        offsets, items = nested.list_parts(array)
        if self.pad and self.pad.length:
            offsets, items = self._fitted(offsets, items, self.pad.length, self.pad.cut)
        yield _ragged(np.diff(offsets), rows)
        yield from _split_items(self.items, items, offsets, rows)

    def join(self, buffers: Iterator[pa.Buffer], count: int) -> Any:
        lengths = np.frombuffer(next(buffers), np.int64)
        offsets = nested.offsets_of(lengths)
        items = self.items.join(buffers, int(offsets[-1]))
        if self.pad is None:
            return Ragged(items, offsets)
        width = self.pad.length or int(lengths.max(initial=0))
        padded = np.full((count, width, *items.shape[1:]), self.pad.value, items.dtype)
        from_edge = np.arange(width)[:: -1 if self.pad.side == "left" else 1]
        padded[from_edge < lengths[:, None]] = items
        return padded

    def _fitted(
        self, offsets: Offsets, items: pa.Array, most: int, cut: str | None
    ) -> tuple[Offsets, pa.Array]:
        """Lists are cut before the shuffle, while a row can be named, and take less of a window."""
        lengths, column = np.diff(offsets), quoted(self.column)
        is_long = lengths > most
        if cut is not None:
            message = (
                f"column {column}: {{count}} of its lists ({{share}}) {{count:was|were}} cut "
                f"to {most:,}."
            )
            warning_counts.add(message, int(is_long.sum()), len(lengths))
        if not is_long.any():
            return offsets, items
        if cut is None:
            row = int(is_long.argmax())
            raise RowError(
                row,
                f"column {column} has a list of {lengths[row]:,} items, and Pad's length is "
                f'{most:,}.\nRaise the length, or add cut="left" or cut="right": the end that '
                "loses items.",
            )
        lengths = np.minimum(lengths, most)
        kept = nested.offsets_of(lengths)
        shifts = offsets[1:] - kept[1:] if cut == "left" else offsets[:-1] - kept[:-1]
        return kept, picking.take(items, np.arange(kept[-1]) + np.repeat(shifts, lengths))
