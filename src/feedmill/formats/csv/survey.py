"""One pass over a CSV file: its layout, its bad rows, and what each column holds."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from feedmill import _native
from feedmill.errors import FeedmillError, counted
from feedmill.formats.csv import totals
from feedmill.formats.csv.columns import Seen
from feedmill.formats.csv.dialect import OTHER_QUOTING, Dialect, find_dialect
from feedmill.formats.plaintext import blocks
from feedmill.formats.plaintext.notices import spellings
from feedmill.storage import StoreError

# Our own shards come this way with on_error="skip", or once their manifest is gone.
_SHARD_NAME = re.compile(r"(^|/)part-\d{5,}-[0-9a-f]{16}\.csv(\.gz)?$")


@dataclass
class SurveyedFile:
    survey: blocks.TextSurvey
    dialect: Dialect
    seen: dict[str, Seen]
    guesses: dict[str, str] = field(default_factory=dict)
    """Besides the dialect's."""
    blank_rows: int = 0
    totals_at: int | None = None
    """The offset of a last row that seems to hold totals."""


def survey_file(survey: blocks.TextSurvey) -> SurveyedFile:
    options, name = survey.options, survey.content.name
    if is_ours := _SHARD_NAME.search(name):
        options = replace(options, header=options.header is not False)
    dialect = find_dialect(survey.content, options)
    file = SurveyedFile(survey, dialect, {column: Seen() for column in dialect.names})
    if not dialect.names:
        return file
    syntax = dialect.syntax
    # Between commas, quotes have a standard. Many who write tabs or bars never quote at all.
    may_be_stray = not options.quoting and syntax.delimiter != ","

    def inspect(data: pa.Buffer, is_utf8: bool) -> tuple[pa.Buffer, Any, bool | None]:
        found = _native.survey_csv(data, dialect, is_utf8)
        swallows = _swallows_rows(data, dialect, found[0], found[2]) if may_be_stray else None
        return data, found, swallows

    last = None
    for offset, length, (data, found, swallows) in survey.run(
        dialect.start, lambda data: _native.whole_csv_rows(data, syntax), inspect
    ):
        rows, is_plain, faults, first_fault, blank_rows, held = found
        if may_be_stray and swallows is not None:
            may_be_stray = False
            if swallows and (unquoted := _without_quoting(survey)):
                if not unquoted.survey.skipped and (faults or _seems_unquoted(unquoted)):
                    guess = "quotes are plain text, since they would otherwise swallow whole rows"
                    return replace(unquoted, guesses={"quoting": guess})
                file.guesses["quoting"] = (
                    "quotes join several lines into one row, though each has all its fields: if "
                    'they are rows, say "none"'
                )
        if faults:
            _report(file, faults, offset, *first_fault)
        survey.add(offset, length, rows, is_plain)
        last = (offset, data) if rows else last
        file.blank_rows += blank_rows
        for column, (bits, typed, texts, first) in zip(dialect.names, held, strict=True):
            file.seen[column].add(bits, typed, texts, first.decode(errors="ignore"), name)
    if last and survey.is_whole and not is_ours:
        at = totals.find_totals(last[1], dialect, is_all=len(survey.blocks) == 1)
        file.totals_at = None if at is None else last[0] + at
    return file


def _swallows_rows(data: pa.Buffer, dialect: Dialect, rows: int, faults: int) -> bool | None:
    """Whether quotes join lines that are all rows by themselves. None if they join no lines."""
    if not (np.frombuffer(data, np.uint8) == ord('"')).any():
        return None
    if _native.count_line_ends(data[:-1]) < rows + faults:
        return None
    unquoted = replace(dialect, syntax=replace(dialect.syntax, quoting="none"))
    lines, _, bad_lines, *_ = _native.survey_csv(data, unquoted, True)
    return None if lines + bad_lines <= rows + faults else bad_lines <= faults


def _without_quoting(survey: blocks.TextSurvey) -> SurveyedFile | None:
    options = replace(survey.options, quoting="none")
    try:
        return survey_file(
            blocks.TextSurvey(survey.content, options, lambda _: None, survey.enough_rows)
        )
    except StoreError:
        raise
    except FeedmillError:
        return None


def _seems_unquoted(file: SurveyedFile) -> bool:
    """The lines of a real quoted text would seldom all have a number in the same place, and only
    a writer that quotes would double a quote."""
    survey = file.survey
    if not any(seen.typed == survey.rows for seen in file.seen.values()):
        return False
    with survey.content.open() as read:
        return not any(b'""' in bytes(read(each.offset, each.length)) for each in survey.blocks)


def _report(file: SurveyedFile, count: int, offset: int, fault: str, at: int, width: int) -> None:
    survey, dialect = file.survey, file.dialect
    if fault == "encoding":
        survey.encoding_fault(count, offset + at)
    elif fault == "quote":
        problem = "a quote in this row is never closed"
        survey.fault(count, offset + at, problem, f"Close it, {OTHER_QUOTING}")
    elif fault == "backslash":
        problem = "this row seems to escape a quote with a backslash"
        survey.fault(count, offset + at, problem, f"Correct it, {OTHER_QUOTING}")
    else:
        survey.fault(
            count,
            offset + at,
            f"this row has {counted(width, 'field')}, but the table has "
            f"{counted(len(dialect.names), 'column')}",
            f"Correct it, name the separator with {spellings('delimiter')} if it is not "
            f"{dialect.syntax.spelled}",
        )
