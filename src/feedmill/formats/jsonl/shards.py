"""Our own JSON Lines shards, written and read back."""

import json
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedmill import _native
from feedmill.columns import nested
from feedmill.columns.buffers import bytes_of
from feedmill.errors import listed
from feedmill.formats.byte_rows import ByteRowWriter
from feedmill.formats.contract import Notices, Piece, Rows, Stored, cannot_store
from feedmill.formats.inputs import Input
from feedmill.formats.jsonl import parsing
from feedmill.formats.jsonl.layout import JsonLayout
from feedmill.formats.jsonl.shapes import Path
from feedmill.formats.options import WriteOptions
from feedmill.formats.plaintext import values

_QUOTE, _BACKSLASH, _SPACE = b'"\\ '


def make_writer(schema: pa.Schema, options: WriteOptions) -> ByteRowWriter:
    for name, kind in zip(schema.names, schema.types, strict=True):
        if not is_storable(kind):
            raise cannot_store("JSON Lines", (name,), kind, "Write Parquet or Arrow instead")
    return ByteRowWriter(".jsonl", options, _encode, _warning)


def open_shard(shard: Input, stored: Stored) -> list[Piece]:
    return values.stored_pieces(partial(_decode, stored.schema), shard, stored)


def is_storable(kind: pa.DataType) -> bool:
    return _is_storable(_written_type(kind), depth=1)


def as_json(array: pa.Array, column: str) -> pa.Array:
    """Each value's JSON, or null."""
    return _json(array, column, set())


