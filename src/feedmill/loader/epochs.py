"""A plain Loader's way through its rows: epoch after epoch, with a state of version 1."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from feedmill.errors import warn
from feedmill.loader import settings, state
from feedmill.loader.eras import Era
from feedmill.loader.feed import Planned, job_sizes
from feedmill.loader.images import Origin
from feedmill.loader.opening import Sources
from feedmill.loader.order import Order, Steps, shares
from feedmill.loader.passes import epoch_of
from feedmill.loader.pieces import RowPieces
from feedmill.loader.settings import Delivery, Ordering
from feedmill.loader.state import Fingerprints, Place
from feedmill.loader.window import Lane, Picking, as_read
from feedmill.runtime import randomness

_STRETCHES_A_WINDOW = 4

_Rows = tuple[list[Picking], list[int]]
"""Those of a stretch of steps, and how many each batch has."""


class Epochs:
    def __init__(self, sources: Sources, delivery: Delivery) -> None:
        pieces = sources.pieces[None]
        assert isinstance(pieces, RowPieces)
        self._pieces, self._delivery = pieces, delivery
        self._data = Fingerprints(pieces)

    def settings(self, start: Place, ordering: Ordering) -> dict[str, Any]:
        """What else the steps from a place depend on, besides the delivery and the ranks."""
        return {}

    def length(self, ordering: Ordering, rank: int, world_size: int) -> int:
        return self._steps(Place(), world_size).of_rank(rank)

    def settled(self, ordering: Ordering, world_size: int) -> Ordering:
        lanes = ordering.lanes or (1 if self._pieces.together > 1 else world_size)
        nbytes = settings.window_bytes([self._pieces], lanes)
        rows = ordering.window or max(1, nbytes // self._pieces.unit_bytes)
        return ordering._replace(lanes=lanes, window=min(rows, randomness.MOST_PERMUTED))

    def planner(self, ordering: Ordering, start: Place, rank: int, world_size: int) -> "_Planner":
        steps, size = self._steps(start, world_size), self._delivery.batch_size
        return _Planner(self._pieces, ordering, start, steps, rank, world_size, size)

    def save(self, place: Place, ordering: Ordering) -> dict[str, Any]:
        data = self._data.of(_of_epoch(self._pieces, place).growth.writes)
        return state.save(place, _order(ordering), data)

    def load(
        self, saved: Mapping[str, Any], shuffle: bool, ranks: int, is_a_workers: bool
    ) -> tuple[Place, Ordering]:
        """A worker's state has its pass's start, and so may be further on than its place."""
        place, order, then = state.load(saved, shuffle, self._data)
        if then is not self._pieces and (place.row or is_a_workers):
            place = replace(place, earlier=(Era(0, then.growth.writes, then.size, order.window),))
        self._steps(place, ranks)
        settings.check_lanes(order.lanes, max(then.together, self._pieces.together))
        return place, Ordering(**vars(order))

    def warn_of_poor_order(self, ordering: Ordering, world_size: int) -> None:
        if typical := settings.typical_piece(_order(ordering), self._pieces):
            how = "before it is packed" if self._pieces.together > 1 else "once"
            warn(
                f"a window of {ordering.window:,} rows holds few of this dataset's row groups, "
                f"which have about {typical:,} rows each, so batches will be poorly mixed if the "
                f"data is sorted.\nShuffle it {how} with `feedmill convert --shuffle`, or pass a "
                "larger window."
            )

    def _steps(self, start: Place, ranks: int) -> Steps:
        how, pieces = self._delivery, _of_epoch(self._pieces, start)
        return Steps(
            start.row, pieces.size, how.batch_size, ranks, how.drop_last, pieces.together, how.even
        )


class _Planner:
    def __init__(
        self,
        pieces: RowPieces,
        ordering: Ordering,
        start: Place,
        steps: Steps,
        rank: int,
        world_size: int,
        batch_size: int,
    ) -> None:
        self.ordering, self.start, self.row_bytes = ordering, start, pieces.unit_bytes
        self._pieces, self._dealt, self._steps = pieces, _of_epoch(pieces, start), steps
        self._rank, self._world_size, self._step_rows = rank, world_size, batch_size * world_size

    def __len__(self) -> int:
        return self._steps.of_rank(self._rank)

    def after(self, step: int) -> Place:
        return Place(self.start.epoch, self._steps.places(step).stop, earlier=self.start.earlier)

    def planned(self, steps: range, most: int) -> Iterator[Planned]:
        pieces, dealt, order = self._pieces, self._dealt, _order(self.ordering)
        epoch = epoch_of(dealt.counts, as_read(order), dealt.together, self.start.epoch)
        lanes: dict[int, Lane] = {}
        for some in self._stretches(steps, most):
            first, pickings = self._steps.places(some[0]).start, []
            places = range(first, self._steps.places(some[-1]).stop)
            for share in shares(places, self._rank, self._world_size, order.lanes):
                if share.lane not in lanes:
                    windows = epoch.windows(share.lane, share.rows.start)
                    lanes[share.lane] = Lane(pieces, windows, share.rows.start, order.window)
                pickings += lanes[share.lane].picks(share)
            rows = pickings, self._steps.batch_sizes(some, self._rank)
            yield Planned(len(some), -(-first // self._step_rows), first, rows)

    def gathered(self, rows: list[_Rows]) -> Iterator[Any]:
        picks, sizes, before = [], [], 0
        for pickings, own in rows:
            picks += [each.picks(before) for each in pickings]
            sizes += own
            before += sum(own)
        return iter(self._pieces.packer.gather(picks, sizes))

    def origins(self, rows: _Rows) -> Iterator[Origin]:
        for picking in rows[0]:
            picked, window = picking.picks().rows(), picking.window
            now = then = window.row_numbers(picked, self._pieces.starts)
            if self._dealt is not self._pieces:
                then = window.row_numbers(picked, self._dealt.starts)
            slots = picking.slots.start + picking.slots.step * np.arange(len(picked))
            yield Origin(None, window.epoch, slots, now, then)

    def files(self, rows: _Rows) -> list[str]:
        numbers = np.concatenate([each.rows for each in self.origins(rows)])
        held = np.unique(self._pieces.starts.searchsorted(numbers, side="right")) - 1
        return [self._pieces.pipeline.source.pieces[piece].name for piece in held]

    def _stretches(self, steps: range, most: int) -> Iterator[range]:
        """Steps in a row are planned as one. They span too few rows to open windows early."""
        in_window = _order(self.ordering).window // (_STRETCHES_A_WINDOW * self._step_rows)
        sizes = job_sizes(max(1, min(most, in_window)) if steps.step == 1 else 1)
        while steps:
            yield steps[: (count := next(sizes))]
            steps = steps[count:]


def _of_epoch(pieces: RowPieces, place: Place) -> RowPieces:
    return pieces.as_of(place.earlier[0].writes) if place.earlier else pieces


def _order(settled: Ordering) -> Order:
    assert settled.lanes
    assert settled.window
    return Order(settled.shuffle, settled.seed, settled.lanes, settled.window)
