"""Text in blocks of whole rows: cut in order, surveyed in parallel, and read again as pieces."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from typing import Any, TypeVar

import pyarrow as pa

from feedmill import _native
from feedmill.columns.sizes import BATCH_BYTES, PIECE_BYTES
from feedmill.engines import scanning
from feedmill.errors import FeedmillError, RowError
from feedmill.formats.contract import Piece, Scan
from feedmill.formats.inputs import Input
from feedmill.formats.options import ReadOptions
from feedmill.formats.plaintext.content import TextContent, content_of
from feedmill.runtime import parallel, progress

R = TypeVar("R")

BLOCK_BYTES = BATCH_BYTES
MOST_ROW_BYTES = 128 << 20

_FILES_A_JOB = 32


@dataclass(frozen=True)
class TextBlock:
    offset: int
    length: int
    first_row: int
    rows: int
    is_plain: bool
    """Arrow can parse it as it stands."""


Parse = Callable[[pa.Buffer, TextBlock, Sequence[str]], Iterable[pa.RecordBatch]]


@dataclass
class TextSurvey:
    """One file's blocks, and the rows that were left out of them."""

    content: TextContent
    options: ReadOptions
    advance: progress.Advance
    enough_rows: int | None
    blocks: list[TextBlock] = field(default_factory=list)
    rows: int = 0
    skipped: int = 0
    first_skipped: tuple[int, str] = (0, "")
    is_whole: bool = False

    def __getstate__(self) -> dict[str, Any]:
        """It travels only once it has run."""
        return {**vars(self), "advance": None}

    def run(
        self,
        start: int,
        whole_rows: Callable[[pa.Buffer], int],
        inspect: Callable[[pa.Buffer, bool], R],
    ) -> Generator[tuple[int, int, R], None, None]:
        """Each block's offset and length, and `inspect(block, is_utf8)`. The caller calls `add`."""

        def work(block: tuple[int, pa.Buffer, bool]) -> tuple[int, int, R]:
            offset, data, is_ascii = block
            return offset, len(data), inspect(data, is_ascii or not _native.count_utf8(data)[1])

        with closing(self._cut(start, whole_rows)) as blocks:
            spread = parallel.ordered if self.enough_rows is None else map
            for offset, length, found in spread(work, blocks):
                yield offset, length, found
                self.advance(length)
                if self.enough_rows is not None and self.rows >= self.enough_rows:
                    return
        self.is_whole = True

    def add(self, offset: int, length: int, rows: int, is_plain: bool) -> None:
        if rows:
            self.blocks.append(TextBlock(offset, length, self.rows, rows, is_plain))
            self.rows += rows

    def fault(self, count: int, offset: int, problem: str, remedy: str) -> None:
        """Raises, or notes `count` skipped rows, of which the first is at `offset`."""
        if self.options.on_error != "skip":
            raise FeedmillError(
                f"{self.content.described(offset, problem)}.\n{remedy}, or leave such rows out "
                'with on_error="skip" or --on-error skip.'
            )
        if not self.skipped:
            self.first_skipped = offset, problem
        self.skipped += count

    def encoding_fault(self, count: int, offset: int) -> None:
        problem = f"this row is not valid {self.content.encoding}"
        self.fault(count, offset, problem, "Name the encoding with encoding= or --encoding")

    def pieces(self, columns: int, parse: Parse) -> list[Piece]:
        """Compressed or recoded text has no way in but its start, and so is one piece."""
        step = PIECE_BYTES // BATCH_BYTES if self.content.is_seekable else len(self.blocks)
        runs = [self.blocks[i : i + step] for i in range(0, len(self.blocks), max(1, step))]
        return [
            Piece(
                self.content.name,
                run[0].first_row,
                sum(block.rows for block in run),
                sum(block.length + 4 * columns * block.rows for block in run),
                partial(_read, self.content, run, parse),
            )
            for run in runs
        ]

    def _cut(
        self, offset: int, whole_rows: Callable[[pa.Buffer], int]
    ) -> Generator[tuple[int, pa.Buffer, bool], None, None]:
        """Each block's offset and bytes, and whether those are known to be ASCII."""
        length = BLOCK_BYTES
        with self.content.open() as read:
            while len(data := read(offset, length)) == length:
                if end := whole_rows(data):
                    yield offset, data[:end], self.content.is_undecided
                    offset, length = offset + end, BLOCK_BYTES
                else:
                    length = longer(self.content, offset, length)
        if len(data):
            yield offset, data, self.content.is_undecided


