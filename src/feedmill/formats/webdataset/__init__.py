"""WebDataset's tars: a row is a run of members with one key, and a column is an extension."""

from functools import partial

from feedmill.formats.byte_rows import LEVELS
from feedmill.formats.contract import Format
from feedmill.formats.plaintext import blocks, values
from feedmill.formats.webdataset import reader, shards

FORMAT = Format(
    name="webdataset",
    suffixes=(".tar", ".tgz"),
    scan=reader.scan,
    open_shard=shards.open_shard,
    piece_bytes=values.piece_bytes,
    writer=shards.TarWriter,
    recognises=reader.recognises,
    sample=partial(blocks.sample, reader.scan),
    warn_of_guess=reader.warn_of_tables,
    compressions={None: range(0), "gzip": LEVELS},
)
