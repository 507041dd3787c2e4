"""Samples as Arrow rows: what each costs, and how several become one row."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedmill.columns import names, nested
from feedmill.columns.nested import Offsets
from feedmill.errors import RowError, UsageError, counted, how_to_drop, how_to_set, quoted
from feedmill.packing import per_token
from feedmill.packing.collate import (
    ATTENTION_MASK,
    INPUT_IDS,
    LABELS,
    LOST_LABELS,
    PER_TOKEN,
    POSITION_IDS,
    SEQ_LENS,
)
from feedmill.packing.samples import Sizes, whole_sizes
from feedmill.runtime import warning_counts

SOURCE_ROWS = "source_rows"


@dataclass(frozen=True)
class PackLayout:
    """What becomes of each column."""

    capacity: Mapping[str, int]
    summed: list[str]
    """The capacity's integer columns. Its others are lists, and count their length."""
    joined: list[str]
    """The lists that are joined. Any other column becomes a list, with an item for each sample."""
    measured: str
    """The column whose sizes are `seq_lens`."""
    schema: pa.Schema
    """Of the packs."""

    @classmethod
    def of(cls, schema: pa.Schema, capacity: Mapping[str, int]) -> Self:
        for name in {SEQ_LENS, SOURCE_ROWS}.intersection(schema.names):
            raise UsageError(
                f"pack adds the column {quoted(name)}, and there is one already.\n"
                f"Rename it, or leave it out with {how_to_drop(name)}."
            )
        types = {field.name: _decoded(field.type) for field in schema}
        for name in capacity:
            _check_costs(name, types)
        lists = [name for name, kind in types.items() if nested.is_list(kind)]
        counted = [name for name in capacity if name in lists]
        measured = max(counted or capacity, key=lambda name: (capacity[name], name))
        if INPUT_IDS in lists and (INPUT_IDS in counted or not counted):
            measured = INPUT_IDS
        # A list of a fixed size is one value, such as an embedding, unless the tokens are such too.
        like_tokens = (None, getattr(types[measured], "list_size", None))
        joined = [
            name
            for name in lists
            if name in capacity or getattr(types[name], "list_size", None) in like_tokens
        ]
        packed = {n: kind.value_type if n in joined else kind for n, kind in types.items()}
        packed |= {SEQ_LENS: pa.int32(), SOURCE_ROWS: pa.int64()}
        summed = [name for name in capacity if name not in lists]
        fields = [(name, pa.list_(kind)) for name, kind in packed.items()]
        return cls(capacity, summed, joined, measured, pa.schema(fields))

    @property
    def drops_padding(self) -> bool:
        if ATTENTION_MASK not in self.joined or not per_token.has_padding_mask(self.schema):
            return False
        tokens = INPUT_IDS if INPUT_IDS in self.joined else self.measured
        # Labels or a mask with a capacity stay whole, and may have to line up with the tokens.
        is_tied = any(name in self.capacity for name in PER_TOKEN)
        return tokens == self.measured and tokens in self._unpadded and not is_tied

    @property
    def _unpadded(self) -> list[str]:
        """The lists that may lose the tokens' padding. A second sequence has its own."""
        apart = {*self.capacity} - {self.measured}
        apart |= {LABELS} if "decoder_input_ids" in self.joined else set()
        return [n for n in self.joined if n not in apart and not n.startswith("decoder_")]

    def aligned(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """A `plain` batch, checked and without padding. It counts what may not have been such."""
        if self.drops_padding:
            batch = per_token.filled(batch, ATTENTION_MASK, self.measured)
        self._check_alignment(batch)
        if not self.drops_padding:
            return batch
        way_out = "give it a capacity of its own."
        if LABELS in (lists := self._unpadded):
            lost = per_token.lost_labels(batch, self.measured)
            warning_counts.add(f"pack {LOST_LABELS}{way_out}", lost)
        batch, shortened = per_token.without_padding(batch, lists)
        for name, rows in shortened.items():
            if name not in (self.measured, POSITION_IDS, *PER_TOKEN):
                warning_counts.add(
                    f"pack took the padding out of {quoted(name)} too, in {{count}} of the rows, "
                    f"where it is as long as the tokens.\nIf it is not per token, {way_out}",
                    rows,
                )
        return batch

    def plain(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """With dictionaries decoded, and one type of list for all that are joined."""
        arrays = []
        for name, array in zip(batch.schema.names, batch.columns, strict=True):
            if pa.types.is_dictionary(array.type):
                array = nested.decoded(array)
            if name in self.joined and not pa.types.is_list(array.type):
                array = nested.lists_of(
                    pa.large_list(array.type.value_type), array, *nested.list_parts(array)
                )
            arrays.append(array)
        return pa.RecordBatch.from_arrays(arrays, batch.schema.names)

    def sizes(self, batch: pa.RecordBatch) -> Sizes:
        """Raises RowError where a size is null or negative."""
        return np.stack([_sizes_of(batch, name) for name in self.capacity])

    def _check_alignment(self, batch: pa.RecordBatch) -> None:
        """One row with a label too few would shift those of every later sample in its pack."""
        if self.measured not in self.joined:
            return
        tokens = _sizes_of(batch, self.measured)
        for name in PER_TOKEN:
            if name not in self.joined or name in self.capacity:
                continue
            own = lengths_of(batch[name])
            for row in np.flatnonzero(own != tokens)[:1].tolist():
                raise RowError(
                    row,
                    f"{quoted(name)} has {counted(own[row], 'item')} and "
                    f"{quoted(self.measured)} has {tokens[row]:,}, so they would not line up in "
                    "a pack.\n"
                    f"If they are not meant to, rename {quoted(name)}, or give it a capacity of "
                    "its own.",
                )

    def join(self, samples: pa.RecordBatch, starts: Offsets) -> pa.RecordBatch:
        """Pack i is the samples from `starts[i]` to `starts[i + 1]`. They have `source_rows`."""
        samples = samples.append_column(SEQ_LENS, pa.array(_sizes_of(samples, self.measured)))
        arrays = []
        for field in self.schema:
            offsets, items = starts, samples[field.name]
            if field.name in self.joined:
                by_sample, items = nested.list_parts(items)
                offsets = by_sample[starts]
            arrays.append(pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), items))
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema)


def lengths_of(lists: pa.Array) -> Offsets:
    """A null list has none."""
    lengths: Offsets = pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)
    return lengths


def _sizes_of(batch: pa.RecordBatch, name: str) -> Sizes:
    column = batch[name]
    if column.null_count:
        raise RowError(
            pc.index(column.is_null(), True).as_py(),
            f"{quoted(name)} is null, so the sample has no size.\n"
            f"Filter such rows out, or fill them with {nested.how_to_fill(name, column.type)}.",
        )
    return whole_sizes(name, lengths_of(column) if nested.is_list(column.type) else column)


def _decoded(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _check_costs(name: str, types: Mapping[str, pa.DataType]) -> None:
    names.require(name, list(types))
    if not (nested.is_list(kind := types[name]) or pa.types.is_integer(kind)):
        way_out = (
            "Tokenize it first, and give the capacity for input_ids."
            if nested.is_text(kind)
            else f"If it holds whole numbers, use {how_to_set('cast', name, 'int64')}."
        )
        raise UsageError(
            f"{quoted(name)} is {kind}, but pack counts a list's length or an integer's value.\n"
            + way_out
        )