def longer(content: TextContent, offset: int, length: int) -> int:
    """The next length to try, where `length` bytes from `offset` hold no whole row."""
    if length >= MOST_ROW_BYTES:
        raise content.error(
            offset,
            f"the row that starts here is longer than the limit of {MOST_ROW_BYTES >> 20} MiB.\n"
            "Look for a quote or a bracket that is never closed, or save one row a line.",
        )
    return min(4 * length, MOST_ROW_BYTES)


def whole_lines(data: pa.Buffer) -> int:
    """The length of the lines that have surely ended. A last CR may have an LF still to come."""
    for start in (max(0, len(data) - (16 << 10)), 0):
        tail = bytes(data[start:])
        if end := max(tail.rfind(b"\n"), tail.rfind(b"\r", 0, -1)) + 1:
            return start + end
    return 0


def survey_all(
    inputs: Sequence[Input],
    options: ReadOptions,
    work: Callable[[TextSurvey], R],
    enough_rows: int | None = None,
) -> list[R]:
    """`work` on a new survey of each file. With `enough_rows`, each stops once it has them."""
    is_sized = all(source.compression is None for source in inputs)
    total = sum(source.file.size for source in inputs) if is_sized else None

    def each(sources: Sequence[Input], advance: progress.Advance) -> list[R]:
        found = []
        for source in sources:
            content = content_of(source, options.encoding)
            found.append(work(TextSurvey(content, options, advance, enough_rows)))
            content.is_undecided = False
        return found

    if enough_rows is not None:
        return each(inputs, lambda _: None)
    with progress.bar("Scanning", total, "bytes") as advance:
        groups = scanning.each(each, _in_jobs(inputs), advance)
        return [found for group in groups for found in group]


def sample(
    scan: Callable[..., list[Scan]], source: Input, options: ReadOptions, rows: int
) -> pa.Table:
    """A file's first rows, by a `scan` that stops once it has `enough`."""
    [found] = scan([source], options, enough=rows)
    schema, pieces = found.schema, found.pieces
    batches, left = [], rows
    for batch in (batch for piece in pieces if len(schema) for batch in piece.read(schema.names)):
        batches.append(batch)
        if (left := left - len(batch)) <= 0:
            break
    return pa.Table.from_batches(batches, schema).slice(0, rows)


def _in_jobs(inputs: Sequence[Input]) -> Iterator[list[Input]]:
    job: list[Input] = []
    for source in inputs:
        job.append(source)
        if len(job) == _FILES_A_JOB or source.file.size * _FILES_A_JOB > BLOCK_BYTES:
            yield job
            job = []
    yield job


def _read(
    content: TextContent, blocks: Sequence[TextBlock], parse: Parse, columns: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    def parsed(data: pa.Buffer, block: TextBlock) -> Iterator[pa.RecordBatch]:
        try:
            yield from parse(data, block, columns)
        except RowError as error:
            raise error.at(content.name, block.first_row + error.row) from error.__cause__
        except pa.ArrowInvalid as error:
            # The survey passed these bytes, so they are not what they were.
            raise content.input.damaged(error) from error

    def work(item: tuple[pa.Buffer, TextBlock]) -> Iterator[pa.RecordBatch]:
        # One batch is the rule. Sparse rows make many, which could not all be held at once.
        batches = parsed(*item)
        return chain([*islice(batches, 1)], batches)

    with content.open(range(blocks[0].offset, blocks[-1].offset + blocks[-1].length)) as read:
        items = ((read(block.offset, block.length), block) for block in blocks)
        # Seekable files have many pieces, which are already read side by side.
        spread = map if content.is_seekable or len(blocks) == 1 else parallel.ordered
        for batches in spread(work, items):
            yield from batches
