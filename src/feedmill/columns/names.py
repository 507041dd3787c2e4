"""Turning the names and patterns that users type into columns."""

from collections import Counter
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from feedmill.errors import UsageError, listed, nearest, quoted, shown
from feedmill.runtime.arguments import by_column

Names = str | Iterable[str]


class MissingColumn(UsageError):
    pass


def match(wanted: Iterable[Names], names: Sequence[str]) -> list[str]:
    """The columns that `wanted` names, in that order, each once. An exact name beats a pattern."""
    known = set(names)
    found: list[str] = []
    for pattern in flatten(wanted):
        matches = [pattern] if pattern in known else [n for n in names if fnmatchcase(n, pattern)]
        if not matches:
            raise missing(pattern, names)
        found += matches
    return list(dict.fromkeys(found))


def require(name: object, names: Sequence[str]) -> None:
    """For an argument that takes one name, and no pattern."""
    if name not in names:
        raise missing(str(name), names)


def missing(name: str, names: Iterable[str]) -> MissingColumn:
    return MissingColumn(f"there is no column {quoted(name)}. {nearest(name, names)}")


def matching(patterns: Iterable[str], names: Sequence[str]) -> list[str]:
    """Those of `names` that any pattern means. Unlike `match`, a pattern may mean none."""
    return [n for n in names if any(n == each or fnmatchcase(n, each) for each in patterns)]


def flatten(wanted: Iterable[Names]) -> list[str]:
    """Lets `select(["a", "b"])` mean `select("a", "b")`."""
    flat: list[str] = []
    for each in wanted:
        if isinstance(each, str):
            flat.append(each)
        elif isinstance(each, Iterable) and not isinstance(each, bytes):
            flat += flatten(each)
        else:
            raise UsageError(f"a column's name must be a string, and {shown(each)} is not.")
    return flat


def repeated(names: Iterable[str]) -> str:
    """The names that come more than once, ready for a message. Empty if none does."""
    return listed(name for name, count in Counter(names).items() if count > 1)


def per_column(step: str, given: object, columns: list[str]) -> dict[str, Any]:
    """A dict by name or pattern, as a dict by column. A column's own name beats a pattern."""
    values = by_column(step, given)
    matched = {name: value for key, value in values.items() for name in match([key], columns)}
    return {name: values.get(name, value) for name, value in matched.items()}
