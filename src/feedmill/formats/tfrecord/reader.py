"""Opens TFRecord files as pieces: other tools' after a scan, and our own from the manifest."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from feedmill.columns import sizes
from feedmill.errors import FeedmillError, counted, warn
from feedmill.formats.byte_rows import StoredBlock, stored_blocks
from feedmill.formats.contract import BlockSizes, Piece, Scan, Stored
from feedmill.formats.inputs import Input
from feedmill.formats.options import ReadOptions
from feedmill.formats.tfrecord.content import RecordContent, Region
from feedmill.formats.tfrecord.damage import RecordPlace, skipped
from feedmill.formats.tfrecord.decoder import Columns
from feedmill.formats.tfrecord.inference import infer_columns
from feedmill.formats.tfrecord.layout import lay_out
from feedmill.formats.tfrecord.survey import RecordSurvey, survey
from feedmill.formats.tfrecord.walk import UNLIMITED, RecordRun, RecordWalk
from feedmill.runtime import parallel
from feedmill.storage import StoreError
from feedmill.storage.identical import Identical

_SAMPLE_BYTES = 256 << 10


def scan(inputs: Sequence[Input], options: ReadOptions) -> list[Scan]:
    regions = [Region(each) for each in inputs]
    found = survey(regions, raw=options.record == "raw", skip=options.on_error == "skip")
    columns = infer_columns(found.keys, options)
    if found.damages:
        warn(skipped(found.damages, found.rows))
    return [Scan(columns.schema, _pieces(columns, found, [region])) for region in regions]


def sample(source: Input, options: ReadOptions, rows: int) -> pa.Table:
    region, skip = Region(source), options.on_error == "skip"
    walk = RecordWalk(region, 0, raw=options.record == "raw", skip=skip)
    with region.open(_SAMPLE_BYTES) as content:
        walk.advance(content, rows=rows)
        runs, damages = list(walk.runs), list(walk.damages)
        # A few more records give truer types. Damage among them is not the caller's concern.
        walk.advance(content, _SAMPLE_BYTES)
        walk.damages = damages
    found = RecordSurvey()
    found.add(region, [walk.found()], skip=skip)
    columns = infer_columns(found.keys, options)
    count = sum(run.rows for run in runs)
    if damages:
        warn(skipped(damages, count))
    if not columns.schema.names:
        return pa.table({"": pa.nulls(count)}).select([])
    batches = _read_runs(columns, region, runs, columns.schema.names)
    return pa.Table.from_batches(batches, columns.schema)


def open_shard(shard: Input, stored: Stored) -> list[Piece]:
    columns = _stored_columns(stored)
    return [
        block.piece(piece_bytes(stored, block.sizes), partial(_read_block, columns, block))
        for block in stored_blocks(shard, stored)
    ]


def piece_bytes(stored: Stored, blocks: BlockSizes) -> Any:
    return _decoded_bytes(_stored_columns(stored), blocks.rows, blocks.raw_bytes)


def salvage(shards: Sequence[tuple[Input, Stored]]) -> list[Scan]:
    """What is sound of our own shards. Inflating starts afresh at each block."""
    regions = [
        [*map(_region, stored_blocks(shard, stored))] if shard.compression else [Region(shard)]
        for shard, stored in shards
    ]
    found = survey([region for each in regions for region in each], raw=True, skip=True)
    lost = sum(stored.rows for _, stored in shards) - found.rows
    if found.damages:
        warn(skipped(found.damages, found.rows, max(0, lost)))
    elif lost:
        warn(f"found {counted(found.rows, 'record')}, and the manifest says {found.rows + lost:,}.")
    return [
        Scan(stored.schema, _pieces(_stored_columns(stored), found, each))
        for (_, stored), each in zip(shards, regions, strict=True)
    ]


def _stored_columns(stored: Stored) -> Columns:
    # Equal schemas may still name their lists' items apart.
    return _laid_out(Identical(stored.schema), stored.settings.get("record", "auto"))


@lru_cache(maxsize=8)
def _laid_out(key: Identical, record: str) -> Columns:
    return Columns.laid_out(key.value, lay_out(key.value, record))


def _region(block: StoredBlock) -> Region:
    stored = range(block.offset, block.offset + max(0, block.length))
    return Region(block.input, stored, block.first_row)


def _read_block(
    columns: Columns, block: StoredBlock, names: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    if block.input.compression:
        start = RecordPlace(_region(block), block.first_row, 0)
    else:
        start = RecordPlace(Region(block.input), block.first_row, block.offset)
    decoder = columns.decoder(names)
    try:
        frames = memoryview(block.read()).cast("B")
    except StoreError:
        raise
    except FeedmillError:
        # The records' own checksums can mostly tell which of them is at fault.
        for _ in decoder.batches(_unchecked(block, start.region), block.rows, start):
            pass
        raise
    return decoder.batches(frames, block.rows, start, is_checked=block.file.has_spans)


def _unchecked(block: StoredBlock, region: Region) -> memoryview:
    if not region.is_stream:
        return memoryview(block.input.file.read(block.offset, block.length)).cast("B")
    with region.open() as content:
        frames = content.view(0, UNLIMITED)
        is_broken = content.pass_break() is not None
    if is_broken:
        survey([region], raw=True, skip=False)
    return frames


def _pieces(columns: Columns, found: RecordSurvey, regions: Sequence[Region]) -> list[Piece]:
    """The regions are those of one file."""
    pieces, row = [], 0
    for region in regions:
        for runs in _grouped(found.runs[region], whole=region.is_stream):
            rows = sum(run.rows for run in runs)
            nbytes = int(_decoded_bytes(columns, rows, sum(run.nbytes for run in runs)))
            read = partial(_read_runs, columns, region, runs)
            pieces.append(Piece(region.input.name, row, rows, nbytes, read))
            row += rows
    return pieces


def _grouped(runs: Sequence[RecordRun], *, whole: bool) -> list[list[RecordRun]]:
    groups: dict[int, list[RecordRun]] = {}
    for run in runs:
        groups.setdefault(0 if whole else run.offset // sizes.PIECE_BYTES, []).append(run)
    return list(groups.values())


def _decoded_bytes(columns: Columns, rows: Any, record_bytes: Any) -> Any:
    """Keys and frames go, and varints grow, so the records' own size is a fair guess."""
    return np.maximum(record_bytes, 4 * rows * len(columns.features))


def _read_runs(
    columns: Columns, region: Region, runs: Sequence[RecordRun], names: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    """Those that a scan found. Their checksums are checked again."""
    decoder = columns.decoder(names)

    def decode(frames: memoryview, run: RecordRun) -> Iterator[pa.RecordBatch]:
        return decoder.batches(frames, run.rows, RecordPlace(region, run.first_record, run.offset))

    with region.open() as content:
        streams = (decode(_frames(content, run), run) for run in runs)
        if region.is_stream and len(runs) != 1:
            # One thread inflates while the pool decodes.
            weigh = pa.RecordBatch.get_total_buffer_size
            yield from parallel.flattened(streams, weigh, sizes.PIECE_BYTES)
        else:
            for stream in streams:
                yield from stream


def _frames(content: RecordContent, run: RecordRun) -> memoryview:
    while len(frames := content.view(run.offset, run.nbytes)) < run.nbytes:
        if not content.pass_break():
            break
    return frames[: run.nbytes]
