"""The pass that finds the first row with each key, and those rows as a source.

Tasks hash the keys, and the driver looks the hashes up in row order. Two bits a row remain: one
says whether the row is kept, and the other goes to a check that a later pass sees the same keys.
"""

import hashlib
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from feedmill import _native
from feedmill.columns import fields, nested, picking, row_hashes
from feedmill.columns.row_hashes import Hashes
from feedmill.engines import tasks
from feedmill.engines.engine import Engine
from feedmill.errors import FeedmillError
from feedmill.formats.contract import Piece, sample_or_usual
from feedmill.plan.kept_rows import Kept
from feedmill.plan.pass_output import PassOutput, renumbered
from feedmill.plan.pipeline import Pipeline
from feedmill.runtime import parallel, progress, warning_counts
from feedmill.runtime.progress import Advance
from feedmill.sources.file_pieces import rows_of

_ROWS_PER_CHECK = 64
# What a row adds to its task's size, so that well-packed rows do not make a huge result.
_BYTES_PER_ROW = 64
# A wave's hashes wait to be looked up. This many waves keep them to a byte a row.
_WAVES = 16
_LEAST_WAVE_ROWS = 1 << 20


class _Marks(NamedTuple):
    """Of one piece."""

    rows: int
    kept: int
    bits: bytes
    checks: bytes

    def is_first(self) -> npt.NDArray[np.bool_]:
        return np.unpackbits(np.frombuffer(self.bits, np.uint8), count=self.rows).view(bool)


