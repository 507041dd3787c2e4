"""clip: keeps numbers within bounds, in their own type."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedmill.columns import casting, exact, names, nested, numeric
from feedmill.columns.kernels import Kernel
from feedmill.columns.numeric import Number
from feedmill.errors import UsageError, quoted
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
        low = _bound("min", least, -math.inf)
        high = _bound("max", most, math.inf)
        if low is not None and high is not None and low > high:
            raise UsageError(f"clip's min, {low}, is above its max, {high}. Swap them.")
        return cls(schema, numeric.columns_for("clip", wanted, schema), low, high)

    def __post_init__(self) -> None:
        converters, kernels = {}, {}
        for name in self.columns:
            column = self.input_schema.field(name)
            kind, leaf = numeric.type_of("clip", column), nested.leaf_type(column.type)
            clip: nested.Convert
            if pa.types.is_null(leaf):
                clip = nested.unwrapped
            elif pa.types.is_decimal(leaf):
                clip = partial(_clip_decimals, self._bounds(column, leaf))
            else:
                kernels[name] = Kernel("clip", kind, (self._bounds(column, leaf).cast(kind),))
                clip = partial(_clip_numbers, kernels[name], leaf)
            converters[name] = partial(numeric.each_value, clip)
        self.convert(converters, kernels=kernels)

    def _bounds(self, column: pa.Field, kind: pa.DataType) -> pa.Array:
        """A bound past all of the type's values does nothing. Only a float's is rounded."""
        low = -math.inf if self.min is None else self.min
        high = math.inf if self.max is None else self.max
        if pa.types.is_floating(kind):
            bounds = numeric.array_of([low, high], kind)
            if math.inf not in np.from_dlpack(bounds).astype(float) * [1, -1]:
                return bounds
        elif pa.types.is_decimal(kind):
            # As in a cast, a float counts as its shortest text.
            most = Decimal(f"{'9' * kind.precision}e{-kind.scale}")
            ends = max(Decimal(str(low)), most.copy_negate()), min(Decimal(str(high)), most)
            with suppress(pa.ArrowInvalid):
                return exact.cast(pa.array(list(map(str, ends))), kind)
        else:
            limits = np.iinfo(numeric.dtype_of(kind).str)
            low, high = max(low, limits.min), min(high, limits.max)
            if low <= high and (low, high) == (int(low), int(high)):
                return numeric.array_of([int(low), int(high)], kind)
        raise UsageError(
            f"column {quoted(column.name)} is {column.type}, which cannot hold clip's bounds.\n"
            "Change them, or cast it first, with "
            f"{casting.how_to_cast(column.name, column.type, 'float64')}."
        )


def _bound(option: str, given: object, unbounded: float) -> Number | None:
    is_none = given is None or (isinstance(given, Real) and given == unbounded)
    return None if is_none else numeric.number(option, given)


def _clip_numbers(kernel: Kernel, kind: pa.DataType, array: pa.Array) -> pa.Array:
    """A float16 is clipped as a float32, which holds it exactly."""
    return kernel(nested.unwrapped(array).cast(kernel.type)).cast(kind)


def _clip_decimals(bounds: pa.Array, array: pa.Array) -> pa.Array:
    # Arrow does not compare the narrowest decimals.
    wide = pa.decimal256(bounds.type.precision, bounds.type.scale)
    values, (low, high) = nested.unwrapped(array).cast(wide), bounds.cast(wide)
    raised = pc.max_element_wise(values, low, skip_nulls=False)
    return pc.min_element_wise(raised, high, skip_nulls=False).cast(bounds.type)
