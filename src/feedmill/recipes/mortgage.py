"""Stands in for the loader of RAPIDS' mortgage example, with no cuDF. See docs/mortgage.md."""

import glob
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.parquet as pq

from feedmill.columns import nested
from feedmill.dataset import read
from feedmill.errors import FeedmillError, RowError, quoted, shown, warn
from feedmill.formats.detect import natural_order
from feedmill.plan.pipeline import Pipeline
from feedmill.plan.step import ColumnStep
from feedmill.runtime.arguments import flag, whole_number
from feedmill.tensors.blocks import BlockPacker
from feedmill.tensors.for_torch import as_tensors, torch
from feedmill.tensors.layout import BatchLayout, lay_out
from feedmill.tensors.mapped import MappedRows, checked_indices

__all__ = ["MortgageParquetDataset", "dataset_from_parquet", "load_tensors_from_parquet"]

Path = str | os.PathLike[str]
Tensors = tuple[torch.Tensor, ...]


def load_tensors_from_parquet(
    path: Path, target_name: str = "delinquency_12", *, truncate: bool = False
) -> Tensors:
    """The other columns as an int64 matrix, then the target as float32 if the file has it.

    A feature with a fraction is an error, unless `truncate` cuts it off.
    """
    files = [os.fspath(path)]
    pipeline, layout = _open(files, files, target_name, truncate)
    packer = BlockPacker(pipeline.schema, layout)
    runs = list(pipeline.stream(packer.pack))
    rows = np.arange(sum(run.rows for run in runs), dtype=np.int64)
    return _as_tuple(packer.arrays(packer.joined(runs), rows))


class MortgageParquetDataset(torch.utils.data.Dataset[Tensors]):
    """The rows of `root_path/*.parquet`. Each pass serves the next `num_samples` of them.

    A pass ends when its last index is read. With a shuffled sampler or with workers, call
    `set_epoch` before each pass instead.
    """

    num_samples: int
    """The rows in a pass."""
    parquet_files: list[str]
    """In the order in which their rows are served."""

    def __init__(
        self,
        root_path: Path,
        num_samples: int | None = None,
        target_name: str = "delinquency_12",
        shuffle_files: bool = False,
        *,
        truncate: bool = False,
    ) -> None:
        most = None if num_samples is None else whole_number("num_samples", num_samples, least=0)
        files = glob.glob(os.path.join(glob.escape(os.fspath(root_path)), "*.parquet"))
        files.sort(key=natural_order)
        if not files:
            raise FeedmillError(
                f"{os.fspath(root_path)} holds no *.parquet files.\nName the folder that does."
            )
        order = [files[i] for i in np.random.permutation(len(files))] if shuffle_files else files
        self._rows = MappedRows(*_open(files, order, target_name, truncate))
        self.parquet_files = order
        self.num_samples = len(self._rows) if most is None else min(most, len(self._rows))
        self._reads_in_pass = 0
        self._has_warned_in_worker = False
        # The pass, and whether set_epoch chose it. Shared, so that persistent workers see it.
        self._pass = torch.zeros(2, dtype=torch.int64).share_memory_()  # type: ignore[no-untyped-call]

    def __len__(self) -> int:
        # As with the original, a program may set num_samples later.
        total = len(self._rows)
        return total if self.num_samples is None else min(self.num_samples, total)

    def __getitem__(self, index: int) -> Tensors:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Iterable[int]) -> list[Tensors]:
        rows = checked_indices(indices, length := len(self))
        if len(rows) and length < len(self._rows):
            number, chosen = self._pass.tolist()
            if not chosen:
                self._count(len(rows), is_last=rows.max() == length - 1)
            rows = (rows + number * length % len(self._rows)) % len(self._rows)
        return list(zip(*_as_tuple(self._rows.gather(rows)), strict=True))

    def set_epoch(self, epoch: int) -> None:
        """Picks the pass. From then on, nothing else moves it."""
        self._pass[0], self._pass[1] = whole_number("epoch", epoch, least=0), 1

    def _count(self, reads: int, *, is_last: bool) -> None:
        """Ends the pass at its last index, and warns where that goes wrong."""
        before, length = self._reads_in_pass, len(self)
        self._reads_in_pass += reads
        problem = None
        if torch.utils.data.get_worker_info() is not None:
            # Other workers may still be reading this pass.
            if not self._has_warned_in_worker:
                self._has_warned_in_worker = True
                problem = (
                    "a DataLoader's worker cannot end a pass, so the next will repeat these rows"
                )
        elif is_last:
            self._pass[0] += 1
            self._reads_in_pass = 0
            if before + reads < length:
                problem = (
                    f"the last index ends a pass, and was read before all its {length:,} rows "
                    "were, as by a shuffled sampler. So some will be missed, and others repeated"
                )
        elif before <= length < before + reads and not self._pass[0]:
            problem = (
                f"a pass of {length:,} rows has been read past its length without its last index, "
                "as with drop_last or a DistributedSampler. So its rows are being repeated"
            )
        if problem:
            warn(f"{problem}.\nCall the dataset's set_epoch before each pass.")


