"""Single values as text and back, spelled alike in CSV and JSON Lines, with nothing lost."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from feedmill.columns import casting, invalid, nested
from feedmill.columns.buffers import bytes_of
from feedmill.errors import RowError, how_to_drop, quoted
from feedmill.formats.byte_rows import StoredBlock, stored_blocks
from feedmill.formats.contract import BlockSizes, Notices, Piece, Rows, Stored
from feedmill.formats.inputs import Input

TEXT = pa.large_string()

_NOT_FINITE = {"nan": "NaN", "inf": "Infinity"}


# pa.array and pa.scalar import pandas if it is installed, which takes as long as writing a million
# rows. So what a writer needs of them is built from buffers.
def literals(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode() for text in texts]
    buffers = map(pa.py_buffer, (nested.offsets_of([*map(len, encoded)]), b"".join(encoded)))
    return pa.Array.from_buffers(TEXT, len(texts), [None, *buffers])


def literal(text: str) -> pa.Scalar:
    return literals([text])[0]


def integers(
    numbers: npt.NDArray[np.int64], valid: npt.NDArray[np.bool_] | None = None
) -> pa.Array:
    bits = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(pa.int64(), len(numbers), [bits, pa.py_buffer(numbers)])


def joined(*parts: pa.Array | str, between: str = "") -> pa.Array:
    """Null where any part is."""
    arguments = (literal(part) if isinstance(part, str) else part for part in (*parts, between))
    return pc.binary_join_element_wise(*arguments)


def as_rows(lines: pa.Array, notices: Notices = frozenset()) -> Rows:
    offsets, data = bytes_of(lines)
    return Rows(pa.py_buffer(data), offsets, notices)


def is_string(kind: pa.DataType) -> bool:
    """Whether its text may hold any character."""
    return nested.is_text(kind) or nested.is_binary(kind)


def is_number(kind: pa.DataType) -> bool:
    """Whether Arrow's parsers give it back exactly from a bare JSON value."""
    types = pa.types
    tests = types.is_integer, types.is_floating, types.is_boolean, types.is_duration, types.is_null
    return any(test(kind) for test in tests)


def has_text(kind: pa.DataType) -> bool:
    is_timelike = pa.types.is_temporal(kind) and not pa.types.is_interval(kind)
    return is_string(kind) or is_number(kind) or is_timelike or pa.types.is_decimal(kind)


def as_text(array: pa.Array, column: str) -> pa.Array:
    kind = array.type
    if pa.types.is_floating(kind):
        return _floats(array.cast(pa.float32()) if kind == pa.float16() else array)
    if is_string(kind):
        return _strings(array.cast(pa.large_binary()), column)
    if pa.types.is_decimal(kind):
        invalid.refuse(array, column)
    if pa.types.is_duration(kind):
        return array.cast(pa.int64()).cast(TEXT)
    if pa.types.is_timestamp(kind) and kind.tz:
        # In UTC, since Arrow prints a zone's offset without its seconds.
        return joined(as_text(array.view(pa.timestamp(kind.unit)), column), "Z")
    try:
        return casting.cast(array, TEXT, column)
    except RowError as error:
        raise RowError(
            error.row,
            f"column {quoted(column)} holds a {kind} that text cannot spell, such as a year past "
            f"9999.\nCast it to an integer, write Parquet, or leave it out with "
            f"{how_to_drop(column)}.",
        ) from error


def parsed_type(kind: pa.DataType) -> pa.DataType:
    """What to ask Arrow's parsers for, on the way back to `kind`."""
    if pa.types.is_duration(kind):
        return pa.int64()
    if kind == pa.float16():
        return pa.float32()
    return kind if is_number(kind) else pa.string()


def restored(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Undoes `as_text`, given the text or an array of `parsed_type`."""
    if array.type == kind:
        return array
    if pa.types.is_time(kind):
        moments = joined("1970-01-01 ", array.cast(TEXT)).cast(pa.timestamp(kind.unit))
        return moments.cast(kind)
    if pa.types.is_decimal(kind) or pa.types.is_duration(kind) or pa.types.is_floating(kind):
        return array.cast(kind)
    return casting.cast(array, kind, "")


def stored_pieces(
    parse: Callable[[pa.Buffer, pa.Schema], pa.Table], shard: Input, stored: Stored
) -> list[Piece]:
    """One of our own shards. `parse` takes a block, and the part of the schema that is wanted."""

    def read(block: StoredBlock, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        try:
            table = parse(block.read(), pa.schema(stored.schema.field(name) for name in columns))
        except (pa.ArrowInvalid, RowError) as error:
            raise shard.damaged(error) from error
        yield from table.to_batches()

    blocks = stored_blocks(shard, stored)
    return [block.piece(piece_bytes(stored, block.sizes), partial(read, block)) for block in blocks]


def piece_bytes(stored: Stored, blocks: BlockSizes) -> Any:
    return blocks.raw_bytes


def _floats(array: pa.Array) -> pa.Array:
    """The shortest text that gives the value back, and that no reader takes for an integer."""
    filled = array.fill_null(0.5) if array.null_count else array
    dtype = np.dtype(f"f{array.type.byte_width}")
    values = np.frombuffer(
        filled.buffers()[1] or b"", dtype, len(filled), filled.offset * dtype.itemsize
    )
    with np.errstate(invalid="ignore"):
        # Arrow would print 4.0 as 4, and 123456789012.0 with an exponent.
        whole = (values == np.floor(values)) & (np.abs(values) < 1e16)
    if not whole.any():
        text = array.cast(TEXT)
    else:
        text = joined(integers(np.where(whole, values, 0).astype(np.int64), whole).cast(TEXT), ".0")
        if text.null_count > array.null_count:
            fractions = array.take(integers(np.arange(len(array), dtype=np.int64), ~whole))
            text = pc.coalesce(text, fractions.cast(TEXT))
        if (negative_zero := (values == 0) & np.signbit(values)).any():
            text = pc.if_else(negative_zero, literal("-0.0"), text)
    if not np.isfinite(values).all():
        for arrows, ours in _NOT_FINITE.items():
            text = pc.replace_substring(text, arrows, ours)
    return text


def _strings(array: pa.Array, column: str) -> pa.Array:
    try:
        return array.cast(TEXT)
    except pa.ArrowInvalid as error:
        raise RowError(
            casting.first_failure(array, lambda part: part.cast(TEXT)),
            f"column {quoted(column)} holds bytes that are not UTF-8 text.\nWrite Parquet or "
            f"TFRecord, encode them with map(), or leave them out with {how_to_drop(column)}.",
        ) from error
