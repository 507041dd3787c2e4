"""Takes rows from many batches in a given order: folded, but for the columns that cannot be."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from feedmill.columns import folding, nested, picking, sizes
from feedmill.columns.folding import FoldedRows, Order

_CACHE_LINE_BYTES = 64


class Gatherer:
    def __init__(self, schema: pa.Schema) -> None:
        self.schema = schema
        self._folds = [folding.can_fold(kind) for kind in schema.types]
        self._folded = [index for index, folds in enumerate(self._folds) if folds]
        self._others = [index for index, folds in enumerate(self._folds) if not folds]
        self._like = nested.empty_batch(schema).select(self._folded)

    @property
    def has_others(self) -> bool:
        return bool(self._others)

    def folded(self, batch: pa.RecordBatch) -> tuple[pa.Buffer, list[pa.RecordBatch]]:
        """A segment, and a batch of the other columns if there are any."""
        if not self._others:
            return folding.fold(batch), []
        others = [batch.column(index) for index in self._others]
        unnamed = pa.RecordBatch.from_arrays(others, [""] * len(others))
        return folding.fold(batch.select(self._folded)), [unnamed]

    def rows(self, segments: Sequence[pa.Buffer]) -> FoldedRows:
        return FoldedRows(self._like, segments)

    def unfolded(
        self, rows: FoldedRows, others: Sequence[pa.RecordBatch], order: Order, ends: list[int]
    ) -> Iterator[pa.RecordBatch]:
        """The rows of `order`, with the schema's columns, cut at `ends`, which start with 0."""
        batches = (rows.unfolded(order[start:stop]) for start, stop in pairwise(ends))
        return map(self._joined, batches, taken(others, order, ends)) if self._others else batches

    def _joined(self, unfolded: pa.RecordBatch, others: pa.RecordBatch) -> pa.RecordBatch:
        own, rest = iter(unfolded.columns), iter(others.columns)
        arrays = [next(own if folds else rest) for folds in self._folds]
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema)


def taken(
    batches: Sequence[pa.RecordBatch], order: Order, ends: list[int]
) -> Iterator[pa.RecordBatch]:
    """The rows of `order`, cut at `ends`, for the columns that are not folded."""
    batch = sizes.concatenated(batches)
    # Narrow values share cache lines, so each column is best taken whole. Wide ones need no copy
    # of everything at once.
    nbytes = max(1, sizes.nbytes(batch))
    is_narrow = nbytes < _CACHE_LINE_BYTES * len(batch) * batch.num_columns
    at_once = len(order) if is_narrow else len(batch) * sizes.BATCH_BYTES // nbytes
    for first, last in pairwise(sizes.cuts(np.array(ends), at_once)):
        some = picking.take(batch, order[ends[first] : ends[last]])
        for start, stop in pairwise(ends[first : last + 1]):
            yield some[start - ends[first] : stop - ends[first]]
