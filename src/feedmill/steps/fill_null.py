"""fill_null: a value in the place of nulls.

One value fills a column's nulls, at the bottom of any lists. A list fills lists that are null
themselves. A struct's field is named "parent.child".
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedmill.columns import as_json, casting, hidden, meaning, nested, picking
from feedmill.columns.kernels import FORMATS, Kernel
from feedmill.columns.meaning import Meanings
from feedmill.columns.names import per_column
from feedmill.errors import FeedmillError, UsageError, quoted, shown
from feedmill.plan.step import ColumnStep
from feedmill.runtime.arguments import by_column

Path = tuple[str, ...]
_Fill = tuple[Path, pa.Scalar, Kernel | None]


@dataclass(eq=False)
class FillNull(ColumnStep):
    name = "fill_null"

    columns: dict[str, Any]
    """The value for each column or field."""

    @classmethod
    def of(cls, schema: pa.Schema, given: Mapping[str, Any]) -> Self:
        targets = _targets(schema)
        # Fields answer to their exact names alone, so that "*" means the columns.
        exact = [name for name in by_column("fill_null", given) if name in targets]
        values = per_column("fill_null", given, list(dict.fromkeys(schema.names + exact)))
        return cls(schema, {n: to_json(n, value, targets[n][1]) for n, value in values.items()})

    def __post_init__(self) -> None:
        targets = _targets(self.input_schema)
        fills: dict[str, list[_Fill]] = {}
        for name, value in self.columns.items():
            (column, *below), kind = targets[name]
            is_plain = not isinstance(value, dict)
            scalar = scalar_of(name, value, kind) if is_plain else as_json.to_array(value)[0]
            fills.setdefault(column, []).append((tuple(below), scalar, _kernel(scalar)))
        self.convert(
            {column: partial(_fill_all, column, each) for column, each in fills.items()},
            kernels={column: kernel for column, each in fills.items() if (kernel := each[0][2])},
        )

    def meanings(self, before: Meanings) -> Meanings:
        """An id past the end, such as one kept for nulls, makes the table longer."""
        after = meaning.without_features(before, self._converters)
        for name in after.keys() & self.columns.keys():
            value, size = self.columns[name], before[name].size
            ids = value if isinstance(value, list) else [value]
            if size is not None and all(isinstance(each, int) and each >= 0 for each in ids):
                after[name] = replace(before[name], size=max([size, *(each + 1 for each in ids)]))
            else:
                after[name] = replace(before[name], size=None)
        return after


def _targets(schema: pa.Schema) -> dict[str, tuple[Path, pa.DataType]]:
    """What may be filled, by name. A column's name beats a field's."""
    fields = {".".join(path): (path, kind) for field in schema for path, kind in _paths(field)}
    return fields | {field.name: ((field.name,), field.type) for field in schema}


def _paths(field: pa.Field, above: Path = ()) -> Iterator[tuple[Path, pa.DataType]]:
    path = (*above, field.name)
    yield path, field.type
    if pa.types.is_struct(field.type):
        for child in field.type:
            yield from _paths(child, path)


def scalar_of(name: str, value: Any, kind: pa.DataType) -> pa.Scalar:
    """`value` in the type of what it will fill. Text is parsed, as the command line needs."""
    plain = nested.unwrapped_type(kind)
    if nested.is_list(plain) and isinstance(value, str) and value.startswith("["):
        with suppress(ValueError):
            value = json.loads(value)
    try:
        given = _one(value)
        target = plain if nested.is_list(given.type) else nested.leaf_type(kind)
        if pa.types.is_null(nested.leaf_type(kind)):
            target = given.type
        if given.null_count or (nested.is_text(target) and pa.types.is_floating(given.type)):
            raise ValueError("not a value of the column's type")
        converted = casting.cast(given, target, name)
        # A cast would let 2 become True, or a time of day fall off a date.
        may_differ = nested.is_text(given.type) or pa.types.is_floating(nested.leaf_type(target))
        is_empty = pa.types.is_null(nested.leaf_type(given.type))
        if not (may_differ or is_empty or casting.cast(converted, given.type, name) == given):
            raise ValueError("the value would change")
    except (FeedmillError, pa.ArrowException, ValueError, TypeError, OverflowError) as error:
        raise UsageError(
            f"column {quoted(name)} is {kind}, and cannot be filled with {shown(value)}.\n"
            "Give a value of that type, or cast the column first."
        ) from error
    return converted[0]


def _one(value: Any) -> pa.Array:
    if isinstance(value, pa.Scalar):
        return nested.unwrapped(pa.repeat(value, 1))
    is_huge = isinstance(value, int) and value >= 2**63
    return pa.array([value], pa.uint64() if is_huge else None)


def to_json(name: str, given: Any, kind: pa.DataType) -> Any:
    """The plainest spelling from which `scalar_of` gives the very same."""
    scalar = scalar_of(name, given, kind)
    for spell in (lambda: scalar.as_py(), lambda: str(scalar)):
        with suppress(FeedmillError, ValueError, TypeError, OverflowError):
            plain = json.loads(json.dumps(spell(), allow_nan=False))
            if not isinstance(plain, dict) and scalar_of(name, plain, kind).equals(scalar):
                return plain
    return as_json.from_array(pa.repeat(scalar, 1), shown(given))


def _kernel(scalar: pa.Scalar) -> Kernel | None:
    has_one = scalar.type in FORMATS and scalar.type != pa.bool_()
    return Kernel("fill_null", scalar.type, (pa.repeat(scalar, 1),)) if has_one else None


def _fill_all(column: str, fills: list[_Fill], array: pa.Array) -> pa.Array:
    for fill in fills:
        array = _fill(column, *fill, array)
    return array


def _fill(
    column: str, path: Path, scalar: pa.Scalar, kernel: Kernel | None, array: pa.Array
) -> pa.Array:
    kind = array.type
    if path:
        fields = dict(zip(kind.names, nested.fields_of(array), strict=True))
        fields[path[0]] = _fill(column, path[1:], scalar, kernel, fields[path[0]])
        # A struct that was null stays so only where the field still is.
        mask = pc.and_(array.is_null(), fields[path[0]].is_null())
        return pa.StructArray.from_arrays(list(fields.values()), list(fields), mask=mask)
    if nested.is_list(scalar.type):
        filled = _fill_lists(scalar, casting.cast(nested.unwrapped(array), scalar.type, column))
    else:
        filled = nested.convert_leaves(array, partial(_fill_values, scalar, kernel))
    is_untyped = pa.types.is_null(nested.leaf_type(kind))
    return filled if is_untyped else casting.cast(filled, kind, column)


def _fill_lists(scalar: pa.Scalar, array: pa.Array) -> pa.Array:
    """Arrow's own fill refuses lists of extension types."""
    if not array.null_count:
        return array
    rows = np.where(array.is_null(), len(array), np.arange(len(array)))
    fill = nested.lists_of(
        scalar.type, pa.repeat(True, 1), nested.offsets_of([len(scalar.values)]), scalar.values
    )
    return picking.take(pa.concat_arrays([hidden.cleared(array), fill]), rows)


def _fill_values(scalar: pa.Scalar, kernel: Kernel | None, array: pa.Array) -> pa.Array:
    plain = nested.unwrapped(array).cast(scalar.type)
    if not plain.null_count:
        return plain
    if kernel:
        return kernel(plain)
    if pa.types.is_float16(plain.type):
        return pc.fill_null(plain.cast(pa.float32()), scalar.cast(pa.float32())).cast(plain.type)
    return pc.fill_null(plain, scalar)
