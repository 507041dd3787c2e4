"""A condition as text: comparisons of a column with a value, joined by `and`. Nothing is run."""

import decimal
import re
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from feedmill.columns import exact, nested
from feedmill.errors import UsageError, how_to_read_as, quoted, shown

_FUNCTIONS = {
    "=": "equal",
    "==": "equal",
    "!=": "not_equal",
    "<>": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}
_QUOTED = r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|`(?:[^`]|``)*`"""
_BARE = r"""[^\s'"`=!<>()&|,]+"""
_OFFSET = r"(?:Z|[+-]\d\d(?::?\d\d)?)"
_NAME = re.compile(rf"\s*({_QUOTED}|{_BARE})")
_SIGN = re.compile(r"\s*([=!<>]+)")
_VALUE = re.compile(rf"\s*({_QUOTED}|\d{{4}}-\d\d-\d\d \d\d:{_BARE}|{_BARE})")
_AND = re.compile(r"\s*\b(and)\b", re.IGNORECASE)
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,4})?", re.ASCII)

_FORM = "It takes comparisons joined by and, such as: day >= 5 and city = 'New York'."
_IN_PYTHON = "In Python, pass a pyarrow expression, such as"


class _ClockChange(Exception):
    """At a time with no offset."""

    def __init__(self, text: str, naive: pa.Array, zone: str) -> None:
        ends = ("earliest", "latest")
        moments = [pc.assume_timezone(naive, zone, ambiguous=e, nonexistent=e) for e in ends]
        is_twice = pc.local_timestamp(moments[0]).equals(naive)
        super().__init__("show twice" if is_twice else "skip")
        start = text if ":" in text else naive.cast(pa.string())[0].as_py()
        offsets = (pc.strftime(each, "%Ez")[0].as_py() for each in moments)
        self.spellings = [start + each for each in offsets]


class Comparison(NamedTuple):
    column: str
    function: str
    value: str
    is_quoted: bool

    def typed(self, kind: pa.DataType) -> pa.Scalar:
        """The value in its column's type."""
        column = quoted(self.column)
        if (convert := next((how for test, how in _CONVERSIONS if test(kind)), None)) is None:
            raise UsageError(
                f"where cannot compare column {column}, which is {kind}.\n"
                f"Name a column or a struct's field of single values, or use filter()."
            )
        try:
            return convert(pa.array([self.value], pa.string()), kind)[0]
        except _ClockChange as error:
            raise UsageError(
                f"where compares column {column} with {shown(self.value)}, which the clocks of "
                f"{kind.tz} {error}.\nAdd its offset from UTC: {' or '.join(error.spellings)}."
            ) from None
        except (pa.ArrowException, UnicodeError):
            pass
        example = next((f" Write it as {like}." for test, like in _EXAMPLES if test(kind)), "")
        wider = "float64" if types.is_integer(kind) and NUMBER.fullmatch(self.value) else "string"
        raise UsageError(
            f"where compares column {column} with {shown(self.value)}, which its type, {kind}, "
            f"cannot hold unchanged.\nCorrect the value.{example} Or read the column as another "
            f"type, with {how_to_read_as(wider, self.column)}."
        )


def parse(text: str) -> list[Comparison]:
    at = 0

    def take(token: re.Pattern[str], what: str) -> str:
        nonlocal at
        if not (found := token.match(text, at)):
            raise _misspelt(text, at, what)
        at = found.end()
        return found[1]

    comparisons = []
    while True:
        column = take(_NAME, "a column")
        if (sign := take(_SIGN, "one of = != < <= > >=")) not in _FUNCTIONS:
            raise _misspelt(text, at - len(sign), "one of = != < <= > >=")
        value = take(_VALUE, "a value")
        if value.lower() == "null" or value == "None":
            raise UsageError(
                f"where compares {quoted(_unquoted(column))} with {value}, and no comparison with "
                f"a null is ever true.\nIf it is text, put it in quotes. {_IN_PYTHON} "
                f"pc.field({quoted(_unquoted(column))}).is_null()."
            )
        plain = _unquoted(value)
        comparisons.append(Comparison(_unquoted(column), _FUNCTIONS[sign], plain, plain != value))
        if not text[at:].strip():
            return comparisons
        take(_AND, "and")


