"""Other tools' JSON: one survey checks every row and settles the types, and then Arrow parses."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from feedmill import _native
from feedmill.columns import json_text, json_values
from feedmill.columns.fields import may_hold
from feedmill.errors import FeedmillError, how_to_read_as, warn
from feedmill.formats.contract import Read, Scan
from feedmill.formats.inputs import Input
from feedmill.formats.jsonl import parsing, shapes
from feedmill.formats.jsonl.layout import HEAD_BYTES, JsonLayout, find_layout
from feedmill.formats.jsonl.shapes import Path, Shape
from feedmill.formats.options import ReadOptions
from feedmill.formats.plaintext import blocks, kinds, notices
from feedmill.runtime import warning_counts

# By the names that native/text/json_checker.cpp and json_survey.cpp give them.
_FAULTS = {
    "row": "a row must be a JSON object, in braces",
    "more": "there is more text after the JSON has ended",
    "unfinished": "the JSON stops before it is complete",
    "key": "a key in double quotes is missing, or a comma is left over",
    "colon": "a key has no colon after it",
    "brace": 'a comma or "}" is missing',
    "bracket": 'a comma or "]" is missing',
    "value": "a value is missing, or is not JSON",
    "control": "a string holds a tab or another control character that is not escaped",
    "escape": "a string holds a backslash that starts no JSON escape",
    "surrogate": "a string holds half of a surrogate pair, which is no character",
    "repeat": "an object has the same key twice",
    "depth": f"values are nested deeper than the limit of {_native.MOST_JSON_DEPTH}",
}
_TOO_MANY_KEYS = (
    f"there are more different keys than the limit of {_native.MOST_JSON_KEYS:,}.\nIf an object's "
    'keys are data, read its column as JSON: give it the type "json" in types= or --types.'
)


@dataclass(frozen=True)
class _Column:
    type: pa.DataType
    parsed_type: pa.DataType
    text_paths: Sequence[Path]
    can_ignore: bool
    """Arrow refuses NaN and 1e999 even under a key that it is to ignore."""
    leaves: int = 1
    item_leaves: int = 0
    """Those of the leaves that are under a key inside a list."""

    @property
    def is_json(self) -> bool:
        """Whether it is read as each value's own text, with a string's quotes."""
        return json_values.is_json(self.type) and bool(self.text_paths)


def scan(inputs: Sequence[Input], options: ReadOptions, enough: int | None = None) -> list[Scan]:
    files = blocks.survey_all(inputs, options, _survey, enough)
    row = Shape()
    for _, _, shape in files:
        row.add(shape)
    if wanted := options.columns:
        options = replace(options, columns=(*wanted, *may_hold(wanted, list(row.fields))))
    columns = {name: _settle(name, shape, options) for name, shape in row.fields.items()}
    notices.warn_of_files((survey, {}) for survey, _, _ in files)
    if len(files) == 1 and _may_wrap_a_table(*files[0]):
        warn(
            f"{inputs[0].name} is one JSON object, and so reads as one row. If it holds a table, "
            'save one object a line, as pandas does with orient="records", lines=True.'
        )
    doubts = {
        name: list(shapes.doubts(name, row.fields[name]))
        for name, column in columns.items()
        if kinds.is_inferred(name, options) and not column.is_json
    }
    # These wait until the structs are read: `tokenize` takes the file's text, and loses nothing.
    deferred = {
        name: f"{doubts.pop(name)[0]} To keep the column as it was written, read it with "
        f"{how_to_read_as('json', name)}."
        for name in list(doubts)
        if doubts[name] and row.fields[name].holds_chats_or_tools
    }
    notices.warn_of_text_columns([doubt for each in doubts.values() for doubt in each])
    scans = []
    read = {name: each.leaves for name, each in columns.items() if kinds.is_read(name, options)}
    all_leaves = sum(read.values())
    for survey, layout, shape in files:
        own = {name: columns[name] for name in shape.fields}
        schema = pa.schema((name, column.type) for name, column in own.items())
        leaves = sum(column.leaves for column in own.values())
        absent = all_leaves - sum(read.get(name, 0) for name in own)
        pieces = survey.pieces(leaves, _Parser(layout, own, absent))
        if deferred:
            pieces = [replace(each, read=partial(_warning, each.read, deferred)) for each in pieces]
        scans.append(Scan(schema, pieces, has_json_text=True))
    return scans


def _warning(
    read: Read, doubts: Mapping[str, str], columns: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    for name in doubts.keys() & columns:
        warning_counts.add(doubts[name], 1)
    yield from read(columns)


def _survey(survey: blocks.TextSurvey) -> tuple[blocks.TextSurvey, JsonLayout, Shape]:
    content, options = survey.content, survey.options
    layout = replace(
        find_layout(content.head(HEAD_BYTES)),
        skip=options.on_error == "skip",
        opaque=tuple(name for name, kind in options.types.items() if kinds.is_verbatim(kind)),
    )
    row, is_closed, end = Shape(), False, 0
    for offset, length, found in survey.run(
        layout.start,
        blocks.whole_lines if layout.by_line else _native.whole_json_rows,
        lambda data, is_utf8: _native.survey_json(data, layout, is_utf8),
    ):
        rows, is_plain, faults, (fault, at), closes, shape = found
        if (is_closed and (rows or closes)) or (closes and not layout.is_array):
            fault, at = "more", 0
        if fault:
            _report(survey, layout, fault, faults, offset + at)
        survey.add(offset, length, rows, is_plain)
        row.add_found(shape, content.name)
        is_closed, end = is_closed or closes, offset + length
        if len(row.fields) > _native.MOST_JSON_KEYS:
            raise content.error(offset, _TOO_MANY_KEYS)
        # Now and then, so that keys without end are refused early.
        if len(survey.blocks) > 1 and len(survey.blocks).bit_count() == 1:
            for name, column in row.fields.items():
                if not _is_kept_as_text(name, column, options):
                    shapes.needs_json(name, column)
    if layout.is_array and survey.is_whole and not is_closed:
        raise FeedmillError(
            f'{content.place(end)}: the array has no closing "]", so the file may be cut short.\n'
            "Copy or export it again."
        )
    return survey, layout, row


def _may_wrap_a_table(survey: blocks.TextSurvey, layout: JsonLayout, row: Shape) -> bool:
    """Such as {"data": [{...}, {...}]}, or the object of columns that pandas writes by default."""
    is_document = re.search(r"\.json(\.\w+)?$", survey.content.name.lower())
    if not is_document or survey.rows != 1 or not survey.is_whole or layout.is_array:
        return False
    columns = row.fields.values()
    has_rows = any(each.item and each.item.kinds & (kinds.OBJECT | kinds.LIST) for each in columns)
    return has_rows or (bool(columns) and all(each.fields or each.item for each in columns))


def _report(
    survey: blocks.TextSurvey, layout: JsonLayout, fault: str, count: int, offset: int
) -> None:
    if fault == "keys":
        raise survey.content.error(offset, _TOO_MANY_KEYS)
    if not layout.by_line:
        # Without lines to go by, there is no telling where the next row starts.
        problem = _FAULTS.get(fault, f"this row is not valid {survey.content.encoding}")
        what = survey.content.described(offset, problem)
        raise FeedmillError(f"{what}.\nCorrect it, or export the file again.")
    if fault == "encoding":
        survey.encoding_fault(count, offset)
    else:
        survey.fault(count, offset, _FAULTS[fault], "Correct it")


def _is_kept_as_text(name: str, shape: Shape, options: ReadOptions) -> bool:
    asked = kinds.asked_for(name, options.types)
    is_nested = shape.kinds & (kinds.LIST | kinds.OBJECT)
    # A decimal is cast from the digits as they were written, not from a float.
    is_decimal = asked is not None and pa.types.is_decimal(asked) and not is_nested
    return kinds.is_verbatim(asked) or is_decimal or not kinds.is_read(name, options)


def _settle(name: str, shape: Shape, options: ReadOptions) -> _Column:
    asked = kinds.asked_for(name, options.types)
    every = list(shape.walk((name,)))
    is_nested = shape.kinds & (kinds.LIST | kinds.OBJECT)
    is_opaque = is_nested and kinds.is_verbatim(asked)
    can_ignore = not is_opaque and not any(s.kinds & (kinds.NAN | kinds.ID) for _, s in every)
    if _is_kept_as_text(name, shape, options):
        paths = [] if kinds.only(shape.kinds, kinds.WORDS) else [(name,)]
        kind = json_values.JSON if json_values.is_json(asked) else pa.string()
        return _Column(kind, pa.string(), paths, can_ignore)
    if shapes.needs_json(name, shape):
        return _Column(json_values.JSON, pa.string(), [(name,)], can_ignore)
    quoted = [path for path, inner in every if inner.needs_quotes]
    parsed = shape.arrow_type(as_parsed=True)
    in_items = sum(None in path[:-1] for path, _ in every)
    return _Column(shape.arrow_type(), parsed, quoted, can_ignore, len(every), in_items)


@dataclass(frozen=True)
class _Parser:
    layout: JsonLayout
    columns: Mapping[str, _Column]
    absent_leaves: int
    """Of the keys that only other files have, which this one's rows get as nulls."""

    def __call__(
        self, data: pa.Buffer, block: blocks.TextBlock, wanted: Sequence[str]
    ) -> Iterator[pa.RecordBatch]:
        hidden = {json_text.column_of(name): name for name in wanted if json_text.is_hidden(name)}
        columns = {name: self.columns[name] for name in wanted if not json_text.is_hidden(name)}
        batches = self._parsed(data, block, columns)
        if not hidden:
            yield from batches
            return
        as_json = {name: _Column(json_values.JSON, pa.string(), [(name,)], True) for name in hidden}
        texts = pa.concat_batches([*self._parsed(data, block, as_json)]).rename_columns(hidden)
        for batch in batches if columns else [texts.select([])]:
            own, texts = texts[: len(batch)], texts[len(batch) :]
            yield pa.record_batch(
                batch.columns + own.columns, batch.schema.names + own.schema.names
            )

    def _parsed(
        self, data: pa.Buffer, block: blocks.TextBlock, chosen: Mapping[str, _Column]
    ) -> Iterator[pa.RecordBatch]:
        json_keys = [name for name, column in chosen.items() if column.is_json]
        paths = [
            path
            for name, column in {**self.columns, **chosen}.items()
            if name in chosen or not column.can_ignore
            for path in column.text_paths
        ]
        if paths or not block.is_plain:
            data = parsing.tidied(data, self.layout, paths, json_keys)
        parsed = pa.schema((name, column.parsed_type) for name, column in chosen.items())
        schema = pa.schema((name, column.type) for name, column in chosen.items())
        strings = [
            index
            for index, column in enumerate(chosen.values())
            if json_values.is_json(column.type) and not column.is_json
        ]
        leaves = self.absent_leaves + sum(column.leaves for column in chosen.values())
        item_leaves = max(column.item_leaves for column in chosen.values())
        for run in parsing.in_runs(data, block.rows, leaves, item_leaves):
            for batch in parsing.restored_table(parsing.parse(run, parsed), schema).to_batches():
                for index in strings:
                    spelled = json_values.from_strings(batch.column(index).storage)
                    batch = batch.set_column(index, schema.field(index), spelled)
                yield batch
