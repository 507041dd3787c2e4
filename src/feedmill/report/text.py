"""The report for a terminal."""

import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from rich.cells import cell_len

from feedmill.columns import display
from feedmill.errors import counted, printable
from feedmill.report import wording
from feedmill.report.statistics import Entry, flattened

_HEADINGS = ("column", "type", "nulls", "distinct")
_TO_THE_RIGHT = ("nulls", "distinct")
_COMMONEST = 3
_WIDEST_VALUE = 32
_WIDEST_TYPE = 24
_WIDEST_NAME = 40
_FINDINGS_OF_A_KIND = 10


def as_text(title: str, facts: Mapping[str, Any], other: str = "") -> Iterator[str]:
    yield f"{printable(title)}: {wording.contents(facts)}"
    if len(facts["shards"]) > 1:
        yield f"shards: {wording.balance(facts['shards'])}"
    for step in facts["steps"]:
        yield f"step: {printable(step['step'])} ({wording.step_details(step)})".removesuffix(" ()")
    for name, filled in facts["fill"].items():
        if filled["fill"] is not None:
            fill = f"{wording.share(filled['fill'])} of {filled['capacity']:,}"
            yield f"fill: {printable(name)} {fill}; packs hold {wording.span(filled['loads'])}"
    yield ""
    entries = list(flattened(facts["columns"]))
    yield from _table([(_cells(".".join(path), entry), _phrases(entry)) for path, entry in entries])
    if any("distinct" in entry["estimated"] for _, entry in entries):
        yield "~ marks an estimate."
    yield ""
    if "against" in facts:
        yield from (*wording.against(other, facts), "")
    yield from _findings(facts["findings"])


def _cells(name: str, entry: Entry) -> list[str]:
    return [
        display.clipped(printable(name), _WIDEST_NAME),
        display.clipped(printable(entry["type"]), _WIDEST_TYPE),
        f"{entry['nulls']:,}",
        wording.distinct(entry),
    ]


def _phrases(entry: Entry) -> Iterator[str]:
    if "hash" in entry:
        yield wording.hashing(entry["hash"])
        return
    top = wording.commonest(entry)[:_COMMONEST]
    if entry["distinct"] == 1:
        yield wording.span(entry, _WIDEST_VALUE)
    elif "sizes" in entry:
        if not top and wording.is_legible(entry):
            yield wording.span(entry, _WIDEST_VALUE)
        yield f"{wording.span(entry['sizes'])} bytes"
    elif entry["mean"] is not None:
        yield from (wording.span(entry, _WIDEST_VALUE), f"mean {wording.mean(entry)}")
    nouns = {"nans": "NaN", "infinities": "infinite value", "inner_nulls": "inner null"}
    yield from (counted(entry[key], noun) for key, noun in nouns.items() if entry.get(key))
    if (lengths := entry.get("lengths")) and lengths["max"] is not None:
        varies = lengths["min"] < lengths["max"]
        yield f"lengths {wording.span(lengths)}" + f", mean {wording.mean(lengths)}" * varies
    common = [
        f"{wording.value(each['value'], entry, _WIDEST_VALUE)} "
        f"({wording.about(entry, 'top')}{wording.share(each['count'], entry['count'])})"
        for each in top
    ]
    while len(common) > 1 and cell_len(", ".join(common)) > _WIDEST_VALUE + 8:
        common.pop()
    if common and entry["distinct"] > 1:
        yield f"top {', '.join(common)}"


def _table(rows: Sequence[tuple[Sequence[str], Iterable[str]]]) -> Iterator[str]:
    """The last column flows onto further lines, between its phrases."""
    columns = zip(_HEADINGS, *(cells for cells, _ in rows), strict=True)
    widths = [max(map(cell_len, column)) for column in columns]
    room = shutil.get_terminal_size((160, 0)).columns
    rules = ["-" * width for width in widths]
    for cells, phrases in [(_HEADINGS, ["values"]), (rules, ["------"]), *rows]:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True)]
        start = "".join(
            f"{gap + cell if heading in _TO_THE_RIGHT else cell + gap}  "
            for cell, gap, heading in zip(cells, gaps, _HEADINGS, strict=True)
        )
        line = start
        for place, phrase in enumerate(phrases):
            if place and cell_len(f"{line}; {phrase}") > room:
                yield line
                line = " " * cell_len(start) + phrase
            else:
                line += f"; {phrase}" if place else phrase
        yield line.rstrip()


def _findings(findings: Sequence[Entry]) -> Iterator[str]:
    yield f"{counted(len(findings), 'finding')}:" if findings else "No findings."
    for title, group in wording.by_kind(findings).items():
        yield f"  {title}"
        shared = wording.one_remedy(group)
        for finding in group[:_FINDINGS_OF_A_KIND]:
            yield printable(f"    {finding['message']}{'' if shared else ' ' + finding['remedy']}")
        if rest := group[_FINDINGS_OF_A_KIND:]:
            yield f"    And {len(rest):,} more, which --json and --html list."
        if shared:
            yield printable(f"    {group[0]['remedy']}")
