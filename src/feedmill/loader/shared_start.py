"""Shared memory that tells a DataLoader's workers where to start. Imports torch."""

import json
import os
from dataclasses import astuple

from feedmill.loader.settings import Ordering
from feedmill.loader.state import Place
from feedmill.runtime.repeats import Starts
from feedmill.tensors.for_torch import torch

# Ranks that are spawned with one iterable share this memory, so each has a slot of its own.
_SLOTS = 64
_TEXT_BYTES = 1024
_NUMBERS = 2**63

# What a rank's workers note in its slot.
_TAKEN, _SPENT_BY, _EPOCH, _TIMES = _NOTES = range(4)


class SharedStart:
    """Persistent workers never see a new copy of the Loader, and no others see each other."""

    def __init__(self) -> None:
        self._texts = torch.zeros(_SLOTS, _TEXT_BYTES, dtype=torch.uint8).share_memory_()  # type: ignore[no-untyped-call]
        self._notes = torch.zeros(_SLOTS, len(_NOTES), dtype=torch.int64).share_memory_()  # type: ignore[no-untyped-call]
        self._maker = os.getpid()

    def post(self, rank: int, place: Place, ordering: Ordering) -> None:
        slots = slice(None) if os.getpid() == self._maker else rank % _SLOTS
        text = json.dumps([astuple(place), ordering]).encode().ljust(_TEXT_BYTES)
        self._texts.numpy()[slots] = memoryview(text)
        self._notes.numpy()[slots, [_TAKEN, _SPENT_BY]] = 0

    def is_taken(self, rank: int) -> bool:
        """Whether a worker has begun the pass that was last posted."""
        return bool(self._notes[rank % _SLOTS, _TAKEN])

    def take(self, rank: int, pass_id: int) -> tuple[Place, Ordering]:
        """A loaded place holds for one pass, all of whose workers have one `pass_id`."""
        notes = self._notes[rank % _SLOTS]
        notes[_TAKEN] = 1
        (epoch, row), ordering = json.loads(self._texts[rank % _SLOTS].numpy().tobytes())
        is_spent = int(notes[_SPENT_BY]) not in (0, _nonzero(pass_id))
        return Place(epoch, 0 if is_spent else row), Ordering(*ordering)

    def spend(self, rank: int, pass_id: int) -> None:
        self._notes[rank % _SLOTS, _SPENT_BY] = _nonzero(pass_id)

    def count_start(self, rank: int, epoch: int) -> Starts:
        notes = self._notes[rank % _SLOTS]
        starts = Starts(int(notes[_EPOCH]), int(notes[_TIMES])).again(epoch % _NUMBERS)
        notes[_EPOCH], notes[_TIMES] = starts
        return starts


def _nonzero(number: int) -> int:
    return 1 + number % (_NUMBERS - 1)
