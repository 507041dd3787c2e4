"""Decodes parts of pieces into blocks, or finds them in the cache."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from copy import copy
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from feedmill import _native
from feedmill.columns import meaning, sizes
from feedmill.columns.meaning import Meanings
from feedmill.errors import FeedmillError, listed, warn
from feedmill.formats.contract import SAMPLE, PackingRead
from feedmill.loader.dealing import Counts, Part
from feedmill.loader.eras import Writes
from feedmill.loader.growth import Growth
from feedmill.loader.order import Window
from feedmill.plan.pipeline import Pipeline
from feedmill.runtime import parallel, warning_counts
from feedmill.runtime.caching import once
from feedmill.sources.by_shard import ByShard, Starts, place_of, starts_of, total
from feedmill.sources.file_pieces import rows_of
from feedmill.tensors import blocks
from feedmill.tensors.blocks import BlockPacker, Gathered, Picks, RowBlock, Run

Decoding = Callable[[], list[Run]]
"""Waits for rows that the pool is decoding."""

Defer = Callable[[Callable[[], Any]], Callable[[], Any]]
"""Has some work done once: on the pool, or by whoever first asks for its result."""

Prepare = Callable[[pa.RecordBatch], pa.RecordBatch]

Filled = tuple[_native.Rows, npt.NDArray[np.uint32] | None]
"""A window's rows, and their order."""

Gather = Callable[[npt.NDArray[np.int64], npt.NDArray[np.int64]], Iterator[Any]]
"""Makes batches, given by batch and row where it starts in some windows, and how long it is."""

_PIECES_SAMPLED = 4
_PERMUTATION_BYTES = 4
# One of our own row groups is then one batch.
_LARGE_SCALE = 10
# All its sources together, since each has a piece open.
_SCALE_OF_A_MIX = 80


def skipping(runs: Iterable[Run], skip: int) -> Iterator[Run]:
    """Whole blocks' runs, less the first `skip` rows or tokens, and any run that has none."""
    for run in runs:
        if skip < run.rows:
            yield run._replace(start=skip) if skip else run
        skip = max(0, skip - run.rows)


