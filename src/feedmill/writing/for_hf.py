"""A plan's rows as a Hugging Face `datasets.Dataset`, mapped from a temporary file."""

import json
import math
import os
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import partial
from typing import Any

import pyarrow as pa

from feedmill.columns import casting, features, hidden, json_values, meaning, nested
from feedmill.columns.buffers import fixed_size_items
from feedmill.columns.meaning import Meaning, Meanings
from feedmill.errors import import_extra, quoted, shown, warn
from feedmill.formats.contract import cannot_store
from feedmill.packing.collate import INPUT_IDS, SEQ_LENS
from feedmill.plan.plan import Plan
from feedmill.runtime import warning_counts
from feedmill.storage import temporary
from feedmill.writing.write import warn_of_altered_tools

datasets = import_extra("datasets", "datasets")

_ROWS_SAMPLED = 256


def to_hf(plan: Plan) -> Any:
    """The file's path is new each time, and with it the fingerprint that keys the library's caches.

    The file stays until the program ends: datasets that are made from this one open it by name,
    and keep their own files beside it.
    """
    inferred = {column.name: _inferred(column) for column in plan.schema}
    warn_of_altered_tools(plan)
    if {INPUT_IDS, SEQ_LENS} <= set(plan.schema.names):
        warn(
            f"these rows are packs, and trainers drop {quoted(SEQ_LENS)}, so that their samples "
            f'attend to each other. For TRL, rename it to "seq_lengths" and set padding_free=True. '
            "For collate_packed, use to_torch(), or set remove_unused_columns=False."
        )
    prepared = plan.prepare()
    meanings = plan.meanings(prepared)
    schema = _schema(plan.schema, inferred, meanings)
    with temporary.explaining_errors("the rows for to_hf"):
        folder = temporary.TemporaryFolder(until_exit=True)
        path = f"{folder.path}/rows.arrow"
        with folder.deleted_on_failure():
            with (
                warning_counts.collected() as counted,
                closing(prepared.pipeline.stream(partial(_converted, schema))) as batches,
            ):
                _save(batches, schema, path)
            # Only the last row shows that a map has left a column alone.
            held = meaning.confirmed(meanings, counted)
            if any((m.feature or m.classes) and name not in held for name, m in meanings.items()):
                schema = _schema(plan.schema, inferred, held)
                with pa.ipc.open_stream(pa.memory_map(path)) as saved:
                    os.remove(path)
                    _save(map(partial(_converted, schema), saved), schema, path)
    warning_counts.report(counted)
    dataset = datasets.Dataset.from_file(path)
    _warn_of_rough_json(dataset.data.table.slice(0, _ROWS_SAMPLED))
    return dataset


def _warn_of_rough_json(sample: pa.Table) -> None:
    """The library decodes JSON with a parser that makes 0.30000000000000004 of 0.3."""

    def is_changed(text: str) -> bool:
        try:
            return json.dumps(datasets.Json().decode_example(text)) != json.dumps(json.loads(text))
        except (ValueError, RecursionError):
            return True

    for name, column in zip(sample.column_names, sample.columns, strict=True):
        texts = (text for chunk in column.chunks for text in _json_texts(chunk))
        if (text := next(filter(is_changed, texts), None)) is not None:
            warn(
                f"datasets decodes JSON inexactly, and will change or refuse values of column "
                f"{quoted(name)}, such as {shown(text)}. Their text is stored as it is.\n"
                "To train on chats as they were written, tokenize() them before to_hf(). "
                "Otherwise cast the column to text, and decode it with json.loads."
            )


def _json_texts(array: pa.Array) -> list[str]:
    if not nested.holds(array.type, json_values.is_json):
        return []
    if json_values.is_json(array.type):
        return list(array.storage.drop_null().to_pylist())
    if nested.has_items(array.type):
        return _json_texts(nested.list_parts(array)[1])
    return [text for field in nested.fields_of(array) for text in _json_texts(field)]


