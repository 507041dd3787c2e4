"""Shared memory that tells a DataLoader's workers where to start. Imports torch."""

import os
import pickle
import secrets

from feedmill.loader.settings import Ordering
from feedmill.loader.state import Place
from feedmill.runtime.repeats import Starts
from feedmill.tensors.for_torch import torch

# Ranks that are spawned with one iterable share this memory, so each has a slot of its own.
_SLOTS = 64
_TEXT_BYTES = 4096
_NUMBERS = 2**63

# What a rank's workers note in its slot, and last, the number of the latest post.
_TAKEN, _SPENT_BY, _EPOCH, _TIMES, _POST = _NOTES = range(5)


class SharedStart:
    """Persistent workers never see a new copy of the Loader, and no others see each other."""

    def __init__(self) -> None:
        self._texts = torch.zeros(_SLOTS, _TEXT_BYTES, dtype=torch.uint8).share_memory_()  # type: ignore[no-untyped-call]
        self._notes = torch.zeros(_SLOTS, len(_NOTES), dtype=torch.int64).share_memory_()  # type: ignore[no-untyped-call]
        self._maker = os.getpid()
        self._latest: dict[int, tuple[Place, Ordering]] = {}
        """By its number. A worker that starts after a post has it here, however long it is."""

    def post(self, rank: int, place: Place, ordering: Ordering) -> None:
        slots = slice(None) if os.getpid() == self._maker else rank % _SLOTS
        text, number = pickle.dumps((place, ordering)), secrets.randbelow(_NUMBERS)
        text = text if len(text) <= _TEXT_BYTES else pickle.dumps(None)
        self._latest = {number: (place, ordering)}
        self._texts.numpy()[slots] = memoryview(text.ljust(_TEXT_BYTES))
        self._notes.numpy()[slots, [_TAKEN, _SPENT_BY, _POST]] = 0, 0, number

    def is_taken(self, rank: int) -> bool:
        """Whether a worker has begun the pass that was last posted."""
        return bool(self._notes[rank % _SLOTS, _TAKEN])

    def take(self, rank: int, pass_id: int) -> tuple[Place, Ordering] | None:
        """A loaded place holds for one pass, all of whose workers have one `pass_id`.

        None where a post was too long for its slot, and came after this worker had started.
        """
        notes = self._notes[rank % _SLOTS]
        notes[_TAKEN] = 1
        text = self._texts[rank % _SLOTS].numpy().tobytes()
        if not (posted := self._latest.get(int(notes[_POST])) or pickle.loads(text)):
            return None
        place, ordering = posted
        is_spent = int(notes[_SPENT_BY]) not in (0, _nonzero(pass_id))
        return Place(place.epoch) if is_spent else place, ordering

    def spend(self, rank: int, pass_id: int) -> None:
        self._notes[rank % _SLOTS, _SPENT_BY] = _nonzero(pass_id)

    def count_start(self, rank: int, epoch: int) -> Starts:
        notes = self._notes[rank % _SLOTS]
        starts = Starts(int(notes[_EPOCH]), int(notes[_TIMES])).again(epoch % _NUMBERS)
        notes[_EPOCH], notes[_TIMES] = starts
        return starts


def _nonzero(number: int) -> int:
    return 1 + number % (_NUMBERS - 1)
