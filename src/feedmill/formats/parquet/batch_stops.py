"""Where pyarrow's batches must stop, so that none is huge where rows differ wildly in size.

pyarrow decodes as many rows as it is asked for, whatever they take. So unless the footer shows that
a whole row group is small, its pages are surveyed first.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedmill import _native
from feedmill.columns import nested, sizes
from feedmill.formats.deflate import fast_zlib
from feedmill.formats.parquet import decoder
from feedmill.formats.parquet.places import ChunkPlace, Places

# Chunks that are streamed from a store would be fetched twice, so only the smallest are surveyed.
_SHARE_FETCHED_TWICE = 1 / 8

# The encodings that store a string once for many rows, a bit for each.
_DICTIONARIES, _SHARED_PREFIXES = 1 << 2 | 1 << 8, 1 << 7

_CODECS = decoder.CODECS | {
    4: partial(decoder.by_pyarrow, "brotli"),
    7: partial(decoder.by_pyarrow, "lz4_raw"),
}
_SIZES = decoder.SIZES | {"BOOLEAN": 1, "INT96": 8}


def batch_stops(
    places: Places, group: int, names: Sequence[str], file: pa.NativeFile, is_streamed: bool
) -> list[int]:
    """Rising row numbers. The rows between two take a few batches' bytes at most, or are one."""
    leaves = places.leaves(places.varying.intersection(names))
    found = [(places.place(group, leaf), places.stored.column(leaf)) for leaf in leaves]
    # The survey decompresses pages a second time, which is spared where little can be hidden.
    stored, least = sum(place.size for place, _ in found), decoder.MOST_BATCH_BYTES
    if sum(_most_bytes(*each) for each in found) <= min(max(least, 4 * stored), 4 * least):
        return []
    left = places.stored_bytes(group, names) * _SHARE_FETCHED_TWICE if is_streamed else math.inf
    most = 4 * sizes.batch_bytes(len(found))
    step, marks = max(1, most // 4 // len(found)), bytearray()
    for place, leaf in sorted(found, key=lambda each: each[0].size):
        codec = _CODECS.get(place.codec)
        if codec is None or _most_bytes(place, leaf) < step or not place.lies_within(file.size()):
            continue
        if (left := left - place.size) < 0:
            break
        shape = _size(leaf), leaf.max_repetition_level, leaf.max_definition_level
        chunk = places.chunk(place, codec, file)
        marks += _native.parquet_sizes(chunk, *shape, step, fast_zlib.crc32)
    rows, nbytes = np.frombuffer(marks, np.int64).reshape(-1, 2).T
    order = np.argsort(rows)
    cuts = sizes.cuts(nested.offsets_of(nbytes[order]), most)
    return sorted(set(rows[order][cuts[1:-1]].tolist()))


def _size(leaf: pq.ColumnSchema) -> int:
    """Of one value, or 0 for strings."""
    return _SIZES.get(leaf.physical_type, max(1, leaf.length))


def _most_bytes(place: ChunkPlace, leaf: pq.ColumnSchema) -> int:
    if size := _size(leaf):
        return size * place.levels
    if not place.encodings & (_DICTIONARIES | _SHARED_PREFIXES):
        return 4 * place.levels + place.full_size
    # Arrow's writer leaves shared prefixes out of its count.
    if place.text_bytes >= 0 and not place.encodings & _SHARED_PREFIXES:
        return 4 * place.levels + place.text_bytes
    return place.levels * place.full_size
