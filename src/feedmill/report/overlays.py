"""The shapes of the page's charts that lay two datasets over each other."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from feedmill.report import charts, findings, wording
from feedmill.report.pairing import Paired
from feedmill.report.statistics import Entry

if TYPE_CHECKING:
    from feedmill.report.drift import Comparison, Drawing

_BINS = 40
_ROWS = 7
_TAIL = 0.005


class Bin(NamedTuple):
    place: int
    label: str
    ours: float
    theirs: float
    """Heights, in percent of the chart's."""


class Histogram(NamedTuple):
    bins: list[Bin]
    left: str
    right: str
    caption: str


class Row(NamedTuple):
    label: str
    ours: float
    theirs: float
    """Shares."""


class Card(NamedTuple):
    path: tuple[str, ...]
    messages: list[str]
    histograms: list[Histogram]
    rows: list[Row]


def cards(compared: "Comparison", found: Sequence[Entry]) -> list[Card]:
    messages: dict[tuple[str, ...], list[str]] = {}
    for each in found:
        if each["kind"] == "drift":
            messages.setdefault(findings.path_of(each), []).append(each["message"])
    made = []
    for path, blanks in compared.blanks.items():
        drawings = compared.drawings.get(path, [])
        histograms = [histogram(each.paired, each.noun) for each in drawings if each.is_ordered]
        rows = [row for each in drawings if not each.is_ordered for row in _rows(each)]
        rows += [Row("blank", *blanks)] * any(blanks)
        if histograms or rows:
            made.append(Card(path, messages.get(path, []), histograms, rows))
    return made


def histogram(paired: Paired, noun: str) -> Histogram:
    """Each side as shares of itself. The first and last bins take in the far tails."""
    starts, is_stretched = _starts(paired)
    places = (starts.searchsorted(paired.values.astype(float), "right") - 1).clip(0)
    ours, theirs = (
        np.bincount(places, side / side.sum(), len(starts)) for side in (paired.ours, paired.theirs)
    )
    most, is_whole = max(ours.max(), theirs.max()), paired.is_whole
    said = [
        _said(paired, int(each) if is_whole and abs(each) < 1e15 else each)
        for each in starts.tolist()
    ]
    bins = [
        Bin(
            place,
            f"from {said[place]}: {wording.share(a)} against {wording.share(b)}",
            charts.height(a, most),
            charts.height(b, most),
        )
        for place, (a, b) in enumerate(zip(ours.tolist(), theirs.tolist(), strict=True))
    ]
    return Histogram(bins, said[0], said[-1], noun + ", on a log scale" * is_stretched)


def _starts(paired: Paired) -> tuple[Any, bool]:
    """Where even bins would leave most of a side in one or two, they widen away from its middle."""
    sides = (paired.ours, paired.theirs)
    marks = np.array([paired.quantiles(s, _TAIL, 0.25, 0.5, 0.75, 1 - _TAIL) for s in sides], float)
    # In halves, since a difference may overflow.
    low, high = marks[:, 0].min() / 2, marks[:, 4].max() / 2
    if low == high:
        low, high = float(paired.values[0]) / 2, float(paired.values[-1]) / 2
    if (is_whole := paired.is_whole) and high - low < _BINS:
        return np.unique(np.arange(round(2 * (high - low)) + 1) + 2 * low), False
    widths = marks[:, 3] / 2 - marks[:, 1] / 2
    narrower = int(np.where(widths > 0, widths, np.inf).argmin())
    width, middle = widths[narrower], marks[narrower, 2] / 2
    if is_stretched := bool((high - low) / 1e12 < width < (high - low) / (_BINS / 2)):
        origin = low if low >= 0 and middle - low < 4 * width else middle
        ends = np.arcsinh((np.array([low, high]) - origin) / (width / 2))
        starts = origin + np.sinh(np.linspace(ends[0], ends[1], _BINS)) * (width / 2)
    elif is_whole:
        # Bins of 1.5 numbers each would draw a comb.
        step = np.ceil((high - low) / _BINS * 2) / 2
        starts = low + step * np.arange((high - low) // step + 1)
    else:
        starts = np.linspace(low, high, _BINS)
    starts = 2 * starts.clip(low, high)
    return np.unique(starts.round() if is_whole else starts), is_stretched


def _rows(drawing: "Drawing") -> Iterator[Row]:
    paired = drawing.paired
    ours, theirs = paired.ours / paired.ours.sum(), paired.theirs / paired.theirs.sum()
    order = np.argsort(-np.maximum(ours, theirs), kind="stable")
    shown = _ROWS if len(order) == _ROWS else _ROWS - 1
    for at in order[:shown]:
        said = wording.compared(paired.as_json(paired.values[at].item()), drawing.is_text)
        yield Row(said, ours[at], theirs[at])
    if len(rest := order[shown:]):
        yield Row(f"other {drawing.noun}", ours[rest].sum(), theirs[rest].sum())


def _said(paired: Paired, number: float) -> str:
    return wording.compared(paired.as_json(number), is_text=False)
