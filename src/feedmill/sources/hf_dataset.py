"""A source that is a Hugging Face `datasets.Dataset`, whose table may be mapped from a disk."""

import sys
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from feedmill.columns import nested, picking, sizes
from feedmill.columns.nested import Offsets
from feedmill.errors import FeedmillError, UsageError, listed, quoted
from feedmill.formats.contract import Piece
from feedmill.formats.options import ReadOptions
from feedmill.sources.memory import MemorySource, cut, read_slice

NAME = "the Hugging Face dataset"


def is_dataset(source: object) -> bool:
    """Refuses the library's other kinds, which would pass for lists of paths."""
    if not hasattr(datasets := sys.modules.get("datasets"), "DatasetDict"):
        return False
    assert datasets is not None
    if isinstance(source, datasets.DatasetDict | datasets.IterableDatasetDict):
        splits = list(map(str, source))
        raise UsageError(
            f"this {type(source).__name__} holds the splits {listed(splits)}.\n"
            f"Read one, as in fm.read(dataset[{quoted([*splits, 'train'][0])}]), or join them "
            "with datasets.concatenate_datasets."
        )
    if isinstance(source, datasets.IterableDataset):
        raise UsageError(
            "an IterableDataset cannot be read by row number.\nRead its files, as in "
            'fm.read("hf://datasets/OWNER/NAME/data/train-*"), or store its rows first, with '
            "datasets.Dataset.from_generator(dataset.__iter__, features=dataset.features)."
        )
    return isinstance(source, datasets.Dataset)


def open_dataset(dataset: Any, options: ReadOptions) -> MemorySource:
    """Its rows as it shows them, with their values as it stores them."""
    shown = dataset.format
    if shown["type"] == "custom":
        raise UsageError(
            f"{NAME} has a transform, which changes its rows only as Python fetches them.\n"
            "Store the results with dataset.with_format(None).map(transform, batched=True), or "
            "read the rows without it: dataset.with_format(None)."
        )
    table = dataset.data.table
    if not shown["output_all_columns"]:
        table = table.select([name for name in table.column_names if name in shown["columns"]])
    rows = _Rows(dataset.data, dataset._indices)
    pieces = [
        Piece(NAME, start, count, nbytes, partial(rows.read, start, count))
        for start, count, nbytes in cut(table, len(dataset))
    ]
    return MemorySource(table, options, pieces=pieces)


class _Rows:
    """It holds the library's own tables, since a mapped one pickles as its file's name."""

    def __init__(self, data: Any, indices: Any) -> None:
        self._data, self._indices = data, indices

    def __reduce__(self) -> tuple[Any, ...]:
        return _Rows, (self._data, self._indices)

    def read(self, start: int, rows: int, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        if self._indices is None:
            return read_slice(self._data.table, start, rows, columns)
        numbers = self._indices.table.column(0).slice(start, rows).to_numpy().astype(np.int64)
        return self._gathered(numbers, list(columns))

    @cached_property
    def _batches(self) -> tuple[list[pa.RecordBatch], Offsets]:
        batches = self._data.table.to_batches()
        return batches, nested.offsets_of([len(batch) for batch in batches])

    def _gathered(self, numbers: Offsets, columns: list[str]) -> Iterator[pa.RecordBatch]:
        """Batch by batch, since a table's own `take` first copies all its chunks into one."""
        batches, starts = self._batches
        order = np.argsort(numbers, kind="stable")
        owners = np.searchsorted(starts, numbers[order], side="right") - 1
        places = numbers[order] - starts[owners]
        parts = []
        for first, stop in pairwise([0, *np.flatnonzero(np.diff(owners)) + 1, len(order)]):
            batch = batches[owners[first]].select(columns)
            if stop - first == 1:
                parts.append(batch.slice(places[first], 1))
            else:
                parts.append(picking.take(batch, nested.array_of(places[first:stop])))
        try:
            joined = sizes.concatenated(parts)
        except FeedmillError:
            # The longest rows may have been sorted together, and pass what one array holds.
            for half in np.array_split(numbers, 2):
                yield from self._gathered(half, columns)
        else:
            yield picking.take(joined, np.argsort(order))
