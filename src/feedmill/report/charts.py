"""The shapes of the page's charts. The template draws them."""

from collections.abc import Sequence
from dataclasses import dataclass

from feedmill.errors import counted
from feedmill.report import wording
from feedmill.report.statistics import Entry
from feedmill.runtime import progress

_MOST_SHARD_BARS = 200
_LEAST_HEIGHT = 2.5


@dataclass(frozen=True)
class Bar:
    height: float
    """In percent of the chart's."""
    tip: str
    is_tail: bool = False


@dataclass(frozen=True)
class Chart:
    bars: list[Bar]
    left: str
    right: str
    caption: str = ""


def histogram(entry: Entry, caption: str = "") -> Chart:
    """A far tail gets one bar of its own."""
    bins, about = entry["histogram"], wording.about(entry, "histogram")
    starts = [wording.value(start, entry) for start in bins["starts"]]
    end = wording.value(bins["end"], entry)
    below, above = bins["below"], bins["above"]
    labelled = [(f"from {s}", n, False) for s, n in zip(starts, bins["counts"], strict=True)]
    labelled = [(f"below {starts[0]}", below, True)] * bool(below) + labelled
    labelled += [(f"above {end}", above, True)] * bool(above)
    most = max(count for _, count, _ in labelled)
    bars = [Bar(height(n, most), f"{label}: {about}{n:,}", tail) for label, n, tail in labelled]
    caption = ", ".join(filter(None, [caption, about and "from a sample"]))
    return Chart(bars, "< " * bool(below) + starts[0], "> " * bool(above) + end, caption)


def of_shards(shards: Sequence[Entry], key: str) -> Chart:
    """`key` is "rows" or "bytes". Too many to draw go by size, so that the extremes still show."""
    by_size = len(shards) > _MOST_SHARD_BARS
    if by_size:
        ranked, last = sorted(shards, key=lambda shard: shard[key]), _MOST_SHARD_BARS - 1
        shards = [ranked[bar * (len(ranked) - 1) // last] for bar in range(_MOST_SHARD_BARS)]
    most = max(shard[key] for shard in shards)
    sizes = [
        counted(shard[key], "row") if key == "rows" else progress.in_bytes(shard[key])
        for shard in shards
    ]
    bars = [
        Bar(height(shard[key], most), f"{shard['name']}: {size}")
        for shard, size in zip(shards, sizes, strict=True)
    ]
    return Chart(bars, sizes[0], sizes[-1], f"{key}, {'by size' if by_size else 'first to last'}")


def height(count: int, most: int) -> float:
    """A bar with anything in it can be seen."""
    return round(max(100 * count / most, _LEAST_HEIGHT), 1) if count else 0
