"""A run of samples in memory, from which packs are gathered."""

import numpy as np
import pyarrow as pa

from feedmill.columns import nested, picking, sizes
from feedmill.columns.nested import Offsets
from feedmill.packing.rows import PackLayout
from feedmill.packing.samples import Samples, Sizes

# Joining all the rows would take twice their memory, and joining none, a call for each few rows.
_BLOCK_BYTES = 16 << 20
# What a sample takes while it is planned.
_PLAN_BYTES = 64


class SampleBuffer:
    def __init__(self, layout: PackLayout) -> None:
        self._layout = layout
        self._blocks: list[pa.RecordBatch] = []
        self._loose: list[pa.RecordBatch] = []
        self._loose_bytes = 0
        self.nbytes = 0

    def add(self, batch: pa.RecordBatch) -> None:
        if not len(batch):
            return
        nbytes = sizes.nbytes(batch)
        self._loose.append(batch)
        self._loose_bytes += nbytes
        self.nbytes += nbytes + _PLAN_BYTES * len(batch)
        if self._loose_bytes >= _BLOCK_BYTES:
            self._settle()

    def samples(self) -> Samples:
        """There must be some. `take` knows only the samples that the latest call gave."""
        self._settle()
        self._starts = nested.offsets_of([len(block) for block in self._blocks])
        matrix: Sizes = np.concatenate([self._layout.sizes(each) for each in self._blocks], axis=1)
        return Samples(matrix, dict(self._layout.capacity), matrix.shape[1])

    def take(self, samples: Offsets) -> pa.RecordBatch:
        if len(self._blocks) == 1:
            return picking.take(self._blocks[0], samples)
        order = np.argsort(samples)
        ascending, back = samples[order], np.empty_like(order)
        back[order] = np.arange(len(order))
        parts = np.split(ascending, np.searchsorted(ascending, self._starts[1:-1]))
        taken = [
            picking.take(block, part - start)
            for block, part, start in zip(self._blocks, parts, self._starts, strict=False)
        ]
        return picking.take(sizes.concatenated(taken), back)

    def _settle(self) -> None:
        if self._loose:
            self._blocks.append(sizes.concatenated(self._loose))
        self._loose, self._loose_bytes = [], 0
