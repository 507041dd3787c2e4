"""A plain Loader's way through its rows: epoch after epoch, with a state of version 1."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from feedmill.errors import warn
from feedmill.loader import settings, state
from feedmill.loader.feed import Planned
from feedmill.loader.images import Origin
from feedmill.loader.opening import Sources
from feedmill.loader.order import Order, Steps, shares
from feedmill.loader.passes import epoch_of
from feedmill.loader.pieces import RowPieces
from feedmill.loader.settings import WINDOW_BYTES, Delivery, Ordering
from feedmill.loader.state import Fingerprint, Place
from feedmill.loader.window import Lane, Picking, as_read
from feedmill.runtime import randomness
from feedmill.runtime.caching import once


class Epochs:
    def __init__(self, sources: Sources, delivery: Delivery) -> None:
        pieces = sources.pieces[None]
        assert isinstance(pieces, RowPieces)
        self._pieces, self._delivery = pieces, delivery
        self.settings: dict[str, Any] = {}
        """What else the steps from a place depend on, besides the delivery and the ranks."""

    def length(self, ordering: Ordering, rank: int, world_size: int) -> int:
        return self._steps(0, world_size).of_rank(rank)

    def settled(self, ordering: Ordering, world_size: int) -> Ordering:
        lanes = ordering.lanes or (1 if self._pieces.together > 1 else world_size)
        rows = ordering.window or max(1, WINDOW_BYTES // self._pieces.unit_bytes)
        return ordering._replace(lanes=lanes, window=min(rows, randomness.MOST_PERMUTED))

    def planner(self, ordering: Ordering, start: Place, rank: int, world_size: int) -> "_Planner":
        steps, size = self._steps(start.row, world_size), self._delivery.batch_size
        return _Planner(self._pieces, ordering, start, steps, rank, world_size, size)

    def save(self, place: Place, ordering: Ordering) -> dict[str, Any]:
        return state.save(place, _order(ordering), self._fingerprint)

    def load(self, saved: Mapping[str, Any], shuffle: bool, ranks: int) -> tuple[Place, Ordering]:
        place, order = state.load(saved, shuffle, self._fingerprint)
        self._steps(place.row, ranks)
        settings.check_lanes(order.lanes, self._pieces.together)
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

    @once
    def _fingerprint(self) -> Fingerprint:
        return Fingerprint.of(self._pieces)

    def _steps(self, start: int, world_size: int) -> Steps:
        how, pieces = self._delivery, self._pieces
        return Steps(
            start, pieces.size, how.batch_size, world_size, how.drop_last, pieces.together, how.even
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
        self._pieces, self._steps = pieces, steps
        self._rank, self._world_size, self._step_rows = rank, world_size, batch_size * world_size

    def __len__(self) -> int:
        return self._steps.of_rank(self._rank)

    def after(self, step: int) -> Place:
        return Place(self.start.epoch, self._steps.places(step).stop)

    def planned(self, steps: range) -> Iterator[Planned]:
        pieces, order = self._pieces, _order(self.ordering)
        epoch = epoch_of(pieces.counts, as_read(order), pieces.together, self.start.epoch)
        lanes: dict[int, Lane] = {}
        for places in map(self._steps.places, steps):
            count, pickings = 0, []
            for share in shares(places, self._rank, self._world_size, order.lanes):
                if share.lane not in lanes:
                    first = share.rows.start
                    windows = epoch.windows(share.lane, first)
                    lanes[share.lane] = Lane(pieces, windows, first, order.window)
                count += len(share.rows)
                pickings += lanes[share.lane].picks(share)
            yield Planned(-(-places.start // self._step_rows), places.start, (pickings, count))

    def gathered(self, rows: list[tuple[list[Picking], int]]) -> Iterator[Any]:
        for pickings, count in rows:
            yield self._pieces.packer.gather([picking.picks() for picking in pickings], count)

    def origins(self, rows: tuple[list[Picking], int]) -> Iterator[Origin]:
        for picks, window in rows[0]:
            _, picked, first, step = picks()
            slots, numbers = np.arange(len(picked)), window.row_numbers(picked, self._pieces.starts)
            yield Origin(None, window.epoch, first + step * slots, numbers)

    def files(self, rows: tuple[list[Picking], int]) -> list[str]:
        numbers = np.concatenate([each.rows for each in self.origins(rows)])
        held = np.unique(np.searchsorted(self._pieces.starts, numbers, side="right")) - 1
        return [self._pieces.pipeline.source.pieces[piece].name for piece in held]


def _order(settled: Ordering) -> Order:
    assert settled.lanes
    assert settled.window
    return Order(settled.shuffle, settled.seed, settled.lanes, settled.window)
