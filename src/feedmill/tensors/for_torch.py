"""Numpy's arrays as torch's tensors, and a dataset as torch's map-style one. Imports torch."""

from collections.abc import Iterable
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from feedmill import _native
from feedmill.errors import import_extra
from feedmill.packing.collate import BESIDE, INPUT_IDS, LABELS, as_arguments
from feedmill.plan.pipeline import Pipeline
from feedmill.tensors.blocks import Gathered
from feedmill.tensors.layout import lay_out
from feedmill.tensors.mapped import MappedRows, checked_indices
from feedmill.tensors.ragged import Ragged

if TYPE_CHECKING:
    import torch
else:
    torch = import_extra("torch", "torch")

__all__ = ["RowDataset", "as_tensors", "tensors_of", "tensors_of_sequences", "torch"]

_DLPACK_KINDS = {"i": 0, "u": 1, "f": 2, "b": 6}
# The public function first asks whether it has been given an array.
_from_capsule = getattr(torch._C, "_from_dlpack", torch.from_dlpack)  # type: ignore[attr-defined]


def as_tensors(batch: Any) -> Any:
    """Shares the arrays' memory. Lists, which hold strings, stay as they are."""
    if isinstance(batch, np.ndarray):
        return torch.from_numpy(batch)
    if isinstance(batch, dict):
        return {key: as_tensors(value) for key, value in batch.items()}
    if isinstance(batch, Ragged):
        return Ragged(*map(as_tensors, batch))
    return tuple(map(as_tensors, batch)) if isinstance(batch, tuple) else batch


def tensors_of(batch: Gathered) -> Any:
    """As `as_tensors` of its arrays, but quicker. Each has a storage of just its own values."""
    if torch.is_inference_mode_enabled():
        # A batch that is fetched there may yet be kept for training.
        with torch.inference_mode(False):
            return tensors_of(batch)
    found = batch.layout.blank.copy()
    if batch.rest:
        found.update(as_tensors(batch.rest))
    for group, matrix in zip(batch.layout.groups, batch.matrices, strict=True):
        columns, dtype, key = group.columns, group.dtype, group.key
        kind, by_rows = _DLPACK_KINDS[dtype.kind], key is not None
        made = matrix.tensors(
            kind, dtype.itemsize, batch.rows, len(columns), by_rows, _from_capsule
        )
        found.update(zip(columns if key is None else [key], made, strict=True))
    return batch.layout.parted(found)


def tensors_of_sequences(batch: tuple[_native.Sequences, dict[str, Any]]) -> dict[str, Any]:
    """The same for a stream's batch, which comes with its other columns."""
    if torch.is_inference_mode_enabled():
        with torch.inference_mode(False):
            return tensors_of_sequences(batch)
    sequences, others = batch
    found = as_arguments(*sequences.tensors(_from_capsule))
    return found | as_tensors(others) if others else found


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
