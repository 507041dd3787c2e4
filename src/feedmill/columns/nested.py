"""Reaching the values inside lists, structs and encoded arrays."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from feedmill.columns import picking
from feedmill.columns.buffers import fixed_size_items, validity
from feedmill.errors import RowError, counted, how_to_set

Offsets = npt.NDArray[np.int64]
Convert = Callable[[pa.Array], pa.Array]

_WITHOUT_VIEW = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def is_list(kind: pa.DataType) -> bool:
    lists = pa.ListType | pa.LargeListType | pa.FixedSizeListType
    return isinstance(kind, lists) and not pa.types.is_map(kind)


def has_items(kind: pa.DataType) -> bool:
    """Whether it is a list or a map."""
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.MapType)


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_binary(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_binary(kind)
        or pa.types.is_large_binary(kind)
        or pa.types.is_fixed_size_binary(kind)
    )


def may_be_text(kind: pa.DataType) -> bool:
    """Whether a step that takes text takes it: strings, bytes, or nothing but nulls."""
    kind = unwrapped_type(kind)
    return is_text(kind) or is_binary(kind) or bool(pa.types.is_null(kind))


def is_hugging_face_array(kind: pa.DataType) -> bool:
    """Array2D and its kin, which are plain lists wherever that library was not imported."""
    return isinstance(kind, pa.BaseExtensionType) and kind.extension_name.startswith("datasets.")


def unwrapped_type(kind: pa.DataType) -> pa.DataType:
    """The type of the values behind a dictionary or an extension type."""
    if pa.types.is_dictionary(kind):
        return unwrapped_type(kind.value_type)
    return unwrapped_type(kind.storage_type) if isinstance(kind, pa.BaseExtensionType) else kind


def unwrapped(array: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(array.type):
        return unwrapped(decoded(array))
    return unwrapped(array.storage) if isinstance(array.type, pa.BaseExtensionType) else array


def decoded(array: pa.Array) -> pa.Array:
    """A dictionary array's values."""
    return picking.take(array.dictionary, array.indices)


