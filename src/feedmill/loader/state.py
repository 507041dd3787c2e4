"""A loader's saved place, and how it tells the data that it was made for."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from feedmill.columns import content, json_text, nested
from feedmill.errors import START_AFRESH, FeedmillError, UsageError, shown
from feedmill.formats.contract import Piece
from feedmill.loader.order import MOST_LANES, Order
from feedmill.loader.pieces import Pieces
from feedmill.runtime import parallel, randomness
from feedmill.runtime.arguments import whole_number
from feedmill.steps.filter import Filter

VERSION = 1

_ROWS_SAMPLED = 64
_COLUMNS_SAMPLED = 16


@dataclass(frozen=True)
class Place:
    epoch: int = 0
    row: int = 0
    """How many of the epoch's rows all the ranks together have been handed."""


@dataclass(frozen=True)
class Fingerprint:
    """Holds no path or time, so that a state follows its dataset to another machine."""

    rows: int
    pieces: str
    """Digests what the order rests on: each piece's row count, the filters, and packed ranks."""
    samples: list[str | None]
    """Digests the first rows of a few pieces. None stands for one that could not be read."""

    @classmethod
    def of(cls, pieces: Pieces) -> "Fingerprint":
        source, steps = pieces.pipeline.source, pieces.pipeline.steps
        # Of a filter, version 1 digests Arrow's own text.
        filters = [
            str(step.condition) if isinstance(step, Filter) else step.record
            for step in steps
            if step.changes == "rows"
        ]
        counts = [rows for rows in pieces.counts if rows]
        names = sorted(json_text.visible(source.schema).names)
        columns = names[:: -(-len(names) // _COLUMNS_SAMPLED)]
        sampled = (source.pieces[piece] for piece in pieces.sampled())
        samples = list(parallel.ordered(partial(_sample, columns), sampled))
        basis = [counts, filters] + [pieces.together] * (pieces.together > 1)
        return cls(sum(counts), _digest([repr(basis).encode()]), samples)

    def check(self, saved: "Fingerprint") -> None:
        pairs = zip(saved.samples, self.samples, strict=False)
        if saved.rows != self.rows:
            how = f"it had {saved.rows:,} rows, and this has {self.rows:,}"
        elif saved.pieces != self.pieces:
            how = "its files, row groups or filters were different"
        elif any(old and new and old != new for old, new in pairs):
            how = "its columns or their values were different"
        else:
            return
        raise FeedmillError(
            f"this state was made for other data: {how}.\nLoad it into a Loader of the same data. "
            + START_AFRESH
        )


def save(place: Place, order: Order, data: Fingerprint) -> dict[str, Any]:
    versions = {"version": VERSION, "generator": randomness.VERSION}
    return {**versions, **asdict(place), **asdict(order), "data": asdict(data)}


def load(state: Mapping[str, Any], shuffle: bool, data: Fingerprint) -> tuple[Place, Order]:
    try:
        if (state["version"], state["generator"]) != (VERSION, randomness.VERSION):
            raise FeedmillError(
                f"this state is of version {shown(state['version'])} with generator "
                f"{shown(state['generator'])}, and this Feedmill reads version {VERSION} with "
                f"generator {randomness.VERSION}.\nUpgrade Feedmill. {START_AFRESH}"
            )
        data.check(Fingerprint(**state["data"]))
        if state["shuffle"] != shuffle:
            raise UsageError(
                f"this state was made with shuffle={state['shuffle']}.\n"
                f"Pass the same. {START_AFRESH}"
            )
        place = Place(
            whole_number("the state's epoch", state["epoch"], least=0),
            whole_number("the state's row", state["row"], least=0, most=data.rows),
        )
        return place, Order(
            shuffle,
            whole_number("the state's seed", state["seed"], least=0),
            whole_number("the state's lanes", state["lanes"], most=MOST_LANES),
            whole_number("the state's window", state["window"]),
        )
    except (KeyError, TypeError, ValueError):
        raise UsageError(
            f"{shown(state)} is not a Loader's state. Pass what state_dict() returned."
        ) from None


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
