"""One epoch: the jobs that make a rank's batches, in order, on the pool."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from feedmill.loader import packed
from feedmill.loader.order import Epoch, Order, shares
from feedmill.loader.pieces import Pieces
from feedmill.loader.settings import Delivery
from feedmill.loader.whole_steps import EpochOfSteps
from feedmill.loader.window import Lane
from feedmill.runtime import parallel, ranks
from feedmill.tensors.blocks import BlockPacker, Picks

# Batches are made several to a job, since passing one between threads costs as much as making it.
_JOB_BYTES = 16 << 20
_MOST_BATCHES_A_JOB = 32

# An unshuffled lane decodes ahead by this many windows, which are at most this part of a full one.
_WINDOWS_IN_ORDER = 4

# On an object store a piece mostly waits, and lends its core meanwhile. This many more may do so.
_PIECES_WAITING = 28

_Batch = tuple[int, list[Callable[[], Picks]]]
"""A batch's length and its rows."""


def feed(
    pieces: Pieces, order: Order, epoch: int, steps: Iterator[range], delivery: Delivery
) -> Generator[Any, None, None]:
    """This rank's batch of each step. No thread outlives it."""
    finishers: list[Callable[[Any], Any]] = [packed.collate] if pieces.is_packed else []
    transfer = None
    if delivery.framework == "torch":
        from feedmill.tensors.for_torch import as_tensors

        finishers.append(as_tensors)
    if delivery.transform is not None:
        finishers.append(partial(_apart, delivery.transform))
    if delivery.device is not None:
        from feedmill.loader.device import Transfer

        transfer = Transfer(delivery.device)
        finishers.append(transfer.send)

    fitting = _JOB_BYTES // (delivery.batch_size * pieces.row_bytes)
    together = 1 if delivery.transform else max(1, min(_MOST_BATCHES_A_JOB, fitting))
    planned = _batches(pieces, order, epoch, steps, delivery)
    jobs = iter(lambda: list(islice(planned, together)), [])
    make = partial(_make, pieces.packer, finishers)
    workers = delivery.workers or ranks.default_workers()
    with closing(parallel.ordered(make, jobs, workers=workers, spare=_PIECES_WAITING)) as made:
        for batches in made:
            yield from map(transfer.receive, batches) if transfer else batches
    pieces.warn_once()


def _batches(
    pieces: Pieces, order: Order, number: int, steps: Iterator[range], delivery: Delivery
) -> Iterator[_Batch]:
    ahead = order.window
    if not order.shuffle:
        order = replace(order, window=-(-order.window // _WINDOWS_IN_ORDER))
    epoch = (
        EpochOfSteps(pieces.counts, order, number, pieces.together)
        if order.shuffle and pieces.together > 1
        else Epoch(pieces.counts, order, number)
    )
    lanes: dict[int, Lane] = {}
    for places in steps:
        count, picks = 0, []
        for share in shares(places, delivery.rank, delivery.world_size, order.lanes):
            if share.lane not in lanes:
                first = share.rows.start
                lanes[share.lane] = Lane(pieces, epoch.windows(share.lane, first), first, ahead)
            count += len(share.rows)
            picks += lanes[share.lane].picks(share)
        yield count, picks


def _apart(transform: Callable[[Any], Any], batch: Any) -> Any:
    with parallel.outside_pool():
        return transform(batch)


def _make(
    packer: BlockPacker, finishers: Sequence[Callable[[Any], Any]], planned: list[_Batch]
) -> list[Any]:
    batches = []
    for count, picks in planned:
        batch = packer.gather([pick() for pick in picks], count)
        for finish in finishers:
            batch = finish(batch)
        batches.append(batch)
    return batches
