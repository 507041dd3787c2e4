"""Runs a source's pieces through steps that take a batch at a time, on the pool."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import repeat
from operator import itemgetter
from typing import TypeVar

import numpy as np
import pyarrow as pa

from feedmill.columns import nested, sizes
from feedmill.engines import engine, tasks
from feedmill.engines.engine import THREADS, Engine
from feedmill.errors import FeedmillError, RowError
from feedmill.plan.kept_rows import Kept, KeptRows
from feedmill.plan.route import Chunk, Route, key_column
from feedmill.plan.step import Step
from feedmill.runtime import parallel, warning_counts
from feedmill.runtime.progress import Advance
from feedmill.sources.by_shard import place_of, starts_of, total
from feedmill.sources.file_pieces import bytes_of, rows_of
from feedmill.sources.source import UNCOUNTED, Source

R = TypeVar("R")

# The pool reads about this far into the pieces that follow, so longer ones would use one core.
_LONGEST_FUSED_PIECE = 8 * sizes.PIECE_BYTES
_FEWEST_FUSED = 8


@dataclass(frozen=True, eq=False)
class Pipeline:
    source: Source
    steps: tuple[Step, ...] = ()
    _kept_by_filter: tuple[KeptRows, ...] = ()
    """One for each filter. Pipelines with a common start share theirs."""

    def then(self, step: Step) -> "Pipeline":
        added = [KeptRows(len(self._kept_by_filter) + 1)] if step.changes == "rows" else []
        return Pipeline(self.source, (*self.steps, step), (*self._kept_by_filter, *added))

    @property
    def schema(self) -> pa.Schema:
        return self.steps[-1].schema if self.steps else self.source.schema

    @property
    def has_filters(self) -> bool:
        return bool(self._kept_by_filter)

    @property
    def piece_bytes(self) -> Sequence[int]:
        return bytes_of(self.source.pieces)

    @property
    def ranks(self) -> int | None:
        """If the rows are packs that were balanced across ranks, the number of ranks."""
        return None if self.has_filters else self.source.ranks

    def known_rows(self) -> int | None:
        counts = self._known_counts()
        return None if counts is None else total(counts)

    def counts(self, runner: Engine = THREADS) -> Sequence[int]:
        self.source.count_rows()
        counts = self._known_counts()
        if counts is None:
            planned, rows = tasks.for_counting(self.piece_bytes), total(self._piece_rows)
            self.remember(engine.run(runner, self._count, planned, "counting", rows))
            counts = self._counted
        return counts

    def remember(self, found: Iterable[Mapping[int, Kept]]) -> None:
        """Takes what `stream` found of every piece. A later pass must keep the same rows."""
        if self.has_filters:
            merged = {piece: kept for each in found for piece, kept in each.items()}
            pieces = range(len(self.source.pieces))
            self._kept_by_filter[-1].by_piece[:] = [merged.get(piece, Kept()) for piece in pieces]

    def starts(self, runner: Engine) -> nested.Offsets:
        """The number of each piece's first row after the filters, and last, the total."""
        return nested.offsets_of(np.array(self.counts(runner), np.int64))

    def stream(
        self,
        finish: Callable[[pa.RecordBatch], R],
        pieces: range | None = None,
        skip: int = 0,
        rows: int | None = None,
        *,
        columns: Sequence[str] | None = None,
        found: dict[int, Kept] | None = None,
        scale: int = 1,
    ) -> Generator[R, None, None]:
        """`finish` of each batch of `pieces` that has rows: `rows` of them, after `skip`.

        The steps after the last filter, which may be slow, see no other rows. `found` is filled
        with the rows that each piece kept. Batches may be `scale` times the usual size, or not, as
        suits the number of workers.
        """
        return self.stream_chunks(
            lambda chunk: chunk.run(finish),
            pieces,
            skip,
            rows,
            columns=columns,
            found=found,
            scale=scale,
        )

    def stream_chunks(
        self,
        finish: Callable[[Chunk], R],
        pieces: range | None = None,
        skip: int = 0,
        rows: int | None = None,
        *,
        columns: Sequence[str] | None = None,
        found: dict[int, Kept] | None = None,
        scale: int = 1,
    ) -> Generator[R, None, None]:
        """As `stream`, where `finish` must know where its rows came from."""
        wanted = self.schema.names if columns is None else list(columns)
        early, late = Route(self.steps, wanted, key=self._key).at_last_filter()
        chosen = range(len(self.source.pieces)) if pieces is None else pieces
        while skip and chosen and skip >= (held := self._rows_of(chosen[0])) >= 0:
            chosen, skip = chosen[1:], skip - held

        def finished(chunk: Chunk) -> tuple[R, warning_counts.WarningCounts]:
            return finish(late.apply(chunk)), chunk.warnings

        is_quick = not early.steps and all(step.is_quick for step in late.steps)
        # Only for a task's pieces: others may want the first rows soon, or be of a large dataset.
        is_fused = pieces and is_quick and not skip and self._are_many_and_small(chosen)
        if is_fused and (rows is None or rows == sum(map(self._rows_of, chosen))):
            streams = self._streams(early, chosen, scale)
            return _reported(_fused(lambda each: finished(each[1]), streams))
        chunks = _within(self._kept(early, chosen, found, min(1, scale)), skip, rows)
        return _reported(parallel.ordered(finished, chunks))

    def scan(self, work: Callable[[int, pa.RecordBatch], R]) -> Generator[R, None, None]:
        """As `stream`, before any step. `work` also gets a number that no other batch has."""

        def scanned(each: tuple[int, Chunk]) -> tuple[R, warning_counts.WarningCounts]:
            number, chunk = each
            return chunk.run(partial(work, number)), chunk.warnings

        route, pieces = Route((), self.source.schema.names), self.source.pieces
        streams = (enumerate(route.chunks(piece), i << 32) for i, piece in enumerate(pieces))
        if self._are_many_and_small(range(len(pieces))):
            return _reported(_fused(scanned, streams))
        chunks = parallel.flattened(streams, _weight, sizes.PIECE_BYTES)
        return _reported(parallel.ordered(scanned, chunks))

    def on_this_thread(
        self, finish: Callable[[pa.RecordBatch], R], piece: int, skip: int, scale: int = 1
    ) -> Generator[R, None, None]:
        """As `stream`, for quick steps, which gain more from the CPU's cache than from threads.

        `finish` must take signed integers in any narrower type too. Batches may be `scale` times
        the usual size.
        """
        route = self._narrow_route
        chunks = route.chunks(self.source.pieces[piece], scale)
        for chunk in _within(_until_stopped(chunks), skip, None):
            result = route.apply(chunk).run(finish)
            warning_counts.report(chunk.warnings)
            yield result

    def locate(self, row: int) -> tuple[str, int]:
        """The file and row that the output's row number `row` came from."""
        return self._chunk_of(row).locate(0)

    def fault(self, row: int, problem: str) -> FeedmillError:
        return self._chunk_of(row).fault(RowError(0, problem))

    def _chunk_of(self, row: int) -> Chunk:
        piece, row = place_of(row, starts_of(self.counts()))
        return next(_within(self._kept(self._filter_route, range(piece, piece + 1)), row, 1))

    def miscounted(self, piece: int) -> FeedmillError:
        """Work is planned from the counts, so other rows than were counted would get lost."""
        return FeedmillError(
            f"{self.source.pieces[piece].name}: other rows were kept than when they were counted.\n"
            "Make any map before a filter, a split or a vocab give the same result every time. "
            "Or start again from read(), write the results first, and read them back."
        )

    def head(self, rows: int) -> pa.Table:
        """Reads on this thread, and no further than it must."""
        sample = None if self.has_filters else self.source.peek(rows)
        if sample is None and self.has_filters and self._is_uncounted_stream():
            self.source.count_rows()
        schema = sample.schema if sample and not self.steps else self.schema
        key = key_column((sample or self.source).schema)
        early, late = Route(self.steps, schema.names, key=key).at_last_filter()
        pieces = (sample or self.source).pieces if rows else ()
        kept = (early.apply(chunk) for piece in pieces for chunk in early.chunks(piece))
        with closing(kept):
            made = ((late.apply(each).batch, each.warnings) for each in _within(kept, 0, rows))
            batches = list(_reported(made))
        return pa.Table.from_batches(batches or [nested.empty_batch(schema)], schema)

    @cached_property
    def _key(self) -> str | None:
        return key_column(self.source.schema)

    @cached_property
    def _narrow_route(self) -> Route:
        is_as_read = all(step.changes == "columns" for step in self.steps)
        signed = (each.name for each in self.source.schema if pa.types.is_signed_integer(each.type))
        narrow = frozenset(signed if is_as_read else ())
        return Route(self.steps, self.schema.names, narrow, self._key)

    @property
    def _filter_route(self) -> Route:
        return Route(Route(self.steps, []).at_last_filter()[0].steps, [], key=self._key)

    @property
    def _counted(self) -> list[int]:
        """Each piece's rows after the filters, once a pass has found them."""
        return [kept.rows for kept in self._kept_by_filter[-1].by_piece]

    def _kept(
        self, early: Route, pieces: range, found: dict[int, Kept] | None = None, scale: int = 1
    ) -> Iterator[Chunk]:
        chunks = parallel.flattened(self._streams(early, pieces, scale), _weight, sizes.PIECE_BYTES)
        return self._filtered(early, chunks, found) if early.steps else (each for _, each in chunks)

    def _streams(
        self, route: Route, pieces: range, scale: int
    ) -> Iterator[Iterator[tuple[int, Chunk]]]:
        every = self.source.pieces

        def of_piece(number: int) -> Iterator[tuple[int, Chunk]]:
            # On the pool, since a large dataset asks its store for the piece's shard.
            yield from zip(repeat(number), route.chunks(every[number], scale))

        return map(of_piece, pieces)

    def _are_many_and_small(self, pieces: range) -> bool:
        """Whether workers stay busy with a piece each. Other tasks have the other pieces."""
        enough = 2 * parallel.workers()
        are_many = len(self.source.pieces) >= enough and len(pieces) >= min(enough, _FEWEST_FUSED)
        return are_many and self._largest_piece <= _LONGEST_FUSED_PIECE

    @cached_property
    def _largest_piece(self) -> int:
        return max(self.piece_bytes, default=0)

    def _filtered(
        self, early: Route, chunks: Iterator[tuple[int, Chunk]], found: dict[int, Kept] | None
    ) -> Iterator[Chunk]:
        chunks = parallel.ordered(lambda each: (each[0], early.apply(each[1])), chunks)
        for earlier in self._kept_by_filter:
            if earlier.by_piece:
                chunks = earlier.checked(chunks, self.miscounted)
        for piece, chunk in chunks:
            if found is not None:
                found[piece] = found.get(piece, Kept()).plus(chunk, len(self._kept_by_filter))
            yield chunk

    def _is_uncounted_stream(self) -> bool:
        return any(piece.rows == UNCOUNTED for piece in self.source.pieces[:1])

    def _rows_of(self, piece: int) -> int:
        if self.has_filters:
            kept = self._kept_by_filter[-1].by_piece
            return kept[piece].rows if kept else UNCOUNTED
        return self.source.pieces[piece].rows

    def _known_counts(self) -> Sequence[int] | None:
        if self._is_uncounted_stream():
            return None
        if self.has_filters and self.source.pieces:
            return self._counted or None
        return self._piece_rows

    @property
    def _piece_rows(self) -> Sequence[int]:
        return rows_of(self.source.pieces)

    def _count(self, task: tasks.Task, advance: Advance) -> dict[int, Kept]:
        route = self._filter_route

        def chunks() -> Iterator[tuple[int, Chunk]]:
            for piece in task.pieces:
                for chunk in route.chunks(self.source.pieces[piece]):
                    advance(len(chunk))
                    yield piece, chunk

        found: dict[int, Kept] = {}
        deque(self._filtered(route, chunks(), found), maxlen=0)
        return found


