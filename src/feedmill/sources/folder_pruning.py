"""Finds the folders, such as `day=1/`, whose names rule out a `where`, and lists none of them."""

import posixpath
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from feedmill.columns import bounds, names
from feedmill.columns.bounds import ANY, TRUE, Bounds, value_type
from feedmill.columns.condition import Condition, type_at
from feedmill.errors import UsageError
from feedmill.manifest.manifest import MANIFEST
from feedmill.sources.entries import shared_length
from feedmill.sources.folders import Folders
from feedmill.sources.partitions import partition_values
from feedmill.sources.patterns import fits
from feedmill.sources.walk import Root
from feedmill.storage import Storage, is_folder
from feedmill.storage.store import Store

Types = Mapping[str, pa.DataType | None]
"""Of partition columns, as their files have shown them. None where names cannot be gone by."""


class _Place(NamedTuple):
    """A folder, or a file that the user named."""

    root: Root
    path: str
    below: str
    """The folders that lead to its rows, from the one that all the roots share."""
    parts: tuple[str, ...] = ()
    """From its root."""
    above: frozenset[str] = frozenset()


@dataclass(frozen=True)
class RuledOut:
    places: Sequence[tuple[Storage, str]] = ()
    folders: Sequence[str] = ()
    """Their paths from the folder that all the roots share."""
    types: Mapping[str, pa.DataType] = field(default_factory=dict)
    """What the names were taken for."""
    is_unfit: bool = False
    """Whether the condition does not fit those types. Then no folder with such a name is in."""
    entered: Sequence[str] = ()
    """As `folders`, for those that are in."""
    is_all: bool = False
    """Whether no file was left, so that one of theirs is opened just for its columns."""

    def mistaken(self, schema: pa.Schema, belied: frozenset[str]) -> Types:
        """`belied` are the columns whose values in some file are not those of its folder."""
        found = {key: type_at((key,), schema) for key in self.types if self.places}
        other = {
            key: kind for key, kind in found.items() if self.is_unfit or kind != self.types[key]
        }
        return other | dict.fromkeys(belied & found.keys())


def rule_out(
    roots: Sequence[Root],
    folders: Folders,
    where: Condition,
    asked: Mapping[str, pa.DataType],
    known: Types,
) -> RuledOut:
    """Lists the others, a level at a time. `asked` are the user's `types`."""
    shared, level = shared_length(roots), []
    for root in roots:
        folder = posixpath.dirname(root.path) if root.pattern is None else root.path
        level.append(_Place(root, root.path, f"/{folder.lstrip('/')}"[shared:]))
    entered: list[str] = []
    while True:
        # Those that are out come again, since a new name may make text of a column of numbers.
        values = partition_values([each.below for each in level] + entered)
        types = _types(where, values, asked, known)
        verdicts, is_unfit = _verdicts(where, values[: len(level)], types, known)
        out = [place for place, each in zip(level, verdicts, strict=True) if not each & TRUE]
        rest = [pair for pair in zip(level, verdicts, strict=True) if pair[1] & TRUE]
        found = roots[0].storage.each(lambda pair: _enter(*pair, folders), rest)
        entered += [place.below for place, _ in rest]
        if not any(found):
            places = [(each.root.storage, each.path) for each in out]
            return RuledOut(places, [each.below for each in out], types, is_unfit, entered)
        level = out + [child for children in found for child in children]


def _types(
    where: Condition,
    values: Sequence[Mapping[str, pa.Scalar]],
    asked: Mapping[str, pa.DataType],
    known: Types,
) -> dict[str, pa.DataType]:
    named = {key: each[key].type for each in values for key in where.names if key in each}
    given = {key: kind for each, kind in asked.items() for key in names.matching([each], [*named])}
    return {
        key: value_type(kind)
        for key, kind in {**named, **given, **known}.items()
        if kind is not None
    }


def _verdicts(
    where: Condition,
    values: Sequence[Mapping[str, pa.Scalar]],
    types: Mapping[str, pa.DataType],
    known: Types,
) -> tuple[list[int], bool]:
    """Each folder's outcomes, and whether the condition is unfit."""
    if not types:
        return [ANY] * len(values), False
    try:
        tree = where.on_some(pa.schema(types.items()))
    except UsageError:
        # The files may hold the column in a type that does fit, and one of them will tell.
        return [ANY if known or types.keys().isdisjoint(each) else 0 for each in values], not known
    columns: dict[tuple[str, ...], Bounds] = {
        (key,): Bounds.of_constants([each.get(key) for each in values], kind)
        for key, kind in types.items()
    }
    return bounds.outcomes(tree, columns, len(values)).tolist(), False


def _enter(place: _Place, verdict: int, folders: Folders) -> list[_Place]:
    """The subfolders that are yet to be judged."""
    root, storage = place.root, place.root.storage
    if (pattern := root.pattern) is None:
        return []
    is_whole = fits(place.parts, pattern)
    if isinstance(storage, Store):
        if not storage.lists_levels and not place.parts:
            folders.fetch(storage, place.path, pattern)
        elif storage.lists_levels and is_whole and verdict == TRUE:
            folders.fetch(storage, place.path, ())
    # The walk reports a folder that cannot be listed, and a link to one above.
    with suppress(OSError):
        children = folders.children(storage, place.path)
        if is_whole and any(each.base_name == MANIFEST for each in children):
            return []
        subfolders = {each.base_name: each.path for each in children if is_folder(each)}
        if not subfolders or (real := storage.resolve(place.path)) in place.above:
            return []
        start, above = f"{place.below}/", place.above | {real}
        return [
            _Place(root, path, start + name, parts, above)
            for name, path in sorted(subfolders.items())
            if fits(parts := (*place.parts, name), pattern, partly=True)
        ]
    return []
