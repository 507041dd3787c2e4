"""The native kernels that make values, and programs that run many of them in one call.

A step's batches and a Preprocessor's requests go through the same kernel, so they cannot differ.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from feedmill import _native
from feedmill.columns import casting, nested
from feedmill.errors import RowError, shown
from feedmill.runtime.caching import cached

_NUMBERS = "int8 uint8 int16 uint16 int32 uint32 int64 uint64 float32 float64"
_OTHERS = "bool string large_string binary large_binary"
FORMATS: Mapping[pa.DataType, str] = dict(
    zip(map(pa.type_for_alias, f"{_NUMBERS} {_OTHERS}".split()), "cCsSiIlLfgbuUzZ", strict=True)
)
"""The types that programs hold, each with its letter in Arrow's C data interface."""
NUMBERS = frozenset(map(pa.type_for_alias, _NUMBERS.split()))


@dataclass(frozen=True, eq=False)
class Kernel:
    """It pickles. The native one is made when it is first needed."""

    name: str
    """Of the function in native/transform/kernels.h, which takes `arguments`."""
    type: pa.DataType
    """Of its result."""
    arguments: tuple[Any, ...] = ()
    problem: Callable[[str], str] = "{} is too much for one batch.\nCast it to a large type.".format
    """Says what is wrong with a value that it refuses."""

    def __call__(self, *arrays: pa.Array) -> pa.Array:
        """Takes flat arrays, with no dictionary."""
        batch = pa.RecordBatch.from_arrays(list(arrays), [""] * len(arrays))
        calls, outputs = [(self, range(len(arrays)))], [(pa.field("", self.type), len(arrays))]
        program = cached(self, "_program", partial(Program, calls, outputs))
        return program(batch).column(0)

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, (self.name, self.type, self.arguments, self.problem)

    def built(self) -> _native.Kernel:
        make: Callable[..., _native.Kernel] = getattr(_native.Kernel, self.name)
        return cached(self, "_built", partial(make, *self.arguments))


class Call(NamedTuple):
    """How a step makes one flat column from others."""

    kernel: Kernel | None
    """None hands the input on."""
    inputs: Sequence[str]

    @staticmethod
    def of_cast(column: pa.Field, target: pa.DataType) -> "Call | None":
        """Its kernel takes only the values that need no rule, and leaves the rest to `casting`."""
        if nested.unwrapped_type(column.type) == nested.unwrapped_type(target):
            return Call(None, [column.name])
        is_of_numbers = {column.type, target} <= NUMBERS
        return Call(Kernel("exact_cast", target), [column.name]) if is_of_numbers else None


Calls = Sequence[tuple[Kernel, Sequence[int]]]
"""Each kernel with the numbers of its input columns. Its result gets the next number."""


class Program:
    """Runs each kernel on some of a batch's columns, with the GIL released just once."""

    def __init__(self, calls: Calls, outputs: Sequence[tuple[pa.Field, int]]) -> None:
        """No call may use another's result. An output may be one of the batch's columns, once."""
        self._problems = [(kernel.problem, inputs[0]) for kernel, inputs in calls]
        self._native = compiled([], calls, outputs)

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        try:
            return self._native.of_arrow(batch)
        except _native.KernelFault as fault:
            (problem, column), row = self._problems[fault.args[0]], fault.args[1]
            raise RowError(row, problem(shown(casting.value_at(batch[column], row)))) from None


def compiled(
    inputs: Sequence[pa.Field], calls: Calls, outputs: Sequence[tuple[pa.Field, int]]
) -> _native.Program:
    """`inputs` are the keys to take from Python's dicts, and each output has a column's number."""
    schema = pa.schema(field for field, _ in outputs)
    return _native.Program(
        [(field.name, FORMATS[field.type]) for field in inputs],
        [(kernel.built(), list(numbers), FORMATS[kernel.type]) for kernel, numbers in calls],
        [(field.name, number) for field, number in outputs],
        partial(pa.RecordBatch._import_from_c, schema=schema),
    )
