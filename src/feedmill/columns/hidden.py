"""Clears an array of what no row shows: values under a null, or outside a slice."""

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from feedmill.columns import nested, picking
from feedmill.columns.buffers import validity


def cleared(array: pa.Array) -> pa.Array:
    """The same rows. Arrow's writers would otherwise store those values, or fail on them."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, cleared(array.storage))
    if isinstance(kind, pa.DictionaryType):
        return _cleared_entries(array)
    if isinstance(kind, pa.StructType):
        fields = list(map(cleared, nested.fields_of(array)))
        return pa.Array.from_buffers(kind, len(array), [validity(array)], children=fields)
    if nested.has_items(kind):
        return nested.convert_items(array, cleared, kind)
    return array


def _with_entries(array: pa.Array, kept: npt.NDArray[np.bool_]) -> pa.Array:
    """A dictionary array with just these entries, in their order. Rows of the others are null."""
    places = pa.array(np.cumsum(kept) - 1, array.type.index_type, mask=~kept)
    indices, entries = picking.take(places, array.indices), picking.where(array.dictionary, kept)
    return pa.DictionaryArray.from_arrays(indices, entries, ordered=array.type.ordered)


def _cleared_entries(array: pa.Array) -> pa.Array:
    """Unused entries stay, since they are a column's categories, unless they cannot be stored."""
    entries = array.dictionary
    if entries.null_count:
        # Arrow can neither join a dictionary that holds a null, nor write it to Parquet.
        array = _with_entries(array, entries.is_valid().to_numpy(zero_copy_only=False))
    try:
        array.dictionary.validate(full=True)
    except pa.ArrowInvalid:
        is_used = np.zeros(len(array.dictionary), bool)
        is_used[array.indices.drop_null().to_numpy()] = True
        array = _with_entries(array, is_used)
    if not nested.unwrapped_type(array.type).num_fields:
        return array
    entries = cleared(array.dictionary)
    return pa.DictionaryArray.from_arrays(array.indices, entries, ordered=array.type.ordered)
