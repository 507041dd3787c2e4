"""Warns where a run's lanes and windows suit its sources badly."""

from collections.abc import Iterable, Mapping
from math import gcd

from feedmill.errors import counted, listed, warn
from feedmill.loader import settings
from feedmill.loader.run_planner import Reading
from feedmill.runtime.progress import in_bytes

Readings = Mapping[str | None, Reading]

# Of a mean document, as a pass is dealt to the lanes.
_MOST_CUTS = 32
_MOST_BYTES_UNANNOUNCED = 4_000_000_000


def of_mixing(readings: Readings) -> None:
    if poor := [
        n for n, each in readings.items() if settings.typical_piece(each.order, each.pieces)
    ]:
        warn(
            f"a window holds few of the row groups of {_named(poor)}, so batches will be poorly "
            "mixed if the data is sorted.\nShuffle it once with `feedmill convert --shuffle`, or "
            "pass a larger window."
        )


def of_cuts(readings: Readings, length: int) -> None:
    for name, (pieces, order, *_) in readings.items():
        if pieces.size and order.lanes > max(_MOST_CUTS * pieces.rows, pieces.size / length):
            warn(
                f"{_named([name])} has {counted(pieces.rows, 'document')} for {order.lanes:,} "
                "lanes, so they are cut into short parts.\nJoin it with another source, or pass "
                "fewer lanes."
            )


def of_memory(readings: Iterable[Reading], world_size: int) -> None:
    lanes = held = 0
    for pieces, order, *_ in readings:
        lanes, units = order.lanes, min(2 * order.window, -(-pieces.size // order.lanes))
        held += units * pieces.unit_bytes + min(
            pieces.reader_bytes, pieces.size * pieces.unit_bytes
        )
    served = lanes // gcd(lanes, world_size)
    if served > 1 and served * held > _MOST_BYTES_UNANNOUNCED:
        warn(
            f"each rank serves {served:,} of the {lanes:,} lanes, and may hold "
            f"{in_bytes(served * held)} for them.\nUse more ranks, and a number that divides the "
            "lanes. A fresh run may also take fewer lanes or a smaller window; a state fixes both."
        )


def _named(names: list[str | None]) -> str:
    return "this dataset" if None in names else listed(map(str, names))
