"""Refuses to compare text with a bare number, date or time, where its letters would mislead.

As text, 07 is not 7, 10 is less than 9, and -1 is less than -5.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

import pyarrow as pa

from feedmill.columns import casting
from feedmill.columns.comparisons import NUMBER, Comparison
from feedmill.columns.types import parse_type
from feedmill.errors import RowError, UsageError, how_to_read_as, quoted, shown

_DAY_FIRST = r"\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?"
_DATE = rf"\d{{4}}[-/.]\d\d?([-/.]\d\d?)?|\d{{8}}|{_DAY_FIRST}"
_FIGURE = re.compile(rf"{NUMBER.pattern}|({_DATE})([ T_]\d.*)?|\d\d?:\d\d.*", re.ASCII)
_VERSION = re.compile(r"\d+([-._]\d+)+", re.ASCII)
_UNORDERED = re.compile(rf"-.*|.*\d[eE].*|.*[AP]M|{_DAY_FIRST}([ T_].*)?", re.IGNORECASE)
# A number has just one such spelling.
_PLAIN = re.compile(r"0|-?([1-9]\d*|(0|[1-9]\d*)\.\d*[1-9])")
_OFFSET = re.compile(r"(?<=:\d\d)(?:\.\d+)? ?([+-][\d:]+)$")
_SHAPE = str.maketrans("123456789", "0" * 9)
_TYPES = ("int64", "float64", "date", "timestamp[us]", "timestamp[us, UTC]", "time64[us]")


def is_figure(comparison: Comparison) -> bool:
    """Quotes say that text is meant."""
    is_version = _is_order(comparison) and _VERSION.fullmatch(comparison.value)
    return not comparison.is_quoted and bool(_FIGURE.fullmatch(comparison.value) or is_version)


def check(comparison: Comparison, values: Iterable[str], *, are_folders: bool = False) -> None:
    """Of one that `is_figure`. `values` are some of its column's."""
    column, value, values = comparison.column, comparison.value, list(dict.fromkeys(values))
    if not (unfit := [each for each in values if not _fits(comparison, each)]):
        return
    strays = [each for each in unfit if not (_FIGURE.fullmatch(each) or _VERSION.fullmatch(each))]
    ways, fault = [], (strays or unfit)[0]
    if are_folders and 0 < len(strays) < len(values):
        is_told = not any(each[-1:].isdigit() for each in strays)
        such_as = f", such as {column}=*[0-9]" if is_told else ""
        ways.append(f"move that folder away, or leave it out with a pattern{such_as}")
    else:
        like = comparison._replace(value=fault)
        if not strays and all(_fits(like, each) for each in values):
            ways.append(f"spell the value as the column does, like {fault}")
        if kind := _type_for(comparison, values):
            ways.append(f"read the column with {how_to_read_as(kind, column)}")
        ways.append("put the value in quotes, to compare it as text")
    held = f"the folder {column}={fault}" if are_folders else f"its {shown(fault)}"
    advice = ". Or ".join(ways)
    raise UsageError(
        f"column {quoted(column)} is text, so where would compare {held} with {value} letter "
        f"by letter, and not by value.\n{advice[0].upper()}{advice[1:]}."
    )


def _is_order(comparison: Comparison) -> bool:
    return comparison.function not in ("equal", "not_equal")


def _fits(comparison: Comparison, text: str) -> bool:
    value = comparison.value
    shape, own = value.translate(_SHAPE), text.translate(_SHAPE)
    is_alike = own == shape and _OFFSET.findall(text) == _OFFSET.findall(value)
    if not _is_order(comparison):
        is_plain = _PLAIN.fullmatch(value) and _PLAIN.fullmatch(text)
        return bool(is_alike or is_plain or not _FIGURE.fullmatch(text))
    # A date comes before all its times as text too, but does not equal its midnight.
    if comparison.function in ("less", "greater_equal") and not _OFFSET.search(value):
        is_start = own.startswith(shape) and not own[len(shape) :].startswith("0")
        is_alike |= is_start and bool(_FIGURE.fullmatch(text))
    return is_alike and not _UNORDERED.fullmatch(text)


def _type_for(comparison: Comparison, values: Sequence[str]) -> str | None:
    """One that holds both them and the value."""
    for name in _TYPES:
        with suppress(RowError, UsageError, pa.ArrowException, UnicodeError):
            casting.cast(pa.array(values), kind := parse_type(name), "")
            comparison.typed(kind)
            return name
    return None
