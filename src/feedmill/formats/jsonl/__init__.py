"""JSON Lines, and JSON files that hold one array of objects."""

from functools import partial

from feedmill.formats.byte_rows import LEVELS
from feedmill.formats.contract import Format
from feedmill.formats.jsonl import layout, reader, shards
from feedmill.formats.plaintext import blocks, values

FORMAT = Format(
    "jsonl",
    (".jsonl", ".ndjson", ".json"),
    reader.scan,
    open_shard=shards.open_shard,
    piece_bytes=values.piece_bytes,
    writer=shards.make_writer,
    recognises=layout.recognises,
    sample=partial(blocks.sample, reader.scan),
    read_options=frozenset({"encoding", "on_error"}),
    compressions={None: range(0), "gzip": LEVELS},
)
