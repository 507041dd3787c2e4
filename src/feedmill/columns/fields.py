"""A struct's fields, which go by the name `parent.child`. Those of a list of structs are lists."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

import pyarrow as pa

from feedmill.columns import names, nested
from feedmill.errors import UsageError, quoted

Path = tuple[str, ...]
"""A column's name, and then those of the fields down from it."""

Columns = Iterable[tuple[str, pa.DataType]]


def columns_of(schema: pa.Schema) -> Columns:
    return list(zip(schema.names, schema.types, strict=True))


def within(columns: Columns) -> Iterator[tuple[Path, pa.DataType]]:
    """Every field at any depth, each before its own, with its type as a column."""
    for name, kind in columns:
        if nested.is_list(kind):
            for path, item in within([(name, kind.value_type)]):
                yield path, nested.list_type(kind, item)
        elif pa.types.is_struct(kind):
            for field in kind:
                yield (name, field.name), field.type
                yield from (
                    ((name, *path), own) for path, own in within([(field.name, field.type)])
                )


def dotted(path: Path) -> str:
    return ".".join(path)


def match(wanted: Iterable[names.Names], columns: Columns) -> list[str]:
    """As `names.match`. A name or pattern that means no column may mean fields."""
    columns = list(columns)
    every = list(dict.fromkeys(name for name, _ in columns))
    known, found = set(every), []
    for pattern in names.flatten(wanted):
        own = [pattern] if pattern in known else names.matching([pattern], every)
        if not own:
            paths = list(dict.fromkeys(path for path, _ in within(columns)))
            exact = [path for path in paths if dotted(path) == pattern]
            chosen = exact or [path for path in paths if fnmatchcase(dotted(path), pattern)]
            if not (own := list(map(dotted, outermost(chosen)))):
                raise names.missing(pattern, [*every, *map(dotted, paths)])
        found += own
    return list(dict.fromkeys(found))


def outermost(paths: Collection[Path]) -> list[Path]:
    """Less those that lie within another."""
    every = set(paths)
    return [path for path in paths if every.isdisjoint(path[:end] for end in range(len(path)))]


def holders(name: str, columns: Iterable[str]) -> list[str]:
    """The columns in which a field of this name may be."""
    return [column for column in columns if name.startswith(f"{column}.")]


def may_hold(patterns: Iterable[str], columns: Sequence[str]) -> list[str]:
    """Before their types are known: those with fields that `match` might take."""
    found = []
    for pattern in patterns:
        if not names.matching([pattern], columns):
            start, *rest = re.split(r"[*?[]", pattern)
            found += holders(start, columns)
            found += [name for name in columns if rest and f"{name}.".startswith(start)]
    return found


def find(name: str, schema: pa.Schema) -> Path | None:
    """A column of that name comes before a field."""
    if schema.get_field_index(name) >= 0:
        return (name,)
    columns = [(each, schema.field(each).type) for each in holders(name, schema.names)]
    found = [path for path, _ in within(columns) if dotted(path) == name]
    if len(found) > 1:
        raise UsageError(f"more than one field is named {quoted(name)}. Rename one with map().")
    return found[0] if found else None


def path_of(name: str, schema: pa.Schema) -> Path:
    if (path := find(name, schema)) is None:
        raise names.missing(name, schema.names)
    return path


def pick(path: Sequence[str], array: pa.Array) -> pa.Array:
    """The field down from a column's values. It is null wherever a struct above it is."""
    if not path:
        return array
    if nested.is_list(array.type):
        return nested.convert_items(array, lambda items: pick(path, items))
    return pick(path[1:], nested.fields_of(array)[array.type.get_field_index(path[0])])


def without(paths: Collection[Path], array: pa.Array) -> pa.Array | None:
    """A column's values, less the fields down from it. None if nothing is left."""
    if not paths or () in paths:
        return None if paths else array
    if nested.is_list(array.type):
        offsets, items = nested.list_parts(array)
        if (items := without(paths, items)) is None:
            return None
        return nested.lists_of(nested.list_type(array.type, items.type), array, offsets, items)
    kept = [
        (name, rest)
        for name, child in zip(array.type.names, nested.fields_of(array), strict=True)
        if (rest := without([path[1:] for path in paths if path[0] == name], child)) is not None
    ]
    if not kept:
        return None
    own, children = zip(*kept, strict=True)
    return pa.StructArray.from_arrays(children, own, mask=nested.null_mask(array))
