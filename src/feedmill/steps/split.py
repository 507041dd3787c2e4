"""split: gives each row a part, by a random draw of its key or else of its number."""

import math
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from feedmill.columns import names, nested, picking
from feedmill.engines import engine, tasks
from feedmill.engines.engine import Engine
from feedmill.errors import RowError, UsageError, how_to_set, quoted, shown
from feedmill.formats.contract import Piece
from feedmill.plan import spill
from feedmill.plan.pass_output import PassOutput
from feedmill.plan.pipeline import Pipeline
from feedmill.plan.plan import Plan
from feedmill.plan.step import UNRECORDED, Step
from feedmill.plan.workspace import Workspace
from feedmill.runtime import randomness, warning_counts
from feedmill.runtime.arguments import by_column, whole_number
from feedmill.runtime.progress import Advance
from feedmill.steps import hash as hashing
from feedmill.storage import temporary

Parts = npt.NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class _Rule:
    bounds: npt.NDArray[np.uint64]
    """The draws at which the second and later parts begin."""
    key: int
    by: Sequence[str]

    def by_number(self, first: int, count: int) -> Parts:
        numbers = np.arange(first, first + count, dtype=np.uint64)
        return np.searchsorted(self.bounds, randomness.draws(self.key, numbers), side="right")

    def by_key(self, batch: pa.RecordBatch) -> Parts:
        draws = np.zeros(len(batch), np.uint64)
        for name in self.by:
            hashes = hashing.hash_values(hashing.ALL_BUCKETS, _as_key(batch.column(name)))
            if hashes.null_count:
                raise RowError(
                    int(np.argmax(hashes.is_null())),
                    f"column {quoted(name)} is null, so the row has no key to be split by.\n"
                    f"Fill it with {how_to_set('fill_null', name, 'VALUE')}, or filter it out.",
                )
            draws = randomness.draws(self.key, draws + hashes.to_numpy().view(np.uint64))
        return np.searchsorted(self.bounds, draws, side="right")


def _as_key(array: pa.Array) -> pa.Array:
    is_date = pa.types.is_date(nested.unwrapped_type(array.type))
    return nested.unwrapped(array).cast(pa.string()) if is_date else array


def split(
    plan: Plan, shares: Mapping[str, float], by: names.Names | None, seed: int, *, set_aside: bool
) -> dict[str, "Split"]:
    """A step for each part. `set_aside` is for a caller that will read them all, in order."""
    fractions = _checked(shares)
    keys = [] if by is None else names.match([by], plan.schema.names)
    if by is not None and not keys:
        raise UsageError("by is empty. Name a column, or leave it out to split by row.")
    seed = whole_number("seed", seed, least=0)
    depth, shared = sum(step.name == Split.name for step in plan.steps), _Shared(set_aside)
    return {n: Split(plan.schema, fractions, keys, seed, n, depth, shared) for n in fractions}


def _checked(shares: object) -> dict[str, float]:
    if not isinstance(shares, Mapping) or not shares:
        raise UsageError('split takes shares such as {"train": 0.9, "val": 0.1}.')
    given = by_column("split", shares)
    for name, share in given.items():
        if isinstance(share, bool) or not isinstance(share, Real) or not 0 < float(share) <= 1:
            raise UsageError(
                f"the share of {quoted(name)} must be above 0 and at most 1, not {shown(share)}."
            )
    if abs((total := math.fsum(given.values())) - 1) > 1e-6:
        raise UsageError(
            f"the shares add up to {total:g}. Make them add up to 1, so that every row has a part."
        )
    return {name: float(share) for name, share in given.items()}


def _check_key(name: str, kind: pa.DataType) -> None:
    plain = nested.unwrapped_type(kind)
    if nested.is_list(plain) or not (pa.types.is_date(plain) or hashing.is_hashable(plain)):
        raise UsageError(
            f"column {quoted(name)} is {kind}, and a key must be a string, an integer or a date.\n"
            f"Cast it first, with {how_to_set('cast', name, 'string')}, or split by another."
        )


class _Shared:
    """What the parts of one split learn for each other."""

    def __init__(self, set_aside: bool = False) -> None:
        self._set_aside = set_aside
        self.last: _Divided | None = None

    def divided(self, rows: Pipeline, rule: _Rule, runner: Engine) -> "_Divided":
        if self.last is None or self.last.rows is not rows:
            starts = rows.starts(runner)
            divided = _Divided(rows, rule, starts, _Aside() if self._set_aside else None)
            planned = tasks.for_counting(rows.piece_bytes)
            with warning_counts.collected():
                counts = engine.run(runner, divided.count, planned, "splitting", int(starts[-1]))
            self.last = replace(divided, counts=[each for task in counts for each in task])
        return self.last


