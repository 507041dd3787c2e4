"""Hugging Face's features as meanings: what a column's Arrow type does not say of it.

A label's names, or that some bytes are an image, lie as JSON in a schema's metadata.
"""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import pyarrow as pa

from feedmill.columns import fields, meaning, nested
from feedmill.columns.fields import Path
from feedmill.columns.meaning import CLASSES, FEATURE, Meaning, Meanings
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
    stated = {each.name: of_column(each, meanings.get(each.name)) for each in schema}
    found = {name: stated[name] for name in meanings if stated.get(name) is not None}
    metadata = {_KEY: json.dumps({"info": {"features": found}})}
    return schema.with_metadata(metadata) if found else schema


def of_column(column: pa.Field, means: Meaning | None) -> Any:
    """Its feature as JSON, if it has one."""
    if means and means.classes and column.type == pa.int64():
        return _class_label(means.classes)
    return json.loads(means.feature) if means and means.feature else None


def is_bytes_and_path(kind: pa.DataType) -> bool:
    """Whether it has the fields of Hugging Face's struct for an image, a sound or other file."""
    return bool(pa.types.is_struct(kind)) and sorted(kind.names) == ["bytes", "path"]


def of_classes(names: Sequence[str]) -> Meaning:
    digest = meaning.digest(list(_marks(_class_label(names), ())))
    return Meaning(CLASSES, frozenset({digest}), len(names), classes=tuple(names))


def classes_of(means: Meaning) -> list[str]:
    """The names of a folder's classes, or of a ClassLabel's. Empty for any other column."""
    feature = json.loads(means.feature or "{}")
    is_label = isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    return list(feature.get("names") or () if is_label else means.classes)


def _class_label(names: Sequence[str]) -> dict[str, Any]:
    return {"names": list(names), "_type": "ClassLabel"}


def common(schema: pa.Schema, files: Sequence[tuple[str, pa.Schema, Meanings]]) -> Meanings:
    """The features that hold for files, each with its name, that are read as one `schema`."""
    kept = {}
    if any(found for *_, found in files):
        # Fields that `columns=` has made columns.
        dotted = [name for name in schema.names if "." in name]
        picked = [n for n in dotted if all(own.get_field_index(n) < 0 for _, own, _ in files)]
        files = [(name, *_with_fields(picked, own, found)) for name, own, found in files]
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


def _with_fields(picked: list[str], own: pa.Schema, found: Meanings) -> tuple[pa.Schema, Meanings]:
    for name in picked:
        if path := fields.find(name, own):
            values = fields.pick(path[1:], nested.empty_array(own.field(path[0]).type))
            own = own.append(pa.field(name, values.type))
            if part := of_part(found.get(path[0]), partial(pick, path[1:])):
                found = {**found, name: part}
    return own, found


def of_part(whole: Meaning | None, narrow: Callable[[Any], Any]) -> Meaning | None:
    """What is left of a column's feature after `pick` or `without`."""
    if not (whole and whole.feature):
        return None
    try:
        feature = narrow(json.loads(whole.feature))
    except KeyError:
        return None  # A part of an Image, say, is no Image.
    part = _parsed(json.dumps({"info": {"features": {"": feature}}}).encode()).get("")
    return part and replace(part, voided_by=whole.voided_by)


def pick(path: Path, feature: Any) -> Any:
    """As `fields.pick`."""
    return _in_struct(feature, lambda own: pick(path[1:], own[path[0]])) if path else feature


def without(paths: Collection[Path], feature: Any) -> Any:
    """As `fields.without`."""
    if not paths or () in paths:
        return None if paths else feature

    def rest(own: dict[str, Any]) -> Any:
        left = {n: without([p[1:] for p in paths if p[0] == n], each) for n, each in own.items()}
        return {name: each for name, each in left.items() if each is not None} or None

    return _in_struct(feature, rest)


def _in_struct(feature: Any, change: Callable[[dict[str, Any]], Any]) -> Any:
    """Changes the fields at the bottom of any lists."""
    if isinstance(feature, list):
        return (item := _in_struct(feature[0], change)) and [item]
    if not isinstance(kind := feature.get("_type"), str):
        return change(feature)
    if kind not in _LISTS:
        raise KeyError(kind)
    return (item := _in_struct(feature["feature"], change)) and {**feature, "feature": item}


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
