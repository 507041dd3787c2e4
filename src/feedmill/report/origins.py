"""What files and manifests say of a dataset: its shards, its steps, and what those imply."""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from feedmill.columns import nested
from feedmill.plan.plan import Plan
from feedmill.report.statistics import Entry
from feedmill.sources.files import FileSource

Steps = Sequence[Mapping[str, Any]]

# Twice the error of the estimate of distinct values: nearer to full, the ids cannot be told.
_FULL = 0.98
# The steps whose columns alone still hold hashes after them, and those whose columns do not.
_KEEP = ("select", "conform")
_REPLACE = ("drop", "vocab", "clip", "log1p", "normalize", "bucketize")


def shards(source: FileSource) -> list[Entry]:
    """A member of a zip archive has no bytes of its own."""
    rows: Counter[str] = Counter()
    for piece in source.pieces:
        rows[piece.name] += piece.rows
    return [
        {
            "name": each.name,
            "rows": rows[each.name],
            "bytes": None if each.member else sum(file.size for file in each.files),
        }
        for each, _ in source.files()
    ]


def stored_bytes(source: FileSource) -> int:
    return sum({file.path: file.size for each, _ in source.files() for file in each.files}.values())


def writes(plan: Plan) -> int:
    """Of a source that is one dataset, how many writes made it."""
    written = plan.source.datasets()
    return written[0].manifest._writes if len(written) == 1 and written[0] else 1


def steps(plan: Plan) -> list[dict[str, Any]]:
    # A step may name NaN, which strict JSON cannot hold as a number.
    return list(json.loads(json.dumps(plan.records), parse_constant=str))


def buckets(steps: Steps) -> dict[str, int]:
    """Of each column that still holds hashes, under the name that it has now."""
    found: dict[str, int] = {}
    for step in steps:
        if step["step"] == "hash":
            found |= step["buckets"]
        elif step["step"] == "rename":
            found = _renamed(found, step["columns"])
        elif step["step"] in (*_KEEP, *_REPLACE) and not step.get("into"):
            kept = step["step"] in _KEEP
            found = {name: n for name, n in found.items() if (name in step["columns"]) == kept}
    return found


def collisions(buckets: int, used: int) -> Entry:
    """The ids are gone, but a uniform hash lets the buckets that they fill tell how many."""
    used = min(used, buckets)
    if used == buckets or used / buckets > _FULL:
        return {"buckets": buckets, "ids": None, "collisions": None, "share": 1.0}
    ids = max(used, math.log1p(-used / buckets) / math.log1p(-1 / buckets))
    share = -math.expm1(max(0, ids - 1) * math.log1p(-1 / buckets))
    # Where buckets abound, the difference is lost to rounding, and pairs tell it better.
    lost = ids - used if used / buckets > 1e-6 else used * (used - 1) / 2 / buckets
    return {"buckets": buckets, "ids": round(ids), "collisions": lost, "share": share}


def capacities(steps: Steps, schema: pa.Schema) -> dict[str, tuple[int, bool]]:
    """For each column that a pack step filled: its capacity, and whether it counts its sum."""
    found: dict[str, tuple[int, bool]] = {}
    for step in steps:
        if step["step"] == "pack":
            found = {name: (n, name in step["summed"]) for name, n in step["capacity"].items()}
        elif step["step"] == "rename":
            found = _renamed(found, step["columns"])

    def is_countable(name: str, summed: bool) -> bool:
        kind = schema.field(name).type
        return nested.is_list(kind) and (not summed or pa.types.is_integer(kind.value_type))

    present = {name: each for name, each in found.items() if name in schema.names}
    return {name: each for name, each in present.items() if is_countable(name, each[1])}


def loads(packs: pa.Array, summed: bool) -> nested.Offsets:
    offsets, items = nested.list_parts(packs)
    if summed:
        offsets = nested.offsets_of(items.fill_null(0).to_numpy().astype(np.int64))[offsets]
    return np.diff(offsets)


def _renamed(by_column: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    return {names.get(name, name): value for name, value in by_column.items()}