def _spread(counts: Counts) -> list[int]:
    full, last = np.flatnonzero(counts), _PIECES_SAMPLED - 1
    return sorted({int(full[(len(full) - 1) * i // last]) for i in range(last + 1) if len(full)})


def _without(counts: Sequence[int], later: Sequence[range]) -> Sequence[int]:
    if isinstance(counts, ByShard):
        # It is one dataset, so they are its last.
        return counts.first(later[0].start) if later else counts
    counts = list(counts)
    for pieces in later:
        counts[pieces.start : pieces.stop] = [0] * len(pieces)
    return counts


def _origins(pipeline: Pipeline) -> list[str | None]:
    """Each column's name in the source, if the steps only pick and rename."""
    names: list[str | None] = pipeline.schema.names
    for step in reversed(pipeline.steps):
        names = [
            name and step.origin(name) if step.changes == "columns" else None for name in names
        ]
    return names


class Pieces(ABC):
    """One source's. Their `counts`, and all that is planned from those, are rows or tokens."""

    unit: ClassVar[str]
    together = 1
    """The rows that were balanced as one step, where the rows are packs."""
    names = ""
    """The source's `digest_of_names`."""
    growth = Growth()
    _scale = 1

    def __init__(
        self,
        pipeline: Pipeline,
        counts: Sequence[int],
        prepare: Prepare,
        meanings: Meanings,
        cache: bool,
    ) -> None:
        self.pipeline = pipeline
        self._take(counts)
        self.rows = total(pipeline.counts())
        self.reader_bytes = (4 + len(pipeline.schema)) << 20
        """About what an open piece takes: a batch, and pages of each column."""
        self._prepare = prepare
        self._meanings = meanings
        self._told: Meanings | None = None
        """Those from which `vocab_sizes` came, once it has been asked."""
        self._cache: dict[int, list[Run]] | None = {} if cache else None
        # By piece, so that one which is decoded twice counts once. None after the warning.
        self._warnings: dict[int, warning_counts.WarningCounts] | None = {}
        self._earlier: dict[Writes, Self] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_cache": None if self._cache is None else {}, "_earlier": {}}

    def read_in_large_batches(self, sources: int) -> None:
        """For long rows, which a window keeps as they were read, so the CPU's cache gains none."""
        self._scale = max(1, min(_LARGE_SCALE, _SCALE_OF_A_MIX // sources))
        self.reader_bytes += (self._scale - 1) * sizes.BATCH_BYTES

    def as_of(self, writes: Writes) -> Self:
        """As it was after these writes: the later pieces are empty.

        That is for planning only. The pieces keep their numbers, so this one decodes for it.
        """
        if writes == self.growth.writes:
            return self
        if writes not in self._earlier:
            then = copy(self)
            then._take(_without(self.counts, self.growth.since(writes)))
            then.growth = self.growth.as_of(writes)
            if self.unit == "rows":
                then.together = self.growth.lost_ranks(writes) or self.together
            self._earlier[writes] = then
        return self._earlier[writes]

    def _take(self, counts: Sequence[int]) -> None:
        self.counts, self.size = counts, total(counts)
        vars(self).pop("starts", None)

    @cached_property
    def starts(self) -> Starts:
        """The number of each piece's first row or token, and last, the total."""
        return starts_of(self.counts)

    def sampled(self) -> list[int]:
        """A few pieces with rows, from the first to the last."""
        if not isinstance(counts := self.counts, ByShard):
            return _spread(counts)
        counts.of_shards(shards := _spread(counts.totals))  # All at once.
        return [place_of(counts.shard_starts[shard], self.starts)[0] for shard in shards]

    @property
    @abstractmethod
    def unit_bytes(self) -> int:
        """About what a row or a token takes in a window. The same on every machine."""

    @abstractmethod
    def filling(self, window: Window, defer: Defer) -> Callable[[list[Run]], Any]:
        """What makes this window of its parts' runs. Ask before those are started."""

    @abstractmethod
    def joined(self, windows: Sequence[tuple[Any, int, int]]) -> Gather:
        """Lays stretches of filled windows end to end. They may be any source's of the mix."""

    def meanings(self) -> Meanings:
        if self._told is None:
            self._told = meaning.in_first_rows(self._meanings, lambda: self.pipeline.head(1024))
        return self._told

    def runs(self, piece: int, skip: int) -> Iterator[Run]:
        """A piece's rows from `skip` on. The cache keeps pieces whole, as epochs cut them anew."""
        if self._cache is None:
            yield from self._decoded(piece, skip, self._scale)
            return
        if piece not in self._cache:
            self._cache[piece] = list(self._decoded(piece, 0, self._scale))
        yield from skipping(self._cache[piece], skip)

    def warn_once(self, *, is_whole: bool) -> None:
        """Of what the steps have counted, such as values that a vocabulary lacks.

        If a pass that is not whole has found nothing, a later one may still warn.
        """
        totals = warning_counts.WarningCounts()
        for each in list((self._warnings or {}).values()):
            warning_counts.merge(totals, each)
        if not is_whole and not any(count for count, _ in totals.values()):
            return
        self._warnings = None
        warning_counts.report(totals)
        told, self._meanings = self._told or {}, meaning.confirmed(self._meanings, totals)
        if changed := [name for name in meaning.vocab_sizes(told) if name not in self._meanings]:
            self._told = None
            warn(
                f"a map changed the ids in {listed(changed)} after the first rows, so the size in "
                "vocab_sizes may be wrong.\nGive the embedding table a size of your own."
            )

    def _decoded(self, piece: int, skip: int, scale: int = 1) -> Iterator[Run]:
        """Checks the count, since the whole order was planned from it."""
        left, totals = self.counts[piece] - skip, warning_counts.WarningCounts()
        with closing(self._read(piece, skip, scale)) as runs:
            while True:
                with warning_counts.collected() as found:
                    run = next(runs, None)
                if found and (warnings := self._warnings) is not None:
                    warning_counts.merge(totals, found)
                    warnings[piece] = totals
                if run is None or (left := left - run.rows) < 0:
                    break
                yield run
        if left:
            raise self._miscounted(piece)

    def _read(self, piece: int, skip: int, scale: int) -> Generator[Run, None, None]:
        if all(step.is_quick for step in self.pipeline.steps):
            packed = self.pipeline.on_this_thread(self._pack, piece, skip, scale)
        else:
            packed = self.pipeline.stream(self._pack, range(piece, piece + 1), skip, scale=scale)
        with closing(packed):
            for runs in packed:
                # So that this frame holds none that has been handed on.
                while runs:
                    yield runs.pop(0)

    def _miscounted(self, piece: int) -> FeedmillError:
        return self.pipeline.miscounted(piece)

    @abstractmethod
    def _pack(self, batch: pa.RecordBatch) -> list[Run]: ...


class RowPieces(Pieces):
    unit = "rows"

    def __init__(
        self,
        pipeline: Pipeline,
        packer: BlockPacker,
        prepare: Prepare,
        meanings: Meanings,
        cache: bool,
        is_as_piped: bool,
    ) -> None:
        """`is_as_piped` says that `prepare` changes nothing."""
        super().__init__(pipeline, pipeline.counts(), prepare, meanings, cache)
        self.packer = packer
        self._packing = packer.packing(_origins(pipeline)) if is_as_piped else None
        self.together = pipeline.ranks or 1

    @property
    def unit_bytes(self) -> int:
        return self._row_bytes

    @once
    def _row_bytes(self) -> int:
        """Before narrowing."""
        numbers = self.packer.record_bytes
        if not self.packer.layout.forms or not self.size:
            return numbers + _PERMUTATION_BYTES
        runs = list(parallel.ordered(lambda at: next(self._decoded(at, 0, SAMPLE)), self.sampled()))
        width = numbers + sum(blocks.nbytes(run) // run.rows for run in runs) // len(runs)
        source = self.pipeline.source
        # A piece's first rows may be its shortest. Its size covers them all, but every column too.
        if set(source.schema.names) <= set(self.pipeline.schema.names):
            stored = total(self.pipeline.piece_bytes) // total(rows_of(source.pieces))
            width = max(width, stored)
        return width + _PERMUTATION_BYTES

    def filling(self, window: Window, defer: Defer) -> Callable[[list[Run]], Filled]:
        # It takes one core, so it goes first: last, it would leave the others idle.
        draw = defer(window.permutation)
        return lambda runs: (self.packer.joined(runs), draw())

    def joined(self, windows: Sequence[tuple[Filled, int, int]]) -> Gather:
        rows = [
            np.arange(start, stop) if order is None else order[start:stop]
            for (_, order), start, stop in windows
        ]
        numbers = np.repeat(np.arange(len(rows), dtype=np.int64) << 32, list(map(len, rows)))
        numbers += np.concatenate(rows)
        source = _native.Rows([each for (each, _), _, _ in windows])

        def gather(starts: npt.NDArray[np.int64], _: object) -> Iterator[Gathered]:
            picks = Picks(source, numbers[starts.ravel()], range(starts.size))
            return iter(self.packer.gather([picks], [starts.shape[1]] * len(starts)))

        return gather

    def _decoded(self, piece: int, skip: int, scale: int = 1) -> Iterator[Run]:
        """Past Arrow, as far as the piece's reader can go."""
        pieces, rows = self.pipeline.source.pieces, self.counts[piece]
        if self._packing and isinstance(read := pieces[piece].read, PackingRead):
            with closing(read.pack(self._packing, range(skip, rows))) as packed:
                for some in packed:
                    parallel.check()
                    while some:
                        records, widths, count = some.pop(0)
                        skip += count
                        yield Run(RowBlock(records, widths, ()), 0, count)
            if skip == rows:
                return
        yield from super()._decoded(piece, skip, scale)

    def _pack(self, batch: pa.RecordBatch) -> list[Run]:
        return self.packer.blocks(self._prepare(batch))


class LaneDecoder:
    """Goes on where the last part stopped, so that a piece is read once however it is cut."""

    def __init__(self, pieces: Pieces) -> None:
        self._pieces = pieces
        self._last: tuple[Part, _Cursor, Decoding] | None = None

    def start(self, part: Part, rest: int | None = None) -> Decoding:
        """Parts must come in order. `rest` is all that will still be asked of this piece.

        If those rows take less memory than its reader, they are decoded now, and it is closed.
        """
        pieces, before = self._pieces, None
        if self._last and (self._last[0].piece, self._last[0].stop) == (part.piece, part.start):
            _, cursor, before = self._last
        else:
            cursor = _Cursor(
                pieces.runs(part.piece, part.start), pieces.counts[part.piece] - part.start
            )
        is_over = part.stop == pieces.counts[part.piece] or rest == 0
        if rest is not None and rest * pieces.unit_bytes > pieces.reader_bytes:
            rest = None
        decoding = parallel.later(partial(cursor.take, part.rows, rest, before))
        self._last = None if is_over else (part, cursor, decoding)
        return decoding


class _Cursor:
    def __init__(self, runs: Iterator[Run], left: int) -> None:
        self._runs, self._left = runs, left
        self._ahead: deque[Run] = deque()

    def take(self, rows: int, rest: int | None, before: Decoding | None) -> list[Run]:
        if before:
            before()
        taken = self._next(rows)
        self._left -= rows
        if rest is not None:
            self._ahead = deque(self._next(rest))
        if self._left == (rest or 0):
            # A reader makes its last checks after its last rows.
            next(self._runs, None)
        if rest is not None:
            self._runs = iter(())
        return taken

    def _next(self, rows: int) -> list[Run]:
        taken = []
        while rows:
            run = self._ahead.popleft() if self._ahead else next(self._runs)
            if run.rows > rows:
                self._ahead.appendleft(run._replace(start=run.start + rows))
                run = run._replace(stop=run.start + rows)
            taken.append(run)
            rows -= run.rows
        return taken
