"""Which paths a pattern fits."""

import re
from collections.abc import Callable, Sequence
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
