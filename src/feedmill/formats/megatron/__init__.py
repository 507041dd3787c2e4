"""Megatron's pair of files: tokens in a .bin, and where each document lies in an .idx."""

from feedmill.formats.contract import Format
from feedmill.formats.megatron import index, reader, shards

FORMAT = Format(
    name="megatron",
    # All kinds of files end in .bin or .idx, so only an index's content tells.
    suffixes=(),
    scan=reader.scan,
    open_shard=shards.open_shard,
    piece_bytes=shards.piece_bytes,
    writer=shards.TokenWriter,
    narrowed=shards.narrowed,
    recognises=index.recognises,
    compressions={None: range(0)},
)
