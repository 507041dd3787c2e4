"""An array's values as bytes to digest, free of whatever a reader left under nulls or beyond a
slice. Saved Loader states hold digests of these, so they must not change."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa

from feedmill.columns import nested, picking

Part = bytes | memoryview


def parts(array: pa.Array, of_flat: Callable[[pa.Array], Iterable[Part]]) -> Iterator[Part]:
    """`of_flat` gets the values at the bottom of any lists and structs, less their nulls."""
    array = nested.unwrapped(array)
    yield np.asarray(present := array.is_valid()).tobytes()
    array = picking.where(array, present) if array.null_count else array
    if not len(array):
        return
    if pa.types.is_struct(array.type):
        for field in nested.fields_of(array):
            yield from parts(field, of_flat)
    elif nested.has_items(array.type):
        offsets, items = nested.list_parts(array)
        yield offsets.tobytes()
        yield from parts(items, of_flat)
    else:
        yield from of_flat(array)


def of_fixed_width(array: pa.Array) -> Part:
    if pa.types.is_boolean(array.type):
        return np.asarray(array).tobytes()
    width = array.type.byte_width
    return memoryview(array.buffers()[1].slice(array.offset * width, len(array) * width))
