"""Hugging Face's features as meanings: what a column's Arrow type does not say of it.

A label's names, or that some bytes are an image, lie as JSON in a schema's metadata.
"""

import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import pyarrow as pa

from feedmill.columns import meaning
from feedmill.columns.meaning import FEATURE, Meaning, Meanings
from feedmill.errors import listed, quoted, warn

_KEY = b"huggingface"
_LISTS = ("List", "LargeList", "Sequence")
# The library's other keys say how to decode, and differ between its versions.
_DEFINING = ("_type", "names", "shape", "languages")


def stated(schema: pa.Schema) -> bytes | None:
    found: bytes | None = (schema.metadata or {}).get(_KEY)
    return found


def in_schema(schema: pa.Schema) -> Meanings:
    found = _parsed(text) if (text := stated(schema)) else {}
    return {name: each for name, each in found.items() if schema.get_field_index(name) >= 0}


def with_features(schema: pa.Schema, meanings: Meanings) -> pa.Schema:
    """Undoes `in_schema`. The library infers the features of the other columns."""
    found = {name: json.loads(each.feature) for name, each in meanings.items() if each.feature}
    metadata = {_KEY: json.dumps({"info": {"features": found}})}
    return schema.with_metadata(metadata) if found else schema


def common(schema: pa.Schema, files: Sequence[tuple[str, pa.Schema, Meanings]]) -> Meanings:
    """The features that hold for files, each with its name, that are read as one `schema`."""
    kept = {}
    featured = (name for *_, found in files for name, each in found.items() if each.feature)
    for column in dict.fromkeys(name for name in featured if schema.get_field_index(name) >= 0):
        # A file that lacks the column adds only nulls to it.
        holders = [
            (name, own.field(column).type, found.get(column))
            for name, own, found in files
            if own.get_field_index(column) >= 0 and not pa.types.is_null(own.field(column).type)
        ]
        if not (first := next((each for each in holders if each[2] and each[2].feature), None)):
            continue
        name, _, feature = first
        assert feature is not None
        if others := [other for other, _, its in holders if not (its and its.is_same(feature))]:
            warn(
                f"column {quoted(column)} has another Hugging Face feature in {name} than in "
                f"{listed(others, 1)}, so it is read without one. If the names of a ClassLabel "
                "differ, one number stands for several labels.\nRead the files apart, or give "
                "them one feature in datasets, as align_labels_with_mapping does for labels."
            )
        elif any(kind == schema.field(column).type for _, kind, _ in holders):
            kept[column] = feature
    return kept


@lru_cache(maxsize=16)
def _parsed(metadata: bytes) -> Meanings:
    try:
        features = json.loads(metadata)["info"]["features"]
        marks = {name: sorted(_marks(each, ())) for name, each in features.items()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return {}  # The rows are sound, whatever else has been put under that key.
    return {
        name: Meaning(
            FEATURE, frozenset({meaning.digest(found)}), feature=json.dumps(features[name])
        )
        for name, found in marks.items()
        if found
    }


def _marks(feature: Any, path: tuple[str, ...]) -> Iterator[str]:
    """One for each part that is more than its Arrow type."""
    if isinstance(feature, list):
        yield from _marks(feature[0], path)
    elif not isinstance(kind := feature.get("_type"), str):
        for name, field in feature.items():
            yield from _marks(field, (*path, name))
    elif kind in _LISTS:
        yield from _marks(feature["feature"], path)
    elif kind != "Value" and not (kind == "Json" and feature.get("decode", True)):
        yield json.dumps([path, *map(feature.get, _DEFINING)])
