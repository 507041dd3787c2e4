"""The one pass over a dataset, and the report that it gives."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pyarrow as pa

from feedmill.columns import nested
from feedmill.dataset import Dataset
from feedmill.formats import files
from feedmill.packing import per_token
from feedmill.report import findings, leaves, origins, profile, statistics
from feedmill.report.profile import Profile
from feedmill.report.sketch import Leaf, Sketch, new_profiler, sketches
from feedmill.report.statistics import Entry
from feedmill.runtime import parallel, progress
from feedmill.sources.file_rows import FileRowSource
from feedmill.sources.large_dataset import as_files

if TYPE_CHECKING:
    from feedmill.report.drift import Comparison

R = TypeVar("R")

_FIRST_ROWS = 8


@dataclass(frozen=True)
class Report:
    facts: dict[str, Any]
    """What --json prints. docs/inspect.md describes it."""
    first_rows: pa.Table
    profiles: Mapping[str, Profile] = field(default_factory=dict)
    compared: "Comparison | None" = None


def survey(dataset: Dataset, *, with_profiles: bool = False) -> Report:
    schema, facts = dataset.schema, _of_files(dataset)
    capacities = origins.capacities(facts["steps"], schema)
    split_columns = leaves.splitter(schema)

    def split(batch: pa.RecordBatch) -> list[Leaf]:
        found = split_columns(batch)
        for name, (capacity, summed) in capacities.items():
            loads = origins.loads(batch[name], summed)
            # A pack over the capacity counts as full, as in a plan's stats.
            found += [pa.array(loads), pa.array(loads.clip(max=capacity))]
        return found

    count = len(split(nested.empty_batch(schema)))
    profiler = new_profiler(count)
    rows, first_rows = 0, []
    has_labels, unlabelled, samples = per_token.has_labels(schema), 0, 0

    def scan(number: int, batch: pa.RecordBatch) -> tuple[Any, int, Any, Any]:
        # A slice keeps its whole batch in memory, so one is taken only while it may be needed.
        head = batch[:_FIRST_ROWS] if rows < _FIRST_ROWS else None
        lacking = per_token.unlabelled(batch) if has_labels else ()
        return profiler.scan(number, split(batch)), len(batch), head, lacking

    with progress.bar("inspecting", dataset._pipeline.known_rows()) as advance:
        for scanned, length, head, lacking in _scanned(dataset, scan):
            profiler.add(scanned)
            if rows < _FIRST_ROWS:
                first_rows.append(head[: _FIRST_ROWS - rows])
            rows += length
            unlabelled, samples = (
                unlabelled + int(np.count_nonzero(lacking)),
                samples + len(lacking),
            )
            advance(length)
        every = sketches(profiler, count, with_profiles)
    sketched = iter(every)
    columns = {
        each.name: statistics.describe(each.type, rows, sketched, in_list=False) for each in schema
    }
    _add_hashes(columns, origins.buckets(facts["steps"]))
    fill = {
        name: _fill(capacity, loads=next(sketched), used=next(sketched))
        for name, (capacity, _) in capacities.items()
    }
    found = findings.find(rows, facts["shards"], columns, unlabelled, samples)
    facts = {"rows": rows, **facts, "fill": fill, "columns": columns, "findings": found}
    own = _as_profiles(schema, rows, every) if with_profiles else {}
    return Report(facts, pa.Table.from_batches(first_rows, schema), own)


def profiles(dataset: Dataset) -> dict[str, Profile]:
    """The pass alone, for a dataset that is only compared."""
    split = leaves.splitter(dataset.schema)
    count = len(split(nested.empty_batch(dataset.schema)))
    profiler, rows = new_profiler(count), 0
    with progress.bar("comparing", dataset._pipeline.known_rows()) as advance:
        for scanned, length in _scanned(dataset, lambda n, b: (profiler.scan(n, split(b)), len(b))):
            profiler.add(scanned)
            rows += length
            advance(length)
        return _as_profiles(dataset.schema, rows, sketches(profiler, count, with_texts=True))


def _as_profiles(schema: pa.Schema, rows: int, every: Sequence[Sketch]) -> dict[str, Profile]:
    sketched = iter(every)
    return {each.name: profile.of(each.type, rows, sketched, rows) for each in schema}


def _scanned(dataset: Dataset, scan: Callable[[int, pa.RecordBatch], R]) -> Iterator[R]:
    if not dataset._pipeline.steps:
        return dataset._pipeline.scan(scan)
    return parallel.ordered(lambda each: scan(*each), enumerate(dataset.batches()))


def _of_files(dataset: Dataset) -> dict[str, Any]:
    """Files are described only where the rows are theirs, one for one."""
    plan, source = dataset._plan, dataset._plan.source
    facts: dict[str, Any] = {"format": None, "bytes": None, "shards": []}
    if all(step.changes == "columns" for step in plan.steps):
        if listed := as_files(source):
            facts["format"], facts["bytes"] = listed.format.name, origins.stored_bytes(listed)
            facts["shards"] = origins.shards(listed)
        elif isinstance(source, FileRowSource):
            facts["format"], facts["bytes"] = files.FORMAT.name, int(source.files.sizes.sum())
    if (writes := origins.writes(plan)) > 1:
        facts["writes"] = writes
    return facts | {"steps": origins.steps(plan)}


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
