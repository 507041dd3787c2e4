"""Rows that tasks leave in scratch files for a later pass: one file for each task."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedmill import _native
from feedmill.columns import nested, picking
from feedmill.columns.nested import Offsets
from feedmill.engines import engine, receipts
from feedmill.engines.engine import Heavy, Scratch
from feedmill.errors import FeedmillError
from feedmill.plan.workspace import Workspace
from feedmill.runtime import warning_counts
from feedmill.runtime.progress import Advance
from feedmill.storage import reason, temporary
from feedmill.storage.checksums import checksum_text

T = TypeVar("T")

_SHORT_DICTIONARY = 1024

MakeBatches = Callable[[T, Advance, dict[str, Any]], Iterable[pa.RecordBatch]]
"""Yields a task's batches, of any schemas, and may put JSON in the dict. It must pickle."""


@dataclass(frozen=True, eq=False)
class Spilled:
    """One task's batches, each of which can be read alone."""

    scratch: Scratch
    name: str
    offsets: Offsets
    rows: Offsets
    """The number in each batch."""
    note: dict[str, Any]

    @classmethod
    def from_receipt(cls, scratch: Scratch, receipt: receipts.Receipt) -> Self:
        offsets = nested.offsets_of(np.array(receipt["sizes"], np.int64))
        rows = np.array(receipt["rows"], np.int64)
        return cls(scratch, receipt["name"], offsets, rows, receipt.get("note", {}))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def sizes(self) -> Offsets:
        return np.diff(self.offsets)

    def read(self, start: int, stop: int) -> list[pa.RecordBatch]:
        """Those of the batches from `start` to `stop` that have rows."""
        first, size = int(self.offsets[start]), int(self.offsets[stop] - self.offsets[start])
        if not size:
            return []
        path = f"{self.scratch.folder}/{self.name}"
        try:
            content = self.scratch.storage.read(path, first, size)
            if content.size != size:
                raise OSError("it is cut short")
        except OSError as error:
            raise FeedmillError(
                f"the spill file {path} cannot be read: {reason(error)}.\nRun the same call again."
            ) from error
        places = self.offsets[start:stop][self.rows[start:stop] > 0] - first
        return [decode(content[place:]) for place in places.tolist()]


def spill(
    workspace: Workspace,
    make: MakeBatches[T],
    tasks: Sequence[T],
    title: str,
    rows: int | None,
    heavy: Heavy = None,
) -> list[Spilled]:
    """Runs the tasks that an earlier write did not finish. They must be the same every time."""
    scratch = workspace.scratch()
    work = partial(_spill_task, scratch, workspace.name, make)
    with ExitStack() as stack:
        if scratch.temporary:
            stack.enter_context(temporary.explaining_errors("rows for a later pass"))
            stack.enter_context(scratch.temporary.deleted_on_failure())
        done = engine.run(workspace.engine, work, list(enumerate(tasks)), title, rows, heavy)
    return [Spilled.from_receipt(scratch, receipt) for receipt in done]


def save(scratch: Scratch, stem: str, batches: Iterable[pa.RecordBatch]) -> receipts.Receipt:
    """Writes one spill file, and gives the receipt to record for it."""
    name = receipts.attempt_name(stem, receipts.SPILL)
    sizes, rows, crc = [], [], 0
    # Not synced: a run that resumes checks the file first.
    with scratch.storage.create(f"{scratch.folder}/{name}") as sink:
        for batch in batches:
            content = encode(batch) if len(batch) else b""
            crc = _native.crc32c(content, crc)
            sink.write([memoryview(content)])
            sizes.append(len(content))
            rows.append(len(batch))
    checksum = checksum_text(crc)
    return {"name": name, "bytes": sum(sizes), "checksum": checksum, "sizes": sizes, "rows": rows}


def encode(batch: pa.RecordBatch, *, trim: bool = True) -> pa.Buffer:
    if trim and any(map(pa.types.is_dictionary, batch.schema.types)):
        batch = pa.RecordBatch.from_arrays(list(map(_trimmed, batch.columns)), schema=batch.schema)
    # Measured first, since a buffer that grows copies everything several times.
    _write_stream(measure := pa.MockOutputStream(), batch)
    _write_stream(pa.FixedSizeBufferWriter(content := pa.allocate_buffer(measure.size())), batch)
    return content


def decode(content: pa.Buffer | bytes) -> pa.RecordBatch:
    return pa.ipc.open_stream(content).read_next_batch()


def _write_stream(sink: pa.NativeFile, batch: pa.RecordBatch) -> None:
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write_batch(batch)


def _trimmed(array: pa.Array) -> pa.Array:
    """Drops unused values, or every short batch would carry the whole of a long dictionary."""
    kind = array.type
    if not pa.types.is_dictionary(kind) or kind.ordered or len(array.dictionary) <= len(array):
        return array
    if len(array.dictionary) <= _SHORT_DICTIONARY:
        return array
    used = array.indices.drop_null().unique().sort()
    indices = pc.index_in(array.indices, used).cast(kind.index_type)
    return pa.DictionaryArray.from_arrays(indices, picking.take(array.dictionary, used))


def _spill_task(
    scratch: Scratch, prefix: str, make: MakeBatches[T], numbered: tuple[int, T], advance: Advance
) -> receipts.Receipt:
    stem = f"{prefix}-{numbered[0]}"
    if receipt := receipts.find(scratch, stem):
        advance(receipt["advanced"])
    else:
        note: dict[str, Any] = {}
        advanced: list[int] = []

        def advance_and_count(amount: int) -> None:
            advanced.append(amount)
            advance(amount)

        with warning_counts.collected() as warnings:
            receipt = save(scratch, stem, make(numbered[1], advance_and_count, note))
        # Through JSON, so that the note is the same whether or not the task was resumed.
        note = json.loads(json.dumps(note))
        receipt |= {"note": note, "warnings": warnings, "advanced": sum(advanced)}
        receipts.record(scratch, receipt)
    warning_counts.report(receipt["warnings"])
    return receipt
