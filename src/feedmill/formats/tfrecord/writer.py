"""Batches to records: brings each column to a type that the native encoder takes, and calls it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedmill import _native
from feedmill.columns import invalid, nested, picking
from feedmill.columns.buffers import fixed_size_items
from feedmill.errors import (
    FeedmillError,
    RowError,
    how_to_drop,
    how_to_set,
    listed,
    quoted,
    shown,
    warn,
)
from feedmill.formats.byte_rows import ByteRowWriter
from feedmill.formats.contract import Notices, Rows
from feedmill.formats.options import WriteOptions
from feedmill.formats.tfrecord.layout import ExampleLayout, Feature, is_fixed_size, lay_out

FRAME_BYTES = 16

# The bits of the native Loss.
_ROUNDED, _WHOLE_NUMBER_CHANGED, _OVERFLOWED, _NOT_UTF8 = 1, 2, 4, 8
_LOSSES = {_ROUNDED: "rounded", _WHOLE_NUMBER_CHANGED: "whole", _OVERFLOWED: "overflow"}
_OTHER_SIMPLE_IDS = {each.id for each in (pa.float32(), pa.float64(), pa.bool_(), pa.binary())}


def make_writer(schema: pa.Schema, options: WriteOptions) -> ByteRowWriter:
    encode = partial(Encoder(lay_out(schema, options.record)).encode, framed=True)
    settings = {"record": options.record}
    return ByteRowWriter(".tfrecord", options, encode, precision_warning, settings=settings)


@dataclass(frozen=True)
class Encoder:
    layout: ExampleLayout

    def __post_init__(self) -> None:
        for feature in self.layout.features:
            # Names reach the kernel through Arrow's C interface, which ends them there.
            if "\0" in feature.key:
                raise FeedmillError(
                    f"column {quoted(feature.key)} has a NUL character in its name.\n"
                    "Give it another with rename()."
                )

    def encode(self, batch: pa.RecordBatch, *, framed: bool) -> Rows:
        features, own = self.layout.features, self._own_schema
        simple = batch
        if own is None or not batch.schema.equals(own):
            arrays = [_simplified(nested.field_at(batch, feature.path)) for feature in features]
            simple = pa.RecordBatch.from_arrays(arrays, [feature.key for feature in features])
        try:
            records, offsets, losses = _native.encode_examples(
                simple, self._as_steps, self.layout.sequence, framed
            )
        except _native.EncodeFault as fault:
            kind, column, row = fault.args
            problem = _inner_null(features[column]) if kind == "inner_null" else _TOO_LARGE
            raise RowError(row, problem) from None
        is_exact = simple is batch and not any(losses)
        notices = frozenset() if is_exact else self._notices(batch, losses)
        return Rows(records, np.frombuffer(offsets, np.int64), notices)

    @cached_property
    def _own_schema(self) -> pa.Schema | None:
        """If every column can go to the kernel as it is."""
        features = self.layout.features
        if all(len(each.path) == 1 and _is_simple(each.type) for each in features):
            return pa.schema((each.key, each.type) for each in features)
        return None

    @cached_property
    def _as_steps(self) -> list[bool]:
        return [feature.shape == "steps" for feature in self.layout.features]

    def _notices(self, batch: pa.RecordBatch, losses: Sequence[int]) -> Notices:
        """Raises for a value that is more than a loss."""
        pairs = list(zip(self.layout.features, losses, strict=True))
        for feature, loss in pairs:
            if loss & _NOT_UTF8:
                invalid.refuse(nested.field_at(batch, feature.path), feature.path[0])
        for at in self._decimals:
            feature = pairs[at][0]
            pairs[at] = feature, _decimal_loss(feature, nested.field_at(batch, feature.path))
        return frozenset(
            (name, feature.key)
            for feature, loss in pairs
            if loss
            for bit, name in _LOSSES.items()
            if loss & bit
        )

    @cached_property
    def _decimals(self) -> list[int]:
        kinds = enumerate(nested.leaf_type(feature.type) for feature in self.layout.features)
        return [at for at, kind in kinds if pa.types.is_decimal(kind)]


def each_record(stream: Iterable[Rows]) -> Iterator[bytes]:
    """A consumer may stop at any row, so a loss is told before the first row that has it."""
    told: Notices = frozenset()
    for rows in stream:
        if not rows.notices <= told:
            told |= rows.notices
            warn(precision_warning(told))
        buffers = [None, pa.py_buffer(rows.offsets), rows.data]
        records = pa.Array.from_buffers(pa.large_binary(), len(rows), buffers)
        yield from records.to_numpy(zero_copy_only=False)


def precision_warning(notices: Notices) -> str:
    def columns(kind: str) -> str:
        return listed(sorted(column for loss, column in notices if loss == kind), most=None)

    lines = [f"TFRecord stores floats as float32, so precision was lost in {columns('rounded')}."]
    if whole := columns("whole"):
        lines.append(f"Whole numbers changed in {whole}: if they are ids, cast them to int64.")
    if overflowed := columns("overflow"):
        lines.append(f"Values overflowed to infinity in {overflowed}: scale them down.")
    return " ".join(lines)


_TOO_LARGE = (
    "the row takes over 2 GiB, the most that a protocol buffer can hold.\n"
    "Cut it into several rows, or write Parquet."
)


def _inner_null(feature: Feature) -> str:
    return (
        f"column {quoted(feature.key)} has a null inside a list, which TFRecord cannot store.\n"
        f"Fill it with {how_to_set('fill_null', feature.key, 'VALUE')}, "
        f"or leave the column out with {how_to_drop(feature.path[0])}."
    )


def _simplified(array: pa.Array) -> pa.Array:
    """Integers, float32, float64, booleans or byte strings, in at most two levels of list."""
    if _is_simple(array.type):
        return array
    array = nested.unwrapped(array)
    kind = array.type
    if is_fixed_size(kind) and is_fixed_size(kind.value_type):
        return _simplified(_merge_fixed_size_lists(array))
    if nested.is_list(kind):
        return nested.convert_items(array, _simplified)
    if pa.types.is_temporal(kind):
        return array.view(pa.int32() if kind.bit_width == 32 else pa.int64())
    if pa.types.is_null(kind):
        return array.cast(pa.int64())
    if pa.types.is_float16(kind) or pa.types.is_decimal(kind):
        return array.cast(pa.float64())
    return array


def _is_simple(kind: pa.DataType) -> bool:
    if pa.types.is_integer(kind) or nested.is_text(kind) or kind.id in _OTHER_SIMPLE_IDS:
        return True
    if not nested.is_list(kind) or (is_fixed_size(kind) and is_fixed_size(kind.value_type)):
        return False
    return _is_simple(kind.value_type)


def _merge_fixed_size_lists(array: pa.Array) -> pa.Array:
    inner = nested.unwrapped(fixed_size_items(array))
    values = fixed_size_items(inner)
    # A null inner list must show, and the encoder finds it as a null value.
    if inner.null_count and not inner.type.list_size:
        offsets = nested.offsets_of(np.asarray(inner.is_null()).reshape(len(array), -1).sum(axis=1))
        leaf = nested.leaf_type(values.type)
        return nested.lists_of(pa.list_(leaf), array, offsets, pa.nulls(offsets[-1], leaf))
    if inner.null_count:
        hidden = np.repeat(inner.is_null().to_numpy(zero_copy_only=False), inner.type.list_size)
        values = picking.take(values, pa.array(np.arange(len(values)), mask=hidden))
    size = array.type.list_size * inner.type.list_size
    return nested.fixed_size_list_of(array, values, size)


def _decimal_loss(feature: Feature, array: pa.Array) -> int:
    """The encoder saw a decimal as float64, which can both hide a loss and make one up."""
    invalid.refuse(array, feature.path[0])
    nested.convert_leaves(array, partial(_refuse_overflow, feature.key))
    (array,) = nested.leaves(array)
    wide = pa.decimal256(76, max(0, array.type.scale))
    stored = array.cast(pa.float64()).cast(pa.float32())
    exact = array.cast(wide)
    changed = picking.where(
        exact, pc.not_equal(stored.cast(pa.float64()).cast(wide, safe=False), exact)
    )
    whole = changed.cast(pa.decimal256(76, 0), safe=False).cast(wide)
    return (_ROUNDED if len(changed) else 0) | (
        _WHOLE_NUMBER_CHANGED if pc.equal(whole, changed).true_count else 0
    )


def _refuse_overflow(column: str, decimals: pa.Array) -> pa.Array:
    """A float reads back as infinity, with a warning. A decimal has no such value."""
    decimals = nested.unwrapped(decimals)
    if (is_inf := pc.is_inf(decimals.cast(pa.float64()).cast(pa.float32()))).true_count:
        row = is_inf.index(True).as_py()
        raise RowError(
            row,
            f"column {quoted(column)} holds {shown(decimals[row].as_py())}, which is too large for "
            f"TFRecord's float32.\nStore its digits with {how_to_set('cast', column, 'string')}.",
        )
    return decimals
