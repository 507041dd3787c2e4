"""Casts that name the first value they cannot convert."""

from collections.abc import Callable
from contextlib import suppress

import pyarrow as pa

from feedmill.columns import exact, json_values, nested
from feedmill.columns.buffers import validity
from feedmill.errors import RowError, UsageError, how_to_set, quoted, shown


def cast(array: pa.Array, target: pa.DataType, column: str) -> pa.Array:
    """Raises RowError for a value that would change, by the rules of `exact`."""
    if array.type == target:
        return array
    try:
        return _cast(array, target)
    except pa.ArrowInvalid as error:
        row = first_failure(array, lambda part: _cast(part, target))
        raise RowError(
            row,
            f"column {quoted(column)} holds {shown(value_at(array, row))}, which cannot become "
            f"{target} unchanged.\nChoose a type that holds it, or correct the value.",
        ) from error


def check_castable(source: pa.DataType, target: pa.DataType, column: str) -> None:
    try:
        _cast(nested.empty_array(source), target)
    except (pa.ArrowException, TypeError) as error:
        raise UsageError(
            f"column {quoted(column)} is {source}, which cannot be cast to {target}.\n"
            "Choose another type, or convert it with map()."
        ) from error


def how_to_cast(column: str, kind: pa.DataType, target: str) -> str:
    """For a message: the cast that gives the values this type, within any lists."""
    if nested.is_list(kind := nested.unwrapped_type(kind)):
        return how_to_cast(column, kind.value_type, f"list<{target}>")
    return how_to_set("cast", column, target)


def first_failure(array: pa.Array, convert: Callable[[pa.Array], object]) -> int:
    """The first row on which `convert` raises ArrowInvalid, given that one does."""
    low, high = 0, len(array)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            # A copy, since Arrow converts the items of a sliced list beyond the slice too.
            convert(pa.concat_arrays([array.slice(low, middle - low)]))
            low = middle
        except pa.ArrowInvalid:
            high = middle
    return low


def value_at(array: pa.Array, row: int) -> object:
    try:
        return array[row].as_py()
    except (ValueError, OverflowError):
        return array.slice(row, 1).to_string(skip_new_lines=True).strip("[] ")


def _cast(array: pa.Array, target: pa.DataType) -> pa.Array:
    source = array.type
    if source == target:
        return array
    if pa.types.is_null(source):
        return pa.nulls(len(array), target)
    if pa.types.is_dictionary(target):
        if pa.types.is_dictionary(source):
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                return _cast_entries(array, target)
        indices, entries = nested.encoded(_cast(nested.unwrapped(array), target.value_type))
        indices = indices.cast(target.index_type)
        return pa.DictionaryArray.from_arrays(indices, entries, ordered=target.ordered)
    if json_values.is_json(target) and nested.unwrapped_type(source).num_fields:
        if not json_values.can_spell(source):
            raise TypeError("JSON has no such values")
        source = (array := json_values.from_python(json_values.to_python(array, ""))).type
    if isinstance(target, pa.BaseExtensionType):
        if _has_other_axes(source, target):
            raise TypeError("the cast would move a tensor's values")
        storage = _cast(nested.unwrapped(array), target.storage_type)
        return pa.ExtensionArray.from_storage(target, storage)
    if nested.unwrapped_type(source) is not source:
        return _cast(nested.unwrapped(array), target)
    if nested.has_items(source) and nested.has_items(target):
        return _cast_items(array, target)
    if pa.types.is_struct(source) and pa.types.is_struct(target):
        return _cast_struct(array, target)
    return exact.cast(array, target)


def _has_other_axes(source: pa.DataType, target: pa.DataType) -> bool:
    """A permuted tensor is stored in another order than it shows, and a cast keeps that order."""
    if not all(isinstance(each, pa.FixedShapeTensorType) for each in (source, target)):
        return False
    ours, theirs = (each.permutation or [*range(len(each.shape))] for each in (source, target))
    is_permuted = ours != sorted(ours) or theirs != sorted(theirs)
    return is_permuted and (ours, source.shape) != (theirs, target.shape)


def _cast_items(array: pa.Array, target: pa.DataType) -> pa.Array:
    """Not Arrow's cast, which also converts the items that are hidden under a null."""
    item = target.field(0)
    offsets, items = nested.list_parts(array)
    if pa.types.is_map(array.type) and pa.types.is_struct(item.type) and len(item.type) == 2:
        # A map's key and value go by their places, and not by their names.
        items = pa.StructArray.from_arrays(items.flatten(), item.type.names)
    items = _cast(items, item.type)
    if items.null_count and not item.nullable:
        raise pa.ArrowInvalid("an item is null")
    return nested.lists_of(target, array, offsets, items)


def _cast_entries(array: pa.Array, target: pa.DataType) -> pa.Array:
    """Encoding afresh would reorder the categories, and drop the unused ones."""
    entries = _cast(array.dictionary, target.value_type)
    kinds = (array.type.value_type, target.value_type)
    stay_distinct = kinds[0] == kinds[1] or all(map(nested.is_text, kinds))
    if entries.null_count > array.dictionary.null_count or (
        not stay_distinct and len(entries.unique()) < len(entries)
    ):
        raise pa.ArrowInvalid("categories would merge or vanish")
    indices = array.indices.cast(target.index_type)
    return pa.DictionaryArray.from_arrays(indices, entries, ordered=target.ordered)


def _cast_struct(array: pa.Array, target: pa.DataType) -> pa.Array:
    present = nested.fields_by_name(array)
    if not present.keys() <= set(target.names):
        raise TypeError("the cast would drop a field")
    fields = [_cast(present.get(field.name, pa.nulls(len(array))), field.type) for field in target]
    for field, values in zip(target, fields, strict=True):
        if not field.nullable and values.null_count > array.null_count:
            raise pa.ArrowInvalid("a field is null")
    return pa.Array.from_buffers(target, len(array), [validity(array)], children=fields)
