"""clip: keeps numbers within bounds, in their own type."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa

from feedmill.columns import names, nested, numeric
from feedmill.columns.kernels import Kernel
from feedmill.columns.numeric import Number
from feedmill.errors import UsageError, how_to_set, quoted
from feedmill.plan.step import ColumnStep


@dataclass(eq=False)
class Clip(ColumnStep):
    name = "clip"

    columns: list[str]
    min: Number | None
    max: Number | None

    @classmethod
    def of(
        cls, schema: pa.Schema, wanted: Iterable[names.Names], least: object, most: object
    ) -> Self:
        if least is None and most is None:
            raise UsageError('clip needs min, max or both, as in clip("price", min=0).')
        low = None if least in (None, -math.inf) else numeric.number("min", least)
        high = None if most in (None, math.inf) else numeric.number("max", most)
        if low is not None and high is not None and low > high:
            raise UsageError(f"clip's min, {low}, is above its max, {high}. Swap them.")
        return cls(schema, numeric.columns_for("clip", wanted, schema), low, high)

    def __post_init__(self) -> None:
        converters, kernels = {}, {}
        for name in self.columns:
            column = self.input_schema.field(name)
            kind, leaf = numeric.type_of("clip", column), nested.leaf_type(column.type)
            leaf = leaf if pa.types.is_float16(leaf) else kind
            kernels[name] = Kernel("clip", kind, (self._bounds(name, leaf).cast(kind),))
            converters[name] = numeric.each_number(
                "clip", column, partial(_to, leaf, kernels[name])
            )
        self.convert(converters, kernels=kernels)

    def _bounds(self, name: str, kind: pa.DataType) -> pa.Array:
        low = -math.inf if self.min is None else self.min
        high = math.inf if self.max is None else self.max
        if pa.types.is_floating(kind):
            bounds = numeric.array_of([low, high], kind)
            fits = math.inf not in np.from_dlpack(bounds).astype(float) * [1, -1]
        else:
            limits = np.iinfo(numeric.dtype_of(kind).str)
            low, high = max(low, limits.min), min(high, limits.max)
            fits = low <= high and (low, high) == (int(low), int(high))
            bounds = numeric.array_of([int(low), int(high)] if fits else [], kind)
        if not fits:
            raise UsageError(
                f"column {quoted(name)} is {kind}, which cannot hold clip's bounds.\n"
                f"Change them, or cast it first, with {how_to_set('cast', name, 'float64')}."
            )
        return bounds


def _to(kind: pa.DataType, kernel: Kernel, numbers: pa.Array) -> pa.Array:
    """A float16 is clipped as a float32, which holds it exactly."""
    return kernel(numbers).cast(kind)