@dataclass(eq=False)
class Split(Step):
    """One part. It needs a pass, since a row's part may depend on its number."""

    name, changes, needs_pass = "split", "rows", True

    shares: dict[str, float]
    by: list[str]
    seed: int
    generator: int = field(init=False)
    part: str
    depth: int = 0
    """The earlier splits in the plan, whose draws this one must not repeat."""
    shared: _Shared = field(default_factory=_Shared, metadata=UNRECORDED)

    def __post_init__(self) -> None:
        self.schema, self.generator = self.input_schema, randomness.VERSION
        for name in self.by:
            _check_key(name, self.schema.field(name).type)
        ends = [math.fsum([*self.shares.values()][:count]) for count in range(1, len(self.shares))]
        bounds = np.array([min(int(end * 2**64), 2**64 - 1) for end in ends], np.uint64)
        self._rule = _Rule(bounds, randomness.key(self.seed, "split", self.depth), self.by)

    @property
    def needs_count(self) -> bool:
        return bool(self.by) and self.shared.last is None

    def inputs_for(self, wanted: list[str]) -> list[str]:
        return list(dict.fromkeys(wanted + self.by))

    def run(self, rows: Pipeline, workspace: Workspace) -> Pipeline:
        divided = self.shared.divided(rows, self._rule, workspace.engine)
        part = list(self.shares).index(self.part)
        pieces = []
        for number, (whole, counts) in enumerate(
            zip(rows.source.pieces, divided.counts, strict=True)
        ):
            if count := counts[part]:
                read = partial(divided.read, number, part)
                origin = partial(divided.origin, number, part)
                nbytes = -(-whole.nbytes * count // whole.rows)
                pieces.append(Piece(whole.name, 0, count, nbytes, read, origin))
        return Pipeline(PassOutput(self.schema, pieces))


@dataclass(frozen=True, eq=False)
class _Divided:
    rows: Pipeline
    rule: _Rule
    starts: nested.Offsets
    aside: "_Aside | None"
    counts: Sequence[Sequence[int]] = field(default_factory=list)
    """Each piece's rows in each part."""

    def count(self, task: tasks.Task, advance: Advance) -> list[list[int]]:
        found = []
        for piece in task.pieces:
            counts = np.zeros(len(self.rule.bounds) + 1, np.int64)
            for parts in self._parts(piece):
                counts += np.bincount(parts, minlength=len(counts))
                advance(len(parts))
            found.append(counts.tolist())
        return found

    def read(self, piece: int, part: int, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        if self.aside and (kept := self.aside.batches(piece, part)) is not None:
            yield from (batch.select(columns) for batch in kept)
            return
        is_whole = part == 0 and len(columns) == len(self.rows.schema)
        aside = self.aside if is_whole else None
        later = range(1, len(self.rule.bounds) + 1)
        places: dict[int, list[tuple[int, int] | None]] = {other: [] for other in later}
        rows = 0
        for batch, parts in self._batches(piece, columns):
            for other in later if aside else ():
                places[other].append(
                    aside.put(picking.where(batch, parts == other)) if aside else None
                )
            mine = picking.where(batch.select(columns), parts == part)
            rows += len(mine)
            if rows > self.counts[piece][part]:
                break
            if len(mine):
                yield mine
        if rows != self.counts[piece][part]:
            raise self.rows.miscounted(piece)
        if aside:
            aside.keep(piece, places)

    def origin(self, piece: int, part: int, row: int) -> tuple[str, int]:
        rows = np.flatnonzero(np.concatenate(list(self._parts(piece))) == part)
        return self.rows.locate(int(self.starts[piece] + rows[row]))

    def _parts(self, piece: int) -> Iterator[Parts]:
        if self.rule.by:
            return self.rows.stream(self.rule.by_key, range(piece, piece + 1), columns=self.rule.by)
        first, end, step = int(self.starts[piece]), int(self.starts[piece + 1]), 1 << 16
        return (self.rule.by_number(at, min(step, end - at)) for at in range(first, end, step))

    def _batches(
        self, piece: int, columns: Sequence[str]
    ) -> Iterator[tuple[pa.RecordBatch, Parts]]:
        wanted = list(dict.fromkeys([*columns, *self.rule.by]))
        first = int(self.starts[piece])
        for batch in self.rows.stream(lambda each: each, range(piece, piece + 1), columns=wanted):
            is_keyed = bool(self.rule.by)
            yield (
                batch,
                self.rule.by_key(batch) if is_keyed else self.rule.by_number(first, len(batch)),
            )
            first += len(batch)


class _Aside:
    """The other parts' rows, kept while the first part is read, so that the input is read once.

    It is only a cache: where it has no room, or in another process, a part reads the input.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._file = temporary.unnamed_file()
        self._size = 0
        self._places: dict[tuple[int, int], list[tuple[int, int]]] = {}

    def __reduce__(self) -> tuple[type[bool], tuple[()]]:
        """Another process gets False in its place."""
        return bool, ()

    def put(self, batch: pa.RecordBatch) -> tuple[int, int] | None:
        # Dictionaries stay whole, or the shards would differ from those made from the input.
        content = spill.encode(batch, trim=False)
        with suppress(OSError):
            with self._lock:
                descriptor = self._file.fileno()
                start, self._size = self._size, self._size + content.size
            if os.pwrite(descriptor, content, start) == content.size:
                return start, content.size
        return None

    def keep(self, piece: int, places: Mapping[int, Sequence[tuple[int, int] | None]]) -> None:
        for part, found in places.items():
            if None not in found:
                self._places[piece, part] = [place for place in found if place]

    def batches(self, piece: int, part: int) -> Iterator[pa.RecordBatch] | None:
        if (piece, part) not in self._places:
            return None
        return filter(len, map(self._read, self._places[piece, part]))

    def _read(self, place: tuple[int, int]) -> pa.RecordBatch:
        start, size = place
        return spill.decode(os.pread(self._file.fileno(), size, start))
