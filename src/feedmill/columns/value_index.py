"""Finds integers or strings among many, at a cost that does not grow with how many."""

import numpy as np
import pyarrow as pa

from feedmill.columns import nested, picking
from feedmill.columns.kernels import Kernel


class ValueIndex:
    """Of distinct values with no null. It pickles, and many threads may use it."""

    def __init__(self, values: pa.Array | pa.ChunkedArray) -> None:
        if isinstance(values, pa.ChunkedArray):
            values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
        if values.type != (kind := value_type(values.type)):
            values = values.cast(kind)
        self.kernel = Kernel("find", pa.int64(), (values,))

    def find(self, array: pa.Array) -> pa.Array:
        """Each one's place, from 1. It is 0 for a null, and for one that is not there."""
        if pa.types.is_dictionary(array.type) and len(array.dictionary) < len(array):
            taken = picking.take(self.find(array.dictionary), array.indices)
            return taken.fill_null(0) if taken.null_count else taken
        array = nested.unwrapped(array)
        if array.null_count == len(array):
            return nested.array_of(np.zeros(len(array), np.int64))
        return self.kernel(array)


def value_type(kind: pa.DataType) -> pa.DataType:
    """How an index, or a vocabulary, holds the values of a column of this type."""
    leaf = nested.leaf_type(kind)
    if pa.types.is_integer(leaf):
        return pa.uint64() if leaf == pa.uint64() else pa.int64()
    return pa.large_binary() if nested.is_binary(leaf) else pa.large_string()
