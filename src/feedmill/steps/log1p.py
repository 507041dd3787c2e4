"""log1p: the natural logarithm of one more than each number, as float32."""

from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from feedmill.columns import numeric
from feedmill.columns.kernels import Kernel
from feedmill.errors import how_to_clip, quoted
from feedmill.plan.step import ColumnStep


@dataclass(eq=False)
class Log1p(ColumnStep):
    name = "log1p"

    columns: list[str]

    def __post_init__(self) -> None:
        field = self.input_schema.field
        kernels = {n: Kernel("log1p", pa.float32(), (), partial(_problem, n)) for n in self.columns}
        converters = {n: numeric.each_number("log1p", field(n), kernels[n]) for n in kernels}
        self.convert(converters, kernels=kernels)


def _problem(column: str, value: str) -> str:
    return (
        f"column {quoted(column)} holds {value}, and log1p takes only values above -1.\n"
        f"Bound it first, with {how_to_clip(column, '0')}, or correct the value."
    )
