"""Rows that tasks leave in scratch files for a later pass: one file for each task."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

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
from feedmill.storage.read_back import Range, read_back
from feedmill.storage.sink import Sink

T = TypeVar("T")

_SHORT_DICTIONARY = 1024


class Encoded(NamedTuple):
    """Batches in a form of the caller's own, end to end, for `read_bytes`."""

    content: pa.Buffer | bytes
    sizes: list[int]
    rows: list[int]


MakeBatches = Callable[[T, Advance, dict[str, Any]], Iterable[pa.RecordBatch | Encoded]]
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
    is_cached: bool = False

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

    @property
    def path(self) -> str:
        return f"{self.scratch.folder}/{self.name}"

    def read(self, start: int, stop: int) -> list[pa.RecordBatch]:
        """Those of the batches from `start` to `stop` that have rows."""
        return read_batches([(self, start, stop)])


Span = tuple[Spilled, int, int]
"""A file, with its first batch that is wanted and the one past the last."""


def read_batches(spans: Sequence[Span]) -> list[pa.RecordBatch]:
    batches = []
    for (file, start, stop), content in zip(spans, read_bytes(spans), strict=True):
        places = file.offsets[start:stop][file.rows[start:stop] > 0] - file.offsets[start]
        batches += [decode(content[place:]) for place in places.tolist()]
    return batches


def read_bytes(spans: Sequence[Span]) -> list[pa.Buffer]:
    """Of files in one scratch folder."""
    storage, are_cached, ranges = spans[0][0].scratch.storage, spans[0][0].is_cached, []
    for file, start, stop in spans:
        first, end = file.offsets.item(start), file.offsets.item(stop)
        ranges.append((file.path, first, end - first))

    def fetch(wanted: Range) -> pa.Buffer:
        try:
            content = storage.read(*wanted) if wanted[2] else pa.py_buffer(b"")
        except OSError as error:
            raise unreadable(wanted[0], reason(error)) from error
        return content if content.address % 8 == 0 else _copied(content)

    try:
        if storage.is_local:
            contents = read_back(ranges, are_cached=are_cached)
        else:
            contents = storage.each(fetch, ranges)
    except OSError as error:
        raise unreadable(error.filename, reason(error)) from error
    for (path, _, size), content in zip(ranges, contents, strict=True):
        if content.size != size:
            raise unreadable(path, "it is cut short")
    return contents


def _copied(content: pa.Buffer) -> pa.Buffer:
    """In aligned memory."""
    pa.FixedSizeBufferWriter(copy := pa.allocate_buffer(content.size)).write(content)
    return copy


def unreadable(path: str, why: str) -> FeedmillError:
    return FeedmillError(f"the spill file {path} cannot be read: {why}.\nRun the same call again.")


def spill(
    workspace: Workspace,
    make: MakeBatches[T],
    tasks: Sequence[T],
    title: str,
    rows: int | None,
    heavy: Heavy = None,
    *,
    in_cache: bool = False,
) -> list[Spilled]:
    """Runs the tasks that an earlier write did not finish. They must be the same every time.

    `in_cache` leaves local files to the page cache. Nobody then hears of a disk that fails to
    take them, so it is for content that has checksums of its own.
    """
    scratch = workspace.scratch()
    work = partial(_spill_task, scratch, workspace.name, make, in_cache)
    with ExitStack() as stack:
        if scratch.temporary:
            stack.enter_context(temporary.explaining_errors("rows for a later pass"))
            stack.enter_context(scratch.temporary.deleted_on_failure())
        done = engine.run(workspace.engine, work, list(enumerate(tasks)), title, rows, heavy)
    return [replace(Spilled.from_receipt(scratch, each), is_cached=in_cache) for each in done]


def save(
    scratch: Scratch, stem: str, batches: Iterable[pa.RecordBatch | Encoded], in_cache: bool = False
) -> receipts.Receipt:
    """Writes one spill file, and gives the receipt to record for it."""
    name = receipts.attempt_name(stem, receipts.SPILL)
    sizes, rows, crc = [], [], 0
    # Not synced: a run that resumes checks the file first.
    with scratch.storage.create(f"{scratch.folder}/{name}") as sink:
        if in_cache and isinstance(sink, Sink):
            sink.keep_in_cache()
        for batch in batches:
            some = batch if isinstance(batch, Encoded) else _as_encoded(batch)
            crc = _native.crc32c(some.content, crc)
            sink.write([memoryview(some.content)])
            sizes += some.sizes
            rows += some.rows
    checksum = checksum_text(crc)
    return {"name": name, "bytes": sum(sizes), "checksum": checksum, "sizes": sizes, "rows": rows}


def _as_encoded(batch: pa.RecordBatch) -> Encoded:
    content = encode(batch) if len(batch) else b""
    return Encoded(content, [len(content)], [len(batch)])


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
    scratch: Scratch,
    prefix: str,
    make: MakeBatches[T],
    in_cache: bool,
    numbered: tuple[int, T],
    advance: Advance,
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
            receipt = save(scratch, stem, make(numbered[1], advance_and_count, note), in_cache)
        # Through JSON, so that the note is the same whether or not the task was resumed.
        note = json.loads(json.dumps(note))
        receipt |= {"note": note, "warnings": warnings, "advanced": sum(advanced)}
        receipts.record(scratch, receipt)
    warning_counts.report(receipt["warnings"])
    return receipt
