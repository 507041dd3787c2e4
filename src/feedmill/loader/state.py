"""A loader's saved place, and how it tells the data that it was made for."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from feedmill.columns import content, json_text, nested
from feedmill.errors import START_AFRESH, FeedmillError, UsageError, shown
from feedmill.formats.contract import Piece
from feedmill.loader.eras import Era, Writes
from feedmill.loader.mixing import Phase
from feedmill.loader.order import MOST_LANES, Order
from feedmill.loader.pieces import Pieces
from feedmill.runtime import parallel, randomness
from feedmill.runtime.arguments import whole_number
from feedmill.sources.by_shard import ByShard
from feedmill.steps.filter import Filter

VERSION = 1
RUN_VERSION = 2
"""Of a Loader with `steps`, or of a token stream. run_state.py has the rest of it."""

_ROWS_SAMPLED = 64
_COLUMNS_SAMPLED = 16


@dataclass(frozen=True)
class Place:
    epoch: int = 0
    row: int = 0
    """How many of the epoch's rows all the ranks together have been handed."""
    step: int = 0
    """How many steps of a run they have taken. A run is all one epoch."""
    phases: tuple[Phase, ...] = ()
    """Those that led here, in a run or a stream."""
    earlier: tuple[Era, ...] = ()
    """The passes that are over fewer rows than there now are, each source's in order."""


