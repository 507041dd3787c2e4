"""One pass: the jobs that make a rank's batches, in order, on the pool."""

import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from feedmill.errors import listed
from feedmill.loader.order import Epoch, Order, Steps, shares
from feedmill.loader.pieces import Pieces
from feedmill.loader.settings import Delivery
from feedmill.loader.state import Place
from feedmill.loader.whole_steps import EpochOfSteps
from feedmill.loader.window import Lane, Picking
from feedmill.runtime import parallel, randomness, ranks
from feedmill.runtime.repeats import PEEK
from feedmill.tensors.narrowing import NarrowingCheck

if TYPE_CHECKING:
    from feedmill.loader.device import Transfer

# Batches are made several to a job, since passing one between threads costs as much as making it.
_JOB_BYTES = 16 << 20
_MOST_BATCHES_A_JOB = 32

# An unshuffled lane decodes ahead by this many windows, which are at most this part of a full one.
_WINDOWS_IN_ORDER = 4

# On an object store a piece mostly waits, and lends its core meanwhile. This many more may do so.
_PIECES_WAITING = 28


class _Planned(NamedTuple):
    """A batch that is yet to be made."""

    place: int
    """Its step's first, in the epoch."""
    rows: int
    pickings: list[Picking]


@dataclass(frozen=True)
class Feed:
    """One rank's steps, from a place to the end of its epoch. It keeps no place itself."""

    pieces: Pieces
    order: Order
    start: Place
    rank: int
    world_size: int
    delivery: Delivery
    narrowing: NarrowingCheck | None
    """Is given where the batches may go to JAX or Keras."""

    @cached_property
    def steps(self) -> Steps:
        return self.delivery.steps(self.pieces, self.start.row, self.world_size)

    def __len__(self) -> int:
        return self.steps.of_rank(self.rank)

    def batch(self, step: int) -> Any:
        [batch] = self._made(range(step, step + 1))
        return batch

    def batches(self, steps: range) -> Generator[Any, None, None]:
        """The threads end, and warnings come, before the last: trainers ask for nothing after."""
        handed = 0
        try:
            with closing(self._made(steps)) as made:
                for batch in islice(made, max(0, len(steps) - 1)):
                    handed += 1
                    yield batch
                last = list(made)
        except GeneratorExit:
            if handed > PEEK and not sys.is_finalizing():
                self.pieces.warn_once(is_whole=False)
            raise
        self.pieces.warn_once(is_whole=True)
        yield from last

    def _made(self, steps: range) -> Generator[Any, None, None]:
        how, transfer = self.delivery, None
        if how.device is not None:
            from feedmill.loader.device import Transfer

            transfer = Transfer(how.device)
        check = self.narrowing if self.narrowing and self.narrowing.is_needed() else None
        fitting = _JOB_BYTES // (how.batch_size * self.pieces.row_bytes)
        together = 1 if how.transform else max(1, min(_MOST_BATCHES_A_JOB, fitting))
        planned = self._planned(steps)
        jobs = iter(lambda: list(islice(planned, together)), [])
        make = partial(self._make, self._converters(), check, transfer)
        workers = how.workers or ranks.default_workers()
        with closing(parallel.ordered(make, jobs, workers=workers, spare=_PIECES_WAITING)) as made:
            for batches in made:
                if check:
                    check.warn_once()
                yield from map(transfer.receive, batches) if transfer else batches

    def _planned(self, steps: range) -> Iterator[_Planned]:
        pieces, order, ahead = self.pieces, self.order, self.order.window
        if not order.shuffle:
            order = replace(order, window=-(-order.window // _WINDOWS_IN_ORDER))
        epoch = (
            EpochOfSteps(pieces.counts, order, self.start.epoch, pieces.together)
            if order.shuffle and pieces.together > 1
            else Epoch(pieces.counts, order, self.start.epoch)
        )
        lanes: dict[int, Lane] = {}
        for places in map(self.steps.places, steps):
            count, pickings = 0, []
            for share in shares(places, self.rank, self.world_size, order.lanes):
                if share.lane not in lanes:
                    first = share.rows.start
                    lanes[share.lane] = Lane(pieces, epoch.windows(share.lane, first), first, ahead)
                count += len(share.rows)
                pickings += lanes[share.lane].picks(share)
            yield _Planned(places.start, count, pickings)

    def _converters(self) -> list[Callable[[Any], Any]]:
        tokens = self.pieces.tokens
        converters: list[Callable[[Any], Any]] = [tokens.collate] if tokens else []
        if self.delivery.framework == "torch":
            from feedmill.tensors.for_torch import as_tensors

            converters.append(as_tensors)
        return converters

    def _make(
        self,
        converters: list[Callable[[Any], Any]],
        check: NarrowingCheck | None,
        transfer: "Transfer | None",
        job: list[_Planned],
    ) -> list[Any]:
        batches = []
        for planned in job:
            picks = [picking.picks() for picking in planned.pickings]
            batch = self.pieces.packer.gather(picks, planned.rows)
            for convert in converters:
                batch = convert(batch)
            transform = partial(self._transformed, planned) if self.delivery.transform else None
            if check:
                batch = check.checked(batch, transform)
            elif transform:
                batch = transform(batch)
            batches.append(transfer.send(batch) if transfer else batch)
        return batches

    def _transformed(self, planned: _Planned, batch: Any) -> Any:
        transform, epoch = self.delivery.transform, self.start.epoch
        assert transform is not None

        def rng() -> np.random.Generator:
            key = randomness.key(self.order.seed, "transform", epoch, planned.place, self.rank)
            return np.random.Generator(np.random.PCG64(key))

        try:
            with parallel.outside_pool():
                return transform(batch, rng)
        except Exception as error:
            # A note, so that a caller who catches the transform's own type of error still does.
            error.add_note(self._origin(planned))
            raise

    def _origin(self, planned: _Planned) -> str:
        step = -(-planned.place // (self.delivery.batch_size * self.world_size))
        held = sorted(set().union(*(picking.pieces() for picking in planned.pickings)))
        files = dict.fromkeys(self.pieces.pipeline.source.pieces[piece].name for piece in held)
        return (
            f"The transform raised this at step {step:,} of epoch {self.start.epoch:,} on rank "
            f"{self.rank:,}, for rows of {listed(files)}.\nA Loader without the transform gives "
            f"that batch as batch_at({step}, epoch={self.start.epoch})."
        )
