"""Stands in for the loader of RAPIDS' mortgage example, with no cuDF. See docs/mortgage.md."""

import glob
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from feedmill.dataset import read
from feedmill.errors import FeedmillError, warn
from feedmill.formats.detect import natural_order
from feedmill.plan.pipeline import Pipeline
from feedmill.runtime.arguments import whole_number
from feedmill.tensors.blocks import BlockPacker, Picks
from feedmill.tensors.for_torch import as_tensors, torch
from feedmill.tensors.layout import BatchLayout, lay_out
from feedmill.tensors.mapped import MappedRows, checked_indices

__all__ = ["MortgageParquetDataset", "dataset_from_parquet", "load_tensors_from_parquet"]

Path = str | os.PathLike[str]
Tensors = tuple[torch.Tensor, ...]


def load_tensors_from_parquet(path: Path, target_name: str = "delinquency_12") -> Tensors:
    """The other columns as an int64 matrix, then the target as float32 if the file has it."""
    files = [os.fspath(path)]
    pipeline, layout = _open(files, files, target_name)
    packer = BlockPacker(pipeline.schema, layout)
    runs = list(pipeline.stream(packer.pack))
    rows = np.arange(sum(run.rows for run in runs), dtype=np.int64)
    return _as_tuple(packer.gather([Picks(packer.joined(runs), rows)], len(rows)))


class MortgageParquetDataset(torch.utils.data.Dataset[Tensors]):
    """The rows of `root_path/*.parquet`. Each pass serves the next `num_samples` of them.

    A pass ends when its last index is read. With a shuffled sampler or with workers, call
    `set_epoch` before each pass instead.
    """

    def __init__(
        self,
        root_path: Path,
        num_samples: int | None = None,
        target_name: str = "delinquency_12",
        shuffle_files: bool = False,
    ) -> None:
        most = None if num_samples is None else whole_number("num_samples", num_samples, least=0)
        files = glob.glob(os.path.join(glob.escape(os.fspath(root_path)), "*.parquet"))
        files.sort(key=natural_order)
        if not files:
            raise FeedmillError(
                f"{os.fspath(root_path)} holds no *.parquet files.\nName the folder that does."
            )
        order = [files[i] for i in np.random.permutation(len(files))] if shuffle_files else files
        self._rows = MappedRows(*_open(files, order, target_name))
        self._length = len(self._rows) if most is None else min(most, len(self._rows))
        # The pass, and whether set_epoch chose it. Shared, so that persistent workers see it.
        self._pass = torch.zeros(2, dtype=torch.int64).share_memory_()  # type: ignore[no-untyped-call]

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Tensors:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Iterable[int]) -> list[Tensors]:
        rows = checked_indices(indices, self._length)
        if len(rows) and self._length < len(self._rows):
            number, chosen = self._pass.tolist()
            if not chosen and rows.max() == self._length - 1:
                self._end_pass()
            rows = (rows + number * self._length % len(self._rows)) % len(self._rows)
        return list(zip(*_as_tuple(self._rows.gather(rows)), strict=True))

    def set_epoch(self, epoch: int) -> None:
        """Picks the pass. From then on, nothing else moves it."""
        self._pass[0], self._pass[1] = whole_number("epoch", epoch, least=0), 1

    def _end_pass(self) -> None:
        if torch.utils.data.get_worker_info() is None:
            self._pass[0] += 1
        else:
            # Other workers may still be reading this pass.
            warn(
                "a DataLoader's worker cannot end a pass, so the next will repeat these rows.\n"
                "Call the dataset's set_epoch before each pass."
            )


def dataset_from_parquet(
    root_path: Path, num_samples: int | None = None, shuffle_files: bool = False
) -> MortgageParquetDataset:
    return MortgageParquetDataset(root_path, num_samples, shuffle_files=shuffle_files)


def _open(files: Sequence[str], order: Sequence[str], target: str) -> tuple[Pipeline, BatchLayout]:
    """The rows follow `order` and the columns `files`, so that shuffling cannot move a column."""
    dataset = read(files, format="parquet")
    index = {name for file in files for name in _stored_index(file)} - {target}
    columns = [name for name in dataset.schema.names if name not in index]
    if order != files:
        dataset = read(order, format="parquet")
    dataset = dataset.select(columns)
    stack = {"features": ([name for name in columns if name != target], "int64")}
    if target in columns:
        stack["target"] = ([target], "float32")
    return dataset._pipeline, lay_out(dataset.schema, stack=stack)


def _stored_index(path: str) -> list[str]:
    pandas = pq.ParquetDataset(path).schema.pandas_metadata or {}
    return [name for name in pandas.get("index_columns", []) if isinstance(name, str)]


def _as_tuple(batch: dict[str, Any]) -> Tensors:
    target = [batch["target"][:, 0]] if "target" in batch else []
    return tuple(map(as_tensors, [batch["features"], *target]))
