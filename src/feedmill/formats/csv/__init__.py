"""CSV, with any separator."""

from functools import partial

from feedmill.formats.byte_rows import LEVELS
from feedmill.formats.contract import Format
from feedmill.formats.csv import reader, shards
from feedmill.formats.plaintext import blocks, values

FORMAT = Format(
    "csv",
    (".csv", ".tsv", ".tab", ".psv"),
    reader.scan,
    open_shard=shards.open_shard,
    piece_bytes=values.piece_bytes,
    writer=shards.make_writer,
    sample=partial(blocks.sample, reader.scan),
    read_options=frozenset(
        {"delimiter", "header", "names", "encoding", "null_values", "on_error"}
        | {"skip_rows", "decimal", "thousands", "quoting", "date_format", "keep_blank_rows"}
    ),
    compressions={None: range(0), "gzip": LEVELS},
)
