"""Numpy's arrays as torch's tensors, and a dataset as torch's map-style one. Imports torch."""

from collections.abc import Iterable
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from feedmill.errors import import_extra
from feedmill.packing.collate import BOUNDARIES, INPUT_IDS, SEQ_LENS
from feedmill.plan.pipeline import Pipeline
from feedmill.tensors.layout import lay_out
from feedmill.tensors.mapped import MappedRows, checked_indices
from feedmill.tensors.ragged import Ragged

if TYPE_CHECKING:
    import torch
else:
    torch = import_extra("torch", "torch")

__all__ = ["RowDataset", "as_tensors", "torch"]


def as_tensors(batch: Any) -> Any:
    """Shares the arrays' memory. Lists, which hold strings, stay as they are."""
    if isinstance(batch, np.ndarray):
        return torch.from_numpy(batch)
    if isinstance(batch, dict):
        return {key: as_tensors(value) for key, value in batch.items()}
    if isinstance(batch, Ragged):
        return Ragged(*map(as_tensors, batch))
    return tuple(map(as_tensors, batch)) if isinstance(batch, tuple) else batch


class RowDataset(torch.utils.data.Dataset[dict[str, Any]]):
    def __init__(self, pipeline: Pipeline) -> None:
        self._rows = MappedRows(pipeline, lay_out(pipeline.schema))

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Iterable[int]) -> list[dict[str, Any]]:
        if not len(rows := checked_indices(indices, len(self))):
            return []
        batch = as_tensors(self._rows.gather(rows))
        columns = map(_each_row, batch.values())
        found = [dict(zip(batch, row, strict=True)) for row in zip(*columns, strict=True)]
        for row in found if SEQ_LENS in batch else ():
            if isinstance(ids := row.get(INPUT_IDS), torch.Tensor):
                setattr(ids, BOUNDARIES, row[SEQ_LENS])
        return found


def _each_row(column: Any) -> Any:
    if not isinstance(column, Ragged):
        return column
    items = _each_row(column.values)
    return [items[start:stop] for start, stop in pairwise(column.offsets.tolist())]