def _save(batches: Iterable[pa.RecordBatch], schema: pa.Schema, path: str) -> None:
    with pa.OSFile(path, "wb") as file, pa.ipc.new_stream(file, schema) as stream:
        for batch in batches:
            stream.write_batch(batch)


def _schema(schema: pa.Schema, inferred: dict[str, Any], meanings: Meanings) -> pa.Schema:
    """Just the one that the library would cast to, so that it maps the file and copies nothing."""
    kept = {each.name: _feature(each, meanings.get(each.name)) for each in schema}
    return datasets.Features({name: kept[name] or inferred[name] for name in kept}).arrow_schema


def _feature(column: pa.Field, stated: Meaning | None) -> Any:
    if (feature := features.of_column(column, stated)) is None:
        return None
    with suppress(ValueError, TypeError, LookupError):
        found = datasets.Features.from_dict({column.name: feature})
        if _plain(found.arrow_schema.field(0).type) == _plain(column.type):
            return found[column.name]
    warn(
        f"column {quoted(column.name)} comes without its Hugging Face feature, which does not fit "
        f"its type, {column.type}, or is newer than datasets {datasets.__version__}.\n"
        "Give it one with the result's cast_column."
    )
    return None


def _inferred(column: pa.Field) -> Any:
    way_out = "Convert it with map()"
    if nested.holds(column.type, _is_permuted):
        way_out = "Its axes are permuted: cast it to a list, which has the values as stored"
    else:
        with suppress(ValueError, TypeError):
            plain = pa.schema([(column.name, _plain(column.type))])
            if (found := datasets.Features.from_arrow_schema(plain)).arrow_schema == plain:
                return found[column.name]
    raise cannot_store("datasets", [column.name], column.type, way_out)


def _is_permuted(kind: pa.DataType) -> bool:
    axes = kind.permutation if isinstance(kind, pa.FixedShapeTensorType) else None
    return bool(axes and axes != sorted(axes))


def _plain(kind: pa.DataType) -> pa.DataType:
    """The nearest type that the library has, which holds the same values."""
    if json_values.is_json(kind):
        return pa.json_()
    if isinstance(kind, pa.FixedShapeTensorType):
        item = _plain(kind.value_type)
        for size in reversed(kind.shape or [1]):
            item = pa.list_(item, size)
        return item
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if pa.types.is_map(kind):
        return pa.list_(pa.struct({"key": _plain(kind.key_type), "value": _plain(kind.item_type)}))
    if nested.is_list(kind):
        return nested.list_type(kind, _plain(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct((field.name, _plain(field.type)) for field in kind)
    if pa.types.is_decimal(kind) and kind.bit_width < 128:
        return pa.decimal128(kind.precision, kind.scale)
    return kind


def _converted(schema: pa.Schema, batch: pa.RecordBatch) -> pa.RecordBatch:
    arrays = [
        hidden.cleared(casting.cast(_with_axes(batch.column(each.name)), each.type, each.name))
        for each in schema
    ]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def _with_axes(array: pa.Array) -> pa.Array:
    """Tensors as lists of lists. A cast would leave each as one flat list."""
    if not nested.holds(kind := array.type, lambda each: isinstance(each, pa.FixedShapeTensorType)):
        return array
    array = nested.unwrapped(array)
    if isinstance(kind, pa.FixedShapeTensorType):
        items, shape = fixed_size_items(array), kind.shape or [1]
        for axis in range(len(shape) - 1, 0, -1):
            count = len(array) * math.prod(shape[:axis])
            items = pa.Array.from_buffers(
                pa.list_(items.type, shape[axis]), count, [None], children=[items]
            )
        return nested.fixed_size_list_of(array, items, shape[0])
    if nested.has_items(array.type):
        return nested.convert_items(array, _with_axes)
    fields = list(map(_with_axes, nested.fields_of(array)))
    return pa.StructArray.from_arrays(fields, array.type.names, mask=nested.null_mask(array))
