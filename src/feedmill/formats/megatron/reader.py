"""Reads any pair in place. Opening checks its ends, and each read checks its part of the index."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from feedmill.columns import nested, sizes
from feedmill.columns.nested import Offsets
from feedmill.errors import FeedmillError, counted
from feedmill.formats import placeholders
from feedmill.formats.contract import Piece, Scan, scale_of
from feedmill.formats.inputs import Input
from feedmill.formats.megatron import cuts
from feedmill.formats.megatron.cuts import Marks
from feedmill.formats.megatron.index import (
    BIN,
    COPY_AGAIN,
    IDX,
    LENGTHS,
    Index,
    Numbers,
    open_index,
    read_span,
)
from feedmill.formats.options import ReadOptions
from feedmill.runtime import parallel
from feedmill.storage import File

INPUT_IDS, SEQUENCE_LENGTHS, SEQUENCE_MODES = "input_ids", "sequence_lengths", "sequence_modes"
MOST_TOKENS = 2**31 - 1

# From a store, a small index takes one request.
_HEAD_BYTES = 256 << 10


def scan(inputs: Sequence[Input], options: ReadOptions) -> list[Scan]:
    return list(parallel.ordered(_scan_one, inputs))


def lists(bounds: Offsets, items: Numbers) -> pa.Array:
    """The items from each bound to the next, not copied. They start at the first bound."""
    values = nested.array_of(items)
    buffers = [None, pa.py_buffer((bounds - bounds[0]).astype(np.int32))]
    return pa.Array.from_buffers(pa.list_(values.type), len(bounds) - 1, buffers, children=[values])


def batch_cuts(tokens: Offsets, width: int, scale: int) -> Iterator[tuple[int, int]]:
    """The rows of each batch, given their running tokens and a token's bytes."""
    return pairwise(sizes.cuts(tokens, scale * sizes.BATCH_BYTES // width))


def _scan_one(source: Input) -> Scan:
    if source.index is None:
        raise FeedmillError(
            f"{source.name} is not one of a Megatron pair: two plain files, side by side, whose "
            f"names differ only in {BIN} and {IDX}.\nUnpack or rename them, or name just the pairs."
        )
    data, file = source.file, source.index
    index = open_index(file if file.storage.is_local else file.with_head(_HEAD_BYTES))
    marks = cuts.cut(_ends(index, data), sizes.PIECE_BYTES, partial(_with_marks_at, index))
    kinds = {INPUT_IDS: index.dtype}
    if index.has_modes:
        kinds |= {SEQUENCE_LENGTHS: "int32", SEQUENCE_MODES: "int8"}
    schema = pa.schema((name, pa.list_(pa.from_numpy_dtype(kinds[name]))) for name in kinds)
    return Scan(schema, _Pieces(data, replace(index, file=file), marks))


def _ends(index: Index, data: File) -> Marks:
    count, width = index.sequences, np.dtype(index.dtype).itemsize
    first, last = index.sample(index.firsts, np.array([0, index.documents])).tolist()
    if first or last != count:
        raise FeedmillError(
            f"{index.file.name} has {counted(count, 'sequence')}, and its documents hold those "
            f"from {first:,} up to {last:,}.\nIf it is damaged, copy it again. Else build it "
            "again, with end_document() after each document."
        )
    end = 0
    if count:
        found = index.read((index.pointers, count - 1, count), (LENGTHS, count - 1, count))
        end = found[0].item() + found[1].item() * width
    if end != data.size:
        placeholders.check_file(data, None)
        raise FeedmillError(
            f"{data.name} has {counted(data.size, 'byte')}, and {index.file.name} calls for "
            f"{end:,}. One is cut short or damaged, or they are not a pair.\n{COPY_AGAIN}"
        )
    if end % width:
        raise index.damaged("its last offset is within a token")
    return np.array([[0, 0, 0], [index.documents, count, end]], np.int64)


def _with_marks_at(index: Index, marks: Marks, documents: Offsets) -> Marks:
    sequences = index.sample(index.firsts, documents)
    if (np.diff(sequences, prepend=0, append=index.sequences) < 0).any():
        raise index.damaged("its documents are out of order")
    # The last documents may have no sequence, and so no offset.
    offsets, inner = np.full_like(documents, marks[-1, 2]), sequences < index.sequences
    offsets[inner] = index.sample(index.pointers, sequences[inner])
    new = np.stack([documents, sequences, offsets], axis=1)
    marks = np.insert(marks, np.searchsorted(marks[:, 0], documents), new, axis=0)
    if (marks[1:] < marks[:-1]).any() or (offsets % np.dtype(index.dtype).itemsize).any():
        raise index.damaged("its documents or offsets are out of order")
    return marks


@dataclass(frozen=True, eq=False)
class _Pieces(Sequence[Piece]):
    """Made on demand: a terabyte has 125,000, and their marks pickle in no time."""

    data: File
    layout: Index
    marks: Marks

    def __len__(self) -> int:
        return len(self.marks) - 1

    def __iter__(self) -> Iterator[Piece]:
        return self._between(0, len(self))

    def __getitem__(self, at: Any) -> Any:
        if isinstance(chosen := range(len(self))[at], range):
            return [self[each] for each in chosen]
        return next(self._between(chosen, chosen + 1))

    def _between(self, start: int, stop: int) -> Iterator[Piece]:
        marks, width = self.marks[start : stop + 1], np.dtype(self.layout.dtype).itemsize
        rows, _, nbytes = np.diff(marks, axis=0).T.tolist()
        for at, first, count, size in zip(
            range(start, stop), marks[:-1, 0].tolist(), rows, nbytes, strict=True
        ):
            read = partial(_Pieces._read, self, at)
            yield Piece(self.data.name, first, count, size + 4 * count, read, tokens=size // width)

    def _read(self, at: int, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        index, width = self.layout, np.dtype(self.layout.dtype).itemsize
        (first, low, start), (last, high, stop) = self.marks[at : at + 2].tolist()
        firsts, lengths, pointers, modes = index.read(
            (index.firsts, first, last + 1),
            (LENGTHS, low, high),
            (index.pointers, low, high),
            (index.modes, low, high) if SEQUENCE_MODES in columns else (index.modes, 0, 0),
        )
        running = nested.offsets_of(lengths)
        if not (
            (firsts[0], firsts[-1], int(running[-1]) * width) == (low, high, stop - start)
            and (firsts[1:] >= firsts[:-1]).all()
            and lengths.min(initial=0) >= 0
            and np.array_equal(pointers, start + running[:-1] * width)
        ):
            raise index.damaged(
                f"its lengths and offsets disagree within rows {first + 1:,} to {last:,}"
            )
        firsts = firsts - low
        tokens = running[firsts]
        with self.data.open(span=range(start, stop)) as opened:
            for a, b in batch_cuts(tokens, width, scale_of(columns)):
                if tokens[b] - tokens[a] > MOST_TOKENS:
                    raise FeedmillError(
                        f"{self.data.name}, row {first + b:,}: the document has over "
                        f"{MOST_TOKENS:,} tokens.\nBuild it again as several documents."
                    )
                found = {}
                if INPUT_IDS in columns:
                    span = range(start + tokens[a] * width, start + tokens[b] * width)
                    ids = np.frombuffer(read_span(self.data, opened, span), index.dtype)
                    found[INPUT_IDS] = lists(tokens[a : b + 1], ids)
                for name, items in [(SEQUENCE_LENGTHS, lengths), (SEQUENCE_MODES, modes)]:
                    if name in columns:
                        found[name] = lists(firsts[a : b + 1], items[firsts[a] : firsts[b]].copy())
                yield pa.record_batch(found)
