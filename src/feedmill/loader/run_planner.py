"""Fetches what the stretches of a run or a stream name, from each source's windows.

Steps are planned many at a time, since a mix has work to do for each source that they touch.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, starmap
from math import gcd
from typing import Any, NamedTuple

import numpy as np

from feedmill.columns.nested import Offsets, offsets_of
from feedmill.loader.eras import Timeline
from feedmill.loader.feed import Planned
from feedmill.loader.images import Origin
from feedmill.loader.mixing import Phase
from feedmill.loader.order import Epoch, Order
from feedmill.loader.passes import Deal, Passes
from feedmill.loader.pieces import Gather, Pieces
from feedmill.loader.settings import Ordering
from feedmill.loader.state import Place
from feedmill.loader.stretches import EpochStretches, RunStretches, Seat, Span, Stretch
from feedmill.loader.window import Held, Lane, as_read
from feedmill.runtime import parallel

_STRETCH_BYTES = 32 << 20
# A tiny source makes a window of every pass, and each costs far more than its rows.
_MOST_WINDOWS_A_STRETCH = 16
# What the plan holds for each row, and a sequence for each token.
_PLANNED_BYTES, _TOKEN_BYTES = 48, 24


class Reading(NamedTuple):
    """A source, and how it is read."""

    pieces: Pieces
    order: Order
    number: int
    """Its index in the mix as it was given."""
    timeline: Timeline

    def of_pass(self, number: int) -> tuple[Pieces, Order]:
        """What that pass is planned from."""
        if (era := self.timeline.era_of(number)) is None:
            return self.pieces, self.order
        return self.pieces.as_of(era.writes), replace(self.order, window=era.window)

    def deal_of(self, number: int) -> Deal:
        pieces, order = self.of_pass(number)
        return Deal(pieces.counts, as_read(order), pieces.together if order.lanes == 1 else 1)


@dataclass(eq=False)
class _Fetched:
    stretch: Stretch
    held: list[list[Held]]
    """For each of its spans."""
    joined: Callable[[], Gather]


_Rows = tuple[_Fetched, range]
"""Some of a stretch's steps."""