def dataset_from_parquet(
    root_path: Path,
    num_samples: int | None = None,
    shuffle_files: bool = False,
    *,
    truncate: bool = False,
) -> MortgageParquetDataset:
    return MortgageParquetDataset(
        root_path, num_samples, shuffle_files=shuffle_files, truncate=truncate
    )


def _open(
    files: Sequence[str], order: Sequence[str], target: str, truncate: bool
) -> tuple[Pipeline, BatchLayout]:
    """The rows follow `order` and the columns `files`, so that shuffling cannot move a column."""
    truncate = flag("truncate", truncate)
    dataset = read(files, format="parquet")
    index = {name for file in files for name in _stored_index(file)} - {target}
    columns = [name for name in dataset.schema.names if name not in index]
    if order != files:
        dataset = read(order, format="parquet")
    dataset = dataset.select(columns)
    features = [name for name in columns if name != target]
    dataset = dataset._then(_ToInt64(dataset.schema, features, truncate))
    stack = {"features": (features, "int64")}
    if target in columns:
        stack["target"] = ([target], "float32")
    return dataset._pipeline, lay_out(dataset.schema, stack=stack)


@dataclass(eq=False)
class _ToInt64(ColumnStep):
    """Converts those of `columns` whose types can hold a number that int64 cannot."""

    name = "to_int64"

    columns: list[str]
    truncate: bool

    def __post_init__(self) -> None:
        types = {n: nested.unwrapped_type(self.input_schema.field(n).type) for n in self.columns}
        tests = pa.types.is_floating, pa.types.is_decimal, pa.types.is_uint64
        wider = [name for name, kind in types.items() if any(test(kind) for test in tests)]
        self.convert({name: partial(_to_int64, name, self.truncate) for name in wider})


def _to_int64(column: str, truncate: bool, array: pa.Array) -> pa.Array:
    array = nested.unwrapped(array)

    def fault(rows: npt.ArrayLike, problem: str) -> RowError:
        value = array[row := int(np.argmax(rows))].as_py()
        found = "has a null" if value is None else f"holds {shown(value)}"
        return RowError(row, f"column {quoted(column)} {found}, {problem}")

    no_value = "for which int64 has no value.\nCorrect it in the file."
    if array.null_count:
        raise fault(array.is_null(), no_value)
    values = array.to_numpy(zero_copy_only=False)
    # float16 cannot hold the limits.
    values = values.astype(np.float32) if values.dtype == np.float16 else values
    if not (fits := (values >= -(2**63)) & (values < 2**63)).all():
        raise fault(~fits, no_value)
    whole = values.astype(np.int64)
    if not truncate and (is_cut := whole != values).any():
        raise fault(is_cut, "but features are int64.\nPass truncate=True to cut fractions off.")
    return nested.array_of(whole)


def _stored_index(path: str) -> list[str]:
    pandas = pq.ParquetDataset(path).schema.pandas_metadata or {}
    return [name for name in pandas.get("index_columns", []) if isinstance(name, str)]


def _as_tuple(batch: dict[str, Any]) -> Tensors:
    target = [batch["target"][:, 0]] if "target" in batch else []
    return tuple(map(as_tensors, [batch["features"], *target]))
