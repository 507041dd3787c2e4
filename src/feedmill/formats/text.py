"""Plain text: each line is a row, blank ones too, in the column `text`."""

from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from feedmill import _native
from feedmill.errors import warn
from feedmill.formats.contract import Format, Scan
from feedmill.formats.csv.dialect import plain_separator
from feedmill.formats.inputs import Input
from feedmill.formats.options import ReadOptions
from feedmill.formats.plaintext import blocks, notices
from feedmill.formats.plaintext.content import content_of

_SCHEMA = pa.schema({"text": pa.string()})


def scan(inputs: Sequence[Input], options: ReadOptions, enough: int | None = None) -> list[Scan]:
    surveys = blocks.survey_all(inputs, options, _survey, enough)
    notices.warn_of_files((survey, {}) for survey in surveys)
    return [Scan(_SCHEMA, survey.pieces(1, _parse)) for survey in surveys]


def warn_of_table(source: Input, options: ReadOptions) -> None:
    if separator := plain_separator(content_of(source, options.encoding)):
        warn(
            f"{source.name} is read as lines of text, but looks like a table in which {separator} "
            'separates fields. Say which it is with format="csv" or format="text", or with --from.'
        )


def _survey(survey: blocks.TextSurvey) -> blocks.TextSurvey:
    for offset, length, (rows, bad, first_bad) in survey.run(0, blocks.whole_lines, _count):
        if bad:
            survey.encoding_fault(bad, offset + first_bad)
        survey.add(offset, length, rows, is_plain=not bad)
    return survey


def _count(data: pa.Buffer, is_utf8: bool) -> tuple[int, int, int]:
    """The good lines, the bad ones, and where the first of those starts."""
    if is_utf8:
        return _native.count_line_ends(data) + (bytes(data[-1:]) not in b"\r\n"), 0, 0
    lines = bytes(data).splitlines(keepends=True)
    good = list(map(_is_utf8, lines))
    return sum(good), good.count(False), sum(map(len, lines[: good.index(False)]))


def _parse(data: pa.Buffer, block: blocks.TextBlock, _: Sequence[str]) -> Iterator[pa.RecordBatch]:
    text = bytes(data)
    if block.is_plain:
        if b"\r" in text:
            text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        lines = pc.split_pattern(pa.array([text.removesuffix(b"\n")]), b"\n").values
    else:
        lines = pa.array(filter(_is_utf8, text.splitlines()), pa.binary())
    yield pa.record_batch([lines.view(pa.string())], schema=_SCHEMA)


def _is_utf8(line: bytes) -> bool:
    return not _native.count_utf8(line)[1]


FORMAT = Format(
    "text",
    (".txt",),
    scan,
    sample=partial(blocks.sample, scan),
    warn_of_guess=warn_of_table,
    read_options=frozenset({"encoding", "on_error"}),
)
