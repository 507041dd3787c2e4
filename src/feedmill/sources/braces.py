"""The names that braces spell, as in a shell: s-{000..127}.tar, or {train,test}/{a..c}.csv."""

import re
from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from feedmill.errors import UsageError

MOST_NAMES = 1_000_000

_MOST_DEPTH = 32
_RANGE = re.compile(
    r"(?:(-?[0-9]{1,99})\.\.(-?[0-9]{1,99})|([a-z])\.\.([a-z])|([A-Z])\.\.([A-Z]))"
    r"(?:\.\.-?([0-9]{1,99}))?"
)


class _Range(NamedTuple):
    numbers: range
    spelling: str
    """For `format`."""


_Parts = Sequence["str | _Range | list[_Parts]"]
"""Laid end to end. A list holds choices."""


def expanded(text: str, name: str) -> list[str]:
    """Braces with no comma and no range in them are plain text. Messages call `text` `name`."""
    if text.count("{") > _MOST_DEPTH and "}" in text:
        raise UsageError(f"{name} has over {_MOST_DEPTH} braces.\nPass a list of the names.")
    if (count := _count(parts := _parsed(text))) > MOST_NAMES:
        raise UsageError(
            f"the braces in {name} spell {count:,} names, and the limit is {MOST_NAMES:,}.\n"
            "Check the range, or use a pattern with *."
        )
    return list(_names(parts))


def numbers(text: str) -> list[str]:
    """For each name of `expanded`, just the numbers and ranges that were chosen for it."""
    return list(_names(_without_words(_parsed(text))))


def _without_words(parts: _Parts) -> _Parts:
    def of(part: "str | _Range | list[_Parts]") -> "str | _Range | list[_Parts]":
        if isinstance(part, str):
            return part if part.isdigit() else ""
        return part if isinstance(part, _Range) else list(map(_without_words, part))

    return [each for part in parts if (kept := of(part)) for each in (kept, "/")]


def _parsed(text: str) -> _Parts:
    start = text.find("{")
    while start >= 0:
        if choices := _choices(text, start):
            end = start + sum(map(len, choices)) + len(choices) + 1
            if len(choices) > 1:
                return [text[:start], [_parsed(each) for each in choices], *_parsed(text[end:])]
            if found := _RANGE.fullmatch(choices[0]):
                return [text[:start], _range(found), *_parsed(text[end:])]
        start = text.find("{", start + 1)
    return [text]


def _choices(text: str, start: int) -> list[str]:
    """What lies between the commas of the braces that open at `start`, if they close."""
    depth, cuts = 0, [start]
    for at in range(start, len(text)):
        depth += (text[at] == "{") - (text[at] == "}")
        if not depth:
            return [text[a + 1 : b] for a, b in zip(cuts, [*cuts[1:], at], strict=True)]
        if depth == 1 and text[at] == ",":
            cuts.append(at)
    return []


def _range(found: re.Match[str]) -> _Range:
    ends = [each for each in found.groups()[:6] if each]
    first, last = map(int if found[1] else ord, ends)
    direction = 1 if first <= last else -1
    numbers = range(first, last + direction, direction * (int(found[7] or 1) or 1))
    is_padded = any(re.match("-?0.", each) for each in ends)
    return _Range(numbers, f"0{max(map(len, ends))}d" if is_padded else "d" if found[1] else "c")


def _count(parts: _Parts) -> int:
    def of(part: "str | _Range | list[_Parts]") -> int:
        if isinstance(part, _Range):
            # `len` overflows.
            return -((part.numbers.start - part.numbers.stop) // part.numbers.step)
        return 1 if isinstance(part, str) else sum(map(_count, part))

    return prod(map(of, parts))


def _names(parts: _Parts) -> Iterator[str]:
    def of(part: "str | _Range | list[_Parts]") -> list[str]:
        if isinstance(part, _Range):
            return [format(number, part.spelling) for number in part.numbers]
        return [part] if isinstance(part, str) else [n for each in part for n in _names(each)]

    return map("".join, product(*map(of, parts)))
