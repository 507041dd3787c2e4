"""Which paths a pattern fits."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase

from feedmill.formats import detect

WILDCARD = re.compile(r"[*?\[]")


def fits(
    parts: Sequence[str],
    pattern: Sequence[str],
    partly: bool = False,
    is_hidden: Callable[[str], bool] = detect.is_hidden,
) -> bool:
    """Whether a path, or a folder above it, matches. `partly`: whether something below it could."""
    if not parts:
        return partly or not pattern
    if not pattern:
        return not any(map(is_hidden, parts))
    first, rest = pattern[0], pattern[1:]
    if first == "**":
        if not is_hidden(parts[0]) and fits(parts[1:], pattern, partly, is_hidden):
            return True
        return fits(parts, rest, partly, is_hidden)
    visible = is_hidden(first) or not is_hidden(parts[0])
    return visible and fnmatchcase(parts[0], first) and fits(parts[1:], rest, partly, is_hidden)


class NameIndex:
    """A folder's names. Braces may spell thousands of patterns, and each must not try them all."""

    def __init__(self, names: Iterable[str], leading_on: Iterable[str]) -> None:
        """`leading_on` are those that may stand for a folder."""
        self._sorted, self._leading_on = sorted(names), list(leading_on)

    def candidates(self, parts: Sequence[str], pattern: Sequence[str]) -> list[str]:
        """At least the names, of the folder at `parts`, that fit `pattern` wholly or partly."""
        if "**" not in pattern[: len(parts) + 1]:
            return self._like(pattern[len(parts)]) if len(parts) < len(pattern) else self._sorted
        # Below a folder that fits, all does.
        if fits(parts, pattern, is_hidden=lambda _: False):
            return self._sorted
        return list({*self._like(pattern[-1]), *self._leading_on})

    def _like(self, part: str) -> list[str]:
        start, *rest = re.split(r"\[.*\]|[*?\[]", part, flags=re.DOTALL)
        first, end = (bisect_left(self._sorted, start + last) for last in ("", "\U0010ffff"))
        found = self._sorted[first:end]
        for text in filter(None, rest):
            found = [name for name in found if text in name]
        return found
