"""Writes a dataset's vocabularies into its staging folder."""

import re
from collections.abc import Mapping
from itertools import repeat

import pyarrow as pa

from feedmill.columns import sizes
from feedmill.engines.engine import Scratch
from feedmill.formats import parquet
from feedmill.formats.options import WriteOptions
from feedmill.manifest.manifest import VOCAB, VocabFile
from feedmill.writing import cutting
from feedmill.writing.shard_files import write_shards

_OPTIONS = WriteOptions("parquet", 1, None, "zstd", None, "auto")


def stage(
    tables: Mapping[str, pa.Table], staging: Scratch, write_id: str
) -> tuple[dict[str, VocabFile], dict[str, str]]:
    """Gives each column's file, and the moves that publish them."""
    assert parquet.FORMAT.writer is not None
    files: dict[str, VocabFile] = {}
    moves: dict[str, str] = {}
    taken: set[str] = set()
    for number, (column, table) in enumerate(tables.items()):
        writer = parquet.FORMAT.writer(table.schema, _OPTIONS)
        rows = (
            writer.prepare(part) for batch in table.to_batches() for part in sizes.sliced(batch)
        )
        blocks = cutting.cut(rows, [cutting.Limit(rows=len(table))], writer.block_bytes)
        staged = repeat(f"vocab-{number}.parquet")
        (done,) = write_shards(
            blocks, writer, staging.storage, staging.folder, staged, lambda _: None
        )
        # A column may be called anything, and some file systems ignore case.
        stem = re.sub(r"[^A-Za-z0-9_]+", "_", column)[:100].strip("_") or "column"
        stem = f"{stem}.{number}" if stem.lower() in taken else stem
        taken.add(stem.lower())
        name = moves[done.shard.name] = f"{VOCAB}/{stem}-{write_id}.parquet"
        files[column] = VocabFile(name, done.shard.bytes, done.shard.checksum)
    return files, moves
