"""What a file's scan, or the manifest that makes one needless, says of its pieces."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import pyarrow as pa

from feedmill.errors import FeedmillError, counted
from feedmill.formats.checksums import RESTORE
from feedmill.formats.contract import Piece, Scan, Statistics, Stored
from feedmill.manifest import manifest as manifests
from feedmill.manifest.manifest import Manifest
from feedmill.sources.entries import Entry
from feedmill.sources.file_pieces import Sizes
from feedmill.sources.shard_sizes import shard_sizes


def stored_of(entry: Entry) -> Stored:
    assert entry.manifest is not None
    assert entry.shard is not None
    return manifests.stored(entry.manifest, entry.shard)


def has_json_text(scan: Scan | Manifest) -> bool:
    return isinstance(scan, Scan) and scan.has_json_text


def sizes_of(entries: Sequence[Entry], scans: Sequence[Scan | Manifest]) -> Sizes:
    sizes = Sizes([], [], [], [])
    for _, run in groupby(range(len(scans)), lambda file: id(scans[file])):
        files = list(run)
        is_listed = isinstance(scans[files[0]], Manifest)
        if is_listed and (known := shard_sizes([entries[file] for file in files])):
            sizes.extend(known)
        else:
            for file in files:
                sizes.extend(Sizes.of(pieces_of(entries, scans, file)))
    return sizes


def pieces_of(
    entries: Sequence[Entry], scans: Sequence[Scan | Manifest], file: int
) -> Sequence[Piece]:
    if isinstance(scan := scans[file], Scan):
        return scan.pieces
    entry = entries[file]
    assert entry.format is not None
    assert entry.format.open_shard is not None
    pieces = entry.format.open_shard(entry.input, own := stored_of(entry))
    if (rows := sum([piece.rows for piece in pieces])) != own.rows:
        raise FeedmillError(
            f"{entry.input.name} has {counted(rows, 'row')}, and the manifest says "
            f"{own.rows:,}.\n{RESTORE}"
        )
    tokens = entry.shard and entry.shard._tokens
    if tokens and [piece.first_row for piece in pieces] == [row for row, _ in own.starts]:
        return [replace(piece, tokens=count) for piece, count in zip(pieces, tokens, strict=True)]
    return pieces


def statistics_of(
    entries: Sequence[Entry], scans: Sequence[Scan | Manifest], file: int
) -> tuple[pa.Schema, Statistics] | None:
    scan, entry = scans[file], entries[file]
    if isinstance(scan, Scan):
        return scan.statistics and (scan.schema, scan.statistics)
    if not (entry.format and entry.format.shard_statistics):
        return None
    return scan.schema, entry.format.shard_statistics(entry.input, stored_of(entry))
