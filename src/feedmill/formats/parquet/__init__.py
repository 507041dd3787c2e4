"""Parquet. A piece is a row group."""

from feedmill.formats.contract import Format
from feedmill.formats.parquet.reader import open_shard, piece_bytes, scan, shard_statistics
from feedmill.formats.parquet.writer import ParquetWriter


def _recognises(head: bytes) -> bool:
    # The byte after the magic opens a page header or a footer, and tells it from text.
    return head[:4] in (b"PAR1", b"PARE") and head[4:5] < b" "


FORMAT = Format(
    name="parquet",
    suffixes=(".parquet", ".parq", ".pq"),
    scan=scan,
    open_shard=open_shard,
    piece_bytes=piece_bytes,
    shard_statistics=shard_statistics,
    writer=ParquetWriter,
    recognises=_recognises,
    compressions={
        "zstd": range(1, 23),
        None: range(0),
        "snappy": range(0),
        "gzip": range(1, 10),
        "lz4": range(1, 13),
        "brotli": range(12),
    },
)
