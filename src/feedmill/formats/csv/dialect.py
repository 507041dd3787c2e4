"""How one CSV file is laid out: its separator, the rows above its header, and its names."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from feedmill import _native
from feedmill.errors import FeedmillError, UsageError, counted, listed, shown
from feedmill.formats.csv import sniffing
from feedmill.formats.csv.sniffing import ALIGNED, Row, SampleTable, Syntax
from feedmill.formats.options import ReadOptions
from feedmill.formats.plaintext import blocks
from feedmill.formats.plaintext.content import TextContent
from feedmill.formats.plaintext.notices import Guesses, spellings

MOST_COLUMNS = 100_000
NULL_WORDS = ("NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NULL", "null", "None", "\\N")
OTHER_QUOTING = f'say "backslash" or "none" in {spellings("quoting")} if quotes are not doubled'

_DELIMITERS = (",", "\t", ";", "|", "::")
_HEAD_BYTES = 64 << 10
_ENOUGH_HEAD_BYTES = 4 << 20
_ENOUGH_LINES = 8
_SNIFFED_ROWS = 64
_ROWS_SEARCHED_FOR_NAMES = 1000
# Spreadsheets write no-break spaces and curly apostrophes.
_THOUSANDS = {",": (",",), ".": (".",), " ": (" ", "\u00a0", "\u202f"), "'": ("'", "’")}
_WEB_PAGE = rb"(?i)\s*<(!doctype html|html[ >])"


@dataclass(frozen=True)
class Dialect:
    """The native kernels read these fields by name."""

    syntax: Syntax
    names: tuple[str, ...]
    nulls: tuple[str, ...]
    nulls_in_text: bool
    keep_blank_rows: bool
    thousands: tuple[str, ...]
    start: int
    """Of the first row of data."""
    unnamed: frozenset[str]
    """The names that we made up for gaps in the header."""
    guesses: Guesses


def find_dialect(content: TextContent, options: ReadOptions) -> Dialect:
    if options.delimiter and not set(options.delimiter).isdisjoint('"\r\n'):
        raise UsageError(
            f"delimiter cannot hold a quote or a line break: {shown(options.delimiter)}."
        )
    start = _after_lines(content, options.skip_rows or 0)
    head, is_whole = _head(content, start, options.quoting or "double")
    if options.header is None and re.match(_WEB_PAGE, head):
        raise FeedmillError(
            f"{content.name} is not CSV but a web page, as a failed download leaves.\n"
            "Download it again."
        )
    given = options.delimiter
    if told := re.match(rb'"?sep=([^\r\n"\x80-\xff])"?\1*(\r\n?|\n)', head):
        given = given or told[1].decode()
        start, head = start + told.end(), head[told.end() :]

    usual = "\t" if re.search(r"\.(tsv|tab)(\.\w+)?$", content.name.lower()) else ","
    table = _likeliest_table(head, is_whole, given, usual, options)
    syntax = table.syntax
    guesses = {}
    if not given and (syntax.delimiter != usual or syntax.spaced):
        guesses["delimiter"] = f"{syntax.spelled} separates fields"
    elif not given and not options.names and _may_be_aligned(head, is_whole, table, options):
        guesses["delimiter"] = f'there is one column: if spaces line up several, say "{ALIGNED}"'
    if not options.quoting and syntax.quoting == "backslash":
        guesses["quoting"] = "a backslash escapes quotes"
    if table.titles:
        lines = _native.count_line_ends(head[: table.rows[0].start])
        guesses["skip_rows"] = f"the table starts after {counted(lines, 'line')}"

    names, unnamed = options.names or (), frozenset[str]()
    if table.rows:
        first = table.rows[0]
        _check_first_row(content, start + first.start, first, options)
        has_header = options.header
        if has_header is None:
            below = _fields_from(head, first.end, syntax)
            has_header, guess = sniffing.header(table.rows, options.names, below)
            guesses |= {"header": guess} if guess else {}
        if not names:
            cells = _cells(content, start, first) if has_header else [""] * len(first.fields)
            names = _distinct(cells)
            pairs = [*zip(names, cells, strict=True)] if has_header else []
            unnamed = frozenset(name for name, cell in pairs if not cell)
            if renamed := [name for name, cell in pairs if cell and name != cell]:
                guesses["names"] = f"repeated names may become {listed(renamed)}"
        start += first.end if has_header else first.start
    return Dialect(
        syntax,
        names,
        NULL_WORDS if options.null_values is None else options.null_values,
        options.null_values is not None,
        options.keep_blank_rows,
        _THOUSANDS.get(options.thousands or "", ()),
        start,
        unnamed,
        guesses,
    )


def plain_separator(content: TextContent) -> str | None:
    """The separator, spelled for a message, if the first rows are beyond doubt a table."""
    head = content.head(_HEAD_BYTES)
    table = _likeliest_table(head, len(head) < _HEAD_BYTES, None, "\t", ReadOptions())
    return table.syntax.spelled if sniffing.is_plain_table(table) else None


def _after_lines(content: TextContent, lines: int) -> int:
    offset, length = 0, _HEAD_BYTES
    if not lines:
        return 0
    with content.open() as read:
        while lines and len(data := read(offset, length)):
            if end := blocks.whole_lines(data) if len(data) == length else len(data):
                taken = bytes(data[:end]).splitlines(keepends=True)[:lines]
                offset, lines = offset + sum(map(len, taken)), lines - len(taken)
            else:
                length = blocks.longer(content, offset, length)
    return offset


def _head(content: TextContent, start: int, quoting: str) -> tuple[bytes, bool]:
    """Enough to judge by, and whether it is all there is."""
    length = _HEAD_BYTES
    while len(head := content.head(length, start)) == length:
        ends = (_native.whole_csv_rows(head, Syntax(each, quoting)) for each in _DELIMITERS)
        rows = head[: min(ends)]
        lines = _native.count_line_ends(rows)
        if rows.strip() and (lines >= _ENOUGH_LINES or length >= _ENOUGH_HEAD_BYTES):
            return head, False
        length = blocks.longer(content, start, length)
    return head, True


def _likeliest_table(
    head: bytes, is_whole: bool, given: str | None, usual: str, options: ReadOptions
) -> SampleTable:
    others = [each for each in _DELIMITERS if each != usual and each.encode() in head]
    quotings = ["double", "backslash"] if b'\\"' in head else ["double"]
    if given == ALIGNED:
        return _table(head, is_whole, Syntax(" ", options.quoting or "double", True), options)
    tables = [
        _table(head, is_whole, Syntax(delimiter, quoting), options)
        for quoting in ([options.quoting] if options.quoting else quotings)
        for delimiter in ([given] if given else [usual, *others])
    ]
    table = sniffing.likeliest(tables)
    # A space is far more often part of a value, so only a table of numbers is split at it.
    if not given and not options.thousands and all(len(row.fields) == 1 for row in table.rows):
        for spaced in (False, True):
            syntax = replace(table.syntax, delimiter=" ", spaced=spaced)
            if sniffing.is_matrix(by_space := _table(head, is_whole, syntax, options)):
                return by_space
    return table


def _may_be_aligned(head: bytes, is_whole: bool, table: SampleTable, options: ReadOptions) -> bool:
    """Whether a lone column of text could be several that spaces line up, some of numbers."""
    if any(len(row.fields) > 1 for row in table.rows):
        return False
    if 2 * sum(b"  " in row.fields[0].strip() for row in table.rows) <= len(table.rows):
        return False
    syntax = replace(table.syntax, delimiter=" ", spaced=True)
    return sniffing.has_value_column(_table(head, is_whole, syntax, options))


def _fields_from(head: bytes, start: int, syntax: Syntax) -> Iterator[Sequence[bytes]]:
    text = memoryview(head)[start : start + _HEAD_BYTES]
    for _, _, fields, *_ in _native.split_csv(text, syntax, _ROWS_SEARCHED_FOR_NAMES, MOST_COLUMNS):
        yield fields


def _table(head: bytes, is_whole: bool, syntax: Syntax, options: ReadOptions) -> SampleTable:
    def split(syntax: Syntax) -> list[Row]:
        text = head if is_whole else head[: _native.whole_csv_rows(head, syntax)]
        start = len(text) - len(text.lstrip(b"\r\n"))
        rows: list[Row] = []
        while start < len(text) and len(rows) < _SNIFFED_ROWS // 2:
            found = _native.split_csv(
                memoryview(text)[start:], syntax, _SNIFFED_ROWS, MOST_COLUMNS + 1
            )
            rows += [
                Row(start + begin, start + end, fields, unclosed, backslashed)
                for begin, end, fields, unclosed, backslashed in found
                if unclosed or _is_row(text[start + begin : start + end], fields, options)
            ]
            start += found[-1][1]
        return rows

    rows = split(syntax)
    if options.delimiter is None and sniffing.is_spaced(rows, syntax.delimiter):
        rows = split(syntax := replace(syntax, spaced=True))
    titles = sniffing.title_rows(rows) if options.skip_rows is None else 0
    if syntax.is_aligned and options.skip_rows is None:
        # numpy and gnuplot put comments above their numbers, and no header.
        comments = takewhile(lambda row: row.fields and row.fields[0].startswith(b"#"), rows[:-1])
        titles = max(titles, len([*comments]))
    return SampleTable(syntax, titles, rows[titles:])


def _is_row(text: bytes, fields: Sequence[bytes], options: ReadOptions) -> bool:
    if options.keep_blank_rows and options.header is False and len(fields) > 1:
        return True
    return any(field.strip(b" \t") for field in fields) or b'"' in text


def _check_first_row(content: TextContent, offset: int, row: Row, options: ReadOptions) -> None:
    if row.unclosed:
        raise content.error(
            offset,
            f"a quote in this row is never closed.\nClose it, {OTHER_QUOTING}, or pass over the "
            f"line with {spellings('skip_rows')}.",
        )
    if len(row.fields) > MOST_COLUMNS:
        raise content.error(
            offset,
            f"this row has more fields than the limit of {MOST_COLUMNS:,}.\n"
            "Store such rows as one list column, in JSON Lines or Parquet.",
        )
    if options.names and len(options.names) != len(row.fields):
        raise content.error(
            offset,
            f"this row has {counted(len(row.fields), 'field')}, but names has "
            f"{len(options.names):,}.\nGive a name for each, or the separator with "
            f"{spellings('delimiter')}.",
        )


def _cells(content: TextContent, start: int, header: Row) -> list[str]:
    try:
        return [field.decode().strip() for field in header.fields]
    except UnicodeDecodeError:
        raise content.error(
            start + header.start,
            f"the header is not valid {content.encoding}.\n"
            f"Name the encoding with {spellings('encoding')}.",
        ) from None


def _distinct(cells: Sequence[str]) -> tuple[str, ...]:
    """A gap becomes column_3, and a second "id" becomes id_2. No written name is displaced."""
    written = set(cells)
    names: dict[str, None] = {}
    uses: dict[str, int] = {}
    for place, cell in enumerate(cells, 1):
        name = stem = cell or f"column_{place}"
        while name in names or (name != cell and name in written):
            uses[stem] = uses.get(stem, 1) + 1
            name = f"{stem}_{uses[stem]}"
        names[name] = None
    return tuple(names)
