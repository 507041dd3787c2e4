"""The one pass over a dataset, and the report that it gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from feedmill.columns import nested
from feedmill.dataset import Dataset
from feedmill.report import findings, leaves, origins, statistics
from feedmill.report.scanning import Pass
from feedmill.report.sketch import Leaf, Sketch, sketches
from feedmill.report.statistics import Entry
from feedmill.runtime import progress
from feedmill.sources.files import FileSource


@dataclass(frozen=True)
class Report:
    facts: dict[str, Any]
    """What --json prints. docs/inspect.md describes it."""
    first_rows: pa.Table


def survey(dataset: Dataset) -> Report:
    """`dataset` is as `read` gave it."""
    schema, source = dataset.schema, dataset._pipeline.source
    facts: dict[str, Any] = {"format": None, "bytes": None, "shards": [], "steps": []}
    if isinstance(source, FileSource):
        facts["format"], facts["bytes"] = source.format.name, origins.stored_bytes(source)
        facts["shards"], facts["steps"] = origins.shards(source), origins.steps(source)
    capacities = origins.capacities(facts["steps"], schema)
    split_columns = leaves.splitter(schema)

    def split(batch: pa.RecordBatch) -> list[Leaf]:
        found = split_columns(batch)
        for name, (capacity, summed) in capacities.items():
            loads = origins.loads(batch[name], summed)
            # A pack over the capacity counts as full, as in a plan's stats.
            found += [pa.array(loads), pa.array(loads.clip(max=capacity))]
        return found

    with progress.bar("inspecting", dataset._pipeline.known_rows()) as advance:
        seen = Pass(source, advance)
        sketched = iter(sketches(seen, split, len(split(nested.empty_batch(schema)))))
    columns = {
        field.name: statistics.describe(field.type, seen.rows, sketched, in_list=False)
        for field in schema
    }
    _add_hashes(columns, origins.buckets(facts["steps"]))
    fill = {
        name: _fill(capacity, loads=next(sketched), used=next(sketched))
        for name, (capacity, _) in capacities.items()
    }
    found = findings.find(seen.rows, facts["shards"], columns)
    facts = {"rows": seen.rows, **facts, "fill": fill, "columns": columns, "findings": found}
    return Report(facts, pa.Table.from_batches(seen.first, schema))


def _add_hashes(columns: Mapping[str, Entry], buckets: Mapping[str, int]) -> None:
    for name, entry in columns.items():
        # A map or a cast may have put other values in the hashes' place.
        ends = entry["min"], entry["max"]
        if name in buckets and all(type(end) is int and 0 <= end < buckets[name] for end in ends):
            entry["hash"] = origins.collisions(buckets[name], entry["distinct"])
            entry["estimated"] = [*entry["estimated"], "hash"]


def _fill(capacity: int, loads: Sketch, used: Sketch) -> Entry:
    share = used.total / (capacity * loads.count) if loads.count else None
    return {"capacity": capacity, "fill": share, "loads": statistics.of_integers(loads)}
