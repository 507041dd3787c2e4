"""One pass: the jobs that make a rank's batches, in order, on the pool."""

import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, repeat
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from feedmill.errors import listed
from feedmill.loader import streams
from feedmill.loader.images import BatchDecoder, DecodedPass, Origin
from feedmill.loader.opening import Sources
from feedmill.loader.settings import Delivery, Ordering
from feedmill.loader.state import Place
from feedmill.runtime import parallel, randomness, ranks
from feedmill.runtime.repeats import PEEK
from feedmill.storage import cache
from feedmill.tensors.blocks import Gathered
from feedmill.tensors.narrowing import NarrowingCheck

if TYPE_CHECKING:
    from feedmill.loader.device import Transfer

# Batches are made several to a job, since passing one between threads costs as much as making it.
_JOB_BYTES = 16 << 20
# A job that only gathers is so quick that it must be longer. Fewer are then made ahead.
_PLAIN_JOB_BYTES = 32 << 20
_MOST_BATCHES_A_JOB = 256
# Past this many, a job is no longer than a window: one that is set small is meant to bound memory.
_BATCHES_FOR_ANY_WINDOW = 32
# An id of four bytes, once gathered, also becomes three numbers of eight.
_TOKEN_GROWTH = 7

# On an object store a piece mostly waits, and lends its core meanwhile. This many more may do so.
_PIECES_WAITING = 28


def job_sizes(most: int) -> Iterator[int]:
    """The first are short, since in a mix every batch more may wait for more sources."""
    return chain((2**doubled for doubled in range((most - 1).bit_length())), repeat(most))


class Planned(NamedTuple):
    """Batches in a row that are yet to be made."""

    batches: int
    step: int
    """The first one's number, as `batch_at` takes it."""
    place: int
    """That step's first."""
    rows: Any
    """As its planner knows them."""


class Planner(Protocol):
    """One rank's steps, from a place to the end of its epoch or run. They are numbered from 0."""

    start: Place
    ordering: Ordering
    """With no default left open."""
    row_bytes: int
    """About what a row of a batch takes."""

    def __len__(self) -> int: ...

    def after(self, step: int) -> Place: ...

    def planned(self, steps: range, most: int) -> Iterator[Planned]:
        """Each has up to `most` batches. Iterate it where `parallel.later` may be called."""

    def gathered(self, rows: list[Any]) -> Iterator[Any]:
        """Their batches. It is for a worker, which waits for their windows."""

    def origins(self, rows: Any) -> Iterable[Origin]:
        """Of one batch's rows. Not for a stream, and for a worker too."""

    def files(self, rows: Any) -> Iterable[str]: ...


def _jobs(planned: Iterator[Planned], most: int) -> Iterator[list[Planned]]:
    """Joins those that would make a job less than half as long as it may be."""
    for size in job_sizes(most):
        job, batches = [], 0
        while 2 * batches < size and (each := next(planned, None)):
            job.append(each)
            batches += each.batches
        if not job:
            return
        yield job


