"""A column's entry in the report, from its sketches. docs/inspect.md describes the keys."""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa

from feedmill.columns import display, nested
from feedmill.report import leaves
from feedmill.report.distribution import PERCENTILES, Distribution
from feedmill.report.sketch import Sketch

Entry = dict[str, Any]

# With fewer falls to expect than these, shuffled rows may look sorted or grouped by chance.
_FALLS_TO_TELL_SORTED = 4
_FALLS_TO_TELL_GROUPED = 50
_GROUPED_BELOW = 0.1


def describe(kind: pa.DataType, slots: int, sketches: Iterator[Sketch], in_list: bool) -> Entry:
    """`slots` counts the values, null or not. Takes as many sketches as the type has leaves."""
    entry: Entry = {"type": display.type_name(kind), "nulls": 0, "nans": 0, "infinities": 0}
    entry |= {"count": 0, "min": None, "max": None, "mean": None, "distinct": None}
    entry |= {"top": [], "estimated": []}
    kind, sketch = nested.unwrapped_type(kind), next(sketches)
    if nested.has_items(kind):
        items = describe(kind.field(0).type, sketch.total, sketches, in_list=True)
        return items | {
            "type": entry["type"],
            "nulls": slots - sketch.count,
            "inner_nulls": items["nulls"] + items.get("inner_nulls", 0),
            "lengths": of_integers(sketch),
        }
    if not leaves.has_values(kind):
        entry |= {"count": sketch.total, "nulls": slots - sketch.total}
        if pa.types.is_struct(kind):
            entry["fields"] = {
                name: describe(field.type, slots, sketches, in_list)
                for name, field in zip(told_apart(kind.names), kind, strict=True)
            }
        return entry

    nulls = slots - sketch.count - sketch.nans - sketch.infinities
    entry |= {"nulls": nulls, "nans": sketch.nans, "infinities": sketch.infinities}
    entry |= {"count": sketch.count, "distinct": sketch.distinct}
    as_floats = next(sketches) if leaves.is_wide_decimal(kind) else None
    if not sketch.count:
        return entry
    if leaves.is_string(kind):
        entry["sizes"] = _of_sizes(sketch)
    else:
        entry |= _of_numbers(pa.float64(), as_floats) if as_floats else _of_numbers(kind, sketch)
    top = sketch.top
    entry["min"], entry["max"], *values = leaves.values_as_json(
        kind, [sketch.low, sketch.high, *(value for value, _ in top)]
    )
    entry["top"] = [{"value": v, "count": n} for v, (_, n) in zip(values, top, strict=True)]
    if not sketch.is_exact:
        entry["estimated"] = ["distinct", "top", *entry["estimated"]]
    if pa.types.is_floating(kind):
        entry["whole_numbers"] = not sketch.has_fraction
    if not in_list:
        entry["order"] = order(sketch)
    return entry


def of_integers(sketch: Sketch) -> Entry:
    if not sketch.count:
        return {"min": None, "max": None, "mean": None, "estimated": []}
    return {"min": sketch.low, "max": sketch.high} | _of_numbers(pa.int64(), sketch)


def flattened(
    columns: Mapping[str, Entry], parent: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Entry]]:
    """Each column and each field below it, with the names that lead there."""
    for name, entry in columns.items():
        yield (*parent, name), entry
        yield from flattened(entry.get("fields", {}), (*parent, name))


def told_apart(names: Sequence[str]) -> Iterator[str]:
    """A struct may repeat a name, which JSON may not: "a" comes again as "a (2)"."""
    taken, seen = set(names), set()
    for name in names:
        if name in seen:
            name = next(new for n in count(2) if (new := f"{name} ({n})") not in taken)
            taken.add(name)
        seen.add(name)
        yield name


def _of_numbers(kind: pa.DataType, sketch: Sketch) -> Entry:
    low, high = leaves.numbers(kind, np.array([sketch.low, sketch.high], np.int64)).tolist()
    mean: Any
    if pa.types.is_floating(kind):
        mean = sketch.sums[0] / sketch.count + sketch.sums[1] / sketch.count * 2.0**64
        mean = min(max(mean, low), high)
    else:
        exact = Fraction(sketch.total, sketch.count) + (2**63 if kind == pa.uint64() else 0)
        if leaves.is_moment(kind):
            mean = leaves.numbers_as_json(kind, [round(exact)])[0]
        else:
            mean = float(exact / Fraction(10) ** getattr(kind, "scale", 0))
    return {"mean": mean} | _distribution(kind, sketch, low, high)


def _of_sizes(sketch: Sketch) -> Entry:
    low, high = sketch.sizes
    exact = {"min": low, "max": high, "mean": sketch.total / sketch.count}
    return exact | _distribution(pa.int64(), sketch, low, high)


def _distribution(kind: pa.DataType, sketch: Sketch, low: float, high: float) -> Entry:
    keys, weights = sketch.spread
    values = leaves.numbers(kind, keys)
    if pa.types.is_floating(kind):
        # So that the bins start at values that the type can hold, and print.
        values = values.astype(f"float{kind.bit_width}")
    distribution = Distribution(values, weights)
    bins = distribution.histogram(low, high, whole=not sketch.has_fraction)
    marks = distribution.percentiles(PERCENTILES)
    end, *shown = leaves.numbers_as_json(kind, [bins.end, *marks, *bins.starts])
    below, above, *counts = sketch.scaled([bins.below, bins.above, *bins.counts])
    return {
        "percentiles": dict(zip(map(str, PERCENTILES), shown, strict=False)),
        "histogram": {
            "starts": shown[len(marks) :],
            "end": end,
            "counts": counts,
            "below": below,
            "above": above,
        },
        "estimated": [] if sketch.is_exact else ["percentiles", "histogram"],
    }


def order(sketch: Sketch) -> str | None:
    # No more than half the steps of shuffled rows are expected to fall.
    if (fewer := min(sketch.rises, sketch.falls)) > _GROUPED_BELOW * sketch.count / 2:
        return None
    expected = sketch.falls_if_shuffled
    if not fewer and expected >= _FALLS_TO_TELL_SORTED and sketch.rises != sketch.falls:
        return "ascending" if sketch.rises else "descending"
    if expected >= _FALLS_TO_TELL_GROUPED and fewer < _GROUPED_BELOW * expected:
        return "grouped"
    return None
