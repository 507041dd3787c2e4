"""Our own pairs. Each row is one document of one sequence, so a read needs only the lengths."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedmill.columns import casting, nested, sizes
from feedmill.errors import RowError, UsageError, by_number, how_to_set, listed, quoted
from feedmill.formats.byte_rows import StoredBlock, stored_blocks
from feedmill.formats.checksums import RESTORE, CheckedFile, Mismatch
from feedmill.formats.contract import (
    CUT,
    BlockSizes,
    Notices,
    Piece,
    Rows,
    ShardFile,
    Stored,
    Writer,
    scale_of,
)
from feedmill.formats.inputs import Input
from feedmill.formats.megatron.index import (
    BIN,
    CODES,
    HEADER,
    IDX,
    LENGTHS,
    MAGIC,
    VERSION,
    Numbers,
)
from feedmill.formats.megatron.reader import INPUT_IDS, MOST_TOKENS, batch_cuts, lists
from feedmill.formats.options import WriteOptions
from feedmill.storage import Bytes, temporary

# Megatron's own bound, which leaves room for a few added tokens.
_SMALL_VOCABULARY = 65_500
_INDEX_BYTES_A_ROW = 20
_BOUNDARIES = ("seq_lens", "seq_lengths")


def narrowed(schema: pa.Schema, vocab_sizes: Mapping[str, int]) -> pa.Schema:
    """The type that Megatron picks for a known vocabulary. Else the column's own, if it can be."""
    _check_columns(schema.names)
    kind = nested.unwrapped_type(schema.field(INPUT_IDS).type)
    item = nested.unwrapped_type(kind.value_type) if nested.is_list(kind) else None
    if item is None or not (pa.types.is_integer(item) or item in (pa.float32(), pa.float64())):
        way_out = (
            casting.how_to_cast(INPUT_IDS, kind, "int32")
            if item is not None and not item.num_fields
            else "tokenize() or map()"
        )
        raise UsageError(
            f"column {quoted(INPUT_IDS)} is {kind}, and megatron stores a list of ids a row.\n"
            f"Make that with {way_out}, or write Parquet."
        )
    if pa.types.is_integer(item) and (size := vocab_sizes.get(INPUT_IDS)) is not None:
        item = (
            pa.uint16() if size < _SMALL_VOCABULARY else pa.int32() if size <= 2**31 else pa.int64()
        )
    elif item in (pa.uint32(), pa.uint64()):
        item = pa.int64()
    return pa.schema({INPUT_IDS: pa.list_(item)})


def _check_columns(names: Sequence[str]) -> None:
    holds = f"megatron stores just the column {quoted(INPUT_IDS)}"
    if INPUT_IDS not in names:
        raise UsageError(
            f"{holds}, and the rows have {listed(names) or 'none'}.\nMake it with tokenize() or "
            f"--tokenize, or name the column of ids so with rename() or --rename OLD={INPUT_IDS}."
        )
    others = [name for name in names if name != INPUT_IDS]
    keep = f"select({quoted(INPUT_IDS)}) or --select {INPUT_IDS}"
    if bounds := [name for name in others if name in _BOUNDARIES]:
        raise UsageError(
            f"{holds}, and without column {listed(bounds)} each pack would be one document.\n"
            "Write the rows as they were before pack(), since Megatron joins documents itself. "
            f"Or if that is meant, use {keep}."
        )
    if others:
        raise UsageError(
            f"{holds}, so {by_number(others, 'column', 'columns')} {listed(others)} "
            "would be lost.\n"
            f"Write Parquet, or keep just the ids with {keep}."
        )


class _Block(NamedTuple):
    ids: Sequence[Bytes]
    lengths: Numbers


