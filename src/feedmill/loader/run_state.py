"""Version 2 of the state: a place, and the history from which every source's cursors follow."""

import math
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from feedmill.errors import UsageError
from feedmill.loader import state
from feedmill.loader.eras import Era, lasting
from feedmill.loader.mixing import Phase
from feedmill.loader.settings import Member, Ordering, optional_count
from feedmill.loader.state import Fingerprint, Fingerprints, Place
from feedmill.runtime import randomness
from feedmill.runtime.arguments import whole_number

AFRESH = "To start afresh, load no state."


class Kind(NamedTuple):
    """What a Loader must share with a state, since each way counts its place otherwise."""

    unit: str
    has_steps: bool
    is_mix: bool


def save(
    place: Place, ordering: Ordering, kind: Kind, data: Mapping[str | None, Fingerprints]
) -> dict[str, Any]:
    return state.head(state.RUN_VERSION, place) | {
        "step": place.step if kind.has_steps else None,
        "unit": kind.unit,
        "shuffle": ordering.shuffle,
        "seed": ordering.seed,
        "lanes": ordering.lanes,
        "window": ordering.window,
        "sources": list(_sources(place, ordering, data)),
        "history": [
            each._asdict()
            | {"shares": list(each.shares), "spread": each.spread and list(each.spread)}
            for each in place.phases
        ],
    }


def load(saved: Mapping[str, Any], shuffle: bool, kind: Kind) -> tuple[Place, Ordering]:
    """The caller checks the sources' data."""
    with state.reading(saved, state.RUN_VERSION):
        members = tuple(map(_member, saved["sources"]))
        is_mix = None not in (names := {each.name for each in members})
        _check_kind(Kind(saved["unit"], saved["step"] is not None, is_mix), kind)
        seed, lanes = state.seed_and_lanes(saved, shuffle, AFRESH)
        place = Place(
            _count("epoch", saved["epoch"]),
            _count("row", saved["row"]),
            _count("step", saved["step"] or 0),
            tuple(_phase(each, len(members)) for each in saved["history"]),
            tuple(
                _era(source, each)
                for source, member in enumerate(saved["sources"])
                for each in member.get("earlier", ())
            ),
        )
        starts = [*(each.start for each in place.phases), place.row]
        is_whole = len(names) == len(members) > 0 and not starts[0]
        if not is_whole or any(first >= second for first, second in pairwise(starts)):
            raise ValueError
        window = optional_count("the state's window", saved["window"])
        return place, Ordering(shuffle, seed, lanes, window, members)


def _sources(
    place: Place, ordering: Ordering, data: Mapping[str | None, Fingerprints]
) -> Iterator[dict[str, Any]]:
    for source, (name, window, saved) in enumerate(ordering.members):
        # What lasts to the end is saved as if the source had not grown.
        if era := lasting(place.earlier, source):
            window, saved = era.window, data[name].of(era.writes)
        earlier = [
            {"writes": list(writes), "size": size, "window": own_window, "passes": passes}
            for own, writes, size, own_window, passes in place.earlier
            if own == source and passes
        ]
        entry = {"name": name, "window": window, "data": (saved or data[name].of()).to_json()}
        yield entry | ({"earlier": earlier} if earlier else {})


def _check_kind(saved: Kind, own: Kind) -> None:
    ways = (
        ("of rows", "of a token stream, with sequence_length and without packed"),
        ("without steps", "with steps"),
        ("of one source", "of a mix"),
    )
    for old, new, way in zip(saved, own, ways, strict=True):
        if old != new:
            raise UsageError(
                f"this state was made by a Loader {way[old in (True, 'tokens')]}, and this one "
                f"counts its place in another way.\nMake it such a Loader too. {AFRESH}"
            )


def _member(saved: Mapping[str, Any]) -> Member:
    name, data = saved["name"], Fingerprint.from_json(saved["data"])
    return Member(None if name is None else str(name), _window(saved), data)


def _era(source: int, saved: Mapping[str, Any]) -> Era:
    size, passes = (_count(key, saved[key], 1) for key in ("size", "passes"))
    return Era(source, state.writes_in(saved["writes"]), size, _window(saved), passes)


def _window(saved: Mapping[str, Any]) -> int:
    return whole_number("the state's window", saved["window"], most=randomness.MOST_PERMUTED)


def _phase(saved: Mapping[str, Any], sources: int) -> Phase:
    shares, spread = tuple(map(float, saved["shares"])), None
    if len(shares) > sources or not (min(shares) >= 0 and math.isclose(sum(shares), 1)):
        raise ValueError
    if saved["spread"] is not None:
        batch_size, world_size = (_count("spread", each, 1) for each in saved["spread"])
        spread = batch_size, world_size
    length, together = (_count(key, saved[key], 1) for key in ("length", "together"))
    return Phase(_count("history", saved["start"]), shares, length, together, spread)


def _count(key: str, value: object, least: int = 0) -> int:
    return whole_number(f"the state's {key}", value, least, 2**50)
