"""Opens the two sources of `inspect --against`, each with the read options that suit it."""

import warnings
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from feedmill.cli.options import Flags
from feedmill.columns import fields, names
from feedmill.dataset import Dataset, read
from feedmill.errors import FeedmillError
from feedmill.formats import table
from feedmill.formats.contract import Format
from feedmill.manifest import saved_steps
from feedmill.sources.files import FileSource

_OWN = ("format", "columns", "types", "where", "as_of")
# What any text passes for, so that --from is more likely to be right.
_GUESSES = ("csv", "text")


def open_both(
    sources: Sequence[str], others: Sequence[str], flags: Flags, where: str | None
) -> tuple[Dataset, Dataset]:
    """An option that neither takes is left to the source, which refuses it."""
    given = {name: value for name, value in flags.items() if value is not None}
    optional = given.keys() - _OWN
    theirs: Flags = {"where": where} if where else {}
    if optional or given.keys() & {"format", "types"}:
        found, taken, has_steps = _probe(others, given.get("format"), is_other=True)
        theirs |= {name: given[name] for name in optional & taken} | {"format": found}
        if "types" in given and not has_steps:
            theirs["types"] = given["types"]
        if optional & taken:
            unfit = (optional & taken) - _probe(sources, given.get("format"), is_other=False)[1]
            given = {name: value for name, value in given.items() if name not in unfit}
    dataset, other = read(list(sources), **given), _open_other(others, theirs)
    # A field that --columns names is a column of its own.
    absent = [name for name in dataset.schema.names if name not in other.schema.names]
    if "columns" in given and (inner := [n for n in absent if fields.find(n, other.schema)]):
        other = other.select(names.matching(given["columns"], other.schema.names), inner)
    return dataset, other


def asked_by(columns: Sequence[str] | None) -> Callable[[str], bool]:
    """Whether --columns means a column."""
    return lambda name: not columns or any(name == e or fnmatchcase(name, e) for e in columns)


def _open_other(others: Sequence[str], options: Flags) -> Dataset:
    """--types may name columns that only the source has."""
    if not (types := options.pop("types", None)):
        return read(list(others), **options)
    try:
        typed = read(list(others), types=types, **options)
        if typed.schema is not None:
            return typed
    except names.MissingColumn:
        pass
    own = read(list(others), **options).schema.names
    types = {key: kind for key, kind in types.items() if names.matching([key], own)}
    return read(list(others), types=types, **options)


def _probe(
    locations: Sequence[str], named: str | None, *, is_other: bool
) -> tuple[str | None, frozenset[str], bool]:
    """The format to name, the options that it takes, and whether steps made the rows."""
    source: Any = None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            source = read(list(locations), format=None if is_other else named)._plan.source
    except FeedmillError:
        # It may need the very options that were given. If not, opening it says what is wrong.
        pass
    is_files = isinstance(source, FileSource)
    if is_files and all(written := source.datasets()):
        # A manifest says how its shards are to be read.
        return None, frozenset({"on_error"}), any(map(saved_steps.digest_of, written))
    format: Format | None = source.format if is_files else None
    if named and (not format or format.name in _GUESSES or named == "files"):
        return named, table.named(named).read_options, False
    return None, format.read_options if format else frozenset({"on_error"}), False
