"""The origins of a source of files."""

import json
import re
from collections.abc import Mapping, Sequence

import pyarrow as pa

from feedmill.columns import meaning
from feedmill.formats.contract import Scan
from feedmill.manifest.manifest import Manifest
from feedmill.sources.entries import Entry
from feedmill.sources.origins import Origin, of_file

_SHARD_NUMBER = re.compile(r"/part-0*(\d+)-[0-9a-f]{16}\.[^/\n]*")


def of_entries(
    entries: Sequence[Entry], values: Sequence[Mapping[str, pa.Scalar]], resolved: Sequence[str]
) -> list[Origin]:
    """`values` are from each entry's folders, and `resolved` has a path for each file."""
    spelled = {
        at: "/".join(f"{key}={value}" for key, value in sorted(each.items()))
        for at, each in {id(each): each for each in values}.items()
    }
    places, found = iter(resolved), []
    for entry, constants in zip(entries, values, strict=True):
        place = "\n".join([next(places) for _ in entry.input.files])
        found.append(_origin(entry, place, spelled[id(constants)]))
    return found


def with_lost_rows(origin: Origin, entry: Entry, scan: Scan | Manifest) -> Origin:
    if not (entry.shard and isinstance(scan, Scan)):
        return origin
    return origin._replace(lost_rows=entry.shard.rows - sum(piece.rows for piece in scan.pieces))


def _origin(entry: Entry, place: str, folders: str) -> Origin:
    name, files, member = entry.input.name, entry.input.files, entry.input.member or ""
    if (shard := entry.shard) is None:
        return of_file(name, files, place, folders, member)
    size = sum([file.size for file in files])
    # A shard's name has its write's id, and so does for a time, even in a copy.
    version = int(meaning.digest([shard.name, shard.checksum]), 16) | 1
    sums = [shard.rows or shard.name, shard._raw_bytes, shard.checksum, *(shard._checksums or ())]
    checksums = json.dumps([*sums, shard._index and shard._index.checksum])
    # So that a dataset that was overwritten has changed, though all its shards have new names.
    place = _SHARD_NUMBER.sub(r"/part-\1", place)
    return Origin(
        name, place, files, size, version, folders, checksums=checksums, dataset=entry.manifest
    )
