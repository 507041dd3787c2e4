"""The table of formats, and finding a format by its name or a file's."""

from feedmill.errors import UsageError, listed, nearest, shown
from feedmill.formats import (
    arrow,
    csv,
    files,
    hdf5,
    jsonl,
    megatron,
    parquet,
    text,
    tfrecord,
    webdataset,
)
from feedmill.formats.contract import Format
from feedmill.formats.inputs import COMPRESSED_SUFFIXES
from feedmill.formats.options import DEFAULT_SHARD_SIZE, WriteOptions
from feedmill.runtime.arguments import one_of, parse_size, whole_number
from feedmill.storage import public_name

# In the order in which a file's content is tried, surest first.
FORMATS = {
    module.FORMAT.name: module.FORMAT
    for module in (webdataset, tfrecord, parquet, arrow, hdf5, megatron, jsonl, csv, text, files)
}

MOST_SHARDS = 1_000_000


def named(name: object) -> Format:
    if not isinstance(name, str) or name not in FORMATS:
        raise UsageError(f"there is no format {shown(name)}. {nearest(str(name), FORMATS)}")
    found: Format = FORMATS[name]
    return found


def by_suffix(path: str) -> Format | None:
    name = path.lower().rstrip("/")
    if name.endswith(COMPRESSED_SUFFIXES):
        name = name.rpartition(".")[0]
    return next((each for each in FORMATS.values() if name.endswith(each.suffixes)), None)


def by_content(head: bytes) -> Format | None:
    formats = FORMATS.values()
    return next((each for each in formats if each.recognises and each.recognises(head)), None)


def write_format(dest: str, name: str | None) -> Format:
    chosen = named(name) if name is not None else by_suffix(public_name(dest)) or parquet.FORMAT
    if chosen.writer is None:
        writable = listed(each.name for each in FORMATS.values() if each.writer)
        raise UsageError(f"{chosen.name} can be read but not written. Choose from {writable}.")
    return chosen


def check_write_options(
    dest: str = "",
    *,
    format: str | None,
    shards: int | None = None,
    shard_size: int | str | None = None,
    compression: str | None = None,
    compression_level: int | None = None,
    record: str = "auto",
) -> WriteOptions:
    chosen = write_format(dest, format)
    if shards is None:
        shard_size = parse_size(
            "shard_size", DEFAULT_SHARD_SIZE if shard_size is None else shard_size
        )
    elif shard_size is None:
        shards = whole_number("shards", shards, most=MOST_SHARDS)
    else:
        raise UsageError("give shards or shard_size, not both.")

    if compression == "auto":
        suffixes = (".gz", ".tgz") if chosen is webdataset.FORMAT else (".gz",)
        asks_gzip = public_name(dest).lower().endswith(suffixes) and "gzip" in chosen.compressions
        compression = "gzip" if asks_gzip else next(iter(chosen.compressions))
    compression = "none" if compression is None else str(compression).lower()
    one_of(
        f"compression for {chosen.name}", compression, [c or "none" for c in chosen.compressions]
    )
    codec = None if compression == "none" else compression
    if compression_level is not None:
        if not (levels := chosen.compressions[codec]):
            raise UsageError(
                f'compression "{compression}" has no levels. '
                "Choose another compression, or leave compression_level out."
            )
        compression_level = whole_number(
            f"compression_level for {codec}", compression_level, levels[0], levels[-1]
        )

    one_of("record", record, ["auto", "example", "sequence"])
    if record != "auto" and chosen is not tfrecord.FORMAT:
        raise UsageError(f"record applies to TFRecord, and the format is {chosen.name}.")
    return WriteOptions(chosen.name, shards, shard_size, codec, compression_level, record)
