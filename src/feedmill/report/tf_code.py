"""A parsing spec as Python source, made without TensorFlow."""

import json
from collections.abc import Iterable, Iterator

from feedmill.dataset import Dataset
from feedmill.loader.tf_spec import Spec, describe


def as_python(dataset: Dataset) -> Iterator[str]:
    """What `tf_features` returns, as assignments."""
    specs, sequence = describe(dataset)
    yield from ("import tensorflow as tf", "")
    if sequence:
        yield from _assignment("context_features", (s for s in specs if not s.in_feature_lists))
        yield from _assignment("sequence_features", (s for s in specs if s.in_feature_lists))
        yield "# tf.io.parse_sequence_example(records, context_features, sequence_features)"
    else:
        yield from _assignment("features", specs)
        yield "# tf.io.parse_example(records, features)"


def _assignment(name: str, specs: Iterable[Spec]) -> Iterator[str]:
    yield f"{name} = {{"
    for spec in specs:
        fixed = "FixedLenSequenceFeature" if spec.in_feature_lists else "FixedLenFeature"
        call = "RaggedFeature(" if spec.shape is None else f"{fixed}({list(spec.shape)}, "
        # JSON spells a character past U+FFFF as two, which Python would not join.
        key = json.dumps(spec.key) if spec.key.isascii() else ascii(spec.key)
        yield f"    {key}: tf.io.{call}tf.{spec.dtype}),"
    yield "}"
