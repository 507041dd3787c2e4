"""The parsing of JSON rows, and the way from what that gives to the types we want."""

import json
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.json as pajson

from feedmill import _native
from feedmill.columns import nested, sizes
from feedmill.formats.jsonl.layout import JsonLayout
from feedmill.formats.jsonl.shapes import Path
from feedmill.formats.plaintext import values

_MOST_CELLS = 1 << 22
_LONG_ROW_BYTES = 900_000


def parse(data: pa.Buffer, schema: pa.Schema) -> pa.Table:
    """Objects, one a line. Raises ArrowInvalid for what does not fit `schema`."""
    try:
        return _by_arrow(data, schema)
    except pa.ArrowInvalid:
        edges = _line_edges(data)
        if np.diff(edges).max() <= _LONG_ROW_BYTES:
            raise
    # From version 27, Arrow refuses a row of more than a million bytes, whatever its block size.
    parts = (data[start:end] for start, end in pairwise(edges[sizes.cuts(edges, _LONG_ROW_BYTES)]))
    return pa.concat_tables(
        (_by_python if len(part) > _LONG_ROW_BYTES else _by_arrow)(part, schema)
        for part in parts
        if bytes(part).strip()
    )


def _by_python(row: pa.Buffer, schema: pa.Schema) -> pa.Table:
    """Numbers are left as text for Arrow to cast, so that they round as in any other row."""
    try:
        found = json.loads(str(row, "utf-8"), parse_int=str, parse_float=str, parse_constant=str)
        array = pa.array([found], _with_text_for_numbers(pa.struct(schema)))
    except (ValueError, TypeError, RecursionError) as error:
        raise pa.ArrowInvalid(str(error)[:200]) from error
    return restored_table(pa.Table.from_struct_array(array), schema)


def _with_text_for_numbers(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_list(kind):
        return pa.list_(_with_text_for_numbers(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct((field.name, _with_text_for_numbers(field.type)) for field in kind)
    return pa.string() if pa.types.is_integer(kind) or pa.types.is_floating(kind) else kind


def _line_edges(data: pa.Buffer) -> nested.Offsets:
    """Where each line starts, and where the last one ends."""
    text = np.frombuffer(data, np.uint8)
    starts = np.flatnonzero((text[:-1] == ord("\n")) | (text[:-1] == ord("\r"))) + 1
    return np.concatenate([[0], starts[text[starts] != ord("\n")], [len(text)]])


def _by_arrow(data: pa.Buffer, schema: pa.Schema) -> pa.Table:
    # Not read_json, which starts a thread for each call.
    return pajson.open_json(
        pa.BufferReader(data),
        pajson.ReadOptions(use_threads=False, block_size=len(data) + 1),
        pajson.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
    ).read_all()


def tidied(
    data: pa.Buffer, layout: JsonLayout, text_paths: Iterable[Path], json_keys: Iterable[str] = ()
) -> pa.Buffer:
    """The good rows, one a line, with the values at `text_paths` made strings.

    Those of `json_keys` become strings of their JSON, even if they are strings already.
    """
    paths = []
    for path in text_paths:
        last_key = max(index for index, key in enumerate(path) if key is not None)
        paths.append((tuple(key for key in path if key is not None), len(path) - 1 - last_key))
    return pa.py_buffer(_native.tidy_json(data, layout, paths, [*json_keys]))


def in_runs(data: pa.Buffer, rows: int, leaves: int, item_leaves: int = 0) -> Iterator[pa.Buffer]:
    """Cuts sparse rows into runs of lines: a missing key takes no text, but it does take memory.

    A row takes `leaves` cells, and each object in a list up to `item_leaves` more.
    """
    text = np.frombuffer(data, np.uint8)
    is_object = text == ord("{") if item_leaves else np.zeros(0, bool)
    items = max(0, int(np.count_nonzero(is_object)) - rows)
    if rows * leaves + items * item_leaves <= _MOST_CELLS:
        yield data
        return
    starts = _line_edges(data)
    objects = np.searchsorted(np.flatnonzero(is_object), starts)
    cells = np.arange(len(starts)) * leaves + objects * item_leaves
    for start, end in pairwise(starts[sizes.cuts(cells, _MOST_CELLS)]):
        if bytes(data[start:end]).strip():
            yield data[start:end]


def restored_table(table: pa.Table, schema: pa.Schema) -> pa.Table:
    if table.schema.equals(schema):
        return table
    pairs = zip(table.columns, schema.types, strict=True)
    arrays = [_restored(column.combine_chunks(), kind) for column, kind in pairs]
    return pa.Table.from_arrays(arrays, schema=schema)


def _restored(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if array.type == kind:
        return array
    if isinstance(kind, pa.FixedShapeTensorType):
        array = _flat_tensors(array, kind)
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, _restored(array, kind.storage_type))
    if pa.types.is_dictionary(kind):
        return values.restored(_restored(array, kind.value_type), kind)
    mask = nested.null_mask(array)
    if pa.types.is_struct(kind):
        if not kind.num_fields:
            return array
        fields = [_restored(a, f.type) for a, f in zip(array.flatten(), kind, strict=True)]
        return pa.StructArray.from_arrays(fields, fields=list(kind), mask=mask)
    if nested.has_items(kind):
        offsets, items = nested.list_parts(array)
        if pa.types.is_map(kind):
            fields = list(map(_restored, items.flatten(), (kind.key_type, kind.item_type)))
            items = pa.StructArray.from_arrays(fields, fields=list(kind.field(0).type))
        return nested.lists_of(kind, array, offsets, _restored(items, kind.field(0).type))
    return values.restored(array, kind)


def _flat_tensors(array: pa.Array, kind: pa.FixedShapeTensorType) -> pa.Array:
    items = array.flatten()
    for _ in kind.shape[1:]:
        items = items.flatten()
    lengths = array.is_valid().to_numpy(zero_copy_only=False) * kind.storage_type.list_size
    offsets = nested.offsets_of(lengths)
    return pa.LargeListArray.from_arrays(offsets, items, mask=nested.null_mask(array))
