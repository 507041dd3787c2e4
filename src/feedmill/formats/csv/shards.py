"""Our own CSV shards, written and read back. A null is nothing at all; an empty string is ""."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedmill.columns import nested
from feedmill.columns.buffers import bytes_of
from feedmill.errors import FeedmillError
from feedmill.formats.byte_rows import ByteRowWriter
from feedmill.formats.contract import Piece, Rows, Stored, cannot_store
from feedmill.formats.csv.parsing import parse
from feedmill.formats.inputs import Input
from feedmill.formats.options import WriteOptions
from feedmill.formats.plaintext import values

# In a table of one column a null would be an empty line, which most readers pass over. So it is
# quoted, and a CR before the line's end tells it from an empty string.
_LONE_NULL = '""\r'

_QUOTE, _CR, _LF = b'"\r\n'
# Spaces, which some readers trim, and the first byte of a byte order mark.
_UNSAFE_FIRST_BYTES = np.frombuffer(b" \t\xef", np.uint8)


def make_writer(schema: pa.Schema, options: WriteOptions, delimiter: str = ",") -> ByteRowWriter:
    """Shards are read back with commas, so another `delimiter` is only for a single file."""
    if not len(schema):
        raise FeedmillError("there are no columns, and CSV needs one.\nWrite Parquet instead.")
    for name, kind in zip(schema.names, schema.types, strict=True):
        if not values.has_text(_value_type(kind)):
            raise cannot_store("CSV", (name,), kind, "Write JSON Lines or Parquet instead")
    names = _quoted(values.literals(schema.names), delimiter).to_pylist()
    header = f"{delimiter.join(names)}\n".encode()
    return ByteRowWriter(".csv", options, partial(_encode, delimiter), lambda _: "", header)


def open_shard(shard: Input, stored: Stored) -> list[Piece]:
    return values.stored_pieces(partial(_decode, stored.schema.names), shard, stored)


def _value_type(kind: pa.DataType) -> pa.DataType:
    return nested.unwrapped_type(nested.without_views_type(kind))


def _encode(delimiter: str, batch: pa.RecordBatch) -> Rows:
    null = values.literal(_LONE_NULL if batch.num_columns == 1 else "")
    fields = []
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        array = nested.unwrapped(nested.without_views(column))
        text = values.as_text(array, name)
        text = _quoted(text, delimiter) if values.is_string(array.type) else text
        fields.append(text.fill_null(null))
    fields[-1] = values.joined(fields[-1], "\n")
    return values.as_rows(values.joined(*fields, between=delimiter))


def _quoted(text: pa.Array, delimiter: str) -> pa.Array:
    """Quotes just the values that need it."""
    offsets, data = bytes_of(text)
    quotes = data == _QUOTE
    special = np.flatnonzero(quotes | (data == ord(delimiter)) | (data == _LF) | (data == _CR))
    needed = offsets[1:] == offsets[:-1]
    needed[~needed] = np.isin(data[offsets[:-1][~needed]], _UNSAFE_FIRST_BYTES)
    needed |= np.diff(np.searchsorted(special, offsets)) > 0
    if not needed.any():
        return text
    marks = pc.if_else(needed, values.literal('"'), values.literal(""))
    escaped = pc.replace_substring(text, '"', '""') if quotes.any() else text
    return values.joined(marks, escaped, marks)


def _decode(names: list[str], data: pa.Buffer, schema: pa.Schema) -> pa.Table:
    if len(names) == 1:
        data = _with_bare_nulls(data)
    kinds = {column.name: _value_type(column.type) for column in schema}
    table = parse(data, names, {name: values.parsed_type(kind) for name, kind in kinds.items()})
    arrays = [
        values.restored(values.restored(array.combine_chunks(), kinds[column.name]), column.type)
        for column, array in zip(schema, table.columns, strict=True)
    ]
    return pa.Table.from_arrays(arrays, schema=schema)


def _with_bare_nulls(data: pa.Buffer) -> pa.Buffer:
    """Takes out each `_LONE_NULL`, whose CR is the only one that we write outside quotes."""
    text = np.frombuffer(data, np.uint8)
    returns = np.flatnonzero(text == _CR)
    outside = returns[np.searchsorted(np.flatnonzero(text == _QUOTE), returns) % 2 == 0]
    return pa.py_buffer(np.delete(text, outside[:, None] - np.arange(len(_LONE_NULL))))
