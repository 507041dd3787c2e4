"""Which columns make up a batch, and in what shape: `label`, `weight`, `stack` and `pad`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from feedmill.columns import names, nested
from feedmill.columns.names import per_column
from feedmill.errors import UsageError, by_number, how_to_drop, listed, quoted, shown
from feedmill.runtime.arguments import by_column
from feedmill.tensors import numbers
from feedmill.tensors.forms import Form, form_of, form_of_images
from feedmill.tensors.numbers import DType
from feedmill.tensors.pad import Pad

WHOLE = ""
"""The key of the matrix that stands for all the features."""


@dataclass(frozen=True)
class Group:
    """Columns of one number a row, which are fetched together and become one type."""

    columns: tuple[str, ...]
    dtype: DType
    key: str | None = None
    """Names their matrix. With None, each is an array of its own."""


@dataclass(frozen=True)
class Targets:
    """The columns that come after a batch's features."""

    label: str | tuple[str, ...] | None = None
    """Several make a dict."""
    weight: str | None = None

    @classmethod
    def of(cls, label: object, weight: object) -> "Targets":
        if isinstance(label, list | tuple) and label:
            label = tuple(names.flatten(label))
        elif not isinstance(label, str | None):
            raise UsageError(f"label takes a column's name or a list of them, not {shown(label)}.")
        if not isinstance(weight, str | None):
            raise UsageError(f"weight takes the name of one column, not {shown(weight)}.")
        if weight is not None and label is None:
            raise UsageError(
                "weight needs a label, since a batch is then (features, label, weight).\n"
                "Name one, or leave weight out and take its column from the features."
            )
        targets = cls(label, weight)
        if repeated := names.repeated(targets.columns):
            raise UsageError(f"{repeated} comes twice in label and weight. Name it once.")
        return targets

    def among(self, schema: pa.Schema) -> "Targets":
        """With the patterns in a list of labels spelled out."""
        if not isinstance(self.label, tuple):
            return self
        flat = [field.name for field in _flat_fields(list(schema))]
        return Targets.of(names.match(self.label, flat), self.weight)

    @property
    def columns(self) -> list[str]:
        labels = self.label if isinstance(self.label, tuple) else (self.label,)
        return [name for name in (*labels, self.weight) if name is not None]


_NO_TARGETS = Targets()


@dataclass(frozen=True)
class BatchLayout:
    schema: pa.Schema
    """Of the columns, with structs flattened."""
    groups: Sequence[Group]
    forms: Mapping[str, Form]
    """The columns that are in no group."""
    keys: Sequence[str] | None
    """Of the features' dict. None where they are one matrix."""
    targets: Targets

    @cached_property
    def blank(self) -> dict[str, Any]:
        """A batch's keys in order, to be copied and filled in."""
        return dict.fromkeys(
            [*((WHOLE,) if self.keys is None else self.keys), *self.targets.columns]
        )

    def arranged(self, found: Mapping[str, Any]) -> Any:
        """A batch, from its arrays by key."""
        return self.parted({key: found[key] for key in self.blank})

    def parted(self, found: dict[str, Any]) -> Any:
        """The same from a filled `blank`, which becomes the features."""
        features = found[WHOLE] if self.keys is None else found
        label, weight = self.targets.label, self.targets.weight
        if label is None:
            return features
        labels = found.pop(label) if isinstance(label, str) else {n: found.pop(n) for n in label}
        return (features, labels) if weight is None else (features, labels, found.pop(weight))


