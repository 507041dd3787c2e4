"""The way through the data of a Loader with `steps`, or of a token stream: state version 2."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache, partial
from typing import Any

import numpy as np

from feedmill.columns import meaning
from feedmill.errors import FeedmillError, UsageError, quoted, warn
from feedmill.loader import run_state, run_warnings
from feedmill.loader.budget import shared_out
from feedmill.loader.eras import Era, Timeline, lasting
from feedmill.loader.mix import Mix
from feedmill.loader.mixing import Counts, Mixer, Phase
from feedmill.loader.opening import Sources, naming
from feedmill.loader.order import Order
from feedmill.loader.pieces import Pieces
from feedmill.loader.run_planner import Reading, RunPlanner
from feedmill.loader.settings import Delivery, Member, Ordering, window_bytes
from feedmill.loader.state import Fingerprints, Place
from feedmill.loader.stretches import EpochStretches, RunStretches, Seat
from feedmill.runtime import randomness

_Weights = Mapping[Any, float]


class Runs:
    """One source is a mix of one, whose name is None. Without `steps`, it is a stream's epochs."""

    def __init__(
        self, sources: Sources, delivery: Delivery, steps: int | None, mix: Mix | None
    ) -> None:
        self._pieces, self._delivery, self._steps = sources.pieces, delivery, steps
        self._shuffled = sources.shuffled
        options = sources.tokens and sources.tokens.options
        self._length = options.length if options and options.is_stream and options.length else 1
        self._kind = run_state.Kind(next(iter(self._pieces.values())).unit, bool(steps), bool(mix))
        self._into = mix.into if mix and self._kind.unit == "tokens" else None
        self._weights: _Weights | None = mix.weights if mix else {None: 1.0}
        self._changes: Mapping[int, _Weights] = mix.schedule if mix else {}
        if steps:
            self._check_sizes()
        self._data = {name: Fingerprints(each) for name, each in self._pieces.items()}
        self._mixers: dict[tuple[int, int], tuple[tuple[Phase, ...], Mixer | None]] = {}

    def settings(self, start: Place, ordering: Ordering) -> dict[str, Any]:
        """What else the steps from a place depend on, besides the delivery and the ranks."""
        schedule = self._schedule(self._latest(start, ordering))
        weights = [repr((step, sorted(each.items()))) for step, each in schedule.items()]
        return {"sequence_length": self._length, "weights": meaning.digest(weights)}

    def length(self, ordering: Ordering, rank: int, world_size: int) -> int:
        if self._steps:
            return self._steps
        seat = Seat(rank, world_size, self._delivery.batch_size, ordering.lanes or world_size)
        return self._epoch(Place(), seat)[1].steps

    def settled(self, ordering: Ordering, world_size: int) -> Ordering:
        """A source that is new gets the part of the window that it would have in a fresh run."""
        lanes = ordering.lanes or (1 if _together(self._pieces.values()) > 1 else world_size)
        known = {each.name for each in ordering.members}
        new = sorted((name for name in self._pieces if name not in known), key=str)
        windows = self._windows(ordering.window, lanes) if new else {}
        members = (*ordering.members, *(Member(name, windows[name]) for name in new))
        return ordering._replace(lanes=lanes, members=members)

    def planner(self, ordering: Ordering, start: Place, rank: int, world_size: int) -> RunPlanner:
        assert ordering.lanes
        seat = Seat(rank, world_size, self._delivery.batch_size, ordering.lanes)
        stretches: RunStretches | EpochStretches
        if self._steps:
            phases, steps = self._phases(ordering, start, seat), max(0, self._steps - start.step)
            stretches = RunStretches(phases, len(ordering.members), start.row, seat)
        else:
            phases, stretches = self._epoch(start, seat)
            steps, start = stretches.steps, replace(start, step=-(-start.row // seat.step_rows))
        readings = self._readings(ordering, start)
        return RunPlanner(ordering, start, steps, seat, phases, stretches, readings, self._into)

    def save(self, place: Place, ordering: Ordering) -> dict[str, Any]:
        return run_state.save(place, ordering, self._kind, self._data)

    def load(
        self, saved: Mapping[str, Any], shuffle: bool, ranks: int, is_a_workers: bool
    ) -> tuple[Place, Ordering]:
        """A source that has grown finishes the passes that it has begun, and then takes it all.

        A worker's state has its pass's start, and no worker knows how far the others have come.
        So they cannot agree on what has begun, and keep to the old rows until their pass ends.
        """
        place, ordering = run_state.load(saved, shuffle, self._kind)
        assert ordering.lanes
        members, earlier = list(ordering.members), list(place.earlier)
        cursors = cache(partial(self._cursors, place, ordering))
        windows = cache(partial(self._windows, ordering.window, ordering.lanes))
        for source, (name, window, data) in enumerate(ordering.members):
            if not data or (now := self._pieces.get(name)) is None:
                continue
            anew = "To start this source afresh, give it a new name."
            with naming(name):
                way_out = run_state.AFRESH if name is None else anew
                then = self._data[name].matching(data, way_out)
                timeline = _timeline(place, source, then)
                if any(era.source == source for era in place.earlier):
                    _check_eras(timeline.unfinished(cursors()[source]), then, now, way_out)
            if (then.size, then.together) != (now.size, now.together):
                members[source] = Member(name, windows()[name])
                era = Era(source, then.growth.writes, then.size, window)
                if is_a_workers or (place.row and not self._steps):
                    earlier.append(era)
                elif passes := timeline.begun(cursors()[source]):
                    earlier.append(era._replace(passes=passes))
            elif data.writes != self._data[name].of().writes:
                members[source] = Member(name, window)
        self._warn_of_renaming(ordering.members)
        return replace(place, earlier=tuple(earlier)), ordering._replace(members=tuple(members))

    def stats(self, place: Place, ordering: Ordering) -> dict[str, dict[str, Any]]:
        served = self._cursors(place, ordering).sum(axis=1).tolist()
        sources = {each.name: source for source, each in enumerate(ordering.members)}
        stats = {}
        for name, each in self._pieces.items():
            count, timeline = served[sources[name]], _timeline(place, sources[name], each)
            stats[str(name)] = {each.unit: count, "passes": timeline.passes(count)}
        return stats

    def warn_of_poor_order(self, ordering: Ordering, world_size: int) -> None:
        numbered = self._readings(ordering, Place())
        readings = {ordering.members[source].name: each for source, each in numbered.items()}
        run_warnings.of_mixing({n: each for n, each in readings.items() if n not in self._shuffled})
        run_warnings.of_memory(readings.values(), world_size)
        if self._kind.unit == "tokens":
            run_warnings.of_cuts(readings, self._length)

    def _warn_of_renaming(self, members: Sequence[Member]) -> None:
        known = {each.name for each in members}
        gone = [each for each in members if each.name not in self._pieces]
        for name in (name for name in self._pieces if gone and name not in known):
            for old in (each.name for each in gone if each.data == self._data[name].of()):
                warn(
                    f"source {quoted(str(name))} starts afresh, though it holds the data that the "
                    f"state knows as {quoted(str(old))}.\nTo go on from its place, call it that."
                )

    def _cursors(self, place: Place, ordering: Ordering) -> Counts:
        """What each lane has taken of each source."""
        assert ordering.lanes
        shape = len(ordering.members), ordering.lanes
        if not place.phases:
            return np.zeros(shape, np.int64)
        return self._mixer(*shape, place.phases).cursors(place.row)

    def _mixer(self, sources: int, lanes: int, phases: tuple[Phase, ...]) -> Mixer:
        """Of all the lanes. It is kept, so that stats at every step do not replay a schedule."""
        known, mixer = self._mixers.pop((sources, lanes), ((), None))
        if mixer is None or phases[: len(known)] != known:
            known, mixer = phases[:1], Mixer(sources, np.arange(lanes), lanes, phases[:1])
        for phase in phases[len(known) :]:
            mixer.enter(phase)
        self._mixers = {(sources, lanes): (phases, mixer)}
        return mixer

    def _check_sizes(self) -> None:
        unit, sizes = self._kind.unit, {name: each.size for name, each in self._pieces.items()}
        if not any(sizes.values()):
            raise UsageError(f"there are no {unit} to fill the steps with. Check the source.")
        for weights in self._schedule(self._pieces).values():
            for name in (name for name, weight in weights.items() if weight and not sizes[name]):
                raise UsageError(
                    f"source {quoted(name)} has a weight, and no {unit}.\n"
                    "Check its path and its filters, or give it a weight of 0."
                )

    def _schedule(self, pieces: Mapping[str | None, Pieces]) -> dict[int, _Weights]:
        sizes = {name: float(each.size) for name, each in pieces.items()}
        return {0: self._weights or sizes, **self._changes}

    def _latest(self, start: Place, ordering: Ordering) -> dict[str | None, Pieces]:
        """Each source as its last passes from this place take it."""
        pieces = dict(self._pieces)
        for era in (era for era in start.earlier if not era.passes):
            name = ordering.members[era.source].name
            pieces[name] = pieces[name].as_of(era.writes)
        return pieces

    def _windows(self, rows: int | None, lanes: int) -> dict[str | None, int]:
        """A budget that was given counts rows, of a stream too, and the default one bytes."""
        every = self._pieces.values()
        costs = [
            Fraction(max(1, each.rows), max(1, each.size)) if rows else Fraction(each.unit_bytes)
            for each in every
        ]
        needs = [cost * -(-each.size // lanes) for each, cost in zip(every, costs, strict=True)]
        # Lists are held with room to spare, and each source of a mix also has a piece open.
        is_plain = self._kind.unit == "rows" and not self._kind.is_mix
        shares = shared_out(rows or window_bytes(every, lanes) // (1 if is_plain else 2), needs)
        return {
            name: min(max(1, share // cost), randomness.MOST_PERMUTED)
            for name, share, cost in zip(self._pieces, shares, costs, strict=True)
        }

    def _readings(self, ordering: Ordering, start: Place) -> dict[int, Reading]:
        """By each source's number in the state. Those that have left the mix have none."""
        assert ordering.lanes
        readings, indexes = {}, {name: index for index, name in enumerate(self._pieces)}
        for source, (name, window, _) in enumerate(ordering.members):
            if name in self._pieces:
                seed = ordering.seed
                seed = seed if name is None else randomness.key(seed, "source", name)
                order = Order(ordering.shuffle, seed, ordering.lanes, window)
                timeline = _timeline(start, source, self._pieces[name])
                readings[source] = Reading(self._pieces[name], order, indexes[name], timeline)
        return readings

    def _phases(self, ordering: Ordering, start: Place, seat: Seat) -> list[Phase]:
        """Those that led to `start`, and those that the schedule has to come."""
        phases, pieces = list(start.phases), self._latest(start, ordering)
        together = _together(pieces.values()) if seat.lanes == 1 else 1
        schedule = self._schedule(pieces)
        reached = max(step for step in schedule if step <= start.step)
        for step in sorted(step for step in schedule if step >= reached):
            place = start.row + max(0, step - start.step) * seat.step_rows
            shares = _shares([schedule[step].get(each.name, 0) for each in ordering.members])
            phases = _then(phases, Phase(place, shares, self._length, together))
        return phases

    def _epoch(self, start: Place, seat: Seat) -> tuple[list[Phase], EpochStretches]:
        drop_last = self._delivery.drop_last
        is_alone = seat.world_size == seat.lanes == 1
        spread = None if drop_last or is_alone else (seat.batch_size, seat.world_size)
        phases = _then(list(start.phases), Phase(start.row, (1.0,), self._length, spread=spread))
        tokens = (lasting(start.earlier, 0) or self._pieces[None]).size
        return phases, EpochStretches(phases, tokens, start.row, seat, drop_last)


def _timeline(place: Place, source: int, pieces: Pieces) -> Timeline:
    return Timeline([era for era in place.earlier if era.source == source], pieces.size)


def _check_eras(eras: Iterable[Era], then: Pieces, now: Pieces, afresh: str) -> None:
    """The fingerprint covers their pieces, but not which write added which."""
    for era in eras:
        if not then.growth.includes(era.writes) or now.as_of(era.writes).size != era.size:
            raise FeedmillError(
                f"this state is in a pass over the first {era.size:,} {now.unit}, and no write of "
                f"this data ended there.\nLoad it into a Loader of the same data. {afresh}"
            )


def _together(sources: Iterable[Pieces]) -> int:
    packed_for = {each.together for each in sources if each.size}
    return packed_for.pop() if len(packed_for) == 1 else 1


def _then(phases: list[Phase], phase: Phase) -> list[Phase]:
    """A resume that changes nothing starts no phase, and so gives the batches of no resume."""
    if not phases or not phase.is_like(phases[-1]):
        phases.append(phase)
    return phases


def _shares(weights: list[float]) -> tuple[float, ...]:
    while not weights[-1]:
        weights.pop()
    total = sum(map(Fraction, weights))
    return tuple(float(Fraction(weight) / total) for weight in weights)
