"""What a rank's batches take from each lane and source. Pure functions of counts and phases.

As in order.py, place p is row p // lanes of lane p % lanes, and goes to rank p % world_size.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from math import gcd, prod
from typing import NamedTuple

import numpy as np

from feedmill.loader.mixing import Counts, Mixer, Phase
from feedmill.loader.order import rows_before, shares


class Span(NamedTuple):
    """Rows, or tokens, `start` up to `stop` of those that a lane has of a source."""

    lane: int
    source: int
    start: int
    stop: int


class Stretch(NamedTuple):
    """Some steps in a row. The arrays are by step, and by row of the batch."""

    first: int
    """The first step's number, from the place at which the steps began."""
    shares: tuple[float, ...]
    spans: list[Span]
    starts: Counts
    """Where each begins, in the spans laid end to end."""
    lengths: Counts
    sources: Counts


class Seat(NamedTuple):
    """One rank's part in every step."""

    rank: int
    world_size: int
    batch_size: int
    lanes: int

    @property
    def step_rows(self) -> int:
        return self.batch_size * self.world_size


class RunStretches:
    """The endless steps from place `start`. `phases` go on from the run's beginning."""

    def __init__(self, phases: Sequence[Phase], sources: int, start: int, seat: Seat) -> None:
        self._phases, self._sources, self._start, self._seat = phases, sources, start, seat
        self._apart = gcd(seat.lanes, seat.world_size)
        self._lanes = np.arange(seat.rank % self._apart, seat.lanes, self._apart)

    def of(self, runs_of_steps: Iterator[range]) -> Iterator[Stretch]:
        """They must come in order, and each must be within one phase."""
        size, later = self._seat.step_rows, list(self._phases[:0:-1])
        mixer = Mixer(self._sources, self._lanes, self._seat.lanes, self._phases[:1])
        for steps in runs_of_steps:
            start, stop = (self._start + step * size for step in (steps.start, steps.stop))
            while later and later[-1].start <= start:
                mixer.enter(later.pop())
            yield self._stretch(mixer, range(start, stop))

    def _stretch(self, mixer: Mixer, places: range) -> Stretch:
        seat, before = self._seat, mixer.cursors(places.start)
        taken = mixer.cursors(places.stop) - before
        starts, sources = np.empty((2, len(places) // seat.world_size), np.int64)
        spans: list[Span] = []
        end = 0
        for lane, rows, slots in shares(places, seat.rank, seat.world_size, seat.lanes):
            index, into = lane // self._apart, slice(slots.start, None, slots.step)
            first, counts = before[:, index], taken[:, index]
            drawn, found = mixer.draw(index, rows)
            ends = end + np.cumsum(counts)
            sources[into], starts[into] = drawn, found + (ends - counts - first)[drawn]
            end = int(ends[-1])
            bounds = enumerate(zip(first.tolist(), (first + counts).tolist(), strict=True))
            spans += [Span(lane, source, *each) for source, each in bounds if each[0] < each[1]]
        lengths = np.broadcast_to(np.int64(mixer.phase.length), starts.shape)
        shaped = (each.reshape(-1, seat.batch_size) for each in (starts, lengths, sources))
        step = (places.start - self._start) // seat.step_rows
        return Stretch(step, mixer.phase.shares, spans, *shaped)


class EpochStretches:
    """The steps from place `start` to the end of a stream's epoch, which is in the last phase."""

    def __init__(
        self, phases: Sequence[Phase], tokens: int, start: int, seat: Seat, drop_last: bool
    ) -> None:
        self._start, self._seat = start, seat
        whole = rows_before(tokens, np.arange(seat.lanes), seat.lanes)
        left = whole
        for phase, after in pairwise(phases):
            left = left - _Cutting(phase, left).served(after.start)
        self._cutting, self._before = _Cutting(phases[-1], left), whole - left
        if drop_last:
            self.steps = max(0, self._cutting.first_short_place() - start) // seat.step_rows
        else:
            self.steps = max(0, -((start - self._cutting.end) // seat.step_rows))

    def of(self, runs_of_steps: Iterator[range]) -> Iterator[Stretch]:
        seat = self._seat
        for steps in runs_of_steps:
            first, stop = (
                self._start + step * seat.step_rows for step in (steps.start, steps.stop)
            )
            starts, lengths = np.zeros((2, len(steps) * seat.batch_size), np.int64)
            spans, end = [], 0
            for lane, rows, slots in shares(
                range(first, stop), seat.rank, seat.world_size, seat.lanes
            ):
                found, counts = self._cutting.sequences(lane, rows)
                low, high = int(found.min()), int((found + counts).max())
                into = slice(slots.start, None, slots.step)
                starts[into], lengths[into] = found - low + end, counts
                if low < high:
                    before = int(self._before[lane])
                    spans.append(Span(lane, 0, before + low, before + high))
                    end += high - low
            shaped = (each.reshape(len(steps), -1) for each in (starts, lengths, 0 * starts))
            yield Stretch(steps.start, (1.0,), spans, *shaped)


class _Cutting:
    """Cuts the tokens that the lanes have `left` into sequences, from a phase's start."""

    def __init__(self, phase: Phase, left: Counts) -> None:
        self._phase, self._left, self._lanes = phase, left, np.arange(len(left))
        self._first_rows = self._rows_before(phase.start)
        self._last_rows = cache(self._spread)
        places = self._places(-(-left // phase.length) - 1)[left > 0]
        self.end = int(places.max(initial=phase.start - 1)) + 1
        """The place after the last that a token needs."""

    def first_short_place(self) -> int:
        return int(self._places(self._left // self._phase.length).min())

    def served(self, place: int) -> Counts:
        """Each lane's tokens before this place, which is a step's first."""
        rows = self._rows_before(place) - self._first_rows
        served = np.minimum(rows * (length := self._phase.length), self._left)
        if self._phase.spread:
            # With enough to fill half of each row to come, a lane has not held any back.
            to_come = self._rows_before(self._stop()) - self._first_rows - rows
            for lane in np.flatnonzero(
                2 * (self._left - served) < to_come * max(4, length)
            ).tolist():
                first, lengths = self._last_rows(lane)
                if rows[lane] > first:
                    served[lane] = first * length + lengths[: rows[lane] - first].sum()
        return served

    def sequences(self, lane: int, rows: range) -> tuple[Counts, Counts]:
        """Where each of these rows starts among the lane's tokens, and how many it gets."""
        length, left = self._phase.length, self._left[lane]
        own = np.arange(rows.start, rows.stop, rows.step) - self._first_rows[lane]
        starts = np.minimum(own * length, left)
        lengths = np.minimum(left - starts, length)
        if self._phase.spread:
            first, last = self._last_rows(lane)
            late = slice(bisect_left(own, first), None)
            lengths[late] = last[own[late] - first]
            starts[late] = first * length + (np.cumsum(last) - last)[own[late] - first]
        return starts, lengths

    def _spread(self, lane: int) -> tuple[int, Counts]:
        """The first of a lane's rows that may be short, and the lengths of all from there.

        They are those of the last step or two, if that gives each batch that the lane has a part in
        two tokens, and so a label. A lane that is further behind fills half of each of more steps.
        """
        assert self._phase.spread
        (batch_size, world_size), lanes = self._phase.spread, len(self._left)
        length, left = self._phase.length, int(self._left[lane])
        stride, place = world_size // gcd(lanes, world_size), self._stop()
        total = first = len(range(lane, place, lanes)) - int(self._first_rows[lane])
        batches: list[range] = []
        steps, least = 0, left + 1
        while first and left - first * length < least:
            place -= batch_size * world_size
            stop, first = first, len(range(lane, place, lanes)) - int(self._first_rows[lane])
            batches += (range(row, stop, stride) for row in range(first, stop)[:stride])
            if steps := steps + (first < stop):
                half = -(-(total - first) * length // 2) if steps > 2 else 0
                least = max(half, min(2, length) * len(batches))
        lengths, left = np.zeros(total - first, np.int64), left - first * length
        for done, rows in enumerate(sorted(batches, key=len)):
            share = min(len(rows) * length, -(-left // (len(batches) - done)))
            filled = share - np.arange(len(rows)) * length
            lengths[np.array(rows) - first], left = filled.clip(0, length), left - share
        return first, lengths

    def _stop(self) -> int:
        """The place after the epoch's last step."""
        assert self._phase.spread
        return self.end + (self._phase.start - self.end) % prod(self._phase.spread)

    def _rows_before(self, place: int) -> Counts:
        return rows_before(place, self._lanes, len(self._lanes))

    def _places(self, rows: Counts) -> Counts:
        return (self._first_rows + rows) * len(self._lanes) + self._lanes
