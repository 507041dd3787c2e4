"""The Loader, which keeps the place that a training loop has reached."""

import copy
import os
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from feedmill.columns.names import Names, flatten
from feedmill.errors import UsageError, counted, warn
from feedmill.loader.epochs import Epochs
from feedmill.loader.feed import Feed
from feedmill.loader.mix import Mix
from feedmill.loader.opening import Wanted, open_sources
from feedmill.loader.order import MOST_LANES
from feedmill.loader.position import EpochSampler, Position, RunPosition
from feedmill.loader.runs import Runs
from feedmill.loader.settings import Delivery, Ordering, optional_count
from feedmill.loader.state import Place
from feedmill.loader.tokens import TokenOptions
from feedmill.loader.transform import Transform
from feedmill.packing.collate import check_size
from feedmill.runtime.arguments import by_column, flag, whole_number
from feedmill.runtime.ranks import Ranks
from feedmill.storage.cache import LocalCache, using
from feedmill.tensors.image import Image
from feedmill.tensors.layout import Targets
from feedmill.tensors.narrowing import NarrowingCheck

if TYPE_CHECKING:
    from feedmill.loader.iterable import Batches
    from feedmill.loader.shared_start import SharedStart


class Loader:
    """Batches of `source`, which is a Dataset, a mix, or whatever `feedmill.read` takes.

    Every row comes once an epoch across the ranks, every rank takes `len(loader)` steps, and a
    saved state goes on from the next row. docs/loading.md describes the arguments.
    """

    batch_sampler: Any = None
    """Lightning reads this of any loader that has a `sampler`."""

    def __init__(
        self,
        source: Any,
        batch_size: int,
        *,
        columns: Names | None = None,
        label: str | Sequence[str] | None = None,
        weight: str | None = None,
        stack: Any = None,
        pad: Mapping[str, Any] | None = None,
        decode: Mapping[str, Image] | None = None,
        packed: bool = False,
        padded: str | None = None,
        sequence_length: int | None = None,
        pad_id: int | None = None,
        per_token: Names | None = None,
        transform: Callable[..., Any] | None = None,
        shuffle: bool = False,
        seed: int = 0,
        window: int | None = None,
        steps: int | None = None,
        drop_last: bool = False,
        even: bool = True,
        rank: int | None = None,
        world_size: int | None = None,
        lanes: int | None = None,
        cache: bool = False,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_size: int | str | None = None,
        framework: str = "torch",
        device: Any = None,
        workers: int | None = None,
    ) -> None:
        self._ranks = Ranks(rank, world_size)
        self._delivery = Delivery(
            batch_size=whole_number("batch_size", batch_size),
            drop_last=flag("drop_last", drop_last),
            even=flag("even", even),
            framework=framework,
            transform=None if transform is None else Transform(transform),
            device=device,
            workers=optional_count("workers", workers),
            local_cache=LocalCache.of(cache_dir, cache_size),
        )
        self._ordering = Ordering(
            shuffle=flag("shuffle", shuffle),
            seed=whole_number("seed", seed, least=0),
            lanes=optional_count("lanes", lanes, MOST_LANES),
            window=optional_count("window", window),
        )
        self._steps = optional_count("steps", steps)
        mix = source if isinstance(source, Mix) else None
        if type(source) is dict:  # A DatasetDict has an error of its own.
            raise UsageError(
                "cannot read a dict here. For sources by name, pass feedmill.mix(sources). For "
                "columns, pass pyarrow.table(columns)."
            )
        if mix and not self._steps:
            raise UsageError("a mix has no end, so its Loader needs steps. Pass how many to take.")
        targets = Targets.of(label, weight)
        tokens = TokenOptions.of(packed, padded, sequence_length, pad_id, per_token)
        if tokens and tokens.length:
            check_size(tokens.length * self._delivery.batch_size)
        named = None if columns is None else flatten([columns])
        decoded = {} if decode is None else by_column("decode", decode)
        wanted = Wanted(named, targets, tokens, stack, pad, decoded)

        with self._reading():
            self._sources = open_sources(source, wanted, self._ordering.lanes, flag("cache", cache))
            self._traversal = (
                Runs(self._sources, self._delivery, self._steps, mix)
                if self._steps or (tokens and tokens.is_stream)
                else Epochs(self._sources, self._delivery)
            )
        self._position = RunPosition() if self._steps else Position()
        self._length()  # Refuses rows that cannot be shared evenly.

        self._narrowing = NarrowingCheck()
        self._warned = False
        self._shared: SharedStart | None = None

    def __copy__(self) -> Self:
        """It shares the data, and has a place of its own."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), _shared=None)
        vars(other).pop("sampler", None)
        other._ranks, other._position = copy.copy(self._ranks), copy.copy(self._position)
        other._position.on_move = None
        return other

    def __len__(self) -> int:
        """The steps of a whole epoch or run. Unless `even` is False, every rank has as many."""
        self._ranks.look_up()
        self._ranks.note_length(length := self._length(), is_taken=True)
        return length

    def __iter__(self) -> Iterator[Any]:
        self._position.is_unfinished = True
        return self._pass()

    @property
    def vocab_sizes(self) -> dict[str, int]:
        """For each column of ids that it serves, the rows that its embedding table needs."""
        with self._reading():
            return self._sources.vocab_sizes()

    @cached_property
    def sampler(self) -> EpochSampler:
        """Through its `set_epoch`, Lightning moves on from an epoch that it has cut short."""
        return EpochSampler(self._position)

    def set_epoch(self, epoch: int) -> None:
        """Picks the next pass's epoch. A state just loaded for that epoch keeps its place."""
        self._position.set_epoch(whole_number("epoch", epoch, least=0))

    def batch_at(self, step: int, *, epoch: int | None = None) -> Any:
        """This rank's batch at that step of an epoch, by default the current. It moves nothing."""
        step = whole_number("step", step, least=0)
        epoch = whole_number("epoch", self._position.place.epoch if epoch is None else epoch, 0)
        if self._steps:
            return self._batch_of_run(step, epoch)
        place = self._position.place
        feed = self._feed(Place(epoch, earlier=place.earlier if epoch == place.epoch else ()))
        if step >= len(feed):
            raise UsageError(
                f"there is no step {step:,}: an epoch has {counted(len(feed), 'step')}, from 0.\n"
                "Name a later epoch with epoch=."
            )
        return feed.batch(step)

    def mix_stats(self) -> dict[str, dict[str, Any]]:
        """By source, the `rows` or `tokens` that all the ranks have had, and the `passes` made."""
        if not isinstance(self._traversal, Runs) or None in self._sources.pieces:
            raise UsageError("mix_stats is for the Loader of a mix. Make one with feedmill.mix.")
        self._ranks.look_up()
        return self._traversal.stats(self._position.place, self._settled())

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch handed over: plain JSON, and the same on every rank."""
        if self._shared and self._shared.is_taken(self._ranks.rank):
            ways = "iterate the Loader itself, or use torchdata's StatefulDataLoader."
            warn(
                "this state leaves out the batches that DataLoader's workers have made"
                + (
                    f".\nTo resume a run, {ways}"
                    if self._steps
                    else f" since set_epoch.\nTo resume within an epoch, {ways} Between epochs, "
                    "call set_epoch with the next one before state_dict."
                )
            )
        if self._position.is_read_ahead:
            warn(
                "this state also counts the batches that Keras has read ahead, so a resume would "
                "skip them.\nTake it when Keras has had a whole pass: at an epoch's end, with no "
                "steps_per_epoch."
            )
        self._ranks.look_up()
        return self._traversal.save(self._position.place, self._settled())

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """The next pass goes on from the state's next row, with its seed, lanes and window."""
        place, self._ordering = self._checked(state_dict)
        self._position.load(place)

    def to_iterable(self) -> "Batches":
        """For `DataLoader(batch_size=None)`. With workers, call `set_epoch` before each epoch.

        It is already sharded: do not let Accelerate or a Trainer shard it again.
        """
        from feedmill.loader.iterable import Batches
        from feedmill.loader.shared_start import SharedStart

        self._warn_once()
        if self._shared is None:
            self._shared = SharedStart()
            self._position.on_move = self._post
            self._post()
        return Batches(self, self._shared)

    def to_keras(self) -> Any:
        """A `keras.utils.PyDataset`, for `fit`, `evaluate` and `predict` on any back end."""
        from feedmill.loader.for_keras import KerasBatches

        return KerasBatches(self)

    def _batch_of_run(self, step: int, epoch: int) -> Any:
        """Steps from a loaded place on are the resumed run's, and those before it a fresh one's."""
        if epoch or step >= len(self):
            raise UsageError(
                f"there is no step {step:,} of epoch {epoch:,}: this Loader is one run of "
                f"{counted(len(self), 'step')}, from 0.\nName one of those, and leave out epoch."
            )
        start = origin if (origin := self._position.origin).step <= step else Place()
        return self._feed(start).batch(step - start.step)

    def _reading(self) -> AbstractContextManager[None]:
        """For whatever may read rows outside a pass, as to count or measure them."""
        return using(self._delivery.local_cache)

    def _length(self) -> int:
        with self._reading():
            return self._traversal.length(self._ordering, self._ranks.rank, self._ranks.world_size)

    def _settled(self, ordering: Ordering | None = None) -> Ordering:
        """With its defaults filled in. By default, that which led to the current place."""
        ordering = ordering or self._position.ordering or self._ordering
        with self._reading():
            return self._traversal.settled(ordering, self._ranks.world_size)

    def _checked(
        self, state_dict: Mapping[str, Any], *, is_a_workers: bool = False
    ) -> tuple[Place, Ordering]:
        self._ranks.look_up()
        shuffle, world_size = self._ordering.shuffle, self._ranks.world_size
        with self._reading():
            return self._traversal.load(state_dict, shuffle, world_size, is_a_workers)

    def _feed(self, start: Place, ordering: Ordering | None = None) -> Feed:
        ranks, how = self._ranks, self._delivery
        ranks.start_pass()
        ranks.note_length(self._length(), is_taken=False)
        ordering = self._settled(ordering or (None if start.row else self._ordering))
        with self._reading():
            planner = self._traversal.planner(ordering, start, ranks.rank, ranks.world_size)
        narrowing = self._narrowing if how.framework == "numpy" else None
        return Feed(self._sources, planner, ranks.rank, how, narrowing)

    def _pass(self, adapt: Callable[[Feed], Feed] | None = None) -> Generator[Any, None, None]:
        feed = self._feed(self._position.start)
        self._warn_once()
        yield from self._position.tracking(adapt(feed) if adapt else feed)

    def _post(self) -> None:
        assert self._shared is not None
        # This measures the rows for the default window, once, and the workers inherit the result.
        self._settled(self._ordering)
        self._ranks.look_up()
        # The lanes stay open, since a worker may know the world size before this process asks.
        self._shared.post(self._ranks.rank, self._position.start, self._ordering)

    def _warn_once(self) -> None:
        if not self._warned:
            self._warned = True
            with self._reading():
                self._traversal.warn_of_poor_order(self._settled(), self._ranks.world_size)