def _unquoted(token: str) -> str:
    mark = token[0]
    return token[1:-1].replace(mark * 2, mark) if mark in "'\"`" else token


def _misspelt(text: str, at: int, wanted: str) -> UsageError:
    rest = text[at:].strip()
    if word := re.match(r"(?i)(or|in|not|is|like|between)\b|\|", rest):
        return UsageError(
            f"where as text has no {quoted(word[0])}, as in {shown(text)}.\n{_FORM} {_IN_PYTHON} "
            'pc.field("day").isin([1, 5]) | pc.field("day").is_null().'
        )
    if rest.startswith("(") and wanted == "a column":
        return UsageError(
            f"where as text takes no parentheses, as in {shown(text)}.\nLeave them out. {_FORM}"
        )
    found = f"has {shown(rest)}" if rest else "ends"
    return UsageError(
        f"where {shown(text)} {found} where {wanted} should come.\n{_FORM} A name or a value with "
        "spaces or signs goes in quotes."
    )


def _integer(text: pa.Array, kind: pa.DataType) -> pa.Array:
    """Arrow takes 0x10, and not 1e6 or 5.0, so those go by way of a decimal."""
    if text[0].as_py().isdigit():
        return text.cast(kind)
    return exact.cast(_decimal(text, pa.decimal128(38, 0)), kind)


def _decimal(text: pa.Array, kind: pa.DataType) -> pa.Array:
    if not NUMBER.fullmatch(text[0].as_py()):
        raise pa.ArrowInvalid("it is not a number")
    return exact.cast(text, kind)


def _float(text: pa.Array, kind: pa.DataType) -> pa.Array:
    """A fraction becomes the float that prints as it, as it did when the column was stored."""
    result, spelled = exact.cast(text, kind), text[0].as_py()
    number = result.to_numpy()[0]
    if number != number:
        raise pa.ArrowInvalid("nothing equals NaN")
    if NUMBER.fullmatch(spelled):
        meant = decimal.Decimal(spelled)
        # With 17 digits, programs print a float64 more closely than its shortest spelling does.
        spellings = str(number), f"{float(number):.17g}", repr(float(number))
        if meant not in (decimal.Decimal(float(number)), *map(decimal.Decimal, spellings)):
            raise pa.ArrowInvalid("it would be rounded")
    elif not re.fullmatch(r"(?i)[+-]?inf(inity)?", spelled):
        raise pa.ArrowInvalid("it is not a number")
    return result


def _timestamp(text: pa.Array, kind: pa.DataType) -> pa.Array:
    """One with no offset is on the clock of the column's zone."""
    # Arrow refuses more places than the unit has, even zeros.
    text = pc.replace_substring_regex(text, rf"(?:\.0+|(\.\d*[1-9])0+)({_OFFSET}?)$", r"\1\2")
    if kind.tz and not re.search(rf"[T ][\d:.]+{_OFFSET}$", text[0].as_py()):
        naive = text.cast(pa.timestamp(kind.unit))
        try:
            return pc.assume_timezone(naive, kind.tz)
        except pa.ArrowInvalid:
            raise _ClockChange(text[0].as_py(), naive, kind.tz) from None
    return text.cast(kind)


def _time(text: pa.Array, kind: pa.DataType) -> pa.Array:
    moment = _timestamp(pa.array([f"1970-01-01 {text[0].as_py()}"]), pa.timestamp(kind.unit))
    return moment.cast(kind)


def _duration(text: pa.Array, kind: pa.DataType) -> pa.Array:
    return _integer(text, pa.int64()).view(kind)


_CONVERSIONS = (
    (types.is_integer, _integer),
    (types.is_decimal, _decimal),
    (types.is_floating, _float),
    (types.is_timestamp, _timestamp),
    (types.is_time, _time),
    (types.is_duration, _duration),
    (types.is_date, pa.Array.cast),
    (types.is_boolean, pa.Array.cast),
    (nested.is_text, pa.Array.cast),
    (nested.is_binary, pa.Array.cast),
)
_EXAMPLES = (
    (lambda kind: types.is_timestamp(kind) and kind.tz, "2024-01-31T09:30:00+01:00"),
    (types.is_timestamp, "2024-01-31T09:30:00"),
    (types.is_date, "2024-01-31"),
    (types.is_time, "09:30:00"),
    (types.is_boolean, "true or false"),
)
