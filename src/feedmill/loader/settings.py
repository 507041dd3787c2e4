"""The Loader's arguments, checked once."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from feedmill.errors import UsageError, nearest, shown
from feedmill.loader.order import Order
from feedmill.loader.pieces import Pieces
from feedmill.loader.state import Fingerprint
from feedmill.loader.transform import Transform
from feedmill.runtime.arguments import whole_number
from feedmill.sources.by_shard import ByShard
from feedmill.storage.cache import LocalCache

WINDOW_BYTES = 512_000_000
_LEAST_WINDOW_BYTES = 100_000_000
_ALL_WINDOWS_BYTES = 100_000_000_000

_FRAMEWORKS = ("torch", "numpy")
_FEWEST_PIECES_A_WINDOW = 6


@dataclass(frozen=True)
class Delivery:
    """How an epoch's rows are handed over. None of it changes their order."""

    batch_size: int
    drop_last: bool
    even: bool
    framework: str
    transform: Transform | None
    device: Any
    workers: int | None
    local_cache: LocalCache | None

    def __post_init__(self) -> None:
        if self.drop_last and not self.even:
            raise UsageError(
                "even=False serves every row, and drop_last=True does not. Leave one of them out."
            )
        if self.framework not in _FRAMEWORKS:
            hint = nearest(str(self.framework), _FRAMEWORKS)
            raise UsageError(f"there is no framework {shown(self.framework)}. {hint}")
        if self.device is not None and self.framework != "torch":
            raise UsageError('device needs framework="torch". Leave one of them out.')
        if self.framework == "torch":
            # Imported here, so that a missing torch or GPU shows before any data is read.
            from feedmill.loader.device import check_device

            check_device("cpu" if self.device is None else self.device)


class Member(NamedTuple):
    """A source as a state knows it. It may since have left the mix."""

    name: str | None
    window: int
    """In its own rows or tokens. Its order rests on this, so it changes only as it grows."""
    data: Fingerprint | None = None
    """As a loaded state has it, unless it has grown since."""


class Ordering(NamedTuple):
    """The order as it was asked for or loaded, with None for a default."""

    shuffle: bool
    seed: int
    lanes: int | None
    window: int | None
    members: tuple[Member, ...] = ()
    """A run's sources, in the order in which they joined."""


def optional_count(option: str, value: object, most: int | None = None) -> int | None:
    return None if value is None else whole_number(option, value, most=most)


def check_lanes(given: int | None, packed_ranks: int | None) -> None:
    if packed_ranks not in (None, 1) and given not in (None, 1):
        raise UsageError(
            f"this dataset was packed for {packed_ranks:,} ranks, and {given:,} lanes would part "
            "the packs that were balanced together.\nLeave out lanes."
        )


def window_bytes(sources: Iterable[Pieces], lanes: int) -> int:
    """The default. Hundreds of lanes mix a step well, and full windows would only delay its start.

    That is for large datasets alone, since the others' order is a released one.
    """
    if not any(isinstance(each.counts, ByShard) for each in sources):
        return WINDOW_BYTES
    return min(WINDOW_BYTES, max(_LEAST_WINDOW_BYTES, _ALL_WINDOWS_BYTES // lanes))


def typical_piece(order: Order, pieces: Pieces) -> int | None:
    """Where a window holds too few to mix well: the size of the piece that an average row is in."""
    if not order.shuffle or pieces.size <= order.window * order.lanes:
        return None
    if isinstance(pieces.counts, ByShard):
        typical = pieces.size // len(pieces.counts)
    else:
        typical = sum(count * count for count in pieces.counts) // pieces.size
    return typical if order.window * order.lanes < _FEWEST_PIECES_A_WINDOW * typical else None