def encoded(array: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Indices and a dictionary. Arrow cannot compare lists or structs, so each is an entry."""
    try:
        result = array.dictionary_encode()
    except pa.ArrowNotImplementedError:
        present = np.asarray(array.is_valid())
        return pa.array(np.cumsum(present) - 1, mask=~present), picking.where(array, present)
    return result.indices, result.dictionary


def holds(kind: pa.DataType, test: Callable[[pa.DataType], object]) -> bool:
    """Whether the test is true of the type, or of any within it."""
    if test(kind):
        return True
    if isinstance(kind, pa.DictionaryType):
        return holds(kind.value_type, test)
    if isinstance(kind, pa.BaseExtensionType):
        return holds(kind.storage_type, test)
    return any(holds(kind.field(i).type, test) for i in range(kind.num_fields))


def has_dictionary(kind: pa.DataType) -> bool:
    return holds(kind, pa.types.is_dictionary)


def offsets_of(lengths: npt.ArrayLike) -> Offsets:
    counts = np.asarray(lengths)
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def array_of(numbers: npt.NDArray[np.number]) -> pa.Array:
    """Unlike pa.array it does not import pandas, which takes longer than many a whole job."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(numbers))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), buffers)


def null_mask(array: pa.Array) -> pa.Array | None:
    return array.is_null() if array.null_count else None


def list_parts(array: pa.Array) -> tuple[Offsets, pa.Array]:
    """Offsets that start at 0, and just the items that they span. A null row has none."""
    kind = array.type
    if not len(array):
        return np.zeros(1, np.int64), array.values.slice(0, 0)
    if isinstance(kind, pa.FixedSizeListType) and not array.null_count:
        return np.arange(len(array) + 1, dtype=np.int64) * kind.list_size, fixed_size_items(array)
    if isinstance(kind, pa.MapType):
        # Not a view, which Arrow refuses for some types of value.
        own, entries = array.buffers()[:2], array.values
        kind = pa.list_(entries.type)
        array = pa.Array.from_buffers(kind, len(array), own, -1, array.offset, [entries])
    if isinstance(kind, pa.ListType | pa.LargeListType) and not array.null_count:
        # With no kernel, each of which would hand the GIL to another thread.
        width = np.dtype(np.int32 if isinstance(kind, pa.ListType) else np.int64)
        stored = np.frombuffer(
            array.buffers()[1], width, len(array) + 1, array.offset * width.itemsize
        )
        first, last = int(stored[0]), int(stored[-1])
        return stored.astype(np.int64) - first, array.values.slice(
            first if last > first else 0, last - first
        )
    offsets = offsets_of(pc.list_value_length(array).fill_null(0).to_numpy())
    if not offsets[-1]:
        return offsets, array.values.slice(0, 0)
    return offsets, array.flatten()


def lists_of(kind: pa.DataType, like: pa.Array, offsets: Offsets, items: pa.Array) -> pa.Array:
    """Undoes `list_parts`: lists or maps that are null where `like` is."""
    buffers = [validity(like)]
    if isinstance(kind, pa.FixedSizeListType):
        present = like.is_valid().to_numpy(zero_copy_only=False) if like.null_count else True
        if (np.diff(offsets) != kind.list_size * present).any():
            raise pa.ArrowInvalid(f"a list does not have {counted(kind.list_size, 'item')}")
        if like.null_count:
            present = np.repeat(present, kind.list_size)
            items = picking.take(items, pa.array(np.cumsum(present) - 1, mask=~present))
    elif isinstance(kind, pa.LargeListType):
        buffers.append(pa.py_buffer(offsets))
    else:
        buffers.append(array_of(offsets).cast(pa.int32()).buffers()[1])
    return pa.Array.from_buffers(kind, len(like), buffers, children=[items])


def list_type(like: pa.DataType, item: pa.DataType | pa.Field) -> pa.DataType:
    if isinstance(like, pa.MapType):
        return pa.map_(*(field.type for field in item))
    if isinstance(like, pa.FixedSizeListType):
        return pa.list_(item, like.list_size)
    return pa.list_(item) if isinstance(like, pa.ListType) else pa.large_list(item)


def convert_items(array: pa.Array, convert: Convert, kind: pa.DataType | None = None) -> pa.Array:
    """A list array with its items converted. A RowError comes out with the list's row."""
    offsets, items = list_parts(array)
    try:
        items = convert(items)
    except RowError as error:
        row = int(np.searchsorted(offsets, error.row, side="right")) - 1
        raise RowError(row, error.problem) from error.__cause__
    if kind is None and isinstance(array.type, pa.MapType):
        kind = list_type(array.type, items.type)
        items = pa.StructArray.from_arrays(items.flatten(), fields=list(kind.field(0).type))
    return lists_of(
        list_type(array.type, items.type) if kind is None else kind, array, offsets, items
    )


def fields_of(array: pa.Array) -> list[pa.Array]:
    """A struct's fields, each null wherever the struct is."""
    kinds = (unwrapped_type(field.type) for field in array.type)
    if not any(map(pa.types.is_union, kinds)):
        return list(array.flatten())
    # A union has no bitmap, and Arrow aborts when `flatten` gives it one.
    rows = pa.array(np.arange(len(array)), mask=np.asarray(array.is_null()))
    return [picking.take(array.field(index), rows) for index in range(array.type.num_fields)]


def fields_by_name(array: pa.Array) -> dict[str, pa.Array]:
    return dict(zip(array.type.names, fields_of(array), strict=True))


def leaves(array: pa.Array) -> Iterator[pa.Array]:
    """The flat arrays within, with no value that is hidden under a null or outside a slice."""
    array = unwrapped(array)
    if isinstance(array.type, pa.StructType):
        for field in fields_of(array):
            yield from leaves(field)
    elif has_items(array.type):
        yield from leaves(list_parts(array)[1])
    else:
        yield array


def convert_leaves(array: pa.Array, convert: Convert) -> pa.Array:
    """Converts the values at the bottom of any depth of lists."""
    if is_list(unwrapped_type(array.type)):
        return convert_items(unwrapped(array), lambda items: convert_leaves(items, convert))
    return convert(array)


def rows_and_leaves(array: pa.Array) -> tuple[Offsets, pa.Array]:
    """The values at the bottom of any lists that are not null, and the row that each is in."""
    rows = np.arange(len(array))
    while is_list(array.type):
        offsets, array = list_parts(array)
        rows = np.repeat(rows, np.diff(offsets))
    return rows[np.asarray(array.is_valid())], array.drop_null()


def how_to_fill(column: str, kind: pa.DataType) -> str:
    """For a null of this type. One value would fill only the nulls inside of lists."""
    if not is_list(kind := unwrapped_type(kind)):
        return how_to_set("fill_null", column, "VALUE")
    if not pa.types.is_fixed_size_list(kind):
        return how_to_set("fill_null", column, "[]")
    whole = how_to_set("fill_null", column, "[ITEM,...]")
    return f"a whole list of {counted(kind.list_size, 'item')}, as in {whole}"


def leaf_type(kind: pa.DataType) -> pa.DataType:
    kind = unwrapped_type(kind)
    return leaf_type(kind.value_type) if is_list(kind) else kind


def fixed_size_list_of(like: pa.Array, items: pa.Array, size: int) -> pa.Array:
    """A fixed-size list array that is null where `like` is. Unlike Arrow's, it allows size 0."""
    kind = pa.list_(items.type, size)
    return pa.Array.from_buffers(kind, len(like), [validity(like)], children=[items])


def field_at(batch: pa.RecordBatch, path: Sequence[str]) -> pa.Array:
    """A column, or a field down through its structs. It is null wherever they are."""
    array = batch.column(path[0])
    for name in path[1:]:
        array = pc.struct_field(unwrapped(array), [name])
    return array


def has_views(kind: pa.DataType) -> bool:
    """Whether a type holds one of the layouts that most of Arrow's own functions refuse."""
    if isinstance(kind, pa.ListViewType | pa.LargeListViewType | pa.RunEndEncodedType):
        return True
    # A Python extension type that cannot be hashed is no better, and is read as its storage.
    if isinstance(kind, pa.ExtensionType) and kind.__hash__ is None:
        return True
    if _is_encoded_twice(kind):
        return True
    inner = unwrapped_type(kind)
    if inner is not kind:
        return has_views(inner)
    return kind in _WITHOUT_VIEW or any(
        has_views(kind.field(i).type) for i in range(kind.num_fields)
    )


def _is_encoded_twice(kind: pa.DataType) -> bool:
    """Arrow writes a dictionary of an extension type, or of a dictionary, but cannot read it."""
    wrappers = pa.DictionaryType | pa.BaseExtensionType
    return isinstance(kind, pa.DictionaryType) and isinstance(kind.value_type, wrappers)


def without_views(array: pa.Array) -> pa.Array:
    """The same values, with views as large strings and lists, and runs written out."""
    kind = array.type
    if not has_views(kind):
        return array
    if _is_encoded_twice(kind):
        return without_views(decoded(array))
    if pa.types.is_dictionary(kind):
        values = without_views(array.dictionary)
        return pa.DictionaryArray.from_arrays(array.indices, values, ordered=kind.ordered)
    if isinstance(kind, pa.BaseExtensionType):
        return without_views(array.storage)
    if kind in _WITHOUT_VIEW:
        return array.cast(_WITHOUT_VIEW[kind])
    if pa.types.is_run_end_encoded(kind):
        rows = np.arange(array.offset, array.offset + len(array))
        runs = np.searchsorted(array.run_ends.to_numpy(), rows, side="right")
        return picking.take(without_views(array.values), runs)
    if pa.types.is_struct(kind):
        fields = [without_views(array.field(index)) for index in range(kind.num_fields)]
        return pa.StructArray.from_arrays(fields, kind.names, mask=null_mask(array))
    if pa.types.is_union(kind):
        return array
    # Not Arrow's cast, which loses items when a list view's rows are out of order.
    return convert_items(array, without_views)


def without_views_type(kind: pa.DataType) -> pa.DataType:
    return without_views(empty_array(kind)).type if has_views(kind) else kind


def empty_array(kind: pa.DataType) -> pa.Array:
    return pa.nulls(0, kind)


def empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([empty_array(field.type) for field in schema], schema=schema)