class TokenWriter(Writer):
    suffix, index_suffix = BIN, IDX
    header_bytes = HEADER.size + 8

    def __init__(self, schema: pa.Schema, options: WriteOptions) -> None:
        """`schema` is as `narrowed` gave it."""
        self._item = schema.field(INPUT_IDS).type.value_type
        self._dtype = np.dtype(self._item.to_pandas_dtype())
        self.block_bytes = sizes.PIECE_BYTES
        self.settings = {"dtype": self._dtype.name}

    def prepare(self, batch: pa.RecordBatch) -> Rows:
        rows = nested.unwrapped(batch.column(INPUT_IDS))
        if rows.null_count:
            raise RowError(
                casting.first_failure(rows, _refuse_nulls),
                f"column {quoted(INPUT_IDS)} is null, which megatron cannot store.\nLeave such "
                "rows out with filter(), or make them empty with "
                f"fill_null({{{quoted(INPUT_IDS)}: []}}), or their text with --fill-null COLUMN=.",
            )
        tokens, items = nested.list_parts(rows)
        try:
            ids = self._stored(nested.unwrapped(items))
        except RowError as error:
            row = int(np.searchsorted(tokens, error.row, side="right")) - 1
            raise RowError(row, error.problem) from None
        if (lengths := np.diff(tokens)).max(initial=0) > MOST_TOKENS:
            problem = f"column {quoted(INPUT_IDS)} has over {MOST_TOKENS:,} ids.\nSplit the row."
            raise RowError(int(lengths.argmax()), problem)
        # Large lists, since a batch may hold more than a row can.
        column = pa.LargeListArray.from_arrays(nested.array_of(tokens), ids)
        offsets = tokens * self._dtype.itemsize + _INDEX_BYTES_A_ROW * np.arange(len(tokens))
        return Rows(pa.record_batch({INPUT_IDS: column}), offsets)

    def seal(self, parts: Sequence[Rows]) -> _Block:
        ids = (np.from_dlpack(part.data.column(0).flatten()) for part in parts)
        nbytes = np.concatenate([np.diff(part.offsets) for part in parts]) - _INDEX_BYTES_A_ROW
        lengths = (nbytes // self._dtype.itemsize).astype(LENGTHS.dtype)
        return _Block([each.view(np.uint8).data for each in ids], lengths)

    def new_shard(self, scratch_folder: str) -> ShardFile:
        return _Shard(self._dtype, scratch_folder)

    def warning(self, notices: Notices) -> str:
        raise AssertionError(f"ids are stored exactly, yet noted {notices}")

    def _stored(self, ids: pa.Array) -> pa.Array:
        if ids.null_count:
            raise RowError(
                casting.first_failure(ids, _refuse_nulls),
                f"column {quoted(INPUT_IDS)} has a null inside a list, which megatron cannot "
                f"store.\nFill it with {how_to_set('fill_null', INPUT_IDS, 'VALUE')}.",
            )
        try:
            return ids.cast(self._item)
        except pa.ArrowInvalid:
            at = casting.first_failure(ids, lambda part: part.cast(self._item))
            raise RowError(
                at,
                f"column {quoted(INPUT_IDS)} holds {ids[at]}, and megatron stores these ids as "
                f"{self._item}.\nCorrect the value, or write Parquet.",
            ) from None


def _refuse_nulls(array: pa.Array) -> None:
    if array.null_count:
        raise pa.ArrowInvalid


class _Shard(ShardFile):
    """The index starts with its counts, so the lengths wait in a temporary file."""

    def __init__(self, dtype: np.dtype[np.generic], scratch_folder: str) -> None:
        self._dtype = dtype
        self._lengths = temporary.unnamed_file(scratch_folder)
        self._block_rows: list[int] = []

    def append(self, block: _Block) -> Sequence[Bytes]:
        self._lengths.write(block.lengths.tobytes())
        self._block_rows.append(len(block.lengths))
        return block.ids

    def end(self) -> Sequence[Bytes]:
        return []

    def index(self) -> Iterator[Bytes]:
        rows = sum(self._block_rows)
        yield HEADER.pack(MAGIC, VERSION, CODES[self._dtype.name], rows, rows + 1)
        for lengths in self._blocks():
            yield from (lengths, CUT)
        offset = 0
        for lengths in self._blocks():
            running = nested.offsets_of(np.frombuffer(lengths, LENGTHS.dtype))
            pointers = offset + running * self._dtype.itemsize
            yield pointers[:-1].astype("<i8").tobytes()
            offset = pointers[-1]
        first = 0
        for count in [*self._block_rows, 1]:
            yield np.arange(first, first := first + count, dtype="<i8").tobytes()

    def close(self) -> None:
        self._lengths.close()

    def _blocks(self) -> Iterator[bytes]:
        self._lengths.seek(0)
        return (self._lengths.read(4 * count) for count in self._block_rows)


def open_shard(shard: Input, stored: Stored) -> list[Piece]:
    if shard.index is None or stored.of_index is None or stored.settings.get("dtype") not in CODES:
        raise _wrong_entry(shard)
    dtype, index = np.dtype(stored.settings["dtype"]), CheckedFile(shard.index, stored.of_index)
    return [
        Piece(
            shard.name,
            block.first_row,
            block.rows,
            piece_bytes(stored, block.sizes),
            partial(_read, block, index, dtype),
            tokens=block.length // dtype.itemsize,
        )
        for block in stored_blocks(shard, stored)
    ]


def piece_bytes(stored: Stored, blocks: BlockSizes) -> Any:
    return blocks.length + 4 * blocks.rows


def _read(
    block: StoredBlock, index: CheckedFile, dtype: np.dtype[np.generic], columns: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    rows = block.span_of_rows
    span = LENGTHS.span(rows.start, rows.stop)
    lengths = np.frombuffer(index.read(span.start, len(span), rows), LENGTHS.dtype)
    tokens = nested.offsets_of(lengths)
    if tokens[-1] * dtype.itemsize != block.length or lengths.min(initial=0) < 0:
        raise _wrong_entry(block.input)
    ids = np.frombuffer(block.as_stored(), dtype)
    for a, b in batch_cuts(tokens, dtype.itemsize, scale_of(columns)):
        yield pa.record_batch({INPUT_IDS: lists(tokens[a : b + 1], ids[tokens[a] : tokens[b]])})


def _wrong_entry(shard: Input) -> Mismatch:
    return Mismatch(f"the manifest's entry for {shard.name} is damaged.\n{RESTORE}")
