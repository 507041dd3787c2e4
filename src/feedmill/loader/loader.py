"""The Loader, which keeps the place that a training loop has reached."""

import copy
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from feedmill.columns.names import Names, flatten
from feedmill.errors import UsageError, counted, warn
from feedmill.loader import settings, state
from feedmill.loader.feed import Feed
from feedmill.loader.order import MOST_LANES, Order
from feedmill.loader.pieces import Pieces
from feedmill.loader.position import EpochSampler, Position
from feedmill.loader.settings import Delivery, Ordering, optional_count
from feedmill.loader.state import Place
from feedmill.loader.tokens import TokenBatches, TokenOptions
from feedmill.loader.transform import Transform
from feedmill.runtime.arguments import flag, whole_number
from feedmill.runtime.caching import once
from feedmill.runtime.ranks import Ranks
from feedmill.tensors.blocks import BlockPacker
from feedmill.tensors.layout import Targets, lay_out
from feedmill.tensors.narrowing import NarrowingCheck

if TYPE_CHECKING:
    from feedmill.loader.iterable import Batches
    from feedmill.loader.shared_start import SharedStart


class Loader:
    """Batches of `source`, which is a Dataset or whatever `feedmill.read` takes.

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
        packed: bool = False,
        padded: str | None = None,
        pad_id: int | None = None,
        per_token: Names | None = None,
        transform: Callable[..., Any] | None = None,
        shuffle: bool = False,
        seed: int = 0,
        window: int | None = None,
        drop_last: bool = False,
        even: bool = True,
        rank: int | None = None,
        world_size: int | None = None,
        lanes: int | None = None,
        cache: bool = False,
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
        )
        self._ordering = Ordering(
            shuffle=flag("shuffle", shuffle),
            seed=whole_number("seed", seed, least=0),
            lanes=optional_count("lanes", lanes, MOST_LANES),
            window=optional_count("window", window),
        )
        targets = Targets.of(label, weight)
        as_tokens, cache = TokenOptions.of(packed, padded, pad_id, per_token), flag("cache", cache)
        named = None if columns is None else flatten([columns])

        plan, targets = settings.open_plan(source, named, targets, as_tokens)
        pipeline = (prepared := plan.prepare()).pipeline
        meanings = plan.meanings(prepared)
        schema, tokens = pipeline.schema, None
        if as_tokens:
            tokens = TokenBatches(as_tokens, schema, named or (), meanings)
            schema = tokens.schema
        layout = lay_out(schema, targets=targets, stack=stack, pad=pad)
        if tokens:
            tokens.check(layout, pad)
        settings.check_lanes(self._ordering.lanes, pipeline.ranks)
        settings.announce_count(pipeline)
        packer = BlockPacker(schema, layout)
        self._pieces = Pieces(pipeline, packer, meanings, cache=cache, tokens=tokens)
        self._length()  # Refuses rows that cannot be shared evenly.

        self._position = Position()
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
        """This rank's steps of a whole epoch. Unless `even` is False, every rank has as many."""
        self._ranks.look_up()
        self._ranks.note_length(length := self._length(), is_taken=True)
        return length

    def __iter__(self) -> Iterator[Any]:
        self._position.is_unfinished = True
        return self._pass()

    @property
    def vocab_sizes(self) -> dict[str, int]:
        """For each column of ids that it serves, the rows that its embedding table needs."""
        return self._pieces.vocab_sizes()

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
        feed = self._feed(Place(epoch))
        if step >= len(feed):
            raise UsageError(
                f"there is no step {step:,}: an epoch has {counted(len(feed), 'step')}, from 0.\n"
                "Name a later epoch with epoch=."
            )
        return feed.batch(step)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch handed over: plain JSON, and the same on every rank."""
        if self._shared and self._shared.is_taken(self._ranks.rank):
            warn(
                "this state leaves out the batches that DataLoader's workers have made since "
                "set_epoch.\nTo resume within an epoch, iterate the Loader itself, or use "
                "torchdata's StatefulDataLoader. Between epochs, call set_epoch with the next one "
                "before state_dict."
            )
        if self._position.is_read_ahead:
            warn(
                "this state also counts the batches that Keras has read ahead, so a resume would "
                "skip them.\nTake it when Keras has had a whole pass: at an epoch's end, with no "
                "steps_per_epoch."
            )
        self._ranks.look_up()
        order = self._position.order or self._order(self._ordering)
        return state.save(self._position.place, order, self._fingerprint)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """The next pass goes on from the state's next row, with its seed, lanes and window."""
        place, self._ordering = self._checked(state_dict)
        self._position.move(place, is_loaded=True)

    def to_iterable(self) -> "Batches":
        """For `DataLoader(batch_size=None)`. With workers, call `set_epoch` before each pass.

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

    @once
    def _fingerprint(self) -> state.Fingerprint:
        return state.Fingerprint.of(self._pieces)

    def _length(self) -> int:
        steps = self._delivery.steps(self._pieces, 0, self._ranks.world_size)
        return steps.of_rank(self._ranks.rank)

    def _order(self, ordering: Ordering) -> Order:
        return ordering.order(self._pieces, self._ranks.world_size)

    def _checked(self, state_dict: Mapping[str, Any]) -> tuple[Place, Ordering]:
        place, order = state.load(state_dict, self._ordering.shuffle, self._fingerprint)
        self._ranks.look_up()
        self._delivery.steps(self._pieces, place.row, self._ranks.world_size)
        settings.check_lanes(order.lanes, self._pieces.together)
        return place, Ordering(**vars(order))

    def _feed(self, start: Place, ordering: Ordering | None = None) -> Feed:
        ranks, how = self._ranks, self._delivery
        ranks.start_pass()
        ranks.note_length(self._length(), is_taken=False)
        order = self._order(ordering or self._ordering)
        narrowing = self._narrowing if how.framework == "numpy" else None
        return Feed(self._pieces, order, start, ranks.rank, ranks.world_size, how, narrowing)

    def _pass(self, adapt: Callable[[Feed], Feed] | None = None) -> Generator[Any, None, None]:
        feed = self._feed(self._position.start)
        self._warn_once()
        yield from self._position.tracking(adapt(feed) if adapt else feed)

    def _post(self) -> None:
        assert self._shared is not None
        # The lanes stay open, since a worker may know the world size before this process asks.
        ordering = self._ordering._replace(window=self._order(self._ordering).window)
        self._ranks.look_up()
        self._shared.post(self._ranks.rank, self._position.start, ordering)

    def _warn_once(self) -> None:
        if not self._warned:
            self._warned = True
            settings.warn_of_poor_shuffle(self._order(self._ordering), self._pieces)
