"""A few rows as HTML, for a notebook and for the page that `feedmill inspect` writes."""

from collections.abc import Iterator
from html import escape
from itertools import islice
from typing import Any

import pyarrow as pa

from feedmill.columns import display, nested
from feedmill.columns.images import thumbnails
from feedmill.errors import counted, printable
from feedmill.runtime import progress

_WIDEST_CELL = 64
_IMAGES_A_CELL = 4
_ALL_THUMBNAILS_BYTES = 600_000

# Colours are left to the notebook, which may be dark.
_STYLE = """<style>
.feedmill div{overflow-x:auto}
.feedmill th,.feedmill td{text-align:left;white-space:nowrap}
.feedmill .number{text-align:right}
.feedmill small{display:block;font-weight:normal;opacity:.65}
.feedmill i{opacity:.55}
.feedmill img{max-height:72px;margin-right:4px}
</style>"""


def as_html(title: str, schema: pa.Schema, rows: pa.Table) -> str:
    """A fragment with the names and types of `schema` over `rows`, which may be empty."""
    shape = counted(len(schema), "column")
    shape += f", first {counted(len(rows), 'row')}" if len(rows) else ""
    caption = f"<p><b>{escape(printable(title))}</b> {shape}</p>"
    return f'<div class="feedmill">{_STYLE}{caption}<div>{table_html(schema, rows)}</div></div>'


def table_html(schema: pa.Schema, rows: pa.Table) -> str:
    aligned = [' class="number"' * display.is_number(field.type) for field in schema]
    head = "".join(
        f"<th{align}>{escape(printable(field.name))}"
        f"<small>{_text(display.type_name(field.type))}</small></th>"
        for field, align in zip(schema, aligned, strict=True)
    )
    # A sample of a file with no schema may lack a column that shows later.
    found = {name: _values(rows[name]) for name in rows.column_names}
    columns = [found.get(name, [None] * len(rows)) for name in schema.names]
    lines, room = [], _ALL_THUMBNAILS_BYTES
    for row in zip(*columns, strict=True):
        cells = []
        for value, align in zip(row, aligned, strict=True):
            thumbnails = _thumbnails(value, room)
            room -= len(thumbnails)
            cells.append(f"<td{align}>{thumbnails}{_cell(value, bool(thumbnails))}</td>")
        lines.append(f"<tr>{''.join(cells)}</tr>\n")
    return f"<table><thead><tr>{head}</tr></thead>\n<tbody>{''.join(lines)}</tbody></table>"


def _values(column: pa.ChunkedArray) -> list[Any]:
    chunks = map(nested.without_views, column.chunks)
    return [value for chunk in chunks for value in display.values_of(chunk)]


def _text(text: str) -> str:
    return escape(display.clipped(printable(text), _WIDEST_CELL))


def _cell(value: Any, is_caption: bool) -> str:
    if value is None:
        return "<i>null</i>"
    if isinstance(value, bytes) and (name := thumbnails.image_format(value)):
        text = f"{name}, {progress.in_bytes(len(value))}"
    else:
        text = _text(display.cell(value, _WIDEST_CELL))
    return f"<small>{text}</small>" if is_caption else text


def _thumbnails(value: Any, room: int) -> str:
    # Stops well short of nothing, or every further image would be decoded only not to fit.
    if room < _ALL_THUMBNAILS_BYTES // 10:
        return ""
    addresses = filter(None, map(thumbnails.thumbnail, islice(_bytes_in(value), _IMAGES_A_CELL)))
    return "".join(f'<img alt="thumbnail" src="{address}">' for address in addresses)


def _bytes_in(value: Any) -> Iterator[bytes]:
    if isinstance(value, bytes):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value[:_IMAGES_A_CELL]:
            yield from _bytes_in(item)
