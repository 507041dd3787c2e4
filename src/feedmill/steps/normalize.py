"""normalize: centres numbers on their mean, and divides them by their standard deviation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import NamedTuple, Self

import pyarrow as pa

from feedmill import _native
from feedmill.columns import numeric
from feedmill.columns.kernels import Kernel
from feedmill.columns.meaning import Meanings
from feedmill.errors import RowError, how_to_clip, quoted
from feedmill.plan.step import ColumnStep

# Every float is a whole number of 2**-1074.
_UNIT_BITS = 1074
_FITTED = ("mean", "mean_rest", "deviation")


@dataclass(eq=False)
class Normalize(ColumnStep):
    """`fitted` has one table, with a row for each column."""

    name = "normalize"

    columns: list[str]

    def __post_init__(self) -> None:
        table, field = self.fitted.get("moments"), self.input_schema.field
        fits = [(0.0, 0.0, 0.0)] * len(self.columns)
        if table is not None:
            fits = list(zip(*(table[key].to_pylist() for key in _FITTED), strict=True))
        kernels = {
            name: Kernel("normalize", pa.float32(), (*mean, spread or 1), partial(_problem, name))
            for name, (*mean, spread) in zip(self.columns, fits, strict=True)
        }
        converters = {n: numeric.each_number("normalize", field(n), kernels[n]) for n in kernels}
        self.convert(converters, kernels=kernels)

    @property
    def needs_fit(self) -> bool:
        return not self.fitted

    def summary(self) -> "_Moments":
        return _Moments([self.input_schema.field(name) for name in self.columns])

    def with_fit(self, summary: "_Moments", meanings: Meanings) -> Self:
        fits = zip(*(sums.fit() for sums in summary.merged), strict=True)
        arrays = [numeric.array_of(each, pa.float64()) for each in fits]
        return replace(self, fitted={"moments": pa.table(arrays, list(_FITTED))})


class _Sums(NamedTuple):
    """Exact, in units of 2**-1074 and of its square. So no order of adding can change a fit."""

    numbers: int = 0
    values: int = 0
    squares: int = 0

    @classmethod
    def of(cls, moments: _native.Moments) -> Self:
        numbers, first_exponent, sums = moments.totals()
        values = squares = 0
        for shift, start in enumerate(range(0, len(sums), 48), first_exponent + _UNIT_BITS):
            own, low, high = (
                int.from_bytes(sums[at : at + 16], "little", signed=True)
                for at in range(start, start + 48, 16)
            )
            values += own << shift
            squares += (low + (high << 64)) << 2 * shift
        return cls(numbers, values, squares)

    def fit(self) -> tuple[float, float, float]:
        """The mean as the sum of two floats, and the population's deviation."""
        count = max(1, self.numbers)
        mean = Fraction(self.values, count << _UNIT_BITS)
        # With 64 bits more, so that the root loses nothing that a float could hold.
        root = math.isqrt((count * self.squares - self.values**2) << 128)
        rest = mean - Fraction(float(mean))
        return float(mean), float(rest), root / (count << _UNIT_BITS + 64)


class _Moments:
    def __init__(self, columns: Sequence[pa.Field]) -> None:
        self._added = [_native.Moments() for _ in columns]
        self._adders = [
            numeric.each_number("normalize", column, partial(_add, column.name, moments))
            for column, moments in zip(columns, self._added, strict=True)
        ]
        self.merged = [_Sums()] * len(columns)

    def add(self, batch: pa.RecordBatch, starts_piece: bool) -> None:
        for add, array in zip(self._adders, batch.columns, strict=True):
            add(array)

    def drained(self) -> list[_Sums]:
        return list(map(_Sums.of, self._added))

    def merge(self, drained: Sequence[list[_Sums]]) -> None:
        by_column = zip(self.merged, *drained, strict=True)
        self.merged = [_Sums(*map(sum, zip(*each, strict=True))) for each in by_column]


def _add(column: str, moments: _native.Moments, numbers: pa.Array) -> pa.Array:
    try:
        moments.add(numbers)
    except _native.KernelFault as fault:
        row = fault.args[1]
        raise RowError(row, _problem(column, str(numbers[row]))) from None
    return numbers


def _problem(column: str, value: str) -> str:
    return (
        f"column {quoted(column)} holds {value}, which normalize cannot bring to a finite float32."
        f"\nBound it first, with {how_to_clip(column, 'MIN', 'MAX')}, or correct it."
    )
