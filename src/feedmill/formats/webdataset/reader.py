"""Reads other tools' tars in place: a plain one in pieces, and a compressed one as a stream."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from feedmill import _native
from feedmill.columns import names, sizes
from feedmill.engines import scanning
from feedmill.errors import FeedmillError, RowError, counted, warn
from feedmill.formats.contract import Piece, Scan
from feedmill.formats.inputs import Input
from feedmill.formats.options import ReadOptions
from feedmill.formats.plaintext import values
from feedmill.formats.webdataset import contents, index_cache
from feedmill.formats.webdataset.contents import KEY
from feedmill.formats.webdataset.samples import Content, Samples
from feedmill.formats.webdataset.walk import END, MOST_END_BYTES, Block, TarIndex, index_of
from feedmill.runtime import parallel, progress

_BLOCKS_A_PIECE = sizes.PIECE_BYTES // sizes.BATCH_BYTES
# From this size on, passing over a sample saves more than a call for each member costs.
_LARGE_SAMPLE_BYTES = 16 << 10
# Threads that may walk while others wait for a disk or a store.
_SPARE = 8
_REASONS = (
    "folders",
    "links",
    "devices or other special files",
    'names that start with "."',
    "names with no extension",
    "names such as __meta__",
)
_TABLES = (b"csv", b"tsv", b"jsonl", b"parquet", b"arrow", b"tfrecord", b"tfrecords")


def recognises(head: bytes) -> bool:
    return _native.is_tar_header(head)


def scan(inputs: Sequence[Input], options: ReadOptions, enough: int | None = None) -> list[Scan]:
    if enough is None:
        indexes = _indexes(inputs)
    else:
        indexes = [index_of(each, lambda _: None, enough) for each in inputs]
    pairs = list(zip(inputs, indexes, strict=True))
    _warn_of_oddities([pair for pair in pairs if pair[1].is_whole])
    every = [KEY, *dict.fromkeys(name for index in indexes for name in index.columns)]
    types = options.types.items()
    wanted = {
        name: kind
        for key, kind in types
        for name in ([key] if key in every else names.matching([key], every))
    }
    trimmed = frozenset(name for name, kind in wanted.items() if contents.is_parsed(kind))
    schemas: dict[object, pa.Schema] = {}
    scans = []
    for source, index in pairs:
        largest = {KEY: 0} | {name: most for name, (_, most) in index.columns.items()}
        kinds = tuple((n, contents.read_type(n, largest[n], wanted.get(n))) for n in largest)
        # Most tars share one, which the source then looks at once.
        if (schema := schemas.get(kinds)) is None:
            schema = schemas[kinds] = pa.schema(kinds)
        totals = {name: total for name, (total, _) in index.columns.items()}
        tar = _Tar(source, schema, totals, trimmed)
        scans.append(Scan(schema, tar.pieces(index.blocks)))
    return scans


def warn_of_tables(source: Input, options: ReadOptions) -> None:
    """A tar of CSV files is a sound WebDataset, and seldom meant as one."""
    walk = _native.SampleWalk(0, 0)
    # The scan says what is wrong with a damaged one.
    with suppress(FeedmillError), source.open() as stream:
        walk.advance(stream.read(16 << 10), 0, END)
    if tables := [name for name, _, _ in walk.fields()[:1] if name in _TABLES]:
        warn(
            f"{source.name} is read as a WebDataset, so each {tables[0].decode()} file in it is "
            'one value. Unpack it to read their rows, or say format="webdataset" or --from '
            "webdataset."
        )


def _indexes(inputs: Sequence[Input]) -> list[TarIndex]:
    """Processes that start together each take the tars that no other has, then wait for those."""
    found: dict[Input, TarIndex] = {}
    with progress.bar("Scanning", sum(each.file.size for each in inputs), "bytes") as advance:
        for waits in (False, True):
            if left := [each for each in inputs if each not in found]:
                work = partial(index_cache.shared_index, waits=waits)
                indexes = zip(left, scanning.each(work, left, advance, spare=_SPARE), strict=True)
                found |= {source: index for source, index in indexes if index}
    return [found[each] for each in inputs]


def _warn_of_oddities(pairs: Sequence[tuple[Input, TarIndex]]) -> None:
    kinds, total = [], 0
    for number, reason in enumerate(_REASONS):
        found = [(source, *index.skipped[number]) for source, index in pairs]
        if found := [each for each in found if each[1]]:
            (source, _, first), count = found[0], sum(each[1] for each in found)
            kinds.append(f"{reason}: {count:,}, as {first} in {source.name}")
            total += count
    lines = [f"skipped {counted(total, 'member')}, of no sample: {'; '.join(kinds)}."] * bool(total)
    if gaps := [(source, index.first_gap) for source, index in pairs if index.first_gap >= 0]:
        lines.append(
            f"{gaps[0][0].name} goes on after its archive ends at byte {gaps[0][1]:,}"
            f"{_as_do(len(gaps))}, and all was read. If it is not tars joined end to end, it is "
            "damaged there, and samples are missing."
        )
    if ends := [(s, i.last_zeros) for s, i in pairs if i.last_zeros > MOST_END_BYTES]:
        lines.append(
            f"{ends[0][0].name} ends in {ends[0][1]:,} bytes of zeros{_as_do(len(ends))}. If a "
            "download was stopped, samples are missing, and it needs finishing."
        )
    if ends := [(s, i.stray_bytes) for s, i in pairs if i.stray_bytes]:
        lines.append(
            f"{ends[0][0].name} has {counted(ends[0][1], 'stray byte')} after its archive ends"
            f"{_as_do(len(ends))}, which were not read. If they are not padding, it is damaged "
            "there, and samples are missing."
        )
    if lines:
        warn("\n".join(lines))


def _as_do(count: int) -> str:
    return f" (and likewise {counted(count - 1, 'more tar')})" if count > 1 else ""


@dataclass(frozen=True)
class _Tar:
    source: Input
    schema: pa.Schema
    column_bytes: dict[str, int]
    trimmed: frozenset[str]
    """The columns whose text will be cast, and so must lose the line break that `echo` adds."""

    def pieces(self, blocks: Sequence[Block]) -> list[Piece]:
        """A compressed tar has no way in but its start, and so is one piece."""
        step = max(1, len(blocks)) if self.source.compression else _BLOCKS_A_PIECE
        found, row = [], 0
        for at in range(0, len(blocks), step):
            run = blocks[at : at + step]
            rows, nbytes = sum(b.rows for b in run), sum(b.content_bytes for b in run)
            found.append(Piece(self.source.name, row, rows, nbytes, partial(self._read, run, row)))
            row += rows
        return found

    def _read(
        self, blocks: Sequence[Block], row: int, columns: Sequence[str]
    ) -> Iterator[pa.RecordBatch]:
        source, at = self.source, 0
        wanted = sum(self.column_bytes.get(name, 0) for name in columns)
        is_sparse = 2 * wanted < sum(self.column_bytes.values())
        span = None if source.compression else range(blocks[0].start, blocks[-1].stop)
        with source.open(span) as stream:
            for block in blocks:
                length = block.stop - block.start
                has_large = length >= block.rows * _LARGE_SAMPLE_BYTES
                content: Content
                if source.compression:
                    _pass_over(stream, block.start - at)
                    content, at = stream.read(length), block.stop
                elif source.file.storage.is_local and (
                    length > sizes.BATCH_BYTES or (is_sparse and has_large)
                ):
                    content = stream.fileno()
                else:
                    stream.seek(block.start)
                    content = stream.read_buffer(length)  # type: ignore[attr-defined]
                batch = self._batch(content, block, row, columns)
                del content
                yield batch
                row += block.rows
            # The checksum of a compressed stream comes at its end.
            while source.compression and stream.read(1 << 20):
                parallel.check()

    def _batch(
        self, content: Content, block: Block, row: int, columns: Sequence[str]
    ) -> pa.RecordBatch:
        samples = Samples(self.source, content, block.start, block.stop)
        is_known = samples.fields.keys() <= self.column_bytes.keys()
        if (samples.rows, samples.stop) != (block.rows, block.stop) or not is_known:
            self.source.file.check_unchanged()
            raise FeedmillError(
                f"{self.source.name} has changed since it was scanned, after byte {block.start:,}."
                "\nWait until nothing writes to it, then `touch` or upload it, and read it again."
            )
        arrays = {}
        for name in columns:
            kind = self.schema.field(name).type
            try:
                is_there = name == KEY or name in samples.fields
                arrays[name] = (
                    contents.decoded(samples.members(name), kind, name)
                    if is_there
                    else pa.nulls(samples.rows, kind)
                )
            except RowError as error:
                raise error.at(self.source.name, row + error.row, samples.key(error.row)) from None
            if name in self.trimmed and values.is_string(kind):
                arrays[name] = pc.ascii_trim_whitespace(arrays[name])
        return pa.record_batch(arrays)


def _pass_over(stream: IO[bytes], length: int) -> None:
    while length > 0 and (passed := len(stream.read(min(length, 1 << 20)))):
        length -= passed