@dataclass(frozen=True, eq=False)
class FirstRows:
    rows: Pipeline
    keys: Sequence[fields.Path]
    marks: Sequence[_Marks]
    starts: nested.Offsets

    @classmethod
    def find(cls, rows: Pipeline, keys: Sequence[fields.Path], runner: Engine) -> "FirstRows":
        rows.source.count_rows()
        seen = _native.HashSet(sum(rows_of(rows.source.pieces)))
        marks, filtered = list[_Marks](), []
        with progress.bar("finding duplicates", rows.known_rows()) as advance:
            for wave in _waves(rows, runner):
                done = deque(runner.run(partial(_hash_task, rows, keys), wave, advance, None))
                while done:
                    by_piece, kept = done.popleft()
                    marks += [_marked(hashes, seen) for hashes in by_piece]
                    filtered.append(kept)
        rows.remember(filtered)
        return cls(rows, keys, marks, nested.offsets_of(np.array([m.rows for m in marks], int)))

    @property
    def dropped(self) -> int:
        return sum(each.rows - each.kept for each in self.marks)

    def digest(self) -> str:
        """Differs if any row had another key."""
        digest = hashlib.sha256()
        for each in self.marks:
            digest.update(each.checks)
        return digest.hexdigest()

    def output(self) -> Pipeline:
        pieces = []
        for number, marks in enumerate(self.marks):
            if marks.kept:
                whole = self.rows.source.pieces[number]
                read, origin = partial(self._read, number), partial(self._origin, number)
                nbytes = -(-whole.nbytes * marks.kept // whole.rows)
                pieces.append(Piece(whole.name, 0, marks.kept, nbytes, read, origin))
        kept = [number for number, marks in enumerate(self.marks) if marks.kept]
        added = renumbered(self.rows.source, kept)
        return Pipeline(PassOutput(self.rows.schema, pieces, added=added))

    def _read(self, piece: int, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        is_first, at = self.marks[piece].is_first(), 0
        for batch in self._checked(piece, columns):
            mask, at = is_first[at : at + len(batch)], at + len(batch)
            if mask.any():
                yield batch if mask.all() else picking.where(batch, mask)

    def _checked(self, piece: int, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """A batch waits until all its rows are checked, since its reader may ask for no more."""

        def hashed(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, Hashes]:
            return batch.select(columns), _hashes(self.keys, batch)

        marks, wanted = self.marks[piece], list(dict.fromkeys([*columns, *_columns(self.keys)]))
        waiting: deque[tuple[int, pa.RecordBatch]] = deque()
        unchecked, checked = np.zeros((0, 2), np.uint64), 0
        own, scale = range(piece, piece + 1), sample_or_usual(columns)
        for batch, hashes in self.rows.stream(hashed, own, columns=wanted, scale=scale):
            unchecked = np.concatenate([unchecked, hashes])
            waiting.append((end := checked + len(unchecked), batch))
            ready = (end if end == marks.rows else end - end % _ROWS_PER_CHECK) - checked
            place = checked // _ROWS_PER_CHECK * 8
            if end > marks.rows or not marks.checks.startswith(_checks(unchecked[:ready]), place):
                raise self._changed(piece)
            unchecked, checked = unchecked[ready:], checked + ready
            while waiting and waiting[0][0] <= checked:
                yield waiting.popleft()[1]
        if checked != marks.rows:
            raise self._changed(piece)

    def _origin(self, piece: int, row: int) -> tuple[str, int]:
        within = np.flatnonzero(self.marks[piece].is_first())[row]
        return self.rows.locate(int(self.starts[piece] + within))

    def _changed(self, piece: int) -> FeedmillError:
        return FeedmillError(
            f"{self.rows.source.pieces[piece].name}: the rows are not those that dedup compared.\n"
            "Make sure that the input does not change, and that any map before dedup gives the "
            "same result every time. Or write the results first, and read them back."
        )


def _waves(rows: Pipeline, runner: Engine) -> Iterator[list[tasks.Task]]:
    counts = rows_of(rows.source.pieces)
    sizes = [size + _BYTES_PER_ROW * n for size, n in zip(rows.piece_bytes, counts, strict=True)]
    enough, held = max(_LEAST_WAVE_ROWS, sum(counts) // _WAVES), 0
    wave: list[tasks.Task] = []
    for task in tasks.for_counting(sizes):
        wave.append(task)
        held += sum(counts[piece] for piece in task.pieces)
        if held >= enough and len(wave) >= runner.slots:
            yield wave
            wave, held = [], 0
    yield wave


def _hash_task(
    rows: Pipeline, keys: Sequence[fields.Path], task: tasks.Task, advance: Advance
) -> tuple[list[Hashes], dict[int, Kept]]:
    """Each piece's hashes, and the rows that the filters kept."""
    kept: dict[int, Kept] = {}
    most = [rows.source.pieces[piece].rows for piece in task.pieces]
    found, end = np.empty((sum(most), 2), np.uint64), 0
    # The steps will count their warnings again when the rows are read.
    with warning_counts.collected():
        hashing = partial(_hashes, keys)
        for hashes in rows.stream(hashing, task.pieces, columns=_columns(keys), found=kept):
            if (end := end + len(hashes)) <= len(found):
                found[end - len(hashes) : end] = hashes
            advance(len(hashes))
    counts = [kept.get(piece, Kept()).rows for piece in task.pieces] if rows.has_filters else most
    if end != sum(counts) or end > len(found):
        raise rows.miscounted(task.pieces[0])
    return [found[start:stop] for start, stop in pairwise(nested.offsets_of(counts))], kept


def _columns(keys: Sequence[fields.Path]) -> list[str]:
    return list(dict.fromkeys(path[0] for path in keys))


def _hashes(keys: Sequence[fields.Path], batch: pa.RecordBatch) -> Hashes:
    return row_hashes.of_columns([fields.pick(path[1:], batch.column(path[0])) for path in keys])


def _marked(hashes: Hashes, seen: _native.HashSet) -> _Marks:
    parallel.check()
    seen.add(hashes, is_first := np.empty(len(hashes), bool))
    kept = np.count_nonzero(is_first)
    return _Marks(len(hashes), int(kept), np.packbits(is_first).tobytes(), _checks(hashes))


def _checks(hashes: Hashes) -> bytes:
    """Eight bytes for each run of rows."""
    offsets = np.append(np.arange(0, len(hashes), _ROWS_PER_CHECK), len(hashes))
    return row_hashes.of_runs(hashes, offsets)[:, 0].tobytes()
