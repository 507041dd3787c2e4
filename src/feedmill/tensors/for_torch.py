"""Numpy's arrays as torch's tensors, and a dataset as torch's map-style one. Imports torch."""

from collections.abc import Iterable
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from feedmill.errors import import_extra
from feedmill.packing.collate import BESIDE, INPUT_IDS, LABELS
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
        # The Trainer keeps the labels, so a row that has lost them is meant to.
        beside = [
            name for name in batch if name not in (INPUT_IDS, LABELS) and _is_list(found[0][name])
        ]
        for row in found if beside and _is_list(found[0].get(INPUT_IDS)) else ():
            setattr(row[INPUT_IDS], BESIDE, {name: row[name] for name in beside})
        return found


def _is_list(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.ndim > 0


def _each_row(column: Any) -> Any:
    if not isinstance(column, Ragged):
        return column
    items = _each_row(column.values)
    return [items[start:stop] for start, stop in pairwise(column.offsets.tolist())]
