"""The values found at each path of JSON rows, and the Arrow type that holds them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from feedmill.errors import FeedmillError, how_to_read_as, quoted
from feedmill.formats.plaintext import kinds

MOST_NESTED_KEYS = 10_000

Path = tuple[str | None, ...]
"""Keys from the row down, with None for a list's items."""

_CHAT_KEYS = (
    *({"role", "content"}, {"from", "value"}),
    *({"name", "parameters"}, {"name", "arguments"}),
)


@dataclass(slots=True)
class Shape:
    kinds: int = 0
    file: str = ""
    """The first that has a value here."""
    item: "Shape | None" = None
    fields: dict[str, "Shape"] = field(default_factory=dict)

    def add_found(self, found: tuple[Any, ...], file: str) -> None:
        """Adds what the native survey found in a block."""
        bits, item, fields = found
        if bits & ~self.kinds:
            self.kinds, self.file = self.kinds | bits, self.file or file
        if item:
            self.item = self.item or Shape()
            self.item.add_found(item, file)
        for key, inner in fields:
            self._field(key.decode(errors="replace")).add_found(inner, file)

    def add(self, other: "Shape") -> None:
        self.kinds, self.file = self.kinds | other.kinds, self.file or other.file
        if other.item:
            self.item = self.item or Shape()
            self.item.add(other.item)
        for key, inner in other.fields.items():
            self._field(key).add(inner)

    def _field(self, key: str) -> "Shape":
        return self.fields.get(key) or self.fields.setdefault(key, Shape())

    @property
    def is_mixed(self) -> bool:
        """Whether it has more than one of a single value, a list and an object."""
        nested = self.kinds & (kinds.LIST | kinds.OBJECT)
        return bool(nested) and self.kinds not in (kinds.LIST, kinds.OBJECT)

    def walk(self, path: Path) -> Iterator[tuple[Path, "Shape"]]:
        """Depth first. Not by recursion, through which each shape would pass up every level."""
        waiting = [(path, self)]
        while waiting:
            yield (found := waiting.pop())
            path, shape = found
            if shape.fields:
                waiting += [((*path, key), each) for key, each in reversed(shape.fields.items())]
            if shape.item:
                waiting.append(((*path, None), shape.item))

    @property
    def holds_chats_or_tools(self) -> bool:
        """Which `tokenize` takes from the file's text."""
        return any(keys <= each.fields.keys() for _, each in self.walk(()) for keys in _CHAT_KEYS)

    @property
    def needs_quotes(self) -> bool:
        """Whether Arrow must be given strings: it takes no NaN, and no number for a string."""
        if self.kinds & (kinds.LIST | kinds.OBJECT) or self.kinds == kinds.WORDS:
            return False
        return bool(self.kinds & kinds.NAN) or kinds.type_for(self.kinds) == pa.string()

    def arrow_type(self, *, as_parsed: bool = False) -> pa.DataType:
        if self.item:
            return pa.list_(self.item.arrow_type(as_parsed=as_parsed))
        if self.kinds & kinds.OBJECT:
            fields = self.fields.items()
            return pa.struct((key, each.arrow_type(as_parsed=as_parsed)) for key, each in fields)
        return pa.string() if as_parsed and self.needs_quotes else kinds.type_for(self.kinds)


def needs_json(column: str, shape: Shape) -> bool:
    """Whether no struct or list holds its values. Refuses keys that seem to be data."""
    every = [inner for _, inner in shape.walk((column,))]
    if any(inner.is_mixed for inner in every):
        return True
    if len(every) <= MOST_NESTED_KEYS + 1:
        return False
    if shape.holds_chats_or_tools:
        return True
    raise FeedmillError(
        f"{shape.file}: column {quoted(column)} has more different keys than the limit of "
        f"{MOST_NESTED_KEYS:,}.\nRead the column as JSON with {how_to_read_as('json', column)}."
    )


def doubts(column: str, shape: Shape) -> Iterator[str]:
    """Why values are text that were not all written as strings. Long ids need no word."""
    for path, inner in shape.walk((column,)):
        is_ids = kinds.only(inner.kinds, kinds.INTEGERS | kinds.ID)
        if inner.needs_quotes and inner.arrow_type() == pa.string() and not is_ids:
            mixed = {
                "strings": kinds.WORDS,
                "true or false": kinds.BOOL,
                "numbers too large for a float": kinds.INEXACT | kinds.ID,
                "numbers": 0 if inner.kinds & kinds.INEXACT else kinds.NUMBERS,
                "fractions": kinds.FLOAT if inner.kinds & kinds.INEXACT else 0,
            }
            held = " and ".join(name for name, bits in mixed.items() if inner.kinds & bits)
            yield f"{inner.file}: {spelled(path)} is read as text, since it holds {held}."


def spelled(path: Path) -> str:
    steps = "".join("[]" if key is None else f".{key}" for key in path)
    return f"column {quoted(steps[1:])}"
