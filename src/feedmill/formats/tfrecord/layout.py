"""Which features a table's columns become. Stored shards depend on this, so it cannot change."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

from feedmill.columns import names, nested
from feedmill.errors import FeedmillError, how_to_drop, quoted
from feedmill.formats.contract import cannot_store

Kind = Literal["int64", "float", "bytes"]
Shape = Literal["scalar", "list", "steps"]


@dataclass(frozen=True)
class Feature:
    path: tuple[str, ...]
    """The column, then the fields that lead down through structs."""
    type: pa.DataType
    kind: Kind
    shape: Shape
    """Where it is "steps", the feature is a feature list."""
    step_is_list: bool
    """Whether each step holds a list, and not one value."""

    @property
    def key(self) -> str:
        return ".".join(self.path)


@dataclass(frozen=True)
class ExampleLayout:
    features: tuple[Feature, ...]
    sequence: bool
    """Whether records are SequenceExamples."""


def lay_out(schema: pa.Schema, record: str) -> ExampleLayout:
    """`record` is the user's option, which the manifest keeps: "auto" is not "sequence"."""
    features = tuple(
        feature for field in schema for feature in _features((field.name,), field.type, record)
    )
    if keys := names.repeated(feature.key for feature in features):
        raise FeedmillError(
            f"two columns would both be stored as {keys}, since structs are flattened.\n"
            "Give one another name with rename() or --rename."
        )
    sequence = record == "sequence" or any(feature.shape == "steps" for feature in features)
    return ExampleLayout(features, sequence)


def is_fixed_size(kind: pa.DataType) -> bool:
    return bool(pa.types.is_fixed_size_list(nested.unwrapped_type(kind)))


def _features(path: tuple[str, ...], kind: pa.DataType, record: str) -> Iterator[Feature]:
    plain = nested.unwrapped_type(kind)
    if pa.types.is_struct(plain) and plain.num_fields:
        for field in plain:
            yield from _features((*path, field.name), field.type, record)
        return

    depth, leaf = _depth(kind), nested.leaf_type(kind)
    value_kind = _kind(leaf)
    if value_kind is None or depth > 2:
        raise cannot_store("TFRecord", path, kind, "Reshape it with map()")
    if depth == 2 and record == "example":
        raise FeedmillError(
            f"column {quoted('.'.join(path))} is a list of lists, which an Example cannot store.\n"
            'Use record="auto" to write SequenceExamples, '
            f"or leave it out with {how_to_drop(path[0])}."
        )
    # A tensor, or fixed-size lists within each other, is one value with a shape.
    shaped = isinstance(kind, pa.FixedShapeTensorType) or (
        depth == 1 and nested.is_list(nested.unwrapped_type(plain.value_type))
    )
    steps = depth == 2 or (depth == 1 and record == "sequence" and not shaped)
    shape: Shape = "steps" if steps else "list" if depth else "scalar"
    yield Feature(path, kind, value_kind, shape, step_is_list=depth == 2)


def _depth(kind: pa.DataType) -> int:
    """Levels of list, where fixed-size lists directly within each other count as one."""
    plain = nested.unwrapped_type(kind)
    if not nested.is_list(plain):
        return 0
    merged = is_fixed_size(plain) and is_fixed_size(plain.value_type)
    return _depth(plain.value_type) + (not merged)


def _kind(leaf: pa.DataType) -> Kind | None:
    if nested.is_text(leaf) or nested.is_binary(leaf):
        return "bytes"
    if pa.types.is_floating(leaf) or pa.types.is_decimal(leaf):
        return "float"
    timelike = pa.types.is_temporal(leaf) and not pa.types.is_interval(leaf)
    if pa.types.is_integer(leaf) or pa.types.is_boolean(leaf) or pa.types.is_null(leaf) or timelike:
        return "int64"
    return None