def lay_out(
    schema: pa.Schema,
    *,
    targets: Targets = _NO_TARGETS,
    stack: Any = None,
    pad: Any = None,
    images: Collection[str] = (),
) -> BatchLayout:
    given, schema = schema, pa.schema(_flat_fields(list(schema)))
    if len(given) and not len(schema):
        raise UsageError("the columns are structs with no fields. Name one that holds values.")
    if repeated := names.repeated(schema.names):
        raise UsageError(f"a struct's field and a column are both named {repeated}. Rename one.")
    apart = targets.columns
    for name in apart:
        names.require(name, schema.names)
    features = [name for name in schema.names if name not in apart]
    if images and stack is not None and not isinstance(stack, Mapping):
        raise UsageError(
            "stack makes one matrix of all the features, and cannot take decoded images.\n"
            'Leave it out, or stack just the others with stack={"KEY": (COLUMNS, TYPE)}.'
        )
    groups = _stacks(schema, features, stack)
    stacked = {name for group in groups for name in group.columns}
    loose = [name for name in features if name not in stacked]
    keys = [group.key or WHOLE for group in groups] + loose
    if repeated := names.repeated(keys + apart):
        raise UsageError(
            f"{repeated} names both a matrix in stack and a column. Rename the matrix."
        )

    pads = _pads(pad, schema.names, stacked)
    if unfit := [name for name in images if name in pads]:
        raise UsageError(
            f"{listed(unfit)} {by_number(unfit, 'is', 'are')} decoded, and so never padded. "
            f"Leave {by_number(unfit, 'it', 'them')} out of pad."
        )
    by_dtype: dict[DType, list[str]] = {}
    forms = {}
    for name in loose + apart:
        kind = schema.field(name).type
        dtype = numbers.dtype_of(kind)
        if name in images:
            forms[name] = form_of_images(name, kind)
        elif dtype is None or dtype == np.float16 or name in pads:
            forms[name] = form_of(name, kind, pads.get(name))
        else:
            by_dtype.setdefault(dtype, []).append(name)
    groups += [Group(tuple(columns), dtype) for dtype, columns in by_dtype.items()]
    is_whole = stack is not None and not isinstance(stack, Mapping)
    return BatchLayout(schema, groups, forms, None if is_whole else keys, targets)


def flattened(batch: pa.RecordBatch) -> pa.RecordBatch:
    """With each struct's fields as columns named `parent.child`. A list of structs gives lists."""
    columns = zip(batch.schema.names, batch.columns, strict=True)
    flat = [each for name, array in columns for each in _flat(name, array)]
    return pa.RecordBatch.from_arrays([array for _, array in flat], [name for name, _ in flat])


def _flat_fields(fields: list[pa.Field]) -> Iterator[pa.Field]:
    for field in fields:
        if _holds_structs(field.type) or pa.types.is_null(field.type):
            flat = _flat(field.name, nested.empty_array(field.type))
            yield from (pa.field(name, array.type) for name, array in flat)
        else:
            yield field


def _flat(name: str, array: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    if pa.types.is_null(array.type) and numbers.is_field(name):
        # As a string, it is served as None.
        yield name, array.cast(pa.string())
    elif not _holds_structs(array.type):
        yield name, array
    elif pa.types.is_struct(array.type):
        for field, child in zip(array.type, nested.fields_of(array), strict=True):
            yield from _flat(f"{name}.{field.name}", child)
    else:
        for own, items in _flat(name, nested.list_parts(array)[1]):
            yield own, nested.convert_items(array, lambda _: items)  # noqa: B023


def _holds_structs(kind: pa.DataType) -> bool:
    return _holds_structs(kind.value_type) if nested.is_list(kind) else pa.types.is_struct(kind)


def _stacks(schema: pa.Schema, features: list[str], stack: Any) -> list[Group]:
    if stack is None:
        return []
    if not isinstance(stack, Mapping):
        return [_stack(schema, features, stack, WHOLE)]
    groups = []
    for key, wanted in by_column("stack", stack).items():
        if not isinstance(wanted, tuple | list) or len(wanted) != 2:
            raise UsageError(
                f"stack[{quoted(key)}] must be the columns and a type, such as "
                f'("I*", "float32") or (["a", "b"], "int64"), not {shown(wanted)}.'
            )
        groups.append(_stack(schema, names.match([wanted[0]], features), wanted[1], key))
    return groups


def _stack(schema: pa.Schema, columns: list[str], dtype: Any, key: str) -> Group:
    if not columns:
        raise UsageError("stack has no columns to make a matrix of. Name some, or leave it out.")
    for name in columns:
        if numbers.dtype_of(kind := schema.field(name).type) is None:
            raise UsageError(
                f"column {quoted(name)} is {kind}, and stack takes one number a row.\n"
                f"Make it a number with hash() or cast(), leave it out with {how_to_drop(name)}, "
                'or stack just the others with stack={"KEY": (COLUMNS, TYPE)}.'
            )
    return Group(tuple(columns), numbers.parse_dtype(dtype), key)


def _pads(pad: Any, columns: list[str], stacked: set[str]) -> dict[str, Pad]:
    given = per_column("pad", {} if pad is None else pad, columns)
    pads = {name: how if isinstance(how, Pad) else Pad(how) for name, how in given.items()}
    if unfit := [name for name, how in pads.items() if how.value is None or name in stacked]:
        raise UsageError(
            f"pad takes a list column and a number, and {listed(unfit)} "
            f"{by_number(unfit, 'is', 'are')} not that."
        )
    return pads
