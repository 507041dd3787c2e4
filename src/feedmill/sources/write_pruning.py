"""Judges a `where` by the ranges that each append has stored, with no shard opened."""

from collections.abc import Container, Sequence
from itertools import groupby

import numpy as np
import pyarrow as pa

from feedmill.columns import bounds, expressions
from feedmill.columns.bounds import ANY, TRUE, Bounds, Outcomes, value_type
from feedmill.columns.condition import Condition
from feedmill.columns.fields import Path
from feedmill.manifest import manifest as manifests
from feedmill.manifest import value_ranges
from feedmill.manifest.manifest import Manifest
from feedmill.sources.entries import Entry


def narrowed(manifest: Manifest, where: Condition) -> Manifest:
    """With the shards of just the writes that may match, or else of the last, for its columns."""
    assert manifest._parts is not None
    where.check_ids(manifest._meanings)
    may_match = _by_write(manifest, where, manifest.schema, ()) & TRUE > 0
    counts = manifest._parts.index.writes["shards"]
    kept = np.flatnonzero(may_match & (counts > 0)).tolist()
    return manifests.of_writes(manifest, kept or np.flatnonzero(counts)[-1:].tolist())


def by_file(
    entries: Sequence[Entry], where: Condition, schema: pa.Schema, in_folders: Container[str]
) -> Outcomes:
    """Columns that are `in_folders` too are left to the footers, which show if the two agree."""
    found: list[int] = []
    for _, run in groupby(entries, lambda entry: id(entry.manifest)):
        own = list(run)
        if (manifest := own[0].manifest) is None or not any(manifest._ranges):
            found += [ANY] * len(own)
            continue
        counts = [len(manifest.shards) - sum(manifest._added), *manifest._added]
        verdicts = _by_write(manifest, where, schema, in_folders).repeat(counts).tolist()
        by_name = dict(zip([each.name for each in manifest.shards], verdicts, strict=True))
        found += [by_name[entry.shard.name] for entry in own if entry.shard]
    return np.array(found, np.uint8)


def _by_write(
    manifest: Manifest, where: Condition, schema: pa.Schema, unwanted: Container[str]
) -> Outcomes:
    tree, stored = where.on_some(schema), manifest.schema
    names = {name for name, *inner in expressions.paths_in(tree) if not inner}
    columns: dict[Path, Bounds] = {
        (name,): value_ranges.as_bounds(manifest._ranges, stored.field(name)).cast(
            value_type(schema.field(name).type)
        )
        for name in names.intersection(stored.names, schema.names)
        if name not in unwanted and any(name in each for each in manifest._ranges)
    }
    where.check_bounds(columns)
    return bounds.outcomes(tree, columns, manifest._writes)
