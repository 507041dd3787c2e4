"""A few rows as text for a person, or as JSON for a program."""

import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import click
import pyarrow as pa
from rich.cells import cell_len

from feedmill.cli.terminal import printable_lines
from feedmill.columns import display
from feedmill.errors import counted, printable

if TYPE_CHECKING:
    from feedmill.report.decoding import Sample

_WIDEST_CELL = 32
_GAP = "  "


def as_json(table: pa.Table) -> Iterator[str]:
    """Strict JSON in ASCII."""
    for row in display.rows(table):
        named = dict(zip(table.column_names, row, strict=True))
        yield json.dumps(named, default=display.json_value)


def as_table(table: pa.Table) -> Iterator[str]:
    """Columns that do not fit the terminal go on in another table below."""
    rows = list(display.rows(table))
    room = shutil.get_terminal_size((160, 0)).columns
    groups: list[list[list[str]]] = []
    used = room
    for index, field in enumerate(table.schema):
        texts = [printable(display.type_name(field.type))]
        texts += [display.cell(row[index], _WIDEST_CELL) for row in rows]
        cells = [printable(field.name), *(display.clipped(text, _WIDEST_CELL) for text in texts)]
        width = max(map(cell_len, cells))
        cells.insert(2, "-" * width)
        is_number = display.is_number(field.type)
        gaps = [" " * (width - cell_len(cell)) for cell in cells]
        if used + width > room or not groups:
            groups.append([])
            used = 0
        groups[-1].append([g + c if is_number else c + g for c, g in zip(cells, gaps, strict=True)])
        used += width + len(_GAP)
    for number, columns in enumerate(groups):
        yield from [""] if number else []
        yield from (_GAP.join(line).rstrip() for line in zip(*columns, strict=True))


def samples_as_json(samples: Iterable["Sample"]) -> Iterator[str]:
    for sample in samples:
        parts = [{"text": text, "labelled": is_labelled} for text, is_labelled in sample.parts]
        yield json.dumps({**sample._asdict(), "parts": parts})


def samples_as_text(samples: Iterable["Sample"]) -> Iterator[str]:
    """Labelled text is in ⟦ and ⟧, and on a terminal green too."""
    for number, sample in enumerate(samples):
        place = f"row {sample.row:,}" + (f", sample {sample.sample:,}" if sample.sample else "")
        counts = [counted(sample.tokens, "token")]
        counts += [] if sample.labelled is None else [f"{sample.labelled:,} labelled"]
        counts += [f"{sample.padding:,} of padding left out"] if sample.padding else []
        yield from [""] if number else []
        yield f"--- {place}, {printable(sample.column)}: {', '.join(counts)}"
        yield "".join(_marked(printable_lines(text), has) for text, has in sample.parts)


def _marked(text: str, is_labelled: bool) -> str:
    # The data's own must not pass for ours.
    text = text.replace("⟦", "\\u27e6").replace("⟧", "\\u27e7")
    if not is_labelled:
        return text
    has_colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    return click.style(f"⟦{text}⟧", fg="green") if has_colour else f"⟦{text}⟧"


def show(lines: Iterable[str]) -> None:
    """Prints them, even to a terminal that lacks some of their characters."""
    encoding = sys.stdout.encoding or "utf-8"
    for line in lines:
        print(line.encode(encoding, "backslashreplace").decode(encoding))
