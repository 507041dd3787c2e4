"""The way through the data of a Loader with `steps`, or of a token stream: state version 2."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from feedmill.columns import meaning
from feedmill.errors import UsageError, quoted, warn
from feedmill.loader import run_state, run_warnings
from feedmill.loader.budget import shared_out
from feedmill.loader.mix import Mix
from feedmill.loader.mixing import Mixer, Phase
from feedmill.loader.opening import Sources, naming
from feedmill.loader.order import Order
from feedmill.loader.run_planner import Reading, RunPlanner
from feedmill.loader.settings import WINDOW_BYTES, Delivery, Member, Ordering
from feedmill.loader.state import Fingerprint, Place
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
        sizes = {name: float(each.size) for name, each in self._pieces.items()}
        self._schedule: dict[int, _Weights] = {0: (mix.weights or sizes) if mix else {None: 1.0}}
        self._schedule |= mix.schedule if mix else {}
        if steps:
            self._check_sizes(sizes)
        packed_for = {each.together for each in self._pieces.values() if each.size}
        self._together = packed_for.pop() if len(packed_for) == 1 else 1
        self._fingerprints: dict[str | None, Fingerprint] = {}
        self._mixers: dict[tuple[int, int], tuple[tuple[Phase, ...], Mixer | None]] = {}
        weights = [repr((step, sorted(each.items()))) for step, each in self._schedule.items()]
        self.settings = {"sequence_length": self._length, "weights": meaning.digest(weights)}
        """What else the steps from a place depend on, besides the delivery and the ranks."""

    def length(self, ordering: Ordering, rank: int, world_size: int) -> int:
        if self._steps:
            return self._steps
        seat = Seat(rank, world_size, self._delivery.batch_size, ordering.lanes or world_size)
        return self._epoch(Place(), seat)[1].steps

    def settled(self, ordering: Ordering, world_size: int) -> Ordering:
        """A source that is new gets the part of the window that it would have in a fresh run."""
        lanes = ordering.lanes or (1 if self._together > 1 else world_size)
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
        readings = self._readings(ordering)
        return RunPlanner(ordering, start, steps, seat, phases, stretches, readings, self._into)

    def save(self, place: Place, ordering: Ordering) -> dict[str, Any]:
        return run_state.save(place, ordering, self._kind, self._fingerprint)

    def load(self, saved: Mapping[str, Any], shuffle: bool, ranks: int) -> tuple[Place, Ordering]:
        place, ordering = run_state.load(saved, shuffle, self._kind)
        for name, _, data in ordering.members:
            if data and name in self._pieces:
                anew = "To start this source afresh, give it a new name."
                with naming(name):
                    way_out = run_state.AFRESH if name is None else anew
                    self._fingerprint(name).check(data, self._kind.unit, way_out)
        self._warn_of_renaming(ordering.members)
        return place, ordering

    def stats(self, place: Place, ordering: Ordering) -> dict[str, dict[str, Any]]:
        assert ordering.lanes
        served = dict.fromkeys(self._pieces, 0)
        if place.phases:
            names, lanes = [each.name for each in ordering.members], ordering.lanes
            cursors = self._mixer(len(names), lanes, place.phases).cursors(place.row)
            served = dict(zip(names, cursors.sum(axis=1).tolist(), strict=True))
        return {
            str(name): {each.unit: served[name], "passes": served[name] / max(1, each.size)}
            for name, each in self._pieces.items()
        }

    def warn_of_poor_order(self, ordering: Ordering, world_size: int) -> None:
        readings = {ordering.members[n].name: each for n, each in self._readings(ordering).items()}
        run_warnings.of_mixing({n: each for n, each in readings.items() if n not in self._shuffled})
        run_warnings.of_memory(readings.values(), world_size)
        if self._kind.unit == "tokens":
            run_warnings.of_cuts(readings, self._length)

    def _warn_of_renaming(self, members: Sequence[Member]) -> None:
        known = {each.name for each in members}
        gone = [each for each in members if each.name not in self._pieces]
        for name in (name for name in self._pieces if gone and name not in known):
            for old in (each.name for each in gone if each.data == self._fingerprint(name)):
                warn(
                    f"source {quoted(str(name))} starts afresh, though it holds the data that the "
                    f"state knows as {quoted(str(old))}.\nTo go on from its place, call it that."
                )

    def _mixer(self, sources: int, lanes: int, phases: tuple[Phase, ...]) -> Mixer:
        """Of all the lanes. It is kept, so that stats at every step do not replay a schedule."""
        known, mixer = self._mixers.pop((sources, lanes), ((), None))
        if mixer is None or phases[: len(known)] != known:
            known, mixer = phases[:1], Mixer(sources, np.arange(lanes), lanes, phases[:1])
        for phase in phases[len(known) :]:
            mixer.enter(phase)
        self._mixers = {(sources, lanes): (phases, mixer)}
        return mixer

    def _check_sizes(self, sizes: _Weights) -> None:
        unit = self._kind.unit
        if not any(sizes.values()):
            raise UsageError(f"there are no {unit} to fill the steps with. Check the source.")
        for weights in self._schedule.values():
            for name in (name for name, weight in weights.items() if weight and not sizes[name]):
                raise UsageError(
                    f"source {quoted(name)} has a weight, and no {unit}.\n"
                    "Check its path and its filters, or give it a weight of 0."
                )

    def _fingerprint(self, name: str | None) -> Fingerprint:
        if name not in self._fingerprints:
            self._fingerprints[name] = Fingerprint.of(self._pieces[name])
        return self._fingerprints[name]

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
        shares = shared_out(rows or WINDOW_BYTES // (1 if is_plain else 2), needs)
        return {
            name: min(max(1, share // cost), randomness.MOST_PERMUTED)
            for name, share, cost in zip(self._pieces, shares, costs, strict=True)
        }

    def _readings(self, ordering: Ordering) -> dict[int, Reading]:
        """By each source's number in the state. Those that have left the mix have none."""
        assert ordering.lanes
        readings, indexes = {}, {name: index for index, name in enumerate(self._pieces)}
        for source, (name, window, _) in enumerate(ordering.members):
            if name in self._pieces:
                seed = ordering.seed
                seed = seed if name is None else randomness.key(seed, "source", name)
                order = Order(ordering.shuffle, seed, ordering.lanes, window)
                readings[source] = Reading(self._pieces[name], order, indexes[name])
        return readings

    def _phases(self, ordering: Ordering, start: Place, seat: Seat) -> list[Phase]:
        """Those that led to `start`, and those that the schedule has to come."""
        phases = list(start.phases)
        together = self._together if seat.lanes == 1 else 1
        reached = max(step for step in self._schedule if step <= start.step)
        for step in sorted(step for step in self._schedule if step >= reached):
            place = start.row + max(0, step - start.step) * seat.step_rows
            shares = _shares([self._schedule[step].get(each.name, 0) for each in ordering.members])
            phases = _then(phases, Phase(place, shares, self._length, together))
        return phases

    def _epoch(self, start: Place, seat: Seat) -> tuple[list[Phase], EpochStretches]:
        drop_last = self._delivery.drop_last
        is_alone = seat.world_size == seat.lanes == 1
        spread = None if drop_last or is_alone else (seat.batch_size, seat.world_size)
        phases = _then(list(start.phases), Phase(start.row, (1.0,), self._length, spread=spread))
        return phases, EpochStretches(phases, self._pieces[None].size, start.row, seat, drop_last)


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
