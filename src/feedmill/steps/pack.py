"""pack: packs fixed runs of rows into whole training steps, and the rest in one last task."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from feedmill.columns import meaning, nested, sizes
from feedmill.columns.meaning import Meanings
from feedmill.columns.nested import Offsets
from feedmill.packing import plan
from feedmill.packing.oversize import check_oversize, fitted
from feedmill.packing.rows import SOURCE_ROWS, PackLayout
from feedmill.packing.sample_buffer import SampleBuffer
from feedmill.packing.samples import MOST, check_capacity
from feedmill.plan.pass_output import PassOutput, spilled_pieces
from feedmill.plan.pipeline import Pipeline
from feedmill.plan.spill import Spilled, spill
from feedmill.plan.step import Step
from feedmill.plan.workspace import Workspace
from feedmill.runtime import parallel, randomness
from feedmill.runtime.arguments import whole_number
from feedmill.runtime.progress import Advance

# Training steps are the more even, the more a run holds. This makes about 1,000 of int32.
_RUN_BYTES_A_TOKEN = 4 << 10
_LEAST_RUN_BYTES = 128 << 20
_MOST_RUN_BYTES = 512 << 20
_SEGMENT_BYTES = 4 << 20


@dataclass(eq=False)
class Pack(Step):
    name, needs_scratch, joins_rows = "pack", True, True

    capacity: Mapping[str, int]
    summed: list[str] = field(init=False)
    seq_lens: str = field(init=False)
    ranks: int
    seed: int
    oversize: str
    version: int = field(init=False)
    generator: int = field(init=False)
    drops_padding: bool = field(init=False, default=False)
    """Recorded, so that packs which were written with their padding are not taken as up to date."""

    def __post_init__(self) -> None:
        self.capacity = check_capacity(self.capacity)
        layout = PackLayout.of(self.input_schema, self.capacity)
        check_oversize(self.oversize, layout)
        self.ranks = whole_number("ranks", self.ranks, most=MOST)
        self.seed = whole_number("seed", self.seed, least=0)
        self.schema, self.summed, self.seq_lens = layout.schema, layout.summed, layout.measured
        self.version, self.generator = plan.version_for(self.capacity), randomness.VERSION
        self.drops_padding = layout.drops_padding
        wanted = self.ranks * max(self.capacity.values()) * _RUN_BYTES_A_TOKEN
        run_bytes = min(max(_LEAST_RUN_BYTES, wanted), _MOST_RUN_BYTES)
        self._packer = _Packer(layout, self.ranks, self.seed, self.oversize, run_bytes)

    def meanings(self, before: Meanings) -> Meanings:
        ids = meaning.without_features(before, before.keys())
        return {name: each for name, each in ids.items() if name not in self.summed}

    def run(self, rows: Pipeline, workspace: Workspace) -> Pipeline:
        packer = self._packer
        starts = rows.starts(workspace.engine)
        pieces = len(starts) - 1
        count = max(1, min(pieces, -(-sum(rows.piece_bytes) // packer.run_bytes)))
        # Each task takes pieces from all over, since a sorted input has few good fits in one place.
        planned = [range(number, pieces, count) for number in range(count)]
        work = partial(packer.pack_pieces, rows, starts)
        files = spill(workspace, work, planned, "packing", int(starts[-1]), heavy="cpu")
        if left := [file for file in files if file.note["packed"] < len(file)]:
            last = workspace.named(f"{workspace.name}-rest")
            files += spill(last, packer.pack_leftovers, [left], "packing the rest", None)
        packed = spilled_pieces([(file, range(file.note["packed"])) for file in files], "the packs")
        return Pipeline(PassOutput(self.schema, packed, packer.ranks))


@dataclass(frozen=True)
class _Packer:
    """A task spills its packs, as many batches as its note says, and then its leftover samples."""

    layout: PackLayout
    ranks: int
    seed: int
    oversize: str
    run_bytes: int

    def pack_pieces(
        self, rows: Pipeline, starts: Offsets, pieces: range, advance: Advance, note: dict[str, Any]
    ) -> Iterator[pa.RecordBatch]:
        samples = self._numbered(rows, starts, pieces, advance)
        return self._runs(samples, pieces.start, note, is_last=pieces.step == 1)

    def pack_leftovers(
        self, files: Sequence[Spilled], advance: Advance, note: dict[str, Any]
    ) -> Iterator[pa.RecordBatch]:
        samples = (batch for file in files for batch in file.read(file.note["packed"], len(file)))
        return self._runs(samples, -1, note, is_last=True)

    def _numbered(
        self, rows: Pipeline, starts: Offsets, pieces: range, advance: Advance
    ) -> Iterator[pa.RecordBatch]:
        def fit(batch: pa.RecordBatch) -> tuple[int, pa.RecordBatch, Offsets]:
            return len(batch), *fitted(self.layout.plain(batch), self.layout, self.oversize)

        mine = np.array(pieces, np.int64)
        running = nested.offsets_of(np.diff(starts)[mine])
        ahead, done = starts[mine] - running[:-1], 0
        for count, batch, origins in rows.stream(fit, pieces):
            first = done + ahead[np.searchsorted(running, done, side="right") - 1]
            yield batch.append_column(SOURCE_ROWS, pa.array(first + origins, pa.int64()))
            done += count
            advance(count)

    def _runs(
        self, samples: Iterable[pa.RecordBatch], task: int, note: dict[str, Any], is_last: bool
    ) -> Iterator[pa.RecordBatch]:
        note["packed"] = 0
        buffer, carried, draw = SampleBuffer(self.layout), 0, task << 32
        for batch in samples:
            # A task is about one run. It may run over by a little, as short runs are less even.
            if buffer.nbytes - carried > self.run_bytes * 5 // 4:
                left = yield from self._packs(buffer, draw, note, whole=False)
                buffer, draw = SampleBuffer(self.layout), draw + 1
                for each in left:
                    buffer.add(each)
                carried = buffer.nbytes
            buffer.add(batch)
        if buffer.nbytes:
            yield from (yield from self._packs(buffer, draw, note, whole=is_last))

    def _packs(
        self, buffer: SampleBuffer, draw: int, note: dict[str, Any], whole: bool
    ) -> Generator[pa.RecordBatch, None, list[pa.RecordBatch]]:
        """Yields the buffer's packs, or unless `whole`, most of its steps. Returns the rest."""
        samples = buffer.samples()
        members, starts = plan.arrays_of(
            plan.Plan(
                samples, self.ranks, self.seed, count_draw=draw, order_draw=draw, whole_steps=whole
            )
        )
        counts = np.diff(starts)
        later = np.zeros(len(counts), np.bool_) if whole else _held_back(counts, self.ranks)
        is_left = np.repeat(later, counts)
        left, members, starts = (
            members[is_left],
            members[~is_left],
            nested.offsets_of(counts[~later]),
        )

        def segment(span: tuple[int, int]) -> pa.RecordBatch:
            own = starts[span[0] : span[1] + 1]
            return self.layout.join(buffer.take(members[own[0] : own[-1]]), own - own[0])

        at_once = max(1, _SEGMENT_BYTES * samples.given // buffer.nbytes)
        for packs in parallel.ordered(segment, pairwise(sizes.cuts(starts, at_once))):
            note["packed"] += 1
            yield packs
        return [buffer.take(left[at : at + at_once]) for at in range(0, len(left), at_once)]


def _held_back(counts: Offsets, ranks: int) -> npt.NDArray[np.bool_]:
    """Which packs wait for later, given each one's samples: those of a short step, and enough
    whole steps that the very last step can be filled by splitting packs."""
    steps, short = divmod(len(counts), ranks)
    splits = (counts[: steps * ranks] - 1).reshape(steps, ranks).sum(axis=1)
    lacking = ranks - 1 - int((counts[steps * ranks :] - 1).sum())
    held = np.zeros(steps, np.bool_)
    if lacking > 0:
        richest = np.argsort(-splits, kind="stable")[: np.count_nonzero(splits)]
        held[richest[: np.searchsorted(np.cumsum(splits[richest]), lacking) + 1]] = True
    return np.concatenate([np.repeat(held, ranks), np.ones(short, np.bool_)])
