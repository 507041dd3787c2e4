"""bucketize: how many boundaries each number has reached. They are given, or fitted."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa

from feedmill.columns import meaning, names, nested, numeric, quantiles
from feedmill.columns.kernels import Kernel
from feedmill.columns.meaning import BUCKETS, Meaning, Meanings
from feedmill.columns.numeric import Number
from feedmill.columns.quantiles import Weighted
from feedmill.errors import UsageError, listed, shown
from feedmill.plan.step import ColumnStep
from feedmill.runtime.arguments import whole_number

MOST_QUANTILES = 10_000


@dataclass(eq=False)
class Bucketize(ColumnStep):
    name = "bucketize"

    columns: list[str]
    boundaries: list[Number] | None = None
    quantiles: int | None = None
    into: str | None = None

    @classmethod
    def of(
        cls,
        schema: pa.Schema,
        wanted: Iterable[names.Names],
        boundaries: object,
        buckets: object,
        into: str | None,
    ) -> Self:
        columns = numeric.columns_for("bucketize", wanted, schema)
        if (boundaries is None) == (buckets is None):
            raise UsageError(
                "bucketize takes either boundaries, as in boundaries=[18, 65], or a number of "
                "buckets to fit, as in quantiles=10. Give one of them."
            )
        if boundaries is None:
            return cls(
                schema, columns, None, whole_number("quantiles", buckets, 2, MOST_QUANTILES), into
            )
        is_list = isinstance(boundaries, Iterable) and not isinstance(boundaries, str | bytes)
        given: Any = boundaries if is_list else []
        numbers = [numeric.number("each boundary", each) for each in given]
        if not numbers or any(first >= second for first, second in pairwise(numbers)):
            raise UsageError(
                f"boundaries must be rising numbers, such as [18, 65], not {shown(boundaries)}."
            )
        return cls(schema, columns, numbers, None, into)

    def __post_init__(self) -> None:
        self._made = dict(zip(self._new_names(), self.columns, strict=True))
        converters, kernels = {}, {}
        for name, source in self._made.items():
            column = self.input_schema.field(source)
            bounds = _for_type(self._boundaries(source), numeric.type_of("bucketize", column))
            kernels[name] = Kernel("bucketize", pa.int64(), (bounds,))
            converters[name] = numeric.each_number("bucketize", column, kernels[name])
        self.convert(converters, None, kernels, {} if self.into is None else self._made)

    @property
    def needs_fit(self) -> bool:
        return self.boundaries is None and not self.fitted

    def meanings(self, before: Meanings) -> Meanings:
        def of(column: str) -> Meaning:
            if self.needs_fit:
                return Meaning(BUCKETS)
            bounds = self._boundaries(column)
            text = json.dumps([int(each) if each % 1 == 0 else each for each in bounds])
            return Meaning(BUCKETS, frozenset({meaning.digest([text])}), len(bounds) + 1)

        return {
            **before,
            **{n: of(old).applied_to(before.get(old)) for n, old in self._made.items()},
        }

    def summary(self) -> "_Ranks":
        return _Ranks([self.input_schema.field(name) for name in self.columns])

    def with_fit(self, summary: "_Ranks", meanings: Meanings) -> Self:
        def fit(whole: Weighted | None) -> pa.Table:
            found = quantiles.boundaries(whole, self.quantiles or 1) if whole else np.zeros(0)
            # Adding 0 leaves one zero, whichever sign came first.
            return pa.table({"boundary": nested.array_of(found + 0)})

        tables = (fit(sketch.whole()) for sketch in summary.merged)
        return replace(self, fitted=dict(zip(self.columns, tables, strict=True)))

    def _boundaries(self, column: str) -> list[Number]:
        fitted: list[Number] = self.fitted[column]["boundary"].to_pylist() if self.fitted else []
        return self.boundaries or fitted

    def _new_names(self) -> list[str]:
        if self.into is None:
            return self.columns
        if not isinstance(self.into, str) or not self.into:
            raise UsageError(f'into must be a name such as "{{}}_bin", not {shown(self.into)}.')
        made, old = (
            [self.into.replace("{}", name) for name in self.columns],
            self.input_schema.names,
        )
        if repeated := names.repeated([*old, *made]):
            raise UsageError(
                f"bucketize would leave two columns named {repeated}.\nChoose another name with "
                f'into= or --bucketize-into, where "{{}}" is each of {listed(self.columns)}.'
            )
        return made


def _for_type(boundaries: Sequence[Number], kind: pa.DataType) -> pa.Array:
    """Each as the least value of the kernel's type that has reached it, so that nothing rounds."""
    if pa.types.is_floating(kind):
        pairs = ((each, float(each)) for each in boundaries)
        floats = (near if near >= each else math.nextafter(near, math.inf) for each, near in pairs)
        return numeric.array_of(floats, pa.float64())
    wide = pa.uint64() if pa.types.is_unsigned_integer(kind) else pa.int64()
    limits = np.iinfo(numeric.dtype_of(wide).str)
    reachable = (each for each in boundaries if each <= limits.max)
    return numeric.array_of((math.ceil(max(each, limits.min)) for each in reachable), wide)


class _Ranks:
    """A task keeps each piece's sketch apart, so that they merge alike however tasks were cut."""

    def __init__(self, columns: Sequence[pa.Field]) -> None:
        self._adders = [
            numeric.each_number("bucketize", column, partial(self._add, at))
            for at, column in enumerate(columns)
        ]
        self._open: list[quantiles.PieceSketch] = []
        self._pieces: list[list[Weighted | None]] = []
        self.merged = [quantiles.Sketch() for _ in columns]

    def add(self, batch: pa.RecordBatch, starts_piece: bool) -> None:
        if starts_piece:
            self._end_piece()
        for add, array in zip(self._adders, batch.columns, strict=True):
            add(array)

    def drained(self) -> list[list[Weighted | None]]:
        self._end_piece()
        return self._pieces

    def merge(self, drained: Sequence[list[list[Weighted | None]]]) -> None:
        for piece in (piece for task in drained for piece in task):
            for sketch, part in zip(self.merged, piece, strict=True):
                if part:
                    sketch.add(part)

    def _add(self, column: int, numbers: pa.Array) -> pa.Array:
        present = np.from_dlpack(numbers.drop_null())
        self._open[column].add(present[present == present])
        return numbers

    def _end_piece(self) -> None:
        self._pieces += [[each.finished() for each in self._open]] if self._open else []
        self._open = [quantiles.PieceSketch() for _ in self._adders]
