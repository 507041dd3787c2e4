"""Where a Loader stands, and the rules by which that moves."""

from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any

from feedmill.loader.feed import Feed, Planner
from feedmill.loader.settings import Ordering
from feedmill.loader.state import Place
from feedmill.runtime.arguments import whole_number
from feedmill.runtime.repeats import PEEK, Starts

_Reached = Place | tuple[Planner, int]
"""A place, or the step that it comes after: few steps' places are ever asked for."""


def _place_of(reached: _Reached) -> Place:
    return reached if isinstance(reached, Place) else reached[0].after(reached[1])


class Position:
    def __init__(self) -> None:
        self._reached: _Reached = Place()
        self.ordering: Ordering | None = None
        """That of the pass which reached the place, if one did and has rows left."""
        self.turn = 0
        """Only the newest pass may move the place, and none after set_epoch or a loaded state."""
        self.is_unfinished = False
        """Whether a pass has been asked for, and has yet to hand over its last batch."""
        self.is_read_ahead = False
        """Whether the loop may not have had all that was handed over."""
        self.on_move: Callable[[], None] | None = None
        self._is_loaded = False
        self._starts = Starts()
        self._trainers_epoch: int | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_reached": self.place}

    @property
    def place(self) -> Place:
        """After the last batch handed over."""
        return _place_of(self._reached)

    @property
    def start(self) -> Place:
        """That of the next pass."""
        return self.place if self._is_loaded else Place(self.place.epoch)

    @property
    def origin(self) -> Place:
        """That from which `batch_at` counts."""
        return Place(self.place.epoch)

    @property
    def onward(self) -> Place:
        """Where a loop goes on that has had all that was handed over."""
        return self.place

    def load(self, place: Place) -> None:
        self.move(place, is_loaded=True)

    def move(self, place: Place, *, is_loaded: bool = False) -> None:
        self._reached, self._is_loaded = place, is_loaded
        self.ordering, self.is_unfinished, self.is_read_ahead = None, False, False
        self.turn += 1
        if self.on_move:
            self.on_move()

    def restart(self) -> None:
        """Goes back to where the next pass starts."""
        self.move(self.start, is_loaded=self._is_loaded)
        self.is_unfinished = True

    def set_epoch(self, epoch: int) -> None:
        keep = self._is_loaded and epoch == self.place.epoch
        self.move(self.place if keep else Place(epoch), is_loaded=keep)

    def follow_trainer(self, epoch: int) -> None:
        """A trainer counts its own epochs, which may lag behind these."""
        before, self._trainers_epoch = self._trainers_epoch, epoch
        if self._is_loaded or not self.is_unfinished:
            return
        if epoch > self.place.epoch:
            self.move(Place(epoch))
        elif before is not None and epoch > before and self.place.row:
            self.move(Place(self.place.epoch + 1))

    def tracking(self, feed: Feed) -> Generator[Any, None, None]:
        """The batches of a feed from `start`. The place follows them."""
        self.restart()
        turn, planner, steps = self.turn, feed.planner, len(feed)
        epoch, first = planner.start.epoch, planner.start.row
        if not steps:
            self.move(Place(epoch + 1))
            return
        with closing(feed.batches(range(steps))) as batches:
            for step, batch in enumerate(batches):
                if step == PEEK and planner.ordering.shuffle and not first:
                    self._starts = self._starts.again(epoch)
                    self._starts.warn()
                if turn == self.turn and step == steps - 1:
                    self.move(Place(epoch + 1))
                elif turn == self.turn:
                    self._reached = planner, step
                    self.ordering, self._is_loaded = planner.ordering, False
                yield batch


class RunPosition(Position):
    """A run has no next epoch to move on to, so a pass that is broken off goes on from there.

    A peek counts for nothing, or one on a single rank would put that rank ahead of the others.
    """

    def __init__(self) -> None:
        super().__init__()
        self._next: _Reached = Place()
        self._origin = Place()

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_next": self.start}

    @property
    def start(self) -> Place:
        return _place_of(self._next)

    @property
    def origin(self) -> Place:
        return self._origin

    @property
    def onward(self) -> Place:
        return self.start

    def load(self, place: Place) -> None:
        self.ordering, self._origin = None, place
        self._starts = Starts(times=int(place.row > 0))
        self.move(place)

    def move(self, place: Place, *, is_loaded: bool = False) -> None:
        # Any place holds until it is used, whether it was loaded or not.
        # One within a run stands for nothing without the lanes that led to it.
        ordering, self._next = self.ordering if place.row else None, place
        self._origin = self._origin if place.row else place
        super().move(place)
        self.ordering = ordering

    def set_epoch(self, epoch: int) -> None:
        pass

    def follow_trainer(self, epoch: int) -> None:
        pass

    def tracking(self, feed: Feed) -> Generator[Any, None, None]:
        self.restart()
        turn, planner, steps = self.turn, feed.planner, len(feed)
        with closing(feed.batches(range(steps))) as batches:
            for step, batch in enumerate(batches):
                if step == PEEK and planner.ordering.shuffle and not planner.start.row:
                    self._starts = self._starts.again(0)
                    self._starts.warn(is_run=True)
                if turn == self.turn:
                    self._reached, self.ordering = (planner, step), planner.ordering
                    if step >= PEEK:
                        self._next = self._reached if step < steps - 1 else Place()
                yield batch
        # A lone batch was no peek if the loop has asked for more.
        if steps and turn == self.turn:
            self._next = Place()


class EpochSampler:
    """What Lightning looks for in a loader, to tell it each epoch's number."""

    def __init__(self, position: Position) -> None:
        self._position = position

    def set_epoch(self, epoch: int) -> None:
        """Moves on from a pass that was left unfinished: never back, or off a loaded place."""
        self._position.follow_trainer(whole_number("epoch", epoch, least=0))
