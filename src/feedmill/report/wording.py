"""The report's figures as people read them, alike in the terminal and on the page."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from statistics import median_low
from typing import Any

from feedmill.columns import display
from feedmill.errors import counted, listed, printable
from feedmill.report.findings import TITLES
from feedmill.report.statistics import Entry
from feedmill.runtime import progress

_MOMENT = re.compile(r"(\d\d:\d\d:\d\d)\.0+(?=Z?$)")
_NOT_FOR_PEOPLE = ("step", "generator", "summed", "seq_lens", "digest", "declared")
_LONGEST_STEP = 300


def value(found: Any, entry: Entry, width: int = 60) -> str:
    """One of the values of the column that `entry` describes. An integer keeps every digit."""
    if isinstance(found, dict):
        if isinstance(start := found.get("starts_with"), str):
            return display.clipped(printable(start) + "…", width)
        text = found.get("base64", "")
        return f"<{counted(found.get('bytes', len(text.rstrip('=')) * 3 // 4), 'byte')}>"
    if isinstance(found, float):
        return str(int(found)) if found.is_integer() and abs(found) < 1e15 else f"{found:.6g}"
    if isinstance(found, str) and "sizes" not in entry:
        found = _MOMENT.sub(r"\1", found).replace("T", " ")
    return display.clipped(display.cell(found, width), width)


def compared(found: Any, is_text: bool) -> str:
    """A value in a comparison, where a string needs its quotes."""
    said = value(found, {"sizes": None} if is_text else {}, 40)
    return f'"{said}"' if is_text and isinstance(found, str) else said


def against(title: str, facts: Mapping[str, Any]) -> list[str]:
    """What the comparison did, besides its findings."""
    rows, steps, moved = (facts["against"][key] for key in ("rows", "steps", "moved_on"))
    lines = [f"against {printable(title)}" + (f": {counted(rows, 'row')}" if rows else "")]
    if steps == "applied":
        lines.append("The source was given its steps first, so drift is in the values they make.")
    elif steps == "different":
        lines.append("Other steps or fits made each, which can hide drift, or feign it.")
    if moved:
        names = listed(".".join([each["column"], *each["field"]]) for each in moved)
        lines.append(f"Only moved on, as times and serial numbers do: {names}.")
    return lines


def mean(entry: Entry) -> str:
    found = entry["mean"]
    if isinstance(found, float):
        return f"{found:.1f}".removesuffix(".0") if 100 <= abs(found) < 1e9 else f"{found:.4g}"
    return "" if found is None else value(re.sub(r"\.\d+", "", str(found)), entry)


def share(part: float, whole: float = 1) -> str:
    """Never 0% for some, nor 100% for nearly all."""
    percent = 100 * part / whole if whole else 0
    if 0 < percent < 0.1:
        return "<0.1%"
    return ">99.9%" if 99.9 < percent < 100 else f"{percent:.1f}".removesuffix(".0") + "%"


def about(entry: Entry, key: str) -> str:
    return "~" * (key in entry["estimated"])


def distinct(entry: Entry) -> str:
    if (count := entry["distinct"]) is None:
        return ""
    return f"~{round(count, 3 - len(str(count))):,}" if about(entry, "distinct") else f"{count:,}"


def span(entry: Entry, width: int = 60) -> str:
    low, high = (value(entry[key], entry, width) for key in ("min", "max"))
    return low if low == high else f"{low} to {high}"


def is_legible(entry: Entry) -> bool:
    """The least and the greatest of a column of images say nothing."""
    bounds = [entry["min"], entry["max"]]
    starts = [each.get("starts_with", each) if isinstance(each, dict) else each for each in bounds]
    return not any(isinstance(start, dict) for start in starts)


def commonest(entry: Entry) -> list[Entry]:
    """Those worth a reader's time: among many values, not ones that are rare or come once."""
    top = entry["top"]
    if "histogram" in entry and "hash" not in entry and entry["distinct"] > len(top):
        top = [each for each in top if each["count"] >= entry["count"] / 100]
    return [] if top and top[0]["count"] == 1 and entry["distinct"] > len(top) else list(top)


def hashing(hashed: Entry) -> str:
    count = hashed["buckets"]
    buckets = "2⁶³ buckets" if count == 2**63 - 1 else counted(count, "bucket")
    if hashed["ids"] is None:
        return f"{buckets}, full"
    lost = round(hashed["collisions"])
    expected = f"~{counted(lost, 'collision')}" if lost else "no collisions"
    return f"{buckets}, {expected} expected"


def contents(facts: Mapping[str, Any]) -> str:
    parts = [counted(facts["rows"], "row"), counted(len(facts["columns"]), "column")]
    if shards := facts["shards"]:
        files = counted(len(shards), f"{facts['format']} shard")
        parts.append(f"{progress.in_bytes(facts['bytes'])} in {files}")
    if "writes" in facts:
        parts.append(counted(facts["writes"], "write"))
    return ", ".join(parts)


def balance(shards: Sequence[Entry]) -> str:
    rows = [shard["rows"] for shard in shards]
    if min(rows) == max(rows):
        text = f"{counted(rows[0], 'row')} each"
    else:
        text = f"{min(rows):,} to {counted(max(rows), 'row')}, median {median_low(rows):,}"
    if sizes := sorted(shard["bytes"] for shard in shards if shard["bytes"] is not None):
        text += "; " + " to ".join(dict.fromkeys(map(progress.in_bytes, (sizes[0], sizes[-1]))))
    return text


def step_details(step: Mapping[str, Any]) -> str:
    given = {key: detail for key, detail in step.items() if detail not in (None, [], {})}
    details = {key: detail for key, detail in given.items() if key not in _NOT_FOR_PEOPLE}
    if step["step"] == "hash" and set(step["buckets"].values()) == {2**63 - 1}:
        details = {"columns": list(step["buckets"])}
    elif step["step"] == "vocab":
        details |= {key: "an earlier output" for key in ("using", "extend") if key in details}
    elif step["step"] == "sample" and isinstance(step["fraction"], list):
        details["fraction"] = {_detail(value): each for value, each in step["fraction"]}
    elif step["step"] == "split_text":
        details["separator"] = json.dumps(step["separator"], ensure_ascii=False)
    elif step["step"] == "conform":
        details = {"read as": step["columns"]}
    text = "; ".join(f"{key}: {_detail(detail)}" for key, detail in details.items())
    return display.clipped(printable(text), _LONGEST_STEP)


def _detail(detail: Any) -> str:
    if isinstance(detail, dict) and detail.keys() == {"text", "arrow"}:
        return _detail(detail["text"])
    if isinstance(detail, dict):
        return ", ".join(f"{key}={_detail(each)}" for key, each in detail.items())
    if isinstance(detail, list):
        return ", ".join(map(_detail, detail))
    return detail if isinstance(detail, str) else json.dumps(detail)


def by_kind(findings: Iterable[Entry]) -> dict[str, list[Entry]]:
    """Under their titles."""
    groups: dict[str, list[Entry]] = {}
    for finding in findings:
        groups.setdefault(TITLES[finding["kind"]], []).append(finding)
    return groups


def one_remedy(findings: Sequence[Entry]) -> bool:
    return len({finding["remedy"] for finding in findings}) == 1
