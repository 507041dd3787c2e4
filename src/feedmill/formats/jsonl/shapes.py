"""The values found at each path of JSON rows, and the Arrow type that holds them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from feedmill.errors import FeedmillError, how_to_read_as, quoted
from feedmill.formats.plaintext import kinds
from feedmill.formats.plaintext.content import TextContent

MOST_NESTED_KEYS = 10_000

Place = tuple[TextContent, int]
Path = tuple[str | None, ...]
"""Keys from the row down, with None for a list's items."""

_FORMS = ("a single value", "a list", "an object")
_CHAT_KEYS = (
    *({"role", "content"}, {"from", "value"}),
    *({"name", "parameters"}, {"name", "arguments"}),
)


@dataclass(slots=True)
class Shape:
    kinds: int = 0
    first: dict[str, Place] = field(default_factory=dict)
    """Where each of `_FORMS` was first seen."""
    item: "Shape | None" = None
    fields: dict[str, "Shape"] = field(default_factory=lambda: defaultdict(Shape))

    def add_found(self, found: tuple[Any, ...], content: TextContent, offset: int) -> None:
        """Adds what the native survey found in the block at `offset`."""
        bits, places, item, fields = found
        if bits & ~self.kinds:
            self.kinds |= bits
            for form, at in zip(_FORMS, places, strict=True):
                if at >= 0:
                    self.first.setdefault(form, (content, offset + at))
        if item:
            self.item = self.item or Shape()
            self.item.add_found(item, content, offset)
        for key, inner in fields:
            self.fields[key.decode(errors="replace")].add_found(inner, content, offset)

    def add(self, other: "Shape") -> None:
        if other.kinds & ~self.kinds:
            self.kinds |= other.kinds
            self.first = other.first | self.first
        if other.item:
            self.item = self.item or Shape()
            self.item.add(other.item)
        for key, inner in other.fields.items():
            self.fields[key].add(inner)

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
    if any(len(inner.first) > 1 for inner in every):
        return True
    if len(every) <= MOST_NESTED_KEYS + 1:
        return False
    if shape.holds_chats_or_tools:
        return True
    content, _ = next(iter(shape.first.values()))
    raise FeedmillError(
        f"{content.name}: column {quoted(column)} has more different keys than the limit of "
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
            content, _ = inner.first[_FORMS[0]]
            yield f"{content.name}: {spelled(path)} is read as text, since it holds {held}."


def spelled(path: Path) -> str:
    steps = "".join("[]" if key is None else f".{key}" for key in path)
    return f"column {quoted(steps[1:])}"
