"""The sizes of a dataset's pieces, from its manifest, with no piece made.

A trillion tokens are a quarter of a million pieces, of which a rank reads a few hundred.
"""

from collections.abc import Sequence
from itertools import chain, compress

import numpy as np

from feedmill.formats.contract import BlockSizes
from feedmill.manifest import manifest as manifests
from feedmill.manifest.int_pairs import IntPairs
from feedmill.sources.entries import Entry
from feedmill.sources.file_pieces import Sizes


def shard_sizes(entries: Sequence[Entry]) -> Sizes | None:
    """Of shards that one manifest lists. None where only opening them can tell."""
    _, kind, manifest, first = entries[0]
    if not (kind and kind.piece_bytes and manifest and first):
        return None
    shards = [entry.shard for entry in entries if entry.shard]
    blocks = np.array([len(shard._starts) for shard in shards])
    numbers = b"".join([IntPairs.of(shard._starts).data for shard in shards])
    starts = np.frombuffer(numbers, "<i8").reshape(-1, 2)
    totals = [(shard.rows, shard.bytes, shard._raw_bytes) for shard in shards]
    try:
        of_shard = np.repeat(np.array(totals, np.int64), blocks, axis=0)
    except OverflowError:
        return None
    lasts = blocks.cumsum() - 1
    # Opening names the shard whose blocks do not hold its rows.
    if not blocks.all() or starts[lasts - blocks + 1, 0].any():
        return None
    ends = np.roll(starts, -1, axis=0)
    ends[lasts] = of_shard[lasts, :2]
    rows, lengths = (ends - starts).T
    sizes = BlockSizes.of(rows, lengths, *of_shard.T)
    nbytes = np.asarray(kind.piece_bytes(manifests.stored(manifest, first), sizes), np.int64)
    tokens = chain.from_iterable(each._tokens or [None] * len(each._starts) for each in shards)
    full = rows != 0
    return Sizes(
        np.add.reduceat(full, lasts - blocks + 1, dtype=np.int64).tolist(),
        rows[full].tolist(),
        nbytes[full].tolist(),
        list(compress(tokens, full.tolist())),
    )
