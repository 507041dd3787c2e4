"""cross: one id for each combination of some columns' values, as tf.ragged.cross_hashed gives."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from feedmill.columns import casting, meaning, names, nested, picking
from feedmill.columns.kernels import FORMATS, Call, Kernel
from feedmill.columns.meaning import Meanings
from feedmill.errors import RowError, UsageError, listed, quoted
from feedmill.plan.step import Step, check_new_column
from feedmill.runtime.arguments import whole_number
from feedmill.steps.hash import ALL_BUCKETS, is_hashable

MOST_COMBINATIONS = 1 << 20
# A run of rows is crossed at a time, so that memory follows the result and not the inputs' size.
_RUN_COMBINATIONS = 1 << 18


@dataclass(eq=False)
class Cross(Step):
    name, is_quick = "cross", True

    columns: list[str]
    into: str
    buckets: int

    @classmethod
    def of(cls, schema: pa.Schema, wanted: Iterable[names.Names], into: str, buckets: int) -> Self:
        # One at a time, since a column may be crossed with itself.
        columns = [n for each in names.flatten(wanted) for n in names.match([each], schema.names)]
        if len(columns) < 2:
            raise UsageError('cross needs two columns or more, as in cross("user", "item", ...).')
        return cls(schema, columns, into, whole_number("buckets", buckets, most=ALL_BUCKETS))

    def __post_init__(self) -> None:
        check_new_column(self.into, self.input_schema)
        self._types = [nested.unwrapped_type(self.input_schema.field(n).type) for n in self.columns]
        for name, kind in zip(self.columns, self._types, strict=True):
            _check_values(self.input_schema.field(name))
            if nested.is_list(kind) and nested.is_list(nested.unwrapped_type(kind.value_type)):
                raise UsageError(
                    f"column {quoted(name)} is {kind}, and cross takes values or plain lists.\n"
                    "Flatten it first, with map()."
                )
        self._has_lists = any(map(nested.is_list, self._types))
        self._type = pa.list_(pa.int64()) if self._has_lists else pa.int64()
        self.schema = self.input_schema.append(pa.field(self.into, self._type))
        self._kernel = Kernel("cross", pa.int64(), (self.buckets,))

    def meanings(self, before: Meanings) -> Meanings:
        # 7 and "7" cross to different ids.
        kinds = "".join(
            "i" if pa.types.is_integer(nested.leaf_type(t)) else "s" for t in self._types
        )
        own = frozenset({f"cross:{kinds}:{self.buckets}"})
        ids = replace(meaning.of_hash(self.buckets), digests=own)
        for name in self.columns:
            ids = ids.applied_to(before.get(name))
        return {**before, self.into: ids}

    def origin(self, column: str) -> str | None:
        return None if column == self.into else column

    def call_for(self, column: str) -> Call | None:
        if column == self.into and all(kind in FORMATS for kind in self._types):
            return Call(self._kernel, self.columns)
        return super().call_for(column)

    def inputs_for(self, wanted: list[str]) -> list[str]:
        each = (self.columns if name == self.into else [name] for name in wanted)
        return list(dict.fromkeys(name for some in each for name in some))

    def apply(self, batch: pa.RecordBatch, wanted: list[str]) -> pa.RecordBatch:
        if self.into not in wanted:
            return batch
        arrays = [nested.unwrapped(batch.column(name)) for name in self.columns]
        made = self._of_lists(arrays) if self._has_lists else self._of_values(arrays)
        return batch.select(self.inputs_for(wanted)).append_column(self.into, made)

    def _of_values(self, arrays: list[pa.Array]) -> pa.Array:
        if any(pa.types.is_null(each.type) for each in arrays):
            return pa.nulls(len(arrays[0]), pa.int64())
        return self._kernel(*arrays)

    def _of_lists(self, arrays: list[pa.Array]) -> pa.Array:
        """Every combination, with the last column's items changing fastest."""
        rows = len(arrays[0])
        is_valid = np.logical_and.reduce([np.asarray(each.is_valid()) for each in arrays])
        parts = [
            nested.list_parts(each) if nested.is_list(each.type) else (np.arange(rows + 1), each)
            for each in arrays
        ]
        lengths = [np.diff(starts) for starts, _ in parts]
        counts = np.prod(lengths, axis=0, dtype=np.float64) * is_valid
        if (too_many := (counts > MOST_COMBINATIONS) | (np.cumsum(counts) >= 2**31)).any():
            raise RowError(
                int(np.argmax(too_many)),
                f"the lists in {listed(self.columns)} have too many combinations: the limit is "
                f"{MOST_COMBINATIONS:,} a row, and 2**31 a batch.\nShorten them first, with map().",
            )
        offsets = nested.offsets_of(counts.astype(np.int64))
        items, runs = [nested.unwrapped(each) for _, each in parts], [pa.nulls(0, pa.int64())]
        for first in range(0, offsets[-1], _RUN_COMBINATIONS):
            numbers = np.arange(first, min(first + _RUN_COMBINATIONS, offsets[-1]))
            owners = np.searchsorted(offsets, numbers, side="right") - 1
            rest, picked = numbers - offsets[owners], []
            for at in reversed(range(len(arrays))):
                rest, place = np.divmod(rest, lengths[at][owners])
                picked.append(
                    picking.take(items[at], nested.array_of(parts[at][0][owners] + place))
                )
            runs.append(self._of_values(picked[::-1]))
        like = pa.array(is_valid, mask=~is_valid)
        return nested.lists_of(self._type, like, offsets, pa.concat_arrays(runs))


def _check_values(column: pa.Field) -> None:
    if is_hashable(leaf := nested.leaf_type(column.type)):
        return
    way_out = f"Cast it first, with {casting.how_to_cast(column.name, column.type, 'string')}."
    if pa.types.is_floating(leaf) or pa.types.is_decimal(leaf):
        way_out = (
            f"Put it in buckets first, with bucketize({quoted(column.name)}, quantiles=10), or if "
            f"it holds ids, cast it, with {casting.how_to_cast(column.name, column.type, 'int64')}."
        )
    elif leaf.num_fields:
        way_out = "Make columns of its values first, with select() or map()."
    raise UsageError(
        f"column {quoted(column.name)} is {column.type}, and only strings and integers can be "
        f"crossed.\n{way_out}"
    )