def from_json(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    """Undoes `as_json`."""
    lines = values.as_rows(_objects(["value"], [texts], len(texts), end="}\n")).data
    schema = pa.schema({"value": kind})
    return _decode(schema, lines, schema).column(0).combine_chunks()


def _written_type(kind: pa.DataType) -> pa.DataType:
    """As lists, structs and single values alone. A map is a list of keys and values."""
    if isinstance(kind, pa.FixedShapeTensorType):
        written = _written_type(kind.value_type)
        for _ in kind.shape or [1]:
            written = pa.list_(written)
        return written
    kind = nested.without_views_type(kind)
    if isinstance(kind, pa.BaseExtensionType):
        return _written_type(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return _written_type(kind.value_type)
    if pa.types.is_map(kind):
        return pa.list_(_written_type(pa.struct({"key": kind.key_type, "value": kind.item_type})))
    if nested.is_list(kind):
        return pa.list_(_written_type(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct((field.name, _written_type(field.type)) for field in kind)
    return kind


def _is_storable(kind: pa.DataType, depth: int) -> bool:
    if not pa.types.is_list(kind) and not pa.types.is_struct(kind):
        return values.has_text(kind)
    fields = [kind.field(index) for index in range(kind.num_fields)]
    return (
        depth < _native.MOST_JSON_DEPTH
        and len({field.name for field in fields}) == len(fields)
        and all(_is_storable(field.type, depth + 1) for field in fields)
    )


def _encode(batch: pa.RecordBatch) -> Rows:
    names = batch.schema.names
    not_finite: set[str] = set()
    columns = [
        _json(nested.without_views(array), name, not_finite)
        for name, array in zip(names, batch.columns, strict=True)
    ]
    lines = _objects(names, columns, len(batch), end="}\n")
    return values.as_rows(lines, frozenset(("not_finite", name) for name in not_finite))


def _warning(notices: Notices) -> str:
    return (
        f"NaN or Infinity was written for {listed(sorted(name for _, name in notices))}. Feedmill "
        "and Python read them, but strict JSON readers do not: replace them with map() for those."
    )


def _json(array: pa.Array, column: str, not_finite: set[str]) -> pa.Array:
    """Each value's JSON, or null. Adds `column` to `not_finite` if it has such a float."""
    kind = array.type
    inner = partial(_json, column=column, not_finite=not_finite)
    if isinstance(kind, pa.FixedShapeTensorType) and 0 not in kind.shape:
        return _lists(array.storage, inner, kind.shape[1:])
    if isinstance(kind, pa.BaseExtensionType):
        return inner(array.storage)
    if pa.types.is_dictionary(kind):
        return inner(nested.decoded(array))
    if pa.types.is_map(kind):
        entry = pa.struct({"key": kind.key_type, "value": kind.item_type})
        offsets, entries = nested.list_parts(array)
        entries = pa.StructArray.from_arrays(entries.flatten(), fields=list(entry))
        return inner(pa.LargeListArray.from_arrays(offsets, entries, mask=nested.null_mask(array)))
    if nested.is_list(kind):
        return _lists(array, inner)
    if pa.types.is_struct(kind):
        text = _objects(kind.names, [*map(inner, array.flatten())], len(array), end="}")
        return pc.if_else(array.is_valid(), text, None) if array.null_count else text
    text = values.as_text(array, column)
    if pa.types.is_floating(kind) and pc.is_finite(array.cast(pa.float64())).false_count:
        not_finite.add(column)
    if values.is_number(kind):
        return text
    return values.joined('"', _escaped(text) if values.is_string(kind) else text, '"')


def _objects(keys: Sequence[str], fields: Sequence[pa.Array], rows: int, end: str) -> pa.Array:
    if not keys:
        return pa.repeat(values.literal("{" + end), rows)
    parts: list[pa.Array | str] = []
    for key, field in zip(keys, fields, strict=True):
        before = "," if parts else "{"
        parts += [
            f"{before}{json.dumps(key, ensure_ascii=False)}:",
            field.fill_null(values.literal("null")),
        ]
    return values.joined(*parts, end)


def _lists(array: pa.Array, encode: nested.Convert, inner_shape: Sequence[int] = ()) -> pa.Array:
    def bracketed(offsets: nested.Offsets, items: pa.Array, mask: pa.Array | None) -> pa.Array:
        lists = pa.LargeListArray.from_arrays(offsets, items, mask=mask)
        return values.joined("[", pc.binary_join(lists, values.literal(",")), "]")

    offsets, items = nested.list_parts(nested.convert_items(array, encode))
    items = items.fill_null(values.literal("null"))
    for size in reversed(inner_shape):
        items = bracketed(np.arange(0, len(items) + 1, size, dtype=np.int64), items, None)
        offsets = offsets // size
    return bracketed(offsets, items, nested.null_mask(array))


def _escaped(text: pa.Array) -> pa.Array:
    _, data = bytes_of(text)
    present = np.bincount(data[(data < _SPACE) | (data == _QUOTE) | (data == _BACKSLASH)])
    # From the top, so that backslashes are doubled before the other escapes add theirs.
    for character in map(chr, np.flatnonzero(present)[::-1]):
        text = pc.replace_substring(text, character, json.dumps(character)[1:-1])
    return text


def _decode(whole: pa.Schema, data: pa.Buffer, schema: pa.Schema) -> pa.Table:
    def parsed(floats_as_text: bool) -> pa.Schema:
        return pa.schema((c.name, _parsed(_written_type(c.type), floats_as_text)) for c in schema)

    try:
        table = parsing.parse(data, parsed(floats_as_text=False))
    except pa.ArrowInvalid:
        # Arrow refuses NaN and Infinity, but it does cast them from strings.
        paths = [path for c in whole for path in _float_paths(_written_type(c.type), (c.name,))]
        table = parsing.parse(parsing.tidied(data, JsonLayout(True), paths), parsed(True))
    return parsing.restored_table(table, schema)


def _parsed(kind: pa.DataType, floats_as_text: bool) -> pa.DataType:
    if pa.types.is_list(kind):
        return pa.list_(_parsed(kind.value_type, floats_as_text))
    if pa.types.is_struct(kind):
        return pa.struct((field.name, _parsed(field.type, floats_as_text)) for field in kind)
    return (
        pa.string() if floats_as_text and pa.types.is_floating(kind) else values.parsed_type(kind)
    )


def _float_paths(kind: pa.DataType, path: Path) -> Iterator[Path]:
    if pa.types.is_list(kind):
        yield from _float_paths(kind.value_type, (*path, None))
    elif pa.types.is_struct(kind):
        for field in kind:
            yield from _float_paths(field.type, (*path, field.name))
    elif pa.types.is_floating(kind):
        yield path
