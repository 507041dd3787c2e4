"""Other tools' CSV: one survey of every row settles the types, and then Arrow parses."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from feedmill import _native
from feedmill.errors import RowError, counted, listed, quoted, shown, warn
from feedmill.formats.contract import Scan
from feedmill.formats.csv import columns
from feedmill.formats.csv.columns import CsvColumn, Seen
from feedmill.formats.csv.dialect import Dialect
from feedmill.formats.csv.parsing import parse
from feedmill.formats.csv.survey import SurveyedFile, survey_file
from feedmill.formats.inputs import Input
from feedmill.formats.options import ReadOptions
from feedmill.formats.plaintext import blocks, kinds, notices
from feedmill.formats.plaintext.notices import spellings

_LONG_FIELD_BYTES = 64


def scan(
    inputs: Sequence[Input], options: ReadOptions, enough: int | None = None, *, advise: bool = True
) -> list[Scan]:
    """Without `advise`, warnings name no options: for a caller whose user cannot give any."""
    files = blocks.survey_all(inputs, options, survey_file, enough)
    seen, marks = _together(files), {}
    delimiters = {file.dialect.syntax.delimiter for file in files if file.survey.rows}
    if columns.points_group_digits(seen, delimiters, options):
        options = replace(options, thousands=".")
        files = blocks.survey_all(inputs, options, survey_file, enough)
        guess = 'a point groups digits, as in 1.234,5, so 1.250 is 1250: if not, give decimal="."'
        seen, marks = _together(files), {"thousands": guess}
    decimal, decimal_guess = columns.find_decimal(seen.values(), delimiters, options)
    marks |= {"decimal": decimal_guess} if decimal_guess else {}
    settled = {name: columns.settle(name, each, decimal, options) for name, each in seen.items()}

    scans, guesses = [], []
    for file in files:
        dialect = file.dialect
        # A separator at the end of every line makes a column with no name and no values.
        kept = [name for name in dialect.names if name not in dialect.unnamed or seen[name].kinds]
        reader = _Parser(dialect, settled, file.seen, decimal)
        schema = pa.schema((name, settled[name].type) for name in kept)
        scans.append(Scan(schema, file.survey.pieces(len(kept), reader)))
        guesses.append((file.survey, _guesses(file, kept, marks)))
    notices.warn_of_files(guesses, advise=advise)
    _warn_of_totals(files, advise)
    has_totals = any(file.totals_at for file in files)
    notices.warn_of_text_columns(columns.doubts(seen, settled, options, has_totals))
    if blank := [file for file in files if file.blank_rows]:
        total = counted(sum(file.blank_rows for file in blank), "blank row")
        more = f" (and {counted(len(blank) - 1, 'more file')})" if blank[1:] else ""
        advice = " To read such rows as nulls, give keep_blank_rows=True or --keep-blank-rows."
        warn(f"{blank[0].survey.content.name}{more}: left out {total}.{advice if advise else ''}")
    return scans


def _together(files: Sequence[SurveyedFile]) -> dict[str, Seen]:
    seen: defaultdict[str, Seen] = defaultdict(Seen)
    for file in files:
        for name, each in file.seen.items():
            seen[name].add(each.kinds, each.typed, each.texts, each.first_text, each.file)
    return seen


def _warn_of_totals(files: Sequence[SurveyedFile], advise: bool) -> None:
    if found := [(file.survey.content, at) for file in files if (at := file.totals_at)]:
        (content, at), *others = found
        more = f" So does that of {counted(len(others), 'more file')}." if others else ""
        advice = " It is read like any other: delete it, or leave it out with filter()."
        what = content.described(at, "the last row seems to hold totals")
        warn(f"{what}.{more}{advice if advise else ''}")


def _guesses(file: SurveyedFile, kept: Sequence[str], marks: notices.Guesses) -> notices.Guesses:
    guesses = {**file.dialect.guesses, **file.guesses, **marks}
    if unnamed := [name for name in kept if name in file.dialect.unnamed]:
        also = f", and {guesses['names']}" if "names" in guesses else ""
        guesses["names"] = f"columns with no name may be called {listed(unnamed)}{also}"
    return guesses


@dataclass(frozen=True)
class _Parser:
    dialect: Dialect
    columns: Mapping[str, CsvColumn]
    seen: Mapping[str, Seen]
    decimal: str

    def __call__(
        self, data: pa.Buffer, block: blocks.TextBlock, wanted: Sequence[str]
    ) -> Iterator[pa.RecordBatch]:
        dialect = self.dialect
        chosen = {name: self.columns[name] for name in wanted}
        types = {name: pa.string() if c.date_format else c.type for name, c in chosen.items()}
        nulls = self._nulls_for_arrow(chosen) if block.is_plain else None
        if nulls is not None:
            delimiter = dialect.syntax.delimiter
            is_long = len(data) > _LONG_FIELD_BYTES * block.rows * len(dialect.names)
            table = parse(data, dialect.names, types, delimiter, nulls, self.decimal, True, is_long)
        else:
            roles = "".join(chosen[name].role if name in chosen else "-" for name in dialect.names)
            tidied = pa.py_buffer(_native.tidy_csv(data, dialect, roles))
            names = [name for name in dialect.names if name in chosen]
            table = parse(tidied, names, types, decimal=self.decimal)
        for batch in table.to_batches():
            for index, (name, column) in enumerate(chosen.items()):
                if column.role != "t" and types[name] == pa.string():
                    batch = batch.set_column(index, name, self._finish(batch[index], name))
            yield batch

    def _nulls_for_arrow(self, chosen: Mapping[str, CsvColumn]) -> Sequence[str] | None:
        """Arrow has one list for all columns, and trims none. None if that cannot serve."""
        held = dict.fromkeys("tfv", 0)
        for name, column in chosen.items():
            held[column.role] |= self.seen[name].kinds
        typed = held["f"] | held["v"]
        if typed & kinds.UNTIDY or held["v"] & kinds.NAN or typed & held["t"] & kinds.NULL_WORD:
            return None
        return self.dialect.nulls if self.dialect.nulls_in_text or typed & kinds.NULL_WORD else ()

    def _finish(self, text: pa.Array, name: str) -> pa.Array:
        column = self.columns[name]
        if column.date_format:
            return _moments(text, name, column.date_format).cast(column.type)
        if self.decimal == "." or not column.is_number:
            return text
        _refuse_first(
            text,
            name,
            pc.match_substring(text, "."),
            f"though a comma marks decimals.\nName the marks with {spellings('decimal')}, and "
            f"{spellings('thousands')}.",
        )
        return pc.replace_substring(text, ",", ".")


def _moments(text: pa.Array, column: str, date_format: str) -> pa.Array:
    moments = pc.strptime(text, date_format, "s", error_is_null=True)
    # %Y takes "24" for the year 24.
    is_bad = pc.less(pc.year(moments.view(pa.timestamp("s"))), 100).fill_null(True)
    _refuse_first(
        text,
        column,
        pc.and_(is_bad, text.is_valid()),
        f"which is no date of the form {quoted(date_format)}.\nCorrect it, or give another "
        f"{spellings('date_format')}.",
    )
    return moments


def _refuse_first(text: pa.Array, column: str, is_bad: pa.Array, problem: str) -> None:
    if is_bad.true_count:
        row = pc.index(is_bad, True).as_py()
        raise RowError(row, f"column {quoted(column)} holds {shown(text[row].as_py())}, {problem}")