@dataclass(frozen=True)
class Fingerprint:
    """Holds no path or time, so that a state follows its dataset to another machine."""

    rows: int
    """Or a stream's tokens."""
    pieces: str
    """Digests what the order rests on: each piece's rows, filters, packed ranks, files' names."""
    samples: list[str | None]
    """Digests the first rows of a few pieces. None stands for one that could not be read."""
    writes: Writes = ()
    """Of each dataset, where one has had several."""

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        return cls(**{**saved, "writes": writes_in(dict(saved).get("writes", ()))})

    def to_json(self) -> dict[str, Any]:
        known = {"rows": self.rows, "pieces": self.pieces, "samples": list(self.samples)}
        return known | ({"writes": list(self.writes)} if self.writes else {})

    @classmethod
    def of(cls, pieces: Pieces) -> "Fingerprint":
        source, steps = pieces.pipeline.source, pieces.pipeline.steps
        # The source digests its `where`, which needs a filter or not by the rows that there are.
        steps = tuple(step for step in steps if not (step.is_of_read and pieces.names))
        # Of a filter, version 1 digests Arrow's own text.
        filters = [
            step.arrow_text if isinstance(step, Filter) else step.record
            for step in steps
            if step.changes == "rows"
        ]
        names = sorted(json_text.visible(source.schema).names)
        columns = names[:: -(-len(names) // _COLUMNS_SAMPLED)]
        sampled = (source.pieces[piece] for piece in pieces.sampled())
        samples = list(parallel.ordered(partial(_sample, columns), sampled))
        basis = [_basis(pieces.counts), filters] + [pieces.together] * (pieces.together > 1)
        basis += [pieces.names] * bool(pieces.names)
        writes = pieces.growth.writes if any(pieces.growth.added) else ()
        return cls(pieces.size, _digest([repr(basis).encode()]), samples, writes)

    def check(self, saved: "Fingerprint", unit: str, afresh: str, is_earlier: bool) -> None:
        pairs = zip(saved.samples, self.samples, strict=False)
        if saved.rows != self.rows:
            how = f"it had {saved.rows:,} {unit}, and this has {self.rows:,}"
            how += " without those that were appended" * is_earlier
        elif saved.pieces != self.pieces:
            how = "its files, row groups or filters were different"
        elif any(old and new and old != new for old, new in pairs):
            how = "its columns or their values were different"
        else:
            return
        raise FeedmillError(
            f"this state was made for other data: {how}.\nLoad it into a Loader of the same data. "
            + afresh
        )


class Fingerprints:
    """One source's, as it is and as it was. Each costs some reads, so it is kept."""

    def __init__(self, pieces: Pieces) -> None:
        self._pieces = pieces
        self._known: dict[Writes, Fingerprint] = {}

    def of(self, writes: Writes | None = None) -> Fingerprint:
        writes = self._pieces.growth.writes if writes is None else writes
        if writes not in self._known:
            self._known[writes] = Fingerprint.of(self._pieces.as_of(writes))
        return self._known[writes]

    def matching(self, saved: Fingerprint, afresh: str) -> Pieces:
        """The source as it was for a state. Only appends may have changed it since."""
        pieces, now = self._pieces, self._pieces.growth.writes
        writes = saved.writes or (1,) * len(now)
        # The same shards may have been copied without their manifest.
        writes = writes if len(writes) == len(now) else now
        pieces.growth.check(writes, afresh)
        self.of(writes).check(saved, pieces.unit, afresh, writes != now)
        return pieces.as_of(writes)


def save(place: Place, order: Order, data: Fingerprint) -> dict[str, Any]:
    return {**head(VERSION, place), **asdict(order), "data": data.to_json()}


def load(
    state: Mapping[str, Any], shuffle: bool, data: Fingerprints
) -> tuple[Place, Order, Pieces]:
    with reading(state, VERSION):
        then = data.matching(Fingerprint.from_json(state["data"]), START_AFRESH)
        seed, lanes = seed_and_lanes(state, shuffle, START_AFRESH)
        place = Place(
            whole_number("the state's epoch", state["epoch"], least=0),
            whole_number("the state's row", state["row"], least=0, most=then.size),
        )
        window = whole_number("the state's window", state["window"])
        return place, Order(shuffle, seed, lanes, window), then


def head(version: int, place: Place) -> dict[str, Any]:
    versions = {"version": version, "generator": randomness.VERSION}
    return {**versions, "epoch": place.epoch, "row": place.row}


@contextmanager
def reading(state: Mapping[str, Any], version: int) -> Iterator[None]:
    """Checks the versions, and explains a state that lacks what the block takes from it."""
    try:
        found = RUN_VERSION if "history" in state else VERSION
        if (state["version"], state["generator"]) != (found, randomness.VERSION):
            raise FeedmillError(
                f"this state is of version {shown(state['version'])} with generator "
                f"{shown(state['generator'])}, and this Feedmill reads such a state in version "
                f"{found} with generator {randomness.VERSION}.\nUpgrade Feedmill. {START_AFRESH}"
            )
        if found != version:
            raise UsageError(
                f"this state was made {'without' if found == VERSION else 'with'} steps or a token "
                "stream, which count their place in another way.\nPass steps and sequence_length "
                "as they were: set or unset. To start afresh, load no state."
            )
        yield
    except (KeyError, TypeError, ValueError):
        raise UsageError(
            f"{shown(state)} is not a Loader's state. Pass what state_dict() returned."
        ) from None


def seed_and_lanes(state: Mapping[str, Any], shuffle: bool, afresh: str) -> tuple[int, int]:
    if state["shuffle"] != shuffle:
        raise UsageError(
            f"this state was made with shuffle={state['shuffle']}.\nPass the same. {afresh}"
        )
    return (
        whole_number("the state's seed", state["seed"], least=0),
        whole_number("the state's lanes", state["lanes"], most=MOST_LANES),
    )


def writes_in(saved: Iterable[object]) -> Writes:
    return tuple(whole_number("the state's writes", each) for each in saved)


def _basis(counts: Sequence[int]) -> object:
    if not isinstance(counts, ByShard):
        return [rows for rows in counts if rows]
    full = counts.totals > 0
    shards = counts.totals[full], np.diff(counts.firsts)[full]
    return _digest(each.astype("<i8").tobytes() for each in shards)


def _sample(columns: list[str], piece: Piece) -> str | None:
    batches: list[pa.RecordBatch] = []
    try:
        for batch in piece.read(columns):
            batches.append(batch)
            if sum(map(len, batches)) >= _ROWS_SAMPLED:
                break
    except FeedmillError:
        # Reading it for a batch will raise this. Until then, a checkpoint must still be possible.
        return None
    table = pa.Table.from_batches(batches).slice(0, _ROWS_SAMPLED)
    return _digest(
        part
        for name in columns
        for part in (name.encode(), *content.parts(table[name].combine_chunks(), _flat_parts))
    )


def _flat_parts(array: pa.Array) -> Iterator[content.Part]:
    if nested.is_text(array.type) or nested.is_binary(array.type):
        yield from array.cast(pa.large_binary()).to_pylist()
    elif not pa.types.is_union(array.type):
        yield content.of_fixed_width(array)


def _digest(parts: Iterable[content.Part]) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for part in parts:
        digest.update(len(part).to_bytes(8, "little") + part)
    return digest.hexdigest()