@dataclass(frozen=True)
class Feed:
    """Makes a planner's batches. It keeps no place itself."""

    sources: Sources
    planner: Planner
    rank: int
    delivery: Delivery
    narrowing: NarrowingCheck | None
    """Is given where the batches may go to JAX or Keras."""

    def __len__(self) -> int:
        return len(self.planner)

    def batch(self, step: int) -> Any:
        [batch] = self._made(range(step, step + 1))
        return batch

    def batches(self, steps: range) -> Generator[Any, None, None]:
        """The threads end, and warnings come, before the last: trainers ask for nothing after."""
        handed = 0
        if self.delivery.local_cache:
            self.delivery.local_cache.start_pass()
        try:
            with closing(self._made(steps)) as made:
                for batch in islice(made, max(0, len(steps) - 1)):
                    handed += 1
                    yield batch
                last = list(made)
        except GeneratorExit:
            # Late in the exit, this module's names are None.
            if sys is not None and not sys.is_finalizing() and handed > PEEK:
                self.sources.warn_once(is_whole=False)
            raise
        self.sources.warn_once(is_whole=True)
        yield from last

    def _made(self, steps: range) -> Generator[Any, None, None]:
        how, transfer = self.delivery, None
        if how.device is not None:
            from feedmill.loader.device import Transfer

            transfer = Transfer(how.device)
        check = self.narrowing if self.narrowing and self.narrowing.is_needed() else None
        images, decoded = self.sources.images, DecodedPass(self.sources.pieces)
        tokens = self.sources.tokens
        collates = tokens and not (tokens.options.is_stream or tokens.is_bare)
        is_plain = not (images or collates or how.transform or check or transfer)
        workers = how.workers or ranks.default_workers()
        ahead = decoded.batches_ahead if images else (lambda: workers + 1) if is_plain else None
        most = self._batches_a_job(_PLAIN_JOB_BYTES if is_plain else _JOB_BYTES)
        jobs = _jobs(self.planner.planned(steps, most), most)
        converters = self._converters()
        finish: Callable[[Any], Any] | None = transfer.receive if transfer else None
        if is_plain:
            # A column's object is made with the GIL on any thread. Made for each batch as it is
            # wanted, it is in the cache, wakes no collector, and never makes the loop wait.
            finish = converters.pop()
        make = partial(self._make, converters, check, transfer)
        made = parallel.ordered(make, jobs, workers=workers, spare=_PIECES_WAITING, ahead=ahead)
        with closing(made):
            for batches, decoders in cache.each_using(how.local_cache, made):
                if check:
                    check.warn_once()
                for each in decoders:
                    decoded.add(each)
                yield from map(finish, batches) if finish else batches
        decoded.end()

    def _batches_a_job(self, job_bytes: int) -> int:
        how, tokens, row_bytes = self.delivery, self.sources.tokens, self.planner.row_bytes
        if how.transform or self.sources.images:
            return 1
        if tokens and not tokens.options.is_stream:
            row_bytes *= _TOKEN_GROWTH
        fitting = min(_MOST_BATCHES_A_JOB, job_bytes // (how.batch_size * row_bytes))
        if window := self.planner.ordering.window:
            fitting = min(fitting, max(_BATCHES_FOR_ANY_WINDOW, window // how.batch_size))
        return max(1, fitting)

    def _converters(self) -> list[Callable[[Any], Any]]:
        """From what the planner gives, or with images, from what their decoder gives."""
        tokens, images = self.sources.tokens, self.sources.images
        is_torch = self.delivery.framework == "torch"
        if is_torch:
            from feedmill.tensors import for_torch
        if tokens and (tokens.options.is_stream or tokens.is_bare):
            finish = for_torch.tensors_of_sequences if is_torch else streams.arrays_of
            return [tokens.joined, finish] if tokens.is_bare else [finish]
        if is_torch and not (tokens or images):
            return [for_torch.tensors_of]
        converters: list[Callable[[Any], Any]] = [] if images else [Gathered.arrays]
        if tokens:
            converters.append(tokens.collate)
        if is_torch:
            converters.append(for_torch.as_tensors)
        return converters

    def _make(
        self,
        converters: list[Callable[[Any], Any]],
        check: NarrowingCheck | None,
        transfer: "Transfer | None",
        job: list[Planned],
    ) -> tuple[list[Any], list[BatchDecoder]]:
        batches, decoders = [], []
        gathered = self.planner.gathered([planned.rows for planned in job])
        if not (converters or self.sources.images):
            return list(gathered), []
        # With images or a transform, a job is one batch.
        planned = job[0]
        for batch in gathered:
            if (sources := self.sources).images:
                seed, origins = self.planner.ordering.seed, list(self.planner.origins(planned.rows))
                decoders.append(BatchDecoder(sources.images, sources.pieces, seed, origins))
                batch = decoders[-1].decoded(batch.arrays())
            for convert in converters:
                batch = convert(batch)
            transform = partial(self._transformed, planned) if self.delivery.transform else None
            if check:
                batch = check.checked(batch, transform)
            elif transform:
                batch = transform(batch)
            batches.append(transfer.send(batch) if transfer else batch)
        return batches, decoders

    def _transformed(self, planned: Planned, batch: Any) -> Any:
        transform, epoch = self.delivery.transform, self.planner.start.epoch
        seed = self.planner.ordering.seed
        assert transform is not None

        def rng() -> np.random.Generator:
            key = randomness.key(seed, "transform", epoch, planned.place, self.rank)
            return np.random.Generator(np.random.PCG64(key))

        try:
            with parallel.outside_pool():
                return transform(batch, rng)
        except Exception as error:
            # A note, so that a caller who catches the transform's own type of error still does.
            error.add_note(self._origin(planned))
            raise

    def _origin(self, planned: Planned) -> str:
        step, epoch = planned.step, self.planner.start.epoch
        files = dict.fromkeys(self.planner.files(planned.rows))
        return (
            f"The transform raised this at step {step:,} of epoch {epoch:,} on rank {self.rank:,}, "
            f"for rows of {listed(files)}.\nA Loader without the "
            f"transform gives that batch as batch_at({step}, epoch={epoch})."
        )
