"""The Loader, which keeps the place that a training loop has reached."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from feedmill.columns.names import Names
from feedmill.errors import UsageError, warn
from feedmill.loader import settings, state
from feedmill.loader.feed import feed
from feedmill.loader.order import MOST_LANES, Order, Steps
from feedmill.loader.packed import check_arguments
from feedmill.loader.pieces import Pieces
from feedmill.loader.settings import Delivery, optional_count
from feedmill.loader.state import Place
from feedmill.runtime import ranks
from feedmill.runtime.arguments import flag, whole_number
from feedmill.runtime.caching import once
from feedmill.tensors.blocks import BlockPacker
from feedmill.tensors.layout import lay_out

if TYPE_CHECKING:
    from torch.utils.data import IterableDataset

    from feedmill.loader.iterable import SharedStart


class Loader:
    """Batches of `source`, which is a Dataset or whatever `feedmill.read` takes.

    Every row comes once an epoch across the ranks, every rank takes `len(loader)` steps, and a
    saved state goes on from the next row. docs/loading.md describes the arguments.
    """

    def __init__(
        self,
        source: Any,
        batch_size: int,
        *,
        columns: Names | None = None,
        label: str | None = None,
        stack: Any = None,
        pad: Mapping[str, Any] | None = None,
        packed: bool = False,
        transform: Callable[[Any], Any] | None = None,
        shuffle: bool = False,
        seed: int = 0,
        window: int | None = None,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        lanes: int | None = None,
        cache: bool = False,
        framework: str = "torch",
        device: Any = None,
        workers: int | None = None,
    ) -> None:
        rank, world_size = ranks.rank_and_world(rank, world_size)
        self._delivery = Delivery(
            batch_size=whole_number("batch_size", batch_size),
            drop_last=flag("drop_last", drop_last),
            rank=rank,
            world_size=world_size,
            framework=framework,
            transform=transform,
            device=device,
            workers=optional_count("workers", workers),
        )
        self._shuffle = flag("shuffle", shuffle)
        self._seed = whole_number("seed", seed, least=0)
        self._window = optional_count("window", window)
        lanes = optional_count("lanes", lanes, MOST_LANES)
        packed, cache = flag("packed", packed), flag("cache", cache)

        plan = settings.open_plan(source, columns, label, packed)
        pipeline = (prepared := plan.prepare()).pipeline
        layout = lay_out(pipeline.schema, label=label, stack=stack, pad=pad)
        if packed:
            check_arguments(pipeline.schema, layout, pad)
        self._lanes = settings.lanes_of(lanes, world_size, pipeline.ranks)
        settings.announce_count(pipeline)
        packer = BlockPacker(pipeline.schema, layout)
        self._pieces = Pieces(
            pipeline, packer, plan.meanings(prepared), cache=cache, is_packed=packed
        )
        self._length = len(self._steps(Place()))

        self._place = Place()
        self._resuming = False
        # Only the newest pass may move the place, and none after set_epoch or a loaded state.
        self._turn = 0
        self._warned = False
        self._shared: SharedStart | None = None

    def __len__(self) -> int:
        """The steps of a whole epoch, which are the same on every rank."""
        return self._length

    def __iter__(self) -> Iterator[Any]:
        start = self._start()
        steps = self._steps(start)
        self._warn_once()
        self._move(start, resuming=self._resuming)
        turn, following = self._turn, Place(start.epoch + 1)
        if not len(steps):
            self._move(following)
            return
        places = map(steps.places, range(len(steps)))
        with closing(feed(self._pieces, self._order, start.epoch, places, self._delivery)) as made:
            for step, batch in enumerate(made):
                if turn == self._turn and step == len(steps) - 1:
                    self._move(following)
                elif turn == self._turn:
                    self._place = Place(start.epoch, steps.places(step).stop)
                    self._resuming = False
                yield batch

    @property
    def vocab_sizes(self) -> dict[str, int]:
        """For each column of ids that it serves, the rows that its embedding table needs."""
        return self._pieces.vocab_sizes()

    def set_epoch(self, epoch: int) -> None:
        """Picks the next pass's epoch. A state just loaded for that epoch keeps its place."""
        epoch = whole_number("epoch", epoch, least=0)
        keep = self._resuming and epoch == self._place.epoch
        self._move(self._place if keep else Place(epoch), resuming=keep)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch handed over: plain JSON, and the same on every rank."""
        if self._shared and self._shared.taken:
            warn(
                "this state leaves out the batches that DataLoader's workers have made since "
                "set_epoch.\nTo resume within an epoch, iterate the Loader itself. Between epochs, "
                "call set_epoch with the next one before state_dict."
            )
        return state.save(self._place, self._order, self._fingerprint)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """The next pass goes on from the state's next row, with its seed, lanes and window."""
        place, order = state.load(state_dict, self._shuffle, self._fingerprint)
        self._steps(place)
        settings.lanes_of(order.lanes, 1, self._pieces.together)
        self._seed, self._lanes, self._window = order.seed, order.lanes, order.window
        self._move(place, resuming=True)

    def to_iterable(self) -> "IterableDataset[Any]":
        """For `DataLoader(batch_size=None)`. With workers, call `set_epoch` before each pass.

        It is already sharded: do not let Accelerate or a Trainer shard it again.
        """
        from feedmill.loader.iterable import Batches, SharedStart

        self._warn_once()
        if self._shared is None:
            self._shared = SharedStart()
            self._shared.post(self._start(), self._order)
        return Batches(self)

    @property
    def _order(self) -> Order:
        window = settings.window_rows(self._window, self._pieces)
        return Order(self._shuffle, self._seed, self._lanes, window)

    @once
    def _fingerprint(self) -> state.Fingerprint:
        return state.Fingerprint.of(self._pieces)

    def _start(self) -> Place:
        return self._place if self._resuming else Place(self._place.epoch)

    def _steps(self, start: Place) -> Steps:
        how, rows, together = self._delivery, self._pieces.rows, self._pieces.together
        return Steps(start.row, rows, how.batch_size, how.world_size, how.drop_last, together)

    def _move(self, place: Place, *, resuming: bool = False) -> None:
        self._place, self._resuming = place, resuming
        self._turn += 1
        if self._shared:
            self._shared.post(self._start(), self._order)

    def _warn_once(self) -> None:
        if not self._warned:
            self._warned = True
            settings.warn_of_poor_shuffle(self._order, self._pieces)

    def _share(self, worker: int, workers: int) -> Generator[Any, None, None]:
        """One DataLoader worker's steps of the pass."""
        assert self._shared is not None
        if self._delivery.device is not None:
            raise UsageError(
                "device cannot be used in a DataLoader's workers.\n"
                "Iterate the Loader itself, or give the DataLoader pin_memory=True."
            )
        start, order = self._shared.take()
        steps = self._steps(start)
        places = map(steps.places, range(worker, len(steps), workers))
        threads = self._delivery.workers or ranks.default_workers(workers)
        delivery = replace(self._delivery, workers=threads)
        return feed(self._pieces, order, start.epoch, places, delivery)
