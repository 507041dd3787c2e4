"""All of a dataset's rows, decoded once into a memory-mapped file and fetched by number."""

import operator
from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import cached_property
from typing import IO, Any

import numpy as np
import pyarrow as pa

from feedmill import _native
from feedmill.plan.pipeline import Pipeline
from feedmill.storage import temporary
from feedmill.tensors.blocks import BlockPacker, RowBlock, Run
from feedmill.tensors.layout import BatchLayout

_ALIGNMENT = 64


class MappedRows:
    """Copies in other processes share the file, which lasts as long as the original does."""

    def __init__(self, pipeline: Pipeline, layout: BatchLayout) -> None:
        self._packer = BlockPacker(pipeline.schema, layout)
        with temporary.explaining_errors("decoded rows", "use feedmill.Loader, which needs none"):
            self._folder = temporary.TemporaryFolder()
            self._path = f"{self._folder.path}/decoded.rows"
            with (
                self._folder.deleted_on_failure(),
                open(self._path, "wb") as file,
                closing(pipeline.stream(self._packer.pack)) as runs,
            ):
                self._saved = [_save(run, file) for run in runs]
        self._length = sum(rows for rows, _, _ in self._saved)

    def __len__(self) -> int:
        return self._length

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_rows"}

    def gather(self, rows: np.ndarray[Any, np.dtype[np.int64]]) -> Any:
        return self._packer.arrays(self._rows, rows)

    @cached_property
    def _rows(self) -> _native.Rows:
        with pa.memory_map(self._path) as file:
            content = file.read_buffer()
        runs = []
        for rows, widths, places in self._saved:
            records, *rest = (content.slice(*place) for place in places)
            ragged = list(zip(rest[::2], rest[1::2], strict=True))
            runs.append(Run(RowBlock(records, widths, ragged), 0, rows))
        return self._packer.joined(runs)


def checked_indices(indices: Iterable[int], length: int) -> np.ndarray[Any, np.dtype[np.int64]]:
    """As a sequence takes them: from the end where negative, and IndexError where outside."""
    rows = np.fromiter(map(operator.index, indices), np.int64)
    if len(outside := rows[(rows < -length) | (rows >= length)]):
        raise IndexError(f"there is no row {outside[0]:,} among {length:,}")
    return rows % max(1, length)


def _save(run: Run, file: IO[bytes]) -> tuple[int, list[int], Sequence[tuple[int, int]]]:
    """The rows, the widths, and each buffer's offset and size in the file."""
    buffers = [run.block.records]
    for values, offsets in run.block.ragged:
        buffers += [values.view(np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]]
    places = []
    for buffer in buffers:
        file.write(bytes(-file.tell() % _ALIGNMENT))
        places.append((file.tell(), file.write(buffer)))
    return run.rows, run.block.widths, places
