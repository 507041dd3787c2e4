"""Guesses at a CSV file's layout from its first rows. No I/O."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress, pairwise
from operator import eq

from feedmill import _native
from feedmill.errors import quoted, shown
from feedmill.formats.plaintext import kinds

ALIGNED = r"\s+"
"""The delimiter that stands for runs of spaces and tabs, as in pandas."""

_MOST_TITLE_ROWS = 30
_MISSING = (b"na", b"n/a", b"#n/a", b"null", b"none", b"\\n", b"?", b"-")
_YEARS = range(1800, 2200)


@dataclass(frozen=True)
class Syntax:
    """As CsvSyntax in native/text/csv_rows.h, which reads these fields by name."""

    delimiter: str
    quoting: str = "double"
    spaced: bool = False

    @property
    def is_aligned(self) -> bool:
        """Whether any run of spaces and tabs separates fields."""
        return self.spaced and self.delimiter == " "

    @property
    def spelled(self) -> str:
        return f'"{ALIGNED}"' if self.is_aligned else quoted(self.delimiter + " " * self.spaced)


@dataclass(frozen=True)
class Row:
    start: int
    end: int
    fields: Sequence[bytes]
    unclosed: bool
    backslashed: bool

    @property
    def filled(self) -> list[bytes]:
        return [field for field in self.fields if field.strip()]


@dataclass(frozen=True)
class SampleTable:
    """The first rows as one syntax splits them, less blank rows and titles."""

    syntax: Syntax
    titles: int
    rows: Sequence[Row]


def likeliest(tables: Sequence[SampleTable]) -> SampleTable:
    """The one whose rows agree best in width, then the one with more numbers, then the first."""
    split = [table for table in tables if table.rows and len(table.rows[0].fields) > 1]
    if len(split) < 2:
        return (split or tables)[0]
    best = max(map(_agreement, split))
    return max((table for table in split if _agreement(table) == best), key=_typed_share)


def is_matrix(table: SampleTable) -> bool:
    """Whether the rows are of one width, and below the first hold nothing but plain numbers."""
    if len(table.rows) < 2 or not _is_even(table):
        return False
    for column in zip(*(row.fields for row in table.rows[1:]), strict=True):
        found = {_native.value_kind(field) for field in column if field.lower() not in _MISSING}
        if not found or not all(kind and kinds.only(kind, kinds.NUMBERS) for kind in found):
            return False
    return True


def has_value_column(table: SampleTable) -> bool:
    """Whether the rows are of one width, and some column holds numbers, dates or such."""
    return _is_even(table) and any(_typed_columns(table.rows))


def is_plain_table(table: SampleTable) -> bool:
    """Prose can have as many commas on each line, but a space follows those."""
    if len(table.rows) < 3 or not _is_even(table):
        return False
    if table.syntax.delimiter == "\t":
        # Tabs also indent.
        return all(row.fields[0] for row in table.rows[1:])
    is_tight = not table.syntax.spaced and len(table.rows[0].fields) > 2
    is_tight &= not any(field.startswith(b" ") for row in table.rows for field in row.fields)
    return is_tight or has_value_column(table)


def _is_even(table: SampleTable) -> bool:
    widths = {len(row.fields) for row in table.rows}
    return len(widths) == 1 and min(widths) > 1


def is_spaced(rows: Sequence[Row], delimiter: str) -> bool:
    """Whether a space follows each delimiter. Some may lack one: they can lie between quotes."""

    def counts(field: bytes) -> bool:
        # Writers leave the space out before a quote, which would not open a field after it.
        was_quoted = b'"' in field or delimiter.encode() in field
        return field.startswith(b" ") or (bool(field) and not was_quoted)

    shares = [
        sum(field.startswith(b" ") for field in later) / len(later)
        for row in rows[:8]
        if (later := [*filter(counts, row.fields[1:])])
    ]
    return len(shares) > 1 and min(shares) > 0.5 and shares.count(1) * 2 >= len(shares)


def title_rows(rows: Sequence[Row]) -> int:
    """How many sparse rows lie above a row that reads as a header. If in doubt, none."""
    widths = Counter(len(row.fields) for row in reversed(rows) if len(row.fields) > 1)
    if not widths:
        return 0
    width = widths.most_common(1)[0][0]
    if len(rows[0].fields) == width == len(rows[0].filled):
        return 0
    # A spreadsheet pads every row to the sheet's width, which may be more than the table's.
    used = max(len(row.filled) for row in rows if len(row.fields) == width)
    for index, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        count = len(row.filled)
        if len(row.fields) == width and 2 * count > used and (count > 2 or count == used):
            return index if index and _is_under_titles(rows[:index], rows[index:]) else 0
    return 0


def header(
    rows: Sequence[Row], names: Sequence[str] | None, below: Iterable[Sequence[bytes]]
) -> tuple[bool, str | None]:
    """Whether the first row is a header, and the guess in words if it is an unusual one.

    `below` are the fields of the rows under the first, which may go on past `rows`.
    """
    first = rows[0]
    has_values = any(map(_is_value, first.fields))
    if names:
        if [field.strip().decode(errors="replace") for field in first.fields] == [*names]:
            return True, None
        replaced = _names_values(rows)
        return replaced, "the first row is a header, which names replaces" if replaced else None
    if _names_values(rows):
        return True, None
    if not has_values:
        again = _recurring(rows, below)
        return True, again and f"the first row is a header, though {again} comes again below it"
    typed = _typed_columns(rows)
    fits = any(_is_value(field) and under for field, under in zip(first.fields, typed, strict=True))
    if (fits or len(rows) == 1) and not _is_numbered(rows):
        return False, "there is no header"
    return True, "the first row is a header, though it holds numbers"


def _recurring(rows: Sequence[Row], below: Iterable[Sequence[bytes]]) -> str | None:
    """A value of the first row that its own column, one of text, holds again."""
    first = rows[0].fields
    columns = zip(*(row.fields for row in rows if len(row.fields) == len(first)), strict=True)
    names = [
        each[0] if each[0].strip() and 2 * sum(map(_is_value, each)) < len(each) else None
        for each in columns
    ]
    for fields in below:
        if len(fields) == len(names) and (again := [*compress(fields, map(eq, fields, names))]):
            return shown(again[0].decode(errors="replace"))
    return None


def _is_value(field: bytes) -> bool:
    kind = _native.value_kind(field)
    return bool(kind) and not kind & (kinds.TEXT | kinds.NAN)


def _is_word(field: bytes) -> bool:
    """Text that is not one of the ways to write a missing value."""
    return bool(_native.value_kind(field) & kinds.TEXT) and field.strip().lower() not in _MISSING


def _typed_columns(rows: Sequence[Row]) -> list[bool]:
    """For each field of the first row, whether nearly all below it are numbers, dates or such."""
    width = len(rows[0].fields)
    body = [row.fields for row in rows[1:] if len(row.fields) == width]
    columns = zip(*body, strict=True) if body else [()] * width
    return [sum(map(_is_value, column)) > 4 * sum(map(_is_word, column)) for column in columns]


def _names_values(rows: Sequence[Row]) -> bool:
    """Whether the first row has a word above a column of values: the sure sign of a header."""
    pairs = zip(rows[0].fields, _typed_columns(rows), strict=True)
    return any(typed and _is_word(field) for field, typed in pairs)


def _is_numbered(rows: Sequence[Row]) -> bool:
    """Whether the first row counts years, or counts from 0 as pandas does for unnamed columns."""

    def integers(row: Row) -> list[int]:
        return [int(field) for field in row.filled if len(field) < 8 and field.strip().isdigit()]

    first, below = integers(rows[0]), [integers(row) for row in rows[1:]]
    if len(first) < 2 or len(first) < sum(map(_is_value, rows[0].fields)):
        return False
    if all(year in _YEARS for year in first) and all(a < b for a, b in pairwise(first)):
        return not any(row and all(number in _YEARS for number in row) for row in below)
    is_count = first == [*range(len(rows[0].filled))]
    is_indexed = not rows[0].fields[0].strip()
    return is_count and (is_indexed or all(len(row) < len(first) for row in below))


def _is_under_titles(above: Sequence[Row], table: Sequence[Row]) -> bool:
    first = table[0]
    if len(table) < 2 or not any(map(_is_word, first.fields)):
        return False
    if _names_values(table):
        return True
    # With text all the way down, the rows above must themselves look like titles.
    width = len(first.fields)
    is_set_apart = above[-1].end < first.start
    return not any(map(_is_value, first.fields)) and all(
        row.fields[0].startswith(b"#")
        or (len(row.filled) == 1 and (is_set_apart or _is_title(row, width)))
        for row in above
    )


def _is_title(row: Row, width: int) -> bool:
    is_phrase = b" " in row.fields[0].strip()
    return is_phrase or (width > 2 and bool(row.fields[0].strip()))


def _agreement(table: SampleTable) -> float:
    width = len(table.rows[0].fields)
    sound = [row for row in table.rows if not row.unclosed and not row.backslashed]
    agreeing = sum(len(row.fields) == width for row in sound)
    return agreeing / (table.titles + len(table.rows))


def _typed_share(table: SampleTable) -> float:
    fields = [field for row in table.rows for field in row.fields]
    # A quote that is left over shows that the split went through a quoted field.
    return sum(_is_value(field) - (b'"' in field) for field in fields) / len(fields)
