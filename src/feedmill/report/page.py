"""The report as one page that needs nothing else, and runs no script."""

import re
from typing import Any

import jinja2
from markupsafe import Markup

from feedmill.columns import preview
from feedmill.errors import printable
from feedmill.report import charts, findings, overlays, wording
from feedmill.report.statistics import flattened
from feedmill.report.survey import Report
from feedmill.runtime import progress

_FLAG = re.compile(r"(?<= )(--[a-z]{1,12})\b")


def as_page(title: str, report: Report, other: str = "") -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("feedmill.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_visible,
    )
    environment.filters["commas"] = "{:,}".format
    environment.filters["around_flags"] = _FLAG.split
    environment.globals |= {"charts": charts, "say": wording, "path_of": findings.path_of}
    facts, rows = report.facts, report.first_rows
    entries = list(flattened(facts["columns"]))
    flags: dict[tuple[str, ...], list[str]] = {}
    for finding in facts["findings"]:
        flags.setdefault(findings.path_of(finding), []).append(findings.TITLES[finding["kind"]])
    cards = overlays.cards(report.compared, facts["findings"]) if report.compared else []
    return environment.get_template("page.html").render(
        facts,
        title=title,
        size=None if facts["bytes"] is None else progress.in_bytes(facts["bytes"]),
        entries=entries,
        # By number, since a name may hold anything.
        anchors={path: f"c{i}" for i, (path, _) in enumerate(entries)},
        flags=flags,
        other=wording.against(other, facts) if "against" in facts else [],
        names=(title, other),
        cards=cards,
        card_anchors={card.path: f"d{i}" for i, card in enumerate(cards)},
        writes=facts.get("writes"),
        first_rows=Markup(preview.table_html(rows.schema, rows)),
    )


def _visible(value: Any) -> Any:
    """Escaping alone would let a name reverse the text that follows it."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
