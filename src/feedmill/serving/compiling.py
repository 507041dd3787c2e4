"""Strings the steps' kernels together, so that a request's flat values never become Arrow's."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from feedmill import _native
from feedmill.columns import kernels, nested
from feedmill.columns.kernels import FORMATS, Kernel
from feedmill.plan.plan import Plan
from feedmill.runtime import parallel


class _Column(NamedTuple):
    type: pa.DataType
    key: str | None = None
    """For one of the request's own."""
    kernel: Kernel | None = None
    inputs: Sequence["_Column"] = ()


def compile_columns(plan: Plan, wanted: Sequence[str]) -> tuple[_native.Program | None, set[str]]:
    """A program for those of `wanted` that kernels alone make, and their names."""
    plain = {each.name: nested.unwrapped_type(each.type) for each in plan.source.schema}
    # An extension type's values may have a spelling of their own.
    columns = {
        each.name: _Column(plain[each.name], each.name)
        for each in plan.source.schema
        if plain[each.name] in FORMATS and not isinstance(each.type, pa.BaseExtensionType)
    }
    for step in plan.steps:
        before, columns = columns, {}
        for name in step.schema.names:
            if (call := step.call_for(name)) and all(each in before for each in call.inputs):
                kernel, inputs = call.kernel, [before[each] for each in call.inputs]
                columns[name] = _Column(kernel.type, None, kernel, inputs) if kernel else inputs[0]
    fields = [each for each in map(plan.schema.field, wanted) if each.name in columns]
    fields = [each for each in fields if columns[each.name].type == each.type]
    if not fields:
        return None, set()
    ordered = _in_order([columns[each.name] for each in fields])
    numbers = {id(column): number for number, column in enumerate(ordered)}
    made = [(c.kernel, [numbers[id(each)] for each in c.inputs]) for c in ordered if c.kernel]
    # A vocabulary's kernel builds its index.
    parallel.run_tasks(Kernel.built, [kernel for kernel, _ in made])
    keys = [pa.field(column.key, column.type) for column in ordered if not column.kernel]
    outputs = [(each, numbers[id(columns[each.name])]) for each in fields]
    return kernels.compiled(keys, made, outputs), {each.name for each in fields}


def _in_order(outputs: Sequence[_Column]) -> list[_Column]:
    """All that they need, each once and after its own inputs. The request's come first."""
    found: dict[int, _Column] = {}

    def add(column: _Column) -> None:
        if id(column) not in found:
            for each in column.inputs:
                add(each)
            found[id(column)] = column

    for column in outputs:
        add(column)
    return sorted(found.values(), key=lambda column: column.kernel is not None)
