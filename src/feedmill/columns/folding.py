"""Folds a batch's columns into one run of bytes for each row, and unfolds them again.

Moving a folded row costs one cache miss and not one for each column, and it takes fewer bytes.
Folded rows travel in segments, which native/rows/fold_segment.h describes.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from feedmill import _native
from feedmill.columns import nested
from feedmill.errors import FeedmillError

Order = npt.NDArray[np.uint32]


def can_fold(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        return can_fold(kind.storage_type)
    if pa.types.is_struct(kind):
        return all(can_fold(field.type) for field in kind)
    if nested.is_list(kind):
        return _is_whole_bytes(kind.value_type)
    is_string = nested.is_text(kind) or nested.is_binary(kind)
    return is_string or kind == pa.bool_() or _is_whole_bytes(kind)


def fold(batch: pa.RecordBatch) -> pa.Buffer:
    """One segment. Every column's type must be one that `can_fold`."""
    return _native.fold_rows(batch)


class FoldedRows:
    """Segments of batches `like` this one, numbered as if they were one.

    Each buffer may hold several, end to end.
    """

    def __init__(self, like: pa.RecordBatch, segments: Sequence[pa.Buffer]) -> None:
        self._rows = _native.FoldedRows(like, segments)
        self._import = partial(pa.RecordBatch._import_from_c, schema=like.schema)

    def segments(self, order: Order, counts: list[int], first: int) -> tuple[pa.Buffer, list[int]]:
        """The rows of `order` as segments of `counts` rows, end to end, and each one's bytes.

        Each row keeps a number: `first`, plus its place here.
        """
        return self._rows.segments(order.data, counts, first)

    def numbers(self) -> npt.NDArray[np.uint64]:
        """Those that `segments` gave the rows."""
        return np.frombuffer(self._rows.numbers(), np.uint64)

    def unfolded(self, order: Order) -> pa.RecordBatch:
        try:
            return self._rows.unfolded(order.data, self._import)
        except OverflowError as error:
            raise FeedmillError(
                f"rows cannot be joined into one batch: {error}.\n"
                "Cast long strings to large_string, and long lists to large_list."
            ) from error


def _is_whole_bytes(kind: pa.DataType) -> bool:
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    return bool(is_number or pa.types.is_temporal(kind) or pa.types.is_fixed_size_binary(kind))