class RunPlanner:
    def __init__(
        self,
        ordering: Ordering,
        start: Place,
        steps: int,
        seat: Seat,
        phases: Sequence[Phase],
        stretches: RunStretches | EpochStretches,
        readings: dict[int, Reading],
        into: str | None,
    ) -> None:
        self.ordering, self.start = ordering, start
        self._steps, self._seat, self._phases = steps, seat, tuple(phases)
        self._starts = [each.start for each in phases]
        self._stretches, self._readings, self._into = stretches, readings, into
        self._numbers = np.zeros(len(ordering.members), np.int64)
        self._numbers[list(readings)] = [each.number for each in readings.values()]
        self._any = next(iter(readings.values())).pieces
        self._widest = max(each.pieces.unit_bytes for each in readings.values())
        is_stream = self._any.unit == "tokens"
        self.row_bytes = phases[-1].length * _TOKEN_BYTES if is_stream else self._widest

    def __len__(self) -> int:
        return self._steps

    def after(self, step: int) -> Place:
        row = self.start.row + (step + 1) * self._seat.step_rows
        phases = self._phases[: bisect_left(self._starts, row)]
        return Place(self.start.epoch, row, self.start.step + step + 1, phases, self.start.earlier)

    def planned(self, steps: range, most: int) -> Iterator[Planned]:
        orders = {source: self._order_of(each) for source, each in self._readings.items()}
        budget = sum(each.order.window for each in self._readings.values())
        lanes: dict[tuple[int, int], Lane] = {}

        def holding(span: Span) -> list[Held]:
            if (lane := lanes.get(span[:2])) is None:
                pieces, order, *_ = self._readings[span.source]
                windows = orders[span.source](span.lane, span.start)
                part = order.window / budget
                lane = lanes[span[:2]] = Lane(pieces, windows, span.start, order.window, part)
            return lane.holding(span.start, span.stop)

        shares = None
        for stretch in self._stretches.of(self._runs_of(steps)):
            if stretch.shares is not shares:
                shares = stretch.shares
                # A source that rests gives up its windows.
                for key in [key for key in lanes if not any(shares[key[1] : key[1] + 1])]:
                    del lanes[key]
            held = list(map(holding, stretch.spans))
            fetched = _Fetched(stretch, held, parallel.later(partial(self._joined, held)))
            own = range(0, len(stretch.starts), steps.step)
            for at in range(0, len(own), most):
                step = stretch.first + (some := own[at : at + most])[0]
                place = self.start.row + step * self._seat.step_rows
                yield Planned(len(some), self.start.step + step, place, (fetched, some))

    def gathered(self, rows: list[_Rows]) -> Iterator[Any]:
        return chain.from_iterable(starmap(self._batches, rows))

    def _batches(self, fetched: _Fetched, steps: range) -> Iterator[Any]:
        stretch, some = fetched.stretch, slice(steps.start, steps.stop, steps.step)
        starts, lengths = map(np.ascontiguousarray, (stretch.starts[some], stretch.lengths[some]))
        batches = fetched.joined()(starts, lengths)
        if not (into := self._into):
            return batches
        return (
            (sequences, others | {into: self._numbers[stretch.sources[at]]})
            for at, (sequences, others) in zip(steps, batches, strict=True)
        )

    def origins(self, rows: _Rows) -> Iterator[Origin]:
        for source, held, slots, picked in _by_window(*rows):
            if (order := held.filled()[1]) is not None:
                picked = order[picked].astype(np.int64)
            reading, window = self._readings[source], held.window
            now = then = window.row_numbers(picked, reading.pieces.starts)
            if (dealt := reading.of_pass(window.epoch)[0]) is not reading.pieces:
                then = window.row_numbers(picked, dealt.starts)
            yield Origin(self.ordering.members[source].name, window.epoch, slots, now, then)

    def files(self, rows: _Rows) -> Iterator[str]:
        """Those of the windows in which the batch's rows start."""
        for source, held, _, _ in _by_window(*rows):
            pieces = self._readings[source].pieces.pipeline.source.pieces
            yield from (pieces[part.piece].name for part in held.window.parts)

    def _order_of(self, reading: Reading) -> Callable[[int, int], Any]:
        """What gives a lane's windows, from the one that holds a row."""
        if isinstance(self._stretches, EpochStretches):
            counts, order, _ = reading.deal_of(self.start.epoch)
            return Epoch(counts, order, self.start.epoch).windows
        return Passes(reading.timeline, reading.order.lanes, reading.deal_of).windows

    def _runs_of(self, steps: range) -> Iterator[range]:
        """Each is in one phase. They start short, so that the first batch waits for no other."""
        seat, wanted, most_of = self._seat, 1, cache(self._most_steps)
        while steps:
            phase = bisect_right(self._starts, self.start.row + steps[0] * seat.step_rows) - 1
            some = steps[: min(wanted, max(1, most_of(phase) // steps.step))]
            for place in self._starts[phase + 1 : phase + 2]:
                some = some[: bisect_left(some, (place - self.start.row) // seat.step_rows)]
            yield range(some[0], some[-1] + 1)
            steps, wanted = steps[len(some) :], 2 * len(some)

    def _most_steps(self, phase: int) -> int:
        seat, (_, shares, length, *_) = self._seat, self._phases[phase]
        served = seat.lanes // gcd(seat.lanes, seat.world_size)
        units = _STRETCH_BYTES / (self._widest + _PLANNED_BYTES / length)
        for source, share in enumerate(shares):
            if share:
                window = self._readings[source].order.window
                units = min(units, _MOST_WINDOWS_A_STRETCH * served * window / share)
        # A rank goes through all the rows of its lanes, also those that it leaves to others.
        return int(units * seat.lanes / (served * seat.step_rows * length))

    def _joined(self, held: list[list[Held]]) -> Gather:
        return self._any.joined([(h.filled(), h.start, h.stop) for each in held for h in each])


def _by_window(fetched: _Fetched, steps: range) -> Iterator[tuple[int, Held, Offsets, Offsets]]:
    """A source and its window, with the batch's rows that start in it, and where."""
    stretch, [at] = fetched.stretch, steps
    spans = zip(stretch.spans, fetched.held, strict=True)
    windows = [(span.source, each) for span, held in spans for each in held]
    firsts = offsets_of([each.stop - each.start for _, each in windows])
    starts = stretch.starts[at]
    found = np.where(stretch.lengths[at] > 0, np.searchsorted(firsts, starts, side="right") - 1, -1)
    for index in np.unique(found[found >= 0]):
        (source, held), slots = windows[index], np.flatnonzero(found == index)
        yield source, held, slots, starts[slots] - firsts[index] + held.start
