"""HDF5's values as Arrow's, and back."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from feedmill.columns import casting, invalid, nested
from feedmill.errors import RowError, how_to_drop, how_to_set, import_extra, quoted
from feedmill.formats.contract import cannot_store

Values = npt.NDArray[Any]


def h5py() -> Any:
    return import_extra("h5py", "hdf5")


def write_chunk(dataset: Any, row: int, chunk: bytes) -> None:
    """Stores a chunk of whole rows as it is, already compressed."""
    # HDF5 takes one call at a time in a process, and h5py 3.14 does not take its lock for this one.
    with h5py()._objects.phil:
        dataset.id.write_direct_chunk((row, *[0] * (dataset.ndim - 1)), chunk)


def to_arrow(values: Values, dtype: np.dtype[Any]) -> pa.Array:
    """A row for each index of the first axis. Raises TypeError for values that Arrow lacks."""
    flat = flat_to_arrow(values.reshape(-1), dtype.base)
    shape = values.shape[1:]
    if len(shape) > 1 and (pa.types.is_integer(flat.type) or pa.types.is_floating(flat.type)):
        return shaped(flat, pa.fixed_shape_tensor(flat.type, shape), len(values))
    kind = flat.type
    for size in reversed(shape):
        kind = pa.list_(kind, size)
    return shaped(flat, kind, len(values))


def flat_to_arrow(values: Values, dtype: np.dtype[Any]) -> pa.Array:
    if dtype.names:
        fields = [to_arrow(values[name], dtype[name]) for name in dtype.names]
        return pa.StructArray.from_arrays(fields, dtype.names)
    if text := h5py().check_string_dtype(dtype):
        # Through objects, since Arrow would cut a fixed-length string at its first NUL.
        raw = pa.array(values.astype(object), pa.binary())
        return raw.cast(pa.string()) if text.encoding == "utf-8" else raw
    if (item := h5py().check_vlen_dtype(dtype)) is not None:
        offsets = nested.offsets_of(np.fromiter(map(len, values), np.int64, len(values)))
        items = np.concatenate([np.empty(0, item), *values])
        return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), flat_to_arrow(items, item))
    if dtype.kind == "V":
        data = pa.py_buffer(values.tobytes())
        return pa.Array.from_buffers(pa.binary(dtype.itemsize), len(values), [None, data])
    if dtype.kind not in "biufmM" or dtype.itemsize > 8:
        raise TypeError(dtype)
    return pa.array(values.astype(dtype.newbyteorder("="), copy=False), from_pandas=False)


def shaped(flat: pa.Array, kind: pa.DataType, rows: int) -> pa.Array:
    """`rows` values of type `kind`, from the values that HDF5 holds for them, in order."""
    plain = nested.unwrapped_type(kind)
    if flat.type == kind:
        return flat
    if pa.types.is_fixed_size_list(plain):
        items = shaped(flat, plain.value_type, rows * plain.list_size)
        flat = nested.fixed_size_list_of(pa.repeat(True, rows), items, plain.list_size)
    elif nested.is_list(plain):
        flat = nested.convert_items(flat, lambda each: shaped(each, plain.value_type, len(each)))
    elif nested.is_binary(plain):
        offsets, items = nested.list_parts(flat)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(items.to_numpy())]
        flat = pa.Array.from_buffers(pa.large_binary(), rows, buffers)
    elif pa.types.is_temporal(plain):
        flat = flat.view(plain)
    return casting.cast(flat, kind, "")


@dataclass(frozen=True)
class Hdf5Column:
    """How one column, or one field of a struct, is stored."""

    path: tuple[str, ...]
    row_shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def key(self) -> str:
        return "/".join(self.path)

    @property
    def row_bytes(self) -> int:
        return math.prod(self.row_shape) * self.dtype.itemsize

    def checked(self, array: pa.Array) -> pa.Array:
        """Raises RowError for a value that HDF5 would change."""
        array, name = nested.unwrapped(array), ".".join(self.path)
        if array.null_count:
            raise RowError(
                array.is_null().index(True).as_py(),
                f"column {quoted(name)} has a null, which HDF5 cannot store.\n"
                f"Fill it with {nested.how_to_fill(name, array.type)}, "
                f"or leave the column out with {how_to_drop(self.path[0])}.",
            )
        if nested.is_list(array.type):
            nested.convert_items(array, self.checked)
        elif pa.types.is_decimal(array.type):
            invalid.refuse(array, self.path[0])
        elif nested.is_text(array.type):
            invalid.refuse(array, self.path[0])
            if (nul := pc.match_substring(array, "\0")).true_count:
                raise RowError(
                    nul.index(True).as_py(),
                    f"column {quoted(name)} has a NUL character, which ends a string in HDF5.\n"
                    f"Store its bytes with {how_to_set('cast', name, 'binary')}.",
                )
        return array

    def to_numpy(self, array: pa.Array) -> Values:
        rows, array = len(array), nested.unwrapped(array)
        while pa.types.is_fixed_size_list(array.type):
            array = nested.unwrapped(array.flatten())
        return _flat_to_numpy(array).reshape(rows, *self.row_shape)


def _flat_to_numpy(array: pa.Array) -> Values:
    kind = array.type
    if nested.is_binary(kind):
        array = array.cast(pa.large_binary())
        _, offsets, data = array.buffers()
        items = pa.array(np.frombuffer(data or b"", np.uint8))
        buffers = [None, offsets]
        array = pa.Array.from_buffers(
            pa.large_list(pa.uint8()), len(array), buffers, 0, array.offset, [items]
        )
    elif nested.is_list(kind):
        array = nested.convert_items(array, lambda x: pa.array(_flat_to_numpy(nested.unwrapped(x))))
    elif pa.types.is_temporal(kind):
        array = array.view(pa.type_for_alias(f"int{kind.bit_width}"))
    elif pa.types.is_decimal(kind):
        array = array.cast(pa.string())
    values: Values = array.to_numpy(zero_copy_only=False)
    return values


def columns_of(path: tuple[str, ...], kind: pa.DataType) -> list[Hdf5Column]:
    """A struct becomes a group. Raises FeedmillError for a type that HDF5 lacks."""
    plain = nested.unwrapped_type(kind)
    if pa.types.is_struct(plain) and plain.num_fields:
        return [each for field in plain for each in columns_of((*path, field.name), field.type)]
    shape: tuple[int, ...] = ()
    while pa.types.is_fixed_size_list(plain):
        shape, plain = (*shape, plain.list_size), nested.unwrapped_type(plain.value_type)
    if isinstance(kind, pa.FixedShapeTensorType):
        shape = tuple(kind.shape)
    dtype = _number_dtype(plain)
    if nested.is_text(plain) or pa.types.is_decimal(plain):
        dtype = h5py().string_dtype()
    elif nested.is_binary(plain):
        dtype = h5py().vlen_dtype(np.dtype(np.uint8))
    elif (
        nested.is_list(plain)
        and (item := _number_dtype(nested.unwrapped_type(plain.value_type))) is not None
    ):
        dtype = h5py().vlen_dtype(item)
    if dtype is None or 0 in shape:
        raise cannot_store("HDF5", path, kind, "Reshape it with map()")
    return [Hdf5Column(path, shape, dtype)]


def _number_dtype(kind: pa.DataType) -> np.dtype[Any] | None:
    if pa.types.is_temporal(kind) and not pa.types.is_interval(kind):
        return np.dtype(f"int{kind.bit_width}")
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        no_values: Values = nested.empty_array(kind).to_numpy(zero_copy_only=False)
        return no_values.dtype
    return None