def _weight(numbered: tuple[int, Chunk]) -> int:
    return int(numbered[1].batch.get_total_buffer_size())


def _fused(
    work: Callable[[tuple[int, Chunk]], R], streams: Iterable[Iterator[tuple[int, Chunk]]]
) -> Generator[R, None, None]:
    """The job that decodes a batch works on it too, while it is in the CPU's cache."""
    done = (((work(each), _weight(each)) for each in stream if len(each[1])) for stream in streams)
    with closing(parallel.flattened(done, itemgetter(1), sizes.PIECE_BYTES)) as weighed:
        yield from map(itemgetter(0), weighed)


def _until_stopped(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    for chunk in chunks:
        parallel.check()
        yield chunk


def _within(chunks: Iterable[Chunk], skip: int, rows: int | None) -> Iterator[Chunk]:
    """The chunks that have rows, less the first `skip` rows, and up to `rows` more."""
    for chunk in chunks if rows != 0 else ():
        stop = len(chunk) if rows is None else min(len(chunk), skip + rows)
        if skip < stop:
            yield chunk if stop - skip == len(chunk) else chunk.between(skip, stop)
            if rows is not None and not (rows := rows - (stop - skip)):
                return
        skip = max(0, skip - len(chunk))


def _reported(
    results: Iterable[tuple[R, warning_counts.WarningCounts]],
) -> Generator[R, None, None]:
    """Passes warning counts on to a task as they come, and else warns of them at the end."""
    totals: warning_counts.WarningCounts = {}
    try:
        for result, found in results:
            if warning_counts.is_collecting():
                warning_counts.report(found)
            else:
                warning_counts.merge(totals, found)
            yield result
    finally:
        if isinstance(results, Generator):
            results.close()
    warning_counts.report(totals)
