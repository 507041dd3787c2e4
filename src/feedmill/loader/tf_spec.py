"""The specs with which TensorFlow parses a dataset's records."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import pyarrow as pa

from feedmill.columns import nested
from feedmill.dataset import Dataset, read
from feedmill.errors import FeedmillError, UsageError
from feedmill.formats import tfrecord
from feedmill.formats.contract import Stored
from feedmill.formats.inputs import Input
from feedmill.formats.options import ReadOptions
from feedmill.formats.tfrecord.content import Region
from feedmill.formats.tfrecord.inference import natural_feature
from feedmill.formats.tfrecord.layout import Feature, is_fixed_size, lay_out
from feedmill.formats.tfrecord.survey import survey
from feedmill.sources.large_dataset import as_files

_DTYPES = {"int64": "int64", "float": "float32", "bytes": "string"}


@dataclass(frozen=True)
class Spec:
    """One entry of a spec, in terms that need no TensorFlow."""

    key: str
    dtype: str
    in_feature_lists: bool
    shape: tuple[int, ...] | None
    """Of a row, or in a feature list of a step. None is ragged."""


def tf_features(source: Any) -> Any:
    """The spec for tf.io.parse_example, or the pair that tf.io.parse_sequence_example takes.

    `source` is whatever `read` takes, or a Dataset. For TFRecord files the spec is of their
    records; for anything else, of those that `write` or `examples` would make. It takes one pass
    over the data: a feature that any row lacks is ragged, so that no default is ever made up.
    """
    try:
        tf = import_module("tensorflow")
    except ImportError as error:
        raise FeedmillError(
            f"tf_features makes TensorFlow's objects, and it cannot be imported ({error}).\n"
            "Install it with: pip install tensorflow"
        ) from error
    specs, sequence = describe(read(source))
    context: dict[str, Any] = {}
    lists: dict[str, Any] = {}
    for spec in specs:
        dtype = tf.as_dtype(spec.dtype)
        fixed = tf.io.FixedLenSequenceFeature if spec.in_feature_lists else tf.io.FixedLenFeature
        entry = tf.io.RaggedFeature(dtype) if spec.shape is None else fixed(list(spec.shape), dtype)
        (lists if spec.in_feature_lists else context)[spec.key] = entry
    return (context, lists) if sequence else context


def describe(dataset: Dataset) -> tuple[list[Spec], bool]:
    """Each feature's spec, and whether the records are SequenceExamples."""
    source, record = as_files(dataset._pipeline.source), "auto"
    if source and not dataset._pipeline.steps:
        if source.options.record == "raw":
            raise UsageError("raw records have no features.\nLeave out record= or --record.")
        if source.format is tfrecord.FORMAT:
            files = source.files()
            if (shared := _shared_record(files, dataset.schema)) is None:
                return _surveyed([each for each, _ in files], source.options, dataset.schema)
            record = shared
    layout = lay_out(dataset.schema, record)
    shapes = {feature: _shape(feature) for feature in layout.features}
    lacking = _with_nulls(dataset, [f for f, shape in shapes.items() if shape is not None])
    specs = [_spec(f, None if f in lacking else shape) for f, shape in shapes.items()]
    return specs, layout.sequence


def _spec(feature: Feature, shape: tuple[int, ...] | None) -> Spec:
    return Spec(feature.key, _DTYPES[feature.kind], feature.shape == "steps", shape)


def _shared_record(files: Sequence[tuple[Input, Stored | None]], schema: pa.Schema) -> str | None:
    """The `record` that the files were written with, if they are ours and hold just `schema`."""
    own = [stored for _, stored in files if stored and stored.schema.equals(schema)]
    records = {stored.settings.get("record", "auto") for stored in own}
    return records.pop() if len(own) == len(files) and len(records) == 1 else None


def _surveyed(
    inputs: Iterable[Input], options: ReadOptions, schema: pa.Schema
) -> tuple[list[Spec], bool]:
    found = survey([Region(each) for each in inputs], raw=False, skip=options.on_error == "skip")
    names, specs = set(schema.names), []
    for (key, steps), seen in sorted(found.keys.items()):
        parts = key.split(".")
        columns = {".".join(parts[: end + 1]) for end in range(len(parts))}
        if options.columns and not names & {*columns, f"feature_lists.{key}"}:
            continue
        fixed = not steps and seen.rows == found.rows and seen.fewest == seen.most > 0
        shape = None if not fixed else () if seen.most == 1 else (seen.most,)
        specs.append(_spec(natural_feature(key, steps, seen), shape))
    return specs, any(steps for _, steps in found.keys)


def _shape(feature: Feature) -> tuple[int, ...] | None:
    """What the type alone makes certain."""
    kind = feature.type
    sizes: list[int] = []
    while is_fixed_size(kind):
        plain = nested.unwrapped_type(kind)
        sizes += kind.shape if isinstance(kind, pa.FixedShapeTensorType) else [plain.list_size]
        kind = plain.value_type
    plain = nested.unwrapped_type(kind)
    if nested.is_list(plain) or pa.types.is_null(plain) or 0 in sizes:
        return None
    # TensorFlow pads a feature list unless it is ragged, or every row has as many steps.
    return () if feature.shape == "steps" else tuple(sizes)


def _with_nulls(dataset: Dataset, features: Sequence[Feature]) -> set[Feature]:
    def in_batch(batch: pa.RecordBatch) -> set[Feature]:
        return {f for f in features if nested.unwrapped(nested.field_at(batch, f.path)).null_count}

    if not features:
        return set()
    # This keeps a one-shot stream's rows, which the caller may yet want.
    dataset._pipeline.source.count_rows()
    needed = dataset.select(list(dict.fromkeys(feature.path[0] for feature in features)))
    return set().union(*needed._pipeline.stream(in_batch))
