"""This process's rank and world size, and its share of the machine's cores."""

import os
import sys
from typing import Any

from feedmill.errors import UsageError, shown, warn
from feedmill.runtime import parallel
from feedmill.runtime.arguments import whole_number

# Past this, the threads spend their time waiting for the GIL.
_MOST_DEFAULT_WORKERS = 16

# The first of a launcher's variables that is set counts its processes.
_LAUNCHERS = {
    "SLURM": ("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"),
    "MPI": ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE"),
}


class Ranks:
    """A rank that was not given comes from torch.distributed, or else from torchrun's variables.

    Trainers make their process group after their loaders, so it is looked up again for each pass.
    Where neither answers any more, as in a DataLoader's spawned worker, the last answer stands.
    """

    def __init__(self, rank: int | None, world_size: int | None) -> None:
        self._is_fixed = rank is not None or world_size == 1
        self._given_size = world_size
        self._length_taken: int | None = None
        self._has_warned = False
        self.is_known = self._is_fixed
        """False while it only stands in for what a process group may yet say."""
        if self._is_fixed:
            size = _launched()[1] if world_size is None else world_size
            self._set(0 if rank is None else rank, size)
        else:
            self.look_up()

    def __getstate__(self) -> dict[str, Any]:
        self.look_up()
        return vars(self)

    def look_up(self) -> None:
        if self._is_fixed:
            return
        rank, size = _launched()
        if rank is None and self.is_known:
            return
        if self._given_size not in (None, size):
            raise UsageError(f"world_size is {shown(self._given_size)}, so rank must be given too.")
        self._set(rank or 0, size)
        self.is_known = rank is not None

    def start_pass(self) -> None:
        self.look_up()
        if self.is_known:
            return
        if self.world_size > 1:
            raise UsageError(
                f"WORLD_SIZE is {self.world_size:,}, but RANK is not set and torch.distributed is "
                "not initialised.\nCall init_process_group first, or pass rank and world_size."
            )
        if not self._has_warned and (found := _other_launcher()):
            self._has_warned = True
            warn(
                f"{found[0]} shows {found[1]:,} processes, but torch.distributed is not "
                "initialised, so each of them gets all the rows.\nTo share the rows, pass rank= "
                "and world_size=. If each is to have them all, pass rank=0 and world_size=1."
            )

    def note_length(self, length: int, *, is_taken: bool) -> None:
        """Warns if the `len()` that was last taken differs from what it is now."""
        taken = self._length_taken
        if is_taken or taken is not None:
            self._length_taken = length
        if taken not in (None, length):
            warn(
                f"len() was {taken:,} before the ranks were known, and is {length:,} on rank "
                f"{self.rank:,} of {self.world_size:,}, so a schedule that was made from it is "
                "wrong.\nTake it after init_process_group, or pass rank= and world_size=."
            )

    def _set(self, rank: int, world_size: int) -> None:
        self.world_size = size = whole_number("world_size", world_size)
        named = f"rank, with a world_size of {size:,},"
        self.rank = whole_number(named, rank, least=0, most=size - 1)


def default_workers(sharers: int = 1) -> int:
    """`sharers` is how many processes load for this rank."""
    processes = sharers * max(1, _variable("LOCAL_WORLD_SIZE") or 1)
    return max(1, min(_MOST_DEFAULT_WORKERS, parallel.cores() // processes))


def _launched() -> tuple[int | None, int]:
    """The rank, if anything tells it, and the world size."""
    # Where torch is not imported, no process group can exist.
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    rank, size = _variable("RANK"), _variable("WORLD_SIZE")
    if not size or rank is None:
        return None, size or 1
    return rank if size > 1 else 0, size


def _other_launcher() -> tuple[str, int] | None:
    """Its processes may be separate runs, or have files of their own, so they are not sharded."""
    for launcher, names in _LAUNCHERS.items():
        count = next(filter(None, map(os.environ.get, names)), "")
        if count.isdecimal() and int(count) > 1:
            return launcher, int(count)
    # To ask a JAX that is not distributed would start its back ends, which claim the GPUs' memory.
    distributed = sys.modules.get("jax.distributed")
    if getattr(distributed, "is_initialized", bool)():
        processes = sys.modules["jax"].process_count()
        return ("JAX", processes) if processes > 1 else None
    return None


def _variable(name: str) -> int | None:
    if not (text := os.environ.get(name)):
        return None
    return whole_number(f"the variable {name}", int(text) if text.isdecimal() else text, least=0)
