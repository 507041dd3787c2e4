"""What each CSV column becomes, given all that the files hold in it. No I/O."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import pyarrow as pa

from feedmill.errors import quoted, shown
from feedmill.formats.csv import dates, totals
from feedmill.formats.options import ReadOptions
from feedmill.formats.plaintext import kinds
from feedmill.formats.plaintext.notices import spellings

_NOT_VALUES = kinds.NULL_WORD | kinds.UNTIDY
_GROUPED_NUMBER = re.compile(r"-?\d{1,3}([,.'’\s]\d{3})+([.,]\d+)?")
_PLACEHOLDER = re.compile(r"[-–—?.]+|#[A-Z/0]+[!?]")
_DRESSED_NUMBER = re.compile(
    r"\([\d.,]+\)|[\d.,]+-|−[\d.,]+"
    r"|-?[$€£¥]\s?-?[\d.,]+|-?[\d.,]+\s?[$€£¥%]|[０-９][０-９.,．]*"
)


@dataclass(slots=True)
class Seen:
    """What a column holds, in one file or in all."""

    kinds: int = 0
    typed: int = 0
    texts: int = 0
    first_text: str = ""
    file: str = ""
    """The one with the first text, or else the first with a value."""

    def add(self, found: int, typed: int, texts: int, first_text: str, file: str) -> None:
        if (texts and not self.texts) or not self.kinds:
            self.first_text, self.file = first_text, file
        self.kinds |= found
        self.typed += typed
        self.texts += texts

    @property
    def values(self) -> int:
        return self.kinds & ~_NOT_VALUES


@dataclass(frozen=True)
class CsvColumn:
    type: pa.DataType
    role: str
    """As in native/text/csv_survey.h. Only "t" keeps its spaces, and NA."""
    date_format: str | None = None
    is_number: bool = False
    """Text that a cast to a number follows."""


def points_group_digits(
    columns: Mapping[str, Seen], delimiters: Collection[str], options: ReadOptions
) -> bool:
    """Whether there is a 1.000 that a 1.234,5 explains, and no 1.5 to say otherwise."""
    # Files with several separators come from several writers.
    if options.thousands or options.decimal == "." or len(delimiters) > 1:
        return False
    held = 0
    for name, seen in columns.items():
        is_text = kinds.is_verbatim(kinds.asked_for(name, options.types))
        held |= 0 if is_text or seen.values & kinds.WORDS else seen.values
    return (
        bool(held & kinds.POINT_GROUPS and held & kinds.POINT_OR_GROUP) and not held & kinds.POINT
    )


def find_decimal(
    columns: Iterable[Seen], delimiters: Collection[str], options: ReadOptions
) -> tuple[str, str | None]:
    """The decimal mark, and the guess in words if it is an unusual one."""
    if options.decimal or options.thousands in (",", "."):
        return options.decimal or ("," if options.thousands == "." else "."), None
    numbers = 0
    for seen in columns:
        is_numbers = kinds.only(seen.values, kinds.NUMBERS)
        numbers |= seen.values if is_numbers else seen.values & kinds.POINT_GROUPS
    unsure = "a point marks decimals, and not thousands" if numbers & kinds.POINT_OR_GROUP else None
    # Between commas, a quoted "1,5" is as likely to be a list.
    if "," in delimiters or numbers & kinds.POINT:
        return ".", unsure if numbers & kinds.POINT_GROUPS else None
    if numbers & kinds.COMMA:
        return ",", "a comma marks decimals"
    return ".", unsure if ";" in delimiters or numbers & kinds.POINT_GROUPS else None


def settle(name: str, seen: Seen, decimal: str, options: ReadOptions) -> CsvColumn:
    asked = kinds.asked_for(name, options.types)
    if kinds.is_verbatim(asked):
        return CsvColumn(pa.string(), "t")
    if options.date_format and _holds_dates(seen, asked, options.date_format):
        return CsvColumn(_date_type(options.date_format), "v", options.date_format)
    found = _type(seen, decimal, options)
    is_float = asked is not None and pa.types.is_floating(asked)
    if is_float and seen.values & kinds.NAN and pa.types.is_integer(found):
        # Or the other rows would decide whether a NaN is null.
        found = kinds.type_for(seen.values, decimal)
    # Given as text, for the cast that follows to parse: 007 as an integer, 0.10 as a decimal.
    if asked is not None and (found == pa.string() or pa.types.is_decimal(asked)):
        is_number = is_float or pa.types.is_decimal(asked)
        return CsvColumn(pa.string(), "f" if is_float else "v", is_number=is_number)
    return CsvColumn(found, {pa.string(): "t", pa.float64(): "f"}.get(found, "v"))


def doubts(
    seen: Mapping[str, Seen],
    columns: Mapping[str, CsvColumn],
    options: ReadOptions,
    has_totals: bool,
) -> list[str]:
    """Why each column is text that looks meant for numbers or dates."""
    return [
        f"{seen[name].file}: column {quoted(name)} is read as text, since {reason}."
        for name, column in columns.items()
        if column.role == "t" and (reason := _doubt(name, seen[name], options))
        if kinds.is_inferred(name, options)
        if not (has_totals and totals.is_label(seen[name].first_text))
    ]


def _type(seen: Seen, decimal: str, options: ReadOptions) -> pa.DataType:
    values = seen.values
    if not values:
        # With nothing beside it, NA may as well be Namibia.
        return pa.string() if seen.kinds else pa.null()
    if values & kinds.NAN and values != kinds.NAN and options.null_values is None:
        # Outside floats, NaN is one more way to write a missing value.
        return kinds.type_for(values & ~kinds.NAN, decimal)
    return kinds.type_for(values, decimal)


def _holds_dates(seen: Seen, asked: pa.DataType | None, date_format: str) -> bool:
    if asked is not None:
        is_moment = pa.types.is_date(asked) or pa.types.is_timestamp(asked)
        return bool(is_moment) and not seen.kinds & (kinds.DATE | kinds.LOCAL_TIME)
    return dates.fits(seen.first_text, date_format)


def _date_type(date_format: str) -> pa.DataType:
    if "%z" in date_format:
        return pa.timestamp("s", "UTC")
    return pa.timestamp("s") if re.search("%[HIMSTRXc]", date_format) else pa.date32()


def _doubt(name: str, seen: Seen, options: ReadOptions) -> str | None:
    example, values = seen.first_text, seen.values
    if seen.typed > seen.texts and example.lstrip("\ufeff") == name:
        return "its name comes again among its values. Read files apart, rather than joined"
    if dates.is_date(example):
        return _date_doubt(example, values, options.date_format)
    if values & kinds.ID:
        return None
    if kinds.only(values, kinds.NUMBERS) and values & (kinds.COMMAS | kinds.POINTS):
        if values & kinds.INEXACT:
            return "it holds fractions beside integers that are too large for a float"
        return (
            "a comma or a point in it may mark either decimals or thousands. "
            f"Say which with {spellings('decimal')}, and {spellings('thousands')}"
        )
    if not values & kinds.WORDS and _GROUPED_NUMBER.fullmatch(example):
        return f"{shown(example)} groups its digits. Name the mark with {spellings('thousands')}"
    if not values & kinds.WORDS and _DRESSED_NUMBER.fullmatch(example):
        return f"{shown(example)} is not a plain number. Save it unformatted, or use map()"
    is_rare = 0 < seen.texts <= max(1, min(50, seen.typed // 100))
    is_gap = _PLACEHOLDER.fullmatch(example) and (example[0] == "#" or not values & kinds.WORDS)
    if seen.typed > 1 and (is_rare or is_gap):
        return (
            f"it holds {shown(example)}, unlike its other values. "
            f"If that stands for null, say so with {spellings('null_values')}"
        )
    return None


def _date_doubt(example: str, held: int, given: str | None) -> str:
    if given:
        reason = f"{shown(example)} is no date of the form {quoted(given)}"
    else:
        reason = f"the form of a date like {shown(example)} is never guessed"
    match [*map(quoted, dates.formats_for(example, held))]:
        case [only]:
            # 24/01/13 may as well begin with its year.
            unless = " if the year comes last" if "%y" in only else ""
            return f"{reason}. Give date_format={only} or --date-format {only}{unless}"
        case [day_first, month_first]:
            return (
                f"{reason}. Give date_format={day_first} or --date-format {day_first} if the day "
                f"comes first, and {month_first} if the month does"
            )
    return f"{reason}. No one {spellings('date_format')} fits it all, so parse it with map()"
